"""Needs kernels that are nests. On a machine with a scratchpad, leaves them as pipelines over tiles on chip.

search.py picks each nest's tiles by cost_model.py, and pipeline.py builds the loop.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from twc.dialects.core.body import Body
from twc.dialects.core.errors import TargetError, TooSmallError
from twc.dialects.core.interface import COMMON_SPACES, KernelInfo
from twc.dialects.core.locations import located
from twc.dialects.opcode.timing import matrix_type
from twc.dialects.target.description import Target
from twc.dialects.tile import lang as tl
from twc.dialects.tile.buffer_type import layout_of
from twc.passes.kernel.kernels import ScheduleNest
from twc.passes.kernel.stages import Nest, Stage, lone_nest
from twc.passes.schedule.accelerator.cost_model import Schedule
from twc.passes.schedule.accelerator.pipeline import Pipeline
from twc.passes.schedule.accelerator.scatter import build_scatter, without_order
from twc.passes.schedule.accelerator.search import chosen_schedule, missing_bytes
from twc.passes.schedule.accelerator.transfers import Buffers, Transfers


def _in_words(schedule: Schedule) -> str:
    plan, grid = schedule.plan, schedule.plan.grid
    tile_sizes, extents = ("x".join(map(str, sizes)) or "1" for sizes in (grid.tile, grid.extents))
    words = [f"tiles {tile_sizes} of {'up to ' * bool(plan.workload.nest.sizes)}{extents}"]
    if grid.loops > 1:
        words.append(f"order {' '.join(map(str, grid.order))}")
    vector = "vector" if plan.target.vector else "scalar"
    units = [
        unit for unit, _ in itertools.groupby("matrix" if task.product else vector for task in plan.tasks)
    ]
    words.append((" | " if plan.choice.overlapped else " then ").join(units))
    if schedule.slices > 1:
        words.append(f"{schedule.slices} slices")
    if grid.cores > 1:
        words.append(f"{grid.cores} cores")
    if plan.preloaded:
        words.append("constants ahead")
    return ", ".join(words)


def as_one_pipeline(nest: Nest) -> Nest | None:
    """The nest as the search takes it. None if its points must run in order."""
    stage, *others = nest.stages
    if nest.tiles or (others and not any(each.ordered for each in nest.stages)):
        return nest.simplified()
    if others or (plain := without_order(stage) if stage.ordered else stage) is None:
        return None
    return replace(lone_nest(plain), constants=nest.constants, shared=nest.shared).simplified()


def is_fill(nest: Nest) -> bool:
    stage, *others = nest.stages
    return not (others or nest.tiles or stage.inputs or stage.reduced or stage.body.can_trap)


class KernelBuilder:
    """Builds the body of one kernel, and collects what its profile will say."""

    def __init__(self, target: Target, called: Sequence[str] = (), state: Collection[SSAValue] = ()) -> None:
        self.state = state
        self.called = called
        """Its function's name, once for each call."""
        self.target, self.words, self.matrix_macs = target, list[str](), Counter[str]()

    @property
    def info(self) -> KernelInfo:
        return KernelInfo(matrix_macs=tuple(sorted(self.matrix_macs.items())), schedule="; ".join(self.words))

    def build(self, nest: Nest) -> None:
        plain, (first, *others) = as_one_pipeline(nest), nest.stages
        if plain and is_fill(plain):
            self._fill(plain.stages[0])
        elif plain and (schedule := chosen_schedule(plain.anonymous(), self.target, self.called)):
            self.pipeline(schedule, plain, dict(enumerate(plain.buffers)))
        elif plain and nest.tiles:
            raise self._refusal(plain, f"the pinned tiles {list(nest.tiles)}")
        elif others:
            self._stage_by_stage(nest)
        elif plain:
            raise self._refusal(plain, "even the smallest tiles")
        else:
            self.words.append(build_scatter(first.simplified(), self.target, first.output.base in self.state))

    def _stage_by_stage(self, nest: Nest) -> None:
        """The stages run one after another, and pass their results through main memory."""
        temporaries = (buffer for buffer in nest.writers if buffer in nest.temporaries)
        buffers = {
            x: tl.alloc(layout_of(x).static_shape, layout_of(x).dtype, "main").base for x in temporaries
        }
        for stage in nest.renamed(buffers).stages:
            with tl.at(stage.location):
                self.build(Nest((), (stage,), constants=nest.constants, shared=nest.shared))

    def _refusal(self, nest: Nest, tiles: str) -> TargetError:
        missing = missing_bytes(nest.anonymous(), self.target)
        tiles = located(nest.stages[0].location, tiles)
        if missing <= 0 or self.target.scratchpad is None:
            return TargetError(f"{tiles} leave a result on chip where the next stage cannot read it")
        problem = f"{tiles} do not fit scratchpad.bytes of {self.target.name}, by {missing} bytes or more"
        return TooSmallError(problem, "scratchpad.bytes", self.target.scratchpad.bytes + 2 * missing)

    def _fill(self, stage: Stage) -> None:
        """On one core, which keeps the memory as busy as several would."""
        output = tl.View.of(stage.output) if stage.extents else tl.View.of(stage.output).strided([1], [1])
        value = stage.body.evaluate(()).item()
        for _ in tl.loop(1, parallel=True):
            if output.space in COMMON_SPACES:
                tl.fill(output, value)
            else:  # the vector unit is faster than DMA, and leaves that free for the next weights
                tl.map(Body((output.dtype,)), output, output.dtype.type(value))
        self.words.append("fill")

    def pipeline(
        self,
        schedule: Schedule,
        nest: Nest,
        buffers: Buffers,
        further: Sequence[SSAValue] = (),
        *,
        is_aliased: bool = False,
    ) -> None:
        """`nest` supplies the locations, since equal nests share a schedule."""
        plan, last = schedule.plan, len(nest.stages) - 1
        origins = [nest.stages[min(plan.workload.origin(task.number), last)] for task in plan.tasks]
        locations = [stage.location for stage in origins]
        Pipeline(schedule, Transfers(plan, buffers, further), locations, is_aliased=is_aliased).build()
        for stage, task in zip(origins, plan.tasks, strict=True):
            if task.product:
                self.matrix_macs[matrix_type(task.stage.factor_type)] += stage.points
        self.words.append(_in_words(schedule))


class StageNest(ScheduleNest):
    def schedule(self, nest: Nest) -> KernelInfo:
        builder = KernelBuilder(self.target, self.called, self.state)
        builder.build(nest)
        return builder.info
