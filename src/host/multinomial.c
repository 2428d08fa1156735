/* Arithmetic on polynomials, bounds on their values, and their spelling in C. */
#include "host/multinomial.h"

#include <inttypes.h>
#include <string.h>

#define LARGEST_COEFFICIENT ((kg_wide)1 << 100)

/* ---- Numbers ---- */

static kg_wide absolute(kg_wide x)
{
    return x < 0 ? -x : x;
}

static kg_wide smaller(kg_wide x, kg_wide y)
{
    return x < y ? x : y;
}

static kg_wide larger(kg_wide x, kg_wide y)
{
    return x > y ? x : y;
}

static kg_wide times(kg_wide x, kg_wide y)
{
    if (x != 0 && absolute(y) > KG_ENDLESS / absolute(x))
        return (x < 0) == (y < 0) ? KG_ENDLESS : -KG_ENDLESS;
    return x * y;
}

/* A sum of lower (`side` -1) or upper (1) ends, which stays endless once it is. */
static kg_wide plus(kg_wide x, kg_wide y, int side)
{
    if (x == side * KG_ENDLESS || y == side * KG_ENDLESS)
        return side * KG_ENDLESS;
    return larger(-KG_ENDLESS, smaller(x + y, KG_ENDLESS));
}

kg_wide kg_floor_quotient(kg_wide x, kg_wide y)
{
    return x / y - (x % y < 0);
}

/* ---- Arithmetic ---- */

static int compare(const kg_monomial *x, const kg_monomial *y)
{
    int order = y->degree - x->degree;
    for (size_t i = 0; order == 0 && i < x->degree; i++)
        order = x->atoms[i] - y->atoms[i];
    return order;
}

static void add_term(kg_multinomial *sum, kg_monomial term)
{
    size_t place = 0;
    while (place < sum->count && compare(&sum->terms[place], &term) < 0)
        place++;
    kg_monomial *at = &sum->terms[place];
    if (place < sum->count && compare(at, &term) == 0) {
        term.coefficient += at->coefficient;
        memmove(at, at + 1, (--sum->count - place) * sizeof *at);
    }
    sum->is_lost |=
        absolute(term.coefficient) > LARGEST_COEFFICIENT || sum->count == KG_MOST_MONOMIALS;
    if (sum->is_lost || term.coefficient == 0)
        return;
    memmove(at + 1, at, (sum->count++ - place) * sizeof *at);
    *at = term;
}

kg_multinomial kg_constant_multinomial(kg_wide number)
{
    kg_multinomial constant = {0};
    add_term(&constant, (kg_monomial){.coefficient = number});
    return constant;
}

kg_multinomial kg_atom_multinomial(size_t atom)
{
    return (kg_multinomial){
        .count = 1, .is_lost = atom > UINT16_MAX, .terms = {{1, 1, {(uint16_t)atom}}}};
}

kg_multinomial kg_multinomial_sum(const kg_multinomial *x, const kg_multinomial *y, kg_wide factor)
{
    kg_multinomial sum = *x;
    sum.is_lost |= y->is_lost;
    for (size_t i = 0; i < y->count; i++) {
        kg_monomial term = y->terms[i];
        term.coefficient = times(term.coefficient, factor);
        add_term(&sum, term);
    }
    return sum;
}

static void add_product(kg_multinomial *sum, const kg_monomial *x, const kg_monomial *y)
{
    kg_monomial product = {times(x->coefficient, y->coefficient), x->degree + y->degree, {0}};
    if (product.degree > KG_MOST_FACTORS) {
        sum->is_lost = true;
        return;
    }
    for (size_t i = 0, j = 0; i + j < product.degree;) {
        bool takes_x = j == y->degree || (i < x->degree && x->atoms[i] < y->atoms[j]);
        product.atoms[i + j] = takes_x ? x->atoms[i] : y->atoms[j];
        *(takes_x ? &i : &j) += 1;
    }
    add_term(sum, product);
}

kg_multinomial kg_multinomial_product(const kg_multinomial *x, const kg_multinomial *y)
{
    kg_multinomial product = {.is_lost = x->is_lost || y->is_lost};
    for (size_t i = 0; i < x->count; i++)
        for (size_t j = 0; j < y->count; j++)
            add_product(&product, &x->terms[i], &y->terms[j]);
    return product;
}

kg_multinomial kg_multinomial_shifted(const kg_multinomial *x, kg_wide amount)
{
    kg_multinomial sum = *x;
    add_term(&sum, (kg_monomial){.coefficient = amount});
    return sum;
}

kg_multinomial kg_multinomial_scaled(const kg_multinomial *x, kg_wide factor)
{
    return kg_multinomial_sum(&(kg_multinomial){0}, x, factor);
}

