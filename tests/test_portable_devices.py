"""The opencl device, and the metal device on a stand-in for Apple's runtime.

This is a sample. docs/opencl.md and docs/metal.md say how to run the whole suite on each.
"""

import argparse
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest

import kerngrad
from kerngrad import Status
from tests.support import QUICK_CC, Case, assert_close, assert_equal, integers, uneven, zeros
from tests.support.formulas import Formula
from tests.support.memory import Memory
from tests.support.metal import ROOT, build_stand_in, clang_complaints, parse_with_crosstl
from tests.support.shell import Shell

SUITE = Path(__file__).parent / "conformance"
runner = SimpleNamespace(**runpy.run_path(str(SUITE / "run")))
both = pytest.mark.parametrize("kind", ["opencl", "metal"], indirect=True)
on_metal = pytest.mark.parametrize("kind", ["metal"], indirect=True)
on_opencl = pytest.mark.parametrize("kind", ["opencl"], indirect=True)
DOUBLING = (
    "__global__ void twice(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"
)


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    if sys.platform == "darwin":
        pytest.skip("the stand-in is for Linux; KERNGRAD_TEST_DEVICES=metal tests the real thing")
    return build_stand_in(tmp_path_factory.mktemp("metal"))


@pytest.fixture
def kind(request, monkeypatch, cache_directory):
    monkeypatch.setenv("POCL_CACHE_DIR", str(cache_directory / "pocl"))
    if request.param == "metal":
        monkeypatch.setenv("KERNGRAD_METAL_LIBRARY", str(request.getfixturevalue("stand_in")))
        monkeypatch.setenv("KERNGRAD_CC", str(QUICK_CC))
    try:
        kerngrad.Device(request.param).close()
    except kerngrad.Error as error:
        if error.status != Status.UNAVAILABLE or request.param == "metal":
            raise
        pytest.skip(f"no opencl device: {error}")
    return request.param


@pytest.fixture
def make(kind, tmp_path):
    def case(source, grid, block, /, **arguments):
        (path := tmp_path / "kernel.cu").write_text(source)
        return Case(kerngrad.Device(kind), path, grid, block, arguments)

    return case


@pytest.fixture
def checked_metal(monkeypatch, tmp_path):
    """Afterwards, clang and crosstl must take all the Metal that the test has compiled."""
    monkeypatch.setenv("KERNGRAD_CACHE_DIR", str(tmp_path / "cache"))
    yield
    for path in (tmp_path / "cache").rglob("*.metal"):
        assert clang_complaints(path.read_text()) == ""
        parse_with_crosstl(path.read_text())


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        ("opencl", "block/barrier_in_loop", ""),  # which PoCL miscompiles as it stands
        ("metal", "warp/layernorm", "leaks"),
        ("metal", "warp/ballot_compact", "leaks old"),
    ],
    indirect=["kind"],
)
def test_conformance(kind, name, settings, command, tmp_path, monkeypatch, checked_metal):
    monkeypatch.setenv("FAKE_METAL", settings)
    options = argparse.Namespace(
        kerngrad=str(command.absolute()), device=kind, profile=None, timeout=120
    )
    assert runner.run_case(SUITE / "cases" / name, tmp_path / "case", options) is None


@both
def test_float_adds_to_shared_memory_are_swaps_that_lose_nothing(make, checked_metal):
    """The gradients of `tile` and of `w` are sums at places that the data picks."""
    source = """__global__ void pick(const float *x, const float *w, const int *where, float *y) {
        __shared__ float tile[64];
        int i = blockIdx.x * 64 + threadIdx.x;
        tile[threadIdx.x] = x[i];
        __syncthreads();
        y[i] = tile[where[i]] * w[where[i]];
    }"""
    shape = (3, 64)
    case = make(
        source, *shape, x=uneven(shape), w=uneven(3, 1), where=integers(shape, 2, 3), y=zeros(shape)
    )
    case.check(lambda x, w, where, y: {"y": np.take_along_axis(x, where, 1) * w[where]})


