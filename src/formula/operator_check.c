/* A quick test of the user's operator, by running its IR on the host.
 *
 * Samples are positive and below 1, or small integers, or flags, where most operators are defined.
 * A sample that gives no finite result, or needs a function that the host lacks, proves nothing. */
#include "formula/nest.h"
#include "opt/opt.h"

#include <math.h>

enum { TRIALS = 12, MOST_STEPS = 100000 };
static const double tolerance = 1e-3;

typedef struct machine {
    const kg_problem *p;
    uint64_t *bits; /* by value */
    uint64_t random;
    int steps;
    bool is_stuck;
} machine;

static double draw(machine *m)
{
    m->random = m->random * UINT64_C(6364136223846793005) + 1;
    return (double)((m->random >> 40) % 13 + 2) / 16;
}

static uint64_t draw_bits(machine *m, kg_type type, bool is_flag)
{
    bool is_float = kg_type_is_float(type);
    double number = is_flag ? draw(m) > 0.5 : is_float ? draw(m) : 4 * draw(m);
    return is_float ? kg_float_to_bits(type, number) : (uint64_t)number;
}

static uint64_t bits_of(const machine *m, const kg_value *value)
{
    return kg_is_const(value) ? value->imm : m->bits[value->id];
}

static double number_of(const machine *m, const kg_value *value)
{
    uint64_t bits = bits_of(m, value);
    return kg_type_is_float(value->type) ? kg_bits_to_float(value->type, bits)
                                         : (double)kg_bits_to_signed(value->type, bits);
}

static void run_region(machine *m, const kg_region *region);

static void assign(machine *m, const kg_values *to, const kg_values *from, size_t first)
{
    uint64_t *values = KG_NEW_ARRAY(m->p->work, uint64_t, to->count);
    for (size_t i = first; i < to->count; i++)
        values[i] = bits_of(m, from->items[i]);
    for (size_t i = first; i < to->count; i++)
        m->bits[to->items[i]->id] = values[i];
}

static void run_loop(machine *m, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    uint64_t *trip = &m->bits[body->params.items[0]->id];
    bool goes = bits_of(m, kg_arg(loop, 0));
    assign(m, &body->params, &loop->args, 1);
    for (*trip = 0; goes && *trip < bits_of(m, kg_loop_limit(loop)) && !m->is_stuck; ++*trip) {
        m->is_stuck = ++m->steps > MOST_STEPS;
        run_region(m, body);
        goes = bits_of(m, body->yields.items[0]);
        assign(m, &body->params, &body->yields, 1);
    }
    assign(m, &loop->results, &body->params, 0);
}

static void run_value(machine *m, const kg_value *inst)
{
    uint64_t operands[3] = {0}, *result = &m->bits[inst->id];
    size_t count = inst->args.count;
    for (size_t i = 0; i < count && i < KG_LENGTH(operands); i++)
        operands[i] = bits_of(m, kg_arg(inst, i));
    double number = 0;
    if (kg_class(inst) == KG_CLASS_MATH) {
        m->is_stuck |= !kg_evaluate_maths(inst->op, number_of(m, kg_arg(inst, 0)),
                                          number_of(m, kg_arg(inst, count - 1)), &number);
        *result = kg_float_to_bits(inst->type, number);
    } else {
        m->is_stuck |= !count || !kg_evaluate(inst->op, inst->type, kg_arg(inst, count - 1)->type,
                                              operands, result);
    }
}

static void run_region(machine *m, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_IF) {
            const kg_region *arm = inst->regions[!bits_of(m, kg_arg(inst, 0))];
            run_region(m, arm);
            assign(m, &inst->results, &arm->yields, 0);
        } else if (inst->op == KG_OP_LOOP) {
            run_loop(m, inst);
        } else {
            run_value(m, inst);
        }
    }
}

static bool differ(const machine *m, const kg_values *x, const kg_values *y)
{
    bool found = false;
    for (size_t i = 0; i < x->count && i < y->count; i++) {
        double first = number_of(m, x->items[i]), second = number_of(m, y->items[i]);
        if (isnan(first) || isnan(second))
            return false;
        found |= isinf(first) != isinf(second) ||
                 fabs(first - second) > tolerance * (1 + fabs(first) + fabs(second));
    }
    return found;
}

static const char *show(const machine *m, const kg_values *tuple)
{
    kg_text text = {.arena = m->p->work};
    for (size_t i = 0; i < tuple->count; i++)
        kg_text_print(&text, "%s%g", i ? ", " : "", number_of(m, tuple->items[i]));
    return tuple->count > 1 ? kg_format(m->p->work, "(%s)", text.data) : text.data;
}

