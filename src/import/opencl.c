/* An OpenCL C file's kernels, their attributes, and their stores to vectors. */
#include "import/opencl.h"

#include <string.h>

enum { MOST_LANES = 16 };

static LLVMValueRef attribute_node(const kg_importer *importer, LLVMValueRef kernel,
                                   const char *name)
{
    unsigned kind = LLVMGetMDKindIDInContext(importer->context, name, (unsigned)strlen(name));
    LLVMMetadataRef found = NULL;
    size_t count = 0;
    LLVMValueMetadataEntry *entries = LLVMGlobalCopyAllMetadata(kernel, &count);
    for (unsigned i = 0; i < count; i++)
        if (LLVMValueMetadataEntriesGetKind(entries, i) == kind)
            found = LLVMValueMetadataEntriesGetMetadata(entries, i);
    LLVMDisposeValueMetadataEntries(entries);
    return found ? LLVMMetadataAsValue(importer->context, found) : NULL;
}

static void check_sub_group_size(kg_importer *importer, LLVMValueRef kernel)
{
    LLVMValueRef node = attribute_node(importer, kernel, "intel_reqd_sub_group_size");
    unsigned long long size = node ? LLVMConstIntGetZExtValue(LLVMGetOperand(node, 0)) : 0;
    if (node && size != KG_WARP_THREADS)
        kg_raise(importer->arena, KG_UNSUPPORTED, kg_function_position(importer, kernel),
                 "the kernel requires sub-groups of %llu work-items, but they have %d on every "
                 "device; write it for that size",
                 size, KG_WARP_THREADS);
}

/* The check is a call of the prelude, as if the kernel began with it. */
static void check_work_group_size(const kg_importer *importer, LLVMValueRef kernel,
                                  LLVMValueRef body)
{
    LLVMValueRef node = attribute_node(importer, kernel, "reqd_work_group_size");
    if (!node || !LLVMGetSubprogram(body))
        return;
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMMetadataRef scope = LLVMGetSubprogram(body);
    LLVMValueRef sizes[3], start = LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(body));
    for (unsigned axis = 0; axis < 3; axis++)
        sizes[axis] = LLVMGetOperand(node, axis);
    while (LLVMIsAAllocaInst(start))
        start = LLVMGetNextInstruction(start);
    LLVMPositionBuilderBefore(builder, start);
    LLVMSetCurrentDebugLocation2(
        builder, LLVMDIBuilderCreateDebugLocation(importer->context, LLVMDISubprogramGetLine(scope),
                                                  0, scope, NULL));
    kg_llvm_build_call(builder, "_Z18require_local_sizejjj",
                       LLVMVoidTypeInContext(importer->context), sizes, 3);
    LLVMSetCurrentDebugLocation2(builder, NULL);
}

/* From clang 21 on, a kernel only calls a function that has its body. */
LLVMValueRef kg_choose_opencl_kernel(kg_importer *importer)
{
    static const char body_prefix[] = "__clang_ocl_kern_imp_";
    kg_strings names = {0};
    KG_EACH_FUNCTION(function, importer->source)
    if (attribute_node(importer, function, "kernel_arg_addr_space") &&
        !LLVMIsDeclaration(function) && !kg_starts_with(kg_llvm_name(function), body_prefix))
        KG_PUSH(importer->arena, names, kg_llvm_name(function));
    size_t chosen = kg_request_choose(importer->request, &names);
    const char *name = chosen < names.count ? names.items[chosen] : "";
    LLVMValueRef kernel = LLVMGetNamedFunction(importer->source, name);
    LLVMValueRef body = LLVMGetNamedFunction(importer->source,
                                             kg_format(importer->arena, "%s%s", body_prefix, name));
    check_sub_group_size(importer, kernel);
    check_work_group_size(importer, kernel, body ? body : kernel);
    return body ? body : kernel;
}

void kg_check_opencl_argument(const kg_importer *importer, kg_variable variable)
{
    if (kg_starts_with(kg_pointee_name(importer, variable.type), "opencl_"))
        kg_raise(importer->arena, KG_UNSUPPORTED, variable.position,
                 "the argument '%s' is an image or a sampler, which are not supported; pass the "
                 "data as a buffer, and interpolate in the kernel",
                 variable.name);
}

