"""Which buffers of a nest can share memory, because a stage overwrites one element by element as it dies."""

from dataclasses import replace
from typing import Any

from twc.passes.kernel.stages import Nest, Stage


def donor(nest: Nest, position: int) -> Any:
    """A temporary whose place the result of this stage can take, or None."""
    stage = nest.stages[position]
    needed_later = {ref.buffer for later in nest.stages[position + 1 :] for ref in later.inputs}
    for ref in stage.inputs:
        dies = ref.buffer in nest.temporaries and ref.buffer not in needed_later
        reads = {other for other in stage.inputs if other.buffer is ref.buffer}
        if dies and not stage.reduced and reads == {stage.output._replace(buffer=ref.buffer)}:
            return ref.buffer
    return None


def _lineage(nest: Nest, position: int) -> list[Stage]:
    """The stages that could all write where this one does, from the last to the first."""
    stage = nest.stages[position]
    if stage.ordered or (buffer := donor(nest, position)) is None:
        return [stage]
    writer = nest.writers[buffer]
    if writer.output.footprint(writer.extents) != stage.points:
        return [stage]
    return [stage, *_lineage(nest, nest.stages.index(writer))]


def with_products_in_results(nest: Nest) -> Nest:
    """Sums go straight to the result of their epilogue, whose cache misses then hide behind the arithmetic."""
    homes: dict[Any, Any] = {}
    touched: set[Any] = set()
    for position, stage in enumerate(nest.stages):
        touched.update(ref.buffer for ref in stage.inputs)
        if (result := stage.output.buffer) in nest.unaliased and result not in touched:
            lineage = _lineage(nest, position)
            if lineage[-1].contraction:
                homes |= {earlier.output.buffer: result for earlier in lineage[1:]}
        touched.add(result)
    stages = (
        stage.with_refs(lambda ref: ref._replace(buffer=homes.get(ref.buffer, ref.buffer)))
        for stage in nest.stages
    )
    return replace(nest, stages=tuple(stages), temporaries=nest.temporaries.difference(homes))
