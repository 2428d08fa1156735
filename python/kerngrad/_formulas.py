"""Formulas, maps, reductions and scans as operators. docs/formulas.md has the language."""

import ctypes
import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ._calls import Numbers, Positions
from ._formula_call import Context, FormulaCall, c_operands
from ._library import CDiff, CLayout, COperand, bad_argument, c_text, call, create
from ._objects import DTYPES, Formula, Option, c_strings, take_string
from ._operator import Description, Operator, Origin, as_options, as_path
from ._spaces import Spec, open_device

File = str | os.PathLike[str] | None
Options = Mapping[str, Option] | None
EXCLUSIVE, REVERSED = 1, 2  # the flags of kg_formula_scan


class FormulaOperator(Operator[FormulaCall]):
    """From `formula`, `map`, `reduce` or `scan`. Its arguments are in order of appearance."""

    def __init__(self, origin: Origin, label: str, handle: int) -> None:
        self._label = label
        self._formula = Formula(handle, origin[1]["file"])
        self._options = origin[1]["options"]
        operands = self._formula.operands
        super().__init__(origin, operands, self._formula.results, decisive=set(operands))

    def __repr__(self) -> str:
        return f"<{self._label}>"

    def _print(
        self, call: FormulaCall, numbers: Numbers, wrt: Positions, target: str, is_forward: bool
    ) -> str:
        values = dict[str, Description](zip(call.names, call.inputs, strict=True))
        values.update(zip(call.numbers, numbers, strict=True))
        context = Context(open_device("cpu"))
        operands = self._operands(context, [values[name] for name in self.arguments])
        names = c_strings([call.names[i] for i in wrt])
        request = CDiff(c_text("target", target), is_forward, wrt=names)
        handle = self._formula.handle
        return take_string(create("kg_formula_diff", handle, operands, len(operands), request))

    def _operands(
        self, context: Context, descriptions: Sequence[Description]
    ) -> "ctypes.Array[COperand]":
        """With no memory behind them. A tracer's symbols are fixed at their present values."""
        values: dict[str, tuple[int, float]] = {}
        specs = [given for given in descriptions if isinstance(given, Spec)]
        for name, given in zip(self.arguments, descriptions, strict=True):
            if given is None:
                raise bad_argument(f"`{name}` is None; give it an array or a number")
            if isinstance(given, Spec):
                spec = Spec(tuple(int(length) for length in given.shape), given.dtype)
                values[name] = (context.wrap(0, spec), 0.0)
            else:
                values[name] = context.number(name, given, specs)
        return c_operands(values)

    def _result_specs(self, descriptions: Sequence[Description]) -> tuple[Spec, ...]:
        context = Context(open_device("cpu"))
        operands = self._operands(context, descriptions)
        layouts = (CLayout * len(self.results))()
        call("kg_formula_describe", self._formula.handle, operands, len(operands), layouts)
        return tuple(Spec(tuple(out.shape[: out.rank]), DTYPES[out.dtype]) for out in layouts)

    def _make_call(self, descriptions: Sequence[Description]) -> FormulaCall:
        pairs = zip(self.arguments, descriptions, strict=True)
        arrays = {name: spec for name, spec in pairs if isinstance(spec, Spec)}
        return FormulaCall(self._formula, arrays, self._result_specs(descriptions), self._options)


def formula(text: str, *, file: File = None, options: Options = None) -> FormulaOperator:
    """Index notation, such as "out[i,j] := a[i,k] * b[k,j]".

    Functions that are not built in are the device functions of `file`. `options` are those of
    kg_context_set_option.
    """
    origin = _origin("formula", file, options, text=text)
    return FormulaOperator(origin, text, create("kg_formula_parse", c_text("text", text)))


def map(expression: str, *, file: File = None, options: Options = None) -> FormulaOperator:
    """An expression of each element, such as "cos(x) * y". Arguments broadcast as in NumPy."""
    origin = _origin("map", file, options, expression=expression)
    handle = create("kg_formula_map", c_text("expression", expression))
    return FormulaOperator(origin, f"map {expression}", handle)


def reduce(
    op: str,
    expression: str = "x",
    axis: int | Sequence[int] | None = None,
    *,
    file: File = None,
    options: Options = None,
) -> FormulaOperator:
    """Reduces a mapped expression over some axes, or all.

    `op` is "+", "*", "max", "min", "logsumexp", or any associative operator with its identity,
    such as "a, b -> a + b + a*b; 0".
    """
    texts = c_text("op", op), c_text("expression", expression)
    axes = None if axis is None else _axes(axis)
    origin = _origin("reduce", file, options, op=op, expression=expression, axis=axes)
    listed = None if axes is None else (ctypes.c_int * len(axes))(*axes)
    handle = create("kg_formula_reduce", *texts, listed, len(axes or ()))
    label = f"reduce ({op}) of {expression} over {'all axes' if axes is None else axes}"
    return FormulaOperator(origin, label, handle)


def scan(
    op: str,
    expression: str = "x",
    axis: int = -1,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    file: File = None,
    options: Options = None,
) -> FormulaOperator:
    """The running reduction of a mapped expression along an axis. `op` is as for `reduce`."""
    texts, axis = (c_text("op", op), c_text("expression", expression)), _axis(axis)
    order = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
    origin = _origin("scan", file, options, op=op, expression=expression, axis=axis, **order)
    flags = (EXCLUSIVE if exclusive else 0) | (REVERSED if reverse else 0)
    handle = create("kg_formula_scan", *texts, axis, flags)
    return FormulaOperator(origin, f"scan ({op}) of {expression} along {axis}", handle)


def _origin(maker: str, file: File, options: Options, **arguments: object) -> Origin:
    path = None if file is None else as_path("file", file)
    return maker, {**arguments, "file": path, "options": as_options(options)}


def _axes(given: int | Sequence[int]) -> list[int]:
    parts = given.tolist() if isinstance(given, np.ndarray) else given
    return [_axis(axis) for axis in (parts if isinstance(parts, Iterable) else [parts])]


def _axis(given: object) -> int:
    """ctypes would wrap a large number round into a valid one."""
    if (
        not isinstance(given, int | np.integer)
        or isinstance(given, bool)
        or abs(int(given)) >= 2**31
    ):
        raise bad_argument(f"{given!r} is no axis; give its number, counted from 0")
    return int(given)
