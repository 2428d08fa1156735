"""What going through PyTorch costs, on a GPU: python bench/operators.py

Host time is that of a forward and a backward call on a small input, beside a hand-made
autograd.Function whose two kernels are launched by compiled host functions. Device time is that of
the ten workloads as operators, beside the C API on buffers that are allocated beforehand.
"""

import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from differentiated import Differentiated
from measure import error, median_ms, prepare
from workloads import WORKLOADS

# isort: split
import kerngrad  # `differentiated` has put it on the path

SIZE, CALLS, ROUNDS = 1024, 300, 21
KERNELS = Path(__file__).parent / "kernels"
BY_HAND = """
#include "gelu.cu"

__global__ void gelu_backward(const float *x, const float *d_y, float *d_x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) d_x[i] = d_y[i] * (normcdff(x[i]) + x[i] * 0.39894228f * expf(-0.5f * x[i] * x[i]));
}

extern "C" void forward(float *x, float *y, long n, cudaStream_t stream) {
    gelu<<<(n + 255) / 256, 256, 0, stream>>>(x, y, n);
}

extern "C" void backward(float *x, float *d_y, float *d_x, long n, cudaStream_t stream) {
    gelu_backward<<<(n + 255) / 256, 256, 0, stream>>>(x, d_y, d_x, n);
}
"""


def build_by_hand() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "by_hand.cu"), Path(folder, "by_hand.so")
        source.write_text(BY_HAND)
        flags = ["-arch=native", "-shared", "-Xcompiler=-fPIC", f"-I{KERNELS}"]
        subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
        built = ctypes.CDLL(str(library))
    built.forward.argtypes = [ctypes.c_void_p] * 4
    built.backward.argtypes = [ctypes.c_void_p] * 5
    return built


def hand_made_function() -> Callable[[Tensor], Tensor]:
    kernels = build_by_hand()

    class Gelu(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            x = x.contiguous()
            y = torch.empty_like(x)
            stream = torch.cuda.current_stream().cuda_stream
            kernels.forward(x.data_ptr(), y.data_ptr(), x.numel(), stream)
            ctx.save_for_backward(x)
            return y

        @staticmethod
        def backward(ctx: Any, d_y: Tensor) -> Tensor:
            (x,) = ctx.saved_tensors
            d_y, d_x = d_y.contiguous(), torch.empty_like(x)
            stream = torch.cuda.current_stream().cuda_stream
            kernels.backward(x.data_ptr(), d_y.data_ptr(), d_x.data_ptr(), x.numel(), stream)
            return d_x

    function: Callable[[Tensor], Tensor] = Gelu.apply
    return function


def host_time() -> None:
    x, seed = torch.randn(SIZE, device="cuda", requires_grad=True), torch.randn(SIZE, device="cuda")
    ours = kerngrad.load(
        KERNELS / "gelu.cu", "x[n] -> y[n]", threads=lambda n: n, block=256, zeroed=False
    )
    functions: list[Callable[[Tensor], Tensor]] = [hand_made_function(), ours]
    torch.testing.assert_close(*(torch.autograd.grad(f(x), x, seed) for f in functions))

    def microseconds(function: Callable[[Tensor], Tensor]) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            torch.autograd.grad(function(x), x, seed)
        return (time.perf_counter() - start) / CALLS * 1e6

    rounds = [[microseconds(function) for function in functions] for _ in range(ROUNDS)]
    by_hand, operator = map(statistics.median, zip(*rounds, strict=True))
    print(f"host: {operator:.1f} µs, by hand {by_hand:.1f} µs, ratio {operator / by_hand:.2f}")


def device_time(name: str) -> None:
    work, _, seed = prepare(name, full=True)
    direct = Differentiated(work, seed, {})
    names = [p.name for p in direct.kernel.parameters if p.name != work.output]
    operator = kerngrad.load(
        work.path(),
        f"{', '.join(names)} -> {work.output}",
        grid=work.forward.grid,
        block=work.forward.block,
        shared_bytes=work.forward.shared,
        values={work.output: tuple(seed.shape)},
        zeroed=False,
    )
    leaves = {name: work.values[name].detach().requires_grad_() for name in work.wrt}
    arguments = [(work.values | leaves)[name] for name in names]

    def through_pytorch() -> Any:
        return torch.autograd.grad(operator(*arguments), [*leaves.values()], seed)

    difference = error(through_pytorch(), direct.backward())
    ours, theirs = median_ms(through_pytorch), median_ms(direct.record_and_backward)
    times = f"{ours:.3f} ms, C API {theirs:.3f} ms, ratio {ours / theirs:.3f}"
    print(f"{name}: {times}; the gradients differ by {difference:.0e}")


if __name__ == "__main__":
    host_time()
    for workload in WORKLOADS:
        device_time(workload)
