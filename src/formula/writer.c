/* A kernel's module, its arguments, and arithmetic on counters. */
#include "formula/writer.h"

#include "analysis/effects.h"
#include "ir/text.h"
#include "opt/opt.h"

#include <string.h>

kg_writer *kg_writer_create(const kg_problem *p, const char *name, const kg_extents *extents,
                            int64_t most_points)
{
    kg_writer *w = KG_NEW(p->work, kg_writer);
    bool is_large = p->schedule->has_large_storage || most_points >= KG_LARGE_COUNT;
    *w = (kg_writer){p, kg_module_create(p->work), .index = is_large ? KG_I64 : KG_I32, *extents};
    w->b = kg_builder_at_end(w->module, kg_module_add_function(w->module, name)->body);
    w->job = KG_NEW(p->schedule->arena, kg_job);
    w->job->kind = KG_JOB_LAUNCH;
    return w;
}

static void drop_unused_buffers(kg_module *module, const uint8_t *uses)
{
    uint32_t count = 0;
    for (size_t i = 0; i < module->buffers.count; i++) {
        if (uses[i]) {
            module->buffers.items[count] = module->buffers.items[i];
            module->buffers.items[count]->id = count;
            count++;
        }
    }
    module->buffers.count = count;
}

/* Arguments are made as code asks for them, and some of that code turns out to be dead. */
static void number_parameters(kg_writer *w, const kg_function *function)
{
    kg_job *job = w->job;
    kg_arena *arena = w->p->schedule->arena;
    const uint32_t *uses = kg_count_uses(function);
    const uint8_t *buffer_uses = kg_buffer_uses(w->module, function->body);
    int parameter = 0;
    for (size_t i = 0; i < w->buffers.count; i++) {
        kg_buffer *buffer = w->buffers.items[i];
        if (!buffer_uses[buffer->id])
            continue;
        job->slots.items[parameter] = job->slots.items[i];
        buffer->parameter = parameter++;
        KG_PUSH(arena, job->names, kg_format(arena, "%s", buffer->name));
    }
    job->slots.count = job->names.count;
    drop_unused_buffers(w->module, buffer_uses);
    size_t count = 0;
    for (size_t i = 0; i < job->scalars.count; i++) {
        kg_value *leaf = w->scalars.items[i];
        kg_scalar scalar = w->module->scalars.items[leaf->imm];
        if (!uses[leaf->id])
            continue;
        scalar.parameter = parameter++;
        w->module->scalars.items[leaf->imm = count] = scalar;
        job->scalars.items[count] = job->scalars.items[i];
        job->scalars.items[count++].name = kg_format(arena, "%s", scalar.name);
    }
    job->scalars.count = w->module->scalars.count = count;
}

void kg_writer_finish(kg_writer *w)
{
    kg_function *function = w->module->functions.items[0];
    kg_schedule *schedule = w->p->schedule;
    kg_remove_dead_code(function);
    number_parameters(w, function);
    kg_text text = {.arena = w->p->work};
    kg_print_module(&text, w->module);
    w->job->text = kg_copy_string(schedule->arena, text.data, text.length);
    KG_PUSH(schedule->arena, schedule->jobs, w->job);
}

static bool is_taken(const kg_writer *w, const char *name)
{
    for (size_t i = 0; i < w->module->buffers.count; i++)
        if (strcmp(w->module->buffers.items[i]->name, name) == 0)
            return true;
    for (size_t i = 0; i < w->module->scalars.count; i++)
        if (strcmp(w->module->scalars.items[i].name, name) == 0)
            return true;
    return false;
}

static const char *unique_name(const kg_writer *w, const char *wanted)
{
    const char *name = wanted;
    for (int number = 2; is_taken(w, name); number++)
        name = kg_format(w->p->work, "%s_%d", wanted, number);
    return name;
}

