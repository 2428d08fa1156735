/* Lets each thread do the work of the same thread in several neighbouring blocks.
 *
 * A short kernel waits for memory with a load or two in flight, and then makes way for the next
 * block. Here its branches become predicates, and the copies' loads all go before their arithmetic.
 * Blocks run in no set order, so only the order within a copy has to be kept.
 *
 *     if (in every copy the tests of indices have their usual answers)
 *         the loads of all copies, then the rest of all copies
 *     else
 *         the kernel as it was, for one copy after another
 */
#include "lower/coarsen.h"

#include "analysis/effects.h"
#include "ir/builder.h"
#include "lower/usual.h"

#include <limits.h>

enum {
    MOST_COPIES = 4,
    MOST_LOADS = 48,         /* of all copies together, since each holds a register */
    MOST_INSTRUCTIONS = 800, /* likewise */
    LEAST_BRANCHES = 4,      /* with loads, for one copy to be worth rearranging */
    LEAST_WAVES = 2,         /* how often the smaller grid must still fill the chip */
    LEAST_GROUPS = 8,        /* along an axis, so that a ragged last group matters little */
    LAST_STAGE = INT_MAX
};

/* An instruction of the kernel without branches. Loads run in odd stages, and what they need in the
 * even stages between. */
typedef struct item {
    kg_value *inst;
    kg_value *predicate; /* of an access */
    int stage;
    bool is_early; /* a load that can go first, or what one needs */
} item;

typedef struct coarsener {
    kg_module *module;
    kg_plan *plan;
    KG_VECTOR(item *) items;
    kg_map item_of;
    bool *is_written; /* by buffer id: by an item so far */
    int stage_count;
    kg_usual usual; /* the answers that the first path takes for granted */
    unsigned axis, copies;
    kg_value *blocks; /* the user's, along the axis */
} coarsener;

static bool is_obstacle(const kg_value *inst)
{
    if (kg_class(inst) != KG_CLASS_MEMORY)
        return !kg_op_is_pure(inst->op) && inst->op != KG_OP_IF;
    return inst->flags & KG_VOLATILE || inst->op == KG_OP_COMPARE_SWAP ||
           (inst->buffer->space != KG_GLOBAL && inst->buffer->space != KG_CONSTANT);
}

static bool has_own_shape(const kg_step *step)
{
    return step->grid[0] || step->loops_over_blocks || step->tape || step->log ||
           (step->replays && step->replays->log);
}

static unsigned choose_copies(const kg_function *function, const kg_target *target)
{
    kg_quantities *q = function->module->quantities;
    size_t loads = 0, size = kg_region_size(function->body);
    KG_WALK (inst, function->body)
        loads += inst->op == KG_OP_LOAD;
    int64_t resident = (int64_t)target->processors *
                       (target->processor_threads / kg_module_block_threads(function->module));
    unsigned copies = loads ? MOST_COPIES : 1;
    while (copies > 1 && (copies * loads > MOST_LOADS || copies * size > MOST_INSTRUCTIONS))
        copies /= 2;
    while (copies > 1 && !kg_likely_at_most(q, kg_number(q, resident * LEAST_WAVES * copies),
                                            kg_grid_block_count(q)))
        copies /= 2;
    return copies;
}

/* Whether the loads wait for each other, branch after branch. */
static bool has_scattered_loads(const kg_region *body)
{
    size_t branches = 0;
    const kg_region *last = NULL;
    KG_WALK (inst, body) {
        if (inst->op == KG_OP_LOAD && inst->parent != last) {
            last = inst->parent;
            branches++;
        }
    }
    return branches >= LEAST_BRANCHES && kg_region_size(body) <= (size_t)2 * MOST_INSTRUCTIONS;
}

/* The last long axis: the copies then share the tests of the others. */
static unsigned choose_axis(kg_quantities *q, unsigned copies)
{
    unsigned axis = 2;
    while (axis > 0 && !kg_likely_at_most(q, kg_number(q, (int64_t)LEAST_GROUPS * copies),
                                          kg_launch_fact(q, KG_GRID_BLOCKS, axis)))
        axis--;
    return axis;
}

/* ---- Removing the branches ---- */

/* The first stage that may use `value`, if that is later than `stage`. */
static int stage_after(const coarsener *c, const kg_value *value, int stage)
{
    const item *source = kg_map_get(&c->item_of, value);
    int ready = !source ? 0 : source->stage == LAST_STAGE ? LAST_STAGE : (source->stage + 1) & ~1;
    return ready > stage ? ready : stage;
}

static kg_value *add_item(coarsener *c, kg_value *inst, kg_value *predicate)
{
    int stage = predicate ? stage_after(c, predicate, 0) | 1 : 0;
    for (size_t i = 0; i < inst->args.count; i++)
        stage = stage_after(c, kg_arg(inst, i), stage) | (predicate != NULL);
    if (predicate && (c->is_written[inst->buffer->id] |= kg_writes_memory(inst)))
        stage = LAST_STAGE;
    if (stage != LAST_STAGE && stage >= c->stage_count)
        c->stage_count = stage + 1;
    item *added = KG_NEW(c->module->scratch, item);
    *added = (item){inst, predicate, stage, predicate && stage != LAST_STAGE};
    KG_PUSH(c->module->scratch, c->items, added);
    kg_map_set(&c->item_of, inst, added);
    return inst;
}

