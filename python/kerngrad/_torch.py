"""Operators on PyTorch's tensors.

There are two routes. Plain eager calls take `_Eager`, which keeps the library's record for the
backward pass and costs the least. Whatever traces or transforms (torch.compile, torch.func, forward
mode, double backward) takes `_Traced`: pure jobs, run by the registered op `kerngrad::run`.
"""

import ast
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._calls import Arrays, Call, Numbers, Pullback
from ._jobs import Job, pull_gradients, push_tangents
from ._library import bad_argument
from ._objects import Device
from ._operator import Front, Operator, foreign, operators, plain, several_devices
from ._spaces import Space, Spec, open_device

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_pinned: set[Operator[Any]] = set()  # a traced graph may outlive every other reference


class TorchSpace(Space):
    def __init__(self, place: torch.device) -> None:
        self._place = place
        device, index = _open(place)
        super().__init__(device, 0 if index is None else torch._C._cuda_getCurrentRawStream(index))

    def empty(self, spec: Spec) -> Tensor:
        return torch.empty(spec.shape, dtype=getattr(torch, spec.dtype), device=self._place)

    address = staticmethod(Tensor.data_ptr)

    def dense(self, array: Tensor) -> Tensor:
        return array.resolve_neg().contiguous() if array.is_neg() else array.contiguous()

    def strided(self, array: Tensor) -> tuple[Tensor, Sequence[int]]:
        array = array.resolve_neg()
        return array, array.stride()

    def cast(self, block: Tensor, spec: Spec) -> Tensor:
        # Autograd forbids changing in place a view that a Function returns, so this is none.
        array = torch.empty(0, dtype=getattr(torch, spec.dtype), device=self._place)
        return array.set_(block.untyped_storage(), 0, spec.shape)


@functools.cache
def _open(place: torch.device) -> tuple[Device, int | None]:
    if place.type not in ("cpu", "cuda") or (place.type == "cuda" and torch.version.hip):
        raise bad_argument(f"tensors on {place} are not supported; move them to cpu or cuda")
    return (
        (open_device("cpu"), None)
        if place.type == "cpu"
        else (open_device(str(place)), place.index)
    )


def _place(arrays: Arrays) -> torch.device:
    place: torch.device = arrays[0].device
    for array in arrays:
        if array.device != place:
            raise several_devices([array.device for array in arrays])
    return place


