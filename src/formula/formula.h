/* Formulas as the tape sees them: a run that is not recorded, and its backward pass. */
#ifndef KG_FORMULA_FORMULA_H
#define KG_FORMULA_FORMULA_H

#include "kerngrad.h"

enum { KG_MOST_OPERANDS = 32, KG_MOST_RESULTS = 16 };

/* The operand that `=` or `+=` writes as this result, else NULL. */
const char *kg_formula_target(const kg_formula *formula, size_t result);

/* Whether a backward pass may read the operand's contents. If not, its memory may be NULL. */
bool kg_formula_reads(const kg_formula *formula, const char *operand);

/* What a backward pass needs beyond the operands. It holds no operand or result. */
typedef struct kg_evaluation kg_evaluation;

/* `saved` is NULL where no gradient will be asked for. Operands may overlap a target. */
kg_status kg_formula_run(kg_formula *formula, kg_context *context, const kg_operand *operands,
                         size_t count, kg_array **results, kg_evaluation **saved, kg_error **error);

typedef struct kg_gradient {
    kg_array *array; /* the operand's own view of its storage's gradient; NULL if not wanted */
    bool is_fresh;   /* the storage stands for zeros; the call leaves all of it defined */
} kg_gradient;

/* Adds to `gradients`, which go by operand and may share a storage. The operands are those of the
 * run, with the contents that they had before it. `seeds` go by result, with NULL for zero. A
 * target's seed is its view of its gradient, and becomes the gradient of its earlier contents. */
kg_status kg_formula_pull(kg_evaluation *saved, const kg_operand *operands, size_t count,
                          kg_array *const *seeds, const kg_gradient *gradients, kg_error **error);
void kg_evaluation_destroy(kg_evaluation *saved);

#endif
