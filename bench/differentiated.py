"""A workload's forward kernel under kerngrad, on PyTorch's own memory and current stream."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from workloads import Workload

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import kerngrad


class Differentiated:
    """Writes an output of its own, so that what the other contenders read stays as it is."""

    def __init__(self, work: Workload, seed: Tensor, options: Mapping[str, str]) -> None:
        self.work = work
        self.seed = seed
        self.output = torch.full_like(seed, torch.nan)
        self.output_tangent = torch.full_like(seed, torch.nan)
        self.gradients = [torch.full_like(work.values[name], torch.nan) for name in work.wrt]
        self.stream = torch.cuda.current_stream().cuda_stream
        self.device = kerngrad.Device(str(seed.device))
        self.kernel = kerngrad.Kernel(work.path())
        self.launch = self._describe_launch(options)
        self.recorded = self.record()

    @property
    def buffer_bytes(self) -> int:
        return sum(self.work.values[p.name].nbytes for p in self.kernel.parameters if p.is_buffer)

    def use_stream(self, stream: int) -> None:
        self.stream = stream
        self.launch.set_stream(stream)

    def record(self) -> kerngrad.Record:
        return self.launch.record([self.work.output], self.work.wrt)

    def backward(self, record: kerngrad.Record | None = None) -> Sequence[Tensor]:
        pointers = [gradient.data_ptr() for gradient in self.gradients]
        (record or self.recorded).backward([self.seed.data_ptr()], pointers, self.stream)
        return self.gradients

    def record_and_backward(self) -> None:
        with self.record() as record:
            self.backward(record)

    def jvp(self, directions: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.work.wrt, directions, strict=True)
        inputs = [kerngrad.Tangent(name, initial=d.data_ptr()) for name, d in pairs]
        output = kerngrad.Tangent(self.work.output, final=self.output_tangent.data_ptr())
        self.launch.jvp([*inputs, output])
        return self.output_tangent

    def wait(self) -> None:
        """Raises any fault of the work queued so far."""
        self.device.wait(self.stream)

    def _describe_launch(self, options: Mapping[str, str]) -> kerngrad.Launch:
        forward, kernel = self.work.forward, self.kernel
        launch = kerngrad.Launch(kernel, self.device)
        launch.set_shape(forward.grid, forward.block, forward.shared)
        launch.set_stream(self.stream)
        for name, setting in options.items():
            launch.set_option(name, setting)
        values = self.work.values | {self.work.output: self.output}
        for parameter in kernel.parameters:
            value = values[parameter.name]
            if parameter.is_buffer:
                dtype = str(value.dtype).removeprefix("torch.")
                launch.set_buffer(parameter.name, value.data_ptr(), dtype, value.numel())
            else:
                launch.set_scalar(parameter.name, value)
        return launch
