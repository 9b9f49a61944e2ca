"""The cycles that a plan will take, by the timing model's rules, and how finely its units take turns.

A core issues in order into short queues, so two units are busy together only if their opcodes alternate. Each
step is therefore cut into slices. A slice issues a part of the matrix work, and then as much vector work as
the matrix unit's queue can cover.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from twc.dialects.core.access import ceil_divide
from twc.dialects.core.memo import per_sweep
from twc.dialects.opcode.timing import drain_cycles
from twc.dialects.target.tables import MatrixUnit
from twc.passes.kernel.stages import Stage
from twc.passes.kernel.vector_cost import vector_cycles
from twc.passes.schedule.accelerator.plan import Plan, Task
from twc.passes.schedule.accelerator.products import Product
from twc.passes.schedule.accelerator.streams import Stream

# Scalar cycles for addresses and conditions: of a step, of each of its buffers and loops, and of a part of a task.
_STEP_CYCLES = 10
_STREAM_CYCLES = 3
_LOOP_CYCLES = 4
_PART_CYCLES = 6
_FORK_CYCLES = 8
_EXPOSED_SHARE = 0.25
"""How much of a step's scalar work no queue hides."""
_QUEUED_VECTOR_CYCLES = 2
"""About how long an opcode in the vector unit's queue takes."""
_ACCUMULATE_CYCLES = 3
"""To load a register of totals and add to it, with the wait between."""
_RESUME_CYCLES = 1.5
"""The same for scaled sums. They have a total in each lane, and go on from what they load."""

_QUEUE_SHARE = 0.75
"""How much of the matrix queue's time a slice counts on."""
_NARROWEST_PART = 4
"""The fewest registers that a part of a vector task fills."""
_SHORT_PART = 4


class Cut(NamedTuple):
    """Cuts a task into parts. `sizes` are its stage's dimensions, or `Product.cut` on the matrix unit."""

    sizes: tuple[int, ...]
    part: tuple[int, ...]
    first: int = 0
    """The slice in which its first part runs, counted over all the steps of a tile."""

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(ceil_divide, self.sizes, self.part))

    @property
    def parts(self) -> int:
        return math.prod(self.counts)


class Schedule(NamedTuple):
    plan: Plan
    cuts: tuple[Cut, ...]
    """How each task is cut into parts."""
    slices: int
    """How many slices each step has."""
    cycles: float
    work: float
    """The cycles that its cores compute for, added up."""


