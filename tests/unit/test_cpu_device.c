/* The cpu device's compiler and thread pool, driven with a kernel written by hand. */
#include "base/file.h"
#include "runtime/cache.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum { WORKERS = 4, BLOCKS = 7 * 11 * 13, CALLERS = 3, REPEATS = 50 };

/* Counts each block's visits and notes its worker, unless its scratch is shared or misaligned.
 * Block 0 can wait until another worker has run a block, or report a fault. */
static const char source[] =
    "#include <stdint.h>\n"
    "#include <sched.h>\n"
    "int visit(const uint64_t *arguments, const uint32_t *grid, uint64_t first, uint64_t end,\n"
    "          uint32_t worker, void *scratch) {\n"
    "    _Atomic int *visits = (void *)arguments[0];\n"
    "    int *workers = (void *)arguments[1];\n"
    "    volatile uint64_t *own = scratch;\n"
    "    for (uint64_t block = first; block < end; block++) {\n"
    "        own[511] = block;\n"
    "        if (arguments[3]) return visits[block] = 1;\n"
    "        while (block == 0 && arguments[2] && !visits[1000]) sched_yield();\n"
    "        workers[block] = worker;\n"
    "        visits[block] += own[511] == block && (uintptr_t)scratch % 64 == 0;\n"
    "    }\n"
    "    return 0;\n"
    "}\n";

static kg_path cache;
static kg_backend *cpu;
static kg_binary *binary;
static void *entry;

typedef struct trial {
    bool waits, faults;
    uint32_t max_workers;
    int visits[BLOCKS], workers[BLOCKS];
} trial;

static int set_up(void **state)
{
    (void)state;
    return kg_folder_make_temporary(NULL, &cache) || setenv("KERNGRAD_CACHE_DIR", cache.text, 1) ||
           setenv("KERNGRAD_THREADS", "4", 1) || kg_cpu_functions.open(0, &cpu, NULL) ||
           kg_compile(cpu, source, strlen(source), &binary, NULL) ||
           kg_cpu_functions.find_entry(cpu, binary, "visit", 0, &entry, NULL);
}

static int tear_down(void **state)
{
    (void)state;
    kg_cpu_functions.unload(cpu, binary);
    kg_cpu_functions.close(cpu);
    kg_folder_remove(cache.text);
    return 0;
}

/* Returns how many blocks were visited exactly once. */
static int launch(trial *run)
{
    const uint64_t arguments[] = {(uintptr_t)run->visits, (uintptr_t)run->workers, run->waits,
                                  run->faults};
    kg_dispatch dispatch = {entry,     {7, 11, 13},        {1, 1, 1}, 4096, run->max_workers,
                            arguments, .argument_count = 4};
    int once = 0;
    if (kg_cpu_functions.launch(cpu, &dispatch, NULL, NULL) == KG_OK)
        for (int i = 0; i < BLOCKS; i++)
            once += run->visits[i] == 1;
    return once;
}

static void several_workers_visit_each_block_once(void **state)
{
    (void)state;
    assert_int_equal(cpu->target.processors, WORKERS);
    trial run = {.waits = true};
    assert_int_equal(launch(&run), BLOCKS);
    assert_int_not_equal(run.workers[0], run.workers[1000]);
}

static void workers_stay_below_the_limit(void **state)
{
    (void)state;
    for (uint32_t limit = 1; limit <= WORKERS + 1; limit++) {
        trial run = {.max_workers = limit, .waits = limit > 1};
        assert_int_equal(launch(&run), BLOCKS);
        for (int i = 0; i < BLOCKS; i++)
            assert_in_range(run.workers[i], 0, (limit < WORKERS ? limit : WORKERS) - 1);
    }
}

static void a_fault_stops_the_launch(void **state)
{
    (void)state;
    assert_in_range(launch(&(trial){.faults = true}), 1, WORKERS);
}

static void *launch_often(void *successes)
{
    for (int i = 0; i < REPEATS; i++)
        *(int *)successes += launch(&(trial){0}) == BLOCKS;
    return NULL;
}

static void threads_may_launch_at_once(void **state)
{
    (void)state;
    pthread_t callers[CALLERS];
    int successes[CALLERS] = {0};
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, launch_often, &successes[i]), 0);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(successes[i], REPEATS);
}

static void a_forked_child_gets_workers_of_its_own(void **state)
{
    (void)state;
    assert_int_equal(launch(&(trial){.waits = true}), BLOCKS);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(launch(&(trial){.waits = true}) == BLOCKS ? 0 : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void a_failed_compile_names_the_kept_source(void **state)
{
    (void)state;
    static const char broken[] = "int f(void) { return undeclared_name; }";
    kg_binary *none;
    kg_error *error = NULL;
    assert_int_not_equal(kg_compile(cpu, broken, strlen(broken), &none, &error), KG_OK);
    assert_null(none);
    assert_non_null(strstr(kg_error_message(error), "undeclared_name"));
    const char *named = strstr(kg_error_message(error), cache.text);
    assert_non_null(named);
    kg_path path;
    char *kept;
    kg_path_print(&path, "%.*s", (int)strcspn(named, ";"), named);
    assert_int_equal(kg_file_read(path.text, &kept, NULL), 0);
    assert_string_equal(kept, broken);
    free(kept);
    kg_error_destroy(error);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(several_workers_visit_each_block_once),
        cmocka_unit_test(workers_stay_below_the_limit),
        cmocka_unit_test(a_fault_stops_the_launch),
        cmocka_unit_test(threads_may_launch_at_once),
        cmocka_unit_test(a_forked_child_gets_workers_of_its_own),
        cmocka_unit_test(a_failed_compile_names_the_kept_source),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
