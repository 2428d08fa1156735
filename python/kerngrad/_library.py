"""Finds the shared library, declares its functions and turns its errors into exceptions."""

import ctypes
import enum
import functools
import os
import sys
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any


class Status(enum.IntEnum):
    """kg_status."""

    OK = 0
    BAD_ARGUMENT = 1
    BAD_SOURCE = 2
    UNSUPPORTED = 3
    KERNEL_FAULT = 4
    OUT_OF_MEMORY = 5
    UNAVAILABLE = 6
    SYSTEM_ERROR = 7
    INTERNAL_ERROR = 8


class Error(Exception):
    """A failed call. Without a position, `file` is None and `line` and `column` are 0."""

    def __init__(
        self, status: Status, message: str, file: str | None = None, line: int = 0, column: int = 0
    ) -> None:
        super().__init__(status, message, file, line, column)
        self.status = status
        self.message = message
        self.file = file
        self.line = line
        self.column = column

    def __str__(self) -> str:
        return self.message


class CMember(ctypes.Structure):
    """kg_member."""

    _fields_ = (("name", c_char_p), ("dtype", c_int), ("offset", c_size_t), ("count", c_size_t))


class CParameter(ctypes.Structure):
    """kg_parameter."""

    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("is_buffer", c_bool),
        ("is_written", c_bool),
        ("is_optional", c_bool),
        ("takes_any_type", c_bool),
        ("element_bytes", c_size_t),
        ("members", POINTER(CMember)),
        ("member_count", c_size_t),
    )


class CTangent(ctypes.Structure):
    """kg_tangent."""

    _fields_ = (
        ("name", c_char_p),
        ("initial", c_void_p),
        ("final", c_void_p),
        ("scalar", c_double),
    )


class CExample(ctypes.Structure):
    """kg_example."""

    _fields_ = (
        ("name", c_char_p),
        ("value", c_int64),
        ("dtype", c_int),
        ("is_null", c_bool),
        ("same_as", c_char_p),
    )


class CDiff(ctypes.Structure):
    """kg_diff."""

    _fields_ = (
        ("target", c_char_p),
        ("is_forward", c_bool),
        ("of", POINTER(c_char_p)),
        ("wrt", POINTER(c_char_p)),
        ("block", c_uint32 * 3),
        ("grid", c_uint32 * 3),
        ("shared_bytes", c_size_t),
        ("examples", POINTER(CExample)),
        ("example_count", c_size_t),
        ("options", POINTER(c_char_p)),
    )


_OUT = POINTER(c_void_p)
_NAMES = POINTER(c_char_p)
_SHAPE = POINTER(c_uint32)

# Functions that cannot fail: the result, then the arguments.
_INFALLIBLE: dict[str, tuple[Any, ...]] = {
    "kg_version": (c_char_p,),
    "kg_error_message": (c_char_p, c_void_p),
    "kg_error_file": (c_char_p, c_void_p),
    "kg_error_line": (c_uint, c_void_p),
    "kg_error_column": (c_uint, c_void_p),
    "kg_error_destroy": (None, c_void_p),
    "kg_device_kind": (c_char_p, c_size_t),
    "kg_device_destroy": (None, c_void_p),
    "kg_device_name": (c_char_p, c_void_p),
    "kg_device_description": (c_char_p, c_void_p),
    "kg_device_limit": (c_uint64, c_void_p, c_int),
    "kg_device_free": (None, c_void_p, c_void_p, c_void_p),
    "kg_kernel_destroy": (None, c_void_p),
    "kg_kernel_name": (c_char_p, c_void_p),
    "kg_dtype_name": (c_char_p, c_int),
    "kg_kernel_parameter_count": (c_size_t, c_void_p),
    "kg_kernel_parameter": (POINTER(CParameter), c_void_p, c_size_t),
    "kg_launch_destroy": (None, c_void_p),
    "kg_launch_set_stream": (None, c_void_p, c_void_p),
    "kg_record_workspace_bytes": (c_size_t, c_void_p),
    "kg_record_destroy": (None, c_void_p),
    "kg_source_destroy": (None, c_void_p),
}

