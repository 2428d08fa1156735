"""A float keeps its derivative while its bits move as an integer, or the kernel is refused."""

import numpy as np
import pytest

from tests.support import Status, assert_close, uneven
from tests.support.compare import integers, zeros

GRID, BLOCK = 2, 32
COUNT = GRID * BLOCK


def kernel(body, element="float", more=""):
    return f"""__global__ void bits(const {element} *x, {element} *y{more}) {{
        int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
        {body}
    }}"""


def swapped(values, mask):
    return values[np.arange(len(values)) ^ mask]


def magnitude(values):
    return np.where(values.real < 0, -values, values)


def test_registers(launch):
    body = """int a = __float_as_int(x[i] * x[i]), b = ((const int *)x)[i];
        for (int k = 0; k < n; k++) {
            int c = __shfl_xor_sync(~0u, a, 1);
            a = b;
            b = c;
        }
        if (t % 4 == 1) a = __float_as_int(sinf(x[i]));
        if (t % 4 == 2) a = 0x40000000;
        long long pair = (long long)a << 32 | (unsigned)b;
        pair = __shfl_xor_sync(~0u, pair, 2);
        y[i] = __int_as_float(pair >> 32) * __int_as_float((int)pair);"""

    def reference(x, y, n):
        a, b = x * x, x
        for _ in range(n):
            a, b = b, swapped(a, 1)
        a = np.choose(np.arange(COUNT) % 4, [a, np.sin(x), 2, a])
        return {"y": swapped(a * b, 2)}

    source = kernel(body, more=", int n")
    launch(source, GRID, BLOCK, x=uneven(COUNT), y=zeros(COUNT), n=3).check(reference)


def test_integer_memory_of_every_space(launch):
    body = """__shared__ int4 tile[32];
        tile[t] = ((const int4 *)x)[i];
        __syncthreads();
        int4 v = tile[t ^ 1];
        int own[4] = {v.x, v.y, v.z, v.w};
        for (int k = 0; k < 4; k++) scratch[4 * i + k] = own[k ^ mask];
        __syncthreads();
        for (int k = 0; k < 3; k++) y[4 * i + k] = sinf(__int_as_float(scratch[4 * (i ^ 2) + k]));
        ((int *)y)[4 * i + 3] = scratch[4 * (i ^ 2) + 3];"""

    def reference(x, mask, **_):
        moved = swapped(x, 12 + mask)
        return {"y": np.where(np.arange(len(x)) % 4 == 3, moved, np.sin(moved))}

    x, scratch = uneven(4 * COUNT), np.zeros(4 * COUNT, np.int32)
    source = kernel(body, more=", int *scratch, int mask")
    launch(source, GRID, BLOCK, x=x, y=zeros(x.shape), scratch=scratch, mask=1).check(reference)


def test_sign_bits(launch):
    body = """unsigned a = __float_as_uint(x[i]), b = __float_as_uint(x[i ^ 1]);
        y[i] = __uint_as_float(a ^ 0x80000000) + 2 * __uint_as_float(a & 0x7fffffff) +
               4 * __uint_as_float(a | 0x80000000) + 8 * __uint_as_float(a ^ t << 31) +
               16 * __uint_as_float((a & 0x7fffffff) | (b & 0x80000000)) +
               32 * __int_as_float(max((int)a, 0));"""

    def reference(x, y):
        size, signs = magnitude(x), np.sign(swapped(x, 1).real)
        flipped = x * (-1) ** np.arange(COUNT)
        return {"y": -x - 2 * size + 8 * flipped + 16 * size * signs + 32 * x * (x.real > 0)}

    launch(kernel(body), GRID, BLOCK, x=uneven(COUNT), y=zeros(COUNT)).check(reference)


def test_doubles_in_halves(launch):
    body = """__shared__ int4 tile[32];
        int4 v = ((const int4 *)x)[i];
        tile[t] = make_int4(v.z, v.w, v.x, v.y);
        __syncthreads();
        for (int k = 0; k < 2; k++) {
            double a = sin(((double *)tile)[2 * (t ^ 1) + k]);
            int low = __shfl_xor_sync(~0u, __double2loint(a), 2);
            int high = __shfl_xor_sync(~0u, __double2hiint(a), 2);
            y[2 * i + k] = __hiloint2double(high ^ 0x80000000, low);
        }"""
    x = uneven(2 * COUNT, dtype=np.float64)
    case = launch(kernel(body, "double"), GRID, BLOCK, x=x, y=np.zeros_like(x))
    case.check(lambda x, y: {"y": -np.sin(swapped(x, 7))})


