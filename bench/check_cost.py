"""Times `kerngrad check` against `kerngrad run --device cpu`, as whole commands."""

import argparse
import os
import re
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from report import markdown

BENCH = Path(__file__).resolve().parent

# A kernel, its launch and scalars, and the lengths of its buffers.
LAUNCHES: list[tuple[str, str, dict[str, int]]] = [
    ("gelu", "--grid 4 --block 256 n=1024", {"x": 2**10, "y": 2**10}),
    ("gelu", "--grid 4096 --block 256 n=1048576", {"x": 2**20, "y": 2**20}),
    ("softmax", "--grid 512 --block 256 --shared 8192 cols=2048", {"x": 2**20, "y": 2**20}),
    (
        "layernorm",
        "--grid 1024 --block 256 cols=1024 eps=1e-5",
        {"x": 2**20, "weight": 1024, "bias": 1024, "y": 2**20},
    ),
    (
        "stencil",
        "--grid 2,32,128 --block 64,4 nx=128 ny=128 nz=128 dt=0.2",
        dict.fromkeys(["u", "u_prev", "vel", "u_next"], 2**21),
    ),
    ("matmul", "--grid 4,4 --block 32,32 m=128 n=128 k=128", dict.fromkeys("abc", 2**14)),
    ("matmul", "--grid 16,16 --block 32,32 m=512 n=512 k=512", dict.fromkeys("abc", 2**18)),
    ("nbody", "--grid 32 --block 256 n=8192 eps2=0.01", {"body": 2**15, "acc": 2**15}),
    (
        "recurrence",
        "--grid 8 --block 128 steps=1024 channels=1024",
        {"gate": 2**20, "b": 2**20, "h0": 1024, "h": 2**20},
    ),
]


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(
    command: list[str], folder: str, options: argparse.Namespace
) -> tuple[float, float, str]:
    """Milliseconds with a cold cache, the least with a warm one, and what was printed."""
    clock = processor_seconds if options.processor_time else time.perf_counter
    environment = os.environ | {"KERNGRAD_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    times = []
    for _ in range(1 + options.repeats):
        start = clock()
        output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
        times.append(1e3 * (clock() - start))
    return times[0], min(times[1:]), output


def compare(
    name: str, launch: str, lengths: dict[str, int], options: argparse.Namespace
) -> list[str]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for buffer, length in lengths.items():
            np.save(f"{folder}/{buffer}.npy", rng.uniform(-1, 1, length).astype(np.float32))
        words = [str(BENCH / "kernels" / f"{name}.cu"), "--device", "cpu", *launch.split()]
        words += [f"{buffer}={buffer}.npy" for buffer in lengths]
        program = str(options.kerngrad.resolve())
        cold_run, run, _ = measure([program, "run", *words, "--out", "out"], folder, options)
        cold_check, check, report = measure([program, "check", *words], folder, options)
    sample = re.search(r"(\d+) of its (\d+) blocks", report)
    blocks = " of ".join(sample.groups()) if sample else "all"
    times = [f"{run:.0f}", f"{check:.0f}", f"{check / run:.1f}", f"{cold_check / cold_run:.1f}"]
    return [name, f"{max(lengths.values()):,}", blocks, *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kerngrad", type=Path, default=BENCH.parent / "build" / "kerngrad")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    header = ["kernel", "largest buffer", "blocks", "run, ms", "check, ms", "ratio", "cold ratio"]
    print(markdown(header, [compare(*launch, options) for launch in LAUNCHES]))


if __name__ == "__main__":
    main()
