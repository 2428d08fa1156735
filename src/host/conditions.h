/* The launches that one version of a kernel serves, as few conditions as will say it.
 *
 * The passes leave hundreds of guards, most of which follow from a handful. The conditions never
 * admit a launch that a guard rules out.
 */
#ifndef KG_HOST_CONDITIONS_H
#define KG_HOST_CONDITIONS_H

#include "host/multinomial.h"

typedef KG_VECTOR(const char *) kg_strings;

typedef struct kg_conditions {
    kg_arena *arena;
    const kg_quantities *quantities;
    kg_atoms atoms;
    const kg_multinomial **facts, **known; /* by a quantity's index */
    KG_VECTOR(kg_multinomial) natural;     /* none of these is negative */
    long budget;                           /* of steps in proofs */
    bool may_assume;     /* guards are being taken in, so conditions may be added */
    bool needs_128_bits; /* for what has been spelled */
} kg_conditions;

/* Needs kg_finish_quantities. The caller then says what each fact is. */
kg_conditions *kg_conditions_create(kg_arena *arena, const kg_quantities *quantities);
/* `fact` is `scale` times the variable `name`, which is set from `source`; or `scale` itself if
 * `name` is NULL. */
void kg_define_fact(kg_conditions *c, const kg_quantity *fact, int64_t scale, const char *name,
                    const char *source, kg_interval range);

/* Takes in the guards that the code relies on. Everything below assumes that they hold. */
void kg_assume_guards(kg_conditions *c);
const kg_multinomial *kg_convert_quantity(kg_conditions *c, const kg_quantity *quantity);

/* Whether they hold for `launch`, which then takes the example's place. */
bool kg_conditions_admit(kg_conditions *c, const kg_launch_facts *launch);

/* C expressions that must all be true, tested in order. */
kg_strings kg_spell_conditions(kg_conditions *c);
/* A C expression whose value fits 63 bits. */
const char *kg_spell_quantity(kg_conditions *c, const kg_quantity *quantity);
kg_interval kg_quantity_range(kg_conditions *c, const kg_quantity *quantity);
/* "name = source" for each fact that was spelled since the last call. */
kg_strings kg_take_mentioned_facts(kg_conditions *c);

#endif
