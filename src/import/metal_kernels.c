/* Finding a Metal file's kernels, and binding the parameters of one.
 *
 * A kernel goes by its [[host_name]], or else by its own name. A parameter such as
 * `uint i [[thread_position_in_grid]]` is renamed, so that the function's type stays, and the body
 * starts by declaring `i` with that value.
 */
#include "import/metal.h"

#include <string.h>

static const char supplied_attributes[] =
    "thread_position_in_grid thread_position_in_threadgroup threadgroup_position_in_grid "
    "threads_per_grid threads_per_threadgroup threadgroups_per_grid grid_size grid_origin "
    "thread_index_in_threadgroup thread_index_in_simdgroup simdgroup_index_in_threadgroup "
    "threads_per_simdgroup thread_execution_width simdgroups_per_threadgroup "
    "thread_index_in_quadgroup quadgroup_index_in_threadgroup quadgroups_per_threadgroup "
    "dispatch_threads_per_threadgroup dispatch_simdgroups_per_threadgroup "
    "dispatch_quadgroups_per_threadgroup";

typedef struct kernel {
    kg_declaration declaration;
    const kg_token *name;
    const char *qualified, *host_name; /* the second may be NULL */
    bool is_template, is_instance;     /* an explicit specialisation is neither */
} kernel;

typedef KG_VECTOR(kernel) kernels;

/* ---- Listing ---- */

static const char *joined_strings(kg_arena *arena, const kg_token *at)
{
    const char *joined = "";
    for (; at->length > 1 && *at->text == '"'; at++)
        joined = kg_format(arena, "%s%.*s", joined, (int)at->length - 2, at->text + 1);
    return joined;
}

static void note_kernel(const kg_draft *draft, kernels *all, kg_declaration found,
                        const char *scope)
{
    if (found.names.count == 0)
        return;
    kernel k = {found, .name = found.names.items[found.is_function ? 0 : found.names.count - 1]};
    bool is_kernel = false;
    for (const kg_token *at = found.first; at < k.name; at++) {
        is_kernel |= kg_token_is(at, "kernel");
        if (kg_token_is(at, "host_name"))
            k.host_name = joined_strings(draft->arena, at + 2);
    }
    bool starts_as_template = kg_token_is(found.first, "template");
    k.is_instance = starts_as_template && !kg_token_is(found.first + 1, "<");
    k.is_template = starts_as_template && !k.is_instance && !kg_token_is(found.first + 2, ">");
    k.qualified = kg_format(draft->arena, "%s%s", scope, kg_draft_spelling(draft, k.name));
    if (k.is_instance ? is_kernel || k.host_name : is_kernel && found.body)
        KG_PUSH(draft->arena, *all, k);
}

static kernels list_kernels(const kg_draft *draft)
{
    kernels all = {0};
    kg_scope_walk walk = {.arena = draft->arena, .at = draft->tokens};
    for (kg_declaration found; kg_next_declaration(&walk, &found);)
        note_kernel(draft, &all, found, walk.scope);
    return all;
}

/* ---- Choosing ---- */

/* A template that has no instance is offered too, so that the answer can say how to name one. */
static bool is_offered(const kernels *all, const kernel *k, const kg_request *request)
{
    if (kg_request_names_instance(request) || !k->is_template)
        return k->is_template || !kg_request_names_instance(request);
    for (const kernel *other = all->items; other < all->items + all->count; other++)
        if (!other->is_template && strcmp(other->qualified, k->qualified) == 0)
            return false;
    return true;
}

/* A function's own name stands for all of its instances. */
static kg_request resolve_own_name(const kg_request *request, const kernels *all)
{
    kg_strings meant = {0};
    for (const kernel *k = all->items; request->kernel && k < all->items + all->count; k++) {
        if (k->host_name && strcmp(k->host_name, request->kernel) == 0)
            return *request;
        if (k->host_name && !kg_request_names_instance(request) &&
            kg_kernel_name_matches(request->kernel, k->qualified))
            KG_PUSH(request->arena, meant, k->host_name);
    }
    if (meant.count > 1)
        kg_raise(request->arena, KG_BAD_SOURCE, KG_NOWHERE,
                 "the kernel '%s' in %s is a template; name it with its arguments, as in "
                 "--kernel '%s<...>', or name one of: %s",
                 request->kernel, request->file, request->kernel,
                 kg_strings_join_some(request->arena, &meant));
    kg_request resolved = *request;
    resolved.kernel = meant.count == 1 ? meant.items[0] : request->kernel;
    return resolved;
}

static const kernel *choose(const kg_request *request, const kernels *all)
{
    kg_strings names = {0};
    const kernel **offered = KG_NEW_ARRAY(request->arena, const kernel *, all->count + 1);
    for (const kernel *k = all->items; k < all->items + all->count; k++) {
        const char *name = k->host_name ? k->host_name : k->qualified;
        if (!is_offered(all, k, request) || (k->is_template && kg_strings_contain(&names, name)))
            continue;
        offered[names.count] = k;
        KG_PUSH(request->arena, names, name);
    }
    kg_request resolved = resolve_own_name(request, all);
    return offered[kg_request_choose(&resolved, &names)];
}

/* ---- Parameters ---- */

