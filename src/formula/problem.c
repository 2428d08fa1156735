/* Poses a problem: the types, which indices are kept, and the results' shapes. */
#include "formula/writer.h"

#include <math.h>

/* ---- Types ---- */

bool kg_is_whole_number(double number)
{
    return number >= -0x1p63 && number < 0x1p63 && number == floor(number);
}

static kg_dtype join_floats(kg_dtype x, kg_dtype y)
{
    if (!x || x == y)
        return y;
    return x == KG_DTYPE_FLOAT64 || y == KG_DTYPE_FLOAT64 ? KG_DTYPE_FLOAT64 : KG_DTYPE_FLOAT32;
}

static bool is_unsigned(kg_dtype integer)
{
    return kg_type_dtype(kg_dtype_type(integer)) != integer;
}

static kg_dtype join_integers(kg_dtype x, kg_dtype y)
{
    if (!x || x == y || x == KG_DTYPE_BOOL)
        return y;
    if (y == KG_DTYPE_BOOL)
        return x;
    bool needs_top_bit = x == KG_DTYPE_UINT64 || y == KG_DTYPE_UINT64;
    return needs_top_bit && is_unsigned(x) && is_unsigned(y) ? KG_DTYPE_UINT64 : KG_DTYPE_INT64;
}

static bool is_target(const kg_statement *s, size_t operand)
{
    for (size_t i = 0; i < s->results.count && s->assignment != KG_DEFINE; i++)
        if (s->results.items[i]->which == operand)
            return true;
    return false;
}

/* A float with no axes takes the type of the other arrays, as a number does. */
static void find_dtypes(kg_problem *p)
{
    kg_dtype of_scalars = KG_DTYPE_UNKNOWN;
    for (size_t i = 0; i < p->s->operands.count; i++) {
        const kg_operand_use *use = &p->s->operands.items[i];
        const kg_view *view = p->views[i];
        bool is_written = is_target(p->s, i);
        if (view ? view->layout.dtype == KG_DTYPE_UNKNOWN : is_written)
            KG_REFUSE(p, use->spot, "`%s` must be an array of numbers; give it one", use->name);
        if (!view || (!use->is_value && !is_written))
            continue;
        kg_dtype dtype = view->layout.dtype;
        if (!kg_dtype_is_float(dtype))
            p->integer_dtype = join_integers(p->integer_dtype, dtype);
        else if (view->layout.rank > 0 || is_written)
            p->real_dtype = join_floats(p->real_dtype, dtype);
        else
            of_scalars = join_floats(of_scalars, dtype);
    }
    p->real_dtype = p->real_dtype ? p->real_dtype : of_scalars;
    p->real = p->real_dtype == KG_DTYPE_FLOAT64 ? KG_F64 : KG_F32;
}

bool kg_has_only_integers(const kg_problem *p)
{
    return p->integer_dtype && !p->real_dtype;
}

kg_dtype kg_result_dtype(const kg_problem *p, kg_kind kind)
{
    const kg_statement *s = p->s;
    if (kind == KG_REAL || (kind <= KG_TALLY && p->real_dtype))
        return p->real_dtype ? p->real_dtype : KG_DTYPE_FLOAT32;
    bool picks = s->reduction == KG_REDUCE_MAX || s->reduction == KG_REDUCE_MIN;
    bool may_grow = (p->reduced || s->is_scan) && !picks;
    kg_dtype dtype = p->integer_dtype;
    if (kind == KG_BOOLEAN && !may_grow && (!dtype || dtype == KG_DTYPE_BOOL))
        return KG_DTYPE_BOOL;
    bool is_narrow = kg_dtype_size(dtype) < sizeof(int32_t);
    return dtype <= KG_DTYPE_BOOL || (is_narrow && may_grow) ? KG_DTYPE_INT64 : dtype;
}

static bool goes_to_integers(const kg_problem *p, size_t component)
{
    const kg_statement *s = p->s;
    const kg_node *left = s->pipe.count ? NULL : s->lefts.items[component];
    return left && s->assignment != KG_DEFINE &&
           !kg_dtype_is_float(p->views[left->which]->layout.dtype);
}

/* Among floats a tally is one, unless it is counted into integers, which a float would round. */
static kg_kind settle(const kg_problem *p, size_t component, kg_kind kind)
{
    bool adapts = kind <= KG_TALLY && p->real_dtype && !goes_to_integers(p, component);
    return adapts || p->s->reduction == KG_REDUCE_LOGSUMEXP ? KG_REAL : kind;
}

static kg_values unknown_tuple(kg_writer *w)
{
    kg_values tuple = {0};
    for (size_t i = 0; i < w->p->s->values.count; i++)
        KG_PUSH(w->p->work, tuple, kg_undef(w->module, kg_kind_type(w->p, w->p->kinds[i])));
    return tuple;
}

/* A component is real if the operator makes it so, which may make another real in turn. */
static void widen_for_operator(kg_problem *p, const kg_instance *at)
{
    for (size_t round = 0; round < p->s->values.count; round++) {
        kg_kind kinds[KG_MOST_RESULTS] = {0};
        kg_values tuple = unknown_tuple(at->w);
        kg_build_operator(at, &tuple, &tuple, kinds);
        bool changed = false;
        for (size_t i = 0; i < tuple.count; i++) {
            changed |= kinds[i] > p->kinds[i];
            p->kinds[i] = kinds[i] > p->kinds[i] ? kinds[i] : p->kinds[i];
        }
        if (!changed)
            return;
    }
}

