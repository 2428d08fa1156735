"""Recurrences with a large state, whose backward kernels are tried plainly and then reordered."""

import numpy as np
import pytest

from tests.support import assert_close, kernel, uneven, zeros
from tests.support.passes import watch

STATE = """
__shared__ float key[32], decay[32];
float state[SIZE] = {0};
for (int k = 0; k < n; k++) {
    __syncthreads();
    key[t] = x[k * 32 + t]; decay[t] = w[k * 32 + t];
    __syncthreads();
    float value = x[k * 32 + 31 - t], out = 0;
    for (int j = 0; j < SIZE; j++) {
        state[j] = state[j] * decay[j] + key[j] * value;
        out += state[j] * key[31 - j];
    }
    y[k * 32 + t] = out;
}"""
PARAMETERS = "const float *x, const float *w, float *y, int n"


@pytest.fixture(autouse=True)
def forced_passes(monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "always")


def acts(case, name, wrt=("x", "w")):
    file = watch(case, name)
    case.grad({"y": np.ones_like(case.arguments["y"])}, wrt)
    return bool(file.read_text())


def test_an_outer_product_that_decays(launch):
    x, w = uneven((4, 32), seed=1), uneven((4, 32), seed=2)
    source = kernel(PARAMETERS, STATE.replace("SIZE", "9"))
    case = launch(source, 1, 32, x=x, w=w, y=zeros((4, 32)), n=4)

    def reference(x, w, **_):
        state, rows = 0, []
        for key, decay in zip(x, w, strict=True):
            state = state * decay[:9] + np.outer(key[::-1], key[:9])
            rows.append(state @ key[::-1][:9])
        return {"y": np.stack(rows)}

    case.check(reference, ["x", "w"])
    assert acts(case, "plain-kernel")
    assert acts(case, "schedule")


@pytest.mark.parametrize(
    "share",
    [
        "float own = x[t];",
        "float own = __shfl_xor_sync(~0u, x[t ^ 1], 1);",
        "__shared__ float s[64]; s[63 - t] = x[63 - t]; __syncthreads(); float own = s[t];",
    ],
    ids=["thread", "warp", "block"],
)
def test_a_zero_seed_beside_an_infinite_slope_makes_all_who_share_start_again(launch, share):
    body = f"{share} for (int k = 0; k < n; k++) y[k * 64 + t] = sqrtf(own * own + k) * w[t % 8];"
    x, w, seed = uneven(64, seed=1), uneven(8, seed=2), uneven((3, 64), seed=3)
    x[[5, 40]], seed[0, [5, 40]] = 0, 0
    case = launch(kernel(PARAMETERS, body), 1, 64, x=x, w=w, y=zeros((3, 64)), n=3)
    roots = np.sqrt(x.astype(float) ** 2 + np.arange(3)[:, None])
    slopes = np.divide(x, roots, out=np.zeros_like(roots), where=roots > 0)
    gradients = case.grad({"y": seed}, ["x", "w"]).gradients
    assert_close(gradients["x"], (seed * slopes).sum(0) * np.tile(w, 8))
    assert_close(gradients["w"], (seed * roots).reshape(-1, 8).sum(0))


@pytest.mark.parametrize(("rows", "n"), [(11, 75), (3, 20)])
def test_the_warps_of_a_block_add_to_their_weights_once(launch, monkeypatch, rows, n):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")  # or the warps would be joined
    body = f"""int row = i / 32;
    if (row >= {rows}) return;
    for (int k = t % 32; k < n; k += 32) y[row * n + k] = sinf(x[row * n + k] * w[k]) + w[n + k];"""
    x, w = uneven((rows, n), seed=1), uneven((2, n), seed=2)
    case = launch(kernel(PARAMETERS, body), 3, 128, x=x, w=w, y=zeros((rows, n)), n=n)
    case.check(lambda x, w, **_: {"y": np.sin(x * w[0]) + w[1]}, ["x", "w"])
    assert acts(case, "sum-warps")
    assert not acts(case, "stage-adds")


@pytest.mark.parametrize("index", ["t % 64", "t % 32 + blockIdx.x"])
def test_warps_with_different_weights_add_for_themselves(launch, index):
    i = np.arange(256)
    picks = i % 64 if index == "t % 64" else i % 32 + i // 128
    source = kernel(PARAMETERS, f"y[i] = x[i] * w[{index}];")
    case = launch(source, 2, 128, x=uneven(256), w=uneven(64, seed=2), y=zeros(256), n=0)
    case.check(lambda x, w, **_: {"y": x * w[picks]}, ["w"])
    assert not acts(case, "sum-warps", ["w"])


def test_a_rule_that_iterates_never_meets_a_false_nan(launch):
    rule = """#include <kerngrad.cuh>
    __device__ float twice(float x) { return 2 * x; }
    __device__ void iterate(float, float, float d_y, float &d_x) {
        for (float before = -1; d_x != before;) before = d_x, d_x = d_y + 0.5f * d_x;
    }
    KG_REVERSE_RULE(twice, iterate);"""
    source = kernel(PARAMETERS, "y[i] = sqrtf(twice(x[i])) * w[i];", before=rule)
    case = launch(source, 1, 2, x=np.float32([0, 2]), w=np.float32([0, 1]), y=zeros(2), n=0)
    assert_close(case.grad({"y": 1}, ["x"]).gradients["x"], [0, 0.5])
