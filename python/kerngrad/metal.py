"""Calls a file that `kerngrad diff --target metal` has printed, on MLX arrays or MPS tensors.

The file's host functions are built with `cc`. They size the workspace and order the launches, and
call back here for each allocation, copy and launch. Arrays are copied into buffers of bytes, so no
argument changes. This module imports nothing else of kerngrad, and may be copied beside the file.

It has run only against stand-ins for the two ways to launch a kernel, not on Apple hardware.
"""

import ctypes
import importlib
import itertools
import math
import re
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

Shape = int | Sequence[int]
Arrays = dict[str, Any]

# MLX puts an input of under 8 elements in another address space, and shares a whole array's memory.
_PADDING = 8
_SCALARS = {"unsigned": "uint", "size_t": "size_t"}


class Framework(Protocol):
    """`module` has `uint8` and its like. A buffer is one of its arrays, of bytes."""

    module: Any

    def zeros(self, size: int) -> Any: ...
    def upload(self, data: bytes) -> Any: ...
    def settle(self, buffer: Any) -> None: ...
    def launch(
        self, name: str, threads: Sequence[int], block: Sequence[int], buffers: Sequence[Any]
    ) -> None: ...


class Mps:
    """PyTorch compiles the file as it stands."""

    device = "mps"

    def __init__(self, kernels: str) -> None:
        self.module: Any = importlib.import_module("torch")
        self._library = self.module.mps.compile_shader(kernels)

    def zeros(self, size: int) -> Any:
        return self.module.zeros(size, dtype=self.module.uint8, device=self.device)

    def upload(self, data: bytes) -> Any:
        return self.module.tensor(list(data), dtype=self.module.uint8, device=self.device)

    def settle(self, buffer: Any) -> None:
        """PyTorch's stream keeps the order."""

    def launch(
        self, name: str, threads: Sequence[int], block: Sequence[int], buffers: Sequence[Any]
    ) -> None:
        getattr(self._library, name)(*buffers, threads=threads, group_size=block)


class Mlx:
    """MLX writes a kernel's signature, and makes its outputs anew. So every buffer is an input that
    the body casts back to its own type, and each step is evaluated before the next."""

    def __init__(self, kernels: str) -> None:
        self.module: Any = importlib.import_module("mlx.core")
        pattern = re.compile(r"^\[\[max.*?^kernel void (\w+)\((.*?)\)\n\{\n(.*?)^\}\n", re.M | re.S)
        header = pattern.sub("", kernels)
        self._kernels = {
            found[0]: self._define(header, *found) for found in pattern.findall(kernels)
        }

    def _define(self, header: str, name: str, signature: str, body: str) -> Any:
        slots = re.findall(r"device (\w+) \*(\w+) \[\[|constant (\w+) &(\w+) \[\[", signature)
        names = [f"kg_slot_{i}" for i in range(len(slots))]
        lines = [
            f"device {element} *{pointer} = (device {element} *){slot};"
            if pointer
            else f"const device {struct} &{numbers} = *(const device {struct} *){slot};"
            for slot, (element, pointer, struct, numbers) in zip(names, slots, strict=True)
        ]
        indices = re.findall(r"uint3 (\w+) \[\[(\w+)\]\]", signature)
        lines += [f"uint3 {own} = {built_in};" for own, built_in in indices]
        source = "".join(f"    {line}\n" for line in lines) + body
        return self.module.fast.metal_kernel(name, names, ["kg_done"], source, header=header)

    def zeros(self, size: int) -> Any:
        return self.module.zeros((size,), dtype=self.module.uint8)

    def upload(self, data: bytes) -> Any:
        return self.module.array(list(data), dtype=self.module.uint8)

    def settle(self, buffer: Any) -> None:
        self.module.eval(buffer)

    def launch(
        self, name: str, threads: Sequence[int], block: Sequence[int], buffers: Sequence[Any]
    ) -> None:
        done = self._kernels[name](
            inputs=list(buffers),
            grid=tuple(threads),
            threadgroup=tuple(block),
            output_shapes=[(1,)],
            output_dtypes=[self.module.uint8],
        )
        self.settle(done)


class _Dim3(ctypes.Structure):
    _fields_ = tuple((axis, ctypes.c_uint) for axis in "xyz")


# The members of kg_queue after `self`: each one's result, and its parameters after `self`.
_CALLS: dict[str, tuple[Any, ...]] = {
    "allocate": (c_void_p, c_size_t),
    "release": (None, c_void_p),
    "size": (c_size_t, c_void_p),
    "zero": (c_int, c_void_p, c_size_t),
    "copy": (c_int, c_void_p, c_size_t, c_void_p, c_size_t, c_size_t),
    "write": (c_int, c_void_p, c_void_p, c_size_t),
    "read": (c_int, c_void_p, c_void_p, c_size_t),
    "launch": (
        *(c_int, c_char_p, POINTER(_Dim3), POINTER(_Dim3)),
        *(POINTER(c_void_p), c_size_t, c_void_p, c_size_t),
    ),
}


