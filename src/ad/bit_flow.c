/* Follows bits over a graph whose nodes are values and views of memory, forward from the sources
 * and backward from the sinks.
 *
 * Only a float's fraction varies smoothly. Its sign and exponent are constant between jumps, so
 * what is made from them alone has derivative zero, as a comparison has, and carries nothing.
 */
#include "ad/bit_flow.h"

#include "ad/partials.h"
#include "ad/rules.h"
#include "analysis/offsets.h"

enum { MAX_COMPARED_ACCESSES = 1024 };

typedef struct edge {
    uint32_t from, to;
    uint64_t mask;   /* the bits of `from` that count */
    uint64_t copied; /* the bytes of `from` that arrive as they are, or nearly */
    int shift;
    bool mixes;              /* each bit of `to` depends on all of them */
    const kg_value *crosser; /* the read, where it takes from another view than its own */
} edge;

typedef struct tracer {
    kg_bit_flow flow;
    bool guarded;
    uint32_t node_count;
    KG_VECTOR(kg_part *) parts;
    KG_VECTOR(edge) edges;
} tracer;

/* ---- Bits ---- */

unsigned kg_in_any_byte(uint64_t views)
{
    views |= views >> 32;
    views |= views >> 16;
    return (views | views >> 8) & 0xff;
}

/* Fills each byte that has a bit set. */
static uint64_t whole_bytes(uint64_t bits)
{
    bits |= bits >> 4 & kg_in_every_byte(0x0f);
    bits |= bits >> 2 & kg_in_every_byte(0x03);
    return ((bits | bits >> 1) & kg_in_every_byte(1)) * 0xff;
}

static uint64_t shifted(uint64_t bits, int shift)
{
    return shift >= 0 ? bits << shift : bits >> -shift;
}

/* The fractions of floats of `type` that lie side by side. */
static uint64_t fractions(kg_type type)
{
    return type == KG_F16    ? UINT64_C(0x03ff03ff03ff03ff)
           : type == KG_BF16 ? UINT64_C(0x007f007f007f007f)
           : type == KG_F32  ? UINT64_C(0x007fffff007fffff)
                             : UINT64_C(0x000fffffffffffff);
}

bool kg_is_constant_shift(const kg_value *inst, int *shift)
{
    if (kg_class(inst) != KG_CLASS_INTEGER || inst->args.count != 2 ||
        !kg_is_const(kg_arg(inst, 1)))
        return false;
    uint64_t amount = kg_arg(inst, 1)->imm;
    if (inst->op == KG_OP_MUL && __builtin_popcountll(amount) == 1) {
        *shift = __builtin_ctzll(amount);
        return true;
    }
    if (inst->op < KG_OP_SHL || inst->op > KG_OP_ASHR || amount >= kg_type_bits(inst->type))
        return false;
    *shift = inst->op == KG_OP_SHL ? (int)amount : -(int)amount;
    return true;
}

static uint64_t possible(const kg_bit_flow *flow, const kg_value *inst, size_t index)
{
    return flow->possible[kg_arg(inst, index)->id];
}

bool kg_is_bitwise(const kg_bit_flow *flow, const kg_value *inst)
{
    return (inst->op >= KG_OP_AND && inst->op <= KG_OP_XOR) ||
           (inst->op == KG_OP_ADD && !(possible(flow, inst, 0) & possible(flow, inst, 1)));
}

static uint64_t find_possible_bits(const kg_bit_flow *flow, const kg_value *inst)
{
    int shift;
    if (kg_is_constant_shift(inst, &shift) && inst->op != KG_OP_ASHR)
        return shifted(possible(flow, inst, 0), shift);
    if (inst->op == KG_OP_AND)
        return possible(flow, inst, 0) & possible(flow, inst, 1);
    if (kg_is_bitwise(flow, inst))
        return possible(flow, inst, 0) | possible(flow, inst, 1);
    if (inst->op == KG_OP_SELECT)
        return possible(flow, inst, 1) | possible(flow, inst, 2);
    if (inst->op == KG_OP_SEXT && kg_value_range(flow->module, inst).low >= 0)
        return possible(flow, inst, 0);
    bool copies = inst->op == KG_OP_ZEXT || inst->op == KG_OP_TRUNC || inst->op == KG_OP_BITCAST;
    return copies ? possible(flow, inst, 0) : UINT64_MAX;
}

