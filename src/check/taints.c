/* Following suspect values from their cause to where they matter.
 *
 * Real kernels read unwritten cells and compute NaNs that they then drop, so neither is a fault by
 * itself. An undefined value is one when it decides a branch or an address, or reaches global
 * memory. A NaN or an infinity is one when it is left in a result, and its taint lasts only while
 * the numbers stay so: exp(-inf) is clean.
 */
#include "check/machine.h"

enum { MOST_CAUSES = 1 << 20, CAUSES_SEARCHED = 1 << 12 };

void kg_set_taint(kg_machine *machine, kg_register *value, size_t thread, kg_taint taint)
{
    if (!taint && !value->is_tainted)
        return;
    if (!value->taints)
        value->taints = KG_NEW_ARRAY(machine->arena, kg_taint, machine->thread_count);
    value->is_tainted = true;
    value->taints[thread] = taint;
}

void kg_set_cell_taint(kg_machine *machine, kg_bank *bank, size_t cell, kg_taint taint)
{
    if (!taint && !bank->taints)
        return;
    if (!bank->taints)
        bank->taints = KG_NEW_ARRAY(machine->arena, kg_taint, bank->cell_count);
    bank->taints[cell] = taint;
    if (bank->buffer->space == KG_GLOBAL && taint > machine->lasting_causes)
        machine->lasting_causes = taint;
}

kg_taint kg_add_cause(kg_machine *machine, kg_cause cause)
{
    /* Past the limit, an earlier occurrence at the same instruction stands in for this one. */
    size_t count = machine->causes.count;
    for (size_t i = count; count >= MOST_CAUSES && i > count - CAUSES_SEARCHED; i--)
        if (machine->causes.items[i - 1].inst == cause.inst &&
            machine->causes.items[i - 1].kind == cause.kind)
            return (kg_taint)i;
    cause.block = machine->block;
    KG_PUSH(machine->arena, machine->causes, cause);
    return (kg_taint)machine->causes.count;
}

void kg_clear_taints(kg_machine *machine)
{
    machine->causes.count = machine->lasting_causes;
    for (size_t i = 0; i < machine->registers.count; i++) {
        kg_register *each = machine->registers.items[i];
        if (each->is_tainted)
            memset(each->taints, 0, machine->thread_count * sizeof *each->taints);
        each->is_tainted = false;
    }
}

bool kg_is_undefined(const kg_machine *machine, kg_taint taint)
{
    return taint && machine->causes.items[taint - 1].kind <= KG_ABSENT_LANE;
}

bool kg_outlasts(const kg_machine *machine, kg_taint taint, kg_type type, uint64_t bits)
{
    return taint && (machine->causes.items[taint - 1].kind != KG_NOT_FINITE ||
                     (kg_type_is_float(type) && !isfinite(kg_number_of(type, bits))));
}

/* ---- Spreading ---- */

static bool is_not_finite(const kg_register *value, size_t t)
{
    return kg_type_is_float(value->type) && !isfinite(kg_number_of(value->type, value->bits[t]));
}

/* Whether operand `index` of an AND, an OR or a SELECT has no say in the result. A constant mask is
 * taken to remove the unwritten bits, as it does when a bit-field is set. */
static bool is_overruled(const kg_order *order, size_t index, size_t t, const kg_cause *cause)
{
    kg_op op = order->inst->op;
    if (op == KG_OP_SELECT)
        return index == (order->operands[0]->bits[t] ? 2 : 1);
    if (op != KG_OP_AND && op != KG_OP_OR)
        return false;
    const kg_register *other = order->operands[!index];
    if (op == KG_OP_AND && cause->kind == KG_UNWRITTEN && kg_is_const(kg_arg(order->inst, !index)))
        return true;
    return !kg_taint_of(other, t) &&
           other->bits[t] == (op == KG_OP_AND ? 0 : kg_type_mask(other->type));
}

/* Of the operands' taints that still apply to the result, the one of the gravest kind. */
static kg_taint inherit(const kg_machine *machine, const kg_order *order, size_t t)
{
    kg_taint chosen = 0;
    const kg_cause *causes = machine->causes.items;
    for (size_t i = 0; i < order->operand_count; i++) {
        kg_taint taint = kg_taint_of(order->operands[i], t);
        if (!taint || is_overruled(order, i, t, &causes[taint - 1]))
            continue;
        bool applies =
            causes[taint - 1].kind == KG_STEEP
                ? kg_is_steep(order->result, t)
                : kg_outlasts(machine, taint, order->result->type, order->result->bits[t]);
        if (applies && (!chosen || causes[taint - 1].kind < causes[chosen - 1].kind))
            chosen = taint;
    }
    return chosen;
}

