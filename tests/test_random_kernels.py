"""A quick, fixed set of the random kernels in tests/fuzz, and proof that their checks can fail."""

import dataclasses

import pytest

from tests.fuzz.check import Checker
from tests.fuzz.generate import generate
from tests.fuzz.shrink import shrink


@pytest.fixture(scope="module")
def checker(device, tmp_path_factory):
    return Checker(device, tmp_path_factory.mktemp("fuzz"))


@pytest.mark.parametrize("seed", range(48))
def test_a_random_kernel_agrees_with_its_source_compiled_directly(checker, seed):
    trial, _ = checker.prepare(seed)
    failure = checker.check(trial)
    assert failure is None, f"{failure}\n{trial.program.source()}"


def test_one_slightly_wrong_tangent_is_noticed(checker):
    trial, _ = checker.prepare(1)
    slopes = next(iter(trial.slopes.values()))
    slopes["y"][5] += 1e-3
    assert checker.check(trial).kind == "tangents"


def test_a_gradient_that_goes_to_the_wrong_input_is_noticed(checker):
    trial, _ = checker.prepare(1)
    first, second = list(trial.slopes)[:2]
    swapped = trial.slopes | {first: trial.slopes[second], second: trial.slopes[first]}
    assert checker.check(dataclasses.replace(trial, slopes=swapped)).kind == "gradient"


def test_shrinking_keeps_only_what_the_failure_needs():
    programs = (generate(seed)[0] for seed in range(100))
    program = max((p for p in programs if "break;" in p.source()), key=lambda p: len(p.source()))
    smallest = shrink(program, lambda candidate: "break;" in candidate.source()).source()
    assert smallest.count("break;") == 1
    assert len(smallest) < len(program.source()) / 2
