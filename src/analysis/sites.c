/* Collects the bounds that hold at an access, and reads forms as digits under them. */
#include "analysis/sites.h"

#include "analysis/range.h"
#include "ir/builder.h"

enum { DEEPEST_CONDITION = 12 };

static kg_linear *new_form(kg_indices *x)
{
    kg_linear *form = KG_NEW(x->module->scratch, kg_linear);
    form->constant = kg_number(x->q, 0);
    return form;
}

/* The terms of `form` over their smallest factor, which goes to `scale`; NULL if that is not whole.
 */
static kg_linear *reduce_terms(kg_indices *x, const kg_linear *form, const kg_quantity **scale)
{
    kg_quantities *q = x->q;
    *scale = NULL;
    for (size_t i = 0; i < form->count; i++) {
        const kg_quantity *factor = form->terms[i].factor;
        if (factor->kind == KG_NUMBER && factor->imm != INT64_MIN &&
            (!*scale || __builtin_llabs(factor->imm) < __builtin_llabs((*scale)->imm)))
            *scale = factor;
    }
    if (!*scale)
        return NULL;
    int64_t sign = (*scale)->imm < 0 ? -1 : 1;
    kg_linear *index = new_form(x);
    for (size_t i = 0; i < form->count; i++) {
        const kg_quantity *factor = form->terms[i].factor;
        const kg_quantity *part =
            kg_calculate(q, KG_QUOTIENT, kg_scaled(q, factor, sign), kg_scaled(q, *scale, sign));
        if (!kg_same(q, kg_calculate(q, KG_PRODUCT, part, *scale), factor))
            return NULL;
        index->terms[index->count++] = (kg_term){form->terms[i].variable, part};
    }
    return index;
}

static kg_bound *find_bound(kg_indices *x, kg_site *site, const kg_linear *index)
{
    for (size_t i = 0; i < site->bound_count; i++)
        if (kg_same_terms(site->bounds[i].index, index))
            return &site->bounds[i];
    if (site->bound_count == KG_MOST_BOUNDS)
        return NULL;
    site->bounds[site->bound_count] = (kg_bound){index, kg_linear_span(x, index)};
    return &site->bounds[site->bound_count++];
}

/* Records that `form` + `gap` <= 0. */
static bool add_limit(kg_indices *x, kg_site *site, const kg_linear *form, int gap)
{
    kg_quantities *q = x->q;
    if (!form)
        return false;
    const kg_quantity *scale, *room = kg_scaled(q, kg_shifted(q, form->constant, gap), -1);
    if (form->count == 0)
        return kg_at_most(q, kg_number(q, 0), room);
    const kg_linear *index = reduce_terms(x, form, &scale);
    kg_bound *bound = index ? find_bound(x, site, index) : NULL;
    if (!bound)
        return false;
    const kg_quantity *limit =
        kg_calculate(q, KG_QUOTIENT, room, kg_number(q, __builtin_llabs(scale->imm)));
    if (scale->imm > 0)
        bound->span.high = kg_calculate(q, KG_SMALLER, bound->span.high, limit);
    else
        bound->span.low = kg_calculate(q, KG_LARGER, bound->span.low, kg_scaled(q, limit, -1));
    return true;
}

static bool is_natural(kg_indices *x, const kg_linear *form)
{
    return kg_span_is_natural(x->q, kg_linear_span(x, form));
}

/* Records that `low` + `gap` <= `high`. */
static bool add_order(kg_indices *x, kg_site *site, const kg_linear *low, const kg_linear *high,
                      int gap, bool is_signed)
{
    if (!is_signed && !is_natural(x, high))
        return false;
    bool exact = is_signed || is_natural(x, low) ||
                 add_limit(x, site, kg_linear_difference(x, new_form(x), low), 0);
    return add_limit(x, site, kg_linear_difference(x, low, high), gap) && exact;
}

static bool assume_comparison(kg_indices *x, kg_site *site, const kg_value *test, bool holds)
{
    if (kg_arg(test, 0)->type == KG_BOOL)
        return false;
    const kg_linear *first = kg_linear_of(x, kg_arg(test, !holds)),
                    *second = kg_linear_of(x, kg_arg(test, holds));
    if (test->op == (holds ? KG_OP_NE : KG_OP_EQ)) {
        const kg_linear *difference = kg_linear_difference(x, first, second);
        if (difference && difference->count > 0 && site->nonzero.count < KG_MOST_BOUNDS)
            KG_PUSH(x->module->scratch, site->nonzero, difference);
        return false;
    }
    if (test->op == KG_OP_EQ || test->op == KG_OP_NE)
        return add_order(x, site, first, second, 0, true) &&
               add_order(x, site, second, first, 0, true);
    int gap = (test->op == KG_OP_SLT || test->op == KG_OP_ULT) == holds;
    return add_order(x, site, first, second, gap, test->op <= KG_OP_SLE);
}

