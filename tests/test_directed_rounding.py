"""Directed rounding in double, against exact fractions."""

import math
import sys
from fractions import Fraction

import numpy as np

from tests.support import assert_close, assert_equal, kernel, uneven

EXACT = {
    "__dadd_%s(a, b)": lambda a, b: a + b,
    "__dsub_%s(a, b)": lambda a, b: a - b,
    "__dmul_%s(a, b)": lambda a, b: a * b,
    "__ddiv_%s(a, b)": lambda a, b: a / b,
    "__dsqrt_%s(fabs(a))": lambda a, b: Fraction(math.isqrt(int(abs(a) * 4**700)), 2**700),
}


def rounded(exact, mode):
    largest = Fraction(sys.float_info.max)
    close = float(min(max(exact, -largest), largest))
    is_up = mode == "ru" or (mode == "rz" and exact < 0)
    if close < exact if is_up else close > exact:
        return math.nextafter(close, math.inf if is_up else -math.inf)
    return close


def test_doubles_round_in_each_direction_also_at_the_ends_of_their_range(launch):
    pairs = [(text, mode) for text in EXACT for mode in ("rz", "ru", "rd")]
    body = "double a = x[t], b = x[t + 32];\n" + "".join(
        f"y[{n} * 32 + t] = {text % mode};\n" for n, (text, mode) in enumerate(pairs)
    )
    x = uneven((2, 32), seed=1, dtype=np.float64)
    x[:, :6] = [
        [1.5e308, -1.7e308, 3e-320, 1e-200, 4, -1e-300],
        [1e308, 1e308, 0.3, -1e-200, 2, 1e20],
    ]
    case = launch(kernel("const double *x, double *y", body), 1, 32, x=x, y=np.zeros((15, 32)))
    for row, (text, mode) in zip(case.run()["y"], pairs, strict=True):
        expected = [rounded(EXACT[text](Fraction(a), Fraction(b)), mode) for a, b in x.T]
        assert_equal(row, expected, text % mode)
    slopes = case.jvp({"x": np.outer([1, 0], np.ones(32))}).tangents["y"][::3, 6:]
    a, b = x[:, 6:]
    assert_close(slopes, [a / a, a / a, b, 1 / b, np.sign(a) / 2 / np.sqrt(abs(a))])
