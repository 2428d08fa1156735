"""`check` raises no false alarm: not on a valid conformance case, nor on a random kernel.

KERNGRAD_CHECK_SEEDS=FIRST:END chooses other random kernels than the few of the usual run.
"""

import os

import numpy as np
import pytest

from tests.fuzz.generate import generate
from tests.support import QUICK_CC
from tests.support.shell import Shell
from tests.test_conformance import SUITE, cases, runner

GROUPS = ["basic", "control", "block", "warp", "cxx", "metal", "opencl", "apple"]
SEEDS = range(*map(int, os.environ.get("KERNGRAD_CHECK_SEEDS", "0:6").split(":")))


def assert_clean(outcome):
    assert outcome.status == 0, outcome.stderr
    assert "warning" not in outcome.stdout, outcome.stdout


@cases(GROUPS)
def test_conformance_case(case, command, device, tmp_path):
    plan, data = runner.load(case)
    for key, array in data.items():
        if key.startswith("in/"):
            np.save(tmp_path / f"{key.removeprefix('in/')}.npy", array)
    for source in (SUITE / "cases" / runner.label(case)).iterdir():
        (tmp_path / source.name).symlink_to(source)
    _, *words = plan["steps"][0]["argv"]
    line = " ".join(f"'{word}'" for word in words)
    shell = Shell(command, tmp_path, tmp_path, KERNGRAD_CC=QUICK_CC)

    outcome = shell(f"check {line} --device {device.kind}")

    assert_clean(outcome)
    assert outcome.stdout.count("agrees") == 2 or "order of atomics" in outcome.stdout


def made_up(parameter):
    if parameter.same_as:
        return f"@{parameter.same_as}"
    if parameter.count is None:
        return 0.625 if parameter.is_real else parameter.integers[len(parameter.integers) // 2]
    low, high = (-1, 1) if parameter.is_real else (parameter.integers[0], parameter.integers[-1])
    return f"{parameter.count}:{low}..{high}"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_kernel(seed, command, device, tmp_path):
    program, _ = generate(seed, 0)
    (tmp_path / "kernel.cu").write_text(program.source())
    grid, block = (",".join(map(str, sizes)) for sizes in (program.grid, program.block))
    arguments = " ".join(f"{each.name}={made_up(each)}" for each in program.parameters)
    shell = Shell(command, tmp_path, tmp_path, KERNGRAD_CC=QUICK_CC)

    outcome = shell(
        f"check kernel.cu --grid {grid} --block {block} --shared {program.shared_bytes} "
        f"--device {device.kind} {arguments}"
    )

    assert_clean(outcome)
