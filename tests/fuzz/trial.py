"""Draws inputs at which a kernel has a well-defined answer in its own type, and finds that answer.

Derivatives are central differences in double, with every comparison decided as it was at the
centre: the derivative of the path taken, however near a kink lies. That is a fair demand only if
rounding cannot change the path or the digits that are compared. So the kernel is also run with
noise the size of its type's rounding in every operation, and the inputs are drawn again unless
each decision and each result is much firmer than that noise.
"""

from dataclasses import dataclass

import numpy as np

from tests.support.compare import Array
from tests.support.derivatives import Arrays

from .program import Parameter, Program
from .reference import InvalidKernel, Reference, Run

# The largest errors allowed, as `excess` measures them: in a result, and against a difference.
RESULT_TOLERANCES = {"float32": 2e-5, "float64": 1e-12}
DERIVATIVE_TOLERANCES = {"float32": 5e-5, "float64": 1e-8}

_DRAWS = 12
_STEP = 2.0**-15
_STEEP = 1e-5  # a correction so large that the next one, about its square, may count
_SAFETY = 8  # how far a margin or a tolerance must exceed what the noise does


@dataclass(frozen=True)
class Trial:
    """`slopes[name]` holds the tangents of the outputs that `directions[name]` alone brings."""

    program: Program
    arguments: Arrays
    outputs: Arrays
    directions: Arrays
    seeds: Arrays
    slopes: dict[str, Arrays]

    @property
    def tangents(self) -> Arrays:
        names = next(iter(self.slopes.values()))
        return {name: np.sum([s[name] for s in self.slopes.values()], axis=0) for name in names}


def excess(actual: Array, expected: Array) -> float:
    """The largest error relative to the element plus the typical element, and infinite for NaN.

    Inputs are about one, so a typical element far below that is left by cancellation.
    """
    exact = expected.astype(np.float64)
    scale = np.abs(exact) + max(np.sqrt(np.mean(exact * exact)), 0.25)
    return float(np.nan_to_num(np.max(np.abs(actual - exact) / scale), nan=np.inf))


def find_trial(program: Program, reference: Reference) -> Trial | None:
    """None where the kernel writes no floats, or no draw is firm enough."""
    if not any(parameter.is_real and parameter.is_written for parameter in program.parameters):
        return None
    for draw in range(_DRAWS):
        arguments = {p.name: _draw(program, draw, "value", p) for p in program.inputs}
        centre = reference.probe(arguments)
        if _is_firm(program, reference, arguments, centre):
            trial = _differentiate(program, reference, arguments, centre, draw)
            if _has_firm_derivative(trial, reference, centre):
                _check_order_does_not_matter(trial, centre)
                return trial
    return None


def _draw(program: Program, draw: int, purpose: str, parameter: Parameter) -> Array:
    rng = _stream(program, draw, f"{purpose} for {parameter.name}")
    shape = () if parameter.count is None else (parameter.count,)
    if parameter.integers is None:
        return np.array(rng.uniform(-1, 1, shape), program.dtype)
    return np.array(
        rng.integers(parameter.integers.start, parameter.integers.stop, shape), np.int32
    )


def _stream(program: Program, draw: int, name: str) -> np.random.Generator:
    """Each name has its own stream, so that a kernel keeps its data while it is shrunk."""
    return np.random.default_rng([program.seed, draw, *name.encode()])


def _is_firm(program: Program, reference: Reference, arguments: Arrays, centre: Run) -> bool:
    epsilon = float(np.finfo(program.dtype).eps)
    decided = np.isfinite(centre.margins)
    margins = centre.margins[decided]
    room = np.abs(margins) - 4 * _SAFETY * epsilon
    if np.any(room <= 0):
        return False
    for noise_seed in range(3):
        noisy = reference.probe(arguments, centre, epsilon, noise_seed)
        moved = np.nan_to_num(noisy.margins[decided], posinf=0.0) - margins
        if np.any(_SAFETY * np.abs(moved) >= room):
            return False
        if not _agree(noisy.outputs, centre.outputs, RESULT_TOLERANCES[program.dtype] / _SAFETY):
            return False
    return True


def _differentiate(
    program: Program, reference: Reference, arguments: Arrays, centre: Run, draw: int
) -> Trial:
    reals = [parameter for parameter in program.inputs if parameter.is_real]
    written = [parameter for parameter in reals if parameter.is_written]
    directions = _draw_subset(program, draw, "direction", reals, "x")
    seeds = _draw_subset(program, draw, "seed", written, "y")
    if (sparse := _stream(program, draw, "zeros")).random() < 0.25:
        for values in (*directions.values(), *seeds.values()):
            values *= sparse.random(values.shape) < 0.6
    slopes = {
        name: _difference(reference, arguments, centre, {name: direction})
        for name, direction in directions.items()
    }
    return Trial(program, arguments, reference.direct(arguments), directions, seeds, slopes)


def _draw_subset(
    program: Program, draw: int, purpose: str, parameters: list[Parameter], favourite: str
) -> Arrays:
    """Values for all of `parameters`, or for a random part that tends to hold `favourite`."""
    share = float(_stream(program, 0, purpose).choice([1.0, 0.6, 0.3]))
    chosen = [
        parameter
        for parameter in parameters
        if _stream(program, 0, f"{purpose} for {parameter.name}?").random()
        < max(share, 0.8 * (parameter.name == favourite))
    ]
    return {p.name: _draw(program, draw, purpose, p) for p in chosen or parameters}


def _difference(
    reference: Reference, arguments: Arrays, centre: Run, directions: Arrays, noise: float = 0.0
) -> Arrays:
    """The central difference of the floating-point outputs: five points, or seven where steep."""

    def at(steps: float) -> Arrays:
        moved = {
            name: np.array(arguments[name] + steps * _STEP * direction.astype(np.float64))
            for name, direction in directions.items()
        }
        return reference.probe(arguments | moved, centre, noise).outputs

    def central(steps: float) -> Arrays:
        left, right = at(-steps), at(steps)
        return {
            name: (right[name] - left[name]) / (2 * steps * _STEP)
            for name, output in centre.outputs.items()
            if output.dtype.kind == "f"
        }

    wide, narrow = central(2), central(1)
    slopes = {name: (4 * narrow[name] - wide[name]) / 3 for name in wide}
    if all(np.allclose(slopes[name], narrow[name], _STEEP, _STEEP) for name in slopes):
        return slopes
    finest = central(0.5)
    return {name: (16 * (4 * finest[name] - narrow[name]) / 3 - slopes[name]) / 15 for name in wide}


def _has_firm_derivative(trial: Trial, reference: Reference, centre: Run) -> bool:
    """The sum of the separate differences is that along their sum, with noise."""
    dtype = trial.program.dtype
    noise = float(np.finfo(dtype).eps)
    noisy = _difference(reference, trial.arguments, centre, trial.directions, noise)
    return _agree(noisy, trial.tangents, DERIVATIVE_TOLERANCES[dtype] / _SAFETY)


def _check_order_does_not_matter(trial: Trial, centre: Run) -> None:
    if not _agree(trial.outputs, centre.outputs, RESULT_TOLERANCES[trial.program.dtype]):
        raise InvalidKernel("the results depend on the order of the threads")


def _agree(actual: Arrays, expected: Arrays, tolerance: float) -> bool:
    return all(excess(actual[name], expected[name]) <= tolerance for name in expected)
