"""Builds a file that `Kernel.diff` has printed, and calls its host functions by parameter name."""

import ctypes
import re
import subprocess
from collections.abc import Mapping, Sequence
from ctypes import c_char_p, c_uint, c_void_p
from pathlib import Path
from typing import Any

from ._library import Error, Status, text
from ._objects import Shape, c_shape

WARNINGS = ("-Wall", "-Wextra", "-Werror")
COMMANDS = {
    ".c": ("cc", *WARNINGS, "-shared", "-fPIC"),
    ".cu": ("nvcc", "-Werror=all-warnings", "-shared", f"-Xcompiler=-fPIC,{','.join(WARNINGS)}"),
}

_SCALARS: dict[str, Any] = {
    **{"bool": ctypes.c_bool, "float": ctypes.c_float, "double": ctypes.c_double},
    **{"int": ctypes.c_int, "unsigned": c_uint, "size_t": ctypes.c_size_t},
    **{
        f"{name}_t": getattr(ctypes, f"c_{name}")
        for name in ("int8", "uint8", "int16", "uint16", "int64", "uint64")
    },
}


class _Dim3(ctypes.Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))


def build(source: Path, flags: Sequence[str] = ()) -> Path:
    """Makes a shared library beside `source`. Any warning is an error."""
    library = source.with_suffix(".so")
    command = [*COMMANDS[source.suffix], *flags, str(source), "-o", str(library), "-lm"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0 or done.stderr:
        raise Error(Status.BAD_SOURCE, f"{' '.join(command)}\n{done.stderr}")
    return library


class PrintedFile:
    """The host functions that `source` declares, from the library that `build` made of it."""

    def __init__(self, source: Path) -> None:
        self._library = ctypes.CDLL(str(source.with_suffix(".so")))
        found = re.findall(r"^(?:const char \*|void )(\w+)\(([^)]*)\);", source.read_text(), re.M)
        self._functions = {name.rpartition("_")[2]: (name, rest) for name, rest in found}
        self._launch = c_void_p()

    def parameters(self, verb: str) -> dict[str, str]:
        """The types by name of the function that `verb`, such as "forward", ends the name of."""
        pairs = re.findall(r"\s*([^,]*?) ?(\w+)(?:,|$)", self._functions[verb][1])
        return {name: declared for declared, name in pairs}

    def call(self, verb: str, values: Mapping[str, Any]) -> None:
        """Takes pointers as integers. The stream defaults to 0, and the launch is kept here."""
        values = {"stream": 0, "launch": None, **values}
        function = getattr(self._library, self._functions[verb][0])
        function.restype = None if verb == "release" else c_char_p
        message = function(*(self._convert(t, values[n]) for n, t in self.parameters(verb).items()))
        if verb == "release":
            self._launch = c_void_p()
        if message:
            raise Error(Status.BAD_ARGUMENT, text(message))  # a file has no kinds of error

    def _convert(self, declared: str, value: Shape | Any) -> object:
        if "_launch *" in declared:
            return ctypes.byref(self._launch) if declared.endswith("**") else self._launch
        if declared == "dim3":
            return _Dim3(*c_shape(value))
        return _SCALARS.get(declared, c_void_p)(value)
