"""Kernels with nothing to do, derivatives that nobody wants, and launches at a device's limit."""

import re

import numpy as np
import pytest

import kerngrad
from tests.support import Error, Limit, Status, assert_close, assert_equal, kernel, uneven, zeros
from tests.support.memory import Memory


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


def test_a_rules_shared_memory_fits_beside_a_kernel_that_takes_it_all(launch, device):
    before = """#include <kerngrad.cuh>
    __device__ float pass(float v) { return v; }
    __device__ void pass_reverse(float, float, float d, float &d_v) {
        __shared__ float spread[8192];
        spread[128 * threadIdx.x] = d;
        __syncthreads();
        d_v = spread[128 * ((threadIdx.x + 1) % 64)];
        __syncthreads();
    }
    KG_REVERSE_RULE(pass, pass_reverse);"""
    body = """extern __shared__ float all[];
    all[last - t] = sinf(x[i]);
    __syncthreads();
    float v = all[last - (63 - t)];
    y[i] = pass(v * v);"""
    limit = min(device.limit(Limit.SHARED_BYTES), 227 * 1024)
    source = kernel("const float *x, int last, float *y", body, before)
    x, seed = uneven((3, 64), 1), uneven((3, 64), 2)
    case = launch(source, 3, 64, x=x, last=limit // 4 - 1, y=zeros((3, 64)), shared_bytes=limit)
    expected = np.sin(2 * x.astype(np.float64)) * np.roll(seed, -1, 1)[:, ::-1]
    assert_close(case.grad({"y": seed}, ["x"]).gradients["x"], expected)


def test_a_backward_kernels_shared_memory_is_not_added_to_its_kernels(launch):
    source = """#include <kerngrad.cuh>
    __device__ float mirrored(float *tile, float v) {
        tile[200 * threadIdx.x] = v;
        __syncthreads();
        return tile[200 * (31 - threadIdx.x)];
    }
    __global__ void there(const float *x, float *y) {
        __shared__ float tile[6400];
        y[threadIdx.x] = mirrored(tile, x[threadIdx.x]);
    }
    __global__ void back(float *d_x, const float *d_y) {
        __shared__ float tile[6400];
        d_x[threadIdx.x] = 2 * mirrored(tile, d_y[threadIdx.x]);
    }
    KG_BACKWARD_KERNEL(there, back);"""
    settings = {"kernel_name": "there", "launch_options": {"profile": "apple"}}
    case, seed = launch(source, 1, 32, x=uneven(32), y=zeros(32), **settings), uneven(32, 1)
    assert_equal(case.grad({"y": seed}, ["x"]).gradients["x"], 2 * seed[::-1])


def test_a_refused_derivative_has_run_nothing(launch):
    body = "y[i] = 7; y[i + 32] = __int_as_float(__float_as_int(x[i]) * 3);"
    case = launch(kernel("const float *x, float *y", body), 1, 32, x=uneven(32), y=zeros(64))
    with Memory(case.device) as memory, kerngrad.Launch(case.kernel, case.device) as refused:
        x, y = memory.upload(uneven(32)), memory.upload(zeros(64))
        refused.set_shape(1, 32)
        refused.set_buffer("x", x.pointer, "float32", 32)
        refused.set_buffer("y", y.pointer, "float32", 64)
        with case.refuses(Status.UNSUPPORTED, at="__float_as_int"):
            refused.record(["y"], ["x"])
        case.device.wait()
        assert_equal(y.read(), 0)


def test_a_loop_of_unknown_length_takes_nothing_from_the_devices_heap(launch):
    body = "float v = y[i]; while (v < 100) v = v * v + 1; y[i] = v;"
    printed = launch(kernel("float *y", body), 1, 1).kernel.diff()
    kernels = re.findall(r"^(?:static )?__(?:global|device)__.*?^}", printed, re.M | re.S)
    assert any("tape" in text for text in kernels)
    assert not any(re.search(r"\b(malloc|new|alloca)\b", text) for text in kernels)
