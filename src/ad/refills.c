/* Shared tiles that the replay of each trip fills again, so that nothing of them is saved.
 *
 * A trip must read nothing that an earlier one left. That holds where every trip stores to the same
 * cells; and where a test such as `base + thread < n` holds some threads back, if the loads are
 * shown to stay below the cells of those threads.
 */
#include "ad/accumulate.h"
#include "ad/sweep.h"
#include "analysis/effects.h"
#include "analysis/inequalities.h"
#include "ir/shape.h"

typedef struct tile_uses {
    const kg_function *function;
    kg_indices *indices; /* made on demand */
    const kg_value *outermost;
    const kg_region *tested_in; /* where the test in hand is made */
    kg_values loads, stores;
} tile_uses;

static kg_value *outermost_loop(const kg_value *inst)
{
    kg_value *outermost = NULL;
    for (kg_value *loop = kg_enclosing_loop(inst->parent); loop;
         loop = kg_enclosing_loop(loop->parent))
        outermost = loop;
    return outermost;
}

/* The bytes between the cells of neighbouring threads, if `offset` is a constant plus that many
 * times the part of `test` that differs in the block; else 0. That part is taken out of `test`. */
static int64_t take_out_thread(const kg_indices *indices, const kg_linear *offset, kg_linear *test)
{
    int64_t stride = 0;
    size_t kept = 0, matched = 0;
    for (size_t i = 0; i < test->count; i++) {
        kg_term term = test->terms[i];
        if (kg_variable_group(indices, term.variable) <= KG_BLOCK) {
            test->terms[kept++] = term;
            continue;
        }
        const kg_quantity *factor = kg_factor_of(offset, term.variable);
        if (!factor || factor->kind != KG_NUMBER || term.factor->kind != KG_NUMBER)
            return 0;
        stride = matched++ ? stride : factor->imm / term.factor->imm;
        if (factor->imm != stride * term.factor->imm)
            return 0;
    }
    test->count = kept;
    return matched == offset->count && offset->constant->kind == KG_NUMBER ? stride : 0;
}

/* The highest thread, counted in strides from `start`, whose cell `load` may touch; or NULL. */
static kg_linear *last_thread_read(kg_indices *indices, const kg_value *load, int64_t start,
                                   int64_t stride)
{
    kg_linear *form = KG_NEW(indices->module->scratch, kg_linear);
    *form = *kg_linear_of(indices, kg_arg(load, 0));
    const kg_quantity *step = kg_number(indices->q, stride);
    for (kg_term *term = form->terms; term < form->terms + form->count; term++) {
        if (term->factor->kind != KG_NUMBER || term->factor->imm % stride != 0)
            return NULL;
        term->factor = kg_calculate(indices->q, KG_QUOTIENT, term->factor, step);
    }
    const kg_quantity *end =
        kg_shifted(indices->q, form->constant, kg_type_size(load->type) - 1 - start);
    form->constant = kg_calculate(indices->q, KG_QUOTIENT, end, step);
    return form;
}

/* Whether `test` holds in every thread whose `store` a load of the same trip could see. */
static bool spares_only_unread_cells(tile_uses *t, const kg_value *store, const kg_linear *test)
{
    kg_indices *indices = t->indices;
    const kg_linear *offset = kg_linear_of(indices, kg_arg(store, 0));
    kg_linear rest = *test;
    int64_t stride = take_out_thread(indices, offset, &rest);
    for (size_t i = 0; stride > 0 && i < t->loads.count; i++) {
        const kg_value *load = t->loads.items[i];
        const kg_linear *thread = last_thread_read(indices, load, offset->constant->imm, stride);
        const kg_linear *goal =
            thread ? kg_linear_sum(indices, &rest, thread, kg_number(indices->q, 1)) : NULL;
        if (!goal || !kg_is_at_most_zero(indices, load->parent, goal))
            return false;
    }
    return stride > 0;
}

static bool encloses_loads(const tile_uses *t, const kg_region *region)
{
    for (size_t i = 0; i < t->loads.count; i++)
        if (!kg_region_encloses(region, t->loads.items[i]->parent))
            return false;
    return true;
}

static bool test_leaves_nothing_stale(tile_uses *t, const kg_value *store, const kg_value *test,
                                      bool holds, int depth)
{
    if (!kg_is_inside(test, t->outermost))
        return true;
    if (test->op == (holds ? KG_OP_AND : KG_OP_OR) && depth > 0)
        return test_leaves_nothing_stale(t, store, kg_arg(test, 0), holds, depth - 1) &&
               test_leaves_nothing_stale(t, store, kg_arg(test, 1), holds, depth - 1);
    if (kg_serves_any_launch(t->function->module))
        return false;
    t->indices = t->indices ? t->indices : kg_analyse_indices(t->function);
    const kg_linear *form = kg_test_as_form(t->indices, t->tested_in, test, holds);
    return form && spares_only_unread_cells(t, store, form);
}

