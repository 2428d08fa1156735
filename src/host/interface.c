/* The public functions of a printed file: their parameters, their checks, and the choice of a
 * version. */
#include "host/writer.h"

#include <inttypes.h>
#include <string.h>

/* ---- Names and types ---- */

static const char *spell_dtype(const kg_writer *w, kg_dtype dtype, bool is_buffer)
{
    static const char *const names[] = {
        [KG_DTYPE_UNKNOWN] = "void",     [KG_DTYPE_BOOL] = "bool",
        [KG_DTYPE_INT8] = "int8_t",      [KG_DTYPE_UINT8] = "uint8_t",
        [KG_DTYPE_INT16] = "int16_t",    [KG_DTYPE_UINT16] = "uint16_t",
        [KG_DTYPE_INT32] = "int",        [KG_DTYPE_UINT32] = "unsigned",
        [KG_DTYPE_INT64] = "int64_t",    [KG_DTYPE_UINT64] = "uint64_t",
        [KG_DTYPE_FLOAT16] = "uint16_t", [KG_DTYPE_BFLOAT16] = "uint16_t",
        [KG_DTYPE_FLOAT32] = "float",    [KG_DTYPE_FLOAT64] = "double"};
    if (w->is_cuda && is_buffer && kg_dtype_is_float(dtype) && kg_dtype_size(dtype) == 2)
        return dtype == KG_DTYPE_FLOAT16 ? "__half" : "__nv_bfloat16";
    return names[dtype];
}

static const char *claim_beside(kg_writer *w, const kg_host_argument *argument, const char *prefix,
                                const char *suffix)
{
    return kg_names_claim(&w->names,
                          kg_format(w->arena, "%s%s%s", prefix, argument->parameter->name, suffix));
}

static void name_companions(kg_writer *w, kg_host_argument *argument)
{
    const kg_host_parameter *parameter = argument->parameter;
    bool is_reverse = w->request->is_reverse;
    bool is_given = is_reverse ? parameter->is_sink : parameter->is_source;
    if (parameter->is_buffer && !parameter->fixed_bytes)
        argument->count = claim_beside(w, argument, "", "_count");
    if (is_reverse ? parameter->is_source : parameter->is_sink)
        argument->wanted = claim_beside(w, argument, "d_", "");
    if (is_given && argument->wanted && !is_reverse)
        argument->given = argument->wanted;
    else if (is_given)
        argument->given = claim_beside(w, argument, "d_", argument->wanted ? "_in" : "");
}

void kg_name_arguments(kg_writer *w)
{
    static const char *const own[] = {"grid_dim", "block_dim", "shared_bytes", "stream",
                                      "launch",   "call",      "arrays",       "kept",
                                      "given",    "version",   "fault",        "queue"};
    for (size_t i = 0; i < KG_LENGTH(own); i++)
        kg_names_add(&w->names, own[i]);
    for (size_t i = 0; i < w->request->parameters.count; i++) {
        const kg_host_parameter *parameter = &w->request->parameters.items[i];
        if (parameter->same_as == i && !parameter->is_built_in)
            KG_PUSH(
                w->arena, w->arguments,
                (kg_host_argument){parameter, i, kg_names_claim(&w->names, parameter->name),
                                   .type = spell_dtype(w, parameter->dtype, parameter->is_buffer)});
    }
    for (size_t i = 0; i < w->arguments.count; i++)
        name_companions(w, &w->arguments.items[i]);
}

const char *kg_phase_name(const kg_writer *w, kg_phase phase)
{
    return !w->request->is_reverse ? "jvp" : phase == KG_FORWARD ? "forward" : "backward";
}

bool kg_takes_derivatives(const kg_writer *w, kg_phase phase)
{
    return phase == KG_BACKWARD || !w->request->is_reverse;
}

unsigned kg_derivative_alignment(const kg_writer *w)
{
    return w->is_cuda && w->request->versions.count > 1 ? 16 : 0;
}

static const char *declare(const kg_writer *w, const kg_host_argument *argument, const char *name,
                           bool is_written)
{
    const kg_host_parameter *parameter = argument->parameter;
    bool is_wide_tangent = name == argument->given && kg_dtype_size(parameter->dtype) == 2;
    if (!parameter->is_buffer && !is_written)
        return kg_format(w->arena, "%s %s", is_wide_tangent ? "float" : argument->type, name);
    if (w->is_portable)
        return kg_format(w->arena, "kg_buffer /* %s%s */ %s", is_written ? "" : "const ",
                         parameter->dtype ? kg_dtype_name(parameter->dtype) : "void", name);
    return kg_format(w->arena, "%s%s *%s", is_written ? "" : "const ", argument->type, name);
}

