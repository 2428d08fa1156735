"""What the end-to-end tests share. tests/conftest.py shows how to use it."""

from kerngrad import Error, Limit, Status

from .case import Case, Result
from .compare import assert_close, assert_equal, integers, uneven, zeros
from .source import kernel

__all__ = [
    "Case",
    "Error",
    "Limit",
    "Result",
    "Status",
    "assert_close",
    "assert_equal",
    "integers",
    "kernel",
    "uneven",
    "zeros",
]
