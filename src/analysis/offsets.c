/* Strides and distances of offsets. The arithmetic of an index that is in bounds is taken not to
 * wrap. */
#include "analysis/offsets.h"

#include "base/integers.h"

#include <stdlib.h>

enum { MAX_DEPTH = 8, LARGEST = 1 << 30 };

typedef struct congruence {
    int64_t stride, remainder;
} congruence;

static const congruence any_number = {1, 0};

static bool is_small(int64_t number)
{
    return number > -LARGEST && number < LARGEST;
}

static bool has_small_constant(const kg_value *value, kg_op op)
{
    return value->op == op && kg_is_const(kg_arg(value, 1)) &&
           is_small(kg_const_signed(kg_arg(value, 1)));
}

static bool widens(const kg_value *value)
{
    return (value->op == KG_OP_SEXT || value->op == KG_OP_ZEXT) && kg_arg(value, 0)->type == KG_I32;
}

static congruence find_congruence(const kg_value *value, int depth)
{
    if (kg_is_const(value) && is_small(kg_const_signed(value)))
        return (congruence){0, kg_const_signed(value)};
    if (depth == MAX_DEPTH)
        return any_number;
    if (widens(value))
        return find_congruence(kg_arg(value, 0), depth + 1);
    if (value->op != KG_OP_ADD && value->op != KG_OP_MUL)
        return any_number;
    congruence x = find_congruence(kg_arg(value, 0), depth + 1);
    congruence y = find_congruence(kg_arg(value, 1), depth + 1);
    congruence result = {kg_common_divisor(x.stride, y.stride), x.remainder + y.remainder};
    if (value->op == KG_OP_MUL) {
        int64_t mixed = kg_common_divisor(x.stride * y.remainder, y.stride * x.remainder);
        result =
            (congruence){kg_common_divisor(x.stride * y.stride, mixed), x.remainder * y.remainder};
    }
    return is_small(result.stride) && is_small(result.remainder) ? result : any_number;
}

kg_footprint kg_access_footprint(const kg_module *module, const kg_value *access)
{
    congruence found = find_congruence(kg_arg(access, 0), 0);
    return (kg_footprint){kg_value_range(module, kg_arg(access, 0)), found.stride, found.remainder,
                          kg_type_size(kg_access_type(access))};
}

static bool lies_below(const kg_footprint *x, const kg_footprint *y)
{
    return y->range.low > 0 && x->range.high <= y->range.low - x->size;
}

bool kg_footprints_meet(const kg_footprint *x, const kg_footprint *y)
{
    if (lies_below(x, y) || lies_below(y, x))
        return false;
    int64_t stride = kg_common_divisor(x->stride, y->stride);
    if (stride == 0)
        return true;
    int64_t ahead = ((y->remainder - x->remainder) % stride + stride) % stride;
    return ahead < x->size || stride - ahead < y->size;
}

static bool find_distance(const kg_value *from, const kg_value *to, int depth, int64_t *distance);

/* For two results of one op that differ in one operand. */
static bool find_inner_distance(const kg_value *from, const kg_value *to, int depth,
                                int64_t *distance)
{
    if (widens(from) && widens(to))
        return find_distance(kg_arg(from, 0), kg_arg(to, 0), depth, distance);
    if (has_small_constant(from, KG_OP_MUL) && kg_arg(from, 1) == kg_arg(to, 1) &&
        find_distance(kg_arg(from, 0), kg_arg(to, 0), depth, distance)) {
        *distance *= kg_const_signed(kg_arg(from, 1));
        return true;
    }
    for (size_t i = 0; from->op == KG_OP_ADD && i < 2; i++)
        if (kg_arg(from, i) == kg_arg(to, i))
            return find_distance(kg_arg(from, 1 - i), kg_arg(to, 1 - i), depth, distance);
    return false;
}

/* Takes a constant term off `value`, which becomes NULL if nothing else is left. */
static int64_t take_constant(const kg_value **value)
{
    const kg_value *whole = *value;
    if (kg_is_const(whole) && is_small(kg_const_signed(whole))) {
        *value = NULL;
        return kg_const_signed(whole);
    }
    if (!has_small_constant(whole, KG_OP_ADD))
        return 0;
    *value = kg_arg(whole, 0);
    return kg_const_signed(kg_arg(whole, 1));
}

static bool find_distance(const kg_value *from, const kg_value *to, int depth, int64_t *distance)
{
    int64_t inner = 0, outer = take_constant(&to) - take_constant(&from);
    if (from != to && (!from || !to || from->op != to->op || depth == MAX_DEPTH ||
                       !find_inner_distance(from, to, depth + 1, &inner)))
        return false;
    *distance = inner + outer;
    return is_small(*distance);
}

bool kg_offset_distance(const kg_value *from, const kg_value *to, int64_t *distance)
{
    return find_distance(from, to, 0, distance);
}
