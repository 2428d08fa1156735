/* Refuses each route on which a derivative would be lost in a float's bits.
 *
 * A route through a cast is refused here. One through memory, from a write in one view to a read in
 * another, may not exist: a buffer that is carved into arrays of floats and of integers looks the
 * same when the indices are unknown. Such a buffer gets a tag for each byte, which says in what
 * view a carrying value was last written there, and a doubtful read faults if that is not its own.
 * Tags are kept relative to the buffer's initial contents, so that they start as zeros.
 *
 * A store over part of a float clears its derivative. That is right if the rest is overwritten too,
 * or never read as a float. The tags tell: a float must carry in all of its bytes or in none.
 */
#include "ad/bit_flow.h"
#include "ad/side_buffers.h"

enum { MAX_SELECT_DEPTH = 3 };

typedef struct checker {
    kg_function *function;
    kg_module *module;
    kg_bit_flow flow;
    kg_buffer **tags; /* by the id of the buffer that they describe */
    kg_map read_tags;
} checker;

/* ---- Refusals ---- */

static bool has_carrying_operand(const checker *c, const kg_value *inst)
{
    for (size_t i = 0; i < inst->args.count; i++)
        if (c->flow.carried[kg_arg(inst, i)->id])
            return true;
    return false;
}

static bool is_on_route(const checker *c, const kg_value *inst)
{
    return c->flow.carried[inst->id] & c->flow.needed[inst->id];
}

static bool stores_foreign_float(const checker *c, const kg_value *store)
{
    const kg_value *value = kg_arg(store, 1);
    kg_dtype dtype = store->buffer->dtype;
    return c->flow.ends.sink_buffers[store->buffer->id] && kg_dtype_is_float(dtype) &&
           kg_type_is_float(value->type) && value->type != kg_dtype_type(dtype) &&
           c->flow.carried[value->id];
}

static bool loses_derivative(const checker *c, const kg_value *inst)
{
    if (inst->op == KG_OP_BITCAST)
        return kg_type_is_float(kg_arg(inst, 0)->type) && is_on_route(c, inst);
    if (inst->op == KG_OP_STORE)
        return stores_foreign_float(c, inst);
    return kg_reads_memory(inst) && kg_read_crosses(&c->flow, inst) &&
           !kg_can_guard(&c->flow, inst);
}

/* What the user would see as the cause: an integer atomic, else the first arithmetic, or NULL. */
static const kg_value *find_cause(const checker *c)
{
    const kg_value *arithmetic = NULL;
    KG_WALK (inst, c->function->body) {
        if (!is_on_route(c, inst))
            continue;
        if (kg_writes_memory(inst) && kg_type_is_integer(inst->type))
            return inst;
        bool computes = kg_class(inst) == KG_CLASS_INTEGER || inst->op == KG_OP_SINT_TO_FLOAT ||
                        inst->op == KG_OP_UINT_TO_FLOAT;
        if (computes && !arithmetic && has_carrying_operand(c, inst))
            arithmetic = inst;
    }
    return arithmetic;
}

static const char *describe_crossing(kg_arena *arena, const kg_value *access)
{
    return kg_format(arena,
                     "the bits of a differentiated float in '%s' are %s as %s here, and its "
                     "derivative would be lost; access each float in its own type, and compute "
                     "with it as a float, not as an integer",
                     access->buffer->name, access->op == KG_OP_STORE ? "written" : "read",
                     kg_dtype_name(kg_type_dtype(kg_access_type(access))));
}

static const char *describe(kg_arena *arena, const kg_value *cause)
{
    if (cause->op == KG_OP_COMPARE_SWAP)
        return "this compare-and-swap works on the bits of a differentiated float, and is no loop "
               "that only adds, multiplies, or takes a minimum or maximum; use one of those, and "
               "do the rest before it or in a later launch";
    if (cause->op == KG_OP_ATOMIC)
        return "this integer atomic works on the bits of a differentiated float, whose derivative "
               "would be lost; use atomicAdd on the float, or atomicMin or atomicMax on its "
               "unchanged bits";
    if (kg_class(cause) == KG_CLASS_MEMORY)
        return describe_crossing(arena, cause);
    return "the bits of a differentiated float are worked on as an integer here and become a "
           "float again, so its derivative would be lost; use float operations such as rsqrtf, "
           "ldexpf or __float2bfloat16 instead, or give the function a KG_REVERSE_RULE";
}

