/* kerngrad: derivatives of unchanged GPU kernels.
 *
 * Load a kernel, open a device, describe a launch, then run it, push tangents through it
 * (kg_launch_jvp), or record it and pull gradients back (kg_launch_record, kg_record_backward).
 *
 * Errors.   A function that can fail returns a status. Unless `error` is NULL, a failure also sets
 *           `*error` to a message that the caller frees with kg_error_destroy; success leaves
 *           `*error` alone. On failure `*out` is NULL. The library never prints, exits or aborts.
 * Threads.  Any number of threads may share a kg_kernel and a kg_device. A kg_launch or a
 *           kg_record belongs to one thread at a time.
 * Lifetime. Objects may be destroyed in any order: each keeps alive what it needs. Every destroy
 *           function accepts NULL.
 * Memory.   Buffers are the caller's own pointers on the launch's device (host pointers on `cpu`)
 *           and are used where they lie. Work is queued on the launch's stream, so a fault in a
 *           kernel may be reported only by the next kg_device_wait or kg_device_read.
 */
#ifndef KERNGRAD_H
#define KERNGRAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KG_API __attribute__((visibility("default")))
#define KG_VERSION "0.1.0"

/* The version of the library in use, which may be later than KG_VERSION. */
KG_API const char *kg_version(void);

/* ---- Errors ---- */

typedef enum kg_status {
    KG_OK = 0,
    KG_BAD_ARGUMENT = 1,  /* a name, type, size or launch shape does not fit the kernel */
    KG_BAD_SOURCE = 2,    /* the source does not compile, or lacks the kernel */
    KG_UNSUPPORTED = 3,   /* the kernel does something that kerngrad refuses */
    KG_KERNEL_FAULT = 4,  /* the kernel went wrong while it ran */
    KG_OUT_OF_MEMORY = 5, /* on the host or on the device */
    KG_UNAVAILABLE = 6,   /* a device, driver or compiler is absent */
    KG_SYSTEM_ERROR = 7,  /* a file, process or driver call failed */
    KG_INTERNAL_ERROR = 8 /* a bug in kerngrad */
} kg_status;

typedef struct kg_error kg_error;

KG_API kg_status kg_error_status(const kg_error *error);
/* "FILE:LINE:COLUMN: error: cause; remedy", then the source line. No position where there is
 * none, and no final newline. Strings live as long as the error. */
KG_API const char *kg_error_message(const kg_error *error);
KG_API const char *kg_error_file(const kg_error *error); /* NULL without a position */
KG_API unsigned kg_error_line(const kg_error *error);    /* from 1; 0 without a position */
KG_API unsigned kg_error_column(const kg_error *error);
KG_API void kg_error_destroy(kg_error *error);

/* ---- Devices ---- */

typedef struct kg_device kg_device;

/* The kinds of device that this library knows, best first; NULL past the last. */
KG_API const char *kg_device_kind(size_t index);

/* Opens "cpu", "cuda" or "cuda:N"; NULL opens the best one present.
 * KG_UNAVAILABLE says why a device is absent and how to get it. */
KG_API kg_status kg_device_open(const char *name, kg_device **out, kg_error **error);
KG_API void kg_device_destroy(kg_device *device);
KG_API const char *kg_device_name(const kg_device *device);        /* "cuda:0" */
KG_API const char *kg_device_description(const kg_device *device); /* hardware and compiler */

typedef enum kg_limit {
    KG_LIMIT_BLOCK_THREADS = 0,
    KG_LIMIT_SHARED_BYTES = 1, /* static plus dynamic, for one block */
    KG_LIMIT_PROCESSORS = 2    /* multiprocessors, or worker threads */
} kg_limit;

KG_API uint64_t kg_device_limit(const kg_device *device, kg_limit limit); /* 0 if unknown */

/* Memory for callers that have none of their own. `stream` is a CUstream or cudaStream_t, NULL for
 * the default stream; `cpu` ignores it. Writing and reading return once the copy is complete. */
KG_API kg_status kg_device_allocate(kg_device *device, size_t bytes, void *stream, void **out,
                                    kg_error **error);
KG_API void kg_device_free(kg_device *device, void *memory, void *stream);
KG_API kg_status kg_device_write(kg_device *device, void *memory, const void *host, size_t bytes,
                                 void *stream, kg_error **error);
KG_API kg_status kg_device_read(kg_device *device, void *host, const void *memory, size_t bytes,
                                void *stream, kg_error **error);

/* Waits for the work on `stream`, and reports the first fault since the last wait. */
KG_API kg_status kg_device_wait(kg_device *device, void *stream, kg_error **error);

/* ---- Kernels ---- */

typedef struct kg_kernel kg_kernel;

