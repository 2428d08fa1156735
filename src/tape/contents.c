/* Copying an array, and reading and writing one from the host, as the tape sees them. */
#include "tape/tape.h"

typedef struct copy_entry {
    kg_entry base;
    kg_use from;
    size_t to;
} copy_entry;

static kg_status pull_copy(kg_tape *tape, kg_entry *base, kg_error **error)
{
    const copy_entry *entry = (copy_entry *)base;
    if (!kg_has_gradient(tape, entry->to))
        return KG_OK;
    KG_TRY(kg_open_gradient(tape, entry->to, NULL, error));
    return kg_add_gradient(tape, &entry->from, tape->nodes.items[entry->to].gradient, error);
}

static kg_status record_copy(kg_tape *tape, kg_array *to, const kg_array *from, kg_error **error)
{
    copy_entry *entry;
    if (tape->is_sketching) {
        kg_track(tape, to->storage);
        return KG_OK;
    }
    KG_TRY(kg_entry_create(tape, (kg_entry){.pull = pull_copy}, sizeof *entry, 1, (void **)&entry,
                           error));
    entry->from = kg_use_of(tape, from);
    entry->to = kg_track(tape, to->storage);
    return kg_entry_finish(tape, &entry->base, KG_OK);
}

/* The gradient of a broadcast is a sum, which is left to the formula. */
static kg_status fill_copy(kg_array *to, kg_array *from, kg_error **error)
{
    kg_tape *tape = from->context->tape;
    if (!kg_layout_is_injective(&from->layout))
        return kg_assign(to, from, error);
    KG_TRY(kg_move_into(to, from, error));
    return kg_node_of(tape, from->storage) ? record_copy(tape, to, from, error) : KG_OK;
}

kg_status kg_array_copy(kg_array *array, kg_dtype dtype, kg_array **out, kg_error **error)
{
    *out = NULL;
    KG_TRY(kg_need(array, "array", error));
    KG_TRY(kg_before_read(array->context, array, "array", error));
    kg_layout layout = array->layout;
    layout.dtype = dtype;
    KG_TRY(kg_array_allocate(array->context, &layout, out, error));
    return kg_array_keep_if(fill_copy(*out, array, error), out);
}

kg_status kg_array_read(const kg_array *array, void *host, kg_error **error)
{
    KG_TRY(kg_need(array, "array", error));
    kg_tape *tape = array->context->tape;
    if (tape && tape->loop)
        KG_TRY(kg_loop_admit(tape, array->storage, false, "array", error));
    return kg_array_download(array, host, error);
}

typedef struct write_entry {
    kg_entry base;
    kg_use written;
} write_entry;

static kg_status pull_write(kg_tape *tape, kg_entry *base, kg_error **error)
{
    const kg_use *written = &((write_entry *)base)->written;
    if (!kg_has_gradient(tape, written->node))
        return KG_OK;
    KG_TRY(kg_open_gradient(tape, written->node, NULL, error));
    kg_array view = kg_gradient_view(tape, written);
    return kg_clear_view(&view, error);
}

static kg_status record_write(kg_tape *tape, const kg_array *array, kg_error **error)
{
    write_entry *entry;
    if (tape->is_sketching) {
        kg_track(tape, array->storage);
        return KG_OK;
    }
    KG_TRY(kg_entry_create(tape, (kg_entry){.pull = pull_write}, sizeof *entry, 0, (void **)&entry,
                           error));
    entry->written = kg_use_of(tape, array);
    return kg_entry_finish(tape, &entry->base, KG_OK);
}

kg_status kg_array_write(kg_array *array, const void *host, kg_error **error)
{
    KG_TRY(kg_need(array, "array", error));
    if (kg_layout_count(&array->layout) == 0)
        return KG_OK;
    kg_tape *tape = array->context->tape;
    KG_TRY(kg_need(host, "host memory", error));
    KG_TRY(kg_before_write(array->context, array, "array", error));
    if (array->storage->tangents)
        KG_TRY(kg_clear_view(array, error));
    KG_TRY(kg_array_upload(array, host, error));
    return kg_node_of(tape, array->storage) ? record_write(tape, array, error) : KG_OK;
}
