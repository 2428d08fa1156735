"""The formula language: ranges, subscripts, assignments and types, against NumPy."""

import functools

import numpy as np
import pytest

from tests.fuzz.formulas import check_seed
from tests.support import assert_close, assert_equal, integers, uneven
from tests.support.formulas import Formula


@pytest.fixture
def formula(quick_device):
    return functools.partial(Formula, quick_device, "parse")


def doubles(shape, seed=0):
    return uneven(shape, seed, dtype=np.float64)


X, W = doubles(12), doubles(3, 1)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_formula(device, quick_device, seed):
    check_seed(quick_device if seed % 4 else device, seed)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y[i] := x[i+1] - x[i]", np.diff(X)),
        ("y[i] := x[i-1] + x[i+1]", X[:-2] + X[2:]),
        ("y[i] := x[i+2]", X[2:]),
        ("y[i] := x[11-3*i]", X[::-3]),
        ("y[i] := x[i+20]", X[:0]),
        ("y[i] := x[i] for i in 3:size(x, 0)//2", X[3:6]),
        ("y[i] := x[mod(i)] for i in -2:3", X[[10, 11, 0, 1, 2]]),
        ("y[i] := x[pad(i-2, 2, 1)]", np.pad(X, (2, 1))),
        ("y[i,i] := x[i]", np.diag(X)),
        ("y[i,0] := x[i] * x[0]", X[:, None] * X[0]),
        ("y[i,j] := x[4*i+j] for j in 0:4", X.reshape(3, 4)),
        ("y[i] := x[i//2] for i in 0:24", X.repeat(2)),
        (
            "y[i] := i < 4 || x[i] > 0.5 ? i : -x[i]",
            np.where((np.r_[:12] < 4) | (X > 0.5), np.r_[:12], -X),
        ),
        ("y[i] := d*d where j = i + 1, d = x[j] - x[i]", np.diff(X) ** 2),
        ("s := -x[i]^2 + 2^-1", (0.5 - X**2).sum()),
        ("s := x[i] > 0", (X > 0).sum()),
        (
            "y[i] := x[i] % -0.3 + x[i] // 0.3 + clamp(x[i], 0, pi/8)",
            X % -0.3 + X // 0.3 + X.clip(0, np.pi / 8),
        ),
    ],
)
def test_what_a_formula_means(formula, text, expected):
    result = formula(text)(x=X)
    assert (result.shape, result.dtype) == (np.shape(expected), np.float64)
    assert_close(result, expected)


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("y[i] := x[i+k] * w[k]", lambda x, w: np.correlate(x, w)),
        ("y[i] := x[pad(i+k-1, 1)] * w[k]", lambda x, w: np.correlate(x, w, "same")),
        ("y[i] := x[pad(i+k, 1)] * w[k]", lambda x, w: np.correlate(x, w, "same")),
        ("y[i] := x[pad(2*i+k, 2, 0)] * w[k]", lambda x, w: np.correlate(x, w, "full")[:12:2]),
        ("y[i] := x[pad(2*i+k-1, 1)] * w[k]", lambda x, w: np.correlate(x, w, "same")[::2]),
        ("y[i+k] := x[i] * w[k]", lambda x, w: np.convolve(x, w)),
        ("y[i] := x[i+k] * w[k] * x[i]", lambda x, w: np.correlate(x, w) * x[:-2]),
        (
            "y[i] := x[mod(i-k)]^2 * w[k] * x[i]",
            lambda x, w: x * sum(np.roll(x, k) ** 2 * w[k] for k in range(3)),
        ),
    ],
)
def test_convolutions(formula, text, reference):
    formula(text).check(reference, {"x": X, "w": W})


@pytest.mark.parametrize(
    "right", ["0 * i + x[j,i]", "0 * w[i] + t where t = x[j,i]", "t + 0 * w[i] where t = x[j,i]"]
)
def test_reduced_indices_run_in_the_order_of_the_text(formula, right):
    x = np.array([[0.0, 1.0], [1.0, 0.0]])
    operands = {"x": x, "w": np.ones(2)} if "w[" in right else {"x": x}
    outcome = formula(f"(max) s := {right}").run(operands, {"s": np.ones(())}, ["x"])
    assert_equal(outcome.gradients["x"], [[0, 0], [1, 0]])


def test_a_number_in_a_subscript_is_no_index(formula):
    shifted = formula("y[i] := x[$step*i + $first]")
    assert_equal(shifted(x=X, step=2, first=3), X[3::2])
    assert_equal(shifted(x=X, step=5, first=0), X[::5])


