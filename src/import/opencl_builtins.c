/* Bodies for the built-ins that an OpenCL kernel calls. There are thousands of overloads, so only
 * those that are called are compiled, from the templates in prelude/opencl. For `float2
 * exp(float2)` clang is given
 *
 *     extern "C" void __kg_builtin_0(float *result, float a0_0, float a0_1)
 *     { vector<float, 2> a0(a0_0, a0_1); put(result, exp(a0)); }
 *
 * and the declaration gets a body that calls this with the lanes.
 */
#include "import/clang.h"
#include "import/modules.h"
#include "import/opencl.h"

#include <stdlib.h>
#include <string.h>

static bool is_vector(LLVMTypeRef type)
{
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind;
}

static unsigned lane_count(LLVMTypeRef type)
{
    return is_vector(type) ? LLVMGetVectorSize(type) : 1;
}

static LLVMTypeRef lane_type(LLVMTypeRef type)
{
    return is_vector(type) ? LLVMGetElementType(type) : type;
}

static LLVMTypeRef result_type(LLVMValueRef function)
{
    return LLVMGetReturnType(LLVMGlobalGetValueType(function));
}

static bool has_result(LLVMValueRef function)
{
    return LLVMGetTypeKind(result_type(function)) != LLVMVoidTypeKind;
}

/* ---- The C++ ---- */

static const char *lane_name(LLVMTypeRef type)
{
    static const char *const names[KG_TYPE_COUNT] = {
        [KG_VOID] = "void *", [KG_BOOL] = "bool", [KG_I8] = "char",  [KG_I16] = "short",
        [KG_I32] = "int",     [KG_I64] = "long",  [KG_F16] = "half", [KG_BF16] = "__bf16",
        [KG_F32] = "float",   [KG_F64] = "double"};
    return names[kg_llvm_scalar_type(lane_type(type))];
}

/* All on one line, by whose number an error is traced to the function. */
static void write_stand_in(kg_text *text, LLVMValueRef function, const char *name, const char *call,
                           const kg_strings *types)
{
    kg_text body = {.arena = text->arena};
    kg_text_print(text, "extern \"C\" void %s(%s *result", name, lane_name(result_type(function)));
    for (unsigned i = 0; i < types->count; i++) {
        LLVMTypeRef type = LLVMTypeOf(LLVMGetParam(function, i));
        kg_text_print(&body, "auto a%u = same<%s>(", i, types->items[i]);
        for (unsigned lane = 0; lane < lane_count(type); lane++) {
            kg_text_print(text, ", %s a%u_%u", lane_name(type), i, lane);
            kg_text_print(&body, "%sa%u_%u", lane ? ", " : "", i, lane);
        }
        kg_text_print(&body, "); ");
    }
    kg_text_print(&body, has_result(function) ? "put(result, %s);" : "%s;", call);
    kg_text_print(text, ") { %s }\n", body.data);
}

/* ---- The body ---- */

static LLVMValueRef lane_index(const kg_importer *importer, unsigned lane)
{
    return LLVMConstInt(kg_llvm_type(importer->context, KG_I32), lane, false);
}

static LLVMValueRef build_lane(const kg_importer *importer, LLVMValueRef value, unsigned lane)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    if (kg_llvm_is_pointer(LLVMTypeOf(value)))
        return LLVMBuildPointerCast(builder, value, LLVMPointerTypeInContext(importer->context, 0),
                                    "");
    return is_vector(LLVMTypeOf(value))
               ? LLVMBuildExtractElement(builder, value, lane_index(importer, lane), "")
               : value;
}

static void build_return(const kg_importer *importer, LLVMTypeRef type, LLVMValueRef lanes)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMValueRef whole = LLVMGetUndef(type);
    for (unsigned lane = 0; lane < lane_count(type); lane++) {
        LLVMValueRef index = lane_index(importer, lane);
        LLVMValueRef place = LLVMBuildGEP2(builder, lane_type(type), lanes, &index, 1, "");
        LLVMValueRef value = LLVMBuildLoad2(builder, lane_type(type), place, "");
        whole = is_vector(type) ? LLVMBuildInsertElement(builder, whole, value, index, "") : value;
    }
    LLVMBuildRet(builder, whole);
}

