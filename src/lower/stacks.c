/* Puts saved values in memory: the tape, a stack between a kernel's two sweeps, and the log, a
 * queue from the forward kernel to the backward one.
 *
 * Each thread has `capacity` words, and a spare one that takes whatever does not fit. The thread
 * goes on counting, so the host learns how much room a second try needs. On a GPU the threads'
 * words are interleaved, so that a warp's accesses coalesce.
 */
#include "analysis/effects.h"
#include "analysis/span.h"
#include "ir/shape.h"
#include "lower/workspace.h"

enum { WORD = 4, SHORTEST_SAVED_RUN = 8 };

typedef struct cursor {
    kg_module *module;
    kg_buffer *words;
    const kg_stack *stack;             /* NULL for a kept tape */
    kg_buffer *top;                    /* private: the words written, or read from a log */
    kg_value *room;                    /* the capacity, and any reserve */
    kg_value *thread;                  /* its place among all that have words */
    kg_value *first, *stride, *column; /* word i is at first + i * stride + column */
} cursor;

int64_t kg_stack_words(kg_type type)
{
    return kg_type_size(type) > WORD ? 2 : 1;
}

/* The most words that one run of `region` writes, or NULL. */
static const kg_quantity *bound_words(kg_map *spans, const kg_region *region, kg_op write,
                                      kg_stack *stack)
{
    kg_quantities *q = spans->module->quantities;
    const kg_quantity *none = kg_number(q, 0), *total = none;
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_SAVES_FIT)
            break; /* what a reverse sweep saves goes in its reserve */
        const kg_quantity *words =
            inst->op == write ? kg_number(q, kg_stack_words(kg_arg(inst, 0)->type)) : none;
        stack->saves_are_rare |=
            inst->op == KG_OP_SAVE && kg_enclosing_loop(region) && region->owner->op == KG_OP_IF;
        KG_FOR_EACH_REGION (inner, inst) {
            const kg_quantity *within = bound_words(spans, inner, write, stack);
            words = words && within ? kg_calculate(q, KG_LARGER, words, within) : NULL;
        }
        if (inst->op == KG_OP_LOOP && words != none) {
            const kg_quantity *trips = kg_most_trips(spans, inst);
            if (!stack->position.file || (!trips && total))
                stack->position = inst->position;
            stack->bound_is_tight &= kg_loop_is_counted(inst);
            words = words && trips ? kg_calculate(q, KG_PRODUCT, words, trips) : NULL;
        }
        total = total && words ? kg_calculate(q, KG_SUM, total, words) : NULL;
    }
    return total;
}

const kg_quantity *kg_most_saved_words(kg_module *module, const kg_region *region)
{
    kg_map spans = {.module = module};
    return bound_words(&spans, region, KG_OP_SAVE, &(kg_stack){0});
}

static kg_stack *create_stack(kg_plan *plan, const kg_function *function, kg_op write,
                              const char *name)
{
    kg_module *module = plan->module;
    kg_stack *stack = KG_NEW(module->arena, kg_stack);
    stack->words =
        kg_module_add_buffer(module, name, KG_GLOBAL, KG_ROLE_INTERNAL, KG_DTYPE_INT32, 0);
    stack->need = kg_module_add_buffer(module, kg_format(module->arena, "%s_need", name), KG_GLOBAL,
                                       KG_ROLE_INTERNAL, KG_DTYPE_INT64, 0);
    stack->capacity = kg_module_add_scalar(module, kg_format(module->arena, "%s_capacity", name),
                                           KG_DTYPE_INT64, -1);
    stack->must_fit = kg_module_add_scalar(module, kg_format(module->arena, "%s_must_fit", name),
                                           KG_DTYPE_BOOL, -1);
    stack->bound_is_tight = true;
    kg_map spans = {.module = module};
    stack->bound = bound_words(&spans, function->body, write, stack);
    if (!stack->position.file)
        stack->position = function->position;
    return stack;
}

/* No place passes 63 bits, and signed arithmetic prints without casts. */
static kg_value *build_place(kg_builder *b, kg_op op, kg_value *x, kg_value *y)
{
    return (x->type == KG_I64 ? kg_build_unwrapped : kg_build2)(b, op, x, y);
}

static kg_value *build_step(kg_builder *b, kg_value *place, int64_t words)
{
    return build_place(b, KG_OP_ADD, place, kg_int(b->module, place->type, words));
}

