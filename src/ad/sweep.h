/* The state that the files of reverse mode share while they build one backward kernel.
 *
 * That kernel starts as a copy of the user's, the forward sweep. The reverse sweep is appended to
 * it, and is generous: it recomputes or saves every value that it might want, and removing dead
 * code afterwards leaves what is needed.
 */
#ifndef KG_AD_SWEEP_H
#define KG_AD_SWEEP_H

#include "ad/shadows.h"
#include "analysis/uniformity.h"

/* How the backward kernel sees one of the user's buffers. */
typedef struct kg_view {
    kg_buffer *saved;    /* a copy of its initial contents, if the user's launch overwrites them */
    kg_buffer *scratch;  /* a copy of that to replay in, if it is read after it is written */
    kg_buffer *final;    /* a copy of its final contents, to find the winners of atomics */
    kg_buffer *claims;   /* the value of each cell that its adjoint belongs to */
    kg_buffer *refilled; /* a tile that the reverse sweep fills again for each trip */
    bool is_logged;      /* its loads come from the forward kernel's log */
} kg_view;

typedef struct kg_sweep {
    kg_module *module;
    kg_plan *plan;
    const kg_request *request;
    kg_activity *activity;
    const kg_shadows *shadows;
    const kg_function *user;
    bool is_only_function;
    kg_function *function;
    kg_function *late;            /* runs after it, or NULL */
    struct kg_sweep_split *split; /* see kept_tape.h; or NULL */
    kg_step *forward_step;
    const kg_quantity *parts; /* of the grid along z, where a loop is split; else NULL */
    kg_view *views;           /* by buffer id */

    /* The forward sweep. */
    const kg_map *witnesses;
    kg_buffer *nowhere; /* takes the accesses that are to go */
    kg_map copies;      /* the user's value -> the same in the forward sweep */
    kg_map sources;     /* an access or LOG_READ -> the user's instruction */
    kg_values edges;    /* by edge: the user's instruction if it is logged, else NULL */
    const kg_uniformity *uniformity;

    /* Bringing its values back. */
    kg_map replayed;       /* a value -> its stand-in where the reverse sweep now is */
    kg_map kept;           /* a value -> its export or RESTORE */
    kg_map reversed_loops; /* a loop -> the one that reverses it */
    kg_map inverted_loops; /* a loop -> its running products */
    kg_map exit_tests;     /* a test of such a product -> its stand-in */
    kg_map settled;        /* the loads that no store can follow */
    kg_map repeatable;     /* the loads that the region being replayed may repeat */
    bool *is_undone;       /* by buffer id: stores are taken back in reverse */
    kg_map undoing;        /* the stores that do that, and the loads that rely on them */

    kg_map extrema;    /* the loop variables that kg_recall_extremum knows */
    kg_map surrogates; /* a pure value -> the one that takes its adjoint in place of its operands */

    kg_map adjoints; /* a value -> the sum so far; absent is zero */
} kg_sweep;

/* forward_sweep.c: makes `function` from the user's, with no effect outside the workspace.
 * `written_later` is by buffer id. */
void kg_build_forward_sweep(kg_sweep *s, const kg_function *user, const bool *written_later);
/* The user's buffer that an access of the forward sweep stands for. */
kg_buffer *kg_accessed_buffer(const kg_sweep *s, const kg_value *access);

/* witnesses.c: where `flag` is not zero, `seen` is what the cell held before a round of adds. */
typedef struct kg_witness {
    kg_value *seen, *flag;
} kg_witness;

/* Changes the user's functions, and maps each atomic add that needs one to its kg_witness. */
kg_map kg_add_witnesses(kg_plan *plan, const kg_activity *activity);

/* replay.c */
void kg_choose_what_to_undo(kg_sweep *s);
/* Recomputes or restores all values of a loop's body or an arm, at the start of its reverse. */
void kg_replay_region(kg_sweep *s, kg_builder *b, const kg_region *region);
kg_value *kg_primal(const kg_sweep *s, kg_value *value);
/* Saves `value` at the end of `from`, and gives its RESTORE at the start of `to`. */
kg_value *kg_add_edge(kg_sweep *s, kg_value *value, kg_region *from, kg_region *to);
void kg_undo_store(kg_sweep *s, kg_builder *b, kg_value *store);
void kg_drop_needless_undoing(kg_sweep *s);

/* pack_saves.c */
void kg_pack_saves(kg_sweep *s);

/* refills.c */
void kg_choose_refills(kg_sweep *s);

/* rereads.c: a loop's variable in the trip being reversed, from the launch's output; or NULL. */
kg_value *kg_reread_variable(kg_sweep *s, kg_builder *b, const kg_value *param);

/* inversion.c */
void kg_choose_inversions(kg_sweep *s);
/* These go around a first replay of the loop's body, which finds its factors. The first gives false
 * if nothing is inverted; after the second the products have their stand-ins. */
bool kg_start_inversions(kg_sweep *s, const kg_value *loop);
void kg_finish_inversions(kg_sweep *s, kg_builder *b, const kg_value *loop);

/* extrema.c */
void kg_track_extrema(kg_sweep *s);
/* What serves for a running maximum or minimum in the trip being reversed; NULL if it is none. */
kg_value *kg_recall_extremum(const kg_sweep *s, kg_builder *b, const kg_value *param);

/* reverse_values.c */
void kg_reverse_region(kg_sweep *s, kg_builder *b, const kg_region *region);
kg_value *kg_adjoint(const kg_sweep *s, const kg_value *value); /* or NULL */
void kg_add_adjoint(kg_sweep *s, kg_builder *b, const kg_value *value, kg_value *amount);

/* reverse_memory.c: for an access, or a LOG_READ or placeholder that stands for one. */
void kg_reverse_access(kg_sweep *s, kg_builder *b, kg_value *access);

/* reverse_warp.c */
void kg_reverse_collective(kg_sweep *s, kg_builder *b, kg_value *collective);

#endif
