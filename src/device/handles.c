/* An address is a 1 in bit 62, four bits that tell devices apart, the number of an allocation, and
 * an offset in it. */
#include "device/handles.h"

#include <stdlib.h>
#include <string.h>

enum { OFFSET_BITS = 37, NUMBER_BITS = 21, TAGS = 16, SMALLEST = 256 };

struct kg_handle {
    void *object; /* NULL if the number is vacant */
    size_t bytes, room;
    uint32_t next_vacant;
    bool is_in_use;
};

void kg_handles_open(kg_handles *handles)
{
    static atomic_uint opened;
    handles->tag = TAGS | atomic_fetch_add(&opened, 1) % TAGS;
    pthread_mutex_init(&handles->lock, NULL);
    pthread_mutex_init(&handles->fault_lock, NULL);
    atomic_init(&handles->may_have_faulted, false);
}

void kg_handles_close(kg_handles *handles)
{
    for (uint32_t i = 0; i < handles->count; i++)
        if (handles->all[i].object)
            handles->destroy(handles->backend, handles->all[i].object);
    free(handles->all);
    pthread_mutex_destroy(&handles->lock);
    pthread_mutex_destroy(&handles->fault_lock);
}

/* ---- Under the lock ---- */

/* Eight sizes to an octave, so that sizes near each other share their memory. */
static size_t room_for(size_t bytes)
{
    size_t step = SMALLEST;
    while (bytes / step >= 16)
        step *= 2;
    return bytes ? (bytes + step - 1) / step * step : step;
}

static uint32_t take_spare(kg_handles *handles, uint32_t place)
{
    uint32_t number = handles->spares[place];
    handles->spare_count--;
    memmove(&handles->spares[place], &handles->spares[place + 1],
            (handles->spare_count - place) * sizeof *handles->spares);
    handles->spare_bytes -= handles->all[number].room;
    return number;
}

static void drop_oldest_spare(kg_handles *handles)
{
    uint32_t number = take_spare(handles, 0);
    handles->destroy(handles->backend, handles->all[number].object);
    handles->all[number] = (struct kg_handle){.next_vacant = handles->first_vacant};
    handles->first_vacant = number + 1;
}

static bool make_vacancy(kg_handles *handles)
{
    if (handles->first_vacant)
        return true;
    if (handles->count == handles->capacity) {
        uint32_t capacity = handles->capacity ? 2 * handles->capacity : 64;
        struct kg_handle *all =
            capacity <= 1u << NUMBER_BITS ? realloc(handles->all, capacity * sizeof *all) : NULL;
        if (!all)
            return false;
        handles->all = all;
        handles->capacity = capacity;
    }
    handles->all[handles->count] = (struct kg_handle){0};
    handles->first_vacant = ++handles->count;
    return true;
}

static struct kg_handle *take_handle(kg_handles *handles, size_t bytes)
{
    size_t room = room_for(bytes);
    for (uint32_t i = handles->spare_count; i-- > 0;)
        if (handles->all[handles->spares[i]].room == room)
            return &handles->all[take_spare(handles, i)];
    if (!make_vacancy(handles))
        return NULL;
    void *object = handles->create(handles->backend, room);
    while (!object && handles->spare_count > 0)
        drop_oldest_spare(handles);
    if (!object && !(object = handles->create(handles->backend, room)))
        return NULL;
    struct kg_handle *handle = &handles->all[handles->first_vacant - 1];
    handles->first_vacant = handle->next_vacant;
    *handle = (struct kg_handle){.object = object, .room = room};
    return handle;
}

static struct kg_handle *find_handle(const kg_handles *handles, uint64_t address)
{
    uint64_t number = address >> OFFSET_BITS & ((1u << NUMBER_BITS) - 1);
    bool exists = address >> (OFFSET_BITS + NUMBER_BITS) == handles->tag &&
                  number < handles->count && handles->all[number].is_in_use;
    return exists ? &handles->all[number] : NULL;
}

/* ---- Allocations ---- */

