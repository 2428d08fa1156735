"""An output that a thread also uses as a variable is stored once, unless others can see it."""

import numpy as np
import pytest

from tests.support import kernel, uneven
from tests.support.gradients import check_gradient

PARAMETERS = "const float *x, float *y, int n"
INDICES = np.arange(12)


def mixed(x, y):
    y = y + 0 * x
    for k in range(3):
        y = np.where(x[k].real > 0, y * x[k], y)
    return y[0]


@pytest.mark.parametrize(
    ("body", "reference", "copies"),
    [
        (
            "y[i] = 1; for (int k = 0; k < n; k++) y[i] += x[k * 12 + i]; y[i] *= y[i];",
            lambda x, y: (1 + x.sum(0)) ** 2,
            0,
        ),
        (
            "for (int k = 0; k < n; k++) if (x[k * 12 + i] > 0) y[i] *= x[k * 12 + i];",
            mixed,
            1,
        ),
        (
            "if (x[i] > 0) y[i] = x[12 + i]; if (i % 3) y[i] = sinf(y[i]);",
            lambda x, y: (lambda z: np.where(INDICES % 3, np.sin(z), z))(
                np.where(x[0].real > 0, x[1], y)
            ),
            1,
        ),
        (
            "for (int k = i % 8; k < 12; k += 8) if (i < 8) { y[k] = x[k]; y[k] *= y[k]; }",
            lambda x, y: x[0] ** 2,
            None,
        ),
    ],
    ids=["sum", "product in place", "sometimes", "strided"],
)
def test_an_element_that_is_one_threads_own(launch, body, reference, copies):
    source = kernel(PARAMETERS, f"if (i >= 12) return; {body}")
    case = launch(source, 2, 8, x=uneven((3, 12), seed=1), y=uneven(12, seed=2), n=3)
    case.check(lambda x, y, **_: {"y": reference(x, y)})
    if copies is not None:
        assert sum(": copies " in line for line in case.explain(["y"], ["x"])) == copies


def test_a_load_that_would_be_out_of_bounds_is_not_made_early(launch):
    body = "for (int k = 0; k < n; k++) if (x[i] > -2 && i < 12) y[i] = sinf(y[i]) + x[i];"
    case = launch(kernel(PARAMETERS, body), 2, 8, x=uneven(16), y=uneven(12, seed=2), n=2)
    case.check(lambda x, y, **_: {"y": np.sin(np.sin(y) + x[:12]) + x[:12]})


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        (
            "y[t] = x[t]; __syncthreads(); float a = y[7 - t]; __syncthreads(); y[t] *= a;",
            lambda x: np.r_[x[:8] * x[7::-1], np.zeros(8)],
        ),
        (
            "y[2 * t] = x[t]; y[2 * t + n] = 2 * x[t]; y[2 * t] *= x[t];",
            lambda x: np.c_[2 * x[:8] ** 2, np.zeros(8)].ravel(),
        ),
    ],
    ids=["read by a neighbour", "two names for one element"],
)
def test_an_element_that_is_not_stays_in_memory(launch, body, reference):
    case = launch(kernel(PARAMETERS, body), 1, 8, x=uneven(16), y=0 * uneven(16), n=0)
    case.check(lambda x, **_: {"y": reference(x)}, ["x"])


@pytest.mark.parametrize(
    ("body", "reference", "copies_seed"),
    [
        (
            "for (int k = t; k < n / 2; k += 4) {"
            "float a = y[k], b = y[n / 2 + k]; y[k] = a * b; y[n / 2 + k] = a - b; }",
            lambda y: np.r_[y[:6] * y[6:], y[:6] - y[6:]],
            False,
        ),
        (
            "for (int k = t; k < n; k += 4) y[k] = k % 5 ? sinf(y[k]) : x[k] * y[t < 9 ? k : 0];",
            lambda y: np.where(INDICES % 5, np.sin(y), 2 * y),
            None,
        ),
        (
            "for (int k = t; k < n - 1; k += 4) y[k] = sinf(y[k]);",
            lambda y: np.r_[np.sin(y[:11]), y[11]],
            True,
        ),
        (
            "for (int k = t; k < n; k += 4) y[k] = y[k] * (k >= 4 ? y[k - 4] : 1);",
            lambda y: y.reshape(3, 4).cumprod(0).ravel(),
            None,
        ),
    ],
    ids=["rotation", "two reads", "one element left", "reads what it stored"],
)
def test_the_seed_of_an_update_in_place_is_copied_only_if_needed(
    launch, body, reference, copies_seed
):
    case = launch(kernel(PARAMETERS, body), 1, 4, x=np.full(12, 2, np.float32), y=uneven(12), n=12)
    lines = check_gradient(case, lambda y, **_: {"y": reference(y)}, ["y"])
    assert copies_seed in (None, any("copies the seed" in line for line in lines))


def test_a_pivot_row_that_is_stored_again_unchanged_keeps_its_gradient(launch):
    body = "y[i] -= (blockIdx.x == n ? 0 : x[blockIdx.x]) * y[n * 8 + t];"
    case = launch(kernel(PARAMETERS, body), 4, 8, x=uneven(4, seed=2), y=uneven((4, 8)), n=3)
    factors = np.where(np.arange(4) == 3, 0, case.arguments["x"])
    check_gradient(case, lambda y, **_: {"y": y - np.outer(factors, y[3])}, ["y"])
