/* Rewrites atomic products as atomic sums, which the ordinary rules differentiate.
 *
 * A cell keeps what was last stored in it, and the factors since then go to five sums beside it:
 *
 *     L  the sum of log |v| over the factors that are not zero, in f64 where the target has it
 *     S  the sum of the factors that are zero: zero itself, but with their derivative
 *     Q  the sum of their squares
 *     Z  how many are zero
 *     N  how many there are, those that are not negative counting twice
 *
 * Its value is cell * (-1)^N * exp(L), times 1, S, (S^2 - Q) / 2 or 0 for a Z of 0, 1, 2 or more.
 * That has the product's first and second derivatives everywhere, and nothing is ever divided by
 * zero. A load computes it, and a store clears the sums.
 *
 * Needs:   kg_follow_float_bits has run.
 * Ensures: no float ATOMIC multiplies. Where a global cell took factors, the module's last function
 *          writes its value back.
 */
#include "ad/prepare.h"
#include "ad/side_buffers.h"
#include "ir/shape.h"

enum { LOGARITHMS, ZERO_SUM, ZERO_SQUARES, ZERO_COUNT, SIGNS, SUM_COUNT };

static const char *const purposes[SUM_COUNT] = {"logarithms", "zero_sum", "zero_squares", "zeros",
                                                "signs"};

typedef struct product {
    kg_buffer *cells;
    kg_type type, wide; /* of the cells, and of the sums of floats */
    kg_buffer *sums[SUM_COUNT];
    kg_position position;
} product;

static bool is_product(const kg_value *inst)
{
    return inst->op == KG_OP_ATOMIC && inst->imm == KG_COMBINE_MUL && kg_type_is_float(inst->type);
}

static kg_type sum_type(const product *p, int sum)
{
    return sum < ZERO_COUNT ? p->wide : kg_integer_type(kg_type_size(p->wide));
}

/* Where the sums lie for the cell that holds the byte at `offset`. */
static kg_value *build_place(kg_builder *b, const product *p, kg_value *offset)
{
    return kg_build_offset(b, kg_build2_int(b, KG_OP_UDIV, offset, kg_type_size(p->type)),
                           kg_type_size(p->wide));
}

static kg_value *load_sum(kg_builder *b, const product *p, int sum, kg_value *place)
{
    return kg_build_load(b, sum_type(p, sum), p->sums[sum], place);
}

static kg_value *build_has_factors(kg_builder *b, const product *p, kg_value *place)
{
    return kg_build2_int(b, KG_OP_NE, load_sum(b, p, SIGNS, place), 0);
}

static kg_value *build_product_of_zeros(kg_builder *b, const product *p, kg_value *place)
{
    kg_value *zeros = load_sum(b, p, ZERO_COUNT, place), *sum = load_sum(b, p, ZERO_SUM, place);
    kg_value *pairs = kg_build2(b, KG_OP_FSUB, kg_build2(b, KG_OP_FMUL, sum, sum),
                                load_sum(b, p, ZERO_SQUARES, place));
    kg_value *by_count[] = {kg_float(b->module, p->wide, 1), sum,
                            kg_build2_float(b, KG_OP_FMUL, pairs, 0.5)};
    kg_value *value = kg_zero(b->module, p->wide);
    for (size_t i = 0; i < KG_LENGTH(by_count); i++)
        value =
            kg_build_select(b, kg_build2_int(b, KG_OP_EQ, zeros, (int64_t)i), by_count[i], value);
    return value;
}

