"""A kernel's source with a launch and NumPy arguments, run in this process."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kerngrad import Device, Error, Kernel, Launch, Status, Tangent

from .compare import Array, assert_close, assert_equal, uneven
from .derivatives import Arrays, LinearMap, Reference, complex_step, evaluate, is_float, transpose
from .memory import Buffer, Memory


@dataclass
class Result:
    """Arrays by parameter name, in the shapes given. `result["y"]` is `result.outputs["y"]`."""

    outputs: Arrays
    gradients: Arrays = field(default_factory=dict)
    tangents: Arrays = field(default_factory=dict)
    workspace_bytes: int = 0

    def __getitem__(self, name: str) -> Array:
        return self.outputs[name]


@dataclass
class Case:
    """Every call starts from `arguments`, which it leaves unchanged. Fields may be set between."""

    device: Device
    path: Path
    grid: int | Sequence[int]
    block: int | Sequence[int]
    arguments: dict[str, Any]
    shared_bytes: int = 0
    kernel_name: str | None = None
    compile_options: Sequence[str] = ()
    launch_options: dict[str, Any] = field(default_factory=dict)
    offsets: dict[str, int] = field(default_factory=dict)

    @functools.cached_property
    def kernel(self) -> Kernel:
        return Kernel(self.path, self.kernel_name, self.compile_options)

    def run(self) -> Result:
        with self._launch() as (launch, _, buffers):
            launch.run()
            self.device.wait()
            return Result(_read(buffers))

    def jvp(self, tangents: Mapping[str, ArrayLike]) -> Result:
        """Gives the final tangent of every floating-point buffer that the kernel may write."""
        with self._launch() as (launch, memory, buffers):
            finals = {name: memory.poisoned(self._value(name)) for name in self._written(tangents)}
            items = [
                self._tangent(memory, name, tangents.get(name), finals.get(name))
                for name in {**tangents, **finals}
            ]
            launch.jvp(items)
            self.device.wait()
            return Result(_read(buffers), tangents=_read(finals))

    def grad(self, seeds: Mapping[str, ArrayLike], wrt: Sequence[str], repeats: int = 1) -> Result:
        """Gives the last of `repeats` backward passes, which must change no seed and no buffer."""
        with self._launch() as (launch, memory, buffers), launch.record(list(seeds), wrt) as record:
            self.device.wait()
            outputs = _read(buffers)
            sources = [memory.upload(self._like(name, seed)) for name, seed in seeds.items()]
            for _ in range(repeats):
                gradients = {name: memory.poisoned(self._value(name)) for name in wrt}
                record.backward([s.pointer for s in sources], [gradients[n].pointer for n in wrt])
                self.device.wait()
            for source in sources:
                assert_equal(source.read(), source.initial, "a seed after the backward pass")
            for name, buffer in buffers.items():
                assert_equal(buffer.read(), outputs[name], f"{name} after the backward pass")
            return Result(outputs, _read(gradients), workspace_bytes=record.workspace_bytes)

    def explain(self, seeded: Sequence[str], wrt: Sequence[str]) -> list[str]:
        """The lines of the explanation after a backward pass, without the source's path."""
        with self._launch() as (launch, memory, _), launch.record(seeded, wrt) as record:
            seeds = [memory.upload(self._like(name, 1)).pointer for name in seeded]
            record.backward(seeds, [memory.poisoned(self._value(name)).pointer for name in wrt])
            self.device.wait()
            return record.explain().replace(f"{self.path}:", "").splitlines()

    def examine(self, wrt: Sequence[str] | None = None) -> str:
        """The report of kerngrad's own check."""
        with self._launch() as (launch, _, _):
            return launch.check(wrt=wrt)

    def check(
        self,
        reference: Reference,
        wrt: Sequence[str] = (),
        tolerance: float | None = None,
        pull: LinearMap | None = None,
    ) -> Result:
        """Compares the results and both derivatives with those of a NumPy function.

        `reference` takes the arguments by name and returns the final contents of buffers by name.
        It is differentiated by the complex step, so it must accept complex arrays, use analytic
        functions and compare `.real` parts. `wrt` is every floating-point argument by default.
        `reference` runs once for each of their elements, unless `pull` maps seeds to gradients.
        """
        arguments = {name: self._rounded(name) for name in self.arguments}
        outputs = evaluate(reference, arguments)
        wrt = wrt or [name for name, value in arguments.items() if is_float(value)]
        return self.check_linear(outputs, complex_step(reference, arguments), wrt, tolerance, pull)

    def check_linear(
        self,
        outputs: Mapping[str, ArrayLike],
        push: LinearMap,
        wrt: Sequence[str],
        tolerance: float | None = None,
        pull: LinearMap | None = None,
    ) -> Result:
        """Like `check`, given the results and `push`, which maps tangents to final tangents."""
        directions = self._draw(wrt, first_seed=100)
        pushed = push(_widened(directions))
        seeds = self._draw([name for name in pushed if is_float(self._value(name))], first_seed=200)
        plain, forward = self.run(), self.jvp(directions)
        reverse = self.grad(seeds, wrt, repeats=2)
        for mode, result in ("run", plain), ("jvp", forward), ("grad", reverse):
            for name, expected in outputs.items():
                assert_close(result[name], expected, tolerance, f"{name} after {mode}")
        for name in seeds:
            assert_close(forward.tangents[name], pushed[name], tolerance, f"tangent of {name}")
        pulled = pull(_widened(seeds)) if pull else transpose(push, directions, seeds)
        for name in wrt:
            assert_close(reverse.gradients[name], pulled[name], tolerance, f"gradient of {name}")
        return reverse

    def check_slopes(self, y: ArrayLike, tolerance: float | None = None, **slopes: Array) -> None:
        """Like `check`, where `y[i]` depends on element i of each named buffer, with that slope."""
        self.check_linear(
            {"y": y},
            lambda tangents: {"y": np.sum([slopes[n] * tangents[n] for n in slopes], axis=0)},
            list(slopes),
            tolerance,
            lambda seeds: {name: slope * seeds["y"] for name, slope in slopes.items()},
        )

    def lines_with(self, text: str) -> list[int]:
        """The numbers of the source's lines that hold `text`."""
        lines = self.path.read_text().splitlines()
        return [number for number, line in enumerate(lines, 1) if text in line]

    @contextlib.contextmanager
    def refuses(self, status: Status, *words: str, at: str | None = None) -> Iterator[None]:
        """The body fails with `status`, at a line that holds `at`, and says each of `words`."""
        try:
            yield
        except Error as error:
            assert error.status == status, f"{error.status.name}, not {status.name}: {error}"
            assert at is None or error.line in self.lines_with(at), f"not at `{at}`: {error}"
            # Neither the file's name nor the quoted source counts as saying something.
            cause = error.message.splitlines()[0].split("error: ", 1)[-1]
            assert all(word in cause for word in words), f"lacks one of {words}: {error}"
        else:
            raise AssertionError(f"succeeded where {status.name} was expected")

    @contextlib.contextmanager
    def _launch(self) -> Iterator[tuple[Launch, Memory, dict[str, Buffer]]]:
        with Memory(self.device) as memory, Launch(self.kernel, self.device) as launch:
            launch.set_shape(self.grid, self.block, self.shared_bytes)
            for name, value in self.launch_options.items():
                launch.set_option(name, str(value))
            yield launch, memory, self._bind(launch, memory)

    def _bind(self, launch: Launch, memory: Memory) -> dict[str, Buffer]:
        arrays = {name: a for name, a in self.arguments.items() if isinstance(a, np.ndarray)}
        distinct = {id(array): array for array in arrays.values()}
        copies = {key: memory.upload(array) for key, array in distinct.items()}
        for name, value in self.arguments.items():
            if name in arrays:
                launch.set_buffer(name, copies[id(value)].pointer, value.dtype.name, value.size)
            elif value is None:
                launch.set_buffer(name, 0, self.kernel.find_parameter(name).dtype, 0)
            else:
                launch.set_scalar(name, value.item() if isinstance(value, np.generic) else value)
        for name, offset in self.offsets.items():
            launch.set_offset(name, offset)
        return {name: copies[id(array)] for name, array in arrays.items()}

    def _written(self, preferred: Mapping[str, object]) -> list[str]:
        """One name for each written floating-point buffer, from `preferred` where it has one."""
        written = [p.name for p in self.kernel.parameters if p.is_written]
        arrays = [name for name in written if is_float(self.arguments.get(name))]
        names = {id(self.arguments[name]): name for name in arrays}
        names |= {key: name for name in preferred if (key := id(self.arguments[name])) in names}
        return list(names.values())

    def _tangent(
        self, memory: Memory, name: str, direction: ArrayLike | None, final: Buffer | None
    ) -> Tangent:
        if not isinstance(self.arguments[name], np.ndarray):
            return Tangent(name, scalar=float(np.asarray(direction)))
        initial = 0 if direction is None else memory.upload(self._like(name, direction)).pointer
        return Tangent(name, initial, final.pointer if final else 0)

    def _value(self, name: str) -> Array:
        """An argument as an array of its parameter's type."""
        value = self.arguments[name]
        if isinstance(value, np.ndarray):
            return value
        return np.array(value, self.kernel.find_parameter(name).dtype)

    def _rounded(self, name: str) -> Any:
        value = self.arguments[name]
        return self._value(name) if isinstance(value, float) else value

    def _like(self, name: str, values: ArrayLike) -> Array:
        like, array = self._value(name), np.asarray(values)
        shaped = array.reshape(like.shape) if array.ndim else np.full(like.shape, array)
        return shaped.astype(like.dtype)

    def _draw(self, names: Sequence[str], first_seed: int) -> Arrays:
        return {
            name: self._like(name, uneven(self._value(name).shape, seed, dtype=np.float64))
            for seed, name in enumerate(names, first_seed)
        }


def _read(buffers: Mapping[str, Buffer]) -> Arrays:
    return {name: buffer.read() for name, buffer in buffers.items()}


def _widened(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float64) for name, array in arrays.items()}
