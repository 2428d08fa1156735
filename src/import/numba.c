/* The arguments of a Numba kernel.
 *
 * Numba passes an array as two pointers that a kernel does not use, its number of elements, their
 * size, its data, a length for each axis, and a stride in bytes for each. Here that is the buffer
 * `x` with `x.sizes[i]`, and with `x.strides[i]` in elements unless the type says that it is
 * contiguous. Only the kernel's symbol has the arrays' types, as in 5ArrayIfLi2E1C7mutable. */
#include "import/foreign.h"
#include "import/signature.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 2, ITEM_SIZE, DATA, FIRST_SIZE };

typedef struct array {
    const char *name;
    unsigned first, axes; /* `first` is a place among the parameters */
    kg_dtype dtype;
    unsigned item_bytes;
    char layout; /* C, F or A for any */
} array;

static LLVMValueRef parameter(const kg_importer *importer, unsigned index)
{
    return LLVMGetParam(importer->kernel, index);
}

static void declare(kg_importer *importer, unsigned index, const char *name)
{
    kg_declare_argument(importer, index, (kg_variable){name, NULL, importer->b.position});
}

/* Older versions of Numba leave the names out. */
static const char *name_of(const kg_importer *importer, unsigned index, size_t number,
                           const char *suffix)
{
    const char *name = kg_llvm_name(parameter(importer, index));
    name += kg_starts_with(name, "arg.") ? strlen("arg.") : 0;
    if (strlen(name) <= strlen(suffix) || !(isalpha((unsigned char)*name) || *name == '_'))
        return kg_format(importer->arena, "arg%zu", number);
    return kg_copy_string(importer->arena, name, strlen(name) - strlen(suffix));
}

/* Moves `*symbol` past the next array type. Returns false if there is none that is understood. */
static bool read_array_type(const char **symbol, array *found)
{
    static const struct {
        const char *code;
        kg_dtype dtype;
        unsigned bytes;
    } elements[] = {
        {"fLi", KG_DTYPE_FLOAT32, 4},
        {"dLi", KG_DTYPE_FLOAT64, 8},
        {"DhLi", KG_DTYPE_FLOAT16, 2},
        {"9complex64Li", KG_DTYPE_FLOAT32, 8},
        {"10complex128Li", KG_DTYPE_FLOAT64, 16},
        {"bLi", KG_DTYPE_BOOL, 1},
        {"aLi", KG_DTYPE_INT8, 1},
        {"hLi", KG_DTYPE_UINT8, 1},
        {"sLi", KG_DTYPE_INT16, 2},
        {"tLi", KG_DTYPE_UINT16, 2},
        {"iLi", KG_DTYPE_INT32, 4},
        {"jLi", KG_DTYPE_UINT32, 4},
        {"xLi", KG_DTYPE_INT64, 8},
        {"yLi", KG_DTYPE_UINT64, 8},
    };
    const char *at = strstr(*symbol, "5ArrayI");
    for (size_t i = 0; at && i < KG_LENGTH(elements); i++) {
        if (!kg_starts_with(at + strlen("5ArrayI"), elements[i].code))
            continue;
        char *end = NULL;
        found->dtype = elements[i].dtype;
        found->item_bytes = elements[i].bytes;
        found->axes = (uint8_t)strtoul(strstr(at, "Li") + 2, &end, 10);
        found->layout = kg_starts_with(end, "E1") ? end[2] : '\0';
        *symbol = end;
        return found->layout != '\0';
    }
    return false;
}

static bool has_array_parameters(const kg_importer *importer, const array *x)
{
    unsigned count = FIRST_SIZE + 2 * x->axes;
    if (x->first + count > LLVMCountParams(importer->kernel))
        return false;
    for (unsigned i = 0; i < count; i++) {
        LLVMTypeRef type = LLVMTypeOf(parameter(importer, x->first + i));
        if (i < COUNT || i == DATA ? !kg_llvm_is_pointer(type)
                                   : kg_llvm_scalar_type(type) != KG_I64)
            return false;
    }
    return true;
}

