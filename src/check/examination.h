/* One call of kg_launch_check. All of it runs under the guard of `arena`. */
#ifndef KG_CHECK_EXAMINATION_H
#define KG_CHECK_EXAMINATION_H

#include "check/machine.h"
#include "check/random.h"
#include "runtime/runtime.h"

/* A float in a buffer's element, or the place of one in the buffer. */
typedef struct kg_float_field {
    const char *name; /* ".mass", or "" */
    kg_type type;
    uint64_t offset;
} kg_float_field;

/* A scalar, or a buffer under the first of its names. All arrays are on the host, in its layout. */
typedef struct kg_subject {
    const char *name;
    size_t parameter;
    kg_buffer *buffer; /* NULL for a scalar */
    kg_dtype dtype;
    uint64_t size, period; /* in bytes: the whole, and an element */
    KG_VECTOR(kg_float_field) fields;
    size_t float_count;
    bool is_written, is_input, is_output;
    uint8_t *initial;
    uint8_t *tangent, *seed;           /* made up, for an input and for an output */
    uint8_t *final_tangent, *gradient; /* what the last trial gave */
} kg_subject;

/* One float of a subject. */
typedef struct kg_float_place {
    kg_subject *subject;
    size_t index;
} kg_float_place;

typedef struct kg_examination {
    kg_launch *launch;
    kg_check request;
    kg_arena *arena;
    kg_error *failure; /* of a call that returns a status; it replaces what is raised next */
    kg_remarks remarks;
    kg_device *cpu;
    kg_maths maths;

    kg_module *module;
    const char *own_derivatives; /* "the rule of `f`"; NULL if the user gives none */
    kg_position own_position;
    KG_VECTOR(kg_subject) subjects;
    uint64_t block_count, examined_blocks;
    uint64_t first_sampled; /* blocks from this rank on are sampled; else the number of blocks */
} kg_examination;

/* ---- check.c ---- */

/* Raises unless `status` is KG_OK. The call that gave it has set the examination's failure. */
void kg_require(const kg_examination *examination, kg_status status);
/* Turns the failure, which is a refusal, into a warning that `consequence` follows from it. */
void kg_excuse(kg_examination *examination, const char *consequence);

/* ---- subjects.c ---- */

/* Reads the launch's buffers, and makes up a tangent for each input. */
void kg_find_subjects(kg_examination *examination);
kg_subject *kg_subject_of(const kg_examination *examination, const kg_buffer *buffer); /* or NULL */
const char *kg_float_name(kg_arena *arena, kg_float_place place);                      /* "x[3]" */

static inline kg_float_field kg_field_at(const kg_subject *subject, size_t index)
{
    size_t count = subject->fields.count;
    kg_float_field field = subject->fields.items[count == 1 ? 0 : index % count];
    field.offset += (count == 1 ? index : index / count) * subject->period;
    return field;
}

static inline double kg_read_float(const uint8_t *array, kg_float_field field)
{
    return kg_number_of(field.type, kg_read_bits(array + field.offset, kg_float_size(field.type)));
}

static inline void kg_write_float(uint8_t *array, kg_float_field field, double number)
{
    kg_write_bits(array + field.offset, kg_float_size(field.type), kg_bits_of(field.type, number));
}

/* ---- runs.c ---- */

enum { KG_WATCHING = 1, KG_DIFFERING = 2 };

/* Runs the kernel on a new machine in `arena`, along the subjects' tangents. The first run decides
 * whether blocks are sampled. */
kg_machine *kg_run_machine(kg_examination *examination, kg_arena *arena,
                           const kg_function *function, unsigned purposes);
/* Watches the user's backward kernel on the subjects' seeds, after the run of `forward`. */
void kg_watch_backward(kg_examination *examination, kg_arena *arena, const kg_machine *forward);
/* Faults if the machine has left in global memory a NaN or an infinity that the kernel made. An
 * infinity may stay in a buffer that the request's outputs leave out. */
void kg_require_finite(const kg_examination *examination, const kg_machine *machine);

/* ---- trials.c ---- */

typedef enum kg_trial {
    KG_AS_LAUNCHED,
    KG_BIT_FOR_BIT,  /* on cpu, with the very roundings of the machine */
    KG_WITHOUT_RULES /* with kerngrad's derivative in place of the user's */
} kg_trial;

/* Runs the real derivative on copies, and fills in the final tangents or the gradients. On failure
 * it sets the examination's. */
kg_status kg_try_derivative(kg_examination *examination, kg_trial kind, bool is_forward);

/* The same for the kernel itself, bit for bit. `results` is by subject; an entry may be NULL. */
kg_status kg_try_kernel(kg_examination *examination, uint8_t *const *results);

/* ---- leavers.c ---- */

/* Faults if threads that skip barriers make kerngrad's results differ from the machine's. */
void kg_check_leavers(kg_examination *examination, const kg_machine *machine);
/* Faults, for such threads, with `miss`, such as "jvp gives 1 ...". Returns if there are none. */
void kg_blame_leavers(const kg_machine *machine, const char *miss);

/* ---- compare.c ---- */

/* `machine` has run with slopes. It lives in an arena whose scratch is free. */
void kg_compare_derivatives(kg_examination *examination, const kg_machine *machine);

#endif
