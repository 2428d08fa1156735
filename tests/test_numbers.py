"""Derivatives at zeros, infinities, ties and the edges of a function's domain."""

import numpy as np
import pytest

from tests.support import assert_close, assert_equal, kernel, uneven, zeros

UNARY = "const float *x, float *y"
BINARY = "const float *x, const float *w, float *y"


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    "body",
    [
        "if (x[i] > 0) y[i] = sqrtf(x[i]); else y[i] = 3 * x[i];",
        "float root = sqrtf(x[i]), line = 3 * x[i]; y[i] = x[i] > 0 ? root : line;",
        "float both[2] = {3 * x[i], sqrtf(x[i])}; y[i] = both[x[i] > 0];",
        "y[i] = sqrtf(x[i]); if (x[i] <= 0) y[i] = 3 * x[i];",
    ],
    ids=["branch", "select", "array", "overwritten"],
)
def test_a_side_not_chosen_contributes_zero(launch, body):
    case = launch(kernel(UNARY, body), 1, 4, x=floats(4, 0, -1, 0.25), y=zeros(4))
    case.check_slopes([2, 0, -3, 0.5], x=np.array([0.25, 3, 3, 1]))


def test_a_guarded_division_contributes_zero_where_it_is_not_made(launch):
    source = kernel(BINARY, "float q = x[i] / w[i]; y[i] = w[i] != 0 ? q : 0;")
    case = launch(source, 1, 3, x=floats(1, 0, 3), w=floats(0, 0, 2), y=zeros(3))
    case.check_slopes([0, 0, 1.5], x=np.array([0, 0, 0.5]), w=np.array([0, 0, -0.75]))


def test_the_side_that_a_maximum_drops_contributes_zero(launch):
    source = kernel(UNARY, "y[i] = fmaxf(logf(x[i]), -5.0f);")
    case = launch(source, 1, 3, x=floats(0, -1, 2), y=zeros(3))
    case.check_slopes([-5, -5, np.log(2)], x=np.array([0, 0, 0.5]))


def test_a_zero_seed_and_a_zero_tangent_contribute_zero(launch):
    source = kernel("const float *x, float a, float *y", "y[i] = a * sqrtf(x[i]) + 1 / x[i];")
    x, only_last = floats(0, -1, np.inf, np.nan, 4), floats(0, 0, 0, 0, 2)
    case = launch(source, 1, 5, x=x, a=3.0, y=zeros(5))
    expected = [0, 0, 0, 0, 2 * (0.75 - 1 / 16)]
    gradients = case.grad({"y": only_last}, ["x", "a"]).gradients
    assert_equal(gradients["x"], expected)
    assert_equal(gradients["a"], 4)
    assert_equal(case.jvp({"x": only_last, "a": 0.0}).tangents["y"], expected)


def test_a_zero_seed_contributes_zero_through_loops_shuffles_and_shared_memory(launch):
    source = kernel(
        "const float *x, int n, float *y",
        """__shared__ float tile[32];
        float v = x[i];
        for (int k = 0; k < n; k++) v = sqrtf(v);
        tile[t] = __shfl_xor_sync(~0u, v, 1);
        __syncthreads();
        y[i] = tile[t ^ 1] * v;""",
    )
    x, seed = np.tile(floats(16, 0, -1, np.inf), 8), np.tile(floats(8, 0, 0, 0), 8)
    case = launch(source, 1, 32, x=x, n=2, y=zeros(32))
    assert_equal(case.grad({"y": seed}, ["x"]).gradients["x"], seed / 8)
    assert_equal(case.jvp({"x": seed}).tangents["y"], seed / 8)


def test_an_infinite_slope_that_is_used_stays_infinite(launch):
    case = launch(kernel(UNARY, "y[i] = sqrtf(x[i]);"), 1, 2, x=floats(0, 1), y=zeros(2))
    assert_equal(case.grad({"y": 1.0}, ["x"]).gradients["x"], [np.inf, 0.5])
    assert_equal(case.jvp({"x": 1.0}).tangents["y"], [np.inf, 0.5])


def test_a_power_at_base_zero_has_its_finite_limit(launch):
    source = kernel(BINARY, "y[i] = powf(x[i], w[i]);")
    case = launch(source, 1, 4, x=floats(0, 0, 0, 2), w=floats(1, 2, 2.5, 3), y=zeros(4))
    case.check_slopes([0, 0, 0, 8], x=np.array([1, 0, 0, 12]), w=np.array([0, 0, 0, 8 * np.log(2)]))


def test_a_power_with_exponent_zero_or_a_negative_base(launch):
    source = kernel(BINARY, "y[i] = powf(x[i], w[i]);")
    case = launch(source, 1, 3, x=floats(0, -2, -2), w=floats(0, 2, 3), y=zeros(3))
    case.check_slopes([1, 4, -8], x=np.array([0, -4, 12]))


def test_log_sum_exp_stays_finite_for_very_negative_inputs(launch):
    source = kernel(
        UNARY,
        """float most = -INFINITY, sum = 0;
        for (int k = 0; k < 4; k++) most = fmaxf(most, x[i * 4 + k]);
        for (int k = 0; k < 4; k++) sum += expf(x[i * 4 + k] - most);
        y[i] = most + logf(sum);""",
    )
    x = floats(
        [-1e4, -10001, -10002, -9999], [-1e30, 0, -np.inf, 1], [-1e30] * 4, [-200, 5, 5, -90]
    )
    most = x.max(axis=1, keepdims=True).astype(np.float64)
    total = np.exp(x - most).sum(axis=1, keepdims=True)
    softmax = np.exp(x - most) / total
    launch(source, 1, 4, x=x, y=zeros(4)).check_linear(
        {"y": most + np.log(total)}, lambda t: {"y": (softmax * t["x"]).sum(axis=1)}, ["x"]
    )


