"""Checks many random kernels, and keeps the source of each that fails."""

import argparse
import itertools
import math
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import kerngrad
from tests import ROOT

from .generate import generate
from .program import Program
from .shrink import shrink
from .worker import Verdict, Worker, verdicts


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add("--count", type=int, default=2000, help="how many kernels (default 2000)")
    add("--first", type=int, default=0, metavar="SEED", help="the first kernel's seed")
    add("--jobs", type=int, default=os.cpu_count(), help="how many worker processes")
    add("--device", default="cpu")
    add("--seconds", type=float, default=math.inf, help="start no kernel after this long")
    add("--timeout", type=float, default=120, help="the seconds after which a kernel has hung")
    add("--keep", type=Path, default=ROOT / "build" / "fuzz", metavar="DIR", help="for failures")
    add("--shrink", action="store_true", help="cut each failing kernel down, which takes long")
    return parser.parse_args()


def keep(verdict: Verdict, directory: Path, suffix: str = "") -> None:
    program = verdict.program or generate(verdict.seed)[0]
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"seed{verdict.seed}{suffix}.cu"
    remarks = "".join(f"// {line}\n" for line in str(verdict.failure).splitlines())
    path.write_text(program.source() + remarks)
    print(f"FAILED {path}: {verdict.failure}", flush=True)


def shrunk(verdict: Verdict, worker: Worker) -> Verdict:
    """The verdict on the smallest part of a kernel that fails in the same way."""
    failing = [verdict]

    def still_fails(candidate: Program) -> bool:
        (latest,) = verdicts([worker], [candidate])
        if latest.failure and verdict.failure and latest.failure.kind == verdict.failure.kind:
            failing.append(latest)
        return failing[-1] is latest

    if verdict.program:
        shrink(verdict.program, still_fails)
    return failing[-1]


def check_all(options: argparse.Namespace, workers: list[Worker]) -> list[Verdict]:
    end = time.monotonic() + options.seconds
    seeds = range(options.first, options.first + options.count)
    done = []
    for verdict in verdicts(workers, itertools.takewhile(lambda _: time.monotonic() < end, seeds)):
        done.append(verdict)
        if verdict.failure:
            keep(verdict, options.keep)
        if len(done) % 100 == 0:
            print(f"{len(done)} of {options.count} checked", flush=True)
    for verdict in done:
        if verdict.failure and options.shrink:
            keep(shrunk(verdict, workers[0]), options.keep, "_shrunk")
    return done


def report(done: list[Verdict], count: int) -> int:
    """Prints the summary, and gives the exit status."""
    features = Counter(feature for verdict in done for feature in verdict.features)
    print("kernels  with")
    for feature in sorted(features, key=str.lower):
        print(f"{features[feature]:7}  {feature}")
    failed = sorted(verdict.seed for verdict in done if verdict.failure)
    if failed:
        print("failing seeds:", *failed)
    if len(done) < count:
        print(f"{count - len(done)} not started, as the time ran out")
    print(f"{len(done) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed or not done else 0


def main() -> int:
    options = parse_arguments()
    try:
        with kerngrad.Device(options.device) as device:
            print(f"{device.name}: {device.description}", flush=True)
    except kerngrad.Error as error:
        print(error, file=sys.stderr)
        return 1
    with tempfile.TemporaryDirectory(prefix="kerngrad-fuzz-") as directory:
        workers = [
            Worker(options.device, Path(directory), options.timeout) for _ in range(options.jobs)
        ]
        try:
            return report(check_all(options, workers), options.count)
        finally:
            for worker in workers:
                worker.stop()


if __name__ == "__main__":
    sys.exit(main())
