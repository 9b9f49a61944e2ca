"""Builds a CPU kernel's tiles and proves its bounds apart from its module, so that its task can start at its nest.

The passes are the pipeline's own. They see the kernel with a stand-in for its callers, and later the callers with
an outline of the kernel, which has only what concerns them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import Rewriter

from twc.dialects.core.interface import KernelInfo, MemoryPlan, Signature
from twc.dialects.core.module import (
    KERNEL_INFO,
    MEMORY_PLAN,
    SIGNATURE,
    TRUSTED,
    entry_function,
    functions,
    is_private,
    make_function,
)
from twc.dialects.core.rewriting import ops_in
from twc.dialects.core.values import Values, blank
from twc.dialects.core.view import View
from twc.dialects.target.attribute import get_target
from twc.dialects.tile import lang as tl
from twc.dialects.tile.buffer_type import buffer_type, layout_of
from twc.dialects.tile.lang.emitter import emit, inserting_before
from twc.dialects.tile.lang.views import buffer_value
from twc.dialects.tile.nest import CONSTANT_ARGUMENTS, NestOp
from twc.dialects.tile.ops import ConstantOp, PackOp, ViewOp, static_view
from twc.passes.buffers.pack_constants import PackConstants
from twc.passes.kernel.kernels import describe_calls, read_nest
from twc.passes.pipeline import TO_CHECKED_TILES
from twc.passes.schedule.cpu.cache_model import best_tiling

_WORK_OF_A_STAGE, _WORK_OF_A_PRODUCT = 14, 50
"""In ops of tile IR that take as long to lower."""


class Outline(NamedTuple):
    """What a kernel's tiles mean for its callers. Arguments go by their positions before any is dropped."""

    packs: tuple[tuple[View[Any, int], tuple[int, ...]], ...]
    dropped: tuple[int, ...]
    memory: MemoryPlan
    info: KernelInfo


def _static_nest(kernel: FuncOp) -> NestOp | None:
    op = kernel.body.block.first_op
    return op if isinstance(op, NestOp) and len(kernel.body.block.ops) == 2 and not op.sizes else None


def nests_to_tile_apart(module: ModuleOp, callers: Mapping[str, Sequence[CallOp]]) -> dict[FuncOp, int]:
    """The kernels of a module that was made from tensors, each with a guess of its work. It is all or none.

    The proofs of a kernel with sizes depend on its callers, and a custom kernel may leave a whole program unproven.
    """
    target, kernels = get_target(module), list(filter(is_private, functions(module)))
    if target.timed or target.instructions or not TRUSTED.get(entry_function(module)):
        return {}
    nests = {x: op for x in kernels if x.sym_name.data in callers and (op := _static_nest(x))}
    if not nests or len(nests) < len(kernels):
        return {}
    macs = {x: (KERNEL_INFO.get(callers[x.sym_name.data][0]) or KernelInfo()).macs for x in nests}
    if target.cores > 1:  # A task counts on barriers, which a program without parallel tiles goes without.
        largest = max(nests, key=lambda x: max(macs[x], math.prod(nests[x].loops)))
        nest = read_nest(nests[largest], largest)
        if not nest.loops or best_tiling(nest.anonymous(), target).sizes == nest.loops:
            return {}
    return {x: _work(op, macs[x]) for x, op in nests.items()}


def _work(op: NestOp, macs: int) -> int:
    return _WORK_OF_A_STAGE * sum(not x.results for x in op.block.ops) + _WORK_OF_A_PRODUCT * bool(macs)


def _blank_constant(like: SSAValue) -> ConstantOp:
    layout = layout_of(like)
    return ConstantOp.build((), [like.type], values=Values(blank(layout.static_shape, layout.dtype)))


def tile_apart(module: ModuleOp, context: Context) -> Outline:
    """Take the module's only function from a nest to checked tiles."""
    (kernel,) = functions(module)
    positions, constants = {x: x.index for x in kernel.args}, CONSTANT_ARGUMENTS.get(kernel)
    block = Block(arg_types=kernel.body.block.arg_types)
    blanks = {i: _blank_constant(kernel.args[i]) for i in constants}
    call = CallOp(kernel.sym_name.data, [blanks.get(x.index, x) for x in block.args], [])
    block.add_ops([*blanks.values(), call, ReturnOp()])
    module.body.block.add_op(caller := make_function("caller", block))
    SIGNATURE.set(caller, Signature())
    TRUSTED.set(caller, True)
    packs: list[Any] = []
    for step in TO_CHECKED_TILES:
        for op in ops_in(kernel.body) if isinstance(step, PackConstants) else ():
            if isinstance(op, PackOp):
                view: Any = static_view(op.source)
                packs.append((view.on(positions[view.base]), op.tiles))
        step.apply(context, module)
    caller.detach()
    memory, info = MEMORY_PLAN.get(caller), KERNEL_INFO.get(call) or KernelInfo()
    if memory != MemoryPlan(memory.shared, memory.private):
        raise ValueError("an outline has only main memory")
    return Outline(tuple(packs), tuple(i for x, i in positions.items() if x not in kernel.args), memory, info)


def leave_outline(kernel: FuncOp, outline: Outline, callers: Sequence[CallOp]) -> None:
    """Replace the kernel's nest by what makes the passes treat its callers as its tiles would."""
    nest = _static_nest(kernel)
    assert nest is not None
    with inserting_before(nest, get_target(kernel)):
        for view, tiles in outline.packs:
            argument = kernel.args[view.base]
            packed = buffer_type(PackOp.packed_shape(view.shape, tiles), view.dtype)
            # Not `tl.pack`, which would merge equal ones. Each stands for an argument of the kernel's code.
            emit(PackOp, [buffer_value(tl.View.of(view.on(argument)))], [packed], tiles=tiles)
            if view.base not in outline.dropped:  # it is read as it is, too
                emit(ViewOp, [argument], [argument.type])
    Rewriter.erase_op(nest)
    CONSTANT_ARGUMENTS.set(kernel, outline.dropped)
    MEMORY_PLAN.set(kernel, outline.memory)
    describe_calls(callers, outline.info)
