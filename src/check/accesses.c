/* Loads, stores and atomics on the machine: bounds and alignment, then the bits with their taints
 * and slopes. */
#include "check/machine.h"

#include "lower/checks.h"
#include "runtime/faults.h"

typedef struct access {
    kg_machine *machine;
    const kg_order *order;
    kg_bank *bank;
    kg_type type;
    unsigned bytes;
    size_t cells;
} access;

static _Noreturn void refuse(const access *a, size_t t, const char *text, int64_t unit)
{
    int64_t offset = (int64_t)a->order->operands[0]->bits[t];
    char filled[KG_LONGEST_FAULT];
    kg_fill_in_fault(filled, text, (int64_t[]){offset / unit, (int64_t)a->bank->size / unit});
    kg_machine_fault(a->machine, a->order->inst, t, a->machine->block, filled);
}

/* Fills in the machine's places. */
KG_VECTORISED static void locate(const access *a)
{
    kg_machine *machine = a->machine;
    const kg_value *inst = a->order->inst;
    kg_require_defined(machine, a->order->operands[0], inst, "decides this address");
    bool claims = (inst->op == KG_OP_LOAD || inst->op == KG_OP_STORE) && inst->imm > a->bytes;
    const uint64_t alignment = claims ? inst->imm : a->bytes, start = a->bank->address;
    const uint64_t end = a->bank->size & -(uint64_t)a->bytes, stride = a->bank->stride;
    const uint64_t *offsets = a->order->operands[0]->bits;
    const uint64_t odd_bits = a->bytes - 1;
    uint64_t *places = machine->places, flaws = 0;
    KG_EACH_THREAD (t, machine) {
        flaws |= ((start + offsets[t]) & (alignment - 1)) | (offsets[t] & odd_bits) |
                 (offsets[t] >= end);
        places[t] = offsets[t];
    }
    if (stride)
        KG_EACH_THREAD (t, machine)
            places[t] += t * stride;
    if (!flaws)
        return;
    KG_EACH_THREAD (t, machine) {
        if ((start + offsets[t]) & (alignment - 1) || offsets[t] & odd_bits)
            refuse(a, t, kg_misaligned_text(machine->arena, inst, (unsigned)alignment), 1);
        if (offsets[t] >= end)
            refuse(a, t, kg_out_of_bounds_text(machine->arena, inst),
                   kg_counts_elements(inst) ? a->bytes : 1);
    }
}

/* ---- Reading ---- */

/* An integer that is written in part may be a struct with its padding, on its way elsewhere. */
static inline bool is_unwritten(const access *a, size_t cell)
{
    size_t unwritten = 0;
    for (size_t i = 0; i < a->cells; i++)
        unwritten += a->bank->last_access[cell + i] == KG_READ;
    return unwritten == a->cells || (unwritten > 0 && kg_type_is_float(a->type));
}

static bool starts_unwritten(const access *a)
{
    const kg_buffer *buffer = a->bank->buffer;
    return a->machine->job.watches && buffer->space != KG_GLOBAL && !buffer->initial;
}

static inline kg_taint read_taint(const access *a, size_t t)
{
    size_t cell = a->machine->places[t] >> a->bank->cell_shift;
    if (starts_unwritten(a) && is_unwritten(a, cell))
        return kg_add_cause(a->machine,
                            (kg_cause){KG_UNWRITTEN, a->order->inst, (uint32_t)t,
                                       .numbers = {(double)a->order->operands[0]->bits[t]}});
    return a->bank->taints ? a->bank->taints[cell] : 0;
}

static bool may_read_taints(const access *a)
{
    if (a->bank->taints || (starts_unwritten(a) && a->cells > 1))
        return true;
    if (!starts_unwritten(a))
        return false;
    bool are_written = true;
    KG_EACH_THREAD (t, a->machine)
        are_written &=
            a->bank->last_access[a->machine->places[t] >> a->bank->cell_shift] != KG_READ;
    return !are_written;
}

/* Inlined, this has loops of their own for a `type` that is a constant. */
static inline __attribute__((always_inline)) void gather(const access *a, kg_type type,
                                                         unsigned bytes)
{
    const kg_bank bank = *a->bank;
    const uint64_t *places = a->machine->places;
    uint64_t *bits = a->order->result->bits;
    kg_slope *slopes = a->order->result->slopes;
    KG_EACH_THREAD (t, a->machine) {
        bits[t] = kg_read_bits(bank.bytes + places[t], bytes);
        if (slopes)
            slopes[t] = kg_bank_slope(&bank, places[t], type);
    }
}

static void load(const access *a)
{
    kg_machine *machine = a->machine;
    kg_register *result = a->order->result;
    if (a->bank->is_watched)
        kg_watch_reads(machine, a->order, a->bank);
    if (a->type == KG_F32)
        gather(a, KG_F32, sizeof(float));
    else
        gather(a, a->type, a->bytes);
    if (result->is_tainted || may_read_taints(a))
        KG_EACH_THREAD (t, machine)
            kg_set_taint(machine, result, t, read_taint(a, t));
    if (a->bank->buffer->space == KG_GLOBAL)
        kg_watch_subnormals(machine, a->order->inst, result);
}

/* ---- Writing ---- */

static bool is_padding(const kg_buffer *buffer, uint64_t offset)
{
    const kg_element *element = &buffer->element;
    for (size_t i = 0; i < element->members.count; i++) {
        const kg_member *member = &element->members.items[i];
        if (offset % element->bytes - member->offset < member->count * kg_dtype_size(member->dtype))
            return false;
    }
    return element->members.count > 0;
}

