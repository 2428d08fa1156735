"""Threads that do the work of several blocks: against NumPy, and against the pass switched off."""

import numpy as np
import pytest

from tests.support import assert_close, integers, kernel, uneven, zeros
from tests.support.passes import watch

BLOCK = 32
PARAMETERS = "const float *x, const int *k, float *y, int n"


def guarded_quotient(x, k, y, n):
    return {"y": np.where(k != 0, x * (60 // np.maximum(k, 1)), y)}


KERNELS = {
    "one_element": (
        "if (i < n) y[i] = x[i] * sinf(x[i]);",
        lambda x, k, y, n: {"y": x * np.sin(x)},
    ),
    "both_arms_store": (
        "if (i >= n) return; if (k[i] & 1) y[i] = expf(x[i]); else y[i] = x[i] * x[i];",
        lambda x, k, y, n: {"y": np.where(k & 1, np.exp(x), x * x)},
    ),
    "load_needs_a_load": (
        "if (i < n) y[i] = x[k[i]] * x[i];",
        lambda x, k, y, n: {"y": x[k] * x},
    ),
    "load_under_a_loaded_test": (
        "if (i < n) y[i] = k[i] > 2 ? x[k[i] - 3] : x[i];",
        lambda x, k, y, n: {"y": np.where(k > 2, x[k - 3], x)},
    ),
    "load_after_a_store": (
        "if (i < n) { y[i] *= x[i]; y[i + (k[i] >> 8)] *= x[i]; }",
        lambda x, k, y, n: {"y": y * x * x},
    ),
    "guarded_division": ("if (i < n && k[i]) y[i] = x[i] * (60 / k[i]);", guarded_quotient),
    "grid_size": (
        "if (i < n) y[i] = x[i] * (gridDim.x - blockIdx.x);",
        lambda x, k, y, n: {"y": x * (-(-n // BLOCK) - np.arange(n) // BLOCK)},
    ),
}


@pytest.fixture(autouse=True)
def gpu_passes(monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")


def make(launch, body, n):
    x, y, k = uneven(n, seed=1), uneven(n, seed=2), integers(n, seed=3, below=6)
    return launch(kernel(PARAMETERS, body), -(-n // BLOCK), BLOCK, x=x, k=k, y=y, n=n)


def assert_same_when_off(case):
    """Returns the IR after the pass."""
    seed = uneven(case.arguments["y"].shape, seed=4)
    dump = watch(case, "coarsen")
    on = case.grad({"y": seed}, ["x"])
    case.launch_options = {"disable": "coarsen"}
    assert_close(on.gradients["x"], case.grad({"y": seed}, ["x"]).gradients["x"])
    return dump.read_text()


def many_threads(device):
    return 6_000_000 if device.kind == "cuda" else 20_000


@pytest.mark.parametrize("name", KERNELS)
def test_ragged_sizes(launch, name):
    body, reference = KERNELS[name]
    case = make(launch, body, 6 * BLOCK + 5)
    case.check(reference, ["x"])


def test_usual_threads_and_the_rest(launch, device):
    """Tests that most threads answer alike, at sizes other than the one that was compiled."""
    body = """if (i >= n || i == 40 || i - 3u >= n - 70u) return;
    y[i] = i % 1000 == 7 ? x[i] : i < 100 || n - 200 <= i ? x[i] * x[i] : x[i] * x[i] * x[i];"""
    case = make(launch, body, many_threads(device))
    dump = watch(case, "coarsen")
    for n in many_threads(device) + 37, 5000, 260, 75:
        other = make(launch, body, n)
        case.grid, case.arguments = other.grid, other.arguments
        x, i = case.arguments["x"], np.arange(n)
        slope = np.where(i % 1000 == 7, 1, np.where((i < 100) | (i >= n - 200), 2 * x, 3 * x * x))
        slope *= (i != 40) & (i >= 3) & (i < n - 67)
        assert_close(case.grad({"y": 1.0}, ["x"]).gradients["x"], slope)
        assert_close(case.jvp({"x": 1.0}).tangents["y"], slope)
    assert dump.read_text().count("// after coarsen") >= 2 and "first_usual" in dump.read_text()


def test_usual_answers_are_those_of_the_users_grid(launch, device):
    n = many_threads(device)
    case = make(launch, "y[i] = blockIdx.x >= gridDim.x / 5 ? x[i] * x[i] : x[i];", n)
    slope = np.where(np.arange(n) >= n // 5, 2 * case.arguments["x"], 1)
    assert_close(case.grad({"y": 1.0}, ["x"]).gradients["x"], slope)


@pytest.mark.parametrize("name", ["both_arms_store", "load_after_a_store", "guarded_division"])
def test_large_grids(launch, device, name):
    dump = assert_same_when_off(make(launch, KERNELS[name][0], many_threads(device) + 37))
    assert "// after coarsen" in dump


@pytest.mark.parametrize("long_axis", range(3))
def test_each_axis(launch, device, long_axis):
    grid = [3, 2, 3]
    grid[long_axis] = many_threads(device) // (6 * BLOCK) | 1
    body = """
    int j = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x * blockDim.x + i;
    y[j] = x[j] * x[j] * (1 + blockIdx.x % 2 + blockIdx.y % 3 + blockIdx.z % 5);"""
    n = int(np.prod(grid)) * BLOCK
    case = launch(kernel("const float *x, float *y", body), grid, BLOCK, x=uneven(n), y=zeros(n))
    dump = assert_same_when_off(case)
    assert f"mul i32 block_index:{'xyz'[long_axis]}, i32:4" in dump


@pytest.mark.parametrize(
    "body",
    [
        "float v = i < n ? x[i] : 0; v *= __shfl_xor_sync(~0u, v, 1); if (i < n) y[i] = v;",
        "if (i < n) for (int j = 0; j < k[i]; j++) y[i] *= x[i];",
        "__shared__ float s[32]; s[t] = x[i % n]; __syncthreads(); if (i < n) y[i] = s[31 - t];",
    ],
    ids=["shuffle", "loop", "shared"],
)
def test_other_kernels_keep_their_grid(launch, device, body):
    assert assert_same_when_off(make(launch, body, many_threads(device))) == ""
