"""Reductions and scans: their order, ties, zeros and infinities, and the user's operators."""

import ctypes
import functools

import numpy as np
import pytest

from tests.fuzz.formulas import MONOIDS, prefixes
from tests.support import assert_close, assert_equal, uneven
from tests.support.formulas import Formula

AFFINE = MONOIDS[-1]
EXCLUSIVE, REVERSED = 1, 2


@pytest.fixture
def formula(quick_device):
    return functools.partial(Formula, quick_device, "parse")


def doubles(shape, seed=0, low=-1.0, high=1.0):
    return uneven(shape, seed, low, high, np.float64)


def gradient(made, x, seed=1.0):
    (name,) = made.run({"x": x}).results
    return made.run({"x": x}, {name: np.asarray(seed, x.dtype)}, ["x"]).gradients["x"]


@pytest.mark.parametrize("length", [5, 9000])
@pytest.mark.parametrize(("op", "sign"), [("max", 1), ("min", -1)])
def test_the_first_winner_takes_all(formula, length, op, sign):
    x, first = doubles(length), length // 2
    x[[first, first + 1, -1]] = 2
    made = formula(f"({op}) s := x[i]")
    assert_equal(gradient(made, sign * x), np.arange(length) == first)
    tangent = doubles((1, length), 1)
    assert made.run({"x": sign * x}, tangents={"x": tangent}).tangents["s"] == tangent[0, first]
    x[-2] = np.nan
    assert np.isnan(made(x=x))


def test_the_first_winner_is_first_in_the_order_of_the_indices(formula):
    x = np.zeros((40, 50)).T
    x[1, 0] = x[0, 30] = 1
    assert gradient(formula("(max) s := x[i,j]"), x)[0, 30] == 1


@pytest.mark.parametrize("zeros", [[], [3], [3, 700]])
def test_a_product_with_zeros(formula, zeros):
    x = doubles(999, 0, 0.9, 1.1)
    x[zeros] = 0
    expected = [np.delete(x, i).prod() for i in range(x.size)]
    made, tangent = formula("(*) p := x[i]"), doubles((1, 999), 1)
    assert_close(gradient(made, x), expected)
    assert_close(made.run({"x": x}, tangents={"x": tangent}).tangents["p"], tangent @ expected)


@pytest.mark.parametrize("level", [-3e4, 3e4])
def test_logsumexp_is_stable(formula, level):
    x = uneven(300) + np.float32(level)
    x[7] = -np.inf
    weights = np.exp(x.astype(np.float64) - level)
    made = formula("(logsumexp) s := x[i]")
    assert_close(made(x=x), level + np.log(weights.sum()))
    assert_close(gradient(made, x), weights / weights.sum())
    assert made(x=np.full(300, -np.inf, np.float32)) == -np.inf


def test_logsumexp_halves_a_tie_in_both_modes(formula):
    made, x = formula("(logsumexp) s := x[i]"), np.ones(2)
    assert_close(gradient(made, x), [0.5, 0.5])
    assert_close(made.run({"x": x}, tangents={"x": np.eye(2)}).tangents["s"], [0.5, 0.5])


@pytest.mark.parametrize(
    ("shape", "axis", "flags"),
    [
        ((1,), 0, EXCLUSIVE),
        ((3, 777), 1, REVERSED),
        ((41, 40), 0, EXCLUSIVE | REVERSED),
        ((2, 512), -1, 0),
    ],
)
def test_a_scan_keeps_the_order_of_tuples(quick_device, shape, axis, flags):
    def reference(a, b):
        way = slice(None, None, -1 if flags & REVERSED else 1)
        parts = prefixes(AFFINE, {}, [np.moveaxis(x, axis, -1)[..., way] for x in (a, b)])
        if flags & EXCLUSIVE:
            parts = [np.insert(p[..., :-1], 0, e, -1) for p, e in zip(parts, (1, 0), strict=True)]
        return tuple(np.moveaxis(part[..., way], -1, axis) for part in parts)

    made = Formula(quick_device, "scan", AFFINE.text, "a, b", axis, flags)
    operands = {"a": doubles(shape, 0, 0.7, 1), "b": doubles(shape, 1)}
    made.check(reference, operands, modes="reverse forward")


