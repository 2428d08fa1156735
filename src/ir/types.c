/* The tables of types and ops, and the numbers that constants stand for. */
#include "ir/ir.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    unsigned bits;
    kg_dtype dtype;
} types[KG_TYPE_COUNT] = {
    [KG_VOID] = {"void", 0, KG_DTYPE_UNKNOWN}, [KG_BOOL] = {"bool", 1, KG_DTYPE_BOOL},
    [KG_I8] = {"i8", 8, KG_DTYPE_INT8},        [KG_I16] = {"i16", 16, KG_DTYPE_INT16},
    [KG_I32] = {"i32", 32, KG_DTYPE_INT32},    [KG_I64] = {"i64", 64, KG_DTYPE_INT64},
    [KG_F16] = {"f16", 16, KG_DTYPE_FLOAT16},  [KG_BF16] = {"bf16", 16, KG_DTYPE_BFLOAT16},
    [KG_F32] = {"f32", 32, KG_DTYPE_FLOAT32},  [KG_F64] = {"f64", 64, KG_DTYPE_FLOAT64},
};

static const struct {
    const char *name;
    kg_type type;
} dtypes[] = {
    [KG_DTYPE_UNKNOWN] = {"unknown", KG_VOID}, [KG_DTYPE_BOOL] = {"bool", KG_BOOL},
    [KG_DTYPE_INT8] = {"int8", KG_I8},         [KG_DTYPE_UINT8] = {"uint8", KG_I8},
    [KG_DTYPE_INT16] = {"int16", KG_I16},      [KG_DTYPE_UINT16] = {"uint16", KG_I16},
    [KG_DTYPE_INT32] = {"int32", KG_I32},      [KG_DTYPE_UINT32] = {"uint32", KG_I32},
    [KG_DTYPE_INT64] = {"int64", KG_I64},      [KG_DTYPE_UINT64] = {"uint64", KG_I64},
    [KG_DTYPE_FLOAT16] = {"float16", KG_F16},  [KG_DTYPE_BFLOAT16] = {"bfloat16", KG_BF16},
    [KG_DTYPE_FLOAT32] = {"float32", KG_F32},  [KG_DTYPE_FLOAT64] = {"float64", KG_F64},
};

const kg_op_info kg_ops[KG_OP_COUNT] = {
#define KG_OP(id, name, operands, class) {name, operands, KG_CLASS_##class},
#include "ir/ops.def"
#undef KG_OP
#define KG_MATH(id, name, operands, ...) {#name, operands, KG_CLASS_MATH},
#include "ir/math_ops.def"
#undef KG_MATH
};

const char *kg_type_name(kg_type type)
{
    return types[type].name;
}

unsigned kg_type_bits(kg_type type)
{
    return types[type].bits;
}

unsigned kg_type_size(kg_type type)
{
    return (types[type].bits + 7) / 8;
}

uint64_t kg_type_mask(kg_type type)
{
    return types[type].bits == 64 ? UINT64_MAX : (UINT64_C(1) << types[type].bits) - 1;
}

bool kg_type_is_float(kg_type type)
{
    return type >= KG_F16;
}

bool kg_type_is_short_float(kg_type type)
{
    return type == KG_F16 || type == KG_BF16;
}

bool kg_type_is_wide_float(kg_type type)
{
    return type == KG_F32 || type == KG_F64;
}

bool kg_type_is_integer(kg_type type)
{
    return type >= KG_I8 && type <= KG_I64;
}

kg_type kg_integer_type(unsigned bytes)
{
    return bytes == 1 ? KG_I8 : bytes == 2 ? KG_I16 : bytes == 4 ? KG_I32 : KG_I64;
}

kg_dtype kg_type_dtype(kg_type type)
{
    return types[type].dtype;
}

kg_type kg_dtype_type(kg_dtype dtype)
{
    return (size_t)dtype < KG_LENGTH(dtypes) ? dtypes[dtype].type : KG_VOID;
}

