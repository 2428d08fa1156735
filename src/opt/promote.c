/* Turns a private buffer into values where every access is to one of a fixed set of cells. A cell
 * that a branch or a loop stores to becomes one of its results. */
#include "opt/opt.h"

enum { LARGEST_BUFFER = 4096 };

typedef struct promoter {
    kg_module *module;
    uint32_t **cell_at; /* by buffer id and byte: 1 + the cell there; NULL if not promoted */
    kg_values current;  /* by cell */
    KG_VECTOR(uint64_t) offsets;
} promoter;

typedef KG_VECTOR(uint32_t) cells;

static bool claim_cell(promoter *p, const kg_value *access)
{
    const kg_value *offset = kg_arg(access, 0);
    kg_type type = kg_access_type(access);
    uint64_t size = kg_type_size(type), room = access->buffer->size;
    if (!kg_is_const(offset) || offset->imm >= room || size > room - offset->imm ||
        (access->op != KG_OP_LOAD && access->op != KG_OP_STORE))
        return false;
    uint32_t *bytes = p->cell_at[access->buffer->id] + offset->imm;
    if (bytes[0])
        return bytes[0] <= p->current.count && p->offsets.items[bytes[0] - 1] == offset->imm &&
               p->current.items[bytes[0] - 1]->type == type;
    KG_PUSH(p->module->scratch, p->current, kg_undef(p->module, type));
    KG_PUSH(p->module->scratch, p->offsets, offset->imm);
    for (uint64_t i = 0; i < size; i++) {
        if (bytes[i])
            return false;
        bytes[i] = (uint32_t)p->current.count;
    }
    return true;
}

/* 1 + the cell that `inst` accesses, or 0. */
static uint32_t cell_of(const promoter *p, const kg_value *inst)
{
    if (kg_class(inst) != KG_CLASS_MEMORY || !p->cell_at[inst->buffer->id])
        return 0;
    return p->cell_at[inst->buffer->id][kg_arg(inst, 0)->imm];
}

static cells cells_stored_in(const promoter *p, const kg_value *control)
{
    cells stored = {0};
    bool *listed = NULL;
    KG_FOR_EACH_REGION (region, control) {
        KG_WALK (inst, region) {
            uint32_t cell = inst->op == KG_OP_STORE ? cell_of(p, inst) : 0;
            if (cell && !listed)
                listed = KG_NEW_ARRAY(p->module->scratch, bool, p->current.count + 1);
            if (cell && !listed[cell]) {
                listed[cell] = true;
                KG_PUSH(p->module->scratch, stored, cell - 1);
            }
        }
    }
    return stored;
}

static bool promote_in(promoter *p, kg_region *region);

static bool promote_in_control(promoter *p, kg_value *control)
{
    cells stored = cells_stored_in(p, control);
    kg_value **held = KG_NEW_ARRAY(p->module->scratch, kg_value *, stored.count);
    kg_value **current = p->current.items;
    bool is_loop = control->op == KG_OP_LOOP;
    for (size_t i = 0; i < stored.count; i++) {
        kg_value **cell = &current[stored.items[i]];
        held[i] = *cell = is_loop ? kg_loop_add_variable(p->module, control, *cell) : *cell;
    }
    bool changed = promote_in(p, control->regions[0]);
    for (size_t i = 0; i < stored.count; i++) {
        kg_value *before = held[i];
        held[i] = current[stored.items[i]];
        if (is_loop)
            kg_loop_set_next(before, held[i]);
        current[stored.items[i]] = is_loop ? kg_loop_final(before) : before;
    }
    if (is_loop)
        return changed;
    changed |= promote_in(p, control->regions[1]);
    for (size_t i = 0; i < stored.count; i++)
        current[stored.items[i]] =
            kg_if_add_result(p->module, control, held[i], current[stored.items[i]]);
    return changed;
}

static bool promote_in(promoter *p, kg_region *region)
{
    bool changed = false;
    KG_FOR_EACH (inst, region) {
        uint32_t cell = cell_of(p, inst);
        if (kg_class(inst) == KG_CLASS_CONTROL)
            changed |= promote_in_control(p, inst);
        if (!cell)
            continue;
        if (inst->op == KG_OP_STORE)
            p->current.items[cell - 1] = kg_arg(inst, 1);
        else
            kg_replace(inst, p->current.items[cell - 1]);
        kg_remove(inst);
        changed = true;
    }
    return changed;
}

bool kg_promote_private(kg_function *function)
{
    kg_module *module = function->module;
    promoter p = {.module = module,
                  .cell_at = KG_NEW_ARRAY(module->scratch, uint32_t *, module->buffers.count)};
    for (size_t i = 0; i < module->buffers.count; i++) {
        const kg_buffer *buffer = module->buffers.items[i];
        if (buffer->space == KG_PRIVATE && buffer->size <= LARGEST_BUFFER)
            p.cell_at[i] = KG_NEW_ARRAY(module->scratch, uint32_t, buffer->size);
    }
    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_MEMORY && p.cell_at[inst->buffer->id] &&
            !claim_cell(&p, inst))
            p.cell_at[inst->buffer->id] = NULL;
    if (p.current.count == 0 || !promote_in(&p, function->body))
        return false;
    kg_resolve_region(function->body);
    return true;
}
