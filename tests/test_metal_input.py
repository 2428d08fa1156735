"""Kernels in Metal: their arguments, types, library, and what is refused."""

import numpy as np
import pytest

from tests.support import Status, assert_close, assert_equal, integers, uneven, zeros

INDEX = "uint i [[thread_position_in_grid]]"


@pytest.fixture
def metal(launch, tmp_path):
    def make(source, grid, block, /, **arguments):
        path = tmp_path / "kernel.metal"
        path.write_text(f"#include <metal_stdlib>\nusing namespace metal;\n{source}")
        return launch(path, grid, block, **arguments)

    return make


@pytest.fixture
def body(metal):
    """A kernel of one threadgroup, from `x` to `y`."""

    def make(statements, threads, x, y, before="", x_type="float", y_type="float"):
        head = f"kernel void k(device const {x_type} *x, device {y_type} *y, {INDEX})"
        return metal(f"{before}\n{head} {{\n{statements}\n}}", 1, threads, x=x, y=y)

    return make


def columns(*parts):
    return np.stack(np.broadcast_arrays(*parts), 1)


def test_attributes_give_the_place_in_the_launch(metal):
    source = """[[kernel, max_total_threads_per_threadgroup(64)]] void k(
        device uint4 *y [[buffer(0)]], const uint2 place [[thread_position_in_grid]],
        [[threads_per_grid]] ushort2 size, uint3 [[threadgroups_per_grid]],
        ushort rank [[thread_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]],
        uint groups [[simdgroups_per_threadgroup]])
    {
        y[place.y * size.x + place.x] = uint4(size.y, rank, lane, groups);
    }"""
    y = metal(source, (1, 2), (8, 5), y=np.zeros((80, 4), np.uint32)).run()["y"]
    rank = np.arange(80) % 40
    assert_equal(y, columns(10, rank, rank % 32, 2))


def test_references_and_byte_strides(metal):
    source = f"""struct Shape {{ uint64_t stride; float2 line; }};
    kernel void k(constant Shape &shape, const device float &bias, device const char *x,
                  device char *y, device float &first, {INDEX}) {{
        float v = *(device const float *)(x + i * shape.stride);
        ((device float *)y)[i] = v * v * shape.line.x + shape.line.y * bias;
        if (i == 0)
            first *= v;
    }}"""
    fields = {"shape.stride": 12, "shape.line.x": 0.5, "shape.line.y": 2.0}

    def reference(x, y, first, bias, **shape):
        v = x[:, 0]
        y = v * v * shape["shape.line.x"] + shape["shape.line.y"] * bias
        return {"y": y, "first": first * v[0]}

    arrays = {"x": uneven((8, 3)), "y": zeros(8), "first": uneven(1)}
    metal(source, 2, 4, bias=0.3, **arrays, **fields).check(reference)


def test_threadgroup_memory(metal):
    source = """struct Pair { float a, b; Pair() threadgroup : a(0), b(0) {} };
    static float neighbour(const threadgroup float row[8], uint t) { return row[(t + 1) % 8]; }
    kernel void k(device float *x, threadgroup char *room [[threadgroup(0)]],
                  uint t [[thread_position_in_threadgroup]]) {
        alignas(16) threadgroup float first[8], second[2][8];
        Pair threadgroup pairs[8];
        threadgroup float *third = (threadgroup float *)room;
        first[t] = x[t], second[1][t] = 2 * x[t], third[t] = sin(x[t]), pairs[t].b = x[t];
        threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
        x[t] = neighbour(first, t) * neighbour(second[1], t) + third[7 - t] * pairs[0].b;
    }"""
    case = metal(source, 1, 8, x=uneven(8), room=32)
    case.check(lambda x, room: {"x": 2 * np.roll(x, -1) ** 2 + np.sin(x[::-1]) * x[0]})


