"""A running product is divided back instead of saved, and any trip where that is unsafe saves."""

import numpy as np
import pytest

from tests.support import assert_close, kernel, uneven

GRID, BLOCK, N = 2, 32, 64
PARAMETERS = "const float *f, const float *w, int n, float *y"
OFF = {"disable": "invert-products"}

PLAIN = """float product = 1, sum = 0;
    for (int k = 0; k < n; k++) {
        sum += w[k * 64 + i] * product;
        product *= f[k * 64 + i];
    }
    y[i] = sum + product;"""

# Each stops once the product is below 1e-3, and leaves out trips with a weight below -0.5.
STOPPING = {
    "at a flag": """float product = 1, sum = 0;
        bool done = false;
        for (int k = 0; k < n && !done; k++) {
            if (w[k * 64 + i] < -0.5f) continue;
            sum += w[k * 64 + i] * product;
            product *= f[k * 64 + i];
            done = product < 1e-3f;
        }
        y[i] = sum + product;""",
    "at a break": """float product = 1, sum = 0;
        for (int k = 0; k < n; k++) {
            if (w[k * 64 + i] >= -0.5f) {
                sum += w[k * 64 + i] * product;
                product *= f[k * 64 + i];
                if (product < 1e-3f) break;
            }
        }
        y[i] = sum + product;""",
    "at the loop's test": """float product = 1, sum = 0;
        for (int k = 0; product >= 1e-3f && k < n; k++) {
            if (w[k * 64 + i] < -0.5f) continue;
            sum += w[k * 64 + i] * product;
            product *= f[k * 64 + i];
        }
        y[i] = sum + product;""",
    "before the update": """float product = 1, sum = 0;
        bool done = false;
        for (int k = 0; !done && k < n; k++) {
            if (w[k * 64 + i] < -0.5f) continue;
            float next = product * f[k * 64 + i];
            if (product < 1e-3f) { done = true; continue; }
            sum += w[k * 64 + i] * product;
            product = next;
        }
        y[i] = sum + product;""",
}


def factors(n, low, high):
    return np.random.default_rng(1).uniform(low, high, (n, N)).astype(np.float32)


def gradients(launch, body, f, w=None, **options):
    w = uneven(f.shape, seed=2) if w is None else w
    arguments = {"f": f, "w": w, "n": len(f), "y": np.zeros(N, np.float32)}
    case = launch(kernel(PARAMETERS, body), GRID, BLOCK, **arguments, launch_options=options)
    return case.grad({"y": 1.0}, ["f", "w"])


def expected(f, w, taken=True):
    """The gradients by `f` and `w` in float64, where only the trips in `taken` do anything."""
    f, w = np.where(taken, f, 1).astype(np.float64), np.where(taken, w, 0)
    before = np.cumprod(np.vstack([np.ones(N), f[:-1]]), axis=0)
    later, adjoint = np.empty_like(f), np.ones(N)
    for k in reversed(range(len(f))):
        later[k], adjoint = adjoint, adjoint * f[k] + w[k]
    return before * later * taken, before * taken


def test_a_long_product_stays_accurate_on_little_tape(launch):
    f, w = factors(5000, 0.99, 1.01), uneven((5000, N), seed=2)
    on, off = gradients(launch, PLAIN, f), gradients(launch, PLAIN, f, **OFF)
    assert on.workspace_bytes < off.workspace_bytes / 20
    # The gradient by a weight is the product itself.
    np.testing.assert_allclose(on.gradients["w"], off.gradients["w"], rtol=2e-6)
    assert_close(on.gradients["f"], expected(f, w)[0])


