"""Kernels with nothing to do, derivatives that nobody wants, and launches at a device's limit."""

import re

import numpy as np
import pytest

from tests.support import Error, Limit, Status, assert_close, assert_equal, kernel, uneven, zeros


@pytest.mark.parametrize("body", ["", "__syncthreads();", "return;", "float unused = a * x[i];"])
def test_a_kernel_that_does_nothing_is_the_identity(launch, body):
    x, direction = uneven(64), uneven(64, seed=2)
    case = launch(kernel("float *x, float a", body), 2, 32, x=x, a=1.5)
    case.run()
    result = case.grad({"x": direction}, ["x", "a"])
    assert_equal(result["x"], x)
    assert_equal(result.gradients["x"], direction)
    assert result.gradients["a"] == 0
    assert_equal(case.jvp({"x": direction, "a": 1})["x"], x)


def test_a_kernel_may_have_no_parameters(launch):
    case = launch("__global__ void nothing() {}", 3, 5)
    assert case.run().outputs == {} == case.jvp({}).tangents


def test_unused_arguments_have_derivative_zero(launch):
    source = kernel(
        "const float *x, const float *idle, float a, int n, float *y", "y[i] = x[i] * x[i];"
    )
    case = launch(source, 2, 32, x=uneven(64), idle=uneven(5, seed=2), a=2.0, n=7, y=zeros(64))
    case.check(lambda x, idle, a, n, y: {"y": x * x})


def test_a_rule_may_give_a_gradient_that_nobody_asked_for(launch):
    before = """#include <kerngrad.cuh>
    __device__ float blend(float a, float b) { return a * b; }
    __device__ void blend_reverse(float a, float b, float, float d, float &d_a, float &d_b) {
        d_a = 2 * b * d;
        d_b = NAN;
    }
    KG_REVERSE_RULE(blend, blend_reverse);"""
    source = kernel("const float *x, const float *w, float *y", "y[i] = blend(x[i], w[i]);", before)
    x, w, seed = uneven(64, 1), uneven(64, 2), uneven(64, 3)
    result = launch(source, 2, 32, x=x, w=w, y=zeros(64)).grad({"y": seed}, ["x"])
    assert_close(result.gradients["x"], 2 * w * seed)


def test_threads_with_nothing_to_add_still_reach_the_reversed_barrier(launch):
    """Only the first thread's load carries a derivative, and only the last one's store."""
    body = """__shared__ float cell;
    if (t == 0) cell = x[blockIdx.x];
    __syncthreads();
    if (t == 95) y[blockIdx.x] = cell * cell;"""
    case = launch(kernel("const float *x, float *y", body), 5, 96, x=uneven(5), y=zeros(5))
    case.check(lambda x, y: {"y": x * x})


def test_too_much_shared_memory_is_counted_as_its_limit_is(launch):
    body = """__shared__ float fixed[1024];
    extern __shared__ float sized[];
    fixed[t] = sized[t] = y[t];
    __syncthreads();
    y[t] = fixed[31 - t] * sized[t ^ 1];"""
    case = launch(kernel("float *y", body), 1, 32, y=uneven(32))
    limit = case.device.limit(Limit.SHARED_BYTES)
    case.shared_bytes = limit - 4096
    case.check(lambda y: {"y": y[::-1] * y[np.arange(32) ^ 1]})
    case.shared_bytes += 16
    for attempt in case.run, lambda: case.jvp({"y": 1}), lambda: case.grad({"y": 1}, ["y"]):
        with pytest.raises(Error) as caught:
            attempt()
        assert caught.value.status == Status.BAD_ARGUMENT
        assert {4096, case.shared_bytes, limit} <= set(
            map(int, re.findall(r"\d+", str(caught.value)))
        )


def test_a_loop_of_unknown_length_takes_nothing_from_the_devices_heap(launch):
    body = "float v = y[i]; while (v < 100) v = v * v + 1; y[i] = v;"
    printed = launch(kernel("float *y", body), 1, 1).kernel.diff()
    kernels = re.findall(r"^(?:static )?__(?:global|device)__.*?^}", printed, re.M | re.S)
    assert any("tape" in text for text in kernels)
    assert not any(re.search(r"\b(malloc|new|alloca)\b", text) for text in kernels)
