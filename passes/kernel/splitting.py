"""Splits dimensions until a reader and a writer cut a tensor at the same positions, so that their views compose."""

from collections.abc import Iterator, Sequence
from typing import Any

from twc.dialects.core.sizes import most_of
from twc.passes.kernel.stages import Nest, Operand, Stage


def _divides(inner: int, extent: int) -> bool:
    return (
        1 < inner < most_of(extent)
        and extent % inner == 0
        and most_of(extent // inner) * inner == most_of(extent)
    )


def _splits(view: Operand, count: int, boundaries: Sequence[int]) -> Iterator[tuple[int, int]]:
    """In turn, each of the first `count` dimensions that crosses a boundary evenly, and its new inner extent."""
    d = 0
    while d < count:
        stride, extent = abs(view.strides[d]), view.shape[d]
        inners = (boundary // stride for boundary in boundaries if stride and boundary % stride == 0)
        if inner := next((inner for inner in inners if _divides(inner, extent)), None):
            yield d, inner
            view, count = view.split(d, inner), count + 1
        else:
            d += 1


def refine(stage: Stage, buffer: Any, boundaries: Sequence[int]) -> Stage:
    """The stage with its dimensions split, so that its reads of `buffer` cross these positions less."""
    for position in (i for i, view in enumerate(stage.inputs) if view.base == buffer):
        for split in _splits(stage.inputs[position], len(stage.extents), boundaries):
            stage = stage.split(*split)
    return stage


def refine_loops(nest: Nest, tensor: Any, boundaries: Sequence[int]) -> Nest:
    """The same for a nest's loops, and its write of `tensor`."""
    for split in _splits(nest.writers[tensor].output, len(nest.loops), boundaries):
        nest = nest.split(*split)
    return nest
