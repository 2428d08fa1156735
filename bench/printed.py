"""Times the files that `kerngrad diff` prints against the library, and compares their gradients.

usage: python bench/printed.py [WORKLOAD]...    # by default the ten that have targets

Needs a GPU, nvcc, CuPy and PyTorch. Each cell is the time of the backward pass over the library's,
with that of the forward pass in brackets.
"""

import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from differentiated import Differentiated
from kerngrad import Error, Example, Kernel
from kerngrad._printed import PrintedFile, build
from measure import error, median_ms, prepare, times_ms
from workloads import WORKLOADS, Workload

TOLERANCE = 1e-4  # in norm; atomics come in another order


@dataclass(frozen=True)
class Recipe:
    has_block: bool
    has_example: bool
    flags: tuple[str, ...]


RECIPES = {
    "example": Recipe(True, True, ("-arch=native", "-DKG_TUNED_ONLY")),
    "example, no flags": Recipe(True, True, ()),
    "block only": Recipe(True, False, ("-arch=native",)),
    "any launch": Recipe(False, False, ("-arch=native",)),
}


def print_and_build(work: Workload, recipe: Recipe, path: Path) -> Path:
    with Kernel(work.path()) as kernel:
        values = {p.name: work.values[p.name] for p in kernel.parameters}
        examples = [
            Example(name, value.numel() if isinstance(value, Tensor) else value)
            for name, value in values.items()
            if recipe.has_example and not isinstance(value, float)
        ]
        source = kernel.diff(
            wrt=work.wrt,
            block=work.forward.block if recipe.has_block else None,
            grid=work.forward.grid if recipe.has_example else None,
            shared_bytes=work.forward.shared,
            examples=examples,
        )
    path.write_text(source)
    build(path, recipe.flags)
    return path


def arguments(work: Workload, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    launch = work.forward
    values = {"grid_dim": launch.grid, "block_dim": launch.block, "shared_bytes": launch.shared}
    values["stream"] = torch.cuda.current_stream().cuda_stream
    for name, value in {**work.values, **tensors}.items():
        if isinstance(value, Tensor):
            values |= {name: value.data_ptr(), f"{name}_count": value.numel()}
        else:
            values[name] = value
    return values


def measure(file: PrintedFile, ours: Differentiated, is_quick: bool) -> tuple[float, float, float]:
    """The times of the forward and the backward pass, and the error."""
    work = ours.work
    output = torch.full_like(ours.output, torch.nan)
    gradients = {f"d_{name}": torch.full_like(work.values[name], torch.nan) for name in work.wrt}
    values = arguments(work, {work.output: output, f"d_{work.output}": ours.seed, **gradients})

    def forward() -> None:
        file.call("release", values)
        file.call("forward", values)

    def backward() -> None:
        file.call("backward", values)

    forward_ms = median_ms(forward)
    backward_ms = median_ms(backward) if is_quick else min(times_ms(backward, 2))
    file.call("wait", values)
    file.call("release", values)
    difference = error([output, *gradients.values()], [ours.output, *ours.gradients])
    return forward_ms, backward_ms, difference


def compare(name: str, work: Workload, seed: Tensor, files: Mapping[str, Future[Path]]) -> bool:
    """Prints a row, and returns whether every file gave the library's numbers."""
    ours = Differentiated(work, seed, {})
    forward_ms, backward_ms = median_ms(lambda: ours.record().close()), median_ms(ours.backward)
    ours.wait()
    cells, failures = [], []
    for label, recipe in RECIPES.items():
        try:
            file = PrintedFile(files[label].result())
            forward, backward, difference = measure(file, ours, recipe.has_block)
            cells.append(f"{backward / backward_ms:.2f} ({forward / forward_ms:.2f})")
            if not difference <= TOLERANCE:
                failures.append(f"{label}: differs from the library by {difference:.1e}")
        except Error as failure:
            cells.append("failed")
            failures.append(f"{label}: {failure}")
    print("|", " | ".join([name, f"{backward_ms:.3f}", *cells]), "|", flush=True)
    for text in failures:
        print(f"{name}, {text}", file=sys.stderr)
    return not failures


def main() -> int:
    prepared = {name: prepare(name, full=True) for name in sys.argv[1:] or WORKLOADS}
    print(torch.cuda.get_device_name())
    print("|", " | ".join(["kernel", "library, ms", *RECIPES]), "|")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(16) as pool:
        files = {
            name: {
                label: pool.submit(print_and_build, work, recipe, Path(folder, f"{name}{i}.cu"))
                for i, (label, recipe) in enumerate(RECIPES.items())
            }
            for name, (work, _, _) in prepared.items()
        }
        sound = [
            compare(name, work, seed, files[name]) for name, (work, _, seed) in prepared.items()
        ]
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