static void refuse_losses(const checker *c)
{
    KG_WALK (inst, c->function->body) {
        if (!loses_derivative(c, inst))
            continue;
        const kg_value *cause = find_cause(c);
        cause = cause && cause->position.file ? cause : inst;
        kg_raise(c->module->arena, KG_UNSUPPORTED, cause->position, "%s",
                 describe(c->module->arena, cause));
    }
}

/* ---- Guards ---- */

static kg_type tag_type(kg_type type)
{
    return kg_integer_type(kg_type_size(type));
}

static kg_value *tag_for(const checker *c, kg_type type, unsigned views)
{
    return kg_leaf(c->module, KG_OP_CONST, tag_type(type), kg_in_every_byte(views), NULL);
}

/* Turns a tag into what is kept of it, and back. */
static kg_value *build_relative(const checker *c, kg_builder *b, const kg_buffer *buffer,
                                kg_value *tag)
{
    bool starts_carrying =
        c->flow.ends.source_buffers[buffer->id] && kg_dtype_is_float(buffer->dtype);
    unsigned initial = starts_carrying ? kg_view_set(kg_dtype_type(buffer->dtype)) : 0;
    return kg_build2(b, KG_OP_XOR, tag, tag_for(c, tag->type, initial));
}

static kg_buffer *tags_of(checker *c, kg_buffer *buffer)
{
    unsigned bytes = buffer->space == KG_GLOBAL ? (unsigned)kg_dtype_size(buffer->dtype) : 8;
    if (!c->tags[buffer->id])
        c->tags[buffer->id] =
            kg_add_side_buffer(c->function, buffer, "tags", kg_integer_type(bytes), bytes);
    return c->tags[buffer->id];
}

static kg_value *tag_of_read(checker *c, kg_value *read)
{
    if (!kg_map_get(&c->read_tags, read)) {
        kg_builder b = kg_builder_before(c->module, read);
        kg_value *kept = kg_build_load(&b, tag_type(kg_access_type(read)), tags_of(c, read->buffer),
                                       kg_arg(read, 0));
        kg_map_set(&c->read_tags, read, build_relative(c, &b, read->buffer, kept));
    }
    return kg_map_get(&c->read_tags, read);
}

/* A plain copy from mixed memory carries something only if its original did. */
static kg_value *build_carries(checker *c, kg_builder *b, kg_value *value, int depth)
{
    if (!c->flow.carried[value->id])
        return kg_int(c->module, KG_BOOL, 0);
    if (value->op == KG_OP_LOAD &&
        (c->tags[value->buffer->id] ||
         (value->buffer->space != KG_GLOBAL && kg_is_untyped(value->buffer))))
        return kg_build2_int(b, KG_OP_NE, tag_of_read(c, value), 0);
    if (value->op != KG_OP_SELECT || depth == MAX_SELECT_DEPTH)
        return kg_int(c->module, KG_BOOL, 1);
    kg_value *if_true = build_carries(c, b, kg_arg(value, 1), depth + 1);
    kg_value *if_false = build_carries(c, b, kg_arg(value, 2), depth + 1);
    return kg_build_select(b, kg_arg(value, 0), if_true, if_false);
}

static void tag_write(checker *c, kg_value *write)
{
    kg_builder b = kg_builder_after(c->module, write);
    kg_value *value = kg_arg(write, write->args.count - 1);
    kg_value *carries = build_carries(c, &b, value, 0);
    kg_value *tag = tag_for(c, value->type, kg_view_set(value->type));
    if (write->op == KG_OP_STORE)
        tag = kg_build_select(&b, carries, tag, tag_for(c, value->type, 0));
    else
        b = kg_build_when(&b, carries);
    kg_build_store(&b, c->tags[write->buffer->id], kg_arg(write, 0),
                   build_relative(c, &b, write->buffer, tag));
}