static void find_all_possible_bits(kg_bit_flow *flow, const kg_function *function)
{
    const kg_values *leaves = &flow->module->leaves;
    for (uint32_t id = 0; id < flow->value_count; id++)
        flow->possible[id] = UINT64_MAX;
    for (size_t i = 0; i < leaves->capacity; i++)
        if (leaves->items[i] && kg_is_const(leaves->items[i]))
            flow->possible[leaves->items[i]->id] = leaves->items[i]->imm;
    KG_WALK (inst, function->body) {
        for (size_t i = 0; i < inst->args.count; i++)
            flow->possible[kg_arg(inst, i)->id] &= kg_type_mask(kg_arg(inst, i)->type);
        flow->possible[inst->id] = find_possible_bits(flow, inst) & kg_type_mask(inst->type);
    }
}

/* ---- Parts of buffers ---- */

static size_t find_leader(size_t *leaders, size_t index)
{
    while (leaders[index] != index)
        index = leaders[index] = leaders[leaders[index]];
    return index;
}

/* For each access, an earlier one of its part, or itself. */
static size_t *group_accesses(kg_module *module, const kg_values *accesses)
{
    size_t *leaders = KG_NEW_ARRAY(module->scratch, size_t, accesses->count);
    if (accesses->count > MAX_COMPARED_ACCESSES)
        return leaders;
    kg_footprint *footprints = KG_NEW_ARRAY(module->scratch, kg_footprint, accesses->count);
    for (size_t i = 0; i < accesses->count; i++) {
        footprints[i] = kg_access_footprint(module, accesses->items[i]);
        leaders[i] = i;
        for (size_t j = 0; j < i; j++) {
            size_t x = find_leader(leaders, i), y = find_leader(leaders, j);
            if (x != y && kg_footprints_meet(&footprints[i], &footprints[j]))
                leaders[x > y ? x : y] = x > y ? y : x;
        }
    }
    return leaders;
}

static unsigned views_filled(const kg_value *access)
{
    if (access->op != KG_OP_STORE)
        return 0;
    const kg_value *value = kg_arg(access, 1);
    return kg_view_set(value->type) |
           (value->op == KG_OP_BITCAST ? kg_view_set(kg_arg(value, 0)->type) : 0);
}

static void divide_buffer(tracer *t, const kg_values *accesses)
{
    kg_arena *scratch = t->flow.module->scratch;
    const size_t *leaders = group_accesses(t->flow.module, accesses);
    for (size_t i = 0; i < accesses->count; i++) {
        const kg_value *access = accesses->items[i];
        kg_part *part = kg_map_get(&t->flow.parts, accesses->items[leaders[i]]);
        if (!part) {
            part = KG_NEW(scratch, kg_part);
            *part = (kg_part){.buffer = access->buffer, .node = t->node_count};
            t->node_count += KG_VIEW_COUNT;
            KG_PUSH(scratch, t->parts, part);
        }
        part->accessed |= kg_view_set(kg_access_type(access));
        part->filled |= views_filled(access);
        kg_map_set(&t->flow.parts, access, part);
    }
}

static void find_parts(tracer *t, const kg_function *function)
{
    kg_module *module = function->module;
    kg_values *accesses = KG_NEW_ARRAY(module->scratch, kg_values, module->buffers.count);
    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_MEMORY)
            KG_PUSH(module->scratch, accesses[inst->buffer->id], inst);
    for (size_t i = 0; i < module->buffers.count; i++)
        divide_buffer(t, &accesses[i]);
}

bool kg_is_untyped(const kg_buffer *buffer)
{
    return buffer->is_dynamic || buffer->takes_any_type || kg_dtype_size(buffer->dtype) == 1;
}

