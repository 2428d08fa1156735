/* Decides what each name in a formula is, and checks all that needs no shape.
 *
 * A name is an index if it stands bare in a subscript, or has a range. */
#include "formula/syntax.h"

#include <stdlib.h>
#include <string.h>

enum { LARGEST_EXPRESSION = 20000, DEEPEST_EXPRESSION = 500, MOST_ACCESSES = 256 };

/* What a part of the formula can see. */
typedef struct scope {
    kg_statement *s;
    const kg_definitions *locals;
    size_t visible; /* a local sees those before it */
    bool is_operator, is_pipe;
    int depth;
} scope;

#define REFUSE(s, spot, ...) kg_raise_at((s)->arena, KG_BAD_SOURCE, spot, __VA_ARGS__)

static size_t find_name(const kg_nodes *nodes, const char *name)
{
    size_t i = 0;
    while (i < nodes->count && strcmp(nodes->items[i]->name, name) != 0)
        i++;
    return i;
}

/* Returns the definition, and narrows `within` to what that sees. */
static kg_definition *find_local(scope *within, const char *name)
{
    for (size_t i = within->visible; i-- > 0;) {
        if (strcmp(within->locals->items[i].name->name, name) == 0) {
            within->visible = i;
            return &within->locals->items[i];
        }
    }
    return NULL;
}

static void check_depth(const scope *within, const kg_node *node, size_t depth)
{
    if (depth > DEEPEST_EXPRESSION)
        kg_raise_at(within->s->arena, KG_UNSUPPORTED, node->spot,
                    "the expression is more than %d operations deep; split the formula",
                    DEEPEST_EXPRESSION);
}

/* ---- Indices ---- */

static void declare_index(kg_statement *s, kg_node *name)
{
    if (find_name(&s->indices, name->name) < s->indices.count)
        return;
    if (s->indices.count == KG_MOST_NAMED_INDICES)
        kg_raise_at(s->arena, KG_UNSUPPORTED, name->spot,
                    "a formula has at most %d indices; split it", KG_MOST_NAMED_INDICES);
    KG_PUSH(s->arena, s->indices, name);
}

typedef struct search {
    uint8_t *seen;  /* for each node, a bit for each value of `in_subscript` */
    kg_nodes names; /* each use of one that is not local */
} search;

static void find_indices(scope within, kg_node *node, bool in_subscript, search *found)
{
    if (found->seen[node->id] & 1 << in_subscript)
        return;
    found->seen[node->id] |= 1 << in_subscript;
    check_depth(&within, node, (size_t)within.depth++);
    const kg_definition *local =
        node->kind == KG_NODE_NAME ? find_local(&within, node->name) : NULL;
    if (local)
        find_indices(within, local->value, in_subscript, found);
    else if (node->kind == KG_NODE_NAME)
        KG_PUSH(within.s->arena, found->names, node);
    if (!local && node->kind == KG_NODE_NAME && in_subscript)
        declare_index(within.s, node);
    for (size_t i = 0; i < node->args.count && !kg_node_calls(node, "size"); i++)
        find_indices(within, node->args.items[i], in_subscript || node->kind == KG_NODE_ACCESS,
                     found);
}

static void find_all_indices(scope within, const kg_nodes *nodes, search *found)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->items[i])
            find_indices(within, nodes->items[i], false, found);
}

static size_t first_use(const search *found, const kg_node *index)
{
    size_t first = index->spot.offset;
    for (size_t i = 0; i < found->names.count; i++) {
        const kg_node *use = found->names.items[i];
        if (use->spot.offset < first && strcmp(use->name, index->name) == 0)
            first = use->spot.offset;
    }
    return first;
}

/* A reduction runs in the order in which its indices first appear, also as values. */
static void order_indices(kg_statement *s, const search *found)
{
    kg_node **indices = s->indices.items;
    for (size_t i = 1; i < s->indices.count; i++) {
        kg_node *moved = indices[i];
        size_t at = i, first = first_use(found, moved);
        for (; at > 0 && first < first_use(found, indices[at - 1]); at--)
            indices[at] = indices[at - 1];
        indices[at] = moved;
    }
}

/* ---- Names ---- */

