/* Makes floats that travel as integers, or inside floats of another width, travel as themselves.
 *
 * A route ends in an atomic, a cast to a float, or a store. Each kind of end is rewritten in turn,
 * to take what bit_fields.c builds. That changes no bit, so a wrong guess at a type costs a refusal
 * at worst: bit_check.c judges the result afresh.
 *
 * Needs:   clean-up has run, and compare-and-swap loops have been recognised.
 * Ensures: no derivative is lost if bit casts and integers carry none, and each store clears the
 *          derivatives under it.
 */
#include "ad/bit_fields.h"
#include "ad/prepare.h"
#include "analysis/effects.h"
#include "analysis/offsets.h"
#include "opt/opt.h"

typedef struct rewriter {
    kg_module *module;
    kg_bit_flow flow;
    kg_field_builder *fields;
} rewriter;

static bool is_on_route(const rewriter *r, const kg_value *value)
{
    return r->flow.carried[value->id] && r->flow.needed[value->id];
}

/* The widest type among some views of floats. */
static kg_type widest_float(unsigned views)
{
    kg_type type = KG_F64;
    while (type > KG_F16 && !(views & kg_view_set(type)))
        type--;
    return type;
}

/* ---- Atomics and casts ---- */

static bool works_on_float(const rewriter *r, const kg_value *atomic, kg_type type)
{
    uint64_t whole = kg_in_every_byte(kg_view_set(type)) & kg_type_mask(type);
    if ((r->flow.held[kg_arg(atomic, 1)->id] & whole) == whole)
        return true;
    return kg_dtype_type(atomic->buffer->dtype) == type && !kg_is_untyped(atomic->buffer);
}

static bool rewrite_atomic(rewriter *r, kg_value *inst)
{
    if (inst->op != KG_OP_ATOMIC || inst->imm < KG_COMBINE_EXCHANGE ||
        inst->imm > KG_COMBINE_UMAX || (inst->type != KG_I32 && inst->type != KG_I64) ||
        !is_on_route(r, inst))
        return false;
    kg_type type = inst->type == KG_I32 ? KG_F32 : KG_F64;
    if (!works_on_float(r, inst, type))
        return false;
    kg_builder b = kg_builder_before(r->module, inst);
    kg_field field = kg_field_of(kg_arg(inst, 1), 0, type, !kg_is_untyped(inst->buffer));
    kg_value *atomic = kg_build_atomic(&b, (kg_combiner)inst->imm, inst->buffer, kg_arg(inst, 0),
                                       kg_build_field(r->fields, &b, field));
    kg_replace(inst, kg_build_convert(&b, KG_OP_BITCAST, inst->type, atomic));
    kg_remove(inst);
    return true;
}

/* An index may be kept among floats. Loaded as what it is, it can be guarded and not refused. */
static bool load_as_integer(rewriter *r, kg_value *cast, kg_value *load)
{
    if (load->op != KG_OP_LOAD || load->flags & KG_VOLATILE)
        return false;
    kg_builder b = kg_builder_after(r->module, load);
    kg_replace(cast, kg_build_load(&b, cast->type, load->buffer, kg_arg(load, 0)));
    return true;
}

static bool rewrite_cast(rewriter *r, kg_value *inst)
{
    if (inst->op != KG_OP_BITCAST || !is_on_route(r, inst))
        return false;
    if (!kg_type_is_float(inst->type))
        return load_as_integer(r, inst, kg_arg(inst, 0));
    kg_builder b = kg_builder_before(r->module, inst);
    kg_field field = kg_field_of(kg_arg(inst, 0), 0, inst->type, true);
    kg_replace(inst, kg_build_field(r->fields, &b, field));
    return true;
}

/* ---- Stores ---- */

/* Of the floats that the value may hold, prefers one that the memory is used as. */
static kg_type choose_stored_type(const rewriter *r, const kg_value *store, unsigned held)
{
    const kg_part *part = kg_map_get(&r->flow.parts, store);
    unsigned declared = kg_view_set(kg_dtype_type(store->buffer->dtype));
    if (held & declared && !kg_is_untyped(store->buffer))
        return widest_float(declared);
    unsigned views = held & part->accessed ? held & part->accessed : held;
    return views & kg_view_set(kg_access_type(store)) ? kg_access_type(store) : widest_float(views);
}

static void store_field(rewriter *r, kg_value *before, const kg_value *first, unsigned distance,
                        kg_field field)
{
    kg_builder b = kg_builder_before(r->module, before);
    kg_value *offset = kg_build_unwrapped_int(&b, KG_OP_ADD, kg_arg(first, 0), distance);
    field.is_number = !kg_is_untyped(first->buffer);
    kg_value *value = kg_build_field(r->fields, &b, field);
    kg_build_store(&b, first->buffer, offset, value)->flags = first->flags;
}

