"""The benchmark kernels at small sizes: jvp and grad against finite differences and each other.

The differences are taken on a float64 copy of the source, where a step can be small enough to
cross no threshold. A respelled kernel is compared with its original.
"""

import re

import numpy as np
import pytest

from small import PROBLEMS, normal
from tests.support import assert_close
from unseen_small import UNSEEN_PROBLEMS

pytestmark = pytest.mark.optimised

STEP = 1e-7
TOLERANCE = 2e-5
ORIGINALS = PROBLEMS | UNSEEN_PROBLEMS


def in_float64(source):
    source = re.sub(r"\b(make_)?float(\d?)\b", r"\1double\2", source)
    return re.sub(r"\b_*(erf|exp|floor|fmax|fmin|log|rint|r?sqrt)f\(", r"\1(", source)


def widened(value):
    if isinstance(value, float):
        return float(np.float32(value))
    is_floats = isinstance(value, np.ndarray) and value.dtype == np.float32
    return value.astype(np.float64) if is_floats else value


def finite_difference(case, name, direction, output):
    centre, results = case.arguments[name], []
    for step in STEP, -STEP:
        case.arguments[name] = centre + step * direction.astype(np.float64)
        results.append(case.run()[output])
    case.arguments[name] = centre
    return (results[0] - results[1]) / (2 * STEP)


def dot(a, b):
    return np.vdot(a.astype(np.float64), b.astype(np.float64))


def start(launch, problem):
    shape = problem.grid, problem.block
    return launch(problem.path, *shape, shared_bytes=problem.shared_bytes, **problem.arguments)


@pytest.mark.parametrize("kernel", ORIGINALS)
def test_derivatives(launch, kernel):
    random = np.random.default_rng(0)
    problem = ORIGINALS[kernel](random)
    shape, arguments, output = (problem.grid, problem.block), problem.arguments, problem.output
    case = start(launch, problem)
    wide = launch(
        in_float64(problem.path.read_text()),
        *shape,
        shared_bytes=2 * problem.shared_bytes,
        **{name: widened(value) for name, value in arguments.items()},
    )
    seed = normal(random, *arguments[output].shape)
    reverse = case.grad({output: seed}, problem.wrt, repeats=2)
    assert_close(reverse[output], wide.run()[output], TOLERANCE, output)

    # One input moves at a time, so that a large gradient cannot hide a wrong small one.
    still = {name: np.zeros_like(arguments[name]) for name in problem.wrt}
    for name in problem.wrt:
        direction = normal(random, *arguments[name].shape)
        expected = finite_difference(wide, name, direction, output)
        tangent = case.jvp(still | {name: direction}).tangents[output]
        assert_close(tangent, expected, TOLERANCE, f"the tangent from {name}")

        # With a normal seed, these products are about as large as the tangent's norm.
        pulled = pytest.approx(
            dot(reverse.gradients[name], direction), abs=TOLERANCE * np.linalg.norm(expected)
        )
        assert dot(seed, expected) == pulled, f"the gradient of {name} against finite differences"
        assert dot(seed, tangent) == pulled, f"the gradient of {name} against jvp"


@pytest.mark.parametrize("kernel", PROBLEMS)
def test_respelling_changes_no_result(launch, kernel):
    random = np.random.default_rng(0)
    problem = PROBLEMS[kernel](random)
    output = problem.output
    seeds = {output: normal(random, *problem.arguments[output].shape)}
    expected = start(launch, problem).grad(seeds, problem.wrt, repeats=2)
    got = start(launch, problem.respelled()).grad(seeds, problem.wrt, repeats=2)
    assert_close(got[output], expected[output], TOLERANCE, output)
    for name in problem.wrt:
        assert_close(got.gradients[name], expected.gradients[name], TOLERANCE, name)
