/* Linear forms of integers.
 *
 * A thread's index is cut into pieces at the powers of two that the function divides or masks it
 * by, so that `t / 32` and `t % 32` are linear too.
 */
#include "analysis/linear.h"

#include "ir/shape.h"

enum { DEEPEST = 48 };

static kg_variable *add_variable(kg_indices *x, kg_variable_kind kind, const kg_value *value,
                                 kg_span span)
{
    kg_variable *variable = KG_NEW(x->module->scratch, kg_variable);
    *variable =
        (kg_variable){.kind = kind, .value = value, .span = span, .id = x->variable_count++};
    return variable;
}

static kg_linear *constant_form(kg_indices *x, const kg_quantity *constant)
{
    kg_linear *form = KG_NEW(x->module->scratch, kg_linear);
    form->constant = constant;
    return form;
}

static kg_linear *variable_form(kg_indices *x, const kg_variable *variable)
{
    kg_linear *form = constant_form(x, kg_number(x->q, 0));
    form->terms[form->count++] = (kg_term){variable, kg_number(x->q, 1)};
    return form;
}

kg_linear *kg_linear_sum(kg_indices *indices, const kg_linear *x, const kg_linear *y,
                         const kg_quantity *factor)
{
    kg_quantities *q = indices->q;
    kg_linear *sum =
        constant_form(indices, kg_calculate(q, KG_SUM, x->constant,
                                            kg_calculate(q, KG_PRODUCT, y->constant, factor)));
    for (size_t i = 0, j = 0; i < x->count || j < y->count;) {
        uint32_t left = i < x->count ? x->terms[i].variable->id : UINT32_MAX;
        uint32_t right = j < y->count ? y->terms[j].variable->id : UINT32_MAX;
        kg_term term =
            left <= right ? x->terms[i++] : (kg_term){y->terms[j].variable, kg_number(q, 0)};
        if (right <= left)
            term.factor = kg_calculate(q, KG_SUM, term.factor,
                                       kg_calculate(q, KG_PRODUCT, y->terms[j++].factor, factor));
        if (kg_is_number(term.factor, 0))
            continue;
        if (sum->count == KG_MOST_TERMS)
            return NULL;
        sum->terms[sum->count++] = term;
    }
    return sum;
}

kg_linear *kg_linear_difference(kg_indices *indices, const kg_linear *x, const kg_linear *y)
{
    return kg_linear_sum(indices, x, y, kg_number(indices->q, -1));
}

const kg_quantity *kg_factor_of(const kg_linear *form, const kg_variable *variable)
{
    for (size_t i = 0; i < form->count; i++)
        if (form->terms[i].variable == variable)
            return form->terms[i].factor;
    return NULL;
}

kg_span kg_linear_span(kg_indices *indices, const kg_linear *form)
{
    kg_span span = {form->constant, form->constant};
    for (size_t i = 0; i < form->count; i++)
        span = kg_span_sum(
            indices->q, span,
            kg_span_scaled(indices->q, form->terms[i].variable->span, form->terms[i].factor));
    return span;
}

bool kg_same_terms(const kg_linear *x, const kg_linear *y)
{
    for (size_t i = 0; i < x->count; i++)
        if (kg_factor_of(y, x->terms[i].variable) != x->terms[i].factor)
            return false;
    return x->count == y->count;
}

bool kg_same_linear(const kg_linear *x, const kg_linear *y)
{
    return x->constant == y->constant && kg_same_terms(x, y);
}

bool kg_depends_on_data(const kg_linear *form)
{
    for (size_t i = 0; i < form->count; i++)
        if (form->terms[i].variable->kind == KG_OPAQUE)
            return true;
    return false;
}

bool kg_is_of_the_thread(const kg_linear *form)
{
    for (size_t i = 0; i < form->count; i++)
        if (form->terms[i].variable->kind > KG_BLOCK_AXIS)
            return false;
    return true;
}

kg_group kg_variable_group(const kg_indices *indices, const kg_variable *variable)
{
    kg_group group = kg_value_group(indices->uniformity, variable->value);
    if (variable->kind != KG_THREAD_PIECE || group != KG_THREAD)
        return group;
    const uint32_t *block = indices->module->block;
    uint64_t axis = variable->value->imm;
    uint32_t stride = axis == 0 ? 1 : axis == 1 ? block[0] : block[0] * block[1];
    bool wraps_with_warps = stride * block[axis] % KG_WARP_THREADS == 0 ||
                            stride * block[axis] == kg_module_block_threads(indices->module);
    return wraps_with_warps && stride * variable->divisor % KG_WARP_THREADS == 0 ? KG_WARP
                                                                                 : KG_THREAD;
}