/* An operand that is a NaN passes on, and so does one that is infinite unless a NaN comes of it. */
static bool makes_not_finite(const kg_order *order, size_t t)
{
    bool is_nan = isnan(kg_number_of(order->result->type, order->result->bits[t]));
    for (size_t i = 0; i < order->operand_count; i++) {
        const kg_register *operand = order->operands[i];
        if (is_not_finite(operand, t) &&
            (!is_nan || isnan(kg_number_of(operand->type, operand->bits[t]))))
            return false;
    }
    return is_not_finite(order->result, t);
}

static bool makes_steep(const kg_order *order, size_t t)
{
    for (size_t i = 0; i < order->operand_count; i++)
        if (kg_is_steep(order->operands[i], t) || is_not_finite(order->operands[i], t))
            return false;
    return kg_is_steep(order->result, t);
}

static void start_taint(kg_machine *machine, const kg_order *order, size_t t)
{
    kg_taint known = kg_taint_of(order->result, t);
    bool is_value = makes_not_finite(order, t);
    bool yields = is_value && known && machine->causes.items[known - 1].kind == KG_STEEP;
    if ((known && !yields) || (!is_value && !makes_steep(order, t)))
        return;
    kg_cause cause = {is_value ? KG_NOT_FINITE : KG_STEEP, order->inst, (uint32_t)t,
                      .numbers = {kg_number_of(order->result->type, order->result->bits[t])}};
    for (size_t i = 0; i < order->operand_count; i++) {
        const kg_register *operand = order->operands[i];
        cause.numbers[i + 1] = kg_type_is_float(operand->type)
                                   ? kg_number_of(operand->type, operand->bits[t])
                                   : (double)kg_bits_to_signed(operand->type, operand->bits[t]);
    }
    kg_set_taint(machine, order->result, t, kg_add_cause(machine, cause));
    if (!is_value && !machine->first_steep.inst) {
        machine->first_steep = cause;
        machine->first_steep.block = machine->block;
    }
}

static void taint_quotients(kg_machine *machine, const kg_order *order)
{
    KG_EACH_THREAD (t, machine)
        if (!order->operands[1]->bits[t] && !kg_taint_of(order->result, t))
            kg_set_taint(machine, order->result, t,
                         kg_add_cause(machine, (kg_cause){KG_ZERO_DIVISOR, order->inst,
                                                          .thread = (uint32_t)t}));
}

/* The quick test that nearly always fails: for a NaN, an infinity or a subnormal float. */
KG_VECTORISED static bool has_extremes(const kg_machine *machine, const kg_register *value)
{
    const uint32_t least_normal = 0x00800000, infinity = 0x7f800000;
    const uint64_t *bits = value->bits;
    bool are_usual = true;
    if (value->type != KG_F32) {
        KG_EACH_THREAD (t, machine)
            are_usual &= isfinite(kg_number_of(value->type, bits[t])) != 0;
        return !are_usual;
    }
    uint32_t least = UINT32_MAX, greatest = 0;
    KG_EACH_THREAD (t, machine) {
        uint32_t size = (uint32_t)bits[t] & INT32_MAX;
        least = size - 1 < least ? size - 1 : least; /* zero wraps around */
        greatest = size > greatest ? size : greatest;
    }
    return least < least_normal - 1 || greatest >= infinity;
}

void kg_spread_taints(kg_machine *machine, const kg_order *order, bool may_be_steep)
{
    bool is_tainted = order->result->is_tainted;
    for (size_t i = 0; i < order->operand_count; i++)
        is_tainted |= order->operands[i]->is_tainted;
    if (is_tainted)
        KG_EACH_THREAD (t, machine)
            kg_set_taint(machine, order->result, t, inherit(machine, order, t));
    kg_op op = order->inst->op;
    if (op == KG_OP_SDIV || op == KG_OP_UDIV || op == KG_OP_SREM || op == KG_OP_UREM)
        taint_quotients(machine, order);
    bool only_moves = op == KG_OP_SELECT || op == KG_OP_BITCAST || op == KG_OP_STOP;
    if (only_moves || !kg_type_is_float(order->result->type) ||
        !(may_be_steep || has_extremes(machine, order->result)))
        return;
    KG_EACH_THREAD (t, machine)
        start_taint(machine, order, t);
    kg_watch_subnormals(machine, order->inst, order->result);
}

void kg_require_defined(const kg_machine *machine, const kg_register *value, const kg_value *inst,
                        const char *use)
{
    if (!value->is_tainted)
        return;
    KG_EACH_THREAD (t, machine) {
        if (!kg_is_undefined(machine, value->taints[t]))
            continue;
        kg_remark_note(machine->job.remarks, inst->position, "the value %s", use);
        kg_blame(machine, &machine->causes.items[value->taints[t] - 1], NULL);
    }
}

