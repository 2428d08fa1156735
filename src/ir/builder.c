/* Building instructions at a cursor. */
#include "ir/builder.h"

#include <math.h>

kg_builder kg_builder_before(kg_module *module, kg_value *inst)
{
    return (kg_builder){module, inst->parent, inst, inst->position};
}

kg_builder kg_builder_after(kg_module *module, kg_value *inst)
{
    return (kg_builder){module, inst->parent, inst->next, inst->position};
}

kg_builder kg_builder_at_end(kg_module *module, kg_region *region)
{
    return (kg_builder){module, region, NULL, region->owner ? region->owner->position : KG_NOWHERE};
}

kg_builder kg_builder_at_start(kg_module *module, kg_region *region)
{
    kg_builder b = kg_builder_at_end(module, region);
    b.before = region->first;
    return b;
}

kg_builder kg_builder_inside(const kg_builder *b, kg_region *region)
{
    return (kg_builder){b->module, region, NULL, b->position};
}

kg_value *kg_build(kg_builder *b, kg_op op, kg_type type, size_t count, kg_value *const *args)
{
    kg_value *inst = kg_value_create(b->module, op, type);
    inst->args = (kg_values){KG_NEW_ARRAY(b->module->arena, kg_value *, count), count, count};
    for (size_t i = 0; i < count; i++)
        inst->args.items[i] = args[i];
    inst->position = b->position;
    kg_insert(b->region, b->before, inst);
    return inst;
}

kg_value *kg_build1(kg_builder *b, kg_op op, kg_value *x)
{
    return kg_build(b, op, x->type, 1, &x);
}

kg_value *kg_build2(kg_builder *b, kg_op op, kg_value *x, kg_value *y)
{
    kg_op_class class = kg_ops[op].class;
    bool compares = class == KG_CLASS_COMPARE || class == KG_CLASS_FLOAT_COMPARE;
    return kg_build(b, op, compares ? KG_BOOL : x->type, 2, (kg_value *[]){x, y});
}

kg_value *kg_build3(kg_builder *b, kg_op op, kg_value *x, kg_value *y, kg_value *z)
{
    return kg_build(b, op, x->type, 3, (kg_value *[]){x, y, z});
}

kg_value *kg_build2_int(kg_builder *b, kg_op op, kg_value *x, int64_t y)
{
    return kg_build2(b, op, x, kg_int(b->module, x->type, y));
}

kg_value *kg_build2_float(kg_builder *b, kg_op op, kg_value *x, double y)
{
    return kg_build2(b, op, x, kg_float(b->module, x->type, y));
}

kg_value *kg_build_unwrapped(kg_builder *b, kg_op op, kg_value *x, kg_value *y)
{
    kg_value *result = kg_build2(b, op, x, y);
    result->flags = KG_NO_WRAP;
    return result;
}

kg_value *kg_build_unwrapped_int(kg_builder *b, kg_op op, kg_value *x, int64_t y)
{
    return kg_build_unwrapped(b, op, x, kg_int(b->module, x->type, y));
}

kg_value *kg_build_not(kg_builder *b, kg_value *condition)
{
    return kg_build2_int(b, KG_OP_XOR, condition, 1);
}

kg_value *kg_build_select(kg_builder *b, kg_value *condition, kg_value *x, kg_value *y)
{
    return kg_build(b, KG_OP_SELECT, x->type, 3, (kg_value *[]){condition, x, y});
}

kg_value *kg_build_only_if(kg_builder *b, kg_value *condition, kg_value *x)
{
    return kg_build_select(b, condition, x, kg_zero(b->module, x->type));
}

kg_value *kg_build_convert(kg_builder *b, kg_op op, kg_type type, kg_value *x)
{
    return x->type == type ? x : kg_build(b, op, type, 1, &x);
}

kg_value *kg_build_resize(kg_builder *b, kg_type type, kg_value *x, bool is_signed)
{
    kg_op widen = is_signed ? KG_OP_SEXT : KG_OP_ZEXT;
    return kg_build_convert(b, kg_type_bits(type) < kg_type_bits(x->type) ? KG_OP_TRUNC : widen,
                            type, x);
}

kg_value *kg_build_load(kg_builder *b, kg_type type, kg_buffer *buffer, kg_value *offset)
{
    kg_value *load = kg_build(b, KG_OP_LOAD, type, 1, &offset);
    load->buffer = buffer;
    return load;
}

kg_value *kg_build_store(kg_builder *b, kg_buffer *buffer, kg_value *offset, kg_value *value)
{
    kg_value *store = kg_build(b, KG_OP_STORE, KG_VOID, 2, (kg_value *[]){offset, value});
    store->buffer = buffer;
    return store;
}

