/* kerngrad: derivatives of unchanged GPU kernels.
 *
 * There are two ways in, after the errors, devices and kernels that both use:
 *
 *   One launch, on your own pointers. Describe it, then run it, push tangents through it
 *   (kg_launch_jvp), or record it and pull gradients back (kg_launch_record, kg_record_backward).
 *
 *   A whole program, on arrays. Apply kernels and formulas to them (kg_launch_apply,
 *   kg_formula_eval). Tangents ride on the arrays, and a kg_tape gives gradients.
 *
 * Other sections check a launch, read and write .npy files, and print derivatives as source.
 *
 * Errors.   A function that can fail returns a status. Unless `error` is NULL, a failure also sets
 *           `*error` to a message that the caller frees with kg_error_destroy; success leaves
 *           `*error` alone. On failure `*out` is NULL. The library never prints, exits or aborts.
 * Threads.  Any number of threads may share a kg_device, a kg_kernel and a kg_formula. A kg_launch
 *           or a kg_record belongs to one thread at a time, and so does a kg_context with its
 *           arrays and tapes. Any thread may destroy an array.
 * Lifetime. The caller destroys each object that it is given, unless that is const. Any order will
 *           do: each keeps alive what it needs. Every destroy function accepts NULL.
 * Memory.   Buffers are the caller's own pointers on the launch's device (host pointers on `cpu`)
 *           and are used where they lie. Work is queued on the launch's stream, so a fault in a
 *           kernel may be reported only by the next call that waits or reads. On `opencl` and
 *           `metal`, memory comes from kg_device_allocate alone.
 * Lists.    A list comes with a count where other arrays follow its order. One that may be left
 *           out, for a default, ends with NULL instead.
 * Versions. A struct that the caller fills in never changes; new settings come as named options.
 *           Enums may gain values.
 */
#ifndef KERNGRAD_H
#define KERNGRAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KG_API __attribute__((visibility("default")))
#define KG_VERSION "0.1.0"

/* The version of the library in use, which may be later than KG_VERSION. */
KG_API const char *kg_version(void);

/* Frees text that the caller is given as `char *`: a printed derivative, or a check's report. */
KG_API void kg_string_destroy(char *string);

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

/* Opens "cpu", "cuda", "opencl" or "metal", or the Nth of a kind as in "cuda:1"; NULL opens the
 * best one present. KG_UNAVAILABLE says why a device is absent and how to get it. */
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

/* These two are queued on the stream. The ranges of a copy do not overlap. */
KG_API kg_status kg_device_copy(kg_device *device, void *to, const void *from, size_t bytes,
                                void *stream, kg_error **error);
KG_API kg_status kg_device_zero(kg_device *device, void *memory, size_t bytes, void *stream,
                                kg_error **error);

/* Waits for the work on `stream`, and reports the first fault since the last wait. */
KG_API kg_status kg_device_wait(kg_device *device, void *stream, kg_error **error);
/* Reports the first fault of the work that has finished, and waits only if there is one. */
KG_API kg_status kg_device_poll(kg_device *device, void *stream, kg_error **error);

/* The caller's source of device memory, such as a framework's pool. `allocate` returns at least one
 * byte, aligned to 64, or NULL. Both calls are ordered on `stream`: queued work may still use
 * memory that is released. */
typedef struct kg_allocator {
    void *(*allocate)(void *state, size_t bytes, void *stream);
    void (*release)(void *state, void *memory, void *stream);
    void *state;
} kg_allocator;

/* ---- Kernels ---- */

typedef struct kg_kernel kg_kernel;

/* Reads the kernel called `name` (NULL where the file has one) from the file at `path`, whose
 * extension gives the language: .cu or .cuh, .cl, .metal, .ll or .bc.
 * `options` is NULL, or a NULL-ended list of "-DNAME", "-DNAME=VALUE" and "-IDIR". */
KG_API kg_status kg_kernel_load(const char *path, const char *name, const char *const *options,
                                kg_kernel **out, kg_error **error);
