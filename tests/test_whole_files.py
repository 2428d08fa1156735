"""Files as they lie in a repository: missing includes, and code that cannot be compiled."""

import numpy as np
import pytest

from kerngrad import Error, Kernel
from tests.support import Status, assert_equal, kernel, uneven, zeros
from tests.support.shell import Shell


def load(folder, before, body="y[t] = VALUE;", options=()):
    (folder / "kernel.cu").write_text(kernel("float *y", body, before))
    return Kernel(folder / "kernel.cu", None, options)


def choice(condition):
    return f"#if {condition}\n#define VALUE 1\n#else\n#define VALUE 2\n#endif"


DEFAULT = "#ifndef VALUE\n#define VALUE 1\n#endif"
DECIDING = {
    "flag": ('"options.h"', choice("defined(FAST)"), "FAST"),
    "value that is expected": ("<project/options.h>", choice("FAST"), "FAST"),
    "library's flag": ("<gui/options.h>", choice("defined GUI_FAST"), "GUI_FAST"),
    "configuration": ("<config/options.h>", DEFAULT, "VALUE"),
    "one of several values": ('"options.h"', choice("ORDER == 4"), "ORDER"),
    "threshold": ('"options.h"', choice("ORDER > 7"), "ORDER"),
    "flags that cancel": ('"options.h"', choice("FAST && !SAFE"), "FAST"),
    "default": ('"options.h"', DEFAULT, "VALUE"),
    "overload": (
        '"options.h"',
        "#ifdef FAST\n__device__ int f(int) { return 1; }\n#endif\n"
        "__device__ int f(float) { return 2; }\n#define VALUE f(t)",
        "FAST",
    ),
}


@pytest.mark.parametrize("name", DECIDING)
def test_a_macro_that_a_missing_include_may_define_is_not_guessed(tmp_path, name):
    include, text, macro = DECIDING[name]
    with pytest.raises(Error) as caught:
        load(tmp_path, f"#include {include}\n{text}")
    assert (caught.value.status, caught.value.line) == (Status.BAD_SOURCE, 2)
    assert all(word in caught.value.message for word in (f"macro {macro}", "options.h", "-I"))


HARMLESS = {
    "known headers": f'#include <iostream>\n#include "unistd.h"\n{choice("FAST")}',
    "a default after a library": f"#include <gui/window.h>\n{DEFAULT}",
    "a flag after a library": f"#include <gui/window.h>\n{choice('defined(FAST)')}",
    "a test before the include": f'{choice("FAST")}\n#include "options.h"',
    "host code, a guard and a macro with arguments": (
        '#include "log.h"\n#ifndef ONCE\n#define ONCE\n#ifndef TWICE\n#define TWICE(x) 2 * x\n'
        "#endif\n#define VALUE TWICE(t)\n#endif\n#ifdef VERBOSE\nvoid report() { LOG(1); }\n#endif"
    ),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_missing_include_that_cannot_matter_is_passed_over(tmp_path, name):
    assert load(tmp_path, HARMLESS[name]).name == "kernel"


def test_a_macro_that_is_given_is_in_no_doubt(launch):
    source = kernel("float *y", "y[t] = VALUE;", f'#include "options.h"\n{DEFAULT}')
    assert_equal(launch(source, 1, 32, y=zeros(32), compile_options=["-DVALUE=5"]).run()["y"], 5)


def test_a_kernel_in_a_missing_include_is_asked_for(tmp_path):
    (tmp_path / "main.cu").write_text('#include "kernels.cuh"\nint main() {}')
    with pytest.raises(Error, match=r"no kernel.*kernels\.cuh.*-I"):
        Kernel(tmp_path / "main.cu")


UNUSABLE = """#include <cuda_fp8.h>
namespace image {
struct Source {
    cudaTextureObject_t texture;
    __device__ float sample(int i) const {
        return tex1Dfetch<float>(texture, i); // texture
    }
public:
    __device__ float doubled(float v) const { return 2 * v; }
};
}
template <class T> __device__ float widen(T v) { return v; }
__device__ float widen(__nv_fp8_e4m3 v) { return float(v); }
__device__ float widen(int v) { return image::Source().sample(v); }"""


def test_functions_that_the_kernel_never_calls_may_be_unsupported(launch):
    source = kernel("float *y", "y[t] = image::Source().doubled(widen(y[t]));", UNUSABLE)
    x = uneven(32)
    assert_equal(launch(source, 1, 32, y=x).run()["y"], 2 * x)


def test_an_unsupported_overload_is_not_passed_over_for_another(launch):
    case = launch(kernel("float *y", "y[t] = widen(t);", UNUSABLE), 1, 32, y=zeros(32))
    with case.refuses(Status.UNSUPPORTED, "textures", at="// texture"):
        case.run()


def test_shared_arrays_as_only_nvcc_declares_them(launch):
    body = """
    extern __shared__ float own[32];
    extern __shared__ alignas(16) float dynamic[];
    static __shared__ alignas(alignof(float4)) float one[4];
    one[0] = 1;
    own[t] = t;
    dynamic[t] = 100;
    __syncthreads();
    y[t] = own[31 - t] + dynamic[t] * one[0];"""
    case = launch(kernel("float *y", body), 1, 32, y=zeros(32), shared_bytes=128)
    assert_equal(case.run()["y"], 131 - np.arange(32))


ACCESSORS = """#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAGuard.h>
__global__ void weigh(at::PackedTensorAccessor32<float, 3> a,
                      at::PackedTensorAccessor64<float, 1> y) {
    for (int k = 0; k < a.size(2); k++)
        y[threadIdx.x] += (k + 1) * a[1][threadIdx.x][k];
}"""
WEIGH = "weigh.cu --device cpu --grid 1 --block 3 a={a} y={y} --out {out}"


@pytest.fixture
def shell(command, tmp_path):
    (tmp_path / "weigh.cu").write_text(ACCESSORS)
    return Shell(command, tmp_path, tmp_path)


def test_an_accessor_takes_its_shape_from_the_array(shell):
    a, seed = np.asfortranarray(np.arange(24, dtype=np.float32).reshape(2, 3, 4)), uneven(3)
    result = shell(f"grad {WEIGH} --seed y={{seed}} --wrt a", a=a, y=zeros(3), seed=seed).results()
    weights = np.float32([1, 2, 3, 4])
    assert_equal(result["y"], a[1] @ weights)
    assert_equal(result["a.grad"], [np.zeros((3, 4)), np.outer(seed, weights)])
    assert_equal(shell(f"run {WEIGH} a.sizes[2]=1", a=a, y=zeros(3)).results()["y"], a[1, :, 0])


def test_an_accessor_needs_an_array_with_its_axes(shell):
    result = shell(f"run {WEIGH}", a=uneven((6, 4)), y=zeros(3))
    assert result.status == 1 and "(6, 4)" in result.stderr and "3 axes" in result.stderr
