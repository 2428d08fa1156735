/* Replaces a compare-and-swap retry loop by the one atomic that it spells out.
 *
 * Such loops come in many shapes, so no shape is matched. This file finds the fragment (the loop,
 * with its first read and any test that skips it) and the values that could be its operand;
 * mock_cell.c says which update the fragment performs, if any.
 *
 * A minimum or maximum that would store a NaN operand still does, and the NaN stays. Any other acts
 * as fmin and fmax do, so it replaces a NaN that the cell starts with, where the loop may not have.
 *
 * Needs:   clean-up has run, and loops have not been counted.
 * Ensures: a recognised loop leaves no other read of its cell, unless the user has another use for
 *          what was read.
 */
#include "analysis/effects.h"
#include "opt/mock_cell.h"

#include <math.h>

enum { MAX_SIZE = 128, MAX_ROOTS = 4, MAX_BEFORE = 128, MAX_AFTER = 16, MAX_OPERANDS = 16 };

typedef struct recogniser {
    kg_function *function;
    kg_module *module;
    kg_fragment fragment;
    kg_values volatile_loads;
} recogniser;

/* ---- The fragment ---- */

static bool holds_only(const kg_value *root, const kg_value *loop, const kg_value *swap)
{
    int size = 0;
    KG_FOR_EACH_REGION (region, root)
        KG_WALK (inst, region) {
            bool is_harmless = kg_op_is_pure(inst->op) || inst->op == KG_OP_IF ||
                               inst->op == KG_OP_LOAD || inst == loop || inst == swap;
            if (!is_harmless || ++size > MAX_SIZE)
                return false;
        }
    return true;
}

static void note_uses(kg_fragment *fragment, const kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_MEMORY)
        fragment->uses[inst->buffer->id] |=
            inst->op == KG_OP_LOAD && !(inst->flags & KG_VOLATILE) ? KG_LOADED : KG_WRITTEN;
    KG_FOR_EACH_REGION (region, inst)
        KG_FOR_EACH (inner, region)
            note_uses(fragment, inner);
}

static void add_member(kg_fragment *fragment, kg_value *inst)
{
    kg_map_set(&fragment->members, inst, inst);
    KG_FOR_EACH_REGION (region, inst)
        KG_FOR_EACH (inner, region)
            add_member(fragment, inner);
}

/* Goes back from the root, and out through the branches around it. */
static void collect_before(kg_fragment *fragment)
{
    kg_value *found[MAX_BEFORE];
    size_t count = 0;
    const kg_value *at = fragment->root;
    for (int steps = 0; steps < MAX_BEFORE; steps++) {
        kg_value *previous = at->previous, *owner = at->parent->owner;
        if (previous ? kg_may_change(previous, fragment->swap->buffer)
                     : !owner || owner->op == KG_OP_LOOP)
            break;
        if (previous)
            note_uses(fragment, previous);
        if (previous && (kg_op_is_pure(previous->op) || previous->op == KG_OP_LOAD))
            found[count++] = previous;
        at = previous ? previous : owner;
    }
    while (count--) {
        add_member(fragment, found[count]);
        KG_PUSH(fragment->module->scratch, fragment->before, found[count]);
    }
}

static kg_fragment make_fragment(kg_module *module, kg_value *root, kg_value *swap)
{
    kg_fragment fragment = {.module = module,
                            .swap = swap,
                            .root = root,
                            .members = {.module = module},
                            .steady = {.module = module},
                            .uses = KG_NEW_ARRAY(module->scratch, uint8_t, module->buffers.count)};
    add_member(&fragment, root);
    note_uses(&fragment, root);
    collect_before(&fragment);
    for (kg_value *inst = root->next;
         inst && kg_op_is_pure(inst->op) && fragment.after.count < MAX_AFTER; inst = inst->next) {
        add_member(&fragment, inst);
        KG_PUSH(module->scratch, fragment.after, inst);
    }
    return fragment;
}

static bool is_steady(const recogniser *r, const kg_value *value)
{
    return !kg_is_inside(value, r->fragment.root) || kg_map_get(&r->fragment.steady, value);
}

static void find_steady_values(recogniser *r)
{
    KG_FOR_EACH_REGION (region, r->fragment.root)
        KG_WALK (inst, region) {
            bool steady =
                kg_op_is_pure(inst->op) ||
                (inst->op == KG_OP_LOAD && r->fragment.uses[inst->buffer->id] == KG_LOADED);
            for (size_t i = 0; steady && i < inst->args.count; i++)
                steady = is_steady(r, kg_arg(inst, i));
            if (steady)
                kg_map_set(&r->fragment.steady, inst, inst);
        }
}

/* ---- Building the atomic ---- */