kg_value *kg_build_atomic(kg_builder *b, kg_combiner combiner, kg_buffer *buffer, kg_value *offset,
                          kg_value *operand)
{
    kg_value *atomic = kg_build(b, KG_OP_ATOMIC, operand->type, 2, (kg_value *[]){offset, operand});
    atomic->buffer = buffer;
    atomic->imm = combiner;
    return atomic;
}

kg_value *kg_build_offset(kg_builder *b, kg_value *index, uint64_t element_bytes)
{
    return kg_build_unwrapped(b, KG_OP_MUL, kg_build_resize(b, KG_I64, index, false),
                              kg_int(b->module, KG_I64, (int64_t)element_bytes));
}

static kg_value *all_lanes(const kg_builder *b)
{
    return kg_int(b->module, KG_I32, -1);
}

kg_value *kg_build_barrier(kg_builder *b)
{
    return kg_build(b, KG_OP_BARRIER, KG_VOID, 0, NULL);
}

kg_value *kg_build_warp_barrier(kg_builder *b)
{
    return kg_build(b, KG_OP_WARP_BARRIER, KG_VOID, 1, (kg_value *[]){all_lanes(b)});
}

kg_value *kg_build_ballot(kg_builder *b, kg_value *condition)
{
    return kg_build(b, KG_OP_BALLOT, KG_I32, 2, (kg_value *[]){condition, all_lanes(b)});
}

kg_value *kg_build_shuffle(kg_builder *b, kg_op op, kg_value *value, kg_value *lane, int width)
{
    return kg_build(b, op, value->type, 4,
                    (kg_value *[]){value, lane, kg_int(b->module, KG_I32, width), all_lanes(b)});
}

kg_value *kg_build_reduce(kg_builder *b, kg_op op, kg_combiner combiner, kg_value *value)
{
    kg_value *reduce = kg_build1(b, op, value);
    reduce->imm = combiner;
    return reduce;
}

/* CUDA's atomicInc and atomicDec, which count within 0 to `top`. */
static kg_value *build_wrapping_step(kg_builder *b, bool up, kg_value *x, kg_value *top)
{
    if (up) {
        kg_value *wraps = kg_build2(b, KG_OP_ULE, top, x);
        return kg_build_select(b, wraps, kg_zero(b->module, x->type),
                               kg_build2_int(b, KG_OP_ADD, x, 1));
    }
    return kg_build2(b, KG_OP_UMIN, kg_build2_int(b, KG_OP_SUB, x, 1), top);
}

kg_value *kg_build_combine(kg_builder *b, kg_combiner combiner, kg_value *x, kg_value *y)
{
    static const kg_op ops[KG_COMBINER_COUNT] = {
        [KG_COMBINE_ADD] = KG_OP_ADD,   [KG_COMBINE_MUL] = KG_OP_MUL,
        [KG_COMBINE_SMIN] = KG_OP_SMIN, [KG_COMBINE_SMAX] = KG_OP_SMAX,
        [KG_COMBINE_UMIN] = KG_OP_UMIN, [KG_COMBINE_UMAX] = KG_OP_UMAX,
        [KG_COMBINE_FMIN] = KG_OP_FMIN, [KG_COMBINE_FMAX] = KG_OP_FMAX,
        [KG_COMBINE_AND] = KG_OP_AND,   [KG_COMBINE_OR] = KG_OP_OR,
        [KG_COMBINE_XOR] = KG_OP_XOR,
    };
    if (combiner == KG_COMBINE_EXCHANGE)
        return y;
    if (combiner == KG_COMBINE_INCREMENT || combiner == KG_COMBINE_DECREMENT)
        return build_wrapping_step(b, combiner == KG_COMBINE_INCREMENT, x, y);
    kg_op op = ops[combiner];
    kg_type type = x->type;
    if (!kg_type_is_float(type))
        return kg_build2(b, op, x, y);

    op = op == KG_OP_ADD ? KG_OP_FADD : op == KG_OP_MUL ? KG_OP_FMUL : op;
    bool on_bits = kg_ops[op].class == KG_CLASS_INTEGER;
    kg_op convert = on_bits ? KG_OP_BITCAST : KG_OP_FCONVERT;
    kg_type wide = on_bits ? kg_integer_type(kg_type_size(type)) : type == KG_F64 ? type : KG_F32;
    x = kg_build_convert(b, convert, wide, x);
    y = kg_build_convert(b, convert, wide, y);
    return kg_build_convert(b, convert, type, kg_build2(b, op, x, y));
}

