"""A check of reverse mode alone, for passes that leave the other modes as they are."""

from collections.abc import Sequence

from .case import Case
from .compare import assert_close, uneven
from .derivatives import Reference, complex_step, evaluate, transpose


def check_gradient(case: Case, reference: Reference, wrt: Sequence[str]) -> list[str]:
    """Like `case.check`, at a third of the compiling. Returns the lines of the explanation."""
    outputs = evaluate(reference, case.arguments)
    seeds = {name: uneven(value.shape, seed=200) for name, value in outputs.items()}
    result = case.grad(seeds, wrt, repeats=2)
    for name, expected in outputs.items():
        assert_close(result[name], expected, None, name)
    push = complex_step(reference, case.arguments)
    for name, expected in transpose(push, result.gradients, seeds).items():
        assert_close(result.gradients[name], expected, None, f"gradient of {name}")
    return case.explain(list(seeds), wrt)
