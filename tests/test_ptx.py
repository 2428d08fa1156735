"""Inline PTX: what each instruction computes and its derivative, and what is refused by name."""

import numpy as np
import pytest

from tests.support import Status, assert_close, assert_equal, kernel, uneven, zeros

LANES = np.arange(32)

MATHS = {
    "ex2.approx.ftz.f32 %0, %1;": lambda a, b: 2**a,
    "lg2.approx.f32 %0, %1;": lambda a, b: np.log(a) / np.log(2),
    "rcp.approx.ftz.f32 %0, %1;": lambda a, b: 1 / a,
    "rcp.rn.f32 %0, %1;": lambda a, b: 1 / a,
    "rsqrt.approx.f32 %0, %1;": lambda a, b: a**-0.5,
    "sqrt.approx.ftz.f32 %0, %1;": lambda a, b: np.sqrt(a),
    "tanh.approx.f32 %0, %1;": lambda a, b: np.tanh(a),
    "sin.approx.f32 %0, %1;": lambda a, b: np.sin(a),
    "cos.approx.ftz.f32 %0, %1;": lambda a, b: np.cos(a),
    "div.approx.f32 %0, %1, %2;": lambda a, b: a / b,
    "div.full.ftz.f32 %0, %1, %2;": lambda a, b: a / b,
    "fma.rn.ftz.f32 %0, %1, %2, 0f40000000;": lambda a, b: a * b + 2,
    "mul.rz.f32 %0, %1, -1.5;": lambda a, b: -1.5 * a,
    "sub.sat.f32 %0, %1, %2;": lambda a, b: (a - b) * ((a - b).real > 0),
    "max.NaN.f32 %0, %1, %2;": lambda a, b: np.where(a.real > b.real, a, b),
    "{ .reg .f64 d; cvt.f64.f32 d, %1; mul.f64 d, d, d; cvt.rn.f32.f64 %0, d; }": lambda a, b: (
        a * a
    ),
    "{ .reg .pred p; .reg .f32 r<2>; setp.lt.f32 p, %1, %2; neg.f32 r0, %1; mov.b32 r1, %2;"
    "@p mov.f32 %0, r0; @!p add.f32 %0, r1, r1; }": lambda a, b: np.where(
        a.real < b.real, -a, 2 * b
    ),
}


def test_maths_instructions(launch):
    body = "".join(
        f'asm("{text}" : "=f"(y[{n} * 32 + t]) : "f"(a[t]), "f"(b[t]));\n'
        for n, text in enumerate(MATHS)
    )
    a, b = (np.float32(0.5 + np.random.default_rng(seed).random(32)) for seed in (1, 2))
    case = launch(kernel("float *a, float *b, float *y", body), 1, 32, a=a, b=b, y=zeros(17 * 32))
    case.check(
        lambda a, b, y: {"y": np.concatenate([f(a, b) for f in MATHS.values()])},
        ["a", "b"],
        tolerance=2e-3 if case.device.kind == "cuda" else None,  # tanh.approx has 11 bits
    )


def test_pairs_of_halves_keep_their_derivatives(launch):
    body = r"""unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x[t]), "f"(x[t + 32]));
    asm("fma.rn.f16x2 %0, %0, %0, %0;" : "+r"(pair));
    asm("{ .reg .f16 low, high;\n\t mov.b32 {low, high}, %2; // split it\n"
        "cvt.f32.f16 %0, high; cvt.f32.f16 %1, low; }"
        : "=f"(y[t]), "=f"(y[t + 32]) : "r"(pair));"""
    x = np.float32(np.arange(64) / 8 - 3)
    case = launch(kernel("const float *x, float *y", body), 1, 32, x=x, y=zeros(64))
    case.check_slopes(x * x + x, x=2 * x + 1)


def field(a, first, count):
    return a >> first & (1 << count) - 1


def signed(a, bits=32):
    return (a ^ 1 << bits - 1) - (1 << bits - 1)


