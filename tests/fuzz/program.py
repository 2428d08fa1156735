"""A generated kernel with its launch: a tree of statements that prints as CUDA in either type."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

KERNEL_NAME = "fuzz"
MATH_FUNCTIONS = ("sin", "cos", "tanh", "atan", "erf", "exp", "log", "sqrt", "rsqrt")
OTHER_FUNCTIONS = ("fabs", "floor", "fmax", "fmin", "fma", "pow")

# Kernels are written in double. These substitutions give the same kernel in float.
_TO_FLOAT = (
    (r"\bdouble\b", "float"),
    (r"\bunsigned long long\b", "unsigned"),
    ("__double_as_longlong", "__float_as_uint"),
    ("__longlong_as_double", "__uint_as_float"),
    (r"\b\d+\.\d+", r"\g<0>f"),
    (rf"\b({'|'.join(MATH_FUNCTIONS + OTHER_FUNCTIONS)})\(", r"\1f("),
)


@dataclass
class Statement:
    """A line, a braced `body` between `head` and `tail`, or (with no head) a plain sequence.

    The kernel stays race-free and finite when any statement that is not `essential` is removed.
    """

    head: str = ""
    body: list["Statement"] | None = None
    tail: str = ""
    essential: bool = False

    def lines(self) -> Iterator[str]:
        inner = (line for statement in self.body or () for line in statement.lines())
        if self.body is None:
            yield from self.head.splitlines()
        elif not self.head:
            yield from inner
        else:
            yield f"{self.head} {{"
            yield from (f"    {line}" for line in inner)
            yield f"}} {self.tail}".rstrip()


@dataclass(frozen=True)
class Parameter:
    """A buffer of `count` elements, or a scalar. Integers are drawn from `integers`.

    A buffer that is the `same_as` another is a second name for its memory, and has no data.
    """

    name: str
    count: int | None = None
    is_written: bool = False
    integers: range | None = None
    same_as: str | None = None

    @property
    def is_real(self) -> bool:
        return self.integers is None

    @property
    def c_type(self) -> str:
        return "double" if self.is_real else "int"

    @property
    def memory(self) -> str:
        return self.same_as or self.name

    def declaration(self) -> str:
        if self.count is None:
            return f"{self.c_type} {self.name}"
        return f"{'' if self.is_written else 'const '}{self.c_type} *{self.name}"


@dataclass
class Program:
    """Only what `body` names, directly or not, is printed of the three dictionaries."""

    seed: int
    grid: tuple[int, int]
    block: tuple[int, int]
    dtype: str
    body: Statement = field(default_factory=lambda: Statement(body=[]))
    functions: dict[str, str] = field(default_factory=dict)
    declarations: dict[str, str] = field(default_factory=dict)
    all_parameters: dict[str, Parameter] = field(default_factory=dict)
    dynamic_shared_count: int = 0

    @property
    def threads(self) -> int:
        return self.block[0] * self.block[1]

    @property
    def blocks(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def shared_bytes(self) -> int:
        return self.dynamic_shared_count * (4 if self.dtype == "float32" else 8)

    @property
    def parameters(self) -> list[Parameter]:
        used = _words(self._lines())
        used |= {p.memory for name, p in self.all_parameters.items() if name in used}
        return [parameter for name, parameter in self.all_parameters.items() if name in used]

    @property
    def inputs(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if not parameter.same_as]

    def source(self, dtype: str | None = None) -> str:
        lines = self._lines()
        signature = ", ".join(parameter.declaration() for parameter in self.parameters)
        parts = [
            f"// Seed {self.seed}: grid {self.grid}, block {self.block}.",
            *(text for name, text in self.functions.items() if name in _words(lines)),
            f"__global__ void {KERNEL_NAME}({signature}) {{",
            *(f"    {line}" for line in lines),
            "}\n",
        ]
        return respell("\n".join(parts), dtype or self.dtype)

    def _lines(self) -> list[str]:
        lines = list(self.body.lines())
        used = _words(lines)
        for name, text in reversed(self.declarations.items()):
            if name in used:
                lines[:0] = text.splitlines()
                used |= _words([text])
        return lines


def respell(source: str, dtype: str) -> str:
    """Rewrites source that is written in double for `dtype`."""
    if dtype == "float32":
        for pattern, replacement in _TO_FLOAT:
            source = re.sub(pattern, replacement, source)
    return source


def _words(lines: list[str]) -> set[str]:
    return set(re.findall(r"(?<![.\w])[A-Za-z_]\w*", "\n".join(lines)))
