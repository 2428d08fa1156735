/* Rewrites a copy of a function into what its language can say directly, and takes notes on it.
 *
 * Ensures: every atomic has a routine; shuffles move 32 or 64 bits; masks name lanes that exist; an
 *          access takes an index wherever its offset is plainly a multiple of its size; and no
 *          pure value or load is unused.
 */
#include "analysis/varying.h"
#include "emit/printer.h"
#include "ir/builder.h"

enum { DEEPEST_OFFSET = 6 };

static void substitute(kg_value *inst, kg_value *with)
{
    kg_replace(inst, with);
    kg_remove(inst);
}

/* ---- Atomics ---- */

/* What an atomic or a compare-and-swap leaves in a cell that held `old`. */
static kg_value *build_update(kg_builder *b, const kg_value *access, kg_value *old)
{
    kg_value *operand = kg_arg(access, 1);
    return access->op == KG_OP_ATOMIC
               ? kg_build_combine(b, (kg_combiner)access->imm, old, operand)
               : kg_build_select(b, kg_build2(b, KG_OP_EQ, old, operand), kg_arg(access, 2), old);
}

static kg_value *build_plain_update(kg_builder *b, const kg_value *access)
{
    kg_value *offset = kg_arg(access, 0);
    kg_value *old = kg_build_load(b, access->type, access->buffer, offset);
    kg_value *updated = build_update(b, access, old);
    old->flags = access->flags & KG_CONSECUTIVE;
    kg_build_store(b, access->buffer, offset, updated)->flags = old->flags;
    return old;
}

/* Returns the loop's variable: the bits that the cell is expected to hold. */
static kg_value *start_swap_loop(kg_builder *b, kg_value *guess, kg_values *loops)
{
    kg_value *loop = kg_build_loop(b, NULL, NULL);
    kg_value *expected = kg_loop_add_variable(b->module, loop, guess);
    expected->name = "expected";
    KG_PUSH(b->module->scratch, *loops, loop);
    return expected;
}

static void end_swap_loop(kg_builder *body, kg_buffer *buffer, kg_value *offset, kg_value *expected,
                          kg_value *desired)
{
    kg_value *args[] = {offset, expected, desired};
    kg_value *seen = kg_build(body, KG_OP_COMPARE_SWAP, expected->type, 3, args);
    seen->buffer = buffer;
    seen->name = "seen";
    kg_loop_set_next(expected, seen);
    kg_loop_set_go(expected->owner, kg_build2(body, KG_OP_NE, seen, expected));
}

/* The loop compares bits, since a NaN never equals itself. */
static kg_value *build_swap_loop(kg_builder *b, const kg_value *atomic, kg_values *loops)
{
    kg_type bits = kg_integer_type(kg_type_size(atomic->type));
    kg_value *offset = kg_arg(atomic, 0);
    kg_value *guess = kg_build_load(b, atomic->type, atomic->buffer, offset);
    guess->flags = KG_VOLATILE;
    kg_value *expected = start_swap_loop(b, kg_build_convert(b, KG_OP_BITCAST, bits, guess), loops);

    kg_builder body = kg_builder_inside(b, expected->owner->regions[0]);
    kg_value *old = kg_build_convert(&body, KG_OP_BITCAST, atomic->type, expected);
    kg_value *updated = build_update(&body, atomic, old);
    end_swap_loop(&body, atomic->buffer, offset, expected,
                  kg_build_convert(&body, KG_OP_BITCAST, bits, updated));
    return kg_build_convert(b, KG_OP_BITCAST, atomic->type, kg_loop_final(expected));
}

