/* A schedule: the jobs that evaluate a formula, or its gradient, for one set of layouts. Jobs name
 * arrays by slot, so that a schedule serves every call with those layouts. */
#ifndef KG_FORMULA_SCHEDULE_H
#define KG_FORMULA_SCHEDULE_H

#include "device/blas.h"
#include "formula/syntax.h"

/* The operands come first, and the schedule's own arrays last. */
enum {
    KG_RESULT_SLOTS = KG_MOST_OPERANDS,
    KG_SEED_SLOTS = KG_RESULT_SLOTS + KG_MOST_RESULTS,
    KG_GRADIENT_SLOTS = KG_SEED_SLOTS + KG_MOST_RESULTS,
    KG_OWN_SLOTS = KG_GRADIENT_SLOTS + KG_MOST_OPERANDS,
    KG_NO_SLOT = -1
};

/* All that code knows of a view's offset. A run of elements is one wide access where it can be. */
typedef enum kg_alignment { KG_AT_START, KG_AT_RUN, KG_ANYWHERE } kg_alignment;
enum { KG_RUN_ELEMENTS = 8 };

typedef struct kg_view {
    const char *name;
    int slot, offset_slot; /* whose storage, and whose offset */
    int storage;           /* the first slot after the operands' that has it, or else its own */
    kg_alignment alignment;
    int64_t storage_count;
    kg_layout layout;
} kg_view;

typedef enum kg_source_kind {
    KG_FIXED,
    KG_OFFSET,      /* of slot `which`, divided by `value` */
    KG_REAL_NUMBER, /* operand `which` */
    KG_WHOLE_NUMBER
} kg_source_kind;

typedef struct kg_scalar_source {
    const char *name;
    kg_source_kind kind;
    int which;
    int64_t value;
} kg_scalar_source;

typedef enum kg_job_kind { KG_JOB_ZERO, KG_JOB_LAUNCH, KG_JOB_PRODUCT } kg_job_kind;

typedef struct kg_job {
    kg_job_kind kind;
    int slot; /* whose storage is zeroed */

    const char *text; /* a kernel's IR */
    uint32_t grid[3], block[3];
    KG_VECTOR(const char *) names;
    KG_VECTOR(int) slots; /* by name */
    KG_VECTOR(kg_scalar_source) scalars;
    kg_launch *launch;

    kg_matrix_product product; /* without its pointers, which the next two give */
    const kg_view *matrices[3];
    int64_t starts[3];
    kg_blas *blas;
} kg_job;

typedef struct kg_own_array {
    const kg_view *view;
    bool is_saved; /* for the backward pass */
} kg_own_array;

typedef struct kg_schedule {
    kg_arena *arena;
    KG_VECTOR(kg_job *) jobs;
    KG_VECTOR(kg_own_array) arrays; /* from `first_slot` on */
    int first_slot;
    bool has_large_storage; /* beyond 32-bit arithmetic */
} kg_schedule;

enum { KG_LARGE_COUNT = 1 << 30, KG_MOST_BUFFERS = 256 /* of one kernel */ };

/* These need the arena's guard. */
kg_view *kg_view_create(kg_schedule *schedule, const char *name, int slot, const kg_layout *layout);
/* An uninitialised vector that lives as long as the schedule runs, or until the backward pass. */
const kg_view *kg_schedule_array(kg_schedule *schedule, const char *name, kg_dtype dtype,
                                 int64_t count, bool is_saved);
kg_job *kg_schedule_job(kg_schedule *schedule, kg_job_kind kind);

/* The kernels of one formula, so that schedules share them. Under the formula's lock. */
typedef struct kg_shelf {
    char *file, **options; /* of the user's device functions, or NULL */
    struct kg_shelved *kernels;
} kg_shelf;

/* Gives the kernel for IR or CUDA text, which the shelf owns. */
kg_status kg_shelf_find(kg_shelf *shelf, const char *text, bool is_cuda, kg_kernel **out,
                        kg_error **error);
void kg_shelf_clear(kg_shelf *shelf);

/* Gives the job a launch with its shape and its fixed scalars, unless it has one. */
kg_status kg_job_prepare(kg_job *job, kg_shelf *shelf, kg_device *device, kg_error **error);
/* `slots` has room for the schedule's own arrays, which are left there, also on failure. */
kg_status kg_schedule_run(kg_schedule *schedule, kg_shelf *shelf, kg_context *context,
                          kg_array **slots, const double *numbers, kg_error **error);
void kg_schedule_destroy(kg_schedule *schedule); /* with its arena */

#endif
