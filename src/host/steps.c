/* Prints the steps of one phase of a plan, as runtime/execute.c runs them. */
#include "host/version.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

typedef struct phase_writer {
    kg_version_writer *v;
    kg_writer *w;
    kg_phase phase;
    kg_strings borrowed; /* what is freed at the end */
    kg_strings unsure;   /* the stacks that may overflow */
} phase_writer;

/* ---- Workspace ---- */

static bool is_kept(const phase_writer *p)
{
    return p->w->request->is_reverse && p->phase == KG_FORWARD;
}

static const char *add_kept_field(const phase_writer *p, const char *type, const char *wish)
{
    const char *name = kg_names_claim(&p->w->names, wish);
    kg_add_string(p->w, &p->w->kept_fields, "%s%s", type, name);
    return kg_format(p->w->arena, "launch->kept.%s", name);
}

/* A shadow or a copy often has the name of one of the caller's arrays. */
static const char *workspace_name(const phase_writer *p, const kg_buffer *buffer)
{
    bool is_taken = kg_names_holds(&p->w->names, buffer->name);
    return kg_format(p->w->arena, "%s%s", buffer->name, is_taken ? "_copy" : "");
}

static void allocate(phase_writer *p, const kg_allocation *allocation)
{
    kg_writer *w = p->w;
    const char *wish = workspace_name(p, allocation->buffer);
    const char *name = is_kept(p) ? add_kept_field(p, "void *", wish) : kg_claim_local(p->v, wish);
    kg_write_line(w, "%s%s = kg_allocate(call, %s);", is_kept(p) ? "" : "void *", name,
                  kg_spell_bytes(p->v, allocation->buffer));
    KG_PUSH(w->arena, *(is_kept(p) ? &w->kept_memory : &p->borrowed), name);
    p->v->buffers[allocation->buffer->id] = name;
}

static void allocate_all(phase_writer *p)
{
    const kg_plan *plan = p->v->plan;
    for (size_t i = 0; i < plan->allocations.count; i++) {
        kg_provider provider = plan->allocations.items[i].provider;
        if (provider == KG_KEPT ? p->phase == KG_FORWARD : provider == KG_TEMPORARY && !is_kept(p))
            allocate(p, &plan->allocations.items[i]);
    }
}

/* ---- Stacks ---- */

static bool may_overflow(const phase_writer *p, const kg_stack *stack)
{
    if (!stack->bound)
        return true;
    kg_interval bound = kg_quantity_range(p->v->conditions, stack->bound);
    return bound.low < 0 || bound.high > KG_SMALL_BOUND;
}

static const char *spell_block(const phase_writer *p, const kg_function *function)
{
    const uint32_t *block = kg_function_block(function);
    if (memcmp(block, function->module->block, sizeof function->module->block) == 0)
        return "launch->block_dim";
    return kg_format(p->w->arena, p->w->is_cuda ? "dim3(%u, %u, %u)" : "(dim3){%u, %u, %u}",
                     block[0], block[1], block[2]);
}

static const char *stack_name(const phase_writer *p, const kg_stack *stack)
{
    const char *words = p->v->buffers[stack->words->id];
    return kg_copy_string(p->w->arena, words, strlen(words) - strlen(".words"));
}

static void bind_stack(const phase_writer *p, const kg_stack *stack, const char *name)
{
    kg_arena *arena = p->w->arena;
    p->v->buffers[stack->words->id] = kg_format(arena, "%s.words", name);
    p->v->buffers[stack->need->id] = kg_format(arena, "%s.need", name);
    p->v->scalars[stack->capacity->imm] = kg_format(arena, "%s.capacity", name);
    p->v->scalars[stack->must_fit->imm] = kg_format(arena, "%s.must_fit", name);
    if (stack->reserve)
        p->v->scalars[stack->reserve->imm] = kg_format(arena, "%s.reserve", name);
}

