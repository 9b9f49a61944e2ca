"""Notices when a tensor that was compiled in as a constant has changed."""

import weakref

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

from twc.torch.arrays import as_array


class Watch:
    """PyTorch counts writes, but not those through `.data` or NumPy. Only a checksum finds these."""

    def __init__(self, x: torch.Tensor, by_checksum: bool) -> None:
        self.tensor = weakref.ref(x)
        self._array = as_array(x) if by_checksum else None
        self._stamp = self._stamp_of(x)

    def _stamp_of(self, x: torch.Tensor) -> tuple[int, int, int]:
        checksum = 0 if self._array is None else xxh3_64_intdigest(self._array.ravel("K").view(np.uint8).data)
        return x.data_ptr(), 0 if x.is_inference() else x._version, checksum

    def is_unchanged(self, x: torch.Tensor) -> bool:
        return self.tensor() is x and self._stamp == self._stamp_of(x)

    def is_current(self) -> bool:
        """Whether the tensor still exists, unchanged."""
        return (x := self.tensor()) is not None and self.is_unchanged(x)