def test_a_seed_on_one_component_reaches_the_other_through_the_operator(quick_device):
    a, b, seed = doubles(3, 0, 0.5, 1), doubles(3, 1), np.array([0, 0, 1.0])
    made = Formula(quick_device, "scan", AFFINE.text, "a, b", 0, 0)
    _, last = made.run({"a": a, "b": b}).results
    gradients = made.run({"a": a, "b": b}, {last: seed}, ["a", "b"]).gradients
    assert_close(gradients["a"], [0, a[2] * b[0], a[1] * b[0] + b[1]])
    assert_close(gradients["b"], [a[1] * a[2], a[2], 1])


@pytest.mark.parametrize("axes", [None, [0, -1], []])
def test_a_reduction_over_any_axes(quick_device, axes):
    listed = None if axes is None else (ctypes.c_int * len(axes))(*axes)
    made = Formula(quick_device, "reduce", "*", "1 + x * w / 9", listed, len(axes or ()))
    operands = {"x": doubles((4, 3, 7)), "w": doubles((3, 1), 1)}
    made.check(lambda x, w: np.prod(1 + x * w / 9, axes if axes is None else tuple(axes)), operands)


def test_captured_parameters_get_gradients_of_both_orders(formula):
    made = formula("(p, q -> p + q + t[i]*p*q; 0) s[i] := x[i,j] |> sin(_)")
    operands = {"t": doubles(3, 1, 0.5, 1), "x": doubles((3, 70)) / 9}
    made.check(
        lambda t, x: np.sin(((1 + t[:, None] * x).prod(1) - 1) / t),
        operands,
        modes="reverse forward second",
    )


def test_an_operator_is_tested_with_the_numbers_that_it_is_given(formula):
    x = doubles(9, low=0)
    norm = formula("(a, b -> (a^p + b^p)^(1/p); 0) s := x[i]")(x=x, p=3.0)
    assert_close(norm, np.linalg.norm(x, 3))


def test_an_operator_on_flags_is_tested_with_flags(formula):
    x = np.array([[1.0, -2.0], [-3.0, -4.0]])
    assert_equal(formula("(a, b -> a || b; 0) y[i] := x[i,j] > 0")(x=x), [1, 0])
    assert_equal(formula("(a, b -> a && b; 1) y[i] := m[i,j]")(m=x < 0), [0, 1])


def test_a_tuple_of_a_float_and_an_index(formula):
    text = "((u, m), (v, n) -> (v > u ? v : u, v > u ? n : m); (-inf, 0)) best, at := x[i], i"
    x = doubles(500)
    results = formula(text).run({"x": x}).results
    assert (results["best"], results["at"], results["at"].dtype) == (x.max(), x.argmax(), np.int64)


def test_an_operator_with_local_names_never_meets_its_identity(formula):
    """Two identities would give exp(-inf + inf)."""
    op = "(m, s), (n, t) -> (k, s*exp(m - k) + t*exp(n - k)) where k = max(m, n); (-inf, 0)"
    made = formula(f"({op}) y := x[i], 1 |> _0 + log(_1)")
    made.check(lambda x: np.log(np.exp(x).sum()), {"x": doubles(37)})


FUNCTIONS = """
struct Affine { float scale, shift; };
__device__ Affine compose(const Affine &f, Affine g) {
    return {f.scale * g.scale, g.scale * f.shift + g.shift};
}

template <class T> __device__ T log_add(T a, T b) {
    if (a < b) { T t = a; a = b; b = t; }
    if (b < -1e30) return a;
    return a + log1p(exp(b - a));
}

__constant__ double signs[] = {1, -1};

__device__ double power(double x, int n) {
    double y = signs[n & 1];
    for (int i = 0; i < n; i++) y *= x;
    return y;
}
"""


@pytest.mark.parametrize(
    ("text", "dtype", "reference"),
    [
        ("(log_add; -inf) y[i] := x[i] scan i", np.float64, np.logaddexp.accumulate),
        ("y[i] := power(x[i], i % 5)", np.float64, lambda x: (-x) ** (np.arange(x.size) % 5)),
        (
            "(compose; (1, 0)) _, y := cos(x[i]), x[i]",
            np.float32,
            lambda x: prefixes(AFFINE, {}, [np.cos(x), x])[1][-1],
        ),
    ],
)
def test_device_functions(formula, tmp_path, text, dtype, reference):
    (tmp_path / "my functions.cu").write_text(FUNCTIONS)
    made = formula(text, file=tmp_path / "my functions.cu")
    made.check(lambda x: reference(x), {"x": uneven(40, dtype=dtype)}, modes="reverse forward")


def test_a_long_float_sum_stays_accurate(device):
    x = np.full(2**24, 0.1, np.float32)
    assert_close(Formula(device, "parse", "s := x[i]")(x=x), x.astype(np.float64).sum())
