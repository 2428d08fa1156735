"""Test data, and comparisons whose tolerance follows the type of the result."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]

TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def uneven(
    shape: int | tuple[int, ...],
    seed: int = 0,
    low: float = -1.0,
    high: float = 1.0,
    dtype: DTypeLike = np.float32,
) -> Array:
    """Uniform random values, the same on every call with the same arguments."""
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def integers(shape: int | tuple[int, ...], seed: int, below: int) -> Array:
    """Like `uneven`, for int32 values from 0."""
    return np.random.default_rng(seed).integers(0, below, shape, np.int32)


def zeros(shape: int | tuple[int, ...]) -> Array:
    return np.zeros(shape, np.float32)


def assert_close(
    actual: ArrayLike, expected: ArrayLike, tolerance: float | None = None, label: str = ""
) -> None:
    """Each error is within `tolerance` times (the element + the mean element), in magnitude.

    The tolerance defaults to that of `actual`'s type; integers must be equal. A NaN or an
    infinity matches only itself.
    """
    got, wanted = _same_shape(actual, expected)
    if tolerance is None:
        tolerance = TOLERANCES.get(got.dtype.name, 0.0)
    if tolerance == 0.0:
        assert_equal(got, wanted, label)
        return
    finite = np.abs(wanted[np.isfinite(wanted)], dtype=np.float64)
    floor = tolerance * finite.mean() if finite.size else 0.0
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=floor, err_msg=label)


def assert_equal(actual: ArrayLike, expected: ArrayLike, label: str = "") -> None:
    """Every element is exactly the expected one."""
    np.testing.assert_array_equal(*_same_shape(actual, expected), err_msg=label)


def _same_shape(actual: ArrayLike, expected: ArrayLike) -> tuple[Array, Array]:
    got, wanted = np.asarray(actual), np.asarray(expected)
    return got, np.broadcast_to(wanted, got.shape) if wanted.ndim == 0 else wanted.reshape(
        got.shape
    )
