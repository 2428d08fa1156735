"""Times the ten kernels and their gradients on the cpu device, at reduced sizes, against PoCL."""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from numpy.random import Generator

import small
from launches import cdiv
from report import markdown
from small import Floats, Problem

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "python"))

import kerngrad  # noqa: E402


def splat(random: Generator) -> Problem:
    """Each tile lists the Gaussians that come within three deviations of it."""
    side, n = 256, 10240
    mean, deviation = small.uniform(random, 0, side, n, 2), small.uniform(random, 2, 6, n, 2)
    centres = [(x + 8, y + 8) for y in range(0, side, 16) for x in range(0, side, 16)]
    lists = [np.flatnonzero((abs(mean - c) < 3 * deviation + 8).all(1)) for c in centres]
    columns = [deviation[:, 0] ** -2, small.zeros(n), deviation[:, 1] ** -2]
    arguments = {
        "mean": mean,
        "conic": np.stack([*columns, small.uniform(random, 0.05, 0.5, n)], 1),
        "color": small.uniform(random, 0, 1, n, 3),
        "tile_start": np.cumsum([0, *map(len, lists)], dtype=np.int32),
        "tile_list": np.concatenate(lists).astype(np.int32),
        "image": small.zeros(side, side, 4),
        "width": side,
        "height": side,
    }
    grid = (cdiv(side, 16),) * 2
    return Problem("splat", grid, (16, 16), arguments, ("mean", "conic", "color"), "image")


REDUCED: dict[str, Callable[[Generator], Problem]] = {
    "gelu": partial(small.gelu, n=2**22),
    "layernorm": partial(small.layernorm, rows=4096, cols=1024),
    "softmax": partial(small.softmax, rows=2048, cols=2048),
    "grid_sample": partial(small.grid_sample, sizes=(4, 16, 128, 128, 128, 128)),
    "nbody": partial(small.nbody, n=4096),
    "stencil": partial(small.stencil, shape=(64, 256, 256)),
    "lbm": partial(small.lbm, ny=512, nx=1024),
    "recurrence": partial(small.recurrence, steps=256, channels=8192),
    "splat": splat,
    "matmul": partial(small.matmul, m=512, n=512, k=512),
}


def least_milliseconds(work: Callable[[], object], options: argparse.Namespace) -> float:
    clock = time.process_time if options.cpu_time else time.perf_counter
    work()
    times = []
    for _ in range(options.runs):
        start = clock()
        work()
        times.append(clock() - start)
    return 1e3 * min(times)


def describe(problem: Problem, device: kerngrad.Device, settings: list[str]) -> kerngrad.Launch:
    launch = kerngrad.Launch(kerngrad.Kernel(problem.path), device)
    launch.set_shape(problem.grid, problem.block, problem.shared_bytes)
    for setting in settings:
        launch.set_option(*setting.split("=", 1))
    for name, value in problem.arguments.items():
        if isinstance(value, np.ndarray):
            launch.set_buffer(name, value.ctypes.data, value.dtype.name, value.size)
        else:
            launch.set_scalar(name, value)
    return launch


def gradient_work(problem: Problem, launch: kerngrad.Launch) -> Callable[[], None]:
    seed = small.normal(np.random.default_rng(1), *problem.arguments[problem.output].shape)
    gradients = [np.ones_like(problem.arguments[name]) for name in problem.wrt]
    record = launch.record([problem.output], problem.wrt)
    return lambda: record.backward([seed.ctypes.data], [g.ctypes.data for g in gradients])


def opencl_source(problem: Problem) -> str:
    own = HERE / "opencl" / f"{problem.kernel}.cl"
    if own.exists():
        return own.read_text()
    source = re.sub(r"((?:const )?(?:float|int)\d? \*)", r"__global \1", problem.path.read_text())
    kernel = r'extern "C" __global__([^{]*\{)'
    return '#include "cuda.h"\n' + re.sub(kernel, r"__kernel\1 __local int vote;", source)


def time_pocl(problem: Problem, options: argparse.Namespace) -> tuple[float, Floats]:
    import pyopencl as cl

    platform = next(p for p in cl.get_platforms() if "Portable" in p.name)
    context = cl.Context(platform.get_devices())
    queue = cl.CommandQueue(context)
    program = cl.Program(context, opencl_source(problem)).build(["-I", str(HERE / "opencl")])

    def pass_on(value: Any) -> object:
        if isinstance(value, np.ndarray):
            return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=value)
        return np.int32(value) if isinstance(value, int) else np.float32(value)

    problem.arguments[problem.output].fill(0)
    arguments = {name: pass_on(value) for name, value in problem.arguments.items()}
    dynamic = [cl.LocalMemory(problem.shared_bytes)] if problem.shared_bytes else []
    block = problem.block + (1,) * (len(problem.grid) - len(problem.block))
    threads = tuple(count * size for count, size in zip(problem.grid, block, strict=True))
    run = partial(cl.Kernel(program, problem.kernel), queue, threads, block)
    spent = least_milliseconds(lambda: run(*arguments.values(), *dynamic).wait(), options)
    output = np.empty_like(problem.arguments[problem.output])
    cl.enqueue_copy(queue, output, arguments[problem.output])
    return spent, output


def measure(problem: Problem, device: kerngrad.Device, options: argparse.Namespace) -> list[float]:
    pocl, expected = time_pocl(problem, options)
    launch = describe(problem, device, options.option)
    forward = least_milliseconds(launch.run, options)
    error = np.linalg.norm(problem.arguments[problem.output] - expected) / np.linalg.norm(expected)
    if not error < 1e-4:
        raise RuntimeError(f"{problem.kernel} differs from PoCL's by {error:.2g}")
    backward = least_milliseconds(gradient_work(problem, launch), options)
    return [pocl, forward, backward, pocl / forward, backward / forward]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=REDUCED, default=list(REDUCED))
    parser.add_argument("--threads", help="for both contenders; all cores by default")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE")
    options = parser.parse_args()
    if options.threads:
        os.environ["KERNGRAD_THREADS"] = os.environ["POCL_MAX_PTHREAD_COUNT"] = options.threads

    with kerngrad.Device("cpu") as device:
        print(device.description, end="\n\n")
        problems = {name: REDUCED[name](np.random.default_rng(0)) for name in options.only}
        rows = {name: measure(problem, device, options) for name, problem in problems.items()}
    rows["geometric mean"] = [geometric_mean(column) for column in zip(*rows.values(), strict=True)]
    heads = ["PoCL, ms", "run, ms", "backward, ms", "PoCL / run", "backward / run"]
    cells = [[name, *(f"{number:.2f}" for number in row)] for name, row in rows.items()]
    print(markdown(["kernel", *heads], cells))


if __name__ == "__main__":
    main()
