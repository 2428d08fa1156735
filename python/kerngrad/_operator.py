"""An operator: a kernel or formula that is called like a function, on any framework's arrays."""

import abc
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from . import _pickles
from ._calls import Arrays, Call, Numbers, Positions, Pullback
from ._library import bad_argument, expect
from ._spaces import Array, CupySpace, NumpySpace, Space, Spec

MOST_CALLS = 256  # sets of shapes that an operator remembers

Description = Spec | float | None  # of an argument
_Call = TypeVar("_Call", bound=Call)
Gradients = Callable[..., dict[str, Array]]
Origin = tuple[str, dict[str, Any]]  # the function that made an operator, and its plain arguments

# By `_key`. Compiled graphs can hold text, but no objects.
operators: "weakref.WeakValueDictionary[str, Operator[Any]]" = weakref.WeakValueDictionary()
_keys = itertools.count()


class Operator(abc.ABC, Generic[_Call]):
    """A function of NumPy, PyTorch, JAX or CuPy arrays that the framework can differentiate.

    It takes its `arguments` in order or by name, changes none of them, and returns its `results`:
    one array, or a tuple of several. Numbers have no derivative, but 0-d arrays do.

    The classes of operators are for annotations; `load`, `formula` and their like make them.
    """

    def __init__(
        self, origin: Origin, arguments: Sequence[str], results: Sequence[str], decisive: set[str]
    ) -> None:
        """`decisive` names the arguments whose values, if they are numbers, decide a Call."""
        self._origin = origin
        self.arguments = tuple(arguments)
        self.results = tuple(results)
        self._key = str(next(_keys))
        self._is_decisive = tuple(name in decisive for name in arguments)
        self._calls: dict[Hashable, _Call] = {}
        self._shortcuts: dict[Hashable, Any] = {}  # for a Front to keep what it has worked out
        operators[self._key] = self

    def __deepcopy__(self, memo: object) -> "Operator[_Call]":
        return self  # it never changes

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickles.restore, (_pickles.VERSION, *self._origin)

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        if named or len(given) != len(self.arguments):
            given = self._arrange(given, named)
        return _unpack(_find_front(given).apply(self, given))

    def vjp(
        self, /, *given: Any, wrt: Sequence[str] | None = None, **named: Any
    ) -> tuple[Any, Gradients]:
        """The results, and a function from seeds to gradients by name.

        That takes one seed for each floating-point result. `wrt` defaults to every floating-point
        array. The arguments must stay unchanged while the function is in use.
        """
        front, call, arrays, numbers, positions = self._request(given, named, wrt)
        results, pull = front.vjp(call, arrays, numbers, positions)

        def gradients(*seeds: Array) -> dict[str, Array]:
            _check_derivatives("seeds", seeds, call.float_outputs, front, arrays)
            found = pull(seeds) if positions else []
            return dict(zip((call.names[i] for i in positions), found, strict=True))

        return _unpack(results), gradients

    def jvp(self, /, *given: Any, tangents: Mapping[str, Array], **named: Any) -> tuple[Any, Any]:
        """The results, and the tangents of the floating-point ones, from one run."""
        expect("tangents", tangents, Mapping, 'them by name, as in {"x": array}')
        front, call, arrays, numbers, positions = self._request(given, named, list(tangents))
        directions = [tangents[call.names[i]] for i in positions]
        _check_derivatives(
            "tangents", directions, [call.inputs[i] for i in positions], front, arrays
        )
        results = front.jvp(call, arrays, numbers, dict(zip(positions, directions, strict=True)))
        return _unpack(results[0]), _unpack(results[1])

    def source(
        self,
        /,
        *given: Any,
        target: str = "cuda",
        mode: str = "reverse",
        wrt: Sequence[str] | None = None,
        **named: Any,
    ) -> str:
        """The derivative as source that builds without kerngrad.

        A kernel's is tuned for these arguments, and a formula's serves their shapes alone.
        """
        if mode not in ("reverse", "forward"):
            raise bad_argument(f"there is no mode `{mode}`; choose reverse or forward")
        _, call, _, numbers, positions = self._request(given, named, wrt)
        return self._print(call, numbers, positions, target, mode == "forward")

    @abc.abstractmethod
    def _print(
        self, call: _Call, numbers: Numbers, wrt: Positions, target: str, is_forward: bool
    ) -> str: ...

    @abc.abstractmethod
    def _result_specs(self, descriptions: Sequence[Description]) -> tuple[Spec, ...]:
        """Lengths may be a tracer's symbols."""

    @abc.abstractmethod
    def _make_call(self, descriptions: Sequence[Description]) -> _Call: ...

    def _arrange(self, given: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        rest = self.arguments[len(given) :]
        if len(given) + len(named) == len(self.arguments) and all(name in named for name in rest):
            return (*given, *[named[name] for name in rest])
        problems = [f"`{name}` is missing" for name in rest if name not in named]
        problems += [f"`{name}` is one too many" for name in named if name not in rest]
        problem = problems[0] if problems else f"is given {len(given)} arguments"
        raise TypeError(f"{self!r} takes ({', '.join(self.arguments)}), but {problem}")

    def _request(
        self, given: tuple[Any, ...], named: Mapping[str, Any], wrt: Sequence[str] | None
    ) -> "tuple[Front, _Call, list[Array], list[float], Positions]":
        given = self._arrange(given, named)
        front = _find_front(given)
        self._describe(given, front.describe)  # refuses an array that has no shape
        call, arrays, numbers = self._bind(given, front.describe)
        return front, call, arrays, numbers, _find_floats(wrt, call)

    def _bind(
        self, given: Sequence[Any], describe: Callable[[str, Any], Spec]
    ) -> tuple[_Call, list[Array], list[float]]:
        """Sorts the arguments into arrays and numbers, and finds their Call. It must be quick."""
        arrays, numbers = [], []
        key: list[object] = [describe]
        for value, is_decisive in zip(given, self._is_decisive, strict=False):
            if isinstance(value, NUMBERS):
                numbers.append(value := plain(value))
                key.append((type(value), value) if is_decisive else type(value))
            elif value is None:
                key.append(None)
            else:
                arrays.append(value)
                key += (type(value), getattr(value, "shape", None), getattr(value, "dtype", None))
        call = self._calls.get(whole := tuple(key))
        if call is None:
            call = self._make_call(self._describe(given, describe))
            if len(self._calls) >= MOST_CALLS:
                self._calls.clear()
            self._calls[whole] = call
        return call, arrays, numbers

    def _describe(
        self, given: Sequence[Any], describe: Callable[[str, Any], Spec]
    ) -> list[Description]:
        pairs = zip(self.arguments, given, strict=True)
        return [describe(name, value) if is_array(value) else plain(value) for name, value in pairs]


NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def is_array(value: object) -> bool:
    return value is not None and not isinstance(value, NUMBERS)


def plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def as_names(what: str, names: Iterable[str]) -> tuple[str, ...]:
    expect(what, names, Iterable, "a name or a list of names")
    return (names,) if isinstance(names, str) else tuple(names)


def as_dict(what: str, given: Mapping[str, Any] | None, example: str) -> dict[str, Any]:
    expect(what, given, Mapping | None, f"a dict, as in {example}")
    for name in given or ():
        if not isinstance(name, str):
            raise bad_argument(f"`{what}` has the key {name!r}; use names, as in {example}")
    return dict(given or {})


def as_options(given: Mapping[str, Any] | None) -> dict[str, Any]:
    return as_dict("options", given, '{"checked": True}')


def as_path(what: str, path: str | os.PathLike[str]) -> str:
    expect(what, path, str | os.PathLike, "a path")
    return os.path.abspath(path)


def _unpack(results: Arrays) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _find_floats(wanted: Sequence[str] | None, call: Call) -> Positions:
    floats = [name for name, spec in zip(call.names, call.inputs, strict=True) if spec.is_float]
    chosen = floats if wanted is None else as_names("wrt", wanted)
    for name in chosen:
        if name not in floats:
            raise bad_argument(
                f"`{name}` is not among the floating-point arrays ({', '.join(floats)}); choose "
                "from those, and pass a scalar that needs a derivative as a 0-d array"
            )
    return tuple(i for i, name in enumerate(call.names) if name in chosen)


def _check_derivatives(
    what: str, given: Arrays, specs: Sequence[Spec], front: "Front", arrays: Arrays
) -> None:
    found = [front.describe(what, array) for array in given]
    if found != list(specs):
        texts = [", ".join(map(str, side)) or "none" for side in (found, specs)]
        raise bad_argument(f"the {what} are {texts[0]}, but must be {texts[1]}; pass such arrays")
    front.check_devices([*arrays, *given])


class Front(abc.ABC):
    """One framework's arrays. The methods here run at once, and tell the framework nothing."""

    @abc.abstractmethod
    def describe(self, name: str, array: Any) -> Spec:
        """Raises unless `array` is of this framework."""

    @abc.abstractmethod
    def space(self, arrays: Arrays) -> Space:
        """Raises unless all are on one device."""

    def check_devices(self, arrays: Arrays) -> None:
        self.space(arrays)

    def wait(self, array: Array) -> None:
        space = self.space([array])
        space.device.wait(space.stream)

    def apply(self, operator: Operator[Any], given: Sequence[Any]) -> Arrays:
        call, arrays, numbers = operator._bind(given, self.describe)
        results: Arrays = call.run(self.space(arrays), arrays, numbers)
        return results

    def vjp(
        self, call: Call, arrays: Arrays, numbers: Numbers, wrt: Positions
    ) -> tuple[Arrays, Callable[[Arrays], Arrays]]:
        results, pullback = call.record(self.space(arrays), arrays, numbers, wrt)

        def pull(seeds: Arrays) -> Arrays:
            space = self.space([*arrays, *seeds])
            if pullback.is_spent:
                return call.record(space, arrays, numbers, wrt)[1].pull(seeds)
            pullback.space.stream = space.stream
            return pullback.pull(seeds)

        pairs = zip(results, call.outputs, strict=True)
        return [_spare(pullback, result, spec) for result, spec in pairs], pull

    def jvp(
        self, call: Call, arrays: Arrays, numbers: Numbers, tangents: dict[int, Array]
    ) -> tuple[Arrays, Arrays]:
        return call.push(self.space(arrays), arrays, numbers, tangents)


def _spare(pullback: Pullback, result: Array, spec: Spec) -> Array:
    """A result that the caller may overwrite, as by `y -= target`, and leave the gradient right."""
    space = pullback.space
    address = space.address(result)
    if address not in space.lent and not any(result is array for array in pullback.needed):
        return result
    copy = space.empty(spec)
    space.copy(copy, address, spec)
    return copy


def wait(array: Array) -> None:
    """Waits for the array's stream, and raises any fault that a kernel on its device has reported.

    On a GPU such a fault is otherwise raised by the first call after the kernel has finished.
    """
    front = _find_front([array])
    front.describe("array", array)
    front.wait(array)


def foreign(name: str, value: object, framework: str) -> Exception:
    kind = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
    return bad_argument(
        f"`{name}` is a {kind}, but this call needs a {framework} array there; convert it"
    )


def several_devices(devices: Sequence[object]) -> Exception:
    names = " and ".join(sorted({str(device) for device in devices}))
    return bad_argument(f"the arrays lie on {names}; move them to one device")


class _NumpyFront(Front):
    def describe(self, name: str, array: Any) -> Spec:
        if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
            raise foreign(name, array, "NumPy")
        return Spec(array.shape, array.dtype.name)

    def space(self, arrays: Arrays) -> Space:
        return NumpySpace()


class _CupyFront(Front):
    def describe(self, name: str, array: Any) -> Spec:
        if not isinstance(array, sys.modules["cupy"].ndarray):
            raise foreign(name, array, "CuPy")
        return Spec(array.shape, array.dtype.name)

    def space(self, arrays: Arrays) -> Space:
        if any(array.device != arrays[0].device for array in arrays):
            raise several_devices([array.device for array in arrays])
        return CupySpace(sys.modules["cupy"], arrays[0].device)


_NUMPY, _CUPY = _NumpyFront(), _CupyFront()


def _find_front(given: Sequence[Any]) -> Front:
    """A framework that the program has not imported can have made none of the arguments."""
    modules = sys.modules
    for value in given:
        if "torch" in modules and isinstance(value, modules["torch"].Tensor):
            import kerngrad._torch

            return kerngrad._torch.FRONT
        if "jax" in modules and isinstance(value, modules["jax"].Array):
            import kerngrad._jax

            return kerngrad._jax.FRONT
        if "cupy" in modules and isinstance(value, modules["cupy"].ndarray):
            return _CUPY
    return _NUMPY