/* ---- Messages ---- */

/* "log(-1)", "1 / 0" */
static const char *calculation(kg_arena *arena, const kg_cause *cause)
{
    static const char *const signs[KG_OP_COUNT] = {
        [KG_OP_FADD] = "+", [KG_OP_FSUB] = "-", [KG_OP_FMUL] = "*", [KG_OP_FDIV] = "/"};
    const kg_value *inst = cause->inst;
    const double *x = cause->numbers + 1;
    if (signs[inst->op])
        return kg_format(arena, "%g %s %g", x[0], signs[inst->op], x[1]);
    if (kg_class(inst) == KG_CLASS_CONVERT)
        return kg_format(arena, "%g as a %s", x[0], kg_dtype_name(kg_type_dtype(inst->type)));
    kg_text text = {.arena = arena};
    kg_text_print(&text, "%s%s", kg_ops[inst->op].name, inst->op == KG_OP_ATOMIC ? " " : "");
    if (inst->op == KG_OP_ATOMIC)
        kg_text_print(&text, "%s", kg_combiner_name((kg_combiner)inst->imm));
    for (size_t i = 0; i < inst->args.count; i++)
        kg_text_print(&text, "%s%g", i ? ", " : "(", x[i]);
    kg_text_print(&text, ")");
    return text.data;
}

static const char *describe(kg_arena *arena, const kg_cause *cause, const char *consequence)
{
    const kg_value *inst = cause->inst;
    switch (cause->kind) {
    case KG_UNWRITTEN:
        if (!*inst->buffer->name)
            return "uses a variable that is uninitialised; give it a value first";
        return kg_format(arena, "reads %s, which is uninitialised; write it first",
                         kg_place_name(arena, inst->buffer, (uint64_t)cause->numbers[0],
                                       kg_type_size(inst->type)));
    case KG_ZERO_DIVISOR:
        return "divides an integer by zero, for which devices give different results; test the "
               "divisor first";
    case KG_ABSENT_LANE:
        if (!cause->numbers[2])
            return kg_format(
                arena,
                "shuffles from lane %.0f, which does not come here, so CUDA leaves the "
                "value undefined; let every lane take part, with a neutral value",
                cause->numbers[0]);
        return kg_format(arena,
                         "shuffles from lane %.0f, which its mask 0x%08x leaves out; widen the "
                         "mask, or drop what comes from there",
                         cause->numbers[0], (unsigned)cause->numbers[1]);
    case KG_NOT_FINITE:
        return kg_format(
            arena, "computes %s, which is %s and reaches %s; keep the operands in range%s",
            calculation(arena, cause), isnan(cause->numbers[0]) ? "a NaN" : "infinite", consequence,
            isnan(cause->numbers[0]) ? ""
                                     : ", or leave out of --of a buffer that may hold infinities");
    default:
        if (kg_class(inst) != KG_CLASS_MATH && inst->op != KG_OP_FDIV)
            return kg_format(arena,
                             "computes %s, whose derivative overflows and reaches %s; take "
                             "fewer steps in one launch, or compute in double",
                             calculation(arena, cause), consequence);
        return kg_format(arena,
                         "computes %s, whose derivative is not finite and reaches %s; keep the "
                         "operands away from that point, as by adding a small constant, or leave "
                         "that input out of --wrt",
                         calculation(arena, cause), consequence);
    }
}

void kg_blame(const kg_machine *machine, const kg_cause *cause, const char *consequence)
{
    kg_machine_fault(machine, cause->inst, cause->thread, cause->block,
                     describe(machine->arena, cause, consequence));
}

void kg_watch_subnormals(kg_machine *machine, const kg_value *inst, const kg_register *value)
{
    if (value->type != KG_F32 || !machine->job.watches || machine->has_met_subnormal ||
        !has_extremes(machine, value))
        return;
    KG_EACH_THREAD (t, machine) {
        double number = kg_number_of(KG_F32, value->bits[t]);
        if (number == 0 || !(fabs(number) < FLT_MIN))
            continue;
        machine->has_met_subnormal = true;
        kg_remark_warning(machine->job.remarks, inst->position,
                          "in `%s`, %s %s the subnormal %g, which Apple GPUs, fast maths and "
                          "CUDA's atomicAdd flush to zero; scale the numbers up if that matters",
                          machine->job.function->name, kg_thread_title(machine, t, machine->block),
                          inst->op == KG_OP_LOAD ? "reads" : "computes", number);
        return;
    }
}