kg_value *kg_combiner_identity(kg_module *module, kg_combiner combiner, kg_type type)
{
    uint64_t largest_signed = kg_type_mask(type) >> 1;
    switch (combiner) {
    case KG_COMBINE_MUL:
        return kg_type_is_float(type) ? kg_float(module, type, 1) : kg_int(module, type, 1);
    case KG_COMBINE_FMIN: return kg_float(module, type, INFINITY);
    case KG_COMBINE_FMAX: return kg_float(module, type, -INFINITY);
    case KG_COMBINE_SMIN: return kg_leaf(module, KG_OP_CONST, type, largest_signed, NULL);
    case KG_COMBINE_SMAX: return kg_leaf(module, KG_OP_CONST, type, largest_signed + 1, NULL);
    case KG_COMBINE_UMIN:
    case KG_COMBINE_AND: return kg_int(module, type, -1);
    default: return kg_zero(module, type);
    }
}

kg_value *kg_build_shuffle_source(kg_builder *b, kg_op op, kg_value *lane, kg_value *operand,
                                  kg_value *width)
{
    kg_value *within = kg_build2_int(b, KG_OP_SUB, width, 1);
    kg_value *first = kg_build2(b, KG_OP_AND, lane, kg_build2_int(b, KG_OP_XOR, within, -1));
    if (op == KG_OP_SHUFFLE_INDEX)
        return kg_build2(b, KG_OP_OR, first, kg_build2(b, KG_OP_AND, operand, within));

    kg_value *distance = kg_build2_int(b, KG_OP_AND, operand, KG_WARP_THREADS - 1);
    kg_op step = op == KG_OP_SHUFFLE_UP     ? KG_OP_SUB
                 : op == KG_OP_SHUFFLE_DOWN ? KG_OP_ADD
                                            : KG_OP_XOR;
    kg_value *source = kg_build2(b, step, lane, distance);
    /* An xor may reach into an earlier segment, though not into a later one. */
    kg_value *valid = op == KG_OP_SHUFFLE_UP
                          ? kg_build2(b, KG_OP_SLE, first, source)
                          : kg_build2(b, KG_OP_SLE, source, kg_build2(b, KG_OP_OR, first, within));
    return kg_build_select(b, valid, source, lane);
}

static kg_value *axis(const kg_builder *b, kg_op op, unsigned index)
{
    if (op == KG_OP_BLOCK_SIZE && b->module->block[index])
        return kg_int(b->module, KG_I32, b->module->block[index]);
    return kg_resolve(kg_leaf(b->module, op, KG_I32, index, NULL));
}

static kg_value *build_rank(kg_builder *b, kg_type type, kg_op index, kg_op size)
{
    kg_value *rank = kg_build_resize(b, type, axis(b, index, 2), false);
    for (unsigned i = 2; i-- > 0;) {
        rank = kg_build_unwrapped(b, KG_OP_MUL, rank,
                                  kg_build_resize(b, type, axis(b, size, i), false));
        rank = kg_build_unwrapped(b, KG_OP_ADD, rank,
                                  kg_build_resize(b, type, axis(b, index, i), false));
    }
    return rank;
}

kg_value *kg_build_thread_rank(kg_builder *b)
{
    return build_rank(b, KG_I32, KG_OP_THREAD_INDEX, KG_OP_BLOCK_SIZE);
}

kg_value *kg_build_lane(kg_builder *b)
{
    bool rows_are_whole_warps = b->module->block[0] && b->module->block[0] % KG_WARP_THREADS == 0;
    kg_value *rank =
        rows_are_whole_warps ? axis(b, KG_OP_THREAD_INDEX, 0) : kg_build_thread_rank(b);
    kg_value *lane = kg_build2_int(b, KG_OP_AND, rank, KG_WARP_THREADS - 1);
    lane->name = "lane";
    return lane;
}

kg_value *kg_build_block_rank(kg_builder *b)
{
    return build_rank(b, KG_I64, KG_OP_BLOCK_INDEX, KG_OP_GRID_SIZE);
}

kg_value *kg_build_block_count(kg_builder *b)
{
    kg_value *count = kg_int(b->module, KG_I64, 1);
    for (unsigned i = 0; i < 3; i++)
        count = kg_build2(b, KG_OP_MUL, count,
                          kg_build_resize(b, KG_I64, axis(b, KG_OP_GRID_SIZE, i), false));
    return count;
}

static kg_value *add_projection(kg_module *module, kg_op op, kg_value *owner, kg_type type)
{
    kg_values *list = op == KG_OP_PARAM ? &owner->regions[0]->params : &owner->results;
    kg_value *projection = kg_value_create(module, op, type);
    projection->owner = owner;
    projection->imm = list->count;
    projection->position = owner->position;
    KG_PUSH(module->arena, *list, projection);
    return projection;
}