/* The divisor by which `inst` divides, or takes a remainder, if it is a power of two; else 0. */
static uint64_t power_of_two_divisor(const kg_value *inst)
{
    if ((inst->op != KG_OP_LSHR && inst->op != KG_OP_ASHR && inst->op != KG_OP_AND &&
         inst->op != KG_OP_SDIV && inst->op != KG_OP_SREM) ||
        !kg_is_const(kg_arg(inst, 1)) || inst->type == KG_BOOL)
        return 0;
    uint64_t operand = kg_arg(inst, 1)->imm;
    uint64_t divisor = inst->op == KG_OP_AND                              ? operand + 1
                       : inst->op == KG_OP_SDIV || inst->op == KG_OP_SREM ? operand
                       : operand < 31                                     ? UINT64_C(1) << operand
                                                                          : 0;
    return divisor <= INT32_MAX && !(divisor & (divisor - 1)) ? divisor : 0;
}

static void cut_thread_indices(kg_indices *x, const kg_function *function)
{
    uint64_t cuts = KG_WARP_THREADS;
    KG_WALK (inst, function->body)
        cuts |= power_of_two_divisor(inst);
    for (unsigned axis = 0; axis < 3 && !kg_serves_any_launch(x->module); axis++) {
        uint32_t threads = x->module->block[axis];
        const kg_value *index = kg_leaf(x->module, KG_OP_THREAD_INDEX, KG_I32, axis, NULL);
        kg_linear *form = constant_form(x, kg_number(x->q, 0));
        for (uint32_t divisor = 1, next = 2; divisor < threads; next *= 2) {
            bool is_last = threads % next != 0 || next == threads || axis > 0 || form->count == 4;
            if (!is_last && !(cuts & next))
                continue;
            next = is_last ? threads : next;
            kg_span span = {kg_number(x->q, 0), kg_number(x->q, next / divisor - 1)};
            kg_variable *piece = add_variable(x, KG_THREAD_PIECE, index, span);
            piece->divisor = divisor;
            x->pieces[x->piece_count++] = piece;
            form->terms[form->count++] = (kg_term){piece, kg_number(x->q, divisor)};
            divisor = next;
        }
        kg_map_set(&x->forms, index, form);
    }
}

kg_indices *kg_analyse_indices(const kg_function *function)
{
    kg_module *module = function->module;
    const kg_map empty = {.module = module};
    kg_indices *x = KG_NEW(module->scratch, kg_indices);
    *x = (kg_indices){module, module->quantities, kg_analyse_uniformity(function), empty,
                      empty,  .piece_count = 0};
    cut_thread_indices(x, function);
    return x;
}

static const kg_linear *find_form(kg_indices *x, const kg_value *value, int depth);

/* Splits a natural `form` into `divisor` times a quotient, plus a remainder. Gives one of the two.
 */
static kg_linear *divide(kg_indices *x, const kg_linear *form, int64_t divisor,
                         bool wants_remainder)
{
    kg_quantities *q = x->q;
    if (form->constant->kind != KG_NUMBER)
        return NULL;
    const kg_quantity *whole = kg_calculate(q, KG_QUOTIENT, form->constant, kg_number(q, divisor));
    kg_linear *quotient = constant_form(x, whole);
    kg_linear *remainder =
        constant_form(x, kg_number(q, form->constant->imm - whole->imm * divisor));
    for (size_t i = 0; i < form->count; i++) {
        kg_term term = form->terms[i];
        if (term.factor->kind == KG_NUMBER && term.factor->imm % divisor == 0)
            quotient->terms[quotient->count++] =
                (kg_term){term.variable, kg_number(q, term.factor->imm / divisor)};
        else if (term.variable->kind == KG_THREAD_PIECE)
            remainder->terms[remainder->count++] = term;
        else
            return NULL;
    }
    kg_span span = kg_linear_span(x, remainder);
    if (!kg_span_is_natural(q, span) || !kg_at_most(q, span.high, kg_number(q, divisor - 1)))
        return NULL;
    return wants_remainder ? remainder : quotient;
}

static const kg_linear *division_form(kg_indices *x, const kg_value *value, int depth)
{
    const kg_linear *dividend = find_form(x, kg_arg(value, 0), depth);
    const kg_linear *modulus = find_form(x, kg_arg(value, 1), depth);
    int64_t divisor = (int64_t)power_of_two_divisor(value);
    bool is_remainder =
        value->op == KG_OP_SREM || value->op == KG_OP_UREM || value->op == KG_OP_AND;
    if (modulus->count > 0 || (!divisor && value->op != KG_OP_SREM && value->op != KG_OP_UREM) ||
        !kg_span_is_natural(x->q, kg_linear_span(x, dividend)))
        return NULL;
    const kg_linear *exact = divisor ? divide(x, dividend, divisor, is_remainder) : NULL;
    const kg_quantity *top =
        divisor ? kg_number(x->q, divisor - 1) : kg_shifted(x->q, modulus->constant, -1);
    if (exact || !is_remainder || !kg_at_most(x->q, kg_number(x->q, 0), top))
        return exact;
    kg_variable *remainder =
        add_variable(x, KG_REMAINDER, value, (kg_span){kg_number(x->q, 0), top});
    remainder->dividend = dividend;
    return variable_form(x, remainder);
}