void kg_list_derivatives(const kg_writer *w, kg_strings *list, bool with_types)
{
    for (int is_wanted = 0; is_wanted < 2; is_wanted++) {
        for (size_t i = 0; i < w->arguments.count; i++) {
            const kg_host_argument *argument = &w->arguments.items[i];
            const char *name = is_wanted ? argument->wanted : argument->given;
            if (name && (is_wanted || name != argument->wanted))
                KG_PUSH(w->arena, *list, with_types ? declare(w, argument, name, is_wanted) : name);
        }
    }
}

/* A buffer and its length are one item, so that they stay on one line. */
static void list_arguments(const kg_writer *w, kg_strings *list, bool with_types)
{
    for (size_t i = 0; i < w->arguments.count; i++) {
        const kg_host_argument *argument = &w->arguments.items[i];
        const char *own =
            with_types ? declare(w, argument, argument->name, argument->parameter->is_written)
                       : argument->name;
        if (argument->count)
            kg_add_string(w, list, "%s, %s%s", own, with_types ? "size_t " : "", argument->count);
        else
            KG_PUSH(w->arena, *list, own);
    }
}

/* ---- Declarations ---- */

static bool has_entry(const kg_writer *w, kg_entry entry)
{
    return entry == KG_ENTRY_FORWARD ||
           (entry == KG_ENTRY_WAIT ? w->is_cuda : w->request->is_reverse);
}

static kg_strings list_parameters(const kg_writer *w, kg_entry entry)
{
    kg_strings list = {0};
    if (w->request->is_reverse && entry != KG_ENTRY_WAIT)
        kg_add_string(w, &list, "%s%s_launch *%slaunch", entry == KG_ENTRY_BACKWARD ? "const " : "",
                      w->name, entry == KG_ENTRY_FORWARD ? "*" : "");
    if (entry == KG_ENTRY_FORWARD)
        kg_add_string(w, &list, "dim3 grid_dim, dim3 block_dim");
    if (entry == KG_ENTRY_FORWARD && w->request->has_dynamic_shared)
        kg_add_string(w, &list, "size_t shared_bytes");
    if (w->is_cuda)
        kg_add_string(w, &list, "cudaStream_t stream");
    if (w->is_portable)
        kg_add_string(w, &list, "const kg_queue *queue");
    if (entry == KG_ENTRY_FORWARD)
        list_arguments(w, &list, true);
    if (entry <= KG_ENTRY_BACKWARD && kg_takes_derivatives(w, (kg_phase)entry))
        kg_list_derivatives(w, &list, true);
    return list;
}

static void write_signature(kg_writer *w, kg_entry entry, const char *tail)
{
    const char *verb = entry == KG_ENTRY_RELEASE ? "release"
                       : entry == KG_ENTRY_WAIT  ? "wait"
                                                 : kg_phase_name(w, (kg_phase)entry);
    const char *result = entry == KG_ENTRY_RELEASE ? "void " : "const char *";
    kg_write_list(w, kg_format(w->arena, "%s%s_%s(", result, w->name, verb),
                  list_parameters(w, entry), ",", tail);
}

void kg_write_declarations(kg_writer *w)
{
    if (w->is_cuda)
        kg_write_line(w, "extern \"C\" {");
    else
        kg_write_line(w, "typedef struct dim3 {\n    unsigned x, y, z;\n} dim3;\n");
    if (w->is_portable)
        kg_write_queue_type(w);
    if (w->request->is_reverse)
        kg_write_line(w, "typedef struct %s_launch %s_launch;\n", w->name, w->name);
    for (kg_entry entry = KG_ENTRY_FORWARD; entry <= KG_ENTRY_WAIT; entry++)
        if (has_entry(w, entry))
            write_signature(w, entry, ");");
    if (w->is_cuda)
        kg_write_line(w, "}");
}

