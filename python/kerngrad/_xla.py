"""A handler for XLA's foreign function interface, which runs numbered tasks on XLA's buffers.

The structs mirror the leading fields of those in xla/ffi/api/c_api.h, which only ever grow at the
end. Being written with ctypes, the handler needs no compiler and serves every version of jaxlib.
"""

import abc
import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

from ._library import Error, Status, text
from ._spaces import ALIGNMENT, NumpySpace, Space, Spec, open_device

API_VERSION = (0, 3)
METADATA_EXTENSION = 1
MOST_ALIGNMENT = 16  # that XLA's allocator can be asked for
INVALID_ARGUMENT, RESOURCE_EXHAUSTED = 3, 8

# Places in the table of XLA_FFI_Api.
FUNCTIONS = {
    "Error_Create": 0,
    "Error_GetDetails": 1,
    "Error_Destroy": 2,
    "Stream_Get": 4,
    "DeviceMemory_Allocate": 9,
    "DeviceMemory_Free": 10,
    "DeviceOrdinal_Get": 17,
}

STRUCTS: dict[str, Any] = {}  # by their names after XLA_FFI_


def _struct(name: str, /, **fields: Any) -> Any:
    layout = [("struct_size", c_size_t), ("extension_start", c_void_p), *fields.items()]
    STRUCTS[name] = type(name, (ctypes.Structure,), {"_fields_": layout})
    return STRUCTS[name]


class _Extension(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", c_void_p))


class _Scalar(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_int64)))


_Version = _struct("Api_Version", major_version=c_int, minor_version=c_int)


class _Metadata(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("api_version", _Version), ("traits", c_uint32))


_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)
_Table = _Function * (max(FUNCTIONS.values()) + 1)
_Api = _struct("Api", api_version=_Version, internal_api=c_void_p, XLA_FFI_Error_Create=_Table)
_Buffers = POINTER(POINTER(_struct("Buffer", dtype=c_int, data=c_void_p)))
_Frame = _struct(
    "CallFrame",
    api=POINTER(_Api),
    ctx=c_void_p,
    stage=c_int,
    args=_struct("Args", size=c_int64, types=c_void_p, args=_Buffers),
    rets=_struct("Rets", size=c_int64, types=c_void_p, rets=_Buffers),
    attrs=_struct(
        "Attrs", size=c_int64, types=c_void_p, names=c_void_p, attrs=POINTER(POINTER(_Scalar))
    ),
)
_struct("Error_Create_Args", message=c_char_p, errc=c_int)
_struct("Error_GetDetails_Args", error=c_void_p, message=c_char_p, errc=c_int)
_struct("Error_Destroy_Args", error=c_void_p)
_struct("Stream_Get_Args", ctx=c_void_p, stream=c_void_p)
_struct("DeviceOrdinal_Get_Args", ctx=c_void_p, device_ordinal=c_int32)
_struct("DeviceMemory_Free_Args", ctx=c_void_p, size=c_size_t, data=c_void_p)
_struct(
    "DeviceMemory_Allocate_Args", ctx=c_void_p, size=c_size_t, alignment=c_size_t, data=c_void_p
)


def _invoke(frame: Any, name: str, **fields: object) -> tuple[Any, int | None]:
    """Gives the function's arguments as it left them, and what it returned."""
    struct = STRUCTS[f"{name}_Args"]
    arguments = struct(ctypes.sizeof(struct), **fields)
    function = frame.api.contents.XLA_FFI_Error_Create[FUNCTIONS[name]]
    return arguments, function(ctypes.addressof(arguments))


def _ask(frame: Any, name: str, **fields: object) -> Any:
    arguments, error = _invoke(frame, name, ctx=frame.ctx, **fields)
    if not error:
        return arguments
    cause = text(_invoke(frame, "Error_GetDetails", error=error)[0].message)
    _invoke(frame, "Error_Destroy", error=error)
    status = Status.OUT_OF_MEMORY if name == "DeviceMemory_Allocate" else Status.SYSTEM_ERROR
    raise Error(status, f"error: XLA_FFI_{name} failed: {cause}")


class AddressSpace(Space):
    """Arrays are bare addresses, and new ones last until `close`."""

    def empty(self, spec: Spec) -> int:
        return self._take(max(spec.nbytes, 1))

    def address(self, array: int) -> int:
        return array

    def dense(self, array: int) -> int:
        return array

    def cast(self, block: int, spec: Spec) -> int:
        return block

    @abc.abstractmethod
    def close(self) -> None:
        """Frees the memory, in the order of the stream."""

    @abc.abstractmethod
    def _take(self, size: int) -> int: ...


class _HostSpace(AddressSpace):
    def __init__(self, frame: Any) -> None:
        super().__init__(open_device("cpu"), 0)
        self._blocks: list[Any] = []

    def close(self) -> None:
        self._blocks.clear()

    def _take(self, size: int) -> int:
        self._blocks.append(block := NumpySpace().block(size))
        return int(block.ctypes.data)


class _GpuSpace(AddressSpace):
    def __init__(self, frame: Any) -> None:
        device = open_device(f"cuda:{_ask(frame, 'DeviceOrdinal_Get').device_ordinal}")
        super().__init__(device, _ask(frame, "Stream_Get").stream or 0)
        self._frame = frame
        self._sizes: dict[int, int] = {}

    def close(self) -> None:
        for address, size in self._sizes.items():
            _ask(self._frame, "DeviceMemory_Free", size=size, data=address)

    def _take(self, size: int) -> int:
        size += ALIGNMENT - MOST_ALIGNMENT
        granted = _ask(self._frame, "DeviceMemory_Allocate", size=size, alignment=MOST_ALIGNMENT)
        address: int = granted.data
        self._sizes[address] = size
        return address + -address % ALIGNMENT


Task = Callable[[Space, Sequence[int], Sequence[int]], object]  # operands, then results
tasks: dict[int, Task] = {}  # by the number that a call has as its one attribute


def _answer_query(frame: Any) -> bool:
    """At registration, XLA calls a handler only to learn its version."""
    address = frame.extension_start
    while address:
        extension = _Extension.from_address(address)
        if extension.type == METADATA_EXTENSION:
            metadata = _Metadata.from_address(extension.metadata)
            metadata.api_version = _Version(ctypes.sizeof(_Version), None, *API_VERSION)
            metadata.traits = 0
            return True
        address = extension.next
    return False


def _addresses(buffers: Any, count: int) -> list[int]:
    return [buffers[i].contents.data or 0 for i in range(count)]


def _run_task(frame: Any, space: AddressSpace) -> None:
    task = tasks[frame.attrs.attrs[0].contents.value[0]]
    operands = _addresses(frame.args.args, frame.args.size)
    try:
        task(space, operands, _addresses(frame.rets.rets, frame.rets.size))
    finally:
        space.close()


def _handler(make_space: Callable[[Any], AddressSpace]) -> Any:
    def handle(address: int) -> int | None:
        frame = _Frame.from_address(address)
        try:
            if not _answer_query(frame):
                _run_task(frame, make_space(frame))
        except BaseException as error:  # ctypes would only print it, and XLA would go on
            lacks_memory = isinstance(error, Error) and error.status == Status.OUT_OF_MEMORY
            message = (str(error) or repr(error)).encode(errors="replace")
            code = RESOURCE_EXHAUSTED if lacks_memory else INVALID_ARGUMENT
            return _invoke(frame, "Error_Create", message=message, errc=code)[1]
        return None

    return _Function(handle)


HANDLERS = {"cpu": _handler(_HostSpace), "CUDA": _handler(_GpuSpace)}
