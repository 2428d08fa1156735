/* Binding rules to functions. A mark may name a template or a set of overloads, and only the first
 * compilation shows which of them exist. So the file is compiled again, followed by a binding for
 * each, and clang picks the rule and checks its signature.
 *
 * Two things cannot be told from the symbols: whether a namesake in another scope is what the mark
 * means, and whether the rule of a template is one too. Both are assumed until clang objects.
 */
#include "import/diagnostics.h"
#include "import/marks.h"

#include <stdlib.h>
#include <string.h>

typedef struct binding {
    const kg_mark *mark;
    const char *function;           /* an expression in the mark's scope */
    const char *parameters;         /* that pick among its overloads, or NULL */
    const char *template_arguments; /* to give the rule */
    size_t name_length;             /* with namespaces: the longer name hides the shorter */
    bool is_certain, is_dropped;
} binding;

typedef KG_VECTOR(binding) bindings;

static const char *mode_of(const kg_mark *mark)
{
    return mark->kind == KG_FORWARD_MARK ? "forward" : "reverse";
}

static const char *key_of(kg_arena *arena, const binding *b)
{
    return kg_format(arena, "%s(%s)", b->function, b->parameters ? b->parameters : "");
}

static binding bind(kg_arena *arena, const kg_mark *mark, kg_spelling found)
{
    binding made = {mark, .name_length = strlen(found.name),
                    .is_certain = kg_mark_means(arena, mark, found.name)};
    bool is_explicit = strchr(mark->subject, '<') != NULL;
    made.template_arguments =
        is_explicit || strchr(mark->rule, '<') ? "" : found.template_arguments;
    made.function =
        kg_format(arena, "%s%s", mark->subject, is_explicit ? "" : found.template_arguments);
    made.parameters = is_explicit ? NULL : found.parameters;
    if (strstr(key_of(arena, &made), "{lambda") || strstr(key_of(arena, &made), "$_"))
        kg_raise(arena, KG_UNSUPPORTED, mark->position,
                 "`%s` is called with a lambda, whose type a rule cannot name; pass a struct with "
                 "an operator()",
                 mark->subject);
    return made;
}

static void add_binding(kg_arena *arena, bindings *all, binding added)
{
    for (size_t i = 0; i < all->count; i++) {
        if (all->items[i].mark == added.mark &&
            strcmp(key_of(arena, &all->items[i]), key_of(arena, &added)) == 0) {
            all->items[i].is_certain |= added.is_certain;
            return;
        }
    }
    KG_PUSH(arena, *all, added);
}

static bindings find_bindings(const kg_importer *importer, const kg_marks *marks)
{
    kg_arena *arena = importer->arena;
    bindings all = {0};
    KG_EACH_FUNCTION(function, importer->source)
    {
        kg_spelling found = kg_spell(arena, function);
        for (const kg_mark *mark = marks->items; mark < marks->items + marks->count; mark++)
            if (mark->kind != KG_BACKWARD_MARK && kg_mark_may_mean(arena, mark, found.name))
                add_binding(arena, &all, bind(arena, mark, found));
    }
    return all;
}

/* ---- The text; each part has a file name of its own, by which an error is traced to it ---- */

static void write_function(kg_text *text, const binding *b, size_t number)
{
    const char *chosen = b->function;
    if (b->parameters && *b->function == '&') {
        chosen = kg_format(text->arena, "::__kg_rules::taking<%s>::of(%s)", b->parameters, chosen);
    } else if (b->parameters) {
        kg_text_print(
            text,
            "template <class... __P> constexpr auto __kg_overload_%zu() { return static_cast<"
            "decltype((%s)(::__kg_rules::some<__P>()...)) (*)(__P...)>(%s); }\n",
            number, chosen, chosen);
        chosen = kg_format(text->arena, "__kg_overload_%zu<%s>()", number, b->parameters);
    }
    kg_text_print(text, "constexpr auto __kg_function_%zu = %s;\n", number, chosen);
}

static void write_binding(kg_text *text, const binding *b, size_t number)
{
    const kg_mark *mark = b->mark;
    const char *rule = kg_format(text->arena, "%s%s", mark->rule, b->template_arguments);
    int scope_length = (int)strlen(mark->scope) - 2;
    kg_text_print(text, "#line 1 \"<function %zu>\"\n", number);
    if (*mark->scope)
        kg_text_print(text, "namespace %.*s {", scope_length, mark->scope);
    write_function(text, b, number);
    kg_text_print(text,
                  "#line 1 \"<rule %zu>\"\n"
                  "struct __kg_rule_%zu {\n"
                  "template <class, class... __A> static __attribute__((device, nodebug))"
                  " auto __kg_call_as(__A &&...__a)"
                  " -> decltype((%s)(static_cast<__A &&>(__a)...))"
                  " { return (%s)(static_cast<__A &&>(__a)...); }\n"
                  "template <class __A> static __attribute__((device)) void provoke(__A __a)"
                  " { (%s)(__a).no_such_member; }\n};%s\n",
                  number, number, rule, rule, rule, *mark->scope ? "}" : "");
    kg_text_print(
        text, "template <> struct __kg_rules::%s_rule<%s__kg_function_%zu> : %s__kg_rule_%zu {};\n",
        mode_of(mark), mark->scope, number, mark->scope, number);
}

