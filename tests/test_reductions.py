"""Reductions that are spelled out become ops, near misses do not, and the numbers stay right."""

import re

import numpy as np
import pytest

from tests.support import assert_close, kernel, uneven

BLOCK = 128
HELPERS = """
#define ALL 0xffffffffu
__device__ float xor_sum(float v) {
    for (int d = 16; d > 0; d >>= 1) v += __shfl_xor_sync(ALL, v, d);
    return v;
}
__device__ float xor_max(float v) {
    for (int d = 1; d < 32; d *= 2) v = fmaxf(__shfl_xor_sync(ALL, v, d), v);
    return v;
}
template <typename T> __device__ T down_sum(T v) {
    for (int d = 16; d > 0; d /= 2) v += __shfl_down_sync(ALL, v, d);
    return v;
}
__device__ float block_sum(float v, float *s) {
    int lane = threadIdx.x % 32;
    v = xor_sum(v);
    if (lane == 0) s[threadIdx.x / 32] = v;
    __syncthreads();
    v = xor_sum(lane < blockDim.x / 32 ? s[lane] : 0.0f);
    __syncthreads();
    return v;
}
"""
START = """
    __shared__ float s[1024];
    const int lane = t % 32, warp = t / 32, warps = blockDim.x / 32;
    float v = x[i] * x[i];
"""
PARTIALS = "v = down_sum(v); if (lane == 0) s[warp] = v; __syncthreads();"
TREE = """s[t] = v; __syncthreads();
    for (int d = blockDim.x / 2; d > %d; d >>= 1) { if (t < d) s[t] += s[t + d]; __syncthreads(); }
"""


def sums(v, size):
    return np.repeat(v.reshape(-1, size).sum(1), size)


def maxima(v, size):
    rows = v.reshape(-1, size)
    return np.repeat(rows[np.arange(len(rows)), rows.real.argmax(1)], size)


def first(v, size, count=1):
    return np.where(np.arange(v.size) % size < count, v, 0)


def down_ladder(v):
    v = v.reshape(-1, 32)
    for d in (16, 8, 4, 2, 1):
        v = v + np.concatenate([v[:, d:], v[:, -d:]], axis=1)
    return v.ravel()


WARP_SUM, BLOCK_SUM = ["warp_reduce.add"], ["block_reduce.add"]
FORMS = {
    "xor ladder": ("y[i] = xor_sum(v);", WARP_SUM, lambda v: sums(v, 32)),
    "rising ladder": ("y[i] = xor_max(v);", ["warp_reduce.fmax"], lambda v: maxima(v, 32)),
    "counted ladder": (
        "for (int k = 0; k < 5; k++) v += __shfl_xor_sync(ALL, v, 1 << k); y[i] = v;",
        WARP_SUM,
        lambda v: sums(v, 32),
    ),
    "down ladder in doubles": (
        "double mean = down_sum<double>(v) / 32; if (lane == 0 && i < 9999) y[i] = mean;",
        WARP_SUM,
        lambda v: first(sums(v, 32) / 32, 32),
    ),
    "lane from the grid": (
        "v = down_sum(v); if (i % 32 == 0) atomicAdd(&y[i], v);",
        WARP_SUM,
        lambda v: first(sums(v, 32), 32),
    ),
    "broadcast": ("y[i] = __shfl_sync(ALL, down_sum(v), 0);", WARP_SUM, lambda v: sums(v, 32)),
    "a warp for each row": (
        "if (i / 32 >= gridDim.x + 4) return; y[i] = xor_sum(v);",
        WARP_SUM,
        lambda v: first(sums(v, 32), 2 * BLOCK, 6 * 32),
    ),
    "masked operand": (
        "y[i] = xor_sum(lane < 20 ? v : 0.0f);",
        WARP_SUM,
        lambda v: sums(first(v, 32, 20), 32),
    ),
    "reused array": (
        "y[i] = block_sum(v * block_sum(v, s), s);",
        BLOCK_SUM * 2,
        lambda v: sums(v, BLOCK) ** 2,
    ),
    "in a loop": (
        "for (int k = 0; k < gridDim.x; k++) v *= block_sum(v, s) / 64; y[i] = v;",
        BLOCK_SUM,
        lambda v: (w := v * sums(v, BLOCK) / 64) * sums(w, BLOCK) / 64,
    ),
    "first warp finishes": (
        PARTIALS + "if (warp == 0) v = down_sum(t < warps ? s[lane] : 0); if (t == 0) y[i] = v;",
        BLOCK_SUM,
        lambda v: first(sums(v, BLOCK), BLOCK),
    ),
    "serial partials": (
        PARTIALS
        + """if (t == 0) { v = 0; for (int w = 0; w < warps; w++) v += s[w]; s[40] = v; }
        __syncthreads(); y[i] = s[40];""",
        BLOCK_SUM,
        lambda v: sums(v, BLOCK),
    ),
    "padding that wins": (
        """v = xor_max(v); s[warp] = v; __syncthreads();
        y[i] = xor_max(lane < warps ? s[lane] : 1000.0f) * x[i] * x[i];""",
        ["block_reduce.fmax"],
        lambda v: 1000 * v,
    ),
    "tree": (TREE % 0 + "y[i] = s[0];", BLOCK_SUM, lambda v: sums(v, BLOCK)),
    "interleaved tree": (
        """s[t] = v;
        for (int d = 1; d < blockDim.x; d *= 2) {
            __syncthreads();
            if (t % (2 * d) == 0) s[t] = fmaxf(s[t], s[t + d]);
        }
        if (t == 0) y[i] = s[0];""",
        ["block_reduce.fmax"],
        lambda v: first(maxima(v, BLOCK), BLOCK),
    ),
    "tree then ladder": (
        TREE % 16 + "if (t < 32) { v = down_sum(s[t]); if (t == 0) y[i] = v; }",
        BLOCK_SUM,
        lambda v: first(sums(v, BLOCK), BLOCK),
    ),
    "half a warp": (
        "for (int d = 8; d > 0; d /= 2) v += __shfl_xor_sync(ALL, v, d); y[i] = v;",
        [],
        lambda v: sums(v, 16),
    ),
    "a step twice": (
        "v = xor_sum(v); y[i] = v + __shfl_xor_sync(ALL, v, 1);",
        WARP_SUM,
        lambda v: 2 * sums(v, 32),
    ),
    "a second lane reads": (
        "v = down_sum(v); if (lane < 2) y[i] = v;",
        [],
        lambda v: first(down_ladder(v), 32, 2),
    ),
    "a warp left out": (
        PARTIALS + "y[i] = xor_sum(lane < warps - 1 ? s[lane] : 0.0f);",
        WARP_SUM * 2,
        lambda v: sums(first(v, BLOCK, BLOCK - 32), BLOCK),
    ),
    "padding that adds": (
        PARTIALS + "y[i] = xor_sum(lane < warps ? s[lane] : 1.0f);",
        WARP_SUM * 2,
        lambda v: sums(v, BLOCK) + 28,
    ),
    "a partial overwritten": (
        PARTIALS
        + """if (t == 0) s[gridDim.x + 1] = 0; __syncthreads();
        y[i] = xor_sum(lane < warps ? s[lane] : 0.0f);""",
        WARP_SUM * 2,
        lambda v: sums(first(v, BLOCK, BLOCK - 32), BLOCK),
    ),
    "a tree cut short": (
        TREE % 1 + "y[i] = s[1];",
        [],
        lambda v: sums(v * (np.arange(v.size) % 2), BLOCK),
    ),
}


