/* Checks accesses to the user's buffers, so that a bad index is a message and not a crash.
 *
 * Needs:   a specialised function.
 * Ensures: a fault precedes each such access, unless it is shown to be in bounds and aligned.
 */
#include "analysis/range.h"
#include "lower/checks.h"
#include "lower/lower.h"

/* The user's buffer that `buffer` is or copies, or NULL. */
static const kg_buffer *users_buffer(const kg_buffer *buffer)
{
    while (buffer && buffer->role == KG_ROLE_INTERNAL)
        buffer = buffer->origin;
    return buffer && buffer->role == KG_ROLE_USER ? buffer : NULL;
}

/* A backward kernel of the user's has shadows among its parameters. */
static const kg_buffer *named_buffer(const kg_value *access)
{
    const kg_buffer *own = users_buffer(access->buffer);
    return own ? own : access->buffer;
}

const char *kg_access_verb(const kg_value *access)
{
    return access->op == KG_OP_LOAD ? "reads" : access->op == KG_OP_STORE ? "writes" : "updates";
}

static const char *remedy(const kg_buffer *buffer)
{
    if (buffer->is_dynamic)
        return "guard the index or ask for more dynamic shared memory with --shared";
    if (buffer->space == KG_SHARED)
        return "guard the index or make the shared array larger";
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

const char *kg_misaligned_text(kg_arena *arena, const kg_value *access, unsigned bytes)
{
    return kg_format(arena,
                     "%s %u bytes at byte {0} of %s, which is misaligned; "
                     "access them at a multiple of %u",
                     kg_access_verb(access), bytes, named_buffer(access)->name, bytes);
}

bool kg_counts_elements(const kg_value *access)
{
    return kg_type_size(kg_dtype_type(named_buffer(access)->dtype)) ==
           kg_type_size(kg_access_type(access));
}

const char *kg_out_of_bounds_text(kg_arena *arena, const kg_value *access)
{
    const kg_buffer *named = named_buffer(access);
    return kg_format(arena,
                     kg_counts_elements(access)
                         ? "%s %s[{0}], out of bounds of its {1} elements; %s"
                         : "%s %s at byte {0}, out of bounds of its {1} bytes; %s",
                     kg_access_verb(access), named->name, remedy(named));
}

/* This and the next return the condition under which they fault. */
static kg_value *check_alignment(kg_builder *b, const kg_value *access, unsigned bytes)
{
    kg_value *offset = kg_arg(access, 0);
    kg_value *excess = kg_build2_int(b, KG_OP_AND, offset, bytes - 1);
    kg_value *failed = kg_build2_int(b, KG_OP_NE, excess, 0);
    kg_build_fault(b, failed, kg_misaligned_text(b->module->arena, access, bytes), offset, NULL);
    return failed;
}

static kg_value *check_range(kg_builder *b, const kg_value *access, unsigned bytes)
{
    kg_value *offset = kg_arg(access, 0);
    kg_value *size = byte_size(b->module, access->buffer);
    kg_value *end = kg_build2_int(b, KG_OP_AND, size, -(int64_t)bytes);
    kg_value *failed = kg_build2(b, KG_OP_ULE, end, offset);
    kg_value *fault =
        kg_build_fault(b, failed, kg_out_of_bounds_text(b->module->arena, access), offset, size);
    kg_builder inside = kg_builder_before(b->module, fault);
    for (size_t i = 3; kg_counts_elements(access) && i < 5; i++)
        fault->args.items[i] =
            kg_build2_int(&inside, KG_OP_ASHR, kg_arg(fault, i), __builtin_ctz(bytes));
    return failed;
}

/* Puts faults in front of `inst` if it is an access that needs them. Returns the condition under
 * which one of them is reported, or NULL. */
static kg_value *check_access(kg_module *module, kg_value *inst)
{
    if (kg_class(inst) != KG_CLASS_MEMORY || !users_buffer(inst->buffer))
        return NULL;
    kg_builder b = kg_builder_before(module, inst);
    unsigned bytes = kg_type_size(kg_access_type(inst));
    kg_value *misaligned = kg_known_low_zeros(kg_arg(inst, 0)) < (unsigned)__builtin_ctz(bytes)
                               ? check_alignment(&b, inst, bytes)
                               : NULL;
    if (is_in_bounds(module, inst, bytes))
        return misaligned;
    kg_value *outside = check_range(&b, inst, bytes);
    return misaligned ? kg_build2(&b, KG_OP_OR, misaligned, outside) : outside;
}

bool kg_lower_bounds(kg_function *function)
{
    bool changed = false;
    KG_WALK (inst, function->body)
        changed |= check_access(function->module, inst) != NULL;
    return changed;
}

/* A skipped read gives zero. A skipped swap seems to succeed, so that a loop around it ends. */
static void skip_access(kg_map *copies, kg_value *access, kg_value *failed)
{
    kg_module *module = copies->module;
    kg_builder b = kg_builder_before(module, access);
    kg_value *branch = kg_build_if(&b, failed);
    kg_builder inside = kg_builder_inside(&b, branch->regions[1]);
    kg_value *copy = kg_clone(&inside, access, copies);
    if (access->type != KG_VOID) {
        kg_value *otherwise =
            access->op == KG_OP_COMPARE_SWAP ? kg_arg(access, 1) : kg_zero(module, access->type);
        kg_replace(access, kg_if_add_result(module, branch, otherwise, copy));
    }
    kg_remove(access);
}

bool kg_guard_accesses(kg_function *function)
{
    kg_map copies = {.module = function->module};
    bool changed = false;
    KG_WALK (inst, function->body) {
        kg_value *failed = check_access(function->module, inst);
        if (failed)
            skip_access(&copies, inst, failed);
        changed |= failed != NULL;
    }
    kg_resolve_region(function->body);
    return changed;
}

void kg_forget_alignments(kg_function *function)
{
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_LOAD || inst->op == KG_OP_STORE)
            inst->imm = 0;
}
