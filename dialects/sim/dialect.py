"""The sim dialect."""

from xdsl.ir import Dialect

from twc.dialects.sim import ops

Sim = Dialect(
    "sim",
    [
        ops.MachineOp,
        ops.InputOp,
        ops.RandomOp,
        ops.RunOp,
        ops.ExpectOutputOp,
        ops.ExpectStatusOp,
        ops.ExpectMemoryOp,
        ops.ExpectCyclesOp,
        ops.ExpectErrorOp,
        ops.PrintOp,
    ],
    [ops.MachineType, ops.RunType],
)
