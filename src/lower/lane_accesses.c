/* Memory accesses and checks for a vector of threads.
 *
 * Where the lanes touch neighbouring elements, one test covers their mask, their bounds and the
 * form of their index, and one vector access follows. If the test fails, or cannot be made, the
 * lanes take turns at the original code, so that every result and every fault is what a thread's
 * would be.
 */
#include "analysis/range.h"
#include "lower/lanes.h"

enum { DEEPEST_REPEAT = 6, MOST_BETWEEN_TURNS = 24 };

bool kg_is_check(const kg_value *inst)
{
    if (inst->op != KG_OP_IF || inst->results.count > 0 || inst->regions[1]->first)
        return false;
    const kg_value *last = inst->regions[0]->last;
    KG_FOR_EACH (part, inst->regions[0])
        if (part != last && !kg_op_is_pure(part->op))
            return false;
    return last && last->op == KG_OP_FAULT;
}

/* Whether the check is `end <= offset`, with an end that all lanes share. */
static bool checks_an_end(const kg_fitter *f, const kg_value *check)
{
    const kg_value *failed = kg_arg(check, 0);
    return failed->op == KG_OP_ULE && !kg_varies(f, kg_arg(failed, 0));
}

bool kg_checks_bounds_of(const kg_value *check, const kg_value *access)
{
    return kg_is_check(check) && kg_class(access) == KG_CLASS_MEMORY &&
           kg_arg(check, 0)->op == KG_OP_ULE && kg_arg(kg_arg(check, 0), 1) == kg_arg(access, 0);
}

/* ---- One lane after another ---- */

/* Where the lanes take turns, and how far that code may reach for its operands. */
typedef struct turns {
    kg_value *branch;
    kg_builder own;
    const kg_value *end; /* from `branch` to here lies code that comes too late to be used */
} turns;

static bool comes_too_late(const turns *t, const kg_value *value)
{
    for (const kg_value *inst = t->branch->next; inst != t->end; inst = inst->next)
        if (inst == value)
            return true;
    return false;
}

static kg_value *own_value(kg_fitter *f, turns *t, kg_value *value, int depth);

static kg_value *build_own_value(kg_fitter *f, turns *t, kg_value *value, int depth)
{
    if (value->op == KG_OP_RESULT && value->owner == t->branch)
        return t->own.region->yields.items[value->imm];
    if (!comes_too_late(t, value)) {
        if (!kg_varies(f, value) || value == f->lane)
            return value;
        kg_line line = kg_line_of(f, value);
        if (line.first && !line.holds) {
            kg_value *lane = kg_build_resize(&t->own, value->type, f->lane, true);
            kg_value *rise =
                line.step == 1 ? lane : kg_build2_int(&t->own, KG_OP_MUL, lane, line.step);
            return kg_build2(&t->own, KG_OP_ADD, line.first, rise);
        }
        /* Vectors of i64 are slow, so a lane computes such a value again for itself. */
        if (!kg_op_is_pure(value->op) || depth <= 0 ||
            (value->type != KG_I64 && kg_arg(value, 0)->type != KG_I64))
            return value;
    }
    for (size_t i = 0; i < value->args.count; i++)
        own_value(f, t, kg_arg(value, i), depth - 1);
    return kg_clone(&t->own, value, &f->copies);
}

static kg_value *own_value(kg_fitter *f, turns *t, kg_value *value, int depth)
{
    if (kg_defining_region(kg_map_value(&f->copies, value)) != t->own.region)
        kg_map_set(&f->copies, value, build_own_value(f, t, value, depth));
    return kg_map_value(&f->copies, value);
}

static kg_value *copy_for_one_lane(kg_fitter *f, turns *t, const kg_value *inst)
{
    KG_FOR_EACH_REGION (inner, inst)
        kg_resolve_region(inner);
    kg_values operands = kg_free_values(f->module, inst);
    for (size_t i = 0; i < inst->args.count; i++)
        own_value(f, t, kg_arg(inst, i), DEEPEST_REPEAT);
    for (size_t i = 0; i < operands.count; i++)
        own_value(f, t, operands.items[i], DEEPEST_REPEAT);
    return kg_clone(&t->own, inst, &f->copies);
}

