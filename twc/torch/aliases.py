"""PyTorch's views and writes in place, in terms of immutable tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

import twc.tensor as twct
from twc.dialects.errors import UnsupportedError
from twc.tensor import Tensor
from twc.torch.arrays import memory_order

View = Callable[[Tensor], Tensor]


@dataclass(eq=False)
class Storage:
    """The present value of a tensor that is no view, and how PyTorch would lay it out."""

    value: Tensor
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_written: bool = False

    @property
    def is_dense(self) -> bool:
        shape = self.value.shape[: len(self.strides)]
        dense = torch.empty_permuted(shape, memory_order(self.strides), device="meta").stride()
        return all(size < 2 or a == b for size, a, b in zip(shape, self.strides, dense, strict=True))

    def in_memory_order(self, value: Tensor) -> Tensor:
        if not self.is_dense:
            raise UnsupportedError("the tensor has gaps or overlaps in memory")
        rank = len(self.strides)
        ordered = value.transpose([*memory_order(self.strides), *range(rank, value.ndim)])
        return ordered.reshape(math.prod(value.shape[:rank]), *value.shape[rank:])


class Alias:
    """A storage, as seen through a chain of views."""

    def __init__(self, storage: Storage, views: tuple[View, ...] = (), value: Tensor | None = None) -> None:
        self.storage, self.views = storage, views
        self._source, self._value = storage.value, storage.value if value is None else value

    def viewed(self, view: View) -> "Alias":
        return Alias(self.storage, (*self.views, view), view(self.read()))

    def _seen(self, x: Tensor) -> Tensor:
        for view in self.views:
            x = view(x)
        return x

    def read(self) -> Tensor:
        if self._source is not self.storage.value:
            self._source, self._value = self.storage.value, self._seen(self.storage.value)
        return self._value

    def write(self, value: Tensor) -> None:
        whole = self.storage.value
        if not self.views:
            self.storage.value = value
        elif value.dtype != whole.dtype:
            raise UnsupportedError("cannot write through a view of another type")
        else:
            # The same views of the elements' numbers say where each new element goes.
            places = self._seen(twct.arange(whole.size).reshape(whole.shape)).numpy()
            self.storage.value = _with_elements(whole, places, value)
        self.storage.is_written = True
        self._source, self._value = self.storage.value, value


def _with_elements(whole: Tensor, places: np.ndarray, value: Tensor) -> Tensor:
    if not places.size:
        return whole
    if np.array_equal(places.reshape(-1), np.arange(whole.size)):
        return value.reshape(whole.shape)
    return twct.scatter(whole.flatten(), [places], value).reshape(whole.shape)
