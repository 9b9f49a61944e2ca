"""Needs tiled kernels. Leaves no `tile.pack`: each call passes a constant that is laid out already."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import BlockArgument, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from twc.dialects.core.errors import Error
from twc.dialects.core.locations import located
from twc.dialects.core.module import functions
from twc.dialects.core.values import Values
from twc.dialects.tile.buffer_type import layout_of
from twc.dialects.tile.ops import CONSTANT_ARGUMENTS, ConstantOp, PackOp, ViewOp
from twc.dialects.tile.windows import Window, packed
from twc.passes.kernel.generics import erase_if_unused
from twc.passes.kernel.kernels import calls_by_callee


class _Packer:
    def __init__(self) -> None:
        self.done: dict[object, Values] = {}

    def constant(self, pack: PackOp, offset: int, source: SSAValue) -> ConstantOp:
        if not isinstance(source.owner, ConstantOp):
            raise Error(located(pack.location, "tile.pack needs a constant"))
        values, layout = source.owner.values, layout_of(pack.source)
        key = values, layout, offset, pack.tiles
        if key not in self.done:
            window = Window(values.array.reshape(-1), layout.static_shape, layout.strides, offset)
            self.done[key] = Values(packed(window.array, pack.tiles))
        return ConstantOp.build((), [pack.result.type], location=source.owner.location, values=self.done[key])

    def hoist(self, pack: PackOp, kernel: FuncOp, callers: list[CallOp]) -> None:
        root, offset, views = pack.source, 0, list[ViewOp]()
        while isinstance(view := root.owner, ViewOp) and not view.numbers:
            root, offset = view.source, offset + view.offset
            views.append(view)
        block = kernel.body.block
        if isinstance(root, BlockArgument) and callers:
            for call in callers:
                constant = self.constant(pack, offset, call.operands[root.index])
                assert call.parent is not None
                call.parent.insert_op_before(constant, call)
                call.operands = [*call.operands, constant.result]
            Rewriter.replace_op(pack, [], [block.insert_arg(pack.result.type, len(block.args))])
        else:
            Rewriter.replace_op(pack, self.constant(pack, offset, root))
        for view in views:
            erase_if_unused(view)


def _drop_unused_constants(kernel: FuncOp, callers: list[CallOp]) -> None:
    for argument in reversed(kernel.args):
        if argument.first_use is None and argument.index in CONSTANT_ARGUMENTS.get(kernel):
            for call in callers:
                constant = call.operands[argument.index].owner
                call.operands = [x for i, x in enumerate(call.operands) if i != argument.index]
                if isinstance(constant, ConstantOp):
                    erase_if_unused(constant)
            kernel.body.block.erase_arg(argument)
    CONSTANT_ARGUMENTS.set(kernel, ())
    kernel.update_function_type()


@dataclass(frozen=True)
class PackConstants(ModulePass):
    """Lay out constants at compile time in the order that their kernels read them."""

    name = "pack-constants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        packer, callers = _Packer(), calls_by_callee(op)
        for kernel in functions(op):
            own_callers = callers.get(kernel.sym_name.data, [])
            packs = [pack for pack in kernel.walk() if isinstance(pack, PackOp)]
            for pack in packs:
                packer.hoist(pack, kernel, own_callers)
            if packs or CONSTANT_ARGUMENTS.get(kernel):
                _drop_unused_constants(kernel, own_callers)
