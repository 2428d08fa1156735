/* Reading and writing the element of a place at a point. No access leaves its array. */
#include "array/array.h"
#include "formula/writer.h"

#include <assert.h>
#include <stdlib.h>

enum { SMALL_START = 16, SMALL_STRIDE = 4 };

/* ---- The linear part ---- */

static kg_value *build_term(kg_writer *w, const kg_view *view, const char *part, int64_t number,
                            int64_t small)
{
    if (llabs(number) <= small)
        return kg_int(w->module, w->index, number);
    int64_t run = w->has_runs && number % KG_RUN_ELEMENTS == 0 ? KG_RUN_ELEMENTS : 1;
    kg_value *size =
        kg_build_size(w, kg_format(w->p->work, "%s_%s", view->name, part), number / run);
    return kg_build_times(w, size, kg_int(w->module, w->index, run));
}

static kg_value *build_start(kg_writer *w, const kg_place *place)
{
    const kg_view *view = place->view;
    kg_value *start = build_term(w, view, "start", place->start, SMALL_START);
    if (view->alignment == KG_AT_START)
        return start;
    int64_t run = w->has_runs && view->alignment == KG_AT_RUN ? KG_RUN_ELEMENTS : 1;
    kg_scalar_source offset = {kg_format(w->p->work, "%s_offset", view->name), KG_OFFSET,
                               view->offset_slot, run};
    return kg_build_step(w, kg_build_argument(w, w->index, offset), run, start);
}

static bool lies_along(const kg_writer *w, const kg_place *place, const kg_order *run)
{
    for (size_t i = 1; i < run->count; i++)
        if (!kg_indices_adjoin(place, &w->extents, run->items[i - 1], run->items[i]))
            return false;
    return true;
}

static kg_value *build_linear(kg_writer *w, const kg_place *place, const kg_point *point)
{
    kg_value *counters[KG_MOST_INDICES];
    kg_index_set open = place->indices;
    for (int i = 0; i < KG_MOST_INDICES; i++) {
        counters[i] = point->counters[i];
        if (point->runs[i] && lies_along(w, place, &point->members[i])) {
            open &= ~kg_order_set(&point->members[i]) | KG_INDEX(i);
            counters[i] = point->runs[i];
        }
    }
    kg_value *offset = build_start(w, place);
    for (int i = 0; i < KG_MOST_INDICES; i++) {
        if (!(open & KG_INDEX(i)) || !place->strides[i] || w->extents.of[i] <= 1)
            continue;
        assert(counters[i]);
        const char *part = kg_format(w->p->work, "%s_stride", kg_index_name(w->p, i));
        kg_value *stride = build_term(w, place->view, part, place->strides[i], SMALL_STRIDE);
        offset = kg_build_plus(w, offset, kg_build_times(w, counters[i], stride));
    }
    return offset;
}

/* ---- Bends ---- */

typedef struct coordinate {
    kg_value *value;     /* as the subscript gives it */
    kg_value *within;    /* on the axis */
    kg_value *is_inside; /* NULL where the edge folds the value in */
} coordinate;

/* An affine subscript has known bounds, so that it needs neither 64 bits nor a division. */
static kg_value *build_subscript(kg_instance *at, const kg_bend *bend, bool *is_near)
{
    kg_writer *w = at->w;
    const kg_node *node = kg_subscript_value(bend->subscript);
    kg_affine form;
    int64_t bounds[2] = {INT64_MIN, INT64_MAX};
    if (kg_find_affine(w->p, node, &form))
        kg_affine_bounds(w->p, &form, bounds);
    *is_near = bounds[0] >= -bend->length && bounds[1] < 2 * bend->length;
    if (bounds[0] > -KG_LARGE_COUNT && bounds[1] < KG_LARGE_COUNT &&
        bend->length < KG_LARGE_COUNT) {
        kg_view axis = {.name = "subscript"};
        kg_place line = {&axis, .start = form.constant, .indices = form.indices};
        for (int i = 0; i < KG_MOST_NAMED_INDICES; i++) {
            line.start += form.factors[i] * w->p->starts[i];
            line.strides[i] = form.factors[i];
        }
        return build_linear(w, &line, at->point);
    }
    kg_datum datum = kg_build_node(at, node);
    if (!datum.whole)
        KG_REFUSE(w->p, node->spot,
                  "a subscript must be a whole number; use integers and `//`, or `int(...)`");
    return kg_build_as(w, datum, KG_SIGNED);
}