def test_a_number_may_change_between_calls(formula):
    scaled = formula("y[i] := i < n ? a * x[i] : 0")
    for a, n in [(2.0, 5.0), (3.0, 7.0), (0.25, 2.5)]:
        assert_equal(scaled(x=X, a=a, n=n), np.where(np.r_[:12] < n, a * X, 0))


def test_assignment_leaves_the_rest_and_cuts_the_gradient_of_what_it_replaces(formula):
    def reference(y, x):
        return np.concatenate([y[:1], x[:-2] * x[2:], y[-1:]])

    formula("y[i] = x[i-1] * x[i+1]").check(reference, {"y": doubles(12, 3), "x": X})


@pytest.mark.parametrize("sign", ["=", "+="])
def test_the_right_side_sees_the_target_as_it_was(formula, sign):
    made = formula(f"x[i] {sign} x[mod(i+1)] * x[i]")
    made.check(
        lambda x: np.roll(x, -1) * x + x * (sign == "+="),
        {"x": doubles(700)},
        modes="reverse forward",
    )


@pytest.mark.parametrize("sign", ["=", "+="])
def test_values_that_land_together_are_summed(formula, sign):
    def reference(h, at, x):
        hit = np.bincount(at, minlength=9) > 0
        return np.bincount(at, x**2, 9) + h * (~hit | (sign == "+="))

    operands = {"h": doubles(9, 2), "at": integers(600, 1, 7), "x": doubles(600)}
    formula(f"h[at[i]] {sign} x[i]^2").check(reference, operands)


@pytest.mark.parametrize(
    ("text", "reference", "is_copied"),
    [
        ("u[1,i] = u[0,mod(i+1)]^2", lambda u: [u[0], np.roll(u[0], -1) ** 2], False),
        ("u[t,i] = u[t,i]^2 * k for k in 0:40", lambda u: u**2 * 780, False),
        ("u[1,i] = u[1,mod(i+1)]^2", lambda u: [u[0], np.roll(u[1], -1) ** 2], True),
        ("u[t,i] = u[t,i] scan i exclusive", lambda u: u.cumsum(1) - u, True),
    ],
)
def test_a_target_is_copied_only_where_it_must_be(formula, text, reference, is_copied):
    made, u = formula(text), doubles((2, 900))
    made.check(lambda u: np.array(reference(u)), {"u": u}, modes="reverse forward")
    assert (made.run({"u": u}).peak_bytes >= u.nbytes) == is_copied


def test_an_operand_that_enters_linearly_is_not_needed_again(formula):
    made = formula("x[i] = x[mod(i+1)] / 3 - 2 * x[i] + -x[i] * -0.5")
    made.check(lambda x: np.roll(x, -1) / 3 - 1.5 * x, {"x": X})


def test_every_kernel_takes_the_same_side_of_a_condition(formula):
    """Each difference is zero if its product is rounded, and either sign if it is fused."""
    x, w = uneven(500), uneven(500, 1)
    made = formula("y[i] := x[i] * w[i] - c[i] > 0 ? x[i] * w[i] : 0")
    outcome = made.run({"x": x, "w": w, "c": x * w}, {"y": np.ones_like(x)}, ["x"])
    assert_equal(outcome.gradients["x"], np.where(outcome.results["y"] != 0, w, 0))


def test_narrow_sums_are_rounded_once(formula):
    at, ones = np.zeros(5000, np.int32), np.ones(5000, np.float16)
    assert formula("h[at[i]] += x[i]")(h=np.zeros(1, np.float16), at=at, x=ones)[0] == 5000
    assert formula("s := x[i]")(x=ones) == 5000
    gathered = formula("y[i] := t[at[i]]").run({"t": ones[:2], "at": at}, {"y": ones}, ["t"])
    assert_equal(gathered.gradients["t"], [5000, 0])


def test_one_array_under_two_names_has_one_gradient(formula):
    outcome = formula("s := a[i] * b[i]").run({"a": X, "b": X}, {"s": np.array(1.0)}, ["a"])
    assert_close(outcome.gradients["a"], 2 * X)


def test_a_side_not_taken_and_a_zero_seed_contribute_nothing(formula):
    x = np.array([4.0, 0.0, -1.0, 0.0])
    guarded = formula("y[i] := x[i] > 0 ? sqrt(x[i]) : 0").run({"x": x}, {"y": np.ones(4)}, ["x"])
    assert_equal(guarded.gradients["x"], [0.25, 0, 0, 0])
    unseeded = formula("y[i] := sqrt(x[i])").run({"x": x}, {"y": np.r_[1.0, 0, 0, 0]}, ["x"])
    assert_equal(unseeded.gradients["x"], [0.25, 0, 0, 0])