bool kg_same_multinomial(const kg_multinomial *x, const kg_multinomial *y)
{
    bool is_same = !x->is_lost && !y->is_lost && x->count == y->count;
    for (size_t i = 0; is_same && i < x->count; i++)
        is_same = compare(&x->terms[i], &y->terms[i]) == 0 &&
                  x->terms[i].coefficient == y->terms[i].coefficient;
    return is_same;
}

bool kg_multinomial_is_constant(const kg_multinomial *x)
{
    return !x->is_lost && (x->count == 0 || x->terms[0].degree == 0);
}

kg_wide kg_constant_term(const kg_multinomial *x)
{
    return x->count && x->terms[x->count - 1].degree == 0 ? x->terms[x->count - 1].coefficient : 0;
}

/* ---- Ranges ---- */

kg_wide kg_multinomial_sample(const kg_atoms *atoms, const kg_multinomial *x)
{
    kg_wide sum = 0;
    for (const kg_monomial *term = x->terms; term < x->terms + x->count; term++) {
        kg_wide product = term->coefficient;
        for (size_t i = 0; i < term->degree; i++)
            product = times(product, atoms->items[term->atoms[i]].sample);
        sum = plus(sum, product, 1);
    }
    return sum;
}

static kg_interval interval_product(kg_interval x, kg_interval y)
{
    kg_wide a = times(x.low, y.low), b = times(x.low, y.high);
    kg_wide c = times(x.high, y.low), d = times(x.high, y.high);
    return (kg_interval){smaller(smaller(a, b), smaller(c, d)), larger(larger(a, b), larger(c, d))};
}

static kg_interval interval_sum(kg_interval x, kg_interval y)
{
    return (kg_interval){plus(x.low, y.low, -1), plus(x.high, y.high, 1)};
}

/* With `is_shifted`, an atom stands for its distance from its lower end. */
static kg_interval bound_by_terms(const kg_atoms *atoms, const kg_multinomial *x, bool is_shifted)
{
    if (x->is_lost)
        return (kg_interval){-KG_ENDLESS, KG_ENDLESS};
    kg_interval sum = {0, 0};
    for (const kg_monomial *term = x->terms; term < x->terms + x->count; term++) {
        kg_interval product = {term->coefficient, term->coefficient};
        for (size_t i = 0; i < term->degree; i++) {
            kg_interval range = atoms->items[term->atoms[i]].range;
            product = interval_product(
                product, is_shifted ? (kg_interval){0, plus(range.high, -range.low, 1)} : range);
        }
        sum = interval_sum(sum, product);
    }
    return sum;
}

/* Measured from the lower ends, terms cancel: n * m - n is not negative if m is positive. */
static kg_multinomial from_lower_ends(const kg_atoms *atoms, const kg_multinomial *x)
{
    kg_multinomial sum = {.is_lost = x->is_lost};
    for (const kg_monomial *term = x->terms; term < x->terms + x->count; term++) {
        kg_multinomial product = kg_constant_multinomial(1);
        for (size_t i = 0; i < term->degree; i++) {
            kg_multinomial factor = kg_atom_multinomial(term->atoms[i]);
            factor = kg_multinomial_shifted(&factor, atoms->items[term->atoms[i]].range.low);
            product = kg_multinomial_product(&product, &factor);
        }
        sum = kg_multinomial_sum(&sum, &product, term->coefficient);
    }
    return sum;
}

kg_interval kg_multinomial_range(const kg_atoms *atoms, const kg_multinomial *x)
{
    kg_interval plain = bound_by_terms(atoms, x, false);
    if (x->count < 2 || x->terms[0].degree < 2)
        return plain;
    kg_multinomial shifted = from_lower_ends(atoms, x);
    kg_interval other = bound_by_terms(atoms, &shifted, true);
    return (kg_interval){larger(plain.low, other.low), smaller(plain.high, other.high)};
}

static kg_interval interval_quotient(kg_interval x, kg_interval y)
{
    if (y.low < 1 || x.low == -KG_ENDLESS || x.high == KG_ENDLESS)
        return (kg_interval){smaller(x.low, 0), larger(x.high, 0)};
    return (kg_interval){kg_floor_quotient(x.low, x.low < 0 ? y.low : y.high),
                         kg_floor_quotient(x.high, x.high < 0 ? y.high : y.low)};
}

static kg_interval operation_range(kg_quantity_kind kind, kg_interval x, kg_interval y)
{
    switch (kind) {
    case KG_SUM: return interval_sum(x, y);
    case KG_DIFFERENCE: return interval_sum(x, (kg_interval){-y.high, -y.low});
    case KG_PRODUCT: return interval_product(x, y);
    case KG_QUOTIENT: return interval_quotient(x, y);
    case KG_SMALLER: return (kg_interval){smaller(x.low, y.low), smaller(x.high, y.high)};
    case KG_LARGER: return (kg_interval){larger(x.low, y.low), larger(x.high, y.high)};
    default: return (kg_interval){0, 1};
    }
}