/* Each thread has `room` + 1 of the words. The top has the type of `room`. */
static cursor open_words(kg_builder b, kg_buffer *words, kg_value *room, bool by_slot,
                         const kg_target *target)
{
    kg_module *module = b.module;
    kg_type type = room->type;
    kg_value *block =
        by_slot ? kg_build_resize(&b, KG_I64, kg_leaf(module, KG_OP_SLOT, KG_I32, 0, NULL), false)
                : kg_build_block_rank(&b);
    kg_value *row = build_place(&b, KG_OP_MUL, block, kg_build_block_threads(&b, KG_I64));
    kg_value *rank = kg_build_thread_rank(&b);
    cursor c = {module, words, .room = room,
                .thread =
                    build_place(&b, KG_OP_ADD, row, kg_build_resize(&b, KG_I64, rank, false))};
    c.top =
        kg_module_add_buffer(module, kg_format(module->arena, "%s_top", words->name), KG_PRIVATE,
                             KG_ROLE_INTERNAL, kg_type_dtype(type), kg_type_size(type));
    kg_build_store(&b, c.top, kg_zero(module, KG_I64), kg_zero(module, type));

    bool interleaves = target->dialect != KG_DIALECT_C;
    kg_value *each = build_step(&b, kg_build_resize(&b, KG_I64, room, false), 1);
    c.first = build_place(&b, KG_OP_MUL, interleaves ? row : c.thread, each);
    c.first->name = kg_format(module->arena, "%s_start", words->name);
    c.column = interleaves ? kg_build_resize(&b, type, rank, false) : kg_zero(module, type);
    c.stride = interleaves ? kg_build_block_threads(&b, type) : kg_int(module, type, 1);
    return c;
}

static cursor open_stack(kg_function *function, const kg_stack *stack, bool by_slot,
                         const kg_target *target)
{
    kg_builder b = kg_builder_at_start(function->module, function->body);
    kg_value *room = stack->reserve ? build_place(&b, KG_OP_ADD, stack->capacity, stack->reserve)
                                    : stack->capacity;
    cursor c = open_words(b, stack->words, room, by_slot, target);
    c.stack = stack;
    return c;
}

static kg_value *load_top(const cursor *c, kg_builder *b)
{
    return kg_build_load(b, c->room->type, c->top, kg_zero(c->module, KG_I64));
}

/* Moves the top by `words`, and returns the lower of its two places. */
static kg_value *move_top(const cursor *c, kg_builder *b, int64_t words)
{
    kg_value *old = load_top(c, b), *moved = build_step(b, old, words);
    if (words > 0 && moved->type == KG_I32) /* it must not wrap around to a place that fits */
        moved = kg_build2_int(b, KG_OP_UMIN, moved, INT32_MAX);
    moved->name = c->top->name;
    kg_build_store(b, c->top, kg_zero(c->module, KG_I64), moved);
    return words > 0 ? old : moved;
}

static kg_value *word_offset(const cursor *c, kg_builder *b, kg_value *place, int64_t word,
                             bool may_overflow)
{
    place = build_step(b, place, word);
    if (may_overflow)
        place = kg_build2(b, place->type == KG_I64 ? KG_OP_SMIN : KG_OP_UMIN, place, c->room);
    kg_value *index =
        build_place(b, KG_OP_ADD, build_place(b, KG_OP_MUL, place, c->stride), c->column);
    return kg_build_offset(
        b, build_place(b, KG_OP_ADD, c->first, kg_build_resize(b, KG_I64, index, false)), WORD);
}

static kg_type bits_type(kg_type type)
{
    return type == KG_BOOL ? type : kg_integer_type(kg_type_size(type));
}

/* How many single words `first`, and the saves or restores right behind it, move. */
static int64_t count_run(const cursor *c, const kg_value *first)
{
    int64_t count = 0;
    for (const kg_value *edge = first; edge && edge->op == first->op; edge = edge->next, count++)
        if ((edge->op == KG_OP_SAVE ? kg_arg(edge, 0) : edge)->type != KG_F32 ||
            edge->flags & KG_RARE)
            break;
    return kg_is_const(c->stride) && c->room->type == KG_I64 ? count : 0;
}

