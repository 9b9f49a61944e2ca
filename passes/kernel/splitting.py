"""Splits dimensions until a reader and a writer cut a tensor at the same positions, so that their views compose."""

from collections.abc import Iterable, Sequence
from typing import Any

from twc.passes.kernel.stages import Nest, Stage


def split_point(stride: int, extent: int, boundaries: Iterable[int]) -> int | None:
    """The inner extent that splits a dimension at one of these positions, if it crosses one evenly."""
    for boundary in boundaries:
        if (
            stride
            and boundary % stride == 0
            and 1 < (inner := boundary // abs(stride)) < extent
            and extent % inner == 0
        ):
            return inner
    return None


def refine(stage: Stage, buffer: Any, boundaries: Sequence[int]) -> Stage:
    """The stage with its dimensions split, so that its reads of `buffer` cross these positions less."""
    for position in (i for i, view in enumerate(stage.inputs) if view.base is buffer):
        d = 0
        while d < len(stage.extents):
            if inner := split_point(stage.inputs[position].strides[d], stage.extents[d], boundaries):
                stage = stage.split(d, inner)
            else:
                d += 1
    return stage


def refine_loops(nest: Nest, tensor: Any, boundaries: Sequence[int]) -> Nest:
    """The same for a nest's loops, and its write of `tensor`."""
    d = 0
    while d < len(nest.loops):
        if inner := split_point(nest.writers[tensor].output.strides[d], nest.loops[d], boundaries):
            nest = nest.split(d, inner)
        else:
            d += 1
    return nest