def test_function_constants_are_scalars(metal):
    source = f"""constant bool has_bias [[function_constant(0)]];
    constant float2 line [[function_constant(1)]];
    constant int unused [[function_constant(2)]];
    constant int bias [[function_constant(3)]];
    constant float slope = is_function_constant_defined(line) ? 2 * line.y : 1;
    static float apply(float v) {{ return v * slope + line.x; }}
    kernel void k(device float *x, device const float *bias [[function_constant(has_bias)]],
                  {INDEX}) {{
        x[i] = apply(x[i]) + (has_bias ? bias[i] : 0);
    }}"""
    case = metal(source, 1, 4, x=uneven(4), bias=None, has_bias=0, **{"line.x": 0.5, "line.y": 3.0})
    case.check(lambda x, **given: {"x": x * 2 * given["line.y"] + given["line.x"]})


TEMPLATES = f"""template <class T, int factor> [[kernel]] void scale(device T *x, {INDEX})
{{ x[i] *= factor * UNIT; }}
typedef decltype(scale<float, 1>) scale_t;
#define INSTANCE(name, n) template [[host_name("scale_" #name)]] kernel scale_t scale<float, n>;
INSTANCE(two, 2) INSTANCE(three, 3)
namespace late {{
template <class T> kernel void shift(device T *x, uint i) {{ x[i] += i; }}
template [[host_name("shift_float")]] kernel void shift(device float *, {INDEX});
}}
vertex float4 draw(uint v [[vertex_id]]) {{ return undeclared; }}"""


@pytest.mark.parametrize(
    ("name", "expected"),
    [("scale_three", [3, 3]), ("scale<float, 5 * UNIT>", [5, 5]), ("late::shift", [1, 2])],
)
def test_templates_go_by_host_name_or_by_arguments(metal, name, expected):
    settings = {"kernel_name": name, "compile_options": ["-DUNIT", "-DN=4", "-Dlanes=2"]}
    assert_equal(metal(TEMPLATES, 1, 2, x=zeros(2) + 1, **settings).run()["x"], expected)


def test_a_template_without_arguments_lists_its_instances(metal):
    case = metal(TEMPLATES, 1, 2, kernel_name="scale")
    with case.refuses(Status.BAD_SOURCE, "scale<...>", "scale_two, scale_three"):
        case.run()


def test_vectors_and_swizzles(body):
    statements = """float4 v = x[i], w = {0.0f};
        shear(v);
        w.rgb = cross(v.xyz, packed_float3(1, 2, 3));
        w.a = Named{v.xy}.xy.y + length(v.wz);
        w[i % 2]++;
        y[i] = select(w, exp(w), v > 0.25h) + (float4)int4(i, 1, uint2(2.5f, 3));"""
    before = """struct Named { float2 xy; };
    template <class V> void shear(thread V &v)
    { V u = v; u.zx += float2(v.w, 2) * v.yy; v.xz = u.xz; }"""

    def reference(x, y):
        v = x + columns(2 * x[:, 1], 0, x[:, 3] * x[:, 1], 0)
        last = v[:, 1] + np.sqrt(v[:, 3] ** 2 + v[:, 2] ** 2)
        w = np.column_stack([np.cross(v[:, :3], [1, 2, 3]), last]) + np.eye(4)[[0, 1] * 3]
        return {"y": np.where(v.real > 0.25, np.exp(w), w) + columns(np.arange(6), 1, 2, 3)}

    case = body(statements, 6, uneven((6, 4)), zeros((6, 4)), before, "float4", "float4")
    case.check(reference, ["x"])


def test_matrices(body):
    statements = """float3x3 m = float3x3(x[0], x[1], x[2]) + 2 * float3x3(1);
        float2x3 narrow(1, 2, 3, 4, 5, 6);
        y[0] = m * x[0];
        y[1] = x[1] * transpose(m) * determinant(m);
        y[2] = (m * narrow)[1];"""

    def reference(x, y):
        m = x.T + 2 * np.eye(3)
        return {"y": np.stack([m @ x[0], x[1] @ m.T * np.linalg.det(m), m @ [4, 5, 6]])}

    case = body(statements, 1, uneven((3, 3)), zeros((3, 3)), "", "packed_float3", "packed_float3")
    case.check(reference, ["x"])


