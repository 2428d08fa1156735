/* Where shadows live, how they start and end, and the small builders that both modes share. */
#include "ad/shadows.h"

#include "ad/side_buffers.h"
#include "ir/shape.h"

enum { CONVERSION_BLOCKS = 4096, LONGEST_UNROLLED_FILL = 64 };

kg_type kg_derivative_type(kg_type type)
{
    return type == KG_F64 ? KG_F64 : KG_F32;
}

kg_value *kg_build_sum(kg_builder *b, kg_value *x, kg_value *y)
{
    if (!x || !y)
        return x ? x : y;
    kg_value *sum = kg_build2(b, KG_OP_FADD, x, y);
    sum->flags = KG_ANY_ORDER;
    return sum;
}

kg_value *kg_or_zero(kg_module *module, kg_value *derivative, kg_type primal_type)
{
    return derivative ? derivative : kg_zero(module, kg_derivative_type(primal_type));
}

kg_value *kg_derivative_of(const kg_map *derivatives, const kg_value *value)
{
    return kg_or_zero(derivatives->module, kg_map_get(derivatives, value), value->type);
}

void kg_name_derivative(kg_module *module, kg_value *derivative, const kg_value *primal)
{
    if (derivative && !derivative->name && primal->name && kg_class(derivative) != KG_CLASS_LEAF)
        derivative->name = kg_format(module->arena, "d_%s", primal->name);
}

static void note_float_type(kg_shadow *shadow, kg_type type)
{
    if (!kg_type_is_float(type))
        return;
    if (kg_type_size(type) == 2)
        shadow->stretch = 2;
    if (shadow->cell != KG_F32)
        shadow->cell = kg_derivative_type(type);
}

static kg_buffer *add_callers_buffer(kg_plan *plan, kg_buffer *primal, const char *suffix)
{
    const char *name = kg_format(plan->module->arena, "d_%s%s", primal->name, suffix);
    kg_buffer *buffer = kg_plan_add_buffer(plan, name, KG_ROLE_SHADOW, primal->dtype,
                                           KG_FROM_CALLER, kg_plan_bytes(plan, primal));
    buffer->origin = primal;
    return buffer;
}

static void add_ends(kg_plan *plan, kg_shadow *shadow, kg_buffer *primal, size_t layer, bool given,
                     bool wanted)
{
    size_t port = kg_port_index(plan, layer, (size_t)primal->parameter);
    if ((given || wanted) && shadow->stretch == 2 && kg_dtype_size(primal->dtype) != 2)
        kg_raise(plan->module->arena, KG_UNSUPPORTED, primal->position,
                 "`%s` is passed as %s but holds 16-bit floats; pass it as float16 or bfloat16",
                 primal->name, kg_dtype_name(primal->dtype));
    if (given)
        shadow->given = plan->given[port] = add_callers_buffer(plan, primal, wanted ? "_in" : "");
    if (wanted)
        shadow->wanted = plan->wanted[port] = add_callers_buffer(plan, primal, "");
}

kg_shadows *kg_find_shadows(kg_plan *plan, const kg_activity *activity, const bool *given,
                            const bool *wanted, size_t layer)
{
    kg_module *module = plan->module;
    kg_shadows *shadows = KG_NEW(module->arena, kg_shadows);
    size_t count = module->buffers.count;
    *shadows = (kg_shadows){plan, activity, KG_NEW_ARRAY(module->arena, kg_shadow, count), count};
    for (size_t i = 0; i < count; i++) {
        shadows->of[i].stretch = 1;
        if (module->buffers.items[i]->space == KG_GLOBAL)
            note_float_type(&shadows->of[i], kg_dtype_type(module->buffers.items[i]->dtype));
    }
    for (size_t i = 0; i < module->functions.count; i++)
        KG_WALK (inst, module->functions.items[i]->body)
            if (kg_class(inst) == KG_CLASS_MEMORY &&
                kg_is_active(activity, inst->op == KG_OP_LOAD ? inst : kg_arg(inst, 1)))
                note_float_type(&shadows->of[inst->buffer->id], kg_access_type(inst));
    for (size_t i = 0; i < count; i++) {
        kg_buffer *primal = module->buffers.items[i];
        if (shadows->of[i].cell == KG_VOID)
            shadows->of[i].cell = KG_F32;
        if (primal->parameter >= 0)
            add_ends(plan, &shadows->of[i], primal, layer, given[primal->parameter],
                     wanted[primal->parameter]);
    }
    return shadows;
}

