/* Finding the extent of one declaration, and what it declares. Where C++ is ambiguous without
 * types, too many names are noted rather than too few. */
#include "import/tokens.h"

typedef struct reader {
    kg_arena *arena;
    kg_declaration found;
    bool is_enum, is_typedef;
    bool in_initialiser; /* after `=` */
    bool in_bases;       /* after `:` */
} reader;

static void add_name(reader *r, const kg_token *name)
{
    KG_PUSH(r->arena, r->found.names, name);
}

static bool is_adjacent(const kg_token *token, char next)
{
    return token->text[token->length] == next;
}

static bool opens_arguments(const kg_token *at)
{
    return kg_token_is(at, "<") && at[-1].is_word && !is_adjacent(at, '<') && !is_adjacent(at, '=');
}

/* The token after the `>` that closes `open`. If that was a comparison, the one after `open`. */
static const kg_token *skip_arguments(const kg_token *open)
{
    size_t depth = 1;
    for (const kg_token *at = open + 1; at->length > 0 && !kg_token_is(at, "; }");) {
        if (kg_token_is(at, "( [ {")) {
            at = kg_skip_brackets(at);
            continue;
        }
        depth += opens_arguments(at);
        if (kg_token_is(at, ">") && at->text[-1] != '-' && !is_adjacent(at, '=') && --depth == 0)
            return at + 1;
        at++;
    }
    return open + 1;
}

static const kg_token *read_attribute(reader *r, const kg_token *open)
{
    const kg_token *end = kg_skip_brackets(open);
    for (const kg_token *at = open; at < end; at++) {
        r->found.is_kernel |= kg_token_is(at, "global");
        r->found.is_device |= kg_token_is(at, "global device constant shared managed");
    }
    return end;
}

/* A member that is defined outside its class goes with that class. */
static void add_function_names(reader *r, const kg_token *name)
{
    r->found.is_function = true;
    r->found.names.count = 0;
    add_name(r, name);
    if (name > r->found.first + 1 && kg_token_is(name - 1, ":: ~"))
        for (const kg_token *at = r->found.first; at < name; at++)
            if (at->is_word && kg_token_is(at + 1, ":: <") && !kg_token_is(at, "template"))
                add_name(r, at);
}

static const kg_token *read_operator(reader *r, const kg_token *word)
{
    r->found.is_operator = !kg_token_is(word - 1, "::");
    add_function_names(r, word);
    const kg_token *at = word + (kg_token_is(word + 1, "(") ? 3 : 1);
    while (at->length > 0 && !kg_token_is(at, "( ;"))
        at++;
    return at;
}

static bool is_naming(const reader *r)
{
    return !r->found.is_function && !r->in_initialiser && !r->in_bases;
}

/* In `float (*name)[4]` and `typedef float (name)(int)` the name is inside the parentheses. */
static bool read_nested_name(reader *r, const kg_token *open)
{
    const kg_token *end = kg_skip_brackets(open);
    bool is_function_type = r->is_typedef && end == open + 3;
    if ((!kg_token_is(open + 1, "* &") && !is_function_type) || !kg_token_is(end, "( ["))
        return false;
    for (const kg_token *at = open; at < end; at++)
        if (at->is_word && kg_token_is(at + 1, ") ["))
            add_name(r, at);
    return true;
}

/* `name(3)` initialises a variable. */
static bool holds_parameters(const kg_token *open)
{
    return open[1].is_word || kg_token_is(open + 1, ") :: [ .");
}

static const kg_token *read_identifier(reader *r, const kg_token *word)
{
    const kg_token *next = word + 1;
    next = opens_arguments(next) && !r->in_initialiser ? skip_arguments(next) : next;
    if (!is_naming(r))
        return next;
    if (kg_token_is(next, "(") && read_nested_name(r, next))
        return kg_skip_brackets(next);
    if (kg_token_is(next, "(") && holds_parameters(next) && !r->is_typedef)
        add_function_names(r, word);
    else if (kg_token_is(next, "= ; , [ { : ( __attribute__ final") &&
             !kg_token_is(word, "struct class union enum template static inline void"))
        add_name(r, word);
    return next;
}

