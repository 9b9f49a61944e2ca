"""Notices when a tensor that was compiled in as a constant has changed."""

import weakref
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from xxhash import xxh3_64_intdigest

from twc.frontends.torch.aten.arrays import as_array


def is_read_once(node: Node, weight: torch.Tensor) -> bool:
    """Whether it is a matrix that the graph only picks rows from, or combines with a single row."""

    def reads_once(user: Node) -> bool:
        if not isinstance(result := user.meta.get("example_value"), torch.Tensor):
            return False
        is_row = all(isinstance(size, int) and size == 1 for size in result.shape[:-1])
        return is_row or user.target in (torch.embedding, torch.nn.functional.embedding)

    is_plain = weight.ndim == 2 and weight.dtype == torch.float32 and weight.is_contiguous()
    return isinstance(weight, torch.nn.Parameter) and is_plain and all(map(reads_once, node.users))


def _stamp(x: torch.Tensor) -> tuple[Any, ...]:
    version = 0 if x.is_inference() else x._version
    return version, x.data_ptr(), x.untyped_storage().nbytes(), x.shape, x.stride(), x.dtype


class Watch:
    """PyTorch counts writes, but not those through `.data` or NumPy. Only a checksum finds these."""

    def __init__(self, x: torch.Tensor, by_checksum: bool) -> None:
        self.tensor = weakref.ref(x)
        self._by_checksum = by_checksum or x.is_inference()  # whose writes are not counted at all
        self._is_resolved = not (x.is_conj() or x.is_neg())
        self._array = as_array(x)
        """It keeps the storage alive, so no other can take its address. Read it only while the stamp holds."""
        self._stamp, self._checksum = _stamp(x), self._checksum_of(x)

    def _checksum_of(self, x: torch.Tensor) -> int:
        if not self._by_checksum:
            return 0
        array = self._array if self._is_resolved else as_array(x)
        return xxh3_64_intdigest(array.ravel("K").view(np.uint8).data)

    def is_unchanged(self, x: torch.Tensor) -> bool:
        return self.tensor() is x and self._stamp == _stamp(x) and self._checksum == self._checksum_of(x)

    def is_current(self) -> bool:
        """Whether the tensor still exists, unchanged."""
        return (x := self.tensor()) is not None and self.is_unchanged(x)