kg_status kg_handles_allocate(kg_handles *handles, size_t bytes, void **out, kg_error **error)
{
    uint64_t address = 0;
    pthread_mutex_lock(&handles->lock);
    struct kg_handle *handle = bytes >> OFFSET_BITS ? NULL : take_handle(handles, bytes);
    if (handle) {
        handle->bytes = bytes;
        handle->is_in_use = true;
        address = (handles->tag << NUMBER_BITS | (uint64_t)(handle - handles->all)) << OFFSET_BITS;
    }
    pthread_mutex_unlock(&handles->lock);
    memcpy((void *)out, &address, sizeof *out);
    if (handle)
        return KG_OK;
    return kg_fail(error, KG_OUT_OF_MEMORY,
                   "%s cannot allocate %zu bytes in one piece; free some, or use smaller arrays",
                   handles->backend->name, bytes);
}

void kg_handles_release(kg_handles *handles, void *memory)
{
    pthread_mutex_lock(&handles->lock);
    struct kg_handle *handle = find_handle(handles, (uintptr_t)memory);
    if (handle) {
        handle->is_in_use = false;
        handles->spares[handles->spare_count++] = (uint32_t)(handle - handles->all);
        handles->spare_bytes += handle->room;
    }
    while (handles->spare_count == KG_MOST_SPARES ||
           handles->spare_bytes > handles->most_spare_bytes)
        drop_oldest_spare(handles);
    pthread_mutex_unlock(&handles->lock);
}

static kg_status find_span(kg_handles *handles, uint64_t address, size_t bytes, kg_span *out,
                           kg_error **error)
{
    size_t offset = address & ((UINT64_C(1) << OFFSET_BITS) - 1);
    pthread_mutex_lock(&handles->lock);
    const struct kg_handle *handle = find_handle(handles, address);
    bool fits = handle && offset <= handle->bytes && bytes <= handle->bytes - offset;
    *out = fits ? (kg_span){handle->object, offset, bytes} : (kg_span){0};
    pthread_mutex_unlock(&handles->lock);
    if (fits)
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "a buffer does not lie in memory that %s has allocated; get it from "
                   "kg_device_allocate, and copy the data there",
                   handles->backend->name);
}

kg_status kg_handles_find(kg_handles *handles, const void *memory, size_t bytes, kg_span *out,
                          kg_error **error)
{
    return find_span(handles, (uintptr_t)memory, bytes, out, error);
}

kg_status kg_handles_bind(kg_handles *handles, const kg_dispatch *dispatch, size_t index,
                          kg_span *out, kg_error **error)
{
    uint64_t address = dispatch->arguments[index];
    bool is_record = address == (uintptr_t)handles->backend->fault_on_device;
    *out = (kg_span){0};
    if (!address)
        return KG_OK;
    return find_span(handles, address,
                     is_record ? sizeof(kg_fault) : dispatch->argument_bytes[index], out, error);
}

/* ---- Faults ---- */

kg_status kg_create_fault_record(kg_handles *handles, kg_error **error)
{
    kg_backend *backend = handles->backend;
    backend->fault_on_host = &handles->fault;
    KG_TRY(kg_handles_allocate(handles, sizeof(kg_fault), &backend->fault_on_device, error));
    return backend->functions->write(backend, backend->fault_on_device, &handles->fault,
                                     sizeof(kg_fault), NULL, error);
}

void kg_note_launch(kg_handles *handles, const kg_dispatch *dispatch)
{
    for (size_t i = 0; i < dispatch->buffer_count; i++)
        if (dispatch->arguments[i] == (uintptr_t)handles->backend->fault_on_device)
            atomic_store(&handles->may_have_faulted, true);
}

static kg_status collect_fault(kg_handles *handles, kg_error **error)
{
    kg_backend *backend = handles->backend;
    kg_fault fault = {0};
    if (atomic_exchange(&handles->may_have_faulted, false))
        KG_TRY(backend->functions->read(backend, &fault, backend->fault_on_device, sizeof fault,
                                        NULL, error));
    if (!fault.site)
        return KG_OK;
    handles->fault = fault;
    return backend->functions->write(backend, backend->fault_on_device, &(kg_fault){0},
                                     sizeof fault, NULL, error);
}

kg_status kg_collect_fault(kg_handles *handles, kg_error **error)
{
    pthread_mutex_lock(&handles->fault_lock);
    kg_status status = collect_fault(handles, error);
    pthread_mutex_unlock(&handles->fault_lock);
    return status;
}
