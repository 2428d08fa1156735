/* Polynomials are unordered lists in which no two terms differ in their number alone. */
#include "opt/expansion.h"

#include <math.h>

enum { MOST_TERMS = 160 };

int kg_exponential_base(kg_op op)
{
    switch (op) {
    case KG_OP_EXP:
    case KG_OP_FAST_EXP: return 3;
    case KG_OP_EXP2: return 2;
    case KG_OP_EXP10:
    case KG_OP_FAST_EXP10: return 10;
    default: return 0;
    }
}

double kg_logarithm_of_base(int base)
{
    return base == 3 ? 1 : log(base);
}

static bool precedes(kg_factor x, kg_factor y)
{
    return x.value->id != y.value->id ? x.value->id < y.value->id : x.kind < y.kind;
}

kg_monomial kg_with_factor(kg_expander *e, kg_monomial term, kg_factor factor)
{
    if (term.count == KG_MOST_FACTORS) {
        e->steps_left = -1;
        return term;
    }
    size_t place = term.count++;
    for (; place > 0 && precedes(factor, term.factors[place - 1]); place--)
        term.factors[place] = term.factors[place - 1];
    term.factors[place] = factor;
    return term;
}

kg_monomial kg_without_factor(kg_monomial term, size_t place)
{
    for (term.count--; place < term.count; place++)
        term.factors[place] = term.factors[place + 1];
    return term;
}

/* Apart from their numbers. */
static bool are_alike(const kg_monomial *x, const kg_monomial *y)
{
    if (x->count != y->count)
        return false;
    for (size_t i = 0; i < x->count; i++)
        if (x->factors[i].value != y->factors[i].value || x->factors[i].kind != y->factors[i].kind)
            return false;
    return kg_same_polynomial(x->exponent, y->exponent);
}

bool kg_polynomial_has(kg_polynomial x, const kg_monomial *term)
{
    for (size_t i = 0; i < x.count; i++)
        if (x.items[i].number == term->number && are_alike(&x.items[i], term))
            return true;
    return false;
}

bool kg_same_polynomial(kg_polynomial x, kg_polynomial y)
{
    for (size_t i = 0; x.count == y.count && i < x.count; i++)
        if (!kg_polynomial_has(y, &x.items[i]))
            return false;
    return x.count == y.count;
}

void kg_polynomial_add(kg_expander *e, kg_polynomial *sum, kg_monomial term)
{
    if (sum->count == MOST_TERMS || !isfinite(term.number))
        e->steps_left = -1;
    if (e->steps_left < 0 || term.number == 0)
        return;
    e->steps_left--;
    for (kg_monomial *old = sum->items; old < sum->items + sum->count; old++) {
        if (!are_alike(old, &term))
            continue;
        old->number += term.number;
        if (old->number == 0)
            *old = sum->items[--sum->count];
        return;
    }
    /* Most are short, and a vector would start with room for more. */
    if (sum->capacity == 0)
        *sum = (kg_polynomial){KG_NEW(e->module->scratch, kg_monomial), 0, 1};
    KG_PUSH(e->module->scratch, *sum, term);
}

kg_polynomial kg_polynomial_of(kg_expander *e, kg_monomial term)
{
    kg_polynomial alone = {0};
    kg_polynomial_add(e, &alone, term);
    return alone;
}

static void add_multiple(kg_expander *e, kg_polynomial *sum, kg_polynomial x, double multiple)
{
    for (size_t i = 0; i < x.count; i++) {
        kg_monomial term = x.items[i];
        term.number *= multiple;
        kg_polynomial_add(e, sum, term);
    }
}

static kg_polynomial combined(kg_expander *e, kg_polynomial x, kg_polynomial y, double sign)
{
    kg_polynomial sum = {0};
    add_multiple(e, &sum, x, 1);
    add_multiple(e, &sum, y, sign);
    return sum;
}

kg_polynomial kg_polynomial_product(kg_expander *e, kg_polynomial x, kg_polynomial y)
{
    kg_polynomial product = {0};
    for (size_t i = 0; i < x.count; i++) {
        for (const kg_monomial *other = y.items; other < y.items + y.count; other++) {
            kg_monomial term = x.items[i];
            term.number *= other->number;
            for (size_t j = 0; j < other->count; j++)
                term = kg_with_factor(e, term, other->factors[j]);
            if (other->exponent.count)
                term.exponent = combined(e, term.exponent, other->exponent, 1);
            kg_polynomial_add(e, &product, term);
        }
    }
    return product;
}

