"""On cpu, threads run as the lanes of vectors. Each shortcut has a case that cannot take it."""

import math

import numpy as np
import pytest

from tests.support import Status, assert_equal, integers, kernel, uneven, zeros

pytestmark = pytest.mark.optimised


@pytest.fixture(autouse=True)
def only_on_cpu(device):
    if device.kind != "cpu":
        pytest.skip("about the cpu device")


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("y[i] = x[i + 3];", ["thread (5,0,0) of block (1,0,0)", "reads x[40]", "40 elements"]),
        ("y[i] = x[i - 1];", ["thread (0,0,0) of block (0,0,0)", "reads x[-1]"]),
        ("if (i % 4 == 2) y[i + 9] = 1;", ["thread (26,0,0) of block (1,0,0)", "writes y[67]"]),
        ("y[i] = x[i == 21 ? 1000 : t];", ["thread (21,0,0)", "reads x[1000]"]),
        ("float own[4] = {}; own[t / 7] = x[0]; y[i] = own[t % 4];", ["(28,0,0)", "own[4]"]),
    ],
)
def test_the_one_lane_that_is_out_of_bounds_is_named(launch, statement, words):
    case = launch(kernel("const float *x, float *y", statement), 2, 32, x=uneven(40), y=zeros(64))
    with case.refuses(Status.KERNEL_FAULT, *words, at=statement):
        case.run()


def test_lanes_that_are_off_may_be_out_of_bounds(launch):
    source = kernel(
        "const float *x, float *y, unsigned n",
        "unsigned j = i - 3; if (j < n) y[j] = x[j] * x[n - 1 - j];",
    )
    case = launch(source, 2, 20, x=uneven(27), y=zeros(27), n=27)
    case.check(lambda x, y, n: {"y": x * x[::-1]})


def test_an_index_that_wraps_between_two_lanes(launch):
    source = kernel(
        "const float *x, float *y, unsigned start, long long back",
        "unsigned j = start + i; y[i] = j >= start ? x[j - back] : x[j + 10LL];",
    )
    x, start = uneven(32), 2**32 - 3
    result = launch(source, 1, 16, x=x, y=zeros(16), start=start, back=start).run()
    assert_equal(result["y"], np.concatenate([x[:3], x[10:23]]))


def test_an_index_that_is_consecutive_in_some_vectors(launch):
    where = np.arange(64, dtype=np.int32)
    where[[13, 40, 41, 63]] = [12, 41, 40, 0]
    source = kernel("const float *x, const int *at, float *y", "y[i] = x[at[i]] * x[(i + 5) % 64];")
    case = launch(source, 2, 32, x=uneven(64), at=where, y=zeros(64))
    case.check(lambda x, at, y: {"y": x[at] * np.roll(x, -5)})


@pytest.mark.parametrize("threads", [5, 37, 64])
def test_each_lane_leaves_a_loop_with_its_own_values(launch, threads):
    source = kernel(
        "const float *x, const int *trips, float *y",
        """float v = x[i], scale = 1;
           int k = 0;
           for (; k < trips[i] && v < 2; k++) { v += 0.4f; scale *= 1.5f; }
           y[i] = v * scale + k;""",
    )

    def reference(x, trips, y):
        made = np.minimum(trips, np.ceil((2 - x.real) / 0.4))
        return {"y": (x + 0.4 * made) * 1.5**made + made}

    trips = integers(threads, seed=1, below=9)
    launch(source, 1, threads, x=uneven(threads), trips=trips, y=zeros(threads)).check(reference)


@pytest.mark.parametrize("options", [{}, {"disable": "worker-sums"}], ids=["copies", "locks"])
def test_no_add_is_lost_between_workers_or_across_pages(launch, options):
    source = kernel("const float *w, float *y", "y[i] = w[t + blockIdx.x % 1000] + w[7];")
    blocks, threads = 20000, 64
    y = zeros(blocks * threads)
    case = launch(source, blocks, threads, w=zeros(1063), y=y, launch_options=options)
    wanted = 20 * np.convolve(np.ones(1000), np.ones(threads))
    wanted[7] += blocks * threads
    assert_equal(case.grad({"y": np.ones(blocks * threads)}, ["w"]).gradients["w"], wanted)


@pytest.mark.parametrize("bins", [10, 100_000])
def test_a_histogram_that_fits_a_workers_copy_and_one_that_does_not(launch, bins):
    source = kernel("const int *at, int *counts", "atomicAdd(&counts[at[i]], 1);")
    at, counts = integers(2**20, seed=1, below=bins), np.arange(bins, dtype=np.int32)
    result = launch(source, 2**13, 128, at=at, counts=counts).run()
    assert_equal(result["counts"], counts + np.bincount(at, minlength=bins))


EXACT = {
    "expf": np.exp,
    "logf": np.log,
    "erff": np.vectorize(math.erf),
    "tanhf": np.tanh,
    "sinf": np.sin,
    "cosf": np.cos,
}


@pytest.mark.parametrize("function", EXACT)
def test_vector_maths_is_accurate_and_the_same_in_scalars(launch, function):
    any_bits = np.random.default_rng(0).integers(0, 2**32, 2**17, np.uint32).view(np.float32)
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 88.72283, 88.72284, -103.9, 1e-45, 1, 50000, 50001]
    quarter_turns = np.arange(1, 2**15 + 1 - len(edges)) * np.pi / 2
    moderate = [uneven(2**16, 1, -size, size) for size in (1.5, 5, 110)]
    x = np.concatenate([any_bits, *moderate, edges, quarter_turns], dtype=np.float32)
    source = kernel("const float *x, float *y", f"y[i] = {function}(x[i]);")
    got, in_scalars = (
        launch(source, x.size // block, block, x=x, y=zeros(x.size)).run()["y"] for block in (64, 1)
    )
    assert_equal(got, in_scalars)
    with np.errstate(all="ignore"):
        exact = EXACT[function](x.astype(np.float64))
        rounded = exact.astype(np.float32)
        is_finite = np.isfinite(rounded)
        units = np.abs(got - exact)[is_finite] / np.spacing(np.abs(rounded[is_finite]))
    assert units.max() <= 2
    assert_equal(got[~is_finite], rounded[~is_finite])
    assert_equal(np.signbit(got[is_finite]), np.signbit(rounded[is_finite]))
