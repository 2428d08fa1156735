/* Making a machine, and the names that its messages use. */
#include "check/machine.h"

#include "analysis/effects.h"

#include <inttypes.h>
#include <strings.h>
#include <sys/mman.h>

static bool is_device_fence(const kg_value *inst)
{
    return inst->op == KG_OP_FENCE && inst->imm == KG_FENCE_DEVICE;
}

/* The last is CUDA's. The importer gives full masks to the collectives of the others. */
static const kg_language languages[] = {
    {".metal", "threadgroup_barrier()", false},
    {".cl", "barrier()", false},
    {"", "__syncthreads()", true},
};

static const kg_language *language_of(const kg_function *function)
{
    const char *extension = function->position.file ? strrchr(function->position.file, '.') : NULL;
    const kg_language *language = languages;
    while (*language->extension && (!extension || strcasecmp(extension, language->extension) != 0))
        language++;
    return language;
}

kg_machine *kg_machine_create(kg_arena *arena, const kg_job *job)
{
    kg_machine *machine = KG_NEW(arena, kg_machine);
    machine->job = *job;
    machine->arena = arena;
    machine->thread_count = kg_module_block_threads(job->function->module);
    machine->warp_count = (machine->thread_count + KG_WARP_THREADS - 1) / KG_WARP_THREADS;
    machine->crowds = KG_NEW_ARRAY(arena, kg_crowd, machine->thread_count + 1);
    machine->blocks_may_meet = kg_region_holds(job->function->body, is_device_fence);
    machine->language = language_of(job->function);
    kg_open_banks(machine);
    kg_write_orders(machine);
    kg_arena_clear(job->function->module->scratch);
    return machine;
}

/* Otherwise a fifth of a large check goes to page faults. */
void *kg_allocate_table(kg_arena *arena, size_t count, size_t size)
{
    char *table = kg_allocate(arena, count, size);
#ifdef MADV_HUGEPAGE
    const size_t huge_page = 2 << 20, skipped = -(uintptr_t)table % huge_page;
    if (count * size >= skipped + huge_page)
        madvise(table + skipped, (count * size - skipped) / huge_page * huge_page, MADV_HUGEPAGE);
#endif
    return table;
}

kg_register *kg_machine_add_register(kg_machine *machine, kg_type type)
{
    kg_register *added = KG_NEW(machine->arena, kg_register);
    added->type = type;
    added->bits = KG_NEW_ARRAY(machine->arena, uint64_t, machine->thread_count);
    if (machine->job.scalar_slopes && kg_type_is_float(type))
        added->slopes = KG_NEW_ARRAY(machine->arena, kg_slope, machine->thread_count);
    KG_PUSH(machine->arena, machine->registers, added);
    return added;
}

static const char *coordinates(kg_arena *arena, uint64_t rank, const uint32_t size[3])
{
    return kg_format(arena, "(%" PRIu64 ",%" PRIu64 ",%" PRIu64 ")", rank % size[0],
                     rank / size[0] % size[1], rank / size[0] / size[1]);
}

const char *kg_thread_name(const kg_machine *machine, size_t thread)
{
    return kg_format(machine->arena, "thread %s",
                     coordinates(machine->arena, thread, machine->job.function->module->block));
}

const char *kg_thread_title(const kg_machine *machine, size_t thread, uint64_t block)
{
    return kg_format(machine->arena, "%s of block %s", kg_thread_name(machine, thread),
                     coordinates(machine->arena, block, machine->job.grid));
}

const char *kg_place_name(kg_arena *arena, const kg_buffer *buffer, uint64_t offset, unsigned bytes)
{
    if (buffer->dtype == KG_DTYPE_UNKNOWN || kg_dtype_size(buffer->dtype) != bytes)
        return kg_format(arena, "byte %" PRIu64 " of %s", offset, buffer->name);
    if (buffer->size == bytes)
        return kg_format(arena, "`%s`", buffer->name);
    return kg_format(arena, "%s[%" PRIu64 "]", buffer->name, offset / bytes);
}

void kg_machine_fault(const kg_machine *machine, const kg_value *inst, size_t thread,
                      uint64_t block, const char *text)
{
    kg_raise(machine->arena, KG_KERNEL_FAULT, inst->position, "in `%s`, %s %s",
             machine->job.function->name, kg_thread_title(machine, thread, block), text);
}