@both
def test_fast_forms_pointer_results_and_sides_not_chosen(make, checked_metal):
    source = """__global__ void mixed(const float *x, float *y) {
        float v = x[threadIdx.x], sine, cosine, whole, root = sqrtf(v);
        int exponent;
        __sincosf(v, &sine, &cosine);
        y[threadIdx.x] = __expf(v) + __fdividef(sine, __logf(cosine + 3)) + (v > 0 ? root : 0)
                       + modff(4 * v, &whole) + whole + frexpf(v + 5, &exponent);
    }"""

    def reference(x, y):
        fast = np.exp(x) + np.sin(x) / np.log(np.cos(x) + 3) + 4 * x + (x + 5) / 8
        return {"y": fast + (x.real > 0) * np.sqrt(np.where(x.real > 0, x, 1))}

    make(source, 1, 5, x=np.float32([-0.7, 0, 0.3, 1.1, 2.4]), y=zeros(5)).check(reference)


@both
def test_formulas_of_odd_shapes_in_both_modes(kind):
    device, modes = kerngrad.Device(kind), "reverse forward"
    total = Formula(device, "parse", "s := sin(a * x[i])")
    backwards = Formula(device, "scan", "*", "x", 0, 2)  # the flag for a reversed scan
    single = {"a": np.array(0.7, np.float32), "x": uneven(1)}
    total.check(lambda a, x: np.sin(a * x).sum(), single, modes=modes)
    odd = {"x": uneven(37, low=0.8, high=1.2)}
    backwards.check(lambda x: x[::-1].cumprod()[::-1], odd, modes=modes)


@on_opencl
def test_like_comparisons_on_both_sides_of_many_barriers(make):
    """A Fourier transform. PoCL packs the stages' `sinpi` into one vector, and loses its lanes."""
    source = """__global__ void transform(float2 *data) {
        __shared__ float2 s[512];
        int t = threadIdx.x;
        for (int i = t; i < 512; i += 256) s[__brev(i) >> 23] = data[i];
        __syncthreads();
        for (int half = 1; half < 512; half *= 2) {
            int k = t & (half - 1), i = 2 * (t - k) + k;
            float sine, cosine;
            sincospif(-(float)k / half, &sine, &cosine);
            float2 u = s[i], v = s[i + half];
            v = {cosine * v.x - sine * v.y, sine * v.x + cosine * v.y};
            s[i] = {u.x + v.x, u.y + v.y};
            s[i + half] = {u.x - v.x, u.y - v.y};
            __syncthreads();
        }
        for (int i = t; i < 512; i += 256) data[i] = s[i];
    }"""
    data = uneven(1024)
    expected = np.fft.fft(data.astype(np.float64).view(np.complex128)).view(np.float64)
    assert_close(make(source, 1, 256, data=data).run()["data"], expected)


