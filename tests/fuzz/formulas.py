"""Seeded random formulas, each with a plain NumPy evaluation over the whole grid of its indices.

python -m tests.fuzz.formulas --count 2000 --jobs 16 --device cuda
"""

import argparse
import functools
import math
import multiprocessing
import random
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

import kerngrad
from tests.support.compare import Array
from tests.support.formulas import Formula

Values = Mapping[str, Any]  # operands and indices, by name
EXTENTS = [1, 2, 3, 4, 5, 8, 13, 16, 32, 33, 64, 70, 136, 256, 300, 1024, 2500, 9000]
MOST_POINTS = 40_000


@dataclass
class Piece:
    text: str
    value: Callable[[Values], Any]


@dataclass
class Monoid:
    text: str
    combine: Callable[..., Sequence[Any]]  # the operands, then the left and the right tuple
    identity: Sequence[float]
    tame: Sequence[tuple[str, Callable[[Any], Any]]]  # keeps each component's results moderate


SAME = ("{}", lambda x: x)
NEAR_ONE = ("(1 + 0.02*sin({}))", lambda x: 1 + 0.02 * np.sin(x))
SMALL = ("0.02*sin({})", lambda x: 0.02 * np.sin(x))
DECAY = ("(0.8 + 0.2*sin({}))", lambda x: 0.8 + 0.2 * np.sin(x))
MONOIDS = [
    *[Monoid("+", lambda _, x, y: [x[0] + y[0]], [0], [SAME])] * 5,
    Monoid("*", lambda _, x, y: [x[0] * y[0]], [1], [NEAR_ONE]),
    Monoid("max", lambda _, x, y: [np.maximum(x[0], y[0])], [-np.inf], [SAME]),
    Monoid("min", lambda _, x, y: [np.minimum(x[0], y[0])], [np.inf], [SAME]),
    Monoid("logsumexp", lambda _, x, y: [np.logaddexp(x[0], y[0])], [-np.inf], [SAME]),
    Monoid(
        "p, q -> p + q + theta*p*q; 0",
        lambda v, x, y: [x[0] + y[0] + v["theta"] * x[0] * y[0]],
        [0],
        [SMALL],
    ),
    Monoid(
        "(p, q), (r, s) -> (p*r, r*q + s); (1, 0)",
        lambda _, x, y: [x[0] * y[0], y[0] * x[1] + y[1]],
        [1, 0],
        [DECAY, SAME],
    ),
]
UNARY: list[tuple[str, Callable[[Any], Any]]] = [
    ("sin({})", np.sin),
    ("tanh({})", np.tanh),
    ("(-{})", np.negative),
    ("({})^2", np.square),
    ("exp(cos({}))", lambda x: np.exp(np.cos(x))),
    ("sqrt(1 + ({})^2)", lambda x: np.sqrt(1 + x**2)),
]
BINARY: list[tuple[str, Callable[[Any, Any], Any]]] = [
    ("({} + {})", np.add),
    ("({} - {})", np.subtract),
    *[("({} * {})", np.multiply)] * 2,
    ("({} / (2 + sin({})))", lambda x, y: x / (2 + np.sin(y))),
]


def prefixes(monoid: Monoid, operands: Values, parts: Sequence[Array]) -> list[Array]:
    """The inclusive scan along the last axis, by doubling."""
    parts, shift = [np.array(part) for part in parts], 1
    while shift < parts[0].shape[-1]:
        earlier, later = [p[..., :-shift] for p in parts], [p[..., shift:] for p in parts]
        for part, combined in zip(parts, monoid.combine(operands, earlier, later), strict=True):
            part[..., shift:] = combined
        shift *= 2
    return parts


