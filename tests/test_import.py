"""Reading CUDA: control flow, pointers, arguments and whole files, run against known values."""

import os
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kerngrad
from kerngrad import Kernel
from tests.support import Status, assert_close, assert_equal, integers, kernel, uneven, zeros

THREADS = np.arange(32)


def counters(count=32):
    return np.zeros(count, np.int32)


# ---- Control flow ----


def random_jumps(seed, labels=9):
    """For each label, the three that it may jump to; one past the last leaves."""
    draw = random.Random(seed)
    return [[draw.randrange(1, labels + 1) for _ in range(3)] for _ in range(labels)]


def follow_jumps(jumps, state):
    label = 0
    for _ in range(40):
        if label == len(jumps):
            break
        state = (state * 31 + label + 7) % 1009
        label = jumps[label][state % 3]
    return state


def test_any_graph_of_gotos_takes_the_same_path(launch):
    """Most of these graphs have loops with several entrances."""
    graphs = [random_jumps(seed) for seed in range(8)]
    functions = ""
    for number, jumps in enumerate(graphs):
        functions += f"__device__ int graph{number}(int s) {{ int fuel = 40;\n"
        for label, (first, second, third) in enumerate(jumps):
            functions += f"""L{label}: if (fuel-- == 0) return s;
                s = (s * 31 + {label} + 7) % 1009;
                if (s % 3 == 0) goto L{first};
                if (s % 3 == 1) goto L{second}; else goto L{third};\n"""
        functions += f"L{len(jumps)}: return s; }}\n"
    body = "".join(f"y[{n} * 32 + t] = graph{n}(t);\n" for n in range(len(graphs)))
    result = launch(kernel("int *y", body, functions), 1, 32, y=counters(32 * len(graphs))).run()
    assert_equal(result["y"], [follow_jumps(jumps, t) for jumps in graphs for t in range(32)])


def test_exits_from_several_loops_at_once(launch):
    body = """
    float s = x[t];
    int a, b = -1;
    for (a = 0; a < 4; a++) {
        for (b = 0; b < 4; b++) {
            int c = 0;
            do {
                s = s * 0.9f + sinf(s + c);
                if ((t + a + b + c) % 11 == 0) goto next_row;
                if ((t + a * b + c) % 13 == 12) goto done;
                if (t + a + b == 29) { y[t] = -s; return; }
            } while (++c < t % 3);
        }
        s *= 0.5f;
    next_row:;
    }
done:
    y[t] = s * (a + 1) + b;"""

    def one_thread(t, s):
        for a in range(4):
            for b in range(4):
                skips_row = False
                for c in range(max(1, t % 3)):
                    s = s * 0.9 + np.sin(s + c)
                    if skips_row := (t + a + b + c) % 11 == 0:
                        break
                    if (t + a * b + c) % 13 == 12:
                        return s * (a + 1) + b
                    if t + a + b == 29:
                        return -s
                if skips_row:
                    break
            else:
                s, b = s * 0.5, 4
        return s * 5 + b

    case = launch(kernel("const float *x, float *y", body), 1, 32, x=uneven(32), y=zeros(32))
    case.check(lambda x, y: {"y": np.array([one_thread(t, x[t]) for t in THREADS])}, tolerance=1e-4)


def test_long_chains_and_wide_switches_stay_small(launch):
    returns = "".join(f"if (k == {n}) return {n * n % 97};\n" for n in range(300))
    choices = " else ".join(f"if (k < {n}) s = {n % 13};\n" for n in range(1, 301))
    cases = "".join(f"case {n}: s += {n}; {'break;' * (n % 5 == 4)}\n" for n in range(300))
    before = f"""__device__ int early(int k) {{ {returns} return -1; }}
    __device__ int chain(int k) {{ int s = -1; {choices} return s; }}
    __device__ int wide(int k) {{ int s = 0; switch (k) {{ {cases} default: s = -1; }} return s; }}
    """
    body = "y[3 * i] = early(i); y[3 * i + 1] = chain(i); y[3 * i + 2] = wide(i);"
    result = launch(kernel("int *y", body, before), 10, 32, y=counters(960)).run()
    inside = [[k * k % 97, (k + 1) % 13, sum(range(k, k - k % 5 + 5))] for k in range(300)]
    assert_equal(result["y"], inside + [[-1, -1, -1]] * 20)