static size_t use_operand(kg_statement *s, const kg_node *name)
{
    if (find_name(&s->indices, name->name) < s->indices.count)
        REFUSE(s, name->spot,
               "`%s` is an index elsewhere, as any bare name in a subscript is; rename one, or "
               "write `$%s` for a number in a subscript",
               name->name, name->name);
    for (size_t i = 0; i < s->operands.count; i++)
        if (strcmp(s->operands.items[i].name, name->name) == 0)
            return i;
    if (s->operands.count == KG_MOST_OPERANDS)
        kg_raise_at(s->arena, KG_UNSUPPORTED, name->spot,
                    "a formula has at most %d operands; split it", KG_MOST_OPERANDS);
    KG_PUSH(s->arena, s->operands, (kg_operand_use){name->name, .spot = name->spot});
    return s->operands.count - 1;
}

static bool are_equal(const kg_node *x, const kg_node *y)
{
    if (x->kind != y->kind || x->which != y->which || x->number != y->number ||
        x->integer != y->integer || x->is_whole != y->is_whole || x->is_integer != y->is_integer ||
        x->size != y->size || x->args.count != y->args.count || strcmp(x->name, y->name) != 0)
        return false;
    for (size_t i = 0; x != y && i < x->args.count; i++)
        if (!are_equal(x->args.items[i], y->args.items[i]))
            return false;
    return true;
}

static kg_node *share_access(kg_statement *s, kg_node *access)
{
    access->which = use_operand(s, access);
    s->operands.items[access->which].is_read = true;
    for (size_t i = 0; i < s->accesses.count; i++)
        if (are_equal(s->accesses.items[i], access))
            return s->accesses.items[i];
    if (s->accesses.count == MOST_ACCESSES)
        kg_raise_at(s->arena, KG_UNSUPPORTED, access->spot,
                    "a formula has at most %d different accesses; split it", MOST_ACCESSES);
    KG_PUSH(s->arena, s->accesses, access);
    return access;
}

static bool names_reduced(const char *name)
{
    return name[0] == '_' && name[1 + strspn(name + 1, "0123456789")] == '\0';
}

static void resolve_reduced(const scope *within, kg_node *node)
{
    size_t width = within->s->values.count;
    node->kind = KG_NODE_REDUCED;
    node->which = strtoul(node->name + 1, NULL, 10);
    if (!within->is_pipe)
        REFUSE(within->s, node->spot, "`%s` is the result of the reduction; use it after `|>`",
               node->name);
    if (node->which >= width || (width > 1 && !node->name[1]))
        REFUSE(within->s, node->spot, "the reduction gives %zu values; call them `_0` to `_%zu`",
               width, width - 1);
}

static void resolve_name(const scope *within, kg_node *node)
{
    kg_statement *s = within->s;
    const kg_nodes *parameters = &s->own.parameters;
    if (within->is_operator && find_name(parameters, node->name) < parameters->count) {
        node->kind = KG_NODE_ARGUMENT;
        node->which = find_name(parameters, node->name);
    } else if (names_reduced(node->name)) {
        resolve_reduced(within, node);
    } else if (find_name(&s->indices, node->name) < s->indices.count) {
        node->kind = KG_NODE_INDEX;
        node->which = find_name(&s->indices, node->name);
        node->indices = KG_INDEX(node->which);
    } else {
        node->kind = KG_NODE_ACCESS;
        node->is_whole = s->has_whole_names && !within->is_operator && !within->is_pipe;
    }
}

static void resolve_size(kg_statement *s, kg_node *call)
{
    kg_node *const *args = call->args.items;
    if (call->args.count != 2 || args[0]->kind != KG_NODE_NAME || args[1]->kind != KG_NODE_NUMBER)
        REFUSE(s, call->spot, "`size` takes an array and an axis; write it as `size(x, 0)`");
    call->kind = KG_NODE_SIZE;
    call->which = use_operand(s, args[0]);
    call->number = args[1]->number;
    call->args.count = 0;
}

static kg_node *resolve(scope within, kg_node *node);

static void resolve_args(scope within, kg_node *node)
{
    node->size = node->depth = 1;
    node->indices |= node->is_whole ? KG_WHOLE_AXES : 0;
    for (size_t i = 0; i < node->args.count; i++) {
        const kg_node *arg = node->args.items[i] = resolve(within, node->args.items[i]);
        node->indices |= arg->indices;
        node->size += arg->size;
        node->depth = arg->depth < node->depth ? node->depth : arg->depth + 1;
    }
    check_depth(&within, node, node->depth);
    if (node->size > LARGEST_EXPRESSION)
        kg_raise_at(within.s->arena, KG_UNSUPPORTED, node->spot,
                    "with its local names written out, the expression has more than %d parts; "
                    "split the formula",
                    LARGEST_EXPRESSION);
}