@per_sweep
def _matrix_cut(product: Product, unit: MatrixUnit, fewest: int) -> Cut:
    """At least `fewest` parts if it has as many blocks of weights, and each within one item of the batch."""
    sizes, part = tuple(span.size for span in product.cut), list[int]()
    for d, (size, block) in enumerate(zip(sizes, product.block(unit), strict=True)):
        blocks = ceil_divide(size, block)
        count = blocks if d < len(product.batch) else ceil_divide(blocks, max(1, blocks // fewest))
        part.append(min(size, ceil_divide(blocks, count) * block))
        fewest = ceil_divide(fewest, count)
    return Cut(sizes, tuple(part))


def _vector_cut(stage: Stage, lanes: int, first: int, most: int) -> Cut:
    """At most `most` parts. A last one that is short starts early instead, and repeats some work."""
    part = list(stage.extents)
    kept = (d for d, stride in enumerate(stage.output.strides) if stride)
    reaches = {d: max(abs(view.strides[d]) for view in stage.views) for d in kept}
    for d in sorted(reaches, key=lambda d: -reaches[d]):
        size = stage.extents[d]
        least = min(size, max(ceil_divide(size, most), ceil_divide(_NARROWEST_PART * lanes, reaches[d])))
        if least > 1:
            # Whole registers, or an even number of rows, so that the vector unit can alternate between two.
            grain = lanes if reaches[d] == 1 else 2
            lengths = range(least, min(size, least + max(3, grain)) + 1)
            part[d] = min(lengths, key=lambda n: (ceil_divide(size, n) * ceil_divide(n, grain), n % grain))
            break
        part[d], most = 1, most // size
    return Cut(stage.extents, tuple(part), first)


def ragged_dimensions(plan: Plan, task: Task, part: Sequence[int]) -> list[int]:
    """Where a computation is cut short in the last tile: along its sum, and everywhere if it could trap.

    So it is along a length that varies, unless a `part` is so short there that skipping whole ones will do.
    """
    whole = plan.workload.nest.stages[task.number]
    grid, places = plan.grid, plan.workload.places[task.number]
    ragged = [d for d, place in places.items() if grid.extents[place] % grid.tile[place]]
    if not (ragged or whole.varying):
        return ragged
    ragged = sorted(
        {*ragged, *whole.varying} - {d for d in whole.varying if part[d] == 1 and d not in whole.reduced}
    )
    if ragged and (task.stage.body.can_trap or any(view.lookups for view in task.stage.inputs)):
        return ragged

    def is_long(d: int) -> bool:
        return part[d] > (plan.target.lanes if task.stage.output.strides[d] == 1 else _SHORT_PART)

    return [d for d in ragged if d in whole.reduced or (d in whole.varying and is_long(d))]


def _vector_time(plan: Plan, task: Task, sizes: Sequence[int]) -> float:
    cycles = (
        vector_cycles(task.stage, sizes, plan.target, ragged_dimensions(plan, task, sizes)) + _PART_CYCLES
    )
    if task.accumulates:  # each step adds to the totals of those before
        totals = math.prod(
            size for size, stride in zip(sizes, task.stage.output.strides, strict=True) if stride
        )
        each = _RESUME_CYCLES if task.number in plan.workload.apart else _ACCUMULATE_CYCLES
        cycles += each * ceil_divide(totals, plan.target.lanes)
    return cycles


def _matrix_time(plan: Plan, task: Task) -> tuple[float, float]:
    """The time for one tile, and how much of it a full queue holds."""
    product, unit = task.product, plan.target.matrix
    assert product is not None and unit is not None
    cycles, opcodes = product.block_cost(plan.target, task.stage.factor_type)
    blocks = math.prod(map(ceil_divide, (span.size for span in product.cut), product.block(unit)))
    if task.steps > 1 and (depth := product.sums[-1]).ragged is not None:  # its last step is cut short
        rows, whole = product.block(unit)[-1], plan.workload.nest.stages[task.number].extents[depth.ragged]
        steps, rest = divmod(whole, depth.size)
        blocks *= (steps + ceil_divide(rest, rows) / ceil_divide(depth.size, rows)) / (steps + 1)
    return cycles * blocks * task.steps, cycles * plan.target.queue_depth / opcodes


def _mean_transfer(plan: Plan, stream: Stream) -> float:
    """Ragged tiles move less, unless they were packed."""
    if stream.kind == "pack":
        return stream.transfer.cycles
    moves = stream.moves if stream.is_loaded else range(plan.grid.loops)
    return stream.transfer.cycles * math.prod(plan.grid.fullness[d] for d in moves)


def _with_transfers(plan: Plan, step: float, burst: float) -> float:
    """The time of all steps if each computes for `step` cycles, while DMA serves the steps around it.

    The last step of each tile computes for `burst` cycles more.
    """
    grid, depth = plan.grid, plan.target.queue_depth
    streams = [stream for stream in plan.streams if stream.uses_dma]
    latency = max((stream.transfer.latency for stream in streams), default=0)
    moving = sorted((x.transfers, _mean_transfer(plan, x), x.transfer.opcodes) for x in streams)
    stores = sum(x.transfer.cycles for x in streams if x.kind == "store")
    inputs = sorted((x for x in streams if x.kind != "store" and not any(x.lag)), key=lambda x: -x.transfers)
    *early, last = [x.transfer.cycles for x in inputs] or [0]
    # Cores take turns at a memory, so the first computes and stores while the others get their last input.
    total = sum(early) + max(last + stores / grid.cores, last / grid.cores + stores)
    total += step + burst + len({stream.is_result for stream in streams}) * latency
    cycles, opcodes, done = sum(own for _, own, _ in moving), sum(own for _, _, own in moving), 1
    # An input that stays on chip is loaded in the first steps. Spare DMA time in later steps cannot make up for that.
    for times, own_cycles, own_opcodes in (*moving, (grid.steps, 0, 0)):
        # Transfers beyond the queue's depth hold up the issue of everything else.
        busy = step + cycles / min(2, grid.cores) * max(0, 1 - depth / opcodes) if opcodes else step
        # From the third step on, a load waits until its slot is free.
        reusing = (busy + cycles / grid.cores + latency) / 2 if times > 2 and opcodes else 0
        period = max(busy, cycles, reusing)
        longer = max(0, busy + burst - period) * (grid.tiles - 1) / max(1, grid.steps - 1)
        total += (times - done) * (period + longer)
        done, cycles, opcodes = times, cycles - own_cycles, opcodes - own_opcodes
    return max(total, sum(times * own for times, own, _ in moving) + latency)


def _waits(plan: Plan) -> float:
    """The cycles in a tile for which the units must wait for a copy, because nothing can overlap it."""
    total = 0.0
    for stream in plan.streams:
        if not stream.uses_dma:
            total += stream.transfer.cycles * stream.transfers / plan.grid.tiles
        elif stream.kind == "store" and stream.slots < min(2, plan.grid.tiles):
            total += stream.transfer.cycles + stream.transfer.latency
        elif stream.kind == "gather":
            total += stream.transfer.latency * stream.transfers / plan.grid.tiles
    return total


def _cut_products(plan: Plan, wanted: int) -> tuple[dict[int, Cut], int]:
    """Cuts for about `wanted` slices a tile, and the slices that a step then has."""
    steps, cuts, slices = plan.grid.steps_per_tile, dict[int, Cut](), 1
    for task in plan.tasks:
        if task.product and plan.target.matrix:
            cut = cuts[task.number] = _matrix_cut(
                task.product, plan.target.matrix, ceil_divide(wanted, task.steps)
            )
            slices = max(slices, ceil_divide(cut.parts * task.steps, steps))
    return cuts, slices


def _cut_computations(plan: Plan, times: dict[int, float], slices: int) -> dict[int, Cut]:
    """The tasks follow each other, each with a share of the slices by its time."""
    cuts, scale, done = dict[int, Cut](), slices / sum(times.values(), 1e-9), 0.0
    for index, time in times.items():
        first, end = min(round(done * scale), slices - 1), round((done + time) * scale)
        cuts[index] = _vector_cut(plan.tasks[index].stage, plan.target.lanes, first, max(1, end - first))
        done += time
    return cuts


def schedule_of(plan: Plan) -> Schedule:
    steps, target, tasks = plan.grid.steps_per_tile, plan.target, plan.tasks
    products = [_matrix_time(plan, task) for task in tasks if task.product]
    matrix, queued = sum(time for time, _ in products), min((queued for _, queued in products), default=0)
    times = {
        task.number: task.steps * _vector_time(plan, task, task.stage.extents)
        for task in tasks
        if not task.product
    }
    vector, hidden, stepwise = sum(times.values()), 0.0, 0.0
    if plan.choice.overlapped:
        # Scaling many rows takes so long that each slice finds the matrix unit's queue empty. It hides
        # all of that unit's time, so an epilogue need not be cut.
        is_scaling = bool(plan.workload.apart) and vector > 2 * matrix
        wanted = max(1, math.ceil(min(matrix, vector) / ((1 if is_scaling else _QUEUE_SHARE) * queued)))
        cuts, slices = _cut_products(plan, wanted)
        vector, cover = 0.0, min(queued, matrix / (slices * steps))
        for runs in {tasks[index].steps for index in times}:  # once in a tile, or in each of its steps
            own = {index: time for index, time in times.items() if tasks[index].steps == runs}
            most = 1 if is_scaling and runs < steps else ceil_divide(min(slices * steps, 2 * wanted), runs)
            cuts |= _cut_computations(plan, own, most)
        for index in times:
            part, count = _vector_time(plan, tasks[index], cuts[index].part), cuts[index].parts
            vector += tasks[index].steps * count * part
            hidden += tasks[index].steps * count * min(part, cover)
            stepwise += count * min(part, cover) * (index in plan.workload.apart)
        hidden = min(hidden, matrix)
        vector += _PART_CYCLES * len(products) * slices * steps
    else:
        cuts, slices = _cut_products(plan, 1)[0], 1
        cuts |= {index: Cut(tasks[index].stage.extents, tasks[index].stage.extents) for index in times}

    overhead = (
        _STEP_CYCLES
        + _STREAM_CYCLES * len(plan.streams)
        + _LOOP_CYCLES * sum(n > 1 for n in plan.grid.counts)
    )
    # The busier unit goes on with what is in its queue meanwhile.
    covered = queued if matrix > vector else _QUEUED_VECTOR_CYCLES * target.queue_depth * bool(target.vector)
    overhead = max(overhead - covered, overhead * _EXPOSED_SHARE)
    drain = drain_cycles(target) * len(products) if target.matrix else 0
    if not plan.choice.overlapped:
        matrix, drain = matrix + drain, 0
    # Without overlap, the tasks around a split sum run all at once. So does a wait.
    lone = (
        0 if plan.choice.overlapped else sum(time for index, time in times.items() if tasks[index].steps == 1)
    )
    burst = (lone + _waits(plan)) * (steps > 1)
    step = (matrix + vector - hidden + _waits(plan) - burst) / steps + overhead
    # The pipeline's first and last tiles have nothing to overlap with. What decodes and scales waits only a step.
    lag, stepwise = plan.lag, min(stepwise, hidden / steps)
    ramps = min(lag.tiles, plan.grid.tiles) * (hidden - stepwise * steps) + stepwise
    ramps += lag.in_steps(steps) * (_STEP_CYCLES + slices * len(tasks))
    cycles = _with_transfers(plan, step, burst) + ramps + drain + _FORK_CYCLES * (plan.grid.cores > 1)
    cycles += plan.toll
    work = (step * steps + burst) * plan.grid.tiles * plan.grid.cores
    return Schedule(plan, tuple(cuts[task.number] for task in tasks), slices, cycles, work)
