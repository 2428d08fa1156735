/* Identities of `if` and `loop`: results that do not depend on the path, arms too small to branch
 * around, and loops that never repeat. */
#include "opt/fold.h"

enum { LARGEST_SPECULATED_ARM = 6, WIDEST_GAP = 16 };

static void keep_entries(kg_values *values, const bool *keep, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < values->count; i++)
        if (i >= count || keep[i])
            values->items[kept++] = values->items[i];
    values->count = kept;
}

static void renumber(kg_values *projections)
{
    for (size_t i = 0; i < projections->count; i++)
        projections->items[i]->imm = i;
}

void kg_drop_results(kg_value *control, const bool *keep)
{
    size_t count = control->results.count;
    if (control->op == KG_OP_LOOP)
        keep_entries(&control->args, keep, count);
    KG_FOR_EACH_REGION (inner, control) {
        keep_entries(&inner->params, keep, count);
        keep_entries(&inner->yields, keep, count);
        renumber(&inner->params);
    }
    keep_entries(&control->results, keep, count);
    renumber(&control->results);
}

void kg_inline_arm(kg_value *branch, int arm)
{
    kg_region *region = branch->regions[arm];
    kg_splice(branch->parent, branch, region);
    for (size_t i = 0; i < branch->results.count; i++)
        kg_replace(branch->results.items[i], region->yields.items[i]);
    kg_remove(branch);
}

static bool is_cheap_arm(const kg_region *arm)
{
    int size = 0;
    KG_FOR_EACH (inst, arm)
        if (++size > LARGEST_SPECULATED_ARM || !kg_can_speculate(inst) ||
            kg_class(inst) == KG_CLASS_MATH || inst->op == KG_OP_FDIV)
            return false;
    return true;
}

/* Appends the arms of `second` to those of `first`, which has the same condition. */
static void merge_branches(kg_module *module, kg_value *first, kg_value *second)
{
    for (int arm = 0; arm < 2; arm++)
        kg_splice(first->regions[arm], NULL, second->regions[arm]);
    size_t own_results = first->results.count;
    for (size_t i = 0; i < second->results.count; i++)
        kg_replace(second->results.items[i],
                   kg_if_add_result(module, first, second->regions[0]->yields.items[i],
                                    second->regions[1]->yields.items[i]));
    kg_remove(second);

    /* Within each arm, what were results are now that arm's own yields. */
    for (int arm = 0; arm < 2; arm++) {
        kg_region *region = first->regions[arm];
        for (size_t i = 0; i < own_results; i++)
            first->results.items[i]->replacement = region->yields.items[i];
        kg_resolve_region(region);
        for (size_t i = 0; i < own_results; i++)
            first->results.items[i]->replacement = NULL;
    }
}

/* Finds an `if` on the same condition just before `branch`, and moves what lies between them in
 * front of it. */
static kg_value *bring_twin_up(const kg_value *branch)
{
    kg_value *twin = branch->previous;
    for (int gap = 0; twin && kg_op_is_pure(twin->op) && gap < WIDEST_GAP; gap++)
        twin = twin->previous;
    if (!twin || twin->op != KG_OP_IF || kg_arg(twin, 0) != kg_arg(branch, 0))
        return NULL;
    for (const kg_value *between = twin->next; between != branch; between = between->next)
        for (size_t i = 0; i < between->args.count; i++)
            if (kg_resolve(kg_arg(between, i))->owner == twin)
                return NULL;
    while (twin->next != branch) {
        kg_value *between = twin->next;
        kg_remove(between);
        kg_insert(twin->parent, twin, between);
    }
    return twin;
}

static bool fold_branch_results(kg_module *module, kg_value *branch)
{
    kg_builder b = kg_builder_before(module, branch);
    bool *keep = KG_NEW_ARRAY(module->scratch, bool, branch->results.count);
    bool changed = false;
    for (size_t i = 0; i < branch->results.count; i++) {
        kg_value *x = branch->regions[0]->yields.items[i], *y = branch->regions[1]->yields.items[i];
        keep[i] = kg_defining_region(x) == branch->regions[0] ||
                  kg_defining_region(y) == branch->regions[1];
        if (!keep[i])
            kg_replace(branch->results.items[i],
                       x == y ? x : kg_build_select(&b, kg_arg(branch, 0), x, y));
        changed |= !keep[i];
    }
    if (changed)
        kg_drop_results(branch, keep);
    return changed;
}

