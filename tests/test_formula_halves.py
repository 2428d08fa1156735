"""Formulas on float16 and bfloat16. The data are small integers, whose sums float32 holds exactly,
so each result must be the exact one, rounded once. On cuda the products go through cuBLAS."""

import numpy as np
import pytest

from tests.support import assert_close, assert_equal, integers
from tests.support.formulas import Formula, narrow, widen

pytestmark = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def small(shape, seed):
    return integers(shape, seed, 12) - 3.0


def assert_rounded_once(found, exact, dtype):
    expected = narrow(np.asarray(exact), dtype)
    assert found.dtype == expected.dtype
    assert_equal(widen(found), widen(expected))


@pytest.mark.parametrize(
    ("left", "right", "result", "lengths"),
    [
        ("ik", "kj", "ij", {"i": 24, "j": 16, "k": 701}),
        ("kni", "njk", "nji", {"n": 3, "i": 9, "j": 17, "k": 603}),
    ],
)
def test_matrix_products(quick_device, dtype, left, right, result, lengths):
    sides = (left, right, result)
    a, b, seed = (small(tuple(lengths[i] for i in side), n) for n, side in enumerate(sides))
    text = "c[{2}] := a[{0}] * b[{1}]".format(*map(",".join, sides))
    operands = {"a": narrow(a, dtype), "b": narrow(b, dtype)}
    outcome = Formula(quick_device, "parse", text).run(
        operands, {"c": narrow(seed, dtype)}, ["a", "b"]
    )
    for found, subscripts, *factors in (
        (outcome.results["c"], f"{left},{right}->{result}", a, b),
        (outcome.gradients["a"], f"{result},{right}->{left}", seed, b),
        (outcome.gradients["b"], f"{left},{result}->{right}", a, seed),
    ):
        assert_rounded_once(found, np.einsum(subscripts, *factors), dtype)


def test_a_chain_of_products_keeps_its_middle_wide(quick_device, dtype):
    a, b, c = small((16, 90), 0), small((90, 16), 1), np.sign(small((16, 16), 2) - 2.5)
    operands = {name: narrow(m, dtype) for name, m in {"a": a, "b": b, "c": c}.items()}
    found = Formula(quick_device, "parse", "y[i,l] := a[i,j] * b[j,k] * c[k,l]")(**operands)
    assert_rounded_once(found, a @ b @ c, dtype)


def test_a_scan_in_both_modes(quick_device, dtype):
    x, change = small(1500, 0), small(1500, 1)
    outcome = Formula(quick_device, "parse", "y[i] := x[i] scan i").run(
        {"x": narrow(x, dtype)},
        {"y": narrow(change, dtype)},
        ["x"],
        {"x": narrow(change[None], dtype)},
    )
    assert_rounded_once(outcome.results["y"], x.cumsum(), dtype)
    assert_rounded_once(outcome.gradients["x"], change[::-1].cumsum()[::-1], dtype)
    assert_rounded_once(outcome.tangents["y"][0], change.cumsum(), dtype)


def test_the_gradient_of_a_gather(quick_device, dtype):
    table, seed, at = small(3, 0), small(4000, 1), integers(4000, 2, 3)
    outcome = Formula(quick_device, "parse", "y[i] := t[at[i]]").run(
        {"t": narrow(table, dtype), "at": at}, {"y": narrow(seed, dtype)}, ["t"]
    )
    assert_rounded_once(outcome.results["y"], table[at], dtype)
    assert_rounded_once(outcome.gradients["t"], np.bincount(at, seed), dtype)


def test_the_other_narrow_type_makes_float32(quick_device, dtype):
    x, w = small(40, 0) / 8, small(40, 1)
    other = "bfloat16" if dtype == "float16" else "float16"
    found = Formula(quick_device, "map", "exp(x) * w")(x=narrow(x, dtype), w=narrow(w, other))
    assert found.dtype == np.float32
    assert_close(found, np.exp(x) * w)
