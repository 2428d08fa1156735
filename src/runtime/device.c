/* The public face of a device, and the reporting of faults. */
#include "runtime/faults.h"
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const kg_backend_functions *const backends[] = {&kg_cuda_functions, &kg_opencl_functions,
                                                       &kg_metal_functions, &kg_cpu_functions};

const char *kg_version(void)
{
    return KG_VERSION;
}

const char *kg_device_kind(size_t index)
{
    return index < KG_LENGTH(backends) ? backends[index]->kind : NULL;
}

static kg_status open_best(kg_backend **out, kg_error **error)
{
    size_t last = KG_LENGTH(backends) - 1;
    for (size_t i = 0; i < last; i++)
        if ((!backends[i]->suits_default || backends[i]->suits_default()) &&
            backends[i]->open(0, out, NULL) == KG_OK)
            return KG_OK;
    return backends[last]->open(0, out, error);
}

static kg_status open_backend(const char *name, kg_backend **out, kg_error **error)
{
    if (!name)
        return open_best(out, error);
    size_t length = strcspn(name, ":");
    const char *word = name[length] ? name + length + 1 : "0";
    size_t digits = strspn(word, "0123456789");
    bool is_number = digits > 0 && digits < 6 && !word[digits];
    for (size_t i = 0; i < KG_LENGTH(backends); i++) {
        const kg_backend_functions *kind = backends[i];
        if (strlen(kind->kind) != length || strncmp(name, kind->kind, length) != 0 ||
            !(is_number || kind->find))
            continue;
        unsigned index = (unsigned)strtoul(word, NULL, 10);
        if (!is_number)
            KG_TRY(kind->find(word, &index, error));
        return kind->open(index, out, error);
    }
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "there is no device called `%s`; choose cpu, cuda, opencl or metal, with :N for "
                   "one of several",
                   name);
}

kg_status kg_device_open(const char *name, kg_device **out, kg_error **error)
{
    *out = NULL;
    kg_device *device = calloc(1, sizeof *device);
    kg_arena *arena = kg_arena_create();
    kg_status status =
        device && arena ? open_backend(name, &device->backend, error) : kg_fail_memory(error);
    if (status != KG_OK || !device) {
        kg_arena_destroy(arena);
        free(device);
        return status;
    }
    device->arena = arena;
    atomic_init(&device->references, 1);
    pthread_mutex_init(&device->lock, NULL);
    *out = device;
    return KG_OK;
}

kg_device *kg_device_retain(kg_device *device)
{
    atomic_fetch_add(&device->references, 1);
    return device;
}

void kg_device_destroy(kg_device *device)
{
    if (!device || atomic_fetch_sub(&device->references, 1) > 1)
        return;
    device->backend->functions->close(device->backend);
    pthread_mutex_destroy(&device->lock);
    kg_arena_destroy(device->arena);
    free(device);
}

const char *kg_device_name(const kg_device *device)
{
    return device->backend->name;
}

const char *kg_device_description(const kg_device *device)
{
    return device->backend->description;
}

uint64_t kg_device_limit(const kg_device *device, kg_limit limit)
{
    const kg_target *target = &device->backend->target;
    switch (limit) {
    case KG_LIMIT_BLOCK_THREADS: return target->max_block_threads;
    case KG_LIMIT_SHARED_BYTES: return target->max_shared_bytes;
    case KG_LIMIT_PROCESSORS: return target->processors;
    default: return 0;
    }
}

kg_status kg_device_allocate(kg_device *device, size_t bytes, void *stream, void **out,
                             kg_error **error)
{
    *out = NULL;
    return device->backend->functions->allocate(device->backend, bytes, stream, out, error);
}

void kg_device_free(kg_device *device, void *memory, void *stream)
{
    if (memory)
        device->backend->functions->release(device->backend, memory, stream);
}

kg_status kg_device_write(kg_device *device, void *memory, const void *host, size_t bytes,
                          void *stream, kg_error **error)
{
    return device->backend->functions->write(device->backend, memory, host, bytes, stream, error);
}

kg_status kg_device_read(kg_device *device, void *host, const void *memory, size_t bytes,
                         void *stream, kg_error **error)
{
    KG_TRY(kg_device_wait(device, stream, error));
    return device->backend->functions->read(device->backend, host, memory, bytes, stream, error);
}

