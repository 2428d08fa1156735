/* Changes the type of an array. Each value passes through a form that holds it exactly. */
#include "array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are held little-endian");

enum { SIGN_OF_16 = 0x8000, FLOAT16_FRACTION_BITS = 10, BFLOAT16_FRACTION_BITS = 7 };

typedef struct integer {
    bool is_negative;
    uint64_t magnitude;
} integer;

size_t cli_layout_count(const cli_layout *layout)
{
    return layout->bytes / kg_dtype_size(layout->dtype);
}

const char *cli_layout_shape(const cli_layout *layout)
{
    const char *sizes = "";
    for (size_t axis = 0; axis < layout->rank; axis++)
        sizes = cli_format("%s%s%zu", sizes, axis ? ", " : "", layout->shape[axis]);
    return cli_format("(%s%s)", sizes, layout->rank == 1 ? "," : "");
}

const char *cli_layout_type(const cli_layout *layout)
{
    if (layout->dtype == KG_DTYPE_UNKNOWN)
        return "structs";
    const char *name = kg_dtype_name(layout->dtype);
    return layout->fields ? cli_format("structs of %s", name) : name;
}

static int fraction_bits(kg_dtype dtype)
{
    return dtype == KG_DTYPE_FLOAT16 ? FLOAT16_FRACTION_BITS : BFLOAT16_FRACTION_BITS;
}

static double widen(uint16_t bits, int fraction_width)
{
    int top = (SIGN_OF_16 >> fraction_width) - 1, bias = top / 2;
    int exponent = bits >> fraction_width & top, fraction = bits & ((1 << fraction_width) - 1);
    double magnitude = ldexp(fraction + (exponent ? 1 << fraction_width : 0),
                             (exponent ? exponent : 1) - bias - fraction_width);
    if (exponent == top)
        magnitude = fraction ? NAN : INFINITY;
    return bits & SIGN_OF_16 ? -magnitude : magnitude;
}

/* Rounds once, to nearest even. */
static uint16_t narrow(double value, int fraction_width)
{
    int top = (SIGN_OF_16 >> fraction_width) - 1, bias = top / 2;
    int sign = signbit(value) ? SIGN_OF_16 : 0, infinity = top << fraction_width;
    if (isnan(value))
        return (uint16_t)(sign | infinity | 1 << (fraction_width - 1));
    double magnitude = fabs(value);
    if (magnitude >= ldexp(1, bias + 1))
        return (uint16_t)(sign | infinity);
    int exponent = magnitude < ldexp(1, 1 - bias) ? 1 - bias : ilogb(magnitude);
    /* The leading bit, and any carry from rounding, add to the exponent. */
    int significand = (int)nearbyint(ldexp(magnitude, fraction_width - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << fraction_width) + significand));
}

static bool is_signed(kg_dtype dtype)
{
    return dtype == KG_DTYPE_INT8 || dtype == KG_DTYPE_INT16 || dtype == KG_DTYPE_INT32 ||
           dtype == KG_DTYPE_INT64;
}

static uint64_t all_ones(kg_dtype dtype)
{
    return UINT64_MAX >> (64 - 8 * kg_dtype_size(dtype));
}

static integer load_integer(const void *element, kg_dtype dtype)
{
    uint64_t bits = 0;
    memcpy(&bits, element, kg_dtype_size(dtype));
    bool is_negative = is_signed(dtype) && bits > all_ones(dtype) / 2;
    return (integer){is_negative, is_negative ? -bits & all_ones(dtype) : bits};
}

static bool store_integer(void *element, kg_dtype dtype, integer value)
{
    uint64_t most = dtype == KG_DTYPE_BOOL ? 1 : all_ones(dtype);
    if (is_signed(dtype))
        most = most / 2 + value.is_negative;
    else if (value.is_negative)
        return false;
    uint64_t bits = value.is_negative ? -value.magnitude : value.magnitude;
    memcpy(element, &bits, kg_dtype_size(dtype));
    return value.magnitude <= most;
}

static double load_float(const void *element, kg_dtype dtype)
{
    switch (dtype) {
    case KG_DTYPE_FLOAT64: return *(const double *)element;
    case KG_DTYPE_FLOAT32: return *(const float *)element;
    case KG_DTYPE_FLOAT16:
    case KG_DTYPE_BFLOAT16: return widen(*(const uint16_t *)element, fraction_bits(dtype));
    default: break;
    }
    integer value = load_integer(element, dtype);
    return value.is_negative ? -(double)value.magnitude : (double)value.magnitude;
}

static void store_float(void *element, kg_dtype dtype, double value)
{
    if (dtype == KG_DTYPE_FLOAT64)
        *(double *)element = value;
    else if (dtype == KG_DTYPE_FLOAT32)
        *(float *)element = (float)value;
    else
        *(uint16_t *)element = narrow(value, fraction_bits(dtype));
}

/* Returns false if the value is not one of an integer type `wanted`. */
static bool convert_element(void *to, kg_dtype wanted, const void *from, kg_dtype given)
{
    if (kg_dtype_is_float(wanted)) {
        store_float(to, wanted, load_float(from, given));
        return true;
    }
    if (!kg_dtype_is_float(given))
        return store_integer(to, wanted, load_integer(from, given));
    double value = load_float(from, given);
    return value == trunc(value) && fabs(value) < 0x1p64 &&
           store_integer(to, wanted, (integer){value < 0, (uint64_t)fabs(value)});
}

static const char *print_element(const void *element, kg_dtype dtype)
{
    if (kg_dtype_is_float(dtype))
        return cli_format("%.17g", load_float(element, dtype));
    integer value = load_integer(element, dtype);
    return cli_format("%s%llu", value.is_negative ? "-" : "", (unsigned long long)value.magnitude);
}

static void check_convertible(const cli_layout *layout, kg_dtype wanted, bool casts,
                              const char *label)
{
    const char *given = cli_layout_type(layout), *name = kg_dtype_name(wanted);
    if (wanted == KG_DTYPE_UNKNOWN)
        cli_fail("%s holds %s, but the kernel takes structs with fields of several types; save a "
                 "structured array with the same fields and align=True",
                 label, given);
    if (layout->fields)
        cli_fail("%s holds %s, but the kernel takes %s; save it as a plain array of %s", label,
                 given, name, name);
    if (!casts && (kg_dtype_is_float(layout->dtype) || kg_dtype_is_float(wanted)))
        cli_fail("%s holds %s, but the kernel takes %s; save it as %s, or add --cast to convert it",
                 label, given, name, name);
}

void cli_array_convert(cli_array *array, kg_dtype wanted, bool casts, const char *label)
{
    cli_layout *layout = &array->layout;
    kg_dtype given = layout->dtype;
    if (wanted == KG_DTYPE_UNKNOWN && layout->fields)
        layout->dtype = wanted;
    if (layout->dtype == wanted)
        return;
    check_convertible(layout, wanted, casts, label);
    size_t count = cli_layout_count(layout), size = kg_dtype_size(wanted);
    char *converted = cli_allocate(count, size);
    for (size_t i = 0; i < count; i++) {
        const char *element = (const char *)array->data + i * kg_dtype_size(given);
        if (!convert_element(converted + i * size, wanted, element, given))
            cli_fail("%s holds %s at flat index %zu, which does not fit the kernel's %s; change "
                     "the data, or the parameter's type",
                     label, print_element(element, given), i, kg_dtype_name(wanted));
    }
    free(array->data);
    array->data = converted;
    layout->dtype = wanted;
    layout->bytes = count * size;
}