/* A run, such as an array's elements, shares one address and one test for room. */
static void lower_run(const cursor *c, kg_value *edge, int64_t count)
{
    kg_builder b = kg_builder_before(c->module, edge);
    bool saves = edge->op == KG_OP_SAVE;
    kg_value *place = move_top(c, &b, saves ? count : -count);
    kg_value *start = word_offset(c, &b, place, 0, false);
    if (saves)
        b = kg_build_when(&b, kg_build2(&b, KG_OP_ULE, load_top(c, &b), c->room));
    kg_value *first = edge;
    for (int64_t i = 0; i < count; i++, edge = edge->next) {
        int64_t distance = (saves ? i : count - 1 - i) * (int64_t)c->stride->imm * WORD;
        kg_value *offset = kg_build2_int(&b, KG_OP_ADD, start, distance);
        if (saves) {
            kg_build_store(&b, c->words, offset,
                           kg_build_convert(&b, KG_OP_BITCAST, KG_I32, kg_arg(edge, 0)));
            continue;
        }
        kg_value *bits = kg_build_load(&b, KG_I32, c->words, offset);
        bits->flags = edge->flags;
        kg_replace(edge, kg_build_convert(&b, KG_OP_BITCAST, KG_F32, bits));
    }
    for (kg_value *next; first != edge; first = next) {
        next = first->next;
        kg_remove(first);
    }
}

static void lower_runs(const cursor *c, kg_function *function)
{
    kg_values edges = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_SAVE || inst->op == KG_OP_RESTORE)
            KG_PUSH(c->module->scratch, edges, inst);
    for (size_t i = 0; i < edges.count; i++) {
        int64_t count = edges.items[i]->parent ? count_run(c, edges.items[i]) : 0;
        if (count >= (edges.items[i]->op == KG_OP_SAVE ? SHORTEST_SAVED_RUN : 2))
            lower_run(c, edges.items[i], count);
    }
}

static void lower_write(const cursor *c, kg_value *write)
{
    kg_builder b = kg_builder_before(c->module, write);
    kg_type type = kg_arg(write, 0)->type;
    kg_value *bits = kg_build_convert(&b, KG_OP_BITCAST, bits_type(type), kg_arg(write, 0));
    kg_value *place = move_top(c, &b, kg_stack_words(type));
    for (int64_t word = 0; word < kg_stack_words(type); word++) {
        kg_value *part = word ? kg_build2_int(&b, KG_OP_LSHR, bits, 32) : bits;
        kg_build_store(&b, c->words, word_offset(c, &b, place, word, true),
                       kg_build_resize(&b, KG_I32, part, false))
            ->flags = write->flags & KG_RARE;
    }
    kg_remove(write);
}

static void lower_read(const cursor *c, kg_value *read)
{
    kg_builder b = kg_builder_before(c->module, read);
    int64_t words = kg_stack_words(read->type);
    bool is_log = read->op == KG_OP_LOG_READ;
    kg_value *place = move_top(c, &b, is_log ? words : -words), *bits = NULL;
    for (int64_t word = 0; word < words; word++) {
        kg_value *part =
            kg_build_load(&b, KG_I32, c->words, word_offset(c, &b, place, word, is_log));
        part->flags = read->flags & ~(unsigned)KG_LOGGED;
        part = kg_build_resize(&b, bits_type(read->type), part, false);
        bits = word ? kg_build2(&b, KG_OP_OR, bits, kg_build2_int(&b, KG_OP_SHL, part, 32)) : part;
    }
    kg_replace(read, kg_build_convert(&b, KG_OP_BITCAST, read->type, bits));
    kg_remove(read);
}

/* Tells the host if the thread has overflowed, and returns whether it has. */
static kg_value *report_overflow(const cursor *c, kg_builder *b)
{
    b->position = c->stack->position;
    kg_value *top = load_top(c, b), *overflows = kg_build2(b, KG_OP_SLT, c->stack->capacity, top);
    kg_builder inside = kg_build_when(b, overflows);
    kg_build_fault(
        &inside, c->stack->must_fit,
        "must save {0} words for this loop, but a captured launch cannot grow its room of "
        "{1}; run it once outside the capture, on data with loops as long",
        top, c->stack->capacity);
    inside = kg_build_when(&inside, kg_build_not(&inside, c->stack->must_fit));
    kg_build_atomic(&inside, KG_COMBINE_UMAX, c->stack->need, kg_zero(c->module, KG_I64), top);
    return overflows;
}

