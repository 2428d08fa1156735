/* Finding clang, and the flags that it needs. */
#include "import/clang.h"
#include "base/process.h"
#include "import/precompiled.h"

#include <llvm/Config/llvm-config.h>
#include <string.h>

enum { CLANG_SECONDS = 60 };

/* clang 22 allows 2,048 levels of brackets by default, but its stack does not hold them. */
static const char common_flags[] =
    "--no-default-config -ffreestanding -O1 -Wno-everything -ferror-limit=1 -fno-caret-diagnostics "
    "-fno-color-diagnostics -fno-crash-diagnostics -fno-spell-checking -fbracket-depth=256";

#define NVPTX "-target nvptx64-nvidia-cuda -march=sm_80 -nogpulib "
#define PLAIN_CPP                                                                                  \
    NVPTX "-x c++ -std=c++17 -nostdinc -fno-exceptions -fno-rtti -fno-threadsafe-statics "         \
          "-fconvergent-functions -fdeclspec -fsigned-char -Wno-c++11-narrowing "                  \
          "-Xclang -fbfloat16-excess-precision=none "

/* Nothing of a toolkit or of the host is read. clang 22 crashes on CUDA without a PTX version.
 * OpenCL gets the extensions that prelude/opencl has, and no vendor's. */
static const char *const language_flags[] = {
    [KG_CUDA] = "-x cuda --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx80 -nocudainc "
                "-nocudalib --cuda-path=/nonexistent -std=c++17 -nostdinc -nobuiltininc "
                "-fno-exceptions --cuda-noopt-device-debug",
    [KG_OPENCL] = NVPTX
    "-x cl -cl-std=CL3.0 -nostdlibinc -Xclang -cl-ext=-all,+cl_khr_fp16,+cl_khr_fp64,"
    "+__opencl_c_fp64,+cl_khr_subgroups,+__opencl_c_subgroups,+cl_khr_byte_addressable_store,"
    "+cl_khr_global_int32_base_atomics,+cl_khr_global_int32_extended_atomics,"
    "+cl_khr_local_int32_base_atomics,+cl_khr_local_int32_extended_atomics,"
    "+cl_khr_int64_base_atomics,+cl_khr_int64_extended_atomics,+__opencl_c_images,"
    "+__opencl_c_generic_address_space,+__opencl_c_program_scope_global_variables,"
    "+__opencl_c_atomic_order_acq_rel,+__opencl_c_atomic_order_seq_cst",
    [KG_METAL] = PLAIN_CPP "-Xclang -cl-single-precision-constant",
    [KG_PLAIN_CPP] = PLAIN_CPP,
};

/* Unoptimised code with names and whole types, in which nothing is assumed that nvcc lets pass.
 * An argument may be unset, as in the lanes that a shuffle does not read. */
static const char code_flags[] =
    "-g -Xclang -debug-info-kind=standalone -fdebug-compilation-dir=. "
    "-Xclang -disable-llvm-passes -Xclang -disable-lifetime-markers -fno-discard-value-names "
    "-Xclang -no-enable-noundef-analysis "
    "-ffp-contract=fast-honor-pragmas -fno-strict-aliasing -fno-delete-null-pointer-checks "
    "-fno-strict-return -fno-finite-loops -emit-llvm -c";

static const char *find_clang(kg_arena *arena)
{
    const char *chosen = kg_environment("KERNGRAD_CLANG");
    const char *versioned = kg_format(arena, "clang-%d", LLVM_VERSION_MAJOR);
    kg_path found;
    if (chosen ? kg_program_find(chosen, &found)
               : kg_program_find(KG_LLVM_PROGRAMS "/clang", &found) ||
                     kg_program_find(versioned, &found))
        return kg_format(arena, "%s", found.text);
    if (chosen)
        kg_raise(arena, KG_UNAVAILABLE, KG_NOWHERE,
                 "KERNGRAD_CLANG is '%s', which is not a program; set it to the path of %s, or "
                 "unset it",
                 chosen, versioned);
    kg_raise(arena, KG_UNAVAILABLE, KG_NOWHERE,
             "%s, which reads kernels, was not found; run `sudo apt-get install %s`, or name it in "
             "KERNGRAD_CLANG",
             versioned, versioned);
}