static void declare_stack(phase_writer *p, const kg_stack *stack, const char *wish,
                          bool starts_empty)
{
    kg_writer *w = p->w;
    const char *memory = kg_claim_local(p->v, kg_format(w->arena, "%s_last_enough", wish));
    const char *name =
        is_kept(p) ? add_kept_field(p, "kg_stack ", wish) : kg_claim_local(p->v, wish);
    kg_write_line(w, "static long long %s = %s;", memory, starts_empty ? "0" : "KG_FIRST_CAPACITY");
    kg_strings arguments = {0};
    kg_add_string(w, &arguments, "call, launch->block_dim");
    kg_add_string(w, &arguments, "%s",
                  stack->bound ? kg_spell_quantity(p->v->conditions, stack->bound) : "-1");
    kg_add_string(w, &arguments,
                  !stack->bound || !stack->bound_is_tight ? "false"
                  : stack->saves_are_rare                 ? "kg_is_capturing(call)"
                                                          : "true");
    kg_add_string(w, &arguments, "&%s", memory);
    kg_write_list(w,
                  kg_format(w->arena, "%s%s = kg_new_stack(", is_kept(p) ? "" : "kg_stack ", name),
                  arguments, ",", ");");
    bind_stack(p, stack, name);
    KG_PUSH(w->arena, *(is_kept(p) ? &w->kept_memory : &p->borrowed),
            p->v->buffers[stack->words->id]);
    if (may_overflow(p, stack))
        kg_add_string(w, &p->unsure, "!%s.must_fit", name);
}

static void declare_stacks(phase_writer *p, const kg_step *step)
{
    if (step->log)
        declare_stack(p, step->log, "log", false);
    if (step->tape)
        declare_stack(p, step->tape, step->checkpoints ? "short_tape" : "tape", step->is_fallback);
    if (step->with_checkpoints)
        declare_stacks(p, step->with_checkpoints);
}

/* ---- Launches ---- */

static bool takes_faults(const kg_plan *plan, const kg_step *step)
{
    for (size_t i = 0; plan->faults && i < step->inputs.count; i++)
        if (step->inputs.items[i]->buffer == plan->faults)
            return true;
    return false;
}

static const char *spell_input(const phase_writer *p, const kg_value *input)
{
    const kg_version_writer *v = p->v;
    if (input->op == KG_OP_BUFFER_SIZE)
        return kg_spell_bytes(v, input->buffer);
    if (input->op == KG_OP_ADDRESS && input->buffer == v->plan->faults)
        return p->w->is_cuda ? "kg_find_fault(call)" : p->w->is_portable ? "fault" : "&fault";
    const char *text =
        input->op == KG_OP_ADDRESS ? v->buffers[input->buffer->id] : v->scalars[input->imm];
    for (size_t i = 0; !text && input->op == KG_OP_SCALAR && i < v->plan->scalars.count; i++)
        if (v->plan->scalars.items[i].leaf->imm == input->imm)
            text = kg_spell_quantity(v->conditions, v->plan->scalars.items[i].value);
    assert(text && "the host does not know how to provide this input");
    return text;
}

/* Unless in CUDA, each number is the low bytes of a word. */
static const char *spell_argument(const phase_writer *p, const kg_value *input)
{
    const char *text = spell_input(p, input);
    if (p->w->is_cuda)
        return text;
    if (input->op == KG_OP_ADDRESS)
        return kg_format(p->w->arena, p->w->is_portable ? "{%s, 0, 0}" : "(uintptr_t)%s", text);
    if (kg_type_is_wide_float(input->type))
        text = kg_format(p->w->arena, "kg_%s_bits(%s)", input->type == KG_F32 ? "float" : "double",
                         text);
    return p->w->is_portable
               ? kg_format(p->w->arena, "{NULL, %u, %s}", kg_type_size(input->type), text)
               : text;
}

static const char *spell_grid(const phase_writer *p, const kg_step *step)
{
    kg_writer *w = p->w;
    if (!step->grid[0])
        return "launch->grid_dim";
    kg_strings sizes = {0};
    for (int axis = 0; axis < 3; axis++)
        kg_add_string(w, &sizes, "%s", kg_spell_quantity(p->v->conditions, step->grid[axis]));
    const char *name = kg_claim_local(p->v, "own_grid");
    kg_write_list(w, kg_format(w->arena, "const dim3 %s%s", name, w->is_cuda ? "(" : " = {"), sizes,
                  ",", w->is_cuda ? ");" : "};");
    return name;
}

