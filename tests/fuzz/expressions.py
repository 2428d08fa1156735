"""Random expressions that are uniform at a given level, in bounds, and defined everywhere.

Nothing that is stored may grow by more than a constant, or loops would overflow: `bounded` is at
most about one, and `tame` at most about its largest operand. `free` may be any polynomial.
"""

from dataclasses import dataclass

from .scope import SMALL, Access, Integer, Level, Scope
from .writer import Writer

WEIGHTS = 16  # elements of `w`
HALO = 4  # elements of `x` past the last thread's
LOCAL_COUNT = 4  # elements of the local array

_BOUNDED = (
    *("sin({})", "sin({})", "cos({})", "tanh({})", "tanh({})", "atan({})", "erf({})"),
    *("exp(sin({}) - 0.7)", "log(1.6 + cos({}))", "sqrt(1.2 + sin({}))", "rsqrt(1.5 + tanh({}))"),
    "soft({})",
)

SOFT = """__device__ double soft(double v) {
    if (v < -0.4137) return v / (1.0 - v);
    return v / sqrt(1.0 + v * v);
}"""


@dataclass(frozen=True)
class Expressions:
    """Writes expressions for `scope` that are the same over the group `level`."""

    w: Writer
    scope: Scope
    level: Level = Level.THREAD

    def constant(self, low: float = 0.2, high: float = 0.9) -> str:
        return f"{self.w.rng.uniform(low, high):.4f}"

    def sign(self) -> str:
        return self.w.pick("+-")

    def leaf(self) -> str:
        if not self.scope.is_closed and self.w.chance(0.45):
            return self._load()
        reals = [real for real in self.scope.reals if real.level <= self.level]
        # The latest are the loop's and the construct's own.
        return self.w.pick(reals[-3:] if self.w.chance(0.4) else reals).text

    def bounded(self, depth: int = 1) -> str:
        return self.w.pick(_BOUNDED).format(self.free(depth))

    def free(self, depth: int = 1) -> str:
        if depth <= 0:
            return self.leaf()
        forms = ["{} * {}", "{} * {}", "{} + {}", "{} - {}", "fma({0}, {1}, {0})"]
        return self.w.pick(forms).format(self.tame(depth - 1), self.leaf())

    def tame(self, depth: int = 1) -> str:
        """Needs no parentheses."""
        if depth <= 0:
            return self.leaf()
        forms = (self._blend, self._scaled, self.bounded, self._quotient, self._kinked)
        (form,) = self.w.rng.choices(forms, (3, 3, 2, 1, 2))
        return form(depth - 1)

    def integer(self) -> Integer:
        atoms = [atom for atom in self.scope.integers if atom.level <= self.level]
        first = self.w.pick(atoms[-2:] if self.w.chance(0.4) else atoms)
        second, shift = self.w.pick(atoms), self.w.rng.randint(1, 3)
        forms = (
            (first.text, first.bound),
            (f"({first.text} + {shift})", first.bound + shift),
            (f"({first.text} * {shift + 1} + {second.text})", first.bound * 4 + second.bound),
            (f"({first.text} / {shift + 1})", first.bound // (shift + 1) + 1),
            (f"({first.text} ^ {shift})", first.bound + 3),
        )
        ((text, bound),) = self.w.rng.choices(forms, (8, 2, 2, 1, 1))
        return Integer(text, bound, self.level)

    def index(self, bound: int) -> str:
        """An integer below `bound`. Needs no parentheses."""
        if bound >= 5 and self.w.chance(0.04):
            self.w.note("index from a float")
            return f"(int)(2.5 + 1.9 * sin({self.leaf()}))"
        value = self.integer()
        if value.bound <= bound:
            return value.text
        clamped, wrapped = f"min({value.text}, {bound - 1})", f"({value.text} % {bound})"
        return clamped if self.w.chance(0.15) else wrapped

    def condition(self) -> str:
        if self.w.chance(0.2):
            return f"{self._comparison()} {self.w.pick(['&&', '||'])} {self._comparison()}"
        return self._comparison()

    def _comparison(self) -> str:
        if self.w.chance(0.5):
            # No computed value equals the constant, except by a chance that other inputs mend.
            return f"{self.tame(self.w.pick([0, 0, 1]))} {self.w.pick('<>')} {self._threshold()}"
        value = self.integer()
        if value.bound > 3 and self.w.chance(0.5):
            return f"{value.text} < {self.w.rng.randint(value.bound // 3, value.bound - 1)}"
        return f"{value.text} % {self.w.pick([2, 3])} {self.w.pick(['==', '!='])} 0"

    def _threshold(self) -> str:
        return f"{self.w.rng.uniform(-0.3, 0.6):.4f}7"

    def _blend(self, depth: int) -> str:
        first, second = (f"{self.constant(0.3, 0.55)} * {self.tame(d)}" for d in (depth, 0))
        return f"({first} {self.sign()} {second})"

    def _scaled(self, depth: int) -> str:
        return f"({self.bounded(depth)} * {self.leaf()})"

    def _quotient(self, depth: int) -> str:
        if self.w.chance(0.3):
            return f"pow(1.0 + 0.4 * sin({self.leaf()}), tanh({self.free(depth)}))"
        return "({0} / (1.0 + {1} * {1}))".format(self.tame(depth), self.leaf())

    def _kinked(self, depth: int) -> str:
        kind, value = (
            self.w.pick(["select", "select", "fmax", "fmin", "fabs", "floor"]),
            self.tame(depth),
        )
        self.w.note(kind)
        if kind == "select":
            return f"({self._comparison()} ? {value} : {self.leaf()})"
        if kind == "fabs":
            return f"fabs(0.8 * {value} + {self._threshold()})"
        if kind == "floor":
            return f"(0.3 * floor(2.5 + 1.2 * sin({self.leaf()})) * {value})"
        return f"{kind}({value}, 0.8 * {self.leaf()} + {self._threshold()})"

    def _load(self) -> str:
        tiles = [tile for tile, mode in self.w.modes.items() if mode.access == Access.READ]
        if tiles and self.w.chance(0.6):
            return self.w.pick(tiles).at(self.tile_index())
        if self.level < Level.THREAD or self.w.chance(0.3):
            return self._common_load()
        kind = self.w.pick(["own read", "own read", "stencil read", "gather", "local array read"])
        if kind == "local array read" and "cell" not in self.w.program.declarations:
            kind = "own read"
        self.w.note(kind)
        if kind == "stencil read":
            return self.w.pick([f"x[i + {self.index(HALO + 1)}]", "x[i + 1]", "x[max(i - 1, 0)]"])
        if kind == "gather":
            return self.w.pick(["x[where[i]]", f"x[{self.index(self.w.threads)}]"])
        return "x[i]" if kind == "own read" else f"cell[{self.index(LOCAL_COUNT)}]"

    def _common_load(self) -> str:
        self.w.note("read of common weights")
        if self.w.chance(0.3):
            return f"x[block * {self.w.block_size()} + {self.index(self.w.threads)}]"
        return f"w[{self.index(WEIGHTS) if self.w.chance(0.8) else self.w.rng.randrange(SMALL)}]"

    def tile_index(self) -> str:
        kinds = ["uniform", "own", "shifted", "computed"]
        kind = self.w.pick(kinds) if self.level == Level.THREAD else "uniform"
        self.w.note(f"tile read, {kind} address")
        if kind == "uniform":
            return Expressions(self.w, self.scope, Level.BLOCK).index(self.w.threads)
        if kind == "shifted":
            wrapped = f"(t + {self.index(SMALL)}) % {self.w.block_size()}"
            return self.w.pick([wrapped, "max(t - 1, 0)", f"{self.w.block_size()} - 1 - t"])
        return "t" if kind == "own" else self.index(self.w.threads)