/* ---- Stores ---- */

/* Whether `value` is what the place of `store` holds just before it. */
static bool is_old_contents(LLVMValueRef value, LLVMValueRef store)
{
    if (!LLVMIsALoadInst(value) || LLVMGetOperand(value, 0) != LLVMGetOperand(store, 1))
        return false;
    LLVMValueRef at = LLVMGetNextInstruction(value);
    while (at && (LLVMIsAInsertElementInst(at) || LLVMIsAShuffleVectorInst(at)))
        at = LLVMGetNextInstruction(at);
    return at == store;
}

/* Whether a lane of `value` is undefined, or goes back to the lane `home` that it came from. */
static bool changes_nothing(LLVMValueRef store, LLVMValueRef value, int lane, int home)
{
    if (LLVMIsAShuffleVectorInst(value)) {
        int source = LLVMGetMaskValue(value, (unsigned)lane);
        int width = (int)LLVMGetVectorSize(LLVMTypeOf(LLVMGetOperand(value, 0)));
        return source < 0 ||
               changes_nothing(store, LLVMGetOperand(value, source >= width), source % width, home);
    }
    if (LLVMIsAInsertElementInst(value)) {
        LLVMValueRef index = LLVMGetOperand(value, 2);
        return LLVMIsAConstantInt(index) && LLVMConstIntGetSExtValue(index) != lane &&
               changes_nothing(store, LLVMGetOperand(value, 0), lane, home);
    }
    LLVMValueRef constant =
        LLVMIsAConstant(value) ? LLVMGetAggregateElement(value, (unsigned)lane) : NULL;
    return constant ? LLVMIsUndef(constant) : lane == home && is_old_contents(value, store);
}

static void store_lane(const kg_importer *importer, LLVMValueRef store, LLVMValueRef index)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMValueRef vector = LLVMGetOperand(store, 0);
    LLVMValueRef lane = LLVMIsAInsertElementInst(vector) && LLVMGetOperand(vector, 2) == index
                            ? LLVMGetOperand(vector, 1)
                            : LLVMBuildExtractElement(builder, vector, index, "");
    LLVMValueRef place =
        LLVMBuildInBoundsGEP2(builder, LLVMTypeOf(lane), LLVMGetOperand(store, 1), &index, 1, "");
    LLVMSetVolatile(LLVMBuildStore(builder, lane, place), LLVMGetVolatile(store));
}

static void narrow_store(const kg_importer *importer, LLVMValueRef store)
{
    LLVMValueRef value = LLVMGetOperand(store, 0);
    int width = (int)LLVMGetVectorSize(LLVMTypeOf(value));
    LLVMValueRef changed[MOST_LANES];
    int count = 0;
    if (LLVMIsAInsertElementInst(value) && is_old_contents(LLVMGetOperand(value, 0), store))
        changed[count++] = LLVMGetOperand(value, 2);
    else
        for (int lane = 0; lane < width && lane < MOST_LANES; lane++)
            if (!changes_nothing(store, value, lane, lane))
                changed[count++] =
                    LLVMConstInt(kg_llvm_type(importer->context, KG_I32), (unsigned)lane, false);
    if (count == width || width > MOST_LANES)
        return;
    kg_llvm_build_before(importer->llvm_builder, store);
    for (int i = 0; i < count; i++)
        store_lane(importer, store, changed[i]);
    LLVMInstructionEraseFromParent(store);
}

/* clang compiles `v[i].x = a` to a load and a store of all of v[i], which would undo what another
 * work-item stores in v[i].y. It also stores a fourth lane for a vector of three. */
void kg_narrow_vector_stores(const kg_importer *importer)
{
    kg_llvm_values all = kg_llvm_all_instructions(importer->arena, importer->source);
    for (size_t i = 0; i < all.count; i++)
        if (LLVMIsAStoreInst(all.items[i]) && !LLVMIsAAllocaInst(LLVMGetOperand(all.items[i], 1)) &&
            LLVMGetTypeKind(LLVMTypeOf(LLVMGetOperand(all.items[i], 0))) == LLVMVectorTypeKind)
            narrow_store(importer, all.items[i]);
}
