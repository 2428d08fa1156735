/* How a kernel adds to an array: by a store where the storage is blank and all of it is written, by
 * a plain add where each element has one writer, and otherwise atomically. */
#include "formula/nest.h"

static bool is_blank(const kg_problem *p, const kg_view *view)
{
    return view->storage >= KG_OWN_SLOTS || p->is_blank[view->storage];
}

static void mark_defined(const kg_problem *p, const kg_view *view)
{
    if (view->storage < KG_OWN_SLOTS)
        p->is_blank[view->storage] = false;
}

void kg_zero_if_blank(const kg_problem *p, const kg_view *view)
{
    if (is_blank(p, view))
        kg_schedule_job(p->schedule, KG_JOB_ZERO)->slot = view->storage;
    mark_defined(p, view);
}

static bool goes_to(const kg_write *write, int storage)
{
    return write->place && write->place->view->storage == storage;
}

static bool is_exclusive(const kg_write *writes, size_t count, int storage,
                         const kg_extents *extents, kg_index_set set)
{
    for (size_t i = 0; i < count; i++) {
        if (!goes_to(&writes[i], storage))
            continue;
        if (!kg_place_is_injective(writes[i].place, extents, set))
            return false;
        for (size_t j = 0; j < i; j++)
            if (goes_to(&writes[j], storage) &&
                !kg_places_are_disjoint(writes[i].place, writes[j].place, extents))
                return false;
    }
    return true;
}

bool kg_writes_are_exclusive(const kg_write *writes, size_t count, const kg_extents *extents,
                             kg_index_set set)
{
    for (size_t i = 0; i < count; i++)
        if (writes[i].place &&
            !is_exclusive(writes, count, writes[i].place->view->storage, extents, set))
            return false;
    return true;
}

/* Atomic adds go to a wide copy of the storage, which is rounded once. */
static void stage(const kg_problem *p, kg_write *writes, size_t count, const kg_view *narrow)
{
    kg_dtype dtype = kg_dtype_is_float(narrow->layout.dtype) ? KG_DTYPE_FLOAT32 : KG_DTYPE_INT32;
    const kg_view *wide =
        kg_schedule_array(p->schedule, "staged", dtype, narrow->storage_count, false);
    kg_zero_if_blank(p, wide);
    for (size_t i = 0; i < count; i++) {
        if (!goes_to(&writes[i], narrow->storage))
            continue;
        kg_place *place = KG_NEW(p->work, kg_place);
        kg_view *view = KG_NEW(p->work, kg_view);
        *place = *writes[i].place;
        *view = *place->view;
        view->slot = view->storage = wide->slot;
        view->layout.dtype = dtype;
        place->view = view;
        writes[i] = (kg_write){place, KG_ADD_ATOMICALLY, i == 0 ? narrow : NULL};
    }
}

void kg_plan_writes(const kg_problem *p, kg_write *writes, size_t count, const kg_extents *extents,
                    kg_index_set set, bool skips)
{
    bool *is_planned = KG_NEW_ARRAY(p->work, bool, count);
    for (size_t i = 0; i < count; i++) {
        if (!writes[i].place || is_planned[i])
            continue;
        const kg_view *view = writes[i].place->view;
        int64_t written = 0;
        for (size_t j = i; j < count; j++) {
            is_planned[j] |= goes_to(&writes[j], view->storage);
            written += goes_to(&writes[j], view->storage) ? kg_count_points(extents, set) : 0;
        }
        kg_write_mode mode = KG_ADD_ATOMICALLY;
        if (is_exclusive(writes, count, view->storage, extents, set))
            mode = is_blank(p, view) ? KG_STORE : KG_ADD;
        if (mode == KG_ADD_ATOMICALLY && kg_dtype_size(view->layout.dtype) < sizeof(int32_t)) {
            stage(p, &writes[i], count - i, view);
            continue;
        }
        if (mode != KG_STORE || skips || written != view->storage_count)
            kg_zero_if_blank(p, view);
        mark_defined(p, view);
        for (size_t j = i; j < count; j++)
            if (goes_to(&writes[j], view->storage))
                writes[j].mode = mode;
    }
}

static const kg_place *whole_storage(const kg_problem *p, const kg_view *view, int index)
{
    kg_view *flat = KG_NEW(p->work, kg_view);
    kg_place *place = KG_NEW(p->work, kg_place);
    *flat = *view;
    flat->alignment = KG_AT_START;
    flat->layout = (kg_layout){view->layout.dtype, 1, {view->storage_count}, {1}};
    *place = (kg_place){flat, .indices = KG_INDEX(index)};
    place->strides[index] = 1;
    return place;
}

void kg_finish_writes(const kg_problem *p, const kg_write *writes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!writes[i].staged_for)
            continue;
        const int index = KG_FIRST_SPARE_INDEX;
        kg_extents extents = p->extents;
        extents.of[index] = writes[i].staged_for->storage_count;
        kg_schedule_transfer(p, whole_storage(p, writes[i].place->view, index),
                             whole_storage(p, writes[i].staged_for, index), &extents,
                             KG_INDEX(index));
    }
}

/* ---- Two small nests ---- */

static kg_values read_source(const kg_nest *nest, kg_instance *at)
{
    kg_values values = {0};
    KG_PUSH(at->w->p->work, values, kg_build_read_as(at, nest->places.items[0], nest->kinds[0]));
    return values;
}

static kg_values make_zero(const kg_nest *nest, kg_instance *at)
{
    return kg_nest_start(at->w, nest, NULL);
}

static void write_total(const kg_nest *nest, kg_instance *at, const kg_values *state)
{
    const kg_write *write = nest->data;
    kg_build_write(at, write->place, write->mode, kg_datum_of(nest->kinds[0], state->items[0]));
}

void kg_schedule_transfer(const kg_problem *p, const kg_place *from, const kg_place *to,
                          const kg_extents *extents, kg_index_set set)
{
    kg_kind kind = kg_dtype_is_float(from->view->layout.dtype) ? KG_REAL : KG_SIGNED;
    kg_write write = {.place = to};
    kg_index_set kept = set & to->indices;
    kg_plan_writes(p, &write, 1, extents, kept, false);
    kg_schedule_nest(p, &(kg_nest){.name = kg_format(p->work, "add_to_%s", to->view->name),
                                   .extents = *extents,
                                   .kept = kept,
                                   .reduced = set & ~kept,
                                   .places = {(const kg_place *[]){from, to}, 2, 2},
                                   .width = 1,
                                   .kinds = &kind,
                                   .element = read_source,
                                   .finish = write_total,
                                   .data = &write});
    kg_finish_writes(p, &write, 1);
}

void kg_schedule_clear(const kg_problem *p, const kg_place *left)
{
    kg_write write = {left, .mode = KG_STORE};
    kg_schedule_nest(p, &(kg_nest){.name = kg_format(p->work, "clear_%s", left->view->name),
                                   .extents = p->extents,
                                   .kept = p->kept,
                                   .places = {&left, 1, 1},
                                   .width = 1,
                                   .kinds = &(kg_kind){KG_REAL},
                                   .element = make_zero,
                                   .finish = write_total,
                                   .data = &write});
}