static void guard_read(checker *c, kg_value *read)
{
    kg_value *tag = tag_of_read(c, read);
    unsigned allowed = kg_type_is_float(read->type) ? kg_view_set(read->type) : 0;
    uint64_t foreign = kg_guarded_bytes(&c->flow, read) & ~kg_in_every_byte(allowed);
    kg_builder b = kg_builder_before(c->module, read);
    kg_value *found = kg_build2_int(&b, KG_OP_AND, tag, (int64_t)foreign);
    kg_build_fault(&b, kg_build2_int(&b, KG_OP_NE, found, 0),
                   describe_crossing(c->module->arena, read), NULL, NULL);
}

static bool may_tear_float(const checker *c, const kg_value *store)
{
    const kg_buffer *buffer = store->buffer;
    if (store->op != KG_OP_STORE || !kg_dtype_is_float(buffer->dtype) || kg_is_untyped(buffer) ||
        kg_type_size(kg_access_type(store)) >= kg_dtype_size(buffer->dtype))
        return false;
    const kg_part *part = kg_map_get(&c->flow.parts, store);
    uint32_t node = part->node + kg_view_of(kg_dtype_type(buffer->dtype));
    return c->flow.carried[node] && c->flow.needed[node];
}

/* A result may not be read again, so there the store itself is judged. */
static void guard_tearing(checker *c, kg_value *access)
{
    kg_value *tag = tag_of_read(c, access);
    kg_builder b = kg_builder_before(c->module, access);
    kg_value *whole = tag_for(c, tag->type, kg_view_set(kg_dtype_type(access->buffer->dtype)));
    kg_value *own = kg_build2(&b, KG_OP_AND, tag, whole),
             *torn = kg_build2_int(&b, KG_OP_NE, own, 0);
    if (access->op != KG_OP_STORE)
        torn = kg_build2(&b, KG_OP_AND, torn, kg_build2(&b, KG_OP_NE, own, whole));
    kg_build_fault(&b, torn,
                   kg_format(c->module->arena,
                             "meets a differentiated float in '%s' of which only a part is "
                             "overwritten, so its derivative would be lost; store the whole float",
                             access->buffer->name),
                   NULL, NULL);
}

static kg_values find_tearing(const checker *c)
{
    kg_module *module = c->module;
    kg_values found = {0};
    bool *is_torn = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count);
    KG_WALK (inst, c->function->body) {
        if (!may_tear_float(c, inst))
            continue;
        is_torn[inst->buffer->id] = true;
        if (c->flow.ends.sink_buffers[inst->buffer->id])
            KG_PUSH(module->scratch, found, inst);
    }
    KG_WALK (inst, c->function->body)
        if (inst->op == KG_OP_LOAD && is_torn[inst->buffer->id] && is_on_route(c, inst) &&
            inst->type == kg_dtype_type(inst->buffer->dtype))
            KG_PUSH(module->scratch, found, inst);
    return found;
}

/* Tagging a write may give tags to the buffer that it copies from, whose writes then need them. */
static void tag_writes(checker *c, kg_values *writes)
{
    for (size_t buffers = 0; buffers != c->module->buffers.count;) {
        buffers = c->module->buffers.count;
        for (size_t i = 0; i < writes->count; i++) {
            if (writes->items[i] && c->tags[writes->items[i]->buffer->id]) {
                tag_write(c, writes->items[i]);
                writes->items[i] = NULL;
            }
        }
    }
}

bool kg_check_float_bits(kg_function *function, kg_ends ends)
{
    kg_module *module = function->module;
    checker c = {function, module, kg_trace_bits(function, ends, true),
                 KG_NEW_ARRAY(module->scratch, kg_buffer *, module->buffers.count),
                 (kg_map){.module = module}};
    refuse_losses(&c);

    kg_values tearing = find_tearing(&c), doubtful = {0}, writes = {0};
    KG_WALK (inst, function->body) {
        if (kg_reads_memory(inst) && kg_read_crosses(&c.flow, inst))
            KG_PUSH(module->scratch, doubtful, inst);
        if (kg_writes_memory(inst))
            KG_PUSH(module->scratch, writes, inst);
    }
    for (size_t i = 0; i < doubtful.count; i++)
        guard_read(&c, doubtful.items[i]);
    for (size_t i = 0; i < tearing.count; i++)
        guard_tearing(&c, tearing.items[i]);
    tag_writes(&c, &writes);
    return doubtful.count + tearing.count > 0;
}
