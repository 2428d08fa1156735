/* Arrays from and to DLPack, with no copy. A tensor says on which device its memory lies, so that
 * no reader takes a GPU's address for the host's. */
#include "array/array.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <string.h>

enum { BOOL_CODE = 6 }; /* kDLBool, which headers before 0.8 lack */

static const uint8_t codes[] = {
    [KG_DTYPE_BOOL] = BOOL_CODE,   [KG_DTYPE_INT8] = kDLInt,        [KG_DTYPE_UINT8] = kDLUInt,
    [KG_DTYPE_INT16] = kDLInt,     [KG_DTYPE_UINT16] = kDLUInt,     [KG_DTYPE_INT32] = kDLInt,
    [KG_DTYPE_UINT32] = kDLUInt,   [KG_DTYPE_INT64] = kDLInt,       [KG_DTYPE_UINT64] = kDLUInt,
    [KG_DTYPE_FLOAT16] = kDLFloat, [KG_DTYPE_BFLOAT16] = kDLBfloat, [KG_DTYPE_FLOAT32] = kDLFloat,
    [KG_DTYPE_FLOAT64] = kDLFloat,
};

static DLDataType type_of(kg_dtype dtype)
{
    return (DLDataType){dtype ? codes[dtype] : kDLUInt, (uint8_t)(8 * kg_dtype_size(dtype)), 1};
}

static kg_status find_device(const kg_context *context, DLDevice *out, kg_error **error)
{
    const kg_backend *backend = context->device->backend;
    if (backend->functions == &kg_cpu_functions)
        *out = (DLDevice){kDLCPU, 0};
    else if (backend->functions == &kg_cuda_functions)
        *out = (DLDevice){kDLCUDA, (int)strtol(strchr(backend->name, ':') + 1, NULL, 10)};
    else
        return kg_fail(error, KG_UNSUPPORTED,
                       "%s shares no memory by DLPack; copy with kg_array_read or kg_array_create",
                       backend->name);
    return KG_OK;
}

/* ---- In ---- */

static kg_status check_device(const kg_context *context, DLDevice given, kg_error **error)
{
    DLDevice own = {0};
    KG_TRY(find_device(context, &own, error));
    bool fits = own.device_type == kDLCPU
                    ? given.device_type == kDLCPU || given.device_type == kDLCUDAHost
                    : (given.device_type == kDLCUDA || given.device_type == kDLCUDAManaged) &&
                          given.device_id == own.device_id;
    if (fits)
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "the tensor lies on DLPack's device (%d, %d), but %s is (%d, %d); move it there",
                   (int)given.device_type, given.device_id, kg_device_name(context->device),
                   (int)own.device_type, own.device_id);
}

static kg_status find_layout(const DLTensor *tensor, kg_layout *out, kg_error **error)
{
    DLDataType given = tensor->dtype;
    for (kg_dtype dtype = KG_DTYPE_BOOL; dtype <= KG_DTYPE_FLOAT64; dtype++) {
        if (type_of(dtype).code != given.code || type_of(dtype).bits != given.bits ||
            given.lanes != 1)
            continue;
        KG_TRY(kg_layout_make(dtype, (size_t)tensor->ndim, tensor->shape, out, error));
        if (tensor->strides)
            memcpy(out->strides, tensor->strides, out->rank * sizeof *out->strides);
        return KG_OK;
    }
    return kg_fail(error, KG_UNSUPPORTED,
                   "the tensor has DLPack's type %d with %d bits and %d lanes, which no array has; "
                   "convert it to booleans, integers or floats",
                   given.code, given.bits, given.lanes);
}

static void delete_tensor(kg_storage *storage)
{
    DLManagedTensor *tensor = storage->owner;
    if (tensor->deleter)
        tensor->deleter(tensor);
}

kg_status kg_array_from_dlpack(kg_context *context, DLManagedTensor *tensor, kg_array **out,
                               kg_error **error)
{
    kg_layout layout;
    *out = NULL;
    KG_TRY(kg_need(context, "context", error));
    KG_TRY(kg_need(tensor, "tensor", error));
    const DLTensor *given = &tensor->dl_tensor;
    KG_TRY(check_device(context, given->device, error));
    KG_TRY(find_layout(given, &layout, error));
    void *data = given->data ? (char *)given->data + given->byte_offset : NULL;
    KG_TRY(kg_array_wrap(context, data, &layout, out, error));
    (*out)->storage->release = delete_tensor;
    (*out)->storage->owner = tensor;
    return KG_OK;
}

/* ---- Out ---- */

typedef struct exported {
    DLManagedTensor tensor;
    kg_layout layout;
} exported;

static void delete_exported(DLManagedTensor *tensor)
{
    kg_array_destroy(tensor->manager_ctx);
    free(tensor);
}

kg_status kg_array_to_dlpack(kg_array *array, DLManagedTensor **out, kg_error **error)
{
    DLDevice device = {0};
    *out = NULL;
    KG_TRY(kg_need(array, "array", error));
    KG_TRY(find_device(array->context, &device, error));
    KG_TRY(kg_storage_check_memory(array->storage, error));
    KG_TRY(kg_device_wait(array->context->device, array->context->stream, error));
    exported *e = malloc(sizeof *e);
    if (!e)
        return kg_fail_memory(error);
    e->layout = array->layout;
    e->tensor = (DLManagedTensor){{.data = kg_array_device_pointer(array),
                                   .device = device,
                                   .ndim = (int)e->layout.rank,
                                   .dtype = type_of(e->layout.dtype),
                                   .shape = e->layout.shape,
                                   .strides = e->layout.strides},
                                  kg_array_retain(array),
                                  delete_exported};
    *out = &e->tensor;
    return KG_OK;
}
