/* The objects behind the public API, and what the files of the runtime share. */
#ifndef KG_RUNTIME_RUNTIME_H
#define KG_RUNTIME_RUNTIME_H

#include "base/switches.h"
#include "device/device.h"
#include "explain/explain.h"
#include "lower/workspace.h"

#include <pthread.h>
#include <stdatomic.h>

/* ---- device.c ---- */

struct kg_device {
    kg_backend *backend;
    atomic_uint references;
    pthread_mutex_t lock; /* for the rest, and for the backend's fault record */
    kg_arena *arena;
    kg_fault_sites sites; /* they outlive their programs, since a fault is reported late */
};

kg_device *kg_device_retain(kg_device *device);
kg_status kg_device_add_sites(kg_device *device, const kg_fault_sites *sites, kg_error **error);
/* Turns a record that has been filled in into an error. */
kg_status kg_report_fault(kg_device *device, const kg_fault *fault, kg_error **error);

/* ---- kernel.c ---- */

typedef struct kg_program kg_program;

struct kg_kernel {
    atomic_uint references;
    char *text; /* the IR, which each program parses for itself */
    size_t text_length;
    kg_arena *arena;
    kg_module *module;
    kg_parameter *parameters;
    uint32_t *places; /* by parameter: its buffer's id or its scalar's index */
    size_t parameter_count;
    uint64_t static_shared_bytes; /* of the kernel itself */
    pthread_mutex_t lock;         /* for `programs` */
    kg_program *programs;         /* most recently used first */
};

kg_kernel *kg_kernel_retain(kg_kernel *kernel);
kg_status kg_find_parameter(const kg_kernel *kernel, const char *name, size_t *index,
                            kg_error **error);
kg_position kg_parameter_position(const kg_kernel *kernel, size_t index);

/* Until it is specialised, it has the parameter number of the scalar that gives its bytes. */
static inline bool kg_is_shared_argument(const kg_buffer *buffer)
{
    return buffer->space == KG_SHARED && buffer->parameter >= 0;
}

/* ---- launch.c ---- */

/* The options that change what the code computes or reports. */
typedef struct kg_settings {
    bool is_checked;      /* a GPU tests each access */
    bool is_apple;        /* the device is held to an Apple GPU's rules */
    bool narrows_doubles; /* they are computed as floats */
    bool ignores_rules;   /* the user's own derivatives are left out */
} kg_settings;

typedef struct kg_options {
    kg_switches switches;
    kg_settings settings;
    uint64_t workspace; /* the budget for memory that each running block needs; 0: the default */
    bool checks_all_blocks; /* kg_launch_check takes no sample */
    bool trusts_indices;    /* cpu: no access is checked */
    char *dump, *dump_file;
} kg_options;

struct kg_launch {
    kg_kernel *kernel;
    kg_device *device;
    void *stream;
    kg_allocator allocator; /* zeros for the device's own */
    bool has_shape;
    uint32_t grid[3], block[3];
    uint64_t shared_bytes;
    kg_options options;
    bool *is_set;     /* by parameter */
    kg_dtype *dtypes; /* by parameter */
    void **addresses; /* by buffer id, like `sizes` */
    uint64_t *sizes;
    uint64_t *offsets;          /* in bytes, from each address to the kernel's pointer */
    uint64_t *scalars;          /* by index */
    struct kg_variant *variant; /* of the call that is being made */
};

/* ---- limits.c ---- */

/* The device's target, within the launch's profile. */
kg_target kg_launch_target(const kg_launch *launch);
kg_status kg_check_extents(const kg_launch *launch, const uint32_t grid[3], const uint32_t block[3],
                           kg_error **error);
/* Whether there is room for the kernel's static shared memory, and so much more. */
kg_status kg_check_shared(const kg_launch *launch, uint64_t dynamic_bytes, kg_error **error);

/* ---- variant.c ---- */

typedef enum kg_mode { KG_MODE_RUN, KG_MODE_JVP, KG_MODE_GRAD } kg_mode;

/* How one parameter is used. */
typedef struct kg_usage {
    uint64_t offset;  /* in bytes */
    uint32_t same_as; /* the first parameter that is this very buffer */
    uint32_t bytes;   /* behind a `__local` or `threadgroup` pointer */
    uint8_t dtype;
    bool is_null, is_unset, is_aligned;
    bool is_source, is_sink;             /* the derivative is by it; is of it */
    bool is_inner_source, is_inner_sink; /* the same for the tangents in a second derivative */
} kg_usage;

/* All that code is specialised on, apart from guards. It is compared as bytes. */
typedef struct kg_variant {
    kg_switches switches;
    uint32_t mode, block[3], shared_bytes; /* the block is zeros for code that serves any */
    uint32_t directions;                   /* that forward mode is offered */
    bool is_second_order;                  /* reverse mode over forward mode */
    kg_settings settings;
    kg_usage usages[];
} kg_variant;

