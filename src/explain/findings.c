/* Reads off a launch's IR what the backward pass does for each line of the user's source. */
#include "ad/accumulate.h"
#include "explain/explain.h"

#include <stdlib.h>
#include <string.h>

#define DERIVATIVE_PREFIX "d_"

static int compare_names(const void *x, const void *y)
{
    return strcmp(*(const char *const *)x, *(const char *const *)y);
}

static void add_names(kg_findings *f, kg_value *const *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i]->name)
            KG_PUSH(f->plan->module->arena, f->names, values[i]->name);
}

static void collect_names(kg_findings *f, const kg_function *kernel)
{
    KG_WALK (inst, kernel->body) {
        add_names(f, &inst, 1);
        add_names(f, inst->results.items, inst->results.count);
        KG_FOR_EACH_REGION (inner, inst)
            add_names(f, inner->params.items, inner->params.count);
    }
    const kg_module *module = kernel->module;
    for (size_t i = 0; i < module->buffers.count; i++) /* an array may turn into values */
        if (module->buffers.items[i]->space != KG_GLOBAL)
            KG_PUSH(module->arena, f->names, module->buffers.items[i]->name);
    if (f->names.count)
        qsort((void *)f->names.items, f->names.count, sizeof *f->names.items, compare_names);
}

static bool has_users_name(const kg_findings *f, const kg_value *value)
{
    return value->name && f->names.count &&
           bsearch((const void *)&value->name, (const void *)f->names.items, f->names.count,
                   sizeof *f->names.items, compare_names);
}

kg_findings *kg_findings_create(const kg_plan *plan)
{
    kg_module *module = plan->module;
    kg_findings *findings = KG_NEW(module->arena, kg_findings);
    findings->plan = plan;
    findings->buffer_count = module->buffers.count;
    findings->is_written = KG_NEW_ARRAY(module->arena, bool, module->buffers.count);
    collect_names(findings, module->functions.items[0]);
    return findings;
}

static const char *quoted(kg_arena *arena, const char *name)
{
    return kg_format(arena, "`%s`", name);
}

/* The user's name for what a buffer stands for. Only a scalar's gradient has no origin. */
static const char *user_name(kg_arena *arena, const kg_buffer *buffer)
{
    while (buffer->origin)
        buffer = buffer->origin;
    bool is_gradient = buffer->role == KG_ROLE_SHADOW;
    return quoted(arena, buffer->name + (is_gradient ? strlen(DERIVATIVE_PREFIX) : 0));
}

static bool is_seed(const kg_plan *plan, const kg_buffer *buffer)
{
    return buffer->origin && buffer->origin->parameter >= 0 &&
           plan->given[buffer->origin->parameter] == buffer;
}

const char *kg_describe_buffer(kg_arena *arena, const kg_plan *plan, const kg_buffer *buffer)
{
    const char *kind = buffer->role == KG_ROLE_USER       ? ""
                       : buffer->role == KG_ROLE_INTERNAL ? "the workspace for "
                       : is_seed(plan, buffer)            ? "the seed of "
                                                          : "the gradient of ";
    return kg_format(arena, "%s%s", kind, user_name(arena, buffer));
}

static void note(kg_findings *f, kg_position position, kg_finding_kind kind, const char *subject)
{
    if (position.file)
        KG_PUSH(f->plan->module->arena, f->all, (kg_finding){position, kind, subject});
}

static void note_access(kg_findings *f, const kg_value *access, kg_finding_kind kind)
{
    note(f, access->position, kind, user_name(f->plan->module->arena, access->buffer));
}

/* ---- What is kept, read again or recomputed ---- */

/* The value that has been handed out of the branches around it as `value`. */
static const kg_value *exported(const kg_value *value)
{
    while (value->op == KG_OP_RESULT && value->owner->op == KG_OP_IF) {
        const kg_value *first = value->owner->regions[0]->yields.items[value->imm];
        const kg_value *second = value->owner->regions[1]->yields.items[value->imm];
        if ((first->op == KG_OP_UNDEF) == (second->op == KG_OP_UNDEF))
            break;
        value = first->op == KG_OP_UNDEF ? second : first;
    }
    return value;
}

static const char *describe_value(const kg_findings *f, const kg_value *value)
{
    kg_arena *arena = f->plan->module->arena;
    if (has_users_name(f, value))
        return quoted(arena, value->name);
    if (kg_reads_memory(value))
        return kg_format(arena, "an element of %s", user_name(arena, value->buffer));
    if (value->op == KG_OP_RESULT && value->owner->op == KG_OP_LOOP && value->imm == 0)
        return "the number of inner trips";
    return value->type == KG_BOOL ? "a condition" : "a temporary";
}

