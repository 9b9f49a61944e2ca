"""What the passes on quantized tensors share."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from twc.dialects.core.elements import FLOAT64, Array
from twc.dialects.core.sizes import least_of, most_of
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import DequantizeOp, ElementwiseOp, form_of
from twc.dialects.tensor.ops.named import with_rank
from twc.dialects.tensor.ops.reducing import EIGHT_BIT
from twc.passes.tensor.rewriting import operands_of, split_constant
from twc.passes.tensor.views import compacted


class Quantized(NamedTuple):
    """The operands of a dequantization of 8-bit integers."""

    integers: Tensor
    scale: Tensor
    zero_point: Tensor

    @classmethod
    def of(cls, value: SSAValue) -> "Quantized | None":
        op = value.owner
        if not isinstance(op, DequantizeOp) or form_of(op.source).dtype not in EIGHT_BIT:
            return None
        integers, *parameters = operands_of(op)
        return cls(integers, *(_aligned(parameter, integers.ndim) for parameter in parameters))

    @property
    def parameters(self) -> tuple[Tensor, Tensor]:
        """Each has either no axes or as many as the integers."""
        return self.scale, self.zero_point

    @property
    def varying_axes(self) -> set[int]:
        return {
            axis for parameter in self.parameters for axis, size in enumerate(parameter.shape) if size != 1
        }

    @property
    def is_increasing(self) -> bool:
        """Whether larger integers are known to stand for larger numbers."""
        return self.scale.is_constant and bool(
            np.all((self.scale.numpy() > 0) & (self.scale.numpy() < np.inf))
        )


def _aligned(parameter: Tensor, rank: int) -> Tensor:
    if parameter.is_constant and parameter.size and (parameter.numpy() == parameter.numpy().flat[0]).all():
        return tl.constant(parameter.numpy().flat[0]) if parameter.ndim else parameter
    return tl.reshape(parameter, () if parameter.size == 1 else with_rank(parameter.shape, rank))


def without_clamps(value: SSAValue) -> tuple[SSAValue, list[tuple[str, Array]]]:
    """The value before any minimum and maximum with constants, and those clamps in the order they apply."""
    clamps: list[tuple[str, Array]] = []
    while isinstance(op := value.owner, ElementwiseOp) and value.has_one_use():
        if not isinstance(value.owner, ops.MinimumOp | ops.MaximumOp) or not (parts := split_constant(op)):
            break
        value = parts[0]
        clamps.insert(0, (op.operation.name, parts[1].astype(FLOAT64)))
    return value, clamps


def has_empty_windows(op: ops.NamedOp) -> bool:
    """Whether a pool may have a window of padding alone. No integer stands for the -inf of its maximum."""
    if not isinstance(op, ops.PoolOp):
        return False
    axes = zip(op.pads, op.window, op.dilations, form_of(op.source).shape[2:], strict=True)
    return any(
        max(map(most_of, pads)) > (taps - 1) * gap or gap > least_of(size) for pads, taps, gap, size in axes
    )


def without_repeats(values: Array) -> Array:
    """With size 1 along each axis on which nothing changes, and no axes at all if that leaves one value."""
    values = compacted(np.asarray(values))
    for axis in range(values.ndim if values.size else 0):
        if np.all(values == (first := values.take([0], axis))):
            values = first
    return values.reshape(()) if values.size == 1 else values
