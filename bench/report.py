"""What the benchmarks measure, and the Markdown tables that they print."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass
class Result:
    """The numbers of one workload; those that a failure prevented are absent."""

    machine: str = ""
    ms: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    workspace_bytes: int | None = None
    skipped: dict[str, str] = field(default_factory=dict)  # contender: why
    failures: list[str] = field(default_factory=list)
    is_cut_short: bool = False

    def add_error(self, what: str, error: float, tolerance: float) -> None:
        self.errors[what] = error
        if not error <= tolerance:
            self.failures.append(f"{what}: relative error {error:.1e} is over {tolerance:.0e}")

    def ratio(self, numerator: str, denominator: str) -> float | None:
        if numerator not in self.ms or denominator not in self.ms:
            return None
        return self.ms[numerator] / self.ms[denominator]

    def summary(self) -> str:
        return "; ".join([*(f"{key} {ms:.3f}" for key, ms in self.ms.items()), *self.failures])


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def cell(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def columns(result: Result, contenders: Sequence[str]) -> dict[str, str]:
    times = ["forward", "tuned", *contenders, "record", "backward", "kerngrad"]
    workspace = None if result.workspace_bytes is None else result.workspace_bytes / 2**20
    return {f"{key} ms": cell(result.ms.get(key), ".3f") for key in times} | {
        "kerngrad / tuned": cell(result.ratio("kerngrad", "tuned"), ".2f"),
        "workspace MiB": cell(workspace, ".1f"),
        "error against tuned": cell(result.errors.get("kerngrad against tuned"), ".0e"),
        "error against float64": cell(result.errors.get("kerngrad against float64"), ".0e"),
        "jvp / forward": cell(result.ratio("jvp", "forward"), ".2f"),
    }


def geometric_mean(results: Mapping[str, Result], numerator: str, denominator: str) -> str:
    """Of all the workloads or of none: leaving out a failure would flatter the rest."""
    ratios = [result.ratio(numerator, denominator) or math.nan for result in results.values()]
    if any(map(math.isnan, ratios)) or any(result.failures for result in results.values()):
        return "-"
    return f"{statistics.geometric_mean(ratios):.2f}"


def table(results: Mapping[str, Result], contenders: Sequence[str]) -> str:
    rows = {name: columns(result, contenders) for name, result in results.items()}
    header = list(columns(Result(), contenders))
    rows["geometric mean"] = dict.fromkeys(header, "") | {
        "kerngrad / tuned": geometric_mean(results, "kerngrad", "tuned"),
        "jvp / forward": geometric_mean(results, "jvp", "forward"),
    }
    body = markdown(["workload", *header], [[name, *row.values()] for name, row in rows.items()])
    notes = sorted({f"Measured on {r.machine}." for r in results.values() if r.machine})
    notes += [f"FAILED {name}: {text}" for name, r in results.items() for text in r.failures]
    return "\n\n".join([body, *notes])