# Functions that return a status: the arguments before `error`.
_FALLIBLE: dict[str, tuple[Any, ...]] = {
    "kg_device_open": (c_char_p, _OUT),
    "kg_device_allocate": (c_void_p, c_size_t, c_void_p, _OUT),
    "kg_device_write": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "kg_device_read": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "kg_device_wait": (c_void_p, c_void_p),
    "kg_kernel_load": (c_char_p, c_char_p, _NAMES, _OUT),
    "kg_kernel_find_parameter": (c_void_p, c_char_p, POINTER(POINTER(CParameter))),
    "kg_kernel_diff": (c_void_p, POINTER(CDiff), _OUT),
    "kg_launch_create": (c_void_p, c_void_p, _OUT),
    "kg_launch_set_shape": (c_void_p, _SHAPE, _SHAPE, c_size_t),
    "kg_launch_set_buffer": (c_void_p, c_char_p, c_void_p, c_int, c_size_t),
    "kg_launch_set_offset": (c_void_p, c_char_p, c_size_t),
    "kg_launch_set_int": (c_void_p, c_char_p, c_int64),
    "kg_launch_set_uint": (c_void_p, c_char_p, c_uint64),
    "kg_launch_set_float": (c_void_p, c_char_p, c_double),
    "kg_launch_set_option": (c_void_p, c_char_p, c_char_p),
    "kg_launch_run": (c_void_p,),
    "kg_launch_jvp": (c_void_p, POINTER(CTangent), c_size_t),
    "kg_launch_record": (c_void_p, _NAMES, c_size_t, _NAMES, c_size_t, _OUT),
    "kg_record_explain": (c_void_p, _NAMES),
    "kg_record_backward": (c_void_p, POINTER(c_void_p), POINTER(c_void_p), c_void_p),
}


def library_path() -> Path:
    """$KERNGRAD_LIBRARY, or else the library in this checkout's build folder."""
    if path := os.environ.get("KERNGRAD_LIBRARY"):
        return Path(path)
    suffix = "dylib" if sys.platform == "darwin" else "so"
    return Path(__file__).resolve().parents[2] / "build" / f"libkerngrad.{suffix}"


@functools.cache
def library() -> ctypes.CDLL:
    """The library with its functions declared, loaded at the first call."""
    try:
        loaded = ctypes.CDLL(str(library_path()))
    except OSError as cause:
        message = f"cannot load the library: {cause}; run `make`, or set KERNGRAD_LIBRARY"
        raise Error(Status.UNAVAILABLE, message) from cause
    fallible = {name: (c_int, *arguments, _OUT) for name, arguments in _FALLIBLE.items()}
    for name, (result, *arguments) in (_INFALLIBLE | fallible).items():
        function = getattr(loaded, name)
        function.restype = result
        function.argtypes = arguments
    return loaded


def text(value: bytes) -> str:
    return value.decode(errors="replace")


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns a status, and raises Error unless that is KG_OK."""
    error = c_void_p()
    status = Status(getattr(library(), name)(*arguments, ctypes.byref(error)))
    if status != Status.OK:
        raise _take_error(status, error)


def create(name: str, *arguments: object) -> int:
    """Like `call`, for a function whose last argument before `error` receives a pointer."""
    out = c_void_p()
    call(name, *arguments, ctypes.byref(out))
    return out.value or 0


def _take_error(status: Status, error: c_void_p) -> Error:
    api = library()
    file = api.kg_error_file(error)
    exception = Error(
        status,
        text(api.kg_error_message(error)),
        os.fsdecode(file) if file else None,
        api.kg_error_line(error),
        api.kg_error_column(error),
    )
    api.kg_error_destroy(error)
    return exception


def version() -> str:
    return text(library().kg_version())