static void note_save(kg_findings *f, const kg_value *save)
{
    const kg_value *value = exported(kg_arg(save, 0));
    kg_position position = value->owner ? value->owner->position : value->position;
    bool is_in_branch = save->parent->owner && save->parent->owner->op == KG_OP_IF;
    note(f, position.file ? position : save->position,
         is_in_branch ? KG_FINDING_SAVED_SOMETIMES : KG_FINDING_SAVED, describe_value(f, value));
}

static bool is_copied_first(const kg_plan *plan, const kg_buffer *buffer)
{
    kg_step *const *steps = plan->steps[KG_FORWARD].items;
    bool is_copied = false;
    for (size_t i = 0; i < plan->steps[KG_FORWARD].count; i++) {
        if (is_copied && steps[i]->kind == KG_STEP_LAUNCH)
            return true;
        is_copied |= steps[i]->kind == KG_STEP_COPY && steps[i]->from == buffer;
    }
    return false;
}

/* A seed that is copied into the caller's gradient costs no workspace, and does not count. */
static bool is_seed_copied(const kg_plan *plan, const kg_buffer *buffer)
{
    for (size_t i = 0; i < plan->steps[KG_BACKWARD].count; i++) {
        const kg_step *step = plan->steps[KG_BACKWARD].items[i];
        if (step->kind == KG_STEP_COPY && step->from->origin == buffer && is_seed(plan, step->from))
            return !plan->wanted[buffer->parameter];
    }
    return false;
}

static void note_first_write(kg_findings *f, const kg_value *write)
{
    f->is_written[write->buffer->id] = true;
    if (is_copied_first(f->plan, write->buffer))
        note_access(f, write, KG_FINDING_IN_PLACE);
    if (is_seed_copied(f->plan, write->buffer))
        note_access(f, write, KG_FINDING_SEED_COPIED);
}

static void note_forward(kg_findings *f, kg_value *inst)
{
    if (kg_writes_memory(inst) && inst->buffer->id < f->buffer_count) {
        if (!f->is_written[inst->buffer->id])
            note_first_write(f, inst);
    } else if (kg_class(inst) == KG_CLASS_MATH && inst->op != KG_OP_FABS) { /* guards have one */
        KG_PUSH(f->plan->module->arena, f->calls, inst);
    } else if (inst->op == KG_OP_LOG_WRITE) {
        const kg_value *access = kg_arg(inst, 0);
        kg_arena *arena = f->plan->module->arena;
        note(f, inst->position, KG_FINDING_LOGGED,
             kg_reads_memory(access) ? user_name(arena, access->buffer) : "memory");
        if (access->op == KG_OP_LOAD)
            note_access(f, access, KG_FINDING_LOADS_LOGGED);
    }
}

static void note_global_load(kg_findings *f, const kg_value *load)
{
    const kg_buffer *buffer = load->buffer;
    if (buffer->role == KG_ROLE_USER)
        note_access(f, load,
                    f->is_written[buffer->id] ? KG_FINDING_READ_OUTPUT : KG_FINDING_READ_AGAIN);
    else if (buffer->role == KG_ROLE_INTERNAL && buffer->origin)
        note_access(f, load, KG_FINDING_READ_COPY);
    else if (buffer->role == KG_ROLE_INTERNAL)
        note(f, load->position, KG_FINDING_SUMMARY,
             has_users_name(f, load) ? quoted(f->plan->module->arena, load->name) : "a result");
    else if (is_seed(f->plan, buffer))
        note_access(f, load, KG_FINDING_SEED_IN_PLACE);
}

static bool is_recomputed_variable(const kg_findings *f, const kg_value *inst)
{
    bool computes =
        kg_op_is_pure(inst->op) || inst->op == KG_OP_WARP_REDUCE || inst->op == KG_OP_BLOCK_REDUCE;
    return computes && kg_type_is_float(inst->type) && has_users_name(f, inst);
}

/* Unlike the cosine that is the slope of the user's sine. */
static bool is_recomputed_call(const kg_findings *f, const kg_value *inst)
{
    for (size_t i = 0; kg_class(inst) == KG_CLASS_MATH && i < f->calls.count; i++) {
        const kg_value *call = f->calls.items[i];
        if (call->op == inst->op && call->position.line == inst->position.line &&
            call->position.column == inst->position.column)
            return true;
    }
    return false;
}

