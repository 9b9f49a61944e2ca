"""Between `tile.nest` ops and the Nest values that schedulers work on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.core.access import Lookup
from twc.dialects.core.interface import KernelInfo
from twc.dialects.core.module import KERNEL_INFO, calls, entry_function, functions
from twc.dialects.tile import builder as tile
from twc.dialects.tile.buffer_type import layout_of
from twc.dialects.tile.ops import CONSTANT_ARGUMENTS, AllocOp, ComputeOp, NestOp, ViewOp, root_buffer
from twc.passes.kernel.stages import Nest, Ref, Stage


def _ref(buffer: SSAValue, lookups: tuple[Lookup, ...]) -> Ref:
    layout, view = layout_of(buffer), buffer.owner
    if isinstance(view, ViewOp) and not view.numbers:
        return Ref(view.source, layout.dtype, layout.strides, view.offset, lookups)
    return Ref(buffer, layout.dtype, layout.strides, 0, lookups)


def read_nest(op: NestOp, kernel: FuncOp) -> Nest:
    stages: list[Stage] = []
    for compute in op.block.ops:
        if isinstance(compute, ComputeOp):
            output, *inputs = map(_ref, compute.operands, compute.operand_lookups)
            extents, ordered = (
                layout_of(compute.destination).static_shape,
                compute.ordered or compute.accumulate,
            )
            stages.append(
                Stage(
                    extents, output, tuple(inputs), compute.body, compute.combiner, ordered, compute.location
                )
            )
    temporaries = frozenset(alloc.result for alloc in op.block.ops if isinstance(alloc, AllocOp))
    constants = frozenset(x for i, x in enumerate(kernel.args) if i in CONSTANT_ARGUMENTS.get(kernel))
    return Nest(op.loops, tuple(stages), temporaries, constants, op.tiles)


def window(ref: Ref, extents: Sequence[tile.Int]) -> tile.Buffer:
    """What a ref to an SSA buffer reaches."""
    return tile.Buffer(ref.buffer, tuple(extents), ref.strides, ref.offset)


def emit_stage(stage: Stage, output: tile.Buffer, inputs: Sequence[tile.Buffer]) -> None:
    """The stage as one `tile.compute` on these windows."""
    tile.compute(
        output,
        inputs,
        stage.body,
        stage.combiner,
        accumulate=stage.ordered and stage.combiner is not None,
        ordered=stage.ordered,
        lookups=[ref.lookups for ref in stage.refs],
    )


Scheduler = Callable[[Nest], Callable[[KernelInfo], KernelInfo]]
"""Builds a nest's loops with the tile builder, and returns what that adds to the kernel's description."""


def _unaliased(kernel: FuncOp, callers: Sequence[CallOp], entry: FuncOp) -> frozenset[SSAValue]:
    """The arguments for which every call passes memory that it passes for no other."""
    arguments = set(kernel.args if callers else ())
    for call in callers:
        roots = [root_buffer(operand) for operand in call.operands]
        for argument, root in zip(kernel.args, roots, strict=True):
            is_known = isinstance(root.owner, AllocOp) or root.owner is entry.body.block
            if roots.count(root) > 1 or not is_known:
                arguments.discard(argument)
    return frozenset(arguments)


def schedule_nests(module: ModuleOp, schedule: Scheduler) -> None:
    """Replace each `tile.nest` by what `schedule` builds."""
    callers, entry = calls_by_callee(module), entry_function(module)
    for kernel in functions(module):
        own_callers = callers.get(kernel.sym_name.data, ())
        for op in [op for op in kernel.walk() if isinstance(op, NestOp)]:
            block = Block()
            nest = replace(read_nest(op, kernel), unaliased=_unaliased(kernel, own_callers, entry))
            with tile.building(block, op.location):
                describe = schedule(nest)
            Rewriter.inline_block(block, InsertPoint.before(op))
            Rewriter.erase_op(op)
            for call in own_callers:
                KERNEL_INFO.set(call, describe(KERNEL_INFO.get(call) or KernelInfo()))


def calls_by_callee(module: ModuleOp) -> dict[str, list[CallOp]]:
    callers: dict[str, list[CallOp]] = {}
    for call in calls(module):
        callers.setdefault(call.callee.string_value(), []).append(call)
    return callers