static const char *spell_resident(const phase_writer *p, const kg_step *step)
{
    const kg_function *function = step->function;
    if (p->w->is_portable)
        return kg_format(p->w->arena, "kg_count_resident(%s)", spell_block(p, function));
    if (!p->w->is_cuda)
        return "kg_count_workers()";
    return kg_format(p->w->arena, "kg_count_resident(call, %s, %s, %" PRIu64 ")", function->name,
                     spell_block(p, function), function->dynamic_bytes);
}

/* Provides what each running block needs, and returns how many may run at once. */
static const char *open_slots(const phase_writer *p, const kg_step *step, const char *grid)
{
    kg_writer *w = p->w;
    kg_strings bytes = {0}, arguments = {0};
    if (step->tape)
        kg_add_string(w, &bytes, "kg_stack_bytes(&%s)", stack_name(p, step->tape));
    for (size_t i = 0; i < step->slot_buffers.count; i++)
        kg_add_string(w, &bytes, "%" PRIu64, step->slot_buffers.items[i]->size);
    kg_add_string(w, &arguments, "call, %s", grid);
    kg_add_string(w, &arguments, "%s", spell_resident(p, step));
    kg_add_string(w, &arguments, "%d",
                  step->loops_over_blocks && !step->fills_chip_once && !step->is_fallback
                      ? KG_MOST_WAVES
                      : 1);
    kg_add_string(w, &arguments, "%s", bytes.count ? kg_join_strings(w, bytes, " + ", " + ") : "0");
    const char *slots = kg_claim_local(p->v, "slots");
    kg_write_list(w, kg_format(w->arena, "long long %s = kg_count_slots(", slots), arguments, ",",
                  ");");
    if (step->tape)
        kg_write_line(w, "kg_open_stack(call, &%s, %s);", stack_name(p, step->tape), slots);
    for (size_t i = 0; i < step->slot_buffers.count; i++) {
        const kg_buffer *buffer = step->slot_buffers.items[i];
        p->v->buffers[buffer->id] = kg_claim_local(p->v, buffer->name);
        kg_write_line(w, "void *%s = kg_allocate(call, %s * %" PRIu64 ");",
                      p->v->buffers[buffer->id], slots, buffer->size);
    }
    return slots;
}

static void write_portable_dispatch(const phase_writer *p, const kg_step *step, const char *grid,
                                    const char *slots)
{
    kg_writer *w = p->w;
    kg_strings list = {0};
    size_t count = step->inputs.count;
    kg_add_string(w, &list, "call, \"%s\"", step->function->name);
    if (step->loops_over_blocks)
        grid = kg_format(w->arena, "(dim3){%s, 1, 1}", slots);
    kg_add_string(w, &list, "%s, %s, %zu%s", grid, spell_block(p, step->function), count,
                  count ? "" : ", NULL");
    for (size_t i = 0; i < count; i++)
        kg_add_string(w, &list, "%s%s%s", i > 0 ? "" : "(kg_argument[]){",
                      spell_argument(p, step->inputs.items[i]), i + 1 < count ? "" : "}");
    kg_write_list(w, "kg_launch(", list, ",", ");");
    if (takes_faults(p->v->plan, step))
        kg_write_line(w, "kg_collect_fault(call, fault);");
}

static void write_dispatch(const phase_writer *p, const kg_step *step, const char *grid,
                           const char *slots)
{
    kg_writer *w = p->w;
    kg_strings list = {0};
    kg_add_string(w, &list, "call, %s", step->function->name);
    if (step->loops_over_blocks)
        grid = kg_format(w->arena, "dim3(%s)", slots);
    kg_add_string(w, &list, "%s, %s", grid, spell_block(p, step->function));
    if (!w->is_cuda)
        kg_add_string(w, &list, "%s", slots ? slots : spell_resident(p, step));
    kg_add_string(w, &list, "%" PRIu64, step->function->dynamic_bytes);
    size_t count = step->inputs.count;
    for (size_t i = 0; i < count; i++)
        kg_add_string(w, &list, "%s%s%s", w->is_cuda || i > 0 ? "" : "(uint64_t[]){",
                      spell_argument(p, step->inputs.items[i]),
                      w->is_cuda || i + 1 < count ? "" : "}");
    if (!w->is_cuda && count == 0)
        kg_add_string(w, &list, "NULL");
    kg_write_list(w, "kg_launch(", list, ",", ");");
    if (!w->is_cuda && takes_faults(p->v->plan, step))
        kg_write_line(w, "kg_report_fault(call, &fault);");
}

