"""Tensors on a GPU, whose rows are brought over only when they are read."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crcx._core.ragged import Ragged
from crcx._core.threads import chunks


def is_on_device(value: Any) -> bool:
    device = getattr(value, "device", "cpu") if hasattr(type(value), "cpu") else "cpu"
    return str(getattr(device, "type", device)) != "cpu"


class DeviceRows(Ragged):
    """The rows that a slice or an array of indices cuts from it are an array,
    which `convert` makes from a tensor in memory."""

    def __init__(self, tensor: Any, convert: Callable[[Any], NDArray[Any]]) -> None:
        self.tensor = tensor.detach() if hasattr(tensor, "detach") else tensor
        self.convert = convert
        self.row_shape = self[:0].shape[1:]
        self.shape = tensor.shape[0], *self.row_shape
        self.ndim = len(self.row_shape) + 1
        self.sizes = np.full(self.shape[0], math.prod(self.row_shape))
        self.size = math.prod(self.shape)

    def __getitem__(self, index: Any) -> Any:
        return self.convert(self.tensor[index].cpu())

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (row for chunk in chunks(self) for row in self[chunk])

    def mapped(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> "DeviceRows":
        """`change` takes and gives some rows."""
        return DeviceRows(self.tensor, lambda rows: change(self.convert(rows)))

    def whole(self) -> NDArray[Any]:
        """For what needs one array."""
        out = np.empty(self.shape, self[:0].dtype)
        for chunk in chunks(self):
            out[chunk] = self[chunk]
        return out

    def flat(self) -> NDArray[Any]:
        return self.whole().reshape(-1)
