/* Inputs for a launch whose buffers are known only by their lengths. */
#include "base/hash.h"
#include "check/machine.h"
#include "check/random.h"

/* Logarithms, roots, quotients and inverse sines are all at home here. */
static const double usual_range[2] = {0.25, 1};
static const double widest_integer = 0x1p53;

static void make_up_scalar(uint8_t *place, kg_dtype dtype, const double *range, uint64_t stream,
                           uint64_t index)
{
    kg_type type = kg_dtype_type(dtype);
    double fraction = (double)(kg_random_bits(stream, index) >> 11) * 0x1p-53;
    uint64_t bits = index;
    if (kg_type_is_float(type)) {
        range = range ? range : usual_range;
        bits = kg_bits_of(type, range[0] * (1 - fraction) + range[1] * fraction);
    } else if (range) {
        double least = ceil(range[0]), choices = floor(range[1]) - least + 1;
        bits = (uint64_t)(int64_t)(least + floor(fraction * choices));
    }
    kg_write_bits(place, kg_type_size(type), bits & kg_type_mask(type));
}

static bool holds_range(kg_dtype dtype, const double *range)
{
    kg_type type = kg_dtype_type(dtype);
    if (kg_type_is_float(type))
        return range[0] <= range[1] && isfinite(kg_number_of(type, kg_bits_of(type, range[0]))) &&
               isfinite(kg_number_of(type, kg_bits_of(type, range[1])));
    bool is_signed = type != KG_BOOL && kg_type_dtype(type) == dtype;
    double highest = fmin((double)(kg_type_mask(type) >> is_signed), widest_integer);
    return ceil(range[0]) <= floor(range[1]) && range[1] <= highest &&
           range[0] >= (is_signed ? -highest - 1 : 0);
}

/* Fills in one member of each of `count` elements. */
static kg_status make_up_member(const char *name, kg_member member, size_t period, size_t count,
                                const double *range, uint8_t *host, kg_error **error)
{
    if (range && !holds_range(member.dtype, range))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "`%s` cannot be made up from %g to %g; give the lesser first, and both "
                       "within %s",
                       name, range[0], range[1], kg_dtype_name(member.dtype));
    uint64_t stream = kg_hash_of(name, strlen(name)).low + member.offset;
    size_t size = kg_dtype_size(member.dtype);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < member.count; j++)
            make_up_scalar(host + i * period + member.offset + j * size, member.dtype, range,
                           stream, i * member.count + j);
    return KG_OK;
}

kg_status kg_parameter_make_up(const kg_parameter *parameter, kg_dtype dtype, size_t count,
                               const double range[2], void *host, kg_error **error)
{
    if (!parameter || (count && !host) || (unsigned)dtype > KG_DTYPE_FLOAT64)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "making up a buffer needs a parameter, a type and memory; pass all three");
    if (dtype != KG_DTYPE_UNKNOWN)
        return make_up_member(parameter->name, (kg_member){"", dtype, 0, 1}, kg_dtype_size(dtype),
                              count, range, host, error);
    if (!parameter->member_count)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "`%s` has no type to make up numbers of; give it one, or pass an array",
                       parameter->name);
    if (count)
        memset(host, 0, count);
    for (size_t i = 0; i < parameter->member_count; i++)
        KG_TRY(make_up_member(parameter->name, parameter->members[i], parameter->element_bytes,
                              count / parameter->element_bytes, range, host, error));
    return KG_OK;
}
