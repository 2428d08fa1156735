"""What the benchmarks measure, the targets, and how results are stored and printed."""

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unseen_small import UNSEEN_PROBLEMS

# kerngrad's time over the tuned kernel's. grid_sample's is that of PyTorch's own backward pass.
TARGETS = {
    "gelu": 1.1,
    "layernorm": 1.25,
    "softmax": 1.25,
    "grid_sample": 3.3,
    "nbody": 1.6,
    "stencil": 1.25,
    "lbm": 1.1,
    "recurrence": 1.25,
    "splat": 1.9,
    "matmul": 1.25,
}
MEAN_TARGET = 1.4
JVP_TARGET = 2.5  # over the forward kernel
RESPELLED_TARGET = 1.2  # over the original
UNSEEN_TARGETS = {"forward": 3.0, "backward floor": 1.5}  # the larger counts
LAUNCH_TARGET_US = 5.0  # over the driver

ORIGINALS = {f"{name}-respelled": name for name in TARGETS}
UNSEEN = list(UNSEEN_PROBLEMS)
LAUNCH = "launch"  # the result that holds the host's times
PYTORCH_CONTENDERS = ("native", "eager", "compiled")


@dataclass
class Result:
    """The numbers of one workload; those that a failure prevented are absent."""

    machine: str = ""
    ms: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    workspace_bytes: int | None = None
    buffer_bytes: int | None = None
    is_captured: bool | None = None  # in a CUDA graph that replays to the same gradient
    variants: dict[str, "Result"] = field(default_factory=dict)  # by their further options
    skipped: dict[str, str] = field(default_factory=dict)  # contender: why
    failures: list[str] = field(default_factory=list)
    is_cut_short: bool = False  # the process that measured it is of no more use

    def add_error(self, what: str, error: float, tolerance: float) -> bool:
        self.errors[what] = error
        if not error <= tolerance:
            self.failures.append(f"{what}: relative error {error:.1e} is over {tolerance:.0e}")
        return error <= tolerance

    def time(self, key: str) -> float:
        """NaN where it was not measured, so that what follows from it is NaN too."""
        return self.ms.get(key, math.nan)

    def ratio(self, numerator: str, denominator: str) -> float:
        return self.time(numerator) / self.time(denominator)

    def all_failures(self) -> list[str]:
        variants = self.variants.items()
        return self.failures + [f"with {key}: {text}" for key, v in variants for text in v.failures]


Results = Mapping[str, Result]


def save(results: Results, path: Path) -> None:
    path.write_text(json.dumps(results, default=vars, indent=1) + "\n")


def load(path: Path) -> Results:
    def result(fields: dict[str, Any]) -> Result:
        variants = {key: result(v) for key, v in fields.pop("variants", {}).items()}
        return Result(**fields, variants=variants)

    return {name: result(fields) for name, fields in json.loads(path.read_text()).items()}


def yardstick(name: str, results: Results) -> tuple[str, float, float]:
    """What a workload's gradient is held against: its name, its time, and the ratio allowed."""
    result = results[name]
    if name in TARGETS:
        return "tuned", result.time("tuned"), TARGETS[name]
    if name in ORIGINALS:
        original = results.get(ORIGINALS[name], Result())
        return "original", original.time("kerngrad"), RESPELLED_TARGET
    key = max(UNSEEN_TARGETS, key=lambda key: UNSEEN_TARGETS[key] * result.time(key))
    return key, result.time(key), UNSEEN_TARGETS[key]


def mean_ratio(results: Results, numerator: str, denominator: str) -> float:
    """The geometric mean of all ten or of none: leaving out a failure would flatter the rest."""
    ten = [results.get(name, Result()) for name in TARGETS]
    ratios = [math.nan if r.failures else r.ratio(numerator, denominator) for r in ten]
    return math.nan if any(map(math.isnan, ratios)) else statistics.geometric_mean(ratios)


def mebibytes(size: int | None) -> float:
    return math.nan if size is None else size / 2**20


def cell(value: float, style: str = ".2f") -> str:
    return "-" if math.isnan(value) else format(value, style)


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def workload_summary(name: str, results: Results) -> str:
    result = results[name]
    against, ms, target = yardstick(name, results)
    ratio = result.time("kerngrad") / ms
    keys = ["forward", "tuned", *PYTORCH_CONTENDERS, "record", "backward"]
    sizes = (cell(mebibytes(size), ".0f") for size in (result.workspace_bytes, result.buffer_bytes))
    parts = [
        f"{cell(ratio)}x {against} ({'ok' if ratio <= target else 'MISSES'} {target})",
        " ".join(f"{key} {result.ms[key]:.3f}" for key in keys if key in result.ms),
        f"jvp {cell(result.ratio('jvp', 'forward'))}x",
        f"{'/'.join(sizes)} MiB",
    ]
    if result.is_captured is not None:
        parts.append("graph ok" if result.is_captured else "NO GRAPH")
    for key, variant in result.variants.items():
        jvp = variant.ratio("jvp", "forward")
        parts.append(f"[{key}] {cell(variant.time('kerngrad') / ms)}x jvp {cell(jvp)}x")
    return "; ".join(parts)


def summary(name: str, results: Results) -> str:
    """One line, and one more for each failure."""
    result = results[name]
    if name == LAUNCH:
        text = "; ".join(f"{key} {1e3 * ms:.2f} us" for key, ms in result.ms.items())
    else:
        text = workload_summary(name, results)
    return "\n  FAILED ".join([f"{name:<21} {text}", *result.all_failures()])
