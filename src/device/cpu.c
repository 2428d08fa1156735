/* The cpu device: the host's C compiler makes a shared object, and a pool of threads runs its
 * blocks. Every call is complete when it returns, so streams mean nothing here. Its limits are an
 * H100's, so that a launch that works on one works on the other.
 */
#include "base/arena.h"
#include "device/compilers.h"
#include "device/processor.h"
#include "device/workers.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_WORKERS = 1024 };
enum { LONG_SOURCE_BYTES = 128 << 10, HUGE_SOURCE_BYTES = 256 << 10 };

/* The C library is in the process already, and reading its symbols is half of the linker's time. */
#ifdef __linux__
#define LIBRARY_FLAGS "-lm", "-nolibc", "-nostartfiles"
#else
#define LIBRARY_FLAGS "-lm"
#endif

/* No flag may change a value: a replay must take the path that the kernel took, bit for bit.
 * GCC clears the upper halves of vector registers before calls only as an expensive optimisation.
 */
#define COMPILER_FLAGS                                                                             \
    "-std=gnu11", "-fno-tree-vectorize", "-fexpensive-optimizations", "-march=native", "-shared",  \
        "-fPIC", "-pipe", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math",            \
        "-fno-strict-aliasing", "-fwrapv", "-Werror=implicit-function-declaration"

typedef struct cpu_backend {
    kg_backend base;
    kg_path compiler;
    _Atomic(kg_workers *) workers;
} cpu_backend;

static const kg_target cpu_target = {
    .dialect = KG_DIALECT_C,
    .max_block_threads = 1024,
    .max_block = {1024, 1024, 64},
    .max_grid = {INT32_MAX, 65535, 65535},
    .max_shared_bytes = 227 * 1024,
    .max_static_shared_bytes = 227 * 1024,
};

static kg_status find_compiler(kg_path *out, kg_error **error)
{
    const char *chosen = kg_environment("KERNGRAD_CC");
    if (chosen && !kg_program_find(chosen, out))
        return kg_fail(error, KG_UNAVAILABLE,
                       "KERNGRAD_CC is `%s`, which is not a program; set it to the name or path "
                       "of a C compiler, without flags",
                       chosen);
    if (chosen || kg_program_find("cc", out) || kg_program_find("gcc", out) ||
        kg_program_find("clang", out))
        return KG_OK;
    return kg_fail(error, KG_UNAVAILABLE,
                   "the cpu device needs a C compiler, and none of cc, gcc and clang is on PATH; "
                   "install one, or name it in KERNGRAD_CC");
}

static kg_status override_threads(uint32_t *threads, kg_error **error)
{
    const char *chosen = kg_environment("KERNGRAD_THREADS");
    if (!chosen)
        return KG_OK;
    char *end;
    long count = strtol(chosen, &end, 10);
    if (*end || count < 1 || count > MOST_WORKERS)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "KERNGRAD_THREADS is `%s`; set it to a number from 1 to %d, or unset it",
                       chosen, MOST_WORKERS);
    *threads = (uint32_t)count;
    return KG_OK;
}

static void describe(cpu_backend *cpu, const kg_processor *processor)
{
    static const char *const flags[] = {COMPILER_FLAGS};
    kg_hash identity = processor->features;
    kg_hash_add_file_identity(&identity, cpu->compiler.text);
    for (size_t i = 0; i < KG_LENGTH(flags); i++)
        kg_hash_add_string(&identity, flags[i]);
    kg_backend *base = &cpu->base;
    snprintf(base->name, sizeof base->name, "cpu");
    snprintf(base->fingerprint, sizeof base->fingerprint, "cpu %s", kg_hash_print(identity).digits);
    snprintf(base->description, sizeof base->description, "%s, %u thread%s, compiled by %.800s",
             processor->name, processor->threads, processor->threads == 1 ? "" : "s",
             cpu->compiler.text);
}

static kg_status cpu_open(unsigned index, kg_backend **out, kg_error **error)
{
    *out = NULL;
    if (index != 0)
        return kg_fail(error, KG_UNAVAILABLE, "there is no device cpu:%u; use cpu", index);
    kg_processor processor = kg_processor_query();
    kg_path compiler;
    KG_TRY(override_threads(&processor.threads, error));
    KG_TRY(find_compiler(&compiler, error));
    cpu_backend *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return kg_fail_memory(error);
    cpu->base = (kg_backend){.functions = &kg_cpu_functions, .target = cpu_target};
    cpu->base.target.processors = processor.threads;
    cpu->base.target.vector_bytes = processor.vector_bytes;
    cpu->compiler = compiler;
    describe(cpu, &processor);
    *out = &cpu->base;
    return KG_OK;
}

static void cpu_close(kg_backend *backend)
{
    cpu_backend *cpu = (cpu_backend *)backend;
    kg_workers_destroy(atomic_load(&cpu->workers));
    free(cpu);
}

/* The system gives up its caches on demand, so its own count of free pages would be too low. */
static uint64_t most_free_bytes(void)
{
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    FILE *facts = fopen("/proc/meminfo", "re");
    for (char line[128]; facts && fgets(line, sizeof line, facts);)
        if (strncmp(line, "MemAvailable:", strlen("MemAvailable:")) == 0)
            bytes = 1024 * strtoull(line + strlen("MemAvailable:"), NULL, 10);
    if (facts)
        fclose(facts);
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < bytes ? limit.rlim_cur : bytes;
}

