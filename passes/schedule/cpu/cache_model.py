"""The cost model of a CPU: picks a nest's tile sizes and loop order, and says whether fusing pays.

Costs are rough cycles on the busiest core: arithmetic, plus the bytes that cross each cache boundary.
"""

import math
import statistics
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from twc.dialects.core.memo import per_compilation
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.core.shelf import remembered
from twc.dialects.target.description import Target
from twc.passes.kernel.stages import Nest, Operand, Stage
from twc.passes.schedule.cpu.product_plan import (
    SAMPLED_POWERS,
    ProductPlan,
    blocking,
    nest_with_lane_steps,
    plan_product,
    sampled,
)
from twc.passes.schedule.cpu.strips import has_row_epilogue, row_bytes, strip_rows
from twc.passes.schedule.cpu.unrolled_tiles import is_epilogue, unrolled_tiles

_FAR_BYTES_PER_CYCLE = 8
_L2_BYTES_PER_CYCLE = 32
_WEIGHT_BYTES_PER_CYCLE = 16
"""Into a matrix unit."""
_RUN_CYCLES = 12
"""Each contiguous run from beyond L2 restarts the hardware's prefetcher."""
_PREFETCHED_SHARE = 0.4
"""How much of the time to stream packed weights is not hidden behind arithmetic."""
_L2_SHARE = 0.6
_FORK_CYCLES = 6000
_KERNEL_CYCLES = 600
_PRODUCT_TILE_CYCLES = 600
"""Each tile starts its streams of panels anew, even from L2."""
_RAGGED_PENALTY = 1.02
"""A ragged loop doubles the kernel's code."""


class Tiling(NamedTuple):
    sizes: tuple[int, ...]
    order: tuple[int, ...]
    """The loops over tiles, outermost first."""
    cycles: float
    shared: tuple[int, ...] = ()
    """The stages whose rhs is packed once for all tiles."""
    units: tuple[int, ...] = ()


_Fetch = tuple[float, float, Operand]
"""The bytes and cycles of what one tile reads or writes of a buffer that is not a temporary, and its view."""
_StageCost = tuple[float, bool, int, float, list[tuple[int, int, float]]]
"""For one tile: the cycles of arithmetic, whether the rhs is shared, the bytes of temporaries that pass, the bytes
that stay in the cache, and for each other view its position, bytes and cycles."""


@per_compilation
def _costs_by_tile(stage: Hashable) -> dict[tuple[int, ...], _StageCost]:
    """A table to add to. Fusion asks about a nest again with each stage that joins it."""
    return {}


@per_compilation
def _run_length(strides: tuple[int, ...], extents: tuple[int, ...]) -> int:
    length = 1
    for stride, extent in sorted(zip(map(abs, strides), extents, strict=True)):
        if stride <= length:
            length += stride * (extent - 1)
    return length


