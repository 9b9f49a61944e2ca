"""The scalar dialect: SSA on scalars and SIMD values, with memory as a value and structured control flow.

Block order is execution order. Exactly one version of memory is current at any point, so a back end can
ignore values of type `!scalar.memory`. Addresses, offsets, strides and sizes are in bytes.
"""

from twc.dialects.scalar.access_ops import (
    AccessOp,
    CheckOp,
    DmaFillOp,
    DmaOp,
    GatherOp,
    HaltOp,
    LoadOp,
    LoadWeightsOp,
    MatrixMultiplyOp,
    PrefetchOp,
    StoreOp,
)
from twc.dialects.scalar.control_ops import ForOp, IfOp, ParallelOp, WhileOp, YieldOp
from twc.dialects.scalar.memory import MEMORY, MemoryType, is_memory
from twc.dialects.scalar.value_ops import (
    ELEMENTWISE,
    PURE,
    AddressOp,
    ArgumentOp,
    BroadcastOp,
    CheckIndexOp,
    ConstantAddressOp,
    ConstantOp,
    ElementwiseOp,
    IotaOp,
    ReduceOp,
    ScalarOp,
    SliceOp,
    constant_of,
)

__all__ = [
    "ELEMENTWISE",
    "MEMORY",
    "PURE",
    "AccessOp",
    "AddressOp",
    "ArgumentOp",
    "BroadcastOp",
    "CheckIndexOp",
    "CheckOp",
    "ConstantAddressOp",
    "ConstantOp",
    "DmaFillOp",
    "DmaOp",
    "ElementwiseOp",
    "ForOp",
    "GatherOp",
    "HaltOp",
    "IfOp",
    "IotaOp",
    "LoadOp",
    "LoadWeightsOp",
    "MatrixMultiplyOp",
    "MemoryType",
    "ParallelOp",
    "PrefetchOp",
    "ReduceOp",
    "ScalarOp",
    "SliceOp",
    "StoreOp",
    "WhileOp",
    "YieldOp",
    "constant_of",
    "is_memory",
]
