"""Past each limit of docs/limits.md comes a quick refusal; below them, time grows with length."""

import time

import numpy as np
import pytest

from growth import SHAPES, long_kernel, repeated
from kerngrad import Kernel
from tests.support import QUICK_CC, kernel
from tests.support.shell import Shell

CAPS = "ulimit -d 1048576 && ulimit -t 20 && ulimit -c 0"


def source(body, before=""):
    body = f"float v = x[t], w = x[t + 1];\n{body}\ny[t] = v + w;"
    return kernel("const float *x, float *y, int n", body, before)


@pytest.fixture
def differentiate(command, tmp_path):
    """Runs `grad` on a source, with a gigabyte and 20 s of processor time for each process."""

    def run(text, caps=CAPS, **environment):
        (tmp_path / "large.cu").write_text(text)
        shell = Shell(command, tmp_path, tmp_path, **{"KERNGRAD_CC": QUICK_CC} | environment)
        line = "grad large.cu --device cpu --grid 1 --block 1 x={x} y={x} n=1 --seed y={x} --wrt x"
        return shell(f"{line} --out {{out}}", x=np.ones(2, np.float32), first=caps)

    return run


def test_a_source_that_is_too_large(differentiate):
    outcome = differentiate(source("") + " " * (16 << 20))
    outcome.assert_refused(1, "large.cu has 16777", "may have 16777216")


@pytest.mark.parametrize(
    "body", ["{" * 3000 + "}" * 3000, f"v = {'(' * 3000}v{')' * 3000};"], ids=len
)
def test_brackets_that_are_nested_too_deeply(differentiate, body):
    differentiate(source(body)).assert_refused(1, "large.cu:", "nesting level", "maximum of 256")


def test_branches_may_be_nested_deeply(differentiate):
    body = repeated("if (n < # + 2) { v += w;", 100) + "}" * 100
    assert differentiate(source(body)).results()["x.grad"].tolist() == [1, 101]


def test_calls_that_double_at_each_level(differentiate):
    functions = "__device__ float f0(float a) { return a * a; }\n"
    functions += repeated("__device__ float f@(float a) { return f#(f#(a) + 1); }", 60)
    outcome = differentiate(source("v = f60(v);", functions))
    outcome.assert_refused(1, "large.cu:", "more than 1000000 operations", "into loops")


def test_macros_that_double_at_each_level(differentiate):
    macros = "#define M0 v *= w;\n" + repeated("%define M@ M# M#", 60).replace("%", "#")
    outcome = differentiate(source("M60", macros), KERNGRAD_TIME_LIMIT=1)
    outcome.assert_refused(1, "large.cu", "did not finish in 1 seconds", "KERNGRAD_TIME_LIMIT")


BOMBS = {
    "macros": ("D(" * 12 + "v *= w;" + ")" * 12, "#define D(a) a a a a a a a a"),
    "templates": (
        "v *= Tree<40, 1>::leaves;",
        """template <int depth, long path> struct Tree {
            static const long leaves = Tree<depth - 1, 2 * path>::leaves
                                     + Tree<depth - 1, 2 * path + 1>::leaves;
        };
        template <long path> struct Tree<0, path> { static const long leaves = 1; };""",
    ),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_source_that_fills_clangs_memory(differentiate, bomb):
    outcome = differentiate(source(*BOMBS[bomb]), KERNGRAD_MEMORY_LIMIT=200)
    outcome.assert_refused(1, "large.cu", "more than 200 MB", "KERNGRAD_MEMORY_LIMIT", "templates")


def test_a_request_to_unroll_a_trillion_trips_is_not_followed(differentiate):
    nest = repeated('_Pragma("unroll") for (int j# = 0; j# < 10; j#++)', 12)
    outcome = differentiate(source(f"if (n == 0) {{ {nest} v = v * w + j0; }}"))
    assert outcome.results()["x.grad"].tolist() == [1, 1]


def test_a_cap_on_memory_is_reported(differentiate):
    text = source(repeated("if (n == #) v *= w; else w *= v;", 600))
    differentiate(text, KERNGRAD_CC="false").assert_refused(1, "C compiler")  # it is now imported
    differentiate(text, "ulimit -d 16384").assert_refused(1, "out of memory")
    differentiate(text, KERNGRAD_MEMORY_LIMIT=2).assert_refused(1, "large.cu:", "more than 2 MB")


@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_length_takes_about_ten_times_as_long(shape, tmp_path, monkeypatch):
    """Square growth would give a hundred. Caches of the processor take the ratio above ten."""
    monkeypatch.delenv("KERNGRAD_VALIDATE")

    def seconds(count, tries):
        path = tmp_path / f"length{count}.cu"
        path.write_text(long_kernel(SHAPES[shape], count))
        with Kernel(path) as loaded:
            return min(processor_seconds(lambda: loaded.diff(block=32)) for _ in range(tries))

    assert seconds(300, tries=1) < 30 * seconds(30, tries=3)


def processor_seconds(work):
    start = time.thread_time()
    work()
    return time.thread_time() - start
