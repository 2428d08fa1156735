/* Schedules products, the user's operators and scans, level by level; see tiles.h.
 *
 * The gradient runs the same levels backwards. Each kernel computes its tile again and pulls the
 * seeds back through it, so only the totals and carries are kept, and nothing is ever divided. */
#include "formula/tiles.h"

/* ---- The value ---- */

static void write_tuple(kg_writer *w, const kg_point *point, const kg_place *const *places,
                        const kg_values *values)
{
    kg_instance at = kg_instance_at(w, point);
    for (size_t i = 0; i < values->count; i++)
        if (places[i])
            kg_build_write(&at, places[i], KG_STORE, kg_datum_of(w->p->kinds[i], values->items[i]));
}

static void write_output(kg_tile *t, int element, const void *outlet)
{
    kg_instance at = kg_instance_at(t->w, &t->results[element]);
    if (t->level->below)
        write_tuple(t->w, at.point, t->level->below->carries, &t->outputs[element]);
    else
        kg_build_results(&at, outlet, &t->outputs[element]);
}

static void schedule_level(const kg_problem *p, const kg_level *level, const kg_outlet *outlet)
{
    if (level->above || !p->s->is_scan) {
        kg_tile *t = kg_tile_create(p, level, kg_kernel_title(p, "totals"));
        kg_tile_load(t, true);
        kg_tile_reduce(t);
        kg_enter_when(t->w, t->has_total);
        kg_instance at = kg_instance_at(t->w, t->base.point);
        if (level->above)
            write_tuple(t->w, at.point, level->totals, &t->total);
        else
            kg_build_results(&at, outlet, &t->total);
        kg_writer_finish(t->w);
    }
    if (level->above)
        schedule_level(p, level->above, outlet);
    if (p->s->is_scan) {
        kg_tile *t = kg_tile_create(p, level, kg_kernel_title(p, "scan"));
        kg_tile_load(t, !level->above);
        kg_tile_scan(t);
        kg_tile_for_each(t, write_output, outlet);
        kg_writer_finish(t->w);
    }
}

void kg_schedule_fold(kg_problem *p, const kg_outlet *outlet)
{
    p->levels = kg_plan_levels(p, outlet);
    if (p->levels->length > 0)
        schedule_level(p, p->levels, outlet);
}

/* ---- The gradient ---- */

/* The adjoints of one level's outputs, totals and inputs. */
typedef struct reversal {
    const kg_level *level;
    const kg_place *const *seeds; /* of a scan's outputs, or of the last total */
    const kg_place *const *d_totals, *const *d_inputs;
    kg_pullback pull;
    kg_nodes accesses; /* at the first level, those that move along the sequence */
    KG_VECTOR(kg_write) writes;
} reversal;

/* An access that is the same all along the sequence. Each team sums its share first. */
typedef struct share {
    const kg_node *access;
    bool is_captured;
    const kg_place *sums, *gradient;
} share;

typedef KG_VECTOR(share) shares;

static const kg_place *const *create_adjoints(const kg_problem *p, const kg_level *level,
                                              const char *name)
{
    const kg_place **places = KG_NEW_ARRAY(p->work, const kg_place *, p->s->values.count);
    for (size_t i = 0; i < p->s->values.count; i++)
        if (p->kinds[i] == KG_REAL)
            places[i] = kg_place_create(p, name, kg_kind_dtype(p, KG_REAL), &level->extents,
                                        &level->teams, false);
    return places;
}

static void seed_tuple(kg_writer *w, reversal *r, const kg_values *values, kg_value *const *seeds,
                       kg_value *condition)
{
    for (size_t i = 0; i < values->count; i++)
        if (seeds[i])
            kg_pullback_seed(&r->pull, values->items[i],
                             kg_build_only_if(&w->b, condition, seeds[i]));
}

static void seed_from(kg_writer *w, reversal *r, const kg_point *point, const kg_values *values,
                      kg_value *condition)
{
    kg_instance at = kg_instance_at(w, point);
    kg_value *seeds[KG_MOST_RESULTS] = {0};
    for (size_t i = 0; i < values->count; i++)
        seeds[i] = r->seeds[i] ? kg_build_read_as(&at, r->seeds[i], KG_REAL) : NULL;
    seed_tuple(w, r, values, seeds, condition);
}

static kg_tile *pull_tile(const kg_problem *p, reversal *r, const char *name)
{
    const kg_level *level = r->level;
    kg_tile *t = kg_tile_create(p, level, kg_kernel_title(p, name));
    kg_writer *w = t->w;
    r->pull = kg_pullback_begin(w);
    kg_tile_load(t, false);
    (p->s->is_scan ? kg_tile_scan : kg_tile_reduce)(t);
    for (int i = 0; i < level->run && p->s->is_scan; i++)
        seed_from(w, r, &t->results[i], &t->outputs[i], t->exists[i]);
    if (!p->s->is_scan && !level->above)
        seed_from(w, r, t->base.point, &t->total, t->has_total);
    if (r->d_totals && level->above) {
        kg_value *tile = t->base.point->counters[level->tile];
        kg_value *is_used =
            kg_build2(&w->b, KG_OP_SLT, tile, kg_build_size(w, "used_tiles", level->above->length));
        seed_tuple(w, r, &t->total, kg_tile_read(t, r->d_totals, 0, level->above->length - 1).items,
                   kg_build_and(w, t->has_total, is_used));
    }
    kg_pullback_sweep(&r->pull);
    return t;
}