void kg_write_launch_type(kg_writer *w)
{
    bool is_reverse = w->request->is_reverse;
    kg_write_line(w, "\n%sstruct %s_launch {", is_reverse ? "" : "typedef ", w->name);
    kg_write_line(w, "    dim3 grid_dim, block_dim;");
    for (size_t i = 0; i < w->arguments.count; i++) {
        const kg_host_argument *argument = &w->arguments.items[i];
        kg_write_line(w, "    %s;",
                      declare(w, argument, argument->name, argument->parameter->is_written));
        if (argument->count)
            kg_write_line(w, "    size_t %s;", argument->count);
    }
    if (!is_reverse) {
        kg_write_line(w, "} %s_launch;", w->name);
        return;
    }
    kg_write_line(w, "    struct {\n        int version;");
    for (size_t i = 0; i < w->kept_fields.count; i++)
        kg_write_line(w, "        %s;", w->kept_fields.items[i]);
    kg_write_line(w, "    } kept; /* for the backward pass */\n};");
}

/* ---- Checks ---- */

static void add_array(const kg_writer *w, kg_strings *rows, const kg_host_argument *argument,
                      const char *owner, const char *derivative, bool is_written)
{
    const kg_host_parameter *parameter = argument->parameter;
    size_t size = kg_dtype_size(parameter->dtype), alignment = size;
    if (derivative && parameter->is_buffer && kg_derivative_alignment(w))
        alignment = kg_derivative_alignment(w);
    const char *count = argument->count
                            ? kg_format(w->arena, "%s%s", owner, argument->count)
                            : kg_format(w->arena, "%" PRIu64,
                                        parameter->is_buffer ? parameter->fixed_bytes / size : 1);
    const char *name = derivative ? derivative : argument->name;
    kg_add_string(w, rows, "{\"%s\", %s%s, %s, %zu, %zu, %s}", name, derivative ? "" : owner, name,
                  count, size, alignment, is_written ? "KG_WRITTEN" : "KG_READ");
}

static void write_array_checks(kg_writer *w, kg_phase phase)
{
    const char *owner = phase == KG_BACKWARD ? "launch->" : "";
    kg_strings rows = {0};
    for (size_t i = 0; i < w->arguments.count; i++) {
        const kg_host_argument *argument = &w->arguments.items[i];
        bool is_buffer = argument->parameter->is_buffer;
        if (is_buffer)
            add_array(w, &rows, argument, owner, NULL,
                      argument->parameter->is_written && phase == KG_FORWARD);
        if (!kg_takes_derivatives(w, phase))
            continue;
        if (is_buffer && argument->given && argument->given != argument->wanted)
            add_array(w, &rows, argument, owner, argument->given, false);
        if (argument->wanted)
            add_array(w, &rows, argument, owner, argument->wanted, true);
    }
    if (rows.count == 0)
        return;
    kg_write_line(w, "const kg_argument_array arrays[] = {");
    for (size_t i = 0; i < rows.count; i++)
        kg_write_line(w, "    %s,", rows.items[i]);
    kg_write_line(w, "};");
    kg_write_line(w, "kg_check_%s(&call, arrays, %zu);", w->is_portable ? "buffers" : "arrays",
                  rows.count);
}

static void write_shape_checks(kg_writer *w)
{
    const kg_host_request *request = w->request;
    kg_write_line(w, "kg_check_shape(&call, grid_dim, block_dim);");
    if (!request->has_dynamic_shared)
        return;
    uint64_t most = request->versions.items[request->versions.count - 1].shared_bytes;
    kg_write_line(w, "if (shared_bytes > %" PRIu64 ")", most);
    kg_write_line(w,
                  "    kg_fail(&call, \"shared_bytes is above %" PRIu64
                  "; print the file again with --shared\");",
                  most);
}

/* ---- Definitions ---- */

/* The last argument of a call that passes on where the work goes. */
static const char *spell_queue(const kg_writer *w)
{
    return w->is_cuda ? ", stream" : w->is_portable ? ", queue" : "";
}

static void open_entry(kg_writer *w, kg_entry entry)
{
    kg_write_line(w, "%s", "");
    write_signature(w, entry, ")\n{");
    w->depth++;
    kg_write_line(w, "kg_call call = {NULL, false, 0%s};", spell_queue(w));
}

static void close_entry(kg_writer *w, kg_entry entry)
{
    if (entry != KG_ENTRY_RELEASE)
        kg_write_line(w, "return call.error;");
    w->depth--;
    kg_write_line(w, "}");
}

static void write_version_call(kg_writer *w, kg_phase phase, size_t index, const char *launch)
{
    kg_strings arguments = {0};
    kg_add_string(w, &arguments, "&call, %s", launch);
    if (kg_takes_derivatives(w, phase))
        kg_list_derivatives(w, &arguments, false);
    kg_write_list(w,
                  kg_format(w->arena, "%s_%s_%s(", w->name, kg_phase_name(w, phase),
                            w->request->versions.items[index].label),
                  arguments, ",", ");");
}

