"""Coordinates for gathering and scattering single elements."""

from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, along


def counting(shape: tuple[int, ...], axis: int) -> Tensor:
    """0, 1, 2, ... along one axis of a shape."""
    return twct.arange(shape[axis]).reshape(along(axis, len(shape), shape[axis]))


def element_coordinates(indices: Tensor, axis: int) -> list[Tensor]:
    """Along the other axes each index stands for its own position, so it may be shorter than the tensor."""
    return [indices if i == axis % indices.ndim else counting(indices.shape, i) for i in range(indices.ndim)]