static void add_words(kg_arena *arena, kg_strings *command, const char *words)
{
    kg_strings added = kg_strings_split(arena, words, " ");
    for (size_t i = 0; i < added.count; i++)
        KG_PUSH(arena, *command, added.items[i]);
}

static void add_option(kg_arena *arena, kg_strings *command, const char *flag, const char *value)
{
    KG_PUSH(arena, *command, flag);
    KG_PUSH(arena, *command, value);
}

/* clang turns `-include PATH` into the line #include "PATH". A path that does not fit there gets a
 * second name, in a virtual file system. */
static void add_include(const kg_request *request, kg_strings *command, const char *path)
{
    kg_arena *arena = request->arena;
    if (strpbrk(path, "\"\n\r")) {
        const char *alias = kg_format(arena, "/<include%zu>", command->count);
        kg_text map = {.arena = arena};
        kg_text_print(&map, "{version: 0, roots: [{type: file, name: '%s', external-contents: \"",
                      alias);
        for (const char *at = path; *at; at++)
            kg_text_print(&map, strchr("\"\\\n\r", *at) ? "\\x%02x" : "%c", *at);
        kg_text_print(&map, "\"}]}\n");
        add_option(arena, command, "-ivfsoverlay", kg_request_write(request, alias + 1, map.data));
        path = alias;
    }
    add_option(arena, command, "-include", path);
}

static void add_prelude_file(const kg_request *request, kg_strings *command, const char *flag,
                             const char *name)
{
    const char *path = kg_request_path(request, kg_format(request->arena, "prelude%s", name));
    if (strcmp(flag, "-include") == 0)
        add_include(request, command, path);
    else
        add_option(request->arena, command, flag, path);
}

static void add_cuda_prelude(const kg_request *request, kg_clang_job job, kg_strings *command)
{
    add_prelude_file(request, command, "-I", "");
    add_option(request->arena, command, "-idirafter", kg_request_path(request, KG_STAND_IN_FOLDER));
    if (job != KG_CLANG_COMPILE || !kg_add_precompiled_header(request, command, "kg_cuda.h"))
        add_prelude_file(request, command, "-include", "/kg_cuda.h");
    if (job != KG_CLANG_COMPILE) { /* a missing header may have brought them in */
        add_prelude_file(request, command, "-include", "/kg_std.h");
        add_prelude_file(request, command, "-include", "/kerngrad.cuh");
    }
}

/* The user's macros are defined after the prelude has been read, whose names they might change. */
static void add_metal_prelude(const kg_request *request, kg_strings *command)
{
    kg_text macros = {.arena = request->arena};
    kg_text_print(&macros, "\n");
    for (size_t i = 0; i < request->options.count; i++) {
        const char *name = request->options.items[i] + 2, *equals = strchr(name, '=');
        if (kg_starts_with(request->options.items[i], "-D"))
            kg_text_print(&macros, "#define %.*s %.*s\n\n", (int)strcspn(name, "=\n"), name,
                          equals ? (int)strcspn(equals + 1, "\n") : 1, equals ? equals + 1 : "1");
    }
    add_prelude_file(request, command, "-I", "/metal");
    add_prelude_file(request, command, "-include", "/metal/kg_stdlib.h");
    add_include(request, command, kg_request_write(request, "macros.h", macros.data));
}

/* The prelude comes before the user's folders, one of which may be the toolkit's. */
static void add_search_options(const kg_request *request, kg_clang_job job, kg_strings *command,
                               const char *first)
{
    kg_arena *arena = request->arena;
    add_option(arena, command, "-D", "__KERNGRAD__");
    add_option(arena, command, "-ivfsoverlay", kg_request_path(request, "prelude.yaml"));
    if (request->language == KG_CUDA)
        add_cuda_prelude(request, job, command);
    else if (request->language == KG_METAL)
        add_metal_prelude(request, command);
    else if (request->language == KG_OPENCL)
        add_prelude_file(request, command, "-include", "/opencl/kg_extensions.h");
    else if (!kg_add_precompiled_header(request, command, "opencl/kg_builtins.h"))
        add_prelude_file(request, command, "-include", "/opencl/kg_builtins.h");
    if (first)
        add_include(request, command, first);
    for (size_t i = 0; i < request->options.count; i++)
        if (request->language != KG_METAL || !kg_starts_with(request->options.items[i], "-D"))
            KG_PUSH(arena, *command, request->options.items[i]);
    add_option(arena, command, "-MF", kg_request_path(request, "includes"));
    add_option(arena, command, "-MT", "kernel");
}

