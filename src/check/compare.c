/* Compares the real derivatives with the machine's finite differences.
 *
 * One run of the machine gives J t, for a random t. That is what forward mode must give, element by
 * element. Reverse mode gives s J, for a random s, and is held to (s J) t = s (J t). Where that
 * fails, halving t finds an element to name, whose own differences then settle it.
 *
 * A device rounds differently, and so may take the other side of a kink. Before a disagreement is
 * an error, the derivative is therefore tried again with the machine's own roundings.
 */
#include "check/examination.h"

enum { DEVIATIONS = 8, SEED_STREAM = 1 << 16 };

/* By the narrowest float in the kernel: the relative error allowed, and the size below which that
 * is absolute, since subnormals are coarse or flushed. */
static const struct precision {
    double tolerance, least;
} precisions[KG_TYPE_COUNT] = {
    [KG_F16] = {4e-3, 0x1p-14},
    [KG_BF16] = {3e-2, 0x1p-110},
    [KG_F32] = {1e-4, 0x1p-110},
    [KG_F64] = {1e-8, 0x1p-1000},
};

typedef struct comparison {
    kg_examination *examination;
    const kg_machine *machine;
    kg_arena *spare; /* for further machines */
    struct precision precision;
} comparison;

/* How a derivative has done. */
typedef struct verdict {
    kg_float_place place; /* no subject: along the whole direction */
    double got, expected;
    double excess; /* the error, in units of what is allowed */
} verdict;

static void narrow(struct precision *precision, kg_type type)
{
    precision->tolerance = fmax(precision->tolerance, precisions[type].tolerance);
    precision->least = fmax(precision->least, precisions[type].least);
}

static struct precision find_precision(const kg_examination *e, const kg_machine *machine)
{
    struct precision precision = precisions[KG_F64];
    for (size_t i = 0; i < machine->registers.count; i++)
        narrow(&precision, machine->registers.items[i]->type);
    for (size_t i = 0; i < e->subjects.count; i++)
        for (size_t j = 0; j < e->subjects.items[i].fields.count; j++)
            narrow(&precision, e->subjects.items[i].fields.items[j].type);
    return precision;
}

static double excess_of(const comparison *c, double got, kg_slope expected, double scale)
{
    double allowed = c->precision.tolerance * (fabs(expected.value) + scale + c->precision.least) +
                     DEVIATIONS * sqrt(expected.variance);
    return isfinite(got) ? fabs(got - expected.value) / allowed : INFINITY;
}

/* ---- What the machine expects ---- */

/* False for a result that is not finite, and for one that other blocks than the sampled may write.
 */
static inline bool is_settled(const kg_examination *e, const kg_bank *bank, kg_float_field field)
{
    if (!bank->last_access || !isfinite(kg_read_float(bank->bytes, field)))
        return false;
    return e->examined_blocks == e->block_count ||
           bank->last_access[field.offset >> bank->cell_shift] == KG_WRITE;
}

static const kg_bank *bank_of(const kg_machine *machine, const kg_subject *subject)
{
    return &machine->banks[subject->buffer->id];
}

/* Seeds each result that has a finite slope. Returns how many there are. */
static size_t sow(const comparison *c, kg_subject *subject)
{
    const kg_bank *bank = bank_of(c->machine, subject);
    size_t count = 0;
    for (size_t i = 0; i < subject->float_count; i++) {
        kg_float_field field = kg_field_at(subject, i);
        if (!is_settled(c->examination, bank, field))
            continue;
        kg_slope slope = kg_bank_slope(bank, field.offset, field.type);
        if (isfinite(slope.value) && isfinite(slope.variance)) {
            kg_write_float(subject->seed, field,
                           kg_random_weight(SEED_STREAM + subject->parameter, i));
            count++;
        }
    }
    return count;
}

/* A sum, with the sum of the squares of its terms. */
typedef struct total {
    kg_slope sum;
    double squares;
    size_t count;
} total;

static inline void add_term(total *to, double weight, kg_slope term)
{
    double value = weight * term.value;
    to->sum.value += value;
    to->sum.variance += weight * weight * term.variance;
    to->squares += value * value;
    to->count++;
}

