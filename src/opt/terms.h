/* What each thread of a block holds in each value, found by running a function on symbols. */
#ifndef KG_OPT_TERMS_H
#define KG_OPT_TERMS_H

#include "opt/opt.h"

enum { KG_MOST_WARPS = 32 };

typedef enum kg_term_kind {
    KG_TERM_PARTS, /* `root` as some threads hold it, combined; at the least, a value is itself */
    KG_TERM_KNOWN, /* `bits` */
    KG_TERM_LOW_BITS, /* an integer that equals `bits` modulo the size of a warp */
} kg_term_kind;

typedef struct kg_term {
    kg_value *root;
    uint64_t bits;
    uint32_t lanes, warps; /* sets: the parts are those of these lanes in each of these warps */
    uint8_t kind;
    uint8_t combiner; /* KG_COMBINER_COUNT while nothing has been combined */
    bool is_padded;   /* the constant `bits` is combined in as well */
} kg_term;

typedef struct kg_terms {
    kg_module *module;
    uint32_t threads;
    kg_map arrays; /* a term for each thread; none for a value that is only itself */
} kg_terms;

/* Needs convergence and whole warps. Follows shuffles and, if `across_warps`, also shared memory
 * and WARP_REDUCE. The result lives in the module's scratch arena. */
kg_terms *kg_trace_terms(const kg_function *function, const kg_uniformity *uniformity,
                         bool across_warps);

/* What `thread` holds in `value`, if it computes that. */
kg_term kg_term_of(const kg_terms *terms, kg_value *value, uint32_t thread);
kg_term kg_own_term(kg_value *value, uint32_t thread);
/* Whether `value` is more than itself in any thread. */
bool kg_has_terms(const kg_terms *terms, const kg_value *value);
bool kg_terms_are_equal(const kg_term *x, const kg_term *y);
/* Whether a bool is known to be `truth`. */
bool kg_term_is(const kg_terms *terms, kg_value *condition, uint32_t thread, bool truth);
/* The thread that `thread` reads in `shuffle`, or -1 if that is not known. */
int kg_shuffle_source(const kg_terms *terms, const kg_value *shuffle, uint32_t thread);

/* These leave `result` alone where they know nothing. */
void kg_combine_terms(kg_combiner combiner, const kg_term *x, const kg_term *y, kg_term *result);
void kg_evaluate_term(const kg_terms *terms, const kg_value *pure, uint32_t thread,
                      kg_term *result);

/* The reduction of which `inst` could be a step, or KG_COMBINER_COUNT. */
kg_combiner kg_step_combiner(const kg_value *inst);

#endif
