/* The machine that `check` runs a kernel on: an interpreter of the IR that watches every step.
 *
 * It takes one block at a time. The threads that are at one instruction run it together, so the
 * cost of decoding is shared, and a register is an array with an element for each thread. Threads
 * part at branches and really wait at barriers. None of this uses the passes that converge or
 * differentiate a kernel, so it is a second opinion on them.
 *
 * Beside its bits a value has a taint, if it comes from something suspect (taints.c), and a float
 * has a slope, its finite difference along one direction of the inputs (slopes.c).
 *
 * Everything here needs the arena's guard, and raises KG_KERNEL_FAULT at the first fault.
 */
#ifndef KG_CHECK_MACHINE_H
#define KG_CHECK_MACHINE_H

#include "check/maths.h"
#include "check/remarks.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { KG_MOST_THREADS = 1024, KG_MOST_WARPS = KG_MOST_THREADS / KG_WARP_THREADS };

/* `variance` estimates how far rounding, or a kink, may take a computed derivative from `value`. */
typedef struct kg_slope {
    double value, variance;
} kg_slope;

typedef uint32_t kg_taint; /* 0, or one more than an index in the machine's causes */

/* ---- Code ---- */

typedef struct kg_register {
    kg_type type;
    uint64_t *bits;
    kg_slope *slopes; /* NULL unless it holds a float and the job wants slopes */
    kg_taint *taints; /* NULL until needed */
    bool is_tainted;  /* some thread's may be other than 0 */
} kg_register;

typedef enum kg_action {
    KG_PERFORM,   /* `inst`, which is no `if` or loop */
    KG_MOVE,      /* operand 0 */
    KG_BRANCH,    /* to `target`, unless operand 0 holds */
    KG_TEST_TRIP, /* the same, or if operand 1 has reached operand 2 */
    KG_JUMP,
    KG_NEXT_TRIP, /* adds 1 to the result, and jumps */
    KG_FINISH
} kg_action;

typedef struct kg_order {
    kg_action action;
    const kg_value *inst;
    kg_register *result, *operands[5];
    uint32_t operand_count, target;
} kg_order;

/* ---- Memory ---- */

/* A global buffer as the launch finds it. */
typedef struct kg_contents {
    const uint8_t *bytes;   /* NULL for zeros */
    const uint8_t *tangent; /* laid out like `bytes`; NULL for zeros */
    uint64_t size, address;
} kg_contents;

typedef enum kg_access { KG_READ, KG_WRITE, KG_UPDATE, KG_ACCESS_COUNT } kg_access;

/* A buffer. A private one has a stretch for each thread. What is known of memory is kept by cell:
 * the smallest piece that the kernel accesses. */
typedef struct kg_bank {
    const kg_buffer *buffer;
    uint8_t *bytes;
    const uint8_t *tangent;
    uint64_t size, stride, address; /* `stride` from one thread's stretch to the next */
    unsigned cell_shift;
    size_t cell_count;
    uint8_t *last_access; /* by cell: KG_WRITE, KG_UPDATE or, while unwritten, KG_READ */
    kg_slope *slopes;     /* of the cells that have been written */
    kg_taint *taints;     /* NULL until needed */
    bool is_watched;      /* for races */
    struct kg_visit *visits[KG_ACCESS_COUNT];
    uint64_t write_time; /* of the last store or atomic, if it is watched */
} kg_bank;

/* ---- Threads ---- */

typedef struct kg_threads {
    uint32_t lanes[KG_MOST_WARPS];
} kg_threads;

typedef struct kg_thread_run {
    uint32_t first, end;
} kg_thread_run;

/* The threads that are at one instruction. */
typedef struct kg_crowd {
    uint32_t next;
    bool is_waiting;
    kg_threads threads;
} kg_crowd;

