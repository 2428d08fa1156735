"""Printed files build without warnings, and give the library's numbers for any launch."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kerngrad import Example, Kernel
from kerngrad._printed import PrintedFile, build
from tests.support import Error, Status, assert_close, integers, kernel, uneven, zeros
from tests.support.printed import PrintedCase
from tests.support.shell import Shell

ROOT = Path(__file__).parents[1]
DAMP = ROOT / "examples/damped.cu"


@pytest.fixture
def printed(launch):
    """Like `launch`, for a case that runs through a printed file."""

    def make(*arguments, tuning="none", flags=(), **keywords):
        return PrintedCase(**vars(launch(*arguments, **keywords)), tuning=tuning, flags=flags)

    return make


def assert_same_gradients(case, wrt, of="y", tolerance=None):
    seeds = {of: uneven(case.arguments[of].shape, 7)}
    expected = case.in_library().grad(seeds, wrt)
    got = case.grad(seeds, wrt, repeats=2)
    assert_close(got[of], expected[of], tolerance)
    for name in wrt:
        assert_close(got.gradients[name], expected.gradients[name], tolerance, name)


def assert_same_tangents(case, wrt, of="y", tolerance=None):
    tangents = {name: uneven(np.shape(case.arguments[name]), 8) for name in wrt}
    assert_close(
        case.jvp(tangents).tangents[of], case.in_library().jvp(tangents).tangents[of], tolerance
    )


# ---- Any launch ----

NORMALISE = """
__global__ void normalise(const float *x, float gain, float *y) {
    extern __shared__ float squares[];
    int threads = blockDim.x * blockDim.y, t = threadIdx.y * blockDim.x + threadIdx.x;
    int i = blockIdx.x * threads + t;
    squares[t] = x[i] * x[i] + __shfl_down_sync(~0u, x[i], 3);
    __syncthreads();
    float sum = 9 * threads;
    for (int k = 0; k < threads; k++)
        sum += squares[k];
    y[i] = gain * x[i] * rsqrtf(sum) + __syncthreads_count(x[i] > 0) * __shfl_sync(~0u, sum, 1);
}"""


def test_one_file_serves_every_block_shape(printed):
    case = printed(NORMALISE, 3, 1, gain=1.5)
    for block in (64, 1), (5, 1), (12, 7), (1024, 1):
        threads = block[0] * block[1]
        x, dy = uneven((3, threads), 1), uneven((3, threads), 2)
        case.block, case.shared_bytes = block, 4 * threads
        case.arguments |= {"x": x, "y": np.zeros_like(x)}
        t = np.arange(threads)
        source = np.where(t % 32 < 29, t + 3, t)
        readers = np.bincount(source, minlength=threads + 3)[:threads]
        total = 9 * threads + (x * (x + readers)).sum(1, keepdims=True, dtype=np.float64)
        votes = (x > 0).sum(1, keepdims=True)
        d_total = (dy * (votes - 0.75 * x * total**-1.5)).sum(1, keepdims=True)
        got = case.grad({"y": dy}, ["x", "gain"]).gradients
        assert_close(got["x"], 1.5 * dy / np.sqrt(total) + d_total * (2 * x + readers), 1e-4)
        assert_close(got["gain"], (dy * x / np.sqrt(total)).sum(), 1e-4)
    assert len(case.files) == 1


def test_tangents_of_a_buffer_that_is_updated_in_place(printed):
    source = kernel("float *y, double a", "y[i] = sin(a * y[i]) + __shfl_xor_sync(~0u, y[i], 9);")
    assert_same_tangents(printed(source, 2, 40, y=uneven(80), a=0.7), ["y", "a"])


def test_halves_tables_and_a_pointer_that_may_be_null(printed):
    source = kernel(
        "const __half *x, const float *bias, __half *y",
        "y[i] = __half2float(x[i]) * table[i % 3] + (bias ? sinf(bias[i]) : 0);",
        before="#include <cuda_fp16.h>\n__constant__ float table[3] = {2, 3, 5};",
    )
    x = uneven(64, dtype=np.float16)
    case = printed(source, 2, 32, x=x, bias=uneven(64, 1), y=np.zeros_like(x))
    assert_same_gradients(case, ["x"])
    case.arguments["bias"] = None
    assert_same_gradients(case, ["x"])
    assert len(case.files) == 1


def test_one_array_under_two_names(printed):
    x = uneven(64)
    source = kernel("const float *x, float *y", "y[i] = x[i] * x[i]; y[i] *= x[i];")
    assert_same_gradients(printed(source, 2, 32, x=x, y=x, tuning="block"), ["x"])


def test_an_atomic_product_takes_two_launches_and_side_buffers(printed):
    multiply = """__device__ void multiply(float *cell, float v) {
        int *bits = (int *)cell, old = *bits, seen;
        do {
            seen = old;
            old = atomicCAS(bits, seen, __float_as_int(__int_as_float(seen) * v));
        } while (old != seen);
    }"""
    source = kernel("const float *x, float *y", "multiply(&y[i % 5], x[i]);", before=multiply)
    case = printed(source, 3, 7, x=uneven(21, 1, 0.5, 1.5), y=uneven(5))
    assert_same_gradients(case, ["x", "y"])


# ---- Tapes and logs ----

ITERATE = kernel(
    "const float *x, const int *trips, float *y",
    "float v = x[i]; for (int k = 0; k < trips[i]; k++) v += 0.01f * sinf(v); y[i] = v;",
)


@pytest.mark.parametrize("tuning", ["none", "launch"])
def test_a_tape_grows_to_what_the_data_needs(printed, tuning):
    case = printed(
        ITERATE, 6, 32, x=uneven(192), trips=integers(192, 1, 9), y=zeros(192), tuning=tuning
    )
    assert_same_gradients(case, ["x"])
    case.arguments["trips"] = integers(192, 2, 700)
    assert_same_gradients(case, ["x"], tolerance=1e-4)


def test_a_captured_call_takes_the_room_that_was_last_enough(device, tmp_path):
    if device.kind != "cuda" or not shutil.which("nvcc"):
        pytest.skip("graphs need the cuda device and nvcc")
    torch = pytest.importorskip("torch")
    (tmp_path / "iterate.cu").write_text(ITERATE)
    path = tmp_path / "printed.cu"
    path.write_text(Kernel(tmp_path / "iterate.cu").diff(block=32))
    build(path)
    file, stream, graph = PrintedFile(path), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    x, y, d_y, d_x = torch.rand(4, 64, device="cuda")
    trips = torch.full((64,), 300, dtype=torch.int32, device="cuda")
    values = {"grid_dim": 2, "block_dim": 32, "stream": stream.cuda_stream}
    for name, tensor in {"x": x, "trips": trips, "y": y, "d_y": d_y, "d_x": d_x}.items():
        values |= {name: tensor.data_ptr(), f"{name}_count": 64}

    def differentiate():
        for verb in "forward", "backward", "release":
            file.call(verb, values)

    torch.cuda.synchronize()
    differentiate()
    file.call("wait", values)
    expected = 2 * d_x
    with torch.cuda.graph(graph, stream=stream):
        differentiate()
    with torch.cuda.stream(stream):
        d_y *= 2
        graph.replay()
        file.call("wait", values)
        assert torch.equal(d_x, expected)
        trips *= 100
        graph.replay()
        with pytest.raises(Error, match="cannot grow"):
            file.call("wait", values)


BOUNDED = """kg_allocate(kg_call *call, long long bytes)
{
    if (bytes > 150000)
        kg_fail(call, "too much memory");"""


def test_a_small_workspace_takes_checkpoints(printed):
    source = kernel(
        "const float *x, int n, float *y",
        "float v = x[i]; while (n--) v += 1e-3f * sinf(v); y[i] = v;",
    )
    case = printed(
        source,
        2,
        32,
        x=uneven(64),
        n=5000,
        y=zeros(64),
        tuning="launch",
        launch_options={"workspace": 100000},
    )
    # The plain tape would need 640 KB for one block, which this file may not allocate.
    case.edit = lambda text: text.replace("kg_allocate(kg_call *call, long long bytes)\n{", BOUNDED)
    assert_same_gradients(case, ["x"], tolerance=1e-4)
    assert BOUNDED in case.source


def test_a_log_that_overflows_restarts_from_the_outputs_as_they_were(printed):
    source = kernel(
        "const float *x, const int *trips, int *next, float *y",
        "for (int k = 0; k < trips[i]; k++) y[i] += x[i] * atomicAdd(&next[i], 1);",
    )
    trips, x, y = integers(64, 1, 300), uneven(64), uneven(64, 1)
    case = printed(source, 2, 32, x=x, trips=trips, next=np.zeros(64, np.int32), y=y)
    got = case.grad({"y": np.ones(64)}, ["x"])
    assert_close(got["next"], trips)
    assert_close(got.gradients["x"], trips * (trips - 1) / 2)
    assert "kg_back_up" in case.source


# ---- Guards ----

SHIFT = kernel("const float *x, float *y, int n", "if (i < n - 1) y[i] = x[i] * x[i + 1];")


def shift_case(case, n, length, grid, block=64):
    """Returns the seed, and the gradient that it gives."""
    x, dy = uneven(length, n), uneven(length, n + 1)
    case.grid, case.block = grid, block
    case.arguments = {"x": x, "y": zeros(length), "n": n}
    end = max(min(n - 1, np.prod(grid) and np.ravel(grid)[0] * block), 0)
    expected = np.zeros(length)
    expected[:end] += dy[:end] * x[1 : end + 1]
    expected[1 : end + 1] += dy[:end] * x[:end]
    return {"y": dy}, expected


TUNED_LAUNCHES = [(1000, 1000, 16), (1024, 1024, 16), (333, 333, 6), (4097, 4097, 65)]
OTHER_LAUNCHES = [
    (1000, 1000, 3),
    (1000, 1000, (16, 2)),
    (1000, 1000, 32, 32),
    (9, 9, 0),
    (0, 0, 1),
]


@pytest.mark.parametrize("tuning", ["block", "launch"])
def test_a_launch_that_fails_a_guard_takes_the_general_kernels(printed, tuning):
    case = printed(SHIFT, 1, 1, tuning=tuning)
    for shape in [*TUNED_LAUNCHES, *OTHER_LAUNCHES, (500, 700, 16), (1, 5, 1)]:
        seeds, expected = shift_case(case, *shape)
        assert_close(case.grad(seeds, ["x"]).gradients["x"], expected, label=str(shape))
    assert len(case.files) == 1


@pytest.mark.parametrize("tuning", ["block", "launch"])
def test_the_tuned_kernels_serve_other_sizes(printed, tuning):
    case = printed(SHIFT, 1, 1, tuning=tuning, flags=["-DKG_TUNED_ONLY"])
    for shape in TUNED_LAUNCHES:
        seeds, expected = shift_case(case, *shape)
        assert_close(case.grad(seeds, ["x"]).gradients["x"], expected, label=str(shape))
    for shape in OTHER_LAUNCHES[1:]:
        with pytest.raises(Error, match="does not pass"):
            case.grad(shift_case(case, *shape)[0], ["x"])


PAIRS = kernel(
    "const float *x, float *y, int n",
    """if (i >= n) return;
       float sum = 0;
       for (int j = 0; j < n; j++) sum += sinf(x[i] - 2 * x[j]);
       y[i] = sum;""",
)


def test_all_pairs_are_spread_over_more_blocks_where_the_grid_is_small(printed, monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")
    case = printed(PAIRS, 32, 32, x=uneven(1024), y=zeros(1024), n=1024, tuning="launch")
    assert "own_grid" in case.kernel.diff(block=32)
    case.flags = ["-DKG_TUNED_ONLY"]
    for n in 1024, 700, 40, 1500:
        x, dy = uneven(n, 1), uneven(n, 2)
        case.grid, case.arguments = -(-n // 32), {"x": x, "y": zeros(n), "n": n}
        slopes = dy[:, None] * np.cos(x[:, None].astype(float) - 2 * x)
        expected = slopes.sum(1) - 2 * slopes.sum(0)
        assert_close(case.grad({"y": dy}, ["x"]).gradients["x"], expected, 1e-4, str(n))
    assert "own_grid" in case.source


ACCESSORS = """#include <torch/extension.h>
typedef torch::PackedTensorAccessor32<float, 2> matrix;
__global__ void square(const matrix x, matrix y) {
    int row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column < x.size(1))
        y[row][column] = x[row][column] * x[row][column];
}"""


def test_accessors_are_taken_to_be_row_major(printed):
    x, dy = uneven((5, 70)), uneven((5, 70), 1)
    case = printed(ACCESSORS, (3, 5), 32, x=x, y=0 * x, tuning="block", flags=["-DKG_TUNED_ONLY"])
    shape = {"sizes[0]": 5, "sizes[1]": 70, "strides[0]": 70, "strides[1]": 1}
    case.arguments |= {f"{name}.{field}": shape[field] for name in "xy" for field in shape}
    assert_close(case.grad({"y": dy}, ["x"]).gradients["x"], 2 * x * dy)


# ---- Errors of the host functions ----


def test_a_fault_names_its_line_and_thread(printed):
    source = kernel("const float *x, float *y", "\nassert(x[i] < 2);\ny[i] = x[i];")
    case = printed(source, 2, 32, x=uneven(64), y=zeros(64))
    case.arguments["x"][35] = 3
    place = rf"kernel0.cu:{case.lines_with('assert')[0]}: thread \(3,0,0\) of block \(1,0,0\)"
    with pytest.raises(Error, match=place):
        case.grad({"y": uneven(64)}, ["x"])


def test_the_host_functions_check_their_arguments(tmp_path):
    source = tmp_path / "normalise.cu"
    source.write_text(NORMALISE)
    path = tmp_path / "printed.c"
    path.write_text(Kernel(source).diff("c"))
    build(path)
    file, memory = PrintedFile(path), zeros(400)
    x, y, d_y, d_x, d_gain = (memory[80 * k :].ctypes.data for k in range(5))
    good = {"grid_dim": 2, "block_dim": 32, "shared_bytes": 128, "gain": 1.0, "x": x, "y": y}
    good |= {"x_count": 64, "y_count": 64, "d_x": d_x, "d_y": d_y, "d_gain": d_gain}
    for verb, change, message in [
        ("forward", {"y": x + 16}, "x and y overlap"),
        ("forward", {"x": 0}, "x cannot have 64 elements"),
        ("forward", {"x": x + 2}, "x must be aligned to 4"),
        ("forward", {"block_dim": (64, 17)}, "1 to 1024 threads"),
        ("forward", {"grid_dim": (1, 65536)}, "65535 along y"),
        ("forward", {"shared_bytes": 49153}, "again with --shared"),
        ("backward", {}, "call normalise_forward first"),
    ]:
        with pytest.raises(Error, match=message):
            file.call(verb, good | change)
    file.call("forward", good)
    for change in {"d_x": d_y}, {"d_x": y}, {"d_gain": d_x + 4}:
        with pytest.raises(Error, match="overlap"):
            file.call("backward", good | change)
    file.call("release", {})


# ---- What is printed ----


def declarations(source):
    return " ".join(re.search(r"const char \*\w+_(?:backward|jvp)\([^;]*", source)[0].split())


def test_the_defaults_are_every_float_that_is_read_and_every_one_that_is_written(tmp_path):
    path = tmp_path / "step.cu"
    path.write_text(
        kernel(
            "const float *x, const int *to, double dt, float *y, float *z",
            "y[i] += dt * x[to[i]]; z[i] = y[i];",
        )
    )
    step = Kernel(path)
    assert declarations(step.diff("c", options={"name": "step"})) == (
        "const char *step_backward(const step_launch *launch, const float *d_y_in, "
        "const float *d_z, float *d_x, double *d_dt, float *d_y)"
    )
    assert declarations(step.diff("c", is_forward=True, of=["z"], wrt=["dt"])).endswith(
        "size_t z_count, double d_dt, float *d_z)"
    )


def test_arithmetic_that_decides_a_branch_cannot_be_fused(tmp_path):
    path = tmp_path / "kink.cu"
    body = "float p = x[i] * x[i + 1], s = p + expf(p); if (s > 1) y[i] = x[i] * 3 * (s + cosf(s));"
    path.write_text(kernel("const float *x, float *y", body))
    source = Kernel(path).diff()
    assert source.count("float p = __fmul_rn(") == source.count("float s = __fadd_rn(p, ") == 2
    assert "* 3.0f * (s + cosf(s))" in source


@pytest.mark.parametrize(
    ("compiler", "flags", "suffix"),
    [("nvcc", "-Xcompiler=-Wall,-Wextra", "cu"), ("clang", "-Wall -Wextra", "c")],
)
def test_no_compiler_warns_about_a_file_with_a_tape(tmp_path, compiler, flags, suffix):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not on PATH")
    path = tmp_path / f"printed.{suffix}"
    (tmp_path / "iterate.cu").write_text(ITERATE)
    path.write_text(
        Kernel(tmp_path / "iterate.cu").diff("c" if suffix == "c" else "cuda", block=32)
    )
    done = subprocess.run(
        [compiler, *flags.split(), "-c", path, "-o", tmp_path / "out.o"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")


# ---- The command ----


@pytest.fixture
def shell(command, tmp_path):
    return Shell(command, DAMP.parent, tmp_path)


@pytest.mark.parametrize(("name", "target"), [("d.metal", "metal"), ("d.cl", "opencl")])
def test_the_extension_chooses_the_target(command, tmp_path, name, target):
    subprocess.run([command, "diff", DAMP, "-o", tmp_path / name], check=True)
    assert (tmp_path / name).read_text() == Kernel(DAMP).diff(target)


def test_the_command_prints_what_the_library_does(shell):
    examples = [Example("x", 300), Example("n", 300), Example("y", 300)]
    expected = Kernel(DAMP).diff(
        "c",
        is_forward=True,
        wrt=["x"],
        block=(32, 1),
        grid=10,
        examples=examples,
        options={"name": "f"},
    )
    line = "diff damped.cu --target c --mode forward --wrt x --of y --name f --block 32 --grid 10"
    outcome = shell(line + " x={x} n=300 y=300 rate=0.5 -o {out}", x=zeros(300))
    assert (outcome.status, outcome.stderr) == (0, "")
    assert outcome.out.read_text() == expected
    assert shell("diff damped.cu -o -").stdout == Kernel(DAMP).diff()


def test_an_example_array_gives_the_sizes_of_its_accessor(shell, tmp_path):
    (tmp_path / "square.cu").write_text(ACCESSORS)
    line = f"diff {tmp_path}/square.cu --block 32 -o - "
    from_array = shell(line + "x={x}", x=zeros((5, 64))).stdout
    assert from_array == shell(line + "x=320 x.sizes[0]=5 x.sizes[1]=64").stdout
    assert from_array != shell(line + "x=320").stdout


def test_an_example_may_use_all_of_a_uint64(shell, tmp_path):
    (path := tmp_path / "seeded.cu").write_text(
        kernel("float *y, unsigned long seed, long n", "y[i] *= (seed >> 60) + n;")
    )
    line = f"diff {path} --block 32 -o - "
    expected = Kernel(path).diff(block=32, examples=[Example("seed", 2**64 - 1)])
    assert shell(line + f"seed={2**64 - 1}").stdout == expected
    for name, value in (("seed", -1), ("seed", 2**64), ("n", 2**64 - 1)):
        shell(line + f"{name}={value}").assert_refused(1, "does not fit")
        with pytest.raises(Error, match="does not fit"):
            Kernel(path).diff(block=32, examples=[Example(name, value)])


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--target hip", 2, "cuda|metal|opencl|c"),
        ("--mode both", 2, "reverse|forward"),
        ("--device cpu", 2, "does not take --device"),
        ("--wrt n", 1, "`n` is int32"),
        ("--wrt w", 1, "no parameter called `w`"),
        ("--of rate", 1, "is a scalar"),
        ("--block 2048", 1, "2048 threads"),
        ("--block 0", 2, "--block"),
        ("--grid 4", 1, "needs a block"),
        ("--block 32 n=1.5", 1, "takes an integer"),
        ("--block 32 x=-1", 1, "cannot have that length"),
        ("y=@n", 1, "another name"),
    ],
)
def test_a_refusal_writes_no_file(shell, flags, status, words):
    outcome = shell(f"diff damped.cu {flags} -o {{out}}")
    outcome.assert_refused(status, words)
    assert not outcome.out.exists()


def test_the_output_is_named_and_is_not_the_source(shell):
    shell("diff damped.cu").assert_refused(2, "needs -o")
    shell("diff damped.cu -o ./damped.cu").assert_refused(2, "own source")
    shell("diff damped.cu -o {out}/file").assert_refused(1, "cannot write")


def test_a_kernel_without_floats_is_refused(tmp_path):
    path = tmp_path / "count.cu"
    path.write_text(kernel("int *y", "y[i] = i;"))
    with pytest.raises(Error, match="no floating-point output") as refusal:
        Kernel(path).diff()
    assert refusal.value.status == Status.BAD_ARGUMENT
