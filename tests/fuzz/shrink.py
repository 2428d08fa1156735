"""Removes statements from a failing kernel for as long as it fails in the same way."""

import copy
from collections.abc import Callable

from .program import Program, Statement


def shrink(program: Program, still_fails: Callable[[Program], bool]) -> Program:
    """A kernel that fails, and would not with any one statement fewer."""
    smallest = copy.deepcopy(program)
    while _shrink_body(smallest.body, lambda: still_fails(smallest)):
        pass
    return smallest


def _shrink_body(parent: Statement, still_fails: Callable[[], bool]) -> bool:
    """Goes from last to first, so that uses go before what they use. True if anything went."""
    body, has_shrunk = parent.body or [], False
    for index in reversed(range(len(body))):
        statement = body[index]
        if not statement.essential:
            del body[index]
            if still_fails():
                has_shrunk = True
                continue
            body.insert(index, statement)
        has_shrunk |= _shrink_body(statement, still_fails)
    return has_shrunk
