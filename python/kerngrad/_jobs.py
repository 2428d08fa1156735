"""Derivatives of any order as pure functions of arrays, for frameworks that trace.

All derivatives of order k of a call F are one number, s . F^(k)(x)[t1, ..., tk], which is linear in
each of its slots: the seeds s, and each direction t. A job is given all slots but one and yields
the open one. With k = 1, open seeds give the jvp and an open direction the vjp.

So a job's derivative by x is the job with one more direction, and its transpose is the job with
another slot open. PyTorch's and JAX's rules both come down to these two steps.

A job's operands are the call's arrays, then its results if `keeps_results`, then the given slots.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ._calls import Arrays, Call, Numbers, Positions
from ._library import unsupported
from ._spaces import Array, Space

SEEDS = 0  # the first slot; directions follow
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Job:
    array_count: int
    result_is_float: tuple[bool, ...]
    directions: tuple[Positions, ...] = ()  # the arrays that each one moves
    open_slot: int = SEEDS
    recorded: Positions = ()  # the results come from Call.record by these arrays

    @property
    def keeps_results(self) -> bool:
        """They may spare a backward pass from running the call again."""
        return bool(self.recorded and self.directions)

    @property
    def slots(self) -> dict[int, slice]:
        """Where each given slot lies among the operands."""
        start = self._first_slot
        places = {}
        for slot, size in enumerate([sum(self.result_is_float), *map(len, self.directions)]):
            if slot != self.open_slot:
                places[slot] = slice(start, start + size)
                start += size
        return places

    @property
    def _first_slot(self) -> int:
        return self.array_count + self.keeps_results * len(self.result_is_float)

    def yields(self, inputs: Sequence[_Item], outputs: Sequence[_Item]) -> list[_Item]:
        """Those of the call's inputs or outputs that the job's results are shaped like."""
        if self.open_slot != SEEDS:
            return [inputs[i] for i in self.directions[self.open_slot - 1]]
        return self.floats(outputs) if self.directions else list(outputs)

    def floats(self, outputs: Sequence[_Item]) -> list[_Item]:
        return [item for item, wanted in zip(outputs, self.result_is_float, strict=True) if wanted]

    def along(self, moved: Positions, operands: Arrays, results: Arrays) -> "tuple[Job, Arrays]":
        """The derivative in a direction of the arrays `moved`, and its operands but for that."""
        job = replace(self, directions=(*self.directions, moved))
        return job, [*operands, *(results if job.keeps_results and not self.directions else ())]

    def transposed(self, slot: int, operands: Arrays, given: Arrays) -> "tuple[Job, Arrays]":
        """The job that yields `slot`, and is `given` what this one yields."""
        values = {other: operands[place] for other, place in self.slots.items()}
        values[self.open_slot] = given
        job = replace(self, open_slot=slot)
        linear = [array for other in job.slots for array in values[other]]
        return job, [*operands[: self._first_slot], *linear]

    def check_order(self) -> None:
        if len(self.directions) > 2:
            raise unsupported("derivatives of third order are not available; stop at the second")
        if len(self.directions) == 2 and self.open_slot == SEEDS:
            raise unsupported(
                "forward mode over forward mode is not available; take one of the two derivatives "
                "in reverse mode"
            )

    def execute(
        self,
        call: Call,
        space: Space,
        operands: Arrays,
        numbers: Numbers,
        into: Arrays | None = None,
    ) -> list[Array]:
        self.check_order()
        arrays = operands[: self.array_count]
        if not self.directions:
            if self.recorded:
                return call.record(space, arrays, numbers, self.recorded, into)[0]
            return call.run(space, arrays, numbers, into)
        given = {slot: operands[place] for slot, place in self.slots.items()}
        seeds = given.pop(SEEDS, None)
        if not given:
            return self._pull(call, space, operands, numbers, into)
        call.check_repeatable()
        ((slot, direction),) = given.items()
        tangents = dict(zip(self.directions[slot - 1], direction, strict=True))
        if seeds is None:
            return call.push(space, arrays, numbers, tangents, into)[1]
        wrt = self.directions[self.open_slot - 1]
        return call.curve(space, arrays, numbers, tangents, seeds, wrt, into)

    def _pull(
        self, call: Call, space: Space, operands: Arrays, numbers: Numbers, into: Arrays | None
    ) -> list[Array]:
        arrays, (wrt,) = operands[: self.array_count], self.directions
        pullback = None
        if wrt == self.recorded:
            results = operands[self.array_count : self._first_slot]
            pullback = call.recall(space, arrays, numbers, wrt, results)
        if pullback is None:
            call.check_repeatable()
            pullback = call.record(space, arrays, numbers, wrt)[1]
        return pullback.pull(operands[self.slots[SEEDS]], into)


Evaluate = Callable[[Job, Arrays], Arrays]


def push_tangents(
    job: Job,
    operands: Arrays,
    results: Arrays,
    tangents: Sequence[Array | None],
    evaluate: Evaluate,
    zeros_like: Callable[[Array], Array],
) -> list[Array | None]:
    """The tangents of a job's results from those of its operands, or nothing if all are zero.
    None stands for zero."""
    terms = []
    if moved := tuple(i for i in range(job.array_count) if tangents[i] is not None):
        higher, known = job.along(moved, operands, results)
        terms.append(evaluate(higher, [*known, *(tangents[i] for i in moved)]))
    for place in job.slots.values():
        if any(tangent is not None for tangent in tangents[place]):
            changed = list(operands)
            changed[place] = [
                zeros_like(operand) if tangent is None else tangent
                for operand, tangent in zip(operands[place], tangents[place], strict=True)
            ]
            terms.append(evaluate(job, changed))
    if not terms:
        return []
    sums = (sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True))
    if job.directions:
        return list(sums)
    return [next(sums) if is_float else None for is_float in job.result_is_float]


def pull_gradients(
    job: Job,
    operands: Arrays,
    results: Arrays,
    seeds: Arrays,
    is_wanted: Sequence[bool],
    evaluate: Evaluate,
) -> list[Array | None]:
    """The gradients of a job's operands from seeds on its floating-point results."""
    gradients: list[Array | None] = [None] * len(operands)
    if moved := tuple(i for i in range(job.array_count) if is_wanted[i]):
        higher, known = job.along(moved, operands, results)
        found = evaluate(*higher.transposed(len(higher.directions), known, seeds))
        for i, gradient in zip(moved, found, strict=True):
            gradients[i] = gradient
    for slot, place in job.slots.items():
        if any(is_wanted[place]):
            gradients[place] = evaluate(*job.transposed(slot, operands, seeds))
    return gradients
