"""A position in a dense tensor is a number whose digits are the indices of the op that wrote it.

Reading those digits off an access is how one op's index map is composed with another's.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from twc.dialects.core.access import Access, row_major
from twc.dialects.tensor.structured import Place
from twc.passes.kernel.stages import Nest, Stage


def compose(
    extents: Sequence[int], read: Access, sizes: Sequence[int], write: Access, then: Access
) -> Access | None:
    """Where `then` is at the point of `sizes` whose dense `write` is what `read` reaches; None if not strided."""
    order = sorted((d for d in range(len(sizes)) if sizes[d] > 1), key=lambda d: -write.strides[d])

    def digits(position: int) -> list[int]:
        rest, found = abs(position), [0] * len(sizes)
        for d in order:
            digit, rest = divmod(rest, write.strides[d])
            found[d] = digit if position > 0 else -digit
        return found

    def moved(found: list[int]) -> int:
        return sum(digit * stride for digit, stride in zip(found, then.strides, strict=True))

    lengths = [*extents, *(lookup.size for lookup in read.lookups)]
    steps = [digits(stride) for stride in (*read.strides, *(lookup.stride for lookup in read.lookups))]
    start = digits(read.offset)
    for d in order:
        low, high = Access(tuple(step[d] for step in steps), start[d]).span(lengths)
        if low < 0 or high >= sizes[d]:
            return None
    strides = [moved(step) for step in steps]
    lookups = (x._replace(stride=s) for x, s in zip(read.lookups, strides[len(extents) :], strict=True))
    return Access(tuple(strides[: len(extents)]), then.offset + moved(start), (*lookups, *then.lookups))


def relocate(extents: Sequence[int], access: Access, place: Place) -> Access | None:
    """An access to a tensor, once that tensor lies at `place` inside another."""
    sizes: list[int] = []
    strides: list[int] = []
    for size, stride in zip(place.extents, place.access.strides, strict=True):
        if sizes and strides[-1] == size * stride:
            sizes[-1], strides[-1] = sizes[-1] * size, stride
        elif size > 1:
            sizes.append(size)
            strides.append(stride)
    return compose(
        extents, access, sizes, Access(row_major(sizes)), Access(tuple(strides), place.access.offset)
    )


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
    for position in (i for i, ref in enumerate(stage.inputs) if ref.buffer is buffer):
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
