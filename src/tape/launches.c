/* A launch of the user's kernel on the tape. Its record gives the gradients of initial contents in
 * memory of their own. That of a written buffer then takes the place of its seed, and the others
 * are added up. */
#include "tape/launches.h"

#include <stdlib.h>

typedef struct argument {
    const kg_parameter *parameter;
    size_t leader;
    bool is_written;
    kg_use use;    /* its node is the one before the launch; 0 unless it is in `wrt` */
    size_t result; /* the node after the launch; 0 unless it is seeded */
    kg_storage *seed, *gradient; /* a leader's, on the way back */
    int64_t seed_offset;
} argument;

typedef struct launch_entry {
    kg_entry base;
    kg_kernel *kernel;
    kg_record *record;
    size_t count, directions;
    argument arguments[];
} launch_entry;

/* ---- The way back ---- */

/* The four lists of kg_record_backward_jvp. */
typedef struct ports {
    void **seeds, **seed_tangents, **gradients, **gradient_tangents;
} ports;

static kg_status find_seed(kg_tape *tape, argument *a, size_t directions, kg_error **error)
{
    kg_storage *whole = tape->nodes.items[a->result].gradient;
    kg_extent extent = kg_layout_extent(&a->use.layout, a->use.offset);
    size_t count = (size_t)(extent.end - extent.first);
    if (whole && (directions == 0 || (whole->tangents && count == whole->count))) {
        a->seed = kg_storage_retain(whole);
        a->seed_offset = a->use.offset;
        return KG_OK;
    }
    KG_TRY(whole ? kg_storage_extract(whole, extent, &a->seed, error)
                 : kg_storage_create_zeros(tape->context, a->use.layout.dtype, count, &a->seed,
                                           error));
    return kg_storage_need_tangents(a->seed, directions, error);
}

static kg_status prepare(kg_tape *tape, argument *a, size_t directions, kg_error **error)
{
    if (a->result)
        KG_TRY(find_seed(tape, a, directions, error));
    if (!a->use.node)
        return KG_OK;
    kg_dtype dtype = a->parameter->is_buffer ? a->use.layout.dtype : a->parameter->dtype;
    KG_TRY(kg_storage_create(tape->context, dtype, (size_t)kg_layout_count(&a->use.layout),
                             &a->gradient, error));
    return directions ? kg_storage_allocate_tangents(a->gradient, directions, error) : KG_OK;
}

static void *plane_of(const kg_storage *storage, size_t plane)
{
    return storage->tangents ? kg_storage_at(storage->tangents, (int64_t)(plane * storage->count))
                             : NULL;
}

static void list_ports(const launch_entry *entry, size_t plane, const ports *p)
{
    for (size_t i = 0, seeds = 0, gradients = 0; i < entry->count; i++) {
        const argument *a = &entry->arguments[i], *leader = &entry->arguments[a->leader];
        if (a->result && a->leader == i) {
            p->seed_tangents[seeds] = plane_of(a->seed, plane);
            p->seeds[seeds++] = kg_storage_at(a->seed, a->seed_offset);
        }
        if (a->use.node) {
            p->gradient_tangents[gradients] = plane_of(leader->gradient, plane);
            p->gradients[gradients++] = leader->gradient->data;
        }
    }
}

static kg_status run_backward(const launch_entry *entry, size_t directions, const ports *p,
                              void *stream, kg_error **error)
{
    const void *const *seeds = (const void *const *)p->seeds;
    const void *const *seed_tangents = (const void *const *)p->seed_tangents;
    list_ports(entry, 0, p);
    if (entry->directions)
        return kg_record_backward_jvp(entry->record, seeds, seed_tangents, p->gradients,
                                      p->gradient_tangents, stream, error);
    KG_TRY(kg_record_backward(entry->record, seeds, p->gradients, stream, error));
    /* Only the seeds have tangents, and the gradients are linear in them. */
    for (size_t plane = 0; plane < directions; plane++) {
        list_ports(entry, plane, p);
        KG_TRY(
            kg_record_backward(entry->record, seed_tangents, p->gradient_tangents, stream, error));
    }
    return KG_OK;
}

static void point_at_contents(const launch_entry *entry, const argument *a)
{
    void *data = NULL;
    if (a->use.version) {
        kg_array contents = kg_use_contents(&a->use);
        data = kg_storage_at(contents.storage, contents.offset);
    }
    kg_record_move_buffer(entry->record, (size_t)(a->parameter - entry->kernel->parameters), data);
}

static kg_status deliver(kg_tape *tape, const launch_entry *entry, bool is_written,
                         kg_error **error)
{
    for (size_t i = 0; i < entry->count; i++) {
        const argument *a = &entry->arguments[i];
        if (a->gradient && a->is_written == is_written)
            KG_TRY((is_written ? kg_replace_gradient : kg_add_gradient)(tape, &a->use, a->gradient,
                                                                        error));
    }
    return KG_OK;
}

