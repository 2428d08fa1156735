"""The option `checked`: on any device a bad access is an error with its line, and does no harm."""

import numpy as np
import pytest

from kerngrad import Status
from tests.support import assert_close, kernel, uneven
from tests.support.shell import Shell

GATHER = kernel("const float *x, const int *index, float *y", "y[i] = x[index[i]] * x[i];")
COUNT = 128


@pytest.fixture
def checked(launch, monkeypatch):
    """`cpu` always checks, so there the GPU's guards are asked for."""
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")

    def make(source, **arguments):
        y = np.zeros(COUNT, np.float32)
        options = {"checked": "1"}
        return launch(source, 2, 64, x=uneven(COUNT), y=y, launch_options=options, **arguments)

    return make


@pytest.mark.parametrize("bad", [COUNT, -1, 2**30])
def test_bad_index_in_each_mode_leaves_the_device_usable(checked, bad):
    index = np.arange(COUNT, dtype=np.int32)[::-1].copy()
    case, ones = checked(GATHER, index=index), np.ones(COUNT, np.float32)
    index[70] = bad
    words = f"thread (6,0,0) of block (1,0,0) reads x[{bad}], out of bounds of its {COUNT}"
    calls = [case.run, lambda: case.jvp({"x": ones}), lambda: case.grad({"y": ones}, ["x"])]
    for call in calls:
        with case.refuses(Status.KERNEL_FAULT, words, at="index[i]"):
            call()

    index[70] = COUNT - 1 - 70
    x = case.arguments["x"]
    assert_close(case.grad({"y": ones}, ["x"]).gradients["x"], 2 * x[::-1])


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("y[i + (i == 99 ? 1 << 28 : 0)] = x[i];", "writes y[268435555]"),
        ("atomicAdd(y + 2 * (i == 99) * i, x[i]);", "updates y[198]"),
        (
            "__shared__ float s[64]; s[t + 9999 * (i == 99)] = x[i]; __syncthreads(); y[i] = s[0];",
            "writes s[10034]",
        ),
        ("y[i] = *(const float *)((const char *)x + 4 * i + (i == 99));", "misaligned"),
        ("assert(i != 99); y[i] = x[i];", "assert"),
    ],
)
def test_fault(checked, statement, words):
    case = checked(kernel("const float *x, float *y", statement))
    with case.refuses(Status.KERNEL_FAULT, "thread (35,0,0) of block (1,0,0)", words, at=statement):
        case.run()


def test_without_the_option_a_gpu_names_the_launch(device, command, tmp_path):
    if device.kind != "cuda":
        pytest.skip("only cuda is sure to notice an unchecked access")
    (tmp_path / "gather.cu").write_text(GATHER)
    line = "run gather.cu --device cuda --grid 2 --block 64 x={x} index={index} y={x} --out {out}"
    outcome = Shell(command, tmp_path, tmp_path)(
        line, x=uneven(COUNT), index=np.full(COUNT, 2**31 - 1, np.int32)
    )
    outcome.assert_refused(1, "--checked", "last launch was `kernel`, with grid 2,1,1 and block 64")
