"""Kernels as operators: loading one, and working out each launch from the arguments' shapes."""

import functools
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from numbers import Integral
from operator import index
from typing import Any, TypeAlias, TypeVar

from ._calls import Numbers, Positions
from ._kernel_call import Buffer, KernelCall, Setup
from ._library import bad_argument, expect
from ._objects import Kernel, Option, Parameter, Shape
from ._operator import (
    Description,
    Operator,
    as_dict,
    as_names,
    as_options,
    as_path,
    plain,
)
from ._signature import Entry, Scope, Signature, names_used, parse
from ._spaces import FLOATS, Spec

_Value = TypeVar("_Value")
Setting: TypeAlias = _Value | Callable[..., _Value]  # or a function of arguments, axes and values
Folder = str | os.PathLike[str]
Reader = Callable[[str | None, tuple[str, ...]], Kernel]  # from a name and compiler options


@dataclass(frozen=True)
class Source:
    """A kernel's text in place of a file. `extension` names the language: "cu", "cl" or "metal"."""

    text: str
    extension: str = "cu"

    def __post_init__(self) -> None:
        expect("text", self.text, str, "the kernel's source as a string")
        expect("extension", self.extension, str, '"cu", "cl" or "metal"')


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keyword arguments of `load`."""

    block: Setting[Shape]
    grid: Setting[Shape] | None
    threads: Setting[Shape] | None
    shared_bytes: Setting[int]
    values: Mapping[str, Any]
    zeroed: bool | Collection[str]
    name: Setting[str] | None
    defines: Mapping[str, Setting[str | float]]
    include: Sequence[str]
    options: Mapping[str, Option]
    repeatable: bool


def load(
    source: str | os.PathLike[str] | Source,
    signature: str | None = None,
    *,
    block: Setting[Shape],
    grid: Setting[Shape] | None = None,
    threads: Setting[Shape] | None = None,
    shared_bytes: Setting[int] = 0,
    values: Mapping[str, Any] | None = None,
    zeroed: bool | Collection[str] = True,
    name: Setting[str] | None = None,
    defines: Mapping[str, Setting[str | float]] | None = None,
    include: Folder | Sequence[Folder] = (),
    options: Mapping[str, Option] | None = None,
    repeatable: bool = False,
) -> "KernelOperator":
    """Makes an operator of the kernel in a file.

        load("norm.cu", "x[rows, cols], eps -> y[rows, cols]", grid=lambda rows: rows, block=256)

    A setting may be a function whose parameters are named after arguments, axes or `values`. It
    sees each array as a `Spec`.

    signature:    arguments -> results, by their names in the kernel. Axes are checked, and set the
                  scalars of the same name. By default every parameter is an argument, and every
                  buffer that is written a result.
    grid:         the blocks along each axis; or give `threads`, rounded up to whole blocks.
    values:       by name: a scalar, an axis' length, a new buffer's shape, or None for no buffer.
    zeroed:       the new buffers that start as zeros. The kernel must write all of the others.
    name:         which kernel of the file, with its template arguments.
    defines:      macros, and `include` the folders of headers.
    options:      those of kg_launch_set_option.
    repeatable:   promises that the order of atomics does not show in the results.
    """
    if isinstance(source, str) and "{" in source and not os.path.exists(source):
        raise bad_argument("the source is no file's path; give a text as kerngrad.Source(text)")
    expect("signature", signature, str | None, 'a string, as in "x[n] -> y[n]"')
    folders = (
        include if isinstance(include, Iterable) and not isinstance(include, str) else [include]
    )
    settings = Settings(
        block=block,
        grid=grid,
        threads=threads,
        shared_bytes=shared_bytes,
        values=as_dict("values", values, '{"eps": 1e-5}'),
        zeroed=zeroed if isinstance(zeroed, bool) else as_names("zeroed", zeroed),
        name=name,
        defines=as_dict("defines", defines, '{"TILE": 16, "FAST": 1}'),
        include=[as_path("include", folder) for folder in folders],
        options=as_options(options),
        repeatable=repeatable,
    )
    place = astuple(source) if isinstance(source, Source) else as_path("source", source)
    return KernelOperator(place, signature, settings)


class KernelOperator(Operator[KernelCall]):
    """A kernel with the way to launch it, from `load`."""

    def __init__(
        self, source: str | tuple[str, str], signature: str | None, settings: Settings
    ) -> None:
        """`source` is a path, or a text and its extension."""
        if (settings.grid is None) == (settings.threads is None):
            raise bad_argument("a launch needs a size; give either `grid` or `threads`")
        self._read: Reader = functools.cache(
            functools.partial(Kernel, source)
            if isinstance(source, str)
            else functools.partial(Kernel.from_text, *source)
        )
        self._settings = settings
        self._label = "kernel"
        if is_fixed := not any(map(callable, (settings.name, *settings.defines.values()))):
            kernel = self._kernel(lambda setting: setting)
        elif signature is None:
            raise bad_argument("`name` or `defines` depends on the arguments; give a signature")
        self._signature = parse(signature) if signature else _whole_signature(kernel, settings)
        arguments = [entry.name for entry in self._signature.arguments]
        results = [entry.name for entry in self._signature.results]
        origin = "load", {"source": source, "signature": signature, **vars(settings)}
        super().__init__(origin, arguments, results, self._decisive_names())
        if is_fixed:
            self._check_names(kernel)
            for name in settings.values.keys() - self._decisive_names():
                kernel.find_parameter(name)  # a misspelt variable would keep its initialiser

    def __repr__(self) -> str:
        return f"<{self._label}: {self._signature}>"

    def _print(
        self, call: KernelCall, numbers: Numbers, wrt: Positions, target: str, is_forward: bool
    ) -> str:
        return call.source(numbers, wrt, target, is_forward)

    def explain(self, /, *given: Any, wrt: Sequence[str] | None = None, **named: Any) -> str:
        """Runs both passes, and says by source line what the backward one saves and adds up."""
        front, call, arrays, numbers, positions = self._request(given, named, wrt)
        return call.explain(front.space(arrays), arrays, numbers, positions)

    def check(self, /, *given: Any, wrt: Sequence[str] | None = None, **named: Any) -> str:
        """Looks for races and bad accesses, and compares both derivatives with finite differences.

        Raises the first fault, or returns a report.
        """
        front, call, arrays, numbers, positions = self._request(given, named, wrt)
        return call.check(front.space(arrays), arrays, numbers, positions)

    def _decisive_names(self) -> set[str]:
        s, entries = self._settings, (*self._signature.arguments, *self._signature.results)
        settings = (s.grid, s.threads, s.block, s.shared_bytes, s.name)
        used = map(names_used, (*settings, *s.values.values(), *s.defines.values()))
        return {name for names in (*used, *(e.axes or () for e in entries)) for name in names}

    def _kernel(self, evaluate: Callable[[Any], Any]) -> Kernel:
        settings = self._settings
        options = [_define(name, evaluate(value)) for name, value in settings.defines.items()]
        options += [f"-I{folder}" for folder in settings.include]
        expect("name", name := evaluate(settings.name), str | None, "the kernel's name")
        kernel = self._read(name, tuple(options))
        self._label = kernel.name
        return kernel

    def _check_names(self, kernel: Kernel) -> None:
        """An argument may be no parameter if a setting uses it."""
        zeroed = () if isinstance(self._settings.zeroed, bool) else self._settings.zeroed
        for name in (*self.results, *zeroed):
            if not kernel.find_parameter(name).is_buffer:
                raise bad_argument(f"`{name}` is a scalar, so it is no result; name a buffer")
        for name, is_decisive in zip(self.arguments, self._is_decisive, strict=True):
            if not is_decisive:
                kernel.find_parameter(name)

    def _scope(self, descriptions: Sequence[Description]) -> tuple[Scope, Kernel]:
        scope = Scope(self._signature, descriptions, self._settings.values)
        kernel = self._kernel(scope.evaluate)
        self._check_names(kernel)
        return scope, kernel

    def _result_specs(self, descriptions: Sequence[Description]) -> tuple[Spec, ...]:
        scope, kernel = self._scope(descriptions)
        specs = [self._buffer_spec(scope, kernel.find_parameter(name)) for name in self.results]
        return tuple(spec for spec in specs if spec is not None)

    def _buffer_spec(self, scope: Scope, parameter: Parameter) -> Spec | None:
        """None for a null pointer."""
        name = parameter.name
        entry = next((e for e in self._signature.results if e.name == name), Entry(name))
        if name in self.arguments:
            spec = scope[name]
            if spec is None and name not in self.results:
                return None
            if not isinstance(spec, Spec):
                raise bad_argument(f"`{name}` is a buffer; give it an array, not {spec}")
        elif name not in self.results and scope[name] is None:
            return None
        else:
            spec = Spec(scope.shape(entry), entry.dtype or self._dtype(scope, parameter))
        _check_dtype(parameter, spec)
        return spec

    def _dtype(self, scope: Scope, parameter: Parameter) -> str:
        if not parameter.takes_any_type and parameter.dtype != "unknown":
            return parameter.dtype
        if parameter.name in scope and isinstance(like := scope[parameter.name], Spec):
            return like.dtype
        if parameter.dtype != "unknown":
            return parameter.dtype
        raise bad_argument(
            f"`{parameter.name}` has no type in the kernel; give it one in the signature, as in "
            f'"-> {parameter.name}[n]: float32"'
        )

    def _make_call(self, descriptions: Sequence[Description]) -> KernelCall:
        scope, kernel = self._scope(descriptions)
        settings, parameters = self._settings, {p.name: p for p in kernel.parameters}
        given = dict(zip(self.arguments, descriptions, strict=True))
        arrays = {name: spec for name, spec in given.items() if isinstance(spec, Spec)}
        for name in arrays.keys() - parameters.keys():
            raise bad_argument(
                f"`{name}` decides the launch, but is given as an array; pass a Python number, "
                "which under jit is a static argument"
            )
        buffers, constants = self._assign(scope, list(parameters.values()), arrays)
        for parameter in parameters.values():
            name = parameter.name
            if name not in {*given, *constants, *self.results} and name not in scope:
                _check_optional(parameter, self)
        block = _sizes("block", scope.evaluate(settings.block))
        numbers = [name for name, value in given.items() if isinstance(value, int | float)]
        setup = Setup(
            kernel,
            self._grid(scope, block),
            block,
            _size("shared_bytes", scope.evaluate(settings.shared_bytes)),
            settings.options,
            constants,
            buffers,
            [[buffer.name for buffer in buffers].index(name) for name in self.results],
            arrays,
            [name if name in parameters else None for name in numbers],
            settings.repeatable,
        )
        return KernelCall(setup)

    def _assign(
        self, scope: Scope, parameters: Sequence[Parameter], arrays: Mapping[str, Spec]
    ) -> tuple[list[Buffer], dict[str, float | None]]:
        """The buffers, and the parameters whose values follow from the shapes."""
        buffers, zeroed = [], self._settings.zeroed
        constants: dict[str, float | None] = {}
        for parameter in parameters:
            name = parameter.name
            if name not in scope and name not in self.results:
                continue
            if not parameter.is_buffer:
                _check_scalar(parameter, value := plain(scope[name]), name in self.arguments)
                if name not in self.arguments:
                    constants[name] = value
            elif (spec := self._buffer_spec(scope, parameter)) is not None:
                source = list(arrays).index(name) if name in arrays else None
                is_new = parameter.is_written or name in self.results or source is None
                is_zeroed = zeroed if isinstance(zeroed, bool) else name in zeroed
                is_bytes = parameter.dtype == "unknown" and not parameter.takes_any_type
                buffers.append(Buffer(name, spec, source, is_new, is_zeroed, is_bytes))
                constants = _accessor_fields(parameter, spec, parameters) | constants
            else:
                constants[name] = None
        return buffers, {
            name: n for name, n in constants.items() if n is None or name not in self.arguments
        }

    def _grid(self, scope: Scope, block: tuple[int, ...]) -> tuple[int, ...]:
        if self._settings.threads is None:
            return _sizes("grid", scope.evaluate(self._settings.grid))
        threads = _sizes("threads", scope.evaluate(self._settings.threads))
        return tuple(-(-n // max(size, 1)) for n, size in zip(threads, block, strict=True))


def _whole_signature(kernel: Kernel, settings: Settings) -> Signature:
    """Takes every parameter that has no value yet, and returns every buffer that is written."""
    parameters = [p for p in kernel.parameters if not p.is_optional]
    buffers = {p.name for p in parameters if p.is_buffer}
    shapes = {f.name for p in parameters if p.name in buffers for f in _shape_fields(p, parameters)}
    taken = [p.name for p in parameters if p.name not in {*settings.values, *shapes}]
    written = [p.name for p in parameters if p.is_written]
    return Signature(tuple(map(Entry, taken)), tuple(map(Entry, written)))


def _shape_fields(buffer: Parameter, parameters: Sequence[Parameter]) -> list[Parameter]:
    prefixes = (f"{buffer.name}.sizes[", f"{buffer.name}.strides[")
    return [parameter for parameter in parameters if parameter.name.startswith(prefixes)]


def _accessor_fields(
    buffer: Parameter, spec: Spec, parameters: Sequence[Parameter]
) -> dict[str, float | None]:
    """A tensor accessor's sizes and strides. The parts of a vector lie along a further axis."""
    fields = {parameter.name for parameter in _shape_fields(buffer, parameters)}
    if not fields:
        return {}
    rank = sum(".sizes[" in name.removeprefix(buffer.name) for name in fields)
    parts = buffer.element_bytes // spec.itemsize
    if spec.shape[rank:] != ((parts,) if parts > 1 else ()) or spec.ndim < rank:
        raise bad_argument(
            f"`{buffer.name}` is {spec}, but the kernel indexes it along {rank} axes"
            f"{f', with {parts} parts in each element' if parts > 1 else ''}; reshape it"
        )
    values: dict[str, float | None] = {}
    for axis in range(rank):
        values[f"{buffer.name}.sizes[{axis}]"] = spec.shape[axis]
        values[f"{buffer.name}.strides[{axis}]"] = math.prod(spec.shape[axis + 1 : rank])
    return {name: value for name, value in values.items() if name in fields}


