"""Which buffers of a nest can share memory, because a stage overwrites one element by element as it dies."""

import math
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


def _in_place_chain(nest: Nest, position: int) -> list[Stage]:
    """The stages that could all write where this one does, from the last to the first."""
    stage = nest.stages[position]
    if stage.ordered or (buffer := reusable_buffer(nest, position)) is None:
        return [stage]
    writer = nest.writers[buffer]
    written = (length for length, stride in zip(writer.lengths, writer.output.strides, strict=True) if stride)
    if writer.output.footprint() != stage.points or math.prod(written) != stage.output.size:
        return [stage]
    return [stage, *_in_place_chain(nest, nest.stages.index(writer))]


def with_products_in_results(nest: Nest) -> Nest:
    """Let products sum straight into their epilogue's result, so that arithmetic hides that buffer's cache misses."""
    moved: dict[Any, Any] = {}
    touched: set[Any] = set()
    for position, stage in enumerate(nest.stages):
        touched.update(view.base for view in stage.inputs)
        if (result := stage.output.base) in nest.unaliased and result not in touched:
            chain = _in_place_chain(nest, position)
            if chain[-1].contraction:
                moved |= {earlier.output.base: result for earlier in chain[1:]}
        touched.add(result)
    return replace(nest.renamed(moved), temporaries=nest.temporaries.difference(moved))
