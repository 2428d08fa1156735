/* Finds the float arithmetic that a compiler must not fuse, in a file that cannot count on flags.
 *
 * Fusing changes a rounding, and a compiler may fuse in the forward kernel and not in its replay.
 * That matters to whatever decides a branch, an index or a tie. It also matters to a product and a
 * sum that the passes left apart, as the user may have asked for that.
 */
#include "emit/printer.h"

typedef struct slicer {
    bool *decides, *buffer_decides; /* by id */
    bool changed;
} slicer;

static bool has_kink(kg_op op)
{
    return (op >= KG_OP_FABS && op <= KG_OP_NEXTAFTER) || op == KG_OP_FLOAT_TO_SINT ||
           op == KG_OP_FLOAT_TO_UINT;
}

static bool is_decision(const kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_FLOAT_COMPARE) /* no rounding makes or unmakes a NaN */
        return kg_arg(inst, 0) != kg_arg(inst, 1);
    if (inst->op == KG_OP_ATOMIC)
        return inst->imm != KG_COMBINE_ADD && !kg_is_const(kg_arg(inst, 1));
    return kg_class(inst) == KG_CLASS_COMPARE || inst->op == KG_OP_COMPARE_SWAP ||
           has_kink(inst->op);
}

static void mark(slicer *s, bool *flag)
{
    s->changed |= !*flag;
    *flag = true;
}

static void trace_control(slicer *s, const kg_value *control)
{
    for (size_t i = control->op == KG_OP_LOOP; i < control->results.count; i++) {
        const kg_value *param =
            control->op == KG_OP_LOOP ? control->regions[0]->params.items[i] : NULL;
        if (!s->decides[control->results.items[i]->id] && !(param && s->decides[param->id]))
            continue;
        KG_FOR_EACH_REGION (inner, control)
            mark(s, &s->decides[inner->yields.items[i]->id]);
        if (param)
            mark(s, &s->decides[kg_arg(control, i)->id]);
    }
}

static void trace(slicer *s, const kg_region *region)
{
    KG_FOR_EACH_REVERSE (inst, region) {
        trace_control(s, inst);
        KG_FOR_EACH_REGION (inner, inst)
            trace(s, inner);
        bool decides = s->decides[inst->id] || is_decision(inst);
        if (kg_class(inst) == KG_CLASS_MEMORY) {
            mark(s, &s->decides[kg_arg(inst, 0)->id]);
            if (s->decides[inst->id])
                mark(s, &s->buffer_decides[inst->buffer->id]);
            decides |= s->buffer_decides[inst->buffer->id];
        }
        for (size_t i = 0; decides && i < inst->args.count; i++)
            mark(s, &s->decides[kg_arg(inst, i)->id]);
    }
}

static const kg_value *without_sign(const kg_value *value)
{
    return value->op == KG_OP_FNEG ? kg_arg(value, 0) : value;
}

/* Whether the compiler may find a product of its own making at the end of `value`. */
static bool may_hide_product(const kg_printer *p, const kg_value *value)
{
    if (value->op == KG_OP_LOAD)
        return p->buffers[value->buffer->id].is_written;
    return kg_class(value) == KG_CLASS_MATH || kg_class(value) == KG_CLASS_PROJECTION ||
           value->op == KG_OP_FDIV || value->op == KG_OP_MULZ || value->op == KG_OP_SELECT;
}

static void pin_sum(const kg_printer *p, const kg_value *sum, bool decides)
{
    for (size_t i = 0; i < 2; i++) {
        const kg_value *operand = without_sign(kg_arg(sum, i));
        if (operand->op == KG_OP_FMUL && !(sum->flags & KG_ANY_ORDER))
            kg_notes(p, operand)->is_pinned = true;
        kg_notes(p, sum)->is_pinned |= decides && may_hide_product(p, operand);
    }
}

void kg_pin_roundings(const kg_printer *p, const kg_region *body)
{
    slicer s = {KG_NEW_ARRAY(p->arena, bool, p->module->value_count),
                KG_NEW_ARRAY(p->arena, bool, p->module->buffers.count), true};
    while (s.changed) {
        s.changed = false;
        trace(&s, body);
    }
    KG_WALK (inst, body) {
        if (inst->op == KG_OP_FMUL)
            kg_notes(p, inst)->is_pinned = s.decides[inst->id];
        else if (inst->op == KG_OP_FADD || inst->op == KG_OP_FSUB)
            pin_sum(p, inst, s.decides[inst->id]);
    }
}
