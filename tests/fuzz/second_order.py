"""Checks second derivatives, and several tangents at once, on the conformance or random kernels."""

import argparse
import dataclasses
import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kerngrad import Device, Error, Status
from kerngrad._library import call
from tests import ROOT
from tests.support.directions import Directed

from .check import Checker
from .generate import generate

CASES = ROOT / "tests" / "conformance" / "cases"
DIRECTIONS = 3


@dataclasses.dataclass
class Subject:
    case: Directed
    seeded: list[str]
    wrt: list[str]

    def check(self) -> float:
        """Gives the share of the products' elements that were compared with differences."""
        self.case.check_directions(self.wrt, DIRECTIONS)
        try:
            call("kg_kernel_check_repeatable", self.case.kernel.handle)
        except Error:
            self.case.takes_one_direction = True
        return self.case.check_second(self.seeded, self.wrt)


def _launch_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    for name in "--grid", "--block", "--kernel", "--wrt", "--profile":
        parser.add_argument(name)
    for name in "--seed", "-D", "-I":
        parser.add_argument(name, action="append", default=[])
    parser.add_argument("--shared", type=int, default=0)
    return parser


def conformance_subject(device: Device, name: str) -> Subject:
    """The launch of a case's `grad` step."""
    folder = CASES / name
    with np.load(folder / "data.npz") as archive:
        data = dict(archive)
    steps = json.loads(data["plan"].tobytes())["steps"]
    _, file, *words = next(step["argv"] for step in steps if step["argv"][0] == "grad")
    options, bindings = _launch_parser().parse_known_args(words)
    arguments = {
        key: data[f"in/{text.removesuffix('.npy')}"] if ".npy" in text else json.loads(text)
        for key, text in (binding.split("=") for binding in bindings)
    }
    grid, block = (
        [int(size) for size in sizes.split(",")] for sizes in (options.grid, options.block)
    )
    flags = [f"-D{macro}" for macro in options.D] + [f"-I{folder / path}" for path in options.I]
    case = Directed(
        device, folder / file, grid, block, arguments, options.shared, options.kernel, flags
    )
    case.launch_options["profile"] = options.profile or "none"
    return Subject(case, [seed.split("=")[0] for seed in options.seed], options.wrt.split(","))


def random_subject(device: Device, seed: int, directory: Path) -> Subject | None:
    """The seed's kernel in double, at inputs where its first derivative is firm."""
    program = dataclasses.replace(generate(seed)[0], dtype="float64")
    trial = Checker(device, directory).find_trial(program)
    if not trial:
        return None
    path = directory / f"seed{seed}.cu"
    path.write_text(program.source())
    values = {name: a if a.ndim else a.item() for name, a in trial.arguments.items()}
    arguments = {parameter.name: values[parameter.memory] for parameter in program.parameters}
    case = Directed(device, path, program.grid, program.block, arguments, program.shared_bytes)
    return Subject(case, list(trial.seeds), list(trial.directions))


def _subjects(device: Device, names: list[str], directory: Path) -> Iterator[tuple[str, Subject]]:
    for name in names:
        first, _, last = name.partition("-")
        if not first.isdigit():
            for path in sorted(CASES.glob(name if "/" in name else f"{name}/*")):
                label = str(path.relative_to(CASES))
                yield label, conformance_subject(device, label)
            continue
        for seed in range(int(first), int(last or first) + 1):
            if subject := random_subject(device, seed, directory):
                yield f"seed {seed}", subject


def _judge(subject: Subject) -> tuple[str, str]:
    if re.search("half|bfloat16", subject.case.path.parent.name):
        return "skipped", "16-bit floats are too coarse for differences"
    try:
        return "passed", f"{subject.check():.0%} compared with differences"
    except Error as error:
        return "refused" if error.status == Status.UNSUPPORTED else "FAILED", error.message
    except AssertionError as error:
        return "FAILED", " ".join(str(error).split())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.second_order", description=__doc__)
    parser.add_argument("names", nargs="+", help="conformance groups or cases, or seeds: 0-99")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    with Device(options.device) as device, tempfile.TemporaryDirectory() as directory:
        for label, subject in _subjects(device, options.names, Path(directory)):
            verdict, detail = _judge(subject)
            counts[verdict] += 1
            print(f"{verdict} {label}: {detail.splitlines()[0]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return 1 if counts["FAILED"] or not counts else 0


if __name__ == "__main__":
    sys.exit(main())
