"""What the generator knows at a point in a kernel, and from which race freedom follows.

A barrier needs control that is uniform over the block, and a shuffle over the warp, so every
value and every point has a Level. Memory that threads share is used in phases: between two
barriers a Tile is in one Mode, which allows only accesses that do not race with each other.
"""

import enum
from dataclasses import dataclass, replace

# Integer variables and index buffers hold values below this.
SMALL = 8


class Level(enum.IntEnum):
    """The group of threads over which a value, or the path to a point, is the same."""

    BLOCK = 0
    WARP = 1
    THREAD = 2


@dataclass(frozen=True)
class Real:
    """A floating-point variable, or an element of memory that no other thread touches."""

    text: str
    level: Level = Level.THREAD
    is_mutable: bool = False


@dataclass(frozen=True)
class Integer:
    """An expression from 0 to `bound` - 1 that needs no parentheses."""

    text: str
    bound: int
    level: Level = Level.THREAD
    is_mutable: bool = False


class Access(enum.Enum):
    READ = "any thread reads any element"
    OWN = "each thread reads and writes one element"
    ADD = "atomic adds only"
    MAX = "atomic maxima only"


@dataclass(frozen=True)
class Mode:
    """With Access.OWN, `index` is a permutation of the threads."""

    access: Access
    index: str = "t"


@dataclass(frozen=True)
class Tile:
    """An element for each thread of a block, in shared memory or in a buffer from `base` on."""

    name: str
    base: str = ""

    def at(self, index: str) -> str:
        return f"{self.name}[{self.base}{index}]"


Modes = dict[Tile, Mode]


@dataclass(frozen=True)
class Target:
    """A loop or a label. A jump to it needs its own level, and the tiles in its `modes`."""

    level: Level
    modes: Modes
    jumps: tuple[str, ...] = ("break", "continue")


@dataclass(frozen=True)
class Scope:
    """A thread comes here at most `repeats` times. `is_closed` hides all but the listed values."""

    reals: tuple[Real, ...]
    integers: tuple[Integer, ...]
    level: Level = Level.BLOCK
    repeats: int = 1
    depth: int = 0
    loop: Target | None = None
    label: Target | None = None
    is_closed: bool = False

    def nested(self, level: Level, trips: int = 1) -> "Scope":
        level = max(level, self.level)
        return replace(self, level=level, repeats=self.repeats * trips, depth=self.depth + 1)

    def with_reals(self, *reals: Real) -> "Scope":
        return replace(self, reals=self.reals + reals)

    def with_integers(self, *integers: Integer) -> "Scope":
        return replace(self, integers=self.integers + integers)
