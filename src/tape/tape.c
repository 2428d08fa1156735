/* Tapes: the stacks of entries and nodes, watching, and the way back. */
#include "tape/tape.h"

#include <stdlib.h>

kg_status kg_grow(void **items, size_t *capacity, size_t wanted, size_t size, kg_error **error)
{
    if (wanted <= *capacity)
        return KG_OK;
    void *larger = reallocarray(*items, 2 * wanted + 4, size);
    if (!larger)
        return kg_fail_memory(error);
    *items = larger;
    *capacity = 2 * wanted + 4;
    return KG_OK;
}

/* ---- Nodes ---- */

size_t kg_node_of(const kg_tape *tape, const kg_storage *storage)
{
    return tape && storage->tape_serial == tape->serial ? storage->node : 0;
}

void kg_set_node(const kg_tape *tape, kg_storage *storage, size_t node)
{
    storage->tape_serial = tape->serial;
    storage->node = node;
}

size_t kg_track_anew(kg_tape *tape, kg_storage *storage)
{
    if (!kg_dtype_is_float(storage->dtype))
        return 0;
    kg_set_node(tape, storage, tape->is_sketching ? KG_SKETCHED_NODE : tape->nodes.count);
    if (!tape->is_sketching)
        tape->nodes.items[tape->nodes.count++] =
            (kg_node_state){.dtype = storage->dtype, .count = storage->count};
    return storage->node;
}

size_t kg_track(kg_tape *tape, kg_storage *storage)
{
    size_t node = kg_node_of(tape, storage);
    return node && !tape->is_sketching ? node : kg_track_anew(tape, storage);
}

bool kg_any_is_tracked(const kg_tape *tape, const kg_operand *operands, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (operands[i].array && kg_node_of(tape, operands[i].array->storage))
            return true;
    return false;
}

/* ---- Entries ---- */

kg_status kg_entry_create(kg_tape *tape, kg_entry kind, size_t bytes, size_t node_count, void **out,
                          kg_error **error)
{
    KG_TRY(KG_GROW(tape->nodes, node_count, error));
    kg_entry *entry = *out = calloc(1, bytes);
    if (!entry)
        return kg_fail_memory(error);
    *entry = kind;
    entry->first_node = tape->nodes.count;
    return KG_OK;
}

static void destroy_entry(kg_entry *entry)
{
    if (entry->release)
        entry->release(entry);
    free(entry);
}

kg_status kg_entry_finish(kg_tape *tape, kg_entry *entry, kg_status status)
{
    if (status != KG_OK) {
        destroy_entry(entry);
        return status;
    }
    entry->previous = tape->last;
    tape->last = entry;
    return KG_OK;
}

kg_status kg_unwind(kg_tape *tape, const kg_entry *mark, kg_status status, kg_error **error)
{
    while (tape->last != mark) {
        kg_entry *entry = tape->last;
        tape->last = entry->previous;
        if (status == KG_OK)
            status = entry->pull(tape, entry, error);
        while (tape->nodes.count > entry->first_node)
            kg_storage_release(tape->nodes.items[--tape->nodes.count].gradient);
        destroy_entry(entry);
    }
    return status;
}

/* ---- Tapes ---- */

kg_status kg_tape_create(kg_context *context, kg_tape **out, kg_error **error)
{
    *out = NULL;
    KG_TRY(kg_need(context, "context", error));
    if (context->tape)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "another tape is recording this context; run it backward or destroy it "
                       "first. For a second derivative, give the arrays tangents");
    kg_tape *tape = malloc(sizeof *tape);
    if (!tape)
        return kg_fail_memory(error);
    *tape = (kg_tape){kg_context_retain(context), ++context->tapes_made, .nodes.count = 1};
    *out = context->tape = tape;
    return KG_OK;
}

void kg_tape_destroy(kg_tape *tape)
{
    if (!tape)
        return;
    if (tape->context->tape == tape)
        tape->context->tape = NULL;
    kg_unwind(tape, NULL, KG_BAD_ARGUMENT, NULL);
    for (size_t i = 0; i < tape->watches.count; i++)
        kg_storage_release(tape->watches.items[i].gradient);
    kg_context_destroy(tape->context);
    free(tape->watches.items);
    free(tape->nodes.items);
    free(tape);
}

kg_status kg_check_recording(const kg_tape *tape, kg_error **error)
{
    KG_TRY(kg_need(tape, "tape", error));
    if (tape->context->tape == tape)
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "the tape has run backward, and records no more; create a new one");
}

static kg_status check_outside_loops(const kg_tape *tape, kg_error **error)
{
    KG_TRY(kg_check_recording(tape, error));
    if (!tape->loop)
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "a loop's step cannot watch an array or run the tape backward, since it is "
                   "called again; do that before or after the loop");
}