def _check_dtype(parameter: Parameter, spec: Spec) -> None:
    """A compiled graph would report the library's own check only when it runs."""
    for member in parameter.members:
        if spec.is_float and member.dtype in FLOATS and member.dtype != spec.dtype:
            raise bad_argument(
                f"`{parameter.name}` has the {member.dtype} field `{member.name}`, but is given "
                f"{spec}; view it as the type of its floats, or as integers for no derivative"
            )
    if parameter.takes_any_type or parameter.dtype in ("unknown", spec.dtype):
        return
    wanted = Spec((), parameter.dtype)
    if wanted.is_float or spec.is_float or wanted.itemsize != spec.itemsize:
        raise bad_argument(
            f"`{parameter.name}` holds {parameter.dtype}, but is given {spec}; convert the array"
        )


def _check_scalar(parameter: Parameter, value: object, is_argument: bool) -> None:
    is_float = parameter.dtype in FLOATS
    if isinstance(value, Spec) and is_argument:
        fits = not value.shape and (
            value.dtype == parameter.dtype if is_float else not value.is_float
        )
    else:
        fits = isinstance(value, int | float if is_float else int)
    if not fits:
        raise bad_argument(
            f"`{parameter.name}` is a scalar of {parameter.dtype}, but is given {value}; pass "
            f"{'a number' if is_float else 'a whole number'}, or a 0-d array of that type"
        )


def _check_optional(parameter: Parameter, operator: Operator[Any]) -> None:
    if not parameter.is_optional:
        raise bad_argument(
            f"{operator!r} gives nothing for the parameter `{parameter.name}`; name it in the "
            "signature, as an argument, a result or an axis, or in `values`"
        )


def _size(what: str, value: Any) -> int:
    if not isinstance(value, Integral) or not 0 <= index(value) < 2**63:
        raise bad_argument(f"`{what}` is {value!r}; give a whole number from 0")
    return index(value)


def _sizes(what: str, value: Any) -> tuple[int, ...]:
    parts = list(value) if isinstance(value, Iterable) else [value]
    if not 1 <= len(parts) <= 3 or not all(
        isinstance(n, Integral) and index(n) >= 0 for n in parts
    ):
        raise bad_argument(f"`{what}` is {value!r}; give one to three whole numbers")
    return (*map(index, parts), 1, 1)[:3]


def _define(name: str, value: Any) -> str:
    value = plain(value)
    value = index(value) if hasattr(value, "__index__") else value  # a bool, or a tracer's symbol
    expect(name, value, str | int | float, "the macro a string or a number")
    return f"-D{name}={value}"
