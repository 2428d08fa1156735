"""The command: its arguments, its results, and its answer to bad input."""

import json
import re
import resource

import numpy as np
import pytest

from tests.support import assert_close, uneven
from tests.support.shell import Shell

SOURCES = {
    "axpy.cu": """\
__global__ void axpy(int n, float a, const float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i] * x[i];
}
""",
    "many.cu": """\
__constant__ float gain[1] = {3.0f};
struct Step { int n; double dt; };
__global__ void optional(const float *bias, float *y) { y[0] = gain[0] + (bias ? bias[0] : 0); }
__global__ void step(Step p, double *y) { y[0] = p.n * p.dt * p.dt; }
__global__ void product(const float *a, const float *b, float *y) { y[0] = a[0] * b[0]; }
__global__ void scalars(bool b, long long s, unsigned long long u, long long *y) {
    y[0] = b, y[1] = s, y[2] = u;
}
__global__ void empty(float *x) {}
""",
    "macro.cu": """\
#include "factor.h"
__global__ void macro(float *y) { y[0] = FACTOR * OFFSET + FLAG; }
""",
    "include/factor.h": "#define FACTOR 10\n",
    "syntax.cu": "__global__ void broken(float *y) {\n    y[0] = 1\n}\n",
    "opaque.cu": """\
__device__ float elsewhere(float);
__global__ void opaque(float *y) { y[0] = elsewhere(y[0]); }
""",
}

AXPY = "axpy.cu --grid 2 --block 8 n=12 a=0.5 x={x} y={y}"
ONE_THREAD = "--grid 1 --block 1 --out {out}"
X, Y, DY = (uneven(12, seed=seed).reshape(3, 4) for seed in (1, 2, 3))
ONE = np.ones(1, np.float32)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name, text in SOURCES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def shell(command, sources, tmp_path):
    return Shell(command, sources, tmp_path)


@pytest.fixture
def axpy(shell):
    def run(verb="run", more="", launch=AXPY, device="cpu", **arrays):
        line = f"{verb} {launch} --device {device} --out {{out}} {more}"
        return shell(line, **({"x": X, "y": Y, "dy": DY} | arrays))

    return run


@pytest.fixture
def many(shell):
    def run(verb, words, **arrays):
        return shell(f"{verb} many.cu {ONE_THREAD} --device cpu --kernel {words}", **arrays)

    return run


# ---- Results ----


def test_run_writes_only_the_written_buffers(axpy, device):
    results = axpy(device=device.kind).results()
    assert list(results) == ["y"]
    assert_close(results["y"], Y + 0.5 * X * X)


def test_grad(axpy, device):
    results = axpy("grad", "--seed y={dy} --wrt x,a --wrt y", device=device.kind).results()
    assert list(results) == ["a.grad", "x.grad", "y.grad", "y"]
    assert results["a.grad"].shape == ()
    assert_close(results["a.grad"], (DY * X * X).sum())
    assert_close(results["x.grad"], DY * X)
    assert_close(results["y.grad"], DY)
    assert_close(results["y"], Y + 0.5 * X * X)


def test_a_seed_on_an_input_draws_a_warning(axpy):
    swapped = axpy("grad", "--seed x={dy} --wrt y")
    assert not swapped.results()["y.grad"].any()
    assert "warning: --seed names `x`, which the kernel never writes" in swapped.stderr
    assert not axpy("grad", "--seed y={dy} --wrt x").stderr


def test_jvp(axpy, device):
    results = axpy("jvp", "--tangent x={dy} --tangent a=-2", device=device.kind).results()
    assert list(results) == ["y", "y.tangent"]
    assert_close(results["y.tangent"], DY * X - 2 * X * X)


ALIASED = AXPY.replace("y={y}", "y=@x")


@pytest.mark.parametrize("seeds", ["--seed x={dy}", "--seed y={dy}", "--seed x={dy} --seed y={dy}"])
@pytest.mark.parametrize("wrt", ["x", "y", "y,x"])
def test_one_buffer_under_two_names_has_one_gradient(axpy, seeds, wrt):
    results = axpy("grad", f"{seeds} --wrt {wrt}", launch=ALIASED).results()
    assert_close(results["y"], X + 0.5 * X * X)
    for name in wrt.split(","):
        assert_close(results[f"{name}.grad"], DY * (1 + X))


@pytest.mark.parametrize("name", ["x", "y"])
def test_one_buffer_under_two_names_has_one_tangent(axpy, name):
    results = axpy("jvp", f"--tangent {name}={{dy}}", launch=ALIASED).results()
    assert_close(results["y.tangent"], DY * (1 + X))


def test_two_names_that_are_only_read_share_their_derivatives(many):
    arrays = {"a": 3 * ONE, "one": ONE}
    words = "product a={a} b=@a y={one}"
    assert many("grad", words + " --seed y={one} --wrt b", **arrays).results()["b.grad"] == 6
    assert many("jvp", words + " --tangent a={one}", **arrays).results()["y.tangent"] == 6


