"""Derivatives of 16-bit buffers go straight to and from the caller's, unless they are summed."""

import numpy as np
import pytest

from tests.support import assert_close, kernel, uneven, zeros

INDICES = np.arange(100)


@pytest.mark.parametrize(
    ("body", "reference", "conversions"),
    [
        ("y[i] = sinf(x[i]);", lambda x, y: np.sin(x), 0),
        ("if (i % 3) y[i] = sinf(x[99 - i]);", lambda x, y: np.sin(x[::-1]) * (INDICES % 3 > 0), 0),
        ("y[i] = sinf(x[i / 4]);", lambda x, y: np.sin(x[INDICES // 4]), 1),
        ("atomicAdd(&y[i], __float2half(sinf(x[i])));", lambda x, y: np.sin(x), 0),
        (
            "if (i < 50) ((half2 *)y)[i] = __hmul2(((half2 *)x)[i], ((half2 *)x)[i]);",
            lambda x, y: x * x,
            0,
        ),
    ],
)
def test_only_a_gradient_that_is_summed_is_converted(launch, body, reference, conversions):
    source = "#include <cuda_fp16.h>\n" + kernel("half *x, half *y", f"if (i < 100) {{ {body} }}")
    x, y = uneven(100).astype(np.float16), zeros(100).astype(np.float16)
    case = launch(source, 2, 64, x=x, y=y)
    case.check(lambda x, y: {"y": reference(x, y)}, ["x"])
    assert sum("conversion" in line for line in case.explain(["y"], ["x"])) == conversions


def test_a_tangent_that_is_partly_overwritten_keeps_the_rest(launch):
    source = "#include <cuda_fp16.h>\n" + kernel("half *x, half *y", "if (i < 7) y[i] = x[i];")
    x, y = (uneven(10, seed).astype(np.float16) for seed in (1, 2))
    case = launch(source, 1, 32, x=x, y=y)
    case.check(lambda x, y: {"y": np.concatenate([x[:7], y[7:]])})


def test_many_small_shares_are_summed_in_float32(launch):
    source = "#include <cuda_fp16.h>\n" + kernel("half *x, half *y", "y[i] = x[i % 2];")
    case = launch(source, 32, 256, x=np.ones(2, np.float16), y=np.zeros(8192, np.float16))
    assert_close(case.grad({"y": np.ones(8192)}, ["x"]).gradients["x"], [4096, 4096])