static bool is_trip(const kg_value *value)
{
    return value->op == KG_OP_PARAM && value->imm == 0;
}

static const kg_linear *trip_form(kg_indices *x, const kg_value *value, const kg_value *trip)
{
    kg_variable *variable = add_variable(x, KG_TRIP, value, kg_value_span(&x->spans, trip));
    variable->loop = trip->owner;
    return variable_form(x, variable);
}

/* Whether `value` is limit - 1 - trip, with a limit that the host does not know. */
static bool counts_down(kg_indices *x, const kg_value *value, int depth)
{
    if (value->op != KG_OP_SUB || !is_trip(kg_arg(value, 1)))
        return false;
    const kg_value *last = kg_arg(value, 0), *limit = kg_loop_limit(kg_arg(value, 1)->owner);
    return last->op == KG_OP_ADD && kg_arg(last, 0) == limit && kg_is_int(kg_arg(last, 1), -1) &&
           find_form(x, limit, depth)->count > 0;
}

/* The form that `value` has if nothing wraps. */
static const kg_linear *unwrapped_form(kg_indices *x, const kg_value *value, int depth)
{
    const kg_linear *first = find_form(x, kg_arg(value, 0), depth);
    if (value->args.count == 1)
        return value->op != KG_OP_ZEXT || kg_span_is_natural(x->q, kg_linear_span(x, first)) ? first
                                                                                             : NULL;
    const kg_linear *second = find_form(x, kg_arg(value, 1), depth);
    if (value->op != KG_OP_MUL)
        return kg_linear_sum(x, first, second, kg_number(x->q, value->op == KG_OP_ADD ? 1 : -1));
    const kg_linear *zero = constant_form(x, kg_number(x->q, 0));
    if (first->count == 0)
        return kg_linear_sum(x, zero, second, first->constant);
    return second->count == 0 ? kg_linear_sum(x, zero, first, second->constant) : NULL;
}

static const kg_linear *derive_form(kg_indices *x, const kg_value *value, int depth)
{
    if (is_trip(value))
        return trip_form(x, value, value);
    if (counts_down(x, value, depth))
        return trip_form(x, value, kg_arg(value, 1));
    switch (value->op) {
    case KG_OP_BLOCK_INDEX:
        return variable_form(
            x, add_variable(x, KG_BLOCK_AXIS, value, kg_value_span(&x->spans, value)));
    case KG_OP_ADD:
    case KG_OP_SUB:
    case KG_OP_MUL:
    case KG_OP_SEXT:
    case KG_OP_ZEXT:
    case KG_OP_TRUNC: {
        if (kg_arg(value, 0)->type == KG_BOOL)
            return NULL;
        const kg_linear *form = unwrapped_form(x, value, depth);
        bool is_safe =
            value->flags & KG_NO_WRAP || value->op == KG_OP_SEXT || value->op == KG_OP_ZEXT;
        return form && (is_safe || kg_span_fits(x->q, kg_linear_span(x, form), value->type)) ? form
                                                                                             : NULL;
    }
    case KG_OP_LSHR:
    case KG_OP_ASHR:
    case KG_OP_AND:
    case KG_OP_SDIV:
    case KG_OP_SREM:
    case KG_OP_UREM: return division_form(x, value, depth);
    default: return NULL;
    }
}

static const kg_linear *find_form(kg_indices *x, const kg_value *value, int depth)
{
    const kg_linear *form = kg_map_get(&x->forms, value);
    if (form)
        return form;
    if (kg_is_const(value))
        form = constant_form(x, kg_number(x->q, kg_const_signed(value)));
    else if (depth > 0 && kg_type_is_integer(value->type))
        form = derive_form(x, value, depth - 1);
    if (!form) {
        kg_span span = kg_value_span(&x->spans, value);
        form = span.low == span.high ? constant_form(x, span.low)
                                     : variable_form(x, add_variable(x, KG_OPAQUE, value, span));
    }
    kg_map_set(&x->forms, value, (void *)form);
    return form;
}

const kg_linear *kg_linear_of(kg_indices *indices, const kg_value *value)
{
    while (value->replacement)
        value = value->replacement;
    return find_form(indices, value, DEEPEST);
}