static bool leaves_nothing_stale(const kg_sweep *s, tile_uses *t, const kg_value *store)
{
    const int deepest_test = 3;
    for (const kg_region *arm = store->parent; arm->owner->op == KG_OP_IF;
         arm = kg_region_parent(arm)) {
        t->tested_in = kg_region_parent(arm);
        bool skips_whole_trip =
            kg_control_group(s->uniformity, arm->owner) <= KG_BLOCK && encloses_loads(t, arm);
        if (!skips_whole_trip &&
            !test_leaves_nothing_stale(t, store, kg_arg(arm->owner, 0),
                                       arm == arm->owner->regions[0], deepest_test))
            return false;
    }
    return !kg_is_inside(kg_arg(store, 0), t->outermost);
}

/* The replay repeats no inner loop, and so none of its barriers. */
static bool has_inner_barrier(const kg_value *loop)
{
    KG_WALK (inst, loop->regions[0])
        if (kg_orders_memory(inst) && kg_enclosing_loop(inst->parent) != loop)
            return true;
    return false;
}

static bool is_refilled(const kg_sweep *s, const kg_buffer *tile)
{
    tile_uses t = {.function = s->function};
    const kg_value *loop = NULL;
    KG_WALK (inst, s->function->body) {
        if (inst->buffer != tile)
            continue;
        bool is_load = inst->op == KG_OP_LOAD;
        const kg_value *own = kg_enclosing_loop(inst->parent);
        if (is_load ? !loop || !kg_is_inside(inst, loop)
                    : t.loads.count || !own || (loop && own != loop))
            return false;
        loop = is_load ? loop : own;
        kg_values *list = is_load ? &t.loads : &t.stores;
        KG_PUSH(s->module->scratch, *list, inst);
    }
    if (t.loads.count == 0 || has_inner_barrier(loop))
        return false;
    t.outermost = outermost_loop(t.stores.items[0]);
    for (size_t i = 0; i < t.stores.count; i++)
        if (!leaves_nothing_stale(s, &t, t.stores.items[i]))
            return false;
    return true;
}

void kg_choose_refills(kg_sweep *s)
{
    kg_module *module = s->module;
    if (!kg_is_on(s->request->switches, KG_SWITCH_REFILL_TILES))
        return;
    for (size_t i = 0; i < s->shadows->count; i++) {
        kg_buffer *tile = module->buffers.items[i];
        if (tile->space != KG_SHARED || !is_refilled(s, tile))
            continue;
        /* A buffer of its own, so that the forward sweep's filling can die. */
        kg_buffer *again = kg_module_add_buffer(module, tile->name, KG_SHARED, KG_ROLE_INTERNAL,
                                                tile->dtype, tile->size);
        again->origin = tile;
        again->is_temporary = true;
        s->views[i].refilled = again;
    }
}

/* `inst`, or the branch or loop around it that lies in the region where the sweeps meet. */
static kg_value *in_sweeps(kg_value *inst, const kg_region *sweeps)
{
    while (inst->parent != sweeps && inst->parent->owner)
        inst = inst->parent->owner;
    return inst;
}

/* Where the use of `again` starts, if that of `tile` has ended by then; else NULL. */
static kg_value *find_handover(const kg_function *function, const kg_buffer *tile,
                               const kg_buffer *again)
{
    const kg_region *sweeps = function->body;
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_SAVES_FIT)
            sweeps = inst->parent;
    kg_value *last = NULL, *first = NULL;
    KG_WALK (inst, function->body) {
        if (inst->buffer == tile && first)
            return NULL;
        if (inst->buffer == tile)
            last = in_sweeps(inst, sweeps);
        if (inst->buffer == again && !first)
            first = in_sweeps(inst, sweeps);
    }
    return last && last != first ? first : NULL;
}

bool kg_share_tiles_between_sweeps(kg_function *function)
{
    bool changed = false;
    kg_module *module = function->module;
    for (size_t i = 0; i < module->buffers.count; i++) {
        kg_buffer *again = module->buffers.items[i], *tile = again->origin;
        if (again->space != KG_SHARED || !again->is_temporary || !tile || again->size < tile->size)
            continue;
        kg_value *first = find_handover(function, tile, again);
        if (!first)
            continue;
        kg_builder b = kg_builder_before(module, first);
        kg_build_barrier(&b);
        KG_WALK (inst, function->body)
            if (inst->buffer == tile)
                inst->buffer = again;
        changed = true;
    }
    return changed;
}
