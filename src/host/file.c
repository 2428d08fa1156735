/* Puts a printed file together: its manual, its declarations, the kernels, and the host code. */
#include "host/writer.h"

#include "emit/emit.h"
#include "ir/shape.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define POCL_MACRO "POCL_DEVICE_ADDRESS_BITS"

typedef struct assembly {
    kg_writer *w;
    kg_printer *printer;
    kg_text kernels, for_pocl;
    kg_strings texts, names; /* of the kernels so far; the texts lack the names */
    const kg_host_version *last_version;
    kg_strings sites; /* the rows of the table of faults */
} assembly;

/* ---- Faults ---- */

static void append_quoted(kg_text *out, const char *text)
{
    for (const char *c = text; *c; c++) {
        if (*c == '"' || *c == '\\' || *c == '?')
            kg_text_print(out, "\\%c", *c);
        else
            kg_text_print(out, iscntrl((unsigned char)*c) ? "\\%03o" : "%c", *c);
    }
}

/* The place, the message as a format for two values, and which of the values comes first. */
static const char *describe_site(kg_arena *arena, const kg_value *fault)
{
    kg_text row = {.arena = arena};
    int values = 0, first = 0;
    kg_text_print(&row, "{\"");
    append_quoted(&row, kg_spell_position(arena, fault->position));
    kg_text_print(&row, "\",\n     \"");
    for (const char *c = fault->text; *c; c++) {
        if (values < 2 && (strncmp(c, "{0}", 3) == 0 || strncmp(c, "{1}", 3) == 0)) {
            first = values++ ? first : c[1] - '0';
            kg_text_print(&row, "%%lld");
            c += 2;
        } else {
            append_quoted(&row, *c == '%' ? "%%" : (char[]){*c, '\0'});
        }
    }
    kg_text_print(&row, "\",\n     %d}", first);
    return row.data;
}

static void number_faults(assembly *a, const kg_function *function)
{
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_FAULT)
            continue;
        const char *row = describe_site(a->w->arena, inst);
        size_t index = 0;
        while (index < a->sites.count && strcmp(a->sites.items[index], row) != 0)
            index++;
        if (index == a->sites.count)
            KG_PUSH(a->w->arena, a->sites, row);
        inst->args.items[0] = kg_int(function->module, KG_I32, (int64_t)index + 1);
    }
}

static void write_sites(const assembly *a)
{
    kg_writer *w = a->w;
    kg_write_line(w, "\n/* The places where a kernel can fault. */\nstatic const struct kg_site {\n"
                     "    const char *place, *format;\n    int first;\n} kg_sites[] = {");
    for (size_t i = 0; i < a->sites.count; i++)
        kg_write_line(w, "    %s,", a->sites.items[i]);
    kg_write_line(w, "};");
}

/* ---- Kernels ---- */

static const char *describe_kernel(const kg_writer *w, const kg_step *step, kg_phase phase)
{
    if (step->checkpoints)
        return "The same on a short tape: it keeps checkpoints, and runs its loops again from "
               "them.";
    if (step->is_fallback)
        return "For the threads whose kept tape overflowed: fills a tape anew, and runs in "
               "reverse.";
    if (step->kept_tape)
        return step->replays ? "Runs the kernel in reverse, from the tape that it kept."
                             : "The kernel, keeping a tape for the backward pass.";
    if (step->replays)
        return step->tape ? "Runs the kernel again to fill a tape, and then in reverse."
                          : "Recomputes what it needs of the kernel, and runs it in reverse.";
    if (!step->function->position.file)
        return "Converts derivatives between float and 16 bits.";
    if (step->function == step->function->module->backward)
        return "The backward kernel that the source pairs with it.";
    if (kg_takes_derivatives(w, phase))
        return "The kernel, with a tangent beside each value.";
    return step->log ? "The kernel, logging what cannot be recomputed." : "The kernel itself.";
}

