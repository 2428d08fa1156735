/* plain_products.c repeats a short stretch after a NaN, and so tests whatever leaves the stretch
 * and holds on to whatever enters it. With a large state that costs more than it saves. But as long
 * as a kernel has only stored, it can start again:
 *
 *   the kernel up to its first add to global memory, with plain multiplies
 *   if (a NaN left it, in any thread that this one works with) the same, with MULZ
 *   the rest
 *
 * A value that comes from plain multiplies is right or a NaN, so only those that are stored, or
 * that meet an op which could swallow a NaN, need a test.
 */
#include "ad/plain_kernel.h"

#include "ad/last_adds.h"
#include "analysis/effects.h"
#include "opt/stretch.h"

enum { FEWEST_PRODUCTS = 48, LARGEST_TRIAL = 9000, LARGEST_INDEX = 64 };

typedef struct trial {
    kg_module *module;
    kg_region code;
    kg_map suspects;
    kg_map misled;         /* values that a false NaN could make anything */
    bool *suspect_buffers; /* by id */
    kg_buffer *flag;
    bool changed;
} trial;

static bool can_repeat(const kg_value *inst, const uint8_t *uses, const kg_buffer *tape)
{
    KG_FOR_EACH_REGION (inner, inst)
        KG_FOR_EACH (nested, inner)
            if (!can_repeat(nested, uses, tape))
                return false;
    if (inst->flags & KG_VOLATILE)
        return false;
    if (!kg_writes_memory(inst) || inst->buffer->space != KG_GLOBAL || inst->buffer == tape)
        return true;
    if (inst->op == KG_OP_STORE)
        return uses[inst->buffer->id] == KG_STORED;
    /* This is how a thread asks for a longer tape. */
    return inst->op == KG_OP_ATOMIC && inst->imm == KG_COMBINE_UMAX &&
           inst->buffer->role == KG_ROLE_INTERNAL;
}

static int count_products(const kg_value *inst, bool in_loop)
{
    int count = in_loop && kg_is_loose_product(inst);
    KG_FOR_EACH_REGION (inner, inst)
        KG_FOR_EACH (nested, inner)
            count += count_products(nested, in_loop || inst->op == KG_OP_LOOP);
    return count;
}

/* ---- Suspects ---- */

static bool is_suspect(const trial *t, const kg_value *value)
{
    return kg_map_get(&t->suspects, value) != NULL;
}

static void suspect_if(trial *t, kg_value *value, bool is)
{
    if (!is || is_suspect(t, value))
        return;
    kg_map_set(&t->suspects, value, value);
    t->changed = true;
}

/* Whether a NaN in an operand either shows in the result or in a local cell, or does not matter. */
static bool hands_on(const kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_MEMORY)
        return inst->buffer->space != KG_GLOBAL && kg_type_is_float(kg_access_type(inst)) &&
               (inst->op != KG_OP_ATOMIC || inst->imm == KG_COMBINE_ADD ||
                inst->imm == KG_COMBINE_EXCHANGE);
    if (inst->op == KG_OP_WARP_REDUCE || inst->op == KG_OP_BLOCK_REDUCE)
        return inst->imm == KG_COMBINE_ADD;
    return kg_class(inst) == KG_CLASS_FLOAT || inst->op == KG_OP_SELECT ||
           inst->op == KG_OP_FCONVERT || kg_op_is_shuffle(inst->op) || inst->op == KG_OP_LOOP;
}

static void follow_control(trial *t, const kg_value *control)
{
    for (size_t i = 0; i < control->results.count; i++) {
        bool is = control->op == KG_OP_LOOP && i > 0 && is_suspect(t, kg_arg(control, i));
        KG_FOR_EACH_REGION (inner, control)
            is |= is_suspect(t, inner->yields.items[i]);
        suspect_if(t, control->results.items[i], is);
        if (control->op == KG_OP_LOOP)
            suspect_if(t, control->regions[0]->params.items[i], is);
    }
}

static void follow(trial *t, kg_value *inst)
{
    bool is = kg_is_loose_product(inst);
    for (size_t i = 0; i < inst->args.count; i++)
        is |= hands_on(inst) && is_suspect(t, kg_arg(inst, i));
    if (kg_class(inst) == KG_CLASS_MEMORY) {
        t->changed |= is && !t->suspect_buffers[inst->buffer->id];
        is = t->suspect_buffers[inst->buffer->id] |= is;
    }
    if (kg_class(inst) == KG_CLASS_CONTROL)
        follow_control(t, inst);
    else
        suspect_if(t, inst, is && inst->type != KG_VOID);
}

