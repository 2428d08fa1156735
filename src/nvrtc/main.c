/* kerngrad-nvrtc: compiles CUDA source with NVRTC. It is a program of its own so that it can be
 * ended at a limit. The result is a cubin, since a driver that is older than NVRTC rejects its PTX.
 *
 *     kerngrad-nvrtc LIBRARY ARCHITECTURE SOURCE CUBIN
 *
 * After a failure, the output is a line with the kg_status, and then the message.
 */
#include "base/arena.h"
#include "base/file.h"
#include "device/device.h"
#include "device/nvrtc_flags.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARCHITECTURES = 256 };

#define NVRTC_FUNCTIONS(X)                                                                         \
    X(int, nvrtcVersion, int *major, int *minor)                                                   \
    X(const char *, nvrtcGetErrorString, int result)                                               \
    X(int, nvrtcGetNumSupportedArchs, int *count)                                                  \
    X(int, nvrtcGetSupportedArchs, int *architectures)                                             \
    X(int, nvrtcCreateProgram, void **program, const char *source, const char *name,               \
      int header_count, const char *const *headers, const char *const *header_names)               \
    X(int, nvrtcDestroyProgram, void **program)                                                    \
    X(int, nvrtcCompileProgram, void *program, int option_count, const char *const *options)       \
    X(int, nvrtcGetProgramLogSize, void *program, size_t *size)                                    \
    X(int, nvrtcGetProgramLog, void *program, char *log)                                           \
    X(int, nvrtcGetCUBINSize, void *program, size_t *size)                                         \
    X(int, nvrtcGetCUBIN, void *program, char *cubin)

typedef struct compiler {
#define DECLARE(type, name, ...) type (*name)(__VA_ARGS__);
    NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
    int major, minor;
} compiler;

/* NVRTC asks for this library by name at its first compile, and does not look in its own folder. */
static void preload_builtins(const compiler *nvrtc, const char *library)
{
    kg_path real, builtins;
    if (!realpath(library, real.text))
        return;
    *strrchr(real.text, '/') = '\0';
    if (kg_path_print(&builtins, "%s/libnvrtc-builtins.so.%d.%d", real.text, nvrtc->major,
                      nvrtc->minor) == 0)
        dlopen(builtins.text, RTLD_NOW | RTLD_LOCAL);
}

static kg_status open_compiler(compiler *nvrtc, const char *library, kg_error **error)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
    bool is_whole = handle != NULL;
#define FIND(type, name, ...)                                                                      \
    nvrtc->name = is_whole ? (type(*)(__VA_ARGS__))dlsym(handle, #name) : NULL;                    \
    is_whole = nvrtc->name != NULL;
    NVRTC_FUNCTIONS(FIND)
#undef FIND
    if (!is_whole)
        return kg_fail(error, KG_UNAVAILABLE,
                       "cannot load NVRTC (%s); name one of version 11.2 or later in "
                       "KERNGRAD_NVRTC",
                       dlerror());
    nvrtc->nvrtcVersion(&nvrtc->major, &nvrtc->minor);
    preload_builtins(nvrtc, library);
    return KG_OK;
}

/* A cubin also runs on later GPUs of its generation. Returns 0 if NVRTC knows none that serves. */
static int nearest_architecture(const compiler *nvrtc, int wanted)
{
    int known[MOST_ARCHITECTURES], count = 0, best = 0;
    if (nvrtc->nvrtcGetNumSupportedArchs(&count) != 0 || count > MOST_ARCHITECTURES ||
        nvrtc->nvrtcGetSupportedArchs(known) != 0)
        return wanted;
    for (int i = 0; i < count; i++)
        if (known[i] / 10 == wanted / 10 && known[i] <= wanted && known[i] > best)
            best = known[i];
    return best;
}

