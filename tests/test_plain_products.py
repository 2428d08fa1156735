"""Trying plain multiplies first changes no derivative, even beside a masked NaN or infinity."""

import numpy as np
import pytest

from tests.support import kernel, uneven

SIZE = 64
BODIES = {
    "straight": "y[i] = sqrtf(x[i]) * w[t] * logf(x[i]) + x[i] * w[t] * w[t];",
    "select": "float v = w[t] * x[i] * rsqrtf(x[i]); y[i] = x[i] > 0.1f && x[i] < 9 ? v : w[t];",
    "loop": """float sum = 0;
        for (int k = 0; k < blockDim.x; k += 7) sum += sqrtf(x[i] * fabsf(w[k])) * w[t];
        y[i] = sum * w[t];""",
    "shuffles in a loop": """float v = sqrtf(x[i]), sum = 0;
        for (int k = 0; k < blockDim.x / 8; k++) {
            sum += w[k] * v;
            v = w[t] * __shfl_xor_sync(0xffffffffu, v, 1);
        }
        y[i] = sum;""",
    "through memory": """__shared__ float s[64];
        s[t] = sqrtf(x[i]) * w[t];
        y[i] = s[t] * x[i];
        __syncthreads();
        y[i] += s[t ^ 1] * logf(x[i]);""",
    "stored as half": "y[i] = __half2float(__float2half(sqrtf(x[i]) * w[t])) * w[t];",
}


@pytest.mark.parametrize("name", BODIES)
def test_masked_edges(launch, monkeypatch, tmp_path, name):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "always")
    header = "#include <cuda_fp16.h>"
    source = kernel("const float *x, const float *w, float *y", BODIES[name], header)
    x, w = np.abs(uneven(SIZE, seed=1)) + 0.25, uneven(SIZE, seed=2)
    x[2:8] = 0, 0, np.inf, np.inf, -1, np.nan
    dx, dy = uneven(SIZE, seed=3), uneven(SIZE, seed=4)
    dx[2:8] = dy[2:8] = 0

    def derivatives(**options):
        case = launch(source, 1, SIZE, x=x, w=w, y=np.zeros_like(x), launch_options=options)
        return case.jvp({"x": dx}).tangents["y"], case.grad({"y": dy}, ["x"]).gradients["x"]

    dump = tmp_path / "dump"
    tried = derivatives(disable="fuse,plain-kernel", dump="plain-products", dump_file=str(dump))
    assert "fne" in dump.read_text()
    for got, wanted in zip(
        tried, derivatives(disable="fuse,plain-kernel,plain-products"), strict=True
    ):
        assert np.isfinite(wanted).all() and wanted.any()
        np.testing.assert_array_equal(got, wanted)
