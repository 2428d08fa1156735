/* Finds the integers that rise evenly from one lane to the next, so that an access at such an
 * offset can be one vector access. Sums and products keep that form even where they wrap. Widening
 * keeps it only if no wrap falls between the lanes, which is shown or else tested.
 */
#include "analysis/range.h"
#include "lower/lanes.h"

enum { STEEPEST = 1 << 20 };

kg_line kg_line_of(const kg_fitter *f, kg_value *value)
{
    if (value == f->lane)
        return (kg_line){kg_zero(f->module, KG_I32), NULL, 1};
    if (!kg_varies(f, value))
        return (kg_line){value, NULL, 0};
    const kg_line *noted = kg_map_get(&f->lines, value);
    return noted ? *noted : (kg_line){0};
}

static kg_line arithmetic_line(kg_builder *b, const kg_value *inst, kg_line x, kg_line y)
{
    const kg_value *right = kg_arg(inst, 1);
    int64_t step = inst->op == KG_OP_ADD ? x.step + y.step : x.step - y.step;
    if (inst->op == KG_OP_MUL || inst->op == KG_OP_SHL) {
        if (!kg_is_const(right) || right->imm > (inst->op == KG_OP_MUL ? STEEPEST : 20))
            return (kg_line){0};
        step = x.step * (inst->op == KG_OP_MUL ? (int64_t)right->imm : INT64_C(1) << right->imm);
    }
    if (step < 0 || step > STEEPEST)
        return (kg_line){0};
    kg_value *first = inst->op == KG_OP_ADD && kg_is_int(y.first, 0)
                          ? x.first
                          : kg_build2(b, inst->op, x.first, y.first);
    return (kg_line){first, kg_build_both(b, x.holds, y.holds), step};
}

/* `x % 32`, `x / 32` and the like, where a vector starts at a multiple of its lanes. */
static kg_line aligned_line(const kg_fitter *f, kg_builder *b, const kg_value *inst, kg_line x)
{
    const kg_value *right = kg_arg(inst, 1);
    bool is_signed = inst->op == KG_OP_SDIV || inst->op == KG_OP_SREM;
    if (x.step != 1 || !kg_is_const(right) ||
        kg_known_low_zeros(x.first) < (unsigned)__builtin_ctz(f->lanes) ||
        (is_signed && kg_value_range(f->module, kg_arg(inst, 0)).low < 0))
        return (kg_line){0};
    uint64_t low_bits = right->imm % f->lanes;
    bool is_shift = inst->op == KG_OP_LSHR || inst->op == KG_OP_ASHR;
    bool keeps_lanes =
        inst->op == KG_OP_AND ? low_bits != 0 : inst->op == KG_OP_UREM || inst->op == KG_OP_SREM;
    bool is_even = inst->op == KG_OP_AND ? low_bits == 0 || low_bits == f->lanes - 1
                   : is_shift            ? right->imm >= (unsigned)__builtin_ctz(f->lanes)
                                         : low_bits == 0 && kg_const_signed(right) > 0;
    if (!is_even)
        return (kg_line){0};
    return (kg_line){kg_build2(b, inst->op, x.first, kg_arg(inst, 1)), x.holds, keeps_lanes};
}

/* An index of no known form is often consecutive all the same. */
static kg_line guessed_line(const kg_fitter *f, kg_builder *b, kg_value *index)
{
    kg_value *first =
        kg_build_shuffle(b, KG_OP_SHUFFLE_INDEX, index, kg_zero(f->module, KG_I32), (int)f->lanes);
    kg_value *fits = kg_build2(b, KG_OP_EQ, index, kg_build2(b, KG_OP_ADD, first, f->lane));
    return (kg_line){first, kg_build_all_lanes(f, b, fits), 1};
}

static kg_line widened_line(const kg_fitter *f, kg_builder *b, const kg_value *inst)
{
    kg_value *narrow = kg_arg(inst, 0);
    kg_line x = kg_line_of(f, narrow);
    if (!x.first)
        x = guessed_line(f, b, narrow);
    bool is_signed = inst->op == KG_OP_SEXT;
    kg_range range = kg_value_range(f->module, narrow);
    if (x.step > 0 && (range.low <= (is_signed ? INT32_MIN / 2 : -1) || range.high >= INT32_MAX)) {
        int64_t top = (is_signed ? INT32_MAX : UINT32_MAX) - x.step * (f->lanes - 1);
        x.holds = kg_build_both(b, x.holds,
                                kg_build2_int(b, is_signed ? KG_OP_SLE : KG_OP_ULE, x.first, top));
    }
    x.first = kg_build_convert(b, inst->op, KG_I64, x.first);
    return x;
}

static kg_line build_line(const kg_fitter *f, kg_builder *b, const kg_value *inst)
{
    if (inst->op == KG_OP_SEXT || inst->op == KG_OP_ZEXT)
        return kg_arg(inst, 0)->type == KG_I32 ? widened_line(f, b, inst) : (kg_line){0};
    kg_line x = kg_line_of(f, kg_arg(inst, 0));
    kg_line y = kg_line_of(f, kg_arg(inst, inst->args.count - 1));
    if (!x.first || !y.first)
        return (kg_line){0};
    switch (inst->op) {
    case KG_OP_TRUNC: return (kg_line){kg_build_resize(b, KG_I32, x.first, true), x.holds, x.step};
    case KG_OP_ADD:
    case KG_OP_SUB:
    case KG_OP_MUL:
    case KG_OP_SHL: return arithmetic_line(b, inst, x, y);
    case KG_OP_AND:
    case KG_OP_LSHR:
    case KG_OP_ASHR:
    case KG_OP_SDIV:
    case KG_OP_UDIV:
    case KG_OP_SREM:
    case KG_OP_UREM: return aligned_line(f, b, inst, x);
    default: return (kg_line){0};
    }
}

void kg_note_line(kg_fitter *f, kg_value *inst)
{
    if (inst->type != KG_I32 && inst->type != KG_I64)
        return;
    kg_builder b = kg_builder_before(f->module, inst);
    kg_line line = build_line(f, &b, inst);
    if (!line.first)
        return;
    kg_line *noted = KG_NEW(f->module->scratch, kg_line);
    *noted = line;
    kg_map_set(&f->lines, inst, noted);
}
