/* Prints an explanation: the findings by source line, the plan's steps, the workspace, the hints.
 */
#include "explain/explain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { WORD = 4 };

static const struct {
    const char *before, *after;
} sentences[] = {
#define KG_FINDING(id, before, after) {before, after},
#include "explain/findings.def"
#undef KG_FINDING
};

static bool is_hint(const kg_finding *finding)
{
    return finding->kind >= KG_FINDING_IN_PLACE;
}

/* Zero for two findings that go in one sentence. */
static int compare_sentences(const kg_finding *x, const kg_finding *y)
{
    int order = is_hint(x) - is_hint(y);
    order = order ? order : strcmp(x->position.file, y->position.file);
    order = order ? order
                  : (x->position.line > y->position.line) - (x->position.line < y->position.line);
    return order ? order : (int)x->kind - (int)y->kind;
}

static int compare_findings(const void *first, const void *second)
{
    const kg_finding *x = first, *y = second;
    int order = compare_sentences(x, y);
    return order ? order : strcmp(x->subject, y->subject);
}

/* Returns how many are left. */
static size_t sort_without_repeats(kg_finding *all, size_t count)
{
    if (count == 0)
        return 0;
    qsort(all, count, sizeof *all, compare_findings);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++)
        if (compare_findings(&all[kept - 1], &all[i]) != 0)
            all[kept++] = all[i];
    return kept;
}

static void print_findings(kg_text *out, const kg_finding *all, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const kg_finding *finding = &all[i];
        bool is_first = i == 0 || compare_sentences(finding - 1, finding) != 0;
        bool is_last = i + 1 == count || compare_sentences(finding, finding + 1) != 0;
        if (is_first)
            kg_text_print(out, "%s:%u: %s%s", finding->position.file, finding->position.line,
                          is_hint(finding) ? "hint: " : "", sentences[finding->kind].before);
        else
            kg_text_print(out, is_last ? " and " : ", ");
        kg_text_print(out, "%s", finding->subject);
        if (is_last)
            kg_text_print(out, "%s\n", sentences[finding->kind].after);
    }
}

static void print_stack(kg_text *out, const kg_call_facts *call, const kg_stack *stack,
                        const char *name)
{
    if (!stack)
        return;
    kg_text_print(out, ", with a %s", name);
    uint64_t words = call->scalars[stack->capacity->imm];
    if (stack->reserve)
        words += call->scalars[stack->reserve->imm];
    if (words) /* it is chosen when the launch first runs */
        kg_text_print(out, " of %" PRIu64 " bytes a thread", words * WORD);
}

static void print_launch(kg_text *out, const kg_call_facts *call, kg_phase phase,
                         const kg_step *step)
{
    kg_text_print(out, "runs %s",
                  step->function == call->plan->module->backward ? "your backward kernel"
                  : step->replays                                ? "the backward kernel"
                  : !step->grid[0] && phase == KG_BACKWARD
                      ? "a kernel that makes the irregular adds"
                  : phase == KG_FORWARD ? "the kernel"
                                        : "a conversion between 16 and 32 bits");
    if (step->fills_chip_once)
        kg_text_print(out, ", each block doing the work of several");
    uint32_t copies =
        kg_module_block_threads(call->plan->module) / kg_function_threads(step->function);
    if (copies > 1)
        kg_text_print(out, ", each thread doing the work of %" PRIu32, copies);
    if (step->kept_tape)
        kg_text_print(out, ", %s a tape of %" PRIu64 " bytes a thread",
                      step->replays ? "from" : "keeping",
                      call->scalars[step->kept_tape->capacity->imm] * WORD);
    if (step->is_fallback)
        kg_text_print(out, " in full for any block that overflowed that tape");
    print_stack(out, call, step->log, "log");
    const kg_step *lean = step->with_checkpoints;
    uint64_t depth = lean ? call->scalars[lean->checkpoints->depth->imm] : 0;
    print_stack(out, call, depth ? lean->tape : step->tape, "tape");
    if (depth)
        kg_text_print(out, " and %" PRIu64 " checkpoints a loop, from which it runs trips again",
                      depth);
}

static void print_step(kg_text *out, const kg_call_facts *call, kg_phase phase, const kg_step *step)
{
    static const char *const verbs[] = {
        [KG_STEP_ZERO] = "zeroes", [KG_STEP_COPY] = "copies", [KG_STEP_UPLOAD] = "initialises"};
    kg_text_print(out, phase == KG_FORWARD ? "forward: " : "backward: ");
    if (step->kind == KG_STEP_LAUNCH)
        print_launch(out, call, phase, step);
    else
        kg_text_print(
            out, "%s %s, %" PRIu64 " bytes", verbs[step->kind],
            kg_describe_buffer(out->arena, call->plan, step->from ? step->from : step->to),
            call->sizes[step->to->id]);
    kg_text_print(out, "\n");
}

void kg_print_explanation(kg_text *out, kg_findings *findings, const kg_call_facts *call)
{
    kg_finding *all = findings->all.items;
    size_t count = sort_without_repeats(all, findings->all.count), facts = 0;
    while (facts < count && !is_hint(&all[facts]))
        facts++;
    print_findings(out, all, facts);
    for (kg_phase phase = 0; phase < KG_PHASE_COUNT; phase++)
        for (size_t i = 0; i < call->plan->steps[phase].count; i++)
            print_step(out, call, phase, call->plan->steps[phase].items[i]);
    kg_text_print(out, "workspace: %" PRIu64 " bytes, of which the record holds %" PRIu64 "\n",
                  call->most_bytes, call->held_bytes);
    if (facts < count)
        print_findings(out, all + facts, count - facts);
}