class _Model:
    def __init__(self, nest: Nest, target: Target, like: "_Model | None" = None) -> None:
        """`like` is the same nest at its bounds, whose code this one would run."""
        nest = nest if like else nest_with_lane_steps(nest, target)
        self.nest, self.target = nest, target
        self.plans = [plan_product(stage, nest.constants, target, nest.seven_bits) for stage in nest.stages]
        self.blockings = [
            plan and blocking(s, plan, target) for s, plan in zip(nest.stages, self.plans, strict=True)
        ]
        if like:
            self.plans, self.blockings = like.plans, like.blockings
        self._cycles: dict[object, float] = {}
        self.has_row_epilogue = has_row_epilogue(nest)
        self.l2_room = target.cache.l2_bytes * _L2_SHARE
        kinds = nest.temporaries, nest.constants, nest.writers
        unnamed = (
            x.with_views(lambda view: view.on(tuple([view.base in y for y in kinds]))) for x in nest.stages
        )
        self._stage_costs = [
            (stage.views, _costs_by_tile((*rest, nest.loops, target)))
            for stage, *rest in zip(nest.stages, unnamed, self.plans, self.blockings, strict=True)
        ]

    def unit(self, loop: int) -> int:
        """What a tile's size is a multiple of."""
        units = [1]
        for stage, plan in zip(self.nest.stages, self.plans, strict=True):
            if plan and plan.columns == loop:
                units.append(plan.panel)
            elif plan and plan.rows_vary and plan.rows[-1] == loop:
                units.append(plan.most_rows)
            elif stage.output.strides[loop] == 1 and stage.output.base not in self.nest.temporaries:
                units.append(self.target.lanes)
        return math.lcm(*units)

    def candidates(self, loop: int) -> list[int]:
        extent, unit = self.nest.loops[loop], self.unit(loop)
        count = math.ceil(extent / unit)
        parts = [self.target.cores * 2**i for i in range(count.bit_length())]
        multiples = {math.ceil(count / part) for part in (2, 3, 4, 6, 7, 12, *parts)} | {1, 2}
        divisors = [size for size in range(2, min(count, 129)) if count % size == 0]
        multiples.update(divisors[:: len(divisors) // 8 + 1])
        return sorted({min(multiple * unit, extent) for multiple in multiples} | {extent}, reverse=True)

    def _arithmetic(self, stage: Stage, plan: ProductPlan | None, extents: tuple[int, ...]) -> float:
        if plan is None:
            steps = sum(10 if OPERATIONS[s.operation].slow else 1 for s in stage.body.steps if s.operands)
            run = max(
                (_run_length(view.strides, extents) for view in stage.views if 0 not in view.strides),
                default=1,
            )
            run = min(run, max(extents, default=1)) if stage.reduced else run
            vectors = math.ceil(run / self.target.lanes)
            return math.prod(extents) / run * (vectors * (steps + len(stage.views)) / 2 + 3) + 10
        *row_loops, rows = [1, *(extents[d] for d in plan.rows)]
        depth, columns = math.prod(extents[d] for d in plan.summed), extents[plan.columns]
        cycles = math.prod(row_loops) * plan.cycles(rows, columns, depth)
        if plan.matrix_cycles:
            cycles += depth * columns * stage.factor_type.itemsize / _WEIGHT_BYTES_PER_CYCLE
        if plan.lane.widened:
            cycles += depth * (columns + math.prod(row_loops) * rows) / plan.lanes
        return cycles * math.prod(extents[d] for d in plan.outer)

    def _packing(
        self, stage: Stage, plan: ProductPlan, extents: tuple[int, ...], counts: list[int]
    ) -> tuple[float, bool]:
        """A tile's cycles to pack the rhs, and whether it is better packed once for all the tiles that read it."""
        rhs = stage.inputs[plan.rhs]
        if rhs.base in self.nest.constants or (plan.matrix_cycles and rhs.strides[plan.columns] == 1):
            return 0, False
        size = math.prod(extents[d] for d in (*plan.outer, *plan.summed, plan.columns))
        own = size * (3 / plan.lanes if rhs.strides[plan.columns] == 1 else 1.5)
        spanned = math.prod(
            extent for extent, stride in zip(stage.extents, rhs.strides, strict=True) if stride
        )
        # The copy must cost less memory than the intermediate that fusion saves.
        is_small = spanned == rhs.footprint() < max(x.footprint() for x in stage.views)
        if not plan.in_groups or rhs.base in self.nest.writers or not is_small:
            return own, False
        readers = math.prod(count for count, stride in zip(counts, rhs.strides, strict=False) if stride == 0)
        shared = (own + 2 * size * rhs.dtype.itemsize / _FAR_BYTES_PER_CYCLE) / readers
        shared += _FORK_CYCLES * self.target.cores / math.prod(counts)
        return min(own, shared), shared < own

    def _stage_cost(self, number: int, sizes: tuple[int, ...], counts: list[int]) -> _StageCost:
        nest, stage, plan, block = (
            self.nest,
            self.nest.stages[number],
            self.plans[number],
            self.blockings[number],
        )
        extents = sizes + stage.extents[len(sizes) :]
        packing, is_shared = self._packing(stage, plan, extents, counts) if plan else (0, False)
        passing, kept, fetches = 0, 0.0, list[tuple[int, int, float]]()
        share, width = (block.share, block.columns) if block else (1.0, math.inf)
        for position, view in enumerate(stage.views):
            size = view.footprint(extents) * view.dtype.itemsize
            is_panelled = plan is not None and position == plan.rhs + 1
            if view.base not in nest.temporaries:
                cycles = size / _FAR_BYTES_PER_CYCLE
                if is_panelled and (is_shared or view.base in nest.constants):
                    cycles *= _PREFETCHED_SHARE
                else:
                    run = min(_run_length(view.strides, extents), width if is_panelled else size)
                    cycles += size / view.dtype.itemsize / run * _RUN_CYCLES
                if position == 0 and size > self.l2_room / 2:  # each later block of the sum revisits it
                    cycles *= 1 / share
                fetches.append((position, size, cycles))
            else:
                passing += size
            if plan and is_panelled:
                kept += min(size, self.l2_room / 4)
            elif plan and position:
                kept += 0 if plan.in_groups and view.base not in nest.temporaries else size * share
            elif view.base in nest.temporaries:
                kept += size / (1 if plan else 2)
        return self._arithmetic(stage, plan, extents) + packing, is_shared, passing, kept, fetches

    def tiling(self, sizes: tuple[int, ...], order: tuple[int, ...]) -> Tiling:
        nest = self.nest
        counts = [math.ceil(extent / size) for extent, size in zip(nest.loops, sizes, strict=True)]
        tiles = math.prod(counts)
        turns = math.ceil(tiles / self.target.cores)
        arithmetic, passing, held = _PRODUCT_TILE_CYCLES * any(self.plans), 0.0, 0.0
        outside: dict[object, _Fetch] = {}
        shared: list[int] = []
        for number, (views, costs) in enumerate(self._stage_costs):
            if sizes not in costs:
                costs[sizes] = self._stage_cost(number, sizes, counts)
            own, is_shared, passed, kept, fetches = costs[sizes]
            arithmetic, passing, held = arithmetic + own, passing + passed, max(held, kept)
            shared += [number] * is_shared
            for position, size, cycles in fetches:
                if (view := views[position]).base not in outside:
                    outside[view.base] = size, cycles, view

        overflow = max(0.0, 1 - self.l2_room / held) if held else 0.0
        cycles = arithmetic * (1 + overflow / 3) + passing * overflow / _FAR_BYTES_PER_CYCLE
        if held > self.target.cache.l1_bytes / 2:
            cycles += passing / _L2_BYTES_PER_CYCLE
        if self.has_row_epilogue and strip_rows(nest, sizes[0], self.target):  # the sums come back
            cycles += sizes[0] * row_bytes(nest) / _FAR_BYTES_PER_CYCLE
        inner = self._loops_within_l2(outside.values(), counts, order)
        for _, fetch, view in outside.values():
            cycles += fetch / min(
                math.prod([counts[loop] for loop in inner if not view.strides[loop]]), turns
            )
        covered = math.prod(count * size for count, size in zip(counts, sizes, strict=True))
        cycles *= turns if turns < 3 else turns * math.prod(nest.loops) / covered
        cycles *= _RAGGED_PENALTY ** sum(
            extent % size > 0 for extent, size in zip(nest.loops, sizes, strict=True)
        )
        forks = tiles > 1 and self.target.cores > 1
        return Tiling(sizes, order, cycles + _KERNEL_CYCLES + _FORK_CYCLES * forks, tuple(shared))

    def _loops_within_l2(
        self, fetches: Collection[_Fetch], counts: list[int], order: tuple[int, ...]
    ) -> list[int]:
        """The inner loops whose next trip finds what the last one fetched still in L2."""
        loops, between = list[int](), [size for size, _, _ in fetches]
        for loop in reversed(order):
            if sum(between) > self.l2_room / 2:
                break
            loops.append(loop)
            pairs = zip(between, fetches, strict=True)
            between = [size * counts[loop] if view.strides[loop] else size for size, (_, _, view) in pairs]
        return loops

    def cycles_within(self, sizes: tuple[int, ...], order: tuple[int, ...]) -> float:
        """For tiles that may be larger than its loops."""
        if (key := (tuple(map(min, sizes, self.nest.loops)), order)) not in self._cycles:
            self._cycles[key] = self.tiling(*key).cycles
        return self._cycles[key]

    def _tiling_for(
        self, samples: Sequence["_Model"], sizes: tuple[int, ...], order: tuple[int, ...]
    ) -> Tiling:
        """With the geometric mean of the cycles at its bounds and at these smaller sizes."""
        own = self.tiling(sizes, order)
        others = (x.cycles_within(sizes, order) for x in samples)
        return own._replace(cycles=statistics.geometric_mean([own.cycles, *others])) if samples else own

    def best(self, samples: Sequence["_Model"]) -> Tiling:
        """Improve one loop's tile size at a time, for the loops in their order and with the last one first."""
        loops = tuple(range(len(self.nest.loops)))
        orders = {loops, loops[-1:] + loops[:-1]} if any(self.plans) else {loops}
        candidates = [self.candidates(loop) for loop in loops]
        tried: dict[tuple[tuple[int, ...], tuple[int, ...]], Tiling] = {}

        def tiling(sizes: tuple[int, ...], order: tuple[int, ...]) -> Tiling:
            if (sizes, order) not in tried:
                tried[sizes, order] = self._tiling_for(samples, sizes, order)
            return tried[sizes, order]

        for order in sorted(orders):
            current = tiling(self.nest.loops, order)
            for loop in order * 2:
                before, after = current.sizes[:loop], current.sizes[loop + 1 :]
                options = (tiling((*before, size, *after), order) for size in candidates[loop])
                current = min(options, key=lambda option: option.cycles)
        return min(tried.values(), key=lambda option: option.cycles)._replace(
            units=tuple(map(self.unit, loops))
        )


def _shrunk(nest: Nest, power: float) -> Nest:
    """With each length that varies at this power of its bound. What it reduces stays a reduction."""
    reduced = {stage.lengths[d] for stage in nest.stages for d in stage.reduced}
    return nest.resized(lambda size: max(sampled(size.bound, power), size.least, 1 + (size in reduced)))


@per_compilation
def best_tiling(nest: Nest, target: Target) -> Tiling:
    """The cheapest tiling. Pass `nest.anonymous()`, so that equal nests share the cached result."""
    if tiles := unrolled_tiles(nest, target):
        return Tiling(tiles.sizes, tiles.order, 0, units=tiles.units)

    def search() -> Tiling:
        model = _Model(nest, target)
        return model.best(
            [_Model(_shrunk(model.nest, power), target, model) for power in SAMPLED_POWERS if nest.sizes]
        )

    return remembered(("tiling", nest, target), search)


def _narrows_a_product(group: Nest, fused: Nest, target: Target) -> bool:
    """Whether the newcomer's layout cuts a product's columns into runs that leave lanes empty."""

    def columns(stage: Stage) -> int:
        adjacent = (stage.extents[d] for d, stride in enumerate(stage.output.strides) if stride == 1)
        return max(adjacent, default=1)

    return any(
        before.contraction and columns(after) < min(columns(before), 2 * target.lanes)
        for before, after in zip(group.stages, fused.stages, strict=False)
    )


def _only_quantizes(nest: Nest) -> bool:
    """Such a kernel is too short to pay for its barrier, however little passes from it to a product."""
    return all(not x.reduced and x.output.dtype.itemsize == 1 and x.inputs for x in nest.stages)


def worth_fusing(group: Nest, stage: Nest, fused: Nest, target: Target) -> bool:
    if any(member.unrolled for nest in (group, stage) for member in nest.stages):
        return is_epilogue(group, stage, fused)
    newcomer = fused.stages[-1]
    keeps_loops = math.prod(fused.loops) == math.prod(group.loops) >= math.prod(stage.loops)
    if newcomer.contraction is None and keeps_loops and not _narrows_a_product(group, fused, target):
        return True
    # The stages that follow a row reduction gain too, which this one step cannot see.
    allowance = 1.15
    if newcomer.contraction is not None and _only_quantizes(group):
        allowance = 1.05
    elif newcomer.contraction is not None:
        passed = (view for view in newcomer.inputs if view.base in fused.temporaries)
        size = sum(view.footprint() * view.dtype.itemsize for view in passed)
        if (
            size < target.cache.l2_bytes / 4
            or sum(member.contraction is not None for member in fused.stages) > 2
        ):
            return False
        # Beyond the last cache, the memory that is saved counts too.
        allowance = 1.05 if size > target.cache.l3_bytes else 0.95
    apart = best_tiling(group, target).cycles + best_tiling(stage, target).cycles
    return best_tiling(fused, target).cycles < apart * allowance