static bool fold_branch(kg_module *module, kg_value *branch)
{
    bool changed = false;
    kg_value *opposite = kg_negated(kg_arg(branch, 0));
    if (opposite) {
        kg_region *first = branch->regions[0];
        branch->regions[0] = branch->regions[1];
        branch->regions[1] = first;
        branch->args.items[0] = opposite;
        changed = true;
    }
    bool cheap = is_cheap_arm(branch->regions[0]) && is_cheap_arm(branch->regions[1]);
    if (cheap)
        KG_FOR_EACH_REGION (arm, branch)
            kg_splice(branch->parent, branch, arm);
    changed |= fold_branch_results(module, branch);
    if (cheap) {
        kg_remove(branch);
        return true;
    }
    kg_value *previous = bring_twin_up(branch);
    if (previous) {
        merge_branches(module, previous, branch);
        return true;
    }
    return changed;
}

/* Replaces a loop by `trips`, none or one, copies of its body. */
static void inline_loop(kg_module *module, kg_value *loop, int trips)
{
    kg_region *body = loop->regions[0];
    kg_type counter = kg_loop_trip(loop)->type;
    kg_replace(kg_loop_trip(loop), kg_zero(module, counter));
    kg_replace(loop->results.items[0], kg_int(module, counter, trips));
    for (size_t i = 1; i < loop->results.count; i++)
        kg_replace(body->params.items[i], kg_arg(loop, i));
    for (size_t i = 1; i < loop->results.count; i++)
        kg_replace(loop->results.items[i], trips ? body->yields.items[i] : kg_arg(loop, i));
    if (trips)
        kg_splice(loop->parent, loop, body);
    kg_remove(loop);
}

/* The one value that variable `index` ever has, or NULL. */
static kg_value *unchanging_value(const kg_value *loop, size_t index)
{
    kg_value *initial = kg_arg(loop, index), *param = loop->regions[0]->params.items[index];
    kg_value *next = kg_resolve(loop->regions[0]->yields.items[index]);
    if (next == param || next == initial || next->op == KG_OP_UNDEF)
        return initial;
    return initial->op == KG_OP_UNDEF && !kg_is_inside(next, loop) ? next : NULL;
}

/* A hash table of a loop's variables by their first and next values; 0 is an empty place. */
typedef struct twins {
    size_t *places, count;
} twins;

/* The earlier variable that starts and moves exactly as variable `index` does. If there is none,
 * notes this one and returns 0. */
static size_t find_twin(const kg_value *loop, size_t index, twins *seen)
{
    kg_value *const *next = loop->regions[0]->yields.items;
    uint32_t hash = (next[index]->id * 8191U + kg_arg(loop, index)->id) * 2654435761U;
    size_t place = (size_t)((uint64_t)hash * seen->count >> 32);
    for (size_t other; (other = seen->places[place]); place = (place + 1) % seen->count)
        if (next[other] == next[index] && kg_arg(loop, other) == kg_arg(loop, index))
            return other;
    seen->places[place] = index;
    return 0;
}

static bool fold_loop_variables(kg_module *module, kg_value *loop)
{
    const kg_values *params = &loop->regions[0]->params;
    bool *keep = KG_NEW_ARRAY(module->scratch, bool, loop->results.count);
    bool changed = false;
    twins seen = {.count = 2 * loop->results.count};
    seen.places = KG_NEW_ARRAY(module->scratch, size_t, seen.count);
    keep[0] = true;
    for (size_t i = 1; i < loop->results.count; i++) {
        kg_value *constant = unchanging_value(loop, i);
        size_t twin = constant ? 0 : find_twin(loop, i, &seen);
        keep[i] = !constant && !twin;
        if (keep[i])
            continue;
        kg_replace(params->items[i], twin ? params->items[twin] : constant);
        kg_replace(loop->results.items[i], twin ? loop->results.items[twin] : constant);
        changed = true;
    }
    if (changed)
        kg_drop_results(loop, keep);
    return changed;
}

static bool fold_loop(kg_module *module, kg_value *loop)
{
    kg_value *go = kg_arg(loop, 0), *limit = kg_loop_limit(loop);
    kg_value *again = loop->regions[0]->yields.items[0];
    bool never = kg_is_int(go, 0) || kg_is_int(limit, 0);
    if (never ||
        (kg_is_const(go) && kg_is_const(limit) && (limit->imm == 1 || kg_is_int(again, 0)))) {
        inline_loop(module, loop, !never);
        return true;
    }
    bool changed = fold_loop_variables(module, loop);
    if (!kg_is_const(go) && (again == go || kg_is_int(again, 1))) {
        kg_builder b = kg_builder_before(module, loop);
        loop->args.items[loop->args.count - 1] = kg_build_only_if(&b, go, limit);
        loop->args.items[0] = kg_int(module, KG_BOOL, 1);
        kg_loop_set_go(loop, kg_arg(loop, 0));
        changed = true;
    }
    return changed;
}

bool kg_fold_control(kg_module *module, kg_value *control)
{
    return control->op == KG_OP_IF ? fold_branch(module, control) : fold_loop(module, control);
}