class RandomFormula:
    def __init__(self, seed: int) -> None:
        self.random = pick = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.monoid = pick.choice(MONOIDS)
        self.has_kinks = self.monoid.text in ("max", "min")
        # A winner that is only rounding ahead in float32 is not the reference's.
        self.dtype = np.float64 if self.has_kinks or pick.random() < 0.5 else np.float32
        self.operands: dict[str, Any] = {}
        self.locals: list[str] = []
        is_scan = pick.random() < 0.25
        self.kept = list("ijk"[: pick.choice([1, 1, 2, 3] if is_scan else [0, 1, 1, 2, 2, 3])])
        reduced = [] if is_scan else list("mn"[: pick.choice([0, 1, 1, 1, 2])])
        self.extents = self._choose_extents(self.kept + reduced)
        if self.monoid.text == "*" and max(self.extents.values(), default=0) > 256:
            self.dtype = np.float64  # the rounding of each factor adds up
        self.starts = {name: pick.choice([0, 0, 0, 1, 3]) for name in self.extents}
        self.scan = (
            (pick.choice(self.kept), pick.random() < 0.4, pick.random() < 0.4) if is_scan else None
        )
        self.values = [self._component(*tame) for tame in self.monoid.tame]
        self.pipe = self._access(self.kept) if pick.random() < 0.2 and self._is_finite() else None
        if "theta" in self.monoid.text:
            self.operands["theta"] = np.asarray(0.7, self.dtype)
        self.assignment = pick.choice([":=", ":=", "=", "+=" if self._is_finite() else "="])
        self.left = self._left()
        self.text = self._write()
        used = set(re.findall(r"\w+", self.text))  # an access may have been drawn again
        self.operands = {name: value for name, value in self.operands.items() if name in used}

    def _is_finite(self) -> bool:
        return not (self.scan and self.scan[1] and np.isinf(self.monoid.identity[0]))

    def _choose_extents(self, names: Sequence[str]) -> dict[str, int]:
        while True:
            extents = {name: self.random.choice(EXTENTS) for name in names}
            if math.prod(extents.values()) <= MOST_POINTS:
                return extents

    def _array(self, shape: Sequence[int]) -> Array:
        """Now and then transposed, reversed or with gaps."""
        pick, order = self.random, list(range(len(shape)))
        steps = [pick.choice([1] * 8 + [-1, 2]) for _ in shape]
        if pick.random() < 0.3:
            pick.shuffle(order)
        base = self.numbers.uniform(-1, 1, [shape[a] * abs(steps[a]) for a in order])
        view = np.asarray(base, self.dtype).transpose(np.argsort(order))
        where: Any = (*(slice(None, None, step) for step in steps), ...)
        return np.asarray(view[where])

    def _name(self, value: Any) -> str:
        name = f"x{len(self.operands)}"
        self.operands[name] = value
        return name

    def _subscript(
        self, index: str, others: Sequence[str], length: int | None
    ) -> tuple[Piece, int]:
        """With the least length of its axis. A value of -1 is a pad's zero."""
        pick, end = self.random, self.starts[index] + self.extents[index]
        shift, n = pick.randint(1, 3), length or max(1, end + pick.randint(-2, 2))
        kind = pick.choice(
            ["mod", "clamp", "pad"]
            if length and length < end
            else ["plain"] * 8 + ["shift", "sum", "flip", "mod", "clamp", "pad", "gather"]
        )
        if kind == "shift" and not length:
            return Piece(f"{index}+{shift}", lambda v: v[index] + shift), end + shift
        if kind == "flip":
            return Piece(f"{end - 1}-{index}", lambda v: end - 1 - v[index]), end
        if kind == "sum" and others and not length:
            other = pick.choice(others)
            reach = shift * end + self.starts[other] + self.extents[other]
            return Piece(f"{shift}*{index}+{other}", lambda v: shift * v[index] + v[other]), reach
        shift = pick.randint(-3, 3)
        if kind == "mod":
            return Piece(f"mod({index}+{shift})", lambda v: (v[index] + shift) % n), n
        if kind == "clamp":
            return Piece(
                f"clamp({index}+{shift})", lambda v: np.clip(v[index] + shift, 0, n - 1)
            ), n
        if kind == "pad":
            return Piece(
                f"pad({index}+{shift})",
                lambda v: np.where(
                    (v[index] + shift >= 0) & (v[index] + shift < n), v[index] + shift, -1
                ),
            ), n
        if kind == "gather":
            table = self._name(self.numbers.integers(0, n, end, pick.choice([np.int32, np.int64])))
            return Piece(f"{table}[{index}]", lambda v: v[table][v[index]]), n
        return Piece(index, lambda v: v[index]), end

    def _subscripts(
        self, names: Sequence[str], shape: Sequence[int | None]
    ) -> tuple[list[Piece], list[int]]:
        pairs = [
            self._subscript(name, list(self.extents), n)
            for name, n in zip(names, shape, strict=True)
        ]
        return [piece for piece, _ in pairs], [length for _, length in pairs]

    def _access(self, among: Sequence[str]) -> Piece:
        pick = self.random
        names = pick.sample(among, min(len(among), pick.choice([0, 1, 2, 3, 5, 5])))
        names = sorted(names) if pick.random() < 0.6 else names
        known = [
            n
            for n, a in self.operands.items()
            if isinstance(a, np.ndarray) and a.dtype == self.dtype and a.ndim == len(names)
        ]
        if known and pick.random() < 0.4:
            name = pick.choice(known)
            subscripts, _ = self._subscripts(names, self.operands[name].shape)
        else:
            subscripts, shape = self._subscripts(names, [None] * len(names))
            if math.prod(shape) > 20 * MOST_POINTS or (
                among == self.kept
                and any(other in piece.text.split("+") for piece in subscripts for other in "mn")
            ):
                return self._access(among)
            if pick.random() < 0.1:
                subscripts, shape = [*subscripts, Piece("1", lambda _: 1)], [*shape, 3]
            name = self._name(self._array(shape))

        def read(v: Values) -> Any:
            at = np.broadcast_arrays(*(piece.value(v) for piece in subscripts))
            return np.where(np.all([a >= 0 for a in at], axis=0), v[name][tuple(at)], 0.0)

        texts = ",".join(piece.text for piece in subscripts)
        return Piece(f"{name}[{texts}]" if subscripts else name, read)

    def _expression(self, depth: int) -> Piece:
        pick, kind = self.random, self.random.random()
        if depth == 0 or kind < 0.15:
            return self._access(list(self.extents))
        x = self._expression(depth - 1)
        if kind < 0.35:
            form, function = pick.choice(UNARY)
            return Piece(form.format(x.text), lambda v: function(x.value(v)))
        if kind < 0.42:
            number = self._name(pick.choice([2.0, -0.3]))
            return Piece(f"({number} * {x.text})", lambda v: v[number] * x.value(v))
        if kind < 0.5:
            name = f"t{len(self.locals)}"
            self.locals.append(f"{name} = {x.text}")
            return Piece(f"({name} * cos({name}))", lambda v: x.value(v) * np.cos(x.value(v)))
        y = self._expression(depth - 1)
        if kind < 0.6 and self.extents:
            index = pick.choice(list(self.extents))
            return Piece(
                f"({index} % 3 == 1 ? {x.text} : {y.text} + {index}/1000)",
                lambda v: np.where(v[index] % 3 == 1, x.value(v), y.value(v) + v[index] / 1000),
            )
        form, operation = pick.choice(BINARY)
        return Piece(form.format(x.text, y.text), lambda v: operation(x.value(v), y.value(v)))

    def _component(self, form: str, function: Callable[[Any], Any]) -> Piece:
        x = self._expression(self.random.randint(0, 3))
        return Piece(form.format(x.text), lambda v: function(x.value(v)))

    def _left(self) -> list[Piece]:
        plain = [Piece(name, lambda v, name=name: v[name]) for name in self.kept]  # type: ignore[misc]
        if self.assignment == ":=":
            return plain
        shape = [
            self.starts[name] + self.extents[name] + self.random.choice([0, 0, 2])
            for name in self.kept
        ]
        if (
            self.monoid.text == "+"
            and self.kept
            and not self.pipe
            and not self.scan
            and self.random.random() < 0.5
        ):
            first, shape[0] = self.kept[0], self.random.randint(1, 40)
            table = self._name(
                self.numbers.integers(0, shape[0], self.starts[first] + self.extents[first])
            )
            plain[0] = Piece(f"{table}[{first}]", lambda v: v[table][v[first]])
        self.operands["out"] = self._array(shape)
        return plain

    def _write(self) -> str:
        left = f"out[{','.join(piece.text for piece in self.left)}]"
        is_tuple = len(self.values) > 1
        text = (
            f"({self.monoid.text}) {'_, ' * (is_tuple and not self.pipe)}{left} {self.assignment} "
        )
        text += ", ".join(piece.text for piece in self.values)
        if self.pipe:
            text += f" |> atan({'(_0 + _1)' if is_tuple else '_'} / 9) * {self.pipe.text}"
        if self.locals:
            text += f" where {', '.join(self.locals)}"
        ranges = [f"{n} in {self.starts[n]}:{self.starts[n] + e}" for n, e in self.extents.items()]
        text += f" for {', '.join(ranges)}" if ranges else ""
        if self.scan:
            text += f" scan {self.scan[0]}{' exclusive' * self.scan[1]}{' reversed' * self.scan[2]}"
        return text

    def _grid(self, names: Sequence[str]) -> dict[str, Array]:
        axes = [self.starts[name] + np.arange(self.extents[name]) for name in names]
        return dict(zip(names, np.meshgrid(*axes, indexing="ij"), strict=True))

    def _scanned(self, operands: Values, parts: Sequence[Array]) -> list[Array]:
        assert self.scan
        index, is_exclusive, is_reversed = self.scan
        axis, way = self.kept.index(index), slice(None, None, -1 if is_reversed else 1)
        found = prefixes(self.monoid, operands, [np.moveaxis(p, axis, -1)[..., way] for p in parts])
        for part, identity in zip(found, self.monoid.identity, strict=True):
            if is_exclusive:
                part[..., 1:], part[..., 0] = part[..., :-1].copy(), identity
        return [np.moveaxis(part[..., way], -1, axis) for part in found]

    def reference(self, **operands: Any) -> Array:
        reduced = dict.fromkeys(re.findall(r"\b[mn]\b", self.text))  # as they first appear
        order = [*self.kept, *reduced]
        everywhere, kept = operands | self._grid(order), operands | self._grid(self.kept)
        shape = [self.extents[name] for name in self.kept]
        points = [self.extents[name] for name in order]
        parts = [np.broadcast_to(p.value(everywhere), points) for p in self.values]
        if self.scan:
            parts = self._scanned(operands, parts)
        else:
            rows = [part.reshape(*shape, -1) for part in parts]
            parts = [part[..., -1] for part in prefixes(self.monoid, operands, rows)]
        value = np.arctan(sum(parts) / 9) * self.pipe.value(kept) if self.pipe else parts[-1]
        if self.assignment == ":=":
            return np.asarray(value)
        out, at = np.array(operands["out"]), tuple(piece.value(kept) for piece in self.left)
        if self.assignment == "=":
            out[at] = 0
        np.add.at(out, at, value)
        return out


