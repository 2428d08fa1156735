/* The range of each index: the largest that keeps every access in bounds.
 *
 * Axes that an index runs along plainly must agree. Every other affine subscript is a constraint,
 * which narrows the one index in it, or gives a range to the one that has none yet. */
#include "formula/problem.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const int64_t largest_number = INT64_C(1) << 52;

/* ---- Affine forms ---- */

static bool is_moderate(double number)
{
    return fabs(number) < (double)largest_number;
}

static bool add_scaled(kg_affine *sum, const kg_affine *term, int64_t scale)
{
    for (int i = -1; i < KG_MOST_NAMED_INDICES; i++) {
        int64_t *part = i < 0 ? &sum->constant : &sum->factors[i];
        int64_t added = i < 0 ? term->constant : term->factors[i];
        if (!is_moderate((double)*part + (double)added * (double)scale))
            return false;
        *part += added * scale;
        if (i >= 0)
            sum->indices = (sum->indices & ~KG_INDEX(i)) | (*part ? KG_INDEX(i) : 0);
    }
    return true;
}

static bool find_affine_call(const kg_problem *p, const kg_node *call, kg_affine *form)
{
    kg_affine x, y = {0};
    size_t count = call->args.count;
    if (count > 2 || !kg_find_affine(p, call->args.items[0], &x) ||
        (count == 2 && !kg_find_affine(p, call->args.items[1], &y)))
        return false;
    if (kg_node_calls(call, "+") || kg_node_calls(call, "-"))
        return add_scaled(form, &x, count == 1 ? -1 : 1) &&
               add_scaled(form, &y, call->name[0] == '-' ? -1 : 1);
    if (kg_node_calls(call, "*") && (!x.indices || !y.indices))
        return x.indices ? add_scaled(form, &x, y.constant) : add_scaled(form, &y, x.constant);
    if (!kg_node_calls(call, "//") || x.indices || y.indices || y.constant == 0)
        return false;
    form->constant = kg_divide_down(x.constant, y.constant);
    return true;
}

int64_t kg_size_of(const kg_problem *p, const kg_node *size)
{
    const kg_view *view = p->views[size->which];
    size_t rank = view ? view->layout.rank : 0;
    if (size->number >= (double)rank || size->number != floor(size->number))
        KG_REFUSE(p, size->spot, "`%s` has %zu axes, so it has no axis %g; count them from 0",
                  p->s->operands.items[size->which].name, rank, size->number);
    return view->layout.shape[(size_t)size->number];
}

bool kg_find_affine(const kg_problem *p, const kg_node *node, kg_affine *form)
{
    *form = (kg_affine){0};
    double number = node->number;
    switch (node->kind) {
    case KG_NODE_INDEX:
        form->factors[node->which] = 1;
        form->indices = KG_INDEX(node->which);
        return true;
    case KG_NODE_CALL: return find_affine_call(p, node, form);
    case KG_NODE_SIZE: number = (double)kg_size_of(p, node); break;
    case KG_NODE_ACCESS:
        if (p->views[node->which] || !p->s->operands.items[node->which].sets_shape)
            return false;
        number = p->numbers[node->which];
        break;
    case KG_NODE_NUMBER: break;
    default: return false;
    }
    if (!is_moderate(number) || !kg_is_whole_number(number))
        return false;
    form->constant = (int64_t)number;
    return true;
}

void kg_affine_bounds(const kg_problem *p, const kg_affine *form, int64_t bounds[2])
{
    bounds[0] = bounds[1] = form->constant;
    for (int i = 0; i < KG_MOST_NAMED_INDICES; i++) {
        int64_t factor = form->factors[i], first = p->starts[i];
        int64_t last = first + (p->extents.of[i] > 0 ? p->extents.of[i] - 1 : 0);
        if (!is_moderate((double)factor * (double)first) ||
            !is_moderate((double)factor * (double)last))
            KG_REFUSE(p, p->s->indices.items[i]->spot,
                      "a multiple of `%s` in a subscript passes 2^52; use smaller numbers",
                      p->s->indices.items[i]->name);
        bounds[factor < 0] += factor * first;
        bounds[factor >= 0] += factor * last;
    }
}