def test_library_functions(body):
    lane = np.arange(8)
    expected = {
        "precise::rsqrt(v + 2)": lambda v: (v + 2) ** -0.5,
        "fast::exp2(v)": np.exp2,
        "sincos(v, t) * t": lambda v: np.sin(v) * np.cos(v),
        "fract(v) + modf(3 * v, t) + t": lambda v: v % 1 + 3 * v,
        "median3(v, -0.5f, 0.25f)": lambda v: v.clip(-0.5, 0.25),
        "reflect(float2(v, 1), float2(0.6, 0.8)).x": lambda v: v - 1.2 * (0.6 * v + 0.8),
        "refract(float2(v, -1), float2(0, 1), 0.5).x": lambda v: v / 2,
        "tanh(half(v)) * 2.0h": lambda v: 2 * np.tanh(np.float32(np.float16(v))).astype(np.float16),
        "bfloat(1.00390625f) + 0.5bf": lambda v: 1.5,
        "unpack_snorm4x8_to_float(pack_float_to_snorm4x8(v)).z": lambda v: np.rint(v * 127) / 127,
        "extract_bits(-int(i), 1u, 3u) + clz(ushort(8))": lambda v: (-lane >> 1) + 12,
        "__builtin_ctz(i + 1) + ctz(uchar(0))": lambda v: np.array([8, 9, 8, 10, 8, 9, 8, 11]),
        "clamp(v, 0, 1) + min(i, 3) + sqrt(i * i)": lambda v: v.clip(0) + lane.clip(0, 3) + lane,
        "pow(2, i) + fma(0.5h, v, 1)": lambda v: 2.0**lane + v / 2 + 1,
        "ctz(1u << (i + 30))": lambda v: (lane + 30) % 32,
        "as_type<uint2>(float2(v, 1)).y == 0x3f800000": lambda v: 1,
        "all(float2(v, 2) > 0) + 2 * any(isnan(float3(v, NAN, 0)))": lambda v: (v > 0) + 2,
        "numeric_limits<half>::max() + numeric_limits<short>::min()": lambda v: 65504 - 32768,
    }
    lines = "".join(f"y[{8 * j} + i] = {text};\n" for j, text in enumerate(expected))
    x = uneven(8)
    y = body(f"float v = x[i], t;\n{lines}", 8, x, zeros((len(expected), 8))).run()["y"]
    for row, (text, function) in zip(y, expected.items(), strict=True):
        assert_close(row, function(x), label=text)


def test_simd_groups_count_only_active_lanes(body):
    statements = """float v = x[i];
        device float *out = y + 8 * i;
        out[0] = simd_prefix_exclusive_sum(v);
        out[1] = simd_shuffle_rotate_down(float2(1, v), 5).y;
        out[2] = simd_shuffle_and_fill_up(v, 2 * v, 3, 8);
        out[3] = quad_sum(v) * simd_min(int(i) - 2);
        if (i % 3 == 0)
            return;
        out[4] = simd_max(-v);
        out[5] = simd_prefix_inclusive_product(v);
        out[6] = simd_broadcast_first(v) * simd_product(v);
        out[7] = v * popcount(uint((simd_vote::vote_t)simd_ballot(i < 6)));"""
    lane = np.arange(32)
    on = lane % 3 != 0

    def reference(x, y):
        filled = np.roll(x.reshape(4, 8), 3, 1).ravel() * np.where(lane % 8 < 3, 2, 1)
        quads = x.reshape(8, 4).sum(1).repeat(4)
        products = np.cumprod(np.where(on, x, 1))
        later = -x[on][x[on].real.argmin()], products, x[1] * products[-1], 4 * x
        earlier = np.cumsum(x) - x, np.roll(x, -5), filled, -2 * quads
        return {"y": columns(*earlier, *(part * on for part in later))}

    body(statements, 32, uneven(32, low=0.7, high=1.3), zeros((32, 8))).check(reference, ["x"])


