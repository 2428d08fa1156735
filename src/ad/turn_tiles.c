/* Swaps the roles of thread and trip for the adds to a shared tile.
 *
 * In `for (k...) sum += a[y][k] * b[k][x]` all threads x add to the shadow of a[y][k]. Turned
 * round, thread x takes the cell of trip k = x, and loops over the threads that it stands for. It
 * needs their own values, which go through shared memory. The add then has one owner, and leaves
 * the loop.
 *
 * Only cheap amounts are turned, since the turned loop computes them apart from the rest of the
 * body.
 */
#include "ad/accumulate.h"
#include "analysis/effects.h"

enum {
    FEWEST_THREADS = 4,
    LARGEST_SLICE = 600,
    MOST_REPEATED = 2, /* float operations of the user's that the turned loop may repeat */
    MOST_STAGED_BYTES = 72 * 1024
};

/* Neighbouring pieces of one axis that an address does not depend on. */
typedef struct role {
    kg_value *index;
    int64_t divisor, extent;
} role;

typedef struct turner {
    kg_module *module;
    kg_indices *indices;
    kg_map stages; /* a thread's own value -> the shared buffer that holds every thread's */
    uint64_t staged_bytes;
    kg_value *barrier;     /* the one that follows the latest staging */
    const uint8_t *uses;   /* of the function */
    bool reads_for_others; /* in the current loop, memory that they may write */
} turner;

typedef struct turn {
    kg_value *loop;
    const uint8_t *uses; /* of the loop's body */
    role role;
    kg_values adds;
    kg_map seen;
    int size, repeated, staged;
    bool reads_written;
} turn;

static role find_role(const kg_indices *indices, const kg_linear *form, const kg_value *loop)
{
    role best = {0}, run = {0};
    bool moves = false;
    for (size_t i = 0; i < form->count; i++) {
        const kg_variable *variable = form->terms[i].variable;
        moves |= variable->loop == loop;
        if (variable->loop != loop && variable->kind != KG_THREAD_PIECE &&
            (kg_variable_group(indices, variable) > KG_BLOCK ||
             kg_is_inside(variable->value, loop)))
            return best;
    }
    for (size_t i = 0; moves && i < indices->piece_count; i++) {
        const kg_variable *piece = indices->pieces[i];
        if (run.index != piece->value)
            run = (role){(kg_value *)piece->value, piece->divisor, 1};
        run.extent *= piece->span.high->imm + 1;
        if (kg_factor_of(form, piece))
            run = (role){0};
        best = run.extent > best.extent ? run : best;
    }
    return best;
}

/* Whether another thread's `value`, from outside the loop, follows from its index alone. */
static bool follows_from_index(const turner *t, const kg_value *value, int depth)
{
    if (value->op == KG_OP_THREAD_INDEX ||
        kg_value_group(t->indices->uniformity, value) <= KG_BLOCK)
        return true;
    if (depth == 0 || !kg_can_speculate(value) || kg_type_is_float(value->type))
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!follows_from_index(t, kg_arg(value, i), depth - 1))
            return false;
    return true;
}

static bool needs_stage(const turner *t, const turn *n, const kg_value *value)
{
    const int deepest = 8;
    return !kg_is_inside(value, n->loop) && !follows_from_index(t, value, deepest);
}

static bool can_turn(const turner *t, turn *n, kg_value *value)
{
    if (kg_map_get(&n->seen, value) || value == kg_loop_trip(n->loop))
        return true;
    if (!kg_is_inside(value, n->loop)) {
        bool is_staged = needs_stage(t, n, value);
        n->staged += is_staged && !kg_map_get(&t->stages, value);
        kg_map_set(&n->seen, value, value);
        return !is_staged || kg_type_size(value->type) >= 4;
    }
    bool is_steady_load = value->op == KG_OP_LOAD && value->buffer->space != KG_PRIVATE &&
                          !(n->uses[value->buffer->id] & (KG_WRITTEN | KG_POLLED));
    n->reads_written |= is_steady_load && t->uses[value->buffer->id] & KG_WRITTEN;
    n->repeated += (value->flags & KG_EXACT) != 0;
    if ((!kg_op_is_pure(value->op) && !is_steady_load) || kg_class(value) == KG_CLASS_MATH ||
        ++n->size > LARGEST_SLICE)
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!can_turn(t, n, kg_arg(value, i)))
            return false;
    kg_map_set(&n->seen, value, value);
    return true;
}