@both
def test_what_the_language_lacks(make, checked_metal):
    """In a block whose second warp is ragged, after some threads left; with reserved names."""
    source = """#include <cuda_fp16.h>
    __global__ void lacking(const long long *global, long long *device, int *kernel, __half *half,
                            unsigned long long *thread, bool local) {
        const int table[] = {3, 1, 4, 1, 5, 9, 2, 6};
        int t = threadIdx.y * 8 + threadIdx.x;
        if (t >= 38)
            return;
        unsigned lanes = __activemask();
        device[t] = __shfl_xor_sync(lanes, global[t], 1);
        kernel[3 * t] = __shfl_up_sync(lanes, table[t & 7], 2, 4);
        kernel[3 * t + 1] = __ballot_sync(lanes, t % 3 == 0);
        kernel[3 * t + 2] = __syncthreads_count(local && t > 4);
        atomicAdd(&half[t % 3], __float2half(0.5f));
        atomicAdd(thread, 0xc0000000ULL);
    }"""
    t, wide = np.arange(38), np.arange(38) * (2**33 + 5)
    arrays = {"global": wide, "device": 0 * wide, "kernel": np.zeros((38, 3), np.int32)}
    arrays |= {"half": np.ones(3, np.float16), "thread": np.ones(1, np.uint64)}
    result = make(source, 1, (8, 5), local=True, **arrays).run()
    table = np.array([3, 1, 4, 1, 5, 9, 2, 6])
    votes = np.where(t < 32, sum(1 << i for i in range(0, 32, 3)), 0b10010)
    assert_equal(result["device"], wide[t ^ 1])
    assert_equal(result["kernel"][:, 0], table[np.where(t % 4 >= 2, t - 2, t) & 7])
    assert_equal(result["kernel"][:, 1], votes)
    assert_equal(result["kernel"][:, 2], np.full(38, 33))
    assert_equal(result["half"], np.array([7.5, 7.5, 7], np.float16))
    assert result["thread"][0] == 1 + 38 * 0xC0000000


def inverse_erfc(y):
    return mp.erfinv(1 - y)


MISSING = {
    "log1pf(x)": (mp.log1p, [-0.9, -1e-5, 1e-9, 0.3, 7, 1e12]),
    "expm1f(x)": (mp.expm1, [-20, -0.99, 1e-9, 0.3, 1.01, 80]),
    "cbrtf(x)": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), [-1e30, -2, 0, 1e-30, 0.3, 7]),
    "hypotf(x, 3e19f)": (lambda x: mp.hypot(x, 3e19), [-1e30, -4e19, 0, 1, 3e19, 1e38]),
    "remainderf(x, 2)": (lambda x: x - 2 * mp.nint(x / 2), [-7.25, -3, 0.5, 1, 3, 1001.5]),
    "erff(x)": (mp.erf, [-3, -0.99, 1e-9, 0.3, 1.01, 9]),
    "erfcf(x)": (mp.erfc, [-3, -0.2, 0, 0.3, 4.5, 9]),
    "erfcinvf(x)": (inverse_erfc, [1e-20, 0.01, 0.4, 0.9, 1.2, 1.99]),
    "normcdff(x)": (mp.ncdf, [-12, -3, -0.1, 0, 0.7, 5]),
    "lgammaf(x)": (lambda x: mp.log(abs(mp.gamma(x))), [-0.5, 1e-9, 1.01, 1.99, 7.7, 1e9]),
    "tgammaf(x)": (mp.gamma, [-10.3, -0.5, 1e-9, 1.4, 7.7, 34.5]),
    "j1f(x)": (lambda x: mp.besselj(1, x), [-2, 1e-9, 5, 24, 27, 1000]),
    "jnf(5, x)": (lambda x: mp.besselj(5, x), [-2, 0.01, 6, 24, 27, 1001]),
    "ynf(3, x)": (lambda x: mp.bessely(3, x), [0.01, 2, 6, 23, 26, 1000]),
}


@both
def test_functions_that_the_language_lacks(make, checked_metal):
    lines = "".join(f"if (blockIdx.x == {i}) *y = {text};\n" for i, text in enumerate(MISSING))
    source = f"""__global__ void table(float *all) {{
        float *y = all + blockIdx.x * 6 + threadIdx.x, x = *y; {lines} }}"""
    points = np.array([points for _, points in MISSING.values()], np.float32)
    got = make(source, len(MISSING), 6, all=points).run()["all"]
    with mp.workprec(200):
        for (text, (exact, _)), row, values in zip(MISSING.items(), points, got, strict=True):
            expected = [float(exact(mp.mpf(float(x)))) for x in row]
            np.testing.assert_allclose(values, expected, rtol=2e-6, err_msg=text)


