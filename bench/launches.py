"""Launch shapes, and those of the respelled kernels, which take the arguments of the originals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Values = dict[str, Any]  # arrays, ints and floats, by their names in the source


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int = 0


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def covering(kernel: str, threads: tuple[int, ...], *block: int, shared: int = 0) -> Launch:
    """The fewest blocks that hold so many threads along each axis."""
    return Launch(kernel, tuple(map(cdiv, threads, (*block, 1, 1))), block, shared)


RESPELLED: dict[str, Callable[[Values], Launch]] = {
    "gelu": lambda v: Launch("gelu", (cdiv(v["n"], 1024),), (512,)),
    "layernorm": lambda v: Launch("layernorm", (len(v["x"]),), (128,)),
    "softmax": lambda v: Launch("softmax", (len(v["x"]),), (512,), 4 * v["cols"]),
    "grid_sample": lambda v: covering("grid_sample", (v["ow"], v["oh"], len(v["out"])), 32, 4),
    "nbody": lambda v: covering("nbody", (v["n"],), 128, shared=2048),
    "stencil": lambda v: covering("stencil", (v["nx"], v["ny"], v["nz"]), 32, 4, 2),
    "lbm": lambda v: covering("lbm", (v["nx"] * v["ny"],), 256),
    "recurrence": lambda v: covering("recurrence", (v["channels"],), 64),
    "splat": lambda v: Launch("splat", (cdiv(v["width"], 16) * cdiv(v["height"], 16),), (256,)),
    "matmul": lambda v: covering("matmul", (v["n"], v["m"]), 16, 16),
}