def test_stable_log_add_exp_gives_half_each_at_equal_inputs(launch):
    source = kernel(BINARY, "y[i] = fmaxf(x[i], w[i]) + log1pf(expf(-fabsf(x[i] - w[i])));")
    x, w = floats(1.5, 0, -300, 2), floats(1.5, 0, -300, 1)
    share = 1 / (1 + np.exp(w.astype(np.float64) - x))
    case = launch(source, 1, 4, x=x, w=w, y=zeros(4))
    case.check_slopes(np.logaddexp(x, w, dtype=np.float64), x=share, w=1 - share)


# Each leaves the largest of x[0..255] and the initial y[0] in y[0].
MAXIMA = {
    "loop": "if (i == 0) for (int k = 0; k < 256; k++) y[0] = fmaxf(y[0], x[k]);",
    "comparison": "if (i == 0) for (int k = 0; k < 256; k++) if (x[k] >= y[0]) y[0] = x[k];",
    "shuffles": """float v = y[0];
        for (int k = t % 32; k < 256; k += 32) v = fmaxf(v, x[k]);
        for (int d = 16; d > 0; d /= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, d));
        __syncthreads();
        if (i == 0) y[0] = v;""",
    "tree": """__shared__ float best[64];
        best[t] = fmaxf(fmaxf(x[t], x[t + 64]), fmaxf(x[t + 128], x[t + 192]));
        for (int d = 32; d > 0; d /= 2) {
            __syncthreads();
            if (t < d) best[t] = fmaxf(best[t], best[t + d]);
        }
        if (i == 0) y[0] = fmaxf(y[0], best[0]);""",
    "atomic": """int old = *(int *)y, assumed;
        do {
            assumed = old;
            float larger = fmaxf(x[i], __int_as_float(assumed));
            old = atomicCAS((int *)y, assumed, __float_as_int(larger));
        } while (old != assumed);""",
}


@pytest.mark.parametrize("form", MAXIMA)
def test_the_shares_of_tied_maxima_sum_to_one_seed(launch, form):
    x = uneven(256, 1)
    x[[3, 4, 35, 130, 255]] = 2
    case = launch(kernel(UNARY, MAXIMA[form]), 4 if form == "atomic" else 1, 64, x=x, y=zeros(1))
    for initial in 0, 2, 3:
        case.arguments["y"] = floats(initial)
        winners = np.append(x, initial) == max(initial, 2)
        result = case.grad({"y": 0.75}, ["x", "y"], repeats=2)
        shares = np.append(result.gradients["x"], result.gradients["y"])
        assert_equal(result["y"], max(initial, 2))
        assert_equal(shares[~winners], 0)
        assert shares.min() >= 0
        assert_close(shares.sum(), 0.75)
        direction = np.where(winners, 0.75, uneven(257, 2))
        assert_close(case.jvp({"x": direction[:-1], "y": direction[-1:]}).tangents["y"], 0.75)


def test_the_gradient_goes_to_the_winner_that_the_kernel_found(launch):
    """The candidates lie within a rounding of each other, so a fused multiply-add reorders them."""
    source = kernel(
        "const float *x, const float *w, const float *b, int n, int *winner, float *y",
        """float best = -INFINITY;
        for (int k = 0; k < n; k++) {
            float score = x[i * n + k] * w[i * n + k] + b[i * n + k];
            if (score > best) { best = score; winner[i] = k; }
        }
        y[i] = best;""",
    )
    x, w, seed = uneven((512, 8), 1, 1, 2), uneven((512, 8), 2, 1, 2), uneven(512, 3)
    arguments = {"x": x, "w": w, "b": -(x * w), "n": 8, "winner": np.zeros(512, np.int32)}
    case = launch(source, 8, 64, y=zeros(512), **arguments)
    result = case.grad({"y": seed}, ["x"])
    won = np.arange(8) == result["winner"][:, None]
    assert_close(result.gradients["x"], won * w.astype(np.float64) * seed[:, None])
    result = case.jvp({"x": 1.0})
    assert_equal(result.tangents["y"], w[np.arange(512), result["winner"]])


def test_an_atomic_maximum_of_computed_values_finds_its_winner(launch):
    source = kernel(
        "const float *x, const float *w, float *y",
        """float score = x[i] * w[i] + expf(x[i]) / 3;
        int *cell = (int *)&y[t], old = *cell, assumed;
        do {
            assumed = old;
            old = atomicCAS(cell, assumed, __float_as_int(fmaxf(score, __int_as_float(assumed))));
        } while (old != assumed);""",
    )

    def reference(x, w, y):
        scores = np.vstack([x * w + np.exp(x) / 3, y])
        return {"y": scores[scores.real.argmax(axis=0), np.arange(64)]}

    case = launch(source, 6, 64, x=uneven((6, 64), 1), w=uneven((6, 64), 2), y=uneven(64, 3))
    case.check(reference)


def test_fast_forms_and_pointer_results_are_differentiated_by_their_meaning(launch):
    source = kernel(
        UNARY,
        """float sine, cosine, whole;
        int exponent;
        sincosf(x[i], &sine, &cosine);
        y[i] = __expf(x[i]) + __fdividef(sine, __logf(x[i] + 2)) + cosine * rsqrtf(x[i])
             + modff(4 * x[i], &whole) + whole + frexpf(x[i], &exponent);""",
    )

    def reference(x, y):
        fast = np.exp(x) + np.sin(x) / np.log(x + 2) + np.cos(x) / np.sqrt(x)
        return {"y": fast + 4 * x + x * 2.0 ** -np.frexp(x.real)[1]}

    launch(source, 2, 32, x=uneven(64, 1, 0.2, 3), y=zeros(64)).check(reference)
