"""Needs kernels that are nests. Leaves each as a parallel loop over tiles, on a target with caches.

Ragged tiles at the edges are peeled, so every size in a tile is static.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from twc.dialects.core.access import row_major
from twc.dialects.core.interface import KernelInfo
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tile import builder as tile
from twc.passes.kernel.kernels import emit_stage, schedule_nests, window
from twc.passes.kernel.reusable_buffers import donor, with_products_in_results
from twc.passes.kernel.stages import Nest, Ref, Stage
from twc.passes.schedule.cpu.cache_model import Tiling, best_tiling
from twc.passes.schedule.cpu.panels import shared_panels
from twc.passes.schedule.cpu.product_plan import ProductPlan, paired, plan_product
from twc.passes.schedule.cpu.product_tiles import ProductTiles
from twc.passes.schedule.cpu.transposes import in_blocks


def _with_constants_along_lanes(stage: Stage, constants: Collection[Any]) -> Stage:
    """Lays out the constants that the stage would gather, as it would the filters of a depthwise convolution."""
    moving = [ref for ref in stage.refs if ref.buffer not in constants]
    dense = [
        d
        for d, extent in enumerate(stage.extents)
        if extent > 1 and {x.strides[d] for x in moving} - {0} == {1}
    ]
    if not dense:
        return stage
    lanes = max(dense, key=lambda d: stage.extents[d])

    def laid_out(ref: Ref) -> Ref:
        order = [d for d, stride in enumerate(ref.strides) if stride]
        order.sort(key=lambda d: (d == lanes, [-abs(x.strides[d]) for x in moving]))
        shape = [stage.extents[d] for d in order]
        would_grow = ref.footprint(stage.extents) < math.prod(shape)
        if ref.buffer not in constants or ref.lookups or ref.strides[lanes] in (0, 1) or would_grow:
            return ref
        strides = dict(zip(order, row_major(shape), strict=True))
        packed = tile.pack(window(ref, stage.extents).pick(order), shape)
        return Ref(packed.root, ref.dtype, tuple(strides.get(d, 0) for d in range(len(ref.strides))))

    return replace(stage, inputs=tuple(map(laid_out, stage.inputs)))


class _TiledNest:
    def __init__(self, nest: Nest, target: Target) -> None:
        pinned = Tiling(nest.tiles, tuple(range(len(nest.loops))), 0)
        self.tiling = pinned if nest.tiles else best_tiling(nest.anonymous(), target)
        nest = replace(nest, stages=tuple(map(paired, nest.stages)))
        self.counts = [
            math.ceil(extent / size) for extent, size in zip(nest.loops, self.tiling.sizes, strict=True)
        ]
        self.plans = [
            plan_product(
                replace(s, extents=nest.tiles + s.extents[len(nest.tiles) :]), nest.constants, target
            )
            for s in nest.stages
        ]
        stages = tuple(
            stage if plan else _with_constants_along_lanes(stage, nest.constants)
            for stage, plan in zip(nest.stages, self.plans, strict=True)
        )
        self.nest, self.target = with_products_in_results(replace(nest, stages=stages)), target
        self.shared: dict[Stage, tile.Buffer] = {}

    def build(self) -> None:
        for number, (stage, plan) in enumerate(zip(self.nest.stages, self.plans, strict=True)):
            if plan and number in self.tiling.shared:
                with tile.at(stage.location):
                    self.shared[stage] = shared_panels(stage, plan, self.target)
        order = self.tiling.order
        for numbers in tile.points([self.counts[loop] for loop in order], parallel=True):
            self._peel([numbers[order.index(loop)] for loop in range(len(order))], (), ())

    def _peel(self, numbers: list[tile.Int], starts: tuple[tile.Int, ...], sizes: tuple[int, ...]) -> None:
        if (loop := len(sizes)) == len(numbers):
            self._build_tile(starts, sizes)
            return
        size = self.tiling.sizes[loop]
        whole, ragged = divmod(self.nest.loops[loop], size)
        tile.branch(
            numbers[loop] < whole if ragged else True,
            lambda: self._peel(numbers, (*starts, numbers[loop] * size if whole > 1 else 0), (*sizes, size)),
            lambda: self._peel(numbers, (*starts, whole * size), (*sizes, ragged)),
        )

    def _build_tile(self, starts: tuple[tile.Int, ...], sizes: tuple[int, ...]) -> None:
        nest = self.nest
        local: dict[Any, tile.Buffer] = {}

        def tile_of(ref: Ref, extents: tuple[int, ...]) -> tile.Buffer:
            if ref.buffer not in nest.temporaries:
                return window(ref, extents).window(starts, sizes)
            inside = nest.within_tile(ref, sizes)
            return local[ref.buffer].view(sizes + extents[len(sizes) :], inside.strides, inside.offset)

        for position, (stage, plan) in enumerate(zip(nest.stages, self.plans, strict=True)):
            with tile.at(stage.location):
                if (result := stage.output.buffer) in nest.temporaries:
                    dying, size = donor(nest, position), nest.tile_size(result, sizes)
                    local[result] = tile.alloc([size], stage.output.dtype) if dying is None else local[dying]
                output, *inputs = (tile_of(ref, stage.extents) for ref in stage.refs)
                if plan is None:
                    shrunk = stage.with_refs(lambda r: nest.within_tile(r, sizes) if r.buffer in local else r)
                    is_map = not (stage.combiner or stage.ordered or any(ref.lookups for ref in stage.refs))
                    for block in in_blocks(output, inputs, self.target) if is_map else [(output, inputs)]:
                        emit_stage(shrunk, *block)
                else:
                    rhs = stage.inputs[plan.rhs].buffer
                    is_constant = rhs in nest.constants and self._starts_at_panel(plan)
                    corner = starts + (0,) * (len(stage.extents) - len(starts))
                    tiles = ProductTiles(stage, plan, self.target, is_constant, self.shared.get(stage))
                    tiles.build(corner, output, inputs)

    def _starts_at_panel(self, plan: ProductPlan) -> bool:
        """Whether every tile does, as packing at compile time needs. Only a pinned size may not."""
        loop = plan.columns
        return loop >= len(self.counts) or self.counts[loop] == 1 or self.tiling.sizes[loop] % plan.panel == 0

    def describe(self, info: KernelInfo) -> KernelInfo:
        def spelled(sizes: tuple[int, ...]) -> str:
            return "x".join(map(str, sizes)) or "1"

        blocks = [f"{plan.most_rows}x{plan.panel}" for plan in self.plans if plan]
        schedule = f"{spelled(self.nest.loops)} in tiles of {spelled(self.tiling.sizes)}"
        return info._replace(
            schedule=schedule + (f", register blocks of {' and '.join(blocks)}" if blocks else "")
        )


@dataclass(frozen=True)
class TileLoops(ModulePass):
    """Cut each kernel into parallel tiles that fit the caches, with packed panels and register blocks."""

    name = "tile-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = get_target(op)

        def schedule(nest: Nest) -> Callable[[KernelInfo], KernelInfo]:
            tiled = _TiledNest(nest, target)
            tiled.build()
            return tiled.describe

        if not target.timed:
            schedule_nests(op, schedule)
