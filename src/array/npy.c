/* A .npy file is a magic string, two version bytes, the header's length, the header and the data.
 */
#include "array/npy_header.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAGIC_BYTES = 6, PREFIX_BYTES = 8, DATA_ALIGNMENT = 64, LONGEST_HEADER = 1 << 20 };
enum { SHORT_HEADER_VERSION = 1, LONG_HEADER_VERSION = 2, UTF8_VERSION = 3 };

static const char magic[] = "\x93NUMPY";

/* It stays behind the array that it gives, which lives in its arena. */
typedef struct reader {
    kg_npy npy;
    kg_arena *arena;
    const char *path, *label;
    FILE *file;
} reader;

static size_t length_bytes(int version)
{
    return version == SHORT_HEADER_VERSION ? sizeof(uint16_t) : sizeof(uint32_t);
}

static _Noreturn void refuse_truncated(const reader *r, const char *part, size_t needed,
                                       size_t present)
{
    kg_raise(r->arena, KG_BAD_ARGUMENT, KG_NOWHERE,
             "%s is truncated: its %s needs %zu bytes, and the file ends after %zu of them; save "
             "it again with numpy.save",
             r->label, part, needed, present);
}

static size_t read_some(const reader *r, void *data, size_t bytes)
{
    size_t got = fread(data, 1, bytes, r->file);
    if (ferror(r->file))
        kg_raise(r->arena, KG_BAD_ARGUMENT, KG_NOWHERE, "%s cannot be read: %m; name a .npy file",
                 r->label);
    return got;
}

static void read_part(const reader *r, void *data, size_t bytes, const char *part)
{
    size_t got = read_some(r, data, bytes);
    if (got < bytes)
        refuse_truncated(r, part, bytes, got);
}

static int read_version(const reader *r)
{
    unsigned char prefix[PREFIX_BYTES] = {0};
    size_t got = read_some(r, prefix, sizeof prefix);
    if (memcmp(prefix, magic, got < MAGIC_BYTES ? got : MAGIC_BYTES) != 0)
        kg_raise(r->arena, KG_BAD_ARGUMENT, KG_NOWHERE,
                 "%s is not a .npy file; save one array with numpy.save", r->label);
    if (got < sizeof prefix)
        refuse_truncated(r, "signature", sizeof prefix, got);
    int major = prefix[MAGIC_BYTES], minor = prefix[MAGIC_BYTES + 1];
    if (major < SHORT_HEADER_VERSION || major > UTF8_VERSION || minor != 0)
        kg_raise(r->arena, KG_BAD_ARGUMENT, KG_NOWHERE,
                 "%s has .npy version %d.%d, but only 1.0 to 3.0 are known; save it again with "
                 "numpy.save",
                 r->label, major, minor);
    return major;
}

/* Returns whether the data is column-major. */
static bool read_header(reader *r)
{
    int version = read_version(r);
    uint32_t length = 0;
    read_part(r, &length, length_bytes(version), "header's length");
    if (length > LONGEST_HEADER)
        kg_raise(r->arena, KG_BAD_ARGUMENT, KG_NOWHERE,
                 "%s has a damaged header, said to be %u bytes long; save it again with numpy.save",
                 r->label, length);
    char *text = kg_allocate(r->arena, length + 1, 1);
    read_part(r, text, length, "header");
    r->npy.has_utf8_fields = version == UTF8_VERSION;
    return kg_npy_parse_header(r->arena, text, r->label, &r->npy);
}

static void *allocate_data(const reader *r)
{
    void *data = malloc(r->npy.bytes ? r->npy.bytes : 1);
    if (!data)
        kg_raise(
            r->arena, KG_OUT_OF_MEMORY, KG_NOWHERE,
            "%s needs %zu bytes, and the host is out of memory; free some, or use smaller arrays",
            r->label, r->npy.bytes);
    return data;
}

static void read_data(reader *r)
{
    FILE *file = r->file;
    size_t bytes = r->npy.bytes;
    /* Believe the file's size before its header, which may ask for any amount of memory. */
    struct stat facts;
    if (fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode)) {
        size_t present = (size_t)(facts.st_size - ftello(file));
        if (present < bytes)
            refuse_truncated(r, "data", bytes, present);
    }
    r->npy.data = allocate_data(r);
    read_part(r, r->npy.data, bytes, "data");
    if (fgetc(file) != EOF)
        kg_raise(r->arena, KG_BAD_ARGUMENT, KG_NOWHERE,
                 "%s is damaged: it goes on after the %zu bytes of data that its header describes; "
                 "save one array to a file with numpy.save",
                 r->label, bytes);
}

static void reverse_bytes(char *data, size_t bytes)
{
    for (size_t low = 0, high = bytes - 1; low < high; low++, high--) {
        char held = data[low];
        data[low] = data[high];
        data[high] = held;
    }
}