/* Shares every thread's `value`, as far outside the loops as it is known. */
static kg_buffer *stage(turner *t, kg_value *value, kg_value *loop)
{
    kg_module *module = t->module;
    kg_buffer *buffer = kg_map_get(&t->stages, value);
    if (buffer)
        return buffer;
    uint64_t size = kg_type_size(value->type);
    buffer = kg_module_add_buffer(
        module, kg_format(module->arena, "all_%s", value->name ? value->name : "values"), KG_SHARED,
        KG_ROLE_INTERNAL, kg_type_dtype(value->type), size * kg_module_block_threads(module));
    kg_value *before = loop;
    while (before->parent != kg_defining_region(value))
        before = before->parent->owner;
    kg_builder b = kg_builder_before(module, before);
    if (!t->barrier || t->barrier->next != before) {
        kg_build_barrier(&b);
        t->barrier = kg_build_barrier(&b);
    }
    b = kg_builder_before(module, t->barrier);
    kg_build_store(&b, buffer, kg_build_offset(&b, kg_build_thread_rank(&b), size), value);
    t->staged_bytes += buffer->size;
    kg_map_set(&t->stages, value, buffer);
    return buffer;
}

typedef struct copier {
    turner *turner;
    const turn *turn;
    kg_builder *b;
    kg_map copies;
    kg_value *rank; /* of the thread that is stood for */
} copier;

static kg_value *copy_slice(copier *c, kg_value *value)
{
    kg_value *copy = kg_map_get(&c->copies, value);
    if (copy)
        return copy;
    if (needs_stage(c->turner, c->turn, value)) {
        copy = kg_build_load(c->b, value->type, stage(c->turner, value, c->turn->loop),
                             kg_build_offset(c->b, c->rank, kg_type_size(value->type)));
        kg_map_set(&c->copies, value, copy);
        return copy;
    }
    if (kg_class(value) == KG_CLASS_LEAF ||
        (!kg_is_inside(value, c->turn->loop) &&
         kg_value_group(c->turner->indices->uniformity, value) <= KG_BLOCK))
        return value;
    for (size_t i = 0; i < value->args.count; i++)
        copy_slice(c, kg_arg(value, i));
    return kg_clone(c->b, value, &c->copies);
}

/* The index of the thread that differs from this one in having `other` in the role. */
static kg_value *build_other_index(kg_builder *b, role r, kg_value *other)
{
    kg_value *above = kg_build2_int(b, KG_OP_UDIV, r.index, r.divisor * r.extent);
    kg_value *upper = kg_build_unwrapped(
        b, KG_OP_ADD, kg_build_unwrapped(b, KG_OP_MUL, above, kg_int(b->module, KG_I32, r.extent)),
        other);
    return kg_build_unwrapped(
        b, KG_OP_ADD, kg_build_unwrapped(b, KG_OP_MUL, upper, kg_int(b->module, KG_I32, r.divisor)),
        kg_build2_int(b, KG_OP_UREM, r.index, r.divisor));
}

static kg_value *build_other_rank(kg_builder *b, role r, kg_value *index)
{
    const uint32_t *block = b->module->block;
    kg_value *rank = kg_zero(b->module, KG_I32);
    for (unsigned axis = 3; axis-- > 0;) {
        kg_value *own = kg_resolve(kg_leaf(b->module, KG_OP_THREAD_INDEX, KG_I32, axis, NULL));
        rank = kg_build_unwrapped(b, KG_OP_MUL, rank, kg_int(b->module, KG_I32, block[axis]));
        rank = kg_build_unwrapped(b, KG_OP_ADD, rank, own == r.index ? index : own);
    }
    return rank;
}

/* Builds the adds of `trip`, for all the threads that this one stands for. */
static void build_turned(turner *t, const turn *n, kg_builder *b, kg_value *trip)
{
    kg_module *module = t->module;
    kg_value *loop = kg_build_loop(b, NULL, kg_int(module, KG_I32, n->role.extent));
    kg_builder inside = kg_builder_inside(b, loop->regions[0]);
    kg_value *index = build_other_index(&inside, n->role, kg_loop_trip(loop));
    copier other = {t, n, &inside, {.module = module}, build_other_rank(&inside, n->role, index)};
    copier own = {t, n, b, {.module = module}, kg_build_thread_rank(b)};
    kg_map_set(&other.copies, n->role.index, index);
    kg_map_set(&other.copies, kg_loop_trip(n->loop), trip);
    kg_map_set(&own.copies, kg_loop_trip(n->loop), trip);
    for (size_t i = 0; i < n->adds.count; i++) {
        const kg_value *add = n->adds.items[i];
        kg_value *sum = kg_loop_add_variable(module, loop, kg_zero(module, add->type));
        kg_loop_set_next(sum, kg_build_sum(&inside, sum, copy_slice(&other, kg_arg(add, 1))));
        kg_build_atomic(b, KG_COMBINE_ADD, add->buffer, copy_slice(&own, kg_arg(add, 0)),
                        kg_loop_final(sum))
            ->position = add->position;
        add->buffer->is_gathered = true;
    }
}

