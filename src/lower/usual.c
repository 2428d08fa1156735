/* Works out the indices of a few threads from the middle of the launch that is being compiled, and
 * keeps the answers on which they agree. The many tests of one index then become one window. */
#include "lower/usual.h"

#include "opt/fold.h"

enum {
    PROBES = 3,
    SHORTEST_ROW = 1024 /* in a shorter row of threads, many warps hold one of its ends */
};

static void set_leaf(kg_map *known, kg_op op, unsigned axis, int64_t number)
{
    kg_module *module = known->module;
    kg_map_set(known, kg_leaf(module, op, KG_I32, axis, NULL), kg_int(module, KG_I32, number));
}

static kg_map launch_facts(const kg_plan *plan)
{
    kg_module *module = plan->module;
    kg_quantities *q = module->quantities;
    kg_map known = {.module = module};
    for (unsigned axis = 0; axis < 3; axis++)
        set_leaf(&known, KG_OP_GRID_SIZE, axis, q->sample.grid[axis]);
    for (size_t i = 0; i < module->scalars.count; i++) {
        kg_type type = kg_dtype_type(module->scalars.items[i].dtype);
        if (module->scalars.items[i].parameter >= 0 && kg_type_is_integer(type))
            kg_map_set(&known, kg_leaf(module, KG_OP_SCALAR, type, i, NULL),
                       kg_int(module, type, kg_launch_fact(q, KG_SCALAR_VALUE, i)->sample));
    }
    for (size_t i = 0; i < plan->scalars.count; i++) {
        const kg_derived_scalar *scalar = &plan->scalars.items[i];
        kg_map_set(&known, scalar->leaf, kg_int(module, scalar->leaf->type, scalar->value->sample));
    }
    return known;
}

/* The probes differ in the parity of their block, and lie at both ends of it. */
static void place_probe(kg_map *known, int64_t probe)
{
    const uint32_t *grid = known->module->quantities->sample.grid, *block = known->module->block;
    for (unsigned axis = 0; axis < 3; axis++) {
        int64_t index = grid[axis] * (probe + 1) / (PROBES + 1);
        set_leaf(known, KG_OP_BLOCK_INDEX, axis, index + (index + probe) % 2 * (grid[axis] > 8));
        if (axis > 0 || (int64_t)grid[0] * block[0] >= SHORTEST_ROW)
            set_leaf(known, KG_OP_THREAD_INDEX, axis, (block[axis] - 1) * probe / (PROBES - 1));
    }
}

static void evaluate(kg_map *known, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        kg_value *args[3] = {0};
        if (!kg_op_is_pure(inst->op))
            continue;
        for (size_t i = 0; i < inst->args.count; i++)
            args[i] = kg_map_value(known, kg_arg(inst, i));
        kg_map_set(known, inst, kg_fold_constants(known->module, inst, args));
    }
}

typedef struct guesser {
    kg_indices *indices;
    kg_map probes[PROBES];
    kg_usual usual;
} guesser;

static kg_value *agreed_answer(const guesser *g, const kg_value *test)
{
    for (int probe = 1; probe < PROBES; probe++)
        if (kg_map_get(&g->probes[probe], test) != kg_map_get(&g->probes[0], test))
            return NULL;
    return kg_map_get(&g->probes[0], test);
}

/* -1 if `index` is natural and below `limit` at every probe, 1 if it is above at each, else 0. */
static int agreed_side(const guesser *g, kg_value *index, kg_value *limit)
{
    int sides = 0;
    for (int probe = 0; probe < PROBES; probe++) {
        int64_t x = kg_const_signed(kg_map_value(&g->probes[probe], index));
        int64_t y = kg_const_signed(kg_map_value(&g->probes[probe], limit));
        sides += (x > y) - (x < y && x >= 0);
    }
    return sides / PROBES;
}

/* Whether the form is what `value` holds even where the kernel does not use it. */
static bool is_plain(kg_indices *x, const kg_value *value)
{
    const kg_linear *form = kg_linear_of(x, value);
    return kg_is_of_the_thread(form) && kg_span_fits(x->q, kg_linear_span(x, form), KG_I32);
}

