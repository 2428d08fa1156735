/* Reads a Metal kernel back through the importer, and runs it on the cpu device with what an
 * encoder has bound. Slots and limits are read from the text, as it is printed. */
#include "objects.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *keep_message(kg_error *error)
{
    static char text[4096];
    if (!error)
        return NULL;
    snprintf(text, sizeof text, "%s", kg_error_message(error));
    kg_error_destroy(error);
    return text;
}

static size_t count_shared_bytes(const char *kernel)
{
    size_t total = 0;
    for (const char *at = kernel; (at = strstr(at, " threadgroup ")); at++) {
        const char *type = at + strlen(" threadgroup "), *end = type + strcspn(type, "[*\n");
        type += *type == 'u';
        size_t size = *type == 'l' ? 8 : *type == 's' ? 2 : *type == 'c' ? 1 : 4;
        total += *end == '[' ? (strtoul(end + 1, NULL, 10) * size + 15) / 16 * 16 : 0;
    }
    return total;
}

const char *read_kernel(object *pipeline, const char *source, const char *name)
{
    char head[256];
    snprintf(head, sizeof head, ")]]\nkernel void %s(", name);
    const char *start = strstr(source, head), *bound = start;
    if (!start)
        return "there is no such function";
    while (isdigit((unsigned char)bound[-1]))
        bound--;
    pipeline->most_threads = strtoul(bound, NULL, 10);
    pipeline->data = strndup(start, (size_t)(strstr(start, "\n}\n") - start));
    pipeline->shared_bytes = count_shared_bytes(pipeline->data);
    kg_error *error = NULL;
    kg_kernel_load_text(source, "metal", name, NULL, &pipeline->kernel, &error);
    return keep_message(error);
}

/* What is bound to a parameter, or to the struct that it is a field of. */
static range find_range(const object *encoder, const char *name)
{
    const char *kernel = encoder->pipeline->data;
    char pattern[256];
    int length = snprintf(pattern, sizeof pattern, "%c%.*s [[buffer(",
                          strchr(name, '.') ? '&' : '*', (int)strcspn(name, "."), name);
    const char *found = strstr(kernel, pattern);
    require(found, "%s has no slot", name);
    unsigned long slot = strtoul(found + length, NULL, 10);
    require(slot < SLOTS && encoder->slots[slot].buffer, "nothing is bound to slot %lu", slot);
    range own = encoder->slots[slot];
    /* The cpu device refuses buffers that overlap in part, so a view ends where the next starts. */
    for (const range *other = encoder->slots; other < encoder->slots + SLOTS; other++)
        if (other->buffer == own.buffer && other->offset > own.offset &&
            other->offset < own.offset + own.bytes)
            own.bytes = other->offset - own.offset;
    return own;
}

static kg_status set_number(kg_launch *launch, const kg_parameter *parameter, const char *bytes,
                            kg_error **error)
{
    size_t size = kg_dtype_size(parameter->dtype);
    int64_t bits = 0;
    float number;
    memcpy(&bits, bytes, size);
    memcpy(&number, &bits, sizeof number);
    if (parameter->dtype == KG_DTYPE_FLOAT32)
        return kg_launch_set_float(launch, parameter->name, number, error);
    if (*kg_dtype_name(parameter->dtype) == 'i' && size < 8 && bits >> (8 * size - 1))
        bits -= INT64_C(1) << 8 * size;
    return kg_launch_set_int(launch, parameter->name, bits, error);
}

static kg_status bind_all(kg_launch *launch, const object *encoder, kg_error **error)
{
    const kg_kernel *kernel = encoder->pipeline->kernel;
    kg_status status = KG_OK;
    size_t place = 0; /* in the struct of numbers */
    for (size_t i = 0; status == KG_OK && i < kg_kernel_parameter_count(kernel); i++) {
        const kg_parameter *parameter = kg_kernel_parameter(kernel, i);
        if (parameter->is_optional)
            continue;
        range bound = find_range(encoder, parameter->name);
        char *data = bound.buffer->data + bound.offset;
        size_t size = kg_dtype_size(parameter->dtype);
        if (parameter->is_buffer) {
            status = kg_launch_set_buffer(launch, parameter->name, data, parameter->dtype,
                                          bound.bytes / size, error);
            continue;
        }
        place = (place + size - 1) / size * size + size;
        require(place <= bound.bytes, "%s lies beyond the bytes that are set", parameter->name);
        status = set_number(launch, parameter, data + place - size, error);
    }
    return status;
}

const char *run_kernel(const object *encoder)
{
    static kg_device *cpu;
    kg_launch *launch = NULL;
    kg_error *error = NULL;
    if ((cpu || kg_device_open("cpu", &cpu, &error) == KG_OK) &&
        kg_launch_create(encoder->pipeline->kernel, cpu, &launch, &error) == KG_OK &&
        kg_launch_set_shape(launch, encoder->grid, encoder->block, 0, &error) == KG_OK &&
        kg_launch_set_option(launch, "disable", "fuse", &error) == KG_OK && /* as the pragma asks */
        bind_all(launch, encoder, &error) == KG_OK)
        kg_launch_run(launch, &error);
    kg_launch_destroy(launch);
    return keep_message(error);
}
