"""PyTorch's tensors and element types as NumPy's, and back, without copying."""

import torch

from twc.dialects.elements import BFLOAT16, SHORT_NAMES, Array, DType
from twc.dialects.errors import UnsupportedError
from twc.dialects.tensor.ops import Form

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in SHORT_NAMES}
_ELEMENT_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}
_COMMON_TYPES = frozenset(_ELEMENT_TYPES) - {torch.bfloat16}


def form_of(x: torch.Tensor) -> Form:
    """A complex tensor is held as a real one with a last axis of two."""
    if x.layout != torch.strided or x.is_nested:
        raise UnsupportedError("sparse and nested tensors are not supported")
    if (dtype := _ELEMENT_TYPES.get(x.dtype.to_real())) is None or x.dtype == torch.complex32:
        raise UnsupportedError(f"the element type {x.dtype} is not supported")
    return Form((*x.shape, 2) if x.is_complex() else tuple(x.shape), dtype)


def as_array(x: torch.Tensor) -> Array:
    if type(x) is torch.Tensor and x.is_cpu and x.dtype in _COMMON_TYPES and x.layout is torch.strided:
        return x.numpy(force=True)  # the short way, since each call of a compiled model comes here
    if not x.is_cpu or type(x.detach()) is not torch.Tensor:
        raise UnsupportedError(f"expected a plain tensor on the CPU, not a {type(x).__name__} on {x.device}")
    dtype = form_of(x).dtype
    if x.is_complex():
        x = torch.view_as_real(x.resolve_conj())
    if dtype == BFLOAT16:
        return x.detach().view(torch.int16).numpy().view(BFLOAT16)
    return x.numpy(force=True)


def from_array(array: Array, dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.bfloat16:
        return torch.from_numpy(array.view("int16")).view(dtype)
    if dtype.is_complex:
        return torch.from_numpy(array.view(f"c{2 * array.itemsize}")[..., 0])
    return torch.from_numpy(array)


def memory_order(strides: tuple[int, ...]) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])
