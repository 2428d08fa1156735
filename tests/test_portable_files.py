"""Files printed for OpenCL and for Metal, called through their host functions."""

import ctypes
import gc
import re
import subprocess
import sys
from ctypes import byref, c_char_p, c_float, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kerngrad
from kerngrad.metal import MetalFile, Mlx, Mps
from tests.support import QUICK_CC, assert_close, uneven
from tests.support.metal import clang_complaints, parse_with_crosstl

# A loop whose length the arguments do not bound, so that the tape overflows and grows; and a warp.
SOURCE = """
__global__ void settle(const float *x, float rate, const int *steps, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];
    for (int step = 0; step < steps[i]; step++)
        value += rate * sinf(value);
    y[i] = value * __shfl_xor_sync(~0u, x[i], 1);
}
"""
X, SEED, RATE = uneven(64, seed=1), uneven(64, seed=2), 0.01
STEPS = np.arange(64, dtype=np.int32) * 2
PARTNER = np.arange(64) ^ 1


def expected():
    """y, and the gradients by x and rate."""
    value, by_x, by_rate = X.astype(float), np.ones(64), np.zeros(64)
    for step in range(STEPS.max()):
        on = step < STEPS
        slope = 1 + on * RATE * np.cos(value)
        by_x, by_rate = by_x * slope, by_rate * slope + on * np.sin(value)
        value = value + on * RATE * np.sin(value)
    weight = SEED * X[PARTNER]
    return value * X[PARTNER], weight * by_x + (SEED * value)[PARTNER], weight @ by_rate


def printed(folder, name, source=SOURCE, **choices):
    target = {".cl": "opencl", ".metal": "metal"}[Path(name).suffix]
    (path := folder / name).write_text(
        kerngrad.Kernel.from_text(source, "cu").diff(target, **choices)
    )
    return path


def build_host(path, *links):
    flags = ["-x", "c", "-DKG_HOST", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, path, *links, "-o", path.with_suffix(".so")], check=True)
    return path.with_suffix(".so")


# ---- OpenCL ----


class OpenCL:
    """A context on the first device, as a user's program would make one."""

    def __init__(self, source):
        self.library = ctypes.CDLL("libOpenCL.so.1")
        platform, device = c_void_p(), c_void_p()
        assert self.library.clGetPlatformIDs(1, byref(platform), None) == 0
        assert self.library.clGetDeviceIDs(platform, c_uint64(14), 1, byref(device), None) == 0
        self.context = self.create("Context", None, 1, byref(device), None, None)
        self.commands = self.create("CommandQueue", self.context, device, c_uint64(0))
        text = c_char_p(source.encode())
        program = self.create("ProgramWithSource", self.context, 1, byref(text), None)
        assert self.library.clBuildProgram(program, 0, None, b"-w", None, None) == 0
        self.queue = (c_void_p * 2)(self.commands, program)

    def create(self, noun, *arguments):
        function = getattr(self.library, f"clCreate{noun}")
        function.restype = c_void_p
        return c_void_p(function(*arguments, None))

    def upload(self, array):
        copies = c_uint64(32)
        return self.create("Buffer", self.context, copies, c_size_t(array.nbytes), array.ctypes)

    def read(self, buffer, count):
        array = np.empty(count, np.float32)
        span = c_size_t(0), c_size_t(array.nbytes)
        self.library.clEnqueueReadBuffer(
            self.commands, buffer, 1, *span, array.ctypes, 0, None, None
        )
        return array


class Dim3(ctypes.Structure):
    _fields_ = tuple((axis, c_uint) for axis in "xyz")