static void apply_turn(turner *t, const turn *n)
{
    kg_module *module = t->module;
    kg_value *limit = kg_loop_limit(n->loop);
    kg_builder b = kg_builder_after(module, n->loop);
    kg_value *own =
        kg_build2_int(&b, KG_OP_UREM, kg_build2_int(&b, KG_OP_UDIV, n->role.index, n->role.divisor),
                      n->role.extent);
    kg_value *rounds = kg_build_loop(
        &b, NULL, kg_int(module, KG_I32, ((int64_t)limit->imm - 1) / n->role.extent + 1));
    b = kg_builder_inside(&b, rounds->regions[0]);
    kg_value *trip = kg_build_unwrapped(&b, KG_OP_ADD, own,
                                        kg_build_unwrapped(&b, KG_OP_MUL, kg_loop_trip(rounds),
                                                           kg_int(module, KG_I32, n->role.extent)));
    b = kg_build_when(&b, kg_build2_int(&b, KG_OP_SLT, trip, (int64_t)limit->imm));
    /* A reversed loop counts down, and so the thread gets the cell that it filled. */
    trip = kg_build_unwrapped(&b, KG_OP_SUB, kg_int(module, KG_I32, (int64_t)limit->imm - 1), trip);
    build_turned(t, n, &b, kg_build_resize(&b, limit->type, trip, true));
    for (size_t i = 0; i < n->adds.count; i++)
        kg_remove(n->adds.items[i]);
}

static bool is_candidate(const turn *n, const kg_value *inst)
{
    return kg_is_shadow_add(inst) && inst->buffer->space == KG_SHARED &&
           n->uses[inst->buffer->id] == KG_UPDATED;
}

static bool stops_turning(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP || kg_is_collective(inst) ||
           (kg_writes_memory(inst) && !kg_is_shadow_add(inst));
}

/* Turns the adds that have the same role as `first`, if they all can be. */
static bool turn_like(turner *t, kg_value *loop, const kg_value *first, const uint8_t *uses)
{
    turn n = {loop, uses, find_role(t->indices, kg_linear_of(t->indices, kg_arg(first, 0)), loop),
              .seen.module = t->module};
    if (!is_candidate(&n, first) || n.role.extent < FEWEST_THREADS ||
        4 * (int64_t)kg_loop_limit(loop)->imm < n.role.extent)
        return false;
    KG_FOR_EACH (add, loop->regions[0]) {
        role own = is_candidate(&n, add)
                       ? find_role(t->indices, kg_linear_of(t->indices, kg_arg(add, 0)), loop)
                       : (role){0};
        if (own.index != n.role.index || own.divisor != n.role.divisor ||
            own.extent != n.role.extent)
            continue;
        if (!can_turn(t, &n, kg_arg(add, 0)) || !can_turn(t, &n, kg_arg(add, 1)))
            return false;
        KG_PUSH(t->module->scratch, n.adds, add);
    }
    uint64_t bytes =
        (uint64_t)n.staged * kg_type_size(first->type) * kg_module_block_threads(t->module);
    if (n.repeated > MOST_REPEATED || t->staged_bytes + bytes > MOST_STAGED_BYTES)
        return false;
    apply_turn(t, &n);
    t->reads_for_others |= n.reads_written;
    return true;
}

static bool turn_loop(turner *t, kg_value *loop)
{
    const uint8_t *uses = kg_buffer_uses(t->module, loop->regions[0]);
    kg_builder before = kg_builder_before(t->module, loop),
               after = kg_builder_after(t->module, loop);
    t->stages = (kg_map){.module = t->module};
    t->reads_for_others = false;
    kg_values adds = {0};
    KG_FOR_EACH (inst, loop->regions[0])
        if (kg_is_shadow_add(inst))
            KG_PUSH(t->module->scratch, adds, inst);
    bool changed = false;
    for (size_t i = 0; i < adds.count; i++)
        changed |= adds.items[i]->parent && turn_like(t, loop, adds.items[i], uses);
    /* A thread needs no barrier around its own cells. Where a tile has them, these are pruned. */
    if (t->reads_for_others) {
        kg_build_barrier(&before);
        kg_build_barrier(&after);
    }
    return changed;
}

bool kg_turn_tiles(kg_function *function)
{
    const uint64_t longest_loop = 4096;
    kg_module *module = function->module;
    turner t = {module, kg_analyse_indices(function),
                .uses = kg_buffer_uses(module, function->body)};
    kg_values loops = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_LOOP && kg_loop_is_counted(inst) &&
            kg_is_const(kg_loop_limit(inst)) && kg_loop_limit(inst)->imm <= longest_loop &&
            kg_region_group(t.indices->uniformity, inst->parent) <= KG_BLOCK &&
            !kg_region_holds(inst->regions[0], stops_turning))
            KG_PUSH(module->scratch, loops, inst);

    bool changed = false;
    for (size_t i = 0; i < loops.count; i++)
        changed |= turn_loop(&t, loops.items[i]);
    return changed;
}