/* An atomic on 8 or 16 bits, as a swap of the word around them. */
static kg_value *build_word_loop(kg_builder *b, const kg_value *atomic, kg_values *loops)
{
    kg_type bits = kg_integer_type(kg_type_size(atomic->type));
    kg_value *place = kg_arg(atomic, 0);
    if (atomic->buffer->space == KG_GLOBAL && !atomic->buffer->is_aligned)
        place = kg_build2(b, KG_OP_ADD, place,
                          kg_leaf(b->module, KG_OP_ADDRESS, KG_I64, 0, atomic->buffer));
    kg_value *byte = kg_build2_int(b, KG_OP_AND, place, 3);
    kg_value *offset = kg_build2(b, KG_OP_SUB, kg_arg(atomic, 0), byte);
    kg_value *shift = kg_build2_int(b, KG_OP_MUL, kg_build_resize(b, KG_I32, byte, false), 8);
    kg_value *guess = kg_build_load(b, KG_I32, atomic->buffer, offset);
    guess->flags = KG_VOLATILE;
    kg_value *expected = start_swap_loop(b, guess, loops);

    kg_builder body = kg_builder_inside(b, expected->owner->regions[0]);
    kg_value *old =
        kg_build_resize(&body, bits, kg_build2(&body, KG_OP_LSHR, expected, shift), false);
    kg_value *updated =
        build_update(&body, atomic, kg_build_convert(&body, KG_OP_BITCAST, atomic->type, old));
    kg_value *change =
        kg_build2(&body, KG_OP_XOR, old, kg_build_convert(&body, KG_OP_BITCAST, bits, updated));
    change = kg_build2(&body, KG_OP_SHL, kg_build_resize(&body, KG_I32, change, false), shift);
    end_swap_loop(&body, atomic->buffer, offset, expected,
                  kg_build2(&body, KG_OP_XOR, expected, change));
    old = kg_build_resize(b, bits, kg_build2(b, KG_OP_LSHR, kg_loop_final(expected), shift), false);
    return kg_build_convert(b, KG_OP_BITCAST, atomic->type, old);
}

static void fit_atomic(const kg_printer *p, kg_value *atomic, kg_values *swap_loops)
{
    kg_builder b = kg_builder_before(p->module, atomic);
    kg_space space = atomic->buffer->space;
    if (space == KG_PRIVATE || (space == KG_SHARED && p->language->runs_whole_blocks)) {
        substitute(atomic, build_plain_update(&b, atomic));
        return;
    }
    if (atomic->flags & KG_CONSECUTIVE ||
        kg_find_atomic(p->language, p->arena, atomic, atomic->type))
        return;
    if (kg_is_portable(p->dialect) && kg_type_size(atomic->type) < 4) {
        substitute(atomic, build_word_loop(&b, atomic, swap_loops));
        return;
    }

    kg_type bits = kg_integer_type(kg_type_size(atomic->type));
    if (atomic->imm == KG_COMBINE_ADD || !kg_find_atomic(p->language, p->arena, atomic, bits)) {
        substitute(atomic, build_swap_loop(&b, atomic, swap_loops));
        return;
    }
    kg_value *operand = kg_build_convert(&b, KG_OP_BITCAST, bits, kg_arg(atomic, 1));
    kg_value *old =
        kg_build_atomic(&b, (kg_combiner)atomic->imm, atomic->buffer, kg_arg(atomic, 0), operand);
    substitute(atomic, kg_build_convert(&b, KG_OP_BITCAST, atomic->type, old));
}

/* ---- Warps ---- */

/* NULL where every warp is whole, or the block's shape is not known. */
static kg_value *build_member_mask(kg_builder *b)
{
    uint32_t threads = kg_module_block_threads(b->module);
    uint32_t rest = threads % KG_WARP_THREADS;
    if (rest == 0)
        return NULL;
    kg_value *some = kg_int(b->module, KG_I32, (INT64_C(1) << rest) - 1);
    if (threads == rest)
        return some;
    kg_value *is_whole = kg_build2_int(b, KG_OP_SLT, kg_build_thread_rank(b), threads - rest);
    kg_value *mask = kg_build_select(b, is_whole, kg_int(b->module, KG_I32, -1), some);
    mask->name = "lanes";
    return mask;
}

static kg_value *build_narrow_shuffle(kg_builder *b, const kg_value *shuffle)
{
    kg_type bits = kg_integer_type(kg_type_size(shuffle->type));
    kg_value *narrow = kg_build_convert(b, KG_OP_BITCAST, bits, kg_arg(shuffle, 0));
    kg_value *args[] = {kg_build_resize(b, KG_I32, narrow, false), kg_arg(shuffle, 1),
                        kg_arg(shuffle, 2), kg_arg(shuffle, 3)};
    narrow = kg_build_resize(b, bits, kg_build(b, shuffle->op, KG_I32, 4, args), false);
    return kg_build_convert(b, KG_OP_BITCAST, shuffle->type, narrow);
}

static void fit_warp_op(kg_module *module, kg_value *inst, kg_value *members)
{
    if (members)
        inst->args.items[inst->args.count - 1] = members;
    if (!kg_op_is_shuffle(inst->op) || kg_type_size(inst->type) >= 4)
        return;
    kg_builder b = kg_builder_before(module, inst);
    substitute(inst, build_narrow_shuffle(&b, inst));
}

