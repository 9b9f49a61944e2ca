"""What the passes on quantized tensors share."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from twc.dialects.tensor import builder as tl
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import DequantizeOp, form_of
from twc.dialects.tensor.ops.named import with_rank
from twc.dialects.tensor.ops.reducing import EIGHT_BIT
from twc.passes.tensor.rewriting import operands_of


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