/* Turns that were taken so recently that only some index arithmetic lies between, or NULL. */
static kg_value *recent_turns(const kg_fitter *f, const kg_builder *b)
{
    kg_value *inst = b->before ? b->before->previous : NULL;
    for (int i = 0; inst && i < MOST_BETWEEN_TURNS; i++, inst = inst->previous) {
        bool is_index = (kg_op_is_pure(inst->op) || kg_class(inst) == KG_CLASS_WARP) &&
                        inst->op != KG_OP_SHUFFLE_XOR &&
                        (!kg_type_is_float(inst->type) || inst->op == KG_OP_BITCAST);
        if (!is_index)
            break;
    }
    return inst == f->latest_turns ? inst : NULL;
}

/* Returns the vector of `last`'s values, or NULL if it has none. */
static kg_value *build_turns(kg_fitter *f, kg_builder *b, const kg_value *first,
                             const kg_value *last, kg_mask mask)
{
    /* The test of the lane parts the lanes even if the mask does not vary. */
    kg_value *branch = mask.on == f->latest_mask ? recent_turns(f, b) : NULL;
    if (!branch)
        branch = kg_build_if(b, kg_build_both(b, mask.on, f->exists));
    f->latest_turns = branch;
    f->latest_mask = mask.on;
    turns t = {branch, kg_builder_inside(b, branch->regions[0]), b->before};
    if (first != last)
        copy_for_one_lane(f, &t, first);
    kg_value *copy = copy_for_one_lane(f, &t, last);
    if (last->type == KG_VOID || f->uses[last->id] == 0)
        return NULL;
    return kg_if_add_result(f->module, branch, copy, kg_undef(f->module, last->type));
}

static void substitute(kg_value *first, kg_value *last, kg_value *result)
{
    if (result)
        kg_replace(last, result);
    if (first != last)
        kg_remove(first);
    kg_remove(last);
}

void kg_take_turns(kg_fitter *f, kg_value *first, kg_value *last, kg_mask mask)
{
    kg_builder b = kg_builder_before(f->module, first);
    substitute(first, last, build_turns(f, &b, first, last, mask));
}

/* ---- Checks ---- */

static kg_value *build_line_is_below(const kg_fitter *f, kg_builder *b, kg_line line, kg_value *end)
{
    kg_value *span = kg_int(f->module, end->type, line.step * (f->lanes - 1));
    kg_value *room = kg_build2(b, KG_OP_SUB, kg_build2(b, KG_OP_UMAX, end, span), span);
    return kg_build2(b, KG_OP_ULT, line.first, room);
}

void kg_fit_check(kg_fitter *f, kg_value *check, kg_mask mask)
{
    kg_builder b = kg_builder_before(f->module, check);
    kg_value *failed = kg_arg(check, 0);
    kg_line line = checks_an_end(f, check) ? kg_line_of(f, kg_arg(failed, 1)) : (kg_line){0};
    if (line.first) {
        kg_value *passes = build_line_is_below(f, &b, line, kg_arg(failed, 0));
        failed = kg_build_not(&b, kg_build_both(&b, line.holds, passes));
    } else if (kg_varies(f, failed)) {
        failed = kg_build_any_lane(&b, kg_build_both(&b, mask.on, failed));
    }
    kg_builder inside = kg_build_when(&b, failed);
    substitute(check, check, build_turns(f, &inside, check, check, mask));
}

/* ---- Accesses ---- */

static bool is_vector_update(const kg_fitter *f, const kg_value *access)
{
    return access->op == KG_OP_ATOMIC && !f->needs_atomics[access->buffer->id] &&
           (access->imm == KG_COMBINE_ADD || access->imm == KG_COMBINE_EXCHANGE) &&
           kg_type_size(access->type) >= 4;
}

static kg_value *build_masked_addend(kg_builder *b, kg_value *addend, kg_mask mask)
{
    bool is_float = kg_type_is_float(addend->type);
    kg_value *nothing =
        is_float ? kg_float(b->module, addend->type, -0.0) : kg_zero(b->module, addend->type);
    return mask.on ? kg_build_select(b, mask.on, addend, nothing) : addend;
}

static kg_value *build_consecutive_load(kg_builder *b, const kg_value *access, kg_value *offset)
{
    kg_value *load = kg_build_load(b, kg_access_type(access), access->buffer, offset);
    load->flags = KG_CONSECUTIVE;
    load->name = access->name;
    return load;
}

