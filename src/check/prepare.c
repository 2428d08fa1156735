/* The passes that come before the machine. Unrolling and hoisting spare it most index arithmetic.
 */
#include "check/prepare.h"

#include "ad/ignore_rules.h"
#include "analysis/effects.h"
#include "lower/apple.h"
#include "lower/checks.h"
#include "opt/collectives.h"

enum { UNROLL_ROUNDS = 2 };
enum { PINNED = KG_VOLATILE | KG_RARE }; /* the second tells it from the user's volatile */

static void run(bool (*pass)(kg_function *), kg_function *function)
{
    if (pass(function))
        kg_clean_up(function);
    kg_arena_clear(function->module->scratch);
}

static void shape_loops(kg_function *function)
{
    for (int round = 0; round < UNROLL_ROUNDS; round++) {
        run(kg_hoist, function);
        run(kg_count_loops, function);
        run(kg_unroll, function);
    }
    run(kg_hoist, function);
}

/* The optimiser may take an undefined value for any other, but not what unwritten memory holds.
 * `name` is "" where the variable's has been lost, and NULL where the value is no variable's. */
static void expose_unset(kg_builder b, kg_value **operand, const char *name)
{
    kg_type type = (*operand)->type;
    if ((*operand)->op != KG_OP_UNDEF || !name || type == KG_BOOL)
        return;
    kg_buffer *variable = kg_module_add_buffer(b.module, name, KG_PRIVATE, KG_ROLE_USER,
                                               kg_type_dtype(type), kg_type_size(type));
    *operand = kg_build_load(&b, type, variable, kg_zero(b.module, KG_I64));
}

static void expose_unset_variables(kg_function *function)
{
    KG_WALK (inst, function->body) {
        kg_builder b = kg_builder_before(function->module, inst);
        if (kg_op_is_pure(inst->op) && inst->op != KG_OP_SELECT)
            for (size_t i = 0; i < inst->args.count; i++)
                expose_unset(b, &inst->args.items[i], "");
        for (size_t i = 0; i < inst->results.count; i++) {
            const char *name = inst->results.items[i]->name;
            if (inst->op == KG_OP_LOOP) {
                expose_unset(b, &inst->args.items[i], inst->regions[0]->params.items[i]->name);
                continue;
            }
            KG_FOR_EACH_REGION (arm, inst)
                expose_unset(b, &arm->yields.items[i], name);
        }
    }
}

static void pin_accesses(kg_function *function)
{
    const uint8_t *uses = kg_buffer_uses(function->module, function->body);
    KG_WALK (inst, function->body) {
        if ((inst->op != KG_OP_LOAD && inst->op != KG_OP_STORE) || inst->flags & KG_VOLATILE)
            continue;
        kg_space space = inst->buffer->space;
        if (space == KG_SHARED || (space == KG_GLOBAL && uses[inst->buffer->id] & KG_WRITTEN))
            inst->flags |= PINNED;
    }
}

static void unpin_accesses(kg_function *function)
{
    KG_WALK (inst, function->body)
        if ((inst->flags & PINNED) == PINNED)
            inst->flags &= ~(unsigned)PINNED;
}

void kg_prepare_to_watch(kg_function *function)
{
    kg_ignore_rules(function);
    kg_remove_dead_code(function); /* such as the importer's reads of a vector that is then set */
    expose_unset_variables(function);
    kg_order_volatile_accesses(function);
    pin_accesses(function);
    kg_clean_up(function);
    shape_loops(function);
    unpin_accesses(function);
}

static bool hides_float(const kg_value *inst)
{
    if (inst->op == KG_OP_BITCAST || inst->op == KG_OP_COMPARE_SWAP)
        return true;
    return kg_class(inst) == KG_CLASS_MEMORY &&
           kg_access_type(inst) != kg_dtype_type(inst->buffer->dtype);
}

bool kg_moves_float_bits(const kg_function *function)
{
    return kg_region_holds(function->body, hides_float);
}

void kg_prepare_as_floats(kg_function *function)
{
    kg_ignore_rules(function);
    kg_clean_up(function);
    run(kg_recognise_swap_loops, function);
    run(kg_narrow_doubles, function);
}

void kg_prepare_to_differ(kg_function *function)
{
    kg_ignore_rules(function);
    kg_forget_alignments(function);
    kg_clean_up(function);
    run(kg_recognise_swap_loops, function);
    run(kg_promote_private, function);
    shape_loops(function);
    run(kg_promote_private, function);
}
