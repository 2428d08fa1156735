"""The route through PyTorch for whatever traces or transforms: torch.compile, torch.func, forward
mode and double backward. Each step is a pure job, run by the registered op `kerngrad::run`."""

import ast
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._calls import Arrays, Numbers
from ._jobs import Job, pull_gradients, push_tangents
from ._library import bad_argument
from ._operator import Operator, operators, plain
from ._spaces import Spec
from ._torch_space import TorchSpace, describe, place_of

_pinned: set[Operator[Any]] = set()  # a traced graph may outlive every other reference


def without_arrays(given: Sequence[Any]) -> list[Any]:
    return [... if isinstance(value, Tensor) else value for value in given]


@dataclasses.dataclass(frozen=True)
class Site:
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
            describe(name, value) if _kind(value) == "t" else value for name, value in pairs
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
        text = repr((self.operator._key, repr(self.operator), kinds, dataclasses.astuple(job)))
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


def _unpack(text: str, ints: Sequence[int], floats: Numbers) -> tuple[Site, Job]:
    key, kinds, job = _parse(text)
    numbers = {"i": iter(ints), "f": iter(floats)}
    template = [next(numbers[k]) if k in numbers else None if k == "n" else ... for k in kinds]
    return Site(operators[key], template), job


@torch.compiler.allow_in_graph  # Dynamo would drop the Function's `jvp`, and give zero tangents
def apply_traced(key: str, *given: Any) -> Arrays:
    given = tuple(map(plain, given))
    site = Site(operators[key], without_arrays(given))
    arrays = [value for value in given if isinstance(value, Tensor)]
    place_of(arrays)
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        _pinned.add(site.operator)
    is_float = tuple(spec.is_float for spec in site.specs(arrays)[1])
    wrt = [i for i, array in enumerate(arrays) if array.requires_grad and torch.is_grad_enabled()]
    return site.evaluate(Job(len(arrays), is_float, recorded=tuple(wrt) * any(is_float)), arrays)


class _Traced(torch.autograd.Function):
    @staticmethod
    def forward(site: Site, job: Job, *operands: Tensor) -> tuple[Tensor, ...]:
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
        info: Any, axes: Sequence[int | None], site: Site, job: Job, *operands: Tensor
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
    call, _, numbers = site.operator._bind(site.fill(operands), describe)
    return job.execute(call, TorchSpace(place_of(operands)), operands, numbers)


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
