"""Needs kernels that are still nests. Leaves a result in the buffer of an input that dies making it."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.access import is_dense
from twc.dialects.core.module import entry_function, functions
from twc.dialects.tile.ops import AllocOp, NestOp
from twc.passes.buffers.lifetimes import lifetimes
from twc.passes.kernel.kernels import read_nest
from twc.passes.kernel.stages import Nest


def _can_share(nest: Nest, result: SSAValue, source: SSAValue) -> bool:
    """Whether each element of `source` is read for the last time before `result` overwrites it."""
    writers = [i for i, stage in enumerate(nest.stages) if stage.output.buffer is result]
    if len(writers) != 1 or source in nest.writers or result.type != source.type:
        return False
    writer = nest.stages[writers[0]]
    write = writer.output.access
    if writer.ordered or writer.reduced or write.offset or not is_dense(writer.extents, write.strides):
        return False
    for position, stage in enumerate(nest.stages):
        for read in (ref.access for ref in stage.inputs if ref.buffer is source):
            in_same_tile = all(
                read.follows(write.strides[d], stage.extents, d) for d in range(len(nest.loops))
            )
            if not (in_same_tile if position < writers[0] else position == writers[0] and read == write):
                return False
    return True


def _shareable(kernel: FuncOp) -> list[tuple[int, int]]:
    """The positions of each result and input that may be one buffer."""
    if not isinstance(op := kernel.body.block.first_op, NestOp) or len(kernel.body.block.ops) != 2:
        return []
    nest, arguments = read_nest(op, kernel), kernel.args
    return [(r.index, s.index) for r in arguments for s in arguments if _can_share(nest, r, s)]


def _reuse_in_block(block: Block, shareable: dict[str, list[tuple[int, int]]]) -> None:
    spans = lifetimes(block)
    for call in [op for op in block.ops if isinstance(op, CallOp)]:
        for result_position, source_position in shareable[call.callee.string_value()]:
            result, source = call.operands[result_position], call.operands[source_position]
            if result not in spans or source not in spans or tuple(call.operands).count(source) > 1:
                continue
            if (
                spans[result].first is call
                and spans[source].last is call
                and tuple(call.operands).count(result) == 1
            ):
                spans[source] = spans[source]._replace(last=spans.pop(result).last)
                result.replace_all_uses_with(source)
                assert isinstance(result.owner, AllocOp)
                block.erase_op(result.owner)


@dataclass(frozen=True)
class ReuseInPlace(ModulePass):
    """Let a kernel write its result over an input that nothing reads afterwards."""

    name = "reuse-in-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        shareable = {function.sym_name.data: _shareable(function) for function in functions(op)}
        for block in list(entry_function(op).walk_blocks()):
            _reuse_in_block(block, shareable)
