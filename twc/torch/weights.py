"""Notices when a tensor that was compiled in as a constant has changed."""

import weakref

import torch

from twc.torch.arrays import as_array, memory_order

WHOLLY_COMPARED_BYTES = 1 << 18
SAMPLES = 61


def _stamp(x: torch.Tensor) -> tuple[int, int]:
    return x.data_ptr(), 0 if x.is_inference() else x._version


class Watch:
    """PyTorch counts writes, but not those through `.data` or NumPy, so some elements are compared too."""

    def __init__(self, x: torch.Tensor) -> None:
        self.tensor, self._stamp = weakref.ref(x), _stamp(x)
        self._sample = as_array(x)
        if self._sample.nbytes > WHOLLY_COMPARED_BYTES:
            ordered = self._sample.transpose(memory_order(self._sample.strides))
            while not ordered.flags.c_contiguous:
                ordered = ordered[0, ...]
            self._sample = ordered.reshape(-1)[:: ordered.size // SAMPLES | 1]
        self._bytes = self._sample.tobytes()

    def is_unchanged(self, x: torch.Tensor) -> bool:
        return self.tensor() is x and self._stamp == _stamp(x) and self._bytes == self._sample.tobytes()

    def is_current(self) -> bool:
        """Whether the tensor still exists, unchanged."""
        return (x := self.tensor()) is not None and self.is_unchanged(x)