static void check_leaving(const access *a, const kg_register *value)
{
    const kg_buffer *buffer = a->bank->buffer;
    if (buffer->space == KG_GLOBAL && value->is_tainted &&
        !is_padding(buffer, a->machine->places[a->machine->runs[0].first]))
        kg_require_defined(a->machine, value, a->order->inst, "is stored here");
}

static inline void write_cells(const access *a, size_t t, uint64_t bits, kg_slope slope,
                               kg_taint taint)
{
    kg_bank *bank = a->bank;
    uint64_t place = a->machine->places[t];
    size_t first = place >> bank->cell_shift;
    bool changes_nothing = kg_read_bits(bank->bytes + place, a->bytes) == bits;
    for (size_t cell = first; cell < first + a->cells; cell++) {
        if (bank->is_watched)
            kg_watch_write(a->machine, a->order, bank, t, cell, changes_nothing);
        bank->last_access[cell] = a->order->inst->op == KG_OP_STORE ? KG_WRITE : KG_UPDATE;
        if (bank->slopes)
            bank->slopes[cell] = cell == first ? slope : (kg_slope){0};
        if (taint || bank->taints)
            kg_set_cell_taint(a->machine, bank, cell, taint);
    }
    kg_write_bits(bank->bytes + place, a->bytes, bits);
}

/* Where several threads store the same bits, the derivative may be that of any of them. */
static inline kg_slope stored_slope(const access *a, const kg_register *value, size_t t)
{
    kg_slope slope = value->slopes[t];
    uint64_t place = a->machine->places[t];
    size_t cell = place >> a->bank->cell_shift;
    if (a->bank->last_access[cell] != KG_WRITE || a->bank->stride ||
        kg_read_bits(a->bank->bytes + place, a->bytes) != value->bits[t])
        return slope;
    kg_slope other = a->bank->slopes[cell];
    double gap = slope.value - other.value;
    slope.variance = fmax(slope.variance, other.variance + gap * gap);
    return slope;
}

static void store(const access *a)
{
    const kg_register *value = a->order->operands[1];
    check_leaving(a, value);
    KG_EACH_THREAD (t, a->machine)
        write_cells(a, t, value->bits[t], value->slopes ? stored_slope(a, value, t) : (kg_slope){0},
                    kg_taint_of(value, t));
}

/* The taint of what an atomic leaves. `bits` are the old contents, the operand and the new. */
static kg_taint updated_taint(const access *a, size_t t, kg_taint old, const uint64_t bits[3])
{
    kg_taint given = kg_taint_of(a->order->operands[a->order->operand_count - 1], t);
    if (a->order->inst->op == KG_OP_ATOMIC && a->order->inst->imm == KG_COMBINE_EXCHANGE)
        return given;
    if (old || given || !kg_type_is_float(a->type))
        return old && !kg_is_undefined(a->machine, given) ? old : given;
    double x = kg_number_of(a->type, bits[0]), y = kg_number_of(a->type, bits[1]);
    double result = kg_number_of(a->type, bits[2]);
    if (isfinite(result) || !isfinite(x) || !isfinite(y))
        return 0;
    return kg_add_cause(a->machine, (kg_cause){KG_NOT_FINITE, a->order->inst, (uint32_t)t,
                                               .numbers = {result, x, y}});
}

static void update(const access *a, size_t t)
{
    const kg_order *order = a->order;
    const kg_register *operand = order->operands[order->operand_count - 1];
    kg_combiner combiner = (kg_combiner)order->inst->imm;
    uint64_t place = a->machine->places[t];
    uint64_t bits[3] = {kg_read_bits(a->bank->bytes + place, a->bytes), operand->bits[t]};
    if (order->inst->op == KG_OP_ATOMIC)
        bits[2] = kg_combine(combiner, a->type, bits[0], bits[1]);
    else
        bits[2] = bits[0] == order->operands[1]->bits[t] ? bits[1] : bits[0];

    kg_slope slope = {0};
    if (operand->slopes) {
        order->result->slopes[t] = kg_bank_slope(a->bank, place, a->type);
        slope = kg_combine_slopes(combiner, a->type, bits,
                                  (kg_slope[]){order->result->slopes[t], operand->slopes[t]});
    }
    kg_taint old = read_taint(a, t);
    order->result->bits[t] = bits[0];
    kg_set_taint(a->machine, order->result, t, old);
    kg_taint taint = updated_taint(a, t, old, bits);
    write_cells(a, t, bits[2], slope, kg_outlasts(a->machine, taint, a->type, bits[2]) ? taint : 0);
}

void kg_access_memory(kg_machine *machine, const kg_order *order)
{
    kg_bank *bank = &machine->banks[order->inst->buffer->id];
    kg_type type = kg_access_type(order->inst);
    unsigned bytes = kg_type_size(type);
    access a = {machine, order, bank, type, bytes, bytes >> bank->cell_shift};
    locate(&a);
    if (order->inst->op == KG_OP_LOAD) {
        load(&a);
    } else if (order->inst->op == KG_OP_STORE) {
        store(&a);
    } else {
        check_leaving(&a, order->operands[order->operand_count - 1]);
        KG_EACH_THREAD (t, machine)
            update(&a, t);
    }
}
