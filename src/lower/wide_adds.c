/* Joins atomic adds to neighbouring floats, such as the fields of a float4, into one instruction.
 * The memory system then sees one request where it saw up to four.
 *
 * Needs: sm_90 or later. Runs last, since no other pass knows ADD_PAIR and ADD_QUAD.
 */
#include "analysis/effects.h"
#include "analysis/offsets.h"
#include "analysis/sites.h"
#include "ir/builder.h"
#include "lower/workspace.h"

enum { WORD = 4, WIDEST = 4, FARTHEST = 64 };

static bool can_widen(const kg_value *inst, const uint32_t *uses)
{
    return inst->op == KG_OP_ATOMIC && inst->imm == KG_COMBINE_ADD && inst->type == KG_F32 &&
           !uses[inst->id] && inst->buffer->space == KG_GLOBAL && inst->buffer->is_aligned &&
           inst->buffer->role == KG_ROLE_SHADOW;
}

/* Looks from `first`, in one direction, for adds to the `width` floats that start at its own.
 * Returns the farthest one that it found. */
static kg_value *collect(kg_value *first, bool forward, const uint32_t *uses, kg_value **members,
                         int width)
{
    kg_value *farthest = first, *inst = first;
    for (int steps = 0; steps < FARTHEST && (inst = forward ? inst->next : inst->previous);
         steps++) {
        int64_t distance;
        if (inst->op != KG_OP_ATOMIC || !can_widen(inst, uses)) {
            if (!kg_op_is_pure(inst->op) &&
                (kg_class(inst) != KG_CLASS_MEMORY || inst->buffer == first->buffer))
                break;
        } else if (inst->buffer == first->buffer &&
                   kg_offset_distance(kg_arg(first, 0), kg_arg(inst, 0), &distance) &&
                   distance > 0 && distance < (int64_t)width * WORD && !members[distance / WORD]) {
            members[distance / WORD] = farthest = inst;
        }
    }
    return farthest;
}

static bool widen(kg_indices *indices, kg_value *first, int width, const uint32_t *uses,
                  bool may_pad)
{
    kg_module *module = indices->module;
    kg_value *members[WIDEST] = {first}, *args[1 + WIDEST] = {kg_arg(first, 0)};
    collect(first, false, uses, members, width);
    kg_value *last = collect(first, true, uses, members, width);
    int count = 0;
    for (int i = 0; i < width; i++)
        count += members[i] != NULL;
    if (count < width - (width == WIDEST && may_pad) ||
        !kg_is_aligned(indices, args[0], (int64_t)width * WORD))
        return false;
    for (int i = 0; i < width; i++)
        args[1 + i] = members[i] ? kg_arg(members[i], 1) : kg_zero(module, KG_F32);
    kg_builder b = kg_builder_after(module, last);
    kg_build(&b, width == WIDEST ? KG_OP_ADD_QUAD : KG_OP_ADD_PAIR, KG_F32, 1 + (size_t)width, args)
        ->buffer = first->buffer;
    for (int i = 0; i < width; i++)
        if (members[i])
            kg_remove(members[i]);
    return true;
}

bool kg_lower_wide_adds(kg_function *function, const kg_plan *plan)
{
    kg_module *module = function->module;
    kg_quantities *q = module->quantities;
    const uint32_t *uses = kg_count_uses(function);
    kg_values adds = {0};
    KG_WALK (inst, function->body)
        if (can_widen(inst, uses))
            KG_PUSH(module->scratch, adds, inst);
    if (adds.count < 2)
        return false;
    kg_indices *indices = kg_analyse_indices(function);
    bool changed = false;
    for (int width = WIDEST; width > 1; width /= 2) {
        for (size_t i = 0; i < adds.count; i++) {
            kg_value *add = adds.items[i];
            if (!add->parent || !kg_seems_aligned(indices, kg_arg(add, 0), (int64_t)width * WORD))
                continue;
            /* A zero may be added to a fourth float only if the buffer has one. */
            const kg_quantity *bytes = kg_plan_bytes(plan, add->buffer);
            const kg_quantity *quads =
                kg_calculate(q, KG_QUOTIENT, bytes, kg_number(q, (int64_t)WIDEST * WORD));
            changed |= widen(indices, add, width, uses,
                             kg_at_most(q, bytes, kg_scaled(q, quads, (int64_t)WIDEST * WORD)));
        }
    }
    return changed;
}
