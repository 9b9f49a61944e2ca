"""Needs kernels that are still nests. Leaves planes padded a few at a time, in the kernel whose windows read them.

A padded copy of a large tensor would otherwise pass through memory beyond a CPU's caches, twice.
"""

import math
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from twc.dialects.core.module import KERNEL_INFO, calls, entry_function, functions
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tile.buffer_type import layout_of
from twc.dialects.tile.lang.emitter import inserting_before, scope
from twc.dialects.tile.nest import NestOp
from twc.dialects.tile.ops import AllocOp, ConstantOp
from twc.passes.buffers.outlining import Outliner
from twc.passes.kernel.kernels import read_nest
from twc.passes.kernel.stages import Nest, Stage

_FEWEST_PLANES = 4
"""For each core, since a plane is then the smallest tile."""


def _run_of_users(buffer: SSAValue) -> list[CallOp]:
    """The calls that use it, in order, if nothing else does and nothing comes between them."""
    users, run, op = {use.operation for use in buffer.uses}, list[CallOp](), buffer.owner
    while users and (op := op.next_op if isinstance(op, AllocOp | ConstantOp | CallOp) else None):
        if isinstance(op, CallOp):
            if op not in users:
                return []
            users.remove(op)
            run.append(op)
    return [] if users else run


def _nest_of(call: CallOp, kernel: FuncOp) -> Nest | None:
    """On the caller's buffers."""
    op = kernel.body.block.first_op
    if not isinstance(op, NestOp) or len(kernel.body.block.ops) != 2 or op.sizes or op.tiles:
        return None
    nest, passed = read_nest(op, kernel), dict[object, SSAValue](zip(kernel.args, call.operands, strict=True))
    constants, seven_bits = (frozenset(map(passed.get, x)) for x in (nest.constants, nest.seven_bits))
    return replace(nest.renamed(passed), constants=constants, seven_bits=seven_bits)


def _plane_strides(reader: Nest, padded: SSAValue) -> list[int]:
    """The buffer's strides along those of the reader's first loops that cut it into parts which it reads apart."""
    reading = [stage for stage in reader.stages if any(view.base is padded for view in stage.inputs)]
    if padded in reader.writers or any(
        not x.reduced or (x.contraction and x.contraction.second) for x in reading
    ):
        return []
    reads = [view for stage in reading for view in stage.inputs if view.base is padded]
    strides, size = list[int](), layout_of(padded).size
    for loop, extent in enumerate(reader.loops):
        if size % extent or not all(view.follows(size // extent, loop) for view in reads):
            break
        strides.append(size := size // extent)
    return strides


def _led_by_planes(stage: Stage, loops: tuple[int, ...], strides: list[int]) -> Stage | None:
    """A writer with those loops as its first dimensions."""
    for loop, (extent, stride) in enumerate(zip(loops, strides, strict=False)):
        own = zip(stage.extents, stage.output.strides, strict=True)
        spanning = (d for d, (n, step) in enumerate(own) if n * step == extent * stride and n % extent == 0)
        if (d := next(spanning, None)) is None:
            return None
        if stage.extents[d] > extent:
            stage = stage.split(d, stage.extents[d] // extent)
        if not stage.output.follows(stride, d):
            return None
        stage = stage.led_by([*range(loop), d])
    return stage


def _fused(padded: SSAValue, nests: list[Nest], target: Target) -> Nest | None:
    *writers, reader = nests
    stages = [stage for nest in writers for stage in nest.stages]
    if any(x.output.base is not padded or x.ordered or x.reduced for x in stages):
        return None
    if {view.base for stage in stages for view in stage.inputs} & {padded, *reader.writers}:
        return None
    if not (strides := _plane_strides(reader, padded)):
        return None
    reader = reader.led_by(range(len(strides)))
    plane_bytes = strides[-1] * layout_of(padded).dtype.itemsize
    is_small = plane_bytes <= target.cache.l2_bytes // 2
    led = [_led_by_planes(stage, reader.loops, strides) for stage in stages]
    if not (is_small and all(led)) or math.prod(reader.loops) < _FEWEST_PLANES * target.cores:
        return None
    most = max(min(target.cache.l1_bytes // 2 // plane_bytes, reader.loops[-1] // target.cores), 1)
    planes = max(count for count in range(1, most + 1) if reader.loops[-1] % count == 0)
    return replace(
        reader,
        tiles=(*(1 for _ in strides[1:]), planes),
        stages=(*filter(None, led), *reader.stages),
        temporaries=reader.temporaries | {padded},
        constants=frozenset().union(*(nest.constants for nest in nests)),
    )


class FusePadding(ModulePass):
    """On a CPU, pad each plane of a pool or a depthwise convolution just before its windows are read."""

    name = "fuse-padding"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (target := get_target(op)).timed:
            return
        main, kernels = entry_function(op), {x.sym_name.data: x for x in functions(op)}
        outliner, replaced = Outliner(op, main), set[str]()
        for alloc in [x for x in main.walk() if isinstance(x, AllocOp)]:
            is_large = layout_of(alloc.result).nbytes > target.cache.l2_bytes // 2
            if not is_large or len(run := _run_of_users(alloc.result)) < 3:
                continue
            names = [call.callee.string_value() for call in run]
            nests = [
                x
                for call, name in zip(run, names, strict=True)
                if name in kernels and (x := _nest_of(call, kernels[name]))
            ]
            if len(nests) < len(run) or not (nest := _fused(alloc.result, nests, target)):
                continue
            with inserting_before(run[-1], target):
                outliner.call(nest.simplified(), {})
                new = scope().block.last_op
            info = new and KERNEL_INFO.get(new)
            assert new and info
            touched = dict(x for old in map(KERNEL_INFO.get, run) if old for x in old.touched)
            KERNEL_INFO.set(new, info._replace(touched=tuple(touched.items())))
            for each in (*run, alloc):
                Rewriter.erase_op(each)
            replaced.update(names)
        for name in replaced and replaced - {call.callee.string_value() for call in calls(op)}:
            Rewriter.erase_op(kernels[name])
