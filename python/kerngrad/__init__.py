"""A thin binding of include/kerngrad.h on raw pointers and streams. Its interface may change."""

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

__all__ = [
    "Device",
    "Error",
    "Example",
    "Kernel",
    "Launch",
    "Limit",
    "Member",
    "Parameter",
    "Record",
    "Status",
    "Tangent",
    "device_kinds",
    "library_path",
    "version",
]