static void write_team_sum(kg_tile *t, const kg_place *place, kg_value *value)
{
    kg_writer *w = t->w;
    if (t->level->spread.lanes > 1)
        value = kg_build_reduce(&w->b, KG_OP_WARP_REDUCE, KG_COMBINE_ADD, value);
    kg_builder outside = kg_enter_when(w, t->has_total);
    kg_instance at = kg_instance_at(w, t->base.point);
    kg_build_write(&at, place, KG_STORE, kg_datum_of(KG_REAL, value));
    w->b = outside;
}

static const kg_place *const *pull_carries(const kg_problem *p, reversal r)
{
    const kg_place *const *d_carries = create_adjoints(p, r.level, "d_carries");
    kg_tile *t = pull_tile(p, &r, "d_carries");
    for (size_t i = 0; i < t->carry.count; i++)
        if (d_carries[i])
            write_team_sum(t, d_carries[i], kg_pullback_result(&r.pull, t->carry.items[i]));
    kg_writer_finish(t->w);
    return d_carries;
}

static void write_adjoints(kg_tile *t, int element, const void *data)
{
    const reversal *r = data;
    const kg_instance *own = &t->elements[element];
    kg_instance at = kg_instance_at(t->w, own->point);
    for (size_t i = 0; r->d_inputs && i < t->inputs[element].count; i++)
        if (r->d_inputs[i])
            kg_build_write(
                &at, r->d_inputs[i], KG_STORE,
                kg_datum_of(KG_REAL, kg_pullback_result(&r->pull, t->inputs[element].items[i])));
    for (size_t i = 0; i < r->accesses.count; i++) {
        kg_value *adjoint = kg_pullback_result(&r->pull, own->memo[r->accesses.items[i]->id].real);
        kg_build_write(&at, r->writes.items[i].place, r->writes.items[i].mode,
                       kg_datum_of(KG_REAL, adjoint));
    }
}

static void sort_accesses(const kg_problem *p, reversal *r, bool are_captured, shares *shared)
{
    const kg_level *level = r->level;
    kg_nodes accesses = kg_value_accesses(p, are_captured ? &p->s->own.body : &p->s->values);
    for (size_t i = 0; i < accesses.count; i++) {
        const kg_place *gradient = kg_gradient_place(p, accesses.items[i]);
        if (gradient && !are_captured && gradient->indices & kg_order_set(&level->along)) {
            KG_PUSH(p->work, r->accesses, accesses.items[i]);
            KG_PUSH(p->work, r->writes, (kg_write){.place = gradient});
        } else if (gradient) {
            const kg_place *sums = kg_place_create(p, "sums", kg_kind_dtype(p, KG_REAL),
                                                   &level->extents, &level->teams, false);
            KG_PUSH(p->work, *shared, (share){accesses.items[i], are_captured, sums, gradient});
        }
    }
}

static kg_value *sum_share(kg_tile *t, const reversal *r, const share *own)
{
    if (own->is_captured)
        return kg_pullback_result(&r->pull, t->base.memo[own->access->id].real);
    kg_value *sum = NULL;
    for (int i = 0; i < t->level->run; i++) {
        kg_value *adjoint = kg_pullback_result(&r->pull, t->elements[i].memo[own->access->id].real);
        sum = sum ? kg_build2(&t->w->b, KG_OP_FADD, sum, adjoint) : adjoint;
    }
    return sum;
}

static void reverse_level(const kg_problem *p, reversal r)
{
    const kg_level *level = r.level;
    if (level->above) {
        const kg_place *const *seeds = p->s->is_scan ? pull_carries(p, r) : r.seeds;
        r.d_totals = create_adjoints(p, level, "d_totals");
        reverse_level(p, (reversal){level->above, seeds, .d_inputs = r.d_totals});
    }
    shares shared = {0};
    sort_accesses(p, &r, true, &shared);
    if (!level->below)
        sort_accesses(p, &r, false, &shared);
    kg_plan_writes(p, r.writes.items, r.writes.count, &p->extents, p->kept | p->reduced,
                   level->shift);
    kg_tile *t = pull_tile(p, &r, "d_tiles");
    kg_tile_for_each(t, write_adjoints, &r);
    for (size_t i = 0; i < shared.count; i++)
        write_team_sum(t, shared.items[i].sums, sum_share(t, &r, &shared.items[i]));
    kg_writer_finish(t->w);
    kg_finish_writes(p, r.writes.items, r.writes.count);
    for (size_t i = 0; i < shared.count; i++)
        kg_schedule_transfer(p, shared.items[i].sums, shared.items[i].gradient, &level->extents,
                             kg_order_set(&level->teams));
}

void kg_schedule_fold_gradient(const kg_problem *p, const kg_place *const *seeds)
{
    if (p->levels->length > 0)
        reverse_level(p, (reversal){p->levels, .seeds = seeds});
}