def test_a_condition_guards_a_gather(formula):
    at = np.array([2, -1, 0, 99], np.int32)
    guarded = formula("y[i] := at[i] >= 0 && at[i] < 12 ? t[at[i]]^2 : 0")
    guarded.check(lambda at, t: np.array([t[2] ** 2, 0, t[0] ** 2, 0]), {"at": at, "t": X})


@pytest.mark.parametrize(
    ("text", "dtype", "result", "expected"),
    [
        ("y[i] := k[i] // -3 + k[i] % 3", np.int32, np.int32, lambda k: k // -3 + k % 3),
        ("s := k[i] * 100", np.int8, np.int64, lambda k: 100 * k.sum()),
        ("y[i] := k[i] / 2", np.int64, np.float32, lambda k: k / 2),
        ("(max) s := abs(k[i])", np.int16, np.int16, lambda k: abs(k).max()),
        ("(max) s := k[i]", np.uint64, np.uint64, lambda k: k.max()),
        ("y[i] := !k[i]", np.bool_, np.bool_, lambda k: ~k),
    ],
)
def test_integers(formula, text, dtype, result, expected):
    k = np.arange(-7, 40).astype(dtype)
    found = formula(text)(k=k)
    assert found.dtype == result
    assert_equal(found, expected(k))


@pytest.mark.parametrize("n", [3, 2**52 + 1, 2**62, -(2**63)])
def test_a_whole_number_keeps_integers_exact(formula, n):
    k = np.array([2**40 + 1])
    assert formula("y[i] := k[i] + n")(k=k, n=n).tolist() == [2**40 + 1 + n]


@pytest.mark.parametrize(
    ("literal", "dtype"),
    [
        ("9007199254740993", np.int64),
        ("0x7FFFFFFFFFFFFFF1", np.int64),
        ("0x9E3779B97F4A7C15", "u8"),
    ],
)
def test_an_integer_literal_has_64_bits(formula, literal, dtype):
    k = np.array([1, 3], dtype)
    found = formula(f"y[i] := k[i] * {literal}")(k=k)
    assert found.dtype == dtype
    assert_equal(found, k * np.array(int(literal, 0), dtype))


def test_powers_of_whole_numbers_stay_integers(formula):
    k = np.array([12345, -7])
    found = formula("y[i] := (k[i] * 1103515245 + n^2) % 2^31")(k=k, n=3)
    assert found.dtype == np.int64
    assert_equal(found, (k * 1103515245 + 9) % 2**31)
    assert_close(formula("y[i] := k[i] / 1000^7")(k=k), k / 1e21)


def test_a_count_of_floats_is_exact_in_an_integer_target(formula):
    found = formula("c[j] += x[i,j] > 0")(c=np.array([2**30 + 1]), x=np.float32([[1], [2], [-1]]))
    assert found.tolist() == [2**30 + 3]


def test_a_uint64_meets_negative_numbers_and_large_floats(formula):
    u, k = np.uint64([1, 2**64 - 1, 2**63]), np.int64([-1, -1, 5])
    assert_equal(formula("y[i] := (k[i] < u[i]) + (u[i] != k[i]) + (u[i] >= -2)")(u=u, k=k), 3)
    assert formula("u[i] = x[i]")(u=u, x=np.full(3, 1.5e19))[0] == 15 * 10**18


def test_unsigned_arrays_of_two_widths_keep_the_top_bit(formula):
    found = formula("y[i] := k[i] * m[i]")(k=np.uint64([2**63 + 1]), m=np.uint8([1]))
    assert found.tolist() == [2**63 + 1]


@pytest.mark.parametrize(
    "condition", ["a * a * a * a > 5", "a^4", "65536^4 > i", "9007199254740993 * 2048 > i"]
)
def test_a_whole_float_does_not_wrap_round_in_a_condition(formula, condition):
    assert_equal(formula(f"y[i] := ({condition}) ? x[i] : 0 * a")(x=X, a=2**16), X)


def test_a_whole_float_is_compared_exactly_with_an_integer(formula):
    k, x = np.array([2**40, 2**40 + 1]), np.float32([5, 7])
    assert formula("s := k[i] == a + 1 ? x[i] : 0")(k=k, x=x, a=2**40) == 7


def test_floats_of_several_types(formula):
    narrow, wide = uneven(40, dtype=np.float16), uneven(40, 1)
    operands = {"x": narrow, "w": wide, "a": np.array(0.5)}
    outcome = formula("s := a * x[i] * w[i]").check(lambda x, w, a: a * x @ w, operands)
    assert outcome.results["s"].dtype == np.float32
    assert [g.dtype for g in outcome.gradients.values()] == [np.float16, np.float32, np.float64]


def test_a_map_broadcasts_strided_views(quick_device):
    operands = {
        "x": doubles((5, 1, 6))[:, :, ::-2],
        "y": doubles((3, 4), 1).T,
        "a": np.array(0.3),
        "b": 2.0,
    }
    made = Formula(quick_device, "map", "a * cos(x) * y + b, x - y")
    made.check(lambda x, y, a, b: (a * np.cos(x) * y + b, x - y), operands, modes="reverse forward")


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
@pytest.mark.parametrize(("op", "identity"), [("+", 0), ("*", 1), ("max", -np.inf)])
def test_empty_arrays(formula, shape, op, identity):
    operands, seed = {"x": np.zeros(shape), "w": np.ones(shape[0])}, np.ones(shape[0])
    outcome = formula(f"({op}) y[i] := x[i,j] * w[i]").run(operands, {"y": seed}, ["x", "w"])
    assert_equal(outcome.results["y"], np.full(shape[0], identity))
    assert outcome.gradients["x"].shape == shape
    assert_equal(outcome.gradients["w"], np.zeros(shape[0]))


def test_more_than_two_billion_elements(device):
    """On cpu only a sample of them is read, to save time."""
    x = np.zeros(2**31 + 1000, np.int8)
    x[[5, 2**31 + 5]] = 3, 4
    assert Formula(device, "parse", "s := x[65536*i + 5]")(x=x) == 7
    if device.kind != "cpu":
        assert Formula(device, "parse", "s := x[i] * i")(x=x.view(np.uint8)) == 15 + 4 * (2**31 + 5)
        doubled = Formula(device, "parse", "y[i] := 2 * x[i]")(x=x)
        assert (doubled[2**31 + 5], np.count_nonzero(doubled)) == (8, 2)
        sums = Formula(device, "parse", "(max) y[i] := x[i] scan i")(x=x)
        assert list(sums[[4, 5, 2**31 + 4, -1]]) == [0, 3, 3, 4]


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("c[i,j] := a[i,k] * b[k,j]", [(70, 65), (65, 66)]),
        ("c[n,j,i] := a[k,n,i] * b[n,j,k]", [(33, 8, 34), (8, 35, 33)]),
        ("c[i] := a[i,k] * b[k,j] * d[j]", [(70, 65), (65, 66), (66,)]),
        ("c[i,j] := a[i,k,m] * b[m,j,k] * d[i,j]", [(30, 9, 31), (31, 32, 9), (30, 32)]),
    ],
)
def test_contractions(formula, text, shapes):
    names = "abd"[: len(shapes)]
    parts = [
        part.split("[")[1].split("]")[0].replace(",", "")
        for part in text.replace(":=", "*").split("*")
    ]
    spec = f"{','.join(parts[1:])}->{parts[0]}"
    operands = {
        name: doubles(shape, i) for i, (name, shape) in enumerate(zip(names, shapes, strict=True))
    }

    def reference(scale, **arrays):
        return scale * np.einsum(spec, *arrays.values(), optimize=True)

    formula(f"{text} * scale").check(reference, {**operands, "scale": 1.5})


