/* Saves a trip's flags and small counts together in one word.
 *
 * Needs: each edge has one save and one restore, as when the reverse sweep has just been built.
 */
#include "ad/sweep.h"
#include "analysis/range.h"
#include "ir/shape.h"

/* One short of a word, so that no mask is redundant and takes its uniformity along when it goes. */
enum { PACKED_BITS = 31, WIDEST_FIELD = 16, MOST_FIELDS = PACKED_BITS, LARGEST_SEARCH = 64 };

typedef struct field {
    kg_value *save, *restore;
    unsigned bits;
} field;

typedef struct word {
    field fields[MOST_FIELDS];
    size_t count;
    unsigned bits;
} word;

typedef struct search {
    const kg_module *module;
    const kg_value *variable; /* of a loop: the one whose values are being bounded */
    int budget;
} search;

static uint64_t larger(uint64_t x, uint64_t y)
{
    return x > y ? x : y;
}

static uint64_t highest(search *s, const kg_value *value);

static uint64_t highest_result(search *s, const kg_value *result)
{
    const kg_value *owner = result->owner, *yield = owner->regions[0]->yields.items[result->imm];
    if (owner->op == KG_OP_IF)
        return larger(highest(s, yield), highest(s, owner->regions[1]->yields.items[result->imm]));
    if (result->imm == 0)
        return highest(s, kg_loop_limit(owner));
    const kg_value *outer = s->variable;
    s->variable = owner->regions[0]->params.items[result->imm];
    uint64_t next = highest(s, yield);
    s->variable = outer;
    return larger(next, highest(s, kg_arg(owner, result->imm)));
}

/* Read as unsigned, wherever it is defined. */
static uint64_t highest(search *s, const kg_value *value)
{
    if (value->op == KG_OP_UNDEF || value == s->variable)
        return 0;
    if (value->op == KG_OP_BARRIER_COUNT)
        return kg_most_block_threads(s->module);
    kg_range range = kg_value_range(s->module, value);
    uint64_t known = range.low >= 0 ? (uint64_t)range.high : kg_type_mask(value->type);
    if (s->budget-- <= 0 || (value->op != KG_OP_RESULT && value->op != KG_OP_SELECT))
        return known;
    uint64_t found = value->op == KG_OP_RESULT
                         ? highest_result(s, value)
                         : larger(highest(s, kg_arg(value, 1)), highest(s, kg_arg(value, 2)));
    return found < known ? found : known;
}

static unsigned count_bits(const kg_module *module, const kg_value *value)
{
    if (kg_type_is_float(value->type))
        return PACKED_BITS;
    return 64 -
           (unsigned)__builtin_clzll(highest(&(search){module, NULL, LARGEST_SEARCH}, value) | 1);
}

static kg_value *extract(kg_builder *b, kg_value *packed, const field *f, unsigned shift)
{
    kg_value *bits = kg_build2_int(b, KG_OP_AND, kg_build2_int(b, KG_OP_LSHR, packed, shift),
                                   (INT64_C(1) << f->bits) - 1);
    kg_value *value = kg_build_resize(b, f->restore->type, bits, false);
    value->flags = bits->flags = f->restore->flags;
    value->name = f->restore->name;
    return value;
}

/* The word is saved where its last field was, and so restored where that one was. */
static void pack(kg_module *module, word *w)
{
    if (w->count > 1) {
        const field *last = &w->fields[w->count - 1];
        kg_builder from = kg_builder_before(module, last->save);
        kg_builder to = kg_builder_before(module, last->restore);
        kg_value *packed = kg_zero(module, KG_I32);
        kg_value *restore = kg_build(&to, KG_OP_RESTORE, KG_I32, 0, NULL);
        for (unsigned i = 0, shift = 0; i < w->count; shift += w->fields[i++].bits) {
            const field *f = &w->fields[i];
            kg_value *bits = kg_build_resize(&from, KG_I32, kg_arg(f->save, 0), false);
            bits = kg_build2_int(&from, KG_OP_AND, bits, (INT64_C(1) << f->bits) - 1);
            packed =
                kg_build2(&from, KG_OP_OR, packed, kg_build2_int(&from, KG_OP_SHL, bits, shift));
            kg_replace(f->restore, extract(&to, restore, f, shift));
        }
        kg_build(&from, KG_OP_SAVE, KG_VOID, 1, &packed)->imm = restore->imm = last->save->imm;
        for (size_t i = 0; i < w->count; i++) {
            kg_remove(w->fields[i].save);
            kg_remove(w->fields[i].restore);
        }
    }
    w->count = w->bits = 0;
}

static void pack_region(kg_module *module, kg_region *region, kg_value *const *restores)
{
    word w = {0};
    KG_FOR_EACH (inst, region) {
        if (kg_class(inst) == KG_CLASS_CONTROL)
            pack(module, &w);
        KG_FOR_EACH_REGION (inner, inst)
            pack_region(module, inner, restores);
        if (inst->op != KG_OP_SAVE || inst->flags & KG_RARE)
            continue;
        field f = {inst, restores[inst->imm], count_bits(module, kg_arg(inst, 0))};
        if (f.bits > WIDEST_FIELD)
            continue;
        if (w.count &&
            (w.bits + f.bits > PACKED_BITS || f.restore->parent != w.fields[0].restore->parent))
            pack(module, &w);
        w.fields[w.count++] = f;
        w.bits += f.bits;
    }
    pack(module, &w);
}

void kg_pack_saves(kg_sweep *s)
{
    kg_value **restores = KG_NEW_ARRAY(s->module->scratch, kg_value *, s->edges.count);
    KG_WALK (inst, s->function->body)
        if (inst->op == KG_OP_RESTORE)
            restores[inst->imm] = inst;
    pack_region(s->module, s->function->body, restores);
    kg_resolve_region(s->function->body);
}
