"""A `Case` whose derivatives run through a printed file, and not through the library."""

import itertools
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pytest
from numpy.typing import ArrayLike

from kerngrad import Example
from kerngrad._printed import PrintedFile, build

from .case import Case, Result
from .memory import Buffer, Memory

_numbers = itertools.count()


@dataclass
class PrintedCase(Case):
    """Prints for the device at the first `grad` or `jvp`, and keeps that file for later launches.

    `tuning` is "none", "block", or "launch" to give the whole of the first launch as the example.
    """

    tuning: str = "none"
    flags: Sequence[str] = ()
    edit: Callable[[str], str] = str  # of the text before it is built
    source: str = ""  # of the file that was last used
    files: dict[object, tuple[PrintedFile, str]] = field(default_factory=dict)

    def in_library(self) -> Case:
        """The same launch, as the library runs it."""
        case = Case(**{own.name: getattr(self, own.name) for own in fields(Case)})
        case.kernel = self.kernel
        return case

    def jvp(self, tangents: Mapping[str, ArrayLike]) -> Result:
        written = self._written(tangents)
        file = self._file(True, written, list(tangents))
        with Memory(self.device) as memory:
            values, buffers = self._values(memory)
            memories = {name: memory.poisoned(self._value(name)) for name in written}
            for name, tangent in tangents.items():
                if name in buffers:
                    memories[name] = memory.upload(self._like(name, tangent))
                else:
                    values[self._derivative(name)] = float(np.asarray(tangent))
            values |= {self._derivative(name): b.pointer for name, b in memories.items()}
            self._call(file, "jvp", values)
            return Result(_read(buffers), tangents={n: memories[n].read() for n in written})

    def grad(self, seeds: Mapping[str, ArrayLike], wrt: Sequence[str], repeats: int = 1) -> Result:
        file = self._file(False, list(seeds), wrt)
        with Memory(self.device) as memory:
            values, buffers = self._values(memory)
            self._call(file, "forward", values)
            for name, seed in seeds.items():
                own = self._derivative(name)
                own += "_in" if f"{own}_in" in file.parameters("backward") else ""
                values[own] = memory.upload(self._like(name, seed)).pointer
            for _ in range(repeats):
                gradients = {self._derivative(n): memory.poisoned(self._value(n)) for n in wrt}
                self._call(file, "backward", values | {n: b.pointer for n, b in gradients.items()})
            file.call("release", {})
            return Result(_read(buffers), {n: gradients[self._derivative(n)].read() for n in wrt})

    def _call(self, file: PrintedFile, verb: str, values: Mapping[str, Any]) -> None:
        """The file adds an underscore to a name that a language has taken."""
        file.call(verb, {f"{name}_": value for name, value in values.items()} | dict(values))
        if self.device.kind == "cuda":
            file.call("wait", {})

    def _first_name(self, name: str) -> str:
        """Of those that the same array is passed under."""
        value = self.arguments[name]
        if not isinstance(value, np.ndarray):
            return name
        return next(p.name for p in self.kernel.parameters if self.arguments.get(p.name) is value)

    def _derivative(self, name: str) -> str:
        return f"d_{_identifier(self._first_name(name))}"

    def _values(self, memory: Memory) -> tuple[dict[str, Any], dict[str, Buffer]]:
        values = {"grid_dim": self.grid, "block_dim": self.block, "shared_bytes": self.shared_bytes}
        buffers: dict[str, Buffer] = {}
        for parameter in self.kernel.parameters:
            name, own = parameter.name, _identifier(parameter.name)
            value = self.arguments.get(name)
            if isinstance(value, np.ndarray):
                buffers[name] = buffers.get(self._first_name(name)) or memory.upload(value)
                values |= {own: buffers[name].pointer, f"{own}_count": value.size}
            else:
                values |= {own: 0 if value is None else value, f"{own}_count": 0}
        return values, buffers

    def _examples(self) -> list[Example]:
        examples = []
        for name, value in self.arguments.items():
            parameter = self.kernel.find_parameter(name)
            is_needed = self.tuning == "launch" or parameter.takes_any_type or parameter.is_optional
            if self._first_name(name) != name:
                examples.append(Example(name, same_as=self._first_name(name)))
            elif is_needed and isinstance(value, np.ndarray):
                examples.append(Example(name, value.size, value.dtype.name))
            elif is_needed and value is None:
                examples.append(Example(name, is_null=True))
            elif is_needed and isinstance(value, int | np.integer):
                examples.append(Example(name, int(value)))
        return examples

    def _file(self, is_forward: bool, of: Sequence[str], wrt: Sequence[str]) -> PrintedFile:
        key = (is_forward, tuple(of), tuple(wrt))
        is_cuda = self.device.kind == "cuda"
        if is_cuda and not shutil.which("nvcc"):
            pytest.skip("nvcc is not on PATH")
        if key not in self.files:
            source = self.kernel.diff(
                "cuda" if is_cuda else "c",
                is_forward=is_forward,
                of=of,
                wrt=wrt,
                block=None if self.tuning == "none" else self.block,
                grid=self.grid if self.tuning == "launch" else None,
                shared_bytes=self.shared_bytes,
                examples=self._examples(),
                options={name: str(value) for name, value in self.launch_options.items()},
            )
            path = self.path.with_name(f"printed{next(_numbers)}.{'cu' if is_cuda else 'c'}")
            source = self.edit(source)
            path.write_text(source)
            build(path, self.flags)
            self.files[key] = PrintedFile(path), source
        file, self.source = self.files[key]
        return file


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _read(buffers: Mapping[str, Buffer]) -> dict[str, Any]:
    return {name: buffer.read() for name, buffer in buffers.items()}