typedef struct parameter {
    const kg_token *name, *attribute; /* either may be NULL */
    const kg_token *end;              /* the comma or parenthesis after it */
    bool is_shared;
} parameter;

static void read_attributes(parameter *p, const kg_token *at, const kg_token *end)
{
    for (; at < end; at = kg_token_is(at, "(") ? kg_skip_brackets(at) : at + 1) {
        if (kg_token_is(at, "threadgroup"))
            p->is_shared = true;
        else if (at->is_word && !kg_token_is(at, "buffer function_constant maybe_unused"))
            p->attribute = at;
    }
}

static parameter read_parameter(const kg_token *at, const kg_token *close)
{
    parameter p = {0};
    bool has_type = false;
    for (size_t depth = 0; at < close && (depth > 0 || !kg_token_is(at, ","));) {
        const kg_token *next = kg_token_is(at, "( [") ? kg_skip_brackets(at) : at + 1;
        if (kg_skip_attributes(at))
            read_attributes(&p, at, next);
        depth += kg_token_is(at, "<");
        depth -= depth > 0 && kg_token_is(at, ">");
        p.is_shared |= depth == 0 && kg_token_is(at, "threadgroup");
        if (depth == 0 && at->is_word &&
            !kg_token_is(at, "const constant device threadgroup volatile restrict __restrict")) {
            p.name = has_type && !kg_token_is(at - 1, ":: unsigned") ? at : NULL;
            has_type = true;
        }
        at = next;
    }
    p.end = at;
    return p;
}

static parameter parameter_at(const kernel *k, size_t index)
{
    const kg_token *open = k->name;
    while (open < k->declaration.end && !kg_token_is(open, "("))
        open++;
    if (!k->declaration.is_function || open == k->declaration.end)
        return (parameter){0};
    const kg_token *close = kg_skip_brackets(open) - 1;
    parameter p = {.end = open};
    for (size_t i = 0; i <= index; i++) {
        if (p.end + 1 >= close)
            return (parameter){0};
        p = read_parameter(p.end + 1, close);
    }
    return p;
}

/* Returns the parameter's new name. */
static const char *rename_parameter(kg_draft *draft, parameter p, const char *prefix, size_t index)
{
    if (p.name) {
        kg_draft_spell(draft, p.name, "%s%s", prefix, kg_draft_spelling(draft, p.name));
        return kg_draft_spelling(draft, p.name);
    }
    const char *name = kg_format(draft->arena, "%sarg%zu", prefix, index);
    kg_draft_spell(draft, p.end, " %s%s", name, kg_draft_spelling(draft, p.end));
    return name;
}

static const char *bind_parameter(kg_draft *draft, parameter p, size_t index)
{
    const char *attribute = p.attribute ? kg_draft_spelling(draft, p.attribute) : "";
    if (p.attribute && !kg_token_is(p.attribute, supplied_attributes))
        return kg_format(draft->arena,
                         "static_assert(false, \"a parameter with [[%s]] is not supported; pass "
                         "the data as a buffer\");",
                         attribute);
    if (!p.attribute && !p.is_shared)
        return "";
    const char *prefix = p.attribute ? KG_SUPPLIED_PREFIX : KG_SHARED_PREFIX;
    const char *name = rename_parameter(draft, p, prefix, index);
    const char *value =
        p.attribute
            ? kg_format(draft->arena, "__kg::attributes::%s<decltype(%s)>()", attribute, name)
            : name;
    return kg_format(draft->arena, "decltype(%s) %s = %s;", name, name + strlen(prefix), value);
}

/* An instance may give the attributes that its template leaves out. */
static void bind_parameters(kg_draft *draft, const kernel *defined, const kernel *chosen)
{
    const kg_token *brace = defined->declaration.body;
    parameter p;
    for (size_t i = 0; (p = parameter_at(defined, i)).end; i++) {
        p.attribute = p.attribute ? p.attribute : parameter_at(chosen, i).attribute;
        kg_draft_spell(draft, brace, "%s%s", kg_draft_spelling(draft, brace),
                       bind_parameter(draft, p, i));
    }
}

static void add_attribute(kg_draft *draft, const kernel *k, const char *attribute)
{
    const kg_token *at = k->declaration.first;
    if (k->is_instance)
        kg_draft_spell(draft, at, "template __attribute__((%s))", attribute);
    else
        kg_draft_spell(draft, k->name, "__attribute__((%s)) %s", attribute,
                       kg_draft_spelling(draft, k->name));
}

const char *kg_choose_metal_kernel(kg_draft *draft)
{
    kernels all = list_kernels(draft);
    const kernel *chosen = choose(draft->request, &all);
    for (const kernel *k = all.items; k < all.items + all.count; k++) {
        if (k->is_instance && k != chosen) {
            kg_draft_erase(draft, k->declaration.first, k->declaration.end);
        } else if (!k->is_instance && strcmp(k->qualified, chosen->qualified) == 0) {
            bind_parameters(draft, k, chosen);
            add_attribute(draft, k, "global"); /* by which the slicer knows a kernel */
        }
    }
    if (!chosen->is_template)
        add_attribute(draft, chosen, "used, section(\"" KG_KERNEL_SECTION "\")");
    return chosen->qualified;
}
