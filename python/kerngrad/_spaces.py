"""Where a call runs: a device, a stream, and one framework's way of making and finding arrays."""

import abc
import ctypes
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._library import (
    ALLOCATE,
    RELEASE,
    bad_argument,
    call,
    library,
    take_error,
)
from ._objects import Device

Array = Any  # of the framework in use
FLOATS = ("float16", "bfloat16", "float32", "float64")
ALIGNMENT = 64  # of what a kg_allocator returns

# The size and the C name of each type.
_TYPES = {
    **{"bool": (1, "bool"), "int8": (1, "signed char"), "uint8": (1, "unsigned char")},
    **{"int16": (2, "short"), "uint16": (2, "unsigned short")},
    **{"int32": (4, "int"), "uint32": (4, "unsigned"), "int64": (8, "long")},
    **{"uint64": (8, "unsigned long"), "float16": (2, "__half"), "bfloat16": (2, "__nv_bfloat16")},
    **{"float32": (4, "float"), "float64": (8, "double")},
}


@dataclass(frozen=True)
class Spec:
    """An array's shape and type, which is all that a launch may depend on."""

    shape: tuple[int, ...]
    dtype: str  # NumPy's name

    def __post_init__(self) -> None:
        if self.dtype not in _TYPES:
            raise bad_argument(f"arrays of {self.dtype} are not supported; view it as real numbers")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements, of row-major order."""
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim))

    @property
    def itemsize(self) -> int:
        return _TYPES[self.dtype][0]

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def ctype(self) -> str:
        """The type's name in CUDA."""
        return _TYPES[self.dtype][1]

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS


@functools.cache
def open_device(name: str) -> Device:
    """The one device of that name, which all operators share with their compiled code."""
    return Device(name)


class Space(abc.ABC):
    """Serves one call and its backward passes. Methods take dense arrays unless they say not."""

    def __init__(self, device: Device, stream: int) -> None:
        self.device = device
        self.stream = stream
        self.lent: dict[int, Array] = {}  # the library's workspace, by address
        self.failure: BaseException | None = None  # of the last allocation that failed

    @abc.abstractmethod
    def empty(self, spec: Spec) -> Array: ...

    @abc.abstractmethod
    def address(self, array: Array) -> int: ...

    @abc.abstractmethod
    def dense(self, array: Array) -> Array:
        """Any array in row-major order; itself where it is."""

    def strided(self, array: Array) -> tuple[Array, Sequence[int] | None]:
        """Any array, or a copy, with its strides in elements; None stands for row-major."""
        return self.dense(array), None

    def block(self, size: int) -> Array:
        """Aligned bytes."""
        return self.empty(Spec((size,), "uint8"))

    def cast(self, block: Array, spec: Spec) -> Array:
        """The start of a block as an array."""
        return block[: spec.nbytes].view(spec.dtype).reshape(spec.shape)

    def error(self, status: int, error: ctypes.c_void_p) -> BaseException:
        """What a failed call raises. Programs catch their own framework's lack of memory."""
        taken = take_error(status, error)
        failure, self.failure = self.failure, None
        return failure or taken

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function of the library that may take workspace."""
        error = ctypes.c_void_p()
        if status := getattr(library(), name)(*arguments, error):
            raise self.error(status, error)

    def zero(self, array: Array, spec: Spec) -> None:
        call("kg_device_zero", self.device.handle, self.address(array), spec.nbytes, self.stream)

    def copy(self, to: Array, address: int, spec: Spec) -> None:
        handle = self.device.handle
        call("kg_device_copy", handle, self.address(to), address, spec.nbytes, self.stream)

    def number(self, array: Array, spec: Spec) -> float:
        """The one element of any array. Waits for the stream."""
        dense = self.dense(array)
        is_short = spec.dtype == "bfloat16"  # the upper half of a float32
        host = np.zeros(1, "float32" if is_short else spec.dtype)
        to = host.ctypes.data + 2 * is_short
        self.device.read(to, self.address(dense), spec.nbytes, self.stream)
        value: float = host.item()
        return value


def _allocate(space: Space, size: int, stream: int) -> int | None:
    try:
        block = space.block(size)
    except BaseException as failure:  # nothing can be raised through C
        space.failure = failure
        return None
    address = space.address(block)
    space.lent[address] = block
    return address


def _release(space: Space, address: int, stream: int) -> None:
    space.lent.pop(address, None)


CALLBACKS = ALLOCATE(_allocate), RELEASE(_release)


class NumpySpace(Space):
    def __init__(self) -> None:
        super().__init__(open_device("cpu"), 0)

    def empty(self, spec: Spec) -> Array:
        return np.empty(spec.shape, spec.dtype)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def dense(self, array: Array) -> Array:
        return np.require(array, array.dtype.newbyteorder("="), ("C", "A"))

    def strided(self, array: Array) -> tuple[Array, Sequence[int] | None]:
        if not array.dtype.isnative or not array.flags.aligned:
            return super().strided(array)
        return array, [stride // array.itemsize for stride in array.strides]

    def block(self, size: int) -> Array:
        roomy = np.empty(size + ALIGNMENT, np.uint8)
        return roomy[-self.address(roomy) % ALIGNMENT :]


class CupySpace(Space):
    def __init__(self, cupy: Any, gpu: Any) -> None:
        self._cupy = cupy
        self._gpu = gpu
        with gpu:
            super().__init__(open_device(f"cuda:{gpu.id}"), cupy.cuda.get_current_stream().ptr)

    def empty(self, spec: Spec) -> Array:
        with self._gpu:
            return self._cupy.empty(spec.shape, spec.dtype)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def dense(self, array: Array) -> Array:
        with self._gpu:
            return array if array.flags.c_contiguous else array.copy("C")

    def strided(self, array: Array) -> tuple[Array, Sequence[int] | None]:
        return array, [stride // array.itemsize for stride in array.strides]