static void flatten(coarsener *c, kg_builder *b, const kg_region *region, kg_value *predicate,
                    kg_map *map);

static void flatten_branch(coarsener *c, kg_builder *b, const kg_value *branch, kg_value *predicate,
                           kg_map *map)
{
    kg_value *condition = kg_map_value(map, kg_arg(branch, 0));
    for (int arm = 0; arm < 2; arm++) {
        kg_value *taken = arm ? add_item(c, kg_build_not(b, condition), NULL) : condition;
        flatten(c, b, branch->regions[arm],
                add_item(c, kg_build2(b, KG_OP_AND, predicate, taken), NULL), map);
    }
    for (size_t i = 0; i < branch->results.count; i++) {
        kg_value *chosen =
            kg_build_select(b, condition, kg_map_value(map, branch->regions[0]->yields.items[i]),
                            kg_map_value(map, branch->regions[1]->yields.items[i]));
        chosen->name = branch->results.items[i]->name;
        kg_map_set(map, branch->results.items[i], add_item(c, chosen, NULL));
    }
}

static void flatten(coarsener *c, kg_builder *b, const kg_region *region, kg_value *predicate,
                    kg_map *map)
{
    KG_FOR_EACH (inst, region) {
        b->position = inst->position;
        if (inst->op == KG_OP_IF) {
            flatten_branch(c, b, inst, predicate, map);
            continue;
        }
        kg_value *copy = kg_clone(b, inst, map);
        bool is_access = kg_class(inst) == KG_CLASS_MEMORY;
        if (!is_access && !kg_can_speculate(inst)) {
            kg_value *divisor =
                kg_build_select(b, predicate, kg_arg(copy, 1), kg_int(c->module, copy->type, 1));
            copy->args.items[1] = add_item(c, divisor, NULL);
        }
        add_item(c, copy, is_access ? predicate : NULL);
    }
}

static void mark_early(const coarsener *c, const kg_value *value)
{
    item *source = value ? kg_map_get(&c->item_of, value) : NULL;
    if (source)
        source->is_early = true;
}

static void mark_what_loads_need(const coarsener *c)
{
    for (size_t i = c->items.count; i-- > 0;) {
        const item *user = c->items.items[i];
        if (!user->is_early)
            continue;
        mark_early(c, user->predicate);
        for (size_t j = 0; j < user->inst->args.count; j++)
            mark_early(c, kg_arg(user->inst, j));
    }
}

/* ---- The copies ---- */

static kg_value *block_leaf(const coarsener *c, kg_op op)
{
    return kg_leaf(c->module, op, KG_I32, c->axis, NULL);
}

/* Starts `map` for copy `number`, and returns whether the user's grid has that block. */
static kg_value *start_copy(const coarsener *c, kg_builder *b, kg_value *number, kg_map *map)
{
    kg_value *own = block_leaf(c, KG_OP_BLOCK_INDEX);
    kg_value *block = kg_build2(b, KG_OP_ADD, kg_build2_int(b, KG_OP_MUL, own, c->copies), number);
    block->name = "block";
    *map = (kg_map){.module = c->module};
    kg_map_set(map, own, block);
    kg_map_set(map, block_leaf(c, KG_OP_GRID_SIZE), c->blocks);
    return kg_build2(b, KG_OP_ULT, block, c->blocks);
}

/* An empty window, whose ends may not fit an i32, has no width. */
static kg_value *build_is_within(const coarsener *c, kg_builder *b, kg_value *index, kg_span span)
{
    kg_quantities *q = c->module->quantities;
    const kg_quantity *width =
        kg_shifted(q, kg_calculate(q, KG_DIFFERENCE, span.high, span.low), 1);
    width = kg_calculate(q, KG_LARGER, width, kg_number(q, 0));
    kg_value *first = kg_plan_add_scalar(c->plan, "first_usual", KG_DTYPE_INT32, span.low);
    return kg_build2(b, KG_OP_ULT, kg_build2(b, KG_OP_SUB, index, first),
                     kg_plan_add_scalar(c->plan, "usual_count", KG_DTYPE_INT32, width));
}

static kg_value *build_copy_is_usual(const coarsener *c, kg_builder *b, unsigned copy)
{
    kg_map map;
    start_copy(c, b, kg_int(c->module, KG_I32, copy), &map);
    for (size_t i = 0; i < c->items.count; i++)
        if (c->items.items[i]->stage == 0)
            kg_clone(b, c->items.items[i]->inst, &map);
    kg_value *all = kg_int(c->module, KG_BOOL, 1);
    for (size_t i = 0; i < c->usual.others.count; i++) {
        kg_value *test = c->usual.others.items[i], *value = kg_map_value(&map, test);
        bool holds = kg_map_value(&c->usual.answers, test)->imm;
        all = kg_build2(b, KG_OP_AND, all, holds ? value : kg_build_not(b, value));
    }
    /* A linear index of the other copies lies between those of the first and the last. */
    for (size_t i = 0; i < c->usual.windows.count && (copy == 0 || copy + 1 == c->copies); i++) {
        const kg_window *window = &c->usual.windows.items[i];
        all = kg_build2(b, KG_OP_AND, all,
                        build_is_within(c, b, kg_map_value(&map, window->index), window->span));
    }
    return all;
}

