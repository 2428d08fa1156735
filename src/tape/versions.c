/* Keeps the contents that a backward pass will read, by copying them just before they are lost.
 * Only the stretch that entries have read is copied, and only a write inside it causes that, so a
 * program that fills one long array step by step copies nothing. */
#include "tape/tape.h"

#include <stdlib.h>

enum { ALIGNED_ELEMENTS = 16 }; /* a copy starts at a multiple, so views are aligned as before */

static kg_extent hull(kg_extent x, kg_extent y)
{
    if (x.first == x.end || y.first == y.end)
        return x.first == x.end ? y : x;
    return (kg_extent){x.first < y.first ? x.first : y.first, x.end > y.end ? x.end : y.end};
}

kg_status kg_hold(kg_storage *storage, kg_extent extent, kg_held **out, kg_error **error)
{
    if (!storage->version) {
        storage->version = malloc(sizeof *storage->version);
        if (!storage->version)
            return kg_fail_memory(error);
        *storage->version = (kg_held){.storage = kg_storage_retain(storage)};
    }
    *out = storage->version;
    (*out)->holders++;
    (*out)->extent = hull((*out)->extent, extent);
    return KG_OK;
}

void kg_let_go(kg_held *version)
{
    if (!version || --version->holders > 0)
        return;
    if (version->storage->version == version)
        version->storage->version = NULL;
    kg_storage_release(version->storage);
    free(version);
}

kg_status kg_protect_held(kg_storage *storage, kg_extent written, kg_error **error)
{
    kg_held *version = storage->version;
    if (!version || !kg_extents_meet(version->extent, written))
        return KG_OK;
    kg_storage *copy;
    kg_extent kept = version->extent;
    kept.first -= kept.first % ALIGNED_ELEMENTS;
    KG_TRY(kg_storage_extract(storage, kept, &copy, error));
    version->storage = copy;
    version->shift = kept.first;
    storage->version = NULL;
    kg_storage_release(storage);
    return KG_OK;
}

kg_use kg_use_of(const kg_tape *tape, const kg_array *array)
{
    return (kg_use){kg_node_of(tape, array->storage), NULL, array->storage->count, array->offset,
                    array->layout};
}

kg_status kg_use_keep(kg_use *use, const kg_array *array, kg_error **error)
{
    return kg_hold(array->storage, kg_array_extent(array), &use->version, error);
}

kg_array kg_use_contents(const kg_use *use)
{
    bool is_empty = kg_layout_count(&use->layout) == 0;
    return kg_array_on_stack(use->version->storage,
                             is_empty ? 0 : use->offset - use->version->shift, &use->layout);
}
