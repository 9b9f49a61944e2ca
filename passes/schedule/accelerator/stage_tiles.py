"""Needs kernels that are nests. On a machine with a scratchpad, leaves them as pipelines over tiles on chip.

search.py picks each nest's tiles by cost_model.py, and pipeline.py builds the loop.
"""

import itertools
from collections import Counter
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.errors import TargetError, TooSmallError
from twc.dialects.core.interface import KernelInfo
from twc.dialects.core.locations import located
from twc.dialects.core.rewriting import OneWalkPass
from twc.dialects.opcode.timing import matrix_type
from twc.dialects.target.attribute import get_target
from twc.dialects.tile import lang as tl
from twc.dialects.tile.buffer_type import layout_of
from twc.passes.kernel.kernels import ScheduleNest
from twc.passes.kernel.stages import Nest, Stage, lone_nest
from twc.passes.schedule.accelerator.cost_model import Schedule
from twc.passes.schedule.accelerator.pipeline import Pipeline
from twc.passes.schedule.accelerator.scatter import build_scatter, without_order
from twc.passes.schedule.accelerator.search import chosen_schedule, missing_bytes


def _in_words(schedule: Schedule) -> str:
    plan, grid = schedule.plan, schedule.plan.grid
    tile_sizes, extents = ("x".join(map(str, sizes)) or "1" for sizes in (grid.tile, grid.extents))
    words = [f"tiles {tile_sizes} of {extents}"]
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
    return ", ".join(words)


class StageNest(ScheduleNest):
    def schedule(self, nest: Nest) -> KernelInfo:
        self.words, self.matrix_macs = list[str](), Counter[str]()  # what this nest's profile will say
        self._build(nest)
        return KernelInfo(matrix_macs=tuple(sorted(self.matrix_macs.items())), schedule="; ".join(self.words))

    def _build(self, nest: Nest) -> None:
        is_plain = len(nest.stages) > 1 and not any(stage.ordered for stage in nest.stages)
        if (is_plain or nest.tiles) and self._pipeline(nest.simplified()):
            return
        if nest.tiles:
            raise self._refusal(nest.simplified(), f"the pinned tiles {list(nest.tiles)}")
        # The stages run one after another, and pass their results through main memory.
        temporaries = (buffer for buffer in nest.writers if buffer in nest.temporaries)
        buffers = {
            x: tl.alloc(layout_of(x).static_shape, layout_of(x).dtype, "main").base for x in temporaries
        }
        for stage in nest.renamed(buffers).stages:
            with tl.at(stage.location):
                self._alone(stage, nest.constants)

    def _alone(self, stage: Stage, constants: frozenset[Any]) -> None:
        if (plain := without_order(stage) if stage.ordered else stage) is None:
            self.words.append(build_scatter(stage.simplified(), self.target))
            return
        nest = replace(lone_nest(plain), constants=constants).simplified()
        if not (plain.inputs or plain.reduced or plain.body.can_trap):
            self._fill(nest.stages[0])
        elif not self._pipeline(nest):
            raise self._refusal(nest, "even the smallest tiles")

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
        for _ in tl.loop(1, parallel=True):
            tl.fill(output, stage.body.evaluate(()).item())
        self.words.append("fill")

    def _pipeline(self, nest: Nest) -> bool:
        if (schedule := chosen_schedule(nest.anonymous(), self.target, self.called)) is None:
            return False
        Pipeline(schedule, nest.buffers, [stage.location for stage in nest.stages]).build()
        for stage, roles in zip(nest.stages, schedule.plan.workload.roles, strict=True):
            if roles:
                self.matrix_macs[matrix_type(stage.factor_type)] += stage.points
        self.words.append(_in_words(schedule))
        return True


class StageTiles(OneWalkPass):
    """Cut kernels into tiles that DMA stages on chip, and overlap transfers, matrix and vector work."""

    name = "stage-tiles"

    def patterns(self, module: ModuleOp) -> list[RewritePattern]:
        return [StageNest(module)] if get_target(module).timed else []
