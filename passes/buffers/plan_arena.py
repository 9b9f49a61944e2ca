"""Needs tiled kernels. Leaves an address on every allocation, and the memories' sizes on the entry function.

Buffers that are never alive together share bytes. Addresses are static, so a function's buffers lie above
those of the functions that it calls; on chip, only of those that it calls during the buffer's life. A buffer that
stays on chip across calls keeps the address that it has, if that is free.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.errors import Error, TargetError, TooSmallError
from twc.dialects.core.interface import MemoryPlan, align
from twc.dialects.core.locations import located
from twc.dialects.core.module import (
    KERNEL_INFO,
    MEMORY_PLAN,
    callees_first,
    calls,
    entry_function,
    is_private,
)
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tile.buffer_type import layout_of
from twc.dialects.tile.ops import AllocOp, DeallocOp, area_of, inside_parallel_loop

_Ends = dict[str, Counter[str]]
"""For each planned function, where its buffers end in each area."""


@dataclass(eq=False)
class _Slot:
    op: AllocOp
    area: str
    size: int
    conflicts: list["_Slot"] = field(default_factory=list)
    """The slots in the same area that are alive at the same time."""
    floor: int = 0
    """The end of what the functions that are called during its life use of its area."""


def _note_memory(call: CallOp, alive: Iterable[_Slot], ends: _Ends) -> None:
    if (info := KERNEL_INFO.get(call)) is not None:
        used, sizes = Counter[str](), [(slot.area, slot.size) for slot in alive]
        for area, size in (*ends[call.callee.string_value()].items(), *sizes):
            used["main" if area in ("shared", "private") else area] += size
        KERNEL_INFO.set(call, info._replace(memory=tuple((+used).items())))


def _collect(block: Block, alive: dict[SSAValue, _Slot], slots: list[_Slot], ends: _Ends) -> None:
    alive = dict(alive)
    for op in block.ops:
        if isinstance(op, AllocOp):
            slot = _Slot(op, area_of(op), align(layout_of(op.result).nbytes))
            for other in alive.values():
                if other.area == slot.area:
                    slot.conflicts.append(other)
                    other.conflicts.append(slot)
            alive[op.result] = slot
            slots.append(slot)
        elif isinstance(op, DeallocOp):
            alive.pop(op.buffer, None)
        elif isinstance(op, CallOp):
            _note_memory(op, alive.values(), ends)
            for slot in alive.values():
                slot.floor = max(slot.floor, ends[op.callee.string_value()][slot.area])
        for region in op.regions:
            _collect(region.block, alive, slots, ends)


def _lowest_gap(slot: _Slot, address: int, addresses: dict[_Slot, int]) -> int:
    for start, size in sorted((addresses[x], x.size) for x in slot.conflicts if x in addresses):
        if address + slot.size <= start:
            break
        address = max(address, start + size)
    return address


def _plan(function: FuncOp, planned: _Ends, target: Target) -> Counter[str]:
    """Place the largest buffers first, each in the lowest gap. Returns where each area ends."""
    slots: list[_Slot] = []
    _collect(function.body.block, {}, slots, planned)
    floor: Counter[str] = Counter()
    for call in calls(function):
        floor |= planned[call.callee.string_value()]
    if is_private(function):  # the outline of a kernel that was planned apart
        floor |= Counter(shared=(own := MEMORY_PLAN.get(function)).shared, private=own.private)
    ends, capacities = floor.copy(), target.on_chip_bytes
    addresses: dict[_Slot, int] = {}
    for slot in slots if any(calls(function)) else ():
        given = slot.op.address
        is_inside = given is not None and slot.floor <= given <= capacities.get(slot.area, 0) - slot.size
        if given is not None and is_inside and _lowest_gap(slot, given, addresses) == given:
            addresses[slot] = given
    for slot in sorted(slots, key=lambda slot: -slot.size):
        if slot not in addresses:
            lowest = slot.floor if slot.area in capacities else floor[slot.area]
            addresses[slot] = _lowest_gap(slot, lowest, addresses)
        slot.op.address = address = addresses[slot]
        ends[slot.area] = max(ends[slot.area], address + slot.size)
        _check_fits(slot, address + layout_of(slot.op.result).nbytes, target)
    return ends


def _check_fits(slot: _Slot, end: int, target: Target) -> None:
    if slot.area == "shared_memory" and inside_parallel_loop(slot.op):
        reason = "the cores have one shared memory, so allocate this outside the parallel loop"
        raise Error(located(slot.op.location, reason))
    end = end if slot.area == "accumulator" else align(end)  # as the plan counts it
    if end > (capacity := target.on_chip_bytes.get(slot.area, end)):
        key = "matrix.accumulator_bytes" if slot.area == "accumulator" else f"{slot.area}.bytes"
        message = f"needs {end} bytes of {slot.area}, but {key} of {target.name} is {capacity}"
        problem = located(slot.op.location, message)
        raise TooSmallError(problem, key, end) if capacity else TargetError(problem)


class PlanArena(ModulePass):
    """Give every buffer a fixed address, so that a run allocates nothing."""

    name = "plan-arena"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ends: _Ends = {}
        for function in callees_first(op):
            ends[function.sym_name.data] = _plan(function, ends, get_target(op))
        main = entry_function(op)
        MEMORY_PLAN.set(main, MemoryPlan(*(ends[main.sym_name.data][area] for area in MemoryPlan._fields)))