class _Queue:
    """A kg_queue whose buffers are numbers."""

    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.buffers: dict[int, Any] = {}
        self.failure: BaseException | None = None
        self._numbers = itertools.count(1)
        self._callbacks = [
            CFUNCTYPE(result, c_void_p, *rest)(self._guarded(getattr(self, name), result))
            for name, (result, *rest) in _CALLS.items()
        ]
        pointers = [ctypes.cast(callback, c_void_p) for callback in self._callbacks]
        self.struct = (c_void_p * (1 + len(pointers)))(None, *pointers)

    def _guarded(self, method: Callable[..., int | None], result: Any) -> Callable[..., Any]:
        """An exception cannot pass through C, so it waits until the host function has returned."""

        def call(_: object, *arguments: Any) -> int | None:
            try:
                value = method(*arguments)
            except BaseException as failure:
                self.failure = self.failure or failure
                return result and int(result is c_int)
            return result and (value or 0)

        return call

    def fill(self, number: int, offset: int, part: Any) -> None:
        self.buffers[number][offset : offset + len(part)] = part
        self.framework.settle(self.buffers[number])

    def allocate(self, size: int) -> int:
        number = next(self._numbers)
        self.buffers[number] = self.framework.zeros(size + _PADDING)
        return number

    def release(self, number: int) -> None:
        del self.buffers[number]

    def size(self, number: int) -> int:
        return len(self.buffers[number]) - _PADDING

    def zero(self, number: int, size: int) -> None:
        self.fill(number, 0, self.framework.zeros(size))

    def copy(self, to: int, to_offset: int, source: int, offset: int, size: int) -> None:
        self.fill(to, to_offset, self.buffers[source][offset : offset + size])

    def write(self, number: int, host: int, size: int) -> None:
        self.fill(number, 0, self.framework.upload(ctypes.string_at(host, size)))

    def read(self, host: int, number: int, size: int) -> None:
        ctypes.memmove(host, bytes(self.buffers[number][:size].tolist()), size)

    def launch(self, name: bytes, grid: Any, block: Any, *slots: Any) -> None:
        numbers, count, scalars, size = slots
        # Only workspace that the kernel does not touch can be null.
        buffers = [
            self.buffers[n] if n else self.framework.zeros(_PADDING) for n in numbers[:count]
        ]
        if size:
            buffers.append(self.framework.upload(ctypes.string_at(scalars, size)))
        sizes = [getattr(block.contents, axis) for axis in "xyz"]
        threads = [getattr(grid.contents, axis) * n for axis, n in zip("xyz", sizes, strict=True)]
        self.framework.launch(name.decode(), threads, sizes, buffers)


@dataclass(frozen=True)
class _Parameter:
    name: str
    declared: str
    dtype: str  # of a buffer's elements; empty for anything else
    is_written: bool


@dataclass
class Launch:
    """A launch that has run. `outputs` has the final contents of each array that it may write."""

    outputs: Arrays
    backward: Callable[..., Arrays]  # from seeds such as `d_y`, to gradients such as `d_x`