int kg_plain_index(const kg_node *subscript)
{
    return subscript->kind == KG_NODE_INDEX ? (int)subscript->which : -1;
}

/* ---- Constraints ---- */

typedef struct constraint {
    const kg_node *access, *subscript;
    size_t axis;
    kg_affine form;
    int64_t length, low, high; /* the form's values lie from low to high */
} constraint;

typedef struct solver {
    kg_problem *p;
    KG_VECTOR(constraint) constraints;
    kg_index_set ranged, given;
    const constraint *plain_uses[KG_MOST_INDICES];
} solver;

static int64_t constant_of(const kg_problem *p, const kg_node *node, const char *what)
{
    kg_affine form;
    if (!kg_find_affine(p, node, &form) || form.indices)
        KG_REFUSE(p, node->spot,
                  "%s must be a whole number that is known beforehand; make it of numbers and "
                  "`size(x, 0)`",
                  what);
    return form.constant;
}

static void add_constraint(solver *v, const kg_node *access, size_t axis, int64_t length)
{
    const kg_node *subscript = access->args.items[axis];
    constraint c = {access, subscript, axis, .length = length, .high = length - 1};
    kg_edge edge = kg_subscript_edge(subscript);
    if (edge && subscript->args.count == 1)
        return;
    if (edge) {
        c.low -= constant_of(v->p, subscript->args.items[1], "the width of a pad");
        c.high += constant_of(v->p, subscript->args.items[subscript->args.count - 1],
                              "the width of a pad");
    }
    if (kg_find_affine(v->p, kg_subscript_value(subscript), &c.form))
        KG_PUSH(v->p->work, v->constraints, c);
}

static void add_constraints(solver *v, const kg_node *access)
{
    const kg_view *view = v->p->views[access->which];
    size_t rank = view ? view->layout.rank : 0;
    if (access->is_whole)
        return;
    if (!view && access->args.count)
        KG_REFUSE(v->p, access->spot,
                  "`%s` has subscripts, but is given a number; give it an array", access->name);
    if (rank != access->args.count)
        KG_REFUSE(v->p, access->spot,
                  "`%s` has %zu subscripts here, but its array has %zu axes; give it one for each",
                  access->name, access->args.count, rank);
    for (size_t axis = 0; axis < rank; axis++)
        add_constraint(v, access, axis, view->layout.shape[axis]);
}

static void take_given_ranges(solver *v)
{
    kg_problem *p = v->p;
    for (size_t i = 0; i < p->s->ranges.count; i++) {
        const kg_definition *range = &p->s->ranges.items[i];
        int64_t start = constant_of(p, range->value, "the start of a range");
        int64_t end = constant_of(p, range->end, "the end of a range");
        p->starts[range->name->which] = start;
        p->extents.of[range->name->which] = end > start ? end - start : 0;
        v->ranged = v->given |= KG_INDEX(range->name->which);
    }
}

static void take_plain_use(solver *v, const constraint *c)
{
    int index = kg_plain_index(c->subscript);
    if (index < 0 || v->given & KG_INDEX(index))
        return;
    const constraint *earlier = v->plain_uses[index];
    if (earlier && earlier->length != c->length)
        KG_REFUSE(v->p, c->subscript->spot,
                  "`%s` runs along axis %zu of `%s`, of length %" PRId64
                  ", and along axis %zu of `%s`, of length %" PRId64
                  "; make them agree, or give a range with `for`",
                  c->subscript->name, earlier->axis, earlier->access->name, earlier->length,
                  c->axis, c->access->name, c->length);
    v->plain_uses[index] = c;
    v->p->extents.of[index] = c->length;
    v->ranged |= KG_INDEX(index);
}

