"""Times `kerngrad grad` from source to gradient files, with a cold cache and with a warm one."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from report import markdown
from small import PROBLEMS, Problem, normal

BUILT_COMMAND = Path(__file__).resolve().parents[1] / "build" / "kerngrad"
REPORTED = re.compile(r"time: device ([\d.]+) ms, kernel ([\d.]+) ms, rest ([\d.]+) ms")


class Times(NamedTuple):
    """In milliseconds. What `total` has beyond the other three is the process's start and exit."""

    total: float
    driver: float  # opening the device
    load: float  # reading the source
    rest: float  # differentiating, compiling, running and writing


def write_inputs(problem: Problem, folder: Path) -> list[str]:
    """Saves the arrays in `folder`, and gives the command's arguments."""

    def argument(name: str, value: object, file: str) -> str:
        if isinstance(value, np.ndarray):
            np.save(folder / file, value)
            return f"{name}={file}"
        return f"{name}={value}"

    seed = normal(np.random.default_rng(1), *problem.arguments[problem.output].shape)
    return [
        *("grad", str(problem.path), "--wrt", ",".join(problem.wrt), "--out", "out"),
        *("--grid", ",".join(map(str, problem.grid)), "--block", ",".join(map(str, problem.block))),
        *("--shared", str(problem.shared_bytes)),
        *("--seed", argument(problem.output, seed, "seed.npy")),
        *(argument(name, value, f"{name}.npy") for name, value in problem.arguments.items()),
    ]


def run(command: list[str], folder: Path) -> Times:
    # NVIDIA's compilers keep a cache of their own, which must start cold too.
    caches = {name: str(folder / name) for name in ("KERNGRAD_CACHE_DIR", "CUDA_CACHE_PATH")}
    start = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | caches, capture_output=True, text=True
    )
    total = 1e3 * (time.perf_counter() - start)
    reported = REPORTED.search(done.stderr)
    if done.returncode != 0 or not reported:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr.strip()}")
    return Times(total, *map(float, reported.groups()))


def measure(problem: Problem, args: argparse.Namespace) -> tuple[Times, Times]:
    """One cold run, and the warm run of median length."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [str(args.kerngrad.absolute()), *write_inputs(problem, folder), "--time"]
        command += ["--device", args.device] if args.device else []
        cold = run(command, folder)
        warm = sorted(run(command, folder) for _ in range(args.repeats))
    return cold, warm[len(warm) // 2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--device", help="default: the best one present")
    parser.add_argument("--kerngrad", type=Path, default=BUILT_COMMAND, metavar="PATH")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="of the warm run")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")

    rows = []
    for name in args.only:
        try:
            cold, warm = measure(PROBLEMS[name](np.random.default_rng(0)), args)
            rows.append([name, *(f"{ms:.0f}" for ms in cold), *(f"{ms:.1f}" for ms in warm)])
        except RuntimeError as failure:
            print(f"FAILED {name}: {failure}", file=sys.stderr)
    header = [f"{cache} {part}" for cache in ("cold", "warm") for part in Times._fields]
    print(markdown(["ms", *header], rows))
    return int(len(rows) < len(args.only))


if __name__ == "__main__":
    sys.exit(main())
