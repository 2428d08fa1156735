"""What --explain says of small kernels whose best backward pass is plain to see."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.support import uneven
from tests.support.shell import Shell

N = 64
MANUAL = Path(__file__).parents[1] / "docs" / "command.md"


@pytest.fixture
def explain(launch, monkeypatch):
    """Gives the lines for a body that starts on line 2, with the passes of a GPU on any device."""
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")

    def run(body, wrt=("x",), n=100, **options):
        source = (
            "__global__ void k(const float *x, float a, int n, int *at, float *y) { "
            f"int i = blockIdx.x * blockDim.x + threadIdx.x;\n{body}\n}}"
        )
        arrays = {"x": uneven(N, seed=1), "at": np.arange(N, dtype=np.int32) % 5}
        y = np.ones(N, np.float32)
        case = launch(source, 2, 32, a=0.5, n=n, y=y, launch_options=options, **arrays)
        return case.explain(["y"], wrt)

    return run


def hints(lines):
    return [line for line in lines if ": hint: " in line]


def test_a_map_needs_nothing(explain):
    assert explain("float v = x[i];\nfloat t = 1 + sinf(v);\ny[i] = t * t;") == [
        "2: reads `x` again",
        "2: stores the gradient of `x` plainly",
        "3: recomputes `t` and sin()",
        "4: reads the seed of `y` where it lies",
        "forward: runs the kernel",
        "backward: runs the backward kernel",
        "workspace: 0 bytes, of which the record holds 0",
    ]


def test_it_follows_the_switches(explain):
    lines = explain("y[i] = sinf(x[i]);", disable="ownership")
    assert "2: takes the gradient of `y` by atomic exchange" in lines
    assert "2: adds to the gradient of `x` atomically" in lines
    assert "backward: zeroes the gradient of `x`, 256 bytes" in lines
    assert "backward: copies the seed of `y`, 256 bytes" in lines


def test_sums_keep_the_lines_of_their_loads(explain):
    body = """float sum = 0;
        for (int j = 0; j < n; j++)
            sum += x[i % 2] * j;
        y[i] = a * sum;"""
    lines = explain(body, ["x", "a"])
    assert "1: sums the gradient of `a` across the block, and one thread adds atomically" in lines
    assert "4: sums the gradient of `x` across lanes, and one of them adds atomically" in lines
    assert not hints(lines)


def test_an_index_from_memory(explain):
    lines = explain("float far = x[at[i]];\ny[i] = 2 * far;")
    assert "2: adds to the gradient of `x` atomically" in lines
    assert [hint.split(",")[0] for hint in hints(lines)] == [
        "2: hint: the index into `x` is not affine"
    ]


def test_an_update_in_place(explain):
    lines = explain("float old = y[i];\ny[i] = old * x[i];", ["x", "y"])
    assert "2: reads `y` from a copy" in lines
    assert "forward: copies `y`, 256 bytes" in lines
    assert "workspace: 256 bytes, of which the record holds 256" in lines
    assert hints(lines)[0].startswith("3: hint: overwriting `y` forces a copy")


LOOP = "float v = x[i];\nfor (int j = 0; {}; j++)\nv = sinf(v);\ny[i] = v;"


def test_a_tape_with_a_bound(explain):
    lines = explain(LOOP.format("j < n"))
    assert "3: saves `v` on the tape in each trip" in lines
    words = 100 // 8 + 7  # one for each group of trips, and for the most that can be left
    assert f"backward: runs the backward kernel, with a tape of {4 * words} bytes a thread" in lines
    assert not hints(lines)


def test_a_tape_without_one(explain):
    (hint,) = hints(explain(LOOP.format("v > 0.3f")))
    assert hint.startswith("3: hint: the arguments give this loop no bound") and "the tape" in hint


def test_checkpoints(explain):
    lines = explain(LOOP.format("j < n"), n=5000, workspace=65536)
    assert any("checkpoints a loop" in line for line in lines)


def test_the_log(explain):
    lines = explain("int place = atomicAdd(&at[0], 1);\ny[place] = sinf(x[i]);")
    assert "2: logs what it gets from `at` in the forward launch" in lines
    assert "forward: runs the kernel, with a log of 4 bytes a thread" in lines
    assert hints(lines)[0].startswith("3: hint: the seed of `y` is copied")


def test_the_example_in_the_manual(command, tmp_path):
    section = MANUAL.read_text().split("## Explanations")[1]
    source, session = re.findall(r"```.*?\n(.*?)```", section, re.DOTALL)[:2]
    line, expected = session.replace("\\\n", "").split(" kerngrad ", 1)[1].split("\n", 1)
    (tmp_path / "decay.cu").write_text(source)
    for name in "rate", "y", "dy":
        np.save(tmp_path / f"{name}.npy", uneven(N, seed=1))
    np.save(tmp_path / "kind.npy", np.arange(N, dtype=np.int32) % 5)
    shell = Shell(command, tmp_path, tmp_path, KERNGRAD_THREADS=1)
    assert shell(line).stdout == expected
    silent = shell(line.replace("--explain", ""))
    assert (silent.status, silent.stdout) == (0, "")


def test_a_stencil_is_gathered(explain):
    lines = explain("if (i > 0 && i < 63)\ny[i] = x[i - 1] * x[i + 1] + x[i];")
    assert "3: gathers the gradient of `x` in the thread that owns each element" in lines
    assert not any("atomic" in line for line in lines)
