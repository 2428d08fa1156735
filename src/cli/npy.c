/* A .npy file is a magic string, two version bytes, the header's length, the header and the data.
 */
#include "npy.h"

#include "npy_header.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAGIC_BYTES = 6, PREFIX_BYTES = 8, DATA_ALIGNMENT = 64, LONGEST_HEADER = 1 << 20 };
enum { SHORT_HEADER_VERSION = 1, LONG_HEADER_VERSION = 2, UTF8_VERSION = 3 };

static const char magic[] = "\x93NUMPY";

static size_t length_bytes(int version)
{
    return version == SHORT_HEADER_VERSION ? sizeof(uint16_t) : sizeof(uint32_t);
}

static _Noreturn void refuse_truncated(const char *label, const char *part, size_t needed,
                                       size_t present)
{
    cli_fail("%s is truncated: its %s needs %zu bytes, and the file ends after %zu of them; save "
             "it again with numpy.save",
             label, part, needed, present);
}

static size_t read_some(FILE *file, void *data, size_t bytes, const char *label)
{
    size_t got = fread(data, 1, bytes, file);
    if (ferror(file))
        cli_fail("%s cannot be read: %s; name a .npy file", label, strerror(errno));
    return got;
}

static void read_part(FILE *file, void *data, size_t bytes, const char *label, const char *part)
{
    size_t got = read_some(file, data, bytes, label);
    if (got < bytes)
        refuse_truncated(label, part, bytes, got);
}

static int read_version(FILE *file, const char *label)
{
    unsigned char prefix[PREFIX_BYTES] = {0};
    size_t got = read_some(file, prefix, sizeof prefix, label);
    if (memcmp(prefix, magic, got < MAGIC_BYTES ? got : MAGIC_BYTES) != 0)
        cli_fail("%s is not a .npy file; save one array with numpy.save", label);
    if (got < sizeof prefix)
        refuse_truncated(label, "signature", sizeof prefix, got);
    int major = prefix[MAGIC_BYTES], minor = prefix[MAGIC_BYTES + 1];
    if (major < SHORT_HEADER_VERSION || major > UTF8_VERSION || minor != 0)
        cli_fail("%s has .npy version %d.%d, but only 1.0 to 3.0 are known; save it again with "
                 "numpy.save",
                 label, major, minor);
    return major;
}

static cli_npy_header read_header(FILE *file, const char *label)
{
    int version = read_version(file, label);
    uint32_t length = 0;
    read_part(file, &length, length_bytes(version), label, "header's length");
    if (length > LONGEST_HEADER)
        cli_fail("%s has a damaged header, said to be %u bytes long; save it again with numpy.save",
                 label, length);
    char *text = cli_keep(length + 1, 1);
    read_part(file, text, length, label, "header");
    cli_npy_header header = cli_npy_header_parse(text, label);
    header.layout.has_utf8_fields = version == UTF8_VERSION;
    return header;
}

static void *read_data(FILE *file, size_t bytes, const char *label)
{
    /* Believe the file's size before its header, which may ask for any amount of memory. */
    struct stat facts;
    if (fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode)) {
        size_t present = (size_t)(facts.st_size - ftello(file));
        if (present < bytes)
            refuse_truncated(label, "data", bytes, present);
    }
    void *data = cli_allocate(bytes, 1);
    read_part(file, data, bytes, label, "data");
    if (fgetc(file) != EOF)
        cli_fail("%s is damaged: it goes on after the %zu bytes of data that its header describes; "
                 "save one array to a file with numpy.save",
                 label, bytes);
    return data;
}

static void reverse_bytes(char *data, size_t bytes)
{
    for (size_t low = 0, high = bytes - 1; low < high; low++, high--) {
        char held = data[low];
        data[low] = data[high];
        data[high] = held;
    }
}

static void make_little_endian(char *data, size_t bytes, const cli_item *item)
{
    if (!item->is_big_endian)
        return;
    for (const char *end = data + bytes; data < end; data += item->bytes) {
        if (!item->fields)
            reverse_bytes(data, item->bytes);
        char *at = data;
        for (const cli_item *field = item->fields; field; field = field->next) {
            make_little_endian(at, field->bytes * field->repeats, field);
            at += field->bytes * field->repeats;
        }
    }
}

static void make_row_major(cli_array *array, size_t item_bytes)
{
    const cli_layout *layout = &array->layout;
    size_t stride[CLI_MOST_AXES], index[CLI_MOST_AXES] = {0}, from = 0;
    for (size_t axis = 0; axis < layout->rank; axis++)
        stride[axis] = axis ? stride[axis - 1] * layout->shape[axis - 1] : item_bytes;
    char *reordered = cli_allocate(layout->bytes, 1);
    for (size_t to = 0; to < layout->bytes; to += item_bytes) {
        memcpy(reordered + to, (const char *)array->data + from, item_bytes);
        for (size_t axis = layout->rank; axis-- > 0;) {
            from += stride[axis];
            if (++index[axis] < layout->shape[axis])
                break;
            from -= stride[axis] * index[axis];
            index[axis] = 0;
        }
    }
    free(array->data);
    array->data = reordered;
}

cli_array cli_npy_read(const char *path, const char *label)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        cli_fail("%s cannot be opened: %s; name a .npy file", label, strerror(errno));
    cli_npy_header header = read_header(file, label);
    cli_array array = {header.layout, read_data(file, header.layout.bytes, label)};
    fclose(file);
    make_little_endian(array.data, array.layout.bytes, header.layout.item);
    if (header.is_column_major)
        make_row_major(&array, header.layout.item->bytes);
    return array;
}

bool cli_npy_write(FILE *file, const cli_array *array)
{
    const cli_layout *layout = &array->layout;
    const char *header = cli_npy_header_print(layout);
    int version =
        strlen(header) < UINT16_MAX - DATA_ALIGNMENT ? SHORT_HEADER_VERSION : LONG_HEADER_VERSION;
    if (layout->fields && layout->has_utf8_fields)
        version = UTF8_VERSION;
    size_t start = PREFIX_BYTES + length_bytes(version);
    size_t end = (start + strlen(header) + DATA_ALIGNMENT) / DATA_ALIGNMENT * DATA_ALIGNMENT;
    uint32_t length = (uint32_t)(end - start);
    return fprintf(file, "%s%c%c", magic, version, 0) == PREFIX_BYTES &&
           fwrite(&length, length_bytes(version), 1, file) == 1 &&
           fprintf(file, "%-*s\n", (int)length - 1, header) > 0 &&
           fwrite(array->data, 1, layout->bytes, file) == layout->bytes;
}
