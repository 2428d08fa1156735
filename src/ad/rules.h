/* The user's own derivatives: rules for functions, values cut off from the gradient, and a backward
 * kernel. ops.def gives the marks that the importer leaves for them. */
#ifndef KG_AD_RULES_H
#define KG_AD_RULES_H

#include "ad/ad.h"
#include "ad/bit_flow.h"
#include "analysis/uniformity.h"

/* A rule maps the derivatives that it takes to those that it gives. A forward rule takes one for
 * each input of the call and gives one for each output; a reverse rule the other way round. */
typedef struct kg_rule {
    kg_region code;
    size_t input_count;
    kg_values captured;     /* what the code calls the operands that follow the inputs */
    kg_values taken, given; /* by index; NULL where the code does not have one */
    bool is_forward;
    kg_group group;                 /* the threads that meet in it */
    const kg_value *foreign_access; /* of memory that is not the rule's to use, or NULL */
} kg_rule;

/* ---- rule_marks.c ---- */

/* Of a function with both rules, keeps the one for this mode. */
void kg_choose_rules(kg_function *function, bool is_forward);

/* Moves the code of each RULE to the module's rules, and leaves a RULE_CALL. Needs clean-up. */
bool kg_extract_rules(kg_function *function);

/* Leaves the values as the function computes them. */
bool kg_remove_rule_marks(kg_function *function);

/* ---- rule_check.c ---- */

typedef enum kg_modes { KG_FORWARD_MODE, KG_REVERSE_MODE, KG_BOTH_MODES } kg_modes;

/* Refuses a call where a derivative passes the rule by, or the rule cannot serve these modes. */
void kg_check_rules(const kg_function *function, kg_ends ends, kg_modes modes);

/* ---- open_rules.c: for second derivatives, in which a rule's own code is differentiated ---- */

/* Before clean-up: has each rule read its function's results through a RULE_RESULT. */
void kg_mark_rule_results(kg_function *function);
/* After the checks: puts the RULE_OUTPUT for each such result right behind its call. */
void kg_gather_rule_results(kg_function *function);
/* The call's operands, with those outputs for their marks. Moves `b` from the call to behind them.
 */
kg_values kg_rule_operands(kg_builder *b, const kg_value *call);
/* After forward mode: lets derivatives flow into the copies of the rules that it has made. */
void kg_open_rules(kg_module *module);

/* ---- rules.c ---- */

kg_rule *kg_rule_of(const kg_module *module, const kg_value *call);
/* The RULE_OUTPUTs of a call by index; NULL where one is not used. */
kg_values kg_rule_outputs(kg_module *module, const kg_value *call);

/* Builds the tangents of the outputs from those of the inputs, or the adjoints of the inputs from
 * those of the outputs. NULL and a missing entry are zero. `operands` stand for the call's. */
kg_values kg_apply_rule(kg_builder *b, const kg_rule *rule, bool is_forward, kg_values operands,
                        kg_values derivatives);

/* Converges what the rules brought in. */
void kg_converge_rules(kg_function *function);
/* After differentiation: removes the marks, and converges. */
void kg_finish_rules(kg_function *function);

/* ---- rule_products.c ---- */

/* Makes a zero that the rule takes win in its products and quotients, as in any partial. */
void kg_let_zeros_win(kg_module *module, kg_rule *rule);
/* The first instruction that makes the rule other than linear within one thread, or NULL. */
const kg_value *kg_find_nonlinearity(kg_module *module, const kg_rule *rule);

/* ---- own_backward.c ---- */

/* Plans the kernel and then `module->backward`, both launched as the user wrote them. */
void kg_plan_own_backward(kg_plan *plan, const kg_request *request);
/* Whether that kernel uses a seed of the parameter `name`, or writes its gradient. */
bool kg_own_backward_serves(const kg_module *module, const char *name, bool is_gradient);

#endif
