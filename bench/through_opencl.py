"""The ten gradients on the opencl device, against the cuda device of the same GPU.

Each time is the wall time of a queue of backward passes, divided by their number; the best of
three. The two devices' gradients must agree.
"""

import argparse
import contextlib
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from workloads import WORKLOADS, Workload

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import kerngrad

PASSES = 20
TOLERANCE = 1e-4  # of the relative L2 difference

Array = NDArray[np.generic]


def upload(device: kerngrad.Device, held: contextlib.ExitStack, array: Array) -> int:
    memory = device.allocate(array.nbytes)
    held.callback(device.free, memory)
    device.write(memory, array.ctypes.data, array.nbytes)
    return memory


def on_host(tensor: torch.Tensor) -> Array:
    return np.asarray(tensor.cpu().contiguous())


def describe(
    work: Workload, device: kerngrad.Device, held: contextlib.ExitStack
) -> kerngrad.Launch:
    kernel = kerngrad.Kernel(work.path())
    launch = kerngrad.Launch(kernel, device)
    launch.set_shape(work.forward.grid, work.forward.block, work.forward.shared)
    for parameter in kernel.parameters:
        value = work.values[parameter.name]
        if parameter.is_buffer:
            array = on_host(value)
            memory = upload(device, held, array)
            launch.set_buffer(parameter.name, memory, array.dtype.name, array.size)
        else:
            launch.set_scalar(parameter.name, value)
    return launch


def measure(work: Workload, seed: Array, name: str) -> tuple[float, list[Array]]:
    """The seconds of one backward pass, and its gradients."""
    with kerngrad.Device(name) as device, contextlib.ExitStack() as held:
        record = held.enter_context(describe(work, device, held).record([work.output], work.wrt))
        gradients = [np.empty_like(on_host(work.values[each])) for each in work.wrt]
        seeds = [upload(device, held, seed)]
        outputs = [upload(device, held, gradient) for gradient in gradients]
        times = []
        for passes in (2, PASSES, PASSES, PASSES):
            start = time.perf_counter()
            for _ in range(passes):
                record.backward(seeds, outputs)
            device.wait()
            times.append((time.perf_counter() - start) / passes)
        for gradient, memory in zip(gradients, outputs, strict=True):
            device.read(gradient.ctypes.data, memory, gradient.nbytes)
        return min(times[1:]), gradients


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), metavar="NAME")
    torch.set_default_device("cuda")
    ratios, agree = [], True
    print(f"{'':12} {'cuda ms':>9} {'opencl ms':>10} {'ratio':>6} {'difference':>11}")
    for name in parser.parse_args().names:
        work = WORKLOADS[name](True)
        seed = on_host(torch.randn_like(work.values[work.output]))
        cuda, expected = measure(work, seed, "cuda")
        opencl, got = measure(work, seed, "opencl:gpu")
        pairs = zip(map(torch.from_numpy, got), map(torch.from_numpy, expected), strict=True)
        difference = float(torch.stack([(x - y).norm() / y.norm() for x, y in pairs]).max())
        agree &= difference <= TOLERANCE
        ratios.append(opencl / cuda)
        row = f"{1e3 * cuda:9.3f} {1e3 * opencl:10.3f} {ratios[-1]:6.2f} {difference:11.1e}"
        print(f"{name:12} {row}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
