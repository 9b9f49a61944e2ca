"""Lets the programs that are alive hold one copy of each large constant, such as a packed weight."""

import threading
from collections import Counter
from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np
from xxhash import xxh3_64_intdigest

from twc.dialects.core.elements import Array
from twc.dialects.core.interface import align
from twc.dialects.opcode.assembly import LARGE_CONSTANT_BYTES, aligned_bytes

_SAMPLES = 512
_COMPARED_BYTES = 1 << 18
_LEAST_SHARE = 1 / 8
"""A part keeps all the memory that it was allocated with alive, which is worth it for this much of that."""

_lock = threading.Lock()
_parts: "WeakValueDictionary[tuple[int, int, int], Array]" = WeakValueDictionary()
"""By size, a digest of some bytes, and a number among those that differ in the other bytes."""


def _are_equal(a: Array, b: Array) -> bool:
    spans = (slice(start, start + _COMPARED_BYTES) for start in range(0, len(a), _COMPARED_BYTES))
    return a is b or all(a[span].tobytes() == b[span].tobytes() for span in spans)


def _sample(part: Array) -> tuple[int, int]:
    return len(part), xxh3_64_intdigest(part[:: len(part) // _SAMPLES | 1].tobytes())


def _find(part: Array, sample: tuple[int, int]) -> tuple[Array | None, int]:
    """An equal part, or else a free number for it."""
    number = 0
    while (other := _parts.get((*sample, number))) is not None and not _are_equal(part, other):
        number += 1
    return other, number


def _owner(part: Array) -> Array:
    return part.base if isinstance(part.base, np.ndarray) else part


def _moved_together(parts: Sequence[Array]) -> list[Array]:
    """Copies in one allocation, which is large enough for huge pages where they are not."""
    pool, copies = aligned_bytes(sum(align(len(part)) for part in parts), zeroed=False), list[Array]()
    for part in parts:
        copies.append(pool[: len(part)])
        copies[-1][:] = part
        pool = pool[align(len(part)) :]
    return copies


def shared(parts: Sequence[Array]) -> list[Array]:
    """The same bytes, in another program's memory where it has them. Nothing may change them later."""
    with _lock:
        samples = {i: _sample(part) for i, part in enumerate(parts) if len(part) >= LARGE_CONSTANT_BYTES}
        found = {i: x for i, sample in samples.items() if (x := _find(parts[i], sample)[0]) is not None}
        used = Counter[int]()
        for part in found.values():
            used[id(_owner(part))] += len(part)
        found = {i: x for i, x in found.items() if used[id(_owner(x))] >= _LEAST_SHARE * _owner(x).nbytes}

        result = [found.get(i, part) for i, part in enumerate(parts)]
        if any(_owner(found[i]) is not _owner(parts[i]) for i in found):  # the rest must let go of the copies
            rest = [i for i in range(len(parts)) if i not in found]
            for i, copy in zip(rest, _moved_together([parts[i] for i in rest]), strict=True):
                result[i] = copy
        for i in samples.keys() - found.keys():
            if (known := _find(result[i], samples[i]))[0] is None:
                _parts[(*samples[i], known[1])] = result[i]
        return result
