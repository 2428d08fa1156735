"""A quick, fixed set of the random kernels in tests/fuzz, and proof that their checks can fail."""

import pytest

from tests.fuzz.check import Checker
from tests.fuzz.generate import generate
from tests.fuzz.shrink import shrink


@pytest.fixture(scope="module")
def checker(device, tmp_path_factory):
    return Checker(device, tmp_path_factory.mktemp("fuzz"))


@pytest.mark.parametrize("seed", range(24))
def test_a_random_kernel_agrees_with_its_source_compiled_directly(checker, seed):
    trial, _ = checker.prepare(seed)
    failure = checker.check(trial)
    assert failure is None, f"{failure}\n{trial.program.source()}"


@pytest.fixture
def trial(checker):
    """A trial in which both `x` and the scalar `a` reach the seed on `y`."""
    trials = (checker.prepare(seed)[0] for seed in range(100))
    return next(t for t in trials if "y" in t.seeds and moves_y(t, "x") and moves_y(t, "a"))


def moves_y(trial, name):
    return name in trial.slopes and abs(trial.slopes[name]["y"]).max() > 0.01


def test_one_slightly_wrong_tangent_is_noticed(checker, trial):
    trial.slopes["x"]["y"][5] += 1e-3
    assert checker.check(trial).kind == "tangents"


def test_a_gradient_that_goes_to_the_wrong_input_is_noticed(checker, trial):
    trial.slopes["x"], trial.slopes["a"] = trial.slopes["a"], trial.slopes["x"]
    assert checker.check(trial).kind == "gradient"


def test_shrinking_keeps_only_what_the_failure_needs():
    programs = (generate(seed)[0] for seed in range(100))
    program = max((p for p in programs if "break;" in p.source()), key=lambda p: len(p.source()))
    smallest = shrink(program, lambda candidate: "break;" in candidate.source()).source()
    assert smallest.count("break;") == 1
    assert len(smallest) < len(program.source()) / 2