static bool assume(kg_indices *x, kg_site *site, kg_value *condition, bool holds, int depth)
{
    condition = kg_resolve(condition);
    if (kg_is_const(condition))
        return condition->imm == holds;
    if (condition->op == KG_OP_SAVES_FIT) /* a launch in which they do not fit is made again */
        return holds;
    if (depth-- == 0)
        return false;
    if (condition->op == KG_OP_XOR && kg_is_int(kg_arg(condition, 1), 1))
        return assume(x, site, kg_arg(condition, 0), !holds, depth);
    if (condition->op == (holds ? KG_OP_AND : KG_OP_OR)) {
        bool first = assume(x, site, kg_arg(condition, 0), holds, depth);
        return assume(x, site, kg_arg(condition, 1), holds, depth) && first;
    }
    if (condition->op == KG_OP_RESULT && condition->owner->op == KG_OP_IF) {
        /* Where one arm gives the opposite, the other arm ran. */
        const kg_value *branch = condition->owner;
        for (int arm = 0; arm < 2; arm++) {
            if (!kg_is_int(branch->regions[!arm]->yields.items[condition->imm], !holds))
                continue;
            bool first = assume(x, site, kg_arg(branch, 0), !arm, depth);
            return assume(x, site, branch->regions[arm]->yields.items[condition->imm], holds,
                          depth) &&
                   first;
        }
    }
    kg_site before = *site;
    if (kg_class(condition) != KG_CLASS_COMPARE || !assume_comparison(x, site, condition, holds)) {
        before.nonzero = site->nonzero;
        *site = before; /* every bound must stem from one of the tests */
        return false;
    }
    KG_PUSH(x->module->scratch, site->tests, (kg_test){condition, holds});
    return true;
}

bool kg_site_assume(kg_indices *indices, kg_site *site, kg_value *condition, bool holds)
{
    return assume(indices, site, condition, holds, DEEPEST_CONDITION);
}

/* The counter of `loop` as the offset has it, running up or down. */
static const kg_linear *counter_in(kg_indices *x, const kg_site *site, const kg_value *loop)
{
    for (size_t i = 0; i < site->offset->count; i++)
        if (site->offset->terms[i].variable->loop == loop)
            return kg_linear_of(x, site->offset->terms[i].variable->value);
    return kg_linear_of(x, kg_loop_trip(loop));
}

static bool assume_in_loop(kg_indices *x, kg_site *site, const kg_value *loop)
{
    const kg_value *limit = kg_loop_limit(loop);
    const kg_linear *trip = counter_in(x, site, loop), *trips = kg_linear_of(x, limit);
    if (!kg_most_trips(&x->spans, loop))
        return false;
    bool exact = trips->count == 0 && add_order(x, site, trip, trips, 1, true);
    if (trips->count > 0 && (limit->op == KG_OP_STRIPS || limit->op == KG_OP_UTRIPS)) {
        const kg_linear *step = kg_linear_of(x, kg_arg(limit, 2));
        const kg_linear *counter =
            step->count == 0
                ? kg_linear_sum(x, kg_linear_of(x, kg_arg(limit, 0)), trip, step->constant)
                : NULL;
        exact = counter && add_order(x, site, counter, kg_linear_of(x, kg_arg(limit, 1)), 1, true);
    }
    return exact && kg_loop_is_counted(loop);
}

/* A form that is not zero, and not on one side of zero either, is on the other. Twice round, since
 * `x != 1` says nothing until `x != 0` has been used. */
void kg_site_trim(kg_indices *x, kg_site *site)
{
    for (size_t i = 0; i < 2 * site->nonzero.count; i++) {
        const kg_linear *form = site->nonzero.items[i % site->nonzero.count];
        kg_span span = kg_site_span(x, site, form);
        if (kg_at_most(x->q, span.high, kg_number(x->q, 0)))
            add_limit(x, site, form, 1);
        else if (kg_span_is_natural(x->q, span))
            add_limit(x, site, kg_linear_difference(x, new_form(x), form), 1);
    }
}

void kg_site_confine(kg_indices *x, kg_site *site, const kg_linear *form, kg_span span)
{
    add_order(x, site, &(kg_linear){.constant = span.low}, form, 0, true);
    add_order(x, site, form, &(kg_linear){.constant = span.high}, 0, true);
}

kg_site kg_site_copy(const kg_site *site)
{
    /* With no room left, a list moves before it grows. */
    kg_site copy = *site;
    copy.tests.capacity = copy.tests.count;
    copy.nonzero.capacity = copy.nonzero.count;
    return copy;
}

