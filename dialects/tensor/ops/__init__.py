"""The named ops of the tensor dialect. Each elementwise operation has a class too: `AddOp`, `ShiftLeftOp`."""

# ruff: noqa: F401
from typing import TYPE_CHECKING, Any

from twc.dialects.tensor.ops.control import CheckOp, ForOp, IfOp, YieldOp
from twc.dialects.tensor.ops.elementwise import (
    ELEMENTWISE_OPS,
    DequantizeOp,
    ElementwiseOp,
    GeluOp,
    QuantizeOp,
)
from twc.dialects.tensor.ops.movement import (
    BroadcastOp,
    ConcatOp,
    GatherOp,
    PadOp,
    ReshapeOp,
    ScatterOp,
    SliceOp,
    TransposeOp,
)
from twc.dialects.tensor.ops.named import ConstantOp, Form, NamedOp, constant_of, form_of
from twc.dialects.tensor.ops.reducing import ConvOp, LayerNormOp, MatmulOp, PoolOp, ReduceOp, SoftmaxOp

globals().update({op.__name__: op for op in ELEMENTWISE_OPS.values()})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
