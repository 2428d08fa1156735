"""The profile that holds any device to an Apple GPU's rules."""

import re
import subprocess

import numpy as np
import pytest

from tests.support import Status, assert_close, assert_equal, kernel, uneven, zeros
from tests.support.printed import PrintedCase

N = 64
X = uneven(N, 1, 0.5, 1.5)
MAP = "const float *x, float *y"
TINY = np.finfo(np.float32).tiny


@pytest.fixture
def apple(launch):
    def make(source, grid=2, block=32, **arguments):
        arguments = arguments or {"x": X, "y": zeros(N)}
        return launch(source, grid, block, launch_options={"profile": "apple"}, **arguments)

    return make


def tiled(floats):
    return kernel(
        MAP,
        f"""__shared__ float tile[{floats}];
        for (int j = threadIdx.x; j < {floats}; j += 32) tile[j] = sinf(x[(i + j) % 64]);
        __syncthreads();
        y[i] = tile[{floats} - 1 - threadIdx.x] * tile[threadIdx.x];""",
    )


def test_the_kernels_own_shared_memory_must_fit(apple):
    case = apple(tiled(8193))
    with case.refuses(Status.BAD_ARGUMENT, "32772", "32768", "apple", at="__global__"):
        case.run()


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_printed_derivative_fits(command, tmp_path, mode):
    source, out = tmp_path / "tiled.cu", tmp_path / "out.cu"
    source.write_text(tiled(4500))

    def most_shared_bytes(*flags):
        subprocess.run([command, "diff", source, "--mode", mode, *flags, "-o", out], check=True)
        kernels = out.read_text().split("__global__")
        return max(4 * sum(map(int, re.findall(r"__shared__.*\[(\d+)\]", k))) for k in kernels)

    assert most_shared_bytes("--profile", "apple") <= 32768 < most_shared_bytes()


def test_the_scratch_of_a_printed_reduction_counts(apple):
    """The tile and its shadow fill the memory, and the gradient by `a` is a sum over the block."""
    source = tiled(4096).replace(MAP, f"{MAP}, float a").replace("y[i] =", "y[i] = a *")
    text = apple(source).kernel.diff(options={"profile": "apple"})
    assert "kg_block_add_f32" in text
    backward = text[text.index("_backward") :].split("__global__")
    assert max(k.count("[4096]") for k in backward) == 1


@pytest.mark.parametrize("is_printed", [False, True])
def test_what_does_not_fit_moves_out_with_the_same_results(launch, apple, is_printed):
    free, held = launch(tiled(8192), 2, 32, x=X, y=zeros(N)), apple(tiled(8192))
    held = PrintedCase(**vars(held)) if is_printed else held
    expected, result = (case.grad({"y": X}, ["x"]) for case in (free, held))
    assert_close(result.gradients["x"], expected.gradients["x"])
    assert is_printed or result.workspace_bytes >= 32768
    assert_close(held.jvp({"x": X}).tangents["y"], free.jvp({"x": X}).tangents["y"])


def test_arithmetic_flushes_subnormals_and_moves_do_not(launch, apple):
    source = kernel(
        MAP,
        """y[0] = x[0] * 1e10f; y[1] = x[1] * x[1]; y[2] = x[0] > 0; y[3] = x[0];
        y[4] = expf(x[2]); y[5] = -x[1] * x[1]; y[6] = x[3] * 0.5f;""",
    )
    x = np.float32([TINY / 4, 1e-20, -90, 2 * TINY])
    y = apple(source, 1, 1, x=x, y=zeros(7)).run()["y"]
    assert_equal(y, np.float32([0, 0, 0, TINY / 4, 0, 0, TINY]))
    assert np.signbit(y[5])
    assert launch(source, 1, 1, x=x, y=zeros(7)).run()["y"][:4].all()


def test_derivatives_are_flushed_too(apple):
    case = apple(kernel(MAP, "y[i] = x[i] * 1e-20f;"))
    assert_equal(case.grad({"y": 1e-20}, ["x"]).gradients["x"], 0)
    assert_equal(case.jvp({"x": 1e-20}).tangents["y"], 0)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y[i] = v * 0.1;", ["literal 0.1", "0.1f"]),
        ("y[i] = v > 1.3 ? v : 0;", ["literal 1.3"]),
        ("y[i] = v + i / 3.0;", ["literal 3.0", "3.0f"]),
        ("y[i] = pow(v, 2.5);", ["literal 2.5", "`pow`"]),
        ("y[i] = v * sqrt(i);", ["`sqrt`", "sqrtf"]),
        ("double w = v; y[i] = w * w + w;", ["double"]),
    ],
)
def test_a_double_is_refused_where_it_enters(apple, line, words):
    case = apple(kernel(MAP, f"float v = 2.0f * x[i];\n{line}\ny[i] += 1;"))
    with case.refuses(Status.UNSUPPORTED, *words, "--double-as-float", at=line):
        case.run()


def test_a_double_that_folds_away_is_no_fault(apple):
    case = apple(kernel(MAP, "const float third = 1.0 / 3; y[i] = third * x[i];"))
    assert_close(case.run()["y"], X / 3)


def test_doubles_are_computed_as_floats_on_request(apple):
    table = "__constant__ double weights[3] = {0.1, 0.2, 0.7};\n"
    body = """__shared__ double tile[32];
        double sum = 0;
        for (int j = 0; j < gridDim.x; j++) sum += weights[(i + j) % 3] * exp(x[i] * 0.5);
        tile[threadIdx.x] = sum;
        __syncthreads();
        y[i] = __shfl_xor_sync(~0u, tile[threadIdx.x ^ 1], 1) + ((x[i] + 1e12) - 1e12);"""
    case = apple(table + kernel(MAP, body))
    case.launch_options["double"] = "float"
    y = np.array([0.3, 0.9, 0.8])[np.arange(N) % 3] * np.exp(X / 2)  # a float loses x beside 1e12
    case.check_slopes(y, x=y / 2 + 1)


@pytest.mark.parametrize("narrows", ["double", "float"])
def test_a_parameter_of_doubles_is_refused(apple, narrows):
    case = apple(kernel("double *y", "y[i] *= 2;"), y=np.ones(N))
    case.launch_options["double"] = narrows
    with case.refuses(Status.UNSUPPORTED, "`y`", "declare it as float", at="y[i] *= 2"):
        case.run()


def test_a_float_cannot_stand_for_the_bits_of_a_double(apple):
    case = apple(kernel(MAP, "y[i] = __double_as_longlong(x[i] * 0.1) >> 52;"))
    case.launch_options["double"] = "float"
    with case.refuses(Status.UNSUPPORTED, "bits of a double", at="longlong"):
        case.run()


def test_an_unknown_profile_is_refused(apple):
    case = apple(kernel(MAP, ""))
    case.launch_options["profile"] = "pear"
    with case.refuses(Status.BAD_ARGUMENT, "pear", "apple"):
        case.run()