static const char *spell_fit(const kg_writer *w, const kg_host_version *version)
{
    const char *fits = kg_format(w->arena, "%s_fits_%s(&given)", w->name, version->label);
    if (!w->request->has_dynamic_shared)
        return fits;
    return kg_format(w->arena, "shared_bytes <= %" PRIu64 " && %s", version->shared_bytes, fits);
}

static void write_choice(kg_writer *w, kg_phase phase, const char *launch)
{
    size_t last = w->request->versions.count - 1;
    for (size_t i = 0; i <= last; i++) {
        if (i < last)
            kg_write_line(w, "%sif (%s)", i ? "else " : "",
                          phase == KG_BACKWARD
                              ? kg_format(w->arena, "launch->kept.version == %zu", i)
                              : spell_fit(w, &w->request->versions.items[i]));
        else if (last > 0)
            kg_write_line(w, "else");
        w->depth += last > 0;
        write_version_call(w, phase, i, launch);
        w->depth -= last > 0;
    }
}

static void write_forward(kg_writer *w)
{
    bool is_reverse = w->request->is_reverse;
    open_entry(w, KG_ENTRY_FORWARD);
    write_array_checks(w, KG_FORWARD);
    write_shape_checks(w);
    kg_strings values = {0};
    kg_add_string(w, &values, "grid_dim, block_dim");
    list_arguments(w, &values, false);
    if (is_reverse)
        kg_add_string(w, &values, w->is_cuda ? "{}" : "{0}");
    kg_write_list(w, kg_format(w->arena, "const %s_launch given = {", w->name), values, ",", "};");
    if (is_reverse)
        kg_write_line(w, "*launch = (%s_launch *)kg_duplicate(&call, &given, sizeof given);",
                      w->name);
    kg_write_line(w, "if (call.error)\n        return call.error;");
    write_choice(w, KG_FORWARD, is_reverse ? "*launch" : "&given");
    if (is_reverse)
        kg_write_line(w,
                      "if (call.error) {\n        %s_release(*launch%s);\n"
                      "        *launch = NULL;\n    }",
                      w->name, spell_queue(w));
    close_entry(w, KG_ENTRY_FORWARD);
}

static void write_backward(kg_writer *w)
{
    open_entry(w, KG_ENTRY_BACKWARD);
    kg_write_line(w, "if (!launch)\n        return \"there is no launch; call %s_forward first\";",
                  w->name);
    write_array_checks(w, KG_BACKWARD);
    write_choice(w, KG_BACKWARD, "launch");
    close_entry(w, KG_ENTRY_BACKWARD);
}

static void write_release(kg_writer *w)
{
    if (w->kept_memory.count == 0) {
        kg_write_line(w, "%s", "");
        write_signature(w, KG_ENTRY_RELEASE, ")\n{");
        kg_write_line(w, "%s    free(launch);\n}",
                      w->is_cuda       ? "    (void)stream;\n"
                      : w->is_portable ? "    (void)queue;\n"
                                       : "");
        return;
    }
    open_entry(w, KG_ENTRY_RELEASE);
    kg_write_line(w, "if (!launch)\n        return;");
    for (size_t i = 0; i < w->kept_memory.count; i++)
        kg_write_line(w, "kg_free(&call, %s);", w->kept_memory.items[i]);
    kg_write_line(w, "free(launch);");
    close_entry(w, KG_ENTRY_RELEASE);
}

static void write_wait(kg_writer *w)
{
    open_entry(w, KG_ENTRY_WAIT);
    if (w->has_faults) {
        kg_write_line(w, "kg_fault_record fault = {};");
        kg_write_line(w, "kg_read(&call, &fault, kg_find_fault(&call), sizeof fault);");
        kg_write_line(w, "if (fault.site != 0)");
        kg_write_line(w, "    kg_zero(&call, kg_find_fault(&call), sizeof fault);");
        kg_write_line(w, "kg_report_fault(&call, &fault);");
    } else {
        kg_write_line(w, "kg_expect(&call, cudaStreamSynchronize(stream));");
    }
    close_entry(w, KG_ENTRY_WAIT);
}

void kg_write_entries(kg_writer *w)
{
    static void (*const writers[])(kg_writer *) = {write_forward, write_backward, write_release,
                                                   write_wait};
    for (kg_entry entry = KG_ENTRY_FORWARD; entry <= KG_ENTRY_WAIT; entry++)
        if (has_entry(w, entry))
            writers[entry](w);
}