static void lower_saves_fit(const cursor *c, kg_value *fits, const kg_function *function)
{
    kg_builder b = kg_builder_before(c->module, fits);
    kg_value *overflows = report_overflow(c, &b);
    if (kg_region_holds(function->body, kg_is_collective))
        overflows = kg_build2_int(&b, KG_OP_NE,
                                  kg_build(&b, KG_OP_BARRIER_COUNT, KG_I32, 1, &overflows), 0);
    kg_replace(fits, kg_build_not(&b, overflows));
    kg_remove(fits);
}

static void lower_edges(kg_function *function, const cursor *c, kg_op write, kg_op read)
{
    if (write == KG_OP_SAVE)
        lower_runs(c, function);
    KG_WALK (inst, function->body) {
        if (inst->op == write)
            lower_write(c, inst);
        else if (inst->op == read)
            lower_read(c, inst);
        else if (inst->op == KG_OP_SAVES_FIT && write == KG_OP_SAVE)
            lower_saves_fit(c, inst, function);
    }
    kg_resolve_region(function->body);
}

static kg_value *find_op(const kg_function *function, kg_op op)
{
    KG_WALK (inst, function->body)
        if (inst->op == op)
            return inst;
    return NULL;
}

/* A thread that overflows keeps writing its last word, and the whole of its tape is ignored.
 * A rare save counts as an overflow. */
static void lower_kept_tape(const kg_step *step, const kg_target *target)
{
    kg_function *function = step->function;
    kg_module *module = function->module;
    const kg_kept_tape *tape = step->kept_tape;
    kg_builder b = kg_builder_at_start(module, function->body);
    cursor c =
        open_words(b, tape->words, kg_build2_int(&b, KG_OP_SUB, tape->capacity, 1), false, target);
    kg_value *cell = kg_build_offset(&b, c.thread, WORD);
    if (step->replays) {
        kg_build_store(&b, c.top, kg_zero(module, KG_I64),
                       kg_build_load(&b, KG_I32, tape->tops, cell));
    } else {
        b = kg_builder_at_end(module, function->body);
        kg_build_store(&b, tape->tops, cell, load_top(&c, &b));
        b = kg_build_when(&b, kg_build2(&b, KG_OP_ULT, tape->capacity, load_top(&c, &b)));
        kg_build_store(&b, tape->overflowed, kg_zero(module, KG_I64), kg_int(module, KG_I32, 1));
    }
    KG_WALK (save, function->body) {
        if (save->op != KG_OP_SAVE || !kg_is_rare(save))
            continue;
        b = kg_builder_before(module, save);
        kg_build_store(&b, c.top, kg_zero(module, KG_I64), kg_int(module, KG_I32, INT32_MAX));
        kg_remove(save);
    }
    lower_edges(function, &c, KG_OP_SAVE, KG_OP_RESTORE);
}

bool kg_lower_stacks(kg_plan *plan, kg_step *step, const kg_target *target)
{
    kg_function *function = step->function;
    if (step->kept_tape) {
        lower_kept_tape(step, target);
        return true;
    }
    if (find_op(function, KG_OP_LOG_WRITE)) {
        step->log = create_stack(plan, function, KG_OP_LOG_WRITE, "log");
        cursor c = open_stack(function, step->log, false, target);
        lower_edges(function, &c, KG_OP_LOG_WRITE, KG_OP_LOG_READ);
        kg_builder end = kg_builder_at_end(plan->module, function->body);
        report_overflow(&c, &end);
    }
    bool reads_log = step->replays && step->replays->log;
    if (reads_log) {
        cursor c = open_stack(function, step->replays->log, false, target);
        lower_edges(function, &c, KG_OP_LOG_WRITE, KG_OP_LOG_READ);
    }
    if (find_op(function, KG_OP_SAVES_FIT)) {
        step->tape = create_stack(plan, function, KG_OP_SAVE, "tape");
        if (step->checkpoints)
            step->tape->reserve =
                kg_module_add_scalar(plan->module, "tape_reserve", KG_DTYPE_INT64, -1);
        cursor c = open_stack(function, step->tape, true, target);
        lower_edges(function, &c, KG_OP_SAVE, KG_OP_RESTORE);
    }
    return step->log || reads_log || step->tape;
}
