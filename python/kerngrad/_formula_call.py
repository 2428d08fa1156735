"""Runs a formula as a pure function, in a context of its own on the framework's memory."""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from typing import Any

from ._calls import Arrays, Call, Numbers, Positions, Pullback
from ._library import MAX_RANK, CAllocator, CLayout, COperand, bad_argument, call, create, library
from ._objects import DTYPES, Device, Formula, Option, c_option, c_pointers
from ._spaces import CALLBACKS, Array, Space, Spec


class Context:
    """A kg_context, which owns every object that is made through it until it goes."""

    def __init__(self, device: Device) -> None:
        self._api = library()
        self._owned: list[tuple[str, int]] = []
        self.handle = self.own("kg_context_destroy", create("kg_context_create", device.handle))

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        while self._owned:
            destroy, handle = self._owned.pop()
            getattr(self._api, destroy)(handle)

    def own(self, destroy: str, handle: int) -> int:
        self._owned.append((destroy, handle))
        return handle

    def wrap(self, address: int, spec: Spec, strides: Sequence[int] | None = None) -> int:
        if spec.ndim > MAX_RANK:
            raise bad_argument(f"{spec} has more than {MAX_RANK} axes; reshape it to fewer")
        layout = CLayout(DTYPES.index(spec.dtype), spec.ndim)
        layout.shape[: spec.ndim] = spec.shape
        layout.strides[: spec.ndim] = spec.strides if strides is None else strides
        return self.own("kg_array_destroy", create("kg_array_wrap", self.handle, address, layout))

    def number(self, name: str, number: float, beside: Sequence[Spec]) -> tuple[int, float]:
        """As an operand. A formula takes a double, and a whole one for an integer. Where that would
        round an int, or make one of 2.0, the number goes as an array with no axes."""
        try:
            double = float(number)
        except OverflowError:
            raise bad_argument(f"`{name}` is too large for a float; give a smaller one") from None
        are_float = [spec.is_float for spec in beside]
        if all(are_float):
            return 0, double
        if not hasattr(number, "__index__") or not -(2**63) <= (whole := int(number)) < 2**64:
            if any(are_float) or not double.is_integer():
                return 0, double
            return self._scalar("float32", ctypes.c_float(double)), 0.0
        if whole == double and whole < 2**63:
            return 0, double
        is_unsigned = whole >= (0 if any(spec.dtype == "uint64" for spec in beside) else 2**63)
        return self._scalar("uint64" if is_unsigned else "int64", ctypes.c_uint64(whole)), 0.0

    def _scalar(self, dtype: str, value: "ctypes._SimpleCData[Any]") -> int:
        request = DTYPES.index(dtype), 0, None, ctypes.byref(value)
        return self.own("kg_array_destroy", create("kg_array_create", self.handle, *request))


def c_operands(values: Mapping[str, tuple[int, float]]) -> "ctypes.Array[COperand]":
    """From an array's handle and a number, by name."""
    items = [COperand(name.encode(), *value) for name, value in values.items()]
    return (COperand * len(items))(*items)


