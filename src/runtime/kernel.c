/* A kernel: its IR, and its parameters as the user sees them. */
#include "analysis/effects.h"
#include "ir/text.h"
#include "runtime/cache.h"
#include "runtime/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_parameter(kg_kernel *kernel, int index, size_t place, kg_parameter parameter)
{
    if ((size_t)index >= kernel->parameter_count || kernel->parameters[index].name)
        kg_raise(kernel->arena, KG_INTERNAL_ERROR, KG_NOWHERE, "parameter `%s` is misnumbered",
                 parameter.name);
    if (parameter.element_bytes == 0)
        parameter.element_bytes = kg_dtype_size(parameter.dtype);
    kernel->parameters[index] = parameter;
    kernel->places[index] = (uint32_t)place;
}

static bool is_bound_buffer(const kg_buffer *buffer)
{
    return buffer->parameter >= 0 && !kg_is_shared_argument(buffer);
}

/* Adds up the static shared arrays that `region` uses and that are not yet counted. Those of a rule
 * belong to the derivative, which moves them to the workspace if they do not fit. */
static uint64_t count_shared_bytes(const kg_region *region, bool *is_counted)
{
    uint64_t bytes = 0;
    KG_FOR_EACH (inst, region) {
        const kg_buffer *buffer = inst->buffer;
        if (buffer && buffer->space == KG_SHARED && !buffer->is_dynamic &&
            !is_counted[buffer->id]) {
            is_counted[buffer->id] = true;
            bytes += buffer->size;
        }
        bool holds_rule = inst->op == KG_OP_IF && kg_arg(inst, 0)->op == KG_OP_RULE;
        KG_FOR_EACH_REGION (inner, inst)
            if (!holds_rule || inner != inst->regions[0])
                bytes += count_shared_bytes(inner, is_counted);
    }
    return bytes;
}

static void read_kernel(void *data)
{
    kg_kernel *kernel = data;
    kg_module *module = kernel->module =
        kg_parse_module(kernel->arena, kernel->text, kernel->text_length);
    if (module->functions.count != 1)
        kg_raise(kernel->arena, KG_INTERNAL_ERROR, KG_NOWHERE, "the importer gave %zu kernels",
                 module->functions.count);
    for (size_t i = 0; i < module->buffers.count; i++)
        kernel->parameter_count += is_bound_buffer(module->buffers.items[i]);
    for (size_t i = 0; i < module->scalars.count; i++)
        kernel->parameter_count += module->scalars.items[i].parameter >= 0;
    kernel->parameters = KG_NEW_ARRAY(kernel->arena, kg_parameter, kernel->parameter_count);
    kernel->places = KG_NEW_ARRAY(kernel->arena, uint32_t, kernel->parameter_count);

    const uint8_t *uses = kg_buffer_uses(module, module->functions.items[0]->body);
    for (size_t i = 0; i < module->buffers.count; i++) {
        const kg_buffer *buffer = module->buffers.items[i];
        if (is_bound_buffer(buffer))
            add_parameter(kernel, buffer->parameter, i,
                          (kg_parameter){buffer->name, buffer->dtype, .is_buffer = true,
                                         .is_written = uses[i] & KG_WRITTEN,
                                         .is_optional = buffer->initial != NULL,
                                         .takes_any_type = buffer->takes_any_type,
                                         .element_bytes = buffer->element.bytes,
                                         .members = buffer->element.members.items,
                                         .member_count = buffer->element.members.count});
    }
    for (size_t i = 0; i < module->scalars.count; i++) {
        const kg_scalar *scalar = &module->scalars.items[i];
        if (scalar->parameter >= 0)
            add_parameter(kernel, scalar->parameter, i,
                          (kg_parameter){.name = scalar->name, .dtype = scalar->dtype});
    }
    for (size_t i = 0; i < module->buffers.count; i++)
        if (kg_is_shared_argument(module->buffers.items[i]))
            kernel->parameters[module->buffers.items[i]->parameter].is_shared = true;
    kernel->static_shared_bytes =
        count_shared_bytes(module->functions.items[0]->body,
                           KG_NEW_ARRAY(module->scratch, bool, module->buffers.count));
    kg_arena_clear(module->scratch);
}

