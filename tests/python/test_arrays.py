"""Operators on NumPy and CuPy arrays: signatures, settings, explicit derivatives and errors."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kerngrad
from kerngrad import Source

from .operators import KERNELS, close, is_float, load, uniform

SCALE = Source("""__global__ void scale(const double *x, const double *bias, double a, double *y) {
    y[threadIdx.x] = a * x[threadIdx.x] + (bias ? bias[threadIdx.x] : 0);
}""")


def scale(signature="x[n], bias[n], a -> y[n]", **settings):
    return kerngrad.load(SCALE, signature, **{"grid": 1, "block": lambda x: len(x), **settings})


def test_results_and_both_derivatives(sample, array):
    operator, given = sample.make(), [*map(array, sample.arguments)]
    names = [n for n, a in zip(operator.arguments, sample.arguments, strict=True) if is_float(a)]
    tangents = [uniform(*a.shape, seed=7 + i) for i, a in enumerate(sample.floats)]
    expected, slopes = sample.reference(*sample.arguments), sample.difference(tangents)
    close(operator(*given), expected)

    directions = dict(zip(names, map(array, tangents), strict=True))
    results, pushed = operator.jvp(*given, tangents=directions)
    close(results, expected)
    close(pushed, tuple(slopes), 1e-6)

    results, pull = operator.vjp(*given)
    close(results, expected)
    for seed in (3, 4):  # a pullback can be used again
        seeds = [uniform(*np.shape(slope), seed=seed) for slope in slopes]
        gradients = pull(*map(array, seeds))
        found = sum(float((gradients[name] * directions[name]).sum()) for name in names)
        close(found, sum(map(np.vdot, seeds, slopes)), 1e-6)
    close(tuple(given), sample.arguments, 0)


def test_any_memory_order_and_byte_order():
    x = uniform(8)
    unaligned = np.frombuffer(b"." + x.tobytes(), offset=1)
    for view in (x[::-1].copy()[::-1], x.astype(">f8"), unaligned):
        close(scale()(view, None, 2), 2 * x)


def test_arguments_by_name_null_pointers_and_changing_numbers():
    x, operator = uniform(4), scale()
    close(operator(a=np.float32(3), bias=x, x=x), 4 * x)
    for a in (1, 2.5, -0.0, True):
        close(operator(x, None, a), a * x)
    close(scale("x[n] -> y[n]", values={"bias": None, "a": lambda n: 1 / n})(x), x / 4)
    with pytest.raises(TypeError, match=r"takes \(x, bias, a\), but `a` is missing"):
        operator(x, x)


def test_shapes_and_axes_from_functions():
    x = uniform(6)
    values = {"bias": None, "y": lambda half: (half, 2), "half": lambda x: len(x) // 2}
    close(scale("x, a -> y", values=values)(x, 2), 2 * x.reshape(3, 2))
    longer = scale("x[n], a -> y[more]", values={"bias": None, "more": lambda n: n + 2})
    close(longer(x, 2), np.append(2 * x, [0, 0]))


def test_without_a_signature_written_buffers_are_updated_and_returned():
    x, y = uniform(2), uniform(3, seed=1)
    close(scale(None)(x, None, 2, y), np.append(2 * x, y[2]))
    close(y, uniform(3, seed=1), 0)


def test_templates_accessors_and_scratch_buffers():
    source = Source("""#include <torch/extension.h>
        template <class T>
        __global__ void rows(torch::PackedTensorAccessor32<T, 2> x, T *tmp, T *y) {
            int i = threadIdx.x;
            for (int j = 0; j < x.size(1); j++) tmp[i] += x[i][j];
            y[i] = tmp[i] * tmp[i];
        }""")
    settings = {"grid": 1, "block": lambda n: n, "values": {"tmp": lambda n: n}}
    operator = kerngrad.load(
        source, "x[n, m] -> y[n]", name=lambda x: f"rows<{x.ctype}>", **settings
    )
    for dtype in ("float32", "float64"):
        x = uniform(3, 5).astype(dtype)
        y, pull = operator.vjp(x)
        assert y.dtype == dtype
        close(y, x.sum(1) ** 2, 1e-6)
        close(pull(np.ones_like(y))["x"], 2 * x.sum(1, keepdims=True) + 0 * x, 1e-6)


def test_structs_with_mixed_fields_are_viewed_as_their_floats():
    source = Source("""struct Body { double mass; int count; };
        __global__ void k(const Body *b, double *y) { *y = b->mass * b->count; }""")
    operator = kerngrad.load(source, "b -> y[]", grid=1, block=1)
    body = np.array([(1.5, 4)], np.dtype([("mass", "f8"), ("count", "i4")], align=True))
    y, pull = operator.vjp(body.view("float64"))
    close((y, pull(np.array(1.0))["b"]), (6, np.array([4, 0])))
    with pytest.raises(kerngrad.Error, match="the float64 field `mass`"):
        operator(body.view("float32"))


def test_opencl_with_local_memory():
    text = """kernel void flip(global const float *x, global float *y, local float *tile) {
        int t = get_local_id(0);
        tile[t] = x[t];
        barrier(CLK_LOCAL_MEM_FENCE);
        y[t] = tile[get_local_size(0) - 1 - t];
    }"""
    settings = {"grid": 1, "block": lambda n: n, "values": {"tile": lambda x: x.nbytes}}
    x = np.float32([1, 2, 3])
    close(kerngrad.load(Source(text, "cl"), "x[n] -> y[n]", **settings)(x), x[::-1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((uniform(4), uniform(5), 1), r"`bias` is float64\[5\].*`n` is 4 from `x`"),
        ((uniform(4, 1), None, 1), r"`x` is float64\[4, 1\], but must be x\[n\]"),
        ((np.ones(4, "float32"), None, 1), "`x` holds float64, but is given float32"),
        ((np.ones(4, "complex128"), None, 1), "complex128 are not supported"),
        ((uniform(4), None, uniform(2)), "`a` is a scalar of float64"),
        ((uniform(4), None, None), "`a` is a scalar of float64"),
        ((uniform(4), 1.0, 1), "`bias` must be an array"),
        ((uniform(4), None, np.complex64(1)), "`a` is a numpy.complex64"),
        (([1.0], None, 1), "`x` is a list"),
        ((uniform(2000), None, 1), "has 2000 threads"),
    ],
)
def test_wrong_arguments(arguments, words):
    with pytest.raises(kerngrad.Error, match=words) as caught:
        scale()(*arguments)
    assert caught.value.status == kerngrad.Status.BAD_ARGUMENT


@pytest.mark.parametrize(
    ("signature", "settings", "words"),
    [
        ("x[n], bias, a", {}, "has no results"),
        ("x[n + 1], bias, a -> y[n]", {}, r'cannot read the signature at "x\[n \+ 1\]'),
        ("x, x, a -> y", {}, "`x` twice"),
        ("x[n], bais, a -> y[n]", {}, "no parameter called `bais`"),
        ("x[n], bias, a -> a", {}, "`a` is a scalar, so it is no result"),
        ("x[n], bias, a -> y", {}, "`y` has no shape"),
        ("x[n], bias, a -> y[m]", {}, "`m` is no argument, axis or value"),
        ("x[n], bias, a -> y[m]", {"values": {"m": lambda m: m}}, "depends on itself"),
        ("x[n], bias, a -> y[m]", {"values": {"m": -1}}, "cannot have the shape"),
        ("x[n], bias, m -> y[m]", {}, "nothing for the parameter `a`"),
        ("x[n], bias, a -> y[n]", {"grid": lambda n: n / 2}, "`grid` is 2.0"),
        ("x[n], bias, a -> y[n]", {"grid": None, "threads": -1}, "`threads` is -1"),
        ("x[n], bias, a -> y[n]", {"defines": ["N4"]}, "`defines` is .* give a dict"),
        ("x[n], bias, a -> y[n]", {"defines": {"N": None}}, "a string or a number"),
        ("x[n], bias, a -> y[n]", {"values": {"sclae": 2}}, "no parameter called `sclae`"),
        ("x[n], bias, a -> y[n]", {"shared_bytes": 2**64}, "`shared_bytes` is"),
        ("x[n], bias, a -> y[n]", {"zeroed": None}, "list of names"),
        ("x[n], bias, a -> y[n]", {"options": {"checked": 2}}, "checked"),
        ("x[n], bias, a -> y[n]", {"threads": 4}, "either `grid` or `threads`"),
    ],
)
def test_wrong_descriptions(signature, settings, words):
    with pytest.raises(kerngrad.Error, match=words):
        scale(signature, **settings)(uniform(4), None, 4)


def test_wrong_seeds_and_names():
    x = uniform(4)
    with pytest.raises(kerngrad.Error, match=r"seeds are float64\[3\], but must be float64\[4\]"):
        scale().vjp(x, x, 2)[1](x[1:])
    with pytest.raises(kerngrad.Error, match=r"`a` is not among .* as a 0-d array"):
        scale().vjp(x, x, 2, wrt="a")
    with pytest.raises(kerngrad.Error, match="give them by name"):
        scale().jvp(x, x, 2, tangents=(x, x))


def test_a_text_in_place_of_a_path():
    with pytest.raises(kerngrad.Error, match=r"as kerngrad.Source\(text\)"):
        kerngrad.load(SCALE.text, grid=1, block=1)


@pytest.mark.parametrize("spell", [str, Path, lambda folder: [folder]])
def test_one_folder_of_headers_and_options_that_are_no_strings(tmp_path, spell):
    (tmp_path / "factor.h").write_text("#define FACTOR 3\n")
    source = Source('#include "factor.h"\n__global__ void k(double *y) { *y *= FACTOR; }')
    options = {"checked": True, "workspace": 1 << 20}
    operator = kerngrad.load(source, grid=1, block=1, include=spell(tmp_path), options=options)
    close(operator(np.ones(1)), [3])


def test_the_results_of_vjp_may_be_overwritten(array):
    chain = Source("""__global__ void chain(const double *x, double *y, int n) {
        double h = 0;
        for (int t = 0; t < n; t++) y[t] = h = tanh(h + x[t]);
    }""")  # its backward pass reads `y` in place of a tape
    x = uniform(9)
    for operator in (kerngrad.load(chain, "x[n] -> y[n]", grid=1, block=1), kerngrad.scan("*")):
        y, pull = operator.vjp(array(x))
        y -= 3
        close(pull(array(x))["x"], operator.vjp(x)[1](x)["x"])


def test_errors_carry_their_position():
    with pytest.raises(kerngrad.Error, match="nothing") as caught:
        kerngrad.load(Source("__global__ void k(float *y) {\n  *y = nothing;\n}"), grid=1, block=1)
    assert (caught.value.line, caught.value.column) == (2, 8)
    with pytest.raises(kerngrad.Error) as caught:
        load("scatter")(uniform(2), np.int32([0, 9]), 3)
    assert (caught.value.status, caught.value.file) == (kerngrad.Status.KERNEL_FAULT, str(KERNELS))


def test_a_fault_on_a_gpu_is_raised_by_the_next_wait_or_call(array, place):
    if place == "cpu":
        pytest.skip("a call on cpu is complete when it returns")
    operator = scale(block=5, options={"checked": "1"})
    x = array(uniform(4))
    with pytest.raises(kerngrad.Error, match=r"thread \(4,0,0\)"):
        kerngrad.wait(operator(x, None, 2))
    operator(x, None, 2).get()
    with pytest.raises(kerngrad.Error, match=r"thread \(4,0,0\)"):
        scale()(x, None, 2)


def test_source_and_explanation():
    x = uniform(4)
    assert "scale_backward" in scale().source(x, x, 2)
    assert "__global__" not in scale().source(x, None, 2, target="c", mode="forward")
    assert "stores the gradient of `x` plainly" in scale().explain(x, x, 2, wrt="x")


def test_check_reports_or_raises(array):
    x = array(uniform(2, 5))
    assert "finite differences" in load("softmax").check(x, array(uniform()))
    racing = Source("""__global__ void k(const double *x, double *y) {
        y[threadIdx.x] = x[threadIdx.x];
        y[threadIdx.x] += y[(threadIdx.x + 1) % 64];
    }""")
    with pytest.raises(kerngrad.Error, match=r"reads y\[1\] in a race"):
        kerngrad.load(racing, "x[n] -> y[n]", grid=1, block=64).check(array(uniform(64)))


def test_threads_share_an_operator():
    x, operator = uniform(64), scale()

    def gradient(a):
        return operator.vjp(x, None, a)[1](x)["x"]

    with ThreadPoolExecutor(4) as pool:
        for a, found in enumerate(pool.map(gradient, range(200))):
            close(found, a * x)


def test_other_threads_run_during_a_compile():
    thread = threading.Thread(target=lambda: kerngrad.Kernel(KERNELS, "wave", ["-DT=float", "-DU"]))
    times = [time.monotonic()]
    thread.start()
    while thread.is_alive():
        time.sleep(0.001)
        times.append(time.monotonic())
    assert len(times) > 10
