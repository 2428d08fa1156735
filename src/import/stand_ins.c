/* Each piece of PTX and each builtin becomes a C++ function, which takes a pointer for each result
 * and then the arguments. clang compiles them all at once, and they are inlined like the user's.
 * So they mean exactly what the same CUDA function does. */
#include "import/stand_ins.h"
#include "import/builtins.h"
#include "import/clang.h"
#include "import/diagnostics.h"
#include "import/modules.h"
#include "import/ptx.h"

#include <ctype.h>
#include <string.h>

enum { MOST_VARIABLES = 64 };

typedef struct writer {
    kg_importer *importer;
    kg_table stand_ins; /* by callee */
    size_t count;
    kg_text text;
} writer;

typedef struct signature {
    LLVMTypeRef types[MOST_VARIABLES]; /* of the results, then of the arguments */
    unsigned results, count;
} signature;

/* ---- Types ---- */

/* Pointers are generic, and a short vector is an integer. NULL if it cannot be passed. */
static LLVMTypeRef passed_type(const kg_importer *importer, LLVMTypeRef type)
{
    if (kg_llvm_is_pointer(type))
        return LLVMPointerTypeInContext(importer->context, 0);
    if (LLVMGetTypeKind(type) == LLVMVectorTypeKind &&
        LLVMSizeOfTypeInBits(importer->layout, type) == 32)
        return LLVMInt32TypeInContext(importer->context);
    return kg_llvm_scalar_type(type) == KG_VOID ? NULL : type;
}

static const char *type_name(LLVMTypeRef type)
{
    static const char *const names[KG_TYPE_COUNT] = {
        [KG_VOID] = "pointer", [KG_BOOL] = "bool", [KG_I8] = "s8",   [KG_I16] = "s16",
        [KG_I32] = "s32",      [KG_I64] = "s64",   [KG_F16] = "f16", [KG_BF16] = "bf16",
        [KG_F32] = "f32",      [KG_F64] = "f64"};
    return names[kg_llvm_scalar_type(type)];
}

static bool is_struct(LLVMTypeRef type)
{
    return LLVMGetTypeKind(type) == LLVMStructTypeKind;
}

static LLVMTypeRef result_type(LLVMValueRef call, unsigned index)
{
    LLVMTypeRef type = LLVMTypeOf(call);
    return is_struct(type) ? kg_llvm_member_type(type, index) : type;
}

static unsigned result_count(LLVMValueRef call)
{
    LLVMTypeRef type = LLVMTypeOf(call);
    return is_struct(type) ? kg_llvm_member_count(type) : LLVMGetTypeKind(type) != LLVMVoidTypeKind;
}

static bool read_signature(const kg_importer *importer, LLVMValueRef call, signature *out)
{
    out->results = result_count(call);
    out->count = out->results + LLVMGetNumArgOperands(call);
    /* LLVM's own intrinsics work on each lane of a vector. */
    bool takes_vectors = !kg_starts_with(kg_llvm_callee(call), "llvm.") ||
                         kg_starts_with(kg_llvm_callee(call), "llvm.nvvm.");
    for (unsigned i = 0; i < out->count && i < MOST_VARIABLES; i++) {
        LLVMTypeRef type = i < out->results ? result_type(call, i)
                                            : LLVMTypeOf(LLVMGetOperand(call, i - out->results));
        out->types[i] = passed_type(importer, type);
        if (!out->types[i] || (kg_llvm_is_aggregate(type) && !takes_vectors))
            return false;
    }
    return out->count <= MOST_VARIABLES;
}

/* ---- Writing the functions ---- */

static const char *assembly_text(kg_arena *arena, LLVMValueRef call)
{
    size_t length = 0;
    const char *text = LLVMGetInlineAsmAsmString(LLVMGetCalledValue(call), &length);
    return kg_copy_string(arena, text, length);
}

/* An operand that is read and written comes as a result, and as an argument that names it. */
static const char *assembly_meaning(kg_arena *arena, LLVMValueRef call, const signature *variables)
{
    size_t length = 0;
    const char *list = LLVMGetInlineAsmConstraintString(LLVMGetCalledValue(call), &length);
    kg_strings constraints = kg_strings_split(arena, kg_copy_string(arena, list, length), ",");
    const char *text = assembly_text(arena, call);
    const char *statements = kg_try_ptx(arena, text, variables->count);
    if (!statements || memchr(list, '*', length) || (!*text && variables->results == 0))
        return NULL;
    for (size_t i = 0; i < constraints.count; i++)
        if (isdigit((unsigned char)*constraints.items[i]))
            statements =
                kg_format(arena, "put(r%s, r%zu); %s", constraints.items[i], i, statements);
    return statements;
}

static const char *meaning_of(const writer *w, LLVMValueRef call, const signature *variables)
{
    kg_arena *arena = w->importer->arena;
    LLVMValueRef callee = LLVMGetCalledValue(call);
    if (LLVMIsAInlineAsm(callee))
        return assembly_meaning(arena, call, variables);
    /* IR from elsewhere may have libdevice linked in, whose bodies work on bits. */
    if (!LLVMIsAFunction(callee) ||
        (!LLVMIsDeclaration(callee) && w->importer->request->language != KG_LLVM_IR) ||
        LLVMGetCalledFunctionType(call) != LLVMGlobalGetValueType(callee))
        return NULL;
    return kg_builtin_meaning(arena, kg_llvm_name(callee), variables->results,
                              variables->count - variables->results);
}

