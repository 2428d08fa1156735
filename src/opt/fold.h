/* The local rewrites that kg_simplify applies. */
#ifndef KG_OPT_FOLD_H
#define KG_OPT_FOLD_H

#include "opt/opt.h"

/* The constant that pure `inst` gives for `args`, or NULL. An entry of `args` may be NULL. */
kg_value *kg_fold_constants(kg_module *module, const kg_value *inst, kg_value *const *args);

/* For a pure instruction: a simpler value that equals it, `inst` itself if that was rewritten in
 * place, or NULL. */
kg_value *kg_fold(kg_module *module, kg_value *inst);

/* Simplifies an `if` or `loop` whose regions are simplified, and may remove it. */
bool kg_fold_control(kg_module *module, kg_value *control);

/* Replaces an `if` by one of its arms. */
void kg_inline_arm(kg_value *branch, int arm);

/* Removes the results of an `if` or `loop`, with their parameters and yields, where `keep` is
 * false. */
void kg_drop_results(kg_value *control, const bool *keep);

/* `x` if `value` is "not x", else NULL. */
kg_value *kg_negated(const kg_value *value);

#endif