/* Makes the kernel see `argument` times `factor` wherever it used `argument`. */
static void scale(const kg_importer *importer, LLVMValueRef argument, LLVMValueRef factor)
{
    LLVMValueRef product = LLVMBuildNSWMul(importer->llvm_builder, argument, factor, "");
    LLVMReplaceAllUsesWith(argument, product);
    LLVMSetOperand(product, 0, argument);
}

static void declare_axes(kg_importer *importer, const array *x)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMTypeRef integer = LLVMInt64TypeInContext(importer->context);
    LLVMValueRef item = LLVMConstInt(integer, x->item_bytes, false);
    LLVMValueRef count = LLVMConstInt(integer, 1, false);
    unsigned sizes = x->first + FIRST_SIZE, strides = sizes + x->axes;
    for (unsigned i = 0; i < x->axes; i++)
        declare(importer, sizes + i, kg_format(importer->arena, "%s.sizes[%u]", x->name, i));
    for (unsigned i = 0; i < x->axes && x->layout == 'A'; i++) {
        declare(importer, strides + i, kg_format(importer->arena, "%s.strides[%u]", x->name, i));
        scale(importer, parameter(importer, strides + i), item);
    }
    for (unsigned i = x->axes; i-- > 0;) {
        if (x->layout != 'A')
            LLVMReplaceAllUsesWith(parameter(importer, strides + i),
                                   LLVMBuildNSWMul(builder, count, item, ""));
        count = LLVMBuildNSWMul(builder, count, parameter(importer, sizes + i), "");
    }
    LLVMReplaceAllUsesWith(parameter(importer, x->first + COUNT), count);
    LLVMReplaceAllUsesWith(parameter(importer, x->first + ITEM_SIZE), item);
}

static void declare_array(kg_importer *importer, const array *x)
{
    if (x->layout == 'F' && x->axes > 1)
        KG_REFUSE(importer,
                  "the array '%s' is in Fortran order; compile the kernel for C order or for any "
                  "strides, as in float32[:, :]",
                  x->name);
    for (unsigned i = 0; i < COUNT; i++) {
        LLVMValueRef unused = parameter(importer, x->first + i);
        LLVMReplaceAllUsesWith(unused, LLVMConstNull(LLVMTypeOf(unused)));
    }
    declare(importer, x->first + DATA, x->name);
    kg_buffer *buffer = kg_root_buffer(importer, parameter(importer, x->first + DATA));
    buffer->dtype = x->dtype;
    buffer->takes_any_type = false;
    kg_llvm_build_before(importer->llvm_builder,
                         LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(importer->kernel)));
    declare_axes(importer, x);
}

/* With debug=True, an exception ends the thread and leaves its number in a variable. */
static void trap_exceptions(const kg_importer *importer)
{
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel);
    for (size_t i = 0; i < all.count; i++) {
        if (!LLVMIsAAtomicCmpXchgInst(all.items[i]) ||
            !strstr(kg_llvm_name(LLVMGetOperand(all.items[i], 0)), "__errcode__"))
            continue;
        kg_llvm_build_before(importer->llvm_builder, all.items[i]);
        kg_llvm_build_call(importer->llvm_builder, "llvm.trap",
                           LLVMVoidTypeInContext(importer->context), NULL, 0);
    }
}

static bool is_numbas(const kg_importer *importer)
{
    KG_EACH_GLOBAL(global, importer->source)
    if (strstr(kg_llvm_name(global), "NumbaEnv"))
        return true;
    return false;
}

bool kg_declare_numba_arguments(kg_importer *importer)
{
    if (!is_numbas(importer))
        return false;
    trap_exceptions(importer);
    const char *symbol = kg_llvm_name(importer->kernel);
    for (unsigned index = 0, number = 0; index < LLVMCountParams(importer->kernel); number++) {
        array x = {.name = name_of(importer, index, number, ".0"), .first = index};
        if (!has_array_parameters(importer, &x)) {
            declare(importer, index, name_of(importer, index, number, ""));
            index++;
            continue;
        }
        if (!read_array_type(&symbol, &x) || !has_array_parameters(importer, &x))
            KG_REFUSE(importer,
                      "the type of the array '%s' is not supported; pass an array of numbers as an "
                      "argument of its own",
                      x.name);
        declare_array(importer, &x);
        index += FIRST_SIZE + 2 * x.axes;
    }
    return true;
}