static void write_launch_on(const phase_writer *p, const kg_step *step, const char *grid)
{
    if (step->log)
        kg_write_line(p->w, "kg_open_stack(call, &%s, kg_volume(%s));", stack_name(p, step->log),
                      grid);
    bool has_slots = step->tape || step->loops_over_blocks || step->slot_buffers.count;
    const char *slots = has_slots ? open_slots(p, step, grid) : NULL;
    (p->w->is_portable ? write_portable_dispatch : write_dispatch)(p, step, grid, slots);
    for (size_t i = 0; i < step->slot_buffers.count; i++)
        kg_write_line(p->w, "kg_free(call, %s);", p->v->buffers[step->slot_buffers.items[i]->id]);
    const kg_stack *stack = step->tape ? step->tape : step->log;
    if (stack && may_overflow(p, stack))
        kg_write_line(p->w, "kg_check_stack(call, &%s);", stack_name(p, stack));
}

static void write_depth(const phase_writer *p, const kg_step *step, const char *grid,
                        const char *depth)
{
    kg_writer *w = p->w;
    const kg_step *lean = step->with_checkpoints;
    const kg_stack *tape = step->tape;
    if (lean->checkpoints->is_forced) {
        kg_write_line(w, "long long %s = %d;", depth, KG_FORCED_DEPTH);
        return;
    }
    bool is_known = tape->bound && tape->bound_is_tight && !tape->saves_are_rare;
    kg_strings list = {0};
    kg_add_string(w, &list, "&%s", stack_name(p, tape));
    kg_add_string(w, &list, "%s",
                  is_known ? kg_spell_quantity(p->v->conditions, tape->bound) : "0");
    kg_add_string(w, &list, "&%s", stack_name(p, lean->tape));
    kg_add_string(w, &list, "%s", kg_spell_quantity(p->v->conditions, lean->checkpoints->unit));
    kg_add_string(w, &list, "kg_min(kg_volume(%s)", grid);
    kg_add_string(w, &list, "%s)", spell_resident(p, step));
    kg_write_list(w, kg_format(w->arena, "long long %s = kg_choose_depth(", depth), list, ",",
                  ");");
}

static void write_launch(const phase_writer *p, const kg_step *step)
{
    kg_writer *w = p->w;
    const char *grid = spell_grid(p, step);
    const kg_step *lean = step->with_checkpoints;
    if (!lean) {
        write_launch_on(p, step, grid);
        return;
    }
    const char *depth = p->v->scalars[lean->checkpoints->depth->imm] =
        kg_claim_local(p->v, "depth");
    write_depth(p, step, grid, depth);
    kg_write_line(w, "if (%s == 0) {", depth);
    w->depth++;
    write_launch_on(p, step, grid);
    w->depth--;
    kg_write_line(w, "} else {");
    w->depth++;
    kg_write_line(w, "%s = kg_times(%s, %s);", p->v->scalars[lean->tape->reserve->imm], depth,
                  kg_spell_quantity(p->v->conditions, lean->checkpoints->unit));
    write_launch_on(p, lean, spell_grid(p, lean));
    w->depth--;
    kg_write_line(w, "}");
}

/* ---- Steps ---- */

static void write_upload(const phase_writer *p, const kg_buffer *buffer)
{
    kg_writer *w = p->w;
    const char *name = kg_claim_local(p->v, kg_format(w->arena, "initial_%s", buffer->name));
    kg_strings bytes = {0};
    for (uint64_t i = 0; i < buffer->size; i++)
        kg_add_string(w, &bytes, "%u", buffer->initial[i]);
    kg_write_list(w, kg_format(w->arena, "static const unsigned char %s[] = {", name), bytes, ",",
                  "};");
    kg_write_line(w, "kg_%s(call, %s, %s, sizeof %s);", w->is_portable ? "write" : "copy",
                  p->v->buffers[buffer->id], name, name);
}

