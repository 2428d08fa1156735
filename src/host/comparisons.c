/* Spells conditions and quantities in C. */
#include "host/proofs.h"

static const char *spell(kg_conditions *c, const kg_multinomial *x)
{
    c->needs_128_bits |= kg_multinomial_magnitude(&c->atoms, x) > INT64_MAX;
    return kg_spell_multinomial(c->arena, &c->atoms, x);
}

static const char *spell_number(kg_conditions *c, kg_wide number)
{
    kg_multinomial constant = kg_constant_multinomial(number);
    return spell(c, &constant);
}

static void spell_bounds(kg_conditions *c, kg_atom *fact, kg_strings *out)
{
    kg_interval range = fact->range;
    bool has_low = range.low > fact->natural.low, has_high = range.high < fact->natural.high;
    const char *low = kg_format(c->arena, "%s >= %s", fact->name, spell_number(c, range.low));
    const char *high = kg_format(c->arena, "%s <= %s", fact->name, spell_number(c, range.high));
    if (!has_low && !has_high)
        return;
    fact->is_mentioned = true;
    KG_PUSH(c->arena, *out,
            range.low == range.high
                ? kg_format(c->arena, "%s == %s", fact->name, spell_number(c, range.low))
            : has_low && has_high ? kg_format(c->arena, "%s && %s", low, high)
            : has_low             ? low
                                  : high);
}

/* The negative terms go to the left. */
static const char *spell_comparison(kg_conditions *c, kg_multinomial x, bool is_equation)
{
    bool is_strict = !is_equation && kg_constant_term(&x) == -1;
    x = kg_multinomial_shifted(&x, is_strict);
    kg_multinomial left = {0}, right = {0};
    for (size_t i = 0; i < x.count; i++) {
        kg_multinomial *side = x.terms[i].coefficient < 0 ? &left : &right;
        side->terms[side->count++] = x.terms[i];
    }
    left = kg_multinomial_scaled(&left, -1);
    const char *first = spell(c, &left);
    return kg_format(c->arena, "%s %s %s", first,
                     is_equation ? "=="
                     : is_strict ? "<"
                                 : "<=",
                     spell(c, &right));
}

static size_t find_opposite(const kg_conditions *c, size_t index)
{
    kg_multinomial opposite = kg_multinomial_scaled(&c->natural.items[index], -1);
    for (size_t i = 0; i < c->natural.count; i++)
        if (kg_same_multinomial(&c->natural.items[i], &opposite))
            return i;
    return index;
}

kg_strings kg_spell_conditions(kg_conditions *c)
{
    kg_strings conditions = {0};
    for (size_t i = 0; i < c->atoms.count; i++)
        if (!c->atoms.items[i].x)
            spell_bounds(c, &c->atoms.items[i], &conditions);
    for (size_t i = 0; i < c->natural.count; i++) {
        size_t opposite = find_opposite(c, i);
        if (opposite >= i)
            KG_PUSH(c->arena, conditions, spell_comparison(c, c->natural.items[i], opposite > i));
    }
    return conditions;
}

kg_interval kg_quantity_range(kg_conditions *c, const kg_quantity *quantity)
{
    return kg_multinomial_range(&c->atoms, kg_convert_quantity(c, quantity));
}

const char *kg_spell_quantity(kg_conditions *c, const kg_quantity *quantity)
{
    const kg_multinomial *x = kg_convert_quantity(c, quantity);
    kg_multinomial most = kg_constant_multinomial(INT64_MAX),
                   least = kg_multinomial_scaled(&most, -1);
    const char *text = spell(c, x);
    if (!kg_proves_below(c, x, &most, 0))
        text = kg_format(c->arena, "kg_min(%s, LLONG_MAX)", text);
    return kg_proves_below(c, &least, x, 0) ? text
                                            : kg_format(c->arena, "kg_max(%s, -LLONG_MAX)", text);
}

kg_strings kg_take_mentioned_facts(kg_conditions *c)
{
    kg_strings facts = {0};
    for (kg_atom *atom = c->atoms.items; atom < c->atoms.items + c->atoms.count; atom++) {
        if (atom->is_mentioned && !atom->x)
            KG_PUSH(c->arena, facts, kg_format(c->arena, "%s = %s", atom->name, atom->source));
        atom->is_mentioned = false;
    }
    return facts;
}