/* The same from a string, which is kept as a file in the cache so that messages can point into it.
 * `extension` is that of such a file, as in "cu". */
KG_API kg_status kg_kernel_load_text(const char *text, const char *extension, const char *name,
                                     const char *const *options, kg_kernel **out, kg_error **error);
KG_API void kg_kernel_destroy(kg_kernel *kernel);
KG_API const char *kg_kernel_name(const kg_kernel *kernel);
/* Succeeds if a second launch on the same arguments gives the same results, apart from rounding.
 * KG_UNSUPPORTED names an atomic whose result is used, and so depends on the threads' order. */
KG_API kg_status kg_kernel_check_repeatable(const kg_kernel *kernel, kg_error **error);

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
    bool is_shared;       /* a `__local` or `threadgroup` pointer: set its bytes as an integer */
    size_t element_bytes; /* with padding: 16 for `float4 *`; of an array, its innermost element */
    /* Of a struct with fields of several types, apart from unions, bit-fields and pointers. */
    const kg_member *members;
    size_t member_count;
} kg_parameter;

KG_API size_t kg_kernel_parameter_count(const kg_kernel *kernel);
/* NULL past the last. */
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
/* Takes all workspace from a copy of `allocator`, which must serve until the launch's records have
 * gone. NULL restores the device's own. */
KG_API void kg_launch_set_allocator(kg_launch *launch, const kg_allocator *allocator);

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

/* ---- Forward mode of a launch ---- */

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

/* As kg_launch_jvp, along `directions` directions at once. A buffer's `initial` and `final` hold
 * that many tangents, one behind the other. A scalar's `initial` is that many doubles on the host,
 * or NULL for `scalar` each time. One kernel carries as many as the device's registers and shared
 * memory hold; the rest follow in chunks, and the buffers end as after one run. */
KG_API kg_status kg_launch_jvp_many(kg_launch *launch, const kg_tangent *tangents, size_t count,
                                    size_t directions, kg_error **error);

/* ---- Reverse mode of a launch ---- */

/* A launch that has run, with what its backward pass cannot recompute. */
typedef struct kg_record kg_record;

/* Runs the kernel, and records it for gradients by the floating-point buffers and scalars named in
 * `wrt`, from seeds on the buffers named in `seeded`. The backward pass reads the launch's buffers
 * again, so those that kg_record_reads names must stay as the launch left them until the last
 * kg_record_backward. `launch` itself may change or go. */
KG_API kg_status kg_launch_record(kg_launch *launch, const char *const *seeded, size_t seeded_count,
                                  const char *const *wrt, size_t wrt_count, kg_record **out,
                                  kg_error **error);

/* Makes again, with nothing run, a record that has been destroyed: the launch's buffers must be as
 * kg_launch_record left them. Succeeds with `*out` NULL if the record held saved values. */