static const char *write_bindings(kg_arena *arena, const bindings *all)
{
    kg_text text = {.arena = arena};
    kg_text_print(&text, "\n");
    for (size_t i = 0; i < all->count; i++) {
        if (all->items[i].is_dropped)
            continue;
        kg_text_print(&text, "#pragma clang diagnostic error \"-Wconversion\"\n"
                             "#pragma clang diagnostic ignored \"-Wsign-conversion\"\n");
        write_binding(&text, &all->items[i], i);
    }
    for (size_t i = 0; i < all->count; i++)
        if (!all->items[i].is_dropped)
            kg_text_print(&text,
                          "#line 1 \"<wrapper %zu>\"\n"
                          "extern \"C\" { __attribute__((device, used)) __kg_rules::binding<"
                          "%s__kg_function_%zu> " KG_BINDING_PREFIX "%zu; }\n",
                          i, all->items[i].mark->scope, i, i);
    return text.data;
}

/* ---- Errors ---- */

static binding *find_in_log(const bindings *all, const char *log, const char *part)
{
    const char *at = strstr(log, part);
    size_t number = at ? strtoul(at + strlen(part), NULL, 10) : all->count;
    return number < all->count ? &all->items[number] : NULL;
}

/* The first template argument of `name`, as clang's notes show it. */
static const char *find_signature(kg_arena *arena, const char *log, const char *name)
{
    const char *at = strstr(log, name);
    const char *start = at ? at + strlen(name) : NULL, *end = start ? strchr(start, '(') : NULL;
    for (int depth = 0; end && *end && (depth += (*end == '(') - (*end == ')')) > 0;)
        end++;
    return end && *end ? kg_copy_string(arena, start, end + 1 - start) : NULL;
}

static _Noreturn void report(const kg_importer *importer, const binding *culprit, const char *log)
{
    kg_arena *arena = importer->arena;
    const kg_mark *mark = culprit->mark;
    kg_diagnostic found = kg_first_diagnostic(importer->request, log);
    bool converts = kg_starts_with(found.text, "implicit conversion");
    const char *wanted = find_signature(arena, log, converts ? "__kg_call_as<" : "__kg_misfit<");
    if (wanted)
        kg_raise(arena, KG_BAD_SOURCE, found.position.file ? found.position : mark->position,
                 "`%s` does not fit as the %s rule of `%s`; give it the type %s, whose parameters "
                 "are the function's, its result, %s",
                 mark->rule, mode_of(mark), mark->subject, wanted,
                 mark->kind == KG_FORWARD_MARK ? "and a tangent for each parameter"
                                               : "the result's gradient, and a gradient to write "
                                                 "for each parameter");
    if (kg_starts_with(found.text, "redefinition"))
        kg_raise(arena, KG_BAD_SOURCE, mark->position, "`%s` has two %s rules; remove one",
                 mark->subject, mode_of(mark));
    found.position = found.position.file ? found.position : mark->position;
    kg_raise_diagnostic(importer->request, found);
}

static bool may_be_namesake(const bindings *all, const binding *b)
{
    for (const binding *other = all->items; other < all->items + all->count; other++)
        if (other->mark == b->mark && other->is_certain && other->name_length > b->name_length)
            return true;
    return !b->is_certain;
}

static void give_up_an_assumption(const kg_importer *importer, bindings *all, const char *log)
{
    binding *unnamed = find_in_log(all, log, "<function ");
    binding *culprit = unnamed ? unnamed : find_in_log(all, log, "<rule ");
    culprit = culprit ? culprit : find_in_log(all, log, "<wrapper ");
    if (unnamed && !unnamed->is_dropped && may_be_namesake(all, unnamed))
        unnamed->is_dropped = true;
    else if (!unnamed && culprit && *culprit->template_arguments)
        culprit->template_arguments = "";
    else
        report(importer, culprit ? culprit : all->items, log);
}

void kg_bind_rules(kg_importer *importer, const kg_marks *marks)
{
    bindings all = marks->count ? find_bindings(importer, marks) : (bindings){0};
    while (all.count > 0) {
        const char *log = kg_reload_kernel(importer, write_bindings(importer->arena, &all));
        if (!log)
            return;
        give_up_an_assumption(importer, &all, log);
    }
}
