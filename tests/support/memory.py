"""NumPy arrays on a device."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kerngrad import Device

from .compare import Array


@dataclass(frozen=True)
class Buffer:
    """A copy of `initial` at `pointer`."""

    device: Device
    pointer: int
    initial: Array

    def read(self) -> Array:
        array = np.empty_like(self.initial)
        if array.size:
            self.device.read(array.ctypes.data, self.pointer, array.nbytes)
        return array


class Memory:
    """Buffers on one device, freed together at the end of a `with`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pointers: list[int] = []

    def upload(self, values: ArrayLike) -> Buffer:
        array = np.array(values, order="C")
        pointer = self._device.allocate(max(array.nbytes, 1))
        self._pointers.append(pointer)
        if array.size:
            self._device.write(pointer, array.ctypes.data, array.nbytes)
        return Buffer(self._device, pointer, array)

    def poisoned(self, like: Array) -> Buffer:
        """A buffer of NaNs, in which an element that was not written shows."""
        return self.upload(np.full_like(like, np.nan))

    def __enter__(self) -> "Memory":
        return self

    def __exit__(self, *exception: object) -> None:
        for pointer in self._pointers:
            self._device.free(pointer)