def check_seed(device: kerngrad.Device, seed: int) -> None:
    """Every formula in reverse mode, every second in forward mode, and some in both at once."""
    made = RandomFormula(seed)
    formula = Formula(device, "parse", made.text)
    formula.has_kinks = made.has_kinks
    modes = "reverse forward" if seed % 2 else "reverse"
    if seed % 4 == 0 and made.dtype == np.float64 and not made.has_kinks:
        modes += " second"
    try:
        formula.check(made.reference, made.operands, modes=modes)
    except (AssertionError, kerngrad.Error) as failure:
        shapes = {name: np.shape(value) for name, value in made.operands.items()}
        raise AssertionError(f"seed {seed}: {made.text}\n{shapes}\n{failure}") from failure


open_device = functools.cache(kerngrad.Device)


def attempt(device: str, deadline: float, seed: int) -> str | None:
    """What went wrong, "" if nothing did, or None if time had run out."""
    if time.time() > deadline:
        return None
    try:
        check_seed(open_device(device), seed)
    except AssertionError as failure:
        print(failure, flush=True)
        return str(failure)
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description="Checks random formulas against NumPy.")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start none after this")
    args = parser.parse_args()
    work = functools.partial(attempt, args.device, time.time() + args.seconds)
    seeds = range(args.first, args.first + args.count)
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        outcomes = [outcome for outcome in pool.map(work, seeds) if outcome is not None]
    failures = sum(map(bool, outcomes))
    print(f"{len(outcomes) - failures} passed, {failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