static void add_seeded_slopes(total *to, const kg_machine *machine, const kg_subject *subject)
{
    for (size_t i = 0; subject->is_output && i < subject->float_count; i++) {
        kg_float_field field = kg_field_at(subject, i);
        double seed = kg_read_float(subject->seed, field);
        if (seed != 0)
            add_term(to, seed, kg_bank_slope(bank_of(machine, subject), field.offset, field.type));
    }
}

/* ---- Forward mode ---- */

/* Faults at the cause, if there is one, of a derivative that is not finite. */
static void blame_steepness(const comparison *c, kg_taint taint, const char *what,
                            kg_float_place place)
{
    const kg_machine *machine = c->machine;
    const kg_cause *cause = taint ? &machine->causes.items[taint - 1] : &machine->first_steep;
    if (cause->inst)
        kg_blame(
            machine, cause,
            kg_format(machine->arena, "the %s of %s", what, kg_float_name(machine->arena, place)));
}

static void judge_tangents(const comparison *c, kg_subject *subject, verdict *worst)
{
    const kg_bank *bank = bank_of(c->machine, subject);
    total all = {0};
    add_seeded_slopes(&all, c->machine, subject);
    double typical = all.count ? sqrt(all.squares / (double)all.count) : 0;
    for (size_t i = 0; i < subject->float_count; i++) {
        kg_float_field field = kg_field_at(subject, i);
        double got = kg_read_float(subject->final_tangent, field);
        if (!isfinite(got) && bank->taints && is_settled(c->examination, bank, field) &&
            bank->taints[field.offset >> bank->cell_shift])
            blame_steepness(c, bank->taints[field.offset >> bank->cell_shift], "tangent",
                            (kg_float_place){subject, i});
        if (kg_read_float(subject->seed, field) == 0)
            continue;
        kg_slope expected = kg_bank_slope(bank, field.offset, field.type);
        double excess = excess_of(c, got, expected, typical);
        if (isinf(got) && isinf(kg_number_of(field.type, kg_bits_of(field.type, expected.value))))
            continue; /* too large for a half, along this direction */
        if (excess > worst->excess)
            *worst = (verdict){{subject, i}, got, expected.value, excess};
    }
}

static verdict judge_forward(const comparison *c)
{
    verdict worst = {.excess = -1};
    for (size_t i = 0; i < c->examination->subjects.count; i++)
        if (c->examination->subjects.items[i].is_output)
            judge_tangents(c, &c->examination->subjects.items[i], &worst);
    return worst;
}

/* ---- Reverse mode ---- */

/* Along the subjects' tangents, which `machine` has followed. */
static verdict judge_direction(const comparison *c, const kg_machine *machine)
{
    total expected = {0}, got = {0};
    for (size_t i = 0; i < c->examination->subjects.count; i++) {
        kg_subject *subject = &c->examination->subjects.items[i];
        add_seeded_slopes(&expected, machine, subject);
        for (size_t j = 0; subject->is_input && j < subject->float_count; j++) {
            kg_float_field field = kg_field_at(subject, j);
            double weight = kg_read_float(subject->tangent, field);
            double gradient = kg_read_float(subject->gradient, field);
            if (!isfinite(gradient))
                return (verdict){{subject, j}, gradient, NAN, INFINITY};
            add_term(&got, weight, (kg_slope){gradient, 0});
        }
    }
    return (verdict){
        .got = got.sum.value,
        .expected = expected.sum.value,
        .excess = excess_of(c, got.sum.value, expected.sum, sqrt(expected.squares + got.squares))};
}

/* Makes the tangents zero, apart from those numbered `first` to `end` - 1 through all inputs.
 * Returns the place of the first. */
static kg_float_place aim(const kg_examination *e, size_t first, size_t end)
{
    kg_float_place place = {0};
    for (size_t i = 0, number = 0; i < e->subjects.count; i++) {
        kg_subject *subject = &e->subjects.items[i];
        for (size_t j = 0; subject->is_input && j < subject->float_count; j++, number++) {
            double weight = end - first == 1 ? 1 : kg_random_weight(subject->parameter, j);
            kg_write_float(subject->tangent, kg_field_at(subject, j),
                           number >= first && number < end ? weight : 0);
            place = number == first ? (kg_float_place){subject, j} : place;
        }
    }
    return place;
}

