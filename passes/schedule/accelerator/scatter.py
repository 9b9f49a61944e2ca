"""Stages whose points may write one place, which one core therefore runs in order.

If the whole destination fits on chip, it stays there while the inputs pass through a part at a time.
Otherwise each row of updates is a round trip: its indices pick a row of the destination, which is read,
changed and written back.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from twc.dialects.core.access import ceil_divide
from twc.dialects.core.body import BodyBuilder
from twc.dialects.core.interface import align
from twc.dialects.core.view import View
from twc.dialects.target.description import Target
from twc.dialects.tile import lang as tl
from twc.passes.kernel.kernels import emit_stage
from twc.passes.kernel.stages import Operand, Stage
from twc.passes.schedule.accelerator.boxes import Box, box_of
from twc.passes.schedule.accelerator.plan import capacity
from twc.passes.schedule.accelerator.transfers import box_views


def without_order(stage: Stage) -> Stage | None:
    """The same as a plain stage, if no two points write one place."""
    if not stage.output.is_injective:
        return None
    if stage.combiner is None:
        return replace(stage, ordered=False)
    count = len(stage.inputs)
    body = BodyBuilder([*stage.body.inputs, stage.output.dtype])
    total = body.apply(stage.combiner, count, body.inline(stage.body, range(count)))
    return replace(
        stage, inputs=(*stage.inputs, stage.output), body=body.finish(total), combiner=None, ordered=False
    )


def _box(view: View[Any, Any], sizes: Sequence[int]) -> Box:
    """With room for every place that its lookups can reach."""
    reach = view.window((), sizes).with_lookups_as_dimensions()
    return box_of(reach.strides, reach.bounds, gap=0)


def _bytes(views: Sequence[Operand], sizes: Sequence[int]) -> int:
    return sum(align(_box(view, sizes).size * view.dtype.itemsize) for view in views)


def _largest_part(views: Sequence[Operand], most: Sequence[int], room: int) -> list[int] | None:
    """Parts that keep the points in order: whole inner dimensions, some of the next, one of the rest."""
    part = list(most)
    for d in range(len(part)):
        while part[d] > 1 and _bytes(views, part) > room:
            part[d] = ceil_divide(part[d], 2)
    return part if _bytes(views, part) <= room else None


def _staged(main: tl.View, part: Sequence[int]) -> tuple[tl.View, tl.View, tl.View]:
    """A view of a new buffer on chip for up to a `part`, and the two sides of the copy between it and `main`."""
    box = _box(main, part)
    buffer = tl.alloc([box.size], main.dtype)
    return main.placed(buffer.base, box.strides, box.origin, buffer.space), *box_views(box, buffer, main)


def _loaded(main: tl.View, part: Sequence[int]) -> tl.View:
    local, *sides = _staged(main, part)
    tl.copy(*sides)
    return local


def _into_resident(stage: Stage, part: Sequence[int]) -> None:
    output, on_chip, main = _staged(tl.View.of(stage.output), stage.extents)

    @tl.schedule(stage.lengths, part, edges="mask")
    def update(*spans: tl.Span) -> None:
        emit_stage(stage, output[spans], [_loaded(tl.View.of(view)[spans], part) for view in stage.inputs])

    tl.copy(on_chip, main)
    update.run()
    tl.copy(main, on_chip)


def _update_row(stage: Stage, part: Sequence[int], *spans: tl.Span) -> None:
    views = [tl.View.of(view)[spans] for view in stage.views]
    plain = {i: _loaded(view, part) for i, view in enumerate(views[1:]) if not view.lookups}

    def resolved(view: tl.View) -> tl.View:
        moves = (tl.load(plain[x.operand].permuted(()), x.size) * x.stride for x in view.lookups)
        return replace(view, offset=view.offset + sum(moves), lookups=())

    inputs = [plain.get(i) or _loaded(resolved(view), part) for i, view in enumerate(views[1:])]
    output, on_chip, main = _staged(resolved(views[0]), part)
    if stage.combiner:
        tl.copy(on_chip, main)
    emit_stage(stage, output, inputs)
    tl.copy(main, on_chip)


def _longest_row(stage: Stage) -> list[int]:
    """The innermost dimensions, as far as no index changes and no place is written twice."""
    indices = [stage.inputs[lookup.operand] for view in stage.views for lookup in view.lookups]
    row, output = [1] * len(stage.extents), replace(stage.output, lookups=())
    for d in reversed(range(len(row))):
        longer = [*row[:d], stage.extents[d], *row[d + 1 :]]
        if any(index.strides[d] for index in indices) or not output.window((), longer).is_injective:
            break
        row = longer
    return row


def build_scatter(stage: Stage, target: Target, is_state: bool = False) -> str:
    """Build the loops for an ordered stage, and return a description for the profile."""
    assert target.dma is not None
    room = capacity(target, "scratchpad")
    whole, row = _bytes([stage.output], stage.extents), _longest_row(stage)
    round_trips = stage.points // math.prod(row) * 2 * target.dma.latency
    axes = _box(stage.output, stage.extents).axes
    stays = View(
        None, stage.output.dtype, tuple(x.length for x in axes), tuple(x.unit for x in axes)
    ).is_injective
    # An update of a part of a state moves only that part.
    stays = stays and not (is_state and stage.points * stage.output.dtype.itemsize < whole)
    stays = stays and 2 * whole / target.dma.bytes_per_cycle < round_trips
    part = _largest_part(stage.inputs, stage.extents, room - whole) if stays else None
    for _ in tl.loop(1, parallel=True):
        if part is not None:
            _into_resident(stage, part)
        else:
            plain = [replace(view, lookups=()) for view in stage.views]
            row = _largest_part(plain, row, room) or [1] * len(row)
            tl.schedule(stage.lengths, row, edges="mask")(partial(_update_row, stage, row)).run()
    return "in order, row by row" if part is None else "in order, with the destination on chip"
