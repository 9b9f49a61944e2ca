"""Tile Lang's loops and branches. The Python in their bodies runs once, and builds what the machine repeats."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block

from twc.dialects.core.locations import refusal
from twc.dialects.core.types import INDEX
from twc.dialects.core.view import Extent, bound_of, size_of
from twc.dialects.tile import ops
from twc.dialects.tile.lang.emitter import emit, nested, scope
from twc.dialects.tile.lang.index import (
    Condition,
    Index,
    Int,
    as_int,
    as_ints,
    condition_value,
    divided,
    index_value,
    maximum,
    minimum,
)


def loop(start: Int, stop: Int | None = None, step: int = 1, *, parallel: bool = False) -> Iterator[Int]:
    """Like `range`, but the loop runs on the machine. The cores share the trips of a `parallel` one."""
    if not isinstance(step, int) or step < 1:
        raise refusal("a loop's step is a positive number")
    if parallel and scope().is_parallel:
        raise refusal("a parallel loop or schedule cannot run inside another")
    start, stop = (0, as_int(start)) if stop is None else (as_int(start), as_int(stop))
    length = stop - start
    if isinstance(length, int) and length <= (0 if parallel else step):
        yield from [start] * (length > 0)
        return
    block = Block(arg_types=[INDEX])
    emit(ops.ForOp, [index_value(start), index_value(stop)], blocks=[block], step=step, parallel=parallel)
    with nested(block, parallel=parallel):
        yield start if isinstance(length, int) and length <= step else Index.of(block.args[0])


def points(shape: Sequence[Int | Extent[Int]], *, parallel: bool = False) -> Iterator[tuple[Int, ...]]:
    """The indices of a nest of loops. If `parallel`, they are the digits of one loop's index."""
    if parallel:
        lengths = shape if isinstance(shape, Sequence) else ()
        extents = as_ints("shape", [bound_of(x) if isinstance(x, Extent) else x for x in lengths] or shape)
        counts = [
            size_of(x) if isinstance(x, Extent) else max(n, 0) for x, n in zip(shape, extents, strict=True)
        ]
        for number in loop(math.prod(counts), parallel=True):
            digits: list[Int] = []
            for axis, extent in reversed(list(enumerate(extents))):
                if extent == 1:
                    digit = 0
                elif math.prod(extents[:axis]) == 1:
                    digit = number
                else:
                    number, digit = divided(number, counts[axis])
                if extent > 1 and not all(isinstance(count, int) for count in counts):
                    digit = minimum(maximum(digit, 0), extent - 1)  # which range analysis cannot see
                digits.insert(0, digit)
            yield tuple(digits)
    elif not shape:
        yield ()
    else:
        for index in loop(size_of(shape[0])):
            yield from ((index, *rest) for rest in points(shape[1:]))


def tiles(extent: int, size: int) -> Iterator[tuple[Int, int]]:
    """The start and static size of each tile: a loop over the whole ones, then the ragged one peeled."""
    if not (isinstance(extent, int) and isinstance(size, int) and extent >= 0 and size > 0):
        raise refusal("tiles takes an extent and a positive size that are known when compiling")
    whole = extent // size
    for number in loop(0, whole):
        yield number * size, size
    if extent % size:
        yield whole * size, extent % size


def branch(condition: Condition, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
    """Builds both sides by calling them, or only one if the condition is known."""
    if isinstance(condition, bool):
        (then if condition else otherwise)()
        return
    blocks = Block(), Block()
    emit(ops.IfOp, [condition_value(condition)], blocks=blocks)
    for block, build in zip(blocks, (then, otherwise), strict=True):
        with nested(block):
            build()


@contextmanager
def when(condition: Condition) -> Generator[None]:
    """The ops built inside run only if the condition holds."""
    block = Block()
    if condition is not True and condition is not False:
        emit(ops.IfOp, [condition_value(condition)], blocks=[block, Block()])
    if condition is True:
        yield
        return
    with nested(block):
        yield
    if condition is False:
        block.drop_all_references()