def test_a_file_named_twice_is_two_buffers(axpy):
    results = axpy("grad", "--seed y={dy} --wrt x", launch=AXPY.replace("{y}", "{x}")).results()
    assert_close(results["x.grad"], DY * X)


def test_null_and_variables_with_an_initialiser(many):
    assert many("run", "optional bias=null y={one}", one=ONE).results()["y"] == 3
    assert many("run", "optional bias={one} gain={one} y={one}", one=ONE).results()["y"] == 2


def test_fields_of_a_struct(many):
    outcome = many("grad", "step p.n=3 p.dt=0.25 y={y} --seed y={y} --wrt p.dt", y=np.ones(1))
    gradient = outcome.results()["p.dt.grad"]
    assert (gradient.dtype, gradient.shape, gradient) == (np.float64, (), 1.5)


def test_scalars_keep_all_their_bits(many):
    words = f"scalars b=true s={-(2**63) + 1} u=0xfffffffffffffffe y={{y}}"
    results = many("run", words, y=np.zeros(3, np.int64)).results()
    assert results["y"].tolist() == [1, -(2**63) + 1, -2]


def test_a_kernel_that_writes_nothing_needs_no_seed(many):
    assert many("grad", "empty x={one} --wrt x", one=ONE).results() == {"x.grad": 0}


def test_macros_and_include_folders(shell):
    line = f"run macro.cu {ONE_THREAD} --device=cpu -I include -DOFFSET=4 -D FLAG y={{y}}"
    assert shell(line, y=ONE).results()["y"] == 41


def test_the_output_folder_is_made_with_its_parents(shell):
    outcome = shell(f"run {AXPY} --device cpu --out {{out}}/a/b", x=X, y=Y)
    assert outcome.status == 0, outcome.stderr
    assert np.load(outcome.out / "a/b/y.npy").shape == Y.shape


def test_time(axpy):
    assert re.fullmatch(
        r"time: device \S+ ms, kernel \S+ ms, rest \S+ ms\n", axpy(more="--time").stderr
    )


def test_help_and_version(shell):
    for line in ["--help", "-h", "help", "grad --help"]:
        outcome = shell(line)
        assert outcome.status == 0 and "kerngrad grad FILE" in outcome.stdout
    assert re.fullmatch(r"kerngrad \d+\.\d+\.\d+\n", shell("--version").stdout)


def test_info_says_why_a_device_is_absent(shell):
    def cpu():
        return next(
            d for d in json.loads(shell("info --json").stdout)["devices"] if d["kind"] == "cpu"
        )

    shell.environment["KERNGRAD_THREADS"] = 3
    assert (cpu()["present"], cpu()["block_threads"], cpu()["processors"]) == (True, 1024, 3)
    shell.environment["KERNGRAD_CC"] = 'no "such"\\compiler'
    assert not cpu()["present"] and 'no "such"\\compiler' in cpu()["reason"]
    outcome = shell("info")
    assert outcome.status == 0 and "cpu: absent" in outcome.stdout


# ---- Bad input ----


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("", "no command"),
        ("walk", "`walk`"),
        ("info extra", "`extra`"),
        (f"run {ONE_THREAD}", "source file"),
        ("run axpy.cu --block 1 --out {out}", "--grid"),
        ("run axpy.cu --grid 1 --out {out}", "--block"),
        ("run axpy.cu --grid 1 --block 1", "--out"),
        ("run axpy.cu --grid --block 1 --out {out}", "--grid lacks"),
        ("run axpy.cu --grid -1 --block 1 --out {out}", "`-1`"),
        ("run axpy.cu --grid 1,,2 --block 1 --out {out}", "`1,,2`"),
        ("run axpy.cu --grid 1,1,1,1 --block 1 --out {out}", "X[,Y[,Z]]"),
        ("run axpy.cu --grid 4294967297 --block 1 --out {out}", "too large"),
        (f"run axpy.cu {ONE_THREAD} --grid 2", "twice"),
        (f"run axpy.cu {ONE_THREAD} --shared 1k", "BYTES"),
        (f"run axpy.cu {ONE_THREAD} --gridlock", "`--gridlock`"),
        (f"run axpy.cu {ONE_THREAD} -D", "-D lacks"),
        (f"run axpy.cu {ONE_THREAD} n", "NAME=VALUE"),
        (f"run axpy.cu {ONE_THREAD} n=1 n=2", "`n` is given twice"),
        (f"run axpy.cu {ONE_THREAD} --wrt x", "run does not take --wrt"),
        (f"grad axpy.cu {ONE_THREAD} --seed y=dy.npy", "--wrt"),
        (f"grad axpy.cu {ONE_THREAD} --seed y=dy.npy --wrt x,", "`x,`"),
        (f"grad axpy.cu {ONE_THREAD} --seed y=a.npy --seed y=b.npy --wrt x", "twice"),
        (f"jvp axpy.cu {ONE_THREAD}", "--tangent"),
    ],
)
def test_a_wrong_command_line(shell, line, word):
    shell(line).assert_refused(2, word)


