"""The library's objects. Pointers and streams are integers, and 0 is null.

include/kerngrad.h holds the contracts; each method here is the function of the same name.
"""

import ctypes
import enum
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import POINTER, c_char_p, c_uint32, c_void_p
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import TypeVar

from ._library import (
    CCheck,
    CDiff,
    CExample,
    CParameter,
    CTangent,
    bad_argument,
    c_text,
    call,
    create,
    library,
    text,
)

Shape = int | Sequence[int]
Option = str | int  # a number or a bool stands for its digits
_Self = TypeVar("_Self", bound="_Object")

# NumPy's names, in the order of kg_dtype.
DTYPES = (
    *("unknown", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
)


class Limit(enum.IntEnum):
    """kg_limit."""

    BLOCK_THREADS = 0
    SHARED_BYTES = 1
    PROCESSORS = 2


@dataclass(frozen=True)
class Member:
    """A number in a struct, or an array of `count` numbers."""

    name: str
    dtype: str
    offset: int
    count: int


@dataclass(frozen=True)
class Parameter:
    """An argument, a field of one, or a __constant__ or __device__ variable."""

    name: str
    dtype: str
    is_buffer: bool
    is_written: bool
    is_optional: bool
    takes_any_type: bool
    is_shared: bool
    element_bytes: int
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Tangent:
    """Where a buffer's tangents lie before and after the launch, or a scalar's tangent."""

    name: str
    initial: int = 0
    final: int = 0
    _: KW_ONLY
    scalar: float = 0.0


@dataclass(frozen=True)
class Example:
    """An integer scalar's value or a buffer's length, in the launch that a file is tuned for."""

    name: str
    value: int = 0
    dtype: str = "unknown"
    _: KW_ONLY
    is_null: bool = False
    same_as: str | None = None


class _Object:
    """Owns a handle, which goes at `close`, at the end of a `with`, or with the object."""

    def __init__(self, handle: int, destroy: Callable[[int], None]) -> None:
        self._address = handle
        self._finalizer = weakref.finalize(self, destroy, handle)

    @property
    def handle(self) -> int:
        if not self._finalizer.alive:
            raise bad_argument(f"this {type(self).__name__} is closed")
        return self._address

    def close(self) -> None:
        self._finalizer()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def device_kinds() -> list[str]:
    """The kinds of device that the library knows, best first."""
    return _listed(library().kg_device_kind)


class Device(_Object):
    """Opens "cpu", "cuda", "opencl", "metal" or one like "cuda:1"; by default the best present."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(create("kg_device_open", c_optional(name)), library().kg_device_destroy)

    @property
    def name(self) -> str:
        return text(library().kg_device_name(self.handle))

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]

    @property
    def description(self) -> str:
        return text(library().kg_device_description(self.handle))

    def limit(self, limit: Limit) -> int:
        return int(library().kg_device_limit(self.handle, limit))

    def allocate(self, size: int, stream: int = 0) -> int:
        return create("kg_device_allocate", self.handle, size, stream)

    def free(self, memory: int, stream: int = 0) -> None:
        library().kg_device_free(self.handle, memory, stream)

    def write(self, memory: int, host: int, size: int, stream: int = 0) -> None:
        call("kg_device_write", self.handle, memory, host, size, stream)

    def read(self, host: int, memory: int, size: int, stream: int = 0) -> None:
        call("kg_device_read", self.handle, host, memory, size, stream)

    def wait(self, stream: int = 0) -> None:
        call("kg_device_wait", self.handle, stream)


class Kernel(_Object):
    """The kernel called `name` in a file. `options` are "-DNAME[=VALUE]" and "-IDIR"."""

    def __init__(
        self, path: str | os.PathLike[str], name: str | None = None, options: Sequence[str] = ()
    ) -> None:
        handle = create("kg_kernel_load", os.fsencode(path), c_optional(name), c_strings(options))
        super().__init__(handle, library().kg_kernel_destroy)

    @classmethod
    def from_text(
        cls, source: str, extension: str, name: str | None = None, options: Sequence[str] = ()
    ) -> "Kernel":
        words = (
            c_text("source", source),
            c_text("extension", extension),
            c_optional(name),
            c_strings(options),
        )
        kernel = cls.__new__(cls)
        _Object.__init__(kernel, create("kg_kernel_load_text", *words), library().kg_kernel_destroy)
        return kernel

    def check_repeatable(self) -> None:
        call("kg_kernel_check_repeatable", self.handle)

    @property
    def name(self) -> str:
        return text(library().kg_kernel_name(self.handle))

    @property
    def parameters(self) -> list[Parameter]:
        api = library()
        count = api.kg_kernel_parameter_count(self.handle)
        return [_parameter(api.kg_kernel_parameter(self.handle, i).contents) for i in range(count)]

    def find_parameter(self, name: str) -> Parameter:
        out = POINTER(CParameter)()
        call("kg_kernel_find_parameter", self.handle, c_text("name", name), ctypes.byref(out))
        return _parameter(out.contents)

    def diff(
        self,
        target: str = "cuda",
        *,
        is_forward: bool = False,
        of: Sequence[str] | None = None,
        wrt: Sequence[str] | None = None,
        block: Shape | None = None,
        grid: Shape | None = None,
        shared_bytes: int = 0,
        examples: Sequence[Example] = (),
        options: Mapping[str, Option] | None = None,
    ) -> str:
        """The derivative as a source file. The arguments are the fields of kg_diff."""
        items = [self._example(example) for example in examples]
        request = CDiff(
            c_text("target", target),
            is_forward,
            *(None if names is None else c_strings(names) for names in (of, wrt)),
            *(c_shape((0, 0, 0) if shape is None else shape) for shape in (block, grid)),
            shared_bytes,
            (CExample * len(items))(*items),
            len(items),
            c_strings(
                [f"{name}={text(c_option(value))}" for name, value in (options or {}).items()]
            ),
        )
        return take_string(create("kg_kernel_diff", self.handle, request))

    def _example(self, example: Example) -> CExample:
        """A uint64 goes as its bits, and ctypes would wrap any other number that does not fit."""
        name, value = example.name, example.value
        parameter = self.find_parameter(name)
        least = 0 if parameter.dtype == "uint64" and not parameter.is_buffer else -(2**63)
        if not least <= value < least + 2**64:
            raise bad_argument(f"the example `{name}` is {value}, which does not fit its type")
        dtype = c_dtype(name, example.dtype)
        return CExample(name.encode(), value, dtype, example.is_null, c_optional(example.same_as))


class Formula(_Object):
    """Takes over a kg_formula, whose further functions are those of `file`."""

    def __init__(self, handle: int, file: str | None) -> None:
        api = library()
        super().__init__(handle, api.kg_formula_destroy)
        if file is not None:
            call("kg_formula_use_file", handle, os.fsencode(file), None)
        self.operands = _listed(lambda index: api.kg_formula_operand(handle, index))
        self.results = _listed(lambda index: api.kg_formula_result(handle, index))


class Record(_Object):
    """A launch that has run, from `Launch.record`."""

    def __init__(self, handle: int, seeded: Sequence[str], wrt: Sequence[str]) -> None:
        super().__init__(handle, library().kg_record_destroy)
        self.seeded = tuple(seeded)
        self.wrt = tuple(wrt)

    @property
    def workspace_bytes(self) -> int:
        return int(library().kg_record_workspace_bytes(self.handle))

    def backward(self, seeds: Sequence[int], gradients: Sequence[int], stream: int = 0) -> None:
        """Takes device pointers in the order of `seeded` and of `wrt`."""
        if len(seeds) != len(self.seeded) or len(gradients) != len(self.wrt):
            message = f"give one seed for each of {self.seeded} and one gradient for {self.wrt}"
            raise bad_argument(message)
        call("kg_record_backward", self.handle, c_pointers(seeds), c_pointers(gradients), stream)

    def explain(self) -> str:
        out = c_char_p()
        call("kg_record_explain", self.handle, ctypes.byref(out))
        return text(out.value or b"")


class Launch(_Object):
    """A kernel with a device, a shape and arguments."""

    def __init__(self, kernel: Kernel, device: Device) -> None:
        handle = create("kg_launch_create", kernel.handle, device.handle)
        super().__init__(handle, library().kg_launch_destroy)

    def set_shape(self, grid: Shape, block: Shape, shared_bytes: int = 0) -> None:
        call("kg_launch_set_shape", self.handle, c_shape(grid), c_shape(block), shared_bytes)

    def set_stream(self, stream: int) -> None:
        library().kg_launch_set_stream(self.handle, stream)

    def set_buffer(self, name: str, data: int, dtype: str, count: int) -> None:
        """`dtype` is NumPy's name, such as "float32"."""
        call(
            "kg_launch_set_buffer",
            self.handle,
            c_text("name", name),
            data,
            c_dtype(name, dtype),
            count,
        )

    def set_offset(self, name: str, offset: int) -> None:
        """Makes the kernel's pointer lie `offset` scalars into the buffer."""
        call("kg_launch_set_offset", self.handle, c_text("name", name), offset)

    def set_scalar(self, name: str, value: float) -> None:
        """Takes an int or a float."""
        value = int(value) if isinstance(value, Integral) else value
        if not isinstance(value, int):
            call("kg_launch_set_float", self.handle, c_text("name", name), value)
        elif -(2**63) <= value < 2**63:
            call("kg_launch_set_int", self.handle, c_text("name", name), value)
        elif 0 <= value < 2**64:
            call("kg_launch_set_uint", self.handle, c_text("name", name), value)
        else:
            raise bad_argument(f"{value} for `{name}` does not fit 64 bits")

    def set_option(self, name: str, value: Option) -> None:
        call("kg_launch_set_option", self.handle, c_text("name", name), c_option(value))

    def run(self) -> None:
        call("kg_launch_run", self.handle)

    def jvp(self, tangents: Sequence[Tangent]) -> None:
        items = [CTangent(c_text("name", t.name), t.initial, t.final, t.scalar) for t in tangents]
        call("kg_launch_jvp", self.handle, (CTangent * len(items))(*items), len(items))

    def record(self, seeded: Sequence[str], wrt: Sequence[str]) -> Record:
        names = (c_strings(seeded), len(seeded), c_strings(wrt), len(wrt))
        return Record(create("kg_launch_record", self.handle, *names), seeded, wrt)

    def check(self, *, of: Sequence[str] | None = None, wrt: Sequence[str] | None = None) -> str:
        """The report. The arguments are the fields of kg_check."""
        request = CCheck(*(None if names is None else c_strings(names) for names in (of, wrt)))
        return take_string(create("kg_launch_check", self.handle, request))


def _listed(name_at: Callable[[int], bytes]) -> list[str]:
    """The names up to the first NULL."""
    return [text(name) for name in itertools.takewhile(bool, map(name_at, itertools.count()))]


def take_string(address: int) -> str:
    try:
        return text(ctypes.string_at(address))
    finally:
        library().kg_string_destroy(address)


def c_optional(name: str | None) -> bytes | None:
    return None if name is None else c_text("name", name)


def c_dtype(name: str, dtype: str) -> int:
    if dtype not in DTYPES:
        raise bad_argument(f"`{name}` cannot be a buffer of {dtype}; name one of {DTYPES[1:]}")
    return DTYPES.index(dtype)


def c_option(value: Option) -> bytes:
    return str(int(value) if isinstance(value, bool) else value).encode()


def c_strings(items: Sequence[str]) -> ctypes.Array[c_char_p]:
    """A list ended by NULL."""
    if isinstance(items, str):
        raise bad_argument(f"{items!r} is a string where a list is needed; write [{items!r}]")
    return (c_char_p * (len(items) + 1))(*map(os.fsencode, items))


def c_pointers(items: Sequence[int]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(items))(*items)


def c_shape(shape: Shape) -> ctypes.Array[c_uint32]:
    sizes = list(shape) if isinstance(shape, Iterable) else [shape]
    if len(sizes) > 3 or not all(0 <= size < 2**32 for size in sizes):
        raise bad_argument(f"{shape} is not one to three sizes of 32 bits")
    return (c_uint32 * 3)(*[*sizes, 1, 1, 1][:3])


def _parameter(raw: CParameter) -> Parameter:
    flags = (raw.is_buffer, raw.is_written, raw.is_optional, raw.takes_any_type, raw.is_shared)
    members = tuple(
        Member(text(member.name), DTYPES[member.dtype], member.offset, member.count)
        for member in raw.members[: raw.member_count]
    )
    dtype = text(library().kg_dtype_name(raw.dtype))
    return Parameter(text(raw.name), dtype, *flags, raw.element_bytes, members)
