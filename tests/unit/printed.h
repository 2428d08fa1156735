/* For tests that print functions, compile the source with warnings as errors, and run it. */
#ifndef KG_TESTS_PRINTED_H
#define KG_TESTS_PRINTED_H

#include "base/process.h"
#include "device/device.h"
#include "device/nvrtc.h"
#include "emit/emit.h"
#include "ir/text.h"
#include "lower/lower.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

typedef struct workshop {
    kg_arena *arena;
    kg_path folder;
    unsigned files;
    void *library;
} workshop;

static const kg_target c_target = {.dialect = KG_DIALECT_C};
static const kg_target cuda_target = {
    .dialect = KG_DIALECT_CUDA, .architecture = 90, .max_static_shared_bytes = 48 * 1024};

static inline kg_function *parse(const workshop *w, const char *text)
{
    return kg_parse_module(w->arena, text, strlen(text))->functions.items[0];
}

static inline const char *print(const workshop *w, kg_function *function, const kg_target *target)
{
    kg_text text = {.arena = w->arena};
    kg_validate(function, "the test");
    kg_emit(&text, &function, 1, target);
    return text.data;
}

static inline void assert_holds(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("no '%s' in:\n%s", part, text);
}

static inline const char *write_source(workshop *w, const char *text)
{
    const char *path = kg_format(w->arena, "%s/%u.c", w->folder.text, ++w->files);
    assert_int_equal(kg_file_write(path, text, strlen(text)), 0);
    return path;
}

/* Undefined behaviour in the printed source traps. */
static inline kg_cpu_kernel *compile_for_cpu(workshop *w, kg_function *function)
{
    const char *source = write_source(w, print(w, function, &c_target));
    const char *binary = kg_format(w->arena, "%s.so", source);
    const char *const command[] = {"cc",
                                   "-std=c11",
                                   "-Wall",
                                   "-Werror",
                                   "-shared",
                                   "-fPIC",
                                   "-ffp-contract=off",
                                   "-fsanitize=undefined,float-cast-overflow",
                                   "-fsanitize-undefined-trap-on-error",
                                   "-o",
                                   binary,
                                   source,
                                   "-lm",
                                   NULL};
    kg_process compiler;
    assert_int_equal(kg_process_run(command, 120, &compiler), 0);
    if (!kg_process_succeeded(&compiler))
        fail_msg("%.4000s", compiler.errors);
    kg_process_free(&compiler);
    if (w->library)
        dlclose(w->library);
    w->library = dlopen(binary, RTLD_NOW);
    assert_non_null(w->library);
    return (kg_cpu_kernel *)dlsym(w->library, function->name);
}

/* Runs one block of a function that is lowered for cpu, in scratch memory that is not zero. */
static inline int run_block(kg_cpu_kernel *kernel, const kg_function *function,
                            const uint64_t *arguments)
{
    void *scratch = aligned_alloc(64, function->dynamic_bytes + 64);
    memset(scratch, 0x7b, function->dynamic_bytes);
    int failed = kernel(arguments, (uint32_t[]){1, 1, 1}, 0, 1, 0, scratch);
    free(scratch);
    return failed;
}

/* Skips the test where there is no NVRTC. */
static inline void compile_for_cuda(workshop *w, kg_function *function)
{
    kg_path library;
    kg_error *error = NULL;
    if (kg_nvrtc_find(13000, cuda_target.architecture, &library, NULL) != KG_OK)
        skip();
    const char *source = write_source(w, print(w, function, &cuda_target));
    const char *binary = kg_format(w->arena, "%s.cubin", source);
    if (kg_nvrtc_compile(library.text, cuda_target.architecture, source, binary, &error) != KG_OK)
        fail_msg("%.4000s", kg_error_message(error));
}

static inline int open_workshop(void **state)
{
    static workshop w;
    w = (workshop){.arena = kg_arena_create()};
    *state = &w;
    return !w.arena || kg_folder_make_temporary(NULL, &w.folder);
}

static inline int close_workshop(void **state)
{
    workshop *w = *state;
    if (w->library)
        dlclose(w->library);
    kg_folder_remove(w->folder.text);
    kg_arena_destroy(w->arena);
    return 0;
}

/* Defines the test `name`, whose body follows and runs under the arena's guard. */
#define WORKSHOP_TEST(name)                                                                        \
    static void name##_body(workshop *w);                                                          \
    static void name##_guarded(void *w)                                                            \
    {                                                                                              \
        name##_body(w);                                                                            \
    }                                                                                              \
    static void name(void **state)                                                                 \
    {                                                                                              \
        kg_error *error = NULL;                                                                    \
        if (kg_arena_guard(((workshop *)*state)->arena, name##_guarded, *state, &error) != KG_OK)  \
            fail_msg("%s", kg_error_message(error));                                               \
    }                                                                                              \
    static void name##_body(workshop *w)

#define IN_WORKSHOP(test) cmocka_unit_test_setup_teardown(test, open_workshop, close_workshop)

#endif
