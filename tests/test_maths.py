"""Every maths function's value and derivatives against mpmath, over its whole range."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
import pytest

from tests.support.maths import OPERANDS, Table, exact_partial, exact_value

POINTS = 32
VALUE_ULPS = 12  # CUDA documents at most 11


def between(low, high):
    return lambda rng, info: rng.uniform(low, high)


def powers(low, high, signs=(1,)):
    """From the largest number to the power `low`, to the same to the power `high`."""
    return lambda rng, info: rng.choice(signs) * float(info.max) ** rng.uniform(low, high)


def logarithms(low, high, shape=lambda x: x):
    """`shape` of the logarithm of `powers`, which keeps its sign."""

    def draw(rng, info):
        part = rng.uniform(low, high)
        return np.copysign(shape(abs(part) * np.log(float(info.max))), part)

    return draw


def near(centre, side):
    return lambda rng, info: centre + side * float(info.eps) ** rng.uniform(0.05, 0.95)


BOTH = (-1, 1)
SMALL, UNIT, TINY = between(-4, 4), between(-1, 1), powers(-0.98, 0, BOTH)
MODERATE = between(0.1, 6)
POSITIVE, ANY = powers(-0.98, 0.98), powers(-0.98, 0.98, BOTH)
ROOTS = powers(-0.45, 0.45, BOTH)
EXPONENTS, BELL = logarithms(-0.98, 0.98), logarithms(-0.95, 0.95, np.sqrt)
ANGLES = between(-1000, 1000)


@dataclass(frozen=True)
class Row:
    """Points take `ranges` in turn; a tuple gives each operand its own range."""

    expression: str
    reference: Callable
    ranges: tuple = (SMALL,)
    operands: int = 1
    slope_ulps: Callable = lambda value, *point: 24
    absolute: tuple = (0, 0)  # allowed beside the ulps, in float and in double
    relative: float = 0  # the same, for an approximate instruction


def row(expression, reference, *ranges, **settings):
    """A bare name stands for its C function of the operands."""
    if expression.isidentifier():
        name = expression if expression.startswith("__") else f"F({expression})"
        expression = f"{name}({', '.join(OPERANDS[: settings.get('operands', 1)])})"
    return Row(expression, reference, ranges or (SMALL,), **settings)


def row2(*arguments, **settings):
    return row(*arguments, operands=2, **settings)


def row3(*arguments, **settings):
    return row(*arguments, operands=3, **settings)


def trunc(x):
    return mp.floor(x) if x > 0 else mp.ceil(x)


def norm(*parts):
    return mp.sqrt(sum(part * part for part in parts))


def cbrt(x):
    return mp.sign(x) * mp.cbrt(abs(x))


def erfcx(x):
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 100 else mp.exp(x * x) * mp.erfc(x)


def erfcinv(y):
    if y > 1e-3:
        return mp.erfinv(1 - y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / y), mp.sqrt(-mp.log(y)))


def exponent(x):
    return mp.floor(mp.log(abs(x), 2))


def remainder(x, y):
    return x - y * mp.nint(x / y)


# A slope of exp(t) magnifies the rounding of t by t.
def bell_of_operand(value, x):
    return 24 + min(x * x, 800)


def bell_of_result(value, x):
    return 24 + 2 * VALUE_ULPS * value * value


def power_of_base(value, x, y):
    return 24 + abs(np.log(abs(x)) * (y - 1))


# Beside their zeros these have only an absolute bound; this is the one that CUDA documents.
BESSEL = {"absolute": (2.2e-6, 5e-12)}
BESSEL_RANGES = (between(0.01, 8), between(8, 40))
CROSSES_ZERO = {"absolute": (2e-6, 4e-15)}

ROWS = [
    row2("x + y", operator.add, SMALL, ANY),
    row2("x - y", operator.sub, SMALL, ANY),
    row2("x * y", operator.mul, SMALL, ROOTS),
    row2("x / y", operator.truediv, SMALL, powers(0.55, 0.9), powers(-0.7, -0.55)),
    row("-x", operator.neg),
    row("x / 3", lambda x: x / 3, ANY),
    row3("fma", lambda x, y, z: x * y + z),
    row("fabs", abs, ANY),
    row2("fmin", min),
    row2("fmax", max),
    row2("fdim", lambda x, y: max(x - y, 0)),
    row2("copysign", lambda x, y: abs(x) * mp.sign(y)),
    row("floor", mp.floor),
    row("ceil", mp.ceil),
    row("trunc", trunc),
    row("round", mp.nint),
    row("rint", mp.nint),
    row("nearbyint", mp.nint),
    row("logb", exponent, ANY),
    row2("fmod", lambda x, y: x - y * trunc(x / y), SMALL, (ANGLES, UNIT)),
    row2("remainder", remainder, SMALL, (ANGLES, UNIT)),
    row2("F(remquo)(x, y, &n)", remainder),
    row("F(nextafter)(x, 9)", lambda x: x),
    row("F(ldexp)(x, 7)", lambda x: x * 128, ROOTS),
    row("F(scalbn)(x, -3)", lambda x: x / 8, ROOTS),
    row("F(scalbln)(x, 2L)", lambda x: x * 4, ROOTS),
    row("F(frexp)(x, &n)", lambda x: x / 2 ** (exponent(x) + 1), SMALL, ANY),
    row("F(modf)(x, &s)", lambda x: x - trunc(x)),
    row("F(modf)(x, &s), s", trunc),
    row("sqrt", mp.sqrt, MODERATE, POSITIVE),
    row("rsqrt", lambda x: 1 / mp.sqrt(x), MODERATE, powers(-0.65, 0.65)),
    row("cbrt", cbrt, SMALL, ANY),
    row("rcbrt", lambda x: 1 / cbrt(x), SMALL, powers(-0.7, 0.7, BOTH), slope_ulps=lambda *_: 32),
    row2("hypot", norm, SMALL, ANY),
    row2("rhypot", lambda *p: 1 / norm(*p), SMALL, powers(-0.45, -0.4), powers(0.4, 0.45)),
    row3("norm3d", norm, SMALL, ANY),
    row3("rnorm3d", lambda *p: 1 / norm(*p), SMALL, powers(-0.45, -0.4), powers(0.4, 0.45)),
    row3("F(norm4d)(x, 2, y, z)", lambda *p: norm(2, *p), SMALL, ROOTS),
    row3("F(rnorm4d)(x, 2, y, z)", lambda *p: 1 / norm(2, *p)),
    row3("length(x, y, z, false)", norm, SMALL, powers(0.9, 0.98)),
    row3("length(x, y, z, true)", lambda *p: 1 / norm(*p)),
    row("exp", mp.exp, SMALL, EXPONENTS),
    row("exp2", lambda x: 2**x, SMALL, EXPONENTS),
    row("exp10", lambda x: 10**x, SMALL, logarithms(-0.42, 0.42)),
    row("expm1", mp.expm1, SMALL, EXPONENTS, TINY),
    row("log", mp.log, MODERATE, POSITIVE, near(1, 1)),
    row("log2", lambda x: mp.log(x, 2), MODERATE, POSITIVE),
    row("log10", mp.log10, MODERATE, POSITIVE),
    row("log1p", mp.log1p, POSITIVE, near(-1, 1), TINY),
    row2(
        "pow", operator.pow, (MODERATE, SMALL), (powers(-0.4, 0.4), UNIT), slope_ulps=power_of_base
    ),
    row("pow(x, 2)", lambda x: x**2, SMALL, powers(-0.9, 0.4, BOTH)),
    row("pow(x, -3)", lambda x: x**-3),
    row("F(pow)(x, 3)", lambda x: x**3),
    row("F(pow)(x, 1.5f)", lambda x: x**1.5, MODERATE, powers(-0.9, 0.6)),
    row("F(pow)(2, x)", lambda x: 2**x),
    row("sin", mp.sin, SMALL, ANGLES, TINY),
    row("cos", mp.cos, SMALL, ANGLES, TINY),
    row("tan", mp.tan, SMALL, ANGLES, TINY),
    row("sinpi", mp.sinpi, SMALL, ANGLES, TINY, near(1, -1)),
    row("cospi", mp.cospi, SMALL, ANGLES, TINY, near(0.5, 1)),
    row("F(sincos)(x, &s, &c), s", mp.sin),
    row("F(sincos)(x, &s, &c), c", mp.cos),
    row("F(sincospi)(x, &s, &c), s", mp.sinpi),
    row("F(sincospi)(x, &s, &c), c", mp.cospi),
    row("asin", mp.asin, UNIT, TINY, near(1, -1)),
    row("acos", mp.acos, UNIT, near(-1, 1), near(1, -1)),
    row("atan", mp.atan, SMALL, ANY),
    row2("atan2", mp.atan2, SMALL, powers(0.6, 0.9, BOTH), powers(-0.9, -0.6, BOTH)),
    row("sinh", mp.sinh, SMALL, EXPONENTS, TINY),
    row("cosh", mp.cosh, SMALL, EXPONENTS, TINY),
    row("tanh", mp.tanh, SMALL, logarithms(-0.48, 0.48), TINY),
    row("asinh", mp.asinh, SMALL, ANY),
    row("acosh", mp.acosh, near(1, 1), powers(0.01, 0.98)),
    row("atanh", mp.atanh, UNIT, TINY, near(1, -1)),
    row("erf", mp.erf, SMALL, BELL, TINY, slope_ulps=bell_of_operand),
    row("erfc", mp.erfc, SMALL, BELL, slope_ulps=bell_of_operand),
    row("erfcx", erfcx, SMALL, BELL, between(4, 60), powers(0.05, 0.48)),
    row("erfinv", mp.erfinv, UNIT, TINY, near(1, -1), slope_ulps=bell_of_result),
    row("erfcinv", erfcinv, between(0, 2), powers(-0.95, 0), slope_ulps=bell_of_result),
    row("normcdf", mp.ncdf, SMALL, logarithms(-1.8, 1.8, np.sqrt), slope_ulps=bell_of_operand),
    row(
        "normcdfinv",
        lambda p: -mp.sqrt(2) * erfcinv(2 * p),
        between(0, 1),
        powers(-0.95, -0.01),
        slope_ulps=bell_of_result,
    ),
    row("lgamma", mp.loggamma, MODERATE, powers(-0.9, 0.9), near(1.4616321449683622, 1)),
    row("lgamma", lambda x: mp.log(abs(mp.gamma(x))), between(-2.2, 0), **CROSSES_ZERO),
    row("tgamma", mp.gamma, MODERATE, between(6, 33), powers(-0.45, 0)),
    row("tgamma", mp.gamma, between(-6, 0), absolute=(1e-5, 2e-14)),
    row("j0", mp.j0, SMALL, *BESSEL_RANGES, **BESSEL),
    row("j1", mp.j1, SMALL, *BESSEL_RANGES, **BESSEL),
    row("F(jn)(0, x)", mp.j0, SMALL, **BESSEL),
    row("F(jn)(3, x)", functools.partial(mp.besselj, 3), SMALL, *BESSEL_RANGES, **BESSEL),
    row("y0", functools.partial(mp.bessely, 0), *BESSEL_RANGES, **BESSEL),
    row("y1", functools.partial(mp.bessely, 1), *BESSEL_RANGES, **BESSEL),
    row("F(yn)(2, x)", functools.partial(mp.bessely, 2), *BESSEL_RANGES, **BESSEL),
    row("cyl_bessel_i0", functools.partial(mp.besseli, 0), between(-30, 30), EXPONENTS, TINY),
    row("cyl_bessel_i1", functools.partial(mp.besseli, 1), between(-30, 30), EXPONENTS, TINY),
]

# The bounds that CUDA documents for these ranges.
FAST = {"relative": 4e-6, "absolute": (1e-6, 0)}
TURN = between(-3.1, 3.1)

INTRINSICS = {
    np.float32: [
        row("__expf", mp.exp, relative=1e-6),
        row("__exp10f", lambda x: 10**x, relative=2e-6),
        row("__logf", mp.log, MODERATE, **FAST),
        row("__log2f", lambda x: mp.log(x, 2), MODERATE, **FAST),
        row("__log10f", mp.log10, MODERATE, **FAST),
        row("__sinf", mp.sin, TURN, **FAST),
        row("__cosf", mp.cos, TURN, **FAST),
        row("__sincosf(x, &s, &c), s", mp.sin, TURN, **FAST),
        row("__sincosf(x, &s, &c), c", mp.cos, TURN, **FAST),
        row("__tanf", mp.tan, UNIT, **FAST),
        row("__tanhf", mp.tanh, relative=2**-10),
        row2("__powf", operator.pow, (between(0.5, 3), between(-2, 2)), **FAST),
        row2("__fdividef", operator.truediv),
        row2("fdividef(x, y)", operator.truediv),
        row("__saturatef", lambda x: min(max(x, 0), 1), between(-1, 2)),
        row("__frsqrt_rn", lambda x: 1 / mp.sqrt(x), MODERATE),
    ],
    np.float64: [],
}
for dtype, prefix, fma, modes in (
    (np.float32, "__f", "__fmaf", ("rn", "rz", "ru", "rd")),
    (np.float64, "__d", "__fma", ("rn",)),
):
    for mode in modes:
        INTRINSICS[dtype] += [
            row2(f"{prefix}add_{mode}", operator.add),
            row2(f"{prefix}sub_{mode}", operator.sub),
            row2(f"{prefix}mul_{mode}", operator.mul),
            row2(f"{prefix}div_{mode}", operator.truediv),
            row(f"{prefix}rcp_{mode}", lambda x: 1 / x),
            row(f"{prefix}sqrt_{mode}", mp.sqrt, MODERATE),
            row3(f"{fma}_{mode}", lambda x, y, z: x * y + z),
        ]


def draw_points(rows, dtype):
    points = np.ones((len(OPERANDS), len(rows), POINTS), dtype)
    for i, entry in enumerate(rows):
        rng = np.random.default_rng([*entry.expression.encode()])
        for k in range(POINTS):
            ranges = entry.ranges[k % len(entry.ranges)]
            for j in range(entry.operands):
                draw = ranges[j] if isinstance(ranges, tuple) else ranges
                points[j, i, k] = draw(rng, np.finfo(dtype))
    return points


@functools.cache
def references(dtype):
    """The rows, their points, the true values and partials, and the ulps allowed a partial."""
    rows = ROWS + INTRINSICS[dtype]
    points = draw_points(rows, dtype)
    values, partials = np.zeros(points.shape[1:]), np.zeros(points.shape)
    ulps = np.zeros_like(values)
    for i, k in np.ndindex(values.shape):
        entry = rows[i]
        point = points[: entry.operands, i, k].tolist()
        values[i, k] = exact_value(entry.reference, point)
        ulps[i, k] = entry.slope_ulps(values[i, k], *point)
        for j in range(entry.operands):
            partials[j, i, k] = exact_partial(entry.reference, point, j)
    return rows, points, values, partials, ulps


def misses(label, rows, points, actual, expected, ulps):
    """A line for each result that is too far from the true one."""
    info = np.finfo(points.dtype)
    relative = np.array([[entry.relative] for entry in rows]) + ulps * float(info.eps) / 2
    absolute = np.array([[entry.absolute[info.bits == 64]] for entry in rows]) + float(info.tiny)
    is_close = np.abs(actual - expected) <= relative * np.abs(expected) + absolute
    return [
        f"{label} of {rows[i].expression} at {points[: rows[i].operands, i, k].tolist()}: "
        f"{actual[i, k]!r}, not {expected[i, k]!r}"
        for i, k in np.argwhere(~is_close)
    ]


def leaks(table, rows, dtype):
    """A line for each row where a zero change does not give zero at some special point."""
    special = np.array([0, -1, 1, np.inf, -np.inf, np.nan, np.finfo(dtype).max], dtype)
    points = np.random.default_rng(0).choice(special, (len(OPERANDS), len(rows), POINTS))
    points[:, :, : len(special)] = special
    table.move_to(points)
    return [
        f"{mode} of {rows[i].expression} is not zero for a zero change"
        for mode in ("jvp", "grad")
        for i in np.flatnonzero((table.partials(mode, 0.0) != 0).any(axis=(0, 2)))
    ]


# One test for each precision, so that each kernel is compiled and each reference computed once.
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_and_derivatives(launch, dtype):
    rows, points, values, partials, ulps = references(dtype)
    table = Table(launch, [entry.expression for entry in rows], points)
    wrong = misses("value", rows, points, table.values(), values, 2 * VALUE_ULPS)
    for mode in "jvp", "grad":
        actual = table.partials(mode, -0.5) * -2
        for name, got, expected in zip(OPERANDS, actual, partials, strict=True):
            wrong += misses(f"{mode} by {name}", rows, points, got, expected, ulps)
    wrong += leaks(table, rows, dtype)
    assert not wrong, "\n".join(wrong)
