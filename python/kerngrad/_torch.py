"""Operators on PyTorch's tensors: the choice of a route, and the two for eager calls.

Both keep the library's record for the backward pass. The record holds addresses, and autograd the
tensors behind them. So autograd frees them, notices changes to them, and may move them, as under
checkpointing. After a move the record is useless, and the traced route takes over.
"""

import functools
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import Any

import torch
from torch import Tensor

from ._calls import Arrays, Call, Numbers, Positions
from ._jobs import Job
from ._kernel_call import Buffer, KernelCall, KernelPullback
from ._operator import MOST_CALLS, Front, Operator
from ._spaces import Space, Spec
from ._torch_space import (
    PLAIN_TYPES,
    TorchSpace,
    are_memory,
    describe,
    is_strided,
    is_watched,
    place_of,
)
from ._torch_traced import Site, apply_traced, without_arrays

_address = Tensor.data_ptr


class _TorchFront(Front):
    def describe(self, name: str, array: Any) -> Spec:
        return describe(name, array)

    def space(self, arrays: Arrays) -> Space:
        return TorchSpace(place_of(arrays))

    def apply(self, operator: Operator[Any], given: Sequence[Any]) -> Arrays:
        if torch.compiler.is_compiling() or is_watched():
            return apply_traced(operator._key, *given)
        arrays, numbers = [], []
        key: list[object] = [torch.is_grad_enabled()]
        for a, is_decisive in zip(given, operator._is_decisive):  # noqa: B905
            if (kind := type(a)) in PLAIN_TYPES and a.layout is torch.strided and not a.is_nested:
                arrays.append(a)
                key += a.shape, a.dtype, a.device, a.requires_grad, a.is_contiguous(), a.is_neg()
            elif kind is float or kind is int or kind is bool:
                numbers.append(a)
                key += kind, is_decisive and a
            elif a is None:
                key.append(None)
            else:
                return _apply_anyhow(operator, given)
        shortcuts, whole = operator._shortcuts, tuple(key)
        try:
            shortcut = shortcuts[whole]
        except KeyError:
            if len(shortcuts) >= MOST_CALLS:
                shortcuts.clear()
            shortcut = shortcuts[whole] = _find_shortcut(operator, given)
        if shortcut and not (shortcut.may_alias and shortcut.has_aliases(arrays)):
            return _apply_direct((shortcut, operator, numbers), *arrays)
        return _apply_anyhow(operator, given)


FRONT = _TorchFront()


def _wanted(call: Call, arrays: Arrays) -> Positions:
    if not torch.is_grad_enabled() or not call.float_outputs:
        return ()
    return tuple(i for i, array in enumerate(arrays) if array.requires_grad)


def _apply_anyhow(operator: Operator[Any], given: Sequence[Any]) -> Arrays:
    for name, value in zip(operator.arguments, given, strict=True):
        if isinstance(value, Tensor) and not is_strided(value):
            describe(name, value)  # which refuses it
    call, arrays, numbers = operator._bind(given, describe)
    if not are_memory(arrays):
        return apply_traced(operator._key, *given)
    if wrt := _wanted(call, arrays):
        return _Eager.apply((Site(operator, without_arrays(given)), call, numbers, wrt), *arrays)
    return call.run(FRONT.space(arrays), arrays, numbers)


def _pull_traced(site: Site, call: Call, wrt: Positions, saved: Arrays, seeds: Arrays) -> Arrays:
    job = Job(len(call.inputs), tuple(spec.is_float for spec in call.outputs), (wrt,), open_slot=1)
    return site.evaluate(job, [*saved[: job.array_count], *job.floats(seeds)])


def _spread(call: Call, wrt: Positions, found: Arrays) -> tuple[Tensor | None, ...]:
    """As a Function's gradients, of which the first is its request's."""
    gradients: list[Tensor | None] = [None] * (1 + len(call.inputs))
    for i, gradient in zip(wrt, found):  # noqa: B905
        gradients[1 + i] = gradient
    return tuple(gradients)


class _Eager(torch.autograd.Function):
    """For any operator and any tensors."""

    @staticmethod
    def forward(ctx: Any, request: tuple[Any, ...], *arrays: Tensor) -> tuple[Tensor, ...]:
        _, call, numbers, wrt = ctx.request = request
        space = FRONT.space(arrays)
        results, ctx.pullback = call.record(space, arrays, numbers, wrt)
        needed = [*ctx.pullback.needed, *space.lent.values()]
        ctx.pullback.needed.clear()
        space.lent.clear()
        ctx.save_for_backward(*arrays, *needed)
        ctx.addresses = [*map(_address, needed)]
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        (site, call, _, wrt), saved = ctx.request, ctx.saved_tensors
        if (
            ctx.pullback.is_spent
            or torch.is_grad_enabled()
            or is_watched()
            or not are_memory(seeds)
            or [*map(_address, saved[len(call.inputs) :])] != ctx.addresses
        ):
            return _spread(call, wrt, _pull_traced(site, call, wrt, saved, seeds))
        floats = [seed for seed in seeds if seed.is_floating_point()]
        return _spread(call, wrt, ctx.pullback.pull(floats))  # on the forward pass's stream