bool kg_can_guard(const kg_bit_flow *flow, const kg_value *read)
{
    const kg_part *part = kg_map_get(&flow->parts, read);
    const kg_buffer *buffer = read->buffer;
    bool is_open =
        buffer->space == KG_GLOBAL ? !flow->ends.source_buffers[buffer->id] : kg_is_untyped(buffer);
    return is_open || part->filled & kg_view_set(read->type);
}

uint64_t kg_guarded_bytes(const kg_bit_flow *flow, const kg_value *read)
{
    return kg_type_is_float(read->type) ? UINT64_MAX : whole_bytes(flow->needed[read->id]);
}

/* The bits of `read` that carry something if memory was written in `view`. */
static uint64_t bits_from_view(const kg_value *read, unsigned view)
{
    kg_type written = (kg_type)(KG_F16 + view - 1);
    bool is_whole = view != KG_INTEGER_VIEW && kg_type_is_integer(read->type) &&
                    kg_type_size(read->type) >= kg_type_size(written);
    return (is_whole ? fractions(written) : UINT64_MAX) & kg_type_mask(read->type);
}

bool kg_read_crosses(const kg_bit_flow *flow, const kg_value *read)
{
    const kg_part *part = kg_map_get(&flow->parts, read);
    for (unsigned view = 0; view < KG_VIEW_COUNT; view++)
        if (view != kg_view_of(read->type) && flow->carried[part->node + view] &&
            flow->needed[read->id] & bits_from_view(read, view))
            return true;
    return false;
}

/* ---- Edges ---- */

static void add_edge(tracer *t, edge added)
{
    KG_PUSH(t->flow.module->scratch, t->edges, added);
}

static edge copying(const kg_value *from, uint32_t to)
{
    uint64_t mask = kg_type_mask(from->type);
    return (edge){.from = from->id, .to = to, .mask = mask, .copied = mask};
}

static edge mixing(const kg_value *from, uint32_t to)
{
    return (edge){.from = from->id, .to = to, .mask = kg_type_mask(from->type), .mixes = true};
}

static edge narrowed(edge whole, uint64_t mask)
{
    whole.mask &= mask;
    whole.copied &= whole_bytes(mask);
    return whole;
}

static edge storing(const kg_value *from, uint32_t to)
{
    edge store = copying(from, to);
    store.mixes = true;
    return store;
}

static void add_integer_edges(tracer *t, const kg_value *inst)
{
    int shift;
    if (kg_is_constant_shift(inst, &shift)) {
        edge moved =
            narrowed(copying(kg_arg(inst, 0), inst->id), shifted(kg_type_mask(inst->type), -shift));
        moved.shift = shift;
        moved.copied = shift % 8 ? 0 : moved.copied;
        add_edge(t, moved);
        return;
    }
    bool picks = inst->op >= KG_OP_SMIN && inst->op <= KG_OP_UMAX;
    for (size_t i = 0; i < inst->args.count; i++) {
        const kg_value *operand = kg_arg(inst, i);
        if (inst->op == KG_OP_AND)
            add_edge(t, narrowed(copying(operand, inst->id), possible(&t->flow, inst, 1 - i)));
        else
            add_edge(t, picks || kg_is_bitwise(&t->flow, inst) ? copying(operand, inst->id)
                                                               : mixing(operand, inst->id));
    }
}

static void add_conversion_edge(tracer *t, const kg_value *inst)
{
    const kg_value *operand = kg_arg(inst, 0);
    edge added = narrowed(copying(operand, inst->id), kg_type_mask(inst->type));
    if (inst->op == KG_OP_FLOAT_TO_SINT || inst->op == KG_OP_FLOAT_TO_UINT)
        return;
    if (inst->op != KG_OP_BITCAST && kg_type_is_float(inst->type))
        added = mixing(operand, inst->id);
    else if (kg_type_is_float(inst->type))
        added.mixes = true;
    else if (kg_type_is_float(operand->type))
        added.mask &= fractions(operand->type);
    add_edge(t, added);
}

