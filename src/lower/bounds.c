/* Checks accesses to the user's buffers, so that a bad index is a message and not a crash.
 *
 * Needs:   a specialised function.
 * Ensures: a fault precedes each such access, unless it is shown to be in bounds and aligned.
 */
#include "analysis/range.h"
#include "lower/lower.h"

/* The user's buffer that `buffer` is or copies, or NULL. */
static const kg_buffer *users_buffer(const kg_buffer *buffer)
{
    while (buffer && buffer->role == KG_ROLE_INTERNAL)
        buffer = buffer->origin;
    return buffer && buffer->role == KG_ROLE_USER ? buffer : NULL;
}

static const char *verb(const kg_value *access)
{
    return access->op == KG_OP_LOAD ? "reads" : access->op == KG_OP_STORE ? "writes" : "updates";
}

static const char *remedy(const kg_buffer *buffer)
{
    if (buffer->is_dynamic)
        return "guard the index or ask for more dynamic shared memory with --shared";
    return buffer->space == KG_GLOBAL && buffer->size == 0
               ? "guard the index or pass a larger array"
               : "guard the index or declare a larger array";
}

static kg_value *byte_size(kg_module *module, kg_buffer *buffer)
{
    if (buffer->space == KG_GLOBAL)
        return kg_leaf(module, KG_OP_BUFFER_SIZE, KG_I64, 0, buffer);
    return kg_int(module, KG_I64, (int64_t)buffer->size);
}

static bool is_in_bounds(const kg_module *module, const kg_value *access, unsigned bytes)
{
    const kg_buffer *buffer = access->buffer;
    kg_range range = kg_value_range(module, kg_arg(access, 0));
    return buffer->space != KG_GLOBAL && range.low >= 0 &&
           (uint64_t)range.high + bytes <= buffer->size;
}

static void check_alignment(kg_builder *b, const kg_value *access, const kg_buffer *named,
                            unsigned bytes)
{
    kg_value *offset = kg_arg(access, 0);
    kg_value *excess = kg_build2_int(b, KG_OP_AND, offset, bytes - 1);
    const char *text = kg_format(b->module->arena,
                                 "%s %u bytes at byte {0} of %s, which is misaligned; "
                                 "access them at a multiple of %u",
                                 verb(access), bytes, named->name, bytes);
    kg_build_fault(b, kg_build2_int(b, KG_OP_NE, excess, 0), text, offset, NULL);
}

static void check_range(kg_builder *b, const kg_value *access, const kg_buffer *named,
                        unsigned bytes)
{
    kg_value *offset = kg_arg(access, 0);
    kg_value *size = byte_size(b->module, access->buffer);
    kg_value *end = kg_build2_int(b, KG_OP_AND, size, -(int64_t)bytes);
    bool has_elements = kg_type_size(kg_dtype_type(named->dtype)) == bytes;
    const char *format = has_elements ? "%s %s[{0}], out of bounds of its {1} elements; %s"
                                      : "%s %s at byte {0}, out of bounds of its {1} bytes; %s";
    const char *text =
        kg_format(b->module->arena, format, verb(access), named->name, remedy(named));
    kg_value *fault = kg_build_fault(b, kg_build2(b, KG_OP_ULE, end, offset), text, offset, size);
    kg_builder inside = kg_builder_before(b->module, fault);
    for (size_t i = 3; has_elements && i < 5; i++)
        fault->args.items[i] =
            kg_build2_int(&inside, KG_OP_ASHR, kg_arg(fault, i), __builtin_ctz(bytes));
}

bool kg_lower_bounds(kg_function *function)
{
    kg_module *module = function->module;
    uint32_t values_before = module->value_count;
    KG_WALK (inst, function->body) {
        const kg_buffer *named =
            kg_class(inst) == KG_CLASS_MEMORY ? users_buffer(inst->buffer) : NULL;
        if (!named)
            continue;
        kg_builder b = kg_builder_before(module, inst);
        unsigned bytes = kg_type_size(kg_access_type(inst));
        if (kg_known_low_zeros(kg_arg(inst, 0)) < (unsigned)__builtin_ctz(bytes))
            check_alignment(&b, inst, named, bytes);
        if (!is_in_bounds(module, inst, bytes))
            check_range(&b, inst, named, bytes);
    }
    return module->value_count != values_before;
}