/* Returns the loops that stand in for atomics. */
static kg_values fit_ops(const kg_printer *p, const kg_function *function)
{
    kg_values swap_loops = {0};
    kg_builder start = kg_builder_at_start(p->module, function->body);
    kg_value *members = p->dialect == KG_DIALECT_CUDA ? build_member_mask(&start) : NULL;
    KG_WALK (inst, function->body) {
        if (inst->op == KG_OP_ATOMIC || inst->op == KG_OP_COMPARE_SWAP)
            fit_atomic(p, inst, &swap_loops);
        else if (kg_class(inst) == KG_CLASS_WARP && !p->language->runs_whole_blocks)
            fit_warp_op(p->module, inst, members);
    }
    kg_resolve_region(function->body);
    return swap_loops;
}

/* ---- Indices ---- */

/* The constant by which `value` multiplies its first operand, or 0. */
static int64_t constant_factor(const kg_value *value)
{
    if ((value->op != KG_OP_MUL && value->op != KG_OP_SHL) || !kg_is_const(kg_arg(value, 1)))
        return 0;
    int64_t constant = kg_const_signed(kg_arg(value, 1));
    if (value->op == KG_OP_MUL)
        return constant;
    return constant >= 0 && constant < 62 ? INT64_C(1) << constant : 0;
}

static bool is_multiple(const kg_value *offset, int64_t size, int depth)
{
    if (kg_is_const(offset))
        return kg_const_signed(offset) % size == 0;
    if (constant_factor(offset))
        return constant_factor(offset) % size == 0;
    return (offset->op == KG_OP_ADD || offset->op == KG_OP_SUB) && depth < DEEPEST_OFFSET &&
           is_multiple(kg_arg(offset, 0), size, depth + 1) &&
           is_multiple(kg_arg(offset, 1), size, depth + 1);
}

/* `quotients` remembers the results for one size. */
static kg_value *build_quotient(kg_map *quotients, kg_value *offset, int64_t size)
{
    kg_module *module = quotients->module;
    if (kg_is_const(offset))
        return kg_int(module, KG_I64, kg_const_signed(offset) / size);
    int64_t factor = constant_factor(offset);
    if (factor == size)
        return kg_arg(offset, 0);
    kg_value *quotient = kg_map_get(quotients, offset);
    if (quotient)
        return quotient;

    kg_value *x = factor ? kg_arg(offset, 0) : build_quotient(quotients, kg_arg(offset, 0), size);
    kg_value *y = factor ? kg_int(module, KG_I64, factor / size)
                         : build_quotient(quotients, kg_arg(offset, 1), size);
    kg_builder b = kg_builder_before(module, offset);
    quotient = kg_build2(&b, factor ? KG_OP_MUL : offset->op, x, y);
    quotient->flags = offset->flags;
    kg_map_set(quotients, offset, quotient);
    return quotient;
}

/* Returns the accesses that now take an index. */
static kg_values recover_indices(kg_module *module, const kg_function *function)
{
    kg_map quotients[] = {{.module = module}, {.module = module}, {.module = module}};
    kg_values indexed = {0};
    KG_WALK (inst, function->body) {
        if (kg_class(inst) != KG_CLASS_MEMORY)
            continue;
        kg_value *index = kg_arg(inst, 0);
        unsigned size = kg_type_size(kg_access_type(inst));
        if (size > 1 && !is_multiple(index, size, 0))
            continue;
        if (size > 1)
            index = build_quotient(&quotients[size / 4], index, size);
        bool is_signed_int = index->op == KG_OP_SEXT && kg_arg(index, 0)->type == KG_I32;
        inst->args.items[0] = is_signed_int ? kg_arg(index, 0) : index;
        KG_PUSH(module->scratch, indexed, inst);
    }
    return indexed;
}

/* ---- Notes ---- */

static void forget_uses(uint32_t *uses, const kg_values *operands)
{
    for (size_t i = 0; i < operands->count; i++)
        uses[operands->items[i]->id]--;
}

static void remove_unused(kg_region *region, uint32_t *uses)
{
    KG_FOR_EACH_REVERSE (inst, region) {
        KG_FOR_EACH_REGION (inner, inst)
            remove_unused(inner, uses);
        bool is_harmless = kg_op_is_pure(inst->op) || inst->op == KG_OP_LOAD ||
                           inst->op == KG_OP_BALLOT || kg_op_is_shuffle(inst->op);
        if (uses[inst->id] == 0 && is_harmless) {
            forget_uses(uses, &inst->args);
            kg_remove(inst);
        }
    }
}