static kg_status cpu_allocate(kg_backend *backend, size_t bytes, void *stream, void **out,
                              kg_error **error)
{
    (void)backend, (void)stream;
    if (bytes <= SIZE_MAX / 2 && posix_memalign(out, KG_CPU_ALIGNMENT, bytes ? bytes : 1) == 0)
        return KG_OK;
    *out = NULL;
    return kg_fail(error, KG_OUT_OF_MEMORY,
                   "cpu is out of memory: %zu bytes are needed, and at most %" PRIu64
                   " are free; free some, or use smaller arrays",
                   bytes, most_free_bytes());
}

static void cpu_release(kg_backend *backend, void *memory, void *stream)
{
    (void)backend, (void)stream;
    free(memory);
}

static kg_status cpu_zero(kg_backend *backend, void *memory, size_t bytes, void *stream,
                          kg_error **error)
{
    (void)backend, (void)stream, (void)error;
    if (bytes > 0)
        memset(memory, 0, bytes);
    return KG_OK;
}

static kg_status cpu_copy(kg_backend *backend, void *to, const void *from, size_t bytes,
                          void *stream, kg_error **error)
{
    (void)backend, (void)stream, (void)error;
    if (bytes > 0)
        memmove(to, from, bytes);
    return KG_OK;
}

static kg_status cpu_wait(kg_backend *backend, void *stream, kg_error **error)
{
    (void)backend, (void)stream, (void)error;
    return KG_OK;
}

/* A long source compiles in half the time at -O1, and runs little slower: its vectors are explicit.
 * In a huge one, allocating registers at -O1 would still take GCC many seconds. */
static const char *optimisation_level(const char *source_path)
{
    struct stat status;
    off_t bytes = stat(source_path, &status) == 0 ? status.st_size : 0;
    return bytes > HUGE_SOURCE_BYTES ? "-Og" : bytes > LONG_SOURCE_BYTES ? "-O1" : "-O2";
}

static kg_status cpu_compile(kg_backend *backend, const char *source_path, const char *binary_path,
                             kg_error **error)
{
    const char *compiler = ((cpu_backend *)backend)->compiler.text;
    const char *const command[] = {compiler,
                                   optimisation_level(source_path),
                                   COMPILER_FLAGS,
                                   "-o",
                                   binary_path,
                                   "-x",
                                   "c",
                                   source_path,
                                   LIBRARY_FLAGS,
                                   NULL};
    kg_process process;
    int failure = kg_process_run(command, KG_MOST_COMPILER_SECONDS, &process);
    if (failure)
        return kg_fail(error, KG_SYSTEM_ERROR,
                       "cannot start the C compiler %s: %s; name another in KERNGRAD_CC", compiler,
                       strerror(failure));
    kg_status status = kg_check_compiler_ending("the C compiler", &process, source_path, error);
    char ending[KG_ENDING_BYTES];
    if (status == KG_OK && (!kg_process_succeeded(&process) || !kg_file_exists(binary_path)))
        status = kg_fail(error, KG_SYSTEM_ERROR,
                         "the C compiler %s %s on the generated source, which is kept at %s; name "
                         "another compiler in KERNGRAD_CC, or report this with that file\n%.*s",
                         compiler, kg_process_describe(&process, ending, sizeof ending),
                         source_path, KG_LONGEST_COMPILER_LOG, process.errors);
    kg_process_free(&process);
    return status;
}

static kg_status cpu_load(kg_backend *backend, const char *binary_path, kg_binary **out,
                          kg_error **error)
{
    (void)backend;
    *out = dlopen(binary_path, RTLD_NOW | RTLD_LOCAL);
    if (*out)
        return KG_OK;
    return kg_fail(error, KG_SYSTEM_ERROR,
                   "cannot load compiled code (%s); if that file system forbids programs, set "
                   "KERNGRAD_CACHE_DIR to a folder on another",
                   dlerror());
}

static void cpu_unload(kg_backend *backend, kg_binary *binary)
{
    (void)backend;
    if (binary)
        dlclose(binary);
}

static kg_status cpu_find_entry(kg_backend *backend, kg_binary *binary, const char *name,
                                uint64_t dynamic_bytes, void **out, kg_error **error)
{
    (void)backend, (void)dynamic_bytes;
    *out = dlsym(binary, name);
    if (*out)
        return KG_OK;
    return kg_fail(error, KG_INTERNAL_ERROR, "the compiled code lacks %s; please report this",
                   name);
}

/* Makes a pool at the first launch, and again in the child of a fork. NULL without memory. */
static kg_workers *current_workers(cpu_backend *cpu)
{
    kg_workers *known = atomic_load(&cpu->workers);
    if (known && !kg_workers_are_inherited(known))
        return known;
    kg_workers *made = kg_workers_create(cpu->base.target.processors);
    if (!made || atomic_compare_exchange_strong(&cpu->workers, &known, made))
        return made;
    kg_workers_destroy(made);
    return known;
}

static kg_status cpu_launch(kg_backend *backend, const kg_dispatch *dispatch, void *stream,
                            kg_error **error)
{
    (void)stream;
    kg_workers *workers = current_workers((cpu_backend *)backend);
    return workers && kg_workers_run(workers, dispatch) ? KG_OK : kg_fail_memory(error);
}

const kg_backend_functions kg_cpu_functions = {
    .kind = "cpu",
    .open = cpu_open,
    .close = cpu_close,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .zero = cpu_zero,
    .copy = cpu_copy,
    .write = cpu_copy,
    .read = cpu_copy,
    .wait = cpu_wait,
    .is_capturing = kg_never_captures,
    .compile = cpu_compile,
    .load = cpu_load,
    .unload = cpu_unload,
    .find_entry = cpu_find_entry,
    .launch = cpu_launch,
};