/* The prerequisites in a rule for make. */
static kg_strings parse_rule(kg_arena *arena, const char *rule)
{
    kg_strings names = {0};
    kg_text name = {.arena = arena};
    for (const char *at = rule ? strchr(rule, ':') : NULL; at && *at;) {
        at++;
        bool is_escape = *at == '\\' ? at[1] == ' ' || at[1] == '#' : *at == '$' && at[1] == '$';
        at += is_escape || (at[0] == '\\' && at[1] == '\n');
        if (is_escape || !strchr(" \n", *at)) {
            kg_text_append(&name, at, 1);
        } else if (name.length > 0) {
            KG_PUSH(arena, names, name.data);
            name = (kg_text){.arena = arena};
        }
    }
    return names;
}

static kg_clang_result run(const kg_request *request, const kg_strings *command)
{
    kg_arena *arena = request->arena;
    kg_process process;
    int failure = kg_process_run(command->items, CLANG_SECONDS, &process);
    if (failure)
        kg_raise(arena, KG_UNAVAILABLE, KG_NOWHERE, "cannot start %s: %s; install it again",
                 command->items[0], strerror(failure));
    kg_clang_result result = {.succeeded = kg_process_succeeded(&process),
                              .log = kg_copy_string(arena, process.errors, process.errors_length)};
    char ending[KG_ENDING_BYTES];
    kg_process_describe(&process, ending, sizeof ending);
    kg_process_free(&process);
    if (kg_process_met_limit(&process))
        kg_raise(arena, KG_UNSUPPORTED, KG_NOWHERE,
                 "%s %s while it read %s; look for macros or templates that expand many times "
                 "over, move the kernel to a smaller file, or raise that limit",
                 command->items[0], ending, request->file);
    if (process.ending != KG_ENDED_BY_EXIT)
        kg_raise(arena, KG_SYSTEM_ERROR, KG_NOWHERE,
                 "%s %s while it read %s; move the kernel to a smaller file%s%.*s",
                 command->items[0], ending, request->file, *result.log ? "\n" : "",
                 (int)strcspn(result.log, "\n"), result.log);
    return result;
}

kg_clang_result kg_run_clang(const kg_request *request, kg_clang_job job, const char *first,
                             const char *source)
{
    static const char *const job_flags[] = {
        [KG_CLANG_COMPILE] = "-MD",
        [KG_CLANG_FIND_INCLUDES] = "-M -MG",
        [KG_CLANG_PREPROCESS] = "-MD -E",
        [KG_CLANG_COMPILE_EXPANDED] = "-undef",
    };
    kg_arena *arena = request->arena;
    const char *output = kg_request_path(request, "output");
    kg_strings command = {0};
    KG_PUSH(arena, command, find_clang(arena));
    add_words(arena, &command, common_flags);
    add_words(arena, &command, language_flags[request->language]);
    add_words(arena, &command, job_flags[job]);
    if (job == KG_CLANG_COMPILE || job == KG_CLANG_COMPILE_EXPANDED)
        add_words(arena, &command, code_flags);
    if (job != KG_CLANG_COMPILE_EXPANDED)
        add_search_options(request, job, &command, first);
    add_option(arena, &command, "-o", output);
    KG_PUSH(arena, command, strchr("-@", *source) ? kg_format(arena, "./%s", source) : source);
    KG_PUSH(arena, command, NULL);

    kg_clang_result result = run(request, &command);
    result.output = output;
    if (job != KG_CLANG_COMPILE_EXPANDED)
        result.includes =
            parse_rule(arena, kg_read_text(arena, kg_request_path(request, "includes")));
    return result;
}