typedef struct watch_entry {
    kg_entry base;
    size_t watch, node;
} watch_entry;

static kg_status pull_watch(kg_tape *tape, kg_entry *base, kg_error **error)
{
    const watch_entry *entry = (watch_entry *)base;
    const kg_node_state *node = &tape->nodes.items[entry->node];
    kg_storage **out = &tape->watches.items[entry->watch].gradient;
    if (!node->gradient)
        return KG_OK;
    if (node->is_borrowed || entry->node < base->first_node)
        return kg_storage_copy(node->gradient, out, error);
    *out = kg_storage_retain(node->gradient);
    return KG_OK;
}

static kg_watch *find_watch(const kg_tape *tape, const kg_array *array)
{
    for (size_t i = 0; i < tape->watches.count && array->context == tape->context; i++)
        if (tape->watches.items[i].storage_serial == array->storage->serial)
            return &tape->watches.items[i];
    return NULL;
}

kg_status kg_tape_watch(kg_tape *tape, kg_array *array, kg_error **error)
{
    KG_TRY(check_outside_loops(tape, error));
    KG_TRY(kg_need(array, "array", error));
    KG_TRY(kg_before_read(tape->context, array, "array", error));
    KG_TRY(kg_need_floats(array, "gradient", error));
    if (kg_node_of(tape, array->storage) && find_watch(tape, array))
        return KG_OK;
    watch_entry *entry;
    KG_TRY(KG_GROW(tape->watches, 1, error));
    KG_TRY(kg_entry_create(tape, (kg_entry){.pull = pull_watch}, sizeof *entry, 1, (void **)&entry,
                           error));
    entry->node = kg_track(tape, array->storage);
    entry->watch = tape->watches.count++;
    tape->watches.items[entry->watch] = (kg_watch){.storage_serial = array->storage->serial};
    return kg_entry_finish(tape, &entry->base, KG_OK);
}

static kg_status check_seed(const kg_tape *tape, const kg_array *output, const kg_array *seed,
                            kg_error **error)
{
    KG_TRY(kg_need(output, "output", error));
    KG_TRY(kg_before_read(tape->context, output, "output", error));
    KG_TRY(kg_need_floats(output, "seed", error));
    if (!kg_layout_is_injective(&output->layout))
        return kg_fail(
            error, KG_BAD_ARGUMENT,
            "an output may show an element twice, as a broadcast does; seed a copy of it");
    if (!seed)
        return KG_OK;
    KG_TRY(kg_before_read(tape->context, seed, "seed", error));
    kg_layout stretched = output->layout;
    if (kg_dtype_is_float(seed->layout.dtype) && kg_layout_stretch(&seed->layout, &stretched))
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "a seed is %s of shape %s, but its output is %s of shape %s; give it floats of "
                   "that shape",
                   kg_dtype_name(seed->layout.dtype), kg_shape_text(&seed->layout).text,
                   kg_dtype_name(output->layout.dtype), kg_shape_text(&output->layout).text);
}

kg_status kg_tape_backward(kg_tape *tape, kg_array *const *outputs, kg_array *const *seeds,
                           size_t count, kg_error **error)
{
    KG_TRY(check_outside_loops(tape, error));
    bool has_path = count == 0;
    for (size_t i = 0; i < count; i++) {
        KG_TRY(check_seed(tape, outputs ? outputs[i] : NULL, seeds ? seeds[i] : NULL, error));
        has_path |= outputs && kg_node_of(tape, outputs[i]->storage);
    }
    if (!has_path)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "no output depends on a watched array; call kg_tape_watch before the array "
                       "is used");
    tape->context->tape = NULL;
    kg_status status = KG_OK;
    for (size_t i = 0; i < count && status == KG_OK; i++)
        status = kg_plant_seed(tape, outputs[i], seeds ? seeds[i] : NULL, error);
    status = kg_unwind(tape, NULL, status, error);
    tape->has_gradients = status == KG_OK;
    return status;
}

kg_status kg_tape_gradient(kg_tape *tape, const kg_array *array, kg_array **out, kg_error **error)
{
    *out = NULL;
    KG_TRY(kg_need(tape, "tape", error));
    KG_TRY(kg_need(array, "array", error));
    kg_watch *watch = find_watch(tape, array);
    if (!watch)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "the tape does not watch this array; call kg_tape_watch before it is used");
    if (!tape->has_gradients)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "the tape has no gradients; kg_tape_backward must succeed first");
    if (!watch->gradient)
        KG_TRY(kg_storage_create_zeros(tape->context, array->storage->dtype, array->storage->count,
                                       &watch->gradient, error));
    return kg_array_over(watch->gradient, array->offset, &array->layout, out, error);
}
