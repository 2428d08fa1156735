"""Formulas on NumPy and CuPy arrays. The frameworks meet them among the samples."""

import threading

import numpy as np
import pytest

import kerngrad
from kerngrad._spaces import NumpySpace

from .operators import close, uniform


def test_a_map_broadcasts_views_and_numbers(array):
    x, y = uniform(4, 3).T[::-1], np.broadcast_to(uniform(1, seed=1), (4,))
    operator = kerngrad.map("x * y + s, y")
    assert operator.arguments == ("x", "y", "s")
    views = array(x[::-1].T.copy()).T[::-1], array(y)
    close(operator(*views, 2), (x * y + 2, y + 0 * x))

    _, pull = operator.vjp(*views, s=2)
    gradients = pull(views[0], array(np.ones((3, 4))))
    close((gradients["x"], gradients["y"]), (x * y, (x * x + 1).sum(0)))


@pytest.mark.parametrize(
    ("axis", "op", "reference"), [(None, "*", np.prod), ((0, -1), "max", np.max)]
)
def test_reductions(array, axis, op, reference):
    x = uniform(2, 3, 4)
    close(kerngrad.reduce(op, axis=axis)(array(x)), reference(x, axis))


@pytest.mark.parametrize("axis", [np.int64(0), np.int32(-2), np.array([0]), range(1)])
def test_an_axis_need_not_be_a_python_int(axis):
    x = uniform(2, 3)
    close(kerngrad.reduce("+", axis=axis, options={"checked": True})(x), x.sum(0))


@pytest.mark.parametrize("make", [kerngrad.reduce, kerngrad.scan])
@pytest.mark.parametrize("axis", [0.0, "i", 2**32])
def test_what_is_no_axis(make, axis):
    with pytest.raises(kerngrad.Error, match="is no axis"):
        make("+", axis=axis)


def test_a_reversed_exclusive_scan(array):
    operator = kerngrad.scan("+", "x * x", 0, exclusive=True, reverse=True)
    close(operator(array(np.arange(4.0))), np.array([14, 13, 9, 0]))


def test_a_target_is_copied_and_has_a_gradient(array):
    out, x = uniform(3), uniform(3, 2, seed=1)
    operator = kerngrad.formula("out[i] += x[i,j]^2")
    result, pull = operator.vjp(out=(given := array(out.copy())), x=array(x))
    close((result, given), (out + (x * x).sum(1), out))
    gradients = pull(given)
    close((gradients["out"], gradients["x"], given), (out, 2 * x * out[:, None], out))
    close(operator.jvp(out=given, x=array(x), tangents={"out": given})[1], out)


def test_derivatives_that_are_zero_or_empty(array):
    x, operator = array(uniform(3)), kerngrad.map("x * x, y * y")
    close(operator.jvp(x, x, tangents={"x": x})[1], (2 * uniform(3) ** 2, np.zeros(3)))
    total, pull = kerngrad.reduce("+").vjp(x[:0])
    assert total == 0 and pull(total)["x"].shape == (0,)


def test_functions_of_a_file(array, tmp_path):
    (file := tmp_path / "join.cu").write_text(
        "__device__ double join(double a, double b) { return a + b + a * b; }"
    )
    operator, x = kerngrad.reduce("join; 0", file=file), uniform(5)
    close(operator(array(x)), np.prod(1 + x) - 1)


def test_printed_source():
    assert "__global__" in kerngrad.map("cos(x) * s").source(uniform(5), 2)


def test_errors():
    with pytest.raises(kerngrad.Error, match=r"\^"):
        kerngrad.formula("out[i] := a[i] +")
    with pytest.raises(kerngrad.Error, match=r"(?s)3.*4"):
        kerngrad.formula("s := a[i] * b[i]")(uniform(3), uniform(4))
    with pytest.raises(kerngrad.Error, match="more than 8 axes"):
        kerngrad.map("x")(np.ones([1] * 9))


@pytest.mark.parametrize(
    ("x", "number", "expected"),
    [
        (np.int64([1]), 2**60 + 1, np.int64([2**60 + 1])),
        (np.uint64([1]), 2**64 - 1, np.uint64([2**64 - 1])),
        (np.uint64([2]), 2**62 + 1, np.uint64([2**63 + 2])),
        (np.uint8([200]), 2.0, np.float32([400])),
        (np.float32([2]), 2**60 + 1, np.float32([2**61])),
    ],
)
def test_a_number_keeps_its_type_beside_integers(array, x, number, expected):
    found = kerngrad.map("x * a")(array(x), number)
    assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


def test_a_pullback_may_be_collected_while_its_formula_runs(monkeypatch):
    """The garbage collector may start in the allocator, which runs under the formula's lock."""
    operator, x, block = kerngrad.map("x * x"), uniform(3), NumpySpace.block
    garbage, results = [operator.vjp(x)], []
    monkeypatch.setattr(NumpySpace, "block", lambda *given: garbage.clear() or block(*given))
    thread = threading.Thread(target=lambda: results.append(operator(x)), daemon=True)
    thread.start()
    thread.join(30)
    assert results and not garbage
    close(results[0], x * x)


def test_a_gradient_by_nothing_is_empty():
    x = uniform(3)
    assert kerngrad.map("x * x").vjp(x, wrt=[])[1](x) == {}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: kerngrad.reduce("+", 1), "`expression` is 1; give a string"),
        (lambda: kerngrad.scan(sum), "`op` is <built-in"),
        (lambda: kerngrad.formula("s := x[i]\0 + 1"), "null character"),
        (lambda: kerngrad.map("x", file=3), "give a path"),
        (lambda: kerngrad.map("x", options="checked"), "give a dict"),
        (lambda: kerngrad.map("x * a")(uniform(3), 10**400), "too large"),
        (lambda: kerngrad.map("x").vjp(uniform(3), wrt=0), "list of names"),
    ],
)
def test_arguments_of_the_wrong_type(make, words):
    with pytest.raises(kerngrad.Error, match=words):
        make()
