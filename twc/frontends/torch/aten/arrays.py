"""PyTorch's tensors and element types as NumPy's, without copying."""

from contextlib import suppress

import numpy as np
import torch

from twc.dialects.core.elements import SHORT_NAMES, Array, DType
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor.ops import Form
from twc.frontends.torch.aten.symbols import as_size

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in SHORT_NAMES}
_ELEMENT_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}


def element_type(dtype: torch.dtype) -> DType:
    """For a complex type, that of its parts."""
    if dtype.to_real() not in _ELEMENT_TYPES or dtype == torch.complex32:
        raise UnsupportedError(f"the element type {dtype} is not supported")
    return _ELEMENT_TYPES[dtype.to_real()]


def check_strided(x: torch.Tensor) -> None:
    if x.layout != torch.strided or x.is_nested:
        raise UnsupportedError("sparse and nested tensors are not supported")


def form_of(x: torch.Tensor) -> Form:
    """A complex tensor is held as a real one with a last axis of two."""
    check_strided(x)
    shape = tuple(map(as_size, x.shape))
    return Form((*shape, 2) if x.is_complex() else shape, element_type(x.dtype))


def check_plain(x: torch.Tensor) -> None:
    if not x.is_cpu or (type(x) is not torch.Tensor and type(x.detach()) is not torch.Tensor):
        raise UnsupportedError(f"expected a plain tensor on the CPU, not a {type(x).__name__} on {x.device}")
    check_strided(x)


class _Bytes:
    """Shows NumPy a storage. `Tensor.numpy` would forbid for good that the storage is resized."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage, address = storage, storage.data_ptr()
        size = storage.nbytes() if address else 0
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}


def as_array(x: torch.Tensor) -> Array:
    """The tensor's memory. The array is valid only until PyTorch moves that, as `resize_` may."""
    check_plain(x)
    x = x.resolve_neg()
    if x.is_complex():
        x = torch.view_as_real(x.resolve_conj())
    dtype = element_type(x.dtype)
    if not x.numel():
        return np.empty(x.shape, dtype)
    width = dtype.itemsize
    offset, strides = int(x.storage_offset()) * width, [stride * width for stride in x.stride()]
    memory = np.asarray(_Bytes(x.untyped_storage()))
    if memory.size:  # NumPy would take an empty buffer to be large enough
        with suppress(TypeError, ValueError):
            return np.ndarray(x.shape, dtype, memory, offset, strides)
    raise Error(f"the storage of a tensor of shape {tuple(x.shape)} was freed or is too small")
