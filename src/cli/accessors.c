/* Arrays are row-major once they are read, so their strides follow from their shapes. */
#include "accessors.h"

#include <string.h>

static const kg_parameter *find(const kg_kernel *kernel, const char *name)
{
    const kg_parameter *parameter = NULL;
    return kg_kernel_find_parameter(kernel, name, &parameter, NULL) ? NULL : parameter;
}

bool cli_is_shape_of_buffer(const kg_kernel *kernel, const kg_parameter *parameter)
{
    const char *name = parameter->name, *field = strrchr(name, '.');
    if (!field || (strstr(field, ".sizes[") != field && strstr(field, ".strides[") != field))
        return false;
    const kg_parameter *whole = find(kernel, cli_format("%.*s", (int)(field - name), name));
    return whole && whole->is_buffer;
}

/* A last axis that holds the parts of a vector or a complex number does not count. */
static size_t axis_count(const cli_argument *buffer)
{
    const cli_layout *layout = &buffer->value->layout;
    size_t parts = buffer->parameter->element_bytes / kg_dtype_size(buffer->parameter->dtype);
    if (parts <= 1 || layout->fields)
        return layout->rank;
    if (layout->rank == 0 || layout->shape[layout->rank - 1] != parts)
        cli_fail("`%s` has the shape %s, but an element has %zu parts; make those the last axis",
                 buffer->parameter->name, cli_layout_shape(layout), parts);
    return layout->rank - 1;
}

static void set_unless_given(cli_session *session, const cli_argument *buffer, const char *name,
                             size_t axes, size_t value)
{
    const kg_parameter *parameter = find(session->kernel, name);
    if (!parameter || cli_session_argument(session, parameter))
        return;
    if (buffer->value->memory && axis_count(buffer) != axes)
        cli_fail("`%s` has the shape %s, but the kernel indexes it along %zu %s; reshape it",
                 buffer->parameter->name, cli_layout_shape(&buffer->value->layout), axes,
                 axes == 1 ? "axis" : "axes");
    cli_check(kg_launch_set_uint(session->launch, name, value, &session->error), &session->error);
}

void cli_bind_shape(cli_session *session, const cli_argument *buffer)
{
    const char *name = buffer->parameter->name;
    const cli_layout *layout = &buffer->value->layout;
    size_t axes = 0, stride = 1;
    while (find(session->kernel, cli_format("%s.sizes[%zu]", name, axes)))
        axes++;
    for (size_t axis = axes; axis-- > 0;) {
        size_t size = axis < layout->rank ? layout->shape[axis] : 0;
        set_unless_given(session, buffer, cli_format("%s.sizes[%zu]", name, axis), axes, size);
        set_unless_given(session, buffer, cli_format("%s.strides[%zu]", name, axis), axes, stride);
        stride *= size;
    }
}
