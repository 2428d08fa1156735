/* A plan: the fills, copies and launches that one call makes, in order, with the size of everything
 * that they need as a quantity. It lives in its module's arena.
 *
 * The host can evaluate only the quantities that kg_plan_finish lists. */
#ifndef KG_PLAN_PLAN_H
#define KG_PLAN_PLAN_H

#include "ir/quantity.h"

/* `run` and `jvp` have only the forward phase. */
typedef enum kg_phase { KG_FORWARD, KG_BACKWARD, KG_PHASE_COUNT } kg_phase;

typedef enum kg_provider {
    KG_FROM_CALLER,
    KG_KEPT,      /* workspace from the forward phase until the record goes */
    KG_TEMPORARY, /* workspace for the plan's last phase */
} kg_provider;

/* Where a global buffer comes from. */
typedef struct kg_allocation {
    kg_buffer *buffer;
    kg_provider provider;
    const kg_quantity *bytes;
} kg_allocation;

/* Room for each thread's saved values. The kernel counts how much it would have needed, so a launch
 * that overflows can be repeated with enough. */
typedef struct kg_stack {
    kg_buffer *words;            /* capacity + 1 words of 4 bytes for each thread */
    kg_buffer *need;             /* an i64: the most words that a thread wanted, if over capacity */
    kg_value *capacity;          /* an i64 scalar */
    kg_value *reserve;           /* an i64 scalar: more words, for checkpoints; or NULL */
    kg_value *must_fit;          /* a bool scalar: an overflow is a fault */
    const kg_quantity *bound;    /* words that are always enough, or NULL */
    bool bound_is_tight;         /* no loop can end early */
    bool saves_are_rare;         /* some trips save only where a guard fails */
    kg_position position;        /* of the loop that fills it */
    _Atomic uint64_t remembered; /* the capacity that was last enough */
} kg_stack;

/* The library and a printed file size the workspace alike. */
enum {
    KG_SMALL_BOUND = 255, /* words that are cheaper to set aside than to wait for the need */
    KG_MOST_WAVES = 8,    /* of resident blocks: more slots than that no longer even out the load */
    KG_FORCED_DEPTH = 2   /* of checkpoints that a test forces */
};

/* A tape that the forward launch fills, for the whole grid. It never grows. */
typedef struct kg_kept_tape {
    kg_buffer *words;      /* `capacity` words of 4 bytes for each thread */
    kg_buffer *tops;       /* an i32 for each thread: the words that it tried to save */
    kg_buffer *overflowed; /* an i32: whether any thread's words did not fit */
    kg_value *capacity;    /* an i32 scalar */
} kg_kept_tape;

/* How a reverse sweep runs its loops again. The host trades memory for time by the depth. */
typedef struct kg_checkpoints {
    kg_value *depth;         /* an i64 scalar: a loop's checkpoints, and the trips saved at once */
    const kg_quantity *unit; /* the words that the tape reserves for each unit of depth */
    bool is_forced;          /* for tests: every loop, on every launch */
} kg_checkpoints;

typedef enum kg_step_kind {
    KG_STEP_ZERO,
    KG_STEP_COPY,
    KG_STEP_UPLOAD,
    KG_STEP_LAUNCH
} kg_step_kind;

typedef struct kg_step {
    kg_step_kind kind;
    kg_buffer *to, *from; /* an upload is of `to->initial` */

    kg_function *function;
    const kg_quantity *grid[3];          /* NULL: the user's */
    kg_stack *log;                       /* written by this launch, for every block */
    const struct kg_step *replays;       /* the launch whose log this one reads */
    kg_stack *tape;                      /* for each slot */
    const kg_kept_tape *kept_tape;       /* which its saves fill, or its restores read */
    bool is_fallback;                    /* it seldom has work, so its tape starts with no room */
    KG_VECTOR(kg_buffer *) slot_buffers; /* `size` bytes for each slot */
    bool loops_over_blocks;              /* it is launched with one block for each slot */
    bool fills_chip_once;                /* its slots are the blocks that are resident together */
    struct kg_step *with_checkpoints;    /* the same launch on a short tape, or NULL */
    kg_checkpoints *checkpoints;         /* of such a launch */

    kg_values inputs; /* these three are filled in when the function has been compiled */
    void *entry;
    uint32_t resident_blocks; /* on one multiprocessor; 1 on cpu */
} kg_step;

/* A scalar that the host sets. */
typedef struct kg_derived_scalar {
    const kg_value *leaf;
    const kg_quantity *value;
} kg_derived_scalar;

typedef KG_VECTOR(kg_buffer *) kg_copies; /* each of its `origin`, with no memory until needed */

typedef struct kg_plan {
    kg_module *module;
    KG_VECTOR(kg_step *) steps[KG_PHASE_COUNT];
    KG_VECTOR(kg_allocation) allocations;
    KG_VECTOR(kg_derived_scalar) scalars;
    kg_copies backups; /* of what the forward phase writes, in case a log overflows */
    kg_buffer *faults; /* NULL if nothing can fault */
    /* By port: the buffer for a parameter's seed or initial tangent, and for its gradient or final
     * tangent. A scalar's tangent is a scalar. */
    kg_buffer **given, **wanted;
    kg_value **scalar_tangents;
    size_t parameter_count;
    size_t directions; /* of the tangents that one forward phase carries */
    /* For running that phase again along other directions: copies of what it both reads and
     * writes, and the first atomic whose order may then differ, or NULL. */
    kg_copies initial_copies;
    const kg_value *disorder;
} kg_plan;

/* A parameter has a port in each layer. Forward mode has a layer for each direction, and reverse
 * mode has only the first. A second derivative has these three. */
enum { KG_LAYER_OF_VALUES, KG_LAYER_OF_TANGENTS, KG_LAYER_OF_DIRECTION };
enum { KG_MOST_DIRECTIONS = 16 };

static inline size_t kg_port_index(const kg_plan *plan, size_t layer, size_t parameter)
{
    return layer * plan->parameter_count + parameter;
}

kg_plan *kg_plan_create(kg_module *module, size_t parameter_count);

/* A new global buffer, in the plan and its module. */
kg_buffer *kg_plan_add_buffer(kg_plan *plan, const char *name, kg_role role, kg_dtype dtype,
                              kg_provider provider, const kg_quantity *bytes);
void kg_plan_provide(kg_plan *plan, kg_buffer *buffer, kg_provider provider,
                     const kg_quantity *bytes);
const kg_quantity *kg_plan_bytes(const kg_plan *plan, const kg_buffer *buffer);
const kg_quantity *kg_plan_user_bytes(const kg_plan *plan); /* of all the kernel's own buffers */
void kg_plan_add_copy(kg_plan *plan, kg_copies *copies, kg_buffer *origin);
kg_value *kg_plan_add_scalar(kg_plan *plan, const char *name, kg_dtype dtype,
                             const kg_quantity *value);

void kg_plan_zero(kg_plan *plan, kg_phase phase, kg_buffer *buffer);
void kg_plan_copy(kg_plan *plan, kg_phase phase, kg_buffer *to, kg_buffer *from);
void kg_plan_upload(kg_plan *plan, kg_buffer *buffer);
kg_step *kg_plan_launch(kg_plan *plan, kg_phase phase, kg_function *function);
void kg_plan_do_last_first(kg_plan *plan, kg_phase phase); /* moves that step to the front */

/* After the last pass: keeps only the quantities that the plan and the guards need. */
void kg_plan_finish(kg_plan *plan);

#endif
