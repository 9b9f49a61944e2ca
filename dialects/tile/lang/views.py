"""Users' handles on buffers, and the spans that cut tiles out of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from twc.dialects.core.elements import DType
from twc.dialects.core.interface import Space
from twc.dialects.core.misuse import refuses_other_operators
from twc.dialects.tile.builder import Buffer, Index, Int
from twc.dialects.tile.index import as_int
from twc.dialects.tile.lang.kernel import refusal


@refuses_other_operators("a span can only be moved, by + and -; compute with its start or its size")
@dataclass(frozen=True, eq=False)
class Span:
    """One tile's stretch of an axis. Adding a number moves it."""

    start: Int
    size: Int
    """How much of it is inside the axis; known only at run time where edges are masked or padded."""
    bound: int
    """The most that `size` can be."""
    padded: bool = False
    """A local copy of it is `bound` long, whatever `size` is."""
    number: Int = 0
    """Which tile of the axis it is."""

    def __add__(self, distance: Int) -> Span:
        return replace(self, start=self.start + as_int(distance))

    __radd__ = __add__

    def __sub__(self, distance: Int) -> Span:
        return self + -as_int(distance)

    def widened(self, extra: int) -> Span:
        """With `extra` more elements at its end, as a window's halo needs."""
        if isinstance(as_int(extra), Index):
            raise refusal("a span is widened by a number that is known when compiling")
        return replace(self, size=self.size + extra, bound=self.bound + extra)

    @property
    def local_size(self) -> Int:
        return self.bound if self.padded else self.size


def whole(size: int) -> Span:
    return Span(0, size, size)


def _cut(axis: Span, key: Span | slice) -> Span:
    if isinstance(key, Span):
        return key
    if key.step not in (None, 1):
        raise refusal("a buffer's slice has no step")

    def position(given: Any, default: Int) -> Int:
        index = default if given is None else as_int(given)
        return axis.size + index if isinstance(index, int) and index < 0 else index

    start = position(key.start, 0)
    size = position(key.stop, axis.size) - start
    if key.start is None and key.stop is None:
        return replace(axis, start=0)
    return Span(start, size, size if isinstance(size, int) else axis.bound)


@refuses_other_operators("a buffer has no operators; compute on it with map, reduce or matmul")
@dataclass(frozen=True, eq=False, repr=False)
class View:
    """A buffer or a part of one. Index it with integers, loop indices, slices and spans; nothing is copied."""

    buffer: Buffer
    axes: tuple[Span, ...]

    @staticmethod
    def of(buffer: Buffer) -> View:
        return View(buffer, tuple(whole(size) for size in buffer.shape if isinstance(size, int)))

    @property
    def shape(self) -> tuple[Int, ...]:
        return self.buffer.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return self.buffer.strides

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def space(self) -> Space:
        return self.buffer.space

    @property
    def T(self) -> View:
        return self.transpose(*reversed(range(len(self.axes))))

    def transpose(self, *order: int) -> View:
        if not all(isinstance(axis, Integral) for axis in order) or sorted(order) != list(
            range(len(self.axes))
        ):
            raise refusal(f"{order} is not an order of the axes of {self}")
        return View(self.buffer.pick(order), tuple(self.axes[d] for d in order))

    def __getitem__(self, key: Any) -> View:
        keys = list(key) if isinstance(key, tuple) else [key]
        taken = sum(k is not None and k is not ... for k in keys)
        if taken > len(self.axes):
            raise refusal(f"{taken} indices are too many for {self}")
        at = next((i for i, k in enumerate(keys) if k is ...), len(keys))
        keys[at : at + 1] = [slice(None)] * (len(self.axes) - taken)
        remaining = iter(zip(self.axes, self.strides, strict=True))
        offset: Int = 0
        kept: list[tuple[Span, int]] = []
        for item in keys:
            if item is None:
                kept.append((whole(1), 0))
                continue
            axis, stride = next(remaining)
            if isinstance(item, Span | slice):
                span = _cut(axis, item)
                kept.append((replace(span, start=0), stride))
            else:
                index = as_int(item)
                span = Span(axis.size + index if isinstance(index, int) and index < 0 else index, 1, 1)
            start, size = span.start, span.size
            if (
                isinstance(start, int)
                and isinstance(size, int)
                and not 0 <= start <= start + size <= axis.bound
            ):
                raise refusal(f"elements {start} to {start + size - 1} are outside an axis of {self}")
            offset = offset + start * stride
        buffer = self.buffer.view([span.size for span, _ in kept], [stride for _, stride in kept], offset)
        return View(buffer, tuple(span for span, _ in kept))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise refusal("a buffer is written by copy, fill, map, reduce or matmul")

    def broadcast(self, axes: Sequence[Span]) -> Buffer:
        """Stretched by NumPy's rules to `axes`. Of a padded tile, only what `axes` has inside is taken."""
        missing = len(axes) - len(self.axes)
        strides = [0] * max(missing, 0)
        for own, stride, wanted in zip(self.axes, self.strides, axes[max(missing, 0) :], strict=False):
            is_static = isinstance(own.size, int), isinstance(wanted.size, int)
            if own.bound == wanted.bound and (is_static[0] == is_static[1] or wanted.padded):
                strides.append(stride)
            elif is_static[0] and own.bound == 1:
                strides.append(0)
        if missing < 0 or len(strides) < len(axes):
            raise refusal(f"{self} does not fit the shape {_spelled(axes)}")
        return self.buffer.view([axis.size for axis in axes], strides)

    def __repr__(self) -> str:
        return f"<{self.dtype} buffer {_spelled(self.axes)} in {self.space}>"


def _spelled(axes: Sequence[Span]) -> str:
    return f"({', '.join(str(x.size) if isinstance(x.size, int) else f'up to {x.bound}' for x in axes)})"


def as_view(value: Any) -> View:
    if not isinstance(value, View):
        raise refusal(f"expected a buffer, not {type(value).__name__}")
    return value