static verdict judge_range(const comparison *c, size_t first, size_t end)
{
    kg_float_place place = aim(c->examination, first, end);
    verdict found = judge_direction(
        c, kg_run_machine(c->examination, c->spare, c->machine->job.function, KG_DIFFERING));
    kg_arena_clear(c->spare);
    aim(c->examination, 0, SIZE_MAX);
    if (end - first == 1)
        found.place = place;
    return found;
}

static size_t count_inputs(const kg_examination *e)
{
    size_t count = 0;
    for (size_t i = 0; i < e->subjects.count; i++)
        count += e->subjects.items[i].is_input ? e->subjects.items[i].float_count : 0;
    return count;
}

/* Keeps `whole` if no single element is clearly wrong. */
static verdict find_culprit(const comparison *c, verdict whole)
{
    size_t first = 0, end = count_inputs(c->examination);
    verdict found = end == 1 ? judge_range(c, 0, 1) : whole;
    while (end - first > 1) {
        size_t middle = first + (end - first) / 2;
        verdict low = judge_range(c, first, middle), high = judge_range(c, middle, end);
        bool is_high = high.excess > low.excess;
        found = is_high ? high : low;
        *(is_high ? &first : &end) = middle;
    }
    return found.excess > 1 ? found : whole;
}

static void swap_gradients(const kg_examination *e, uint8_t **others)
{
    for (size_t i = 0; i < e->subjects.count; i++) {
        uint8_t *own = e->subjects.items[i].gradient;
        e->subjects.items[i].gradient = others[i];
        others[i] = own;
    }
}

static double typical_size(const kg_subject *subject, const uint8_t *array)
{
    double squares = 0;
    for (size_t i = 0; i < subject->float_count; i++) {
        double number = kg_read_float(array, kg_field_at(subject, i));
        squares += isfinite(number) ? number * number : 0;
    }
    return sqrt(squares / (double)subject->float_count);
}

/* The number of the input at which the user's gradient is farthest from `ours`, or SIZE_MAX if it
 * is close everywhere. */
static size_t find_farthest(const comparison *c, uint8_t *const *ours)
{
    size_t farthest = SIZE_MAX;
    double worst = 1;
    for (size_t i = 0, number = 0; i < c->examination->subjects.count; i++) {
        const kg_subject *subject = &c->examination->subjects.items[i];
        double typical = subject->is_input ? typical_size(subject, ours[i]) : 0;
        for (size_t j = 0; subject->is_input && j < subject->float_count; j++, number++) {
            kg_float_field field = kg_field_at(subject, j);
            double excess = excess_of(c, kg_read_float(subject->gradient, field),
                                      (kg_slope){kg_read_float(ours[i], field), 0}, typical);
            farthest = excess > worst ? number : farthest;
            worst = excess > worst ? excess : worst;
        }
    }
    return farthest;
}

/* Element by element, which finds a single wrong one among millions. */
static verdict judge_against_ours(const comparison *c)
{
    kg_examination *e = c->examination;
    uint8_t **ours = KG_NEW_ARRAY(e->arena, uint8_t *, e->subjects.count);
    for (size_t i = 0; i < e->subjects.count; i++)
        ours[i] = KG_NEW_ARRAY(e->arena, uint8_t, e->subjects.items[i].size);
    swap_gradients(e, ours);
    kg_status status = kg_try_derivative(e, KG_WITHOUT_RULES, false);
    swap_gradients(e, ours);
    if (status == KG_UNSUPPORTED) {
        kg_excuse(e, "the gradient is not compared with kerngrad's own");
        return (verdict){0};
    }
    kg_require(e, status);
    size_t farthest = find_farthest(c, ours);
    return farthest == SIZE_MAX ? (verdict){0} : judge_range(c, farthest, farthest + 1);
}

static verdict judge_reverse(const comparison *c)
{
    verdict whole = judge_direction(c, c->machine);
    if (!isfinite(whole.got) && whole.place.subject) {
        blame_steepness(c, 0, "gradient", whole.place);
    } else if (c->examination->own_derivatives) {
        verdict farthest = judge_against_ours(c);
        return farthest.excess > 1 ? farthest : whole;
    }
    return whole;
}

