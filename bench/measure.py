"""Checks and times one workload on the GPU: its forward kernel, kerngrad and the contenders."""

import argparse
import functools
import gc
import re
import signal
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import cupy
import numpy as np
import torch
from torch import Tensor

from differentiated import Differentiated
from launches import Launch, Values
from report import ORIGINALS, TARGETS, Result
from unseen_workloads import UNSEEN_WORKLOADS
from workloads import WORKLOADS, Cost, Workload

SMALL_TOLERANCE = 1e-4  # against float64
FULL_TOLERANCE = 1e-2  # between float32 contenders, which may round a floor or a threshold apart
TIMING_BUDGET_MS = 500  # slow work is repeated less often

Backward = Callable[[], Sequence[Tensor]]  # one backward pass: the gradients, in `wrt` order
Contender = Callable[[Workload, Tensor], Backward | None]  # from a workload and a seed


def bind(source: str, launch: Launch, values: Values) -> Callable[[], None]:
    """Compiles a kernel and binds its parameters to `values` by name."""
    kernel = cupy.RawModule(code=source, options=("--std=c++17",)).get_function(launch.kernel)
    parameters = re.findall(rf"\b{launch.kernel}\(([^)]*)\)\s*{{", source)[0]
    bound = [values[name] for name in re.findall(r"(\w+)\s*(?:,|$)", parameters)]

    def raw(value: Tensor | float) -> np.generic:
        if isinstance(value, Tensor):
            return np.uint64(value.data_ptr())
        return np.int32(value) if isinstance(value, int) else np.float32(value)

    return lambda: kernel(
        launch.grid, launch.block, tuple(map(raw, bound)), shared_mem=launch.shared
    )


def autograd(function: Callable[..., Tensor], work: Workload, seed: Tensor) -> Backward:
    """Runs the forward pass once, in the seed's precision; what it saves is not timed."""
    leaves = [work.values[name].detach().to(seed.dtype).requires_grad_() for name in work.wrt]
    output = function(*leaves)
    return lambda: torch.autograd.grad(output, leaves, seed, retain_graph=True)


def tuned(work: Workload, seed: Tensor) -> Backward:
    gradients = {f"d_{name}": torch.full_like(work.values[name], torch.nan) for name in work.wrt}
    values = work.values | gradients | {f"d_{work.output}": seed}
    launches = [bind(work.path("tuned").read_text(), launch, values) for launch in work.tuned]

    def backward() -> Sequence[Tensor]:
        for name in work.zeroed:
            values[name].zero_()
        for launch in launches:
            launch()
        return list(gradients.values())

    return backward


def native(work: Workload, seed: Tensor) -> Backward | None:
    return autograd(work.native, work, seed) if work.native else None


def eager(work: Workload, seed: Tensor) -> Backward:
    return autograd(work.plain, work, seed)


def compiled(work: Workload, seed: Tensor) -> Backward:
    import torch._functorch.config

    torch._functorch.config.donated_buffer = False  # lets the backward pass run repeatedly
    return autograd(torch.compile(work.plain, fullgraph=True, dynamic=False), work, seed)


CONTENDERS: dict[str, Contender] = {f.__name__: f for f in (tuned, native, eager, compiled)}


def times_ms(run: Callable[[], object], repeats: int) -> list[float]:
    events = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(repeats)]
    for start, end in events:
        torch.cuda._sleep(2_000_000)  # the host queues the work meanwhile, so its latency is hidden
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def median_ms(run: Callable[[], object]) -> float:
    estimate = min(times_ms(run, 3))  # also the warm-up
    repeats = max(5, min(30, int(TIMING_BUDGET_MS / estimate)))
    return statistics.median(times_ms(run, repeats))


def error(results: Sequence[Tensor], references: Sequence[Tensor]) -> float:
    """The largest relative error in norm; NaN if any result holds one."""
    pairs = zip(results, references, strict=True)
    return float(torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max())