@pytest.fixture
def spelled(launch, tmp_path):
    """Makes a case from a kernel's body, and a function that lists the ops that were found."""
    dump = tmp_path / "dump"

    def make(body, x, block=BLOCK):
        source = kernel("const float *x, float *y", START + body, HELPERS)
        options = {"dump": "reductions", "dump_file": str(dump)}
        return launch(
            source, x.size // block, block, x=x, y=np.zeros_like(x), launch_options=options
        )

    def found():
        text = dump.read_text().split("// after")[1] if dump.exists() else ""
        return re.findall(r"\w+_reduce\.\w+", text)

    return make, found


@pytest.mark.parametrize("name", FORMS)
def test_form(spelled, name):
    body, ops, reference = FORMS[name]
    make, found = spelled
    make(body, uneven(2 * BLOCK, seed=1)).check(lambda x, y: {"y": reference(x * x)}, ["x"])
    assert found() == ops


@pytest.mark.parametrize(("block", "ops"), [(32, WARP_SUM), (352, BLOCK_SUM), (1024, BLOCK_SUM)])
def test_block_sizes(spelled, block, ops):
    make, found = spelled
    x, dy = uneven(block, seed=1), uneven(block, seed=2)
    case = make("y[i] = block_sum(v, s);", x, block)
    assert_close(case.grad({"y": dy}, ["x"]).gradients["x"], 2 * x * dy.sum(dtype=np.float64))
    assert found() == ops


def test_tied_winners_share_and_a_nan_takes_nothing(spelled):
    make, _ = spelled
    x = np.ones(BLOCK, np.float32)
    x[[3, 4, 9]], x[32:64], x[70] = 2, np.nan, np.nan
    wins = np.where(np.arange(BLOCK) < 32, x == 2, x == 1)
    count = np.maximum(sums(wins, 32), 1)
    case = make("y[i] = xor_max(x[i]);", x)
    dx, dy = uneven(BLOCK, seed=1), uneven(BLOCK, seed=2)
    assert_close(case.grad({"y": dy}, ["x"]).gradients["x"], wins * sums(dy, 32) / count)
    assert_close(case.jvp({"x": dx}).tangents["y"], sums(wins * dx, 32) / count)
