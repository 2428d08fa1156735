/* The gradients of nodes. One that does not exist yet stands for zeros, so the first contribution
 * that covers it simply becomes it, and a seed is used where it lies until something adds to it. */
#include "tape/tape.h"

bool kg_has_gradient(const kg_tape *tape, size_t node)
{
    return node && tape->nodes.items[node].gradient;
}

kg_array kg_gradient_view(const kg_tape *tape, const kg_use *use)
{
    return kg_array_on_stack(tape->nodes.items[use->node].gradient, use->offset, &use->layout);
}

static void set_gradient(kg_node_state *node, kg_storage *gradient, bool is_borrowed)
{
    kg_storage_release(node->gradient);
    node->gradient = gradient;
    node->is_borrowed = is_borrowed;
}

kg_status kg_open_gradient(kg_tape *tape, size_t node, bool *is_fresh, kg_error **error)
{
    kg_node_state *state = &tape->nodes.items[node];
    kg_storage *own;
    if (is_fresh)
        *is_fresh = !state->gradient;
    if (state->gradient && !state->is_borrowed)
        return KG_OK;
    if (state->gradient)
        KG_TRY(kg_storage_copy(state->gradient, &own, error));
    else
        KG_TRY((is_fresh ? kg_storage_create : kg_storage_create_zeros)(tape->context, state->dtype,
                                                                        state->count, &own, error));
    set_gradient(state, own, false);
    return KG_OK;
}

static bool is_whole(const kg_node_state *node, const kg_use *use, const kg_storage *part)
{
    return part->dtype == node->dtype && part->count == node->count &&
           kg_layout_is_row_major(&use->layout);
}

static kg_status merge(kg_tape *tape, const kg_use *use, kg_storage *part, bool adds,
                       kg_error **error)
{
    kg_node_state *node = &tape->nodes.items[use->node];
    adds &= node->gradient != NULL;
    if (!adds && is_whole(node, use, part)) {
        set_gradient(node, kg_storage_retain(part), false);
        return KG_OK;
    }
    kg_layout dense;
    KG_TRY(kg_layout_make(part->dtype, use->layout.rank, use->layout.shape, &dense, error));
    KG_TRY(kg_open_gradient(tape, use->node, NULL, error));
    kg_array to = kg_gradient_view(tape, use), from = kg_array_on_stack(part, 0, &dense);
    return (adds ? kg_add_into : kg_move_into)(&to, &from, error);
}

kg_status kg_add_gradient(kg_tape *tape, const kg_use *use, kg_storage *part, kg_error **error)
{
    return merge(tape, use, part, true, error);
}

kg_status kg_replace_gradient(kg_tape *tape, const kg_use *use, kg_storage *part, kg_error **error)
{
    return merge(tape, use, part, false, error);
}

/* Whether the seed's storage is, element for element, the gradient of the output's. */
static bool lines_up(const kg_array *output, const kg_array *seed)
{
    kg_layout stretched = output->layout;
    kg_layout_stretch(&seed->layout, &stretched);
    for (size_t axis = 0; axis < stretched.rank; axis++)
        if (stretched.shape[axis] > 1 && stretched.strides[axis] != output->layout.strides[axis])
            return false;
    return seed->layout.dtype == output->layout.dtype && seed->offset == output->offset &&
           seed->storage->count == output->storage->count && kg_array_covers_storage(output);
}

static kg_status add_seed(kg_tape *tape, const kg_array *output, const kg_array *seed,
                          kg_error **error)
{
    kg_use use = kg_use_of(tape, output);
    bool is_first = !kg_has_gradient(tape, use.node);
    KG_TRY(kg_storage_check_memory(seed->storage, error));
    if (is_first && lines_up(output, seed)) {
        set_gradient(&tape->nodes.items[use.node], kg_storage_retain(seed->storage), true);
        return KG_OK;
    }
    KG_TRY(kg_open_gradient(tape, use.node, NULL, error));
    kg_array to = kg_gradient_view(tape, &use);
    return (is_first ? kg_move_into : kg_add_into)(&to, seed, error);
}

kg_status kg_plant_seed(kg_tape *tape, const kg_array *output, const kg_array *seed,
                        kg_error **error)
{
    if (!kg_node_of(tape, output->storage))
        return KG_OK;
    if (seed)
        return add_seed(tape, output, seed, error);
    kg_storage *one;
    KG_TRY(kg_context_one(tape->context, output->layout.dtype, &one, error));
    kg_array ones = kg_array_on_stack(one, 0, &(kg_layout){.dtype = one->dtype});
    kg_status status = add_seed(tape, output, &ones, error);
    kg_storage_release(one);
    return status;
}