void kg_update_ranges(kg_atoms *atoms, size_t first)
{
    for (kg_atom *atom = atoms->items + first; atom < atoms->items + atoms->count; atom++)
        if (atom->x)
            atom->range = operation_range(atom->kind, kg_multinomial_range(atoms, atom->x),
                                          kg_multinomial_range(atoms, atom->y));
}

void kg_update_samples(kg_atoms *atoms)
{
    for (kg_atom *atom = atoms->items; atom < atoms->items + atoms->count; atom++) {
        if (!atom->x)
            continue;
        kg_wide x = kg_multinomial_sample(atoms, atom->x),
                y = kg_multinomial_sample(atoms, atom->y);
        if (atom->kind == KG_AT_MOST || (atom->kind == KG_QUOTIENT && y < 1))
            atom->sample = atom->kind == KG_AT_MOST && x <= y;
        else
            atom->sample =
                operation_range(atom->kind, (kg_interval){x, x}, (kg_interval){y, y}).low;
    }
}

kg_wide kg_multinomial_magnitude(const kg_atoms *atoms, const kg_multinomial *x)
{
    kg_wide sum = 0, inner = 0;
    for (const kg_monomial *term = x->terms; term < x->terms + x->count; term++) {
        kg_wide product = absolute(term->coefficient);
        for (size_t i = 0; i < term->degree; i++) {
            const kg_atom *atom = &atoms->items[term->atoms[i]];
            product = times(product, larger(1, larger(-atom->range.low, atom->range.high)));
            if (atom->x)
                inner = larger(inner, larger(kg_multinomial_magnitude(atoms, atom->x),
                                             kg_multinomial_magnitude(atoms, atom->y)));
        }
        sum = plus(sum, product, 1);
    }
    return larger(sum, inner);
}

/* ---- Spelling ---- */

static const char *spell_natural(kg_arena *arena, kg_wide number)
{
    if (number == INT32_MAX)
        return "INT_MAX";
    if (number > UINT32_MAX && number <= INT64_MAX && !(number & (number - 1)))
        return kg_format(arena, "(1LL << %d)", __builtin_ctzll((uint64_t)number));
    if (number <= INT64_MAX)
        return kg_format(arena, "%" PRId64, (int64_t)number);
    return kg_format(arena, "(((kg_wide)%" PRId64 " << 62) + %" PRId64 ")", (int64_t)(number >> 62),
                     (int64_t)(number & (INT64_MAX >> 1)));
}

static const char *spell_atom(kg_arena *arena, kg_atoms *atoms, kg_atom *atom)
{
    static const char *const forms[] = {[KG_SUM] = "(%s + (%s))",
                                        [KG_DIFFERENCE] = "(%s - (%s))",
                                        [KG_PRODUCT] = "((%s) * (%s))",
                                        [KG_QUOTIENT] = "kg_floor_div(%s, %s)",
                                        [KG_SMALLER] = "kg_min(%s, %s)",
                                        [KG_LARGER] = "kg_max(%s, %s)",
                                        [KG_AT_MOST] = "(kg_wide)(%s <= %s)"};
    atom->is_mentioned = true;
    if (!atom->x)
        return atom->name;
    const char *x = kg_spell_multinomial(arena, atoms, atom->x);
    return kg_format(arena, forms[atom->kind], x, kg_spell_multinomial(arena, atoms, atom->y));
}

static void spell_term(kg_text *out, kg_atoms *atoms, const kg_monomial *term)
{
    bool is_negative = term->coefficient < 0;
    if (out->length)
        kg_text_print(out, is_negative ? " - " : " + ");
    else if (is_negative)
        kg_text_print(out, "-");
    bool has_number = absolute(term->coefficient) != 1 || term->degree == 0;
    if (has_number)
        kg_text_print(out, "%s", spell_natural(out->arena, absolute(term->coefficient)));
    for (size_t i = 0; i < term->degree; i++)
        kg_text_print(out, "%s%s", i > 0 || has_number ? " * " : "",
                      spell_atom(out->arena, atoms, &atoms->items[term->atoms[i]]));
}

const char *kg_spell_multinomial(kg_arena *arena, kg_atoms *atoms, const kg_multinomial *x)
{
    kg_text text = {.arena = arena};
    for (int negative = 0; negative < 2; negative++)
        for (size_t i = 0; i < x->count; i++)
            if ((x->terms[i].coefficient < 0) == negative)
                spell_term(&text, atoms, &x->terms[i]);
    return text.data ? text.data : "0";
}