static kg_status pull_launch(kg_tape *tape, kg_entry *base, kg_error **error)
{
    launch_entry *entry = (launch_entry *)base;
    size_t count = entry->count, directions = entry->directions;
    bool has_seed = false;
    for (size_t i = 0; i < count; i++) {
        size_t node = entry->arguments[i].result;
        has_seed |= kg_has_gradient(tape, node);
        if (kg_has_gradient(tape, node))
            KG_TRY(kg_count_directions(tape->nodes.items[node].gradient, &directions, error));
    }
    if (!has_seed)
        return KG_OK;
    for (size_t i = 0; i < count; i++) {
        if (entry->arguments[i].parameter->is_buffer)
            point_at_contents(entry, &entry->arguments[i]);
        if (entry->arguments[i].leader == i)
            KG_TRY(prepare(tape, &entry->arguments[i], directions, error));
    }
    void **lists = (void **)(entry->arguments + count);
    ports p = {lists, lists + count, lists + 2 * count, lists + 3 * count};
    KG_TRY(run_backward(entry, directions, &p, tape->context->stream, error));
    KG_TRY(deliver(tape, entry, true, error));
    return deliver(tape, entry, false, error);
}

static void release_launch(kg_entry *base)
{
    launch_entry *entry = (launch_entry *)base;
    for (size_t i = 0; i < entry->count; i++) {
        kg_let_go(entry->arguments[i].use.version);
        kg_storage_release(entry->arguments[i].seed);
        kg_storage_release(entry->arguments[i].gradient);
    }
    kg_record_destroy(entry->record);
    kg_kernel_destroy(entry->kernel);
}

/* ---- The way there ---- */

static bool is_source(const kg_tape *tape, const kg_bound_array *bound)
{
    return kg_node_of(tape, bound->array->storage) && kg_layout_count(&bound->array->layout) > 0;
}

static bool is_sink(const kg_bound_array *bound)
{
    return bound->is_written && kg_dtype_is_float(bound->array->layout.dtype) &&
           kg_layout_count(&bound->array->layout) > 0;
}

static kg_status make_record(kg_tape *tape, const kg_bound_launch *b, launch_entry *entry,
                             kg_error **error)
{
    const char **seeded = (const char **)(entry->arguments + b->count), **wrt = seeded + b->count;
    size_t seeded_count = 0, wrt_count = 0;
    for (size_t i = 0; i < b->count; i++) {
        const kg_bound_array *bound = &b->arrays[i];
        argument *a = &entry->arguments[i];
        *a = (argument){bound->parameter, bound->leader, bound->is_written,
                        .use = kg_use_of(tape, bound->array)};
        if (is_source(tape, bound))
            wrt[wrt_count++] = bound->parameter->name;
        else
            a->use.node = 0;
        if (is_sink(bound) && bound->leader == i)
            seeded[seeded_count++] = bound->parameter->name;
    }
    entry->directions = b->tangent_count ? b->directions : 0;
    if (entry->directions == 0)
        return kg_launch_record(b->launch, seeded, seeded_count, wrt, wrt_count, &entry->record,
                                error);
    return kg_launch_record_jvp(b->launch, b->tangents, b->tangent_count, b->directions, seeded,
                                seeded_count, wrt, wrt_count, &entry->record, error);
}

static kg_status run_recorded(kg_tape *tape, const kg_bound_launch *b, launch_entry *entry,
                              kg_error **error)
{
    KG_TRY(make_record(tape, b, entry, error));
    for (size_t i = 0; i < b->count; i++)
        if (kg_record_reads(entry->record, b->arrays[i].parameter->name))
            KG_TRY(kg_use_keep(&entry->arguments[i].use, b->arrays[i].array, error));
    for (size_t i = 0; i < b->count; i++)
        if (is_sink(&b->arrays[i]))
            entry->arguments[i].result = kg_track(tape, b->arrays[i].array->storage);
    return KG_OK;
}

static kg_status record(kg_tape *tape, const kg_bound_launch *b, kg_error **error)
{
    launch_entry *entry;
    size_t bytes = sizeof *entry + b->count * (sizeof(argument) + sizeof(ports));
    KG_TRY(kg_entry_create(tape, (kg_entry){.pull = pull_launch, .release = release_launch}, bytes,
                           b->count, (void **)&entry, error));
    entry->kernel = kg_kernel_retain(b->launch->kernel);
    entry->count = b->count;
    return kg_entry_finish(tape, &entry->base, run_recorded(tape, b, entry, error));
}

kg_status kg_run_bound_launch(const kg_bound_launch *bound, kg_error **error)
{
    kg_tape *tape = bound->context->tape;
    bool has_source = false, has_sink = false;
    for (size_t i = 0; i < bound->count; i++) {
        has_source |= is_source(tape, &bound->arrays[i]);
        has_sink |= is_sink(&bound->arrays[i]);
    }
    if (has_source && has_sink && !tape->is_sketching)
        return record(tape, bound, error);
    KG_TRY(bound->tangent_count ? kg_launch_jvp_many(bound->launch, bound->tangents,
                                                     bound->tangent_count, bound->directions, error)
                                : kg_launch_run(bound->launch, error));
    for (size_t i = 0; i < bound->count && has_source; i++)
        if (is_sink(&bound->arrays[i]))
            kg_track(tape, bound->arrays[i].array->storage);
    return KG_OK;
}
