"""The tensor dialect: whole tensors as values."""

from xdsl.ir import Dialect

from twc.dialects.core.rewriting import add_canonicalization_patterns
from twc.dialects.tensor import ops
from twc.dialects.tensor.canonicalization import CANONICALIZATION_PATTERNS
from twc.dialects.tensor.custom import CUSTOM_OPS
from twc.dialects.tensor.structured import STRUCTURED_OPS

NAMED_OPS = (
    ops.ConstantOp,
    *ops.ELEMENTWISE_OPS.values(),
    ops.GeluOp,
    ops.QuantizeOp,
    ops.DequantizeOp,
    ops.MatmulOp,
    ops.ConvOp,
    ops.PoolOp,
    ops.ReduceOp,
    ops.SoftmaxOp,
    ops.LayerNormOp,
    ops.ReshapeOp,
    ops.TransposeOp,
    ops.SliceOp,
    ops.BroadcastOp,
    ops.ConcatOp,
    ops.PadOp,
    ops.GatherOp,
    ops.ScatterOp,
)

Tensor = Dialect("tensor", [*NAMED_OPS, ops.IfOp, ops.ForOp, ops.CheckOp, *STRUCTURED_OPS, *CUSTOM_OPS])
add_canonicalization_patterns(Tensor, CANONICALIZATION_PATTERNS)