kg_value *kg_build_wrapped(kg_builder *b, kg_value *value, kg_value *length, bool is_near)
{
    kg_value *zero = kg_zero(b->module, value->type);
    if (is_near)
        value = kg_build_select(b, kg_build2(b, KG_OP_SLT, value, length), value,
                                kg_build2(b, KG_OP_SUB, value, length));
    else
        value = kg_build2(b, KG_OP_SREM, value, length);
    return kg_build_select(b, kg_build2(b, KG_OP_SLT, value, zero),
                           kg_build2(b, KG_OP_ADD, value, length), value);
}

static kg_value *build_length(kg_writer *w, const kg_place *place, const kg_bend *bend,
                              kg_type type)
{
    const char *name = kg_format(w->p->work, "%s_length%zu", place->view->name, bend->axis);
    return kg_build_argument(w, type, (kg_scalar_source){name, KG_FIXED, .value = bend->length});
}

static coordinate build_coordinate(kg_instance *at, const kg_place *place, const kg_bend *bend)
{
    kg_builder *b = &at->w->b;
    bool is_near;
    coordinate c = {.value = build_subscript(at, bend, &is_near)};
    kg_value *length = build_length(at->w, place, bend, c.value->type);
    kg_value *zero = kg_zero(b->module, c.value->type);
    kg_edge edge = bend->length ? kg_subscript_edge(bend->subscript) : KG_EDGE_NONE;
    if (edge == KG_EDGE_MOD) {
        c.within = kg_build_wrapped(b, c.value, length, is_near);
    } else if (edge == KG_EDGE_CLAMP) {
        c.within = kg_build2(b, KG_OP_SMIN, kg_build2(b, KG_OP_SMAX, c.value, zero),
                             kg_build2_int(b, KG_OP_SUB, length, 1));
    } else {
        c.is_inside = kg_build2(b, KG_OP_ULT, c.value, length);
        c.within = kg_build_only_if(b, c.is_inside, c.value);
    }
    c.within = kg_build_resize(b, at->w->index, c.within, true);
    return c;
}

/* In bytes. `*is_inside` is NULL where the element always exists. */
static kg_value *build_offset(kg_instance *at, const kg_place *place, kg_value **is_inside)
{
    kg_writer *w = at->w;
    kg_value *offset = build_linear(w, place, at->point);
    *is_inside = NULL;
    for (size_t i = 0; i < place->bend_count; i++) {
        const kg_bend *bend = &place->bends[i];
        coordinate c = build_coordinate(at, place, bend);
        const char *part = kg_format(w->p->work, "stride%zu", bend->axis);
        kg_value *stride = build_term(w, place->view, part, bend->stride, SMALL_STRIDE);
        offset = kg_build_plus(w, offset, kg_build_times(w, c.within, stride));
        *is_inside = kg_build_and(w, *is_inside, c.is_inside);
    }
    int64_t size = (int64_t)kg_dtype_size(place->view->layout.dtype);
    return kg_build_times(w, kg_build_resize(&w->b, KG_I64, offset, true),
                          kg_int(w->module, KG_I64, size));
}

/* ---- Elements ---- */

static kg_type stored_type(kg_dtype dtype)
{
    return dtype == KG_DTYPE_BOOL ? KG_I8 : kg_dtype_type(dtype);
}

static kg_value *convert_float(kg_builder *b, kg_type type, kg_value *value)
{
    if (type != value->type && (kg_type_size(type) == 2 || kg_type_size(value->type) == 2))
        value = kg_build_convert(b, KG_OP_FCONVERT, KG_F32, value);
    return kg_build_convert(b, KG_OP_FCONVERT, type, value);
}

static kg_datum unpack(kg_writer *w, kg_dtype dtype, kg_value *stored)
{
    if (kg_dtype_is_float(dtype))
        return kg_datum_of(KG_REAL, convert_float(&w->b, w->p->real, stored));
    if (dtype == KG_DTYPE_BOOL)
        return (kg_datum){KG_BOOLEAN, .whole = kg_build2_int(&w->b, KG_OP_NE, stored, 0)};
    bool is_signed = kg_type_dtype(stored->type) == dtype;
    return kg_datum_of(dtype == KG_DTYPE_UINT64 ? KG_UNSIGNED : KG_SIGNED,
                       kg_build_resize(&w->b, KG_I64, stored, is_signed));
}

static kg_value *pack(kg_writer *w, kg_dtype dtype, kg_datum datum)
{
    kg_builder *b = &w->b;
    if (kg_dtype_is_float(dtype))
        return convert_float(b, stored_type(dtype), kg_build_as(w, datum, KG_REAL));
    if (dtype == KG_DTYPE_UINT64 && !datum.whole)
        return kg_build_convert(b, KG_OP_FLOAT_TO_UINT, KG_I64, datum.real);
    kg_value *value = kg_build_as(w, datum, dtype == KG_DTYPE_BOOL ? datum.kind : KG_SIGNED);
    if (dtype == KG_DTYPE_BOOL)
        value = kg_build2(b, datum.kind == KG_REAL ? KG_OP_FNE : KG_OP_NE, value,
                          kg_zero(w->module, value->type));
    return kg_build_resize(b, stored_type(dtype), value, false);
}