static void note_access(kg_buffer_notes *notes, const kg_value *inst)
{
    notes->is_used = true;
    notes->is_written |= inst->op != KG_OP_LOAD;
    notes->is_volatile |= (inst->flags & KG_VOLATILE) != 0;
    notes->takes_locks |= inst->op == KG_OP_ATOMIC && inst->flags & KG_CONSECUTIVE;
    /* No compiler moves an atomic on the strength of its type. */
    if (inst->op != KG_OP_LOAD && inst->op != KG_OP_STORE) {
        if (!notes->is_typed)
            notes->element = inst->type;
        return;
    }
    kg_type type = kg_access_type(inst);
    notes->element = !notes->is_typed || notes->element == type ? type : KG_VOID;
    notes->is_typed = true;
}

static void note_signs(const kg_printer *p, const kg_value *inst)
{
    bool is_signed = inst->op == KG_OP_SEXT || inst->op == KG_OP_SLT || inst->op == KG_OP_SLE ||
                     inst->op == KG_OP_SINT_TO_FLOAT || inst->flags & KG_NO_WRAP ||
                     kg_class(inst) == KG_CLASS_MEMORY;
    for (size_t i = 0; is_signed && i < inst->args.count; i++)
        kg_notes(p, kg_arg(inst, i))->is_read_as_signed = true;
}

static void note_jobs(const kg_printer *p, const kg_value *inst)
{
    if (inst->op == KG_OP_LOOP)
        kg_notes(p, kg_loop_limit(inst))->job = "trips";
    if ((inst->op == KG_OP_FADD || inst->op == KG_OP_FMAX || inst->op == KG_OP_FMIN) &&
        kg_op_is_shuffle(kg_arg(inst, 1)->op))
        kg_notes(p, inst)->job = inst->op == KG_OP_FADD ? "total" : "best";
    if (kg_class(inst) != KG_CLASS_MEMORY)
        return;
    const kg_value *place = kg_arg(inst, 0);
    if (place->op == KG_OP_ADD && kg_is_const(kg_arg(place, 1)))
        kg_notes(p, kg_arg(place, 0))->job = "at";
    if (kg_class(place) == KG_CLASS_INTEGER)
        kg_notes(p, place)->job = "at";
}

kg_function *kg_prepare_printing(kg_printer *p, const kg_function *function)
{
    kg_module *module = p->module;
    kg_function *copy = kg_clone_function(function, function->name);
    module->functions.count--; /* the copy is the printer's own */
    copy->dynamic_bytes = function->dynamic_bytes;
    copy->least_blocks = function->least_blocks;
    for (int axis = 0; axis < 3; axis++)
        copy->block[axis] = function->block[axis];
    copy->worker_sums = function->worker_sums;
    kg_values swap_loops = fit_ops(p, copy);
    kg_values indexed = recover_indices(module, copy);
    kg_values tested = function->lanes > 1 ? (kg_values){0} : kg_shape_loops(copy);
    uint32_t *uses = kg_count_uses(copy);
    remove_unused(copy->body, uses);

    p->values = KG_NEW_ARRAY(p->arena, kg_value_notes, module->value_count);
    p->lanes = function->lanes;
    const bool *varies = p->lanes > 1 ? kg_find_varying(copy) : NULL;
    for (size_t i = 0; i < module->value_count; i++)
        p->values[i] = (kg_value_notes){.uses = uses[i], .varies = varies && varies[i]};
    for (size_t i = 0; i < indexed.count; i++)
        kg_notes(p, indexed.items[i])->takes_index = true;
    for (size_t i = 0; i < tested.count; i++)
        kg_notes(p, tested.items[i])->tests_first = true;
    for (size_t i = 0; i < swap_loops.count; i++)
        kg_notes(p, swap_loops.items[i])->is_lock_free = true;
    p->buffers = KG_NEW_ARRAY(p->arena, kg_buffer_notes, module->buffers.count);
    KG_WALK (inst, copy->body) {
        note_signs(p, inst);
        note_jobs(p, inst);
        if (inst->buffer)
            note_access(&p->buffers[inst->buffer->id], inst);
    }
    return copy;
}
