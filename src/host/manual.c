/* The comment at the top of a printed file, which says how to build and call it. */
#include "host/writer.h"

#include "emit/emit.h"

#include <inttypes.h>

static void write_text(kg_writer *w, const char *text)
{
    kg_write_paragraph(w, " * ", kg_comment_text(w->arena, text));
}

static void write_break(kg_writer *w)
{
    kg_write_line(w, " *");
}

static const char *list_names(const kg_writer *w, bool lists_sources)
{
    kg_strings names = {0};
    for (size_t i = 0; i < w->arguments.count; i++) {
        const kg_host_parameter *parameter = w->arguments.items[i].parameter;
        if (lists_sources ? parameter->is_source : parameter->is_sink)
            kg_add_string(w, &names, "%s", parameter->name);
    }
    return kg_join_strings(w, names, ", ", " and ");
}

static void write_summary(kg_writer *w)
{
    const kg_host_request *request = w->request;
    const char *summary = kg_format(
        w->arena, "The %s-mode derivative of %s (%s): of %s, by %s. Printed by kerngrad %s.",
        request->is_reverse ? "reverse" : "forward", request->kernel,
        kg_spell_position(w->arena, request->position), list_names(w, false), list_names(w, true),
        KG_VERSION);
    size_t start = w->out->length;
    write_text(w, summary);
    w->out->data[start] = '/';
    write_break(w);
    write_text(w, w->is_portable ? kg_describe_portable_build(w)
                  : w->is_cuda
                      ? "Build it with nvcc; -arch=native is fastest, and --use_fast_math "
                        "is not safe."
                      : "It is C11 for GCC or clang, and links with -lm; -O2 -march=native is "
                        "fastest, and -ffast-math is not safe.");
    write_text(w, "Each function returns NULL or a message.");
}

static void write_entry(kg_writer *w, const char *verb, const char *text)
{
    kg_write_line(w, " * %s_%s", w->name, verb);
    kg_write_paragraph(w, " *     ", text);
}

static void write_entries(kg_writer *w)
{
    if (w->request->is_reverse) {
        write_entry(w, "forward", "runs the kernel, and sets *launch for the next two functions.");
        write_entry(w, "backward",
                    "turns seeds into gradients, as often as it is called. It reads the launch's "
                    "arrays again, so they must stay as the kernel left them.");
        write_entry(w, "release", "frees the launch and its workspace.");
    } else {
        write_entry(w, "jvp", "runs the kernel together with its tangents.");
    }
    if (w->is_cuda)
        write_entry(w, "wait",
                    w->has_faults ? "waits for the stream. Only this function reports a fault in a "
                                    "kernel, so call it before trusting the results."
                                  : "waits for the stream, on which the others only queue work.");
}

static void write_row(kg_writer *w, const char *name, const char *text)
{
    kg_write_line(w, " *     %-15s %s", name, kg_comment_text(w->arena, text));
}

static void describe_derivatives(kg_writer *w, const kg_host_argument *argument)
{
    bool is_reverse = w->request->is_reverse, is_buffer = argument->parameter->is_buffer;
    const char *name = argument->name, *before = is_buffer ? " before the launch" : "";
    if (argument->given && argument->given == argument->wanted) {
        write_row(w, argument->given,
                  kg_format(w->arena, "in and out: the tangent of %s, updated in place", name));
        return;
    }
    if (argument->given)
        write_row(w, argument->given,
                  is_reverse ? kg_format(w->arena,
                                         "in: the seed, the gradient by %s after the launch", name)
                             : kg_format(w->arena, "in: the tangent of %s%s", name, before));
    if (argument->wanted)
        write_row(w, argument->wanted,
                  is_reverse
                      ? kg_format(w->arena, "out: the gradient by %s%s", name,
                                  is_buffer ? before : ", one element")
                      : kg_format(w->arena, "out: the tangent of %s after the launch", name));
}

static void describe_arguments(kg_writer *w)
{
    for (size_t i = 0; i < w->arguments.count; i++) {
        const kg_host_argument *argument = &w->arguments.items[i];
        kg_dtype dtype = argument->parameter->dtype;
        if (argument->count)
            write_row(w, argument->count,
                      kg_format(w->arena, "the length of %s, in %s%s", argument->name,
                                dtype == KG_DTYPE_UNKNOWN ? "bytes" : kg_dtype_name(dtype),
                                dtype == KG_DTYPE_UNKNOWN ? "" : " elements"));
        else if (!argument->parameter->is_buffer && kg_dtype_is_float(dtype) &&
                 kg_dtype_size(dtype) == 2)
            write_row(w, argument->name,
                      kg_format(w->arena, "the bits of a %s", kg_dtype_name(dtype)));
        else if (argument->parameter->is_buffer)
            write_row(w, argument->name,
                      kg_format(w->arena, "stands for the variable, and has its %" PRIu64 " bytes",
                                argument->parameter->fixed_bytes));
    }
    for (size_t i = 0; i < w->arguments.count; i++)
        describe_derivatives(w, &w->arguments.items[i]);
}

static void describe_omissions(kg_writer *w)
{
    const kg_host_parameter *parameters = w->request->parameters.items;
    for (size_t i = 0; i < w->request->parameters.count; i++) {
        if (parameters[i].same_as != i)
            write_row(w, parameters[i].name,
                      kg_format(w->arena, "is not passed: it is the same array as %s",
                                parameters[parameters[i].same_as].name));
        else if (parameters[i].is_built_in)
            write_row(w, parameters[i].name,
                      parameters[i].is_buffer ? "is not passed: it keeps its initialiser"
                                              : "is not passed: its size is compiled in");
    }
}

static void describe_assumptions(kg_writer *w)
{
    const kg_host_request *request = w->request;
    write_text(w, kg_format(w->arena,
                            "A derivative has its array's length%s%s. An array that is written may "
                            "overlap no other. Indices are not checked.",
                            kg_derivative_alignment(w) ? ", is aligned to 16 bytes" : "",
                            w->is_cuda || w->is_portable ? " and lies on the device" : ""));
    write_break(w);
    if (request->versions.count == 1) {
        write_text(w, "These kernels serve any launch. `kerngrad diff --block` adds faster ones.");
        return;
    }
    const uint32_t *block = request->versions.items[0].plan->module->block;
    write_text(w, kg_format(w->arena,
                            "The tuned kernels are for blocks of %u x %u x %u, and %s_fits_tuned "
                            "tests all else that they assume. %sAny other launch takes the general "
                            "ones, which are slower, or fails if KG_TUNED_ONLY is defined.",
                            block[0], block[1], block[2], w->name,
                            request->versions.count > 2 ? "The flexible ones assume less. " : ""));
}

void kg_write_manual(kg_writer *w)
{
    write_summary(w);
    write_break(w);
    write_entries(w);
    write_break(w);
    write_text(w, "Their parameters are the kernel's own, and:");
    describe_arguments(w);
    describe_omissions(w);
    describe_assumptions(w);
    kg_write_line(w, " */");
}
