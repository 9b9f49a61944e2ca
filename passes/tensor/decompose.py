"""Needs named ops. Leaves only constants, reshapes, structured ops and control flow.

Each value is followed as a view, so a transpose, slice, broadcast or reshape only changes the strides that
its consumers read with. A view is copied only where strides cannot express a reshape, and where a value
leaves a function or a region.
"""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.module import functions, replace_body
from twc.dialects.tensor import ops
from twc.dialects.tensor.ops import form_of
from twc.passes.tensor import decompose_arithmetic as arithmetic
from twc.passes.tensor import decompose_movement as movement
from twc.passes.tensor.emitter import Emitter
from twc.passes.tensor.views import View

DECOMPOSITIONS: dict[type[Operation], Callable[..., View]] = {
    ops.ConstantOp: lambda _, op: View.of_array(op.values.array),
    **dict.fromkeys(ops.ELEMENTWISE_OPS.values(), arithmetic.elementwise),
    ops.GeluOp: arithmetic.gelu,
    ops.QuantizeOp: arithmetic.quantize,
    ops.DequantizeOp: arithmetic.dequantize,
    ops.MatmulOp: arithmetic.matmul,
    ops.ConvOp: arithmetic.conv,
    ops.PoolOp: arithmetic.pool,
    ops.ReduceOp: arithmetic.reduce,
    ops.SoftmaxOp: arithmetic.softmax,
    ops.LayerNormOp: arithmetic.layer_norm,
    ops.ReshapeOp: movement.reshape,
    ops.TransposeOp: movement.transpose,
    ops.SliceOp: movement.slice_,
    ops.BroadcastOp: movement.broadcast,
    ops.ConcatOp: movement.concat,
    ops.PadOp: movement.pad,
    ops.GatherOp: movement.gather,
    ops.ScatterOp: movement.scatter,
}
"""Each takes the emitter, an op whose result has elements and its operands' views, and gives a view."""

_STAYING = (ops.ConstantOp, ops.ReshapeOp)


class _Decomposer:
    def __init__(self, entry: Block) -> None:
        self.emit = Emitter(entry)
        self.views: dict[SSAValue, View] = {}

    def fill(self, new: Block, old: Block) -> Block:
        self.views.update(zip(old.args, map(View.of, new.args), strict=True))
        around, self.emit.block = self.emit.block, new
        for op in old.ops:
            self.emit.location = op.location
            operands = [self.views[operand] for operand in op.operands]
            if (decompose := DECOMPOSITIONS.get(type(op))) is None:
                self._keep(op, operands)
            elif (form := form_of(op.results[0])).size:
                self.views[op.results[0]] = decompose(self.emit, op, *operands)
            else:
                self.views[op.results[0]] = View.filled(0, *form)
        self.emit.block = around
        return new

    def _keep(self, op: Operation, operands: list[View]) -> None:
        """Copy an op that takes real tensors: a return, control flow, or one that is structured already."""
        values = {view: self.emit.materialize(view) for view in dict.fromkeys(operands)}
        blocks = [self.fill(Block(arg_types=region.block.arg_types), region.block) for region in op.regions]
        kept = op.create(
            operands=[values[view] for view in operands],
            result_types=op.result_types,
            properties=dict(op.properties),
            attributes=dict(op.attributes),
            regions=[Region(block) for block in blocks],
            location=op.location,
        )
        self.emit.block.add_op(kept)
        self.views.update(zip(op.results, map(View.of, kept.results), strict=True))


@dataclass(frozen=True)
class Decompose(ModulePass):
    """Turn named tensor ops into structured ones, and views into the strides of their readers."""

    name = "decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            if any(
                type(each) in DECOMPOSITIONS and not isinstance(each, _STAYING) for each in function.walk()
            ):
                old = function.body.block
                new = Block(arg_types=old.arg_types)
                replace_body(function, _Decomposer(new).fill(new, old), function.function_type.outputs.data)
