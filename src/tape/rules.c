/* A backward rule of the caller's, on arrays. Its outputs get new nodes, which cuts them off from
 * whatever computed them. */
#include "tape/tape.h"

typedef struct rule_entry {
    kg_entry base;
    kg_tape_rule *rule;
    void *data;
    size_t input_count, count;        /* the outputs follow the inputs */
    kg_array **values, **derivatives; /* on the way back; they lie behind the uses */
    kg_use uses[];
} rule_entry;

static kg_status make_arrays(kg_tape *tape, rule_entry *entry, size_t i, kg_error **error)
{
    const kg_use *use = &entry->uses[i];
    const kg_layout *layout = &use->layout;
    kg_array contents = kg_use_contents(use);
    KG_TRY(kg_array_over(contents.storage, contents.offset, layout, &entry->values[i], error));
    if (!kg_dtype_is_float(layout->dtype))
        return KG_OK;
    if (i < entry->input_count)
        return kg_array_create(tape->context, layout->dtype, layout->rank, layout->shape, NULL,
                               &entry->derivatives[i], error);
    KG_TRY(kg_open_gradient(tape, use->node, NULL, error));
    return kg_array_over(tape->nodes.items[use->node].gradient, use->offset, layout,
                         &entry->derivatives[i], error);
}

static kg_status pull_rule(kg_tape *tape, kg_entry *base, kg_error **error)
{
    rule_entry *entry = (rule_entry *)base;
    size_t inputs = entry->input_count;
    bool has_seed = false;
    for (size_t i = inputs; i < entry->count; i++)
        has_seed |= kg_has_gradient(tape, entry->uses[i].node);
    if (!has_seed)
        return KG_OK;
    for (size_t i = 0; i < entry->count; i++)
        KG_TRY(make_arrays(tape, entry, i, error));
    kg_error *own = NULL;
    kg_status status = entry->rule(entry->data, entry->values, entry->values + inputs,
                                   entry->derivatives + inputs, entry->derivatives, &own);
    KG_TRY(kg_end_callback(status, own, "rule", error));
    for (size_t i = 0; i < inputs; i++)
        if (entry->uses[i].node)
            KG_TRY(kg_add_gradient(tape, &entry->uses[i], entry->derivatives[i]->storage, error));
    return KG_OK;
}

static void release_rule(kg_entry *base)
{
    rule_entry *entry = (rule_entry *)base;
    for (size_t i = 0; i < entry->count; i++) {
        kg_let_go(entry->uses[i].version);
        kg_array_destroy(entry->values[i]);
        kg_array_destroy(entry->derivatives[i]);
    }
}

/* The arguments of kg_tape_add_rule. */
typedef struct declaration {
    kg_tape *tape;
    kg_array *const *inputs, *const *outputs;
    size_t input_count, count;
} declaration;

static kg_array *array_at(const declaration *d, size_t i)
{
    kg_array *const *list = i < d->input_count ? d->inputs : d->outputs;
    return list ? list[i < d->input_count ? i : i - d->input_count] : NULL;
}

static kg_status check_input(const declaration *d, size_t i, kg_error **error)
{
    const kg_array *input = array_at(d, i);
    KG_TRY(kg_before_read(d->tape->context, input, "input", error));
    if (kg_layout_is_injective(&input->layout) || !kg_node_of(d->tape, input->storage))
        return KG_OK;
    return kg_fail(
        error, KG_BAD_ARGUMENT,
        "input %zu of the rule may show an element twice, as a broadcast does; pass a copy", i);
}

static kg_status check_output(const declaration *d, size_t i, kg_error **error)
{
    const kg_array *output = array_at(d, i);
    bool is_own = kg_array_covers_storage(output), lacks_tangents = false;
    for (size_t j = 0; j < i; j++) {
        is_own &= array_at(d, j)->storage != output->storage;
        lacks_tangents |= j < d->input_count && array_at(d, j)->storage->tangents;
    }
    if (!is_own)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "output %zu of the rule shares its memory with other elements or arrays; "
                       "pass a copy",
                       i - d->input_count);
    if (lacks_tangents && !output->storage->tangents && kg_dtype_is_float(output->layout.dtype))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "an input of the rule has tangents, but output %zu has none; set them with "
                       "kg_array_set_tangents",
                       i - d->input_count);
    KG_TRY(kg_before_read(d->tape->context, output, "output", error));
    return d->tape->loop ? kg_loop_admit(d->tape, output->storage, true, "output", error) : KG_OK;
}

static kg_status keep_arrays(const declaration *d, rule_entry *entry, kg_error **error)
{
    for (size_t i = 0; i < d->count; i++)
        KG_TRY(kg_use_keep(&entry->uses[i], array_at(d, i), error));
    for (size_t i = 0; i < d->count; i++) {
        kg_held *version = entry->uses[i].version;
        if (i >= d->input_count)
            kg_track_anew(d->tape, array_at(d, i)->storage);
        entry->uses[i] = kg_use_of(d->tape, array_at(d, i));
        entry->uses[i].version = version;
    }
    return KG_OK;
}

static kg_status record(const declaration *d, kg_tape_rule *rule, void *data, kg_error **error)
{
    rule_entry *entry;
    size_t bytes = sizeof *entry + d->count * (sizeof(kg_use) + 2 * sizeof(kg_array *));
    KG_TRY(kg_entry_create(d->tape, (kg_entry){.pull = pull_rule, .release = release_rule}, bytes,
                           d->count, (void **)&entry, error));
    entry->rule = rule;
    entry->data = data;
    entry->input_count = d->input_count;
    entry->count = d->count;
    entry->values = (kg_array **)(entry->uses + d->count);
    entry->derivatives = entry->values + d->count;
    return kg_entry_finish(d->tape, &entry->base, keep_arrays(d, entry, error));
}

kg_status kg_tape_add_rule(kg_tape *tape, kg_tape_rule *rule, void *data, kg_array *const *inputs,
                           size_t input_count, kg_array *const *outputs, size_t output_count,
                           kg_error **error)
{
    const declaration d = {tape, inputs, outputs, input_count, input_count + output_count};
    bool is_tracked = false;
    KG_TRY(kg_check_recording(tape, error));
    if (input_count && !rule)
        return kg_need(NULL, "rule", error);
    for (size_t i = 0; i < d.count; i++) {
        KG_TRY(kg_need(array_at(&d, i), i < input_count ? "input" : "output", error));
        KG_TRY((i < input_count ? check_input : check_output)(&d, i, error));
        is_tracked |= i < input_count && kg_node_of(tape, inputs[i]->storage);
    }
    if (is_tracked && !tape->is_sketching)
        return record(&d, rule, data, error);
    for (size_t i = 0; i < output_count; i++) {
        kg_set_node(tape, outputs[i]->storage, 0);
        if (is_tracked)
            kg_track_anew(tape, outputs[i]->storage);
    }
    return KG_OK;
}
