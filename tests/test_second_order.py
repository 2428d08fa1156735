"""Second derivatives of kernels. `python -m tests.fuzz.second_order` checks many more."""

import numpy as np
import pytest

from kerngrad._library import call
from kerngrad._objects import c_pointers
from tests.fuzz.second_order import conformance_subject, random_subject
from tests.support import Status, assert_close, assert_equal, integers, kernel, uneven, zeros
from tests.support.directions import Directed

N = 64
X, SEED = uneven(N, 1, 0.5, 1.5), uneven(N, 2)
MAP = "const float *x, float *y"


def curvature(case):
    """The second derivative of y[i] by x[i], where y depends on x elementwise."""
    result = Directed.of(case).second(
        {"x": np.ones((1, N), case.arguments["x"].dtype)}, {"y": 1}, ["x"]
    )
    return result.gradient_tangents["x"][0]


def with_rules(launch, functions, body):
    return launch(
        f"#include <kerngrad.cuh>\n{functions}\n{kernel(MAP, body)}", 2, 32, x=X, y=zeros(N)
    )


@pytest.mark.parametrize(
    "name",
    [
        "block/blelloch_scan",
        "block/tree_reduction",
        "control/inplace_recurrence",
        "warp/atomic_slots",
        "warp/cas_atomic_max",
        "warp/online_softmax",
    ],
)
def test_products_agree_with_differences_of_gradients(quick_device, name):
    assert conformance_subject(quick_device, name).check() > 0.95


@pytest.mark.parametrize("seed", [1, 3])
def test_a_random_kernel(quick_device, tmp_path, seed):
    assert random_subject(quick_device, seed, tmp_path).check() > 0.95


def test_a_tangent_may_be_of_an_input_that_has_no_gradient(launch):
    source = kernel("float *y, const float *w, float a", "y[i] = a * w[i] * y[i] * y[i];")
    w = uneven(N, 3)
    case = Directed.of(launch(source, 2, 32, y=X, w=w, a=1.5))
    t, moving = case.draw(["w"], 3), case.draw(["y"], 3, first_seed=9)
    result = case.second(t, {"y": SEED}, ["y", "a"], moving)
    change = SEED * t["w"] + moving["y"] * w
    assert_close(result["y"], 1.5 * w * X * X)
    assert_close(result.tangents["y"], 1.5 * t["w"] * X * X)
    assert_close(result.gradients["y"], 3 * w * X * SEED)
    assert_close(result.gradient_tangents["y"], 3 * X * change)
    assert_close(result.gradient_tangents["a"], (X * X * change).sum(1))


def test_16_bit_floats(launch):
    source = kernel(
        "const __half *x, __half a, __half *y", "float v = x[i]; y[i] = (float)a * v * v * v;"
    )
    x = X.astype(np.float16)
    case = Directed.of(launch(f"#include <cuda_fp16.h>\n{source}", 2, 32, x=x, a=0.5, y=0 * x))
    t, wide = case.draw(["x"], 2), x.astype(np.float64)
    result = case.second(t, {"y": 1}, ["x", "a"])
    assert_close(result.tangents["y"], 1.5 * wide**2 * t["x"])
    assert_close(result.gradients["x"], 1.5 * wide**2)
    assert_close(result.gradients["a"], (wide**3).sum())
    assert_close(result.gradient_tangents["x"], 3 * wide * t["x"])
    assert_close(result.gradient_tangents["a"], (3 * wide**2 * t["x"]).sum(1))


def test_an_atomic_maximum_that_is_read_in_each_round(launch):
    source = kernel(
        MAP,
        """__shared__ int best;
        float v = x[i];
        for (int round = 0; round < 2; round++) {
            if (threadIdx.x == 0) best = 0;
            __syncthreads();
            atomicMax(&best, __float_as_int(v * v));
            __syncthreads();
            v = x[(i + 1) % 64] / __int_as_float(best) + 1;
            __syncthreads();
        }
        y[i] = v;""",
    )
    assert Directed.of(launch(source, 2, 32, x=X, y=zeros(N))).check_second(["y"], ["x"]) > 0.9


@pytest.mark.parametrize("profile", ["none", "apple"])
def test_an_atomic_product_with_up_to_three_zeros(launch, profile):
    source = kernel(
        MAP,
        """int *cell = (int *)&y[i / 4], old = *cell, seen;
        do {
            seen = old;
            old = atomicCAS(cell, seen, __float_as_int(__int_as_float(seen) * x[i]));
        } while (old != seen);""",
    )
    x = np.where(np.tri(4, k=-1), 0, X[:16].reshape(4, 4))
    case = Directed.of(launch(source, 1, 16, x=x, y=np.ones(4, np.float32)))
    case.launch_options["profile"] = profile
    t = case.draw(["x"], 1)
    expected = np.zeros((4, 4))
    for j, k in zip(*np.nonzero(1 - np.eye(4)), strict=True):
        expected[:, j] += np.delete(x, [j, k], 1).prod(1) * t["x"][0, :, k]
    assert_close(case.second(t, {"y": 1}, ["x"]).gradient_tangents["x"], expected)


def test_a_side_that_is_not_taken_gives_exactly_zero(launch):
    x = np.where(np.arange(N) % 2, X, np.minimum(0, 1 - X))
    case = launch(kernel(MAP, "y[i] = fmaxf(sqrtf(x[i]), 0.5f);"), 2, 32, x=x, y=zeros(N))
    result = curvature(case)
    assert_equal(result[::2], 0)
    assert_close(result[1::2], -0.25 * X[1::2] ** -1.5)


