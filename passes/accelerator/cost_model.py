"""The cycles that a plan will take, by the timing model's rules, and how finely its phases take turns.

A core issues in order into short queues, so two units are busy together only if their opcodes alternate. Each
step is therefore cut into slices. A slice issues a part of the matrix work, and then as much vector work as
the matrix unit's queue can cover.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from twc.passes.accelerator.grid import ceil_divide
from twc.passes.accelerator.plan import Phase, Plan
from twc.passes.accelerator.vector_blocks import vector_cycles

# Scalar cycles for the addresses and conditions of a step, of each of its buffers and of a phase's slice.
_STEP_CYCLES = 20
_STREAM_CYCLES = 8
_SLICE_CYCLES = 24

_QUEUE_SHARE = 0.75
"""How much of the matrix queue's time a slice counts on."""
_VECTOR_GROUP = 4
"""A part is never narrower than this many registers."""


class Cut(NamedTuple):
    """A phase's work in parts: of the nest's loops, or of `Product.cut` on the matrix unit."""

    sizes: tuple[int, ...]
    part: tuple[int, ...]

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(ceil_divide, self.sizes, self.part))

    @property
    def count(self) -> int:
        return math.prod(self.counts)


class Schedule(NamedTuple):
    plan: Plan
    cuts: tuple[Cut, ...]
    """One for each phase."""
    slices: int
    """In each step."""
    cycles: float