class MetalFile:
    """Arguments go by the names in the file's declarations. Lengths are filled in, and so is a
    derivative that is written: it starts as zeros. A file serves one thread at a time."""

    def __init__(self, path: str | Path, framework: Callable[[str], Framework]) -> None:
        kernels, _, host = Path(path).read_text().partition("#else /* KG_HOST */")
        self._queue = _Queue(framework(kernels.partition("#ifndef KG_HOST\n")[2]))
        found = re.findall(r"^(?:const char \*|void )(\w+)\(([^)]*)\);", host, re.M)
        self._functions = {name.rpartition("_")[2]: (name, _parse(rest)) for name, rest in found}
        with tempfile.TemporaryDirectory() as folder:
            built = f"{folder}/host.so"
            flags = ["-x", "c", "-DKG_HOST", "-shared", "-fPIC", "-o", built]
            subprocess.run(["cc", *flags, Path(path).absolute()], check=True)
            self._library = ctypes.CDLL(built)

    def forward(self, grid: Shape, block: Shape, /, **arguments: Any) -> Launch:
        """Runs the kernel of a reverse-mode file. The grid counts threadgroups."""
        handle, held = c_void_p(), list[int]()

        def backward(**seeds: Any) -> Arrays:
            return self._call("backward", {"launch": handle}, seeds, shapes)

        weakref.finalize(backward, self._release, handle, held)
        shapes = _shapes(arguments)
        fixed = {"launch": ctypes.byref(handle), **_extents(grid, block)}
        return Launch(self._call("forward", fixed, arguments, shapes, held), backward)

    def jvp(self, grid: Shape, block: Shape, /, **arguments: Any) -> Arrays:
        """Runs a forward-mode file, and gives each array and tangent that it may write."""
        return self._call("jvp", _extents(grid, block), arguments, _shapes(arguments))

    def _release(self, handle: c_void_p, held: Sequence[int]) -> None:
        if handle:
            self._call("release", {"launch": handle}, {}, {})
        for number in held:
            self._queue.release(number)

    def _bind(self, parameter: _Parameter, array: Any) -> int:
        module = self._queue.framework.module
        if getattr(array, "dtype", None) is None:
            raise TypeError(f"`{parameter.name}` is a buffer; pass an array")
        if parameter.dtype != "void" and array.dtype != self._dtype(parameter):
            raise TypeError(f"`{parameter.name}` is {array.dtype}; pass {parameter.dtype}")
        plain = array.detach().contiguous() if hasattr(array, "detach") else array
        contents = plain.reshape(-1).view(module.uint8)
        number = self._queue.allocate(len(contents))
        self._queue.fill(number, 0, contents)
        return number

    def _dtype(self, parameter: _Parameter) -> Any:
        module = self._queue.framework.module
        name = "uint8" if parameter.dtype == "void" else parameter.dtype
        return getattr(module, f"{name}_", None) or getattr(module, name)

    def _blank(self, parameter: _Parameter, shapes: Mapping[str, Sequence[int]]) -> Any:
        shape, dtype = shapes.get(parameter.name.removeprefix("d_"), ()), self._dtype(parameter)
        size = math.prod(shape) * (getattr(dtype, "itemsize", None) or dtype.size)
        return self._queue.framework.zeros(size).view(dtype).reshape(shape)

    def _call(
        self,
        verb: str,
        fixed: Mapping[str, Any],
        given: Mapping[str, Any],
        shapes: Mapping[str, Sequence[int]],
        held: list[int] | None = None,
    ) -> Arrays:
        """The buffers are released, unless `held` is to take them."""
        if verb not in self._functions:
            raise TypeError(f"the file has no {verb} function; print it with the other --mode")
        name, parameters = self._functions[verb]
        if unknown := set(given) - {p.name for p in parameters}:
            raise TypeError(f"{name} takes no {', '.join(sorted(unknown))}")
        values = {**fixed, "queue": self._queue.struct}
        arrays, numbers = dict[str, Any](), list[int]() if held is None else held
        try:
            for p in (p for p in parameters if p.name not in values):
                if p.name not in given and not (p.is_written and p.name.startswith("d_")):
                    raise TypeError(f"{name} needs `{p.name}`")
                if not p.dtype:
                    scalar = _SCALARS.get(p.declared, p.declared.removesuffix("_t"))
                    values[p.name] = getattr(ctypes, f"c_{scalar}")(given[p.name])
                    continue
                array = arrays[p.name] = (
                    given[p.name] if p.name in given else self._blank(p, shapes)
                )
                numbers.append(self._bind(p, array))
                values[p.name] = c_void_p(numbers[-1])
                count = (
                    self._queue.size(numbers[-1]) if p.dtype == "void" else math.prod(array.shape)
                )
                values[_count_name(parameters, p)] = c_size_t(count)
            self._invoke(name, [values[p.name] for p in parameters], verb != "release")
            written = [p.name for p in parameters if p.is_written]
            return {n: self._result(values[n].value, arrays[n]) for n in written}
        finally:
            for number in numbers if held is None else ():
                self._queue.release(number)

    def _invoke(self, name: str, values: Sequence[Any], has_result: bool) -> None:
        function = getattr(self._library, name)
        function.restype = c_char_p if has_result else None
        message = function(*values)
        failure, self._queue.failure = self._queue.failure, None
        if failure or message:
            raise failure or RuntimeError(message.decode(errors="replace"))

    def _result(self, number: int, like: Any) -> Any:
        """A copy, since the backward pass may read the buffer again."""
        size = self._queue.size(number)
        copy = self._queue.allocate(size)
        self._queue.copy(copy, 0, number, 0, size)
        return self._queue.buffers.pop(copy)[:size].view(like.dtype).reshape(like.shape)


def _parse(declarations: str) -> list[_Parameter]:
    pattern = r"\s*([^,/]*?) ?(?:/\* (const )?(\w+) \*/ )?(\w+)(?:,|$)"
    return [
        _Parameter(name, declared, dtype, bool(dtype) and not constant)
        for declared, constant, dtype, name in re.findall(pattern, declarations)
    ]


def _count_name(parameters: Sequence[_Parameter], buffer: _Parameter) -> str:
    """A length follows its buffer, and nothing else after a buffer is a size_t."""
    following = parameters[parameters.index(buffer) + 1 :][:1]
    return following[0].name if following and following[0].declared == "size_t" else ""


def _shapes(arguments: Mapping[str, Any]) -> dict[str, Sequence[int]]:
    return {name: tuple(getattr(value, "shape", ())) for name, value in arguments.items()}


def _extents(grid: Shape, block: Shape) -> dict[str, _Dim3]:
    shapes = [(shape,) if isinstance(shape, int) else tuple(shape) for shape in (grid, block)]
    return dict(
        zip(("grid_dim", "block_dim"), (_Dim3(*(*s, 1, 1)[:3]) for s in shapes), strict=True)
    )