def launch_doubling(device, x, y, count):
    launch = kerngrad.Launch(kerngrad.Kernel.from_text(DOUBLING, "cu"), device)
    launch.set_shape(1, 3)
    launch.set_buffer("x", x, "float32", count)
    launch.set_buffer("y", y, "float32", count)
    return launch


@both
def test_buffers_may_lie_inside_an_allocation_and_nowhere_else(kind):
    host = np.arange(8, dtype=np.float32)
    with kerngrad.Device(kind) as device, Memory(device) as memory:
        whole = memory.upload(host)
        launch_doubling(device, whole.pointer + 4, whole.pointer + 20, 3).run()
        assert_equal(whole.read(), np.array([0, 1, 2, 3, 4, 2, 4, 6], np.float32))
        for x in host.ctypes.data, whole.pointer + 24:
            with pytest.raises(kerngrad.Error, match="does not lie in memory that"):
                launch_doubling(device, x, whole.pointer, 3).run()
        with pytest.raises(kerngrad.Error, match="cannot allocate"):
            device.allocate(1 << 45)


@both
def test_a_fault_is_reported_once_with_its_line(make):
    case = make(DOUBLING, 1, 4, x=uneven(3), y=uneven(4))
    case.launch_options = {"checked": 1}
    with case.refuses(Status.KERNEL_FAULT, "thread (3,0,0)", at="x[threadIdx.x]"):
        case.run()
    case.device.wait()


@on_opencl
def test_opencl_devices_by_type_and_number(kind):
    first = kerngrad.Device("opencl")
    word = re.search(r"\((gpu|accelerator|cpu)\), ", first.description)[1]
    assert first.name == kerngrad.Device(f"opencl:{word}").name == "opencl:0"
    assert word == "gpu" or kerngrad.Device().kind != "opencl"
    for name, status in ("opencl:63", Status.UNAVAILABLE), ("opencl:fast", Status.BAD_ARGUMENT):
        with pytest.raises(kerngrad.Error, match=name) as refusal:
            kerngrad.Device(name)
        assert refusal.value.status == status


def test_opencl_declarations_agree_with_the_headers():
    if not Path("/usr/include/CL/cl_ext.h").exists():
        pytest.skip("OpenCL's headers are not installed")
    source = """#define CL_TARGET_OPENCL_VERSION 120
    #include "device/opencl_driver.h"
    #include <CL/cl_ext.h>
    #define SAME(name, value) static_assert(name == (value), #name);
    KG_OPENCL_CONSTANTS(SAME)
    template <class R, class... A, class S, class... B>
    constexpr bool alike(R (*)(A...), S (*)(B...)) {
        return sizeof(R) == sizeof(S) && ((sizeof(A) == sizeof(B)) && ...);
    }
    #define ALIKE(result, name, ...) static_assert(alike(name, (result (*)(__VA_ARGS__))0), #name);
    KG_OPENCL_FUNCTIONS(ALIKE)"""
    flags = ["-x", "c++", "-std=c++17", "-fsyntax-only", f"-I{ROOT}/src", f"-I{ROOT}/include"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, "-"], input=source, text=True, check=True)


@on_metal
def test_metal_is_never_the_default_and_says_that_it_is_untried(kind):
    assert kerngrad.Device().kind != "metal"
    assert "not yet run on Apple hardware" in kerngrad.Device("metal").description


@on_metal
def test_more_buffers_than_slots(make, checked_metal):
    xs = {f"x{i}": uneven(5, seed=i) for i in range(17)}
    parameters = "".join(f"const float *{name}, " for name in xs)
    total = " + ".join(f"{name}[i] * {name}[i]" for name in xs)
    source = f"__global__ void k({parameters}float a, float *y) {{"
    source += f" int i = threadIdx.x; y[i] = a * ({total}); }}"
    seed = uneven(5, seed=99)
    gradients = make(source, 1, 5, a=1.5, y=0 * seed, **xs).grad({"y": seed}, list(xs)).gradients
    for name, x in xs.items():
        assert_close(gradients[name], 3 * x * seed)


