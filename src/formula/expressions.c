/* A formula's expressions at one point: their leaves, and each node built once. */
#include "formula/writer.h"

#include <assert.h>
#include <string.h>

static kg_value *build_whole(kg_writer *w, const char *name, int64_t number)
{
    return kg_build_argument(w, KG_I64, (kg_scalar_source){name, KG_FIXED, .value = number});
}

static kg_datum build_index(kg_instance *at, int index)
{
    kg_writer *w = at->w;
    kg_value *value = at->point->counters[index];
    value = value ? kg_build_resize(&w->b, KG_I64, value, true) : kg_zero(w->module, KG_I64);
    const char *name = kg_format(w->p->work, "%s_start", kg_index_name(w->p, index));
    if (w->p->starts[index])
        value = kg_build_plus(w, value, build_whole(w, name, w->p->starts[index]));
    return kg_datum_of(KG_SIGNED, value);
}

static kg_datum build_number_operand(kg_writer *w, const kg_node *access)
{
    kg_scalar_source source = {access->name, KG_REAL_NUMBER, .which = (int)access->which};
    kg_datum datum = kg_datum_of(KG_REAL, kg_build_argument(w, w->p->real, source));
    source.kind = KG_WHOLE_NUMBER;
    if (kg_is_whole_number(w->p->numbers[access->which]))
        datum.whole = kg_build_argument(w, KG_I64, source);
    if (datum.whole && kg_has_only_integers(w->p))
        return kg_datum_of(KG_TALLY, datum.whole); /* a float32 would round the integers */
    return datum;
}

static kg_datum build_literal(const kg_writer *w, const kg_node *number)
{
    const kg_problem *p = w->p;
    kg_datum real = kg_datum_of(KG_REAL, kg_float(w->module, p->real, number->number));
    if (!number->is_integer)
        return real;
    kg_datum whole = kg_tally(w, (int64_t)number->integer);
    /* Among floats, a huge number stands for one, and its multiples must not wrap round. */
    if (number->number >= 0x1p53 && p->real_dtype) {
        real.whole = number->integer <= INT64_MAX ? whole.whole : NULL;
        return real;
    }
    if (number->integer <= INT64_MAX)
        return whole;
    if (p->integer_dtype != KG_DTYPE_UINT64)
        KG_REFUSE(p, number->spot,
                  "this number does not fit an int64; use uint64 arrays, or write it as a float");
    return kg_datum_of(KG_UNSIGNED, whole.whole);
}

static kg_datum build_call(kg_instance *at, const kg_node *call)
{
    kg_datum *args = KG_NEW_ARRAY(at->w->p->work, kg_datum, call->args.count);
    for (size_t i = 0; i < call->args.count; i++)
        args[i] = kg_build_node(at, call->args.items[i]);
    return kg_build_call(at->w, call, args);
}

static kg_datum build_fresh(kg_instance *at, const kg_node *node)
{
    kg_writer *w = at->w;
    const kg_problem *p = w->p;
    switch (node->kind) {
    case KG_NODE_NUMBER: return build_literal(w, node);
    case KG_NODE_INDEX: return build_index(at, (int)node->which);
    case KG_NODE_SIZE: return kg_datum_of(KG_TALLY, build_whole(w, "size", kg_size_of(p, node)));
    case KG_NODE_ACCESS:
        return p->views[node->which] ? kg_build_read(at, p->places[node->id])
                                     : build_number_operand(w, node);
    case KG_NODE_ARGUMENT:
    case KG_NODE_REDUCED:
        assert(at->inputs);
        return kg_datum_of(p->kinds[node->which % p->s->values.count], at->inputs[node->which]);
    default: return build_call(at, node);
    }
}

kg_instance kg_instance_at(kg_writer *w, const kg_point *point)
{
    return (kg_instance){w, point, .memo = KG_NEW_ARRAY(w->p->work, kg_datum, w->p->s->node_count)};
}

kg_datum kg_build_node(kg_instance *at, const kg_node *node)
{
    kg_datum *known = &at->memo[node->id];
    if (!known->real && !known->whole)
        *known = build_fresh(at, node);
    return *known;
}

kg_values kg_build_values(kg_instance *at)
{
    const kg_problem *p = at->w->p;
    kg_values values = {0};
    for (size_t i = 0; i < p->s->values.count; i++)
        KG_PUSH(p->work, values,
                kg_build_as(at->w, kg_build_node(at, p->s->values.items[i]), p->kinds[i]));
    return values;
}

kg_values kg_build_operator(const kg_instance *at, const kg_values *left, const kg_values *right,
                            kg_kind *kinds)
{
    kg_writer *w = at->w;
    const kg_problem *p = w->p;
    kg_values arguments = {0}, results = {0};
    for (size_t i = 0; i < 2 * left->count; i++)
        KG_PUSH(p->work, arguments, (i < left->count ? left : right)->items[i % left->count]);
    if (p->s->own.function)
        return kg_build_device_call(w, p->s->own.function, &arguments, left->count, p->kinds);
    kg_instance inside = kg_instance_at(w, at->point);
    memcpy(inside.memo, at->memo, p->s->node_count * sizeof *at->memo);
    inside.inputs = arguments.items;
    for (size_t i = 0; i < left->count; i++) {
        kg_datum datum = kg_build_node(&inside, p->s->own.body.items[i]);
        if (kinds)
            kinds[i] = datum.kind;
        KG_PUSH(p->work, results, kg_build_as(w, datum, p->kinds[i]));
    }
    return results;
}