static void make_little_endian(char *data, size_t bytes, const kg_npy_item *item)
{
    if (!item->is_big_endian)
        return;
    for (const char *end = data + bytes; data < end; data += item->bytes) {
        if (!item->fields)
            reverse_bytes(data, item->bytes);
        char *at = data;
        for (const kg_npy_item *field = item->fields; field; field = field->next) {
            make_little_endian(at, field->bytes * field->repeats, field);
            at += field->bytes * field->repeats;
        }
    }
}

static void make_row_major(reader *r)
{
    kg_npy *npy = &r->npy;
    size_t *stride = KG_NEW_ARRAY(r->arena, size_t, npy->rank);
    size_t *index = KG_NEW_ARRAY(r->arena, size_t, npy->rank);
    size_t item_bytes = npy->item->bytes, from = 0;
    for (size_t axis = 0; axis < npy->rank; axis++)
        stride[axis] = axis ? stride[axis - 1] * npy->shape[axis - 1] : item_bytes;
    char *reordered = allocate_data(r);
    for (size_t to = 0; to < npy->bytes; to += item_bytes) {
        memcpy(reordered + to, (const char *)npy->data + from, item_bytes);
        for (size_t axis = npy->rank; axis-- > 0;) {
            from += stride[axis];
            if (++index[axis] < npy->shape[axis])
                break;
            from -= stride[axis] * index[axis];
            index[axis] = 0;
        }
    }
    free(npy->data);
    npy->data = reordered;
}

static void read_file(void *data)
{
    reader *r = data;
    r->file = fopen(r->path, "rbe");
    if (!r->file)
        kg_raise(r->arena, KG_BAD_ARGUMENT, KG_NOWHERE, "%s cannot be opened: %m; name a .npy file",
                 r->label);
    bool is_column_major = read_header(r);
    read_data(r);
    make_little_endian(r->npy.data, r->npy.bytes, r->npy.item);
    if (is_column_major)
        make_row_major(r);
}

kg_status kg_npy_read(const char *path, const char *label, kg_npy **out, kg_error **error)
{
    *out = NULL;
    if (!path)
        return kg_fail(error, KG_BAD_ARGUMENT, "no .npy file is named; pass its path");
    reader *r = malloc(sizeof *r);
    if (!r)
        return kg_fail_memory(error);
    *r = (reader){.arena = kg_arena_create(), .path = path, .label = label ? label : path};
    kg_status status =
        r->arena ? kg_arena_guard(r->arena, read_file, r, error) : kg_fail_memory(error);
    if (r->file)
        fclose(r->file);
    if (status == KG_OK)
        *out = &r->npy;
    else
        kg_npy_destroy(&r->npy);
    return status;
}

void kg_npy_destroy(kg_npy *npy)
{
    if (!npy)
        return;
    reader *r = (reader *)npy;
    kg_arena_destroy(r->arena);
    free(npy->data);
    free(r);
}

typedef struct writer {
    kg_arena *arena;
    const kg_npy *npy;
    FILE *file;
    int failure; /* an errno value */
} writer;

static void write_file(void *data)
{
    writer *w = data;
    const kg_npy *npy = w->npy;
    const char *header = kg_npy_print_header(w->arena, npy);
    int version =
        strlen(header) < UINT16_MAX - DATA_ALIGNMENT ? SHORT_HEADER_VERSION : LONG_HEADER_VERSION;
    if (npy->fields && npy->has_utf8_fields)
        version = UTF8_VERSION;
    size_t start = PREFIX_BYTES + length_bytes(version);
    size_t end = (start + strlen(header) + DATA_ALIGNMENT) / DATA_ALIGNMENT * DATA_ALIGNMENT;
    uint32_t length = (uint32_t)(end - start);
    if (fprintf(w->file, "%s%c%c", magic, version, 0) == PREFIX_BYTES &&
        fwrite(&length, length_bytes(version), 1, w->file) == 1 &&
        fprintf(w->file, "%-*s\n", (int)length - 1, header) > 0 &&
        (npy->bytes == 0 || fwrite(npy->data, 1, npy->bytes, w->file) == npy->bytes))
        return;
    w->failure = errno;
    kg_raise(w->arena, KG_SYSTEM_ERROR, KG_NOWHERE,
             "cannot write the .npy file: %m; choose another place");
}

kg_status kg_npy_write(const kg_npy *npy, FILE *file, kg_error **error)
{
    if (!npy || !file || (unsigned)npy->dtype > KG_DTYPE_FLOAT64 || (npy->rank && !npy->shape) ||
        (npy->bytes && !npy->data))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "a .npy file needs a type, a shape, data and an open file; pass them all");
    writer w = {kg_arena_create(), npy, file, ENOMEM};
    kg_status status =
        w.arena ? kg_arena_guard(w.arena, write_file, &w, error) : kg_fail_memory(error);
    kg_arena_destroy(w.arena);
    if (status != KG_OK)
        errno = w.failure;
    return status;
}
