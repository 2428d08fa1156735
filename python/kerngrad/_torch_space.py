"""PyTorch's tensors, devices and streams."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._calls import Arrays
from ._library import bad_argument
from ._objects import Device
from ._operator import foreign, several_devices
from ._spaces import Space, Spec, open_device

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


class TorchSpace(Space):
    def __init__(self, place: torch.device) -> None:
        self._place = place
        device, index = _open(place)
        super().__init__(device, 0 if index is None else torch._C._cuda_getCurrentRawStream(index))

    def empty(self, spec: Spec) -> Tensor:
        return torch.empty(spec.shape, dtype=getattr(torch, spec.dtype), device=self._place)

    address = staticmethod(Tensor.data_ptr)

    def dense(self, array: Tensor) -> Tensor:
        if array.layout is torch.strided and not array.is_neg() and not array._is_zerotensor():
            return array.contiguous()
        return self.strided(array)[0].contiguous()

    def strided(self, array: Tensor) -> tuple[Tensor, Sequence[int]]:
        """A seed may be sparse, as from `gather`, or zeros with no memory, as from `sgn`."""
        if array._is_zerotensor():
            array = torch.zeros(array.shape, dtype=array.dtype, device=self._place)
        array = array.resolve_neg() if array.layout is torch.strided else array.to_dense()
        return array, array.stride()

    def cast(self, block: Tensor, spec: Spec) -> Tensor:
        # Autograd forbids changing in place a view that a Function returns, so this is none.
        array = torch.empty(0, dtype=getattr(torch, spec.dtype), device=self._place)
        return array.set_(block.untyped_storage(), 0, spec.shape)


@functools.cache
def _open(place: torch.device) -> tuple[Device, int | None]:
    if place.type == "cpu":
        return open_device("cpu"), None
    if place.type != "cuda" or torch.version.hip:
        raise bad_argument(f"tensors on {place} are not supported; move them to cpu or cuda")
    return open_device(str(place)), place.index


def place_of(arrays: Arrays) -> torch.device:
    place: torch.device = arrays[0].device
    for array in arrays:
        if array.device != place:
            raise several_devices([array.device for array in arrays])
    return place


def is_strided(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def describe(name: str, array: Any) -> Spec:
    if not isinstance(array, Tensor):
        raise foreign(name, array, "PyTorch")
    if not is_strided(array):
        kind = "nested" if array.is_nested else str(array.layout).removeprefix("torch.")
        remedy = "pad it, or pass its parts" if array.is_nested else "convert it with to_dense()"
        raise bad_argument(f"`{name}` is a {kind} tensor, but must be a plain one; {remedy}")
    return Spec(tuple(array.shape), str(array.dtype).removeprefix("torch."))


def is_watched() -> bool:
    """Whether a transform or a tracer must see what is done with tensors."""
    return (
        forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def are_memory(tensors: Arrays) -> bool:
    return all(type(tensor) in PLAIN_TYPES and not tensor.is_meta for tensor in tensors)
