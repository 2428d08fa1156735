/* The backward kernel's forward sweep: the user's kernel again, taking the same path, but leaving
 * the user's buffers alone.
 *
 * - A global buffer that the launch overwrites is read from a copy of its initial contents. Its
 *   stores are dropped, unless a load can follow one: then they go to a second, scratch copy.
 * - Atomics could come in another order this time. So what they returned, and whatever is loaded
 *   from a buffer that takes any, is read from a log that the forward kernel writes.
 *
 * Accesses that are to go stay in place until the reverse sweep has been built from them. They
 * refer to a temporary buffer that nothing reads, which makes them dead code.
 */
#include "ad/sweep.h"
#include "analysis/effects.h"
#include "analysis/ownership.h"

enum { MOST_PAIRS = 4096 };

static kg_buffer *add_copy(kg_module *module, kg_buffer *user, const char *suffix)
{
    kg_buffer *copy =
        kg_module_add_buffer(module, kg_format(module->arena, "%s_%s", user->name, suffix),
                             user->space, KG_ROLE_INTERNAL, user->dtype, user->size);
    copy->origin = user;
    copy->position = user->position;
    return copy;
}

/* Marks the buffers that may be loaded after they are stored. */
static void find_rereads(const kg_region *region, bool *stored, bool *reread)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_LOOP)
            KG_WALK (inner, inst->regions[0])
                if (inner->op == KG_OP_STORE)
                    stored[inner->buffer->id] = true;
        KG_FOR_EACH_REGION (inner, inst)
            find_rereads(inner, stored, reread);
        if (inst->op == KG_OP_STORE)
            stored[inst->buffer->id] = true;
        else if (inst->op == KG_OP_LOAD)
            reread[inst->buffer->id] |= stored[inst->buffer->id];
    }
}

/* Whether `load` never sees what `store` wrote, as when each trip updates a cell of its own. */
static bool misses_store(kg_indices *indices, const kg_value *load, const kg_value *store,
                         bool load_is_first)
{
    const kg_region *common = load->parent;
    while (!kg_region_encloses(common, store->parent))
        common = kg_region_parent(common);
    if (load_is_first && !kg_enclosing_loop(common))
        return true;
    const kg_site *read = kg_site_of(indices, load), *written = kg_site_of(indices, store);
    if (!load_is_first || read->size != written->size ||
        !kg_same_linear(read->offset, written->offset))
        return kg_never_meet(indices, read, written);
    const kg_site *each_trip =
        kg_site_at(indices, common, load->buffer, kg_arg(load, 0), load->type);
    return kg_sites_touch_once(indices, &(kg_sites){&each_trip, 1, 1});
}

static bool reads_only_initial_contents(const kg_sweep *s, const kg_function *user,
                                        const kg_buffer *buffer)
{
    kg_values accesses = {0};
    size_t loads = 0;
    KG_WALK (inst, user->body) {
        if (inst->buffer != buffer || kg_class(inst) != KG_CLASS_MEMORY)
            continue;
        KG_PUSH(s->module->scratch, accesses, inst);
        loads += inst->op == KG_OP_LOAD;
    }
    if (!kg_is_on(s->request->switches, KG_SWITCH_OWNERSHIP) ||
        loads * (accesses.count - loads) > MOST_PAIRS)
        return false;
    kg_indices *indices = kg_analyse_indices(user);
    for (size_t i = 0; i < accesses.count; i++)
        for (size_t j = 0; j < accesses.count && accesses.items[i]->op == KG_OP_LOAD; j++)
            if (accesses.items[j]->op != KG_OP_LOAD &&
                !misses_store(indices, accesses.items[i], accesses.items[j], i < j))
                return false;
    return true;
}

