/* The tape, and all that changes arrays and so must tell it.
 *
 * A storage that depends on a watched one has a *node*, which holds one gradient in the storage's
 * layout. The node stays with the storage through writes: on the way back, its gradient is by what
 * the storage held at that point. An *entry* is an operation that can be reversed. Entries and
 * nodes are stacks, and a node goes with the entry that made it.
 *
 * An entry does not copy what it will read. It holds a *version*, and the first write to touch that
 * moves it to a copy. So every write goes through kg_before_write.
 */
#ifndef KG_TAPE_TAPE_H
#define KG_TAPE_TAPE_H

#include "array/array.h"

/* ---- versions.c ---- */

/* What a stretch of a storage held at some time. */
typedef struct kg_held {
    size_t holders;
    kg_extent extent;    /* in the original */
    kg_storage *storage; /* the original, or a copy of it from element `shift` on */
    int64_t shift;
} kg_held;

/* Keeps what the stretch holds now, until kg_let_go. */
kg_status kg_hold(kg_storage *storage, kg_extent extent, kg_held **out, kg_error **error);
void kg_let_go(kg_held *version); /* accepts NULL */
kg_status kg_protect_held(kg_storage *storage, kg_extent written, kg_error **error);

/* An operand as an entry remembers it. */
typedef struct kg_use {
    size_t node;      /* 0 if no gradient flows to it */
    kg_held *version; /* NULL unless the backward pass reads it */
    size_t storage_count;
    int64_t offset;
    kg_layout layout;
} kg_use;

kg_use kg_use_of(const kg_tape *tape, const kg_array *array);
kg_status kg_use_keep(kg_use *use, const kg_array *array, kg_error **error);
/* The kept contents, borrowed. */
kg_array kg_use_contents(const kg_use *use);

/* ---- access.c ---- */

/* Every operation calls one of these for each of its arrays, before it runs. They refuse what would
 * make a derivative wrong. `name` is for messages. */
kg_status kg_before_read(kg_context *context, const kg_array *array, const char *name,
                         kg_error **error);
kg_status kg_before_reading_all(kg_context *context, const kg_operand *operands, size_t count,
                                kg_error **error);
/* Call this after the operation's own kg_use_keep. */
kg_status kg_before_write(kg_context *context, const kg_array *array, const char *name,
                          kg_error **error);
/* Refuses a kernel whose results depend on the order of its threads, where it will run again. */
kg_status kg_before_launch(kg_context *context, kg_kernel *kernel, kg_error **error);
/* Refuses an operand that is another storage over the memory of `written`. */
kg_status kg_check_apart(const kg_operand *written, const kg_operand *operands, size_t count,
                         kg_error **error);
/* Refuses an array of integers; `what` is the derivative that was wanted. */
kg_status kg_need_floats(const kg_array *array, const char *what, kg_error **error);

/* Passes on what a function of the caller's returned, and takes over its error, if any. */
kg_status kg_end_callback(kg_status status, kg_error *own, const char *what, kg_error **error);

/* ---- tape.c ---- */

/* In a loop's first run a storage that needs a gradient has this for a node, and nothing is kept.
 */
#define KG_SKETCHED_NODE SIZE_MAX

typedef struct kg_node_state {
    kg_storage *gradient; /* NULL for zero */
    bool is_borrowed;     /* it is a caller's seed, so it is copied before it is changed */
    kg_dtype dtype;
    size_t count;
} kg_node_state;

typedef struct kg_entry kg_entry;

/* Each kind of entry starts with this, and is one allocation. */
struct kg_entry {
    kg_status (*pull)(kg_tape *tape, kg_entry *entry, kg_error **error);
    void (*release)(kg_entry *entry); /* of what it holds; may be NULL */
    kg_entry *previous;
    size_t first_node;
};

typedef struct kg_watch {
    uint64_t storage_serial;
    kg_storage *gradient; /* after the backward pass; NULL for zero */
} kg_watch;