static void write_step(const phase_writer *p, const kg_step *step)
{
    const char *const *names = p->v->buffers;
    switch (step->kind) {
    case KG_STEP_LAUNCH: write_launch(p, step); break;
    case KG_STEP_UPLOAD: write_upload(p, step->to); break;
    case KG_STEP_ZERO:
        kg_write_line(p->w, "kg_zero(call, %s, %s);", names[step->to->id],
                      kg_spell_bytes(p->v, step->to));
        break;
    case KG_STEP_COPY:
        if (names[step->to->id] != names[step->from->id])
            kg_write_line(p->w, "kg_copy(call, %s, %s, %s);", names[step->to->id],
                          names[step->from->id], kg_spell_bytes(p->v, step->to));
        break;
    }
}

static void write_backups(phase_writer *p)
{
    const kg_plan *plan = p->v->plan;
    for (size_t i = 0; i < plan->backups.count; i++) {
        const kg_buffer *backup = plan->backups.items[i];
        const char *name = p->v->buffers[backup->id] =
            kg_claim_local(p->v, kg_format(p->w->arena, "%s_backup", backup->name));
        kg_write_line(p->w, "void *%s = kg_back_up(call, %s, %s, %s);", name,
                      kg_join_strings(p->w, p->unsure, " || ", " || "),
                      p->v->buffers[backup->origin->id], kg_spell_bytes(p->v, backup->origin));
        KG_PUSH(p->w->arena, p->borrowed, name);
    }
}

/* A backward phase can simply run again. A forward phase first gets back what it wrote. */
static void close_repetition(const phase_writer *p)
{
    const kg_plan *plan = p->v->plan;
    if (p->phase == KG_FORWARD)
        kg_write_line(p->w, "if (!kg_must_repeat(call))\n            break;");
    for (size_t i = 0; p->phase == KG_FORWARD && i < plan->backups.count; i++) {
        const kg_buffer *backup = plan->backups.items[i];
        kg_write_line(p->w, "kg_copy(call, %s, %s, %s);", p->v->buffers[backup->origin->id],
                      p->v->buffers[backup->id], kg_spell_bytes(p->v, backup->origin));
    }
    p->w->depth--;
    kg_write_line(p->w, p->phase == KG_FORWARD ? "}" : "} while (kg_must_repeat(call));");
}

static bool can_fault(const kg_version_writer *v, kg_phase phase)
{
    for (size_t i = 0; i < v->plan->steps[phase].count; i++)
        if (takes_faults(v->plan, v->plan->steps[phase].items[i]))
            return true;
    return false;
}

void kg_write_steps(kg_version_writer *v, kg_phase phase)
{
    phase_writer p = {v, v->w, .phase = phase};
    kg_step *const *steps = v->plan->steps[phase].items;
    size_t count = v->plan->steps[phase].count;
    if (v->w->is_portable && can_fault(v, phase)) {
        kg_write_line(v->w, "void *fault = kg_new_fault_record(call);");
        KG_PUSH(v->w->arena, p.borrowed, "fault");
    } else if (!v->w->is_cuda && can_fault(v, phase)) {
        kg_write_line(v->w, "kg_fault_record fault = {0};");
    }
    allocate_all(&p);
    for (size_t i = 0; i < count; i++)
        declare_stacks(&p, steps[i]);
    if (p.unsure.count) {
        if (phase == KG_FORWARD)
            write_backups(&p);
        kg_write_line(v->w, phase == KG_FORWARD ? "for (;;) {" : "do {");
        v->w->depth++;
    }
    for (size_t i = 0; i < count; i++)
        write_step(&p, steps[i]);
    if (p.unsure.count)
        close_repetition(&p);
    for (size_t i = 0; i < p.borrowed.count; i++)
        kg_write_line(v->w, "kg_free(call, %s);", p.borrowed.items[i]);
}
