"""Derivatives of unchanged GPU kernels, for NumPy, PyTorch, JAX and CuPy arrays.

`load` makes an operator of a kernel, and `formula`, `map`, `reduce` and `scan` make one of an
expression. `Device`, `Kernel`, `Launch` and `Record` are the C API itself, on raw pointers.
"""

from ._formulas import FormulaOperator, formula, map, reduce, scan
from ._kernels import KernelOperator, Source, load
from ._library import Error, Status, library_path, version
from ._objects import (
    Device,
    Example,
    Kernel,
    Launch,
    Limit,
    Member,
    Parameter,
    Record,
    Tangent,
    device_kinds,
)
from ._operator import Operator, wait
from ._spaces import Spec

__all__ = [
    "Device",
    "Error",
    "Example",
    "FormulaOperator",
    "Kernel",
    "KernelOperator",
    "Launch",
    "Limit",
    "Member",
    "Operator",
    "Parameter",
    "Record",
    "Source",
    "Spec",
    "Status",
    "Tangent",
    "device_kinds",
    "formula",
    "library_path",
    "load",
    "map",
    "reduce",
    "scan",
    "version",
    "wait",
]