static bool is_misled(const trial *t, const kg_value *value)
{
    return kg_map_get(&t->misled, value) != NULL;
}

static void mislead_if(trial *t, kg_value *value, bool is)
{
    t->changed |= is && !is_misled(t, value);
    if (is)
        kg_map_set(&t->misled, value, value);
}

static bool is_more_than_adds(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP || (kg_writes_memory(inst) && !kg_is_shadow_add(inst));
}

/* Returns false if the trial might not end, or might write where the second run does not. */
static bool follow_misled(trial *t, kg_value *inst)
{
    bool is = false;
    for (size_t i = 0; i < inst->args.count; i++)
        is |= is_misled(t, kg_arg(inst, i)) || (!hands_on(inst) && is_suspect(t, kg_arg(inst, i)));
    if (kg_class(inst) == KG_CLASS_MEMORY)
        return !is || (inst->buffer->space == KG_GLOBAL && !is_misled(t, kg_arg(inst, 0)));
    KG_FOR_EACH_REGION (inner, inst)
        for (size_t i = 0; i < inner->yields.count; i++) {
            bool yields = is_misled(t, inner->yields.items[i]);
            if (yields && inst->op == KG_OP_LOOP)
                return false;
            mislead_if(t, inst->results.items[i], is || yields);
        }
    mislead_if(t, inst, is);
    return !is || !kg_holds(inst, is_more_than_adds);
}

static void build_test(const trial *t, kg_builder *b, kg_value *value)
{
    kg_value *cell = kg_zero(t->module, KG_I64);
    if (value->op == KG_OP_FCONVERT)
        value = kg_arg(value, 0);
    if (value->type < KG_F32)
        value = kg_build_convert(b, KG_OP_FCONVERT, KG_F32, value);
    kg_value *found = kg_build_resize(b, KG_I32, kg_build2(b, KG_OP_FNE, value, value), false);
    kg_build_store(b, t->flag, cell,
                   kg_build2(b, KG_OP_OR, kg_build_load(b, KG_I32, t->flag, cell), found));
}

/* Returns false if a false NaN could do harm, or be read as an integer and so escape the tests. */
static bool find_suspects(trial *t)
{
    for (t->changed = true; t->changed;) {
        t->changed = false;
        KG_WALK (inst, &t->code) {
            follow(t, inst);
            if (!follow_misled(t, inst) || (is_suspect(t, inst) && !kg_type_is_float(inst->type)))
                return false;
        }
    }
    return true;
}

static void make_plain_and_test(const trial *t)
{
    KG_WALK (inst, &t->code) {
        if (kg_is_loose_product(inst))
            inst->op = KG_OP_FMUL;
        kg_builder b = kg_builder_before(t->module, inst);
        for (size_t i = 0; i < inst->args.count && !hands_on(inst); i++)
            if (is_suspect(t, kg_arg(inst, i)))
                build_test(t, &b, kg_arg(inst, i));
    }
}

/* ---- The second run ---- */

static bool involves_block(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_BLOCK || (inst->buffer && inst->buffer->space == KG_SHARED);
}

static kg_value *build_vote(const trial *t, kg_builder *b)
{
    kg_value *flag = kg_build_load(b, KG_I32, t->flag, kg_zero(t->module, KG_I64));
    kg_value *own = kg_build2_int(b, KG_OP_NE, flag, 0);
    if (kg_region_holds(&t->code, involves_block))
        return kg_build2_int(b, KG_OP_NE, kg_build(b, KG_OP_BARRIER_COUNT, KG_I32, 1, &own), 0);
    if (kg_region_holds(&t->code, kg_is_collective))
        return kg_build2_int(b, KG_OP_NE, kg_build_ballot(b, own), 0);
    return own;
}

