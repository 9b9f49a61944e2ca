"""The passes for machines with a scratchpad. Each imports its work late, so that a CPU's compile loads none."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.rewriting import OneWalkPass
from twc.dialects.target.attribute import get_target


class RunInStripes(ModulePass):
    """Run chains of kernels a stripe of rows at a time, so that what passes between them fits on chip."""

    name = "run-in-stripes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if get_target(op).timed:
            from twc.passes.schedule.residency.run_in_stripes import run_in_stripes

            run_in_stripes(op)


class KeepOnChip(ModulePass):
    """Keep results on chip from one kernel to the next, and load constants while earlier kernels run."""

    name = "keep-on-chip"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if get_target(op).timed:
            from twc.passes.schedule.residency.keep_on_chip import keep_on_chip

            keep_on_chip(op)


class StageTiles(OneWalkPass):
    """Cut kernels into tiles that DMA stages on chip, and overlap transfers, matrix and vector work."""

    name = "stage-tiles"

    def patterns(self, module: ModuleOp) -> list[RewritePattern]:
        if not get_target(module).timed:
            return []
        from twc.passes.schedule.accelerator.stage_tiles import StageNest

        return [StageNest(module)]