def test_a_chain_of_products_is_taken_in_a_good_order(formula):
    """All at once, it would take 10^13 products."""
    n = 400
    arrays = {name: doubles((n, n), i) / n**0.5 for i, name in enumerate("abcd")}
    result = formula("y[i] := a[i,j] * b[j,k] * c[k,l] * d[l,m] * x[m]")(**arrays, x=doubles(n))
    assert_close(result, np.linalg.multi_dot([*arrays.values(), doubles(n)]))


def test_a_zero_seed_wins_in_a_matrix_product(formula):
    a, b, seed = doubles((70, 65)), doubles((65, 66), 1), doubles((70, 66), 2)
    seed[:, 5] = 0
    expected = seed @ b.T
    b[3, 5] = np.inf
    outcome = formula("c[i,j] := a[i,k] * b[k,j]").run({"a": a, "b": b}, {"c": seed}, ["a"])
    assert_close(outcome.gradients["a"], expected)


@pytest.mark.parametrize("op", ["+", "min", "*"])
def test_the_unreduced_array_is_never_stored(device, op):
    """A GPU has room for more partial sums, and time for a larger test."""
    count = 2048 if device.kind == "cpu" else 32768
    x, y = uneven(count), uneven(count, 1)
    made = Formula(device, "parse", f"({op}) out[i] := 1 + (x[i] - y[j])^2 / {count}")
    outcome = made.run({"x": x, "y": y}, {"out": x}, ["x", "y"])
    assert outcome.peak_bytes < x.size * y.nbytes / 32