static void define(const kg_importer *importer, LLVMValueRef function, const char *stand_in)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMTypeRef type =
        has_result(function) ? result_type(function) : kg_llvm_type(importer->context, KG_I32);
    LLVMGlobalClearMetadata(function);
    LLVMPositionBuilderAtEnd(builder,
                             LLVMAppendBasicBlockInContext(importer->context, function, ""));
    LLVMSetCurrentDebugLocation2(builder, NULL);
    kg_llvm_values operands = {0};
    LLVMValueRef lanes =
        LLVMBuildAlloca(builder, LLVMArrayType2(lane_type(type), lane_count(type)), "");
    KG_PUSH(importer->arena, operands, lanes);
    for (LLVMValueRef each = LLVMGetFirstParam(function); each; each = LLVMGetNextParam(each))
        for (unsigned lane = 0; lane < lane_count(LLVMTypeOf(each)); lane++)
            KG_PUSH(importer->arena, operands, build_lane(importer, each, lane));
    LLVMTypeRef *types = KG_NEW_ARRAY(importer->arena, LLVMTypeRef, operands.count);
    for (size_t i = 0; i < operands.count; i++)
        types[i] = LLVMTypeOf(operands.items[i]);
    LLVMTypeRef signature = LLVMFunctionType(LLVMVoidTypeInContext(importer->context), types,
                                             (unsigned)operands.count, false);
    LLVMBuildCall2(builder, signature, LLVMAddFunction(importer->source, stand_in, signature),
                   operands.items, (unsigned)operands.count, "");
    if (has_result(function))
        build_return(importer, type, lanes);
    else
        LLVMBuildRetVoid(builder);
}

/* ---- All of them ---- */

static _Noreturn void refuse(kg_importer *importer, const kg_llvm_values *builtins, const char *log)
{
    static const char file[] = "builtins.cpp:";
    size_t line = strstr(log, file) ? strtoul(strstr(log, file) + strlen(file), NULL, 10) : 0;
    LLVMValueRef builtin = builtins->items[line > 0 && line <= builtins->count ? line - 1 : 0];
    LLVMUseRef use = LLVMGetFirstUse(builtin);
    if (use && LLVMIsAInstruction(LLVMGetUser(use)))
        importer->b.position =
            kg_instruction_position(importer, LLVMGetUser(use), importer->b.position);
    KG_REFUSE(
        importer,
        "the function '%s' has no body, and is not a built-in that kerngrad supports for these "
        "types; write it in plain OpenCL C",
        kg_llvm_plain_name(importer->arena, builtin));
}

/* Output is dropped, as in CUDA. */
static void erase_printing(const kg_importer *importer)
{
    kg_llvm_values all = kg_llvm_all_instructions(importer->arena, importer->source);
    for (size_t i = 0; i < all.count; i++)
        if (strcmp(kg_llvm_callee(all.items[i]), "printf") == 0 &&
            LLVMIsDeclaration(LLVMGetCalledValue(all.items[i])))
            kg_llvm_replace(all.items[i], LLVMGetFirstUse(all.items[i])
                                              ? LLVMConstNull(LLVMTypeOf(all.items[i]))
                                              : NULL);
}

bool kg_link_opencl_builtins(kg_importer *importer)
{
    kg_arena *arena = importer->arena;
    erase_printing(importer);
    kg_llvm_values builtins = {0};
    kg_text text = {.arena = arena};
    KG_EACH_FUNCTION(function, importer->source)
    {
        kg_strings types = {0};
        const char *call = kg_spell_opencl_call(arena, kg_llvm_name(function), &types);
        if (!call || !LLVMIsDeclaration(function) || types.count != LLVMCountParams(function))
            continue;
        const char *name = kg_format(arena, "__kg_builtin_%zu", builtins.count);
        KG_PUSH(arena, builtins, function);
        write_stand_in(&text, function, name, call, &types);
        define(importer, function, name);
    }
    if (builtins.count == 0)
        return false;
    kg_request own = *importer->request;
    own.language = KG_PLAIN_CPP;
    own.options.count = 0;
    const char *source = kg_format(arena, "namespace __kg::opencl { %s}\n", text.data);
    kg_clang_result result =
        kg_run_clang(&own, KG_CLANG_COMPILE, NULL, kg_request_write(&own, "builtins.cpp", source));
    if (!result.succeeded)
        refuse(importer, &builtins, result.log);
    kg_link_own_module(importer, kg_read_own_module(importer, result.output));
    return true;
}
