"""Forward mode along several directions at once."""

import numpy as np
import pytest

from kerngrad._library import CTangent, call
from tests.fuzz.second_order import conformance_subject
from tests.support import Status, assert_close, assert_equal, integers, kernel, uneven, zeros
from tests.support.directions import Directed
from tests.support.passes import watch

DOT = """__global__ void dot(const float *x, float *total, int n) {
    __shared__ float partial[1024];
    float sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
        sum += x[i] * x[i];
    partial[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int i = 1; i < blockDim.x; i++)
            sum += partial[i];
        atomicAdd(total, sum);
    }
}"""


def carried(case):
    """How many of 16 directions the first kernel carries: it loads a tangent of `x` for each."""
    dump = watch(case, "differentiate")
    case.jvp_many(case.draw(["x"], 16))
    first = dump.read_text().split("// after")[1]
    return first.count("d_x,") // first.count("$x,")


@pytest.mark.parametrize("count", [2, 16, 35])
@pytest.mark.parametrize("in_place", [False, True])
def test_chunks_update_a_buffer_once_and_take_each_scalar_tangent(launch, count, in_place):
    source = kernel("float *y, float a, int n", "if (i < n) y[i] = a * sinf(y[i]);")
    y = uneven(37)  # an odd length leaves most of the planes misaligned
    case = Directed.of(launch(source, 2, 32, y=y, a=1.5, n=37))
    tangents = case.draw(["y", "a"], count)
    result = case.jvp_many(tangents, in_place)
    assert_close(result["y"], 1.5 * np.sin(y))
    expected = 1.5 * np.cos(y) * tangents["y"] + np.sin(y) * tangents["a"][:, None]
    assert_close(result.tangents["y"], expected)


@pytest.mark.parametrize("name", ["warp/cas_atomic_max", "cxx/half_storage", "block/carved_shared"])
def test_together_they_are_what_each_is_alone(quick_device, name):
    subject = conformance_subject(quick_device, name)
    subject.case.check_directions(subject.wrt, 3)


def test_the_gradient_of_a_dot_product_within_apples_limits(launch):
    """Each tangent of the 4,096 shared bytes takes as many again, so seven fit."""
    case = Directed.of(launch(DOT, 1, 64, launch_options={"profile": "apple"}))
    for n in range(1, 65):
        x = uneven(n, seed=n)
        case.arguments = {"x": x, "total": np.ones(1, np.float32), "n": n}
        result = case.jvp_many({"x": np.eye(n, dtype=np.float32)})
        assert_close(result["total"], 1 + x @ x)
        assert_close(result.tangents["total"], 2 * x)


def test_shared_memory_limits_the_directions(launch):
    case = Directed.of(launch(DOT, 1, 64, x=uneven(8), total=zeros(1), n=8))
    case.launch_options["profile"] = "apple"
    assert carried(case) == 7


def test_registers_limit_the_directions(launch):
    source = kernel(
        "const float *x, float *y, int n",
        """float v[8];
        for (int j = 0; j < 8; j++) v[j] = x[8 * i + j];
        for (int k = 0; k < n; k++)
            for (int j = 0; j < 8; j++) v[j] *= v[(j + 1) % 8];
        y[i] = v[0];""",
    )
    arguments = {"x": uneven(8192), "y": zeros(1024), "n": 2}
    small, large = (Directed.of(launch(source, 1, block, **arguments)) for block in (128, 1024))
    assert 1 < carried(large) < 6 < carried(small)


def test_slots_from_an_atomic_keep_all_directions_in_one_run(launch):
    source = kernel(
        "const float *x, float *y, int *from, int *count",
        """__shared__ float tile[4096];
        tile[i] = x[i] * x[i];
        int slot = atomicAdd(count, 1);
        y[slot] = tile[i];
        from[slot] = i;""",
    )
    x, counts = uneven(96), {"from": integers(96, 0, 1), "count": integers(1, 0, 1)}
    case = Directed.of(launch(source, 3, 32, x=x, y=zeros(96), **counts))
    case.launch_options["profile"] = "apple"
    tangents = case.draw(["x"], 4)
    result = case.jvp_many(tangents)
    assert_equal(result["count"], 96)
    assert_close(result.tangents["y"], (2 * x * tangents["x"])[:, result["from"]])
    with case.refuses(Status.UNSUPPORTED, "order of the threads", "16", at="atomicAdd"):
        case.jvp_many(case.draw(["x"], 17))


def test_tangents_must_not_overlap_in_any_direction(launch):
    case = launch(kernel("float *y", "y[i] *= 2;"), 1, 32, y=uneven(32))
    with case._launch() as (bound, memory, _):
        start = memory.upload(zeros((5, 32))).pointer
        tangent = CTangent(b"y", start, start + 2 * 32 * 4, 0)
        call("kg_launch_jvp_many", bound.handle, tangent, 1, 2)
        with case.refuses(Status.BAD_ARGUMENT, "overlap"):
            call("kg_launch_jvp_many", bound.handle, tangent, 1, 3)