/* `cell` may be the cell's bits in another type of its size. */
static kg_value *build_value(kg_builder *b, const product *p, kg_value *cell, kg_value *place)
{
    kg_value *of_zeros = build_product_of_zeros(b, p, place);
    kg_value *size = kg_build1(b, KG_OP_EXP, load_sum(b, p, LOGARITHMS, place));
    kg_value *is_negative = kg_build_resize(b, KG_BOOL, load_sum(b, p, SIGNS, place), false);
    kg_value *of_others = kg_build_select(b, is_negative, kg_build1(b, KG_OP_FNEG, size), size);

    kg_value *value = kg_build_convert(b, KG_OP_BITCAST, p->type, cell);
    value = kg_build_convert(b, KG_OP_FCONVERT, p->wide, value);
    value = kg_build2(b, KG_OP_FMUL, kg_build2(b, KG_OP_FMUL, value, of_zeros), of_others);
    value = kg_build_convert(b, KG_OP_FCONVERT, p->type, value);
    return kg_build_convert(b, KG_OP_BITCAST, cell->type, value);
}

static void expand_product(kg_builder *b, const product *p, kg_value *atomic)
{
    kg_value *place = build_place(b, p, kg_arg(atomic, 0));
    kg_value *factor = kg_build_convert(b, KG_OP_FCONVERT, p->wide, kg_arg(atomic, 1));
    kg_value *one = kg_int(b->module, sum_type(p, SIGNS), 1),
             *two = kg_int(b->module, one->type, 2);
    kg_value *weight = kg_build_select(b, kg_build2_float(b, KG_OP_FLT, factor, 0), one, two);
    kg_build_atomic(b, KG_COMBINE_ADD, p->sums[SIGNS], place, weight);

    kg_value *branch = kg_build_if(b, kg_build2_float(b, KG_OP_FEQ, factor, 0));
    kg_builder zero = kg_builder_inside(b, branch->regions[0]);
    kg_build_atomic(&zero, KG_COMBINE_ADD, p->sums[ZERO_SUM], place, factor);
    kg_build_atomic(&zero, KG_COMBINE_ADD, p->sums[ZERO_SQUARES], place,
                    kg_build2(&zero, KG_OP_FMUL, factor, factor));
    kg_build_atomic(&zero, KG_COMBINE_ADD, p->sums[ZERO_COUNT], place, one);
    kg_builder other = kg_builder_inside(b, branch->regions[1]);
    kg_value *logarithm = kg_build1(&other, KG_OP_LOG, kg_build1(&other, KG_OP_FABS, factor));
    kg_build_atomic(&other, KG_COMBINE_ADD, p->sums[LOGARITHMS], place, logarithm);
    kg_remove(atomic);
}

static void expand_load(kg_builder *b, const product *p, kg_value *load)
{
    kg_value *cell = kg_build_load(b, load->type, p->cells, kg_arg(load, 0));
    cell->flags = load->flags;
    kg_value *place = build_place(b, p, kg_arg(load, 0));
    kg_builder inside = kg_build_when(b, build_has_factors(b, p, place));
    kg_replace(load, kg_export(b->module, build_value(&inside, p, cell, place), cell));
    kg_remove(load);
}

static void clear_sums(kg_builder *b, const product *p, kg_value *offset)
{
    kg_value *place = build_place(b, p, offset);
    for (int i = 0; i < SUM_COUNT; i++)
        kg_build_store(b, p->sums[i], place, kg_zero(b->module, sum_type(p, i)));
}

/* Any other access is right only on cells that have taken no factor. */
static void guard_access(kg_builder *b, const product *p, const kg_value *access)
{
    const char *text = kg_format(b->module->arena,
                                 "an element of '%s' is multiplied atomically and then used in "
                                 "another way, which has no derivative; copy the product to "
                                 "another place first",
                                 p->cells->name);
    for (unsigned at = 0; at < kg_type_size(kg_access_type(access)); at += kg_type_size(p->type)) {
        kg_value *place = build_place(b, p, kg_build2_int(b, KG_OP_ADD, kg_arg(access, 0), at));
        kg_build_fault(b, build_has_factors(b, p, place), text, NULL, NULL);
    }
}

static void expand_access(kg_module *module, const product *p, kg_value *access)
{
    kg_builder b = kg_builder_before(module, access);
    bool covers_cell = kg_type_size(kg_access_type(access)) == kg_type_size(p->type);
    if (is_product(access))
        expand_product(&b, p, access);
    else if (covers_cell && access->op == KG_OP_LOAD)
        expand_load(&b, p, access);
    else if (covers_cell && access->op == KG_OP_STORE)
        clear_sums(&b, p, kg_arg(access, 0));
    else
        guard_access(&b, p, access);
}