kg_buffer *kg_add_own_shadow(kg_plan *plan, const kg_shadow *shadow, kg_buffer *primal)
{
    kg_module *module = plan->module;
    const char *name = kg_format(module->arena, "d_%s", primal->name);
    kg_dtype dtype = kg_type_dtype(shadow->cell);
    uint64_t cell = kg_type_size(shadow->cell),
             size = (primal->size * shadow->stretch + cell - 1) / cell * cell;
    kg_buffer *buffer = kg_module_add_buffer(module, name, primal->space, KG_ROLE_SHADOW, dtype,
                                             primal->space == KG_GLOBAL ? 0 : size);
    buffer->origin = primal;
    buffer->position = primal->position;
    return buffer;
}

void kg_place_shadows(kg_shadows *shadows)
{
    for (size_t i = 0; i < shadows->count; i++) {
        kg_buffer *primal = shadows->plan->module->buffers.items[i];
        kg_shadow *shadow = &shadows->of[i];
        shadow->is_read_only &= shadow->given && shadow->stretch == 1;
        if (!kg_buffer_is_active(shadows->activity, primal))
            continue;
        if (shadow->is_read_only)
            shadow->buffer = shadow->given;
        else if (shadow->wanted && shadow->stretch == 1)
            shadow->buffer = shadow->wanted;
        else
            shadow->buffer = kg_add_own_shadow(shadows->plan, shadow, primal);
    }
}

void kg_plan_conversion(kg_plan *plan, kg_phase phase, kg_buffer *to, kg_buffer *from)
{
    kg_module *module = plan->module;
    kg_quantities *q = module->quantities;
    kg_type source = kg_dtype_type(from->dtype), target = kg_dtype_type(to->dtype);
    const kg_quantity *count =
        kg_calculate(q, KG_QUOTIENT, kg_plan_bytes(plan, to), kg_number(q, kg_type_size(target)));
    kg_function *function = kg_module_add_function(module, "convert");
    kg_builder b = kg_builder_at_end(module, function->body);

    kg_value *width = kg_build_block_threads(&b, KG_I64);
    kg_value *first =
        kg_build2(&b, KG_OP_ADD, kg_build2(&b, KG_OP_MUL, kg_build_block_rank(&b), width),
                  kg_build_resize(&b, KG_I64, kg_build_thread_rank(&b), false));
    kg_value *stride = kg_build2(&b, KG_OP_MUL, kg_build_block_count(&b), width);
    kg_value *end = kg_plan_add_scalar(plan, "count", KG_DTYPE_INT64, count);
    kg_value *loop = kg_build_loop(&b, kg_build2(&b, KG_OP_SLT, first, end), NULL);
    kg_value *index = kg_loop_add_variable(module, loop, first);
    b = kg_builder_inside(&b, loop->regions[0]);
    kg_value *value =
        kg_build_load(&b, source, from, kg_build_offset(&b, index, kg_type_size(source)));
    kg_build_store(&b, to, kg_build_offset(&b, index, kg_type_size(target)),
                   kg_build_convert(&b, KG_OP_FCONVERT, target, value));
    kg_value *next = kg_build2(&b, KG_OP_ADD, index, stride);
    kg_loop_set_next(index, next);
    kg_loop_set_go(loop, kg_build2(&b, KG_OP_SLT, next, end));

    int64_t threads = kg_most_block_threads(module);
    const kg_quantity *blocks =
        kg_calculate(q, KG_QUOTIENT, kg_shifted(q, count, threads - 1), kg_number(q, threads));
    kg_step *step = kg_plan_launch(plan, phase, function);
    step->grid[0] = kg_calculate(q, KG_SMALLER, blocks, kg_number(q, CONVERSION_BLOCKS));
    step->grid[1] = step->grid[2] = kg_number(q, 1);
}

void kg_plan_transfer(kg_plan *plan, kg_phase phase, kg_buffer *to, kg_buffer *from, bool converts)
{
    if (!from)
        kg_plan_zero(plan, phase, to);
    else if (converts)
        kg_plan_conversion(plan, phase, to, from);
    else if (to != from)
        kg_plan_copy(plan, phase, to, from);
}

const kg_quantity *kg_shadow_bytes(const kg_plan *plan, const kg_shadow *shadow)
{
    return kg_scaled(plan->module->quantities, kg_plan_bytes(plan, shadow->buffer->origin),
                     shadow->stretch);
}

