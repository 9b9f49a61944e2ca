"""Stages whose points may write one place, which one core therefore runs in order.

If the whole destination fits on chip, it stays there while the inputs pass through a part at a time.
Otherwise each row of updates is a round trip: its indices pick a row of the destination, which is read,
changed and written back.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from twc.dialects.core.access import ceil_divide
from twc.dialects.core.body import BodyBuilder
from twc.dialects.core.interface import align
from twc.dialects.target.description import Target
from twc.dialects.tile import builder as tile
from twc.dialects.tile.builder import Buffer, Int
from twc.passes.kernel.kernels import emit_stage
from twc.passes.kernel.stages import Ref, Stage
from twc.passes.schedule.accelerator.boxes import Box, box_of
from twc.passes.schedule.accelerator.plan import capacity
from twc.passes.schedule.accelerator.transfers import box_views, dot, for_points, looked_up


def without_order(stage: Stage) -> Stage | None:
    """The same as a plain stage, if no two points write one place."""
    if stage.output.lookups or not _is_injective(stage.output.strides, stage.extents):
        return None
    if stage.combiner is None:
        return replace(stage, ordered=False)
    count = len(stage.inputs)
    body = BodyBuilder([*stage.body.inputs, stage.output.dtype])
    total = body.apply(stage.combiner, count, body.inline(stage.body, range(count)))
    return replace(
        stage, inputs=(*stage.inputs, stage.output), body=body.finish(total), combiner=None, ordered=False
    )


def _is_injective(strides: Sequence[int], extents: Sequence[int]) -> bool:
    reach = 0
    for stride, extent in sorted((abs(s), e) for s, e in zip(strides, extents, strict=True) if e > 1):
        if stride <= reach:
            return False
        reach += stride * (extent - 1)
    return True


def _box(ref: Ref, sizes: Sequence[int]) -> Box:
    """With room for every place that its lookups can reach."""
    strides = (*ref.strides, *(lookup.stride for lookup in ref.lookups))
    return box_of(strides, (*sizes, *(lookup.size for lookup in ref.lookups)), gap=0)


def _bytes(refs: Sequence[Ref], sizes: Sequence[int]) -> int:
    return sum(align(_box(ref, sizes).size * ref.dtype.itemsize) for ref in refs)


def _largest_part(refs: Sequence[Ref], most: Sequence[int], room: int) -> list[int] | None:
    """Parts that keep the points in order: whole inner dimensions, some of the next, one of the rest."""
    part = list(most)
    for d in range(len(part)):
        while part[d] > 1 and _bytes(refs, part) > room:
            part[d] = ceil_divide(part[d], 2)
    return part if _bytes(refs, part) <= room else None


def _staged(
    ref: Ref, part: Sequence[int], sizes: Sequence[Int], corner: Buffer
) -> tuple[Ref, Buffer, Buffer]:
    """A ref to a new buffer on chip for a part, and the two sides of the copy between it and main memory."""
    box, rank = _box(ref, part), len(part)
    buffer = tile.alloc([box.size], ref.dtype, "scratchpad")
    lookups = tuple(x._replace(stride=s) for x, s in zip(ref.lookups, box.strides[rank:], strict=True))
    views = box_views(box, buffer, corner, [*sizes, *(lookup.size for lookup in ref.lookups)])
    return Ref(buffer, ref.dtype, box.strides[:rank], box.origin, lookups), *views


def _loaded(ref: Ref, part: Sequence[int], sizes: Sequence[Int], corner: Buffer) -> Ref:
    local, on_chip, main = _staged(ref, part, sizes, corner)
    tile.copy(on_chip, main)
    return local


def _compute(stage: Stage, refs: Sequence[Ref], sizes: Sequence[Int], offset: Int = 0) -> None:
    output, *inputs = (ref.buffer.view(sizes, ref.strides, ref.offset) for ref in refs)
    local = replace(stage, output=refs[0], inputs=tuple(refs[1:]))
    emit_stage(local, output.view(sizes, output.strides, offset), inputs)


class _Scatter:
    def __init__(self, stage: Stage, buffers: Mapping[Any, Buffer]) -> None:
        self.stage, self.buffers = stage, buffers

    def corner(self, ref: Ref, starts: Sequence[Int] = ()) -> Buffer:
        return self.buffers[ref.buffer].view((), (), ref.offset + dot(starts, ref.strides))

    def part_at(self, numbers: Sequence[Int], part: Sequence[int]) -> tuple[list[Int], list[Int]]:
        """Its starts and its sizes."""
        starts = [number * size for number, size in zip(numbers, part, strict=True)]
        sizes = zip(starts, part, self.stage.extents, strict=True)
        return starts, [
            tile.minimum(size, extent - start) if extent % size else size for start, size, extent in sizes
        ]

    def into_resident(self, part: Sequence[int]) -> None:
        stage, extents = self.stage, self.stage.extents
        output, on_chip, main = _staged(stage.output, extents, extents, self.corner(stage.output))

        def update(numbers: list[Int]) -> None:
            starts, sizes = self.part_at(numbers, part)
            inputs = [_loaded(ref, part, sizes, self.corner(ref, starts)) for ref in stage.inputs]
            _compute(stage, [output, *inputs], sizes, dot(starts, output.strides))

        tile.copy(on_chip, main)
        for_points(list(map(ceil_divide, extents, part)), update)
        tile.copy(main, on_chip)

    def row_by_row(self, part: Sequence[int]) -> None:
        stage = self.stage

        def update(numbers: list[Int]) -> None:
            starts, sizes = self.part_at(numbers, part)
            plain = {
                i: _loaded(x, part, sizes, self.corner(x, starts))
                for i, x in enumerate(stage.inputs)
                if not x.lookups
            }

            def resolved(ref: Ref) -> tuple[Ref, Sequence[int], list[Int], Buffer]:
                offset = sum(looked_up(plain[lookup.operand].buffer, lookup) for lookup in ref.lookups)
                return ref._replace(lookups=()), part, sizes, self.corner(ref, starts).view((), (), offset)

            inputs = [plain.get(i) or _loaded(*resolved(ref)) for i, ref in enumerate(stage.inputs)]
            output, on_chip, main = _staged(*resolved(stage.output))
            if stage.combiner:
                tile.copy(on_chip, main)
            _compute(stage, [output, *inputs], sizes)
            tile.copy(main, on_chip)

        for_points(list(map(ceil_divide, stage.extents, part)), update)


def _longest_row(stage: Stage) -> list[int]:
    """The innermost dimensions, as far as no index changes and no place is written twice."""
    indices = [stage.inputs[lookup.operand] for ref in stage.refs for lookup in ref.lookups]
    row = [1] * len(stage.extents)
    for d in reversed(range(len(row))):
        longer = [*row[:d], stage.extents[d], *row[d + 1 :]]
        if any(index.strides[d] for index in indices) or not _is_injective(stage.output.strides, longer):
            break
        row = longer
    return row


def build_scatter(stage: Stage, buffers: Mapping[Any, Buffer], target: Target) -> str:
    """Returns the schedule in words."""
    assert target.dma is not None
    scatter, room = _Scatter(stage, buffers), capacity(target, "scratchpad")
    whole, row = _bytes([stage.output], stage.extents), _longest_row(stage)
    round_trips = stage.points // math.prod(row) * 2 * target.dma.latency
    axes = _box(stage.output, stage.extents).axes
    stays = _is_injective([axis.unit for axis in axes], [axis.length for axis in axes])
    stays = stays and 2 * whole * target.cores / target.dma.bytes_per_cycle < round_trips
    part = _largest_part(stage.inputs, stage.extents, room - whole) if stays else None
    for _ in tile.loop(0, 1, parallel=True):
        if part is not None:
            scatter.into_resident(part)
        else:
            plain = [ref._replace(lookups=()) for ref in stage.refs]
            scatter.row_by_row(_largest_part(plain, row, room) or [1] * len(row))
    return "in order, row by row" if part is None else "in order, with the destination on chip"
