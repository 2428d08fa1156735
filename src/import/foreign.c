/* Reading LLVM IR that kerngrad did not have clang write. Nothing is known of it, and LLVM's
 * readers abort on some invalid input. So a child process tries it first. */
#include "import/foreign.h"

#include <ctype.h>
#include <fcntl.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Linker.h>
#include <llvm/Config/llvm-config.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TRIAL_SECONDS = 60, MOST_ADDRESS_SPACE = 5 };

static const char module_start[] = "\n; ModuleID";

static _Noreturn void refuse_malformed(const kg_importer *importer, kg_position position,
                                       const char *reason)
{
    kg_raise(importer->arena, KG_BAD_SOURCE, position,
             "%s is not valid LLVM IR (%.*s); write it again with LLVM %d or older",
             importer->request->file, (int)strcspn(reason, "\n"), reason, LLVM_VERSION_MAJOR);
}

/* `message` is "@:LINE:COLUMN: error: TEXT", or only the end of that. */
static _Noreturn void refuse_text(const kg_importer *importer, char *message)
{
    const char *text = kg_format(importer->arena, "%s", message), *label = strstr(text, "error: ");
    LLVMDisposeMessage(message);
    char *end = NULL;
    kg_position position = {.file = importer->request->file};
    position.line = kg_starts_with(text, "@:") ? (unsigned)strtoul(text + 2, &end, 10) : 0;
    position.column = position.line && *end ? (unsigned)strtoul(end + 1, NULL, 10) : 0;
    refuse_malformed(importer, position, label ? label + strlen("error: ") : text);
}

static void check_target(const kg_importer *importer, LLVMModuleRef module)
{
    const char *target = LLVMGetTarget(module);
    if (!kg_starts_with(target, "nvptx64"))
        kg_raise(importer->arena, KG_UNSUPPORTED, KG_NOWHERE,
                 "%s is LLVM IR for %s, not for nvptx64; compile the kernel with "
                 "`clang --cuda-device-only -emit-llvm`",
                 importer->request->file, *target ? target : "no target");
    if (!*LLVMGetDataLayoutStr(module))
        LLVMSetDataLayout(module, "e-i64:64-i128:128-v16:16-v32:32-n16:32:64");
    for (unsigned space = 0; space <= MOST_ADDRESS_SPACE; space++)
        if (LLVMPointerSizeForAS(LLVMGetModuleDataLayout(module), space) != 8)
            kg_raise(importer->arena, KG_UNSUPPORTED, KG_NOWHERE,
                     "%s has pointers of less than 64 bits; compile it without -fcuda-short-ptr",
                     importer->request->file);
}

/* Takes over `contents`, which is text or bitcode. */
static void add_module(kg_importer *importer, LLVMMemoryBufferRef contents)
{
    LLVMModuleRef module = NULL;
    char *message = NULL;
    if (LLVMParseIRInContext(importer->context, contents, &module, &message))
        refuse_text(importer, message);
    check_target(importer, module);
    if (LLVMVerifyModule(module, LLVMReturnStatusAction, &message))
        refuse_text(importer, message);
    LLVMDisposeMessage(message);
    if (!importer->source)
        importer->source = module;
    else if (LLVMLinkModules2(importer->source, module))
        refuse_malformed(importer, KG_NOWHERE, "its modules do not link");
}

/* The linker leaves behind such a function unless an earlier module has asked for it. */
static char *with_weak_linkage(kg_arena *arena, const char *text)
{
    static const char once[] = "\ndefine linkonce_odr ", weak[] = "\ndefine weak_odr     ";
    char *copy = kg_format(arena, "%s", text);
    for (char *at = copy; (at = strstr(at, once)); at++)
        memcpy(at, weak, sizeof weak - 1);
    return copy;
}

/* Numba prints a module for each function, one after the other. What has been read is blanked, so
 * that lines keep their numbers. */
static void add_text(kg_importer *importer, char *text)
{
    for (char *start = text, *end = NULL; *start; start = end) {
        char *target = strstr(start, "target triple");
        end = target ? strstr(target, module_start) : NULL;
        end = end ? end : start + strlen(start);
        add_module(importer, LLVMCreateMemoryBufferWithMemoryRangeCopy(text, end - text, "@"));
        for (char *at = start; at < end; at++)
            *at = *at == '\n' ? '\n' : ' ';
    }
}

static void read_file(void *data)
{
    kg_importer *importer = data;
    const char *path = importer->request->file;
    LLVMMemoryBufferRef contents = NULL;
    char *message = NULL;
    if (LLVMCreateMemoryBufferWithContentsOfFile(path, &contents, &message))
        refuse_text(importer, message);
    const char *start = LLVMGetBufferStart(contents);
    size_t size = LLVMGetBufferSize(contents);
    if (size == 0 || memchr(start, '\0', size)) {
        add_module(importer, contents);
        return;
    }
    char *text = with_weak_linkage(importer->arena, kg_copy_string(importer->arena, start, size));
    LLVMDisposeMemoryBuffer(contents);
    add_text(importer, text);
}

