/* Finds cuBLAS and CBLAS, and calls their general matrix product. KERNGRAD_CUBLAS and
 * KERNGRAD_CBLAS name another library, or `none`. The reference BLAS is left out: it is slower than
 * our kernels. */
#include "device/blas.h"

#include "base/file.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { CBLAS_ROW_MAJOR = 101, CBLAS_AS_IS = 111, CBLAS_TRANSPOSED = 112 };
enum { CUDA_FLOAT32 = 0, CUDA_FLOAT64 = 1, CUDA_FLOAT16 = 2, CUDA_BFLOAT16 = 14 };
enum { COMPUTE_FLOAT32 = 68, COMPUTE_FLOAT64 = 70, ANY_ALGORITHM = -1, NO_NARROW_SUMS = 16 };

static struct {
    void (*sgemm)(int, int, int, int, int, int, float, const void *, int, const void *, int, float,
                  void *, int);
    void (*dgemm)(int, int, int, int, int, int, double, const void *, int, const void *, int,
                  double, void *, int);
} cblas;

static struct {
    int (*create)(void **);
    int (*destroy)(void *);
    int (*set_stream)(void *, void *);
    int (*set_math_mode)(void *, int);
    int (*gemm)(void *, int, int, int, int, int, const void *, const void *, int, int, long long,
                const void *, int, int, long long, const void *, void *, int, int, long long, int,
                int, int);
} cublas;

struct kg_blas {
    kg_blas *next;
    kg_backend *backend;
    unsigned references;
    void *handle; /* cuBLAS's */
};

static pthread_mutex_t lock =
    PTHREAD_MUTEX_INITIALIZER; /* for the list, and each handle's stream */
static kg_blas *acquired;

/* Never closed: both libraries have threads of their own. */
static void *open_library(const char *variable, const char *const *names)
{
    const char *chosen = kg_environment(variable);
    if (chosen)
        return strcmp(chosen, "none") == 0 ? NULL : dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
    void *library = NULL;
    while (*names && !library)
        library = dlopen(*names++, RTLD_NOW | RTLD_LOCAL);
    return library;
}

#define FIND(function, symbol) ((function) = (__typeof__(function))dlsym(library, symbol))

static void open_cblas(void)
{
    static const char *const names[] = {
        "libopenblas.so.0",
        "libmkl_rt.so.2",
        "libblis.so.4",
        "libcblas.so.3",
        "/System/Library/Frameworks/Accelerate.framework/Accelerate",
        NULL};
    void *library = open_library("KERNGRAD_CBLAS", names);
    if (library && FIND(cblas.dgemm, "cblas_dgemm"))
        FIND(cblas.sgemm, "cblas_sgemm");
}

static void open_cublas(void)
{
    static const char *const names[] = {"libcublas.so.13", "libcublas.so.12", "libcublas.so", NULL};
    void *library = open_library("KERNGRAD_CUBLAS", names);
    if (library && FIND(cublas.create, "cublasCreate_v2") &&
        FIND(cublas.destroy, "cublasDestroy_v2") && FIND(cublas.set_stream, "cublasSetStream_v2") &&
        FIND(cublas.set_math_mode, "cublasSetMathMode"))
        FIND(cublas.gemm, "cublasGemmStridedBatchedEx");
}

bool kg_blas_exists(const kg_backend *backend, kg_dtype dtype)
{
    static pthread_once_t cblas_once = PTHREAD_ONCE_INIT, cublas_once = PTHREAD_ONCE_INIT;
    if (backend->functions == &kg_cuda_functions) {
        pthread_once(&cublas_once, open_cublas);
        return cublas.gemm && (dtype != KG_DTYPE_BFLOAT16 || backend->target.architecture >= 80);
    }
    if (backend->functions != &kg_cpu_functions || kg_dtype_size(dtype) < sizeof(float))
        return false;
    pthread_once(&cblas_once, open_cblas);
    return cblas.sgemm != NULL;
}

static kg_status check(int result, const char *action, kg_error **error)
{
    if (result == 0)
        return KG_OK;
    return kg_fail(error, KG_SYSTEM_ERROR,
                   "cuBLAS cannot %s (status %d); set KERNGRAD_CUBLAS=none to do without it",
                   action, result);
}

static kg_status create_handle(kg_blas *blas, kg_error **error)
{
    kg_backend *backend = blas->backend;
    if (backend->functions != &kg_cuda_functions)
        return KG_OK;
    KG_TRY(backend->functions->begin(backend, error));
    int result = cublas.create(&blas->handle);
    if (result == 0)
        cublas.set_math_mode(blas->handle, NO_NARROW_SUMS);
    backend->functions->end(backend);
    return check(result, "start", error);
}

