"""Runs a kernel as a pure function: each buffer that it writes is new, or a copy of the argument.

Launches are kept between calls and told only what has changed, which spares the host's time.
"""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from dataclasses import dataclass
from typing import Any

from ._calls import Arrays, Call, Numbers, Positions, Pullback, fresh
from ._library import CAllocator, CCheck, CTangent, Error, library, text
from ._objects import (
    DTYPES,
    Device,
    Example,
    Kernel,
    Launch,
    Option,
    Shape,
    c_pointers,
    c_strings,
    take_string,
)
from ._spaces import CALLBACKS, FLOATS, Array, Space, Spec


@dataclass(frozen=True)
class Buffer:
    name: str
    spec: Spec
    source: int | None  # its position among the arrays; None for one that the call makes
    is_new: bool  # it is written or returned
    is_zeroed: bool
    is_bytes: bool  # structs with fields of several types, whatever the array's type

    @property
    def binding(self) -> tuple[bytes, int, int]:
        """The name, type and count that the library takes."""
        spec = self.spec
        dtype, count = ("unknown", spec.nbytes) if self.is_bytes else (spec.dtype, spec.size)
        return self.name.encode(), DTYPES.index(dtype), count


@dataclass(frozen=True)
class Setup:
    """All about a launch that stays the same from one call to the next."""

    kernel: Kernel
    grid: Shape
    block: Shape
    shared_bytes: int
    options: Mapping[str, Option]
    constants: Mapping[str, float | None]  # scalars, and null pointers
    buffers: Sequence[Buffer]
    results: Sequence[int]  # among the buffers
    arrays: Mapping[str, Spec]  # the arguments that are arrays, in order; 0-d for a scalar
    numbers: Sequence[str | None]  # the parameter of each number, if it has one
    is_repeatable: bool  # by the user's word


class _Launcher:
    """A launch of the library, and what it was last given."""

    def __init__(self, setup: Setup, device: Device) -> None:
        self.launch = launch = Launch(setup.kernel, device)
        self.handle = launch.handle
        self.addresses: list[int | None] = [None] * len(setup.buffers)
        self.numbers: list[float | None] = [None] * len(setup.numbers)
        self.stream = 0
        self.allocator = CAllocator(*CALLBACKS)
        self.device = device.handle
        self.is_queued = device.kind != "cpu"
        for name, value in setup.options.items():
            launch.set_option(name, value)
        launch.set_shape(setup.grid, setup.block, setup.shared_bytes)
        for name, number in setup.constants.items():
            if number is None:
                launch.set_buffer(name, 0, "unknown", 0)
            else:
                launch.set_scalar(name, number)


class KernelPullback(Pullback):
    __slots__ = ("_call", "_wrt", "handle")

    def __init__(self, call: "KernelCall", space: Space, handle: c_void_p, wrt: Positions) -> None:
        self.space = space
        self.handle = handle
        self._call = call
        self._wrt = wrt

    def __del__(self) -> None:
        self._call.api.kg_record_destroy(self.handle)

    def pull(self, seeds: Arrays, into: Arrays | None = None) -> list[Array]:
        space = self.space
        seeds = [*map(space.dense, seeds)]
        gradients = fresh(space, [self._call.inputs[i] for i in self._wrt], into)
        pointers = _addresses(space, seeds), _addresses(space, gradients)
        space.call("kg_record_backward", self.handle, *pointers, space.stream)
        return gradients