class _Shortcut:
    """All that can be settled beforehand for a kernel on dense tensors, for `_Direct`."""

    def __init__(self, call: KernelCall, given: Sequence[Any], arrays: Arrays) -> None:
        self.call = call
        self.template = without_arrays(given)
        self.place = place_of(arrays)
        self.wrt = _wanted(call, arrays)
        self.may_alias = len(self.wrt) > 1
        self.ends = call.ends(self.wrt)
        buffers = call.setup.buffers
        self.makers = [self._maker(buffer) for buffer in buffers]
        self.written = [(i, b.name.encode()) for i, b in enumerate(buffers) if b.is_new]
        self.seeded = [i for i, spec in enumerate(call.outputs) if spec.is_float]
        self.pointers = (c_void_p * len(self.seeded), c_void_p * len(self.wrt))

    def has_aliases(self, arrays: Arrays) -> bool:
        return len({_address(arrays[i]) for i in self.wrt}) < len(self.wrt)

    def site(self, operator: Operator[Any], numbers: Numbers) -> Site:
        given = iter(numbers)
        return Site(operator, [x if x in (None, ...) else next(given) for x in self.template])

    def _maker(self, buffer: Buffer) -> tuple[Callable[[Tensor], Tensor] | None, int]:
        """What makes the buffer, and of which argument."""
        inputs = self.call.inputs
        if buffer.source is not None:
            return Tensor.clone if buffer.is_new else None, buffer.source
        if buffer.spec in inputs:
            return torch.zeros_like if buffer.is_zeroed else torch.empty_like, inputs.index(
                buffer.spec
            )
        new = Tensor.new_zeros if buffer.is_zeroed else Tensor.new_empty
        dtype = getattr(torch, buffer.spec.dtype)
        return functools.partial(new, size=buffer.spec.shape, dtype=dtype), 0


def _find_shortcut(operator: Operator[Any], given: Sequence[Any]) -> _Shortcut | None:
    call, arrays, _ = operator._bind(given, describe)
    if not isinstance(call, KernelCall) or call.scalars or not _wanted(call, arrays):
        return None
    if not are_memory(arrays) or any(a.is_neg() or not a.is_contiguous() for a in arrays):
        return None
    return _Shortcut(call, given, arrays)


class _Direct(torch.autograd.Function):
    """`_Eager` with its layers written out, since each would cost a microsecond of every step."""

    @staticmethod
    def forward(ctx: Any, request: tuple[Any, ...], *arrays: Tensor) -> tuple[Tensor, ...]:
        shortcut, _, numbers = request
        call, space, record = shortcut.call, TorchSpace(shortcut.place), c_void_p()
        buffers = [make(arrays[i]) if make else arrays[i] for make, i in shortcut.makers]
        call.launch(space, buffers, arrays, numbers, "kg_launch_record", *shortcut.ends, record)
        pullback, reads = (
            KernelPullback(call, space, record, shortcut.wrt),
            call.api.kg_record_reads,
        )
        saved = [*arrays, *space.lent.values()]
        space.lent.clear()
        for i, name in shortcut.written:
            if reads(record, name):
                saved.append(buffers[i])
        ctx.save_for_backward(*saved)
        ctx.state = request, pullback, [*map(_address, saved)]
        return tuple([buffers[i] for i in call.setup.results])

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        (shortcut, operator, numbers), pullback, addresses = ctx.state
        call, wrt, saved, space = shortcut.call, shortcut.wrt, ctx.saved_tensors, pullback.space
        given = [space.dense(seeds[i]) for i in shortcut.seeded if type(seeds[i]) is Tensor]
        if (
            len(given) < len(shortcut.seeded)
            or torch.is_grad_enabled()
            or is_watched()
            or [*map(_address, saved)] != addresses
        ):
            site = shortcut.site(operator, numbers)
            return _spread(call, wrt, _pull_traced(site, call, wrt, saved, seeds))
        found = [torch.empty_like(saved[i]) for i in wrt]
        seed_list, gradient_list = shortcut.pointers
        pointers = seed_list(*map(_address, given)), gradient_list(*map(_address, found))
        space.call("kg_record_backward", pullback.handle, *pointers, space.stream)
        return _spread(call, wrt, found)


# Function.apply first looks for transforms, of which `is_watched` has found none.
_apply_direct: Callable[..., Arrays] = super(torch.autograd.Function, _Direct).apply