INTEGERS = {
    "mov.u32 %0, %laneid;": lambda a, b: LANES,
    "mov.u32 %0, %%tid.x;": lambda a, b: LANES,
    "mov.u32 %0, %lanemask_lt;": lambda a, b: (1 << LANES) - 1,
    "mov.u32 %0, %%lanemask_gt;": lambda a, b: -2 << LANES,
    "activemask.b32 %0;": lambda a, b: a | -1,
    "mad.lo.s32 %0, %1, %2, -7;": lambda a, b: signed(a) * signed(b) - 7,
    "mul.hi.s32 %0, %1, %2;": lambda a, b: signed(a) * signed(b) >> 32,
    "shr.s32 %0, %1, %3;": lambda a, b: signed(a) >> LANES,
    "shl.b32 %0, %1, 40;": lambda a, b: 0 * a,
    "bfe.u32 %0, %1, %3, 5;": lambda a, b: field(a, LANES, 5),
    "bfe.s32 %0, %1, 4, 6;": lambda a, b: signed(field(a, 4, 6), 6),
    "bfi.b32 %0, %1, %2, 8, 4;": lambda a, b: b & ~0xF00 | (a & 15) << 8,
    "lop3.b32 %0, %1, %2, 0xff00, 0xEA;": lambda a, b: a & b | 0xFF00,
    "prmt.b32 %0, %1, %2, 0x8514;": lambda a, b: (
        b & 255 | a & 0xFF00 | field(b, 8, 8) << 16 | -field(a, 7, 1) << 24
    ),
    "cvt.sat.u8.s32 %0, %1;": lambda a, b: np.clip(signed(a), 0, 255),
    "{ .reg .f32 f; cvt.rn.f32.u32 f, %3; mul.f32 f, f, -0.75; cvt.rmi.s32.f32 %0, f; }": (
        lambda a, b: -3 * LANES // 4
    ),
    "{ .reg .pred p; setp.hi.u32 p, %1, %2; vote.sync.ballot.b32 %0, p, -1; }": lambda a, b: (
        0 * a + ((a > b) << LANES).sum()
    ),
    "redux.sync.max.u32 %0, %1, 0xffffffff;": lambda a, b: 0 * a + a.max(),
    "shfl.sync.down.b32 %0, %1, 2, 9, -1;": lambda a, b: a[np.where(LANES < 8, LANES + 2, LANES)],
}


def test_integer_instructions_and_lane_registers(launch):
    body = "".join(
        f'asm("{text}" : "=r"(y[{n} * 32 + t]) : "r"(a[t]), "r"(b[t]), "r"(t));\n'
        for n, text in enumerate(INTEGERS)
    )
    a, b = np.random.default_rng(3).integers(0, 1 << 32, (2, 32))
    arrays = {"a": np.uint32(a), "b": np.uint32(b), "y": np.zeros((len(INTEGERS), 32), np.uint32)}
    result = launch(kernel("unsigned *a, unsigned *b, unsigned *y", body), 1, 32, **arrays).run()
    for row, (text, expected) in zip(result["y"], INTEGERS.items(), strict=True):
        assert_equal(row, expected(a, b) & 0xFFFFFFFF, text)


def test_a_scan_by_shuffles_with_predicates(launch):
    body = """float v = x[t] * x[t];
    for (int d = 1; d < 16; d *= 2)
        asm volatile("{ .reg .f32 r; .reg .pred p; shfl.sync.up.b32 r|p, %0, %1, 0x1000, -1;"
                     "@p add.f32 %0, r, %0; }" : "+f"(v) : "r"(d));
    y[t] = v;"""
    case = launch(kernel("const float *x, float *y", body), 1, 32, x=uneven(32, 1), y=zeros(32))
    case.check(lambda x, y: {"y": (x * x).reshape(2, 16).cumsum(1).ravel()})