class KernelCall(Call):
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.api = library()
        self.inputs = tuple(setup.arrays.values())
        self.outputs = tuple(setup.buffers[i].spec for i in setup.results)
        self.names = tuple(setup.arrays)
        self._seeded = [b.name for i in setup.results if (b := setup.buffers[i]).spec.is_float]
        self._bindings = [buffer.binding for buffer in setup.buffers]
        sources = {buffer.source for buffer in setup.buffers}
        self.scalars = [i for i in range(len(self.inputs)) if i not in sources]
        self._idle: dict[Device, list[_Launcher]] = {}
        self._lists: dict[Positions, tuple[object, ...]] = {}

    def run(
        self, space: Space, arrays: Arrays, numbers: Numbers, into: Arrays | None = None
    ) -> list[Array]:
        buffers = self._prepare(space, arrays, into)
        self.launch(space, buffers, arrays, numbers, "kg_launch_run")
        return [buffers[i] for i in self.setup.results]

    def record(
        self,
        space: Space,
        arrays: Arrays,
        numbers: Numbers,
        wrt: Positions,
        into: Arrays | None = None,
    ) -> tuple[list[Array], KernelPullback]:
        buffers, handle = self._prepare(space, arrays, into), c_void_p()
        self._separate(space, buffers, wrt)
        self.launch(space, buffers, arrays, numbers, "kg_launch_record", *self.ends(wrt), handle)
        return [buffers[i] for i in self.setup.results], self._pullback(space, handle, buffers, wrt)

    def recall(
        self, space: Space, arrays: Arrays, numbers: Numbers, wrt: Positions, outputs: Arrays
    ) -> KernelPullback | None:
        results = dict(zip(self.setup.results, outputs, strict=True))
        buffers, handle = [], c_void_p()
        for i, buffer in enumerate(self.setup.buffers):
            if i in results:
                buffers.append(space.dense(results[i]))
            elif buffer.is_new or buffer.source is None:
                return None  # what the kernel left there is gone
            else:
                buffers.append(space.dense(arrays[buffer.source]))
        self._separate(space, buffers, wrt)
        self.launch(space, buffers, arrays, numbers, "kg_launch_recall", *self.ends(wrt), handle)
        return self._pullback(space, handle, buffers, wrt) if handle else None

    def check_repeatable(self) -> None:
        if not self.setup.is_repeatable:
            _check_repeatable(self.setup.kernel)

    def push(
        self,
        space: Space,
        arrays: Arrays,
        numbers: Numbers,
        tangents: dict[int, Array],
        into: Arrays | None = None,
    ) -> tuple[list[Array], list[Array]]:
        buffers, finals = self._prepare(space, arrays), fresh(space, self.float_outputs, into)
        tangents = {i: space.dense(tangent) for i, tangent in tangents.items()}
        items = self._tangents(space, tangents, dict(zip(self._seeded, finals, strict=True)))
        self.launch(space, buffers, arrays, numbers, "kg_launch_jvp", items, len(items))
        return [buffers[i] for i in self.setup.results], finals

    def curve(
        self,
        space: Space,
        arrays: Arrays,
        numbers: Numbers,
        tangents: dict[int, Array],
        seeds: Arrays,
        wrt: Positions,
        into: Arrays | None = None,
    ) -> list[Array]:
        buffers, handle = self._prepare(space, arrays), c_void_p()
        self._separate(space, buffers, (*wrt, *tangents))
        tangents = {i: space.dense(tangent) for i, tangent in tangents.items()}
        items = self._tangents(space, tangents, {})
        request = (items, len(items), 1, *self.ends(wrt), handle)
        self.launch(space, buffers, arrays, numbers, "kg_launch_record_jvp", *request)
        pullback = self._pullback(space, handle, buffers, wrt)
        specs, seeds = [self.inputs[i] for i in wrt], [*map(space.dense, seeds)]
        gradients, curvatures = fresh(space, specs, None), fresh(space, specs, into)
        given, *wanted = (_addresses(space, group) for group in (seeds, gradients, curvatures))
        space.call("kg_record_backward_jvp", pullback.handle, given, None, *wanted, space.stream)
        return curvatures

    def source(self, numbers: Numbers, wrt: Positions, target: str, is_forward: bool) -> str:
        setup = self.setup
        scalars = dict([*setup.constants.items(), *zip(setup.numbers, numbers, strict=True)])
        return setup.kernel.diff(
            target,
            is_forward=is_forward,
            of=self._seeded,
            wrt=[self.names[i] for i in wrt],
            block=setup.block,
            grid=setup.grid,
            shared_bytes=setup.shared_bytes,
            examples=_examples(setup, scalars),
        )

    def explain(self, space: Space, arrays: Arrays, numbers: Numbers, wrt: Positions) -> str:
        results, pullback = self.record(space, arrays, numbers, wrt)
        pullback.pull([r for r, spec in zip(results, self.outputs, strict=True) if spec.is_float])
        out = ctypes.c_char_p()
        space.call("kg_record_explain", pullback.handle, out)
        return text(out.value or b"")

    def check(self, space: Space, arrays: Arrays, numbers: Numbers, wrt: Positions) -> str:
        buffers, report = self._prepare(space, arrays), c_void_p()
        for array, buffer in zip(buffers, self.setup.buffers, strict=True):
            if buffer.source is None:
                space.zero(array, buffer.spec)  # a NaN left in new memory would be reported
        self._separate(space, buffers, wrt)
        request = CCheck(c_strings(self._seeded), c_strings([self.names[i] for i in wrt]))
        self.launch(space, buffers, arrays, numbers, "kg_launch_check", request, report)
        return take_string(report.value or 0)

    def _prepare(self, space: Space, arrays: Arrays, into: Arrays | None = None) -> list[Array]:
        places = dict(zip(self.setup.results, into, strict=True)) if into else {}
        buffers = []
        for i, buffer in enumerate(self.setup.buffers):
            array = initial = None if buffer.source is None else space.dense(arrays[buffer.source])
            if buffer.is_new:
                array = places[i] if i in places else space.empty(buffer.spec)
                if initial is not None:
                    space.copy(array, space.address(initial), buffer.spec)
                elif buffer.is_zeroed:
                    space.zero(array, buffer.spec)
            buffers.append(array)
        return buffers

    def _separate(self, space: Space, buffers: list[Array], wrt: Positions) -> None:
        """Names on one memory would each get the gradient of them all, so one is given a copy."""
        if len(wrt) < 2:
            return
        seen = set()
        for i, buffer in enumerate(self.setup.buffers):
            if buffer.source in wrt:
                if (address := space.address(buffers[i])) in seen:
                    buffers[i] = space.empty(buffer.spec)
                    space.copy(buffers[i], address, buffer.spec)
                seen.add(address)

    def ends(self, wrt: Positions) -> tuple[object, ...]:
        """The seeded names and the differentiated ones, as the library takes them."""
        if wrt not in self._lists:
            names = c_strings([self.names[i] for i in wrt])
            self._lists[wrt] = (c_strings(self._seeded), len(self._seeded), names, len(wrt))
        return self._lists[wrt]

    def _tangents(
        self, space: Space, initials: dict[int, Array], finals: dict[str, Array]
    ) -> "ctypes.Array[CTangent]":
        items = {
            name: CTangent(name.encode(), final=space.address(a)) for name, a in finals.items()
        }
        for i, tangent in initials.items():
            item = items.setdefault(self.names[i], CTangent(self.names[i].encode()))
            if i in self.scalars:
                item.scalar = space.number(tangent, self.inputs[i])
            else:
                item.initial = space.address(tangent)
        return (CTangent * len(items))(*items.values())

    def _pullback(
        self, space: Space, handle: c_void_p, buffers: Arrays, wrt: Positions
    ) -> KernelPullback:
        pullback = KernelPullback(self, space, handle, wrt)
        reads = self.api.kg_record_reads
        pullback.needed = [
            array
            for array, buffer, binding in zip(buffers, self.setup.buffers, self._bindings)  # noqa: B905
            if not buffer.is_new or reads(handle, binding[0])
        ]
        return pullback

    def launch(
        self,
        space: Space,
        buffers: Arrays,
        arrays: Arrays,
        numbers: Numbers,
        function: str,
        *arguments: object,
    ) -> None:
        """Calls a function of the library on a launch with these buffers."""
        idle = self._idle.setdefault(space.device, [])
        try:
            launcher = idle.pop()
        except IndexError:
            launcher = _Launcher(self.setup, space.device)
        handle = launcher.handle
        for i, address in enumerate(map(space.address, buffers)):
            if address != launcher.addresses[i]:
                name, dtype, count = self._bindings[i]
                space.call("kg_launch_set_buffer", handle, name, address, dtype, count)
                launcher.addresses[i] = address
        for i, number in enumerate(numbers):
            if number is not launcher.numbers[i] and (parameter := self.setup.numbers[i]):
                launcher.launch.set_scalar(parameter, number)
                launcher.numbers[i] = number
        for i in self.scalars:
            launcher.launch.set_scalar(self.names[i], space.number(arrays[i], self.inputs[i]))
        if space.stream != launcher.stream:
            launcher.stream = space.stream
            self.api.kg_launch_set_stream(handle, space.stream)
        if launcher.is_queued:
            space.call("kg_device_poll", launcher.device, space.stream)
        launcher.allocator.state = id(space)
        self.api.kg_launch_set_allocator(handle, launcher.allocator)
        space.call(function, handle, *arguments)
        idle.append(launcher)


def _addresses(space: Space, arrays: Arrays) -> "ctypes.Array[c_void_p]":
    return c_pointers([*map(space.address, arrays)])


@functools.lru_cache(maxsize=256)
def _check_repeatable(kernel: Kernel) -> None:
    try:
        kernel.check_repeatable()
    except Error as error:
        advice = (
            "note: `vjp`, `jvp` and PyTorch's eager backward do that; if the order does not show "
            "in the results, load the kernel with repeatable=True"
        )
        message = f"{error.message}\n{advice}"
        raise Error(error.status, message, error.file, error.line, error.column) from None


def _examples(setup: Setup, scalars: Mapping[Any, float | None]) -> list[Example]:
    examples = [Example(name, is_null=True) for name, value in scalars.items() if value is None]
    for parameter in setup.kernel.parameters:
        value = scalars.get(parameter.name)
        if isinstance(value, int) and parameter.dtype not in FLOATS:
            examples.append(Example(parameter.name, value))
        for buffer in setup.buffers:
            if buffer.name == parameter.name:
                dtype = buffer.spec.dtype if parameter.takes_any_type else "unknown"
                examples.append(Example(buffer.name, buffer.binding[2], dtype))
    return examples