def _matrix_cut(plan: Plan, phase: Phase, fewest: int) -> Cut:
    """At least `fewest` parts if it has as many blocks of weights, and each within one item of the batch."""
    assert phase.product is not None and plan.target.matrix is not None
    sizes, part = tuple(span.size for span in phase.product.cut), list[int]()
    for d, (size, block) in enumerate(zip(sizes, phase.product.block(plan.target.matrix), strict=True)):
        blocks = ceil_divide(size, block)
        taken = 1 if d < len(phase.product.batch) else max(1, blocks // fewest)
        count = ceil_divide(blocks, taken)
        part.append(min(size, ceil_divide(blocks, count) * block))
        fewest = ceil_divide(fewest, count)
    return Cut(sizes, tuple(part))


def _vector_cut(plan: Plan, phase: Phase, most: int) -> Cut:
    """At most `most` parts. A last one that is short starts early instead, and repeats some work."""
    sizes = plan.choice.tile[: plan.grid.loops]
    strides, part = phase.tasks[-1].stage.output.strides, list(sizes)
    for d in sorted(range(len(sizes)), key=lambda d: -abs(strides[d])) if most > 1 else ():
        size, narrowest = sizes[d], ceil_divide(_VECTOR_GROUP * plan.target.lanes, abs(strides[d]) or 1)
        least = min(size, max(ceil_divide(size, most), narrowest))
        if least > 1:
            # Even parts let the vector unit alternate between two rows.
            lengths = range(least, min(size, least + 3) + 1)
            part[d] = min(lengths, key=lambda n: ceil_divide(size, n) * (n + n % 2))
            break
        part[d], most = 1, most // size
    return Cut(sizes, tuple(part))


def _vector_time(plan: Plan, phase: Phase, cut: Cut) -> float:
    """For one tile."""
    part = sum(
        vector_cycles(stage, (*cut.part, *stage.extents[len(cut.part) :]), plan.target)
        for _, stage in phase.tasks
    )
    return cut.count * (part + _SLICE_CYCLES) * (plan.grid.steps_per_tile if plan.takes_steps(phase) else 1)


def _matrix_time(plan: Plan, phase: Phase) -> tuple[float, float]:
    """The time for one tile, and how much of it a full queue holds."""
    product, unit = phase.product, plan.target.matrix
    assert product is not None and unit is not None
    cycles, opcodes = product.block_cost(unit, phase.tasks[0].stage.inputs[0].dtype)
    blocks = math.prod(map(ceil_divide, (span.size for span in product.cut), product.block(unit)))
    steps = plan.grid.steps_per_tile if plan.takes_steps(phase) else 1
    return cycles * blocks * steps, cycles * plan.target.queue_depth / opcodes


def _with_transfers(plan: Plan, step: float) -> float:
    """The time of all steps if each computes for `step` cycles, while DMA serves the steps around it."""
    grid, dma, depth = plan.grid, plan.target.dma, plan.target.queue_depth
    assert dma is not None
    # An input that stays on chip makes the first steps heavy, which the light ones cannot make up for.
    moving = sorted((stream.transfers, *stream.transfer) for stream in plan.streams if stream.transfers)
    cycles, opcodes = sum(transfer[1] for transfer in moving), sum(transfer[2] for transfer in moving)
    total, done = min(step, cycles) + 2 * dma.latency, 0
    for times, own_cycles, own_opcodes in moving:
        # Transfers beyond the queue's depth hold up the issue of everything else.
        busy = step + cycles * max(0, 1 - depth / opcodes)
        total += (times - done) * max(busy, cycles, (busy + cycles + dma.latency) / 2)
        done, cycles, opcodes = times, cycles - own_cycles, opcodes - own_opcodes
    return total + (grid.steps - done) * step


def _waits(plan: Plan) -> float:
    """The cycles in a tile for which the units wait on DMA by design."""
    assert plan.target.dma is not None
    latency, total = plan.target.dma.latency, 0.0
    for stream in plan.streams:
        if stream.kind == "store" and stream.slots < min(2, plan.grid.tiles):
            total += stream.transfer.cycles + latency
        elif stream.kind == "gather":
            total += latency * stream.transfers / plan.grid.tiles
    return total


def _interleaved(plan: Plan, wanted: int) -> tuple[list[Cut], int]:
    """Cuts for about `wanted` turns a tile, and the slices that a step then has."""
    steps, cuts = plan.grid.steps_per_tile, dict[Phase, Cut]()
    slices = 1
    for phase in (phase for phase in plan.phases if phase.product):
        spread = 1 if plan.takes_steps(phase) else steps
        cuts[phase] = _matrix_cut(plan, phase, ceil_divide(wanted * spread, steps))
        slices = max(slices, ceil_divide(cuts[phase].count, spread))
    most = min(slices * steps, 2 * wanted)
    return [cuts.get(phase) or _vector_cut(plan, phase, most) for phase in plan.phases], slices


def _all_vector_time(plan: Plan, cuts: Sequence[Cut]) -> float:
    return sum(_vector_time(plan, p, cut) for p, cut in zip(plan.phases, cuts, strict=True) if not p.product)


def schedule_of(plan: Plan) -> Schedule:
    steps, phases = plan.grid.steps_per_tile, plan.phases
    cuts = [(_matrix_cut if phase.product else _vector_cut)(plan, phase, 1) for phase in phases]
    times = [_matrix_time(plan, phase) for phase in phases if phase.product]
    matrix, queued = sum(time for time, _ in times), min((queued for _, queued in times), default=0)
    vector, hidden, slices = _all_vector_time(plan, cuts), 0.0, 1
    if plan.choice.overlapped:
        cuts, slices = _interleaved(plan, max(1, math.ceil(min(matrix, vector) / (_QUEUE_SHARE * queued))))
        vector = _all_vector_time(plan, cuts)
        turns = max((cut.count for p, cut in zip(phases, cuts, strict=True) if not p.product), default=0)
        hidden = min(vector, turns * queued, matrix * turns / (slices * steps))

    overhead = _STEP_CYCLES + _STREAM_CYCLES * len(plan.streams)
    if matrix > vector:
        overhead = max(overhead - queued, overhead / 4)
    step = (matrix + vector - hidden + _waits(plan)) / steps + overhead
    # The pipeline's first and last tiles have nothing to overlap with.
    ramps = min(phases[-1].lag, plan.grid.tiles) * hidden + phases[-1].lag * steps * _STEP_CYCLES
    return Schedule(plan, tuple(cuts), slices, _with_transfers(plan, step) + ramps)
