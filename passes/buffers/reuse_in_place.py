"""Needs kernels that are still nests. Leaves a result in the buffer of an input that dies making it."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.module import functions
from twc.dialects.core.rewriting import OneWalkPass
from twc.dialects.tile.nest import NestOp
from twc.dialects.tile.ops import AllocOp
from twc.passes.buffers.lifetimes import Lifetimes
from twc.passes.kernel.kernels import read_nest
from twc.passes.kernel.stages import Nest, Operand


def can_share(nest: Nest, result: SSAValue, source: SSAValue) -> bool:
    """Whether each element of `source` is read for the last time before `result` overwrites it."""
    writers = [i for i, stage in enumerate(nest.stages) if stage.output.base is result]
    if len(writers) != 1 or source in nest.writers or result.type != source.type:
        return False
    writer = nest.stages[writers[0]]
    write = writer.output
    if writer.ordered or writer.reduced or not write.is_dense:
        return False

    # A pipeline may run any other stage after the writer.
    feeding, needed = set[int](), {view.base for view in writer.inputs}
    for position in reversed(range(writers[0])):
        if (stage := nest.stages[position]).output.base in needed:
            feeding.add(position)
            needed |= {view.base for view in stage.inputs}

    def is_safe(position: int, read: Operand) -> bool:
        if position < writers[0]:  # an earlier stage may read anywhere in the same tile
            return position in feeding and all(
                read.follows(write.strides[d], d) for d in range(len(nest.loops))
            )
        return position == writers[0] and read.access == write.access

    return all(is_safe(i, x) for i, stage in enumerate(nest.stages) for x in stage.inputs if x.base is source)


def _shareable(kernel: FuncOp) -> list[tuple[int, int]]:
    """The positions of each result and input that may be one buffer."""
    if not isinstance(op := kernel.body.block.first_op, NestOp) or len(kernel.body.block.ops) != 2:
        return []
    nest, arguments = read_nest(op, kernel), kernel.args
    return [(r.index, s.index) for r in arguments for s in arguments if can_share(nest, r, s)]


class WriteOverDyingInput(RewritePattern):
    def __init__(self, module: ModuleOp) -> None:
        self.shareable = {function.sym_name.data: _shareable(function) for function in functions(module)}
        self.lifetimes = Lifetimes()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CallOp, rewriter: PatternRewriter) -> None:
        for positions in self.shareable[op.callee.string_value()]:
            result, source = (op.operands[position].owner for position in positions)
            if not (isinstance(result, AllocOp) and isinstance(source, AllocOp)):
                continue
            is_passed_once = all(tuple(op.operands).count(x.result) == 1 for x in (result, source))
            if is_passed_once and self.lifetimes.of(result)[0] is op and self.lifetimes.of(source)[1] is op:
                rewriter.replace(result, [], [source.result])


class ReuseInPlace(OneWalkPass):
    """Let a kernel write its result over an input that nothing reads afterwards."""

    name = "reuse-in-place"

    def patterns(self, module: ModuleOp) -> list[RewritePattern]:
        return [WriteOverDyingInput(module)]
