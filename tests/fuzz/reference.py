"""Runs a generated kernel without kerngrad: compiled as C++ against shim.h, or by NVRTC."""

import ctypes
import functools
import importlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import tempfile
from ctypes import c_bool, c_char_p, c_double, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.compare import Array
from tests.support.derivatives import Arrays

from .program import KERNEL_NAME, Program, respell

_HERE = Path(__file__).parent
_MAX_DECISIONS = 1 << 22


class InvalidKernel(Exception):
    """The generated kernel itself is at fault."""


class _Launch(ctypes.Structure):
    """As in shim.cpp."""

    _fields_ = (
        ("kernel", c_void_p),
        ("arguments", ctypes.POINTER(c_void_p)),
        ("grid", c_uint * 2),
        ("block", c_uint * 2),
        ("is_reversed", c_bool),
        ("noise", c_double),
        ("random", c_uint64),
        ("path", c_void_p),
        ("margins", c_void_p),
        ("capacity", c_size_t),
        ("decisions", c_size_t),
        ("fault", c_char_p),
    )


@dataclass(frozen=True)
class Run:
    """The written buffers, and by how much each comparison of floats held (below zero: failed)."""

    outputs: Arrays
    margins: Array


class Shim:
    """shim.cpp, compiled once in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / "shim.so"
        _compile(_HERE / "shim.cpp", self.path, "-O2")
        self.library = ctypes.CDLL(str(self.path))


class Reference:
    """A kernel compiled twice: as it is, and with a Probe for each of its floats."""

    def __init__(self, shim: Shim, program: Program) -> None:
        self._shim, self._program, self._parameters = shim, program, program.parameters
        self._margins = np.empty(_MAX_DECISIONS)
        with tempfile.TemporaryDirectory(dir=shim.directory) as directory:
            source, library = Path(directory, "kernel.cpp"), Path(directory, "kernel.so")
            source.write_text(_translation_unit(program))
            _compile(source, library, "-O0", str(shim.path))
            self._library = ctypes.CDLL(str(library))

    def direct(self, arguments: Arrays) -> Arrays:
        """The kernel's own results, with the threads in the opposite order from `probe`."""
        return self._run("direct", _copy(arguments), _Launch(is_reversed=True)).outputs

    def probe(
        self, arguments: Arrays, path: Run | None = None, noise: float = 0.0, noise_seed: int = 0
    ) -> Run:
        """The results in double, taking every decision as `path` did, with noise in each step."""
        launch = _Launch(noise=noise, random=noise_seed, path=path and path.margins.ctypes.data)
        widened = {
            name: array.astype(np.float64) if array.dtype.kind == "f" else array.copy()
            for name, array in arguments.items()
        }
        return self._run("probe", widened, launch)

    def _run(self, entry: str, arguments: Arrays, launch: _Launch) -> Run:
        pointers = [arguments[parameter.memory].ctypes.data for parameter in self._parameters]
        launch.kernel = ctypes.cast(getattr(self._library, f"run_{entry}"), c_void_p)
        launch.arguments = (c_void_p * len(pointers))(*pointers)
        launch.grid, launch.block = self._program.grid, self._program.block
        launch.margins, launch.capacity = self._margins.ctypes.data, self._margins.size
        self._shim.library.run_launch(ctypes.byref(launch))
        if launch.fault:
            raise InvalidKernel(launch.fault.decode())
        outputs = {p.name: arguments[p.name] for p in self._parameters if p.is_written}
        return Run(outputs, self._margins[: launch.decisions].copy())


def has_nvrtc() -> bool:
    return importlib.util.find_spec("cupy") is not None


def run_by_nvrtc(program: Program, arguments: Arrays) -> Arrays:
    """The written buffers after a launch on the GPU through CuPy."""
    os.environ.setdefault("CUPY_CACHE_IN_MEMORY", "1")
    cupy: Any = importlib.import_module("cupy")
    source = program.source().replace("__global__", 'extern "C" __global__')
    values = {name: cupy.asarray(a) if a.ndim else a[()] for name, a in arguments.items()}
    ordered = tuple(values[parameter.memory] for parameter in program.parameters)
    kernel = cupy.RawKernel(source, KERNEL_NAME)
    kernel(program.grid, program.block, ordered, shared_mem=program.shared_bytes)
    return {p.name: cupy.asnumpy(values[p.name]) for p in program.parameters if p.is_written}


def _copy(arguments: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arguments.items()}


def _translation_unit(program: Program) -> str:
    direct = respell(_with_entry(program, "direct"), program.dtype)
    return f'#include "shim.h"\n{direct}\n#define double Probe\n{_with_entry(program, "probe")}'


def _with_entry(program: Program, name: str) -> str:
    arguments = ", ".join(
        f"{'*' if parameter.count is None else ''}({parameter.c_type} *)arguments[{index}]"
        for index, parameter in enumerate(program.parameters)
    )
    return f"""namespace {name} {{
__shared__ double pool[{program.dynamic_shared_count + 1}];
{program.source("float64")}
extern "C" void run_{name}(void **arguments) {{ {KERNEL_NAME}({arguments}); }}
}}"""


@functools.cache
def _compiler() -> list[str]:
    """The system's C++ compiler, or else the importer's clang: the shim needs no C++ library."""
    if "CXX" in os.environ or shutil.which("c++"):
        return shlex.split(os.environ.get("CXX", "c++"))
    llvm_config = os.environ.get("KERNGRAD_LLVM_CONFIG", "llvm-config")
    return [subprocess.check_output([llvm_config, "--bindir"], text=True).strip() + "/clang"]


def _compile(source: Path, library: Path, *options: str) -> None:
    flags = ["-std=c++17", "-shared", "-fPIC", "-fno-exceptions", "-fno-strict-aliasing", "-w"]
    command = [*_compiler(), *flags, f"-I{_HERE}", str(source), *options, "-lm", "-o", str(library)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InvalidKernel(f"{shlex.join(command)} failed:\n{done.stderr}")
