/* `y[i] = 0; ... y[i] += a;` makes reverse mode copy `y` twice and its seed once. If no other
 * thread touches the element, it can live in a variable, with flags for whether that holds it yet
 * and whether it must be written back. Where the first access is a store, the flags fold away.
 */
#include "opt/own_outputs.h"

#include "analysis/effects.h"
#include "analysis/ownership.h"
#include "analysis/wraps.h"
#include "opt/opt.h"

enum { MOST_ACCESSES = 96 };
enum { VALUE = 0, IS_HELD = 8, IS_CHANGED = 12, CELL_BYTES = 16 }; /* a cell's private buffer */

typedef struct cell {
    kg_value *first; /* access */
    kg_buffer *own;
    bool is_stored;
} cell;

typedef struct output {
    kg_indices *indices;
    kg_values accesses;
    kg_sites sites;
    size_t *cell_of; /* by access */
    KG_VECTOR(cell) cells;
    kg_region *region; /* in which the cells live */
    bool has_reuse;    /* some cell is accessed after it has been stored */
} output;

static void find_cells(output *o)
{
    for (size_t i = 0; i < o->accesses.count; i++) {
        kg_value *access = o->accesses.items[i];
        const kg_linear *form = kg_linear_of(o->indices, kg_arg(access, 0));
        size_t *place = &o->cell_of[i];
        for (; *place < o->cells.count; ++*place) {
            const kg_value *first = o->cells.items[*place].first;
            if (kg_access_type(first) == kg_access_type(access) &&
                kg_same_linear(kg_linear_of(o->indices, kg_arg(first, 0)), form))
                break;
        }
        if (*place == o->cells.count)
            KG_PUSH(o->indices->module->scratch, o->cells, (cell){.first = access});
        o->has_reuse |= o->cells.items[*place].is_stored;
        o->cells.items[*place].is_stored |= access->op == KG_OP_STORE;
    }
}

static bool lift_offsets(const output *o, const kg_region *region)
{
    for (size_t i = 0; i < o->cells.count; i++) {
        kg_value *first = o->cells.items[i].first, *outermost = kg_ancestor_in(first, region);
        if (outermost != first && !kg_make_available(kg_arg(first, 0), outermost))
            return false;
    }
    return true;
}

/* Finds the region that holds all accesses, outside the loops that leave their offsets alone.
 * Returns whether that spares any access. */
static bool choose_region(output *o)
{
    o->region = o->accesses.items[0]->parent;
    while (!kg_region_encloses(o->region, o->accesses.items[o->accesses.count - 1]->parent))
        o->region = kg_region_parent(o->region);
    if (!lift_offsets(o, o->region))
        return false;
    for (const kg_value *loop;
         (loop = kg_enclosing_loop(o->region)) && lift_offsets(o, loop->parent);)
        o->region = loop->parent;
    for (size_t i = 0; i < o->accesses.count; i++) {
        const kg_value *access = o->accesses.items[i];
        o->has_reuse |= access->op == KG_OP_STORE &&
                        kg_enclosing_loop(access->parent) != kg_enclosing_loop(o->region);
    }
    return o->has_reuse;
}

static bool are_own_and_apart(output *o)
{
    for (size_t i = 0; i < o->accesses.count; i++)
        KG_PUSH(o->indices->module->scratch, o->sites,
                kg_site_narrowed(o->indices, kg_site_of(o->indices, o->accesses.items[i])));
    for (size_t i = 0; i < o->sites.count; i++)
        for (size_t j = 0; j <= i; j++)
            if (!(o->cell_of[i] == o->cell_of[j] ? kg_meet_in_one_thread : kg_never_meet)(
                    o->indices, o->sites.items[i], o->sites.items[j]))
                return false;
    return true;
}

static void set_part(kg_builder *b, const cell *c, int64_t part, kg_value *value)
{
    kg_build_store(b, c->own, kg_int(b->module, KG_I64, part), value);
}

static void set_flag(kg_builder *b, const cell *c, int64_t flag, bool to)
{
    set_part(b, c, flag, kg_int(b->module, KG_I32, to));
}