/* The blocks of any grid share the cells out among their threads. */
static void build_write_back(kg_function *function, const product *p)
{
    kg_module *module = function->module;
    kg_builder b = kg_builder_at_end(module, function->body);
    b.position = p->position;
    kg_value *threads = kg_build_block_threads(&b, KG_I64);
    kg_value *first = kg_build2(&b, KG_OP_MUL, kg_build_block_rank(&b), threads);
    first = kg_build2(&b, KG_OP_ADD, first,
                      kg_build_resize(&b, KG_I64, kg_build_thread_rank(&b), false));
    kg_value *step = kg_build2(&b, KG_OP_MUL, kg_build_block_count(&b), threads);
    kg_value *bytes = kg_leaf(module, KG_OP_BUFFER_SIZE, KG_I64, 0, p->cells), *index;
    kg_value *count = kg_build2_int(&b, KG_OP_UDIV, bytes, kg_type_size(p->type));

    kg_builder body = kg_build_strided_loop(&b, first, step, count, &index);
    kg_value *place = kg_build_offset(&body, index, kg_type_size(p->wide));
    kg_builder inside = kg_build_when(&body, build_has_factors(&body, p, place));
    kg_value *offset = kg_build_offset(&inside, index, kg_type_size(p->type));
    kg_value *cell = kg_build_load(&inside, p->type, p->cells, offset);
    kg_build_store(&inside, p->cells, offset, build_value(&inside, p, cell, place));
}

static void add_product(kg_function *function, product *p, const kg_value *atomic, kg_type wide,
                        bool is_used)
{
    kg_arena *arena = function->module->arena;
    kg_buffer *cells = atomic->buffer;
    if (is_used)
        kg_raise(arena, KG_UNSUPPORTED, atomic->position,
                 "what this atomic product returns depends on the order of the threads, and has "
                 "no derivative; read the product after a barrier, or in a later launch");
    if (p->cells ? p->type != atomic->type
                 : cells->space == KG_GLOBAL &&
                       kg_dtype_size(cells->dtype) != kg_type_size(atomic->type))
        kg_raise(arena, KG_UNSUPPORTED, atomic->position,
                 "this atomic product is of %s, and '%s' holds another type too; give the "
                 "products an array of their own",
                 kg_dtype_name(kg_type_dtype(atomic->type)), cells->name);
    if (p->cells)
        return;
    *p =
        (product){.cells = cells, .type = atomic->type, .wide = wide, .position = atomic->position};
    for (int i = 0; i < SUM_COUNT; i++)
        p->sums[i] =
            kg_add_side_buffer(function, cells, purposes[i], sum_type(p, i), kg_type_size(p->type));
}

bool kg_expand_atomic_products(kg_function *function, bool has_doubles)
{
    kg_module *module = function->module;
    size_t count = module->buffers.count;
    product *products = KG_NEW_ARRAY(module->scratch, product, count);
    const uint32_t *uses = kg_count_uses(function);
    KG_WALK (inst, function->body)
        if (is_product(inst))
            add_product(function, &products[inst->buffer->id], inst, has_doubles ? KG_F64 : KG_F32,
                        uses[inst->id] != 0);
    if (module->buffers.count == count)
        return false;

    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_MEMORY && inst->buffer->id < count &&
            products[inst->buffer->id].cells)
            expand_access(module, &products[inst->buffer->id], inst);
    kg_resolve_region(function->body);

    kg_function *write_back = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!products[i].cells || products[i].cells->space != KG_GLOBAL)
            continue;
        if (!write_back)
            write_back = kg_module_add_function(
                module, kg_format(module->arena, "%s_products", function->name));
        write_back->position = function->position;
        build_write_back(write_back, &products[i]);
    }
    return true;
}