def test_an_opencl_file_is_both_kernels_and_host(tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "pocl"))
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("OpenCL's headers are not installed")
    try:
        kerngrad.Device("opencl").close()
    except kerngrad.Error as error:
        pytest.skip(f"no opencl device: {error}")
    path = printed(tmp_path, "settle.cl", block=32, grid=2)
    host, cl = ctypes.CDLL(str(build_host(path, "-l:libOpenCL.so.1"))), OpenCL(path.read_text())
    host.settle_forward.restype = host.settle_backward.restype = c_char_p
    x, steps, y, d_y, d_x, d_rate = map(cl.upload, (X, STEPS, X, SEED, X, X[:1]))

    def forward(launch, blocks, y, y_count):
        n, shape = c_size_t(64), (Dim3(blocks, 1, 1), Dim3(64 // blocks, 1, 1))
        arguments = x, n, c_float(RATE), steps, n, y, c_size_t(y_count)
        return host.settle_forward(byref(launch), *shape, cl.queue, *arguments)

    assert "#ifdef POCL_DEVICE_ADDRESS_BITS" in path.read_text()
    for blocks in 2, 1:  # tuned, then general
        launch = c_void_p()
        assert forward(launch, blocks, y, 64) is None
        assert host.settle_backward(launch, cl.queue, d_y, d_x, d_rate) is None
        host.settle_release(launch, cl.queue)
        for got, want in zip((y, d_x, d_rate), expected(), strict=True):
            assert_close(cl.read(got, want.size).reshape(want.shape), want)
    assert b"y has room for 64 elements, not 65" in forward(launch, 2, y, 65)
    assert b"x and y overlap" in forward(launch, 2, x, 64)


# ---- Metal ----


def run_read_back(source, name, buffers, threads, block):
    """Runs a Metal kernel on cpu. `buffers` are arrays of bytes, in the order of their slots."""
    kernel = read_back.setdefault((source, name), None) or kerngrad.Kernel.from_text(
        source, "metal", name
    )
    read_back[source, name] = kernel
    launch, slots, place = kerngrad.Launch(kernel, read_back["cpu"]), iter(buffers), 0
    launch.set_shape([n // size for n, size in zip(threads, block, strict=True)], block)
    for parameter in kernel.parameters:
        size = np.dtype(parameter.dtype).itemsize
        if parameter.is_buffer:
            data = next(slots)
            launch.set_buffer(parameter.name, data.ctypes.data, parameter.dtype, data.size // size)
        else:
            place = -(-place // size) * size + size
            value = buffers[-1][place - size : place].view(parameter.dtype).item()
            launch.set_scalar(parameter.name, value)
    launch.run()


read_back = {}


@pytest.fixture(autouse=True)
def cpu_for_reading_back(monkeypatch):
    monkeypatch.setenv("KERNGRAD_CC", str(QUICK_CC))
    read_back["cpu"] = kerngrad.Device("cpu")
    yield
    read_back.clear()


def metal_kernel(name, input_names, output_names, source, header):
    """As MLX's: it writes the signature, with constant inputs, and the indices that are named."""
    parameters = [f"const device uchar *{each}" for each in input_names]
    parameters += [f"device uchar *{each}" for each in output_names]
    parameters = [f"{each} [[buffer({i})]]" for i, each in enumerate(parameters)]
    indices = re.findall(r"= (thread\w+_(?:threadgroup|grid));", source)
    parameters += [f"uint3 {each} [[{each}]]" for each in indices]
    text = f"{header}\nkernel void {name}({', '.join(parameters)})\n{{\n{source}}}\n"

    def call(*, inputs, grid, threadgroup, output_shapes, output_dtypes):
        assert all(each.size >= 8 for each in inputs), "a short input is in another address space"
        outputs = [np.empty(*each) for each in zip(output_shapes, output_dtypes, strict=True)]
        run_read_back(text, name, [*inputs, *outputs], grid, threadgroup)
        return outputs

    return call


@pytest.fixture
def mlx(monkeypatch):
    """NumPy, under the names that kerngrad.metal uses of MLX."""
    module = SimpleNamespace(zeros=np.zeros, array=np.array, eval=lambda *arrays: None)
    module.fast = SimpleNamespace(metal_kernel=metal_kernel)
    vars(module).update({name: np.dtype(name) for name in ("uint8", "int32", "float32")})
    monkeypatch.setitem(sys.modules, "mlx.core", module)


def test_a_metal_file_from_mlx(tmp_path, mlx):
    path = printed(tmp_path, "settle.metal")
    assert clang_complaints(path.read_text()) == ""
    assert parse_with_crosstl(path.read_text()).functions
    build_host(path)
    file, y = MetalFile(path, Mlx), np.zeros(64, np.float32)
    launch = file.forward(1, 64, x=X, rate=RATE, steps=STEPS, y=y)
    gradients = launch.backward(d_y=SEED)
    results = launch.outputs["y"], gradients["d_x"], gradients["d_rate"]
    for got, want in zip(results, expected(), strict=True):
        assert_close(got, want)
    assert not y.any()
    with pytest.raises(TypeError, match="`steps` is float32; pass int32"):
        file.forward(1, 64, x=X, rate=RATE, steps=X, y=y)
    with pytest.raises(RuntimeError, match="d_y has room for 8"):
        launch.backward(d_y=SEED[:8])
    del launch
    gc.collect()
    assert not file._queue.buffers


def test_a_metal_file_with_more_buffers_than_slots_from_torch(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")

    def compile_shader(source):
        class Library:
            def __getattr__(self, name):
                return lambda *tensors, threads, group_size: run_read_back(
                    source, name, [each.numpy() for each in tensors], threads, group_size
                )

        return Library()

    monkeypatch.setattr(torch.mps, "compile_shader", compile_shader, raising=False)
    monkeypatch.setattr(Mps, "device", "cpu")
    xs = {f"x{i}": torch.from_numpy(uneven(5, seed=i)) for i in range(16)}
    source = f"__global__ void k({''.join(f'const float *{x}, ' for x in xs)}float *y) {{"
    source += f" int i = threadIdx.x; y[i] = {' + '.join(f'{x}[i] * {x}[i]' for x in xs)}; }}"
    path = printed(tmp_path, "k.metal", source, is_forward=True)
    assert max(map(int, re.findall(r"buffer\((\d+)\)", path.read_text()))) == 30
    tangents = {f"d_{name}": 0.5 * x for name, x in xs.items()}
    results = MetalFile(path, Mps).jvp(1, 5, y=torch.zeros(5), **xs, **tangents)
    for name in "y", "d_y":
        assert_close(results[name].numpy(), sum(x * x for x in xs.values()).numpy())


@pytest.mark.parametrize(
    "line",
    ["x[0] = erf(x[0]);", "double wide;", "x[0] *= 0.1;", "*(threadgroup float *)x = 0;"],
)
def test_the_check_by_clang_catches_what_metal_lacks(line):
    head = "#include <metal_stdlib>\nusing namespace metal;\nkernel void k(device float *x) {"
    assert clang_complaints(f"{head} {line} }}")
