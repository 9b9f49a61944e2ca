from xdsl.ir import Dialect

from twc.dialects.core.rewriting import add_canonicalization_patterns
from twc.dialects.scalar import ops
from twc.dialects.scalar.canonicalization import CANONICALIZATION_PATTERNS

Scalar = Dialect(
    "scalar",
    [
        ops.ConstantOp,
        *ops.ELEMENTWISE.values(),
        ops.InstructionOp,
        ops.BroadcastOp,
        ops.IotaOp,
        ops.ReduceOp,
        ops.SliceOp,
        ops.CheckIndexOp,
        ops.AddressOp,
        ops.ConstantAddressOp,
        ops.ArgumentOp,
        ops.LoadOp,
        ops.StoreOp,
        ops.GatherOp,
        ops.PrefetchOp,
        ops.DmaOp,
        ops.DmaFillOp,
        ops.LoadWeightsOp,
        ops.MatrixMultiplyOp,
        ops.CheckOp,
        ops.HaltOp,
        ops.IfOp,
        ops.ForOp,
        ops.WhileOp,
        ops.ParallelOp,
        ops.YieldOp,
    ],
    [ops.MemoryType],
)
add_canonicalization_patterns(Scalar, CANONICALIZATION_PATTERNS)
