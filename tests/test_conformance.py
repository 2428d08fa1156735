"""The black-box cases in tests/conformance, on each device, with and without optional passes."""

import argparse
import os
import runpy
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import QUICK_CC

SUITE = Path(__file__).parent / "conformance"
runner = SimpleNamespace(**runpy.run_path(str(SUITE / "run")))

KERNELS = ["basic", "control", "block", "warp", "cxx", "opencl", "metal"]
OTHERS = ["apple", "formula", "errors"]


def cases(names):
    selected = runner.select(SUITE / "cases", names)
    assert selected, "a name is neither a group nor a case"
    return pytest.mark.parametrize("case", selected, ids=runner.label)


def with_arguments(command, arguments, folder):
    """A program that runs `command` with more arguments, since the runner passes none on."""
    script = folder / "kerngrad"
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(command))} "$@" {arguments}\n')
    script.chmod(0o755)
    return script


def assert_passes(case, command, device, folder):
    options = argparse.Namespace(
        kerngrad=str(command.absolute()), device=device.kind, profile=None, timeout=120
    )
    problem = runner.run_case(case, folder / "case", options)
    assert problem is None, f"{problem}\nsee {folder / 'case' / 'commands.sh'}"


@cases(KERNELS + OTHERS)
def test_case(case, command, device, tmp_path):
    assert_passes(case, command, device, tmp_path)


@cases(KERNELS)
def test_case_without_optional_passes(case, command, device, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNGRAD_CC", os.environ.get("KERNGRAD_CC", str(QUICK_CC)))
    assert_passes(case, with_arguments(command, "--disable all", tmp_path), device, tmp_path)


@cases(KERNELS)
def test_case_with_gpu_passes(case, command, device, tmp_path, monkeypatch):
    """The passes that only pay on a GPU are tested on machines without one, too."""
    if device.kind != "cpu":
        pytest.skip("a GPU always has these passes")
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")
    monkeypatch.setenv("KERNGRAD_CC", os.environ.get("KERNGRAD_CC", str(QUICK_CC)))
    assert_passes(case, command, device, tmp_path)
