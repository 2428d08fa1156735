"""The ten kernels at small, ragged sizes, with NumPy inputs: for start-up times and for tests."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from launches import RESPELLED, cdiv

HERE = Path(__file__).resolve().parent
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Problem:
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: dict[str, Any]  # by their names in the source
    wrt: tuple[str, ...]
    output: str
    shared_bytes: int = 0
    folder: str = "kernels"

    @property
    def path(self) -> Path:
        return HERE / self.folder / f"{self.kernel}.cu"

    def respelled(self) -> "Problem":
        shape = RESPELLED[self.kernel](self.arguments)
        return replace(
            self, folder="respelled", grid=shape.grid, block=shape.block, shared_bytes=shape.shared
        )


def normal(random: Generator, *shape: int) -> Floats:
    return random.standard_normal(shape, np.float32)


def uniform(random: Generator, low: float, high: float, *shape: int) -> Floats:
    return random.uniform(low, high, shape).astype(np.float32)


def zeros(*shape: int) -> Floats:
    return np.zeros(shape, np.float32)


def gelu(random: Generator, n: int = 1004) -> Problem:
    arguments = {"x": normal(random, n), "y": zeros(n), "n": n}
    return Problem("gelu", (cdiv(n, 256),), (256,), arguments, ("x",), "y")


def layernorm(random: Generator, rows: int = 7, cols: int = 600) -> Problem:
    arguments = {
        "x": normal(random, rows, cols) + 0.5,
        "weight": normal(random, cols),
        "bias": normal(random, cols),
        "y": zeros(rows, cols),
        "cols": cols,
        "eps": 1e-5,
    }
    return Problem("layernorm", (rows,), (256,), arguments, ("x", "weight", "bias"), "y")


def softmax(random: Generator, rows: int = 5, cols: int = 640) -> Problem:
    arguments = {"x": 2 * normal(random, rows, cols), "y": zeros(rows, cols), "cols": cols}
    return Problem("softmax", (rows,), (256,), arguments, ("x",), "y", shared_bytes=4 * cols)


def grid_sample(random: Generator, sizes: tuple[int, ...] = (2, 3, 9, 17, 13, 25)) -> Problem:
    batch, channels, h, w, oh, ow = sizes
    arguments = {
        "image": normal(random, batch, channels, h, w),
        "grid": uniform(random, -1.2, 1.2, batch, oh, ow, 2),
        "out": zeros(batch, channels, oh, ow),
        "channels": channels,
        "h": h,
        "w": w,
        "oh": oh,
        "ow": ow,
    }
    grid = (cdiv(oh * ow, 256), batch)
    return Problem("grid_sample", grid, (256,), arguments, ("image", "grid"), "out")


def nbody(random: Generator, n: int = 300) -> Problem:
    body = np.hstack([normal(random, n, 3), uniform(random, 0.5, 1.5, n, 1) / n])
    arguments = {"body": body, "acc": zeros(n, 4), "n": n, "eps2": 0.01}
    return Problem("nbody", (cdiv(n, 256),), (256,), arguments, ("body",), "acc")


def stencil(random: Generator, shape: tuple[int, int, int] = (5, 7, 70)) -> Problem:
    nz, ny, nx = shape
    arguments = {
        "u": normal(random, *shape),
        "u_prev": normal(random, *shape),
        "vel": uniform(random, 1.0, 2.5, *shape),
        "u_next": zeros(*shape),
        "nx": nx,
        "ny": ny,
        "nz": nz,
        "dt": 0.2,
    }
    grid = (cdiv(nx, 64), cdiv(ny, 4), nz)
    return Problem("stencil", grid, (64, 4), arguments, ("u", "u_prev", "vel"), "u_next")


def lbm(random: Generator, ny: int = 5, nx: int = 150) -> Problem:
    weights = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, np.float32)
    f = weights[:, None, None] * uniform(random, 0.8, 1.2, 9, ny, nx)
    arguments = {"f": f, "f_next": zeros(9, ny, nx), "nx": nx, "ny": ny, "omega": 1.2}
    return Problem("lbm", (cdiv(nx, 128), ny), (128,), arguments, ("f",), "f_next")


def recurrence(random: Generator, steps: int = 45, channels: int = 150) -> Problem:
    arguments = {
        "gate": normal(random, steps, channels) + 2,
        "b": normal(random, steps, channels),
        "h0": normal(random, channels),
        "h": zeros(steps, channels),
        "steps": steps,
        "channels": channels,
    }
    grid = (cdiv(channels, 128),)
    return Problem("recurrence", grid, (128,), arguments, ("gate", "b", "h0"), "h")


def splat(random: Generator) -> Problem:
    """Some tiles list more than one batch of 256, and some pixels become opaque early."""
    width, height, n = 28, 20, 400
    lists = [np.sort(random.choice(n, count, replace=False)) for count in (330, 70, 0, 256)]
    diagonal, shear = uniform(random, 2.0, 6.0, 2, n) ** -2, uniform(random, -0.7, 0.7, n)
    inverse = [diagonal[0], shear * np.sqrt(diagonal.prod(0)), diagonal[1]]
    arguments = {
        "mean": np.stack([uniform(random, 0, width, n), uniform(random, 0, height, n)], 1),
        "conic": np.stack([*inverse, uniform(random, 0.05, 1.0, n)], 1),
        "color": uniform(random, 0, 1, n, 3),
        "tile_start": np.cumsum([0, *map(len, lists)], dtype=np.int32),
        "tile_list": np.concatenate(lists).astype(np.int32),
        "image": zeros(height, width, 4),
        "width": width,
        "height": height,
    }
    return Problem("splat", (2, 2), (16, 16), arguments, ("mean", "conic", "color"), "image")


def matmul(random: Generator, m: int = 40, n: int = 45, k: int = 70) -> Problem:
    a, b = normal(random, m, k), normal(random, k, n)
    arguments = {"a": a, "b": b, "c": zeros(m, n), "m": m, "n": n, "k": k}
    return Problem("matmul", (cdiv(n, 32), cdiv(m, 32)), (32, 32), arguments, ("a", "b"), "c")


PROBLEMS: dict[str, Callable[[Generator], Problem]] = {
    make.__name__: make
    for make in (
        gelu,
        layernorm,
        softmax,
        grid_sample,
        nbody,
        stencil,
        lbm,
        recurrence,
        splat,
        matmul,
    )
}
