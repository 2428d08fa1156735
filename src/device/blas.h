/* Matrix products by cuBLAS or CBLAS, which are opened at run time where they are present. */
#ifndef KG_DEVICE_BLAS_H
#define KG_DEVICE_BLAS_H

#include "device/device.h"

typedef struct kg_blas kg_blas;

/* A stack of row-major matrices. Strides count elements. */
typedef struct kg_matrix_stack {
    void *data;
    int64_t batch_stride, leading;
    bool is_transposed;
} kg_matrix_stack;

/* The result is overwritten. It is of float32 where the factors are narrower. */
typedef struct kg_matrix_product {
    kg_dtype dtype;
    int batches, rows, columns, depth;
    kg_matrix_stack left, right, result;
} kg_matrix_product;

/* Whether there is a library for such factors on the backend's kind of device. */
bool kg_blas_exists(const kg_backend *backend, kg_dtype dtype);

/* One is shared by all who acquire it for a backend, which must outlive it. */
kg_status kg_blas_acquire(kg_backend *backend, kg_blas **out, kg_error **error);
void kg_blas_release(kg_blas *blas);
kg_status kg_blas_multiply(kg_blas *blas, const kg_matrix_product *product, void *stream,
                           kg_error **error);

#endif
