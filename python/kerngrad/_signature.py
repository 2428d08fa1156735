"""Signatures such as "x[rows, cols], weight[cols], eps -> y[rows, cols]", and the names in them."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._library import bad_argument
from ._spaces import Spec

REST = "..."  # any number of axes, the same wherever it stands
_ENTRY = re.compile(r"\s*([A-Za-z_][\w.]*)\s*(?:\[([^\]]*)\])?\s*(?::\s*(\w+))?\s*(?:,|$)")
_AXIS = re.compile(r"\.\.\.|\d+|[A-Za-z_][\w.]*")


@dataclass(frozen=True)
class Entry:
    name: str
    axes: tuple[str, ...] | None = None
    dtype: str | None = None

    def __str__(self) -> str:
        return self.name if self.axes is None else f"{self.name}[{', '.join(self.axes)}]"


@dataclass(frozen=True)
class Signature:
    arguments: tuple[Entry, ...]
    results: tuple[Entry, ...]

    def __str__(self) -> str:
        sides = (", ".join(map(str, side)) for side in (self.arguments, self.results))
        return " -> ".join(sides)


def parse(text: str) -> Signature:
    left, arrow, right = text.partition("->")
    if not arrow or not right.strip():
        raise bad_argument(f'the signature "{text}" has no results; write it as in "x[n] -> y[n]"')
    signature = Signature(tuple(_entries(left)), tuple(_entries(right)))
    for side in (signature.arguments, signature.results):
        names = [entry.name for entry in side]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise bad_argument(f'"{text}" has `{repeated[0]}` twice on one side; name it once')
    return signature


def _entries(side: str) -> Iterator[Entry]:
    while side.strip():
        match = _ENTRY.match(side)
        axes = tuple(map(str.strip, match[2].split(","))) if match and match[2] else ()
        if not match or not all(map(_AXIS.fullmatch, axes)) or axes.count(REST) > 1:
            raise bad_argument(
                f'cannot read the signature at "{side.strip()}"; write names with their axes, as '
                'in "x[..., n, 3]", and work out other lengths in `values`'
            )
        yield Entry(match[1], None if match[2] is None else axes, match[3])
        side = side[match.end() :]


def names_used(setting: object) -> tuple[str, ...]:
    """The names that a setting depends on: those of its parameters, if it is a function."""
    if not callable(setting):
        return ()
    parameters = inspect.signature(setting).parameters.values()
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return tuple(p.name for p in named if p.default is p.empty)


class Scope:
    """The meaning of each name in one call: an argument, an axis, or one of `values`."""

    def __init__(
        self, signature: Signature, arguments: Sequence[object], values: Mapping[str, Any]
    ) -> None:
        self._values = values
        self._pending: list[str] = []
        pairs = list(zip(signature.arguments, arguments, strict=True))
        self._known: dict[str, Any] = {entry.name: given for entry, given in pairs}
        self._origins: dict[str, str] = {}
        axes = [
            (entry, given, axis, length)
            for entry, given in pairs
            for axis, length in _match_axes(entry, given)
        ]
        for entry, _, axis, length in axes:
            if not axis.isdigit() and axis not in self:
                self._known[axis] = length
                self._origins[axis] = f" from `{entry.name}`"
        for entry, given, axis, length in axes:
            if self._length(axis) != length:
                why = f"`{axis}` is {self._length(axis)}{self._origins.get(axis, '')}"
                raise bad_argument(
                    f"`{entry.name}` is {given}, but must be {entry}"
                    f"{'' if axis.isdigit() else f', and {why}'}; pass an array of that shape"
                )

    def __contains__(self, name: str) -> bool:
        return name in self._known or name in self._values

    def __getitem__(self, name: str) -> Any:
        if name in self._known:
            return self._known[name]
        if name not in self._values:
            names = ", ".join(sorted({*self._known, *self._values} - {REST}))
            raise bad_argument(
                f"`{name}` is no argument, axis or value; choose from {names}, or give a value"
            )
        if name in self._pending:
            raise bad_argument(f"the value of `{name}` depends on itself; break the cycle")
        self._pending.append(name)
        self._known[name] = self.evaluate(self._values[name])
        self._pending.pop()
        return self._known[name]

    def evaluate(self, setting: Any | Callable[..., Any]) -> Any:
        if not callable(setting):
            return setting
        return setting(**{name: self[name] for name in names_used(setting)})

    def shape(self, entry: Entry) -> tuple[int, ...]:
        """Of a buffer that is no argument: by its axes, or else by `values`."""
        if entry.axes is not None:
            parts = [self._length(axis) for axis in entry.axes]
        elif entry.name in self:
            value = self[entry.name]
            parts = [value.shape if isinstance(value, Spec) else value]
        else:
            raise bad_argument(
                f"`{entry.name}` has no shape; give its axes in the signature, or use `values`"
            )
        shape = tuple(
            n for part in parts for n in (part if isinstance(part, tuple | list) else [part])
        )
        if any(not hasattr(n, "__index__") or n < 0 for n in shape):
            raise bad_argument(f"`{entry.name}` cannot have the shape {shape}; give whole lengths")
        return shape

    def _length(self, axis: str) -> Any:
        length = int(axis) if axis.isdigit() else self[axis]
        if isinstance(length, Spec):
            raise bad_argument(
                f"`{axis}` is the length of an axis, but is given as an array; pass a Python int, "
                "which under jit is a static argument"
            )
        return length


def _match_axes(entry: Entry, given: object) -> list[tuple[str, Any]]:
    if entry.axes is None or given is None:
        return []
    if not isinstance(given, Spec):
        raise bad_argument(f"`{entry.name}` must be an array {entry}, but is a number; pass one")
    if entry.dtype not in (None, given.dtype):
        raise bad_argument(f"`{entry.name}` is {given}, but must be {entry.dtype}; convert it")
    lengths: list[Any] = list(given.shape)
    spare = given.ndim - len(entry.axes) + 1
    if REST in entry.axes and spare >= 0:
        start = entry.axes.index(REST)
        lengths[start : start + spare] = [given.shape[start : start + spare]]
    if len(lengths) != len(entry.axes):
        raise bad_argument(f"`{entry.name}` is {given}, but must be {entry}; reshape it")
    return list(zip(entry.axes, lengths, strict=True))
