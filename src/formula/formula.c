/* Making a formula, and what can be asked of it without a device. */
#include "base/file.h"
#include "formula/recipes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct request {
    kg_statement *s;
    const char *text, *op, *expression;
    const int *axes;
    size_t axis_count;
} request;

static const char *keep(const request *r, const char *text)
{
    return kg_copy_string(r->s->arena, text, strlen(text));
}

static void read_statement(void *data)
{
    const request *r = data;
    if (r->text)
        kg_parse_formula(r->s, keep(r, r->text));
    else
        kg_parse_whole(r->s, keep(r, r->expression));
    if (r->op)
        kg_parse_reduction(r->s, keep(r, r->op));
    for (size_t i = 0; i < r->axis_count; i++)
        KG_PUSH(r->s->arena, r->s->axes, r->axes[i]);
    kg_resolve_names(r->s);
}

static kg_status create(request r, kg_statement begun, kg_formula **out, kg_error **error)
{
    *out = NULL;
    if (!r.text && !r.expression)
        return kg_fail(error, KG_BAD_ARGUMENT, "a formula's text is NULL; pass every part of it");
    kg_formula *formula = calloc(1, sizeof *formula);
    if (!formula)
        return kg_fail_memory(error);
    atomic_init(&formula->references, 1);
    pthread_mutex_init(&formula->lock, NULL);
    r.s = &formula->statement;
    *r.s = begun;
    r.s->arena = kg_arena_create();
    kg_status status =
        r.s->arena ? kg_arena_guard(r.s->arena, read_statement, &r, error) : kg_fail_memory(error);
    if (status == KG_OK)
        *out = formula;
    else
        kg_formula_destroy(formula);
    return status;
}

kg_status kg_formula_parse(const char *text, kg_formula **out, kg_error **error)
{
    return create((request){.text = text}, (kg_statement){0}, out, error);
}

kg_status kg_formula_map(const char *expression, kg_formula **out, kg_error **error)
{
    return create((request){.expression = expression}, (kg_statement){0}, out, error);
}

kg_status kg_formula_reduce(const char *op, const char *expression, const int *axes,
                            size_t axis_count, kg_formula **out, kg_error **error)
{
    return create((request){.op = op, op ? expression : NULL, axes, axes ? axis_count : 0},
                  (kg_statement){.reduces_all_axes = !axes}, out, error);
}

kg_status kg_formula_scan(const char *op, const char *expression, int axis, unsigned flags,
                          kg_formula **out, kg_error **error)
{
    *out = NULL;
    if (flags & ~(unsigned)(KG_SCAN_EXCLUSIVE | KG_SCAN_REVERSED))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "a scan has no flags %#x; use KG_SCAN_EXCLUSIVE and KG_SCAN_REVERSED",
                       flags);
    return create(
        (request){.op = op, op ? expression : NULL, &axis, 1},
        (kg_statement){.is_scan = true, flags & KG_SCAN_EXCLUSIVE, flags & KG_SCAN_REVERSED}, out,
        error);
}

typedef struct attachment {
    kg_formula *formula;
    const char *path, *const *options;
} attachment;

static void attach(void *data)
{
    const attachment *job = data;
    kg_arena *arena = job->formula->statement.arena;
    size_t count = 0;
    while (job->options && job->options[count])
        count++;
    char **options = KG_NEW_ARRAY(arena, char *, count + 1);
    for (size_t i = 0; i < count; i++)
        options[i] = kg_format(arena, "%s", job->options[i]);
    job->formula->shelf.file = kg_format(arena, "%s", job->path);
    job->formula->shelf.options = options;
}

kg_status kg_formula_use_file(kg_formula *formula, const char *path, const char *const *options,
                              kg_error **error)
{
    kg_path whole;
    if (!formula || !path)
        return kg_fail(error, KG_BAD_ARGUMENT, "the formula or its file is NULL; pass both");
    if (!realpath(path, whole.text))
        return kg_fail(error, KG_BAD_ARGUMENT, "cannot read %s: %s; check the path", path,
                       strerror(errno));
    if (strpbrk(whole.text, "\r\n") || (strchr(whole.text, '"') && strchr(whole.text, '>')))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "no #include can name %s; move the file to a plainer path", whole.text);
    pthread_mutex_lock(&formula->lock);
    kg_status status = formula->shelf.file
                           ? kg_fail(error, KG_BAD_ARGUMENT,
                                     "the formula has a file already; include the other in it")
                           : kg_arena_guard(formula->statement.arena, attach,
                                            &(attachment){formula, whole.text, options}, error);
    pthread_mutex_unlock(&formula->lock);
    return status;
}

void kg_formula_destroy(kg_formula *formula)
{
    if (!formula || atomic_fetch_sub(&formula->references, 1) > 1)
        return;
    kg_recipe_destroy(formula->recipes);
    kg_shelf_clear(&formula->shelf);
    pthread_mutex_destroy(&formula->lock);
    kg_arena_destroy(formula->statement.arena);
    free(formula);
}

const char *kg_formula_operand(const kg_formula *formula, size_t index)
{
    const kg_statement *s = &formula->statement;
    return index < s->operands.count ? s->operands.items[index].name : NULL;
}

const char *kg_formula_result(const kg_formula *formula, size_t index)
{
    const kg_statement *s = &formula->statement;
    return index < s->results.count ? s->results.items[index]->name : NULL;
}

const char *kg_formula_target(const kg_formula *formula, size_t result)
{
    return formula->statement.assignment == KG_DEFINE ? NULL : kg_formula_result(formula, result);
}

static bool is_literal(const kg_node *node)
{
    return node->kind == KG_NODE_NUMBER ||
           (kg_node_calls(node, "-") && node->args.count == 1 && is_literal(node->args.items[0]));
}

/* `is_linear`: the node's value enters the result with a constant factor. */
static bool is_needed(const kg_nodes *nodes, const char *operand, bool is_linear)
{
    for (size_t i = 0; i < nodes->count; i++) {
        const kg_node *node = nodes->items[i];
        kg_node *const *args = node->args.items;
        bool scales = (kg_node_calls(node, "*") && (is_literal(args[0]) || is_literal(args[1]))) ||
                      (kg_node_calls(node, "/") && is_literal(args[1]));
        bool adds = kg_node_calls(node, "+") || kg_node_calls(node, "-");
        if ((node->kind == KG_NODE_ACCESS && !is_linear && strcmp(node->name, operand) == 0) ||
            is_needed(&node->args, operand, is_linear && (scales || adds)))
            return true;
    }
    return false;
}

bool kg_formula_reads(const kg_formula *formula, const char *operand)
{
    const kg_statement *s = &formula->statement;
    return is_needed(&s->values, operand, s->reduction == KG_REDUCE_SUM) ||
           is_needed(&s->results, operand, true) || is_needed(&s->pipe, operand, false) ||
           is_needed(&s->own.body, operand, false);
}

kg_status kg_formula_describe(kg_formula *formula, const kg_operand *operands, size_t count,
                              kg_layout *results, kg_error **error)
{
    kg_arguments arguments;
    kg_signature signature = {0};
    kg_recipe *recipe = NULL;
    KG_TRY(kg_take_operands(formula, operands, count, &arguments, error));
    kg_sign_call(formula, &arguments, &signature);
    pthread_mutex_lock(&formula->lock);
    kg_status status = kg_recipe_create(formula, NULL, &signature, NULL, &recipe, error);
    pthread_mutex_unlock(&formula->lock);
    if (status == KG_OK)
        memcpy(results, recipe->problem.results,
               formula->statement.results.count * sizeof *results);
    kg_recipe_destroy(recipe);
    return status;
}