static kg_status acquire(kg_backend *backend, kg_blas **out, kg_error **error)
{
    kg_blas *blas = acquired;
    while (blas && blas->backend != backend)
        blas = blas->next;
    if (!blas) {
        kg_blas made = {acquired, .backend = backend};
        if (!(blas = malloc(sizeof *blas)))
            return kg_fail_memory(error);
        kg_status status = create_handle(&made, error);
        if (status != KG_OK) {
            free(blas);
            return status;
        }
        *blas = made;
        acquired = blas;
    }
    blas->references++;
    *out = blas;
    return KG_OK;
}

kg_status kg_blas_acquire(kg_backend *backend, kg_blas **out, kg_error **error)
{
    pthread_mutex_lock(&lock);
    kg_status status = acquire(backend, out, error);
    pthread_mutex_unlock(&lock);
    return status;
}

void kg_blas_release(kg_blas *blas)
{
    pthread_mutex_lock(&lock);
    if (blas && --blas->references == 0) {
        kg_blas **link = &acquired;
        while (*link != blas)
            link = &(*link)->next;
        *link = blas->next;
        if (blas->handle && blas->backend->functions->begin(blas->backend, NULL) == KG_OK) {
            cublas.destroy(blas->handle);
            blas->backend->functions->end(blas->backend);
        }
        free(blas);
    }
    pthread_mutex_unlock(&lock);
}

static void multiply_on_cpu(const kg_matrix_product *p)
{
    const kg_matrix_stack *a = &p->left, *b = &p->right, *c = &p->result;
    int a_form = a->is_transposed ? CBLAS_TRANSPOSED : CBLAS_AS_IS;
    int b_form = b->is_transposed ? CBLAS_TRANSPOSED : CBLAS_AS_IS;
    for (int64_t batch = 0; batch < p->batches; batch++) {
        int64_t bytes = batch * (int64_t)kg_dtype_size(p->dtype);
        const char *x = (char *)a->data + bytes * a->batch_stride;
        const char *y = (char *)b->data + bytes * b->batch_stride;
        char *z = (char *)c->data + bytes * c->batch_stride;
        if (p->dtype == KG_DTYPE_FLOAT64)
            cblas.dgemm(CBLAS_ROW_MAJOR, a_form, b_form, p->rows, p->columns, p->depth, 1, x,
                        (int)a->leading, y, (int)b->leading, 0, z, (int)c->leading);
        else
            cblas.sgemm(CBLAS_ROW_MAJOR, a_form, b_form, p->rows, p->columns, p->depth, 1, x,
                        (int)a->leading, y, (int)b->leading, 0, z, (int)c->leading);
    }
}

/* cuBLAS is column-major, so it computes the transposed product. */
static int multiply_on_gpu(void *handle, const kg_matrix_product *p)
{
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    const kg_matrix_stack *a = &p->right, *b = &p->left, *c = &p->result;
    bool is_double = p->dtype == KG_DTYPE_FLOAT64;
    int wide = is_double ? CUDA_FLOAT64 : CUDA_FLOAT32;
    int type = p->dtype == KG_DTYPE_FLOAT16    ? CUDA_FLOAT16
               : p->dtype == KG_DTYPE_BFLOAT16 ? CUDA_BFLOAT16
                                               : wide;
    return cublas.gemm(handle, a->is_transposed, b->is_transposed, p->columns, p->rows, p->depth,
                       is_double ? (const void *)&doubles[1] : &floats[1], a->data, type,
                       (int)a->leading, a->batch_stride, b->data, type, (int)b->leading,
                       b->batch_stride, is_double ? (const void *)&doubles[0] : &floats[0], c->data,
                       wide, (int)c->leading, c->batch_stride, p->batches,
                       is_double ? COMPUTE_FLOAT64 : COMPUTE_FLOAT32, ANY_ALGORITHM);
}

kg_status kg_blas_multiply(kg_blas *blas, const kg_matrix_product *product, void *stream,
                           kg_error **error)
{
    if (!blas->handle) {
        multiply_on_cpu(product);
        return KG_OK;
    }
    KG_TRY(blas->backend->functions->begin(blas->backend, error));
    pthread_mutex_lock(&lock);
    int result = cublas.set_stream(blas->handle, stream);
    if (result == 0)
        result = multiply_on_gpu(blas->handle, product);
    pthread_mutex_unlock(&lock);
    blas->backend->functions->end(blas->backend);
    return check(result, "multiply", error);
}
