/* The machine's memory. Its tables start as untouched zeros, so they cost only where they are used.
 */
#include "check/machine.h"

#include "analysis/effects.h"

enum { WIDEST_SHIFT = 3, STRETCH_ALIGNMENT = 16 };

static unsigned shift_of(size_t bytes)
{
    return (unsigned)__builtin_ctzll(bytes);
}

/* A cell is no wider than any access, nor than a float whose slope may be asked for. */
static void choose_cells(kg_machine *machine, const kg_module *module)
{
    for (size_t i = 0; i < module->buffers.count; i++) {
        const kg_buffer *buffer = module->buffers.items[i];
        unsigned *shift = &machine->banks[i].cell_shift;
        *shift = kg_dtype_is_float(buffer->dtype) ? shift_of(kg_dtype_size(buffer->dtype))
                                                  : WIDEST_SHIFT;
        for (size_t j = 0; j < buffer->element.members.count; j++) {
            kg_dtype dtype = buffer->element.members.items[j].dtype;
            if (kg_dtype_is_float(dtype) && shift_of(kg_dtype_size(dtype)) < *shift)
                *shift = shift_of(kg_dtype_size(dtype));
        }
    }
    KG_WALK (inst, machine->job.function->body) {
        if (kg_class(inst) != KG_CLASS_MEMORY)
            continue;
        kg_bank *bank = &machine->banks[inst->buffer->id];
        unsigned shift = shift_of(kg_type_size(kg_access_type(inst)));
        bank->cell_shift = shift < bank->cell_shift ? shift : bank->cell_shift;
        bank->buffer = inst->buffer;
    }
}

static uint64_t whole_size(const kg_machine *machine, const kg_bank *bank)
{
    return bank->stride ? bank->stride * machine->thread_count : bank->size;
}

static void open_tables(kg_machine *machine, kg_bank *bank, unsigned uses)
{
    kg_arena *arena = machine->arena;
    bank->cell_count = (whole_size(machine, bank) >> bank->cell_shift) + 1;
    bank->last_access = KG_NEW_ARRAY(arena, uint8_t, bank->cell_count);
    if (machine->job.scalar_slopes)
        bank->slopes = kg_allocate_table(arena, bank->cell_count, sizeof(kg_slope));
    bank->is_watched = machine->job.watches && bank->buffer->space != KG_PRIVATE;
    if (bank->is_watched)
        kg_open_visits(machine, bank, uses);
}

static void open_bank(kg_machine *machine, kg_bank *bank, unsigned uses)
{
    const kg_buffer *buffer = bank->buffer;
    kg_contents contents = {.bytes = buffer->initial, .size = buffer->size};
    if (buffer->space == KG_GLOBAL)
        contents = machine->job.contents[buffer->id];
    bank->size = contents.size;
    bank->address = contents.address;
    bank->tangent = contents.tangent;
    if (buffer->space == KG_PRIVATE)
        bank->stride = (bank->size / STRETCH_ALIGNMENT + 1) * STRETCH_ALIGNMENT;
    if (contents.bytes && !(uses & KG_WRITTEN) && !bank->stride) {
        bank->bytes = (uint8_t *)contents.bytes;
        return;
    }
    bank->bytes = kg_allocate_table(machine->arena, whole_size(machine, bank), 1);
    if (contents.bytes)
        memcpy(bank->bytes, contents.bytes, bank->size);
    open_tables(machine, bank, uses);
}

void kg_open_banks(kg_machine *machine)
{
    kg_module *module = machine->job.function->module;
    const uint8_t *uses = kg_buffer_uses(module, machine->job.function->body);
    machine->banks = KG_NEW_ARRAY(machine->arena, kg_bank, module->buffers.count);
    choose_cells(machine, module);
    for (size_t i = 0; i < module->buffers.count; i++)
        if (machine->banks[i].buffer)
            open_bank(machine, &machine->banks[i], uses[i]);
}

void kg_clear_banks(kg_machine *machine)
{
    for (size_t i = 0; i < machine->job.function->module->buffers.count; i++) {
        kg_bank *bank = &machine->banks[i];
        if (!bank->last_access || bank->buffer->space == KG_GLOBAL)
            continue;
        memset(bank->bytes, 0, whole_size(machine, bank));
        memset(bank->last_access, KG_READ, bank->cell_count);
        if (bank->taints)
            memset(bank->taints, 0, bank->cell_count * sizeof *bank->taints);
    }
}
