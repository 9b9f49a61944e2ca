"""Finds two cores that touch the same byte between two barriers, where at least one of them writes it.

The cores of the reference engine run in turn, so such a program would seem to work here, and yet give other
results on threads or on hardware.
"""

from collections.abc import Sequence
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import Array
from twc.engines.reference.memory import run_starts

SHARED_MEMORY_START = -(1 << 44)
"""Here, the target's shared memory lies below all of main memory."""


class Block(NamedTuple):
    """The elements of main or shared memory that one access touches. Strides count bytes."""

    is_write: bool
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    digest: int = 0
    """Of the values that a write stores."""


Touched = dict[Block, int]
"""What one core has touched since the last barrier, each with the position of the opcode."""


class Collision(NamedTuple):
    address: int
    writer: int
    writer_position: int
    other: int
    other_position: int
    other_writes: bool


def _runs(touched: Touched) -> Array:
    """A row for each run of bytes, by rising start: its start, its end, its opcode and whether it is written."""
    single: list[tuple[int, int, int, bool]] = []
    several: list[Array] = []
    for (is_write, address, shape, strides, run, _), position in touched.items():
        if strides[-1] == run or shape[-1] == 1:
            shape, strides, run = shape[:-1], strides[:-1], run * shape[-1]
        if shape:
            starts = run_starts(address, shape, strides)
            several.append(np.stack(np.broadcast_arrays(starts, starts + run, position, is_write), axis=1))
        else:
            single.append((address, address + run, position, is_write))
    runs = np.concatenate([np.array(single, np.int64).reshape(-1, 4), *several])
    return runs[np.argsort(runs[:, 0], kind="stable")]


def _forget_common_store(cores: Sequence[Touched]) -> None:
    """It is harmless if the first thing that every core does is to store the same values in the same place.

    That is how Scalar Lang stores outside a parallel loop. A DMA opcode reads first.
    """
    start = next(iter(cores[0].values()), None)
    for count, (block, position) in enumerate(islice(cores[0].items(), 2), 1):
        if block.is_write and position == start:
            first = [list(islice(touched.items(), count)) for touched in cores]
            if all(own == first[0] for own in first):
                for touched in cores:
                    del touched[block]
            return


def find_collision(cores: Sequence[Touched]) -> Collision | None:
    if sum(map(bool, cores)) < 2:
        return None
    _forget_common_store(cores)
    runs = {core: _runs(touched) for core, touched in enumerate(cores) if touched}
    # With each run, how far it and those before it reach.
    reaches = {core: np.maximum.accumulate(own[:, 1]) for core, own in runs.items()}
    for writer, other in permutations(runs, 2):
        writes, theirs = runs[writer][runs[writer][:, 3] == 1], runs[other]
        first = np.searchsorted(reaches[other], writes[:, 0], side="right")
        hits = np.flatnonzero(first < np.searchsorted(theirs[:, 0], writes[:, 1]))
        if len(hits):
            write, access = writes[hits[0]].tolist(), theirs[first[hits[0]]].tolist()
            return Collision(max(write[0], access[0]), writer, write[2], other, access[2], bool(access[3]))
    return None