def test_floats_in_a_double(launch):
    body = """__shared__ double tile[32];
        tile[t] = __shfl_xor_sync(~0u, ((const double *)x)[i], 1);
        __syncthreads();
        double pair = tile[t ^ 2];
        y[2 * i] = sinf(__int_as_float(__double2loint(pair)));
        y[2 * i + 1] = sinf(((float *)tile)[2 * (t ^ 2) + 1]);"""
    case = launch(kernel(body), GRID, BLOCK, x=uneven(2 * COUNT), y=zeros(2 * COUNT))
    case.check(lambda x, y: {"y": np.sin(swapped(x, 6))})


def test_pairs_of_halves(launch):
    body = """__shared__ float tile[32];
        tile[t] = ((const float *)x)[i];
        __syncthreads();
        unsigned pair = __shfl_xor_sync(~0u, __float_as_uint(tile[t ^ 1]), 2) ^ 0x80000000;
        float low = __builtin_bit_cast(_Float16, (unsigned short)pair);
        unsigned short square = __builtin_bit_cast(unsigned short, (_Float16)(low * low));
        ((unsigned *)y)[i] = square | (pair & 0xffff0000);"""

    def reference(x, y):
        moved = swapped(x, 6)
        return {"y": np.where(np.arange(len(x)) % 2, -moved, moved * moved)}

    x = uneven(2 * COUNT, dtype=np.float16)
    launch(kernel(body, "_Float16"), GRID, BLOCK, x=x, y=np.zeros_like(x)).check(reference)


def test_bfloat16_widened_by_shifts(launch):
    body = """__shared__ unsigned short tile[32];
        tile[t] = __builtin_bit_cast(unsigned short, (__bf16)x[i]);
        __syncthreads();
        unsigned pair = ((unsigned *)tile)[t / 2];
        y[i] = __uint_as_float(pair << 16) * __uint_as_float(pair & 0xffff0000) +
               __uint_as_float((unsigned)tile[t ^ 2] << 16);"""
    x = (integers(COUNT, 1, 64) / 16 - 2).astype(np.float32)
    case = launch(kernel(body), GRID, BLOCK, x=x, y=zeros(COUNT))
    case.check(lambda x, y: {"y": x * swapped(x, 1) + swapped(x, 2)}, tolerance=1e-2)


def test_bits_that_carry_nothing(launch):
    body = """unsigned a = __float_as_uint(x[i]);
        hash[i] = a * 2654435761u;
        float noise = __uint_as_float(0x3f800000 | (i * 40503u & 0x7fffff));
        float scale = __uint_as_float(a & 0x7f800000);
        y[i] = (a & 1 ? x[i] : x[a % 64]) * noise / scale + (float)(a >> 31);"""
    x = uneven(COUNT)
    a = x.view(np.uint32)
    noise = (0x3F800000 | np.arange(COUNT, dtype=np.uint32) * 40503 & 0x7FFFFF).view(np.float32)
    scale = (a & 0x7F800000).view(np.float32)
    source = kernel(body, more=", unsigned *hash")
    case = launch(source, GRID, BLOCK, x=x, y=zeros(COUNT), hash=np.zeros_like(a))
    case.check(lambda x, **_: {"y": np.where(a & 1, x, x[a % 64]) * noise / scale + (a >> 31)})


CARVED = """extern __shared__ float sums[];
    int *counts = (int *)(sums + start), *copies = counts + 32;
    sums[t] = 0;
    __syncthreads();
    counts[t] = 1;
    __syncthreads();
    atomicAdd(&sums[bin[i]], x[i] * x[i]);
    atomicAdd(&counts[bin[i]], 1);
    __syncthreads();
    counts[t] += 1;
    copies[t] = counts[t];
    __syncthreads();
    y[i] = sums[bin[i]] / copies[bin[i]];"""


def carved(launch, start):
    arguments = {"x": uneven(COUNT), "y": zeros(COUNT), "bin": integers(COUNT, 1, 6)}
    source = kernel(CARVED, more=", const int *bin, int start")
    return launch(source, GRID, BLOCK, **arguments, start=start, shared_bytes=384)


def test_integers_beside_floats_in_shared_memory(launch):
    def reference(x, y, bin, start):
        cell = bin + np.arange(COUNT) // BLOCK * BLOCK
        same = cell[:, None] == cell
        return {"y": same @ (x * x) / (same.sum(1) + 2)}

    carved(launch, 32).check(reference)


def test_integers_over_floats_are_caught_as_they_run(launch):
    body = """extern __shared__ float values[];
        int *words = (int *)values + start;
        words[t] = 3;
        __syncthreads();
        values[t] = x[i];
        __syncthreads();
        y[i] = values[t] + words[t];"""
    x, source = uneven(COUNT), kernel(body, more=", int start")
    case = launch(source, GRID, BLOCK, x=x, y=zeros(COUNT), start=32, shared_bytes=256)
    assert_close(case.grad({"y": x}, ["x"]).gradients["x"], x)
    case.arguments["start"] = 31
    with case.refuses(Status.KERNEL_FAULT, "bits", "int32", at="+ words[t]"):
        case.grad({"y": x}, ["x"])
    with case.refuses(Status.KERNEL_FAULT, "bits", "int32", at="+ words[t]"):
        case.jvp({"x": x})


