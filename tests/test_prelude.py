"""The stand-ins for CUDA's headers: intrinsics, 16-bit floats, groups, CUB and PyTorch."""

import numpy as np

from tests.support import assert_close, assert_equal, kernel, uneven, zeros

WORD = 2**32


def signed(word):
    return word - WORD * (word >= WORD // 2)


def run_expressions(launch, expressions, words):
    """Evaluates each expression in `a` and `b`, two neighbouring words, in one warp."""
    body = "unsigned a = x[t], b = x[t ^ 1];\n"
    body += "".join(f"y[{row} * 32 + t] = {text};\n" for row, text in enumerate(expressions))
    results = np.zeros((len(expressions), 32), np.uint32)
    source = kernel("const unsigned *x, unsigned *y", body)
    return launch(source, 1, 32, x=np.uint32(words), y=results).run()["y"]


def test_integer_intrinsics(launch):
    def wide(a, b):
        return a * WORD + b

    meanings = {
        "__popc(a)": lambda a, b: a.bit_count(),
        "__clz(a)": lambda a, b: 32 - a.bit_length(),
        "__ffs(a)": lambda a, b: (a & -a).bit_length(),
        "__ffsll((long long)a << 32)": lambda a, b: ((a & -a) << 32).bit_length(),
        "__brev(a)": lambda a, b: int(f"{a:032b}"[::-1], 2),
        "min((int)a, (int)b)": lambda a, b: min(signed(a), signed(b)),
        "max((int)a, b)": max,
        "abs((int)a / 2)": lambda a, b: abs(signed(a)) // 2,
        "__mulhi(a, b)": lambda a, b: signed(a) * signed(b) >> 32,
        "__umul24(a, b)": lambda a, b: (a % 2**24) * (b % 2**24),
        "__umul64hi(a * 0x100000000 + b, b * 0x100000000 + a)": lambda a, b: (
            wide(a, b) * wide(b, a) >> 64
        ),
        "__mul64hi(a * 0x100000000ul + b, b * 0x100000000ul + a)": lambda a, b: (
            wide(signed(a), b) * wide(signed(b), a) >> 64
        ),
        "__rhadd(a, b)": lambda a, b: (signed(a) + signed(b) + 1) >> 1,
        "__sad(a, b, 5)": lambda a, b: abs(signed(a) - signed(b)) + 5,
        "__funnelshift_l(a, b, b)": lambda a, b: wide(b, a) << b % 32 >> 32,
        "__funnelshift_rc(a, b, b)": lambda a, b: wide(b, a) >> min(b, 32),
        "__byte_perm(a, b, 0x4503)": lambda a, b: (
            a >> 24 | (a & 255) << 8 | (b & 0xFF00) << 8 | b << 24
        ),
    }
    words = [0, 1, 7, WORD - 1, WORD // 2, *np.random.default_rng(0).integers(0, WORD, 27).tolist()]
    for row, (text, meaning) in zip(
        run_expressions(launch, meanings, words), meanings.items(), strict=True
    ):
        assert_equal(row, [meaning(words[t], words[t ^ 1]) % WORD for t in range(32)], text)


def test_intrinsics_on_packed_integers(launch):
    words = np.uint32([0, WORD - 1, 0x80808080, 0x7F80FF7F, 0x80007FFF, 0x80007FFF])
    words = np.append(words, np.random.default_rng(0).integers(0, WORD, 26, np.uint32))
    others = words[np.arange(32) ^ 1]
    expected = {}
    for letter, kind in ("s", "i"), ("u", "u"):
        for count in 2, 4:
            lane = np.dtype(f"{kind}{4 // count}")
            a, b = (w.view(lane).reshape(32, count).astype(np.int64) for w in (words, others))
            ends = np.iinfo(lane).min, np.iinfo(lane).max
            lanes = {
                f"add{letter}s": np.clip(a + b, *ends),
                f"sub{letter}s": np.clip(a - b, *ends),
                f"max{letter}": np.maximum(a, b),
                f"absdiff{letter}": abs(a - b),
                f"cmpge{letter}": -1 * (a >= b),
                f"setlt{letter}": a < b,
            } | ({"sub": a - b} if kind == "i" else {"avgu": (a + b + 1) // 2})
            for name, values in lanes.items():
                expected[f"__v{name}{count}(a, b)"] = values.astype(lane).view(np.uint32)
            expected[f"__vsad{letter}{count}(a, b)"] = abs(a - b).sum(1)
            if kind == "i":
                expected[f"__vabsss{count}(a)"] = abs(a).clip(*ends).astype(lane).view(np.uint32)
        cast, pairs = "(int)" * (kind == "i"), words.view(f"{kind}2").reshape(32, 2)
        expected[f"__dp4a({cast}a, {cast}b, {cast}5u)"] = ((a * b).sum(1) + 5) % WORD
        expected[f"__dp2a_hi({cast}a, {cast}b, {cast}5u)"] = ((pairs * b[:, 2:]).sum(1) + 5) % WORD
    for row, text in zip(run_expressions(launch, expected, words), expected, strict=True):
        assert_equal(row, expected[text], text)


def test_matches_and_integer_reductions(launch):
    words = [(t % 5 * 0x3A5B0C71 | 0x100) % WORD for t in range(32)]
    expected = {
        "__match_any_sync(~0u, a)": [sum(1 << k for k in range(t % 5, 32, 5)) for t in range(32)],
        "__reduce_add_sync(~0u, a)": sum(words) % WORD,
        "__reduce_max_sync(~0u, a)": max(words),
        "__reduce_min_sync(~0u, (int)a)": min(words, key=signed),
        "__reduce_and_sync(~0u, a)": np.bitwise_and.reduce(words),
        "__reduce_xor_sync(~0u, a)": np.bitwise_xor.reduce(words),
        "__all_sync(~0u, a & 0x100) + 2 * __all(a & 1) + 4 * __any(a & 1)": 5,
    }
    for row, (text, values) in zip(
        run_expressions(launch, expected, words), expected.items(), strict=True
    ):
        assert_equal(row, values, text)


def test_sixteen_bit_floats_round_at_each_step(launch):
    body = """
    half2 pair = __hfma2(x[t], x[t], __float2half2_rn(gain));
    half low = __shfl_xor_sync(~0u, pair.x, 1);
    low *= pair.y - half(1);
    y[t] = low;
    z[t] = (float)__nv_bfloat16(low) + (low < pair.y);"""
    source = kernel("const half2 *x, half gain, half *y, float *z", body, "#include <cuda_bf16.h>")
    x = uneven((32, 2), dtype=np.float16)
    case = launch(source, 1, 32, x=x, gain=0.25, y=np.zeros(32, np.float16), z=zeros(32))
    pair = np.float16(np.float32(x) ** 2 + 0.25)
    low = pair[np.arange(32) ^ 1, 0] * (pair[:, 1] - np.float16(1))
    bits = np.float32(low).view(np.uint32)
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    result = case.grad({"y": 1.0}, ["x"])
    assert_equal(result["y"], low)
    assert_equal(result["z"], rounded + (low < pair[:, 1]))
    partners = pair[np.arange(32) ^ 1]
    slopes = np.stack([partners[:, 1] - 1, partners[:, 0]], axis=1)
    assert_close(result.gradients["x"], 2 * np.float32(x) * slopes)


def test_halves_keep_their_derivatives_inside_wider_floats(launch):
    body = """
    extern __shared__ float4 staged[];
    float4 loaded = ((const float4 *)x)[t];
    staged[t] = loaded;
    __syncthreads();
    float4 packed = staged[31 - t];
    half2 *pairs = (half2 *)&packed;
    for (int k = 0; k < 4; k++)
        pairs[k] = __lowhigh2highlow(pairs[k] + pairs[k]);
    ((float4 *)y)[t] = packed;"""
    source = kernel("const half *x, half *y", body, "#include <cuda_fp16.h>")
    x = uneven((32, 4, 2), dtype=np.float16)
    case = launch(source, 1, 32, x=x, y=np.zeros_like(x), shared_bytes=512)
    result = case.grad({"y": x}, ["x"])
    assert_equal(result["y"], 2 * x[::-1, :, ::-1])
    assert_equal(result.gradients["x"], 2 * x[::-1, :, ::-1])


def test_tiles_scan_and_reduce_structs(launch):
    before = """#include <cooperative_groups.h>
    namespace cg = cooperative_groups;
    struct Moments { float sum, squares; int count; };"""
    body = """
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    cg::thread_block_tile<8> tile = cg::tiled_partition<8>(warp);
    Moments m = cg::reduce(tile, Moments{x[t], x[t] * x[t], 1}, [](Moments a, Moments b) {
        return Moments{a.sum + b.sum, a.squares + b.squares, a.count + b.count};
    });
    cg::sync(tile);
    y[t] = m.sum * m.squares / m.count + cg::exclusive_scan(tile, x[t]) * tile.meta_group_rank() +
           tile.ballot(t % 8 < 2);"""

    def reference(x, y):
        x = x.reshape(8, 8)
        moments = x.sum(1, keepdims=True) * (x * x).sum(1, keepdims=True) / 8
        return {"y": (moments + (x.cumsum(1) - x) * (np.arange(8) % 4)[:, None] + 3).ravel()}

    source = kernel("const float *x, float *y", body, before)
    launch(source, 1, 64, x=uneven(64), y=zeros(64)).check(reference)


def test_cub_keeps_the_order_of_operands(launch):
    """The block ends in part of a warp, and composing maps `v -> a v + b` does not commute."""
    before = """#include <cub/cub.cuh>
    struct Compose {
        __device__ float2 operator()(float2 f, float2 g) const {
            return {f.x * g.x, f.y * g.x + g.y};
        }
    };
    struct Carry { float sum; __device__ float operator()(float v) { sum += v; return sum - v; } };
    """
    body = """
    using Scan = cub::BlockScan<float2, 72>;
    using Reduce = cub::BlockReduce<float2, 72>;
    __shared__ union { Scan::TempStorage scan; Reduce::TempStorage all; } room;
    float2 maps[2];
    cub::BlockLoad<float2, 72, 2>().Load(x, maps, 141, make_float2(1, 0));
    float2 first = Reduce(room.all).Reduce(maps[0], Compose(), 70);
    __syncthreads();
    Scan(room.scan).InclusiveScan(maps, maps, Compose());
    Carry carry{2};
    float sum, out[2] = {maps[0].y, maps[1].y};
    cub::BlockScan<float, 72>().ExclusiveSum(x[t].y, sum, carry);
    cub::BlockStore<float, 72, 2>().Store(y, out, 141);
    z[t] = t == 0 ? sum + first.y : sum;"""

    def states(maps):
        found = [0]
        for a, b in maps:
            found.append(found[-1] * a + b)
        return np.array(found[1:])

    def reference(x, y, z):
        z = 2 + x[:72, 1].cumsum() - x[:72, 1]
        z[0] += states(x[:140:2])[-1]
        return {"y": states(x), "z": z}

    source = kernel("const float2 *x, float *y, float *z", body, before)
    x = uneven((141, 2), low=0.8, high=1.1)
    launch(source, 1, 72, x=x, y=zeros(141), z=zeros(72)).check(reference, ["x"])


def test_cub_warp_scans_totals_and_winners(launch):
    body = """
    using Pair = cub::KeyValuePair<int, float>;
    __shared__ cub::WarpScan<float, 16>::TempStorage scan;
    __shared__ cub::WarpReduce<Pair>::TempStorage reduce;
    float before, total, all, upto;
    cub::WarpScan<float, 16>(scan).ExclusiveSum(x[t], before, total);
    cub::BlockScan<float, 32>().InclusiveSum(x[t], upto, all);
    Pair best = cub::WarpReduce<Pair>(reduce).Reduce(Pair(t, x[t]), cub::ArgMax(), 20);
    y[t] = before * total + upto * all + (t == 0 ? best.key * best.value : 0);"""

    def reference(x, y):
        halves = x.reshape(2, 16)
        y = ((halves.cumsum(1) - halves) * halves.sum(1, keepdims=True)).ravel()
        best = x[:20].real.argmax()
        return {"y": y + x.cumsum() * x.sum() + (np.arange(32) == 0) * best * x[best]}

    source = kernel("const float *x, float *y", body, "#include <cub/cub.cuh>")
    launch(source, 1, 32, x=uneven(32), y=zeros(32)).check(reference)


def test_pytorch_accessors_and_the_standard_library(launch):
    source = """#include <torch/extension.h>
    template <class T>
    __global__ void k(torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits> a, T *y) {
        using Sum = at::acc_type<T, true>;
        static_assert(std::is_same_v<Sum, float> && std::numeric_limits<int>::min() == INT_MIN);
        CUDA_KERNEL_LOOP(row, a.size(0)) {
            std::array<Sum, 2> ends = {a[row][0], a[row][a.size(1) - 1]};
            std::swap(ends[0], ends[1]);
            gpuAtomicAdd(y + row, std::max({ends[0], 2 * ends[1], Sum(-9)}));
        }
    }"""
    a = uneven((40, 3))
    shape = {"a.sizes[0]": 40, "a.sizes[1]": 3, "a.strides[0]": 3, "a.strides[1]": 1}
    case = launch(source, 1, 32, a=a, **shape, y=zeros(40), kernel_name="k<float>")
    assert_equal(case.run()["y"], np.maximum(a[:, 2], 2 * a[:, 0]))
