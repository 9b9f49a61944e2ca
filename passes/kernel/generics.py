"""Converts between structured tensor ops and Stages. A stage names tensors as they were before any reshape."""

from collections.abc import Mapping

from xdsl.ir import Operation, SSAValue

from twc.dialects.core.types import dtype_of
from twc.dialects.core.view import View
from twc.dialects.tensor.ops import ReshapeOp
from twc.dialects.tensor.structured import GenericOp, IterationOp, OverwriteOp
from twc.passes.kernel.stages import Stage


def unshaped(tensor: SSAValue) -> SSAValue:
    while isinstance(tensor.owner, ReshapeOp):
        tensor = tensor.owner.source
    return tensor


def users(tensor: SSAValue) -> list[Operation]:
    """The ops that use a tensor or a reshape of it, once per use."""
    found: list[Operation] = []
    pending = [tensor]
    while pending:
        for use in pending.pop().uses:
            if isinstance(use.operation, ReshapeOp):
                pending.append(use.operation.result)
            else:
                found.append(use.operation)
    return found


def stage_of(op: IterationOp) -> Stage:
    extents, reads = op.extents, zip(op.inputs, op.reads, strict=True)
    inputs = tuple(View(unshaped(x), dtype_of(x.type), extents, *read) for x, read in reads)
    output = View(op.result, op.body.dtype, extents, *op.write)
    return Stage(output, inputs, op.body, op.combiner, isinstance(op, OverwriteOp), op.location)


def generic_of(stage: Stage, renamed: Mapping[SSAValue, SSAValue] | None = None) -> GenericOp:
    """A new op that gives what the stage's output tensor holds."""
    inputs: list[SSAValue] = [view.base for view in stage.inputs]
    return GenericOp.build(
        [renamed.get(tensor, tensor) for tensor in inputs] if renamed else inputs,
        [stage.output.base.type],
        location=stage.location,
        extents=stage.lengths,
        reads=tuple(view.access for view in stage.inputs),
        write=stage.output.access,
        combiner=stage.combiner,
        body=stage.body,
    )