@pytest.mark.parametrize("leave", ["break", "return"])
def test_a_store_on_the_way_out_is_seen_by_later_trips(launch, leave):
    body = f"""
    __shared__ float tile[32];
    tile[t] = 0;
    y[t] = 0;
    for (int trip = 0;; trip++) {{
        if (trip == t % 4) {{ tile[t] = x[t]; {leave}; }}
        __syncthreads();
        y[t] += tile[t - t % 4 + trip];
    }}
    y[t] += 0;"""
    x = uneven(32)
    result = launch(kernel("const float *x, float *y", body), 1, 32, x=x, y=zeros(32)).run()
    assert_close(result["y"], [x[t - t % 4 : t].sum() for t in THREADS])


def test_what_follows_a_loop_waits_for_its_end(launch):
    before = """__device__ int mark(float *tile, int t, float v) {
        for (int trip = 0;; trip++)
            if (trip == t) { tile[t] = v; return trip; }
    }"""
    body = """
    __shared__ float tile[32];
    int trips = mark(tile, t, x[t]);
    __syncthreads();
    y[t] = tile[31 - trips];"""
    case = launch(kernel("float *x, float *y", body, before), 1, 32, x=uneven(32), y=zeros(32))
    case.check(lambda x, y: {"y": x[::-1]})


# ---- Pointers ----


def test_a_pointer_may_lead_to_any_of_several_buffers(launch):
    body = """
    __shared__ float tile[32];
    float own[2] = {a[t] * b[t], 2};
    tile[t] = 3 * a[t];
    float *table[] = {a + t, b + t, tile + t, own};
    float *p = table[t % 4], *q = t % 3 ? own + 1 : b + t;
    *p *= *q;
    y[t] = tile[t] + own[0] + (p == a + t);"""

    def reference(a, b, y):
        factor = np.where(THREADS % 3, 2, b)
        cells = [
            np.where(k == THREADS % 4, factor, 1) * v for k, v in enumerate([a, b, 3 * a, a * b])
        ]
        return {"a": cells[0], "b": cells[1], "y": cells[2] + cells[3] + (THREADS % 4 == 0)}

    source = kernel("float *a, float *b, float *y", body)
    launch(source, 1, 32, a=uneven(32, 1), b=uneven(32, 2), y=zeros(32)).check(reference)


def test_pointers_are_tested_compared_and_aligned(launch):
    body = """
    extern __shared__ char bytes[];
    float *tile = (float *)(((uintptr_t)(bytes + 3) + 15) & ~(uintptr_t)15);
    const float *optional = bias ? bias + t : nullptr;
    tile[t] = optional ? *optional : 7;
    for (const float *p = x + t; p >= x; p -= 5)
        tile[t] += *p * (p - x);
    y[t] = tile[t] + ((char *)tile - bytes);"""
    source = kernel("const float *x, const float *bias, float *y", body)
    x, bias = uneven(32, 1), uneven(32, 2)
    sums = np.array([(x * THREADS)[t::-5].sum() for t in THREADS]) + 16
    case = launch(source, 1, 32, x=x, bias=bias, y=zeros(32), shared_bytes=160)
    assert_close(case.run()["y"], sums + bias)
    case.arguments["bias"] = None
    assert_close(case.run()["y"], sums + 7)


