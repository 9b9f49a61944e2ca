"""Needs kernels that are nests. Leaves chains of calls run stripe by stripe, where their buffers are too large.

Each stripe has small buffers of its own, which `keep-on-chip` can place. All stripes of a call share a kernel.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from twc.dialects.core.interface import KernelInfo
from twc.dialects.core.module import KERNEL_INFO, calls
from twc.dialects.target.attribute import get_target
from twc.dialects.tile import lang as tl
from twc.dialects.tile.buffer_type import layout_of
from twc.dialects.tile.lang.emitter import inserting_before, scope
from twc.dialects.tile.lang.views import buffer_value
from twc.passes.buffers.outlining import Outliner
from twc.passes.schedule.residency.calls import Call, Calls
from twc.passes.schedule.residency.chains import Chain, ChainFinder
from twc.passes.schedule.residency.stripes import cut, hull, rows_of

_Windows = dict[SSAValue | None, tuple[SSAValue, int]]
"""For a buffer, the small one that stands in for it, and the position at which that starts."""


def _share(info: KernelInfo, number: int, count: int, covered: Fraction) -> KernelInfo:
    """The stripes' multiply-adds sum to those of the rows that they cover, each counted once."""
    totals = ((name, int(n * covered)) for name, n in info.mac_types)
    macs = tuple((name, n * (number + 1) // count - n * number // count) for name, n in totals)
    return info._replace(macs=sum(n for _, n in macs), mac_types=macs, stripe=(number + 1, count))


def _call_stripe(outliner: Outliner, call: Call, rows: range, windows: _Windows) -> None:
    """The kernel gets a view of just the positions that it reaches, and so is the same for every stripe."""
    own = rows_of(call.kernel)
    assert own is not None and call.kernel.nest is not None
    nest = cut(call.kernel.nest, own.loop, rows)
    operands: dict[Any, tuple[SSAValue, int]] = {}
    for number, buffer in enumerate(call.buffers):
        reaches = [reach for reach in own.reads + own.writes if reach.buffer == number]
        if buffer and (buffer in windows or any(reach.stride for reach in reaches)):
            positions = hull(reach.of(rows) for reach in reaches)
            root, start = windows.get(buffer, (buffer, 0))
            part = tl.View.of(root).strided([len(positions)], [1], positions.start - start)
            operands[number] = buffer_value(part), positions.start
        elif buffer:
            operands[number] = buffer, 0
    constants = frozenset(operands[x][0] for x in nest.constants if operands[x][0] is call.buffers[x])
    shared = constants & {operands[x][0] for x in nest.shared}
    nest = nest.with_views(
        lambda view: (
            replace(view, base=operands[view.base][0], offset=view.offset - operands[view.base][1])
            if view.base in operands
            else view
        )
    )
    outliner.call(replace(nest, constants=constants, shared=shared).simplified(), {})


def _rewrite(chain: Chain, outliner: Outliner) -> None:
    stripes = chain.stripes
    covered = {call: stripes.covered(call) for call in chain.calls}
    with inserting_before(chain.calls[-1].op, outliner.target):
        for number in range(stripes.count):
            windows: _Windows = {}
            for buffer in (x.op.result for x in chain.inner):
                if positions := stripes.touched[buffer][number]:
                    windows[buffer] = (
                        tl.alloc([len(positions)], layout_of(buffer).dtype, "main").base,
                        positions.start,
                    )
            for call in chain.calls:
                if rows := stripes.rows[call][number]:
                    with tl.at(call.op.location):
                        _call_stripe(outliner, call, rows, windows)
                    new, made = scope().block.last_op, [bool(x) for x in stripes.rows[call]]
                    assert new is not None
                    new.location, info = call.op.location, KERNEL_INFO.get(call.op)
                    KERNEL_INFO.set(new, info and _share(info, sum(made[:number]), sum(made), covered[call]))
    for op in (*(call.op for call in chain.calls), *(buffer.op for buffer in chain.inner)):
        Rewriter.erase_op(op)


def run_in_stripes(module: ModuleOp) -> None:
    if not (program := Calls(module)).can_be_planned:
        return
    target = get_target(module)
    chains, outliner = list(ChainFinder(program, target).chains()), Outliner(module, program.entry)
    for chain in chains:
        _rewrite(chain, outliner)
    called = {call.callee.string_value() for call in calls(module)} if chains else ()
    for function in {call.kernel.function for chain in chains for call in chain.calls}:
        if function.sym_name.data not in called:
            Rewriter.erase_op(function)
