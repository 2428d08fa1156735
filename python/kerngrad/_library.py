"""Finds the shared library, declares its functions and turns its errors into exceptions."""

import ctypes
import enum
import functools
import os
import reprlib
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

    __module__ = "kerngrad"  # as a traceback shows it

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


def bad_argument(message: str) -> Error:
    return Error(Status.BAD_ARGUMENT, f"error: {message}")


def unsupported(message: str) -> Error:
    return Error(Status.UNSUPPORTED, f"error: {message}")


def expect(name: str, value: object, kinds: Any, wanted: str) -> None:
    """Raises unless `value` is one of `kinds`. `wanted` describes them."""
    if not isinstance(value, kinds):
        raise bad_argument(f"`{name}` is {reprlib.repr(value)}; give {wanted}")


ALLOCATE = ctypes.CFUNCTYPE(c_void_p, ctypes.py_object, c_size_t, c_void_p)
RELEASE = ctypes.CFUNCTYPE(None, ctypes.py_object, c_void_p, c_void_p)


class CAllocator(ctypes.Structure):
    """kg_allocator. The state is the id of an object, which the callbacks receive."""

    _fields_ = (("allocate", ALLOCATE), ("release", RELEASE), ("state", c_void_p))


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
        ("is_shared", c_bool),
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


MAX_RANK = 8


class CLayout(ctypes.Structure):
    """kg_layout."""

    _fields_ = (
        ("dtype", c_int),
        ("rank", c_size_t),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class COperand(ctypes.Structure):
    """kg_operand."""

    _fields_ = (("name", c_char_p), ("array", c_void_p), ("number", c_double))


class CExample(ctypes.Structure):
    """kg_example."""

    _fields_ = (
        ("name", c_char_p),
        ("value", c_int64),
        ("dtype", c_int),
        ("is_null", c_bool),
        ("same_as", c_char_p),
    )


class CCheck(ctypes.Structure):
    """kg_check."""

    _fields_ = (("of", POINTER(c_char_p)), ("wrt", POINTER(c_char_p)))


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
_JVP = (c_void_p, POINTER(CTangent), c_size_t)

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
    "kg_launch_set_allocator": (None, c_void_p, POINTER(CAllocator)),
    "kg_record_reads": (c_bool, c_void_p, c_char_p),
    "kg_record_workspace_bytes": (c_size_t, c_void_p),
    "kg_record_destroy": (None, c_void_p),
    "kg_context_destroy": (None, c_void_p),
    "kg_context_set_stream": (None, c_void_p, c_void_p),
    "kg_context_bytes": (c_size_t, c_void_p, c_int),
    "kg_context_trim": (None, c_void_p),
    "kg_array_destroy": (None, c_void_p),
    "kg_array_layout": (POINTER(CLayout), c_void_p),
    "kg_array_device_pointer": (c_void_p, c_void_p),
    "kg_formula_destroy": (None, c_void_p),
    "kg_formula_operand": (c_char_p, c_void_p, c_size_t),
    "kg_formula_result": (c_char_p, c_void_p, c_size_t),
    "kg_tape_destroy": (None, c_void_p),
    "kg_string_destroy": (None, c_void_p),
}

