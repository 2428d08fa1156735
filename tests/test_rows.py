"""Rows that are too long for registers, and loops in which threads stride over a range."""

import numpy as np
import pytest

from tests.support import kernel, uneven, zeros
from tests.support.gradients import check_gradient

PARAMETERS = "const float *x, float *y, int n"


@pytest.fixture(autouse=True)
def gpu_passes(monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")


def run(launch, body, reference, n, threads=4):
    """Checks two blocks with a row each, and returns what is said of the gradient of `x`."""
    source = kernel(PARAMETERS, f"x += blockIdx.x * n; y += blockIdx.x * n; {body}")
    case = launch(source, 2, threads, x=uneven((2, n)), y=zeros((2, n)), n=n)
    check_gradient(case, lambda x, **_: {"y": reference(x)}, ["x"])
    return " ".join(line for line in case.explain(["y"], ["x"]) if "gradient of `x`" in line)


def own_sums(x):
    """For each element, the sum over those of the same thread."""
    lanes = np.arange(x.shape[1]) % 4
    return x @ (lanes[:, None] == lanes)


def test_the_last_of_three_loops_stores_each_element_once(launch):
    body = """float a = 0, b = 0;
    for (int k = t; k < n; k += 4) a += x[k] / 8;
    for (int k = t; k < n; k += 4) if (x[k] > 0) b += sinf(x[k] - a);
    for (int k = t; k < n; k += 4) y[k] = x[k] * b;"""
    said = run(
        launch, body, lambda x: x * own_sums((x.real > 0) * np.sin(x - own_sums(x) / 8)), 139
    )
    assert "stores" in said
    assert "adds" not in said


@pytest.mark.parametrize(
    ("second", "reference"),
    [
        (
            "for (int k = t; k < n - 4; k += 4) y[k] = x[k] * a;",
            lambda x: x * (np.arange(140) < 136),
        ),
        ("for (int k = t; k < n; k += 4) y[k] = x[n - 1 - k] * a;", lambda x: x[:, ::-1]),
        (
            "float p = 0; for (int k = t; k < n; k += 4) y[k] = a * (p += x[k]);",
            lambda x: x.reshape(2, -1, 4).cumsum(1).reshape(2, -1),
        ),
    ],
    ids=["shorter", "mirrored", "carried"],
)
def test_loops_that_differ_keep_their_own_adds(launch, second, reference):
    body = f"float a = 0; for (int k = t; k < n; k += 4) a += x[k] * x[k]; {second}"
    assert "adds" in run(launch, body, lambda x: reference(x) * own_sums(x * x), 140)


@pytest.mark.parametrize(("kind", "n"), [("int", 3), ("unsigned", 22)])
def test_a_range_that_starts_at_the_row(launch, kind, n):
    body = f"""float a = 0; int row = blockIdx.x; x -= row * n; y -= row * n;
    for ({kind} k = row * n + t; k < (row + 1) * n; k += 4) a += x[k];
    for ({kind} k = row * n + t; k < (row + 1) * n; k += 4) y[k] = x[k] * a;"""
    assert "atomically" not in run(launch, body, lambda x: x * own_sums(x), n)


@pytest.mark.parametrize("n", [96, 75])
def test_a_causal_filter_on_even_and_ragged_rows(launch, n):
    body = """for (int k = t; k < n; k += 32) {
        float a = 0;
        for (int j = 0; j < 4; j++) if (k >= j) a += (j + 1) * x[k - j];
        y[k] = sinf(a);
    }"""

    def reference(x):
        padded = np.pad(x, ((0, 0), (3, 0)))
        return np.sin(sum((j + 1) * padded[:, 3 - j : 3 - j + n] for j in range(4)))

    run(launch, body, reference, n, threads=32)


@pytest.mark.parametrize(
    ("test", "holds"),
    [
        ("k * 3u + t < n", lambda k, t, n: k * 3 + t < n),
        ("k < 6 && t + k < n", lambda k, t, n: (k < 6) & (t + k < n)),
        ("n > t + k + 1 && k <= 5 && (a += 1, true)", lambda k, t, n: (k < 6) & (t + k + 1 < n)),
    ],
    ids=["scaled", "two tests", "two tests and an effect"],
)
def test_a_loop_is_counted_from_all_its_tests(launch, test, holds):
    body = f"""float a = 0; int k = 0;
    for (; {test}; k++) a += x[k] * x[t];
    y[t] = a + k * x[t];"""
    case = launch(kernel(PARAMETERS, body), 1, 4, x=uneven(12), y=zeros(4), n=0)

    def reference(x, n, **_):
        taken = holds(np.arange(12)[:, None], np.arange(4), n)
        return {"y": (x @ taken + taken.sum(0)) * x[:4] + taken.sum(0) * ("a += 1" in test)}

    for case.arguments["n"] in 0, 8, 30:
        check_gradient(case, reference, ["x"])


@pytest.mark.parametrize("test", ["k * 1664525u + seed > top", "k + seed > ~0u - (n < 0)"])
def test_a_second_test_may_wrap_around(launch, test):
    body = f"int made = 0; for (int k = 0; k < n && !({test}); k++) made++; y[0] = made;"
    source = kernel("int n, unsigned seed, unsigned top, float *y", body)
    seed = 4293000000 if "top" in test else 2**32 - 3
    assert launch(source, 1, 1, n=7, seed=seed, top=4294900000, y=zeros(1)).run()["y"][0] == 7
