"""The named ops of the tensor dialect."""

from twc.dialects.tensor.ops.control import CheckOp, ForOp, IfOp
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

__all__ = [
    "ELEMENTWISE_OPS",
    "BroadcastOp",
    "CheckOp",
    "ConcatOp",
    "ConstantOp",
    "ConvOp",
    "DequantizeOp",
    "ElementwiseOp",
    "ForOp",
    "Form",
    "GatherOp",
    "GeluOp",
    "IfOp",
    "LayerNormOp",
    "MatmulOp",
    "NamedOp",
    "PadOp",
    "PoolOp",
    "QuantizeOp",
    "ReduceOp",
    "ReshapeOp",
    "ScatterOp",
    "SliceOp",
    "SoftmaxOp",
    "TransposeOp",
    "constant_of",
    "form_of",
]