static kg_status report_failure(const compiler *nvrtc, void *program, int result,
                                const char *source_path, kg_error **error)
{
    size_t size = 0;
    char *log = nvrtc->nvrtcGetProgramLogSize(program, &size) == 0 ? calloc(1, size + 1) : NULL;
    if (log)
        nvrtc->nvrtcGetProgramLog(program, log);
    kg_status status = kg_fail(error, KG_INTERNAL_ERROR,
                               "NVRTC %d.%d failed (%s) on the generated source, which is kept at "
                               "%s; please report this with that file\n%.*s",
                               nvrtc->major, nvrtc->minor, nvrtc->nvrtcGetErrorString(result),
                               source_path, KG_LONGEST_COMPILER_LOG, log ? log : "");
    free(log);
    return status;
}

static kg_status save_cubin(const compiler *nvrtc, void *program, const char *binary_path,
                            kg_error **error)
{
    size_t size = 0;
    char *cubin = nvrtc->nvrtcGetCUBINSize(program, &size) == 0 ? malloc(size + 1) : NULL;
    if (!cubin || nvrtc->nvrtcGetCUBIN(program, cubin) != 0) {
        free(cubin);
        return kg_fail_memory(error);
    }
    int failure = kg_file_write(binary_path, cubin, size);
    free(cubin);
    if (!failure)
        return KG_OK;
    return kg_fail(error, KG_SYSTEM_ERROR,
                   "cannot write %s: %s; set KERNGRAD_CACHE_DIR to a folder with room", binary_path,
                   strerror(failure));
}

static kg_status compile_file(const compiler *nvrtc, int architecture, const char *source_path,
                              const char *binary_path, kg_error **error)
{
    char *source, target[48];
    int failure = kg_file_read(source_path, &source, NULL);
    if (failure)
        return kg_fail(error, KG_SYSTEM_ERROR, "cannot read %s: %s", source_path,
                       strerror(failure));
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d", architecture);
    const char *options[KG_LENGTH(kg_nvrtc_flags) + 1] = {target};
    int count = 1;
    for (size_t i = 0; i < KG_LENGTH(kg_nvrtc_flags); i++)
        if (kg_nvrtc_flags[i].since <= 100 * nvrtc->major + nvrtc->minor)
            options[count++] = kg_nvrtc_flags[i].text;
    void *program = NULL;
    int result = nvrtc->nvrtcCreateProgram(&program, source, source_path, 0, NULL, NULL);
    if (result == 0)
        result = nvrtc->nvrtcCompileProgram(program, count, options);
    kg_status status = result == 0 ? save_cubin(nvrtc, program, binary_path, error)
                                   : report_failure(nvrtc, program, result, source_path, error);
    nvrtc->nvrtcDestroyProgram(&program);
    free(source);
    return status;
}

static kg_status compile(const char *library, uint32_t architecture, const char *source_path,
                         const char *binary_path, kg_error **error)
{
    compiler nvrtc = {0};
    KG_TRY(open_compiler(&nvrtc, library, error));
    int nearest = nearest_architecture(&nvrtc, (int)architecture);
    if (nearest == 0)
        return kg_fail(error, KG_UNAVAILABLE,
                       "NVRTC %d.%d (%s) cannot compile for sm_%u; name one that can in "
                       "KERNGRAD_NVRTC",
                       nvrtc.major, nvrtc.minor, library, architecture);
    return compile_file(&nvrtc, nearest, source_path, binary_path, error);
}

int main(int count, char **words)
{
    kg_error *error = NULL;
    kg_status status =
        count == 5
            ? compile(words[1], (uint32_t)strtoul(words[2], NULL, 10), words[3], words[4], &error)
            : kg_fail(&error, KG_BAD_ARGUMENT,
                      "usage: kerngrad-nvrtc LIBRARY ARCHITECTURE SOURCE CUBIN");
    if (status != KG_OK)
        printf("%d\n%s", (int)status, kg_error_message(error));
    fflush(stdout);
    _Exit(status != KG_OK); /* NVRTC's destructors only take time */
}