@pytest.mark.parametrize("name", STOPPING)
def test_a_product_that_ends_its_loop_is_not_saved(launch, name):
    f, w = factors(900, 0.97, 1), uneven((900, N), seed=2)
    f[:, 0], f[:, 1], f[5, 2] = 1, 1e-4, 0
    counts = w >= -0.5
    before = np.cumprod(np.vstack([np.ones(N, np.float32), np.where(counts, f, 1)[:-1]]), axis=0)
    by_f, by_w = expected(f, w, counts & (before >= np.float32(1e-3)))
    on, off = (gradients(launch, STOPPING[name], f, **options) for options in ({}, OFF))
    assert on.workspace_bytes < off.workspace_bytes / 5
    assert_close(on.gradients["f"], by_f)
    assert_close(on.gradients["w"], by_w)


def test_two_products_of_doubles_and_a_test_of_the_value_to_come(launch):
    body = """double first = 1, second = w[i], sum = 0;
        for (int k = 0; k < n; k++) {
            double next = first * f[k * 64 + i];
            if (next < 1e-3) break;
            sum += w[k * 64 + i] * first * second;
            first = next;
            if (k % 3) second *= 2 - f[k * 64 + i];
        }
        y[i] = sum + first;"""
    f = factors(900, 0.97, 1)
    on, off = gradients(launch, body, f), gradients(launch, body, f, **OFF)
    assert on.workspace_bytes < off.workspace_bytes / 5
    for name in "f", "w":
        np.testing.assert_allclose(on.gradients[name], off.gradients[name], rtol=2e-7)


def extreme_factors():
    f = factors(150, 0.5, 1.5) * np.where(np.arange(N) % 2, -1, 1).astype(np.float32)
    runs = [[0], [0, 0], [1e-30, 1e-12, 1e30], [1e-44, 1e38], [1e-20] * 3, [1e30, 1e6, 1e-36]]
    runs += [[3e38, 3e38], [np.inf], [np.nan], [np.inf, 0], [1e-37, 1e37], [1, 1, 1]]
    for thread in range(len(runs) * 3):
        run = runs[thread // 3]
        start = [0, 20, len(f) - len(run)][thread % 3]
        f[start : start + len(run), thread] = run
    return f


def test_zero_tiny_and_huge_factors_fall_back_on_the_tape(launch):
    f = extreme_factors()
    w = np.abs(uneven(f.shape, seed=2))
    on, off = gradients(launch, PLAIN, f, w), gradients(launch, PLAIN, f, w, **OFF)
    for name in "f", "w":
        np.testing.assert_allclose(on.gradients[name], off.gradients[name], rtol=2e-6, atol=1e-44)
    with np.errstate(all="ignore"):
        products = np.cumprod(np.vstack([np.ones(N, np.float32), f[:-1]]), axis=0)
    np.testing.assert_allclose(on.gradients["w"], products, rtol=2e-6)


@pytest.mark.parametrize(
    "use",
    [
        "sum += product > 1 ? weight : weight * weight;",
        "sum += weight * fmaxf(product, 1);",
        "sum += w[(int)(product * 8) % 64] * product;",
        "sum += weight * (product - 1);",
        "product *= 1 + 0.001f * product * weight;",
    ],
    ids=["branch", "tie", "index", "difference", "own factor"],
)
def test_a_product_that_decides_or_cancels_is_saved(launch, use):
    body = f"""float product = 1, sum = 0;
        for (int k = 0; k < n; k++) {{
            float weight = w[k * 64 + i];
            {use}
            product *= f[k * 64 + i];
        }}
        y[i] = sum + product;"""
    f = factors(300, 0.99, 1.01)
    on, off = gradients(launch, body, f), gradients(launch, body, f, **OFF)
    assert on.workspace_bytes == off.workspace_bytes
    np.testing.assert_array_equal(on.gradients["f"], off.gradients["f"])


def test_a_product_that_saves_on_every_trip_takes_checkpoints(launch):
    f, budget = factors(3000, 0.99, 1.01), 32 << 10
    f[10, ::2] = 0
    lean, plain = gradients(launch, PLAIN, f, workspace=budget), gradients(launch, PLAIN, f)
    assert lean.workspace_bytes <= budget < plain.workspace_bytes
    np.testing.assert_array_equal(lean.gradients["f"], plain.gradients["f"])
