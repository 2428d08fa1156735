"""Several tangents at once and second derivatives, checked against the first-order modes."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kerngrad import Record
from kerngrad._library import CTangent, call, create
from kerngrad._objects import c_pointers, c_strings

from .case import Case, Result
from .compare import Array, assert_close, uneven
from .derivatives import Arrays
from .memory import Buffer, Memory

# By type: the step of a difference of gradients, its error, and the error of rounding alone.
STEPS = {"float64": 2.0**-18, "float32": 2.0**-8}
DIFFERENCE_TOLERANCES = {"float64": 1e-6, "float32": 4e-3}
ROUNDING_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3}


@dataclass
class SecondOrder(Result):
    gradient_tangents: Arrays = dataclasses.field(default_factory=dict)


class Directed(Case):
    """Here a tangent has one more axis in front, for the directions."""

    takes_one_direction = False  # in each second derivative, as the order of its atomics matters

    @classmethod
    def of(cls, case: Case) -> "Directed":
        directed = cls(**{f.name: getattr(case, f.name) for f in dataclasses.fields(case)})
        directed.kernel = case.kernel
        return directed

    def draw(self, names: Sequence[str], count: int, first_seed: int = 300) -> Arrays:
        values = {name: self._value(name) for name in names}
        return {
            name: uneven((count, *value.shape), seed, dtype=value.dtype)
            for seed, (name, value) in enumerate(values.items(), first_seed)
        }

    def jvp_many(self, tangents: Arrays, in_place: bool = False) -> Result:
        with self._launch() as (launch, memory, buffers):
            request, finals, _alive = self._request(memory, tangents, in_place)
            call("kg_launch_jvp_many", launch.handle, *request)
            self.device.wait()
            return Result(_read(buffers), tangents=_read(finals))

    def second(
        self,
        tangents: Arrays,
        seeds: Mapping[str, ArrayLike],
        wrt: Sequence[str],
        seed_tangents: Arrays | None = None,
    ) -> SecondOrder:
        if self.takes_one_direction and (count := len(next(iter(tangents.values())))) > 1:
            parts = [
                self.second(_slice(tangents, k), seeds, wrt, _slice(seed_tangents or {}, k))
                for k in range(count)
            ]
            return dataclasses.replace(
                parts[0],
                tangents=_join([part.tangents for part in parts]),
                gradient_tangents=_join([part.gradient_tangents for part in parts]),
            )
        with self._launch() as (launch, memory, buffers):
            request, finals, _alive = self._request(memory, tangents, in_place=False)
            names = (c_strings(list(seeds)), len(seeds), c_strings(wrt), len(wrt))
            handle = create("kg_launch_record_jvp", launch.handle, *request, *names)
            given = [memory.upload(self._like(name, seed)) for name, seed in seeds.items()]
            moving = [memory.upload(seed_tangents[n]) for n in seeds] if seed_tangents else []
            gradients = {name: memory.poisoned(self._value(name)) for name in wrt}
            products = {name: self._planes(memory, name, request[-1]) for name in wrt}
            lists = given, moving, gradients.values(), products.values()
            pointers = [c_pointers([b.pointer for b in some]) if some else None for some in lists]
            with Record(handle, list(seeds), wrt):
                for _ in range(2):
                    call("kg_record_backward_jvp", handle, *pointers, None)
                self.device.wait()
            return SecondOrder(_read(buffers), _read(gradients), _read(finals), 0, _read(products))

    def check_directions(self, names: Sequence[str], count: int, in_place: bool = False) -> None:
        """All directions at once give what each gives alone."""
        tangents = self.draw(names, count)
        together = self.jvp_many(tangents, in_place)
        for k in range(count):
            alone = self.jvp(_plane(tangents, k))
            _assert_alike(_plane(together.tangents, k), alone.tangents, f"tangent {k}")
        _assert_alike(together.outputs, alone.outputs, "result")

    def check_second(self, seeded: Sequence[str], wrt: Sequence[str]) -> float:
        """Checks two Hessian-vector products, and gives the share of elements that were compared
        with a difference of gradients. At the others, a kink lies within the step."""
        tangents, moving = self.draw(wrt, 2), self.draw(seeded, 2, first_seed=400)
        seeds = _plane(self.draw(seeded, 1, first_seed=500), 0)
        result, first = self.second(tangents, seeds, wrt), self.grad(seeds, wrt)
        _assert_alike(result.outputs, first.outputs, "result")
        _assert_alike(result.gradients, first.gradients, "gradient")
        _assert_alike(_plane(result.tangents, 1), self.jvp(_plane(tangents, 1)).tangents, "tangent")
        _assert_symmetric(tangents, result.gradient_tangents)

        products = _plane(result.gradient_tangents, 1)
        linear = self.grad(_plane(moving, 1), wrt).gradients
        both = _plane(self.second(tangents, seeds, wrt, moving).gradient_tangents, 1)
        _assert_alike(both, {n: products[n] + linear[n] for n in wrt}, "with moving seeds")
        return self._compare_with_differences(_plane(tangents, 1), seeds, first.gradients, products)

    def _compare_with_differences(
        self, direction: Arrays, seeds: Arrays, gradients: Arrays, products: Arrays
    ) -> float:
        dtype = min((a.dtype for a in direction.values()), key=lambda t: t.itemsize).name
        step, tolerance = STEPS[dtype], DIFFERENCE_TOLERANCES[dtype]
        far, near = (self._difference(direction, seeds, h) for h in (step, step / 2))
        shares = []
        for name, product in products.items():
            expected = (4 * near[name] - far[name]) / 3
            scale = np.abs(expected) + _typical(product) + _typical(gradients[name]) + 0.01
            is_smooth = np.abs(near[name] - far[name]) <= tolerance * scale
            errors = np.where(is_smooth, np.abs(product - expected) / scale, 0)
            # A kink too small for that test leaves 7/3 of the tolerance in `expected`.
            assert np.all(errors <= 3 * tolerance), f"product for {name}: error {errors.max():.1e}"
            shares.append(is_smooth.ravel())
        return float(np.concatenate(shares).mean())

    def _difference(self, direction: Arrays, seeds: Arrays, step: float) -> Arrays:
        left, right = (
            self._moved(direction, h).grad(seeds, list(direction)) for h in (-step, step)
        )
        return {
            name: (right.gradients[name].astype(np.float64) - left.gradients[name]) / (2 * step)
            for name in direction
        }

    def _moved(self, direction: Arrays, step: float) -> Case:
        moved = {
            name: self._like(name, self._value(name) + step * t) for name, t in direction.items()
        }
        arrays = {id(self.arguments[name]): a for name, a in moved.items() if a.ndim}
        case = Directed.of(self)
        case.arguments = {name: arrays.get(id(a), a) for name, a in self.arguments.items()}
        case.arguments |= {name: float(a) for name, a in moved.items() if not a.ndim}
        return case

    def _planes(self, memory: Memory, name: str, count: int) -> Buffer:
        value = self._value(name)
        return memory.poisoned(np.empty((count, *value.shape), value.dtype))

    def _request(
        self, memory: Memory, tangents: Arrays, in_place: bool
    ) -> tuple[tuple[Any, int, int], dict[str, Buffer], Arrays]:
        """The arguments of a call, the final tangents, and the host memory that it points to."""
        count = len(next(iter(tangents.values())))
        numbers = {n: t.astype(np.float64) for n, t in tangents.items() if t.ndim == 1}
        starts = {n: memory.upload(t) for n, t in tangents.items() if n not in numbers}
        finals = {
            name: starts[name] if in_place and name in starts else self._planes(memory, name, count)
            for name in self._written(tangents)
        }
        initial = {n: a.ctypes.data for n, a in numbers.items()} | _pointers(starts)
        items = [
            CTangent(name.encode(), initial.get(name), _pointers(finals).get(name), 0)
            for name in {**tangents, **finals}
        ]
        return ((CTangent * len(items))(*items), len(items), count), finals, numbers


def _read(buffers: Mapping[str, Buffer]) -> Arrays:
    return {name: buffer.read() for name, buffer in buffers.items()}


def _pointers(buffers: Mapping[str, Buffer]) -> dict[str, int]:
    return {name: buffer.pointer for name, buffer in buffers.items()}


def _plane(arrays: Arrays, k: int) -> Arrays:
    return {name: array[k] for name, array in arrays.items()}


def _slice(arrays: Arrays, k: int) -> Arrays:
    return {name: array[k : k + 1] for name, array in arrays.items()}


def _join(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _typical(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64))))


def _assert_alike(actual: Arrays, expected: Arrays, label: str) -> None:
    for name, wanted in expected.items():
        tolerance = ROUNDING_TOLERANCES.get(wanted.dtype.name, 0.0)
        one = wanted.dtype.type(1)  # so that rounding errors beside zeros have a scale
        assert_close(
            np.append(actual[name], one), np.append(wanted, one), tolerance, f"{label} of {name}"
        )


def _terms(xs: Arrays, ys: Arrays) -> Iterator[Array]:
    return (np.ravel(xs[name].astype(np.float64) * ys[name]) for name in xs)


def _assert_symmetric(tangents: Arrays, products: Arrays) -> None:
    """u . H v = v . H u, to rounding and wherever the kinks are."""
    first, second = (
        np.concatenate(list(_terms(_plane(tangents, k), _plane(products, 1 - k)))) for k in (0, 1)
    )
    tolerance = max(ROUNDING_TOLERANCES[t.dtype.name] for t in tangents.values())
    room = tolerance * (np.linalg.norm(first) + np.linalg.norm(second) + 1)
    assert abs(first.sum() - second.sum()) <= room, f"{first.sum()} is not {second.sum()}"
