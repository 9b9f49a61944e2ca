"""Scalar Lang loops that move the addresses of several buffers together.

The strides of a `Dimension` count bytes here, with one for each address.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import twc.dialects.scalar.builder as sl
from twc.dialects.core.view import Dimension, View

Size: TypeAlias = int | sl.Value
Buffer: TypeAlias = View[sl.Value, Any]
"""Its base is the address of its first element. A size is an int wherever it is known."""


def byte_strides(buffer: Buffer) -> tuple[int, ...]:
    return tuple(stride * buffer.dtype.itemsize for stride in buffer.strides)


def is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def most(size: Size) -> int:
    return size if isinstance(size, int) else size.bounds[1]


def moved(addresses: Sequence[sl.Value], along: Dimension, index: Size) -> Sequence[sl.Value]:
    if isinstance(index, int) and not index:
        return addresses
    pairs = zip(addresses, along.strides, strict=True)
    return [address + index * stride if stride else address for address, stride in pairs]


def walk(
    over: Sequence[Dimension],
    addresses: Sequence[sl.Value],
    carried: tuple[Any, ...],
    body: Callable[..., Any],
    unroll: int = 1,
) -> tuple[Any, ...]:
    """Replace `carried` by `body(addresses, *carried)` at each point. One value needs no tuple around it.

    Innermost loops are unrolled up to `unroll` points.
    """
    if not over:
        results = body(addresses, *carried)
        return results if isinstance(results, tuple) else (results,)
    outer, *inner = over
    room = unroll if isinstance(outer.size, int) else 1
    for size, _ in inner:
        room = room // max(size, 1) if isinstance(size, int) else 0
    copies = max((count for count in range(2, room + 1) if outer.size % count == 0), default=1)

    def trip(index: sl.Value, *carried: Any) -> tuple[Any, ...]:
        for copy in range(copies):
            at = moved(addresses, outer, index + copy if copy else index)
            carried = walk(inner, at, carried, body, unroll)
        return carried

    return sl.Range(0, outer.size, copies, carried, trip)