/* Computes a steady value at the cursor. */
static kg_value *hoist(kg_builder *b, const kg_value *root, kg_value *value, kg_map *copies)
{
    if (!kg_is_inside(value, root) || kg_map_get(copies, value))
        return kg_map_value(copies, value);
    for (size_t i = 0; i < value->args.count; i++)
        hoist(b, root, kg_arg(value, i), copies);
    return kg_clone(b, value, copies);
}

/* Ordered as integers, a NaN with the right sign lies beyond every number, and stays. */
static kg_value *build_extremum_with_nan(kg_builder *b, bool is_max, kg_buffer *buffer,
                                         kg_value *offset, kg_value *operand)
{
    kg_type type = operand->type;
    uint64_t sign = (kg_type_mask(type) >> 1) + 1, nan = kg_float_to_bits(type, NAN) & ~sign;
    operand = kg_build_select(
        b, kg_build2(b, KG_OP_FNE, operand, operand),
        kg_leaf(b->module, KG_OP_CONST, type, is_max ? nan : nan | sign, NULL), operand);
    kg_value *bits =
        kg_build_convert(b, KG_OP_BITCAST, kg_integer_type(kg_type_size(type)), operand);
    kg_value *branch = kg_build_if(b, kg_build2_int(b, KG_OP_SLT, bits, 0));
    kg_builder negative = kg_builder_inside(b, branch->regions[0]);
    kg_builder positive = kg_builder_inside(b, branch->regions[1]);
    kg_value *if_negative = kg_build_atomic(&negative, is_max ? KG_COMBINE_UMIN : KG_COMBINE_UMAX,
                                            buffer, offset, operand);
    kg_value *if_positive = kg_build_atomic(&positive, is_max ? KG_COMBINE_SMAX : KG_COMBINE_SMIN,
                                            buffer, offset, operand);
    return kg_if_add_result(b->module, branch, if_negative, if_positive);
}

static kg_value *build_negation(kg_builder *b, kg_value *x)
{
    return kg_type_is_float(x->type) ? kg_build1(b, KG_OP_FNEG, x)
                                     : kg_build2(b, KG_OP_SUB, kg_zero(b->module, x->type), x);
}

static void replace_outcomes(kg_builder *b, const kg_value *root, const kg_swap_verdict *verdict,
                             kg_value *old, kg_value *new)
{
    kg_map copies = {.module = b->module};
    for (size_t i = 0; i < verdict->outcomes.count; i++) {
        const kg_outcome *outcome = &verdict->outcomes.items[i];
        kg_type type = outcome->value->type;
        if (outcome->meanings & KG_MEANS_CONSTANT)
            kg_replace(outcome->value,
                       kg_leaf(b->module, KG_OP_CONST, type, outcome->constant, NULL));
        else if (outcome->meanings & KG_MEANS_STEADY)
            kg_replace(outcome->value, kg_build_convert(b, KG_OP_BITCAST, type,
                                                        hoist(b, root, outcome->steady, &copies)));
        else if (outcome->meanings)
            kg_replace(outcome->value,
                       kg_build_convert(b, KG_OP_BITCAST, type,
                                        outcome->meanings & KG_MEANS_OLD ? old : new));
        else if (outcome->value->op == KG_OP_RESULT)
            kg_replace(outcome->value, kg_undef(b->module, type));
    }
}

static void replace_fragment(recogniser *r, kg_update update, const kg_swap_verdict *verdict)
{
    kg_value *root = r->fragment.root, *swap = r->fragment.swap;
    kg_builder b = kg_builder_before(r->module, root);
    b.position = swap->position;
    kg_map copies = {.module = r->module};
    kg_value *offset = hoist(&b, root, kg_arg(swap, 0), &copies);
    kg_value *operand = hoist(&b, root, update.operand, &copies);
    if (update.subtracts)
        operand = build_negation(&b, operand);
    bool is_max = update.combiner == KG_COMBINE_FMAX;
    kg_value *old = verdict->stores_nan && (is_max || update.combiner == KG_COMBINE_FMIN)
                        ? build_extremum_with_nan(&b, is_max, swap->buffer, offset, operand)
                        : kg_build_atomic(&b, update.combiner, swap->buffer, offset, operand);
    replace_outcomes(&b, root, verdict, old, kg_build_combine(&b, update.combiner, old, operand));
    for (size_t i = 0; i < r->fragment.before.count; i++) {
        kg_value *inst = r->fragment.before.items[i];
        if (inst->flags & KG_VOLATILE && kg_fragment_loads_cell(&r->fragment, inst))
            KG_PUSH(r->module->scratch, r->volatile_loads, inst);
    }
    kg_remove(root);
    kg_resolve_region(r->function->body);
}

/* ---- Searching ---- */