/* Keeps the values of `index` for which `c` holds, whatever the other indices are. */
static void narrow(solver *v, const constraint *c, int index)
{
    kg_problem *p = v->p;
    kg_affine others = c->form;
    int64_t factor = others.factors[index], bounds[2];
    others.factors[index] = 0;
    kg_affine_bounds(p, &others, bounds);
    int64_t low = c->low - bounds[0], high = c->high - bounds[1];
    int64_t first = -kg_divide_down(-(factor > 0 ? low : high), factor);
    int64_t end = kg_divide_down(factor > 0 ? high : low, factor) + 1;
    int64_t old_end = p->starts[index] + p->extents.of[index];
    if (v->ranged & KG_INDEX(index) && old_end < end)
        end = old_end;
    if (first > p->starts[index])
        p->starts[index] = first;
    p->extents.of[index] = end > p->starts[index] ? end - p->starts[index] : 0;
    v->ranged |= KG_INDEX(index);
}

/* Indices start at 0, unless a pad lets one start that much earlier. */
static void extend_before_zero(const solver *v, const constraint *c)
{
    for (kg_index_set open = c->form.indices & ~v->ranged; open; open &= open - 1) {
        int index = __builtin_ctz(open);
        int64_t factor = c->form.factors[index];
        int64_t first =
            kg_divide_down(factor > 0 ? c->low : c->length - 1 - c->high, llabs(factor));
        if (first < v->p->starts[index])
            v->p->starts[index] = first;
    }
}

static bool is_single(kg_index_set set)
{
    return set && !(set & (set - 1));
}

static bool range_more_indices(solver *v)
{
    kg_index_set known = v->ranged;
    for (size_t i = 0; i < v->constraints.count; i++) {
        kg_index_set open = v->constraints.items[i].form.indices & ~known;
        if (is_single(open))
            narrow(v, &v->constraints.items[i], __builtin_ctz(open));
    }
    return v->ranged != known;
}

static void enforce(solver *v, const constraint *c)
{
    int64_t bounds[2];
    kg_affine_bounds(v->p, &c->form, bounds);
    if ((bounds[0] >= c->low && bounds[1] <= c->high) ||
        kg_count_points(&v->p->extents, c->form.indices) == 0)
        return;
    kg_index_set free = c->form.indices & ~v->given;
    if (!free)
        KG_REFUSE(v->p, c->subscript->spot,
                  "this subscript reaches %" PRId64 ", but axis %zu of `%s` has length %" PRId64
                  "; narrow the range, or use `mod`, `clamp` or `pad`",
                  bounds[0] < c->low ? bounds[0] : bounds[1], c->axis, c->access->name, c->length);
    narrow(v, c, __builtin_ctz(free));
}

/* A convolution with a stride would come out with the usual shape, but shifted. */
static void check_front_pad(const solver *v, const constraint *c)
{
    int64_t bounds[2];
    kg_affine_bounds(v->p, &c->form, bounds);
    int64_t missed = bounds[0] - c->low;
    for (int i = 0; i < KG_MOST_NAMED_INDICES && c->low < 0 && missed > 0; i++)
        if (missed < c->form.factors[i] && !(v->given & KG_INDEX(i)))
            KG_REFUSE(v->p, c->subscript->spot,
                      "in steps of %" PRId64
                      ", this subscript cannot start where the pad does, at %" PRId64
                      "; subtract the pad's width from it, or give `%s` a range with `for`",
                      c->form.factors[i], c->low, v->p->s->indices.items[i]->name);
}