/* Lanes that are off read too, and write back what is there. */
static kg_value *build_consecutive(kg_builder *b, const kg_value *access, kg_value *offset,
                                   kg_mask mask)
{
    if (access->op == KG_OP_LOAD)
        return build_consecutive_load(b, access, offset);
    kg_value *operand = kg_arg(access, 1);
    if (access->op == KG_OP_ATOMIC && access->imm == KG_COMBINE_ADD)
        operand = build_masked_addend(b, operand, mask);
    else if (mask.on)
        operand = kg_build_select(b, mask.on, operand, build_consecutive_load(b, access, offset));
    kg_value *write = access->op == KG_OP_STORE ? kg_build_store(b, access->buffer, offset, operand)
                                                : kg_build_atomic(b, (kg_combiner)access->imm,
                                                                  access->buffer, offset, operand);
    write->flags = KG_CONSECUTIVE;
    return access->op == KG_OP_STORE ? NULL : write;
}

/* All lanes are at one cell. */
static kg_value *build_single(const kg_fitter *f, kg_builder *b, const kg_value *access,
                              kg_value *offset, kg_mask mask)
{
    if (access->op == KG_OP_LOAD)
        return kg_build_load(b, access->type, access->buffer, offset);
    kg_value *addend = build_masked_addend(b, kg_arg(access, 1), mask);
    kg_value *total = kg_build_lane_total(b, f->lanes, KG_COMBINE_ADD, addend);
    kg_build_atomic(b, KG_COMBINE_ADD, access->buffer, offset, total)->flags = KG_WARP_UNIFORM;
    return NULL;
}

static bool suits_line(const kg_fitter *f, const kg_value *access, kg_line line)
{
    if (!line.first || access->flags & KG_VOLATILE)
        return false;
    if (line.step != 0)
        return line.step == kg_type_size(kg_access_type(access)) &&
               (access->op == KG_OP_LOAD || access->op == KG_OP_STORE ||
                is_vector_update(f, access));
    return access->op == KG_OP_LOAD || (is_vector_update(f, access) &&
                                        access->imm == KG_COMBINE_ADD && f->uses[access->id] == 0);
}

/* The test that lanes that are off may touch their elements: NULL if they always may. */
static kg_value *build_off_lanes_may_touch(const kg_fitter *f, kg_builder *b,
                                           const kg_value *access, kg_line line, kg_mask mask)
{
    const kg_buffer *buffer = access->buffer;
    kg_range range = kg_value_range(f->module, kg_arg(access, 0));
    if (!mask.on || line.step == 0 ||
        (range.low >= 0 && (uint64_t)range.high + (uint64_t)line.step <= buffer->size))
        return NULL;
    int64_t end = (int64_t)buffer->size & -line.step;
    return build_line_is_below(f, b, line, kg_int(f->module, KG_I64, end));
}

void kg_fit_access(kg_fitter *f, kg_value *check, kg_value *access, kg_mask mask)
{
    kg_value *first = check ? check : access;
    kg_line line = kg_line_of(f, kg_arg(access, 0));
    if (!suits_line(f, access, line) || (check && !checks_an_end(f, check))) {
        kg_take_turns(f, first, access, mask);
        return;
    }
    kg_builder b = kg_builder_before(f->module, first);
    kg_value *works = line.holds;
    if (check)
        works =
            kg_build_both(&b, works, build_line_is_below(f, &b, line, kg_arg(kg_arg(check, 0), 0)));
    /* Other workers write global memory, and only a check knows its size. */
    bool needs_all = access->buffer->space == KG_GLOBAL && line.step != 0 &&
                     !(check && access->op == KG_OP_LOAD);
    if (needs_all)
        works = kg_build_both(&b, works, mask.is_full);
    else if (!check)
        works = kg_build_both(&b, works, build_off_lanes_may_touch(f, &b, access, line, mask));

    kg_value *branch = works ? kg_build_if(&b, works) : NULL;
    kg_builder fast = branch ? kg_builder_inside(&b, branch->regions[0]) : b;
    kg_value *result = line.step == 0 ? build_single(f, &fast, access, line.first, mask)
                                      : build_consecutive(&fast, access, line.first,
                                                          needs_all ? (kg_mask){0} : mask);
    if (branch) {
        kg_builder slow = kg_builder_inside(&b, branch->regions[1]);
        kg_value *one_by_one = build_turns(f, &slow, first, access, mask);
        result = one_by_one ? kg_if_add_result(f->module, branch, result, one_by_one) : NULL;
    }
    substitute(first, access, result);
}