kg_datum kg_build_read(kg_instance *at, const kg_place *place)
{
    kg_writer *w = at->w;
    kg_dtype dtype = place->view->layout.dtype;
    kg_value *is_inside, *offset = build_offset(at, place, &is_inside);
    kg_value *zero = kg_zero(w->module, stored_type(dtype));
    kg_value *stored = kg_layout_count(&place->view->layout) == 0
                           ? zero
                           : kg_build_load(&w->b, zero->type, kg_buffer_of(w, place->view), offset);
    if (is_inside)
        stored = kg_build_only_if(&w->b, is_inside, stored);
    return unpack(w, dtype, stored);
}

kg_value *kg_build_read_as(kg_instance *at, const kg_place *place, kg_kind kind)
{
    return kg_build_as(at->w, kg_build_read(at, place), kind);
}

static kg_datum add_to_old(kg_writer *w, kg_datum old, kg_datum added)
{
    kg_kind kind = old.kind == KG_REAL || added.kind == KG_REAL ? KG_REAL : KG_SIGNED;
    return kg_datum_of(kind, kg_build_combine(&w->b, KG_COMBINE_ADD, kg_build_as(w, old, kind),
                                              kg_build_as(w, added, kind)));
}

void kg_build_write(kg_instance *at, const kg_place *place, kg_write_mode mode, kg_datum datum)
{
    kg_writer *w = at->w;
    kg_dtype dtype = place->view->layout.dtype;
    kg_value *is_inside, *offset = build_offset(at, place, &is_inside);
    kg_buffer *buffer = kg_buffer_of(w, place->view);
    kg_builder outside = kg_enter_when(w, is_inside);
    if (mode == KG_ADD)
        datum = add_to_old(
            w, unpack(w, dtype, kg_build_load(&w->b, stored_type(dtype), buffer, offset)), datum);
    if (mode == KG_ADD_ATOMICALLY)
        kg_build_atomic(&w->b, KG_COMBINE_ADD, buffer, offset, pack(w, dtype, datum));
    else
        kg_build_store(&w->b, buffer, offset, pack(w, dtype, datum));
    w->b = outside;
}

/* ---- Checks ---- */

void kg_build_place_check(kg_instance *at, const kg_place *place, kg_value *is_taken)
{
    kg_writer *w = at->w;
    for (size_t i = 0; i < place->bend_count; i++) {
        const kg_bend *bend = &place->bends[i];
        coordinate c = build_coordinate(at, place, bend);
        if (!c.is_inside || kg_subscript_edge(bend->subscript) == KG_EDGE_PAD)
            continue;
        const char *text = kg_format(w->p->work,
                                     "indexes axis %zu of `%s` at {0}, but its length is {1}; "
                                     "correct the indices, or use `mod`, `clamp` or `pad`",
                                     bend->axis, place->node->name);
        kg_builder b = w->b;
        b.position = kg_spot_position(bend->subscript->spot);
        kg_build_fault(&b, kg_build_and(w, is_taken, kg_build_not(&b, c.is_inside)), text,
                       kg_build_resize(&b, KG_I64, c.value, true),
                       build_length(w, place, bend, KG_I64));
    }
}

static bool may_fault(const kg_problem *p, const kg_node *node)
{
    bool found =
        node->kind == KG_NODE_ACCESS && p->places[node->id] && p->places[node->id]->bend_count > 0;
    for (size_t i = 0; !found && i < node->args.count; i++)
        found = may_fault(p, node->args.items[i]);
    return found;
}

static void check_node(kg_instance *at, const kg_node *node, kg_value *is_taken)
{
    kg_writer *w = at->w;
    if (!may_fault(w->p, node))
        return;
    bool is_choice = kg_node_calls(node, "?"), is_either = kg_node_calls(node, "||");
    for (size_t i = 0; i < node->args.count; i++) {
        kg_value *condition = NULL;
        if (i > 0 && (is_choice || is_either || kg_node_calls(node, "&&")))
            condition = kg_build_truth(w, kg_build_node(at, node->args.items[0]));
        if (condition && (i == 2 || is_either))
            condition = kg_build_not(&w->b, condition);
        check_node(at, node->args.items[i], kg_build_and(w, is_taken, condition));
    }
    if (node->kind == KG_NODE_ACCESS)
        kg_build_place_check(at, w->p->places[node->id], is_taken);
}

void kg_build_checks(kg_instance *at, const kg_nodes *nodes)
{
    for (size_t i = 0; i < nodes->count; i++)
        check_node(at, nodes->items[i], NULL);
}
