/* The LLVM passes that turn clang's output into one function in SSA form.
 *
 * They are few on purpose. gvn and early-cse reuse a __restrict__ load across a barrier. Plain
 * simplifycfg turns a guarded division into a select. instcombine copies floats as integers.
 * loop-simplify may split one loop in two, which changes the trips in which threads meet.
 */
#include "import/copies.h"
#include "import/flow.h"
#include "import/marks.h"
#include "import/names.h"
#include "import/opencl.h"
#include "import/program_variables.h"
#include "import/stand_ins.h"
#include "import/unset.h"
#include "import/unusable.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Comdat.h>
#include <llvm-c/Transforms/PassBuilder.h>

enum { MOST_ROUNDS = 8, MOST_INSTRUCTIONS = 1000000 };

void kg_run_llvm_passes(const kg_importer *importer, const char *passes)
{
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(importer->source, passes, NULL, options);
    LLVMDisposePassBuilderOptions(options);
    if (error)
        kg_raise(importer->arena, KG_INTERNAL_ERROR, KG_NOWHERE,
                 "LLVM rejects the importer's passes (%s); build kerngrad with LLVM 19 to 22",
                 LLVMGetErrorMessage(error));
}

static void allow_inlining(const kg_importer *importer, LLVMValueRef function)
{
    LLVMSetLinkage(function, LLVMInternalLinkage);
    LLVMSetComdat(function, NULL);
    LLVMRemoveEnumAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                                   kg_llvm_attribute_kind("noinline"));
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            kg_llvm_attribute(importer->context, "alwaysinline"));
}

/* The launch may set a __constant__ or __device__ variable, so its initialiser must not be folded
 * into the code. Afterwards, only a table that cannot change is a constant to LLVM. */
static void settle_variable(kg_importer *importer, LLVMValueRef global)
{
    unsigned space = LLVMGetPointerAddressSpace(LLVMTypeOf(global));
    if (space != KG_ADDRESS_GLOBAL && space != KG_ADDRESS_CONSTANT)
        return;
    bool is_opencl = importer->request->language == KG_OPENCL; /* whose `constant` is no const */
    LLVMMetadataRef type = is_opencl ? NULL : kg_global_variable(importer, global).type;
    bool is_table = !LLVMIsDeclaration(global) &&
                    (type ? kg_is_declared_const(importer, type)
                          : LLVMIsGlobalConstant(global) && !LLVMIsExternallyInitialized(global));
    LLVMSetGlobalConstant(global, is_table);
    LLVMSetExternallyInitialized(global, !is_table);
}

/* Lets all go that the kernel does not reach. */
static void isolate_kernel(kg_importer *importer)
{
    static const char *const anchors[] = {"llvm.used", "llvm.compiler.used"};
    for (size_t i = 0; i < KG_LENGTH(anchors); i++) {
        LLVMValueRef list = LLVMGetNamedGlobal(importer->source, anchors[i]);
        if (list)
            LLVMDeleteGlobal(list);
    }
    KG_EACH_GLOBAL(global, importer->source)
    {
        settle_variable(importer, global);
        if (!LLVMIsDeclaration(global)) {
            LLVMSetLinkage(global, LLVMInternalLinkage);
            LLVMSetComdat(global, NULL);
        }
    }
    KG_EACH_FUNCTION(function, importer->source)
    {
        LLVMRemoveEnumAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                                       kg_llvm_attribute_kind("optnone"));
        if (function != importer->kernel && !LLVMIsDeclaration(function))
            allow_inlining(importer, function);
    }
    LLVMSetLinkage(importer->kernel, LLVMExternalLinkage);
}

/* The instructions in `function` once all is inlined, counted no further than needed. */
static size_t inlined_size(kg_table *sizes, LLVMValueRef function)
{
    size_t *size = kg_table_get(sizes, function);
    if (size)
        return *size;
    size = KG_NEW(sizes->arena, size_t);
    kg_table_set(sizes, function, size);
    kg_llvm_values all = kg_llvm_instructions(sizes->arena, function);
    size_t sum = all.count;
    for (size_t i = 0; i < all.count && sum <= MOST_INSTRUCTIONS; i++)
        if (*kg_llvm_callee(all.items[i]))
            sum += inlined_size(sizes, LLVMGetCalledValue(all.items[i]));
    return *size = sum;
}

static void check_size(const kg_importer *importer)
{
    kg_table sizes = {.arena = importer->arena};
    if (inlined_size(&sizes, importer->kernel) > MOST_INSTRUCTIONS)
        KG_REFUSE(importer,
                  "the kernel grows to more than %d operations once its calls are inlined; "
                  "turn repeated calls into loops",
                  MOST_INSTRUCTIONS);
}

