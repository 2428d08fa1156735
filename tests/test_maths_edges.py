"""The maths library where the answer is exact: edge points, rounding modes and C++ overloads."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tests.support import Status, assert_equal
from tests.support.maths import OPERANDS, Table

INF, NAN, PI = math.inf, math.nan, math.pi

# The expression, its operands, its value, and its first partials if they are promised.
EDGES = [
    ("fmax(x, y)", (2, 2), 2, (0.5, 0.5)),
    ("fmax(x, x)", (2,), 2, (1,)),
    ("fmax(x, y)", (-INF, -INF), -INF, (0.5, 0.5)),
    ("fmax(x, y)", (NAN, 3), 3, (0, 1)),
    ("fmax(x, y)", (3, NAN), 3, (1, 0)),
    ("fmax(x, y)", (NAN, NAN), NAN, (1, 0)),
    ("fmax(x, y)", (0.0, -0.0), 0.0, (0.5, 0.5)),
    ("fmax(x, y)", (-0.0, 0.0), 0.0, (0.5, 0.5)),
    ("fmin(x, y)", (2, 2), 2, (0.5, 0.5)),
    ("fmin(x, y)", (NAN, 3), 3, (0, 1)),
    ("fmin(x, y)", (3, NAN), 3, (1, 0)),
    ("fmin(x, y)", (0.0, -0.0), -0.0, (0.5, 0.5)),
    ("fmin(x, y)", (-0.0, 0.0), -0.0, (0.5, 0.5)),
    ("min(x, y)", (1, 1), 1, (0.5, 0.5)),
    ("max(x, y)", (NAN, 1), 1, (0, 1)),
    ("fmax(sqrt(x), y)", (0, 1), 1, (0, 1)),
    ("fmax(sqrt(x), y)", (-1, 1), 1, (0, 1)),
    ("sqrt(fmax(x, y))", (-1, 0), 0, (0, INF)),
    ("fabs(x)", (-0.0,), 0, (0,)),
    ("abs(x)", (-0.5,), 0.5, (-1,)),
    ("sqrt(fabs(x))", (0,), 0, (0,)),
    ("copysign(x, y)", (0, -1), -0.0, (0, 0)),
    ("copysign(x, y)", (2, -0.0), -2, (-1, 0)),
    ("__saturatef(x)", (0,), 0, (0.5,)),
    ("__saturatef(x)", (1,), 1, (0.5,)),
    ("__saturatef(x)", (NAN,), 0, (0,)),
    ("fdim(x, y)", (1, 1), 0, (0, 0)),
    ("fdim(x, y)", (NAN, 1), NAN, ()),
    ("x * y", (0, INF), NAN, (INF, 0)),
    ("x / y", (0, 2), 0, (0.5, 0)),
    ("x / y", (1, INF), 0, (0, 0)),
    ("1 / (1 + exp(-x))", (-1000,), 0, (0,)),
    ("pow(x, y)", (0, 2), 0, (0, 0)),
    ("pow(x, y)", (0, 1), 0, (1, 0)),
    ("pow(x, y)", (0, 0.5), 0, (INF, 0)),
    ("pow(x, y)", (0, 0), 1, (0, 0)),
    ("pow(x, y)", (2, 0), 1, (0, math.log(2))),
    ("pow(x, y)", (-2, 3), -8, (12, NAN)),
    ("pow(x, y)", (-2, -2), 0.25, (0.25, NAN)),
    ("pow(x, (int)y)", (-3, 2), 9, (-6, 0)),
    ("pow(x, (int)y)", (-3, 3), -27, (27, 0)),
    ("pow(x, 0)", (0,), 1, (0,)),
    ("pow(x, 1)", (0,), 0, (1,)),
    ("__powf(x, y)", (0, 1), 0, (1, 0)),
    ("__powf(x, y)", (0, 2), 0, (0, 0)),
    ("sqrt(x)", (0,), 0, (INF,)),
    ("sqrt(x)", (INF,), INF, (0,)),
    ("sqrt(x * x + y * y)", (0, 0), 0, (0, 0)),
    ("rsqrt(x)", (0,), INF, (-INF,)),
    ("cbrt(x)", (0,), 0, (INF,)),
    ("rcbrt(x)", (-0.0,), -INF, (-INF,)),
    ("log(x)", (0,), -INF, (INF,)),
    ("exp(x)", (-INF,), 0, (0,)),
    ("exp10(x)", (-INF,), 0, (0,)),
    ("hypot(x, y)", (0, 0), 0, (0, 0)),
    ("hypot(x, y)", (INF, NAN), INF, ()),
    ("rhypot(x, y)", (0, 0), INF, (0, 0)),
    ("rhypot(x, y)", (INF, NAN), 0, ()),
    ("norm3d(x, y, z)", (0, 0, 0), 0, (0, 0, 0)),
    ("rnorm3d(x, y, z)", (0, 0, 0), INF, (0, 0, 0)),
    ("norm4d(x, y, z, z)", (0, 0, 0), 0, (0, 0, 0)),
    ("length(x, y, z, false)", (0, 0, -2), 2, (0, 0, -1)),
    ("atan2(x, y)", (0, 0), 0, (0, 0)),
    ("atan2(x, y)", (0, -2), PI, (-0.5, 0)),
    ("atan(x)", (INF,), PI / 2, (0,)),
    ("asin(x)", (1,), PI / 2, (INF,)),
    ("acosh(x)", (1,), 0, (INF,)),
    ("tanh(x)", (0,), 0, (1,)),
    ("tanh(x)", (-INF,), -1, (0,)),
    ("sinpi(x)", (-1,), -0.0, (-PI,)),
    ("sinpi(x)", (2.5,), 1, (0,)),
    ("sinpi(x)", (INF,), NAN, ()),
    ("cospi(x)", (1.5,), 0, (PI,)),
    ("cospi(x)", (2.0**70,), 1, (0,)),
    ("erf(x)", (INF,), 1, (0,)),
    ("erfcx(x)", (INF,), 0, (0,)),
    ("erfcx(x)", (-30,), INF, (-INF,)),
    ("erfinv(x)", (-0.0,), -0.0, (math.sqrt(PI) / 2,)),
    ("erfinv(x)", (-1,), -INF, (INF,)),
    ("erfinv(x)", (2,), NAN, ()),
    ("erfcinv(x)", (0,), INF, (-INF,)),
    ("erfcinv(x)", (2,), -INF, (-INF,)),
    ("erfcinv(x)", (-1,), NAN, ()),
    ("normcdf(x)", (-INF,), 0, (0,)),
    ("normcdf(x)", (INF,), 1, (0,)),
    ("normcdfinv(x)", (0,), -INF, (INF,)),
    ("normcdfinv(x)", (1,), INF, (INF,)),
    ("lgamma(x)", (1,), 0, (-np.euler_gamma,)),
    ("lgamma(x)", (0,), INF, (-INF,)),
    ("j1(x)", (0,), 0, (0.5,)),
    ("jn(-1, x)", (1,), NAN, ()),
    ("yn(-1, x)", (1,), NAN, ()),
    ("cyl_bessel_i0(x)", (-1000,), INF, (-INF,)),
    ("cyl_bessel_i1(x)", (0,), 0, (0.5,)),
    ("fmod(x, y)", (1, 0.1), None, (1, -9)),  # 1 / 0.1 rounds up to 10
    ("fmod(x, y)", (3, INF), 3, (1, 0)),
    ("remainder(x, y)", (5, 2), 1, (1, -2)),
    ("remquo(x, y, &n), n", (7, -2), -4, (0, 0)),
    ("remquo(x, y, &n), n & 7", (2.0**40, 3), 5, (0, 0)),
    ("modf(x, &s)", (-2,), -0.0, (1,)),
    ("modf(x, &s)", (INF,), 0, (0,)),
    ("frexp(x, &n)", (8,), 0.5, (1 / 16,)),
    ("frexp(x, &n), n", (2.0**-140,), -139, (0,)),
    ("frexp(x, &n), n", (0,), 0, (0,)),
    ("frexp(x, &n)", (-INF,), -INF, ()),
    ("ldexp(x, (int)y)", (1, 2.0**31), INF, (INF, 0)),
    ("ldexp(x, (int)y)", (2.0**-140, 200), 2.0**60, ()),
    ("nextafter(x, y) > x", (1, 2), 1, (0, 0)),
    ("round(x)", (-2.5,), -3, (0,)),
    ("rint(x)", (2.5,), 2, (0,)),
    ("lround(x) + 10 * llround(y)", (2.5, -0.5), -7, (0, 0)),
    ("lrint(x) + 10 * llrint(y)", (2.5, 3.5), 42, (0, 0)),
    ("ilogb(x)", (0.75,), -1, (0,)),
    ("ilogb(x) == FP_ILOGB0 && ilogb(y) == FP_ILOGBNAN", (0, NAN), 1, ()),
    ("ilogb(x) == 2147483647", (INF,), 1, ()),
    ('isnan(x) && !isnan(y) && isnan(F(nan)(""))', (NAN, INF), 1, ()),
    ("isinf(x) && !isinf(y) && !isinf(z)", (-INF, NAN, 1), 1, ()),
    ("isfinite(x) && !isfinite(y) && !isfinite(z)", (1, NAN, INF), 1, ()),
    ("signbit(x) && !signbit(y)", (-0.0, 0.0), 1, ()),
    ("fpclassify(x) == FP_ZERO && fpclassify(y) == FP_NORMAL", (0, -1), 1, ()),
    ("isunordered(x, y) && islessgreater(y, z) && !isless(x, y)", (NAN, 1, 2), 1, ()),
    ("__float2int_rn(x) + 10 * __double2ll_rn(y)", (2.5, 3.5), 42, (0, 0)),
    ("__float2ll_rz(x) + 10 * __double2int_rz(y)", (-2.5, 3.5), 28, (0, 0)),
    ("__float2uint_ru(x) + 10 * __double2ull_ru(y)", (2.25, -3), 3, (0, 0)),
    ("__float2int_rd(x) + 10 * __double2int_rd(y)", (-2.25, 3.75), 27, (0, 0)),
    ("__fadd_rd(x, y)", (1, -1), -0.0, (1, 1)),
    ("__fadd_ru(x, y)", (1, -1), 0.0, (1, 1)),
    ("__fadd_rz(x, y)", (INF, 1), INF, (1, 1)),
    ("__fmul_rz(x, y)", (2.0**100, 2.0**100), np.finfo(np.float32).max, ()),
    ("__fmul_ru(x, y) > 0", (2.0**-100, 2.0**-100), 1, ()),
    ("__ll2float_rd((long long)x)", (0,), 0.0, (0,)),
    ("__fadd_rn(__fmul_rn(x, x), y)", (1 + 2.0**-12, -1), 2.0**-11, ()),
    ("__fmaf_rn(x, x, y)", (1 + 2.0**-12, -1), 2.0**-11 + 2.0**-24, ()),
]


def agrees(actual, expected):
    return np.isclose(actual, expected, 8 * np.finfo(actual.dtype).eps, 0, equal_nan=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edge_points(launch, dtype):
    expressions = list(dict.fromkeys(edge[0] for edge in EDGES))
    points = np.ones((len(OPERANDS), len(expressions), 8), dtype)
    places = []
    for expression, operands, *_ in EDGES:
        block = expressions.index(expression)
        places.append((block, sum(place[0] == block for place in places)))
        points[: len(operands), block, places[-1][1]] = operands
    table = Table(launch, expressions, points)
    values, partials = table.values(), {mode: table.partials(mode) for mode in ("jvp", "grad")}

    wrong = []
    for place, (expression, operands, value, slopes) in zip(places, EDGES, strict=True):
        has_other_sign = value == 0 and np.signbit(values[place]) != np.signbit(value)
        if value is not None and (has_other_sign or not agrees(values[place], value)):
            wrong.append(f"{expression} at {operands} is {values[place]}, not {value}")
        for mode, results in partials.items():
            actual = results[: len(slopes), place[0], place[1]]
            if not agrees(actual, slopes).all():
                wrong.append(f"{mode} of {expression} at {operands} is {actual}, not {slopes}")
    assert not wrong, "\n".join(wrong)


def directed(exact, mode, dtype):
    """The float beside the Fraction `exact`, on the side that `mode` names."""
    near = dtype(exact)
    around = [np.nextafter(near, dtype(-INF)), near, np.nextafter(near, dtype(INF))]
    if mode == "rd" or (mode == "rz" and exact > 0):
        return max(x for x in around if Fraction(float(x)) <= exact)
    return min(x for x in around if Fraction(float(x)) >= exact)


def root(x):
    return Fraction(math.isqrt(int(x * 4**200)), 2**200)


# The name before the mode, the operands, the result's type and the exact result.
DIRECTED = [
    ("__fadd", "x, y", np.float32, operator.add),
    ("__fsub", "x, y", np.float32, operator.sub),
    ("__fmul", "x, y", np.float32, operator.mul),
    ("__fdiv", "x, y", np.float32, operator.truediv),
    ("__frcp", "x", np.float32, lambda x: 1 / x),
    ("__fsqrt", "size", np.float32, root),
    ("__fmaf", "x, y, size", np.float32, lambda x, y, z: x * y + z),
    ("__double2float", "d", np.float32, Fraction),
    ("__int2float", "n", np.float32, Fraction),
    ("__uint2float", "u", np.float32, Fraction),
    ("__ll2float", "ll", np.float32, Fraction),
    ("__ull2float", "ull", np.float32, Fraction),
    ("__ll2double", "ll", np.float64, Fraction),
    ("__ull2double", "ull", np.float64, Fraction),
]


def test_directed_rounding_is_exact(launch):
    count, rng = 64, np.random.default_rng(0)
    d = rng.normal(size=(3, count)) * 2.0 ** rng.integers(-40, 40, (3, count))
    d[:, :8] = rng.integers(1, 5, (3, 8))
    x, y, z = d.astype(np.float32)
    inputs = {"x": x, "y": y, "size": np.abs(z), "d": d[0]}
    for name, dtype in {"n": np.int32, "u": np.uint32, "ll": np.int64, "ull": np.uint64}.items():
        info = np.iinfo(dtype)
        inputs[name] = rng.integers(info.min, info.max, count, dtype)
        inputs[name][:4] = info.min, info.max, 0, 3

    lines, expected = [], []
    for name, operands, dtype, exact in DIRECTED:
        columns = [map(Fraction, inputs[operand].tolist()) for operand in operands.split(", ")]
        results = list(map(exact, *columns))
        for mode in "rz", "ru", "rd":
            call = f"{name}_{mode}({operands.replace(',', '[i],')}[i])"
            lines.append(f"out[{len(lines) * count} + i] = {call};")
            expected.append([directed(result, mode, dtype) for result in results])
    source = f"""__global__ void k(float *x, float *y, float *size, double *d, int *n, unsigned *u,
                                   long long *ll, unsigned long long *ull, double *out) {{
        int i = threadIdx.x;
        {" ".join(lines)}
    }}"""
    out = launch(source, 1, count, **inputs, out=np.zeros((len(lines), count))).run()["out"]
    for line, actual, wanted in zip(lines, out, expected, strict=True):
        assert_equal(actual, wanted, line)


def test_directed_rounding_in_double_is_refused_by_name(launch):
    source = """__global__ void k(double *x) {
        x[0] = __fma_rd(x[0], x[1], x[1]);
    }"""
    case = launch(source, 1, 1, x=np.ones(2))
    with case.refuses(Status.UNSUPPORTED, "__fma_rd", "_rn", at="__fma_rd"):
        case.run()


def test_overloads_follow_cpp(launch):
    source = """
    #include <cfloat>
    #include <cmath>
    #include <math_constants.h>
    using namespace std;
    #define HAS_TYPE(T, ...) static_assert(__is_same(T, decltype(__VA_ARGS__)), #__VA_ARGS__)
    __global__ void k(const float *x, int n, double *y) {
        float f = x[0];
        HAS_TYPE(float, exp(f) + std::sqrt(f) + std::expf(1.0) + std::pow(f, f));
        HAS_TYPE(float, abs(f) + std::abs(f) + min(f, f) + std::fma(f, f, f) + ldexp(f, n));
        HAS_TYPE(double, sqrt(n));
        HAS_TYPE(double, pow(f, 2.0));
        HAS_TYPE(double, pow(f, n));
        HAS_TYPE(double, pow(n, n));
        HAS_TYPE(double, fmax(f, 0));
        HAS_TYPE(double, max(f, 0.0));
        HAS_TYPE(int, abs(n));
        HAS_TYPE(int, std::abs(n));
        HAS_TYPE(bool, std::isnan(f));
        y[0] = sqrt(n) * pow(f, 2.0);
        y[1] = atan2(f, n) + std::hypot(f, 2.0f, 0.0f);
        y[2] = M_PI * f + (CUDART_PI_F - 3) / FLT_EPSILON;
    }"""
    case = launch(source, 1, 1, x=np.float32([1.5]), n=3, y=np.zeros(3))
    offset = float(np.float32(PI) - 3) * 2**23
    case.check(
        lambda x, n, y: {
            "y": np.concatenate(
                [n**0.5 * x**2, np.arctan(x / n) + (x**2 + 4) ** 0.5, PI * x + offset]
            )
        },
        tolerance=1e-6,
    )