static void remove_terms(kg_linear *form, const kg_linear *index)
{
    size_t kept = 0;
    for (size_t i = 0; i < form->count; i++)
        if (!kg_factor_of(index, form->terms[i].variable))
            form->terms[kept++] = form->terms[i];
    form->count = kept;
}

bool kg_site_substitute(kg_indices *x, kg_site *site, const kg_variable *variable,
                        const kg_linear *form)
{
    kg_linear rest = *site->offset;
    remove_terms(&rest, kg_linear_of(x, variable->value));
    const kg_linear *offset = kg_linear_sum(x, &rest, form, kg_factor_of(site->offset, variable));
    if (offset)
        site->offset = offset;
    return offset;
}

/* An unsigned index such as `i - 1` is linear only under the test that keeps it from wrapping. */
static void unwrap_offset(kg_indices *x, kg_site *site)
{
    const kg_linear *offset = site->offset;
    for (const kg_term *term = offset->terms; term < offset->terms + offset->count; term++) {
        const kg_value *value = term->variable->value;
        if (value->op != KG_OP_ZEXT || kg_arg(value, 0)->type == KG_BOOL ||
            !kg_factor_of(site->offset, term->variable))
            continue;
        const kg_linear *narrow = kg_linear_of(x, kg_arg(value, 0));
        if (kg_is_of_the_thread(narrow) && kg_span_is_natural(x->q, kg_site_span(x, site, narrow)))
            kg_site_substitute(x, site, term->variable, narrow);
    }
}

kg_site *kg_site_at(kg_indices *indices, const kg_region *region, const kg_buffer *buffer,
                    const kg_value *offset, kg_type type)
{
    kg_site *site = KG_NEW(indices->module->scratch, kg_site);
    *site = (kg_site){buffer, kg_linear_of(indices, offset), kg_type_size(type), region,
                      .is_exact = true};
    for (; region->owner; region = kg_region_parent(region)) {
        const kg_value *control = region->owner;
        site->is_exact &=
            control->op == KG_OP_LOOP
                ? assume_in_loop(indices, site, control)
                : kg_site_assume(indices, site, kg_arg(control, 0), region == control->regions[0]);
    }
    kg_site_trim(indices, site);
    unwrap_offset(indices, site);
    site->tests.count = 0;
    return site;
}

kg_site *kg_site_of(kg_indices *indices, const kg_value *access)
{
    return kg_site_at(indices, access->parent, access->buffer, kg_arg(access, 0),
                      kg_access_type(access));
}

const kg_quantity *kg_multiple_in(kg_indices *x, const kg_linear *form, const kg_linear *index)
{
    const kg_quantity *stride = NULL;
    for (size_t i = 0; i < index->count; i++) {
        if (!kg_factor_of(form, index->terms[i].variable))
            return NULL;
        if (index->terms[i].factor == kg_number(x->q, 1))
            stride = kg_factor_of(form, index->terms[i].variable);
    }
    for (size_t i = 0; stride && i < index->count; i++)
        if (!kg_same(x->q, kg_factor_of(form, index->terms[i].variable),
                     kg_calculate(x->q, KG_PRODUCT, index->terms[i].factor, stride)))
            return NULL;
    return stride;
}

kg_digits kg_site_digits(kg_indices *indices, const kg_site *site, const kg_linear *form,
                         size_t most_terms)
{
    kg_digits digits = {.count = 0};
    kg_linear rest = *form;
    for (size_t terms = most_terms < form->count ? most_terms : form->count; terms > 0; terms--) {
        for (size_t i = 0; i < site->bound_count; i++) {
            const kg_bound *bound = &site->bounds[i];
            const kg_quantity *stride =
                bound->index->count == terms ? kg_multiple_in(indices, &rest, bound->index) : NULL;
            if (stride) {
                digits.items[digits.count++] = (kg_digit){bound->index, stride, bound->span};
                remove_terms(&rest, bound->index);
            }
        }
    }
    for (size_t i = 0; i < rest.count; i++) {
        kg_linear *index = new_form(indices);
        index->terms[index->count++] = (kg_term){rest.terms[i].variable, kg_number(indices->q, 1)};
        digits.items[digits.count++] =
            (kg_digit){index, rest.terms[i].factor, rest.terms[i].variable->span};
    }
    return digits;
}

kg_span kg_site_span(kg_indices *indices, const kg_site *site, const kg_linear *form)
{
    kg_digits digits = kg_site_digits(indices, site, form, KG_MOST_TERMS);
    kg_span span = {form->constant, form->constant};
    for (size_t i = 0; i < digits.count; i++)
        span =
            kg_span_sum(indices->q, span,
                        kg_span_scaled(indices->q, digits.items[i].span, digits.items[i].stride));
    return span;
}