kg_value *kg_build_if(kg_builder *b, kg_value *condition)
{
    return kg_build(b, KG_OP_IF, KG_VOID, 1, &condition);
}

kg_builder kg_build_when(kg_builder *b, kg_value *condition)
{
    return kg_builder_inside(b, kg_build_if(b, condition)->regions[0]);
}

kg_value *kg_if_add_result(kg_module *module, kg_value *branch, kg_value *if_true,
                           kg_value *if_false)
{
    KG_PUSH(module->arena, branch->regions[0]->yields, if_true);
    KG_PUSH(module->arena, branch->regions[1]->yields, if_false);
    return add_projection(module, KG_OP_RESULT, branch, if_true->type);
}

kg_value *kg_build_loop(kg_builder *b, kg_value *go, kg_value *limit)
{
    kg_module *module = b->module;
    kg_value *yes = kg_int(module, KG_BOOL, 1);
    kg_value *args[] = {go ? go : yes, limit ? limit : kg_int(module, KG_I64, -1)};
    kg_value *loop = kg_build(b, KG_OP_LOOP, KG_VOID, 2, args);
    add_projection(module, KG_OP_PARAM, loop, args[1]->type);
    add_projection(module, KG_OP_RESULT, loop, args[1]->type);
    KG_PUSH(module->arena, loop->regions[0]->yields, yes);
    return loop;
}

kg_value *kg_loop_add_variable(kg_module *module, kg_value *loop, kg_value *initial)
{
    kg_value *limit = kg_loop_limit(loop);
    loop->args.items[loop->args.count - 1] = initial;
    KG_PUSH(module->arena, loop->args, limit);
    kg_value *param = add_projection(module, KG_OP_PARAM, loop, initial->type);
    add_projection(module, KG_OP_RESULT, loop, initial->type);
    KG_PUSH(module->arena, loop->regions[0]->yields, param);
    return param;
}

void kg_loop_set_next(kg_value *param, kg_value *next)
{
    param->owner->regions[0]->yields.items[param->imm] = next;
}

void kg_loop_set_go(kg_value *loop, kg_value *go)
{
    loop->regions[0]->yields.items[0] = go;
}

kg_value *kg_loop_renew_trip(kg_module *module, kg_value *loop, kg_value *limit)
{
    kg_value *old = kg_loop_trip(loop), *trip = kg_value_create(module, KG_OP_PARAM, limit->type);
    trip->owner = loop;
    loop->regions[0]->params.items[0] = trip;
    loop->args.items[loop->args.count - 1] = limit;
    return old;
}

kg_value *kg_loop_trip(const kg_value *loop)
{
    return loop->regions[0]->params.items[0];
}

kg_value *kg_loop_final(const kg_value *param)
{
    return param->owner->results.items[param->imm];
}

bool kg_loop_is_counted(const kg_value *loop)
{
    return kg_is_int(kg_arg(loop, 0), 1) && kg_is_int(loop->regions[0]->yields.items[0], 1) &&
           !kg_is_int(kg_loop_limit(loop), -1);
}

/* The three axes of an index in one integer, as kg_fault has them. */
static kg_value *pack_axes(kg_builder *b, kg_op index, kg_type type, int y_shift, int z_shift)
{
    const int shifts[] = {0, y_shift, z_shift};
    kg_value *packed = kg_zero(b->module, type);
    for (unsigned i = 0; i < 3; i++) {
        kg_value *part = kg_build_resize(b, type, axis(b, index, i), false);
        packed = kg_build2(b, KG_OP_OR, packed, kg_build2_int(b, KG_OP_SHL, part, shifts[i]));
    }
    return packed;
}

kg_value *kg_build_fault(kg_builder *b, kg_value *failed, const char *text, kg_value *first,
                         kg_value *second)
{
    kg_builder inside = kg_build_when(b, failed);
    kg_value *none = kg_zero(b->module, KG_I64);
    kg_value *thread = pack_axes(&inside, KG_OP_THREAD_INDEX, KG_I32, 11, 22);
    kg_value *block = pack_axes(&inside, KG_OP_BLOCK_INDEX, KG_I64, 32, 48);
    kg_value *fault = kg_build(&inside, KG_OP_FAULT, KG_VOID, 5,
                               (kg_value *[]){kg_zero(b->module, KG_I32), thread, block,
                                              first ? first : none, second ? second : none});
    fault->text = text;
    return fault;
}