static void split_store(rewriter *r, kg_value *store, kg_type type)
{
    kg_value *value = kg_arg(store, 1);
    unsigned size = kg_type_size(type);
    for (unsigned at = 0; at < kg_type_size(value->type); at += size) {
        bool is_float = r->flow.held[value->id] >> 8 * at & kg_type_mask(type);
        store_field(r, store, store, at,
                    kg_field_of(value, at, is_float ? type : kg_integer_type(size), false));
    }
    kg_remove(store);
}

/* Finds the stores that fill the `count` places from `first` on, in this order. They can all wait
 * for the last of them. */
static bool find_pieces(kg_value *first, kg_value **pieces, unsigned count)
{
    int64_t size = kg_type_size(kg_access_type(first));
    unsigned found = 0;
    kg_value *inst = first;
    for (int steps = 0; inst && steps < KG_MAX_FIELD_SPAN; steps++, inst = inst->next) {
        if (inst->buffer != first->buffer) {
            if (kg_class(inst) == KG_CLASS_CONTROL || kg_orders_memory(inst))
                return false;
            continue;
        }
        int64_t distance;
        if (inst->op != KG_OP_STORE || kg_type_size(kg_access_type(inst)) != size ||
            !kg_offset_distance(kg_arg(first, 0), kg_arg(inst, 0), &distance) ||
            distance != found * size)
            return false;
        pieces[found++] = inst;
        if (found == count)
            return true;
    }
    return false;
}

static bool join_stores(rewriter *r, kg_value *first, kg_type type)
{
    kg_value *pieces[8];
    unsigned size = kg_type_size(type), piece = kg_type_size(kg_access_type(first));
    if (kg_known_low_zeros(kg_arg(first, 0)) < (unsigned)__builtin_ctz(size) ||
        !find_pieces(first, pieces, size / piece))
        return false;
    kg_field field = {.type = type};
    for (unsigned i = 0; i < size; i++)
        field.bytes[i] = (kg_byte){kg_arg(pieces[i / piece], 1), i % piece};
    store_field(r, pieces[size / piece - 1], first, 0, field);
    for (unsigned i = 0; i < size / piece; i++)
        kg_remove(pieces[i]);
    return true;
}

static bool rewrite_store(rewriter *r, kg_value *inst)
{
    if (inst->op != KG_OP_STORE)
        return false;
    const kg_value *value = kg_arg(inst, 1);
    const kg_part *part = kg_map_get(&r->flow.parts, inst);
    unsigned held = kg_in_any_byte(r->flow.held[value->id] & kg_type_mask(value->type));
    if (!held || !r->flow.needed[part->node + kg_view_of(value->type)])
        return false;
    kg_type type = choose_stored_type(r, inst, held);
    if (kg_type_size(type) > kg_type_size(value->type))
        return join_stores(r, inst, type);
    if (type != value->type)
        split_store(r, inst, type);
    return type != value->type;
}

/* ---- The pass ---- */

static bool rewrite_ends(kg_function *function, kg_ends ends,
                         bool (*rewrite)(rewriter *, kg_value *))
{
    rewriter r = {function->module, kg_trace_bits(function, ends, false), NULL};
    r.fields = kg_field_builder_create(&r.flow);
    kg_values instructions = {0};
    KG_WALK (inst, function->body)
        KG_PUSH(r.module->scratch, instructions, inst);
    bool changed = false;
    for (size_t i = 0; i < instructions.count; i++)
        if (instructions.items[i]->parent)
            changed |= rewrite(&r, instructions.items[i]);
    kg_resolve_region(function->body);
    return changed;
}

/* Most kernels never see a float as anything else. */
static bool reinterprets(const kg_function *function, kg_ends ends)
{
    kg_module *module = function->module;
    unsigned *views = KG_NEW_ARRAY(module->scratch, unsigned, module->buffers.count);
    KG_WALK (inst, function->body) {
        if (inst->op == KG_OP_BITCAST)
            return true;
        if (kg_class(inst) != KG_CLASS_MEMORY)
            continue;
        uint32_t id = inst->buffer->id;
        views[id] |= kg_view_set(kg_access_type(inst));
        if (ends.source_buffers[id] || ends.sink_buffers[id])
            views[id] |= kg_view_set(kg_dtype_type(inst->buffer->dtype));
        if (__builtin_popcount(views[id]) > 1)
            return true;
    }
    return false;
}

bool kg_follow_float_bits(kg_function *function, const bool *source_buffers,
                          const bool *source_scalars, const bool *sink_buffers)
{
    kg_ends ends = {source_buffers, source_scalars, sink_buffers};
    if (!reinterprets(function, ends))
        return false;
    bool changed = rewrite_ends(function, ends, rewrite_atomic);
    changed |= rewrite_ends(function, ends, rewrite_cast);
    changed |= rewrite_ends(function, ends, rewrite_store);
    if (changed)
        kg_remove_dead_code(function);
    return kg_check_float_bits(function, ends) || changed;
}
