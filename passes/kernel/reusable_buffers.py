"""Which buffers of a nest can share memory, because a stage overwrites one element by element as it dies."""

from dataclasses import replace
from typing import Any

from twc.passes.kernel.stages import Nest, Stage


def reusable_buffer(nest: Nest, position: int) -> Any:
    """A temporary whose place the result of this stage can take, or None."""
    stage = nest.stages[position]
    needed_later = {view.base for later in nest.stages[position + 1 :] for view in later.inputs}
    for view in stage.inputs:
        dies = view.base in nest.temporaries and view.base not in needed_later
        reads = {other for other in stage.inputs if other.base is view.base}
        if dies and not stage.reduced and reads == {stage.output.on(view.base)}:
            return view.base
    return None


def _lineage(nest: Nest, position: int) -> list[Stage]:
    """The stages that could all write where this one does, from the last to the first."""
    stage = nest.stages[position]
    if stage.ordered or (buffer := reusable_buffer(nest, position)) is None:
        return [stage]
    writer = nest.writers[buffer]
    if writer.output.footprint() != stage.points:
        return [stage]
    return [stage, *_lineage(nest, nest.stages.index(writer))]


def with_products_in_results(nest: Nest) -> Nest:
    """Sums go straight to the result of their epilogue, whose cache misses then hide behind the arithmetic."""
    moved: dict[Any, Any] = {}
    touched: set[Any] = set()
    for position, stage in enumerate(nest.stages):
        touched.update(view.base for view in stage.inputs)
        if (result := stage.output.base) in nest.unaliased and result not in touched:
            lineage = _lineage(nest, position)
            if lineage[-1].contraction:
                moved |= {earlier.output.base: result for earlier in lineage[1:]}
        touched.add(result)
    return replace(nest.renamed(moved), temporaries=nest.temporaries.difference(moved))