/* Whether each result of the root is understood, or serves only instructions that are. */
static bool explains_results(const recogniser *r, const kg_swap_verdict *verdict)
{
    uint32_t *uses = kg_count_uses(r->function);
    for (size_t i = verdict->outcomes.count; i-- > 0;) {
        const kg_value *value = verdict->outcomes.items[i].value;
        if (verdict->outcomes.items[i].meanings || uses[value->id] == 0) {
            for (size_t j = 0; j < value->args.count; j++)
                uses[kg_arg(value, j)->id]--;
        } else if (value->op == KG_OP_RESULT) {
            return false;
        }
    }
    return true;
}

static bool try_operand(recogniser *r, kg_value *operand)
{
    static const struct {
        kg_combiner combiner;
        bool subtracts, for_floats, for_integers;
    } updates[] = {
        {KG_COMBINE_ADD, false, true, true},   {KG_COMBINE_ADD, true, true, true},
        {KG_COMBINE_MUL, false, true, false},  {KG_COMBINE_FMIN, false, true, false},
        {KG_COMBINE_FMAX, false, true, false}, {KG_COMBINE_EXCHANGE, false, true, false},
        {KG_COMBINE_SMIN, false, true, true},  {KG_COMBINE_SMAX, false, true, true},
        {KG_COMBINE_UMIN, false, true, true},  {KG_COMBINE_UMAX, false, true, true},
    };
    for (size_t i = 0; i < KG_LENGTH(updates); i++) {
        kg_update update = {updates[i].combiner, operand, updates[i].subtracts};
        kg_swap_verdict verdict;
        if ((kg_type_is_float(operand->type) ? updates[i].for_floats : updates[i].for_integers) &&
            kg_fragment_performs(&r->fragment, update, &verdict) && explains_results(r, &verdict)) {
            replace_fragment(r, update, &verdict);
            return true;
        }
    }
    return false;
}

/* The operand is a steady value of the cell's size that something unsteady uses. */
static void add_operands(const recogniser *r, const kg_values *used, kg_values *operands)
{
    for (size_t i = 0; i < used->count && operands->count < MAX_OPERANDS; i++) {
        kg_value *value = used->items[i];
        if (!is_steady(r, value) || value->op == KG_OP_UNDEF ||
            kg_type_size(value->type) != kg_type_size(r->fragment.swap->type))
            continue;
        if (value->op == KG_OP_BITCAST)
            value = kg_arg(value, 0);
        bool is_known = kg_fragment_loads_cell(&r->fragment, value) ||
                        (kg_is_const(value) && kg_type_is_float(value->type) &&
                         !isfinite(2 * kg_const_float(value)));
        for (size_t j = 0; j < operands->count; j++)
            is_known |= operands->items[j] == value;
        if (!is_known)
            KG_PUSH(r->module->scratch, *operands, value);
    }
}

static bool try_root(recogniser *r, kg_value *root, kg_value *swap)
{
    r->fragment = make_fragment(r->module, root, swap);
    find_steady_values(r);
    if (!is_steady(r, kg_arg(swap, 0)))
        return false;
    kg_values operands = {0};
    KG_FOR_EACH_REGION (region, root)
        KG_WALK (inst, region)
            if (!is_steady(r, inst))
                add_operands(r, &inst->args, &operands);
    for (size_t i = 0; i < operands.count; i++)
        if (try_operand(r, operands.items[i]))
            return true;
    return false;
}

/* The widest fragment goes first, since it takes the early tests with it. */
static bool try_swap(recogniser *r, kg_value *swap)
{
    kg_value *loop = kg_enclosing_loop(swap->parent), *roots[MAX_ROOTS];
    if (!loop || !kg_is_int(kg_loop_limit(loop), -1) || kg_type_size(swap->type) < 4)
        return false;
    size_t count = 0;
    for (kg_value *root = loop; root && count < MAX_ROOTS; root = root->parent->owner) {
        if ((root != loop && root->op == KG_OP_LOOP) || !holds_only(root, loop, swap))
            break;
        roots[count++] = root;
    }
    while (count--)
        if (try_root(r, roots[count], swap))
            return true;
    return false;
}

static void remove_unused_reads(const recogniser *r)
{
    kg_remove_dead_code(r->function);
    const uint32_t *uses = kg_count_uses(r->function);
    for (size_t i = 0; i < r->volatile_loads.count; i++) {
        kg_value *load = r->volatile_loads.items[i];
        if (load->parent && uses[load->id] == 0)
            kg_remove(load);
    }
}

bool kg_recognise_swap_loops(kg_function *function)
{
    recogniser r = {.function = function, .module = function->module};
    kg_values swaps = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_COMPARE_SWAP)
            KG_PUSH(r.module->scratch, swaps, inst);
    bool changed = false;
    for (size_t i = 0; i < swaps.count; i++)
        changed |= try_swap(&r, swaps.items[i]);
    if (changed)
        remove_unused_reads(&r);
    return changed;
}