const char *kg_dtype_name(kg_dtype dtype)
{
    return dtypes[(size_t)dtype < KG_LENGTH(dtypes) ? dtype : KG_DTYPE_UNKNOWN].name;
}

size_t kg_dtype_size(kg_dtype dtype)
{
    kg_type type = kg_dtype_type(dtype);
    return type == KG_VOID ? 1 : kg_type_size(type);
}

bool kg_dtype_is_float(kg_dtype dtype)
{
    return kg_type_is_float(kg_dtype_type(dtype));
}

kg_op kg_op_named(const char *name, size_t length)
{
    kg_op op = 0;
    while (op < KG_OP_COUNT &&
           (strlen(kg_ops[op].name) != length || memcmp(kg_ops[op].name, name, length) != 0))
        op++;
    return op;
}

bool kg_op_is_shuffle(kg_op op)
{
    return op >= KG_OP_SHUFFLE_INDEX && op <= KG_OP_SHUFFLE_XOR;
}

const char *kg_combiner_name(kg_combiner combiner)
{
#define KG_COMBINER(id, name) name,
    static const char *const names[] = {KG_COMBINERS(KG_COMBINER)};
#undef KG_COMBINER
    return names[combiner];
}

int64_t kg_bits_to_signed(kg_type type, uint64_t bits)
{
    if (type == KG_BOOL)
        return (int64_t)(bits & 1);
    uint64_t sign = (kg_type_mask(type) >> 1) + 1;
    return (int64_t)(((bits & kg_type_mask(type)) ^ sign) - sign);
}

/* The two 16-bit formats differ only in how many bits the fraction has. */
static int fraction_bits(kg_type type)
{
    return type == KG_F16 ? 10 : 7;
}

static uint64_t narrow_float_to_bits(int fraction, double number)
{
    int bias = (1 << (14 - fraction)) - 1;
    uint64_t sign = signbit(number) ? 0x8000 : 0;
    uint64_t infinity = (uint64_t)(2 * bias + 1) << fraction;
    if (isnan(number))
        return infinity | UINT64_C(1) << (fraction - 1);
    if (isinf(number))
        return sign | infinity;
    int exponent = number == 0 || ilogb(number) < 1 - bias ? 1 - bias : ilogb(number);
    /* Adding the significand whole lets a rounding carry run into the exponent. */
    uint64_t bits = ((uint64_t)(exponent + bias - 1) << fraction) +
                    (uint64_t)nearbyint(ldexp(fabs(number), fraction - exponent));
    return sign | (bits < infinity ? bits : infinity);
}

static double narrow_bits_to_float(int fraction, uint64_t bits)
{
    int bias = (1 << (14 - fraction)) - 1;
    int exponent = (int)((bits & 0x7fff) >> fraction);
    int digits = (int)(bits & ((1U << fraction) - 1));
    double magnitude;
    if (exponent == 2 * bias + 1)
        magnitude = digits ? NAN : INFINITY;
    else if (exponent == 0)
        magnitude = ldexp(digits, 1 - bias - fraction);
    else
        magnitude = ldexp(digits + (1 << fraction), exponent - bias - fraction);
    return bits & 0x8000 ? -magnitude : magnitude;
}

uint64_t kg_float_to_bits(kg_type type, double number)
{
    if (type == KG_F64) {
        uint64_t bits;
        memcpy(&bits, &number, sizeof bits);
        return bits;
    }
    if (type == KG_F32) {
        float single = (float)number;
        uint32_t bits;
        memcpy(&bits, &single, sizeof bits);
        return bits;
    }
    return narrow_float_to_bits(fraction_bits(type), number);
}

double kg_bits_to_float(kg_type type, uint64_t bits)
{
    if (type == KG_F64) {
        double number;
        memcpy(&number, &bits, sizeof number);
        return number;
    }
    if (type == KG_F32) {
        uint32_t low = (uint32_t)bits;
        float single;
        memcpy(&single, &low, sizeof single);
        return single;
    }
    return narrow_bits_to_float(fraction_bits(type), bits);
}