def test_copies_of_any_size_keep_derivatives(launch):
    body = """
    struct Row { float v[100]; } row = {};
    memcpy(row.v + 1, x + t, (t % 5 + 1) * sizeof(float));
    memmove(row.v + 2, row.v + 1, 90 * sizeof(float));
    Row other = row;
    int4 first = *(const int4 *)(x + t / 4 * 4), second = first;
    alignas(16) float four[4];
    *(int4 *)four = second;
    y[t] = other.v[t % 7] * four[2];"""

    def reference(x, y):
        def row(t):
            return [0, x[t], *x[t : t + t % 5 + 1], 0, 0, 0, 0, 0]

        return {"y": np.array([row(t)[t % 7] * x[t // 4 * 4 + 2] for t in THREADS])}

    case = launch(kernel("const float *x, float *y", body), 1, 32, x=uneven(40), y=zeros(32))
    case.check(reference)


def test_fields_of_a_packed_struct_are_read_in_pieces(launch):
    before = "struct __attribute__((packed)) Record { char tag; int count; short step; };"
    body = "Record *r = (Record *)bytes + t; r->count += r->tag * r->step;"
    layout = np.dtype([("tag", "i1"), ("count", "<i4"), ("step", "<i2")])
    records = np.array([(t - 9, 100000 * t, -300 * t) for t in THREADS], layout)
    result = launch(kernel("char *bytes", body, before), 1, 32, bytes=records.view(np.int8)).run()
    expected = 100000 * THREADS - 300 * THREADS * (THREADS - 9)
    assert_equal(result["bytes"].view(layout)["count"], expected)


# ---- Arguments and variables ----


def load(folder, source, name=None, options=(), file="kernel.cu"):
    (folder / file).write_text(source)
    return Kernel(folder / file, name, options)


def test_parameters_have_their_declared_names_and_types(tmp_path):
    source = """
    enum class Mode : unsigned char { off, on };
    struct Base { double scale; };
    struct Options : Base { float w[2][2]; const short *steps; bool flag; static int unused; };
    struct Mixed { int a; float b; };
    __constant__ float needed[2], given[2] = {0, 0}, never[2];
    __device__ unsigned count;
    __device__ const float table[] = {1, 2, 3};
    __global__ void k(float4 *entry, Options o, int2 v, Mode mode, size_t, void *raw, Mixed *m) {
        entry->x = needed[v.x] + given[v.y] + table[count++];
    }"""
    found = {p.name: p for p in load(tmp_path, source).parameters}
    assert [(name, p.dtype) for name, p in found.items() if name not in ("raw", "m")] == [
        ("entry", "float32"),
        ("o.scale", "float64"),
        *[(f"o.w[{row}][{column}]", "float32") for row in range(2) for column in range(2)],
        ("o.steps", "int16"),
        ("o.flag", "bool"),
        ("v.x", "int32"),
        ("v.y", "int32"),
        ("mode", "uint8"),
        ("arg4", "uint64"),
        ("needed", "float32"),
        ("given", "float32"),
        ("count", "uint32"),
    ]
    assert [name for name, p in found.items() if p.takes_any_type] == ["raw"]
    assert [name for name, p in found.items() if p.is_optional] == ["given", "count"]


def test_a_struct_that_is_indexed_keeps_its_pointers_apart(launch):
    source = """struct Job { const float *in; float w[3]; float *out; bool twice; };
    __global__ void k(Job job) {
        int t = threadIdx.x;
        job.out[t] = job.in[t] * job.w[t % 3] * (job.twice ? 2 : 1);
    }"""
    x, weights = uneven(32), {f"job.w[{k}]": 0.5 + k for k in range(3)}
    case = launch(source, 1, 32, **{"job.in": x, "job.out": zeros(32), "job.twice": 1}, **weights)
    assert [p.name for p in case.kernel.parameters if p.is_written] == ["job.out"]
    result = case.grad({"job.out": 1.0}, ["job.w[1]"])
    assert_close(result["job.out"], 2 * x * (0.5 + THREADS % 3))
    assert_close(result.gradients["job.w[1]"], 2 * x[1::3].sum())


def test_a_static_constant_is_not_folded_to_its_initialiser(launch):
    before = "static __constant__ float gain[2] = {1, 2};"
    body = "const float steps[] = {1, 10, 100}; y[t] = gain[1] * steps[t % 3];"
    case = launch(kernel("float *y", body, before), 1, 32, y=zeros(32))
    assert_equal(case.run()["y"], 2 * 10 ** (THREADS % 3))
    case.arguments["gain"] = np.float32([5, 6])
    assert_equal(case.run()["y"], 6 * 10 ** (THREADS % 3))


# ---- Whole files ----

WHOLE_FILE = """
#include <iostream>
#include <vector>
#include "../absent/logging.h"
using std::vector;
using namespace thrust;
DECLARE_LOGGER(kernels)
std::vector<float> y(10);
const char *banner = R"(unbalanced { " )";

namespace outer {
enum { OFFSET = 3 };
struct Gain {
    float value;
    Gain(const std::string &text) : value{std::stof(text)} {}
    __device__ Gain(float v) : value{v} {}
    void print() const { std::cout << value << '}'; }
    __device__ float operator()(float x) const;
};
__device__ float Gain::operator()(float x) const { return value * x; }
std::ostream &operator<<(std::ostream &out, Gain gain) { return out << gain.value; }
__device__ float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
template <class T, bool = (sizeof(T) > 2)> struct Bonus { static constexpr int value = 0; };
template <> struct Bonus<float> { static constexpr int value = 100; };
typedef float (*Unary)(float);
static __device__ float halve(float x) { return x / 2; }

namespace {
template <class T, int N> __global__ void fill(T *y) {
    Unary f = halve;
    float2 v = make_float2(N, OFFSET) + make_float2(Bonus<T>::value, 0);
    y[threadIdx.x] = Gain(v.x)(threadIdx.x) + f(v.y) + std::max(SHIFT, 0);
}
}
}
__global__ void other(cudaTextureObject_t image) { broken(image); }

int main() { outer::fill<float, 1><<<1, 32>>>(y.data()); LOG << "done"; }
"""


def test_a_template_is_cut_out_of_a_file_with_host_code(launch):
    settings = {"kernel_name": "fill<float, COUNT>", "compile_options": ["-DCOUNT=4", "-DSHIFT=9"]}
    result = launch(WHOLE_FILE, 1, 32, y=zeros(32), **settings).run()
    assert_equal(result["y"], 104 * THREADS + 10.5)


def test_folders_may_have_any_name(tmp_path, monkeypatch):
    folder = tmp_path / "José's #1"
    folder.mkdir()
    monkeypatch.setenv("KERNGRAD_CACHE_DIR", str(folder / "cache"))
    found = load(folder, WHOLE_FILE, "fill<double, 2>", ["-DSHIFT=0"])
    assert [(p.name, p.dtype) for p in found.parameters] == [("y", "float64")]


def test_what_only_nvcc_lets_pass(launch):
    before = """typedef unsigned long long uint64_t;
    struct Point { float x = 5, y; __device__ Point() : y(7) {} };"""
    body = """
    static __shared__ Point points[32], last;
    auto put = [=](uint64_t k) { points[k].x = x[k]; };
    put(t);
    #pragma unroll
    if (t == 31) last = points[t];
    __syncthreads();
    y[t] = points[31 - t].x * last.x;"""
    case = launch(kernel("float *x, float *y", body, before), 1, 32, x=uneven(32), y=zeros(32))
    case.check(lambda x, y: {"y": x[::-1] * x[31]})


def test_a_whole_name_wins_over_a_namesake(tmp_path):
    source = (
        "__global__ void k(int outer) {} namespace n { static __global__ void k(int inner) {} }"
    )
    assert [load(tmp_path, source, name).parameters[0].name for name in ("k", "n::k")] == [
        "outer",
        "inner",
    ]


def test_dependencies_name_the_places_that_were_searched(tmp_path):
    for folder in "first", "second folder":
        (tmp_path / folder).mkdir()
    (tmp_path / "second folder/n.h").write_text("#include <math.h>\n")
    (tmp_path / "k.cu").write_text('#include "n.h"\n__global__ void k() {}')
    importer = os.environ.get("KERNGRAD_IMPORTER") or kerngrad.library_path().with_name(
        "kerngrad-import"
    )
    options = ["--output", "out", "--dependencies", "list", "-Ifirst", "-Isecond folder"]
    subprocess.run([Path(importer).absolute(), *options, "--", "k.cu"], cwd=tmp_path, check=True)
    lines = set((tmp_path / "list").read_text().splitlines())
    assert {line for line in lines if line[0] == "+"} == {"+k.cu", "+second folder/n.h"}
    assert {"-n.h", "-first/n.h"} <= lines
    assert len(list(tmp_path.iterdir())) == 5, "a temporary file is left"


# ---- Refusals ----

REFUSED = {
    "recursion": (
        "__device__ int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); }",
        "y[0] = f(t); // here",
        ["'f'", "recursion", "loop"],
    ),
    "assembly": ("", 'asm("sad.u32 %0, 1, 2, 3;" : "=r"(*(int *)y)); // here', ["sad.u32"]),
    "texture": ("", "y[t] = tex2D<float>(0, 0.f, 0.f); // here", ["textures", "pointer"]),
    "function pointer": (
        "__device__ float f(float v) { return v; } __device__ float g(float v) { return -v; }",
        "y[t] = (t % 2 ? f : g)(y[t]); // here",
        ["function", "direct calls"],
    ),
    "virtual function": (
        "struct A { virtual __device__ int f() { return 1; } };",
        "A a[2]; y[t] = (a + t % 2)->f(); // here",
        ["virtual function", "template"],
    ),
    "pointer in a buffer": ("", "y[t] = ((float **)y)[1][t]; // here", ["'y' holds pointers"]),
    "pointer from a number": ("", "y[t] = *(float *)(size_t)y[0]; // here", ["integer"]),
    "grid barrier": (
        "#include <cooperative_groups.h>",
        "cooperative_groups::this_grid().sync(); // here",
        ["across the grid", "split the kernel"],
    ),
    "allocation": ("", "y = (float *)malloc(4); // here", ["allocation", "local array"]),
    "wide integer": ("", "y[t] = (__int128)t * t * t >> t; // here", ["128 bits"]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_unsupported_is_named_at_its_line(launch, name):
    before, body, words = REFUSED[name]
    case = launch(kernel("float *y", body, before), 1, 32, y=zeros(32))
    with case.refuses(Status.UNSUPPORTED, *words, at="// here"):
        case.run()


BAD_SOURCES = {
    "no kernel": ("int main() {}", None, ["no kernel", "__global__"]),
    "two kernels": ("__global__ void a() {} __global__ void b() {}", None, ["--kernel", "a, b"]),
    "bare template": ("template <int> __global__ void a() {}", None, ["template", "a<...>"]),
    "wrong arguments": ("template <int> __global__ void a() {}", "a<float>", ["template"]),
    "open brace": ("void f() {\n__global__ void a() {}", None, ["kernel.cu:2:"]),
    "absent macro": (
        '#include "sizes.h"\n__global__ void a(int *y) { *y = SIZE; }',
        None,
        ["kernel.cu:2:", "'SIZE'", "-I", "sizes.h"],
    ),
}


@pytest.mark.parametrize("name", BAD_SOURCES)
def test_a_bad_source_says_what_to_do(tmp_path, name):
    source, wanted, words = BAD_SOURCES[name]
    with pytest.raises(kerngrad.Error) as caught:
        load(tmp_path, source, wanted)
    assert caught.value.status == Status.BAD_SOURCE
    assert all(word in caught.value.message for word in words), caught.value.message


def test_another_language_is_refused(tmp_path):
    with pytest.raises(kerngrad.Error, match=r"not supported.*\.cu"):
        load(tmp_path, "kernel void k() {}", file="k.wgsl")


def test_a_failed_assertion_is_reported_at_its_line(launch):
    body = 'printf("%d\\n", t);\nassert(k[t] < 9);\nk[t] = 0;'
    case = launch(kernel("int *k", body), 1, 32, k=integers(32, seed=1, below=9))
    assert_equal(case.run()["k"], 0)
    case.arguments["k"][17] = 9
    with case.refuses(Status.KERNEL_FAULT, "k[t] < 9", at="assert"):
        case.run()