void kg_plan_shadow_starts(const kg_shadows *shadows, kg_phase phase)
{
    for (size_t i = 0; i < shadows->count; i++) {
        const kg_shadow *shadow = &shadows->of[i];
        if (!shadow->buffer || shadow->buffer->space != KG_GLOBAL)
            continue;
        if (shadow->buffer != shadow->given && shadow->buffer != shadow->wanted)
            kg_plan_provide(shadows->plan, shadow->buffer, KG_TEMPORARY,
                            kg_shadow_bytes(shadows->plan, shadow));
        if (!shadow->needs_no_start)
            kg_plan_transfer(shadows->plan, phase, shadow->buffer, shadow->given,
                             shadow->stretch == 2);
    }
}

void kg_plan_shadow_ends(const kg_shadows *shadows, kg_phase phase)
{
    for (size_t i = 0; i < shadows->count; i++) {
        const kg_shadow *shadow = &shadows->of[i];
        if (shadow->wanted)
            kg_plan_transfer(shadows->plan, phase, shadow->wanted, shadow->buffer,
                             shadow->buffer && shadow->stretch == 2);
    }
}

const kg_shadow *kg_shadow_of(const kg_shadows *shadows, const kg_buffer *primal)
{
    return primal->id < shadows->count && shadows->of[primal->id].buffer ? &shadows->of[primal->id]
                                                                         : NULL;
}

kg_value *kg_build_shadow_offset(kg_builder *b, const kg_shadow *shadow, kg_value *offset)
{
    return shadow->stretch == 1 ? offset : kg_build_offset(b, offset, shadow->stretch);
}

void kg_build_shadow_clear(kg_builder *b, const kg_shadow *shadow, kg_value *offset, kg_type type,
                           bool keep_own)
{
    int64_t cell = kg_type_size(shadow->cell),
            bytes = (int64_t)kg_type_size(type) * shadow->stretch;
    offset = kg_build_shadow_offset(b, shadow, offset);
    if (bytes < cell)
        offset = kg_build2_int(b, KG_OP_AND, offset, -cell);
    for (int64_t at = keep_own ? kg_type_size(kg_derivative_type(type)) : 0; at < bytes; at += cell)
        kg_build_store(b, shadow->buffer, kg_build2_int(b, KG_OP_ADD, offset, at),
                       kg_zero(b->module, shadow->cell));
}

void kg_build_zero_fill(kg_builder *b, kg_buffer *buffer, kg_type cell)
{
    kg_module *module = b->module;
    int64_t size = kg_type_size(cell), count = (int64_t)buffer->size / size;
    bool is_shared = buffer->space == KG_SHARED;
    if (is_shared && kg_serves_any_launch(module)) {
        kg_value *index;
        kg_builder body =
            kg_build_strided_loop(b, kg_build_thread_rank(b), kg_build_block_threads(b, KG_I32),
                                  kg_int(module, KG_I32, count), &index);
        index->name = "cell";
        kg_build_store(&body, buffer, kg_build_offset(&body, index, (uint64_t)size),
                       kg_zero(module, cell));
        return;
    }
    int64_t threads = is_shared ? kg_module_block_threads(module) : 1;
    int64_t rounds = (count + threads - 1) / threads;
    if (!is_shared && count <= LONGEST_UNROLLED_FILL) {
        for (int64_t i = 0; i < count; i++)
            kg_build_store(b, buffer, kg_int(module, KG_I64, i * size), kg_zero(module, cell));
        return;
    }
    kg_value *first = is_shared ? kg_build_thread_rank(b) : kg_zero(module, KG_I32);
    kg_value *loop = kg_build_loop(b, NULL, kg_int(module, KG_I32, rounds));
    kg_builder body = kg_builder_inside(b, loop->regions[0]);
    kg_value *index = kg_build2(&body, KG_OP_ADD, first,
                                kg_build2_int(&body, KG_OP_MUL, kg_loop_trip(loop), threads));
    kg_builder inside = kg_build_when(&body, kg_build2_int(&body, KG_OP_SLT, index, count));
    kg_build_store(&inside, buffer, kg_build_offset(&inside, index, (uint64_t)size),
                   kg_zero(module, cell));
}

kg_value *kg_build_winners_share(kg_builder *b, kg_op reduce, kg_value *amount, kg_value *wins)
{
    kg_value *one = kg_float(b->module, amount->type, 1);
    kg_value *vote = kg_build_only_if(b, wins, one);
    kg_value *sum = kg_build_reduce(b, reduce, KG_COMBINE_ADD, amount);
    kg_value *winners = kg_build_reduce(b, reduce, KG_COMBINE_ADD, vote);
    /* Nobody equals a NaN. */
    return kg_build2(b, KG_OP_FDIV, sum, kg_build2(b, KG_OP_FMAX, winners, one));
}
