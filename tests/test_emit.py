"""Printed source means what the user's did: integers of every width, atomics, warps and names."""

import numpy as np
import pytest

from kerngrad import Kernel
from tests.support import assert_close, assert_equal, kernel, uneven, zeros

pytestmark = pytest.mark.optimised

WIDTHS = {
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned": np.uint32,
    "long long": np.int64,
    "unsigned long long": np.uint64,
}


def quotient(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


@pytest.mark.parametrize("name", WIDTHS)
def test_integer_edge_cases(launch, name):
    dtype, limits = WIDTHS[name], np.iinfo(WIDTHS[name])
    edges = [limits.min, limits.min + 1, limits.max // 3, limits.max - 1, limits.max, 2, 7]
    edges.append(-3 if limits.min else 1)
    pairs = [(x, y) for x in edges for y in edges if y]
    x, y = (np.array(column, dtype) for column in zip(*pairs, strict=True))
    forms = {
        "(U)a + (U)b": lambda a, b: a + b,
        "(U)a * (U)b": lambda a, b: a * b,
        "a / b": quotient,
        "a % b": lambda a, b: a - quotient(a, b) * b,
        "a / 5": lambda a, b: quotient(a, 5),
        "a >> (b & 7)": lambda a, b: a >> (b & 7),
        "(U)a << (b & 7)": lambda a, b: a << (b & 7),
        "a < b ? ~a : a ^ b": lambda a, b: ~a if a < b else a ^ b,
    }
    stores = "".join(f"out[{k} * n + i] = {form};\n" for k, form in enumerate(forms))
    wide = "unsigned long long" if limits.bits == 64 else "unsigned"
    source = kernel(
        "const T *x, const T *y, T *out, int n",
        f"T a = x[i], b = y[i];\n{stores}",
        before=f"typedef {name} T; typedef {wide} U;",
    )
    out = np.zeros((len(forms), len(pairs)), dtype)
    wanted = [[form(*pair) % 2**limits.bits for pair in pairs] for form in forms.values()]
    got = launch(source, 1, len(pairs), x=x, y=y, out=out, n=len(pairs)).run()["out"]
    assert_equal(got, np.array(wanted, np.uint64).astype(dtype))


def test_a_float_saturates_on_its_way_to_an_integer(launch):
    x = np.array([np.nan, np.inf, -np.inf, 3e9, -3e9, -0.9, 2147483520, -7.5], np.float32)
    source = kernel(
        "const float *x, int *whole, unsigned *natural",
        "whole[i] = __float2int_rz(x[i]); natural[i] = __float2uint_rz(x[i]);",
    )
    arrays = {"whole": np.zeros(8, np.int32), "natural": np.zeros(8, np.uint32)}
    result = launch(source, 1, 8, x=x, **arrays).run()
    top = 2**31 - 1
    assert_equal(result["whole"], [0, top, -top - 1, top, -top - 1, 0, 2147483520, -7])
    assert_equal(result["natural"], [0, 2**32 - 1, 0, 3 * 10**9, 0, 0, 2147483520, 0])


def test_integer_atomics_from_many_blocks(launch):
    source = kernel(
        "int *cells, unsigned *ring, unsigned long long *wide",
        """atomicAdd(&cells[0], i); atomicMax(&cells[1], -i - 5); atomicMin(&cells[2], 9 - i);
           atomicOr(&cells[3], 1 << i % 20); atomicXor(&cells[4], i + 1);
           atomicInc(&ring[0], 6); atomicDec(&ring[1], 6); atomicAdd(wide, 1ull << 40);""",
    )
    n = 200 * 48
    cells = np.array([0, -100, 0, 0, 0], np.int32)
    arrays = {"cells": cells, "ring": np.zeros(2, np.uint32), "wide": np.zeros(1, np.uint64)}
    result = launch(source, 200, 48, **arrays).run()
    assert_equal(result["cells"], [n * (n - 1) // 2, -5, 10 - n, 2**20 - 1, n])
    assert_equal(result["ring"], [n % 7, -n % 7])
    assert_equal(result["wide"], [n << 40])


def test_a_warp_is_together_again_after_an_atomic_that_takes_a_loop(launch):
    maximum = """__device__ void raise_to(double *cell, double v) {
        unsigned long long *bits = (unsigned long long *)cell, old = *bits, seen;
        do {
            seen = old;
            old = atomicCAS(bits, seen, __double_as_longlong(fmax(v, __longlong_as_double(seen))));
        } while (old != seen);
    }"""
    source = kernel(
        "const double *x, double *peak, double *y",
        """__shared__ double tile[32];
           raise_to(&peak[i % 3], x[i]);
           tile[threadIdx.x] = sin(x[i]);
           __syncthreads();
           y[i] = tile[31 - threadIdx.x];""",
        before=maximum,
    )
    x = uneven(96, dtype=np.float64)
    case = launch(source, 3, 32, x=x, peak=np.full(3, -9.0), y=np.zeros(96))
    result = case.run()
    assert_equal(result["peak"], x.reshape(32, 3).max(0))
    assert_close(result["y"], np.sin(x).reshape(3, 32)[:, ::-1].ravel())
    printed = Kernel(case.path).diff(of=["y"], wrt=["x"], block=32)
    assert printed.count("= __activemask();") == printed.count("__syncwarp(contenders);") == 2


@pytest.mark.parametrize("threads", [8, 43, 48])
def test_lanes_that_do_not_exist_hold_zero(launch, threads):
    source = kernel(
        "const float *x, float *y",
        """float v = x[i];
           y[i] = __shfl_down_sync(~0u, v, 5) + 2 * __shfl_xor_sync(~0u, v, 19)
                + 4 * __shfl_up_sync(~0u, v, 3, 8) + 8 * __shfl_sync(~0u, v, 12);""",
    )

    def reference(x, y):
        t, padded = np.arange(threads), np.concatenate([x, np.zeros(64 - threads)])
        down, up = np.where(t % 32 < 27, t + 5, t), np.where(t % 8 >= 3, t - 3, t)
        return {"y": padded[down] + 2 * padded[t ^ 19] + 4 * x[up] + 8 * padded[t // 32 * 32 + 12]}

    launch(source, 1, threads, x=uneven(threads), y=zeros(threads)).check(reference)


def test_awkward_names(launch, tmp_path):
    path = tmp_path / 'a "name" * with ü.cu'
    path.write_text("""
        __global__ void main_(const float *restrict, float *arguments, float kg_lane, int t1) {
            float block_x = restrict[threadIdx.x], worker = block_x * kg_lane, é = worker + t1;
            float scratch = expf(é), expf = scratch * é, int64_t = expf + worker;
            arguments[threadIdx.x] = int64_t * expf;
        }""")
    x = uneven(32)
    case = launch(path, 1, 32, restrict=x, arguments=zeros(32), kg_lane=0.5, t1=1)
    product = np.exp(x / 2 + 1) * (x / 2 + 1)
    assert_close(case.run()["arguments"], (product + x / 2) * product)
