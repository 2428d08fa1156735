"""What the end-to-end tests share. tests/conftest.py shows how to use it."""

from pathlib import Path

from kerngrad import Error, Limit, Status

from .case import Case, Result
from .compare import assert_close, assert_equal, integers, uneven, zeros
from .source import kernel

QUICK_CC = Path(__file__).parent / "quick-cc"

__all__ = [
    "QUICK_CC",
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
