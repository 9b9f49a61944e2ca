"""Needs kernels that are nests. Leaves buffers between them on chip, and constants loaded ahead of them.

Those buffers get their addresses here. Each kernel that they concern is built for the room that is left, once
for each placement of its operands. `stage-tiles` builds the others.
"""

from collections import defaultdict
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.core.interface import Space
from twc.dialects.core.module import calls, functions
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tile import lang as tl
from twc.dialects.tile.buffer_type import buffer_type, is_buffer, layout_of
from twc.dialects.tile.lang.emitter import inserting_before, scope
from twc.dialects.tile.lang.views import buffer_value
from twc.dialects.tile.nest import NestOp
from twc.dialects.tile.ops import HOLDS_CONSTANT, AllocOp, ViewOp
from twc.passes.kernel.kernels import describe_calls, replacing
from twc.passes.schedule.accelerator.cost_model import Schedule
from twc.passes.schedule.accelerator.stage_tiles import KernelBuilder
from twc.passes.schedule.accelerator.transfers import preload_sides
from twc.passes.schedule.residency.calls import Call, Calls, Kernel
from twc.passes.schedule.residency.placement import Place, Placement
from twc.passes.schedule.residency.prefetch import Prefetcher, Preload


def _move(buffer: SSAValue, space: Space) -> None:
    """Change the space in the types of a buffer and of its views."""
    layout = layout_of(buffer)
    moved = Rewriter.replace_value_with_new_type(
        buffer, buffer_type(layout.shape, layout.dtype, layout.strides, space)
    )
    for view in [use.operation for use in moved.uses if isinstance(use.operation, ViewOp)]:
        _move(view.result, space)


def _allocate(place: Place) -> None:
    op = place.buffer.op
    op.detach()
    Rewriter.insert_op(op, InsertPoint.before(place.buffer.first_use))
    op.address = place.address
    _move(op.result, place.space)


def _load(load: Preload, target: Target) -> tuple[list[SSAValue], list[SSAValue]]:
    """Build the transfers. Gives the buffers that they fill, and the two sides of the one that is carried."""
    plan, address = load.schedule.plan, load.address
    with inserting_before(load.before, target), tl.at(load.call.op.location):
        constants: dict[int, SSAValue] = {}
        for number in sorted(plan.workload.nest.constants):
            constant: Any = load.call.buffers[number]
            scope().block.add_op(copy := constant.owner.clone())  # the original may come later
            constants[number] = copy.result
        copies = [preload_sides(plan, stream, constants) for stream in plan.preloaded]
        filled = [on_chip.base for on_chip, _ in copies]
        carried = [buffer_value(side) for side in copies.pop()] if load.carrier else []
    # The rest is short, so beside a carrier it can wait until that has issued its own transfers.
    with (
        inserting_before(load.call.op if load.carrier else load.before, target),
        tl.at(load.call.op.location),
    ):
        for sides in copies:
            tl.copy(*sides)
    for buffer, stream in zip(filled, plan.preloaded, strict=True):
        allocation = cast(AllocOp, buffer.owner)
        allocation.address, address = address, address + stream.slot_bytes
        HOLDS_CONSTANT.set(allocation, True)
    for constant in constants.values():
        if constant.first_use is None:
            Rewriter.erase_op(constant.owner)
    return filled, carried


def _specialize(function: FuncOp, own: list[Call], schedule: Schedule | None, target: Target) -> None:
    """Make a copy of a kernel fit these calls, whose operands have their final types."""
    kernel, block = own[0].kernel, function.body.block
    for argument, operand in zip(block.args, own[0].op.operands, strict=False):
        if is_buffer(operand) and (space := layout_of(operand).space) != "main":
            _move(argument, space)
    if schedule:
        added, nest = own[0].op.operands[len(block.args) :], block.first_op
        assert isinstance(nest, NestOp) and kernel.nest is not None
        further = [block.insert_arg(operand.type, len(block.args)) for operand in added]
        buffers = {number: block.args[i] for number, i in enumerate(kernel.arguments) if i is not None}
        is_aliased = any(len(set(named := [x for x in call.buffers if x])) < len(named) for call in own)
        builder = KernelBuilder(target)
        with replacing(nest, target):
            builder.pipeline(schedule, kernel.nest, buffers, further, is_aliased=is_aliased)
        Rewriter.erase_op(nest)
        describe_calls([call.op for call in own], builder.info)
    function.update_function_type()


def _variants(module: ModuleOp, placement: Placement, prefetcher: Prefetcher) -> dict[str, list[Call]]:
    """The name of each function to build, with its calls. One may take the name of a kernel that it replaces."""
    variants: dict[Kernel, dict[object, list[Call]]] = defaultdict(lambda: defaultdict(list))
    concerned: dict[Kernel, None] = {}
    for call in placement.calls:
        situation = placement.situation(call)
        carried = tuple(prefetcher.carried.get(call, ()))
        variants[call.kernel][situation.spaces, id(prefetcher.schedules[call.time]), carried].append(call)
        if set(situation.spaces) - {"main"} or situation.room != placement.estimates.full_room:
            concerned[call.kernel] = None

    taken = {function.sym_name.data for function in functions(module)}
    planned = {call.op for call in placement.calls}
    called_elsewhere = {op.callee.string_value() for op in calls(module) if op not in planned}
    named: dict[str, list[Call]] = {}
    for kernel in concerned:
        name = kernel.function.sym_name.data
        if name not in called_elsewhere:
            taken.remove(name)
        for own in variants[kernel].values():
            unused = name
            while unused in taken:
                unused = f"{name}_{len(taken)}" if unused == name else f"{unused}_"
            taken.add(unused)
            named[unused] = own
    return named


def _build_kernels(
    module: ModuleOp, variants: dict[str, list[Call]], schedules: list[Schedule | None], target: Target
) -> None:
    for name, own in variants.items():
        original = own[0].kernel.function
        function = original.clone()
        function.sym_name, function.location = StringAttr(name), original.location
        Rewriter.insert_op(function, InsertPoint.before(original))
        _specialize(function, own, schedules[own[0].time], target)
        for call in own:
            call.op.callee = SymbolRefAttr(name)
    called = {op.callee.string_value() for op in calls(module)} - variants.keys()
    for original in dict.fromkeys(own[0].kernel.function for own in variants.values()):
        if original.sym_name.data not in called:
            Rewriter.erase_op(original)


def keep_on_chip(module: ModuleOp) -> None:
    if not (program := Calls(module)).can_be_planned:
        return
    target = get_target(module)
    placement = Placement(program, target)
    prefetcher = Prefetcher(program, placement)
    variants = _variants(module, placement, prefetcher)
    for name, own in variants.items():
        prefetcher.offer_for_timing(name, own)
    filled: dict[Call, list[SSAValue]] = {}
    for call in program.calls:
        if load := prefetcher.preloads.get(call):
            if load.call is call:
                filled[call], carried = _load(load, target)
                if load.carrier:
                    load.carrier.op.operands = [*load.carrier.op.operands, *carried]
            call.op.operands = [*call.op.operands, *filled[load.call]]
    for place in placement.places.values():
        _allocate(place)
    _build_kernels(module, variants, prefetcher.schedules, target)
