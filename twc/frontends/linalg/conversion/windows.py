"""Finds convolutions and pools in indexing maps, so that they get the layout that twc's own have."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir.affine import AffineExpr, AffineMap

from twc.dialects.core.operations import Combiner, identity
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import PadOp, PoolOp
from twc.frontends.linalg.conversion.broadcasts import only_number, reshaped, source_of
from twc.frontends.linalg.conversion.space import Space, evaluate, is_linear, loop_of


class _Window(NamedTuple):
    """An axis that is read at `position` * `stride` + `tap` * `dilation`, of which two are loops."""

    axis: int
    position: int
    stride: int
    tap: int
    dilation: int


def _window(space: Space, axis: int, expression: AffineExpr) -> _Window | None:
    loops = sorted(expression.used_dims(), key=lambda loop: loop in space.reduced)
    if not is_linear(expression) or evaluate(expression, [0] * space.rank):
        return None
    steps = [evaluate(expression, [int(d == loop) for d in range(space.rank)]) for loop in loops]
    if [loop in space.reduced for loop in loops] != [False, True] or min(steps) < 1:
        return None
    return _Window(axis, loops[0], steps[0], loops[1], steps[1])


class Windowed:
    """An operand that has windows along some axes, and a loop of its own along each other."""

    def __init__(self, space: Space, windows: Sequence[_Window], axes: dict[int, int]) -> None:
        self.space, self.windows, self.axes = space, windows, axes

    @staticmethod
    def find(space: Space, indexing: AffineMap) -> "Windowed | None":
        loops = [loop_of(each) for each in indexing.results]
        others = [_window(space, axis, x) for axis, x in enumerate(indexing.results) if loops[axis] is None]
        windows = [each for each in others if each]
        used = [x for x in loops if x is not None] + [
            x for each in windows for x in (each.position, each.tap)
        ]
        if not windows or len(windows) < len(others) or len(set(used)) < len(used):
            return None
        if any(not isinstance(size := space.extents[x.tap], int) or not size for x in windows):
            return None
        return Windowed(space, windows, {loop: axis for axis, loop in enumerate(loops) if loop is not None})

    def _size(self, loops: Sequence[int]) -> int:
        return math.prod(self.space.extents[loop] for loop in loops)

    def _image(self, x: Tensor, batch: list[int], channels: list[int], fill: float) -> tuple[Tensor, dict]:
        """As (batch, channel, *space) without its padding, and how the windows lie over it."""
        order = [self.axes[loop] for loop in batch + channels] + [each.axis for each in self.windows]
        shape = [self._size(batch), self._size(channels), *(x.shape[each.axis] for each in self.windows)]
        pads = ((0, 0),) * len(self.windows)
        inner = reshaped(x, shape) if order == sorted(order) else x
        source, filler = (source_of(inner, PadOp, position) for position in (0, 1))
        if source is not None and filler is not None and only_number(filler) == fill:
            widths = inner.node.properties["pads"]
            widths = widths if order == sorted(order) else [widths[axis] for axis in order]
            if not any(map(any, widths[: -len(pads)])) and min(source.shape, key=bool):
                x, pads = source, tuple(widths[-len(pads) :])
                shape[2:] = (size - sum(pair) for size, pair in zip(shape[2:], pads, strict=True))
        image = reshaped(x if order == sorted(order) else twct.transpose(x, order), shape)
        steps = {
            name: tuple(getattr(x, name[:-1]) for x in self.windows) for name in ("strides", "dilations")
        }
        return image, {**steps, "pads": pads}

    def _in_space(self, y: Tensor, loops: list[int]) -> Tensor:
        extents, positions = self.space.extents, [each.position for each in self.windows]
        y = twct.select_ranges(
            y, {2 + n: twct.Positions(0, extents[loop]) for n, loop in enumerate(positions)}
        )
        loops = loops + positions
        y = twct.transpose(reshaped(y, [extents[x] for x in loops]), [loops.index(x) for x in sorted(loops)])
        return reshaped(y, [size if loop in loops else 1 for loop, size in enumerate(extents)])

    def pool(self, x: Tensor, combiner: Combiner) -> Tensor | None:
        if set(self.space.reduced) != {each.tap for each in self.windows}:
            return None
        loops = list(self.axes)
        image, steps = self._image(x, loops[:1], loops[1:], identity(combiner, x.dtype))
        window = tuple(self.space.extents[each.tap] for each in self.windows)
        return self._in_space(twct.make(PoolOp, image, combiner=combiner, window=window, **steps), loops)

    def convolve(self, x: Tensor, weights: Tensor, loops: set[int], zeros: tuple[int, int]) -> Tensor | None:
        """`weights` has an axis for each loop, and varies along `loops`."""
        reduced, taps = set(self.space.reduced), [each.tap for each in self.windows]
        summed = [loop for loop in self.axes if loop in reduced]
        if loops & {each.position for each in self.windows} or reduced != {*summed, *taps}:
            return None
        batch = [loop for loop in self.axes if loop not in reduced and loop not in loops]
        groups = [loop for loop in self.axes if loop not in reduced and loop in loops]
        filters = groups + sorted(loops - reduced - set(groups))
        order = filters + summed + taps
        weights = twct.broadcast_to(
            weights, [n if d in order else 1 for d, n in enumerate(self.space.extents)]
        )
        weights = twct.transpose(weights, order + [d for d in range(self.space.rank) if d not in order])
        weights = reshaped(
            weights, [self._size(filters), self._size(summed), *(self._size([x]) for x in taps)]
        )
        image, steps = self._image(x, batch, groups + summed, zeros[0])
        layout = steps["strides"], steps["pads"], steps["dilations"], self._size(groups)
        if any(zeros):
            return self._in_space(twct.conv_integer(image, weights, *zeros, *layout), batch + filters)
        return self._in_space(twct.conv(image, weights, None, *layout), batch + filters)
