"""The kernels in unseen/ at small, ragged sizes, with NumPy inputs: for tests."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from small import Problem, normal, uniform, zeros

problem = partial(Problem, folder="unseen")


def rmsnorm(random: Generator) -> Problem:
    arguments = {
        "input": normal(random, 7, 300),
        "gain": normal(random, 300),
        "output": zeros(7, 300),
        "n_rows": 7,
        "hidden": 300,
        "epsilon": 1e-6,
    }
    return problem("rmsnorm", (2,), (32, 4), arguments, ("input", "gain"), "output")


def causal_conv(random: Generator) -> Problem:
    arguments = {
        "x": normal(random, 2, 3, 150),
        "weight": normal(random, 3, 4),
        "bias": normal(random, 3),
        "out": zeros(2, 3, 150),
        "dim": 3,
        "seqlen": 150,
    }
    return problem("causal_conv", (2, 3), (128,), arguments, ("x", "weight", "bias"), "out")


def neighbour_forces(random: Generator) -> Problem:
    """A shaken lattice with random lists, so that some pairs wrap and many are cut off."""
    side, n, most = 6, 216, 30
    sites = np.indices((side,) * 3, np.float32).reshape(3, n).T
    arguments = {
        "natoms": n,
        "posq": np.hstack([sites + uniform(random, -0.1, 0.1, n, 3), normal(random, n, 1)]).copy(),
        "numneigh": random.integers(most + 1, size=n, dtype=np.int32),
        "nlist": ((np.arange(n) + random.integers(1, n, (most, n))) % n).astype(np.int32),
        "box": float(side),
        "cutsq": 4.5,
        "force": zeros(n, 3),
    }
    return problem("neighbour_forces", (2,), (128,), arguments, ("posq",), "force")


def ray_march(random: Generator) -> Problem:
    """Some rays leave by a side, some become opaque, and some reach the back."""
    arguments = {
        "frame": zeros(11, 13, 4),
        "volume": uniform(random, 0, 1, 5, 5, 5, 4) * np.array([1, 1, 1, 10], np.float32),
        "res": 5,
        "imageW": 13,
        "imageH": 11,
        "maxSteps": 16,
    }
    return problem("ray_march", (2, 2), (8, 8), arguments, ("volume",), "frame")


def cross_entropy(random: Generator) -> Problem:
    arguments = {
        "losses": zeros(5),
        "logits": 2 * normal(random, 5, 600),
        "labels": np.array([0, 599, -100, 256, 41], np.int32),
        "V": 600,
    }
    return problem("cross_entropy", (5,), (256,), arguments, ("logits",), "losses")


def halo_diffusion(random: Generator) -> Problem:
    arguments = {
        "src": normal(random, 19, 70),
        "rate": uniform(random, 0.05, 0.25, 19, 70),
        "dst": zeros(19, 70),
        "NX": 70,
        "NY": 19,
        "kappa": 0.8,
    }
    return problem("halo_diffusion", (3, 3), (32, 8), arguments, ("src", "rate"), "dst")


def spmv(random: Generator) -> Problem:
    starts = np.cumsum([0, *random.integers(20, size=50)], dtype=np.int32)
    arguments = {
        "num_rows": 50,
        "Ap": starts,
        "Aj": random.integers(50, size=starts[-1], dtype=np.int32),
        "Ax": normal(random, starts[-1]),
        "x": normal(random, 50),
        "y": zeros(50),
    }
    return problem("spmv", (2,), (256,), arguments, ("Ax", "x"), "y")


UNSEEN_PROBLEMS: dict[str, Callable[[Generator], Problem]] = {
    make.__name__: make
    for make in (
        rmsnorm,
        causal_conv,
        neighbour_forces,
        ray_march,
        cross_entropy,
        halo_diffusion,
        spmv,
    )
}
