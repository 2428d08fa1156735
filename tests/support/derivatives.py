"""Expected derivatives from NumPy alone: the complex step, and the transpose of a linear map."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .compare import Array

Arrays = dict[str, Array]
Reference = Callable[..., Mapping[str, Any]]
LinearMap = Callable[[Arrays], Arrays]

_STEP = 2.0**-100


def evaluate(
    reference: Reference, arguments: Mapping[str, Any], dtype: type = np.float64
) -> Arrays:
    """Calls `reference` on copies of the arguments, with every float widened to `dtype`."""
    widened = {name: _widen(value, dtype) for name, value in arguments.items()}
    return {name: np.asarray(value) for name, value in reference(**widened).items()}


def complex_step(reference: Reference, arguments: Mapping[str, Any]) -> LinearMap:
    """The derivative of `reference`, exact to rounding, as Im f(x + iht) / h for a tiny h."""

    def push(tangents: Arrays) -> Arrays:
        moved = {
            name: _widen(arguments[name], np.complex128) + 1j * _STEP * tangent.astype(np.float64)
            for name, tangent in tangents.items()
        }
        results = evaluate(reference, {**arguments, **moved}, np.complex128)
        return {name: value.imag / _STEP for name, value in results.items()}

    return push


def transpose(push: LinearMap, inputs: Arrays, seeds: Arrays) -> Arrays:
    """The gradients of `inputs`: for each element, the seeds times the image of its unit vector."""
    unit = {name: np.zeros(value.shape) for name, value in inputs.items()}
    gradients = {name: np.zeros(value.shape) for name, value in inputs.items()}
    for name, direction in unit.items():
        for index in np.ndindex(direction.shape):
            direction[index] = 1.0
            image = push(unit)
            gradients[name][index] = sum(_dot(image[key], seed) for key, seed in seeds.items())
            direction[index] = 0.0
    return gradients


def is_float(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "fc"


def _dot(first: Array, second: Array) -> float:
    """Unlike np.vdot, this wakes no pool of threads, which is slow on a busy machine."""
    return float(np.sum(np.ravel(first) * np.ravel(second)))


def _widen(value: Any, dtype: type) -> Any:
    if is_float(value):
        return np.array(value, dtype)[()]
    return value.copy() if isinstance(value, np.ndarray) else value
