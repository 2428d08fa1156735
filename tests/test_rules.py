"""The rules that kerngrad follows where a derivative could be defined in more than one way."""

import numpy as np
import pytest

from kerngrad import Launch
from tests.support import Status, assert_close, assert_equal, kernel, uneven, zeros
from tests.support.memory import Memory

UNARY = "const float *x, float *y"
BINARY = "const float *x, const float *w, float *y"


def test_the_derivative_is_that_of_the_path_taken(launch):
    source = kernel(UNARY, "y[i] = x[i] == 1 ? 1 : x[i] * x[i];")
    case = launch(source, 1, 2, x=np.float32([1, 3]), y=zeros(2))
    case.check_slopes([1, 9], x=np.array([0, 6]))


def test_a_value_that_is_computed_and_not_used_contributes_zero(launch):
    source = kernel(
        "const float *x, float *y, float *unseeded",
        """__shared__ float tile[4];
        tile[t] = logf(x[i]) / x[i];
        __syncthreads();
        unseeded[i] = tile[3 - t] * x[i];
        y[i] = 2 * x[i];""",
    )
    x = np.float32([0, -1, np.inf, 2])
    case = launch(source, 1, 4, x=x, y=zeros(4), unseeded=zeros(4))
    case.check_slopes(2 * x, x=np.full(4, 2))


@pytest.mark.parametrize(("function", "dtype"), [("fmaxf", "f4"), ("fminf", "f4"), ("fmax", "f8")])
def test_a_tie_in_fmax_or_fmin_gives_half_to_each_side(launch, function, dtype):
    parameters = BINARY if dtype == "f4" else BINARY.replace("float", "double")
    x, w = np.array([2, 0, 1, 3], dtype), np.array([2, -0.0, 3, 1], dtype)
    y = np.maximum(x, w) if "max" in function else np.minimum(x, w)
    share = np.where(x == w, 0.5, x == y)
    case = launch(kernel(parameters, f"y[i] = {function}(x[i], w[i]);"), 1, 4, x=x, w=w, y=0 * x)
    case.check_slopes(y, x=share, w=1 - share)


def test_fabs_has_slope_zero_at_zero(launch):
    x = np.float32([0, -0.0, -2, 3])
    case = launch(kernel(UNARY, "y[i] = fabsf(x[i]);"), 1, 4, x=x, y=zeros(4))
    case.check_slopes(np.abs(x), x=np.array([0, 0, -1, 1]))


def test_the_winners_of_an_atomic_minimum_share_one_seed(launch):
    source = kernel(
        UNARY,
        """int *cell = (int *)&y[t], old = *cell, assumed;
        do {
            assumed = old;
            old = atomicCAS(cell, assumed, __float_as_int(fminf(x[i], __int_as_float(assumed))));
        } while (old != assumed);""",
    )
    x, seed = np.round(uneven((200, 32), 1, 0, 8)), uneven(32, 2)
    case = launch(source, 200, 32, x=x, y=np.full(32, 9, np.float32))
    winners = x == x.min(axis=0)
    gradients = case.grad({"y": seed}, ["x", "y"]).gradients
    assert_close(gradients["x"].sum(axis=0), seed)
    assert_equal(gradients["x"][~winners], 0)
    assert_equal(gradients["y"], 0)
    assert_close(case.jvp({"x": np.where(winners, seed, 5)}).tangents["y"], seed)


def test_rounding_to_a_narrower_float_has_derivative_one(launch):
    source = kernel(
        "const double *x, double *y",
        "y[i] = (float)x[i] + 2.0 * __half2float(__float2half((float)x[i]));",
        before="#include <cuda_fp16.h>",
    )
    x = uneven(64, 1, dtype=np.float64)
    y = x.astype(np.float32) + 2 * x.astype(np.float32).astype(np.float16).astype(np.float64)
    launch(source, 2, 32, x=x, y=0 * x).check_slopes(y, tolerance=1e-6, x=np.full(64, 3))


def test_floor_comparisons_and_casts_to_integers_have_derivative_zero(launch):
    source = kernel(BINARY, "y[i] = (floorf(x[i]) + (x[i] > 1) + (int)x[i] + rintf(x[i])) * w[i];")
    x, w = uneven(64, 1, -5, 5), uneven(64, 2)
    steps = np.floor(x, dtype=np.float64) + (x > 1) + np.trunc(x) + np.rint(x)
    case = launch(source, 2, 32, x=x, w=w, y=zeros(64))
    case.check_slopes(steps * w, x=np.zeros(64), w=steps)


def test_a_float_keeps_its_derivative_while_its_bits_are_shuffled(launch):
    source = kernel(
        UNARY, "y[i] = __int_as_float(__shfl_xor_sync(~0u, __float_as_int(sinf(x[i])), 3));"
    )
    case = launch(source, 2, 32, x=uneven(64, 1), y=zeros(64))
    case.check(lambda x, y: {"y": np.sin(x)[np.arange(64) ^ 3]})


def test_exactly_one_of_the_threads_that_store_a_value_gets_the_gradient(launch):
    case = launch(kernel(UNARY, "y[0] = x[i];"), 64, 64, x=np.ones(4096, np.float32), y=zeros(1))
    gradient = case.grad({"y": 0.75}, ["x"], repeats=2).gradients["x"]
    assert gradient[gradient != 0].tolist() == [0.75]
    assert_equal(case.jvp({"x": 0.75}).tangents["y"], 0.75)


