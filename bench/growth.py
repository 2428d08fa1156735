"""Times reading and differentiating kernels that repeat a statement, and ten times as often."""

import argparse
import itertools
import os
import resource
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from report import markdown

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import kerngrad


class Shape(NamedTuple):
    """In `line` and `parameter`, # is the number of the repeat and @ that of the next."""

    line: str
    frame: str = "{}"
    parameter: str = ""


SHAPES = {
    "arithmetic": Shape("v = v * w + #.5f; w = w * 0.5f - v;"),
    "stores": Shape("y[t + 32 * @] = v * x[t + #];"),
    "branches": Shape("if (v > #.5f) v *= w; else w *= x[t + #];"),
    "else_if": Shape("if (t + n == #) v *= x[#]; else", "{} v = w;"),
    "switch": Shape("case #: v *= x[#]; break;", "switch (n) {{ {} }}"),
    "returns": Shape("if (v > #.5f) { y[t] = v; return; } v *= w;"),
    "loops": Shape("for (int j = 0; j < n; j++) v = v * w + #;"),
    "loop_body": Shape("v = v * x[t + j + #] + w;", "for (int j = 0; j < n; j++) {{ {} }}"),
    "shuffles": Shape("v = v * __shfl_xor_sync(~0u, v, # % 31 + 1) + w;"),
    "barriers": Shape(
        "s[t] = v; __syncthreads(); v *= s[(t + #) % 32]; __syncthreads();",
        "__shared__ float s[32]; {}",
    ),
    "shared_arrays": Shape(
        "__shared__ float s#[2]; if (t < 2) s#[t] = v; __syncthreads(); v *= *s#;"
    ),
    "local_arrays": Shape("{ float a[4] = {v, w, v * w, 1}; v = a[n & 3] * w; }"),
    "parameters": Shape("v = v * p#[t] + w;", parameter=", const float *p#"),
}


def repeated(line: str, count: int) -> str:
    return "\n".join(line.replace("#", str(i)).replace("@", str(i + 1)) for i in range(count))


def long_kernel(shape: Shape, count: int) -> str:
    parameters = "const float *x, float *y, int n" + repeated(shape.parameter, count)
    return f"""__global__ void repeats({parameters}) {{
        int t = threadIdx.x;
        float v = x[t], w = x[t + 1];
        {shape.frame.format(repeated(shape.line, count))}
        y[t] = v + w;
    }}"""


def processor_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(path: Path) -> list[float]:
    """The seconds of reading, of forward mode and of reverse mode."""
    clock = [processor_seconds()]
    with kerngrad.Kernel(path) as kernel:
        clock.append(processor_seconds())
        for is_forward in (True, False):
            kernel.diff(block=32, is_forward=is_forward)
            clock.append(processor_seconds())
    return [end - start for start, end in itertools.pairwise(clock)]


def compare(name: str, repeats: int, folder: Path) -> list[str]:
    times = []
    for count in (1, repeats, 10 * repeats):  # the first fills the cache with the prelude
        path = folder / f"{name}{count}.cu"
        path.write_text(long_kernel(SHAPES[name], count))
        times.append(measure(path))
    pairs = zip(times[1], times[2], strict=True)
    return [name, *(cell for a, b in pairs for cell in (f"{1e3 * b:.0f}", f"{b / a:.0f}"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--repeats", type=int, default=100, metavar="N", help="of the shorter")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERNGRAD_CACHE_DIR"] = folder
        rows = [compare(name, args.repeats, Path(folder)) for name in args.only]
    steps = ("reading", "forward", "reverse")
    print(markdown(["kernel", *(c for step in steps for c in (f"{step}, ms", "ratio"))], rows))


if __name__ == "__main__":
    main()