/* Those that are on, less those whose memory would pass a budget. */
kg_switches kg_allowed_switches(const kg_options *options);
size_t kg_variant_size(const kg_kernel *kernel);
/* Checks that the launch is complete, and fills in its variant. The caller marks sources and sinks,
 * then merges aliases. */
kg_status kg_describe_launch(kg_launch *launch, kg_mode mode, kg_error **error);
kg_status kg_merge_aliases(kg_launch *launch, kg_error **error);
bool kg_ranges_overlap(const void *x, uint64_t x_bytes, const void *y, uint64_t y_bytes);

/* ---- program.c, specialise.c, passes.c ---- */

typedef KG_VECTOR(kg_function *) kg_functions;

/* A variant, compiled for a device. */
struct kg_program {
    atomic_uint references;
    kg_program *next;
    kg_device *device;
    kg_variant *variant;
    kg_target target; /* set by kg_run_passes */
    kg_arena *arena;
    kg_plan *plan;
    const char *titles[KG_PHASE_COUNT]; /* for the device's history */
    kg_verdict verdict;                 /* under the kernel's lock */
    kg_fault_sites sites;
    kg_findings *findings; /* NULL unless the passes run for an explanation */
    kg_binary *binary;
    kg_functions with_checkpoints; /* printed and compiled when one is first taken */
    kg_text checkpoint_source;
    kg_binary *checkpoint_binary;
    pthread_mutex_t lock; /* for that source and binary, the arena, and those steps' entries */
};

/* Finds or compiles a program that serves the launch; the caller releases it. */
kg_status kg_find_program(const kg_launch *launch, const kg_variant *variant, kg_program **out,
                          kg_error **error);
void kg_program_release(kg_program *program);
kg_status kg_find_entry(const kg_program *program, kg_binary *binary, kg_step *step,
                        kg_error **error);

/* Parses the kernel, fits it to the variant, and starts its plan. Under the arena's guard. */
kg_plan *kg_specialise(kg_arena *arena, const kg_launch *launch, const kg_variant *variant);
/* Runs all passes, and prints the plan's kernels unless `source` is NULL. Under the arena's guard.
 */
void kg_run_passes(kg_program *program, const kg_launch *launch, kg_text *source);

/* ---- frame.c ---- */

/* One call of a program: the values that its plan refers to, and the workspace that it holds. */
typedef struct kg_frame {
    kg_program *program;
    void *stream;
    kg_allocator allocator;
    uint64_t budget;
    uint32_t grid[3];
    void **addresses; /* by buffer id, like `sizes` and `is_owned` */
    uint64_t *sizes, *scalars;
    bool *is_owned;
    int64_t *quantities;
    uint64_t held_bytes, most_bytes;
    void *forward_end; /* a mark behind a forward launch that keeps its tape, or NULL */
} kg_frame;

/* Makes a frame for the launch's variant, once its sources and sinks are marked. */
kg_status kg_start_call(kg_launch *launch, kg_frame **out, kg_error **error);
void kg_frame_destroy(kg_frame *frame);
/* Gives `buffer` workspace until it is released or the frame goes. */
kg_status kg_frame_acquire(kg_frame *frame, const kg_buffer *buffer, uint64_t bytes,
                           kg_error **error);
void kg_frame_release(kg_frame *frame, const kg_buffer *buffer);
/* Acquires and fills the copies, or with `restore` puts their contents back. */
kg_status kg_frame_move_copies(kg_frame *frame, const kg_copies *copies, bool restore,
                               kg_error **error);

/* ---- record.c ---- */

/* Tells the record where the contents of a buffer now lie, aligned as before; NULL for one that it
 * does not read. */
void kg_record_move_buffer(kg_record *record, size_t parameter, void *data);

/* ---- tangents.c ---- */

/* The most tangents that any one kernel carries there. */
size_t kg_most_directions(const kg_device *device);

/* ---- checkpoints.c ---- */

/* Replaces `*step` by its form with checkpoints, ready to launch, if its tape would not let enough
 * of `blocks` blocks run at once within `budget`. */
kg_status kg_choose_checkpoints(kg_frame *frame, const kg_step **step, uint64_t blocks,
                                uint64_t budget, kg_error **error);

/* ---- explain.c ---- */

/* The caller frees the text. */
kg_status kg_explain(const kg_frame *frame, kg_kernel *kernel, char **out, kg_error **error);

/* ---- execute.c ---- */

enum { KG_FIRST_CAPACITY = 63 }; /* the words that a stack of unknown size starts with */

/* Runs one phase. The caller has set the addresses of the buffers that it provides. */
kg_status kg_execute(kg_frame *frame, kg_phase phase, kg_error **error);

#endif
