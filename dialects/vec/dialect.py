from xdsl.ir import Dialect

from twc.dialects.vec import ops

Vec = Dialect("vec", [ops.AllocateOp, ops.CopyOp, ops.ModifyOp, ops.ReadOp], [ops.VectorType])