static void add_control_edges(tracer *t, const kg_value *control)
{
    bool is_loop = control->op == KG_OP_LOOP;
    for (size_t i = is_loop; i < control->results.count; i++) {
        const kg_value *variable =
            (is_loop ? control->regions[0]->params : control->results).items[i];
        KG_FOR_EACH_REGION (inner, control)
            add_edge(t, copying(inner->yields.items[i], variable->id));
        if (is_loop) {
            add_edge(t, copying(kg_arg(control, i), variable->id));
            add_edge(t, copying(variable, control->results.items[i]->id));
        }
    }
}

/* An atomic's node stands for its cell too. The cell may be a float whose bits it works on. */
static void add_atomic_edges(tracer *t, const kg_value *atomic, const kg_part *part)
{
    add_edge(t, storing(kg_arg(atomic, atomic->args.count - 1), atomic->id));
    for (unsigned view = 0; view < KG_VIEW_COUNT; view++) {
        if (view == kg_view_of(atomic->type))
            add_edge(t, storing(atomic, part->node + view));
        else if (kg_type_is_integer(atomic->type))
            add_edge(t, mixing(atomic, part->node + view));
    }
}

static void add_memory_edges(tracer *t, const kg_value *access)
{
    const kg_part *part = kg_map_get(&t->flow.parts, access);
    unsigned own = kg_view_of(kg_access_type(access));
    if (access->op == KG_OP_STORE) {
        add_edge(t, storing(kg_arg(access, 1), part->node + own));
        return;
    }
    for (unsigned view = 0; view < KG_VIEW_COUNT; view++)
        add_edge(t, (edge){.from = part->node + view,
                           .to = access->id,
                           .mask = bits_from_view(access, view),
                           .copied = kg_type_mask(access->type),
                           .crosser = view == own ? NULL : access});
    if (access->op != KG_OP_LOAD)
        add_atomic_edges(t, access, part);
}

static void add_edges(tracer *t, const kg_value *inst)
{
    if (inst->op == KG_OP_RULE_CALL)
        for (size_t i = 0; i < kg_rule_of(t->flow.module, inst)->input_count; i++)
            add_edge(t, mixing(kg_arg(inst, i), inst->id));
    if (inst->op == KG_OP_RULE_OUTPUT)
        add_edge(t, mixing(kg_arg(inst, 0), inst->id));
    if (inst->type == KG_BOOL)
        return;
    switch (kg_class(inst)) {
    case KG_CLASS_CONTROL: add_control_edges(t, inst); break;
    case KG_CLASS_INTEGER: add_integer_edges(t, inst); break;
    case KG_CLASS_CONVERT: add_conversion_edge(t, inst); break;
    case KG_CLASS_MEMORY: add_memory_edges(t, inst); break;
    case KG_CLASS_SELECT:
        add_edge(t, copying(kg_arg(inst, 1), inst->id));
        add_edge(t, copying(kg_arg(inst, 2), inst->id));
        break;
    case KG_CLASS_FLOAT:
    case KG_CLASS_MATH:
        for (unsigned i = 0; i < inst->args.count; i++)
            if (kg_has_partial(inst->op, i))
                add_edge(t, mixing(kg_arg(inst, i), inst->id));
        break;
    default:
        if (kg_op_is_shuffle(inst->op))
            add_edge(t, copying(kg_arg(inst, 0), inst->id));
        else if (inst->op == KG_OP_WARP_REDUCE || inst->op == KG_OP_BLOCK_REDUCE)
            add_edge(t, mixing(kg_arg(inst, 0), inst->id));
    }
}

/* ---- Spreading ---- */

static bool grow(uint64_t *set, uint64_t bits)
{
    bool grows = bits & ~*set;
    *set |= bits;
    return grows;
}

static bool spread_needed(tracer *t, const edge *e)
{
    if (t->guarded && e->crosser)
        return false;
    uint64_t bits = t->flow.needed[e->to];
    bits = e->mixes && bits ? UINT64_MAX : shifted(bits, -e->shift);
    return grow(&t->flow.needed[e->from], bits & e->mask);
}