static kg_window *window_of(guesser *g, kg_value *index)
{
    const kg_linear *form = kg_linear_of(g->indices, index);
    for (size_t i = 0; i < g->usual.windows.count; i++)
        if (kg_same_terms(kg_linear_of(g->indices, g->usual.windows.items[i].index), form))
            return &g->usual.windows.items[i];
    KG_PUSH(g->indices->module->scratch, g->usual.windows,
            (kg_window){index, kg_linear_span(g->indices, form)});
    return &g->usual.windows.items[g->usual.windows.count - 1];
}

static void narrow(guesser *g, kg_value *index, kg_span span)
{
    kg_quantities *q = g->indices->q;
    kg_window *window = window_of(g, index);
    const kg_quantity *apart =
        kg_calculate(q, KG_DIFFERENCE, kg_linear_of(g->indices, window->index)->constant,
                     kg_linear_of(g->indices, index)->constant);
    span = kg_span_sum(q, span, (kg_span){apart, apart});
    window->span.low = kg_calculate(q, KG_LARGER, window->span.low, span.low);
    window->span.high = kg_calculate(q, KG_SMALLER, window->span.high, span.high);
}

/* Between natural numbers, every comparison depends on their order alone. */
static bool add_to_window(guesser *g, const kg_value *test, const kg_value *answer)
{
    kg_indices *x = g->indices;
    kg_quantities *q = x->q;
    if (kg_arg(test, 0)->type != KG_I32)
        return false;
    bool is_flipped = kg_linear_of(x, kg_arg(test, 0))->count == 0;
    kg_value *index = kg_arg(test, is_flipped), *limit = kg_arg(test, !is_flipped);
    const kg_linear *edge = kg_linear_of(x, limit);
    int side = agreed_side(g, index, limit);
    if (side == 0 || edge->count > 0 || !is_plain(x, index) || !is_plain(x, limit) ||
        !kg_at_most(q, kg_number(q, 0), edge->constant))
        return false;
    kg_value *zero = kg_zero(x->module, KG_I32);
    bool holds_at_edge = kg_fold_constants(x->module, test, (kg_value *[]){zero, zero}) == answer;
    const kg_quantity *last = kg_shifted(q, edge->constant, holds_at_edge ? 0 : side);
    narrow(g, index,
           side < 0 ? (kg_span){kg_number(q, 0), last} : (kg_span){last, kg_number(q, INT32_MAX)});
    return true;
}

static void know_derived_scalars(const kg_plan *plan, kg_indices *indices)
{
    for (size_t i = 0; i < plan->scalars.count; i++) {
        kg_span *span = KG_NEW(plan->module->scratch, kg_span);
        span->low = span->high = plan->scalars.items[i].value;
        kg_map_set(&indices->spans, plan->scalars.items[i].leaf, span);
    }
}

kg_usual kg_guess_usual_answers(const kg_plan *plan, kg_indices *indices, const kg_region *region)
{
    guesser g = {indices, .usual.answers = {.module = plan->module}};
    know_derived_scalars(plan, indices);
    for (int probe = 0; probe < PROBES; probe++) {
        g.probes[probe] = launch_facts(plan);
        place_probe(&g.probes[probe], probe);
        evaluate(&g.probes[probe], region);
    }
    /* A test of the arguments alone may go the other way for the whole of the next launch. */
    kg_map uniform = launch_facts(plan);
    evaluate(&uniform, region);
    KG_FOR_EACH (inst, region) {
        kg_value *answer = kg_class(inst) == KG_CLASS_COMPARE ? agreed_answer(&g, inst) : NULL;
        if (!answer || kg_map_get(&uniform, inst))
            continue;
        kg_map_set(&g.usual.answers, inst, answer);
        if (!add_to_window(&g, inst, answer))
            KG_PUSH(plan->module->scratch, g.usual.others, inst);
    }
    return g.usual;
}
