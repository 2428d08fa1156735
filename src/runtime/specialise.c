/* Fits a kernel's IR to a variant: its block shape, and how each buffer is bound. */
#include "ad/ignore_rules.h"
#include "analysis/effects.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "runtime/runtime.h"

#include <string.h>

static void start_quantities(kg_module *module, const kg_launch *launch)
{
    kg_quantities *q = module->quantities = KG_NEW(module->arena, kg_quantities);
    q->module = module;
    q->sample = (kg_launch_facts){.scalars = launch->scalars, .sizes = launch->sizes};
    memcpy(q->sample.grid, launch->grid, sizeof launch->grid);
}

static void fix_block(kg_module *module, const kg_variant *variant)
{
    for (unsigned axis = 0; axis < 3 && variant->block[0]; axis++) {
        module->block[axis] = variant->block[axis];
        kg_replace(kg_leaf(module, KG_OP_BLOCK_SIZE, KG_I32, axis, NULL),
                   kg_int(module, KG_I32, variant->block[axis]));
        if (variant->block[axis] == 1)
            kg_replace(kg_leaf(module, KG_OP_THREAD_INDEX, KG_I32, axis, NULL),
                       kg_zero(module, KG_I32));
    }
    for (size_t i = 0; i < module->buffers.count; i++)
        if (module->buffers.items[i]->is_dynamic)
            module->buffers.items[i]->size = variant->shared_bytes;
}

static void size_shared_arguments(kg_module *module, const kg_launch *launch)
{
    for (size_t i = 0; i < module->buffers.count; i++) {
        kg_buffer *buffer = module->buffers.items[i];
        if (kg_is_shared_argument(buffer)) {
            buffer->size = launch->scalars[launch->kernel->places[buffer->parameter]];
            buffer->parameter = -1;
        }
    }
}

/* The kernel's pointer lies `offset` bytes into the array. */
static void shift_accesses(kg_function *function, kg_buffer *buffer, uint64_t offset)
{
    kg_module *module = function->module;
    kg_value *distance = kg_int(module, KG_I64, (int64_t)offset);
    KG_WALK (inst, function->body) {
        if (inst->buffer != buffer || kg_class(inst) != KG_CLASS_MEMORY)
            continue;
        kg_builder b = kg_builder_before(module, inst);
        inst->args.items[0] = kg_build_unwrapped(&b, KG_OP_ADD, kg_arg(inst, 0), distance);
    }
    kg_builder b = kg_builder_at_start(module, function->body);
    kg_value *start = kg_leaf(module, KG_OP_ADDRESS, KG_I64, 0, buffer);
    kg_interpose(function, start, kg_build2(&b, KG_OP_ADD, start, distance));
}

/* A backward kernel of the user's takes gradients and copies at the same offset. */
static void apply_offset(kg_module *module, kg_buffer *buffer, uint64_t offset)
{
    shift_accesses(module->functions.items[0], buffer, offset);
    for (size_t i = 0; i < module->buffers.count && module->backward; i++)
        if (module->buffers.items[i] == buffer || module->buffers.items[i]->origin == buffer)
            shift_accesses(module->backward, module->buffers.items[i], offset);
}

static void merge_buffer(kg_module *module, kg_buffer *buffer, kg_buffer *into)
{
    KG_WALK (inst, module->functions.items[0]->body)
        if (inst->buffer == buffer)
            inst->buffer = into;
    kg_replace(kg_leaf(module, KG_OP_ADDRESS, KG_I64, 0, buffer),
               kg_leaf(module, KG_OP_ADDRESS, KG_I64, 0, into));
    if (kg_dtype_is_float(buffer->dtype) && !kg_dtype_is_float(into->dtype))
        into->dtype = buffer->dtype;
    buffer->parameter = -1;
}

