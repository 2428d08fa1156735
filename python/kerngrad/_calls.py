"""What kernels and formulas have in common once the shapes of their arguments are known.

A call is a pure function from arrays and numbers to new arrays. Arrays are counted without the
other arguments, and `wrt` lists positions in that count. Seeds and tangents of results are for the
floating-point results alone. `into` gives dense arrays to write in place of new ones.
"""

import abc
import functools
from collections.abc import Sequence

from ._spaces import Array, Space, Spec

Arrays = Sequence[Array]
Numbers = Sequence[float]
Positions = tuple[int, ...]


class Pullback(abc.ABC):
    """A call that has run, ready for backward passes."""

    __slots__ = ("needed", "space")

    space: Space
    # The arrays that a backward pass reads, beside `space.lent`. Whoever takes them out of here
    # keeps them alive and unchanged instead.
    needed: list[Array]

    @abc.abstractmethod
    def pull(self, seeds: Arrays, into: Arrays | None = None) -> list[Array]: ...

    @property
    def is_spent(self) -> bool:
        """Whether `pull` can no longer be called."""
        return False


class Call(abc.ABC):
    names: tuple[str, ...]  # of the arrays
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]

    @functools.cached_property
    def float_outputs(self) -> tuple[Spec, ...]:
        return tuple(spec for spec in self.outputs if spec.is_float)

    @abc.abstractmethod
    def run(
        self, space: Space, arrays: Arrays, numbers: Numbers, into: Arrays | None = None
    ) -> list[Array]: ...

    @abc.abstractmethod
    def record(
        self,
        space: Space,
        arrays: Arrays,
        numbers: Numbers,
        wrt: Positions,
        into: Arrays | None = None,
    ) -> tuple[list[Array], Pullback]: ...

    def recall(
        self, space: Space, arrays: Arrays, numbers: Numbers, wrt: Positions, outputs: Arrays
    ) -> Pullback | None:
        """The pullback of an earlier `record` that gave `outputs`, if nothing need run for it."""
        return None

    @abc.abstractmethod
    def check_repeatable(self) -> None:
        """Raises unless a second run may stand in for the first."""

    @abc.abstractmethod
    def push(
        self,
        space: Space,
        arrays: Arrays,
        numbers: Numbers,
        tangents: dict[int, Array],
        into: Arrays | None = None,
    ) -> tuple[list[Array], list[Array]]:
        """The results and their tangents. `into` is for the tangents."""

    @abc.abstractmethod
    def curve(
        self,
        space: Space,
        arrays: Arrays,
        numbers: Numbers,
        tangents: dict[int, Array],
        seeds: Arrays,
        wrt: Positions,
        into: Arrays | None = None,
    ) -> list[Array]:
        """The tangents of the gradients, with the seeds held still."""


def fresh(space: Space, specs: Sequence[Spec], into: Arrays | None) -> list[Array]:
    return [space.empty(spec) for spec in specs] if into is None else list(into)