/* ---- Both ---- */

static const char *describe(kg_arena *arena, verdict v, bool is_forward)
{
    if (!v.place.subject)
        return kg_format(arena, "%.7g along a random direction, and finite differences give %.7g",
                         v.got, v.expected);
    const char *own = kg_format(arena, "%.7g for the %s of %s", v.got,
                                is_forward ? "tangent" : "gradient", kg_float_name(arena, v.place));
    return isnan(v.expected)
               ? own
               : kg_format(arena, "%s, and finite differences give %.7g", own, v.expected);
}

static _Noreturn void refuse(const comparison *c, verdict v, bool is_forward)
{
    const kg_examination *e = c->examination;
    const char *mode = is_forward ? "jvp" : "grad";
    if (!v.place.subject)
        v = find_culprit(c, v);
    const kg_function *kernel = c->machine->job.function;
    if (e->own_derivatives && !(is_forward && e->module->backward))
        kg_raise(e->arena, KG_KERNEL_FAULT, e->own_position,
                 "with %s, %s gives %s; correct it, unless it is meant to differ",
                 e->own_derivatives, mode, describe(e->arena, v, is_forward));
    kg_raise(e->arena, KG_KERNEL_FAULT, kernel->position,
             "in `%s`, %s gives %s; unless the derivative overflows, this is a fault in kerngrad: "
             "try --disable all, and please report it",
             kernel->name, mode, describe(e->arena, v, is_forward));
}

static verdict judge(const comparison *c, bool is_forward)
{
    return is_forward ? judge_forward(c) : judge_reverse(c);
}

static void settle_disagreement(const comparison *c, verdict first, bool is_forward)
{
    kg_examination *e = c->examination;
    const char *mode = is_forward ? "jvp" : "grad";
    kg_require(e, kg_try_derivative(e, KG_BIT_FOR_BIT, is_forward));
    verdict second = judge(c, is_forward);
    if (kg_kernel_check_repeatable(e->launch->kernel, NULL) != KG_OK && !e->own_derivatives &&
        isfinite(second.got))
        kg_text_print(&e->remarks.report, "%s %s\n", mode,
                      second.excess > 1
                          ? "is not compared: the results depend on the order of atomics"
                          : "agrees with finite differences for one order of atomics");
    else if (second.excess > 1)
        refuse(c, second, is_forward);
    else
        kg_remark_warning(&e->remarks, KG_NOWHERE,
                          "%s on %s gives %s; the two agree on cpu without fused or approximate "
                          "arithmetic, so look for a comparison that rounding decides",
                          mode, kg_device_name(e->launch->device),
                          describe(e->arena, first, is_forward));
}

static void compare_mode(const comparison *c, bool is_forward)
{
    kg_examination *e = c->examination;
    const char *mode = is_forward ? "jvp" : "grad";
    kg_status status = kg_try_derivative(e, KG_AS_LAUNCHED, is_forward);
    if (status == KG_UNSUPPORTED && e->own_derivatives) {
        kg_excuse(e, kg_format(e->arena, "%s is not compared", mode));
        return;
    }
    kg_require(e, status);
    verdict found = judge(c, is_forward);
    if (found.excess > 1)
        settle_disagreement(c, found, is_forward);
    else if (found.excess >= 0)
        kg_text_print(&e->remarks.report, "%s on %s agrees: %sit gives %s\n", mode,
                      kg_device_name(e->launch->device), is_forward ? "at worst " : "",
                      describe(e->arena, found, is_forward));
}

void kg_compare_derivatives(kg_examination *e, const kg_machine *machine)
{
    comparison c = {e, machine, kg_arena_scratch(machine->arena), find_precision(e, machine)};
    size_t seeded = 0;
    for (size_t i = 0; i < e->subjects.count; i++)
        seeded += e->subjects.items[i].is_output ? sow(&c, &e->subjects.items[i]) : 0;
    compare_mode(&c, true);
    if (e->module->backward) {
        kg_watch_backward(e, c.spare, machine);
        kg_arena_clear(c.spare);
    }
    if (seeded)
        compare_mode(&c, false);
    else
        kg_text_print(&e->remarks.report, "no derivative is compared: no result is finite, or "
                                          "known from the sampled blocks alone\n");
}