static bool spread_carried(tracer *t, const edge *e)
{
    uint64_t bits = t->flow.carried[e->from] & e->mask;
    if (t->guarded && e->crosser && t->flow.needed[e->to] & bits &&
        kg_can_guard(&t->flow, e->crosser))
        bits &= ~kg_guarded_bytes(&t->flow, e->crosser);
    return grow(&t->flow.carried[e->to], e->mixes && bits ? UINT64_MAX : shifted(bits, e->shift));
}

static bool spread_held(tracer *t, const edge *e)
{
    uint64_t views = shifted(t->flow.held[e->from] & e->copied, e->shift);
    bool to_memory = e->to >= t->flow.value_count;
    return grow(&t->flow.held[e->to], to_memory ? kg_in_every_byte(kg_in_any_byte(views)) : views);
}

/* The edges are nearly in program order, so few rounds are needed in the right direction. */
static void spread(tracer *t, bool (*step)(tracer *, const edge *), bool is_backward)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < t->edges.count; i++)
            changed |= step(t, &t->edges.items[is_backward ? t->edges.count - 1 - i : i]);
    }
}

static void mark_source(tracer *t, uint32_t node, unsigned view)
{
    t->flow.carried[node] = UINT64_MAX;
    t->flow.held[node] = kg_in_every_byte(1U << view);
}

static void mark_ends_of_part(tracer *t, const kg_part *part)
{
    const kg_buffer *buffer = part->buffer;
    bool is_float = kg_dtype_is_float(buffer->dtype);
    unsigned own = is_float ? kg_view_set(kg_dtype_type(buffer->dtype)) : part->accessed;
    for (unsigned view = 0; view < KG_VIEW_COUNT; view++) {
        if (t->flow.ends.source_buffers[buffer->id] && view != KG_INTEGER_VIEW && own >> view & 1)
            mark_source(t, part->node + view, view);
        if (t->flow.ends.sink_buffers[buffer->id] && (is_float || view != KG_INTEGER_VIEW))
            t->flow.needed[part->node + view] = UINT64_MAX;
    }
}

static void mark_ends(tracer *t)
{
    const kg_values *leaves = &t->flow.module->leaves;
    for (size_t i = 0; i < leaves->capacity; i++) {
        const kg_value *leaf = leaves->items[i];
        if (leaf && leaf->op == KG_OP_SCALAR && kg_type_is_float(leaf->type) &&
            t->flow.ends.source_scalars[leaf->imm])
            mark_source(t, leaf->id, kg_view_of(leaf->type));
    }
    for (size_t i = 0; i < t->parts.count; i++)
        mark_ends_of_part(t, t->parts.items[i]);
}

static bool computes_float(const kg_value *inst)
{
    bool moves = inst->op == KG_OP_BITCAST || inst->op == KG_OP_SELECT || inst->op == KG_OP_LOAD ||
                 kg_op_is_shuffle(inst->op);
    return kg_type_is_float(inst->type) && !moves;
}

kg_bit_flow kg_trace_bits(const kg_function *function, kg_ends ends, bool guarded)
{
    kg_module *module = function->module;
    tracer t = {.flow = {module, ends, module->value_count, .parts = {.module = module}},
                .guarded = guarded,
                .node_count = module->value_count};
    find_parts(&t, function);
    t.flow.possible = KG_NEW_ARRAY(module->scratch, uint64_t, t.node_count);
    t.flow.carried = KG_NEW_ARRAY(module->scratch, uint64_t, t.node_count);
    t.flow.needed = KG_NEW_ARRAY(module->scratch, uint64_t, t.node_count);
    t.flow.held = KG_NEW_ARRAY(module->scratch, uint64_t, t.node_count);
    find_all_possible_bits(&t.flow, function);
    KG_WALK (inst, function->body)
        add_edges(&t, inst);

    mark_ends(&t);
    spread(&t, spread_needed, true);
    spread(&t, spread_carried, false);
    KG_WALK (inst, function->body)
        if (computes_float(inst) && t.flow.carried[inst->id])
            mark_source(&t, inst->id, kg_view_of(inst->type));
    spread(&t, spread_held, false);
    return t.flow;
}