static void note_backward(kg_findings *f, kg_indices *indices, const kg_value *inst)
{
    kg_arena *arena = f->plan->module->arena;
    if (inst->op == KG_OP_SAVE)
        note_save(f, inst);
    else if (inst->op == KG_OP_LOAD && inst->buffer->space == KG_GLOBAL)
        note_global_load(f, inst);
    else if (is_recomputed_variable(f, inst))
        note(f, inst->position, KG_FINDING_RECOMPUTED, quoted(arena, inst->name));
    else if (is_recomputed_call(f, inst))
        note(f, inst->position, KG_FINDING_RECOMPUTED,
             kg_format(arena, "%s()", kg_ops[inst->op].name));
    else if (kg_is_shadow_add(inst) && kg_depends_on_data(kg_linear_of(indices, kg_arg(inst, 0))))
        KG_PUSH(arena, f->irregular,
                (kg_finding){inst->position, KG_FINDING_IRREGULAR, user_name(arena, inst->buffer)});
}

void kg_find_kept_values(kg_findings *findings, const kg_step *step)
{
    if (!findings || step->checkpoints)
        return;
    kg_indices *indices = step->replays ? kg_analyse_indices(step->function) : NULL;
    KG_WALK (inst, step->function->body)
        if (indices)
            note_backward(findings, indices, inst);
        else
            note_forward(findings, inst);
}

/* ---- How gradients reach memory ---- */

static const kg_value *find_term(const kg_value *sum, kg_op op)
{
    for (size_t i = 0; (sum->op == KG_OP_FADD || sum->op == KG_OP_FMA) && i < sum->args.count; i++)
        if (kg_arg(sum, i)->op == op)
            return kg_arg(sum, i);
    return NULL;
}

/* kg_merge_adds names such a sum after its buffer. */
static void note_loop_sums(kg_findings *f, const kg_value *loop)
{
    const kg_module *module = f->plan->module;
    for (size_t i = 1; i < loop->regions[0]->params.count; i++) {
        const kg_value *sum = loop->regions[0]->params.items[i];
        for (size_t j = 0; sum->name && j < module->buffers.count; j++)
            if (module->buffers.items[j]->name == sum->name &&
                module->buffers.items[j]->role == KG_ROLE_SHADOW)
                note(f, sum->position, KG_FINDING_LOOP_SUM,
                     user_name(module->arena, module->buffers.items[j]));
    }
}

static void note_atomic_add(kg_findings *f, const kg_value *add)
{
    const kg_value *amount = kg_arg(add, 1);
    kg_finding_kind kind = amount->op == KG_OP_BLOCK_REDUCE ? KG_FINDING_BLOCK_SUM
                           : amount->op == KG_OP_WARP_REDUCE || find_term(amount, KG_OP_SHUFFLE_XOR)
                               ? KG_FINDING_LANE_SUM
                               : KG_FINDING_ADDED_ATOMICALLY;
    note_access(f, add, kind);
    const char *name = user_name(f->plan->module->arena, add->buffer);
    for (size_t i = 0; kind == KG_FINDING_ADDED_ATOMICALLY && i < f->irregular.count; i++) {
        const kg_finding *hint = &f->irregular.items[i];
        if (hint->position.line == add->position.line && strcmp(hint->subject, name) == 0) {
            note(f, hint->position, hint->kind, hint->subject);
            return;
        }
    }
}

static void note_shadow_write(kg_findings *f, const kg_value *write)
{
    const kg_value *value = kg_arg(write, 1), *old = find_term(value, KG_OP_LOAD);
    if (write->op == KG_OP_ATOMIC && !kg_is_shadow_add(write))
        note_access(f, write, KG_FINDING_TAKEN_ATOMICALLY);
    if (kg_is_float(value, 0)) /* a take or a clearing */
        return;
    const kg_buffer *origin = write->buffer->origin;
    if (write->buffer->space == KG_SHARED && origin && origin->space == KG_GLOBAL)
        note_access(f, write, KG_FINDING_STAGED);
    else if (kg_is_shadow_add(write))
        note_atomic_add(f, write);
    else if (write->buffer->is_gathered)
        note_access(f, write, KG_FINDING_GATHERED);
    else if (old && old->buffer == write->buffer)
        note_access(f, write, KG_FINDING_ADDED_PLAINLY);
    else
        note_access(f, write, KG_FINDING_STORED);
}

void kg_find_accumulation(kg_findings *findings, const kg_step *step)
{
    if (!findings || step->checkpoints)
        return;
    const kg_stack *stack = step->tape ? step->tape : step->log;
    if (stack && !stack->bound)
        note(findings, stack->position, KG_FINDING_UNBOUNDED, step->tape ? "the tape" : "the log");
    KG_WALK (inst, step->function->body)
        if (inst->op == KG_OP_LOOP)
            note_loop_sums(findings, inst);
        else if (kg_writes_memory(inst) && inst->buffer->role == KG_ROLE_SHADOW &&
                 inst->buffer->space != KG_PRIVATE)
            note_shadow_write(findings, inst);
}
