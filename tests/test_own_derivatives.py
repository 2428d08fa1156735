"""The user's own derivatives. Each rule differs from its body's derivative, so a test shows which
of the two was used."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import Status, assert_close, assert_equal, kernel, uneven, zeros

INCLUDE = Path(__file__).parent.parent / "include"
HEADER = "#include <kerngrad.cuh>\n"
X = uneven(32, seed=1)
LANES = np.arange(32)


def with_slopes(value, *pairs):
    """For the complex step: `value`, changing by each (slope, argument) of `pairs`."""
    return np.real(value) + 1j * sum(np.real(slope) * np.imag(x) for slope, x in pairs)


def case_of(launch, before, body, count=32, **settings):
    source = kernel("const float *x, float *y", body, HEADER + before)
    return launch(source, 1, 32, x=X, y=zeros(count), **settings)


def check(case, reference, tolerance=None):
    def outputs(x, y):
        y = reference(x + 0j)
        return {"y": y if np.iscomplexobj(x) else y.real}

    case.check(outputs, ["x"], tolerance)


# ---- Rules for functions ----

ROOT = """
__device__ float root(float v, int steps) {
    float r = __int_as_float(0x5f3759df - (__float_as_int(v) >> 1));
    for (int k = 0; k < steps; k++) r *= 1.5f - 0.5f * v * r * r;
    return r;
}
__device__ float root_forward(float v, int, float r, float d_v) { return -0.5f * r / v * d_v; }
__device__ void root_reverse(float v, int steps, float, float d_r, float &d_v) {
    d_v = -0.5f * d_r * root(v, steps) / v;
}
"""


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_one_rule_serves_both_modes_for_a_bit_trick_in_loops_and_branches(launch, mode):
    body = """float s = x[t];
    for (int k = 0; k < t % 5; k++)
        if (k != 2) s = root(1 + s * s, 4 + t % 2) + x[k];
    y[t] = s;"""

    def reference(x):
        s = x
        for k in 0, 1, 3:
            s = np.where(k < LANES % 5, (1 + s * s) ** -0.5 + x[k], s)
        return s

    check(case_of(launch, f"{ROOT} KG_{mode.upper()}_RULE(root, root_{mode});", body), reference)


SHAPES = """
namespace geometry {
struct Ray { float3 from; int bounces; double weight[2]; };
template <class T, int N> __device__ T gain(T v) { return v * N; }
template <class T, int N> __device__ void gain_reverse(T, T, T d_gain, T &d_v) {
    d_v += (N + 1) * d_gain;
}
KG_REVERSE_RULE(gain, gain_reverse);

__device__ float2 hit(const Ray &ray, float t, const float *table) {
    return {ray.from.x * t, float(ray.weight[1]) + table[ray.bounces]};
}
__device__ float2 hit_forward(Ray ray, float t, const float *table, float2, Ray d_ray, float d_t) {
    return {d_ray.from.y * t + d_t * table[ray.bounces], float(d_ray.weight[1]) * ray.from.x};
}
}
KG_FORWARD_RULE(geometry::hit, geometry::hit_forward);

__device__ void step(float v, float *fresh, float &sum) { *fresh = v * v; sum += v; }
__device__ void step_reverse(float v, float *, float sum,
                             float &d_v, float *d_fresh, float &d_sum) {
    d_v = *d_fresh * sum + 3 * d_sum;
    d_sum *= v;
}
KG_REVERSE_RULE(step, step_reverse);

__device__ float total(const float (&v)[6]) {
    float s = 0;
    for (int k = 0; k < 6; k++) s += v[k];
    return s;
}
__device__ void total_reverse(const float (&v)[6], float, float d_total, float (&d_v)[6]) {
    for (int k = 0; k < threadIdx.x % 7; k++) d_v[k] = d_total * v[5 - k];
}
KG_REVERSE_RULE(total, total_reverse);