/* Reads the kernel called `name` (NULL where the file has one) from the file at `path`.
 * `options` is NULL, or a NULL-ended list of "-DNAME", "-DNAME=VALUE" and "-IDIR". */
KG_API kg_status kg_kernel_load(const char *path, const char *name, const char *const *options,
                                kg_kernel **out, kg_error **error);
KG_API void kg_kernel_destroy(kg_kernel *kernel);
KG_API const char *kg_kernel_name(const kg_kernel *kernel);

typedef enum kg_dtype {
    KG_DTYPE_UNKNOWN = 0, /* `void *`, or a struct with fields of several types */
    KG_DTYPE_BOOL = 1,
    KG_DTYPE_INT8 = 2,
    KG_DTYPE_UINT8 = 3,
    KG_DTYPE_INT16 = 4,
    KG_DTYPE_UINT16 = 5,
    KG_DTYPE_INT32 = 6,
    KG_DTYPE_UINT32 = 7,
    KG_DTYPE_INT64 = 8,
    KG_DTYPE_UINT64 = 9,
    KG_DTYPE_FLOAT16 = 10,
    KG_DTYPE_BFLOAT16 = 11,
    KG_DTYPE_FLOAT32 = 12,
    KG_DTYPE_FLOAT64 = 13
} kg_dtype;

KG_API const char *kg_dtype_name(kg_dtype dtype); /* NumPy's, such as "float32" */
KG_API size_t kg_dtype_size(kg_dtype dtype);      /* 1 for KG_DTYPE_UNKNOWN */
KG_API bool kg_dtype_is_float(kg_dtype dtype);

/* A number in a struct, or an array of `count` numbers. */
typedef struct kg_member {
    const char *name; /* "mass", "box.corner[1].x" */
    kg_dtype dtype;
    size_t offset, count;
} kg_member;

/* An argument, a field of one ("params.dt"), or a __constant__ or __device__ variable.
 * The kernel owns it. Later versions may add fields at the end. */
typedef struct kg_parameter {
    const char *name;
    kg_dtype dtype; /* of a buffer, the scalar type of its elements: float32 for `float4 *` */
    bool is_buffer;
    bool is_written;      /* the kernel may write it */
    bool is_optional;     /* a variable that keeps its initialiser unless it is set */
    bool takes_any_type;  /* `void *` or `char *`: the buffer has the type that it is given */
    size_t element_bytes; /* with padding: 16 for `float4 *`; of an array, its innermost element */
    /* Of a struct with fields of several types, apart from unions, bit-fields and pointers. */
    const kg_member *members;
    size_t member_count;
} kg_parameter;

KG_API size_t kg_kernel_parameter_count(const kg_kernel *kernel);
KG_API const kg_parameter *kg_kernel_parameter(const kg_kernel *kernel, size_t index);
/* KG_BAD_ARGUMENT lists the names that exist. */
KG_API kg_status kg_kernel_find_parameter(const kg_kernel *kernel, const char *name,
                                          const kg_parameter **out, kg_error **error);

/* ---- Launches ---- */

/* A kernel with a device, a shape and arguments. Anything may be set again between runs. Code is
 * compiled at the first run that needs it, and kept with the kernel and in the cache on disk. */
typedef struct kg_launch kg_launch;

KG_API kg_status kg_launch_create(kg_kernel *kernel, kg_device *device, kg_launch **out,
                                  kg_error **error);
KG_API void kg_launch_destroy(kg_launch *launch);

/* `grid` counts blocks. A grid with no blocks is a launch that does nothing. */
KG_API kg_status kg_launch_set_shape(kg_launch *launch, const uint32_t grid[3],
                                     const uint32_t block[3], size_t shared_bytes,
                                     kg_error **error);
KG_API void kg_launch_set_stream(kg_launch *launch, void *stream);

/* Binds `count` scalars of type `dtype` at `data`; NULL data with no elements is a null pointer.
 * Names bound to the same memory, one of them written, are one buffer with one seed, gradient and
 * tangent. Names that are only read stay apart, unless several are in `wrt`: each of those then
 * gets the gradient of them all. Buffers that overlap in part, one of them written, are refused at
 * the run. */
KG_API kg_status kg_launch_set_buffer(kg_launch *launch, const char *name, void *data,
                                      kg_dtype dtype, size_t count, kg_error **error);
/* Makes the kernel's pointer lie `offset` scalars into the array that was last bound, for a kernel
 * that reads before it, as at a halo. Derivatives still cover the whole array. Each offset is
 * compiled in, and binding the name again resets it. */
KG_API kg_status kg_launch_set_offset(kg_launch *launch, const char *name, size_t offset,
                                      kg_error **error);
/* An integer must fit the parameter, and may be given for a float. A float is rounded to the
 * parameter's type, and is refused for an integer. */