def _is_plain(tensors: Arrays) -> bool:
    """Whether they are mere memory, and nothing else watches what is done with them."""
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES or tensor.is_meta:
            return False
    return not (
        forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


class _TorchFront(Front):
    def describe(self, name: str, array: Any) -> Spec:
        if not isinstance(array, Tensor):
            raise foreign(name, array, "PyTorch")
        return Spec(tuple(array.shape), str(array.dtype).removeprefix("torch."))

    def space(self, arrays: Arrays) -> Space:
        return TorchSpace(_place(arrays))

    def apply(self, operator: Operator[Any], given: Sequence[Any]) -> Arrays:
        if torch.compiler.is_compiling():
            return _apply_traced(operator.key, *given)
        call, arrays, numbers = operator._bind(given, self.describe)
        if not _is_plain(arrays):
            return _apply_traced(operator.key, *given)
        if torch.is_grad_enabled():
            wrt = tuple([i for i, array in enumerate(arrays) if array.requires_grad])
            if wrt and call.float_outputs:
                return _apply_eager((operator, _without_arrays(given), call, numbers, wrt), *arrays)
        return call.run(self.space(arrays), arrays, numbers)


FRONT = _TorchFront()


class _Eager(torch.autograd.Function):
    """The record holds addresses, and autograd the tensors behind them. So it frees them, notices
    changes to them, and may move them, as under checkpointing; a move makes the record useless."""

    @staticmethod
    def forward(ctx: Any, request: tuple[Any, ...], *arrays: Tensor) -> tuple[Tensor, ...]:
        _, _, call, numbers, wrt = ctx.request = request
        space = TorchSpace(_place(arrays))
        results, pullback = call.record(space, arrays, numbers, wrt)
        needed = [*pullback.needed, *space.lent.values()]
        pullback.needed.clear()
        space.lent.clear()
        ctx.save_for_backward(*arrays, *needed)
        ctx.addresses = [*map(Tensor.data_ptr, needed)]
        ctx.pullback = pullback
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        operator, template, call, _, wrt = ctx.request
        saved, count = ctx.saved_tensors, len(call.inputs)
        pullback: Pullback = ctx.pullback
        if len(seeds) > 1:
            seeds = tuple(s for s, spec in zip(seeds, call.outputs, strict=True) if spec.is_float)
        is_intact = [*map(Tensor.data_ptr, saved[count:])] == ctx.addresses
        if is_intact and not torch.is_grad_enabled() and _is_plain(seeds) and not pullback.is_spent:
            found: Arrays = pullback.pull(seeds)  # autograd has chosen the forward pass's stream
        else:
            job = Job(count, tuple(spec.is_float for spec in call.outputs), (wrt,), open_slot=1)
            found = _Site(operator, template).evaluate(job, [*saved[:count], *seeds])
        gradients: list[Tensor | None] = [None] * (1 + count)
        for i, gradient in zip(wrt, found, strict=True):
            gradients[1 + i] = gradient
        return tuple(gradients)


_apply_eager: Any = _Eager.apply


def _without_arrays(given: Sequence[Any]) -> list[Any]:
    return [... if isinstance(value, Tensor) else value for value in given]


@dataclasses.dataclass(frozen=True)
class _Site:
    """An operator with its arguments, in which `...` stands for each tensor."""

    operator: Operator[Any]
    template: Sequence[Any]

    def fill(self, operands: Arrays) -> list[Any]:
        arrays = iter(operands)
        return [next(arrays) if value is ... else value for value in self.template]

    def specs(self, operands: Arrays) -> tuple[list[Spec], tuple[Spec, ...]]:
        """Of the call's arrays and results."""
        pairs = zip(self.operator.arguments, self.fill(operands), strict=True)
        described = [
            FRONT.describe(name, value) if _kind(value) == "t" else value for name, value in pairs
        ]
        inputs = [spec for spec in described if isinstance(spec, Spec)]
        return inputs, self.operator._result_specs(described)

    def evaluate(self, job: Job, operands: Arrays) -> Arrays:
        job.check_order()
        results: Arrays = _Traced.apply(self, job, *operands)
        return results

    def pack(self, job: Job) -> tuple[str, list[int], list[float]]:
        """As arguments of the registered op. The operator's text keeps caches on disk apart."""
        kinds = "".join(map(_kind, self.template))
        text = repr((self.operator.key, repr(self.operator), kinds, dataclasses.astuple(job)))
        pairs = list(zip(kinds, self.template, strict=True))
        ints = [int(n) if isinstance(n, bool) else n for kind, n in pairs if kind == "i"]
        return text, ints, [float(n) for kind, n in pairs if kind == "f"]


def _kind(value: object) -> str:
    if isinstance(value, int | torch.SymInt):
        return "i"
    if isinstance(value, float | torch.SymFloat):
        return "f"
    return "n" if value is None else "t"


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[str, str, Job]:
    key, _, kinds, fields = ast.literal_eval(text)
    return key, kinds, Job(*fields)


def _unpack(text: str, ints: Sequence[int], floats: Numbers) -> tuple[_Site, Job]:
    key, kinds, job = _parse(text)
    numbers = {"i": iter(ints), "f": iter(floats)}
    template = [next(numbers[k]) if k in numbers else None if k == "n" else ... for k in kinds]
    return _Site(operators[key], template), job


@torch.compiler.allow_in_graph  # Dynamo would drop the Function's `jvp`, and give zero tangents
def _apply_traced(key: str, *given: Any) -> Arrays:
    given = tuple(map(plain, given))
    site = _Site(operators[key], _without_arrays(given))
    arrays = [value for value in given if isinstance(value, Tensor)]
    _place(arrays)
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        _pinned.add(site.operator)
    is_float = tuple(spec.is_float for spec in site.specs(arrays)[1])
    wrt = [i for i, array in enumerate(arrays) if array.requires_grad and torch.is_grad_enabled()]
    return site.evaluate(Job(len(arrays), is_float, recorded=tuple(wrt) * any(is_float)), arrays)


class _Traced(torch.autograd.Function):
    @staticmethod
    def forward(site: _Site, job: Job, *operands: Tensor) -> tuple[Tensor, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(torch.ops.kerngrad.run(operands, *site.pack(job)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.site, ctx.job, *operands = inputs
        ctx.operand_count = len(operands)
        ctx.layouts = [(result.shape, result.dtype) for result in output]
        saved = (*operands, *(output if ctx.job.recorded and not ctx.job.directions else ()))
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.set_materialize_grads(False)  # a known zero must not raise the order

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        operands, results = _saved(ctx)
        dense = [
            operands[0].new_zeros(shape, dtype=dtype) if seed is None else seed
            for seed, (shape, dtype) in zip(seeds, ctx.layouts, strict=True)
            if dtype.is_floating_point
        ]
        is_wanted = ctx.needs_input_grad[2:]
        found = pull_gradients(ctx.job, operands, results, dense, is_wanted, ctx.site.evaluate)
        return None, None, *found

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        operands, results = _saved(ctx)
        _refuse_outer_tangents(ctx.job)
        found = push_tangents(
            ctx.job, operands, results, tangents[2:], ctx.site.evaluate, torch.zeros_like
        )
        return tuple(found or [None] * len(ctx.layouts))

    @staticmethod
    def vmap(
        info: Any, axes: Sequence[int | None], site: _Site, job: Job, *operands: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        pairs = list(zip(operands, axes[2:], strict=True))
        if info.batch_size == 0:
            raise bad_argument("vmap over an empty axis has nothing to launch; give it an element")
        rows = [
            site.evaluate(job, [a if axis is None else a.select(axis, i) for a, axis in pairs])
            for i in range(info.batch_size)
        ]
        return tuple(torch.stack(column) for column in zip(*rows, strict=True)), 0


def _saved(ctx: Any) -> tuple[Arrays, Arrays]:
    """Results are only a hint to the backward pass: derivatives flow through the operands."""
    saved = ctx.saved_tensors
    return saved[: ctx.operand_count], [result.detach() for result in saved[ctx.operand_count :]]


def _refuse_outer_tangents(job: Job) -> None:
    """PyTorch switches forward mode off inside a `jvp` rule, so an outer one would get zeros."""
    stack = torch._C._functorch.get_interpreter_stack() or ()
    if sum(level.key() == torch._C._functorch.TransformType.Jvp for level in stack) > 1:
        dataclasses.replace(job, directions=((), ()), open_slot=0).check_order()


def _run(operands: Arrays, text: str, ints: Sequence[int], floats: Numbers) -> Arrays:
    site, job = _unpack(text, ints, floats)
    call: Call
    call, _, numbers = site.operator._bind(site.fill(operands), FRONT.describe)
    return job.execute(call, FRONT.space(operands), operands, numbers)


def _run_fake(operands: Arrays, text: str, ints: Sequence[int], floats: Numbers) -> Arrays:
    site, job = _unpack(text, ints, floats)
    specs = job.yields(*site.specs(operands))
    return [operands[0].new_empty(spec.shape, dtype=getattr(torch, spec.dtype)) for spec in specs]


def _run_with_autograd(operands: Arrays, text: str, ints: Sequence[int], floats: Numbers) -> Arrays:
    site, job = _unpack(text, ints, floats)
    return list(site.evaluate(job, operands))


_library = torch.library.Library("kerngrad", "DEF")
_library.define("run(Tensor[] operands, str job, SymInt[] ints, float[] floats) -> Tensor[]")
_library.impl("run", _run, "CompositeExplicitAutograd")
_library.impl("run", _run_with_autograd, "Autograd")
torch.library.register_fake("kerngrad::run", _run_fake, lib=_library)
