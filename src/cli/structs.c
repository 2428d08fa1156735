/* A structured array's bytes are passed as they are, so each number that the kernel's struct
 * declares must find one of its kind in the same place. The names need not agree, but a name that
 * both use must mean one place. Raw bytes are taken on trust.
 */
#include "structs.h"

#include <string.h>

static size_t field_bytes(const cli_item *field)
{
    return field->bytes * field->repeats;
}

/* The innermost item that starts at `offset`, or NULL. */
static const cli_item *item_at(const cli_item *item, size_t offset)
{
    for (const cli_item *field = item->fields; field; field = field->next) {
        if (offset < field_bytes(field))
            return item_at(field, offset % field->bytes);
        offset -= field_bytes(field);
    }
    return offset == 0 ? item : NULL;
}

/* Where the field with a name such as "box.width" starts; `otherwise` if there is none. */
static size_t offset_of(const cli_item *item, const char *name, size_t start, size_t otherwise)
{
    for (const cli_item *field = item->fields; field; field = field->next) {
        size_t length = strcspn(name, ".");
        if (strlen(field->name) == length && strncmp(field->name, name, length) == 0)
            return name[length] ? offset_of(field, name + length + 1, start, otherwise) : start;
        start += field_bytes(field);
    }
    return otherwise;
}

/* Integers of one size pass for each other, as an enumeration's sign is the compiler's choice. */
static bool is_same_kind(kg_dtype given, kg_dtype wanted)
{
    return given == wanted ||
           (given != KG_DTYPE_UNKNOWN && !kg_dtype_is_float(given) && !kg_dtype_is_float(wanted) &&
            kg_dtype_size(given) == kg_dtype_size(wanted));
}

static const char *remedy(const kg_parameter *parameter)
{
    if (parameter->dtype != KG_DTYPE_UNKNOWN)
        return cli_format("save it as a plain array of %s, %zu to an element",
                          kg_dtype_name(parameter->dtype),
                          parameter->element_bytes / kg_dtype_size(parameter->dtype));
    const char *names = "", *formats = "", *offsets = "";
    for (size_t i = 0; i < parameter->member_count; i++) {
        const kg_member *member = &parameter->members[i];
        const char *comma = i ? ", " : "";
        const char *type = member->dtype == KG_DTYPE_BFLOAT16 ? "V2" : kg_dtype_name(member->dtype);
        names = cli_format("%s%s'%s'", names, comma, member->name);
        formats = member->count == 1
                      ? cli_format("%s%s'%s'", formats, comma, type)
                      : cli_format("%s%s('%s', %zu)", formats, comma, type, member->count);
        offsets = cli_format("%s%s%zu", offsets, comma, member->offset);
    }
    return cli_format("give it the struct's fields with align=True, or the type numpy.dtype("
                      "{'names': [%s], 'formats': [%s], 'offsets': [%s], 'itemsize': %zu})",
                      names, formats, offsets, parameter->element_bytes);
}

static void check_member(const cli_item *item, const kg_parameter *parameter,
                         const kg_member *member, const char *label)
{
    size_t named = offset_of(item, member->name, 0, member->offset);
    if (named != member->offset)
        cli_fail("%s has `%s` at byte %zu, but the kernel's struct has it at byte %zu; %s", label,
                 member->name, named, member->offset, remedy(parameter));
    for (size_t i = 0; i < member->count; i++) {
        size_t offset = member->offset + i * kg_dtype_size(member->dtype);
        const cli_item *found = item_at(item, offset);
        kg_dtype given = found ? found->dtype : KG_DTYPE_UNKNOWN;
        if (!is_same_kind(given, member->dtype))
            cli_fail("%s has %s at byte %zu, where the kernel's struct has the %s `%s`; %s", label,
                     given == KG_DTYPE_UNKNOWN ? "no number" : kg_dtype_name(given), offset,
                     kg_dtype_name(member->dtype), member->name, remedy(parameter));
    }
}

void cli_check_structs(const cli_layout *layout, const kg_parameter *parameter, const char *label)
{
    if (!layout->fields || parameter->element_bytes == kg_dtype_size(parameter->dtype))
        return;
    const cli_item *item = layout->item;
    if (item->bytes != parameter->element_bytes)
        cli_fail("%s holds structs of %zu bytes, but the kernel's have %zu; %s", label, item->bytes,
                 parameter->element_bytes, remedy(parameter));
    for (size_t i = 0; item->fields && i < parameter->member_count; i++)
        check_member(item, parameter, &parameter->members[i], label);
}