static void write_function(writer *w, const char *name, const signature *variables,
                           const char *meaning)
{
    kg_text_print(&w->text, "extern \"C\" __device__ void %s(", name);
    for (unsigned i = 0; i < variables->count; i++)
        kg_text_print(&w->text, "%s%s %s%u", i ? ", " : "", type_name(variables->types[i]),
                      i < variables->results ? "*result" : "r", i);
    kg_text_print(&w->text, ") {\n");
    for (unsigned i = 0; i < variables->results; i++)
        kg_text_print(&w->text, "%s r%u = 0;\n", type_name(variables->types[i]), i);
    kg_text_print(&w->text, "%s\n", meaning);
    for (unsigned i = 0; i < variables->results; i++)
        kg_text_print(&w->text, "*result%u = r%u;\n", i, i);
    kg_text_print(&w->text, "}\n");
}

static LLVMValueRef add_stand_in(writer *w, signature variables, const char *meaning)
{
    const kg_importer *importer = w->importer;
    const char *name = kg_format(importer->arena, "__kg_stand_in_%zu", w->count++);
    write_function(w, name, &variables, meaning);
    for (unsigned i = 0; i < variables.results; i++)
        variables.types[i] = LLVMPointerTypeInContext(importer->context, 0);
    return LLVMAddFunction(importer->source, name,
                           LLVMFunctionType(LLVMVoidTypeInContext(importer->context),
                                            variables.types, variables.count, false));
}

/* ---- Calling them ---- */

static LLVMValueRef build_cast(LLVMBuilderRef builder, LLVMValueRef value, LLVMTypeRef type)
{
    return kg_llvm_is_pointer(type) ? LLVMBuildPointerCast(builder, value, type, "")
                                    : LLVMBuildBitCast(builder, value, type, "");
}

static LLVMValueRef build_result(LLVMBuilderRef builder, LLVMValueRef call,
                                 const LLVMValueRef *places)
{
    LLVMValueRef whole = LLVMGetUndef(LLVMTypeOf(call));
    for (unsigned i = 0; i < result_count(call); i++) {
        LLVMValueRef part = LLVMBuildLoad2(builder, LLVMGetAllocatedType(places[i]), places[i], "");
        part = LLVMTypeOf(part) == LLVMInt8TypeInContext(LLVMGetTypeContext(LLVMTypeOf(part)))
                   ? LLVMBuildTruncOrBitCast(builder, part, result_type(call, i), "")
                   : build_cast(builder, part, result_type(call, i));
        whole =
            is_struct(LLVMTypeOf(call)) ? LLVMBuildInsertValue(builder, whole, part, i, "") : part;
    }
    return whole;
}

static void replace_call(const kg_importer *importer, LLVMValueRef call, LLVMValueRef stand_in,
                         const signature *variables)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMValueRef operands[MOST_VARIABLES] = {0};
    for (unsigned i = 0; i < variables->results; i++) {
        bool is_bool = kg_llvm_scalar_type(variables->types[i]) == KG_BOOL;
        operands[i] = kg_llvm_add_local(
            builder, call, is_bool ? kg_llvm_type(importer->context, KG_I8) : variables->types[i]);
    }
    kg_llvm_build_before(builder, call);
    for (unsigned i = variables->results; i < variables->count; i++)
        operands[i] =
            build_cast(builder, LLVMGetOperand(call, i - variables->results), variables->types[i]);
    LLVMBuildCall2(builder, LLVMGlobalGetValueType(stand_in), stand_in, operands, variables->count,
                   "");
    kg_llvm_replace(call, variables->results ? build_result(builder, call, operands) : NULL);
}

static void visit_call(writer *w, LLVMValueRef call)
{
    signature variables;
    if (!read_signature(w->importer, call, &variables))
        return;
    LLVMValueRef stand_in = kg_table_get(&w->stand_ins, LLVMGetCalledValue(call));
    const char *meaning = stand_in ? NULL : meaning_of(w, call, &variables);
    if (meaning) {
        stand_in = add_stand_in(w, variables, meaning);
        kg_table_set(&w->stand_ins, LLVMGetCalledValue(call), stand_in);
    }
    if (stand_in)
        replace_call(w->importer, call, stand_in, &variables);
}

bool kg_link_stand_ins(kg_importer *importer)
{
    kg_arena *arena = importer->arena;
    writer w = {importer, {.arena = arena}, 0, {.arena = arena}};
    kg_llvm_values all = kg_llvm_all_instructions(arena, importer->source);
    for (size_t i = 0; i < all.count; i++)
        if (LLVMIsACallInst(all.items[i]))
            visit_call(&w, all.items[i]);
    if (w.count == 0)
        return false;
    kg_request own = *importer->request;
    own.language = KG_CUDA;
    own.options.count = 0; /* the user's macros are not for this text */
    const char *text =
        kg_format(arena, "#include <kg_ptx.h>\nnamespace __kg_ptx {\n%s}\n", w.text.data);
    kg_clang_result result =
        kg_run_clang(&own, KG_CLANG_COMPILE, NULL, kg_request_write(&own, "stand_ins.cu", text));
    if (!result.succeeded)
        KG_REFUSE(importer,
                  "inline PTX or a builtin that this kernel uses has operands of the wrong types "
                  "(%s); correct them, or write it in CUDA C++",
                  kg_first_diagnostic(&own, result.log).text);
    kg_link_own_module(importer, kg_read_own_module(importer, result.output));
    return true;
}

void kg_refuse_assembly(const kg_importer *importer, LLVMValueRef call)
{
    const char *text = assembly_text(importer->arena, call);
    if (!*text && result_count(call) == 0)
        return;
    kg_translate_ptx(importer->arena, text, result_count(call) + LLVMGetNumArgOperands(call),
                     importer->b.position);
    KG_REFUSE(importer, "this asm statement has an operand that is no number or pointer in a "
                        "register; use the constraints h, r, l, f, d and n");
}