struct Scale { float by; __device__ float operator()(float v) const { return by * v; } };
__device__ void scale_reverse(Scale, float, float, float d, Scale &d_scale, float &d_v) {
    d_scale.by = d, d_v = 2 * d;
}
KG_REVERSE_RULE(&Scale::operator(), scale_reverse);
__device__ const float table[] = {1, 2, 3};
"""
SHAPES_BODY = """float a = x[t], b = x[31 - t], fresh = a, sum = b, row[6];
    y[t] = geometry::gain<float, 2>(a) + geometry::gain<double, 5>(b);
    float2 h = hit(geometry::Ray{{a, b, 0}, t % 3, {0, b}}, a, table);
    y[32 + t] = h.x * h.y;
    step(a, &fresh, sum);
    y[64 + t] = fresh * sum;
    for (int k = 0; k < 6; k++) row[k] = x[k];
    y[96 + t] = total(row);
    y[128 + t] = Scale{a}(b);"""


def shapes_reference(x):
    a, b, row, entry = x, x[::-1], x[:6], LANES % 3 + 1
    gains = with_slopes(2 * a + 5 * b, (3, a), (6, b))
    hits = with_slopes(a * a, (a, b), (entry, a)) * with_slopes(b + entry, (a, b))
    step = with_slopes(a * a, (b, a)) * with_slopes(a + b, (3, a), (a, b))
    total = with_slopes(row.sum(), *(((k < LANES % 7) * row[5 - k], row[k]) for k in range(6)))
    return np.concatenate([gains, hits, step, total, with_slopes(a * b, (1, a), (2, b))])


def test_templates_structs_outputs_arrays_and_members_in_a_file_with_host_code(launch):
    host_code = "#include <vector>\nint main() { std::vector<int> v; }"
    check(case_of(launch, SHAPES + host_code, SHAPES_BODY, 160), shapes_reference)


def with_long_signature(launch, letters):
    tags = ", ".join(["T" * letters] * 6)
    before = f"""enum {"T" * letters} {{ ONE }};
    __device__ float f(float v, {tags}) {{ return v; }}
    __device__ void back(float, {tags}, float, float d, float &d_v) {{ d_v = 7 * d; }}
    KG_REVERSE_RULE(f, back);"""
    return case_of(launch, before, "y[t] = f(x[t], {}, {}, {}, {}, {}, {});")


def test_a_rule_applies_to_a_long_signature(launch):
    case = with_long_signature(launch, 800)
    assert_equal(case.grad({"y": 1}, ["x"]).gradients["x"], np.full(32, 7))


def test_a_signature_that_cannot_be_demangled_does_not_lose_its_rule(launch):
    case = with_long_signature(launch, 2000)
    with case.refuses(Status.UNSUPPORTED, "too long", at="KG_REVERSE_RULE"):
        case.grad({"y": 1}, ["x"])


def test_each_mode_takes_its_own_rule_and_overloads_share_a_mark(launch):
    before = """#include <cuda_fp16.h>
    struct Other { __device__ float f(int, int) { return 0; } };
    __device__ float noise(int n) { return 0 * n; }
    __device__ void noise_reverse(int, float, float) {}
    KG_REVERSE_RULE(noise, noise_reverse);
    template <class T> __device__ T f(T v) { return v; }
    __device__ float f(float v, float w) { return v + w; }
    template <class T> __device__ T ahead(T, T, T d) { return 2 * float(d); }
    __device__ float ahead(float, float, float, float d_v, float) { return d_v; }
    __device__ void back(half, half, half d, half &d_v) { d_v = 4 * float(d); }
    __device__ void back(float, float, float, float d, float &, float &d_w) { d_w = 8 * d; }
    KG_FORWARD_RULE(f, ahead); KG_REVERSE_RULE(f, back);"""
    body = "y[t] = f(float(f(half(x[t]))), x[t]) + Other().f(1, 2) * noise(t);"
    case = case_of(launch, before, body)
    assert_equal(case.jvp({"x": 1}).tangents["y"], np.full(32, 2))
    assert_equal(case.grad({"y": 1}, ["x"]).gradients["x"], np.full(32, 8))


CLIP = """
__device__ float clip(float v) { return v; }
__device__ void clip_reverse(float, float, float d, float &d_v) {
    d_v = fminf(d, 1); // here
}
KG_REVERSE_RULE(clip, clip_reverse);
"""


def test_a_rule_that_is_not_linear_runs_once_for_each_call_and_only_in_its_mode(launch):
    case = case_of(launch, CLIP, "for (int k = 0; k < t; k++) y[t] += 3 * clip(x[t]);")
    seed = uneven(32, seed=2)
    assert_close(case.grad({"y": seed}, ["x"]).gradients["x"], LANES * np.minimum(3 * seed, 1))
    with case.refuses(Status.UNSUPPORTED, "`clip`", "KG_FORWARD_RULE", at="// here"):
        case.jvp({"x": 1})
    assert_equal(case.jvp({"y": 1}).tangents["y"], np.ones(32))  # nothing reaches the call


def test_zero_wins_inside_a_rule(launch):
    before = """__device__ float f(float v, float w) { return v + w; }
    __device__ float f_forward(float v, float w, float, float d_v, float d_w) {
        return 2 * d_v + d_w * logf(w) + d_w / (w + 1);
    }
    KG_FORWARD_RULE(f, f_forward);"""
    check(case_of(launch, before, "y[t] = f(x[t], -1);"), lambda x: with_slopes(x - 1, (2, x)))


def test_a_rule_may_use_shuffles_barriers_and_shared_memory(launch):
    before = """__device__ float pass(float v) { return v; }
    __device__ void pass_reverse(float, float, float d, float &d_v) {
        __shared__ float all[64];
        assert(threadIdx.x < 48);
        all[threadIdx.x] = __shfl_xor_sync(__activemask(), d, 1);
        __syncthreads();
        d_v = all[47 - threadIdx.x];
        __syncthreads();
    }
    KG_REVERSE_RULE(pass, pass_reverse);"""
    source = kernel("float *x, float *y", "if (t < 48) y[t] = pass(x[t]);", HEADER + before)
    case, seed = launch(source, 1, 64, x=zeros(48), y=zeros(48)), uneven(48, seed=2)
    assert_equal(case.grad({"y": seed}, ["x"]).gradients["x"], seed[np.arange(48) ^ 1][::-1])


def test_stop_gradient_cuts_numbers_structs_and_bits(launch):
    body = """float2 v = kg_stop_gradient(make_float2(x[t], x[0]));
    int bits = kg_stop_gradient(__float_as_int(x[t])) & 0xffff0000;
    y[t] = x[t] * kg_stop_gradient(x[t]) + v.x * v.y + __int_as_float(bits) * x[1];"""
    cut = (X.view(np.int32) & -0x10000).view(np.float32)
    check(case_of(launch, "", body), lambda x: x * x.real + x.real * x.real[0] + cut * x[1])


def test_marks_can_be_ignored(launch):
    case = case_of(launch, CLIP, "y[t] = 3 * clip(x[t]);", compile_options=["-DKG_IGNORE_RULES"])
    check(case, lambda x: 3 * x)


PLAIN = "__device__ float f(float v, int n) { return v * n; }\n"
MARK = "KG_REVERSE_RULE(f, r);"
WANTED = "void (float, int, float, float, float &)"
MISFITS = {
    "too few": ("__device__ void r(float v, float d, float &d_v) {} // here\n" + MARK, WANTED),
    "by value": (
        "__device__ void r(float, int, float, float, float d_v) {} // here\n" + MARK,
        WANTED,
    ),
    "swapped": (
        f"__device__ void r(int, float, float, float, float &) {{}}\n{MARK} // here",
        WANTED,
    ),
    "no result": (
        "__device__ void r(float, int, float, float) {} // here\nKG_FORWARD_RULE(f, r);",
        "float (float, int, float, float)",
    ),
    "twice": (
        f"__device__ void r(float, int, float, float, float &) {{}}\n{MARK}\n{MARK} // here",
        "two reverse rules",
    ),
    "undeclared": (MARK + " // here", "'r'"),
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_wrong_signature_is_an_error_at_its_line(launch, name):
    text, wanted = MISFITS[name]
    case = case_of(launch, PLAIN + text, "y[t] = f(x[t], 2);")
    with case.refuses(Status.BAD_SOURCE, wanted, at="// here"):
        case.run()


READS = """__device__ float f(float v, const float *p) { return v * %s; }
__device__ void r(float v, const float *p, float, float d, float &d_v) {
    d_v = d * p[0]; // rule
}"""
WRITES = """__device__ void f(float v, float *p) {
    %s // body
}
__device__ void r(float, float *, float &d_v, float *d_p) { d_v = *d_p; }"""
DEEP = "".join(f"if (x[{k}] < 9) " for k in range(30))
LEAKS = {
    "a hidden input": (READS % "p[0]", "y[t] = f(x[t], x); // call", "// call", "also reads"),
    "stale memory": (READS % "2", "y[t] = f(x[t], y + t);", "// rule", "`y`, which the kernel"),
    "a hidden output": (
        "__shared__ float s[32];" + WRITES % "*p = 1; s[threadIdx.x] = v;",
        "float a; f(x[t], &a); // call\ny[t] = s[t] + a;",
        "// call",
        "also hands on",
    ),
    "deep branches": (READS % "2", DEEP + "y[t] = f(x[t], x);", "y[t] =", "branches"),
    "an array": (WRITES % "p[1] = v;", "f(x[t], y);", "// body", "one object"),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_derivative_that_would_pass_the_rule_by_is_refused(launch, name):
    before, body, line, words = LEAKS[name]
    case = case_of(launch, f"{before}\n{MARK}", body)
    with case.refuses(Status.UNSUPPORTED, words, at=line):
        case.grad({"y": 1}, ["x"])


# ---- A backward kernel ----

PAIR = (
    HEADER
    + """