static bool uses_reduced(const kg_node *node)
{
    bool found = node->kind == KG_NODE_REDUCED || node->kind == KG_NODE_ARGUMENT;
    for (size_t i = 0; !found && i < node->args.count; i++)
        found = uses_reduced(node->args.items[i]);
    return found;
}

static kg_node *resolve(scope within, kg_node *node)
{
    if (node->is_resolved)
        return node;
    check_depth(&within, node, (size_t)within.depth++);
    kg_definition *local = node->kind == KG_NODE_NAME ? find_local(&within, node->name) : NULL;
    if (local) {
        local->value = resolve(within, local->value);
        local->value->is_local = true;
        return local->value;
    }
    if (node->kind == KG_NODE_TUPLE)
        REFUSE(within.s, node->spot, "a tuple cannot be part of an expression; drop the comma");
    if (node->kind == KG_NODE_NAME)
        resolve_name(&within, node);
    if (kg_node_calls(node, "size"))
        resolve_size(within.s, node);
    resolve_args(within, node);
    node->is_resolved = true;
    if (node->kind == KG_NODE_ACCESS && uses_reduced(node))
        REFUSE(within.s, node->spot,
               "a subscript cannot use what the reduction has computed; use a second formula");
    return node->kind == KG_NODE_ACCESS ? share_access(within.s, node) : node;
}

static void resolve_all(scope within, kg_nodes *nodes)
{
    for (size_t i = 0; i < nodes->count; i++)
        nodes->items[i] = resolve(within, nodes->items[i]);
}

static void mark_uses(kg_statement *s, const kg_node *node, bool in_subscript)
{
    if (node->kind == KG_NODE_ACCESS) {
        s->operands.items[node->which].is_value |= !in_subscript;
        s->operands.items[node->which].sets_shape |= in_subscript;
    }
    for (size_t i = 0; i < node->args.count; i++)
        mark_uses(s, node->args.items[i], in_subscript || node->kind == KG_NODE_ACCESS);
}

static void mark_all_uses(kg_statement *s, const kg_nodes *nodes, bool in_subscript)
{
    for (size_t i = 0; i < nodes->count; i++)
        mark_uses(s, nodes->items[i], in_subscript);
}

/* ---- The parts of a statement ---- */

static void resolve_left(scope within, kg_node *left)
{
    kg_statement *s = within.s;
    left->kind = KG_NODE_ACCESS;
    resolve_args(within, left);
    mark_all_uses(s, &left->args, true);
    if (s->assignment != KG_DEFINE)
        left->which = use_operand(s, left);
    if (find_name(&s->results, left->name) < s->results.count)
        REFUSE(s, left->spot, "`%s` is on the left twice; give each result its own name",
               left->name);
    const kg_node *first = s->results.count ? s->results.items[0] : left;
    if (left->indices != first->indices || left->is_whole != first->is_whole)
        REFUSE(s, left->spot, "`%s` has other indices than `%s`; give all results the same ones",
               left->name, first->name);
    KG_PUSH(s->arena, s->results, left);
}

static void check_width(const kg_statement *s, kg_spot spot, const char *part, size_t width,
                        size_t wanted)
{
    if (width != wanted)
        REFUSE(s, spot, "%s has %zu components, but the right side has %zu; make them agree", part,
               width, wanted);
}

/* Parts that are computed once for each result cannot use an index that is reduced. */
static void check_kept(const kg_statement *s, const kg_nodes *nodes, kg_index_set allowed,
                       const char *part)
{
    for (size_t i = 0; i < nodes->count; i++) {
        const kg_node *node = nodes->items[i];
        if (!(node->indices & ~allowed))
            continue;
        check_kept(s, &node->args, allowed, part);
        REFUSE(s, node->spot, "%s cannot use `%s`, which is reduced; move it into the right side",
               part, node->name);
    }
}