kg_value *kg_build_argument(kg_writer *w, kg_type type, kg_scalar_source source)
{
    for (size_t i = 0; i < w->scalars.count; i++) {
        const kg_scalar_source *known = &w->job->scalars.items[i];
        if (known->kind == source.kind && known->which == source.which &&
            known->value == source.value && w->scalars.items[i]->type == type &&
            strcmp(known->name, source.name) == 0)
            return w->scalars.items[i];
    }
    kg_value *leaf =
        kg_module_add_scalar(w->module, unique_name(w, source.name), kg_type_dtype(type), -1);
    KG_PUSH(w->p->schedule->arena, w->job->scalars, source);
    KG_PUSH(w->p->work, w->scalars, leaf);
    return leaf;
}

kg_value *kg_build_size(kg_writer *w, const char *name, int64_t size)
{
    if (size >= -1 && size <= 1)
        return kg_int(w->module, w->index, size);
    return kg_build_argument(w, w->index, (kg_scalar_source){name, KG_FIXED, .value = size});
}

kg_value *kg_build_plus(kg_writer *w, kg_value *x, kg_value *y)
{
    if (kg_is_int(x, 0) || kg_is_int(y, 0))
        return kg_is_int(x, 0) ? y : x;
    return kg_build_unwrapped(&w->b, KG_OP_ADD, x, y);
}

kg_value *kg_build_times(kg_writer *w, kg_value *x, kg_value *y)
{
    if (kg_is_int(x, 1) || kg_is_int(y, 0))
        return y;
    return kg_is_int(y, 1) || kg_is_int(x, 0) ? x : kg_build_unwrapped(&w->b, KG_OP_MUL, x, y);
}

kg_value *kg_build_step(kg_writer *w, kg_value *x, int64_t scale, kg_value *y)
{
    return kg_build_plus(w, kg_build_times(w, x, kg_int(w->module, x->type, scale)), y);
}

kg_value *kg_build_and(kg_writer *w, kg_value *x, kg_value *y)
{
    return x && y ? kg_build2(&w->b, KG_OP_AND, x, y) : x ? x : y;
}

kg_builder kg_enter_when(kg_writer *w, kg_value *condition)
{
    kg_builder outside = w->b;
    if (condition)
        w->b = kg_build_when(&outside, condition);
    return outside;
}

kg_values kg_build_shuffles(kg_writer *w, kg_op op, const kg_values *values, int distance)
{
    kg_values moved = {0};
    for (size_t i = 0; i < values->count; i++)
        KG_PUSH(w->p->work, moved,
                kg_build_shuffle(&w->b, op, values->items[i], kg_int(w->module, KG_I32, distance),
                                 KG_WARP_THREADS));
    return moved;
}

kg_buffer *kg_buffer_of(kg_writer *w, const kg_view *view)
{
    for (size_t i = 0; i < w->buffers.count; i++)
        if (w->job->slots.items[i] == view->storage)
            return w->buffers.items[i];
    if (w->buffers.count == KG_MOST_BUFFERS)
        kg_raise_at(w->p->work, KG_UNSUPPORTED, w->p->s->start,
                    "a kernel of this formula needs more than %d arrays; split the formula",
                    KG_MOST_BUFFERS);
    kg_dtype dtype = view->layout.dtype;
    kg_buffer *buffer = kg_module_add_buffer(w->module, unique_name(w, view->name), KG_GLOBAL,
                                             KG_ROLE_USER, dtype, 0);
    KG_PUSH(w->p->work, w->buffers, buffer);
    KG_PUSH(w->p->schedule->arena, w->job->slots, view->storage);
    return buffer;
}

const char *kg_index_name(const kg_problem *p, int index)
{
    if (index < (int)p->s->indices.count)
        return p->s->indices.items[index]->name;
    return index < KG_FIRST_SPARE_INDEX
               ? kg_format(p->work, "axis%d", index - KG_FIRST_WHOLE_AXIS)
               : kg_format(p->work, "part%d", index - KG_FIRST_SPARE_INDEX);
}