KG_API kg_status kg_launch_set_int(kg_launch *launch, const char *name, int64_t value,
                                   kg_error **error);
KG_API kg_status kg_launch_set_uint(kg_launch *launch, const char *name, uint64_t value,
                                    kg_error **error);
KG_API kg_status kg_launch_set_float(kg_launch *launch, const char *name, double value,
                                     kg_error **error);

/* Sets an option by name; docs/api.md lists them. */
KG_API kg_status kg_launch_set_option(kg_launch *launch, const char *name, const char *value,
                                      kg_error **error);

/* Runs the kernel. */
KG_API kg_status kg_launch_run(kg_launch *launch, kg_error **error);

/* ---- Forward mode ---- */

/* A buffer's tangents have its type and length. `final` may be `initial`. */
typedef struct kg_tangent {
    const char *name;
    const void *initial; /* the direction of a buffer's initial contents; NULL is zero */
    void *final;         /* receives the direction of its final contents; NULL if not wanted */
    double scalar;       /* the direction of a scalar */
} kg_tangent;

/* Runs the kernel together with its directional derivative. Other parameters have tangent zero. */
KG_API kg_status kg_launch_jvp(kg_launch *launch, const kg_tangent *tangents, size_t count,
                               kg_error **error);

/* ---- Reverse mode ---- */

/* A launch that has run, with what its backward pass cannot recompute. */
typedef struct kg_record kg_record;

/* Runs the kernel, and records it for gradients by the floating-point buffers and scalars named in
 * `wrt`, from seeds on the buffers named in `seeded`. The backward pass reads the launch's buffers
 * again, so those that kg_record_reads names must stay as the launch left them until the last
 * kg_record_backward. `launch` itself may change or go. */
KG_API kg_status kg_launch_record(kg_launch *launch, const char *const *seeded, size_t seeded_count,
                                  const char *const *wrt, size_t wrt_count, kg_record **out,
                                  kg_error **error);

/* Overwrites `gradients`, given `seeds`: device pointers in the order of `wrt` and `seeded`, each
 * with its parameter's type and length (one element for a scalar). A gradient overlaps no seed,
 * buffer or other gradient. Seeds and buffers stay unchanged, so this may be called again. */
KG_API kg_status kg_record_backward(kg_record *record, const void *const *seeds,
                                    void *const *gradients, void *stream, kg_error **error);

/* Whether the backward pass reads the buffer called `name`: an input, or an output that spares it
 * from saving the same values. */
KG_API bool kg_record_reads(const kg_record *record, const char *name);

/* The device memory that the record holds, plus the most that a backward pass has borrowed. */
KG_API size_t kg_record_workspace_bytes(const kg_record *record);

/* Says, by source line, what the backward pass saves, recomputes and adds up, and which change to
 * the kernel would help. Sizes are those of the backward passes so far. The text is for people,
 * and lives until the record is explained again or destroyed. */
KG_API kg_status kg_record_explain(kg_record *record, const char **out, kg_error **error);
KG_API void kg_record_destroy(kg_record *record);

/* ---- Printed derivatives ---- */

/* An argument of the launch that a printed file is tuned for. */
typedef struct kg_example {
    const char *name;
    int64_t value;       /* an integer scalar's, or a buffer's length in scalars of its type */
    kg_dtype dtype;      /* of a buffer that takes any type; else KG_DTYPE_UNKNOWN */
    bool is_null;        /* instead of a length */
    const char *same_as; /* instead of a length: the buffer that this one is, in every launch */
} kg_example;

/* What to print. Zeros ask for the defaults. */
typedef struct kg_diff {
    const char *target; /* "cuda", the default, or "c" */
    bool is_forward;    /* forward mode, not reverse */
    /* NULL-ended lists of the floating-point outputs that the derivative is of, and of the inputs
     * that it is by. The defaults are all that the kernel writes, and all that it reads. */
    const char *const *of, *const *wrt;
    /* With a block, the file also has kernels that are tuned for it, and for launches like the one
     * that the grid and the examples describe. What they leave open is guessed. */
    uint32_t block[3], grid[3];
    size_t shared_bytes;
    const kg_example *examples;
    size_t example_count;
    const char *const *options; /* a NULL-ended list of "NAME=VALUE"; docs/diff.md lists them */
} kg_diff;

/* Prints the kernel's derivative as one source file that needs nothing of kerngrad: kernels, and
 * host functions that serve any launch. It needs no device. The caller frees `*out` with
 * kg_source_destroy. */
KG_API kg_status kg_kernel_diff(kg_kernel *kernel, const kg_diff *diff, char **out,
                                kg_error **error);
KG_API void kg_source_destroy(char *source);

#ifdef __cplusplus
}
#endif
#endif