__constant__ float extra = 10;
template <class T> __global__ void scale(const T *x, T a, const T *bias, T *y, T *z) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = a * x[i] + (bias ? bias[i] : 0);
    z[i] *= z[i];
}
template <class T> __global__ void back(T *gx, T *ga, T *gb, const T *gy, const T *out, T k,
                                        T *gz, const T *old) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    gx[i] += gy[i] * k + out[i];
    atomicAdd(ga, gy[i] * extra);
    if (gb) gb[i] = gy[i];
    gz[i] *= old[i];
}
KG_BACKWARD_KERNEL(scale, back, "d_x, d_a, d_bias, d_y, y, a, d_z, z_before");
"""
)


def paired(launch, **changes):
    arrays = {"x": uneven(64, 1), "bias": None, "y": zeros(64), "z": uneven(64, 2)} | changes
    return launch(PAIR, 2, 32, a=1.5, kernel_name="scale<float>", **arrays)


def test_a_backward_kernel_of_the_users_gives_the_gradients(launch):
    case, seeds = paired(launch), {"y": uneven(64, 3), "z": uneven(64, 4)}
    x, z = case.arguments["x"], case.arguments["z"]
    result = case.grad(seeds, ["x", "a", "z"], repeats=2)
    assert_close(result["z"], z * z)
    assert_close(result.gradients["x"], 1.5 * seeds["y"] + 1.5 * x)
    assert_close(result.gradients["a"], 10 * seeds["y"].sum())
    assert_close(result.gradients["z"], seeds["z"] * z)
    assert_close(case.grad({"z": 1}, ["x"]).gradients["x"], 1.5 * x)  # the rest is scratch, or zero
    assert_close(case.jvp({"a": 1}).tangents["y"], x)
    with case.refuses(Status.UNSUPPORTED, "no gradient by `y`", at="void back"):
        case.grad(seeds, ["y"])
    with case.refuses(Status.UNSUPPORTED, "`x` has a seed"):
        case.grad({"x": 1}, ["x"])
    case.arguments["y"] = x
    with case.refuses(Status.UNSUPPORTED, "one buffer"):
        case.grad(seeds, ["x"])


def test_a_backward_kernel_takes_its_gradients_and_copies_at_the_same_offsets(launch):
    x, z = uneven(70, 1), uneven(67, 2)
    case, seeds = paired(launch, x=x, z=z), {"y": uneven(64, 3), "z": uneven(67, 4)}
    case.offsets = {"x": 6, "z": 3}
    gradients = case.grad(seeds, ["x", "z"]).gradients
    assert_close(gradients["x"], np.r_[zeros(6), 1.5 * seeds["y"] + 1.5 * x[6:]])
    assert_close(gradients["z"], seeds["z"] * np.r_[1, 1, 1, z[3:]])


@pytest.mark.parametrize(
    ("parameters", "body", "words"),
    [
        ("float *d_x, const float *dy", "", "`dy`"),
        ("double *d_x", "", "pointer to float32"),
        ("float *y", "*y = 0;", "writes `y`"),
    ],
)
def test_a_backward_kernel_that_does_not_fit_is_an_error(launch, parameters, body, words):
    source = kernel("const float *x, float *y", "y[t] = x[t];", HEADER)
    source += f"__global__ void back({parameters}) {{ {body} }}\nKG_BACKWARD_KERNEL(kernel, back);"
    case = launch(source, 1, 32, x=X, y=zeros(32), kernel_name="kernel")
    with case.refuses(Status.BAD_SOURCE, words, at="void back"):
        case.run()


def test_the_names_in_a_pairing_are_those_of_its_scope(launch):
    back = "__global__ void back(float *d_x, const float *d_y) { *d_x = %d * *d_y; }\n"
    source = HEADER + back % 2 + "namespace inner {\n" + back % 3
    source += "__global__ void copy(const float *x, float *y) { *y = *x; }\n%s } %s"
    mark = "KG_BACKWARD_KERNEL(copy, back);"
    case = launch(source % (mark, ""), 1, 1, x=zeros(1), y=zeros(1), kernel_name="copy")
    assert_equal(case.grad({"y": 1}, ["x"]).gradients["x"], [3])
    case = launch(source % ("", "using namespace inner; " + mark), 1, 1, kernel_name="copy")
    with case.refuses(Status.BAD_SOURCE, "`inner::copy`", at=mark):
        case.run()


def test_diff_prints_the_backward_kernel_with_what_it_takes_and_gives(command, tmp_path):
    (tmp_path / "pair.cu").write_text(PAIR)
    words = "diff pair.cu --kernel scale<float> --target c -o pair.c"
    subprocess.run([command, *words.split()], cwd=tmp_path, check=True)
    subprocess.run(["cc", "-fsyntax-only", "-Werror", "pair.c"], cwd=tmp_path, check=True)
    printed = (tmp_path / "pair.c").read_text()
    assert "of y, z, by x, a, bias, z" in printed.replace(" and", ",")
    assert "z_before[" in printed


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_the_marks_are_nothing_to_nvcc(tmp_path):
    path = tmp_path / "marked.cu"
    path.write_text(
        PAIR + kernel("float *x, float *y", SHAPES_BODY + "kg_stop_gradient(h);", SHAPES)
    )
    flags = ["-ptx", "-Werror=all-warnings", "-diag-suppress=177", f"-I{INCLUDE}"]
    subprocess.run(["nvcc", *flags, path, "-o", tmp_path / "marked.ptx"], check=True)