/* The tuples that one trial compares. */
typedef struct trial {
    kg_values x, y, z, early, late, identity, after, before;
} trial;

static void judge(const machine *m, const trial *t)
{
    const kg_operator *own = &m->p->s->own;
    const char *escape =
        "or add `; unchecked` after the identity if your values are never like these";
    if (differ(m, &t->early, &t->late))
        kg_raise_at(m->p->work, KG_BAD_SOURCE, own->spot,
                    "the operator is not associative: of %s, %s and %s it makes %s from the left "
                    "and %s from the right; correct it, %s",
                    show(m, &t->x), show(m, &t->y), show(m, &t->z), show(m, &t->early),
                    show(m, &t->late), escape);
    const kg_values *changed = differ(m, &t->after, &t->x)    ? &t->after
                               : differ(m, &t->before, &t->x) ? &t->before
                                                              : NULL;
    if (changed)
        kg_raise_at(m->p->work, KG_BAD_SOURCE, own->identity.items[0]->spot,
                    "%s is not the operator's identity: it turns %s into %s; correct it, %s",
                    show(m, &t->identity), show(m, &t->x), show(m, changed), escape);
}

typedef struct unknown {
    kg_value *value;
    bool is_flag;
} unknown;

typedef KG_VECTOR(unknown) unknowns;

static kg_value *add_unknown(kg_writer *w, unknowns *all, kg_kind kind, bool is_flag)
{
    kg_value *value = kg_module_add_scalar(w->module, "sample", kg_kind_dtype(w->p, kind), -1);
    KG_PUSH(w->p->work, *all, (unknown){value, is_flag});
    return value;
}

static trial build_trial(kg_writer *w, unknowns *all)
{
    const kg_problem *p = w->p;
    kg_instance at = kg_instance_at(w, kg_origin(w));
    kg_nodes captured = kg_value_accesses(p, &p->s->own.body);
    for (size_t i = 0; i < captured.count; i++) {
        kg_dtype dtype = p->views[captured.items[i]->which]->layout.dtype;
        kg_kind kind = kg_dtype_is_float(dtype) ? KG_REAL : KG_SIGNED;
        at.memo[captured.items[i]->id] =
            kg_datum_of(kind, add_unknown(w, all, kind, dtype == KG_DTYPE_BOOL));
    }
    trial t = {.identity = kg_build_identity(&at)};
    kg_values *samples[] = {&t.x, &t.y, &t.z};
    for (size_t i = 0; i < KG_LENGTH(samples) * t.identity.count; i++) {
        size_t component = i % t.identity.count;
        kg_value *sample = add_unknown(w, all, p->kinds[component], p->is_flag[component]);
        KG_PUSH(p->work, *samples[i / t.identity.count], sample);
    }
    kg_values front = kg_build_operator(&at, &t.x, &t.y, NULL);
    kg_values back = kg_build_operator(&at, &t.y, &t.z, NULL);
    t.early = kg_build_operator(&at, &front, &t.z, NULL);
    t.late = kg_build_operator(&at, &t.x, &back, NULL);
    t.after = kg_build_operator(&at, &t.identity, &t.x, NULL);
    t.before = kg_build_operator(&at, &t.x, &t.identity, NULL);
    return t;
}

static void set_arguments(const machine *m, const kg_writer *w)
{
    for (size_t i = 0; i < w->scalars.count; i++) {
        const kg_scalar_source *source = &w->job->scalars.items[i];
        const kg_value *leaf = w->scalars.items[i];
        double number = source->kind == KG_FIXED    ? (double)source->value
                        : source->kind == KG_OFFSET ? 0
                                                    : m->p->numbers[source->which];
        m->bits[leaf->id] = kg_type_is_float(leaf->type) ? kg_float_to_bits(leaf->type, number)
                                                         : (uint64_t)(int64_t)number;
    }
}

void kg_check_operator(const kg_problem *p)
{
    kg_writer *w = kg_writer_create(p, "trial", &p->extents, 0);
    unknowns all = {0};
    trial t = build_trial(w, &all);
    machine m = {p, .bits = KG_NEW_ARRAY(p->work, uint64_t, w->module->value_count)};
    set_arguments(&m, w);
    for (int i = 0; i < TRIALS; i++) {
        for (const unknown *u = all.items; u < all.items + all.count; u++)
            m.bits[u->value->id] = draw_bits(&m, u->value->type, u->is_flag);
        m.is_stuck = false;
        run_region(&m, w->b.region);
        if (!m.is_stuck)
            judge(&m, &t);
    }
}