def test_simd_group_matrices(body):
    statements = """simdgroup_float8x8 a, b, sum(2);
        simdgroup_load(a, x, 16);
        simdgroup_load(b, x, 16, ulong2(8, 0), true);
        simdgroup_multiply_accumulate(sum, a, b, sum);
        simdgroup_store(sum, y);"""
    case = body(statements, 32, uneven((8, 16)), zeros((8, 8)))
    case.check(lambda x, y: {"y": x[:, :8] @ x[:, 8:].T + 2 * np.eye(8)}, ["x"])


def test_atomics(metal):
    source = f"""kernel void k(device const float *x, device const int *bin,
                  device atomic_float *sums, device atomic<float> *total, device atomic_int &top,
                  {INDEX}) {{
        atomic_fetch_add_explicit(&sums[bin[i]], x[i] * x[i], memory_order_relaxed);
        atomic_fetch_max_explicit(&top, i, memory_order_relaxed);
        float old = atomic_load_explicit(total, memory_order_relaxed);
        while (!atomic_compare_exchange_weak_explicit(
            total, &old, old + sin(x[i]), memory_order_relaxed, memory_order_relaxed)) {{}}
    }}"""
    bins = integers(16, seed=1, below=3)

    def reference(x, sums, total, **_):
        sums = sums + (bins == np.arange(3)[:, None]) @ x**2
        return {"sums": sums, "total": total + np.sin(x).sum(), "top": np.array([15])}

    arrays = {"sums": uneven(3), "total": uneven(1), "top": np.zeros(1, np.int32)}
    metal(source, 2, 8, x=uneven(16), bin=bins, **arrays).check(reference)


def test_overloads_on_address_spaces(body):
    before = """struct Box {
        float v;
        constexpr Box(float v) thread : v(v) {}
        constexpr Box(float v) constant : v(v) {}
        float get() const thread { return v; }
        float get() constant { return v; }
    };
    constant Box three(3);
    float first(const device float *p) { return *p; }
    float first(constant float *p) { return *p; }"""
    case = body("y[i] = Box(first(x + i)).get() * three.get();", 4, uneven(4), zeros(4), before)
    case.check(lambda x, y: {"y": 3 * x})


@pytest.mark.parametrize(
    ("before", "line", "status", "words"),
    [
        ("", "double v = x[i];", Status.UNSUPPORTED, "Metal has no double"),
        ("", "texture2d<float> t;", Status.UNSUPPORTED, "textures are not supported"),
        ("", "y[i] = erf(x[i]);", Status.BAD_SOURCE, "undeclared identifier 'erf'"),
        ("", "typedef threadgroup float cell;", Status.UNSUPPORTED, "`threadgroup`"),
        ("", "threadgroup float *p, tile[4];", Status.UNSUPPORTED, "`threadgroup`"),
        ("", "y[i] = float2(x[i]).zx.x;", Status.UNSUPPORTED, "no such component"),
        ("", "float4 v = 0; v.xy[0] = 1;", Status.BAD_SOURCE, "cannot assign"),
        ("", "float4 v = 0; v.rgb.r = 1;", Status.BAD_SOURCE, "rvalue"),
        ("", "y[i] = float4{x[i]}.y;", Status.KERNEL_FAULT, "too few"),
        (
            "int f(device float *) { return 1; } int f(thread float *) { return 2; }",
            "y[i] = f(y);",
            Status.UNSUPPORTED,
            "only in address spaces",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals(body, before, line, status, words):
    case = body(line, 4, uneven(4), zeros(4), before)
    with case.refuses(status, words, at=line):
        case.run()