# Functions that return a status: the arguments before `error`.
_FALLIBLE: dict[str, tuple[Any, ...]] = {
    "kg_device_open": (c_char_p, _OUT),
    "kg_device_allocate": (c_void_p, c_size_t, c_void_p, _OUT),
    "kg_device_write": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "kg_device_read": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "kg_device_wait": (c_void_p, c_void_p),
    "kg_device_poll": (c_void_p, c_void_p),
    "kg_device_copy": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "kg_device_zero": (c_void_p, c_void_p, c_size_t, c_void_p),
    "kg_kernel_load_text": (c_char_p, c_char_p, c_char_p, _NAMES, _OUT),
    "kg_kernel_check_repeatable": (c_void_p,),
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
    "kg_launch_check": (c_void_p, POINTER(CCheck), _OUT),
    "kg_launch_run": (c_void_p,),
    "kg_launch_jvp": _JVP,
    "kg_launch_jvp_many": (*_JVP, c_size_t),
    "kg_launch_record": (c_void_p, _NAMES, c_size_t, _NAMES, c_size_t, _OUT),
    "kg_launch_recall": (c_void_p, _NAMES, c_size_t, _NAMES, c_size_t, _OUT),
    "kg_launch_record_jvp": (*_JVP, c_size_t, _NAMES, c_size_t, _NAMES, c_size_t, _OUT),
    "kg_record_backward_jvp": (c_void_p, _OUT, _OUT, _OUT, _OUT, c_void_p),
    "kg_record_explain": (c_void_p, _NAMES),
    "kg_record_backward": (c_void_p, POINTER(c_void_p), POINTER(c_void_p), c_void_p),
    "kg_context_create": (c_void_p, _OUT),
    "kg_context_set_option": (c_void_p, c_char_p, c_char_p),
    "kg_context_set_allocator": (c_void_p, POINTER(CAllocator)),
    "kg_array_create": (c_void_p, c_int, c_size_t, POINTER(c_int64), c_void_p, _OUT),
    "kg_array_read": (c_void_p, c_void_p),
    "kg_array_wrap": (c_void_p, c_void_p, POINTER(CLayout), _OUT),
    "kg_array_set_tangents": (c_void_p, c_void_p),
    "kg_array_tangents": (c_void_p, _OUT),
    "kg_formula_parse": (c_char_p, _OUT),
    "kg_formula_map": (c_char_p, _OUT),
    "kg_formula_reduce": (c_char_p, c_char_p, POINTER(c_int), c_size_t, _OUT),
    "kg_formula_scan": (c_char_p, c_char_p, c_int, c_uint, _OUT),
    "kg_formula_use_file": (c_void_p, c_char_p, _NAMES),
    "kg_formula_eval": (c_void_p, c_void_p, POINTER(COperand), c_size_t, _OUT),
    "kg_formula_describe": (c_void_p, POINTER(COperand), c_size_t, POINTER(CLayout)),
    "kg_formula_diff": (c_void_p, POINTER(COperand), c_size_t, POINTER(CDiff), _OUT),
    "kg_tape_create": (c_void_p, _OUT),
    "kg_tape_watch": (c_void_p, c_void_p),
    "kg_tape_backward": (c_void_p, _OUT, _OUT, c_size_t),
    "kg_tape_gradient": (c_void_p, c_void_p, _OUT),
}


def library_path() -> Path:
    """$KERNGRAD_LIBRARY, or else the package's own, or that in this checkout's build folder."""
    if path := os.environ.get("KERNGRAD_LIBRARY"):
        return Path(path)
    name = "libkerngrad.dylib" if sys.platform == "darwin" else "libkerngrad.so"
    package = Path(__file__).resolve().parent
    installed = package / "native" / name
    return installed if installed.exists() else package.parent.parent / "build" / name


class _Library(ctypes.CDLL):
    """Declares each function at its first use. Every call releases the GIL."""

    def __getattr__(self, name: str) -> Any:
        if name not in _INFALLIBLE and name not in _FALLIBLE:
            raise AttributeError(name)
        function = self[name]
        result, *arguments = _INFALLIBLE.get(name) or (c_int, *_FALLIBLE[name], _OUT)
        function.restype = result
        function.argtypes = arguments
        setattr(self, name, function)  # only now may another thread find it
        return function


@functools.cache
def library() -> ctypes.CDLL:
    """The library, loaded at the first call."""
    try:
        return _Library(str(library_path()))
    except OSError as cause:
        message = f"cannot load the library: {cause}; run `make`, or set KERNGRAD_LIBRARY"
        raise Error(Status.UNAVAILABLE, message) from cause


def text(value: bytes) -> str:
    return value.decode(errors="replace")


def c_text(name: str, value: str) -> bytes:
    """`name` is the parameter that was given `value`."""
    expect(name, value, str, "a string")
    if "\0" in value:
        raise bad_argument(f"`{name}` holds a null character, which would end it; take that out")
    return value.encode(errors="surrogateescape")


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns a status, and raises Error unless that is KG_OK."""
    error = c_void_p()
    if status := getattr(library(), name)(*arguments, error):
        raise take_error(status, error)


def create(name: str, *arguments: object) -> int:
    """Like `call`, for a function whose last argument before `error` receives a pointer."""
    out = c_void_p()
    call(name, *arguments, ctypes.byref(out))
    return out.value or 0


def take_error(status: int, error: c_void_p) -> Error:
    api = library()
    file = api.kg_error_file(error)
    exception = Error(
        Status(status),
        text(api.kg_error_message(error)),
        os.fsdecode(file) if file else None,
        api.kg_error_line(error),
        api.kg_error_column(error),
    )
    api.kg_error_destroy(error)
    return exception


def version() -> str:
    return text(library().kg_version())