static kg_value *build_is_usual(const coarsener *c, kg_builder *b)
{
    kg_map map;
    kg_value *last = kg_int(c->module, KG_I32, c->copies - 1), *all = kg_int(c->module, KG_BOOL, 1);
    kg_builder inside = kg_build_when(b, start_copy(c, b, last, &map));
    for (unsigned copy = 0; copy < c->copies; copy++)
        all = kg_build2(&inside, KG_OP_AND, all, build_copy_is_usual(c, &inside, copy));
    return kg_if_add_result(c->module, inside.region->owner, all, kg_zero(c->module, KG_BOOL));
}

static void emit_item(const coarsener *c, kg_builder *b, const item *it, kg_map *map)
{
    b->position = it->inst->position;
    if (kg_map_get(&c->usual.answers, it->inst)) {
        kg_map_set(map, it->inst, kg_map_get(&c->usual.answers, it->inst));
    } else if (!it->predicate) {
        kg_clone(b, it->inst, map);
    } else {
        kg_builder inside = kg_build_when(b, kg_map_value(map, it->predicate));
        kg_value *access = kg_clone(&inside, it->inst, map);
        if (access->type != KG_VOID)
            kg_map_set(map, it->inst,
                       kg_export(c->module, access, kg_zero(c->module, access->type)));
    }
}

static void emit_together(const coarsener *c, kg_builder *b)
{
    kg_map maps[MOST_COPIES];
    for (unsigned copy = 0; copy < c->copies; copy++)
        start_copy(c, b, kg_int(c->module, KG_I32, copy), &maps[copy]);
    for (int stage = 0; stage <= c->stage_count; stage++) {
        for (size_t i = 0; i < c->items.count; i++) {
            const item *it = c->items.items[i];
            if (stage == (it->is_early ? it->stage : c->stage_count))
                for (unsigned copy = 0; copy < c->copies; copy++)
                    emit_item(c, b, it, &maps[copy]);
        }
    }
}

static void emit_in_turn(const coarsener *c, kg_builder *b, const kg_region *kernel)
{
    kg_value *loop = kg_build_loop(b, NULL, kg_int(c->module, KG_I32, c->copies));
    kg_builder body = kg_builder_inside(b, loop->regions[0]);
    kg_map map;
    kg_builder inside = kg_build_when(&body, start_copy(c, &body, kg_loop_trip(loop), &map));
    kg_clone_region(&inside, kernel, &map);
}

static void shrink_grid(coarsener *c, kg_step *step)
{
    kg_quantities *q = c->module->quantities;
    for (unsigned axis = 0; axis < 3; axis++)
        step->grid[axis] = kg_launch_fact(q, KG_GRID_BLOCKS, axis);
    const kg_quantity **blocks = &step->grid[c->axis];
    c->blocks = kg_plan_add_scalar(c->plan, "blocks", KG_DTYPE_INT32, *blocks);
    *blocks = kg_calculate(q, KG_QUOTIENT, kg_shifted(q, *blocks, c->copies - 1),
                           kg_number(q, c->copies));
}

bool kg_coarsen(kg_plan *plan, kg_step *step, const kg_target *target)
{
    kg_module *module = plan->module;
    kg_region *body = step->function->body, kernel = {0}, flat = {0};
    if (has_own_shape(step) || kg_region_holds(body, is_obstacle))
        return false;
    coarsener c = {module, plan, .item_of = {.module = module},
                   .is_written = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count),
                   .copies = choose_copies(step->function, target)};
    if (c.copies == 1 && !has_scattered_loads(body))
        return false;
    c.axis = choose_axis(module->quantities, c.copies);

    kg_indices *indices = kg_analyse_indices(step->function);
    kg_splice(&kernel, NULL, body);
    kg_builder b = {module, &flat, NULL, step->function->position};
    flatten(&c, &b, &kernel, kg_int(module, KG_BOOL, 1), &(kg_map){.module = module});
    mark_what_loads_need(&c);
    c.usual = kg_guess_usual_answers(plan, indices, &flat);
    shrink_grid(&c, step); /* only now, since the guesses are about the user's grid */

    b = (kg_builder){module, body, NULL, step->function->position};
    kg_value *branch = kg_build_if(&b, build_is_usual(&c, &b));
    kg_builder together = kg_builder_inside(&b, branch->regions[0]);
    kg_builder in_turn = kg_builder_inside(&b, branch->regions[1]);
    emit_together(&c, &together);
    emit_in_turn(&c, &in_turn, &kernel);
    return true;
}
