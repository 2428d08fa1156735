"""The state of one kernel while it is written, and the choice of its next construct."""

import contextlib
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .program import Parameter, Program, Statement
from .scope import Modes, Scope, Tile

MAX_DEPTH = 4

_Item = TypeVar("_Item")
Write = Callable[["Writer", Scope], Scope | None]
Fits = Callable[["Writer", Scope], bool]


@dataclass(frozen=True)
class Construct:
    """`write` adds a statement wherever `fits` holds, and returns the scope if it has grown."""

    write: Write
    weight: float
    fits: Fits


def construct(weight: float, fits: Fits = lambda w, scope: True) -> Callable[[Write], Construct]:
    return lambda write: Construct(write, weight, fits)


class Writer:
    """Appends statements to `program` until `budget` constructs are written."""

    def __init__(self, program: Program, rng: random.Random) -> None:
        self.program = program
        self.rng = rng
        self.constructs: list[Construct] = []
        self.budget = 0
        self.features: Counter[str] = Counter()
        self.modes: Modes = {}
        self.unfilled: list[Tile] = []  # tiles that a thread which has returned leaves a hole in
        self.has_returned = False
        self.has_lost_lanes = False  # a warp may lack lanes, so that a shuffle is undefined
        self.loop_has_shuffle = False  # in the outermost loop so far
        self._open = program.body
        self._numbers = itertools.count()

    @property
    def threads(self) -> int:
        return self.program.threads

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, items: Sequence[_Item]) -> _Item:
        return self.rng.choice(items)

    def note(self, feature: str) -> None:
        self.features[feature] += 1

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def block_size(self) -> str:
        return self.pick(["threads", str(self.threads)])

    def parameter(self, parameter: Parameter) -> str:
        self.program.all_parameters[parameter.name] = parameter
        return parameter.name

    def shared_tile(self) -> Tile:
        """A new tile in static or dynamic shared memory, not yet filled."""
        name, program = self.fresh("tile"), self.program
        if self.chance(0.35):
            self.note("dynamic shared memory")
            program.declarations[name] = f"double *{name} = pool + {program.dynamic_shared_count};"
            program.dynamic_shared_count += self.threads
        else:
            self.note("static shared memory")
            program.declarations[name] = f"__shared__ double {name}[{self.threads}];"
        return Tile(name)

    def line(self, text: str, essential: bool = False) -> None:
        self._append(Statement(text, essential=essential))

    def barrier(self) -> None:
        self.note("barrier")
        self.line("__syncthreads();", essential=True)

    @contextlib.contextmanager
    def block(self, head: str = "", tail: str = "", essential: bool = False) -> Iterator[None]:
        """Collects statements in braces, or with no head in a group that is removed as one."""
        outer, inner = self._open, Statement(head, [], tail, essential)
        self._append(inner)
        self._open = inner
        yield
        self._open = outer

    def statements(self, scope: Scope, count: int) -> Scope:
        """Writes one statement, and up to `count` while the budget lasts."""
        for _ in range(count):
            self.budget -= 1
            fitting = [c for c in self.constructs if c.fits(self, scope)]
            (chosen,) = self.rng.choices(fitting, [c.weight for c in fitting])
            scope = chosen.write(self, scope) or scope
            if self.budget <= 0:
                break
        return scope

    def body(self, scope: Scope) -> None:
        """The statements of an arm or a loop, which leave the tiles in the modes that they met."""
        modes = self.modes
        self.statements(scope, self.rng.randint(1, 4))
        self.enter_modes(modes)

    def enter_modes(self, modes: Modes) -> None:
        if modes != self.modes:
            self.barrier()
            self.modes = modes

    def can_nest(self, scope: Scope) -> bool:
        return scope.depth < MAX_DEPTH and self.budget > 0

    def _append(self, statement: Statement) -> None:
        assert self._open.body is not None
        self._open.body.append(statement)