def test_a_global_workspace_of_two_types(launch):
    body = """float *values = (float *)work;
        int *counts = work + start;
        values[i] = x[i] * x[i];
        counts[i] += t;
        __syncthreads();
        y[i] = values[i ^ 1] * counts[i ^ 2];"""
    work, source = integers(2 * COUNT, 1, 5), kernel(body, more=", int *work, int start")
    counts = swapped(work[COUNT:] + np.arange(COUNT) % BLOCK, 2)
    case = launch(source, GRID, BLOCK, x=uneven(COUNT), y=zeros(COUNT), work=work, start=COUNT)
    case.check(lambda x, **_: {"y": swapped(x * x, 1) * counts})


def test_keys_that_pack_a_value_with_its_index(launch):
    body = """__shared__ unsigned long long keys[32];
        keys[t] = (unsigned long long)__float_as_uint(x[i] * x[i]) << 32 | t;
        __syncthreads();
        unsigned long long best = keys[t ^ 1];
        for (int step = 16; step; step /= 2) best = max(best, __shfl_xor_sync(~0u, best, step));
        y[i] = __uint_as_float(best >> 32) * (float)(unsigned)best;"""

    def reference(x, y):
        squares = (x * x).reshape(GRID, BLOCK)
        where = squares.real.argmax(1)
        return {"y": np.repeat(squares[np.arange(GRID), where] * where, BLOCK)}

    launch(kernel(body), GRID, BLOCK, x=uneven(COUNT), y=zeros(COUNT)).check(reference)


def test_bytes_and_exchanges(launch):
    body = """__shared__ char bytes[128];
        for (int k = 0; k < 4; k++) bytes[4 * t + k] = ((const char *)(x + i))[k];
        __syncthreads();
        float v;
        for (int k = 0; k < 4; k++) ((char *)&v)[k] = bytes[4 * (t ^ 1) + k];
        if (t % 2) atomicExch((int *)y + i, __float_as_int(v * v));
        if (t % 4 == 0) atomicExch((int *)y + i, 0);"""

    def reference(x, y):
        return {
            "y": np.where(np.arange(COUNT) % 2, swapped(x * x, 1), y * (np.arange(COUNT) % 4 > 0))
        }

    launch(kernel(body), GRID, BLOCK, x=uneven(COUNT), y=uneven(COUNT, 1)).check(reference)


def test_indices_kept_as_floats(launch):
    body = """extern __shared__ float cells[];
        cells[t] = x[i];
        cells[start + t] = __int_as_float(t ^ 3);
        __syncthreads();
        int other = __float_as_int(cells[start + (t ^ 1)]);
        y[i] = cells[other] * other;"""
    source = kernel(body, more=", int start")
    case = launch(source, GRID, BLOCK, x=uneven(COUNT), y=zeros(COUNT), start=32, shared_bytes=256)
    case.check(lambda x, **_: {"y": swapped(x, 2) * (np.arange(COUNT) % BLOCK ^ 2)})


def test_floats_of_two_widths_in_one_buffer(launch):
    body = """extern __shared__ double wide[];
        float *narrow = (float *)(wide + start);
        narrow[t] = x[i];
        __syncthreads();
        wide[t] = (double)x[i] * x[i];
        __syncthreads();
        y[i] = narrow[t ^ 1] * wide[t ^ 2];"""
    source = kernel(body, more=", int start")
    case = launch(source, GRID, BLOCK, x=uneven(COUNT), y=zeros(COUNT), start=32, shared_bytes=384)
    case.check(lambda x, **_: {"y": swapped(x, 1) * swapped(x * x, 2)})
    case.arguments["start"] = 31
    with case.refuses(Status.KERNEL_FAULT, "bits", "float32", at="narrow[t ^ 1]"):
        case.grad({"y": 1.0}, ["x"])


def test_mixed_structs_copied_as_words(launch):
    body = """struct Item { float v; int k; float w; };
        __shared__ Item items[32], copies[32];
        items[t] = {x[i], t, x[i] * x[i]};
        __syncthreads();
        for (int k = t; k < 96; k += 32) ((int *)copies)[k] = ((int *)items)[k];
        __syncthreads();
        y[i] = copies[t ^ 2].v * copies[t ^ 2].k + copies[t ^ 2].w;"""
    case = launch(kernel(body), GRID, BLOCK, x=uneven(COUNT), y=zeros(COUNT))
    case.check(lambda x, y: {"y": swapped(x * (np.arange(COUNT) % BLOCK + x), 2)})