def test_loads_and_stores_with_hints_vectors_and_shared_addresses(launch):
    body = """__shared__ __align__(16) float tile[128];
    unsigned place = __cvta_generic_to_shared(tile), word;
    float4 v;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(place + 16 * t), "l"(x + 4 * t), "r"(t < 30 ? 16 : 8));
    asm volatile("cp.async.wait_all; bar.sync 0;" ::: "memory");
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(place + 16 * (31 - t)));
    asm("ld.global.nc.L1::no_allocate.L2::128B.b32 %0, [%1+4];" : "=r"(word) : "l"(x + t));
    asm volatile("st.global.cs.v2.f32 [%0], {%1, %2};" :: "l"(y + 2 * t), "f"(v.x * v.w), "f"(v.y));
    asm volatile("red.global.add.f32 [%0], %1;" :: "l"(sum), "f"(v.z * __uint_as_float(word)));"""

    def reference(x, y, sum):
        v = (x.reshape(32, 4) * ((LANES < 30)[:, None] | (np.arange(4) < 2)))[::-1]
        pairs = np.stack([v[:, 0] * v[:, 3], v[:, 1]], 1)
        return {"y": pairs.ravel(), "sum": sum + v[:, 2] @ x[1:33]}

    source = kernel("const float *x, float *y, float *sum", body)
    launch(source, 1, 32, x=uneven(128, 1), y=zeros(64), sum=zeros(1)).check(reference)


def test_ptx_that_no_thread_reaches_is_not_refused(launch):
    before = """template <bool cores> __device__ float f(float v) {
        if (cores) asm volatile("wgmma.fence.sync.aligned;");
        asm volatile("" : "+f"(v) :: "memory");
        return v + 1;
    }"""
    case = launch(kernel("float *y", "y[t] = f<false>(t);", before), 1, 32, y=zeros(32))
    assert_close(case.run()["y"], LANES + 1)


MMA = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"
REFUSED = {
    f'asm volatile("{MMA} {{%0, %0}}, {{%0}}, {{%0}}, {{%0, %0}};" : "+f"(y[t]));': [MMA, "loops"],
    'asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [0];" : "=f"(y[t]));': ["tensor-core"],
    'asm volatile("wgmma.fence.sync.aligned;");': ["wgmma.fence", "tensor-core"],
    "__hmma_m16n16k16_ld_c_f32(y, y, 16, 0);": ["wmma.m16n16k16.load", "tensor-core"],
    "nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> c;": ["tensor-core"],
    'asm("tex.1d.v4.f32.s32 {%0, _, _, _}, [0, {1}];" : "=f"(y[t]));': ["tex.1d", "texture"],
    'asm volatile("barrier.cluster.arrive;");': ["barrier.cluster", "split the kernel"],
    "cooperative_groups::this_grid().sync();": ["across the grid", "split the kernel"],
    'asm volatile("bar.sync 1, 64;");': ["bar.sync", "__syncthreads"],
    'asm volatile("mov.u32 %0, %clock;" : "=f"(y[t]));': ["%clock", "remove"],
    'asm("ex2.approx.rz.f32 %0, %0;" : "+f"(y[t]));': ["ex2.approx.rz.f32", "CUDA C++"],
    'asm("mov.f32 %0, elsewhere;" : "=f"(y[t]));': ["'elsewhere'", "operand"],
    'asm("add.f32 %0, %0 %0;" : "+f"(y[t]));': ["add.f32", "operands"],
}


@pytest.mark.parametrize("statement", REFUSED, ids=[words[0] for words in REFUSED.values()])
def test_what_is_not_supported_is_named_at_its_line(launch, statement):
    includes = "#include <mma.h>\n#include <cooperative_groups.h>" if "::" in statement else ""
    case = launch(kernel("float *y", f"{statement} // here", includes), 1, 32, y=zeros(32))
    with case.refuses(Status.UNSUPPORTED, *REFUSED[statement], at="// here"):
        case.run()
