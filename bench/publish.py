"""Turns the JSON of baselines.py into the tables and the chart of docs/performance.md.

A table replaces what lies between `<!-- NAME -->` and `<!-- end -->`. A table for which nothing was
measured stays as it is, as does all other text.
"""

import argparse
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import report
from chart import Bar, bar_chart
from report import LAUNCH, ORIGINALS, TARGETS, UNSEEN, Result, Results, cell, mebibytes

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
Row = dict[str, str]  # by heading


def verdict(value: float, target: float) -> str:
    return "yes" if value <= target else "**no**"


def valid(value: float, result: Result) -> float:
    """The speed of a wrong gradient counts for nothing."""
    return math.nan if result.failures else value


def times(result: Result, *keys: str) -> Row:
    return {f"{key}, ms": cell(result.time(key), ".3f") for key in keys}


def judged(heading: str, value: float, target: float) -> Row:
    return {heading: cell(value), "target": f"{target:g}", "met": verdict(value, target)}


def speed_row(name: str, results: Results) -> Row:
    result = results[name]
    others = [key for key in report.PYTORCH_CONTENDERS if key in result.ms]
    ratio = valid(result.ratio("kerngrad", "tuned"), result)
    row = times(result, "forward", "tuned", "kerngrad")
    return row | judged("kerngrad / tuned", ratio, TARGETS[name]) | times(result, *others)


def cost_row(name: str, results: Results) -> Row:
    result = results[name]
    jvp = valid(result.ratio("jvp", "forward"), result)
    workspace, buffers = mebibytes(result.workspace_bytes), mebibytes(result.buffer_bytes)
    return {
        "jvp / forward": cell(jvp),
        f"at most {report.JVP_TARGET}": verdict(jvp, report.JVP_TARGET),
        "workspace, MiB": cell(workspace, ".1f"),
        "buffers, MiB": cell(buffers, ".1f"),
        "at most the buffers": verdict(workspace, buffers),
        "CUDA graph": {True: "yes", False: "**no**", None: "-"}[result.is_captured],
    }


def unseen_row(name: str, results: Results) -> Row:
    result = results[name]
    _, ms, factor = report.yardstick(name, results)
    return times(result, "forward", "backward floor", "kerngrad") | {
        "target, ms": cell(factor * ms, ".3f"),
        "met": verdict(valid(result.time("kerngrad"), result), factor * ms),
        "jvp / forward": cell(result.ratio("jvp", "forward")),
        "workspace, MiB": cell(mebibytes(result.workspace_bytes), ".1f"),
    }


def respelled_row(name: str, results: Results) -> Row:
    result, original = results[name], results[ORIGINALS[name]]
    forward, gradient = (result.time(key) / original.time(key) for key in ("forward", "kerngrad"))
    row = times(result, "forward", "kerngrad") | {"forward / original's": cell(forward)}
    return row | judged("kerngrad / original's", valid(gradient, result), report.RESPELLED_TARGET)


def error_row(name: str, results: Results) -> Row:
    errors = results[name].errors
    keys = "against float64", "against tuned", "against jvp"
    return {key: cell(errors.get(f"kerngrad {key}", math.nan), ".0e") for key in keys}


def launch_rows(result: Result) -> list[Row]:
    rows = []
    for name, ms in result.ms.items():
        row = {"call": f"`{name}`", "host time, µs": cell(1e3 * ms)}
        if name != "cuLaunchKernel":
            extra = 1e3 * (ms - result.time("cuLaunchKernel"))
            row |= judged("over the driver, µs", extra, report.LAUNCH_TARGET_US)
        rows.append(row)
    return rows


def table(rows: list[Row]) -> str:
    header = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [[row.get(heading, "") for heading in header] for row in rows]
    return report.markdown(header, cells) if rows else ""


def machines(results: Results) -> str:
    return " and ".join(sorted({result.machine for result in results.values() if result.machine}))


def sections(results: Results) -> dict[str, str]:
    def rows(names: Iterable[str], make: Callable[[str, Results], Row]) -> list[Row]:
        return [{"kernel": name} | make(name, results) for name in names if name in results]

    speed = rows(TARGETS, speed_row)
    if len(speed) == len(TARGETS):
        mean = report.mean_ratio(results, "kerngrad", "tuned")
        row = judged("kerngrad / tuned", mean, report.MEAN_TARGET)
        speed.append({"kernel": "**geometric mean**"} | row)
    notes = [f"Measured on {machines(results)}."] if machines(results) else []
    notes += [f"**{name} failed:** {text}" for name, r in results.items() for text in r.failures]
    return {
        "machine": "\n\n".join(notes),
        "ten": table(speed),
        "costs": table(rows(TARGETS, cost_row)),
        "unseen": table(rows(UNSEEN, unseen_row)),
        "respelled": table(rows(ORIGINALS, respelled_row)),
        "launch": table(launch_rows(results.get(LAUNCH, Result()))),
        "errors": table(rows([*TARGETS, *UNSEEN], error_row)),
    }


def chart(results: Results) -> str:
    bars = [
        Bar(name, valid(results[name].ratio("kerngrad", "tuned"), results[name]), target)
        for name, target in TARGETS.items()
    ]
    mean = Bar(
        "geometric mean", report.mean_ratio(results, "kerngrad", "tuned"), report.MEAN_TARGET
    )
    subtitle = f"{machines(results).partition(',')[0]}; lower is better"
    return bar_chart("Gradient time: kerngrad over the tuned kernel", subtitle, bars, mean)


def publish(results: Results, page: Path = PAGE) -> None:
    made = sections(results)

    def fill(match: re.Match[str]) -> str:
        content = made.get(match[1])
        return f"<!-- {match[1]} -->\n\n{content}\n\n<!-- end -->" if content else match[0]

    marked = re.compile(rf"<!-- ({'|'.join(made)}) -->.*?<!-- end -->", re.DOTALL)
    page.write_text(marked.sub(fill, page.read_text("utf-8")), "utf-8")
    if results.keys() >= TARGETS.keys():
        page.with_suffix(".svg").write_text(chart(results), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--page", type=Path, default=PAGE, help="the chart goes beside it")
    args = parser.parse_args()
    publish(report.load(args.json), args.page)


if __name__ == "__main__":
    main()
