"""Needs tiled kernels. Leaves no `tile.pack`: each call passes a constant that is laid out already."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import BlockArgument, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from twc.dialects.core.errors import Error
from twc.dialects.core.locations import located
from twc.dialects.core.rewriting import apply_patterns
from twc.dialects.core.values import Values
from twc.dialects.tile.nest import CONSTANT_ARGUMENTS, SEVEN_BIT_ARGUMENTS
from twc.dialects.tile.ops import ConstantOp, PackOp, ViewOp, static_view
from twc.passes.kernel.kernels import calls_by_callee, function_of


def _erase_unused(value: SSAValue, rewriter: PatternRewriter) -> None:
    """Erase an unused view or constant, and then the views and the constant that only it used."""
    if isinstance(op := value.owner, ViewOp | ConstantOp) and value.first_use is None:
        sources = op.operands[:1]
        rewriter.erase(op)
        for source in sources:
            _erase_unused(source, rewriter)


class FoldPack(RewritePattern):
    """The pack of a kernel's argument becomes a further argument, for which each call passes a new constant."""

    def __init__(self, callers: dict[str, list[CallOp]]) -> None:
        self.callers = callers
        self.packed: dict[object, Values] = {}

    def constant(self, op: PackOp, source: SSAValue) -> ConstantOp:
        if not isinstance(source.owner, ConstantOp):
            raise Error(located(op.location, "tile.pack needs a constant"))
        view = static_view(op.source).on(source.owner.values)
        if (key := (view, op.tiles)) not in self.packed:
            self.packed[key] = Values(op.evaluate(view.over(source.owner.values.array.reshape(-1))))
        return ConstantOp.build((), op.result_types, location=source.owner.location, values=self.packed[key])

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: PackOp, rewriter: PatternRewriter) -> None:
        kernel, source, root = function_of(op), op.source, static_view(op.source).base
        if isinstance(root, BlockArgument) and (callers := self.callers.get(kernel.sym_name.data)):
            for call in callers:
                constant = rewriter.insert(
                    self.constant(op, call.operands[root.index]), InsertPoint.before(call)
                )
                call.operands = [*call.operands, constant.result]
            CONSTANT_ARGUMENTS.set(kernel, (*CONSTANT_ARGUMENTS.get(kernel), root.index))
            argument = rewriter.insert_block_argument(root.block, len(root.block.args), op.result.type)
            rewriter.replace(op, [], [argument])
        else:
            rewriter.replace(op, self.constant(op, root))
        _erase_unused(source, rewriter)


@dataclass
class DropUnusedConstants(RewritePattern):
    callers: dict[str, list[CallOp]]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: FuncOp, rewriter: PatternRewriter) -> None:
        if not (constants := CONSTANT_ARGUMENTS.get(op)):
            return
        for argument in reversed(op.args):
            if argument.first_use is None and argument.index in constants:
                for call in self.callers.get(op.sym_name.data, ()):
                    passed = call.operands[argument.index]
                    call.operands = [x for i, x in enumerate(call.operands) if i != argument.index]
                    _erase_unused(passed, rewriter)
                rewriter.erase_block_argument(argument)
        CONSTANT_ARGUMENTS.set(op, ())
        SEVEN_BIT_ARGUMENTS.set(op, ())
        op.update_function_type()


class PackConstants(ModulePass):
    """Lay out constants at compile time in the order that their kernels read them."""

    name = "pack-constants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        callers = calls_by_callee(op)
        patterns = [FoldPack(callers), DropUnusedConstants(callers)]
        apply_patterns(op, patterns, remove_dead=False, apply_recursively=False, walk_regions_first=True)