static const kg_quantity *extent(kg_quantities *q, kg_span span)
{
    return kg_calculate(q, KG_LARGER,
                        kg_shifted(q, kg_calculate(q, KG_DIFFERENCE, span.high, span.low), 1),
                        kg_number(q, 0));
}

bool kg_index_is_dense(kg_indices *indices, const kg_site *site, const kg_linear *index)
{
    kg_quantities *q = indices->q;
    const kg_quantity *covered = kg_number(q, 1);
    uint32_t placed = 0;
    for (size_t round = 0; round < index->count; round++) {
        const kg_term *next = NULL;
        for (const kg_term *term = index->terms; term < index->terms + index->count; term++) {
            bool is_smaller =
                !next || term->factor->sample < next->factor->sample ||
                (term->factor->sample == next->factor->sample &&
                 term->variable->span.high->sample < next->variable->span.high->sample);
            if (!(placed >> (term - index->terms) & 1) && is_smaller)
                next = term;
        }
        if (!next || next->variable->kind > KG_TRIP || !kg_same(q, next->factor, covered))
            return false;
        placed |= 1U << (next - index->terms);
        covered = kg_calculate(q, KG_PRODUCT, covered, extent(q, next->variable->span));
    }
    for (size_t i = 0; i < site->bound_count; i++)
        for (size_t j = 0; !kg_same_terms(site->bounds[i].index, index) && j < index->count; j++)
            if (kg_factor_of(site->bounds[i].index, index->terms[j].variable))
                return false;
    return true;
}

static bool is_bounded(const kg_site *site, const kg_variable *variable)
{
    for (size_t i = 0; i < site->bound_count; i++)
        if (kg_factor_of(site->bounds[i].index, variable))
            return true;
    return false;
}

static const kg_quantity *times_if_free(kg_quantities *q, const kg_site *site,
                                        const kg_quantity *count, const kg_variable *variable)
{
    return is_bounded(site, variable)
               ? count
               : kg_calculate(q, KG_PRODUCT, count, extent(q, variable->span));
}

const kg_quantity *kg_site_count(kg_indices *indices, const kg_site *site)
{
    kg_quantities *q = indices->q;
    const kg_quantity *count = kg_number(q, 1);
    if (!site->is_exact)
        return NULL;
    for (size_t i = 0; i < site->bound_count; i++) {
        const kg_linear *index = site->bounds[i].index;
        if (!kg_index_is_dense(indices, site, index))
            return NULL;
        for (size_t j = 0; j < index->count; j++) {
            const kg_variable *variable = index->terms[j].variable;
            if (variable->loop &&
                counter_in(indices, site, variable->loop)->terms[0].variable != variable)
                return NULL;
        }
        count = kg_calculate(q, KG_PRODUCT, count, extent(q, site->bounds[i].span));
    }
    for (size_t i = 0; i < indices->piece_count; i++)
        count = times_if_free(q, site, count, indices->pieces[i]);
    for (unsigned axis = 0; axis < 3; axis++) {
        const kg_value *block = kg_leaf(indices->module, KG_OP_BLOCK_INDEX, KG_I32, axis, NULL);
        count = times_if_free(q, site, count, kg_linear_of(indices, block)->terms[0].variable);
    }
    return count;
}

static bool is_multiple(kg_quantities *q, const kg_quantity *x, int64_t bytes, bool guards)
{
    if (x->sample % bytes != 0 || !guards)
        return x->sample % bytes == 0;
    const kg_quantity *whole = kg_calculate(q, KG_QUOTIENT, x, kg_number(q, bytes));
    return kg_shown_at_most(q, x, kg_scaled(q, whole, bytes));
}

static bool is_aligned(kg_indices *indices, const kg_value *offset, int64_t bytes, bool guards)
{
    if (kg_known_low_zeros(offset) >= (unsigned)__builtin_ctzll((uint64_t)bytes))
        return true;
    const kg_linear *form = kg_linear_of(indices, offset);
    for (size_t i = 0; i < form->count; i++)
        if (!is_multiple(indices->q, form->terms[i].factor, bytes, guards))
            return false;
    return is_multiple(indices->q, form->constant, bytes, guards);
}

bool kg_seems_aligned(kg_indices *indices, const kg_value *offset, int64_t bytes)
{
    return is_aligned(indices, offset, bytes, false);
}

bool kg_is_aligned(kg_indices *indices, const kg_value *offset, int64_t bytes)
{
    return is_aligned(indices, offset, bytes, false) && is_aligned(indices, offset, bytes, true);
}
