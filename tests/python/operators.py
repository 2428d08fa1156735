"""The operators of kernels.cu, each with arguments and the same function in NumPy."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import kerngrad

KERNELS = Path(__file__).parent / "kernels.cu"
ROWS = {"grid": lambda rows: rows}
EACH = {"threads": lambda n: n, "block": 32}

LAUNCHES = {
    "wave": (
        "x[...], w[...], a -> y[...]",
        {**EACH, "values": {"n": lambda x: x.size}, "zeroed": False},
    ),
    "softmax": (
        "x[rows, columns], beta -> y[rows, columns]",
        {
            **ROWS,
            "block": lambda columns: columns,
            "shared_bytes": lambda x, columns: columns * x.itemsize,
        },
    ),
    "normalise": ("x[rows, columns] -> y[rows, columns], length[rows]", {**ROWS, "block": 32}),
    "scatter": ("x[n], bin[n], bins -> sums[bins], counts[bins]", EACH),
    "evolve": ("state[n], rate[n], steps -> state", EACH),
    "compact": ("x[n] -> kept[n], count[]", EACH),
}


@functools.cache
def load(name, **changes):
    signature, settings = LAUNCHES[name]
    ctype = (lambda state: state.ctype) if name == "evolve" else (lambda x: x.ctype)
    return kerngrad.load(KERNELS, signature, name=name, defines={"T": ctype}, **settings | changes)


def uniform(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).uniform(0.5, 1.5, shape))


def softmax(x, beta):
    return np.exp(beta * x) / np.exp(beta * x).sum(1, keepdims=True)


def normalise(x):
    length = np.sqrt((x * x).sum(1))
    return x / length[:, None], length


def scatter(x, bin, bins):
    return np.bincount(bin, x**3, bins), np.bincount(bin, None, bins)


def evolve(state, rate, steps):
    for _ in range(steps):
        state = state + rate * np.sin(state)
    return state


@dataclass
class Sample:
    make: Callable
    arguments: tuple
    reference: Callable

    @property
    def floats(self):
        """The arguments that have derivatives."""
        return [a for a in self.arguments if is_float(a)]

    def function(self, convert, operator=None):
        """Of `floats` alone, giving a tuple of the floating-point results."""
        operator = operator or self.make()
        fixed = [convert(a) if isinstance(a, np.ndarray) else a for a in self.arguments]
        moves = [is_float(a) for a in self.arguments]

        def call(*floats):
            given = iter(floats)
            results = operator(
                *[next(given) if m else a for m, a in zip(moves, fixed, strict=True)]
            )
            return tuple(result for result in as_tuple(results) if "float" in str(result.dtype))

        return call

    def difference(self, tangents, step=1e-6):
        """The tangents of the floating-point results, by central differences of the reference."""
        function = self.function(lambda a: a, self.reference)
        ahead, behind = (
            function(*[a + h * t for a, t in zip(self.floats, tangents, strict=True)])
            for h in (step, -step)
        )
        return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def close(found, expected, tolerance=1e-12):
    for a, b in zip(as_tuple(found), as_tuple(expected), strict=True):
        np.testing.assert_allclose(a.get() if hasattr(a, "get") else a, b, tolerance, 1e-14)


def kernel_sample(reference, *arguments):
    return Sample(lambda: load(reference.__name__), arguments, reference)


SAMPLES = {
    "shared memory": kernel_sample(softmax, uniform(2, 5), uniform(seed=1)),
    "shuffles": kernel_sample(normalise, uniform(2, 5)),
    "atomics": kernel_sample(scatter, uniform(7), np.int32([0, 2, 2, 1, 0, 2, 4]), 5),
    "in place": kernel_sample(evolve, uniform(5), uniform(5, seed=1) / 2, 3),
}


def recurrence(gate, x):
    h = [x[:, 0]]
    for t in range(1, x.shape[1]):
        h.append(gate[:, t] * h[-1] + x[:, t])
    return np.cumprod(gate, 1), np.stack(h, 1)


LINEAR = "(a, b), (c, d) -> (a*c, c*b + d); (1, 0)"
SAMPLES |= {
    "formula": Sample(
        functools.cache(lambda: kerngrad.formula("out[i] := exp(a[i,k] * b[k] * s)")),
        (uniform(2, 3), uniform(3, seed=1), uniform(seed=2)),
        lambda a, b, s: np.exp(a * b * s).sum(1),
    ),
    "scan": Sample(
        functools.cache(lambda: kerngrad.scan(LINEAR, "gate, x", axis=1)),
        (uniform(2, 4), uniform(2, 4, seed=1)),
        recurrence,
    ),
}