QUICK_RSQRT = """__device__ float quick(float x) {
    float y = __int_as_float(0x5f3759df - (__float_as_int(x) >> 1));
    for (int k = 0; k < 4; k++) y *= 1.5f - 0.5f * x * y * y;
    return y;
}"""
RULES = {
    "REVERSE": "void rule(float x, float y, float d_y, float &d_x) { d_x = -0.5f * y / x * d_y; }",
    "FORWARD": "float rule(float x, float y, float d_x) { return -0.5f * y * y * y * d_x; }",
}


@pytest.mark.parametrize("mode", RULES)
def test_a_rule_is_differentiated_through_its_input_and_its_result(launch, mode):
    functions = f"{QUICK_RSQRT}\n__device__ {RULES[mode]}\nKG_{mode}_RULE(quick, rule);"
    case = with_rules(launch, functions, "y[i] = quick(x[i] * x[i]) * quick(x[i]);")
    assert_close(curvature(case), 3.75 * X**-3.5)


def test_a_result_that_only_the_rule_reads_follows_the_rule(launch):
    functions = """__device__ float2 turn(float x) {
        return make_float2(kg_stop_gradient(sinf(x)), kg_stop_gradient(cosf(x)));
    }
    __device__ void rule(float x, float2 y, float2 d_y, float &d_x) {
        d_x = y.y * d_y.x - y.x * d_y.y;
    }
    KG_REVERSE_RULE(turn, rule);"""
    assert_close(curvature(with_rules(launch, functions, "y[i] = turn(x[i]).x;")), -np.sin(X))


def test_a_rule_with_an_array_of_its_own_in_a_loop(launch):
    functions = """__device__ float cube(float x, int k) { return x * x * x; }
    __device__ void rule(float x, int k, float y, float d_y, float &d_x) {
        float powers[4] = {1, 1, 1, 1};
        for (int j = 1; j < 3; j++) powers[(j + k) % 4] = powers[(j + k - 1) % 4] * x;
        d_x = 3 * powers[(2 + k) % 4] * d_y;
    }
    KG_REVERSE_RULE(cube, rule);"""
    body = "float v = x[i]; for (int k = 0; k < gridDim.x; k++) v = cube(v, i + k); y[i] = v;"
    assert_close(curvature(with_rules(launch, functions, body)), 72 * X**7)


def test_a_stopped_value_is_constant_in_both_derivatives(launch):
    case = with_rules(launch, "", "y[i] = x[i] * x[i] * kg_stop_gradient(x[i]);")
    assert_close(curvature(case), 2 * X)


@pytest.mark.parametrize(
    ("gradient", "words"),
    [
        ("fminf(d_y, 1)", "multiples"),
        ("d_y * __int_as_float(0x7ef311c7 - __float_as_int(x))", "bits"),
    ],
)
def test_a_rule_that_has_no_derivative_is_refused(launch, gradient, words):
    functions = f"""__device__ float f(float x) {{ return logf(x); }}
    __device__ void rule(float x, float y, float d_y, float &d_x) {{ d_x = {gradient}; }}
    KG_REVERSE_RULE(f, rule);"""
    case = with_rules(launch, functions, "y[i] = f(x[i]);")
    with case.refuses(Status.UNSUPPORTED, words, at="void rule"):
        curvature(case)


def test_a_backward_kernel_is_refused(launch):
    source = f"""#include <kerngrad.cuh>
    __global__ void f({MAP}) {{ y[0] = 2 * x[0]; }}
    __global__ void back(float *d_x, const float *d_y) {{ d_x[0] = 2 * d_y[0]; }}
    KG_BACKWARD_KERNEL(f, back);"""
    case = launch(source, 1, 1, kernel_name="f", x=X, y=zeros(N))
    with case.refuses(Status.UNSUPPORTED, "backward kernel `back`", at="void back"):
        curvature(case)


def test_slots_from_an_atomic_allow_one_direction(launch):
    source = kernel(f"{MAP}, int *count", "y[atomicAdd(count, 1)] = x[i] * x[i];")
    case = Directed.of(launch(source, 2, 32, x=X, y=zeros(N), count=integers(1, 0, 1)))
    assert_close(curvature(case), 2)
    with case.refuses(Status.UNSUPPORTED, "order of the threads", at="atomicAdd"):
        case.second(case.draw(["x"], 2), {"y": 1}, ["x"])


def test_a_log_that_overflows_restarts_from_the_tangents_as_they_were(launch):
    source = kernel(
        "float *y, int *count",
        "while (atomicAdd(&count[i], 1) < 100) y[i] += 0.01f * sinf(y[i]);",
    )
    case = Directed.of(launch(source, 2, 32, y=X, count=integers(N, 0, 1)))
    result = case.second({"y": np.ones((1, N), np.float32)}, {"y": 1}, ["y"])
    y, slope, bend = X.astype(np.float64), 1.0, 0.0
    for _ in range(100):
        growth = 1 + 0.01 * np.cos(y)
        y, slope, bend = (
            y + 0.01 * np.sin(y),
            slope * growth,
            bend * growth - 0.01 * np.sin(y) * slope**2,
        )
    assert_close(result.tangents["y"], slope)
    assert_close(result.gradient_tangents["y"], bend)


def test_a_record_without_tangents_gives_none(launch):
    case = launch(kernel(MAP, "y[i] = x[i];"), 2, 32, x=X, y=zeros(N))
    with case._launch() as (bound, memory, _), bound.record(["y"], ["x"]) as record:
        seeds, gradients, products = (c_pointers([memory.upload(X).pointer]) for _ in range(3))
        with case.refuses(Status.BAD_ARGUMENT, "kg_launch_record_jvp"):
            call("kg_record_backward_jvp", record.handle, seeds, None, gradients, products, None)