@on_metal
def test_private_storage_moves_bytes_that_are_no_whole_words(kind, monkeypatch):
    monkeypatch.setenv("FAKE_METAL", "old")
    part = np.array([90, 91, 92], np.uint8)
    with kerngrad.Device(kind) as device, Memory(device) as memory:
        assert "private storage" in device.description
        whole = memory.upload(np.arange(7, dtype=np.uint8))
        device.write(whole.pointer + 3, part.ctypes.data, 3)
        assert whole.read().tolist() == [0, 1, 2, 90, 91, 92, 6]


@on_metal
@pytest.mark.parametrize(
    ("setting", "status", "words"),
    [
        ("narrow", Status.BAD_ARGUMENT, "at most 64 threads"),
        ("wide", Status.UNSUPPORTED, "SIMD-groups of 64"),
        ("failing", Status.KERNEL_FAULT, "GPU Address Fault"),
        ("refusing", Status.INTERNAL_ERROR, r"fails on \S+\.metal.*\n.*refused"),
    ],
)
def test_what_metal_refuses_is_reported(make, monkeypatch, setting, status, words):
    monkeypatch.setenv("FAKE_METAL", setting)
    with pytest.raises(kerngrad.Error, match=words) as refusal:
        make(DOUBLING, 1, 96, x=uneven(96), y=uneven(96)).run()
    assert refusal.value.status == status


@on_metal
@pytest.mark.parametrize("setting", ["slow", "slow late"])
def test_metals_compiler_is_left_behind_at_the_time_limit(make, monkeypatch, setting):
    make(DOUBLING, 1, 32, x=uneven(32), y=uneven(32)).run()  # which caches the other steps
    monkeypatch.setenv("FAKE_METAL", setting)
    monkeypatch.setenv("KERNGRAD_TIME_LIMIT", "1")
    with pytest.raises(kerngrad.Error, match=r"metal:0 did not finish in 1 .* at \S+\.metal;"):
        make(DOUBLING, 1, 32, x=uneven(32), y=uneven(32)).run()
    monkeypatch.delenv("FAKE_METAL")
    monkeypatch.delenv("KERNGRAD_TIME_LIMIT")
    assert_equal(make(DOUBLING, 1, 32, x=uneven(32), y=uneven(32)).run()["y"], 2 * uneven(32))


@on_opencl
def test_opencls_compiler_is_left_behind_at_the_time_limit(kind, command, tmp_path):
    """PoCL takes more flags from a variable. These turn the kernel's name into a macro bomb."""
    (tmp_path / "twice.cu").write_text(DOUBLING)
    shell = Shell(command, tmp_path, tmp_path)
    if "Portable Computing Language" not in kerngrad.Device(kind).description:
        pytest.skip("the opencl device is not PoCL")
    line = "run twice.cu --grid 1 --block 32 x={x} y={x} --out {out} --device "
    shell(line + "opencl", x=uneven(32)).results()
    bomb = " ".join(f"-DM{level + 1}=M{level},M{level}" for level in range(30))
    shell.environment |= {
        "POCL_EXTRA_BUILD_FLAGS": f"-Dtwice_0=__attribute__((M30))twice_0 -DM0=unused {bomb}",
        "KERNGRAD_TIME_LIMIT": 1,
    }
    outcome = shell(line + "opencl", x=uneven(32))
    outcome.assert_refused(1, "opencl:0 did not finish in 1 seconds", ".cl; split the kernel")


@on_metal
def test_a_wide_atomic_that_halves_cannot_do_is_refused(make):
    source = "__global__ void k(long long *top) {\n atomicMax(top, (long long)threadIdx.x);\n}"
    case = make(source, 1, 4, top=np.zeros(1, np.int64))
    with case.refuses(Status.UNSUPPORTED, "64-bit atomic on `top`", at="atomicMax"):
        case.run()
