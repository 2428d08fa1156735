/* Measures a real derivative against the machine's finite differences.
 *
 * One run of the machine gives J t, for a random t. That is what forward mode must give, element by
 * element. Reverse mode gives s J, for a random s, and is held to (s J) t = s (J t). Where that
 * fails, halving t finds an element to name, whose own differences then settle it.
 */
#include "check/judge.h"

enum { DEVIATIONS = 8, SEED_STREAM = 1 << 16 };

/* The narrowest float in the kernel decides. */
static const kg_precision precisions[KG_TYPE_COUNT] = {
    [KG_F16] = {4e-3, 0x1p-14},
    [KG_BF16] = {3e-2, 0x1p-110},
    [KG_F32] = {1e-4, 0x1p-110},
    [KG_F64] = {1e-8, 0x1p-1000},
};

static void narrow(kg_precision *precision, kg_type type)
{
    precision->tolerance = fmax(precision->tolerance, precisions[type].tolerance);
    precision->least = fmax(precision->least, precisions[type].least);
}

static kg_precision find_precision(const kg_examination *e, const kg_machine *machine)
{
    kg_precision precision = precisions[KG_F64];
    for (size_t i = 0; i < machine->registers.count; i++)
        narrow(&precision, machine->registers.items[i]->type);
    for (size_t i = 0; i < e->subjects.count; i++)
        for (size_t j = 0; j < e->subjects.items[i].fields.count; j++)
            narrow(&precision, e->subjects.items[i].fields.items[j].type);
    return precision;
}

static double excess_of(const kg_comparison *c, double got, kg_slope expected, double scale)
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
static size_t sow(const kg_comparison *c, kg_subject *subject)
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
static void blame_steepness(const kg_comparison *c, kg_taint taint, const char *what,
                            kg_float_place place)
{
    const kg_machine *machine = c->machine;
    const kg_cause *cause = taint ? &machine->causes.items[taint - 1] : &machine->first_steep;
    if (cause->inst)
        kg_blame(
            machine, cause,
            kg_format(machine->arena, "the %s of %s", what, kg_float_name(machine->arena, place)));
}

static void judge_tangents(const kg_comparison *c, kg_subject *subject, kg_outcome *worst)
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
            continue;                     /* too large for a half, along this direction */
        if (!isfinite(got) && excess > 1) /* an overflow on the way, which doubles came back from */
            blame_steepness(c, 0, "tangent", (kg_float_place){subject, i});
        if (excess > worst->excess)
            *worst = (kg_outcome){{subject, i}, got, expected.value, excess};
    }
}

static kg_outcome judge_forward(const kg_comparison *c)
{
    kg_outcome worst = {.excess = -1};
    for (size_t i = 0; i < c->examination->subjects.count; i++)
        if (c->examination->subjects.items[i].is_output)
            judge_tangents(c, &c->examination->subjects.items[i], &worst);
    return worst;
}

/* ---- Reverse mode ---- */

/* Along the subjects' tangents, which `machine` has followed. */
static kg_outcome judge_direction(const kg_comparison *c, const kg_machine *machine)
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
                return (kg_outcome){{subject, j}, gradient, NAN, INFINITY};
            add_term(&got, weight, (kg_slope){gradient, 0});
        }
    }
    return (kg_outcome){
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

static kg_outcome judge_range(const kg_comparison *c, size_t first, size_t end)
{
    kg_float_place place = aim(c->examination, first, end);
    kg_outcome found = judge_direction(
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

kg_outcome kg_find_culprit(const kg_comparison *c, kg_outcome whole)
{
    size_t first = 0, end = count_inputs(c->examination);
    kg_outcome found = end == 1 ? judge_range(c, 0, 1) : whole;
    while (end - first > 1) {
        size_t middle = first + (end - first) / 2;
        kg_outcome low = judge_range(c, first, middle), high = judge_range(c, middle, end);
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
static size_t find_farthest(const kg_comparison *c, uint8_t *const *ours)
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
static kg_outcome judge_against_ours(const kg_comparison *c)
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
        return (kg_outcome){0};
    }
    kg_require(e, status);
    size_t farthest = find_farthest(c, ours);
    return farthest == SIZE_MAX ? (kg_outcome){0} : judge_range(c, farthest, farthest + 1);
}

static kg_outcome judge_reverse(const kg_comparison *c)
{
    kg_outcome whole = judge_direction(c, c->machine);
    if (!isfinite(whole.got) && whole.place.subject) {
        blame_steepness(c, 0, "gradient", whole.place);
    } else if (c->examination->own_derivatives) {
        kg_outcome farthest = judge_against_ours(c);
        return farthest.excess > 1 ? farthest : whole;
    }
    return whole;
}

/* ---- Both ---- */

kg_comparison kg_start_comparison(kg_examination *e, const kg_machine *machine)
{
    kg_comparison c = {e, machine, kg_arena_scratch(machine->arena), find_precision(e, machine), 0};
    for (size_t i = 0; i < e->subjects.count; i++)
        c.seeded += e->subjects.items[i].is_output ? sow(&c, &e->subjects.items[i]) : 0;
    return c;
}

kg_outcome kg_judge(const kg_comparison *c, bool is_forward)
{
    return is_forward ? judge_forward(c) : judge_reverse(c);
}