class _Evaluation(Pullback):
    """One run of a formula: `evaluate`, after any tangents and `watch`."""

    def __init__(
        self, owner: "FormulaCall", space: Space, arrays: Arrays, moved: Positions = ()
    ) -> None:
        self.space = space
        self.needed = []
        self._owner = owner
        self._context = context = Context(space.device)
        self._tape: int | None = None
        library().kg_context_set_stream(context.handle, space.stream)
        call("kg_device_poll", space.device.handle, space.stream)
        call("kg_context_set_allocator", context.handle, CAllocator(*CALLBACKS, id(space)))
        for name, value in owner.options.items():
            call("kg_context_set_option", context.handle, name.encode(), c_option(value))
        self._targets: dict[str, Array] = {}
        self._inputs = [self._take(i, array, i in moved) for i, array in enumerate(arrays)]

    def __del__(self) -> None:
        if hasattr(self, "_context"):
            self._context.close()  # while the space is there to take its memory back

    @property
    def is_spent(self) -> bool:
        return self._tape is None

    def push(self, tangents: dict[int, Array]) -> None:
        for i, tangent in tangents.items():
            spec = self._owner.inputs[i]
            planes = self._wrap(self.space.dense(tangent), Spec((1, *spec.shape), spec.dtype))
            self.space.call("kg_array_set_tangents", self._inputs[i], planes)

    def watch(self, wrt: Positions) -> None:
        context, self._wrt = self._context, wrt
        self._tape = context.own("kg_tape_destroy", create("kg_tape_create", context.handle))
        for i in wrt:
            self.space.call("kg_tape_watch", self._tape, self._inputs[i])

    def evaluate(self, numbers: Numbers, into: Arrays | None = None) -> list[Array]:
        owner = self._owner
        values = {name: (h, 0.0) for name, h in zip(owner.names, self._inputs, strict=True)}
        for name, number in zip(owner.numbers, numbers, strict=True):
            values[name] = self._context.number(name, number, owner.inputs)
        results = (c_void_p * len(owner.outputs))()
        operands = (c_operands(values), len(values))
        self.space.call(
            "kg_formula_eval", owner.formula.handle, self._context.handle, *operands, results
        )
        handles = [self._context.own("kg_array_destroy", handle or 0) for handle in results]
        self._floats = [h for h, spec in zip(handles, owner.outputs, strict=True) if spec.is_float]
        return self._export(handles, owner.outputs, into)

    def pull(self, seeds: Arrays, into: Arrays | None = None, planes: bool = False) -> list[Array]:
        """With `planes`, gives the gradients' tangents instead."""
        tape, self._tape = self._tape, None
        library().kg_context_set_stream(self._context.handle, self.space.stream)
        pairs = zip(seeds, self._owner.float_outputs, strict=True)
        given = [self._wrap(*self._view(seed, spec)) for seed, spec in pairs]
        ends = (c_pointers(self._floats), c_pointers(given), len(given))
        self.space.call("kg_tape_backward", tape, *ends)
        found = [self._get("kg_tape_gradient", tape, self._inputs[i]) for i in self._wrt]
        specs = [self._owner.inputs[i] for i in self._wrt]
        gradients = self._export(self._tangents(found) if planes else found, specs, into)
        self._context.close()
        self.needed.clear()
        return gradients

    def result_tangents(self, into: Arrays | None) -> list[Array]:
        return self._export(self._tangents(self._floats), self._owner.float_outputs, into)

    def _take(self, position: int, array: Array, is_moved: bool) -> int:
        """A derivative belongs to memory, so a view that may repeat elements must not have one."""
        space, spec = self.space, self._owner.inputs[position]
        if (name := self._owner.names[position]) in self._owner.formula.results:
            initial, array = space.dense(array), space.empty(spec)
            space.copy(array, space.address(initial), spec)
            self._targets[name] = array
            return self._wrap(array, spec)
        return self._wrap(*((space.dense(array), spec) if is_moved else self._view(array, spec)))

    def _view(self, array: Array, spec: Spec) -> tuple[Array, Spec, Sequence[int] | None]:
        array, strides = self.space.strided(array)
        return array, spec, strides

    def _wrap(self, array: Array, spec: Spec, strides: Sequence[int] | None = None) -> int:
        self.needed.append(array)
        return self._context.wrap(self.space.address(array), spec, strides)

    def _get(self, function: str, *arguments: object) -> int:
        out = c_void_p()
        self.space.call(function, *arguments, out)
        return self._context.own("kg_array_destroy", out.value or 0)

    def _tangents(self, handles: Sequence[int]) -> list[int]:
        return [self._get("kg_array_tangents", handle) for handle in handles]

    def _export(
        self, handles: Sequence[int], specs: Sequence[Spec], into: Arrays | None
    ) -> list[Array]:
        """The library's row-major arrays as the framework's. A null handle stands for zeros."""
        space, arrays = self.space, []
        targets = {space.address(array): array for array in self._targets.values()}
        for i, (handle, spec) in enumerate(zip(handles, specs, strict=True)):
            address = library().kg_array_device_pointer(handle) if handle and spec.size else None
            if into is None and address in targets:
                array = targets[address]
            elif into is None and address in space.lent:
                array = space.cast(space.lent[address], spec)
            else:
                array = space.empty(spec) if into is None else into[i]
                if address:
                    space.copy(array, address, spec)
                else:
                    space.zero(array, spec)
            arrays.append(array)
        return arrays


class FormulaCall(Call):
    def __init__(
        self,
        formula: Formula,
        arrays: Mapping[str, Spec],
        outputs: Sequence[Spec],
        options: Mapping[str, Option],
    ) -> None:
        self.formula = formula
        self.names = tuple(arrays)
        self.numbers = [name for name in formula.operands if name not in arrays]
        self.inputs = tuple(arrays.values())
        self.outputs = tuple(outputs)
        self.options = options

    def run(
        self, space: Space, arrays: Arrays, numbers: Numbers, into: Arrays | None = None
    ) -> list[Array]:
        return _Evaluation(self, space, arrays).evaluate(numbers, into)

    def record(
        self,
        space: Space,
        arrays: Arrays,
        numbers: Numbers,
        wrt: Positions,
        into: Arrays | None = None,
    ) -> tuple[list[Array], Pullback]:
        evaluation = _Evaluation(self, space, arrays, wrt)
        evaluation.watch(wrt)
        return evaluation.evaluate(numbers, into), evaluation

    def check_repeatable(self) -> None:
        """Every formula is."""

    def push(
        self,
        space: Space,
        arrays: Arrays,
        numbers: Numbers,
        tangents: dict[int, Array],
        into: Arrays | None = None,
    ) -> tuple[list[Array], list[Array]]:
        evaluation = _Evaluation(self, space, arrays, tuple(tangents))
        evaluation.push(tangents)
        return evaluation.evaluate(numbers), evaluation.result_tangents(into)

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
        evaluation = _Evaluation(self, space, arrays, (*wrt, *tangents))
        evaluation.push(tangents)
        evaluation.watch(wrt)
        evaluation.evaluate(numbers)
        return evaluation.pull(seeds, into, planes=True)