kg_status kg_device_copy(kg_device *device, void *to, const void *from, size_t bytes, void *stream,
                         kg_error **error)
{
    kg_backend *backend = device->backend;
    return bytes ? backend->functions->copy(backend, to, from, bytes, stream, error) : KG_OK;
}

kg_status kg_device_zero(kg_device *device, void *memory, size_t bytes, void *stream,
                         kg_error **error)
{
    kg_backend *backend = device->backend;
    return bytes ? backend->functions->zero(backend, memory, bytes, stream, error) : KG_OK;
}

kg_status kg_device_poll(kg_device *device, void *stream, kg_error **error)
{
    kg_backend *backend = device->backend;
    const volatile kg_fault *fault = backend->fault_on_host;
    if (!fault || !fault->site || backend->functions->is_capturing(backend, stream))
        return KG_OK;
    return kg_device_wait(device, stream, error); /* the kernel may still be writing the record */
}

kg_status kg_device_wait(kg_device *device, void *stream, kg_error **error)
{
    kg_backend *backend = device->backend;
    uint64_t time = kg_history_time(&backend->history);
    KG_TRY(backend->functions->wait(backend, stream, error));
    if (!backend->fault_on_host)
        return KG_OK;
    kg_history_acquit(&backend->history, stream, time);
    pthread_mutex_lock(&device->lock);
    kg_fault fault = *backend->fault_on_host;
    if (fault.site)
        *backend->fault_on_host = (kg_fault){0};
    pthread_mutex_unlock(&device->lock);
    return fault.site ? kg_report_fault(device, &fault, error) : KG_OK;
}

static const kg_fault_site *find_site(const kg_device *device, uint32_t number)
{
    for (size_t i = 0; i < device->sites.count; i++)
        if (device->sites.items[i].number == number)
            return &device->sites.items[i];
    return NULL;
}

typedef struct new_sites {
    kg_device *device;
    const kg_fault_sites *sites;
} new_sites;

static void add_sites(void *data)
{
    const new_sites *job = data;
    kg_arena *arena = job->device->arena;
    for (size_t i = 0; i < job->sites->count; i++) {
        kg_fault_site site = job->sites->items[i];
        if (find_site(job->device, site.number))
            continue;
        site.kernel = kg_format(arena, "%s", site.kernel);
        site.text = kg_format(arena, "%s", site.text);
        site.position.file = site.position.file ? kg_format(arena, "%s", site.position.file) : NULL;
        KG_PUSH(arena, job->device->sites, site);
    }
}

kg_status kg_device_add_sites(kg_device *device, const kg_fault_sites *sites, kg_error **error)
{
    pthread_mutex_lock(&device->lock);
    kg_status status = kg_arena_guard(device->arena, add_sites, &(new_sites){device, sites}, error);
    pthread_mutex_unlock(&device->lock);
    return status;
}

void kg_fill_in_fault(char out[KG_LONGEST_FAULT], const char *text, const int64_t values[2])
{
    const size_t longest_number = 21, room = KG_LONGEST_FAULT;
    size_t length = 0;
    while (*text && length + longest_number < room) {
        if (text[0] == '{' && (text[1] == '0' || text[1] == '1') && text[2] == '}') {
            length +=
                (size_t)snprintf(out + length, room - length, "%" PRId64, values[text[1] - '0']);
            text += 3;
        } else {
            out[length++] = *text++;
        }
    }
    out[length] = '\0';
}

kg_status kg_report_fault(kg_device *device, const kg_fault *fault, kg_error **error)
{
    pthread_mutex_lock(&device->lock);
    const kg_fault_site *found = find_site(device, fault->site);
    kg_fault_site site = found ? *found : (kg_fault_site){.kernel = "?", .text = "has failed"};
    pthread_mutex_unlock(&device->lock);

    char text[KG_LONGEST_FAULT];
    kg_fill_in_fault(text, site.text, fault->values);
    return kg_fail_at(error, KG_KERNEL_FAULT, site.position,
                      "in `%s`, thread (%u,%u,%u) of block (%u,%u,%u) %s", site.kernel,
                      fault->thread & 0x7ff, fault->thread >> 11 & 0x7ff, fault->thread >> 22,
                      (unsigned)fault->block, (unsigned)(fault->block >> 32 & 0xffff),
                      (unsigned)(fault->block >> 48), text);
}