static void try_in_child(kg_importer *importer)
{
    const char *log = kg_request_write(importer->request, "trial", "");
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        alarm(TRIAL_SECONDS);
        int file = open(log, O_WRONLY | O_CLOEXEC);
        if (file >= 0)
            dup2(file, STDERR_FILENO);
        kg_arena_guard(importer->arena, read_file, importer, NULL);
        _exit(0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) != child || status == 0)
        return;
    const char *reason = kg_read_text(importer->arena, log);
    refuse_malformed(importer, KG_NOWHERE, reason && *reason ? reason : "LLVM fails to read it");
}

/* ---- What clang's CUDA never holds ---- */

static void refuse_own_name(const kg_importer *importer, LLVMValueRef global)
{
    if (strstr(kg_llvm_name(global), "__kg_"))
        kg_raise(importer->arena, KG_UNSUPPORTED, KG_NOWHERE,
                 "the name '%s' in %s is kerngrad's own; rename it", kg_llvm_name(global),
                 importer->request->file);
}

static bool is_plain_jump(LLVMValueRef inst)
{
    return LLVMIsABranchInst(inst) || LLVMIsASwitchInst(inst) || LLVMIsAReturnInst(inst) ||
           LLVMIsAUnreachableInst(inst);
}

/* names.c marks the user's variables with a `$`, which Numba gives to its temporaries. */
static void settle_name(kg_arena *arena, LLVMValueRef inst)
{
    const char *name = kg_llvm_name(inst);
    if (*name == '$')
        name = "";
    else if (LLVMIsAAllocaInst(inst) && isalpha((unsigned char)*name))
        name = kg_format(arena, "$%s.", name);
    else
        return;
    LLVMSetValueName2(inst, name, strlen(name));
}

/* Numba adds strides to an address as integers. As indexing, the sum stays within its buffer. */
static void restore_indexing(const kg_importer *importer, LLVMValueRef cast)
{
    LLVMValueRef sum = LLVMIsAIntToPtrInst(cast) ? LLVMGetOperand(cast, 0) : NULL;
    if (!sum || kg_llvm_opcode(sum) != LLVMAdd || kg_llvm_scalar_type(LLVMTypeOf(sum)) != KG_I64 ||
        kg_llvm_opcode(LLVMGetOperand(sum, 0)) != LLVMPtrToInt)
        return;
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMValueRef base = LLVMGetOperand(LLVMGetOperand(sum, 0), 0), bytes = LLVMGetOperand(sum, 1);
    kg_llvm_build_before(builder, cast);
    LLVMValueRef moved =
        LLVMBuildGEP2(builder, LLVMInt8TypeInContext(importer->context), base, &bytes, 1, "");
    kg_llvm_replace(cast, LLVMBuildPointerCast(builder, moved, LLVMTypeOf(cast), ""));
}

static bool works_on_float_bits(LLVMValueRef inst)
{
    const char *callee = kg_llvm_callee(inst);
    kg_type type = kg_llvm_scalar_type(LLVMTypeOf(inst));
    return LLVMIsABitCastInst(inst) ? type == KG_F32 || type == KG_F64
                                    : kg_starts_with(callee, "llvm.nvvm.f2i.") ||
                                          kg_starts_with(callee, "llvm.nvvm.d2i.");
}

/* Linking libdevice leaves its version beside clang's name. Once its functions are inlined, their
 * meaning is lost, and the derivative of their work on bits is not theirs. */
static void refuse_inlined_library(const kg_importer *importer, LLVMValueRef inst)
{
    const char *function = kg_llvm_name(LLVMGetBasicBlockParent(LLVMGetInstructionParent(inst)));
    if (works_on_float_bits(inst) && !kg_starts_with(function, "__") &&
        LLVMGetNamedMetadataNumOperands(importer->source, "nvvmir.version") > 0 &&
        LLVMGetNamedMetadataNumOperands(importer->source, "llvm.ident") > 1)
        kg_raise(
            importer->arena, KG_UNSUPPORTED, KG_NOWHERE,
            "%s has libdevice's maths inlined, whose derivatives cannot be told from its code; "
            "compile it with -nocudalib, or give the .cu file",
            importer->request->file);
}

void kg_read_foreign(kg_importer *importer)
{
    try_in_child(importer);
    read_file(importer);
    KG_EACH_FUNCTION(function, importer->source)
    refuse_own_name(importer, function);
    KG_EACH_GLOBAL(global, importer->source)
    refuse_own_name(importer, global);
    kg_llvm_values all = kg_llvm_all_instructions(importer->arena, importer->source);
    for (size_t i = 0; i < all.count; i++) {
        if (LLVMIsATerminatorInst(all.items[i]) && !is_plain_jump(all.items[i]))
            kg_raise(importer->arena, KG_UNSUPPORTED, KG_NOWHERE,
                     "%s has exceptions or computed jumps, which are not supported; remove them",
                     importer->request->file);
        refuse_inlined_library(importer, all.items[i]);
        settle_name(importer->arena, all.items[i]);
        restore_indexing(importer, all.items[i]);
    }
}
