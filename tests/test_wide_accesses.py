"""The fields of a vector, loaded or stored with one instruction on a GPU."""

import numpy as np
import pytest

from tests.support import kernel, uneven, zeros
from tests.support.passes import watch

N = 64
BODY = """float4 v = ((const float4 *)(x + SKEW))[i];
    ((float4 *)(y + SKEW))[i] = make_float4(v.w * v.x, v.z * v.y, v.y, v.x * v.x);"""


@pytest.mark.parametrize("skew", [0, 1, 2])
def test_only_aligned_fields_are_joined(launch, device, skew):
    def reference(x, y):
        a, b, c, d = x[skew:].reshape(N, 4).T
        return {"y": np.r_[y[:skew], np.stack([d * a, c * b, b, a * a], 1).ravel()]}

    source = kernel("const float *x, float *y", BODY.replace("SKEW", str(skew)))
    case = launch(source, 2, 32, x=uneven(4 * N + skew), y=zeros(4 * N + skew))
    dump = watch(case, "source")
    case.check(reference)
    assert ("kg_f32x4" in dump.read_text()) == (device.kind == "cuda" and skew == 0)