/* The suspects that the rest of the kernel uses. */
static kg_values find_outputs(const trial *t, const kg_region *rest)
{
    kg_map seen = {.module = t->module};
    kg_values outputs = {0};
    KG_WALK (inst, rest) {
        const kg_values *lists[] = {&inst->args,
                                    inst->regions[0] ? &inst->regions[0]->yields : NULL,
                                    inst->regions[1] ? &inst->regions[1]->yields : NULL};
        for (size_t i = 0; i < KG_LENGTH(lists) && lists[i]; i++) {
            for (size_t j = 0; j < lists[i]->count; j++) {
                kg_value *value = lists[i]->items[j];
                if (kg_defining_region(value) != &t->code || kg_map_get(&seen, value))
                    continue;
                kg_map_set(&seen, value, value);
                KG_PUSH(t->module->scratch, outputs, value);
            }
        }
    }
    return outputs;
}

static bool rest_reads_suspects(const trial *t, const kg_region *rest)
{
    KG_WALK (inst, rest)
        if (kg_reads_memory(inst) && t->suspect_buffers[inst->buffer->id])
            return true;
    return false;
}

/* Both runs agree on such a value, and later passes want to see how it is made. */
static bool is_index(const kg_value *value, int *budget)
{
    if (kg_class(value) == KG_CLASS_LEAF)
        return true;
    if (!kg_op_is_pure(value->op) || kg_type_is_float(value->type) || (*budget)-- <= 0)
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!is_index(kg_arg(value, i), budget))
            return false;
    return true;
}

static void rewrite(trial *t, kg_region *rest)
{
    kg_module *module = t->module;
    kg_region careful = {0};
    kg_map copies = {.module = module}, results = {.module = module};
    kg_builder b = {module, &careful, NULL, t->code.first->position};
    kg_clone_region(&b, &t->code, &copies);
    KG_WALK (inst, &careful)
        inst->flags |= inst->op == KG_OP_MULZ ? KG_EXACT : 0;

    kg_values outputs = find_outputs(t, rest);
    t->flag =
        kg_module_add_buffer(module, "met_nan", KG_PRIVATE, KG_ROLE_INTERNAL, KG_DTYPE_INT32, 4);
    make_plain_and_test(t);
    b = kg_builder_before(module, t->code.first);
    kg_build_store(&b, t->flag, kg_zero(module, KG_I64), kg_zero(module, KG_I32));
    b.before = NULL;
    for (size_t i = 0; i < outputs.count; i++)
        if (is_suspect(t, outputs.items[i]))
            build_test(t, &b, outputs.items[i]);
    kg_value *again = kg_build_if(&b, build_vote(t, &b));
    kg_splice(again->regions[0], NULL, &careful);
    for (size_t i = 0; i < outputs.count; i++) {
        kg_value *first = outputs.items[i];
        int budget = LARGEST_INDEX;
        if (!is_index(first, &budget))
            kg_map_set(&results, first,
                       kg_if_add_result(module, again, kg_map_get(&copies, first), first));
    }
    kg_substitute(rest, &results);
}

static void move_adds_last(kg_function *function)
{
    kg_values adds = kg_find_last_adds(function);
    kg_builder b = kg_builder_at_end(function->module, function->body);
    for (size_t i = 0; i < adds.count; i++) {
        kg_add add;
        if (kg_lift_add(function->module, adds.items[i], &add))
            kg_build_add(&b, &add);
    }
}

static bool has_enough_products(const kg_region *region, bool is_forced)
{
    int count = 0;
    KG_FOR_EACH (inst, region)
        count += count_products(inst, is_forced);
    return count >= (is_forced ? 1 : FEWEST_PRODUCTS);
}

bool kg_try_plain_kernel(kg_function *function, const kg_buffer *tape, bool is_forced)
{
    if (!has_enough_products(function->body, is_forced))
        return false;
    move_adds_last(function);
    kg_module *module = function->module;
    kg_region *body = function->body;
    const uint8_t *uses = kg_buffer_uses(module, body);
    trial t = {module, .suspects = {.module = module}, .misled = {.module = module},
               .suspect_buffers = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count)};
    while (body->first && can_repeat(body->first, uses, tape)) {
        kg_value *inst = body->first;
        kg_remove(inst);
        kg_insert(&t.code, NULL, inst);
    }
    if (has_enough_products(&t.code, is_forced) && kg_region_size(&t.code) <= LARGEST_TRIAL &&
        find_suspects(&t) && !rest_reads_suspects(&t, body))
        rewrite(&t, body);
    kg_splice(body, body->first, &t.code);
    return true;
}