static const char *name_kernel(kg_writer *w, const kg_host_version *version, const kg_step *step,
                               kg_phase phase)
{
    const char *job = step->checkpoints                                ? "checkpoint"
                      : step->is_fallback                              ? "fallback"
                      : step->function->position.file || step->replays ? kg_phase_name(w, phase)
                                                                       : "convert";
    const char *stem = kg_format(w->arena, "%s_%s_%s_kernel", w->name, job, version->label);
    const char *name = stem;
    for (int number = 2; kg_names_holds(&w->names, name); number++)
        name = kg_format(w->arena, "%s_%d", stem, number);
    return name;
}

/* A kernel that an earlier version has too is printed once. */
static void print_kernel(assembly *a, const kg_host_version *version, const kg_step *step,
                         kg_phase phase)
{
    kg_writer *w = a->w;
    kg_function *function = step->function;
    number_faults(a, function);
    function->name = "";
    const char *text = kg_print_kernel(a->printer, function);
    for (size_t i = 0; i < a->texts.count; i++) {
        if (strcmp(a->texts.items[i], text) == 0) {
            function->name = a->names.items[i];
            return;
        }
    }
    function->name = name_kernel(w, version, step, phase);
    kg_names_add(&w->names, function->name);
    KG_PUSH(w->arena, a->texts, text);
    KG_PUSH(w->arena, a->names, function->name);
    if (a->last_version != version)
        kg_text_print(&a->kernels, "\n/* ---- The %s kernels ---- */\n", version->label);
    a->last_version = version;
    text = kg_format(w->arena, "/* %s */%s", describe_kernel(w, step, phase),
                     kg_print_kernel(a->printer, function));
    const kg_function *copy =
        w->request->copy_for_pocl ? w->request->copy_for_pocl(function) : NULL;
    kg_text_print(&a->kernels, copy ? "\n#ifndef " POCL_MACRO "\n%s#endif\n" : "\n%s", text);
    if (copy)
        kg_text_print(&a->for_pocl, "%s", kg_print_kernel(a->printer, copy));
}

static void append_copies_for_pocl(assembly *a)
{
    if (a->for_pocl.data)
        kg_text_print(
            &a->kernels,
            "\n/* ---- Some of the same with one barrier, as PoCL miscompiles several ---- */\n"
            "\n#ifdef " POCL_MACRO "%s#endif\n",
            a->for_pocl.data);
}

static void print_kernels(assembly *a, const kg_host_version *version)
{
    for (kg_phase phase = KG_FORWARD; phase < KG_PHASE_COUNT; phase++)
        for (size_t i = 0; i < version->plan->steps[phase].count; i++)
            for (const kg_step *step = version->plan->steps[phase].items[i];
                 step && step->kind == KG_STEP_LAUNCH; step = step->with_checkpoints)
                print_kernel(a, version, step, phase);
}

/* ---- The file ---- */

static bool has_buffer_of(const kg_writer *w, kg_dtype dtype)
{
    for (size_t i = 0; i < w->arguments.count; i++)
        if (w->arguments.items[i].parameter->is_buffer &&
            w->arguments.items[i].parameter->dtype == dtype)
            return true;
    return false;
}

static void write_includes(kg_writer *w, const char *support)
{
    if (w->is_portable) {
        kg_write_line(w, "#include <stdbool.h>");
    } else if (!w->is_cuda) {
        kg_write_line(w, "\n/* A replay must round as the kernel did. */\n#ifdef __clang__\n"
                         "#pragma STDC FP_CONTRACT OFF\n#else\n"
                         "#pragma GCC optimize(\"fp-contract=off\", \"no-math-errno\", "
                         "\"no-trapping-math\")\n"
                         "#pragma GCC optimize(\"no-strict-aliasing\", \"wrapv\", \"no-ipa-sra\", "
                         "\"no-ipa-cp\")\n#endif\n");
        kg_write_line(w, "#include <pthread.h>\n#include <stdbool.h>\n#include <unistd.h>");
    } else {
        kg_write_line(w, "%s%s#include <cuda_runtime.h>",
                      has_buffer_of(w, KG_DTYPE_BFLOAT16) ? "#include <cuda_bf16.h>\n" : "",
                      has_buffer_of(w, KG_DTYPE_FLOAT16) ? "#include <cuda_fp16.h>\n" : "");
    }
    kg_write_line(w,
                  "#include <limits.h>\n#include <stdarg.h>\n#include <stdint.h>\n"
                  "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n%s",
                  strstr(support, "std::") ? "\n#include <map>\n#include <mutex>\n" : "");
}