static kg_value *get_part(kg_builder *b, const cell *c, int64_t part)
{
    return kg_build_load(b, part == VALUE ? kg_access_type(c->first) : KG_I32, c->own,
                         kg_int(b->module, KG_I64, part));
}

static void fetch(kg_builder *b, const cell *c)
{
    set_part(b, c, VALUE,
             kg_build_load(b, kg_access_type(c->first), c->first->buffer, kg_arg(c->first, 0)));
    set_flag(b, c, IS_HELD, true);
}

/* A load that is harmless comes first, so that no loop has to ask whether it has been made. */
static void open_cell(const output *o, cell *c)
{
    kg_module *module = o->indices->module;
    const kg_buffer *buffer = c->first->buffer;
    kg_type type = kg_access_type(c->first);
    c->own = kg_module_add_buffer(module, buffer->name, KG_PRIVATE, buffer->role, buffer->dtype,
                                  CELL_BYTES);
    kg_builder b = kg_builder_before(module, kg_ancestor_in(c->first, o->region));
    set_part(&b, c, VALUE, kg_zero(module, type));
    set_flag(&b, c, IS_HELD, false);
    set_flag(&b, c, IS_CHANGED, false);
    const kg_site *site = kg_site_at(o->indices, o->region, buffer, kg_arg(c->first, 0), type);
    if (c->first->op == KG_OP_LOAD && buffer->parameter >= 0 &&
        kg_site_is_within(o->indices, kg_site_narrowed(o->indices, site),
                          kg_launch_fact(o->indices->q, KG_BUFFER_BYTES, buffer->id)))
        fetch(&b, c);
}

static void redirect(kg_module *module, kg_value *access, const cell *c)
{
    kg_builder b = kg_builder_before(module, access);
    if (access->op == KG_OP_STORE) {
        set_part(&b, c, VALUE, kg_arg(access, 1));
        set_flag(&b, c, IS_HELD, true);
        set_flag(&b, c, IS_CHANGED, true);
    } else {
        kg_builder absent =
            kg_build_when(&b, kg_build2_int(&b, KG_OP_EQ, get_part(&b, c, IS_HELD), 0));
        fetch(&absent, c);
        kg_replace(access, get_part(&b, c, VALUE));
    }
    kg_remove(access);
}

static void close_cell(const output *o, const cell *c)
{
    kg_builder b = kg_builder_at_end(o->indices->module, o->region);
    b.position = c->first->position;
    b = kg_build_when(&b, kg_build2_int(&b, KG_OP_NE, get_part(&b, c, IS_CHANGED), 0));
    kg_build_store(&b, c->first->buffer, kg_arg(c->first, 0), get_part(&b, c, VALUE));
}

static bool hold(const kg_function *function, const kg_buffer *buffer)
{
    kg_module *module = function->module;
    output o = {0};
    KG_WALK (inst, function->body)
        if (inst->buffer == buffer)
            KG_PUSH(module->scratch, o.accesses, inst);
    if (o.accesses.count == 0 || o.accesses.count > MOST_ACCESSES)
        return false;
    o.indices = kg_analyse_indices(function);
    o.cell_of = KG_NEW_ARRAY(module->scratch, size_t, o.accesses.count);
    find_cells(&o);
    if (!choose_region(&o) || !are_own_and_apart(&o))
        return false;
    for (size_t i = 0; i < o.cells.count; i++)
        open_cell(&o, &o.cells.items[i]);
    for (size_t i = 0; i < o.accesses.count; i++)
        redirect(module, o.accesses.items[i], &o.cells.items[o.cell_of[i]]);
    for (size_t i = 0; i < o.cells.count; i++)
        if (o.cells.items[i].is_stored)
            close_cell(&o, &o.cells.items[i]);
    kg_resolve_region(function->body);
    return true;
}

bool kg_hold_own_outputs(kg_function *function)
{
    kg_module *module = function->module;
    const uint8_t *uses = kg_buffer_uses(module, function->body);
    bool changed = false;
    for (size_t i = 0, count = module->buffers.count; i < count; i++)
        if (module->buffers.items[i]->space == KG_GLOBAL && (uses[i] & ~KG_LOADED) == KG_STORED)
            changed |= hold(function, module->buffers.items[i]);
    return changed;
}