struct kg_tape {
    kg_context *context;
    uint64_t serial;
    bool has_gradients;
    kg_entry *last;
    KG_VECTOR(kg_node_state) nodes; /* item 0 is unused */
    KG_VECTOR(kg_watch) watches;
    struct kg_loop_run *loop; /* the innermost that is calling its step */
    bool is_sketching;
};

/* 0 if it has none, or `tape` is NULL. */
size_t kg_node_of(const kg_tape *tape, const kg_storage *storage);
void kg_set_node(const kg_tape *tape, kg_storage *storage, size_t node);
/* The node of a storage that has just been written from tracked ones; 0 unless it is of floats.
 * kg_entry_create has made room for it. */
size_t kg_track(kg_tape *tape, kg_storage *storage);
size_t kg_track_anew(kg_tape *tape, kg_storage *storage);
/* Whether any of the operands needs a gradient. */
bool kg_any_is_tracked(const kg_tape *tape, const kg_operand *operands, size_t count);

/* A zeroed entry of `bytes` bytes that starts as `kind`, with room for `node_count` new nodes. */
kg_status kg_entry_create(kg_tape *tape, kg_entry kind, size_t bytes, size_t node_count, void **out,
                          kg_error **error);
/* Puts the entry on the tape if `status` is KG_OK, and otherwise destroys it. Returns `status`. */
kg_status kg_entry_finish(kg_tape *tape, kg_entry *entry, kg_status status);
/* Pulls and destroys the entries after `mark`; after a failure, it only destroys them. */
kg_status kg_unwind(kg_tape *tape, const kg_entry *mark, kg_status status, kg_error **error);
kg_status kg_check_recording(const kg_tape *tape, kg_error **error);

/* ---- gradients.c ---- */

bool kg_has_gradient(const kg_tape *tape, size_t node);
/* The operand's view of a gradient that exists, borrowed. */
kg_array kg_gradient_view(const kg_tape *tape, const kg_use *use);
/* Makes the node's gradient exist and be the tape's to change. Where there was none it is zeroed,
 * unless `is_fresh` is given: that then says whether it is uninitialised. */
kg_status kg_open_gradient(kg_tape *tape, size_t node, bool *is_fresh, kg_error **error);
/* `part` has the operand's shape in row-major order, and the caller is done with its contents.
 * These add it to the operand's gradient, or put it in the place of that. */
kg_status kg_add_gradient(kg_tape *tape, const kg_use *use, kg_storage *part, kg_error **error);
kg_status kg_replace_gradient(kg_tape *tape, const kg_use *use, kg_storage *part, kg_error **error);
kg_status kg_plant_seed(kg_tape *tape, const kg_array *output, const kg_array *seed,
                        kg_error **error);

/* ---- moves.c ---- */

/* These carry tangents, and are not recorded. `from` broadcasts, and is converted. */
kg_status kg_move_into(const kg_array *to, const kg_array *from, kg_error **error);
kg_status kg_add_into(const kg_array *to, const kg_array *from, kg_error **error);
kg_status kg_clear_view(const kg_array *view, kg_error **error);
/* As kg_move_into, but recorded. */
kg_status kg_assign(kg_array *to, kg_array *from, kg_error **error);

/* ---- loop.c, tangents.c ---- */

/* What kg_before_read and kg_before_write ask of the loops and the Jacobian that are running. */
kg_status kg_loop_admit(kg_tape *tape, kg_storage *storage, bool is_written, const char *name,
                        kg_error **error);
kg_status kg_jacobian_admit(struct kg_jacobian *jacobian, kg_storage *storage, bool is_written,
                            const char *name, kg_error **error);
/* Whether it calls its function more than once. */
bool kg_jacobian_repeats(const struct kg_jacobian *jacobian);

/* Grows a KG_VECTOR on the heap, to hold `more` further items. */
#define KG_GROW(vector, more, error)                                                               \
    kg_grow((void **)&(vector).items, &(vector).capacity, (vector).count + (more),                 \
            sizeof *(vector).items, error)
kg_status kg_grow(void **items, size_t *capacity, size_t wanted, size_t size, kg_error **error);

#endif