static void choose_views(kg_sweep *s, const kg_function *user, const bool *written_later)
{
    kg_module *module = s->module;
    size_t count = s->shadows->count;
    const uint8_t *uses = kg_buffer_uses(module, user->body);
    bool *reread = KG_NEW_ARRAY(module->scratch, bool, count);
    find_rereads(user->body, KG_NEW_ARRAY(module->scratch, bool, count), reread);
    s->views = KG_NEW_ARRAY(module->arena, kg_view, count);
    for (size_t i = 0; i < count; i++) {
        kg_buffer *buffer = module->buffers.items[i];
        kg_view *view = &s->views[i];
        view->is_logged = uses[i] & KG_UPDATED || (uses[i] & KG_POLLED && uses[i] & KG_STORED &&
                                                   buffer->space == KG_GLOBAL);
        if (view->is_logged || buffer->space != KG_GLOBAL || !(uses[i] & KG_LOADED) ||
            !written_later[i])
            continue;
        view->saved = add_copy(module, buffer, "before");
        if (reread[i] && !reads_only_initial_contents(s, user, buffer)) {
            view->scratch = add_copy(module, buffer, "replay");
            view->scratch->is_temporary = true;
        }
    }
    KG_WALK (inst, user->body) {
        if (!kg_atomic_selects(inst) || !kg_type_is_float(inst->type) || inst->flags & KG_RIDES ||
            !kg_shadow_of(s->shadows, inst->buffer) || s->views[inst->buffer->id].claims)
            continue;
        kg_view *view = &s->views[inst->buffer->id];
        view->claims = add_copy(module, inst->buffer, "claims");
        if (inst->buffer->space == KG_GLOBAL)
            view->final = add_copy(module, inst->buffer, "after");
    }
}

/* The value of a logged access comes from a LOG_READ behind it, which takes over its adjoint. */
static void read_from_log(kg_sweep *s, kg_value *access, kg_value *source)
{
    kg_builder b = kg_builder_after(s->module, access);
    kg_value *logged = kg_build(&b, KG_OP_LOG_READ, access->type, 0, NULL);
    logged->imm = s->edges.count;
    KG_PUSH(s->module->arena, s->edges, source);
    kg_share_activity(s->activity, logged, source);
    kg_replace(access, logged);
}

static void redirect(kg_sweep *s, kg_value *access, kg_value *source)
{
    const kg_view *view = &s->views[access->buffer->id];
    kg_map_set(&s->sources, access, source);
    access->flags &= ~(unsigned)KG_VOLATILE;
    if (view->is_logged && access->op != KG_OP_STORE)
        read_from_log(s, access, source);
    if (view->scratch)
        access->buffer = view->scratch;
    else if (view->is_logged || (access->op == KG_OP_STORE && access->buffer->space == KG_GLOBAL))
        access->buffer = s->nowhere;
    else if (view->saved)
        access->buffer = view->saved;
}

static void share_activity(kg_sweep *s, const kg_values *originals, const kg_map *copies)
{
    for (size_t i = 0; i < originals->count; i++)
        kg_share_activity(s->activity, kg_map_get(copies, originals->items[i]),
                          originals->items[i]);
}

void kg_build_forward_sweep(kg_sweep *s, const kg_function *user, const bool *written_later)
{
    kg_module *module = s->module;
    choose_views(s, user, written_later);
    s->function =
        kg_module_add_function(module, kg_format(module->arena, "%s_backward", user->name));
    s->function->position = user->position;
    s->copies = (kg_map){.module = module};
    kg_builder b = kg_builder_at_end(module, s->function->body);
    kg_clone_region(&b, user->body, &s->copies);

    s->nowhere =
        kg_module_add_buffer(module, "nowhere", KG_GLOBAL, KG_ROLE_INTERNAL, KG_DTYPE_UNKNOWN, 0);
    s->nowhere->is_temporary = true;
    KG_WALK (source, user->body) {
        kg_value *copy = kg_map_get(&s->copies, source);
        kg_share_activity(s->activity, copy, source);
        share_activity(s, &source->results, &s->copies);
        if (source->op == KG_OP_LOOP)
            share_activity(s, &source->regions[0]->params, &s->copies);
        if (kg_class(source) == KG_CLASS_MEMORY)
            redirect(s, copy, source);
        else if (source->op == KG_OP_FAULT)
            kg_remove(copy);
    }
    kg_resolve_region(s->function->body);
    s->uniformity = kg_analyse_uniformity(s->function);
}

kg_buffer *kg_accessed_buffer(const kg_sweep *s, const kg_value *access)
{
    const kg_value *source = kg_map_get(&s->sources, access);
    return source ? source->buffer : NULL;
}