static const kg_token *read_word(reader *r, const kg_token *word)
{
    if (kg_token_is(word + 1, "(") &&
        kg_token_is(word, "__attribute__ alignas decltype __declspec noexcept __typeof__ sizeof"))
        return read_attribute(r, word + 1);
    if (kg_token_is(word, "operator") && is_naming(r))
        return read_operator(r, word);
    if (is_naming(r)) {
        r->is_enum |= kg_token_is(word, "enum");
        r->is_typedef |= kg_token_is(word, "typedef");
        r->found.is_type |= kg_token_is(word, "struct class union enum typedef using namespace");
        r->found.is_constexpr |= kg_token_is(word, "constexpr consteval");
        r->found.is_virtual |= kg_token_is(word, "virtual");
        r->found.is_const |= kg_token_is(word, "const");
    }
    r->found.is_virtual |= kg_token_is(word, "override");
    return read_identifier(r, word);
}

static void add_enumerators(reader *r, const kg_token *open, const kg_token *end)
{
    for (const kg_token *at = open + 1; at < end; at++)
        if (at->is_word && kg_token_is(at - 1, "{ ,"))
            add_name(r, at);
}

/* Returns whether the braces end the declaration. */
static bool read_braces(reader *r, const kg_token *open, const kg_token *end)
{
    if (r->is_enum && !r->found.is_function)
        add_enumerators(r, open, end);
    else if (!r->in_initialiser && (r->found.is_function || r->found.is_type))
        r->found.body = open;
    if (r->found.is_function)
        return !r->in_initialiser && !kg_token_is(end, ", { catch");
    r->in_bases = false;
    return !r->found.is_type && !r->in_initialiser && !kg_token_is(end, ", ;");
}

/* What is left of a macro whose header is missing: `NAME(...)`, alone on its line. */
static const kg_token *skip_stray_macro(const kg_token *first)
{
    if (!first->is_word || *first->text < 'A' || *first->text > 'Z' || !kg_token_is(first + 1, "("))
        return NULL;
    const kg_token *end = kg_skip_brackets(first + 1);
    return end->starts_line && end->is_word && !kg_token_is(end, "const noexcept") ? end : NULL;
}

static const kg_token *read_to_end(reader *r, const kg_token *at)
{
    while (at->length > 0 && !kg_token_is(at, "}")) {
        if (kg_token_is(at, ";"))
            return at + 1;
        if (at->is_word) {
            at = read_word(r, at);
            continue;
        }
        const kg_token *next = kg_token_is(at, "( [ {") ? kg_skip_brackets(at) : at + 1;
        if (kg_token_is(at, "{") && read_braces(r, at, next))
            return next;
        r->in_initialiser = kg_token_is(at, "=") || (r->in_initialiser && !kg_token_is(at, ","));
        r->in_bases |= kg_token_is(at, ":") && !r->in_initialiser;
        at = next;
    }
    return at;
}

kg_declaration kg_read_declaration(kg_arena *arena, const kg_token *first)
{
    reader r = {.arena = arena, .found.first = first};
    const kg_token *end = skip_stray_macro(first);
    r.found.is_function = end != NULL;
    end = end ? end : read_to_end(&r, first);
    r.found.end = end == first ? first + 1 : end;
    return r.found;
}

static void open_scope(kg_scope_walk *walk, const kg_token *brace)
{
    KG_PUSH(walk->arena, walk->outer, walk->scope);
    for (; walk->at <= brace; walk->at++)
        if (walk->at->is_word && !kg_token_is(walk->at, "extern inline namespace"))
            walk->scope = kg_format(walk->arena, "%s%.*s::", walk->scope, (int)walk->at->length,
                                    walk->at->text);
}

bool kg_next_declaration(kg_scope_walk *walk, kg_declaration *found)
{
    walk->scope = walk->scope ? walk->scope : "";
    while (walk->at->length > 0) {
        if (!walk->at->file) {
            walk->at++;
        } else if (kg_scope_brace(walk->at)) {
            open_scope(walk, kg_scope_brace(walk->at));
        } else if (kg_token_is(walk->at, "}") && walk->outer.count > 0) {
            walk->scope = walk->outer.items[--walk->outer.count];
            walk->at++;
        } else {
            *found = kg_read_declaration(walk->arena, walk->at);
            walk->at = found->end;
            return true;
        }
    }
    return false;
}