/* Builds the expressions once, and throws the code away. */
static void find_kinds(kg_problem *p)
{
    const kg_statement *s = p->s;
    kg_writer *w = kg_writer_create(p, "trial", &p->extents, 0);
    kg_instance at = kg_instance_at(w, kg_origin(w));
    for (size_t i = 0; i < s->values.count; i++) {
        kg_kind kind = kg_build_node(&at, s->values.items[i]).kind;
        p->is_flag[i] = kind == KG_BOOLEAN;
        p->kinds[i] = settle(p, i, kind);
    }
    if (s->reduction == KG_REDUCE_OPERATOR)
        widen_for_operator(p, &at);
    at.inputs = unknown_tuple(w).items;
    for (size_t i = 0; i < s->lefts.count; i++)
        p->result_kinds[i] =
            s->pipe.count ? kg_build_node(&at, s->pipe.items[i]).kind : p->kinds[i];
}

/* ---- Indices ---- */

static kg_index_set chosen_axes(const kg_problem *p)
{
    kg_index_set axes = 0;
    for (size_t i = 0; i < p->s->axes.count; i++) {
        int axis = p->s->axes.items[i], rank = (int)p->whole_rank;
        if (axis < -rank || axis >= rank)
            kg_raise(p->work, KG_BAD_ARGUMENT, KG_NOWHERE,
                     "the arrays have %d axes, so there is no axis %d; count them from 0", rank,
                     axis);
        kg_index_set index = KG_INDEX(KG_FIRST_WHOLE_AXIS + (axis < 0 ? axis + rank : axis));
        if (axes & index)
            kg_raise(p->work, KG_BAD_ARGUMENT, KG_NOWHERE, "axis %d is named twice; name it once",
                     axis);
        axes |= index;
    }
    return axes;
}

static void divide_indices(kg_problem *p)
{
    const kg_statement *s = p->s;
    kg_index_set whole = (KG_INDEX(p->whole_rank) - 1) << KG_FIRST_WHOLE_AXIS;
    kg_index_set all = (KG_INDEX(s->indices.count) - 1) | whole;
    kg_index_set axes = s->reduces_all_axes ? whole : chosen_axes(p);
    p->kept = all & s->results.items[0]->indices & ~(s->is_scan ? 0 : axes);
    p->reduced = all & ~p->kept;
    p->scanned = s->scanned ? (int)s->scanned->which : s->is_scan ? __builtin_ctz(axes) : -1;
    if (s->is_scan && p->reduced)
        KG_REFUSE(p, s->start, "a scan cannot also reduce over `...`; name those axes on the left");
}

/* ---- Results ---- */

static int64_t new_length(const kg_problem *p, const kg_node *left, const kg_node *subscript)
{
    if (kg_plain_index(subscript) >= 0)
        return p->extents.of[subscript->which];
    kg_affine form;
    int64_t bounds[2] = {-1};
    if (kg_find_affine(p, subscript, &form))
        kg_affine_bounds(p, &form, bounds);
    if (bounds[0] < 0)
        KG_REFUSE(p, subscript->spot,
                  "this subscript does not say how long `%s` is, or goes below 0; make the array "
                  "first, and write into it with `+=` or `=`",
                  left->name);
    return kg_count_points(&p->extents, form.indices) ? bounds[1] + 1 : 0;
}

static kg_layout new_layout(const kg_problem *p, const kg_node *left, kg_kind kind)
{
    kg_order whole = kg_order_of(left->is_whole ? p->kept : 0);
    kg_layout layout = {kg_result_dtype(p, kind),
                        .rank = left->is_whole ? whole.count : left->args.count};
    double count = 1;
    for (size_t axis = layout.rank; axis-- > 0;) {
        layout.shape[axis] = left->is_whole ? p->extents.of[whole.items[axis]]
                                            : new_length(p, left, left->args.items[axis]);
        layout.strides[axis] = (int64_t)count;
        count *= layout.shape[axis] ? (double)layout.shape[axis] : 1;
        if (count >= 0x1p52)
            KG_REFUSE(p, left->spot, "`%s` would have over 2^52 elements; use smaller subscripts",
                      left->name);
    }
    return layout;
}

static void lay_out_results(kg_problem *p)
{
    const kg_statement *s = p->s;
    for (size_t i = 0, result = 0; i < s->lefts.count; i++) {
        const kg_node *left = s->lefts.items[i];
        if (!left)
            continue;
        int slot = KG_RESULT_SLOTS + (int)result;
        if (s->assignment == KG_DEFINE) {
            kg_layout layout = new_layout(p, left, p->result_kinds[i]);
            p->views[slot] = kg_view_create(p->schedule, left->name, slot, &layout);
            p->is_blank[slot] = true;
        }
        p->lefts[result] = kg_place_in(p, left, p->views[slot]);
        p->results[result++] = p->views[slot]->layout;
    }
}

void kg_place_accesses(kg_problem *p)
{
    const kg_statement *s = p->s;
    p->places = KG_NEW_ARRAY(p->schedule->arena, const kg_place *, s->node_count);
    for (size_t i = 0; i < s->accesses.count; i++) {
        const kg_node *access = s->accesses.items[i];
        if (p->views[access->which])
            p->places[access->id] = kg_place_in(p, access, p->views[access->which]);
    }
}

void kg_pose_problem(kg_problem *p)
{
    find_dtypes(p);
    kg_find_ranges(p);
    divide_indices(p);
    kg_place_accesses(p);
    find_kinds(p);
    if (p->s->reduction == KG_REDUCE_OPERATOR && !p->s->own.is_unchecked)
        kg_check_operator(p);
    lay_out_results(p);
}