def prepare(name: str, full: bool) -> tuple[Workload, Callable[[], None], Tensor]:
    """Makes a workload and runs its forward kernel; returns both, and a seed."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        work = (WORKLOADS | UNSEEN_WORKLOADS)[ORIGINALS.get(name, name)](full)
    if name in ORIGINALS:
        work = work.respelled()
    output = work.values[work.output].fill_(torch.nan)
    forward = bind(work.path().read_text(), work.forward, work.values)
    forward()
    return work, forward, torch.randn_like(output)


def check(name: str, options: Mapping[str, str], result: Result) -> None:
    """Compares the kernels and kerngrad with float64 PyTorch at the small size."""
    work, _, seed = prepare(name, full=False)
    output = work.plain(*(work.values[key].double() for key in work.wrt))
    gradients = eager(work, seed.double())()

    def compare(what: str, got: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
        result.add_error(f"{what} against float64", error(got, expected), SMALL_TOLERANCE)

    compare("forward", [work.values[work.output]], [output])
    if work.tuned:
        compare("tuned", tuned(work, seed)(), gradients)
    ours = Differentiated(work, seed, options)
    compare("kerngrad's output", [ours.output], [output])
    compare("kerngrad", ours.backward(), gradients)
    ours.wait()


@functools.cache
def ceilings() -> Cost:
    """The bytes (a large copy) and float32 operations (independent FMAs) the card does in 1 ms."""
    source = """extern "C" __global__ void chains(float *x) {
        float v[8], s = x[threadIdx.x];
        for (int k = 0; k < 8; k++) v[k] = s + k;
        #pragma unroll 64
        for (int i = 0; i < 4096; i++) for (int k = 0; k < 8; k++) v[k] = v[k] * 0.999f + s;
        for (int k = 0; k < 8; k++) s += v[k];
        x[256 + blockIdx.x * 256 + threadIdx.x] = s;
    }"""
    x, y = torch.randn(2, 2**28, device="cuda")
    chains = bind(source, Launch("chains", (8192,), (256,)), {"x": x})
    return Cost(
        bytes=round(2 * x.nbytes / median_ms(lambda: y.copy_(x))),
        flops=round(2 * 8 * 4096 * 8192 * 256 / median_ms(chains)),
    )


@contextmanager
def failures_noted(result: Result) -> Iterator[None]:
    try:
        yield
    except Exception as failure:
        result.failures.append(f"{type(failure).__name__}: {failure}")


def measure_contenders(work: Workload, seed: Tensor, keys: Sequence[str], result: Result) -> None:
    reference = tuned(work, seed)()
    result.skipped |= work.skip
    for key in keys:
        try:
            if key not in work.skip and (backward := CONTENDERS[key](work, seed)):
                difference = error(backward(), reference)
                result.add_error(f"{key} against tuned", difference, FULL_TOLERANCE)
                result.ms[key] = median_ms(backward)
        except torch.OutOfMemoryError:
            result.skipped[key] = "out of memory"
        backward = None
        torch.cuda.empty_cache()


def measure_reverse(ours: Differentiated, result: Result) -> None:
    """kerngrad pays for its backward pass, and for what recording adds to the forward kernel."""
    ms, work = result.ms, ours.work
    ms["backward"] = median_ms(ours.backward)
    ms["record"] = median_ms(lambda: ours.record().close())
    ours.wait()
    ms["kerngrad"] = ms["backward"] + max(0.0, ms["record"] - ms["forward"])
    result.workspace_bytes, result.buffer_bytes = ours.recorded.workspace_bytes, ours.buffer_bytes
    output_error = error([ours.output], [work.values[work.output]])
    result.add_error("kerngrad's output against forward", output_error, FULL_TOLERANCE)
    if work.tuned:
        difference = error(ours.gradients, tuned(work, ours.seed)())
        result.add_error("kerngrad against tuned", difference, FULL_TOLERANCE)


def measure_jvp(ours: Differentiated, result: Result) -> None:
    """Checks by <seed, jvp(t)> = <gradient, t>. For a normal seed both are about |jvp(t)|."""
    directions = [torch.randn_like(gradient) for gradient in ours.gradients]
    result.ms["jvp"] = median_ms(lambda: ours.jvp(directions))
    ours.wait()
    tangent = ours.output_tangent
    pushed = (ours.seed * tangent).sum(dtype=torch.float64)
    pairs = zip(ours.gradients, directions, strict=True)
    pulled = sum((gradient * t).sum(dtype=torch.float64) for gradient, t in pairs)
    difference = float(abs(pushed - pulled) / tangent.norm())
    result.add_error("kerngrad against jvp", difference, FULL_TOLERANCE)


@functools.cache
def capturing_stream() -> cupy.cuda.Stream:
    """CuPy's, because a capture that fails leaves PyTorch unable to go on."""
    return cupy.cuda.Stream(non_blocking=True)


def check_graph(ours: Differentiated, result: Result) -> None:
    """Captures a record and its backward pass after one warm-up, and replays them twice."""
    result.is_captured = False
    stream, expected = capturing_stream(), [gradient.clone() for gradient in ours.gradients]
    gc.collect()  # freeing an earlier workload's objects would break the capture
    torch.cuda.synchronize()
    ours.use_stream(stream.ptr)
    ours.record_and_backward()
    ours.wait()
    stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
    try:
        ours.record_and_backward()
    finally:
        graph = stream.end_capture()
    for _ in range(2):
        for written in ours.output, *ours.gradients:
            written.fill_(torch.nan)
        torch.cuda.synchronize()
        graph.launch(stream)
        ours.wait()
    difference = error(ours.gradients, expected)
    result.is_captured = result.add_error("graph against kerngrad", difference, SMALL_TOLERANCE)


def measure_kerngrad(
    work: Workload, seed: Tensor, options: Mapping[str, str], result: Result
) -> Differentiated:
    ours = Differentiated(work, seed, options)
    measure_reverse(ours, result)
    measure_jvp(ours, result)
    return ours


def measure(name: str, args: argparse.Namespace, result: Result) -> None:
    """Times one workload at full size."""
    per_ms, ms = ceilings(), result.ms
    work, forward, seed = prepare(name, full=True)
    for key, cost in ("forward floor", work.forward_cost), ("backward floor", work.backward_cost):
        ms[key] = max(cost.bytes / per_ms.bytes, cost.flops / per_ms.flops)
    ms["forward"] = median_ms(forward)
    if name in TARGETS:
        measure_contenders(work, seed, ["tuned", *args.contenders], result)
    ours = measure_kerngrad(work, seed, args.options, result)
    for label, options in args.variants.items():
        variant = result.variants[label] = Result(ms={"forward": ms["forward"]})
        with failures_noted(variant):
            measure_kerngrad(work, seed, args.options | options, variant)
    if name in TARGETS:
        check_graph(ours, result)


def is_context_sound() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def attempt(name: str, args: argparse.Namespace) -> Result:
    """Everything about one workload. What was measured before a failure is kept."""
    result = Result(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    signal.alarm(args.timeout)  # ends this process, even inside a kernel that never returns
    if name not in ORIGINALS and not args.quick:
        with failures_noted(result):
            check(name, args.options, result)
    with failures_noted(result):
        measure(name, args, result)
    result.is_cut_short = not is_context_sound()
    signal.alarm(0)
    return result