KG_API kg_status kg_launch_recall(kg_launch *launch, const char *const *seeded, size_t seeded_count,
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

/* ---- Second derivatives of a launch ---- */

/* kg_launch_jvp_many and kg_launch_record in one run, for second derivatives. The record keeps its
 * own copy of the tangents that it needs. */
KG_API kg_status kg_launch_record_jvp(kg_launch *launch, const kg_tangent *tangents, size_t count,
                                      size_t directions, const char *const *seeded,
                                      size_t seeded_count, const char *const *wrt, size_t wrt_count,
                                      kg_record **out, kg_error **error);

/* As kg_record_backward, for a record of kg_launch_record_jvp. It also overwrites the tangents of
 * the gradients, given those of the seeds: with constant seeds, Hessian-vector products. Each holds
 * one tangent for each direction, or is NULL: zero, or not wanted. `seed_tangents` may be NULL. */
KG_API kg_status kg_record_backward_jvp(kg_record *record, const void *const *seeds,
                                        const void *const *seed_tangents, void *const *gradients,
                                        void *const *gradient_tangents, void *stream,
                                        kg_error **error);

/* ---- Checking a launch ---- */

/* What to check. Zeros ask for the defaults. */
typedef struct kg_check {
    /* NULL-ended lists of the outputs and the inputs whose derivatives are compared. The defaults
     * are all floating-point ones; with an empty list, no derivative is. */
    const char *const *of, *const *wrt;
} kg_check;

/* Looks for bad accesses, races, divergent barriers, bad masks, uninitialised reads and the first
 * NaN, then compares both derivatives with finite differences; docs/check.md has the details. It
 * waits for the launch's stream and works on copies, so the buffers stay unchanged. A very long
 * launch is sampled, unless its option "all_blocks" is "1". `check` may be NULL. KG_KERNEL_FAULT
 * gives the first fault found. On success `*report`, unless `report` is NULL, holds any warnings
 * and a summary, which the caller frees with kg_string_destroy. */
KG_API kg_status kg_launch_check(kg_launch *launch, const kg_check *check, char **report,
                                 kg_error **error);

/* Makes up contents for a buffer that is known only by its length: fills `host` with `count`
 * scalars of type `dtype`, which depend on the parameter's name. `range` is the least and the
 * greatest; with NULL, floats lie between 0.25 and 1, and integers count up from 0. */
KG_API kg_status kg_parameter_make_up(const kg_parameter *parameter, kg_dtype dtype, size_t count,
                                      const double range[2], void *host, kg_error **error);

/* ---- Contexts ---- */

/* Where arrays live and their work runs: a device, a stream, options and a pool of memory. */
typedef struct kg_context kg_context;

KG_API kg_status kg_context_create(kg_device *device, kg_context **out, kg_error **error);
KG_API void kg_context_destroy(kg_context *context);

/* Later work goes on `stream`. The caller makes that stream wait for the earlier work. */
KG_API void kg_context_set_stream(kg_context *context, void *stream);
/* As kg_launch_set_option, for all that the context runs. */
KG_API kg_status kg_context_set_option(kg_context *context, const char *name, const char *value,
                                       kg_error **error);
/* Takes all memory from a copy of `allocator`, and pools none; NULL restores the pool. Refused
 * while memory is in use. */
KG_API kg_status kg_context_set_allocator(kg_context *context, const kg_allocator *allocator,
                                          kg_error **error);

typedef enum kg_memory {
    KG_MEMORY_IN_USE = 0, /* arrays, tangents, gradients, what a tape keeps, and workspace */
    KG_MEMORY_PEAK = 1,   /* the most in use since the last kg_context_trim */
    KG_MEMORY_POOLED = 2  /* free, and kept for later arrays */
} kg_memory;

KG_API size_t kg_context_bytes(const kg_context *context, kg_memory which);
/* Gives the pooled memory back to the device, and starts a new peak. */
KG_API void kg_context_trim(kg_context *context);

/* ---- Arrays ---- */

#define KG_MAX_RANK 8

/* Strides count elements, and may be zero or negative. */
typedef struct kg_layout {
    kg_dtype dtype;
    size_t rank;
    int64_t shape[KG_MAX_RANK], strides[KG_MAX_RANK];
} kg_layout;

/* A view of device memory. The memory lasts until its last view has gone. */
typedef struct kg_array kg_array;

/* A row-major array that holds a copy of `host`, or zeros if that is NULL. */
KG_API kg_status kg_array_create(kg_context *context, kg_dtype dtype, size_t rank,
                                 const int64_t *shape, const void *host, kg_array **out,
                                 kg_error **error);
/* A view of the caller's memory on the device, with its first element at `data`. The memory must
 * outlast the array, its views and any tape that has recorded it. */
KG_API kg_status kg_array_wrap(kg_context *context, void *data, const kg_layout *layout,
                               kg_array **out, kg_error **error);
/* A row-major copy with the type `dtype`, in memory of its own. Derivatives pass through it. */
KG_API kg_status kg_array_copy(kg_array *array, kg_dtype dtype, kg_array **out, kg_error **error);
/* Returns `array`, which then needs one more kg_array_destroy. */
KG_API kg_array *kg_array_retain(kg_array *array);
KG_API void kg_array_destroy(kg_array *array);

KG_API const kg_layout *kg_array_layout(const kg_array *array);
/* The first element's address on the device; the host may follow it on `cpu` alone. A tape does not
 * see what is done through it. */
KG_API void *kg_array_device_pointer(kg_array *array);

/* `host` is row-major. Both wait for the device. Written elements have derivative zero. */
KG_API kg_status kg_array_read(const kg_array *array, void *host, kg_error **error);
KG_API kg_status kg_array_write(kg_array *array, const void *host, kg_error **error);

/* Views share the array's memory, tangents and gradient. Negative axes count from the end. */

/* `count` places along `axis`, from `start` in steps of `step`, which may be negative. */
KG_API kg_status kg_array_slice(kg_array *array, int axis, int64_t start, int64_t count,
                                int64_t step, kg_array **out, kg_error **error);
/* Axis i of the view is axis `axes[i]` of the array; NULL reverses them. */
KG_API kg_status kg_array_transpose(kg_array *array, const int *axes, kg_array **out,
                                    kg_error **error);
/* The same elements in row-major order. Refused where the strides would call for a copy. */
KG_API kg_status kg_array_reshape(kg_array *array, size_t rank, const int64_t *shape,
                                  kg_array **out, kg_error **error);
/* Repeats axes of length one, and adds axes in front, as NumPy does. Such a view is only read. */
KG_API kg_status kg_array_broadcast(kg_array *array, size_t rank, const int64_t *shape,
                                    kg_array **out, kg_error **error);

/* NumPy's .npy files. bfloat16 is `<V2`. */
KG_API kg_status kg_array_load(kg_context *context, const char *path, kg_array **out,
                               kg_error **error);
KG_API kg_status kg_array_save(const kg_array *array, const char *path, kg_error **error);

/* DLPack, with no copy. The tensor must lie on the context's device and be ready on its stream. On
 * success the array owns it, and calls its deleter. */
struct DLManagedTensor;
KG_API kg_status kg_array_from_dlpack(kg_context *context, struct DLManagedTensor *tensor,
                                      kg_array **out, kg_error **error);
/* Waits for the device, so the tensor is ready on any stream. The caller calls its deleter. */
KG_API kg_status kg_array_to_dlpack(kg_array *array, struct DLManagedTensor **out,
                                    kg_error **error);

/* ---- Kernels on arrays ---- */

typedef struct kg_operand {
    const char *name;
    kg_array *array;
    double number; /* used where `array` is NULL; it has no derivative, but a 0-d array has */
} kg_operand;

/* Runs the kernel on arrays, with the context's stream, memory and options. The shape, null
 * pointers, offsets and any scalars that are not operands come from `launch`, which stays as it is.
 * A view that is not row-major goes through a copy. A scalar that is given as an array is read on
 * the host, which waits for the device. */
KG_API kg_status kg_launch_apply(const kg_launch *launch, kg_context *context,
                                 const kg_operand *operands, size_t count, kg_error **error);

/* ---- Formulas ---- */

/* Index notation, a map, a reduction or a scan, with its compiled code. docs/formulas.md has the
 * language. */
typedef struct kg_formula kg_formula;

/* "out[i,j] := a[i,k] * b[k,j]" */
KG_API kg_status kg_formula_parse(const char *text, kg_formula **out, kg_error **error);
/* "cos(x) * y", or a tuple such as "x, x * y". Operands broadcast as in NumPy. */
KG_API kg_status kg_formula_map(const char *expression, kg_formula **out, kg_error **error);
/* `op` is "+", "*", "max", "min", "logsumexp", or any associative operator with its identity:
 * "a, b -> a + b + a*b; 0", "(a, b), (c, d) -> (a*c, c*b + d); (1, 0)" or "device_function; 0".
 * NULL `axes` are all of them, and negative ones count from the end. */
KG_API kg_status kg_formula_reduce(const char *op, const char *expression, const int *axes,
                                   size_t axis_count, kg_formula **out, kg_error **error);

enum { KG_SCAN_EXCLUSIVE = 1, KG_SCAN_REVERSED = 2 };

KG_API kg_status kg_formula_scan(const char *op, const char *expression, int axis, unsigned flags,
                                 kg_formula **out, kg_error **error);
/* Functions that the formula calls, and that are not built in, are the device functions of this
 * file. Call it before the formula is used or shared. `options` are as for kg_kernel_load. */
KG_API kg_status kg_formula_use_file(kg_formula *formula, const char *path,
                                     const char *const *options, kg_error **error);
KG_API void kg_formula_destroy(kg_formula *formula);

/* The names that it needs, the targets of `=` and `+=` among them, and those that it gives. Both
 * are NULL past the last. */
KG_API const char *kg_formula_operand(const kg_formula *formula, size_t index);
KG_API const char *kg_formula_result(const kg_formula *formula, size_t index);

/* `results` gets an array for each result, which the caller destroys. That of `=` or `+=` is the
 * target, retained. */
KG_API kg_status kg_formula_eval(kg_formula *formula, kg_context *context,
                                 const kg_operand *operands, size_t count, kg_array **results,
                                 kg_error **error);
/* The results' types and shapes. Nothing is run or read, so the arrays may wrap NULL. */
KG_API kg_status kg_formula_describe(kg_formula *formula, const kg_operand *operands, size_t count,
                                     kg_layout *results, kg_error **error);

/* ---- Forward mode on arrays ---- */

/* Gives the array a copy of `tangents`, whose shape is a number of directions followed by the
 * array's. All that is then computed from the array has as many. NULL takes the tangents from the
 * array and from all that shares its memory. */
KG_API kg_status kg_array_set_tangents(kg_array *array, kg_array *tangents, kg_error **error);
/* A copy of the tangents, in such a shape. Succeeds with `*out` NULL if the array has none. */
KG_API kg_status kg_array_tangents(const kg_array *array, kg_array **out, kg_error **error);

/* A function of the caller's, made of formulas and kernels on arrays. It hands on `error`. */
typedef kg_status kg_array_function(void *data, kg_array *input, kg_array **out, kg_error **error);

/* The derivative of `function` at `input`, with the shape of the result followed by the input's: of
 * a 0-d result, the gradient. The function is called on a copy of `input`, once for each `chunk`
 * elements of it; 0 takes that number from the device's limits. */
KG_API kg_status kg_array_jacobian(kg_array_function *function, void *data, kg_array *input,
                                   size_t chunk, kg_array **out, kg_error **error);

/* ---- Reverse mode on arrays ---- */

/* Records what a context computes from the watched arrays, and keeps what later writes destroy. */
typedef struct kg_tape kg_tape;

/* Starts to record. A context has one recording tape at a time. */
KG_API kg_status kg_tape_create(kg_context *context, kg_tape **out, kg_error **error);
KG_API void kg_tape_destroy(kg_tape *tape);

/* Asks for the gradient by what the array's memory holds now. Asking again changes nothing. */
KG_API kg_status kg_tape_watch(kg_tape *tape, kg_array *array, kg_error **error);
/* Ends the recording, and pulls `seeds` back from the present contents of `outputs`, freeing the
 * tape as it goes. A seed broadcasts to its output; a NULL seed, or list, is all ones. No array
 * changes. It can be called once, and is refused if no output depends on a watched array. */
KG_API kg_status kg_tape_backward(kg_tape *tape, kg_array *const *outputs, kg_array *const *seeds,
                                  size_t count, kg_error **error);
/* The gradient of a watched array, with its type, shape and strides. Where arrays had tangents, so
 * has the gradient: they are Hessian-vector products. */
KG_API kg_status kg_tape_gradient(kg_tape *tape, const kg_array *array, kg_array **out,
                                  kg_error **error);

/* The caller's backward rule. `inputs` and `outputs` hold what they did when the rule was added.
 * It adds to `gradients`, which start as zeros, and changes nothing else. Arrays that are not of
 * floats have a NULL seed or gradient. */
typedef kg_status kg_tape_rule(void *data, kg_array *const *inputs, kg_array *const *outputs,
                               kg_array *const *seeds, kg_array *const *gradients,
                               kg_error **error);

/* Declares that `outputs`, however they were computed, have their gradient pulled back to `inputs`
 * by `rule` and by nothing else. With no inputs they are constants, and `rule` may be NULL. */
KG_API kg_status kg_tape_add_rule(kg_tape *tape, kg_tape_rule *rule, void *data,
                                  kg_array *const *inputs, size_t input_count,
                                  kg_array *const *outputs, size_t output_count, kg_error **error);

/* One step of a loop. It updates the arrays of `state` in place, or destroys and replaces them. It
 * may read any array from before the loop, but writes only the state and what it makes itself. */
typedef kg_status kg_loop_step(void *data, uint64_t step, kg_array **state, kg_error **error);

/* Runs `steps` steps on copies of the `count` arrays in `initial`, and gives their last state in
 * `final`. A tape keeps at most 64 checkpoints and steps together, and calls the steps again on
 * the way back. So `data` must last until then, and a step must do the same each time. */
KG_API kg_status kg_context_loop(kg_context *context, kg_loop_step *step, void *data,
                                 uint64_t steps, kg_array *const *initial, size_t count,
                                 kg_array **final, kg_error **error);

/* ---- .npy files on the host ---- */

/* An element of a file's array, or a field of one. */
typedef struct kg_npy_item {
    const char *name;      /* of a field; padding has "" */
    kg_dtype dtype;        /* of a struct: the type of all its fields, or unknown */
    size_t bytes, repeats; /* of one, and how many lie side by side */
    bool is_big_endian;    /* in the file: itself, or a field of it */
    const struct kg_npy_item *fields, *next;
} kg_npy_item;

/* A row-major, little-endian array of any rank, which may be structured. */
typedef struct kg_npy {
    kg_dtype dtype;
    const char *fields; /* of a structured array or raw bytes, NumPy's description; else NULL */
    bool has_utf8_fields;
    const kg_npy_item *item; /* writing does not need it */
    const size_t *shape;
    size_t rank, bytes;
    void *data; /* from malloc; the caller may take it, and leave NULL */
} kg_npy;

/* Reads a file in any memory order and byte order. Messages call it `label`, or else by path. */
KG_API kg_status kg_npy_read(const char *path, const char *label, kg_npy **out, kg_error **error);
KG_API void kg_npy_destroy(kg_npy *npy);
/* On KG_SYSTEM_ERROR, errno says why. */
KG_API kg_status kg_npy_write(const kg_npy *npy, FILE *file, kg_error **error);

/* ---- Printed derivatives ---- */

/* An argument of the launch that a printed file is tuned for. */
typedef struct kg_example {
    const char *name;
    int64_t value;       /* an integer's (a uint64's bits), or a buffer's length in scalars */
    kg_dtype dtype;      /* of a buffer that takes any type; else KG_DTYPE_UNKNOWN */
    bool is_null;        /* instead of a length */
    const char *same_as; /* instead of a length: the buffer that this one is, in every launch */
} kg_example;

/* What to print. Zeros ask for the defaults. */
typedef struct kg_diff {
    const char *target; /* "cuda", the default, "metal", "opencl" or "c" */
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
 * kg_string_destroy. */
KG_API kg_status kg_kernel_diff(kg_kernel *kernel, const kg_diff *diff, char **out,
                                kg_error **error);
/* The same for a formula: in reverse mode, for these layouts alone, and with no host function. */
KG_API kg_status kg_formula_diff(kg_formula *formula, const kg_operand *operands, size_t count,
                                 const kg_diff *diff, char **out, kg_error **error);

#ifdef __cplusplus
}
#endif
#endif