static kg_polynomial single(kg_expander *e, kg_value *value, kg_factor_kind kind)
{
    if (!kg_is_const(value) || !isnormal(kg_const_float(value)))
        return kg_polynomial_of(e, (kg_monomial){1, 1, {{value, kind}}, {0}});
    double number = kg_const_float(value);
    return kg_polynomial_of(e, (kg_monomial){.number = kind == KG_OVER ? 1 / number : number});
}

/* An arm that sets `m = x` and then takes `exp(x - m)` has such an exponent. */
static bool vanishes(const kg_value *value)
{
    if (value->op == KG_OP_FSUB)
        return kg_arg(value, 0) == kg_arg(value, 1);
    return value->op == KG_OP_FMUL &&
           (kg_arg(value, 0)->op == KG_OP_FSUB
                ? vanishes(kg_arg(value, 0))
                : kg_arg(value, 1)->op == KG_OP_FSUB && vanishes(kg_arg(value, 1)));
}

/* To narrow a value before a subtraction would change the difference by more than a rounding. */
static bool is_harmless_conversion(const kg_expander *e, const kg_value *value)
{
    if (value->op != KG_OP_FCONVERT || value->type < KG_F32 || kg_arg(value, 0)->type < KG_F32)
        return false;
    const kg_value *source = kg_arg(value, 0);
    return value->type == KG_F64 ||
           (kg_map_get(e->opened, value) &&
            (kg_class(source) == KG_CLASS_FLOAT || kg_exponential_base(source->op)));
}

static kg_polynomial operand(kg_expander *e, const kg_value *value, size_t index)
{
    return kg_expand(e, kg_arg(value, index));
}

static kg_polynomial expand_arithmetic(kg_expander *e, kg_value *value)
{
    switch (value->op) {
    case KG_OP_FADD: return combined(e, operand(e, value, 0), operand(e, value, 1), 1);
    case KG_OP_FSUB: return combined(e, operand(e, value, 0), operand(e, value, 1), -1);
    case KG_OP_FNEG: return combined(e, (kg_polynomial){0}, operand(e, value, 0), -1);
    case KG_OP_FMUL: return kg_polynomial_product(e, operand(e, value, 0), operand(e, value, 1));
    case KG_OP_FMA:
        return combined(e, kg_polynomial_product(e, operand(e, value, 0), operand(e, value, 1)),
                        operand(e, value, 2), 1);
    case KG_OP_FDIV:
    case KG_OP_FAST_DIVIDE:
        return kg_polynomial_product(e, operand(e, value, 0), single(e, kg_arg(value, 1), KG_OVER));
    default: return single(e, value, KG_TIMES);
    }
}

kg_polynomial kg_expand(kg_expander *e, kg_value *value)
{
    if (e->steps_left < 0 || kg_is_float(value, 0))
        return (kg_polynomial){0};
    e->steps_left--;
    if (is_harmless_conversion(e, value))
        return operand(e, value, 0);
    int base = kg_exponential_base(value->op);
    if (base && vanishes(kg_arg(value, 0)))
        return kg_polynomial_of(e, (kg_monomial){.number = 1});
    if (!kg_map_get(e->opened, value))
        return single(e, value, KG_TIMES);
    const kg_value *condition = kg_choice_condition(value);
    const kg_value *truth = condition ? kg_map_get(&e->truths, condition) : NULL;
    if (truth)
        return kg_expand(e, kg_choice_arm(value, !truth->imm));
    if (base && base == kg_exponential_base(e->exponential))
        return kg_polynomial_of(e, (kg_monomial){.number = 1, .exponent = operand(e, value, 0)});
    return expand_arithmetic(e, value);
}

kg_polynomial kg_expand_again(kg_expander *e, kg_polynomial x)
{
    kg_polynomial sum = {0};
    for (const kg_monomial *term = x.items; term < x.items + x.count; term++) {
        kg_polynomial product = kg_polynomial_of(
            e, (kg_monomial){term->number, .exponent = kg_expand_again(e, term->exponent)});
        for (const kg_factor *f = term->factors; f < term->factors + term->count; f++)
            product = kg_polynomial_product(e, product,
                                            f->kind == KG_TIMES ? kg_expand(e, f->value)
                                                                : single(e, f->value, f->kind));
        add_multiple(e, &sum, product, 1);
    }
    return sum;
}