/* Each thread of the crowd that runs. */
#define KG_EACH_THREAD(t, machine)                                                                 \
    for (const kg_thread_run *t##_run = (machine)->runs, *t##_runs_end = (machine)->runs_end;      \
         t##_run < t##_runs_end; t##_run++)                                                        \
        for (size_t t = t##_run->first, t##_end = t##_run->end; t < t##_end; t++)

/* For a function of such loops: all that it calls is inlined, and a copy uses AVX2 where that is
 * present. The choice is made before a sanitizer's runtime has started. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) &&                            \
    !defined(__SANITIZE_THREAD__)
#define KG_VECTORISED __attribute__((flatten, target_clones("avx2", "default")))
#else
#define KG_VECTORISED
#endif

/* ---- The machine ---- */

typedef struct kg_job {
    const kg_function *function;
    const kg_maths *maths;
    kg_remarks *remarks;
    uint32_t grid[3];
    const kg_contents *contents; /* by buffer id */
    const uint64_t *scalars;     /* by index, like the next */
    const double *scalar_slopes; /* NULL if no slopes are wanted */
    bool watches;                /* for races, uninitialised reads and subnormals */
    uint64_t most_block_work;    /* past it, a loop is taken to be endless */
} kg_job;

/* Where a taint began. */
typedef struct kg_cause {
    enum { KG_UNWRITTEN, KG_ZERO_DIVISOR, KG_ABSENT_LANE, KG_NOT_FINITE, KG_STEEP } kind;
    const kg_value *inst;
    uint32_t thread;
    uint64_t block;
    double
        numbers[4]; /* an offset; a lane, a mask and whether it lives; or a result and operands */
} kg_cause;

typedef struct kg_block_start {
    uint64_t time, rank;
} kg_block_start;

/* A thread that has made a store while another waited for it at a shuffle or a vote. */
typedef struct kg_straggler {
    const kg_order *collective, *store;
    size_t waiter, thread;
} kg_straggler;

typedef struct kg_language {
    const char *extension, *barrier;
    bool has_masks; /* on shuffles and votes */
} kg_language;

typedef struct kg_machine {
    kg_job job;
    const kg_language *language;
    kg_arena *arena;
    uint32_t thread_count, warp_count;
    KG_VECTOR(kg_order) orders;
    KG_VECTOR(kg_register *) registers;
    kg_register *block_index[3];
    kg_bank *banks; /* by buffer id; `buffer` is NULL where the kernel has no use for it */
    uint64_t work;  /* instructions so far, summed over threads */

    uint64_t block; /* its rank */
    kg_threads live;
    kg_crowd *crowds;
    size_t crowd_count;
    kg_thread_run runs[KG_MOST_THREADS / 2], *runs_end;
    uint64_t places[KG_MOST_THREADS]; /* in the bank, of the access in hand */

    /* The clock advances where threads meet. */
    uint64_t time, block_time, barrier_time;
    uint64_t met[KG_MOST_THREADS];    /* at a shuffle, a vote or a warp barrier */
    uint64_t synced[KG_MOST_THREADS]; /* at a warp barrier */
    KG_VECTOR(kg_block_start) block_starts;
    bool blocks_may_meet; /* the kernel has a device-wide fence */

    KG_VECTOR(kg_cause) causes;
    size_t lasting_causes; /* those up to here may be referred to from global memory */
    kg_cause first_steep;  /* the first infinite slope, used or not; `inst` is NULL if none */
    bool has_met_subnormal;

    const kg_value *awaited; /* the barrier at which some threads wait, or NULL */
    struct {                 /* the first access that a thread has made meanwhile */
        const kg_value *barrier, *access;
        size_t thread;
        uint64_t block;
    } leaver;
    kg_straggler straggler; /* the latest; `store` is NULL if there is none */
} kg_machine;

/* ---- machine.c ---- */

/* The machine lives in `arena`, and works on copies of the buffers that the kernel writes. */
kg_machine *kg_machine_create(kg_arena *arena, const kg_job *job);
/* Zeros for an entry for each element of a buffer, in huge pages where the system has them. */
void *kg_allocate_table(kg_arena *arena, size_t count, size_t size);
kg_register *kg_machine_add_register(kg_machine *machine, kg_type type);
/* "thread (1,0,0)", and the same with "of block (2,0,0)". */
const char *kg_thread_name(const kg_machine *machine, size_t thread);
const char *kg_thread_title(const kg_machine *machine, size_t thread, uint64_t block);
/* "x[3]", or "byte 12 of x" where `bytes` is not the size of an element. */
const char *kg_place_name(kg_arena *arena, const kg_buffer *buffer, uint64_t offset,
                          unsigned bytes);
/* The text goes on from "thread (1,0,0) of block (2,0,0) ". */
_Noreturn void kg_machine_fault(const kg_machine *machine, const kg_value *inst, size_t thread,
                                uint64_t block, const char *text);

/* ---- orders.c ---- */

/* Fills in the machine's orders and registers. */
void kg_write_orders(kg_machine *machine);

/* ---- schedule.c ---- */

void kg_run_block(kg_machine *machine, uint64_t rank);

/* ---- arithmetic.c ---- */

void kg_compute(kg_machine *machine, const kg_order *order); /* a pure op, or STOP */
void kg_move(kg_machine *machine, const kg_order *order);
/* What an atomic leaves in a cell that held `old`. */
uint64_t kg_combine(kg_combiner combiner, kg_type type, uint64_t old, uint64_t operand);

/* ---- banks.c ---- */

void kg_open_banks(kg_machine *machine);
void kg_clear_banks(kg_machine *machine); /* the shared and private ones, for a new block */

/* ---- accesses.c ---- */

void kg_access_memory(kg_machine *machine, const kg_order *order);

/* ---- races.c ---- */

void kg_open_visits(kg_machine *machine, kg_bank *bank, unsigned uses);
/* Each faults if the access at `places` races, and records it. The second is for one cell, before
 * it is written; `changes_nothing` if a store repeats what the memory holds. */
void kg_watch_reads(kg_machine *machine, const kg_order *order, kg_bank *bank);
void kg_watch_write(kg_machine *machine, const kg_order *order, kg_bank *bank, size_t thread,
                    size_t cell, bool changes_nothing);

/* ---- warps.c ---- */

/* Of the threads `here` at a warp's collective, those whose masks name no live lane elsewhere. */
kg_threads kg_find_ready(const kg_machine *machine, const kg_order *order, const kg_threads *here);
/* Performs it for the crowd that runs, which is `here`. */
void kg_meet_in_warps(kg_machine *machine, const kg_order *order, const kg_threads *here);
/* Before a store by the crowd `here`: faults if lanes that a mask names have gone round the branch
 * that holds it, and not merely returned. */
void kg_watch_stragglers(kg_machine *machine, const kg_order *store, const kg_threads *here);
/* Where all threads wait, some of them for their warp: adds to `released` lanes that await each
 * other at different warp barriers, or faults. */
void kg_settle_warps(kg_machine *machine, kg_threads *released);

/* ---- reductions.c ---- */

/* Over those of the threads `first` to `end` - 1 that are `here`. */
void kg_reduce_threads(kg_machine *machine, const kg_order *order, const kg_threads *here,
                       size_t first, size_t end);

/* ---- taints.c ---- */

static inline kg_taint kg_taint_of(const kg_register *value, size_t thread)
{
    return value->is_tainted ? value->taints[thread] : 0;
}

void kg_set_taint(kg_machine *machine, kg_register *value, size_t thread, kg_taint taint);
void kg_set_cell_taint(kg_machine *machine, kg_bank *bank, size_t cell, kg_taint taint);
/* The cause's block is filled in. */
kg_taint kg_add_cause(kg_machine *machine, kg_cause cause);
/* After a computation: passes its operands' taints on, and starts new ones. */
void kg_spread_taints(kg_machine *machine, const kg_order *order, bool may_be_steep);
/* Faults if `value` is undefined in a thread; `use` is such as "decides this branch". */
void kg_require_defined(const kg_machine *machine, const kg_register *value, const kg_value *inst,
                        const char *use);
bool kg_is_undefined(const kg_machine *machine, kg_taint taint);
/* Whether an operand's taint passes to a result with these bits: a NaN's does not to a number. */
bool kg_outlasts(const kg_machine *machine, kg_taint taint, kg_type type, uint64_t bits);
_Noreturn void kg_blame(const kg_machine *machine, const kg_cause *cause, const char *consequence);
void kg_clear_taints(kg_machine *machine); /* for a new block */
/* Warns of the first subnormal among the floats that `inst` has read or made. */
void kg_watch_subnormals(kg_machine *machine, const kg_value *inst, const kg_register *value);

/* ---- slopes.c ---- */

/* After its bits. Returns whether none is steep. */
bool kg_compute_slopes(kg_machine *machine, const kg_order *order);

/* Whether the slope is a NaN, or more than a derivative of its type holds. */
static inline bool kg_is_steep(const kg_register *value, size_t thread)
{
    return value->slopes &&
           !(fabs(value->slopes[thread].value) <= (value->type == KG_F64 ? DBL_MAX : FLT_MAX));
}

/* The slope of what kg_combine gives. */
kg_slope kg_combine_slopes(kg_combiner combiner, kg_type type, const uint64_t bits[2],
                           const kg_slope slopes[2]);

/* ---- Floats as bits; types.c of the IR has the general forms ---- */

static inline double kg_number_of(kg_type type, uint64_t bits)
{
    if (type == KG_F32) {
        float single;
        memcpy(&single, &(uint32_t){(uint32_t)bits}, sizeof single);
        return single;
    }
    return kg_bits_to_float(type, bits);
}

static inline uint64_t kg_bits_of(kg_type type, double number)
{
    if (type == KG_F32) {
        uint32_t bits;
        memcpy(&bits, &(float){(float)number}, sizeof bits);
        return bits;
    }
    return kg_float_to_bits(type, number);
}

static inline uint64_t kg_read_bits(const uint8_t *memory, unsigned bytes)
{
    if (bytes == sizeof(uint32_t)) { /* the usual size, without a call */
        uint32_t word;
        memcpy(&word, memory, sizeof word);
        return word;
    }
    uint64_t bits = 0;
    memcpy(&bits, memory, bytes);
    return bits;
}

static inline unsigned kg_float_size(kg_type type)
{
    return type == KG_F32 ? sizeof(float) : kg_type_size(type);
}

/* That of the float which the bank now holds at `place`. */
static inline kg_slope kg_bank_slope(const kg_bank *bank, uint64_t place, kg_type type)
{
    size_t cell = place >> bank->cell_shift;
    if (bank->last_access && bank->last_access[cell] != KG_READ)
        return bank->slopes[cell];
    if (!bank->tangent)
        return (kg_slope){0};
    return (kg_slope){kg_number_of(type, kg_read_bits(bank->tangent + place, kg_float_size(type))),
                      0};
}

static inline void kg_write_bits(uint8_t *memory, unsigned bytes, uint64_t bits)
{
    if (bytes == sizeof(uint32_t))
        memcpy(memory, &(uint32_t){(uint32_t)bits}, sizeof(uint32_t));
    else
        memcpy(memory, &bits, bytes);
}

#endif
