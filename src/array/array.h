/* Contexts, storages and arrays. An array is a view of a storage, which is a run of elements on the
 * device with any tangents. Nothing here is recorded: that is the work of src/tape. */
#ifndef KG_ARRAY_ARRAY_H
#define KG_ARRAY_ARRAY_H

#include "array/pool.h"
#include "runtime/runtime.h"

#define KG_MOST_ELEMENTS (INT64_C(1) << 56) /* so that no count of bytes overflows */

typedef struct kg_storage kg_storage;

/* Elements from `first` up to, but without, `end`. */
typedef struct kg_extent {
    int64_t first, end;
} kg_extent;

/* ---- context.c ---- */

enum { KG_KNOWN_KERNELS = 64 };

struct kg_context {
    atomic_uint references; /* the caller's, and one for each storage and tape */
    kg_device *device;
    void *stream;
    kg_options options;
    kg_pool pool;
    uint64_t storages_made;
    kg_storage *exposed; /* those whose address the caller knows; under the pool's lock */
    void *ones;          /* on the device, for seeds; see kg_context_one */
    kg_tape *tape;       /* the one that is recording, or NULL */
    uint64_t tapes_made;
    struct kg_jacobian *jacobian; /* the one whose function is running, or NULL */
    kg_formula *assign, *add;     /* for strided copies and sums; made when first needed */
    kg_kernel *repeatable[KG_KNOWN_KERNELS]; /* the last that were shown to be so, retained */
    size_t repeatable_count;
};

kg_context *kg_context_retain(kg_context *context);
/* A storage of one element of a float type, which is 1 and must stay so. */
kg_status kg_context_one(kg_context *context, kg_dtype dtype, kg_storage **out, kg_error **error);

/* ---- storage.c ---- */

struct kg_storage {
    atomic_uint references;
    kg_context *context;
    void *data;
    size_t count; /* elements */
    kg_dtype dtype;
    size_t tangent_count;
    kg_storage *tangents; /* that many planes of `count` elements, or NULL */
    uint64_t serial;      /* from 1, in the order of making */

    kg_block *block;               /* NULL where the memory is another's */
    void (*release)(kg_storage *); /* hands that memory back to `owner`, or is NULL */
    void *owner;
    bool is_exposed;
    kg_storage *next, **link; /* in the context's `exposed` */

    /* What a tape knows of it; see tape/tape.h. */
    uint64_t tape_serial;
    size_t node;
    struct kg_held *version;
};

/* Uninitialised, with no tangents. */
kg_status kg_storage_create(kg_context *context, kg_dtype dtype, size_t count, kg_storage **out,
                            kg_error **error);
kg_status kg_storage_create_zeros(kg_context *context, kg_dtype dtype, size_t count,
                                  kg_storage **out, kg_error **error);
kg_status kg_storage_wrap(kg_context *context, kg_dtype dtype, size_t count, void *data,
                          kg_storage **out, kg_error **error);
kg_storage *kg_storage_retain(kg_storage *storage);
void kg_storage_release(kg_storage *storage); /* accepts NULL */
size_t kg_storage_bytes(const kg_storage *storage);
void *kg_storage_at(const kg_storage *storage, int64_t element);
/* Refuses one that wraps a null pointer. */
kg_status kg_storage_check_memory(const kg_storage *storage, kg_error **error);

/* These take in the tangents. A copy is aligned as its original is. */
kg_status kg_storage_clear(kg_storage *storage, kg_error **error);
kg_status kg_storage_clear_run(kg_storage *storage, kg_extent run, kg_error **error);
kg_status kg_storage_copy(const kg_storage *storage, kg_storage **out, kg_error **error);
kg_status kg_storage_extract(const kg_storage *storage, kg_extent run, kg_storage **out,
                             kg_error **error);
/* Copies a run to another storage of its type, from element `first` on. */
kg_status kg_storage_move(kg_storage *to, int64_t first, const kg_storage *from, kg_extent run,
                          kg_error **error);

/* Gives one that has no tangents uninitialised ones. */
kg_status kg_storage_allocate_tangents(kg_storage *storage, size_t directions, kg_error **error);
/* Gives it `directions` tangents, all zero, unless it has them. Any other number is an error. */
kg_status kg_storage_need_tangents(kg_storage *storage, size_t directions, kg_error **error);
void kg_storage_drop_tangents(kg_storage *storage);
/* Folds its number of tangents into `*directions`, which starts at 0. They must agree. */
kg_status kg_count_directions(const kg_storage *storage, size_t *directions, kg_error **error);