def test_integer_reductions_of_a_warp(launch):
    body = """unsigned mask = t < 12 ? 0xfff : ~0xfff, bits = __float_as_uint(x[i] * x[i]);
        float range = __uint_as_float(__reduce_max_sync(mask, bits)) -
                      __int_as_float(__reduce_min_sync(mask, (int)bits));
        y[i] = range * __reduce_add_sync(mask, -t) * __reduce_or_sync(mask, 1u * t);"""

    def reference(x, y):
        for start in range(0, COUNT, BLOCK):
            for lanes in np.arange(12), np.arange(12, BLOCK):
                squares = np.sort(x[start + lanes] ** 2)
                factor = -lanes.sum() * np.bitwise_or.reduce(lanes)
                y[start + lanes] = (squares[-1] - squares[0]) * factor
        return {"y": y}

    launch(kernel(body), GRID, BLOCK, x=uneven(COUNT), y=zeros(COUNT)).check(reference, ["x"])


ROUNDINGS = {
    "bits & 0xffff0000": lambda bits: bits & 0xFFFF0000,
    "bits & 0xffffe000": lambda bits: bits & 0xFFFFE000,
    "bits & ~63 | i & 63": lambda bits: bits & 0xFFFFFFC0 | np.arange(COUNT, dtype=np.uint32),
    "(bits & 0xffff) > 1000 * i ? bits | 0xffff : bits & ~0xffff": lambda bits: np.where(
        bits & 0xFFFF > 1000 * np.arange(COUNT), bits | 0xFFFF, bits & 0xFFFF0000
    ),
}


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_change_of_the_low_bits_is_a_rounding(launch, rounding, factor):
    body = f"unsigned bits = __float_as_uint({factor} * x[i]); y[i] = __uint_as_float({rounding});"
    x, seed = uneven(COUNT), uneven(COUNT, seed=1)
    x[:4] = np.inf, 0.0, -0.0, -1e-44
    case = launch(kernel(body), GRID, BLOCK, x=x, y=zeros(COUNT))
    result = case.grad({"y": seed}, ["x"])
    expected = ROUNDINGS[rounding]((factor * x).view(np.uint32))
    np.testing.assert_array_equal(result["y"].view(np.uint32), expected)
    assert_close(result.gradients["x"][1:], factor * seed[1:])
    assert_close(case.jvp({"x": seed}).tangents["y"][1:], factor * seed[1:])


@pytest.mark.parametrize(
    "line",
    [
        "y[i] = __uint_as_float(__float_as_uint(x[i]) & 0xfff00000);",
        "y[i] = __int_as_float(__float_as_int(x[i]) & ~0xffff | __float_as_uint(x[t ^ 1]) >> 16);",
        "y[i] = __int_as_float(0x5f3759df - (__float_as_int(x[i]) >> 1));",
        "y[i] = __float_as_int(x[i]) * 8.262958e-8f - 87.989971f;",
        "((int *)y)[i] = ((const int *)x)[i] + (1 << 23);",
        "for (int k = 0; k < t; k++) ((char *)(y + i))[k % 4] = ((const char *)(x + i))[k % 4];",
        "y[i] = ((const _Float16 *)x)[i];",
        "((_Float16 *)y)[i] = x[i];",
        "atomicOr((int *)y, __float_as_int(x[i]));",
        "y[i] = __uint_as_float(__reduce_xor_sync(~0u, __float_as_uint(x[i])));",
    ],
)
def test_other_routes_are_refused(launch, line):
    case = launch(kernel(line), GRID, BLOCK, x=uneven(COUNT), y=zeros(COUNT))
    with case.refuses(Status.UNSUPPORTED, "bits", "derivative", at=line):
        case.grad({"y": 1.0}, ["x"])
    with case.refuses(Status.UNSUPPORTED, "bits", "derivative", at=line):
        case.jvp({"x": 1.0})


def test_a_store_over_part_of_a_float_is_a_fault_only_where_the_rest_is_used(launch):
    body = """__shared__ float s[32];
    s[t] = x[t];
    for (int k = 0; k < bytes; k++) ((char *)(s + t))[k] = 0;
    y[t] = s[t] + x[t]; // read
    if (tear) ((short *)y)[2 * t] = 0; // result"""
    x = uneven(32, seed=1)
    source = kernel(body, more=", int bytes, bool tear")
    case = launch(source, 1, 32, x=x, y=zeros(32), bytes=4, tear=False)
    case.check_slopes(x, x=np.ones(32))
    for changes, line in ({"bytes": 2}, "// read"), ({"bytes": 0, "tear": True}, "// result"):
        case.arguments |= changes
        with case.refuses(Status.KERNEL_FAULT, "only a part", at=line):
            case.grad({"y": 1}, ["x"])