static void check_constant(const kg_statement *s, const kg_nodes *nodes)
{
    for (size_t i = 0; i < nodes->count; i++) {
        if (nodes->items[i]->kind != KG_NODE_NUMBER && nodes->items[i]->kind != KG_NODE_CALL)
            REFUSE(s, nodes->items[i]->spot, "an identity is a constant; write it as a number");
        check_constant(s, &nodes->items[i]->args);
    }
}

static void resolve_operator(scope within, kg_index_set allowed)
{
    kg_statement *s = within.s;
    kg_operator *own = &s->own;
    for (size_t i = 0; i < own->parameters.count; i++)
        if (find_name(&own->parameters, own->parameters.items[i]->name) < i)
            REFUSE(s, own->parameters.items[i]->spot,
                   "the operator has two parameters called `%s`; rename one",
                   own->parameters.items[i]->name);
    resolve_all(within, &own->body);
    resolve_all(within, &own->identity);
    check_constant(s, &own->identity);
    check_width(s, own->identity.items[0]->spot, "the identity", own->identity.count,
                s->values.count);
    if (own->function)
        return;
    check_width(s, own->spot, "the operator's parameter", own->parameters.count / 2,
                s->values.count);
    check_width(s, own->body.items[0]->spot, "the operator's result", own->body.count,
                s->values.count);
    check_kept(s, &own->body, allowed, "the operator");
    mark_all_uses(s, &own->body, false);
}

static void resolve_ranges(scope within)
{
    kg_statement *s = within.s;
    kg_index_set ranged = 0;
    for (size_t i = 0; i < s->ranges.count; i++) {
        kg_definition *range = &s->ranges.items[i];
        range->name->which = find_name(&s->indices, range->name->name);
        if (ranged & KG_INDEX(range->name->which))
            REFUSE(s, range->name->spot, "`%s` has a range already; keep one", range->name->name);
        ranged |= KG_INDEX(range->name->which);
        range->value = resolve(within, range->value);
        range->end = resolve(within, range->end);
        mark_uses(s, range->value, true);
        mark_uses(s, range->end, true);
    }
}

static kg_index_set resolve_scan(kg_statement *s, kg_index_set kept)
{
    if (!s->scanned)
        return 0;
    s->scanned->which = find_name(&s->indices, s->scanned->name);
    if (!(kept & KG_INDEX(s->scanned->which)))
        REFUSE(s, s->scanned->spot, "`%s` is no index of the result; scan along one that is",
               s->scanned->name);
    for (size_t i = 0; i < s->indices.count; i++)
        if (!(kept & KG_INDEX(i)))
            REFUSE(s, s->indices.items[i]->spot,
                   "a scan cannot also reduce over `%s`; do that in a formula of its own",
                   s->indices.items[i]->name);
    return KG_INDEX(s->scanned->which);
}

void kg_resolve_names(kg_statement *s)
{
    scope outer = {s, &s->locals, .visible = s->locals.count}, pipe = outer;
    scope inner = {s, &s->own.locals, s->own.locals.count, .is_operator = true};
    pipe.is_pipe = true;
    search found = {.seen = KG_NEW_ARRAY(s->arena, uint8_t, s->node_count)};
    find_all_indices(outer, &s->lefts, &found);
    find_all_indices(outer, &s->values, &found);
    find_all_indices(pipe, &s->pipe, &found);
    for (size_t i = 0; i < s->ranges.count; i++)
        declare_index(s, s->ranges.items[i].name);
    order_indices(s, &found);
    find_all_indices(inner, &s->own.body, &found);

    for (size_t i = 0; i < s->lefts.count; i++)
        if (s->lefts.items[i])
            resolve_left(outer, s->lefts.items[i]);
    if (!s->results.count)
        REFUSE(s, s->start, "every result is dropped; name one");
    kg_index_set kept = s->results.items[0]->indices;
    resolve_all(outer, &s->values);
    resolve_ranges(outer);
    resolve_all(pipe, &s->pipe);
    check_width(s, s->results.items[0]->spot, "the left side", s->lefts.count,
                s->pipe.count ? s->pipe.count : s->values.count);
    check_kept(s, &s->pipe, kept, "the function after `|>`");
    mark_all_uses(s, &s->values, false);
    mark_all_uses(s, &s->pipe, false);
    kg_index_set scanned = resolve_scan(s, kept);
    if (s->reduction == KG_REDUCE_OPERATOR)
        resolve_operator(inner, kept & ~scanned);
}
