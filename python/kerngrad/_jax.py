"""Operators on JAX's arrays: one primitive that runs any job through the FFI.

`jax.custom_vjp` would rule out forward mode, so the primitive has rules of its own.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import _xla
from ._calls import Arrays, Call, Numbers, Positions
from ._jobs import Job, push_tangents
from ._library import bad_argument, unsupported
from ._operator import Front, Operator, foreign
from ._spaces import Array, Space, Spec, open_device

TARGET = "kerngrad"
_numbers = itertools.count()


@dataclass(frozen=True)
class _Task:
    """All that is compiled in. It is compared by `spelling`, which tells 0.0 from -0.0."""

    call: Call
    job: Job
    spelling: str
    numbers: Numbers = field(compare=False, repr=False)

    def __call__(self, space: Space, operands: Sequence[int], results: Sequence[int]) -> None:
        self.job.execute(self.call, space, operands, self.numbers, results)

    def evaluate(self, job: Job, operands: Arrays) -> Arrays:
        results: Arrays = _primitive.bind(*_vary_alike(operands), task=replace(self, job=job))
        return results


def _start(call: Call, arrays: Arrays, numbers: Numbers) -> Arrays:
    job = Job(len(arrays), tuple(spec.is_float for spec in call.outputs))
    return _Task(call, job, repr(numbers), numbers).evaluate(job, [*map(jnp.asarray, arrays)])


class _JaxFront(Front):
    def describe(self, name: str, array: Any) -> Spec:
        if not isinstance(array, jax.Array | np.ndarray):
            raise foreign(name, array, "JAX")
        return Spec(tuple(array.shape), jax.dtypes.canonicalize_dtype(array.dtype).name)

    def space(self, arrays: Arrays) -> Space:
        raise unsupported("JAX runs a call when it chooses; pass NumPy or CuPy arrays here")

    def check_devices(self, arrays: Arrays) -> None:
        """JAX does that."""

    def wait(self, array: Array) -> None:
        for device in array.block_until_ready().devices():
            if device.platform != "cpu":
                open_device(f"cuda:{device.local_hardware_id}").wait()

    def apply(self, operator: Operator[Any], given: Sequence[Any]) -> Arrays:
        return _start(*operator._bind(given, self.describe))

    def vjp(
        self, call: Call, arrays: Arrays, numbers: Numbers, wrt: Positions
    ) -> tuple[Arrays, Callable[[Arrays], Arrays]]:
        function = functools.partial(_floats_and_all, call, arrays, numbers)
        _, pull, results = jax.vjp(function, {i: arrays[i] for i in wrt}, has_aux=True)
        return results, lambda seeds: list(pull(list(seeds))[0].values())

    def jvp(
        self, call: Call, arrays: Arrays, numbers: Numbers, tangents: dict[int, Array]
    ) -> tuple[Arrays, Arrays]:
        function = functools.partial(_floats_and_all, call, arrays, numbers)
        moved = {i: arrays[i] for i in tangents}
        _, pushed, results = jax.jvp(function, (moved,), (tangents,), has_aux=True)
        return results, pushed


FRONT = _JaxFront()


def _floats_and_all(
    call: Call, arrays: Arrays, numbers: Numbers, moved: dict[int, Array]
) -> tuple[list[Array], Arrays]:
    results = _start(call, [moved.get(i, array) for i, array in enumerate(arrays)], numbers)
    return [r for r, spec in zip(results, call.outputs, strict=True) if spec.is_float], results


def _varying(array: Array) -> frozenset[Any]:
    kind: Any = jax.typeof(array)
    return frozenset(kind.mat.varying if hasattr(kind, "mat") else kind.vma)


def _vary_alike(arrays: Arrays) -> Arrays:
    """Under shard_map, this cast is what sums a replicated argument's gradient over the devices."""
    axes = frozenset().union(*map(_varying, arrays))
    return [
        jax.lax.pcast(array, tuple(lacking), to="varying")
        if (lacking := axes - _varying(array))
        else array
        for array in arrays
    ]


def _result_types(*operands: Any, task: _Task) -> list[Any]:
    def like(spec: Spec) -> Any:
        if jax.dtypes.canonicalize_dtype(spec.dtype).name != spec.dtype:
            raise bad_argument(f"a result is {spec}, which JAX would narrow; set jax_enable_x64")
        whole = operands[0].sharding.update(spec=jax.sharding.PartitionSpec())
        return operands[0].update(spec.shape, jnp.dtype(spec.dtype), False, sharding=whole)

    inputs = [operand.update(weak_type=False) for operand in operands]
    return task.job.yields(inputs, [like(spec) for spec in task.call.outputs])


@functools.partial(jax.jit, static_argnames="task")
def _compiled(*operands: Array, task: _Task) -> Any:
    return _primitive.bind(*operands, task=task)


def _run_now(*operands: Array, task: _Task) -> Any:
    with jax.disable_jit(False):
        return _compiled(*operands, task=task)


@functools.cache  # an executable may run at any later time
def _number(task: _Task) -> int:
    _xla.tasks[number := next(_numbers)] = task
    return number


def _lower(context: Any, *operands: Any, task: _Task) -> Any:
    task.job.check_order()
    return jax.ffi.ffi_lowering(TARGET)(context, *operands, task=np.int64(_number(task)))


def _jvp(operands: Arrays, tangents: Arrays, *, task: _Task) -> tuple[Arrays, Arrays]:
    job = task.job
    given = [None if isinstance(t, ad.Zero) or t.dtype == jax.float0 else t for t in tangents]
    if not job.directions and not job.recorded and any(job.result_is_float):
        job = replace(job, recorded=tuple(i for i, t in enumerate(given) if t is not None))
    results = task.evaluate(job, operands)
    found = push_tangents(job, operands, results, given, task.evaluate, jnp.zeros_like)
    return results, [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if tangent is None else tangent
        for result, tangent in zip(results, found or [None] * len(results), strict=True)
    ]


def _transpose(cotangents: Arrays, *operands: Array, task: _Task) -> Arrays:
    found: list[Array | None] = [None] * len(operands)
    for slot, place in task.job.slots.items():
        if any(map(ad.is_undefined_primal, operands[place])):
            seeds = [*map(ad.instantiate_zeros, cotangents)]
            found[place] = task.evaluate(*task.job.transposed(slot, operands, seeds))
            return [
                cotangent if ad.is_undefined_primal(operand) else None
                for operand, cotangent in zip(operands, found, strict=True)
            ]
    raise unsupported("an operator is not known to be linear; use jax.vjp to transpose it")


def _batch(operands: Arrays, axes: Sequence[int | None], *, task: _Task) -> tuple[Arrays, Any]:
    """A kernel knows nothing of a further axis, so each element is a launch."""

    def one(rows: dict[int, Array]) -> Arrays:
        return task.evaluate(task.job, [rows.get(i, array) for i, array in enumerate(operands)])

    mapped = {i: jnp.moveaxis(operands[i], a, 0) for i, a in enumerate(axes) if a is not None}
    results = jax.lax.map(one, mapped)
    return results, [0] * len(results)


_primitive = Primitive("kerngrad")
_primitive.multiple_results = True
_primitive.def_impl(_run_now)
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
for _platform, _handler in _xla.HANDLERS.items():
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handler), platform=_platform)
    mlir.register_lowering(_primitive, _lower, platform=_platform.lower())