/* Inlining leaves these behind, and they would keep variables in memory. */
static void erase_markers(const kg_importer *importer)
{
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel);
    for (size_t i = 0; i < all.count; i++) {
        const char *callee = kg_llvm_callee(all.items[i]);
        if (kg_starts_with(callee, "llvm.lifetime.") ||
            kg_starts_with(callee, "llvm.invariant.start") ||
            kg_starts_with(callee, "llvm.experimental.noalias."))
            LLVMInstructionEraseFromParent(all.items[i]);
    }
}

/* A GPU survives a division by zero. simplifycfg would delete the path that brings the zero, so
 * that all threads take the other one, but it does not look through a freeze. */
static void freeze_divisors(const kg_importer *importer)
{
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel);
    for (size_t i = 0; i < all.count; i++) {
        LLVMOpcode opcode = LLVMGetInstructionOpcode(all.items[i]);
        if (opcode != LLVMSDiv && opcode != LLVMUDiv && opcode != LLVMSRem && opcode != LLVMURem)
            continue;
        LLVMValueRef divisor = LLVMGetOperand(all.items[i], 1);
        if (!LLVMIsAInstruction(divisor) || LLVMIsAFreezeInst(divisor))
            continue;
        kg_llvm_build_before(importer->llvm_builder, all.items[i]);
        LLVMSetOperand(all.items[i], 1, LLVMBuildFreeze(importer->llvm_builder, divisor, ""));
    }
}

/* clang promises that a bool is set when it is read, even if it is only handed on. */
static void allow_unset_loads(const kg_importer *importer)
{
    unsigned kind = LLVMGetMDKindIDInContext(importer->context, "noundef", sizeof "noundef" - 1);
    kg_llvm_values all = kg_llvm_all_instructions(importer->arena, importer->source);
    for (size_t i = 0; i < all.count; i++)
        if (LLVMIsALoadInst(all.items[i]))
            LLVMSetMetadata(all.items[i], kind, NULL);
}

/* Values wait in memory while loops are given one entrance: LLVM 22 would spoil their phis. */
static void simplify_branches(kg_importer *importer)
{
    kg_run_llvm_passes(importer, "function(lower-switch),globaldce");
    if (kg_flow_is_reducible(importer))
        return;
    kg_run_llvm_passes(importer, "function(reg2mem,fix-irreducible,mem2reg)");
    if (LLVMVerifyFunction(importer->kernel, LLVMReturnStatusAction) ||
        !kg_flow_is_reducible(importer))
        KG_REFUSE(importer, "a loop in this kernel is entered in more than one place; remove the "
                            "jump into it");
}

/* A round may reveal the target of a function pointer, or the size of a copy. */
static void inline_and_simplify(kg_importer *importer)
{
    size_t size = 0;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        check_size(importer);
        kg_run_llvm_passes(importer, "always-inline,globaldce,function(mem2reg)");
        erase_markers(importer);
        kg_split_small_copies(importer);
        kg_run_llvm_passes(importer, "function(sroa)");
        kg_keep_unset_uses(importer);
        kg_run_llvm_passes(importer, "function(sccp,instsimplify)");
        freeze_divisors(importer);
        kg_run_llvm_passes(
            importer, "function(simplifycfg<no-speculate-blocks;no-simplify-cond-branch>,adce)");
        size_t before = size;
        size = kg_llvm_instructions(importer->arena, importer->kernel).count;
        if (size == before)
            break;
    }
}

void kg_prepare_kernel(kg_importer *importer)
{
    isolate_kernel(importer);
    KG_EACH_FUNCTION(function, importer->source)
    kg_mark_names(importer, function);
    check_size(importer);
    kg_install_wrappers(importer);
    kg_refuse_unusable(importer);
    kg_run_llvm_passes(importer, "globaldce");
    if (importer->request->language == KG_OPENCL && kg_link_opencl_builtins(importer))
        isolate_kernel(importer);
    kg_rewrite_special_accesses(importer);
    if (kg_link_stand_ins(importer))
        isolate_kernel(importer);
    allow_unset_loads(importer);
    inline_and_simplify(importer);
    if (importer->request->language == KG_METAL && kg_localise_program_variables(importer))
        inline_and_simplify(importer);
    if (kg_release_objects(importer))
        inline_and_simplify(importer);
    simplify_branches(importer);
}
