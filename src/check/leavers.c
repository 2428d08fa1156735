/* A barrier opens only when the threads that skip it have returned, and the machine keeps to that.
 * Compiled code does so for most shapes of control, but not all: see opt/leavers.c. So where such a
 * thread touches memory that is written, the kernel is also run, and its results are compared.
 */
#include "check/examination.h"

static const double tolerance =
    1e-3; /* for sums by atomics in shared memory, whose order differs */

void kg_blame_leavers(const kg_machine *machine, const char *miss)
{
    if (!machine->leaver.barrier)
        return;
    kg_remark_note(machine->job.remarks, machine->leaver.access->position,
                   "it gets here while others wait");
    kg_machine_fault(machine, machine->leaver.barrier, machine->leaver.thread,
                     machine->leaver.block,
                     kg_format(machine->arena,
                               "skips this barrier, and kerngrad runs the rest of it too late, so "
                               "that %s; let it return before the barrier, or reach every one",
                               miss));
}

static bool are_close(kg_type type, uint64_t x_bits, uint64_t y_bits)
{
    if (x_bits == y_bits || !kg_type_is_float(type))
        return x_bits == y_bits;
    double x = kg_number_of(type, x_bits), y = kg_number_of(type, y_bits);
    return (isnan(x) && isnan(y)) || fabs(x - y) <= tolerance * fabs(y);
}

/* Only what the machine has stored: it may not have seen every block, and atomics have no order. */
static void compare_results(const kg_machine *machine, const kg_subject *subject,
                            const uint8_t *result)
{
    const kg_bank *bank = &machine->banks[subject->buffer->id];
    kg_type type = subject->dtype == KG_DTYPE_UNKNOWN ? KG_I8 : kg_dtype_type(subject->dtype);
    unsigned bytes = kg_type_size(type);
    for (uint64_t offset = 0; bank->last_access && offset < subject->size; offset += bytes)
        if (bank->last_access[offset >> bank->cell_shift] == KG_WRITE &&
            !are_close(type, kg_read_bits(result + offset, bytes),
                       kg_read_bits(bank->bytes + offset, bytes)))
            kg_blame_leavers(machine,
                             kg_format(machine->arena, "%s comes out wrong",
                                       kg_place_name(machine->arena, bank->buffer, offset, bytes)));
}

void kg_check_leavers(kg_examination *e, const kg_machine *machine)
{
    if (!machine->leaver.barrier || kg_kernel_check_repeatable(e->launch->kernel, NULL) != KG_OK)
        return;
    uint8_t **results = KG_NEW_ARRAY(e->arena, uint8_t *, e->subjects.count);
    for (size_t i = 0; i < e->subjects.count; i++)
        if (e->subjects.items[i].is_written)
            results[i] = KG_NEW_ARRAY(e->arena, uint8_t, e->subjects.items[i].size);
    kg_require(e, kg_try_kernel(e, results));
    for (size_t i = 0; i < e->subjects.count; i++)
        if (results[i])
            compare_results(machine, &e->subjects.items[i], results[i]);
}
