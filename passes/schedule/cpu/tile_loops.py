"""Needs kernels that are nests. Leaves each as a parallel loop over tiles, on a target with caches.

Ragged tiles at the edges are peeled, so every size in a tile is static, unless its loop's length is not.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.access import row_major
from twc.dialects.core.elements import FLOAT32
from twc.dialects.core.interface import KernelInfo
from twc.dialects.core.rewriting import OneWalkPass
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tile import lang as tl
from twc.passes.kernel.kernels import ScheduleNest, emit_stage
from twc.passes.kernel.reusable_buffers import reusable_buffer, with_products_in_results
from twc.passes.kernel.stages import LONG_SUM, Nest, Operand, Stage
from twc.passes.schedule.cpu.cache_model import Tiling, best_tiling
from twc.passes.schedule.cpu.decoded_panels import build_unrolled
from twc.passes.schedule.cpu.large_products import BlockLargeProduct
from twc.passes.schedule.cpu.panels import shared_panels
from twc.passes.schedule.cpu.product_plan import ProductPlan, nest_with_lane_steps, plan_product
from twc.passes.schedule.cpu.product_tiles import ProductTiles
from twc.passes.schedule.cpu.scatters import scatter_in_parallel, shares_of
from twc.passes.schedule.cpu.strips import has_row_epilogue, strip_rows
from twc.passes.schedule.cpu.transposes import in_blocks


def _with_constants_along_lanes(stage: Stage, constants: Collection[Any]) -> Stage:
    """Lays out the constants that the stage would gather, as it would the filters of a depthwise convolution."""
    moving = [view for view in stage.views if view.base not in constants]
    dense = [
        d
        for d, extent in enumerate(stage.extents)
        if extent > 1 and {x.strides[d] for x in moving} - {0} == {1}
    ]
    if not dense:
        return stage
    lanes = max(dense, key=lambda d: stage.extents[d])

    def laid_out(view: Operand) -> Operand:
        order = [d for d, stride in enumerate(view.strides) if stride]
        order.sort(key=lambda d: (d == lanes, [-abs(x.strides[d]) for x in moving]))
        shape = [stage.extents[d] for d in order]
        would_grow = view.footprint() < math.prod(shape)
        if view.base not in constants or view.lookups or view.strides[lanes] in (0, 1) or would_grow:
            return view
        strides = dict(zip(order, row_major(shape), strict=True))
        packed = tl.pack(tl.View.of(view.strided(view.bounds, view.strides)).permuted(order), shape)
        return view.placed(packed.base, [strides.get(d, 0) for d in range(len(view.strides))], 0)

    return replace(stage, inputs=tuple(map(laid_out, stage.inputs)))


def _long_varying_sum(stage: Stage) -> int | None:
    """The dimension along which to cut a sum of floats that `split-reductions` could not."""
    terms = math.prod(stage.extents[d] for d in stage.reduced)
    if stage.combiner != "add" or stage.ordered or stage.output.dtype != FLOAT32 or terms < LONG_SUM:
        return None
    return (
        max(stage.reduced, key=lambda d: stage.extents[d])
        if set(stage.reduced) & set(stage.varying)
        else None
    )


def _sum_in_blocks(stage: Stage, d: int, output: tl.View, inputs: Sequence[tl.View]) -> None:
    tl.fill(output.permuted([each for each, stride in enumerate(output.strides) if stride]), 0)
    for span in tl.cuts(output.extents[d], min(1 << stage.extents[d].bit_length() // 2 + 1, LONG_SUM)):
        key = (*[slice(None)] * d, span)
        emit_stage(stage, output[key], [view[key] for view in inputs], accumulate=True)


class _TiledNest:
    def __init__(self, nest: Nest, target: Target) -> None:
        pinned = Tiling(nest.tiles, tuple(range(len(nest.loops))), 0)
        placed = with_products_in_results(nest)
        self.has_row_epilogue = has_row_epilogue(placed)
        modelled = placed if self.has_row_epilogue else nest
        self.tiling = pinned if nest.tiles else best_tiling(modelled.anonymous(), target)
        nest = nest_with_lane_steps(placed, target)
        self.plans = [
            plan_product(
                s.with_views(lambda view: view.window((), nest.tiles)),
                nest.constants,
                target,
                nest.seven_bits,
            )
            for s in nest.stages
        ]
        stages = tuple(
            stage if plan or stage.unrolled else _with_constants_along_lanes(stage, nest.constants)
            for stage, plan in zip(nest.stages, self.plans, strict=True)
        )
        self.nest, self.target = replace(nest, stages=stages), target
        self.shared: dict[Stage, tl.View] = {}

    def build(self) -> None:
        for number, (stage, plan) in enumerate(zip(self.nest.stages, self.plans, strict=True)):
            if plan and number in self.tiling.shared:
                with tl.at(stage.location):
                    self.shared[stage] = shared_panels(stage, plan, self.target)
        loops, sizes, order = self.nest.lengths or (1,), self.tiling.sizes or (1,), self.tiling.order or (0,)
        schedule = tl.schedule(loops, sizes, order=order, parallel=True)
        replace(schedule, units=self.tiling.units)(self._build_tile).run()

    def _build_tile(self, *spans: tl.Span) -> None:
        nest, spans, positions = self.nest, spans[: len(self.nest.loops)], range(len(self.nest.stages))
        if not (height := self.has_row_epilogue and strip_rows(nest, spans[0].bound, self.target)):
            self._build_stages(positions, spans)
            return
        self._build_stages(positions[:1], spans)
        for strip in tl.cuts(spans[0].size, height):
            self._build_stages(positions[1:], [strip + spans[0].start])

    def _build_stages(self, positions: range, spans: Sequence[tl.Span]) -> None:
        nest = self.nest
        sizes = tuple(span.bound for span in spans)
        # A tile that takes over half of a loop is its first, whose start is then a constant.
        starts = tuple(
            0 if 2 * x.bound > extent else x.start for x, extent in zip(spans, nest.loops, strict=True)
        )
        starts = tuple(y if isinstance(x.size, int) else x.start for x, y in zip(spans, starts, strict=True))
        local: dict[Any, SSAValue] = {}

        def tile_of(view: Operand) -> tl.View:
            if view.base in nest.temporaries:
                return tl.View.of(nest.within_tile(view, sizes).on(local[view.base])).window((), spans)
            return tl.View.of(view).window(starts, spans)

        for position in positions:
            stage, plan = nest.stages[position], self.plans[position]
            with tl.at(stage.location):
                if (result := stage.output.base) in nest.temporaries and result not in local:
                    dying, size = reusable_buffer(nest, position), nest.room_for(result, sizes)
                    local[result] = (
                        tl.alloc([size], stage.output.dtype).base if dying is None else local[dying]
                    )
                output, *inputs = map(tile_of, stage.views)
                if stage.unrolled:
                    build_unrolled(stage, output, inputs, self.target)
                elif plan is None and (d := _long_varying_sum(stage)) is not None:
                    _sum_in_blocks(stage, d, output, inputs)
                elif plan is None:
                    is_map = not (
                        stage.combiner or stage.ordered or any(view.lookups for view in stage.views)
                    )
                    for block in in_blocks(output, inputs, self.target) if is_map else [(output, inputs)]:
                        emit_stage(stage, *block)
                else:
                    rhs = stage.inputs[plan.rhs].base
                    is_constant = rhs in nest.constants and self._starts_at_panel(plan)
                    corner = starts + (0,) * (len(stage.extents) - len(starts))
                    tiles = ProductTiles(stage, plan, self.target, is_constant, self.shared.get(stage))
                    tiles.build(corner, output, inputs)

    def _starts_at_panel(self, plan: ProductPlan) -> bool:
        """Whether every tile does, as packing at compile time needs. Only a pinned size may not."""
        loop, sizes = plan.columns, self.tiling.sizes
        return loop >= len(sizes) or sizes[loop] >= self.nest.loops[loop] or sizes[loop] % plan.panel == 0

    def in_words(self) -> str:
        loops, sizes = ("x".join(map(str, each)) or "1" for each in (self.nest.loops, self.tiling.sizes))
        loops = f"up to {loops}" if self.nest.sizes else loops
        blocks = " and ".join(
            f"{plan.most_rows}x{plan.panel}" for plan in self.plans if plan and not plan.matrix_cycles
        )
        matrix = ", on the matrix unit" * any(plan and plan.matrix_cycles for plan in self.plans)
        return f"{loops} in tiles of {sizes}{matrix}" + (f", register blocks of {blocks}" if blocks else "")


class TileNest(ScheduleNest):
    def schedule(self, nest: Nest) -> KernelInfo:
        if not nest.loops and len(nest.stages) == 1 and (shares := shares_of(nest.stages[0], self.target)):
            return scatter_in_parallel(nest.stages[0], *shares)
        tiled = _TiledNest(nest, self.target)
        tiled.build()
        return KernelInfo(schedule=tiled.in_words())


class TileLoops(OneWalkPass):
    """Cut each kernel into parallel tiles that fit the caches, with packed panels and register blocks."""

    name = "tile-loops"

    def patterns(self, module: ModuleOp) -> list[RewritePattern]:
        return [] if (target := get_target(module)).timed else [TileNest(module), BlockLargeProduct(target)]