static void remove_null_buffer(kg_module *module, kg_buffer *buffer)
{
    const char *text =
        kg_format(module->arena, "uses `%s`, which is null; pass an array", buffer->name);
    kg_replace(kg_leaf(module, KG_OP_ADDRESS, KG_I64, 0, buffer), kg_zero(module, KG_I64));
    KG_WALK (inst, module->functions.items[0]->body) {
        if (inst->buffer != buffer)
            continue;
        kg_builder b = kg_builder_before(module, inst);
        kg_build_fault(&b, kg_int(module, KG_BOOL, 1), text, NULL, NULL);
        if (inst->type != KG_VOID)
            kg_replace(inst, kg_zero(module, inst->type));
        kg_remove(inst);
    }
}

/* A variable that keeps its initialiser is a table in the code, unless it needs memory. */
static void provide_variable(kg_plan *plan, kg_buffer *buffer, bool needs_memory)
{
    kg_module *module = plan->module;
    kg_value *address = kg_leaf(module, KG_OP_ADDRESS, KG_I64, 0, buffer);
    if (needs_memory || kg_count_uses(module->functions.items[0])[address->id]) {
        kg_plan_provide(plan, buffer, KG_KEPT,
                        kg_number(module->quantities, (int64_t)buffer->size));
        kg_plan_upload(plan, buffer);
    } else {
        buffer->space = KG_CONSTANT;
        buffer->parameter = -1;
    }
}

static void bind_buffer(kg_plan *plan, const kg_kernel *kernel, size_t index, const kg_usage *usage)
{
    kg_module *module = plan->module;
    kg_buffer *buffer = module->buffers.items[kernel->places[index]];
    buffer->dtype = usage->dtype;
    if (usage->same_as != index) {
        merge_buffer(module, buffer, module->buffers.items[kernel->places[usage->same_as]]);
    } else if (usage->is_unset) {
        provide_variable(plan, buffer,
                         kernel->parameters[index].is_written || usage->is_source ||
                             usage->is_sink);
    } else {
        if (usage->is_null)
            remove_null_buffer(module, buffer);
        buffer->is_aligned = usage->is_aligned;
        kg_plan_provide(plan, buffer, KG_FROM_CALLER,
                        kg_launch_fact(module->quantities, KG_BUFFER_BYTES, buffer->id));
    }
}

/* Nobody else sees private memory, and GPUs have no atomics for it. */
static void demote_private_atomics(kg_function *function)
{
    KG_WALK (inst, function->body) {
        if ((inst->op != KG_OP_ATOMIC && inst->op != KG_OP_COMPARE_SWAP) ||
            inst->buffer->space != KG_PRIVATE)
            continue;
        kg_builder b = kg_builder_before(function->module, inst);
        kg_value *old = kg_build_load(&b, inst->type, inst->buffer, kg_arg(inst, 0));
        kg_value *updated = inst->op == KG_OP_ATOMIC
                                ? kg_build_combine(&b, (kg_combiner)inst->imm, old, kg_arg(inst, 1))
                                : kg_build_select(&b, kg_build2(&b, KG_OP_EQ, old, kg_arg(inst, 1)),
                                                  kg_arg(inst, 2), old);
        kg_build_store(&b, inst->buffer, kg_arg(inst, 0), updated);
        kg_replace(inst, old);
        kg_remove(inst);
    }
}

kg_plan *kg_specialise(kg_arena *arena, const kg_launch *launch, const kg_variant *variant)
{
    const kg_kernel *kernel = launch->kernel;
    kg_module *module = kg_parse_module(arena, kernel->text, kernel->text_length);
    if (variant->settings.ignores_rules) {
        kg_ignore_rules(module->functions.items[0]);
        module->backward = NULL;
    }
    kg_plan *plan = kg_plan_create(module, kernel->parameter_count);
    start_quantities(module, launch);
    fix_block(module, variant);
    size_shared_arguments(module, launch);
    for (size_t i = 0; i < kernel->parameter_count; i++)
        if (variant->usages[i].offset)
            apply_offset(module, module->buffers.items[kernel->places[i]],
                         variant->usages[i].offset);
    for (size_t i = 0; i < kernel->parameter_count; i++)
        if (kernel->parameters[i].is_buffer)
            bind_buffer(plan, kernel, i, &variant->usages[i]);
    demote_private_atomics(module->functions.items[0]);
    kg_resolve_region(module->functions.items[0]->body);
    return plan;
}