kg_status kg_kernel_adopt(char *text, size_t length, kg_kernel **out, kg_error **error)
{
    *out = NULL;
    kg_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) {
        free(text);
        return kg_fail_memory(error);
    }
    atomic_init(&kernel->references, 1);
    pthread_mutex_init(&kernel->lock, NULL);
    kernel->text = text;
    kernel->text_length = length;
    kernel->arena = kg_arena_create();
    kg_status status = kernel->arena ? kg_arena_guard(kernel->arena, read_kernel, kernel, error)
                                     : kg_fail_memory(error);
    if (status == KG_OK)
        *out = kernel;
    else
        kg_kernel_destroy(kernel);
    return status;
}

kg_status kg_kernel_load(const char *path, const char *name, const char *const *options,
                         kg_kernel **out, kg_error **error)
{
    *out = NULL;
    if (!path)
        return kg_fail(error, KG_BAD_ARGUMENT, "no source file is named; pass its path");
    char *text;
    size_t length;
    KG_TRY(kg_import(path, name, options, &text, &length, error));
    return kg_kernel_adopt(text, length, out, error);
}

kg_kernel *kg_kernel_retain(kg_kernel *kernel)
{
    atomic_fetch_add(&kernel->references, 1);
    return kernel;
}

void kg_kernel_destroy(kg_kernel *kernel)
{
    if (!kernel || atomic_fetch_sub(&kernel->references, 1) > 1)
        return;
    while (kernel->programs) {
        kg_program *program = kernel->programs;
        kernel->programs = program->next;
        kg_program_release(program);
    }
    pthread_mutex_destroy(&kernel->lock);
    kg_arena_destroy(kernel->arena);
    free(kernel->text);
    free(kernel);
}

const char *kg_kernel_name(const kg_kernel *kernel)
{
    return kernel->module->functions.items[0]->name;
}

size_t kg_kernel_parameter_count(const kg_kernel *kernel)
{
    return kernel->parameter_count;
}

const kg_parameter *kg_kernel_parameter(const kg_kernel *kernel, size_t index)
{
    return index < kernel->parameter_count ? &kernel->parameters[index] : NULL;
}

kg_position kg_parameter_position(const kg_kernel *kernel, size_t index)
{
    const kg_module *module = kernel->module;
    uint32_t place = kernel->places[index];
    kg_position position = kernel->parameters[index].is_buffer
                               ? module->buffers.items[place]->position
                               : module->scalars.items[place].position;
    return position.file ? position : module->functions.items[0]->position;
}

kg_status kg_find_parameter(const kg_kernel *kernel, const char *name, size_t *index,
                            kg_error **error)
{
    for (*index = 0; name && *index < kernel->parameter_count; ++*index)
        if (strcmp(kernel->parameters[*index].name, name) == 0)
            return KG_OK;
    char names[1024] = "none";
    for (size_t i = 0, length = 0; i < kernel->parameter_count && length < sizeof names; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                                   kernel->parameters[i].name);
    return kg_fail_at(error, KG_BAD_ARGUMENT, kernel->module->functions.items[0]->position,
                      "`%s` has no parameter called `%s`; its parameters are: %s",
                      kg_kernel_name(kernel), name ? name : "", names);
}

kg_status kg_kernel_find_parameter(const kg_kernel *kernel, const char *name,
                                   const kg_parameter **out, kg_error **error)
{
    size_t index;
    *out = NULL;
    KG_TRY(kg_find_parameter(kernel, name, &index, error));
    *out = &kernel->parameters[index];
    return KG_OK;
}
