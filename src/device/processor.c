/* Asks the processor what it is. Machines may share a cache, and code that was compiled for one
 * must not be loaded on another that lacks its instructions. Every run pays for this, so it reads
 * no file and starts no program.
 */
#include "device/processor.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>

typedef struct leaf {
    unsigned a, b, c, d;
} leaf;

static leaf read_leaf(unsigned number, unsigned part)
{
    leaf result = {0};
    __get_cpuid_count(number, part, &result.a, &result.b, &result.c, &result.d);
    return result;
}

static void read_name(kg_processor *processor)
{
    const leaf parts[] = {read_leaf(0x80000002, 0), read_leaf(0x80000003, 0),
                          read_leaf(0x80000004, 0)};
    char name[sizeof parts + 1] = {0};
    memcpy(name, parts, sizeof parts);
    snprintf(processor->name, sizeof processor->name, "%s",
             *name ? name + strspn(name, " ") : "x86-64");
}

static void identify(kg_processor *processor)
{
    leaf model = read_leaf(1, 0), state = read_leaf(13, 0), extended = read_leaf(0x80000001, 0);
    model.b = extended.b = 0; /* these differ between cores */
    state.b = state.c = 0;
    const leaf features[] = {model, state, extended, read_leaf(7, 0), read_leaf(7, 1)};
    kg_hash_add(&processor->features, features, sizeof features);
    processor->vector_bytes = __builtin_cpu_supports("avx2") ? 32 : 16;
    read_name(processor);
}

#elif defined(__APPLE__)
#include <sys/sysctl.h>

static void identify(kg_processor *processor)
{
    size_t room = sizeof processor->name - 1;
    sysctlbyname("machdep.cpu.brand_string", processor->name, &room, NULL, 0);
    processor->vector_bytes = 16;
    kg_hash_add_string(&processor->features, processor->name);
}

#else
#include <sys/auxv.h>
#include <sys/utsname.h>

static void identify(kg_processor *processor)
{
    const unsigned long features[] = {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
    struct utsname system = {0};
    uname(&system);
    processor->vector_bytes = 16;
    snprintf(processor->name, sizeof processor->name, "%.63s", system.machine);
    kg_hash_add_string(&processor->features, system.machine);
    kg_hash_add(&processor->features, features, sizeof features);
}
#endif

static uint32_t count_threads(void)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return (uint32_t)CPU_COUNT(&allowed);
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (uint32_t)online : 1;
}

kg_processor kg_processor_query(void)
{
    kg_processor processor = {.threads = count_threads()};
    identify(&processor);
    return processor;
}