/* Notes that the caller knows the address, and so may have wrapped the memory again. */
void kg_storage_expose(kg_storage *storage);

/* ---- layout.c, views.c ---- */

typedef struct kg_layout_text {
    char text[KG_MAX_RANK * 22 + 16];
} kg_layout_text;

/* Checks a type and a shape, and gives them row-major strides. */
kg_status kg_layout_make(kg_dtype dtype, size_t rank, const int64_t *shape, kg_layout *out,
                         kg_error **error);
int64_t kg_layout_count(const kg_layout *layout);
bool kg_layout_is_row_major(const kg_layout *layout);
/* Whether the strides show that no two elements lie in one place. */
bool kg_layout_is_injective(const kg_layout *layout);
/* False only where two views of one storage are shown to have no element in common. */
bool kg_views_may_meet(const kg_layout *x, int64_t x_offset, const kg_layout *y, int64_t y_offset);
bool kg_same_shape(const kg_layout *x, const kg_layout *y);
/* Gives `view`, which has its shape, the strides that broadcast `layout` to it, if any do. */
bool kg_layout_stretch(const kg_layout *layout, kg_layout *view);
/* From the lowest element of a view to its highest; {offset, offset} if it has none. */
kg_extent kg_layout_extent(const kg_layout *layout, int64_t offset);
bool kg_extents_meet(kg_extent x, kg_extent y);
kg_layout_text kg_shape_text(const kg_layout *layout); /* "(3, 4)" */

/* ---- array.c ---- */

/* A function may also lend out one that lies on its stack, with `references` at 1. */
struct kg_array {
    atomic_uint references;
    kg_context *context;
    kg_storage *storage;
    int64_t offset; /* elements */
    kg_layout layout;
};

/* Row-major, uninitialised, with no tangents; `layout->strides` is ignored. It calls no driver
 * where the pool has a block. */
kg_status kg_array_allocate(kg_context *context, const kg_layout *layout, kg_array **out,
                            kg_error **error);
/* Any view of a storage; the caller keeps it in bounds. */
kg_status kg_array_over(kg_storage *storage, int64_t offset, const kg_layout *layout,
                        kg_array **out, kg_error **error);
/* The same, borrowing the storage. */
kg_array kg_array_on_stack(kg_storage *storage, int64_t offset, const kg_layout *layout);
kg_extent kg_array_extent(const kg_array *array);
/* Whether it shows each element of its storage once, in any order. */
bool kg_array_covers_storage(const kg_array *array);

/* Zeroes the array's whole storage, tangents too. */
kg_status kg_array_clear_storage(kg_array *array, kg_error **error);
/* The same view of a copy of the storage, tangents too. */
kg_status kg_array_copy_storage(kg_array *array, kg_array **out, kg_error **error);

/* Returns `status`. Unless that is KG_OK, it first destroys the array and leaves NULL. */
kg_status kg_array_keep_if(kg_status status, kg_array **array);

/* Refuses a public function's NULL argument. */
static inline kg_status kg_need(const void *argument, const char *what, kg_error **error)
{
    if (argument)
        return KG_OK;
    kg_fail(error, KG_BAD_ARGUMENT, "the %s is NULL; pass one", what);
    return KG_BAD_ARGUMENT;
}

/* ---- transfer.c ---- */

/* kg_array_read and kg_array_write, unknown to the tape and leaving the tangents. */
kg_status kg_array_download(const kg_array *array, void *host, kg_error **error);
kg_status kg_array_upload(const kg_array *array, const void *host, kg_error **error);

/* ---- run.c ---- */

/* What a launch had before a context lent it its own. */
typedef struct kg_launch_setting {
    void *stream;
    kg_allocator allocator;
    kg_options options;
} kg_launch_setting;

/* Lends the launch the context's stream, memory and options, until kg_leave_context. */
kg_launch_setting kg_enter_context(kg_launch *launch, kg_context *context);
void kg_leave_context(kg_launch *launch, const kg_launch_setting *own);

/* Binds the whole storage of each array to its name, or a null pointer for a NULL array, and runs
 * the launch in the context. If any storage has tangents it runs as a jvp, and the float storages
 * that it writes get tangents too, which start at zero. */
kg_status kg_run_on_storages(kg_context *context, kg_launch *launch, const char *const *names,
                             kg_array *const *arrays, size_t count, kg_error **error);

#endif