def test_a_warp_is_32_threads_in_order_of_x_then_y(launch):
    source = """__global__ void warps(const float *x, float *y) {
        int i = threadIdx.y * blockDim.x + threadIdx.x;
        y[i] = __shfl_sync(~0u, x[i], warpSize - 1) * __popc(__ballot_sync(~0u, true));
    }"""
    case = launch(source, 1, (12, 8), x=uneven((3, 32), 1), y=zeros((3, 32)))
    case.check(lambda x, y: {"y": 32 * x[:, 31:].repeat(32, axis=1)})


def test_a_thread_that_has_returned_counts_as_having_arrived(launch):
    source = kernel(
        "const float *x, int n, float *y",
        """__shared__ float tile[64];
        if (i >= n) return;
        tile[t] = x[i];
        __syncthreads();
        y[i] = tile[t] * tile[t / 2];""",
    )
    half = np.arange(83) // 64 * 64 + np.arange(83) % 64 // 2
    case = launch(source, 3, 64, x=uneven(83, 1), n=83, y=zeros(83))
    case.check(lambda x, n, y: {"y": x * x[half]})


def each_mode(case):
    return case.run, lambda: case.jvp({"x": 1.0}), lambda: case.grad({"y": 1.0}, ["x"])


@pytest.mark.parametrize("condition", ["t < 32", "x[i] > 0"])
def test_live_threads_at_different_barriers_are_an_error(launch, condition):
    source = kernel(
        UNARY,
        f"""if ({condition}) {{
            y[i] = x[i] * x[i];
            __syncthreads();
            y[i] += 1;
        }} else {{
            __syncthreads();
            y[i] = x[i];
        }}""",
    )
    case = launch(source, 2, 64, x=uneven(128, 1), y=zeros(128))
    for mode in each_mode(case):
        with case.refuses(Status.KERNEL_FAULT, at="__syncthreads"):
            mode()


def test_one_buffer_under_two_names_has_one_seed_gradient_and_tangent(launch):
    x, seed = uneven(64, 1), uneven(64, 2)
    case = launch(kernel(UNARY, "y[i] = x[i] * y[i];"), 2, 32, x=x, y=x)
    for name in "x", "y":
        assert_close(case.grad({"y": seed}, [name]).gradients[name], 2 * x * seed)
        assert_close(case.jvp({name: seed}).tangents[name], 2 * x * seed)


def test_buffers_that_overlap_in_part_are_refused_where_one_is_written(launch, device):
    case = launch(kernel(BINARY, "y[i] = x[i] * w[i];"), 1, 32)
    values = uneven(96, 1)
    with Memory(device) as memory, Launch(case.kernel, device) as raw:
        whole = memory.upload(values)
        raw.set_shape(1, 32)
        for name, first in ("x", 0), ("w", 16), ("y", 47):
            raw.set_buffer(name, whole.pointer + 4 * first, "float32", 32)
        with case.refuses(Status.BAD_ARGUMENT, "overlap"):
            raw.run()
        with case.refuses(Status.BAD_ARGUMENT, "overlap"):
            raw.record(["y"], ["x"])
        raw.set_buffer("y", whole.pointer + 4 * 48, "float32", 32)
        raw.run()
        assert_equal(whole.read()[48:80], values[:32] * values[16:48])


# The body of a kernel, and the text of the line at which its derivatives are refused.
MEETINGS = {
    "fence": ("y[i] = x[i] * x[i];\n__threadfence();\natomicAdd(flag, 1);", "__threadfence"),
    "grid_barrier": ("y[i] = x[i];\ncooperative_groups::this_grid().sync();", "sync()"),
    "waiting_loop": (
        """if (blockIdx.x == 0) atomicExch(flag, 1);
        while (atomicAdd(flag, 0) == 0) {}
        y[i] = x[i];""",
        "while",
    ),
    "volatile_wait": (
        """if (blockIdx.x == 0) *(volatile int *)flag = 1;
        while (*(volatile int *)flag == 0) {}
        y[i] = x[i];""",
        "while",
    ),
    "atomic_result": ("y[i + 1] = atomicAdd(&y[0], x[i]);", "atomicAdd"),
}


@pytest.mark.parametrize("meeting", MEETINGS)
def test_blocks_that_meet_other_than_in_a_reduction_are_refused(launch, meeting):
    body, line = MEETINGS[meeting]
    source = kernel(f"{UNARY}, int *flag", body, before="#include <cooperative_groups.h>")
    case = launch(source, 2, 32, x=uneven(64, 1), y=zeros(65), flag=np.zeros(1, np.int32))
    for mode in each_mode(case)[1:]:
        with case.refuses(Status.UNSUPPORTED, at=line):
            mode()


def test_a_fence_within_the_block_is_differentiated(launch):
    source = kernel(UNARY, "y[i] = x[i] * x[i];\n__threadfence_block();\ny[i] *= x[i];")
    launch(source, 2, 32, x=uneven(64, 1), y=zeros(64)).check(lambda x, y: {"y": x**3})