static void write_basics(const assembly *a)
{
    kg_writer *w = a->w;
    kg_write_line(w, "\n/* ---- What the host code is made of ---- */\n");
    if (w->request->workspace)
        kg_write_line(
            w, "#ifndef KG_WORKSPACE_BYTES\n#define KG_WORKSPACE_BYTES %" PRIu64 "LL\n#endif\n",
            w->request->workspace < INT64_MAX / 4 ? w->request->workspace : INT64_MAX / 4);
    kg_write_line(w, "%s kg_wide; /* holds every size that is worked out below */",
                  w->needs_128_bits ? "typedef __int128" : "typedef long long");
    if (w->has_faults)
        write_sites(a);
}

static const char *write_apart(kg_writer *w, void (*write)(kg_writer *))
{
    kg_text text = {.arena = w->arena}, *outer = w->out;
    w->out = &text;
    write(w);
    w->out = outer;
    return text.data;
}

static void write_versions(kg_writer *w)
{
    for (size_t i = 0; i < w->request->versions.count; i++)
        kg_write_version(w, &w->request->versions.items[i]);
}

static void drop_needless_versions(kg_writer *w, kg_host_request *request)
{
    kg_host_version *versions = request->versions.items;
    size_t count = 1;
    for (size_t i = 1; i < request->versions.count; i++)
        if (i + 1 == request->versions.count || !kg_version_is_needless(w, &versions[i], versions))
            versions[count++] = versions[i];
    request->versions.count = count;
}

void kg_print_host_file(kg_text *out, kg_host_request *request)
{
    kg_arena *arena = out->arena;
    kg_dialect dialect = request->target->dialect;
    kg_writer w = {request,
                   arena,
                   dialect == KG_DIALECT_CUDA,
                   kg_is_portable(dialect),
                   .names = {.arena = arena},
                   .out = out};
    assembly a = {&w, kg_printer_create(arena, request->target), .kernels = {.arena = arena},
                  .for_pocl = {.arena = arena}};
    w.name = kg_name_stem(arena, request->name);
    kg_name_arguments(&w);
    drop_needless_versions(&w, request);
    for (size_t i = 0; i < request->versions.count; i++)
        print_kernels(&a, &request->versions.items[i]);
    append_copies_for_pocl(&a);
    w.has_faults = a.sites.count > 0;

    /* Each part is written after those that tell it what it needs. */
    const char *versions = write_apart(&w, write_versions);
    const char *entries = write_apart(&w, kg_write_entries);
    const char *host =
        kg_format(arena, "%s%s%s", write_apart(&w, kg_write_launch_type), versions, entries);
    const char *support = kg_gather_support(&w, host);
    kg_write_manual(&w);
    const char *kernels =
        kg_format(arena, "%s%s", kg_printed_definitions(a.printer), a.kernels.data);
    if (w.is_portable)
        kg_text_print(out, "#ifndef KG_HOST\n%s\n#else /* KG_HOST */\n\n", kernels);
    write_includes(&w, support);
    kg_write_declarations(&w);
    kg_text_print(out, "%s", w.is_portable ? "" : kernels);
    write_basics(&a);
    kg_text_print(out, "%s\n/* ---- The host functions ---- */\n%s%s", support, host,
                  w.is_portable ? "#endif\n" : "");
}