def test_a_wrong_device_or_option_or_no_seed(axpy):
    axpy(device="abacus").assert_refused(2, "abacus", "cpu")
    axpy(more="--option colour=red").assert_refused(2, "colour")
    axpy("grad", "--wrt x").assert_refused(2, "--seed y=")


@pytest.mark.parametrize(
    ("start", "words"),
    [
        ("syntax.cu", ["syntax.cu:2:", "expected ';'"]),
        ("opaque.cu", ["opaque.cu:2:", "elsewhere"]),
        ("absent.cu", ["absent.cu", "No such file"]),
        ("include", ["include", "not a regular file"]),
        ("macro.cu", ["macro.cu:2:", "factor.h", "-I"]),
        ("many.cu", ["optional", "product"]),
        ("many.cu --kernel other", ["other", "optional", "product"]),
    ],
)
def test_a_bad_source(shell, start, words):
    shell(f"run {start} {ONE_THREAD} --device cpu y={{y}}", y=Y).assert_refused(1, *words)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("a=0.5", "alpha=0.5", ["alpha"]),
        ("n=12 a=0.5", "", ["missing", "n=NUMBER a=NUMBER"]),
        ("a=0.5", "a=half", ["`a`", "not a number"]),
        ("a=0.5", "a=1e999", ["`a`", "1e999"]),
        ("n=12", "n=1.5", ["`n`", "integer"]),
        ("n=12", "n=3000000000", ["3000000000"]),
        ("n=12", "n=99999999999999999999", ["`n`", "64 bits"]),
        ("x={x}", "x=3", ["`x`", "buffer"]),
        ("x={x}", "x=absent.npy", ["`x`", "absent.npy", "No such file"]),
        ("x={x}", "x=@a", ["x=@a", "buffer"]),
        ("x={x} y={y}", "x=@y y=@x", ["circle"]),
        ("--block 8", "--block 64,32", ["2048", "1024"]),
        ("--block 8", "--block 8 --shared 1000000", ["1000000", "232448"]),
        ("n=12", "n=13", ["axpy.cu:4:", "bounds"]),
        ("x={x}", "x=null", ["axpy.cu:4:"]),
    ],
)
@pytest.mark.parametrize(
    "verb",
    [("run", ""), ("grad", "--seed y={dy} --wrt a"), ("jvp", "--tangent a=1")],
    ids=lambda verb: verb[0],
)
def test_a_bad_launch(axpy, verb, old, new, words):
    axpy(*verb, launch=AXPY.replace(old, new)).assert_refused(1, *words)


@pytest.mark.parametrize(
    ("verb", "more", "bad", "words"),
    [
        ("grad", "--seed y={dy} --wrt n", DY, ["`n`", "int32"]),
        ("grad", "--seed y={dy} --wrt weights", DY, ["weights"]),
        ("grad", "--seed a={dy} --wrt x", DY, ["`a`", "scalar"]),
        ("grad", "--seed y={bad} --wrt x", DY[:2], ["seed of `y`", "(2, 4)", "(3, 4)"]),
        ("grad", "--seed y={bad} --wrt x", DY.T, ["seed of `y`", "(4, 3)"]),
        ("grad", "--seed y={bad} --wrt x", DY.astype(float), ["seed of `y`", "--cast"]),
        ("jvp", "--tangent x={bad}", DY[0], ["tangent of `x`", "(4,)"]),
        ("jvp", "--tangent a={bad}", DY, ["tangent of `a`", "number"]),
    ],
)
def test_a_bad_seed_or_tangent(axpy, verb, more, bad, words):
    axpy(verb, more, bad=bad).assert_refused(1, *words)


def test_two_seeds_for_one_buffer_must_agree(axpy):
    outcome = axpy("grad", "--seed x={dy} --seed y={y} --wrt x", launch=ALIASED)
    outcome.assert_refused(1, "same buffer")


def test_an_input_is_never_replaced(shell, tmp_path):
    np.save(tmp_path / "y.npy", Y)
    outcome = shell(f"run {AXPY.replace('{y}', f'{tmp_path}/y.npy')} --out {tmp_path}/.", x=X)
    outcome.assert_refused(2, "y.npy", "input")
    assert np.array_equal(np.load(tmp_path / "y.npy"), Y)


def test_an_output_folder_that_is_a_file(shell):
    shell(f"run {AXPY} --device cpu --out {{x}}", x=X, y=Y).assert_refused(1, "--out")


@pytest.mark.parametrize("wrt", ["a,x", "x,a"])
def test_a_full_disk_leaves_no_result(axpy, wrt):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    more, large = f"--seed y={{dy}} --wrt {wrt}", uneven(10_000, seed=4)
    assert len(axpy("grad", more, x=large).results()) == 3
    axpy("grad", more, x=large, preexec_fn=limit_files).assert_refused(1, "x.grad.npy")