static void range_named_indices(kg_problem *p)
{
    const kg_statement *s = p->s;
    solver v = {.p = p};
    for (size_t i = 0; i < s->accesses.count; i++)
        add_constraints(&v, s->accesses.items[i]);
    for (size_t i = 0; i < s->results.count && s->assignment != KG_DEFINE; i++)
        add_constraints(&v, s->results.items[i]);
    const constraint *all = v.constraints.items;
    take_given_ranges(&v);
    for (size_t i = 0; i < v.constraints.count; i++)
        take_plain_use(&v, &all[i]);
    for (size_t i = 0; i < v.constraints.count; i++)
        extend_before_zero(&v, &all[i]);
    for (size_t i = 0; i < v.constraints.count; i++)
        if (is_single(all[i].form.indices) && !(all[i].form.indices & v.given))
            narrow(&v, &all[i], __builtin_ctz(all[i].form.indices));
    while (range_more_indices(&v))
        continue;
    for (size_t i = 0; i < s->indices.count; i++)
        if (!(v.ranged & KG_INDEX(i)))
            KG_REFUSE(p, s->indices.items[i]->spot,
                      "no axis gives `%s` a range; add one, as in `for %s in 0:10`",
                      s->indices.items[i]->name, s->indices.items[i]->name);
    for (size_t i = 0; i < v.constraints.count; i++)
        enforce(&v, &all[i]);
    for (size_t i = 0; i < v.constraints.count; i++)
        check_front_pad(&v, &all[i]);
}

/* ---- Whole arrays ---- */

static void broadcast(kg_problem *p, const kg_node *access, const kg_node **setters, bool is_target)
{
    const kg_layout *layout = &p->views[access->which]->layout;
    for (size_t axis = 0; axis < layout->rank; axis++) {
        size_t index = KG_FIRST_WHOLE_AXIS + p->whole_rank - layout->rank + axis;
        int64_t length = layout->shape[axis];
        if (length == 1 && !is_target)
            continue;
        if (setters[index] && p->extents.of[index] != length)
            KG_REFUSE(p, access->spot,
                      "axis %zu of `%s` has length %" PRId64 ", but `%s` has length %" PRId64
                      " there; make them agree, or make one 1 to broadcast it",
                      axis, access->name, length, setters[index]->name, p->extents.of[index]);
        setters[index] = access;
        p->extents.of[index] = length;
    }
}

static void range_whole_axes(kg_problem *p)
{
    const kg_statement *s = p->s;
    kg_nodes wholes = {0};
    for (size_t i = 0; i < s->results.count && s->assignment != KG_DEFINE; i++)
        if (s->results.items[i]->is_whole)
            KG_PUSH(p->work, wholes, s->results.items[i]);
    size_t targets = wholes.count;
    for (size_t i = 0; i < s->accesses.count; i++)
        if (s->accesses.items[i]->is_whole && p->views[s->accesses.items[i]->which])
            KG_PUSH(p->work, wholes, s->accesses.items[i]);
    for (size_t i = 0; i < wholes.count; i++)
        if (p->views[wholes.items[i]->which]->layout.rank > p->whole_rank)
            p->whole_rank = p->views[wholes.items[i]->which]->layout.rank;
    const kg_node *setters[KG_MOST_INDICES] = {0};
    for (size_t i = 0; i < wholes.count; i++) {
        size_t rank = p->views[wholes.items[i]->which]->layout.rank;
        if (i < targets && rank != p->whole_rank)
            KG_REFUSE(p, wholes.items[i]->spot,
                      "`%s` has %zu axes, but its value has %zu; give it as many",
                      wholes.items[i]->name, rank, p->whole_rank);
        broadcast(p, wholes.items[i], setters, i < targets);
    }
}

void kg_find_ranges(kg_problem *p)
{
    for (int i = 0; i < KG_MOST_INDICES; i++)
        p->extents.of[i] = 1;
    range_named_indices(p);
    range_whole_axes(p);
    double points = 1;
    for (int i = 0; i < KG_MOST_INDICES; i++)
        points *= p->extents.of[i] ? (double)p->extents.of[i] : 1;
    if (!is_moderate(points))
        KG_REFUSE(p, p->s->start,
                  "the indices span %.3g points, and the limit is 2^52; split the formula", points);
}
