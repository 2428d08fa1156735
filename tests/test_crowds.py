"""Lanes that are likely to add to one address sum first, and are right where the guess is not."""

import numpy as np
import pytest

from tests.support import assert_close, kernel, uneven, zeros
from tests.support.passes import watch

COUNT, BLOCK, CHANNELS = 1000, 128, 7
PARAMETERS = "const float *x, const float *g, const float *b, int n, int width, float *y"
CHANNEL = f"int c = j / width % {CHANNELS};"
WALKS = {
    "returns": f"int j = i; if (j >= n) return; {CHANNEL} STATEMENT",
    "strides": f"for (int j = i; j < n; j += blockDim.x * gridDim.x) {{ {CHANNEL} STATEMENT }}",
}
MASKED = "y[j] = x[j] > 0 ? g[c] * x[j] + b[c] : b[c];"


@pytest.fixture(autouse=True)
def gpu_passes(monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")


def scale_by_channel(launch, walk, width, real="float"):
    source = kernel(PARAMETERS, WALKS[walk].replace("STATEMENT", MASKED)).replace("float", real)
    dtype = np.float32 if real == "float" else np.float64
    x, g, b = (uneven(n, seed=n).astype(dtype) for n in (COUNT, CHANNELS, CHANNELS + 1))
    blocks = 8 if walk == "returns" else 1
    return launch(source, blocks, BLOCK, x=x, g=g, b=b, n=COUNT, width=width, y=np.zeros_like(x))


def assert_right(case):
    x, seed = case.arguments["x"], uneven(COUNT, seed=5).astype(float)
    channels = np.arange(COUNT) // case.arguments["width"] % CHANNELS
    gradients = case.grad({"y": seed}, ["g", "b"]).gradients
    assert_close(gradients["g"], np.bincount(channels, seed * np.maximum(x, 0), CHANNELS), 2e-5)
    assert_close(gradients["b"], np.bincount(channels, seed, CHANNELS + 1), 2e-5)


def sums_lanes(case, wrt):
    return any("across lanes" in line for line in case.explain(["y"], wrt))


@pytest.mark.parametrize(
    ("walk", "real"), [("returns", "float"), ("strides", "float"), ("returns", "double")]
)
def test_code_for_long_runs_serves_any(launch, walk, real):
    case = scale_by_channel(launch, walk, 100, real)
    assert sums_lanes(case, ["g", "b"])
    for width in 100, 1000, 32, 19, 5, 1:
        case.arguments["width"] = width
        assert_right(case)


def test_code_for_short_runs_serves_any(launch):
    case = scale_by_channel(launch, "returns", 6)
    dump = watch(case, "reduce-adds")
    for width in 6, 100, 1:
        case.arguments["width"] = width
        assert_right(case)
    assert "shuffle_xor" in dump.read_text()


def test_lanes_with_addresses_of_their_own_are_not_summed(launch):
    assert not sums_lanes(scale_by_channel(launch, "returns", 1), ["g", "b"])


def test_a_tap_that_no_lane_uses_is_not_touched(launch):
    """The first channel has no tap before its own, and that address lies outside `w`."""
    body = """int c = i / width; float sum = 0;
        for (int k = 0; k < 3; k++) if (c + k > 0 && (i + k) % 5) sum += w[c + k - 1] * x[i];
        y[i] = sum;"""
    x, w = uneven(256), uneven(7, seed=1)
    parameters = "const float *x, const float *w, int width, float *y"
    options = {"checked": "1"}
    case = launch(
        kernel(parameters, body), 2, 128, x=x, w=w, width=48, y=zeros(256), launch_options=options
    )
    i = np.arange(256)

    def reference(x, w, width, y):
        c = i // width
        taps = (np.where((c + k > 0) & ((i + k) % 5 > 0), w[c + k - 1], 0) for k in range(3))
        return {"y": sum(taps) * x}

    case.check(reference, ["w"])
    case.launch_options.clear()
    case.check(reference, ["w"])
    assert sums_lanes(case, ["w"])


@pytest.mark.parametrize(
    ("block", "row"), [((16, 1), "0"), ((8, 12), "threadIdx.y / 3"), ((4, 8), "threadIdx.y ^ 5")]
)
def test_lanes_that_are_shown_to_agree(launch, block, row):
    threads = block[0] * block[1]
    body = f"int j = threadIdx.y * blockDim.x + t; y[j] = x[j] * w[{row}];"
    source = kernel("const float *x, const float *w, float *y", body)
    case = launch(source, 1, block, x=uneven(threads), w=uneven(8, seed=1), y=zeros(threads))
    ys = np.arange(threads) // block[0]
    rows = {"0": 0 * ys, "threadIdx.y / 3": ys // 3, "threadIdx.y ^ 5": ys ^ 5}[row]
    case.check(lambda x, w, y: {"y": x * w[rows]}, ["w"])
