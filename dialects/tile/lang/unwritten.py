"""Which of a kernel's buffers may be read, or handed back, where nothing has written them."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

import numpy as np
from xdsl.ir import SSAValue

from twc.dialects.core.elements import Array
from twc.dialects.core.view import View
from twc.dialects.tile.buffer_type import layout_of


def part(marks: Array, view: View[SSAValue, int] | None) -> Array:
    """Of an array that stands for a whole buffer, what a view reaches. One that depends on data may reach all."""
    return view.over(marks) if view else marks


class Unwritten:
    """Follows a kernel's accesses to its outputs and allocations. A write counts only if it surely happens."""

    def __init__(self, outputs: Sequence[SSAValue]) -> None:
        self.exposed: dict[SSAValue, None] = {}
        """The buffers found so far, in order."""
        self._doubts = 0
        self._open: dict[SSAValue, tuple[Array, int]] = {}
        """The elements that are still to be written, and the doubts around the buffer's start."""
        for output in outputs:
            self.start(output)

    def start(self, root: SSAValue) -> None:
        if root not in self.exposed:
            self._open[root] = np.ones(layout_of(root).size, bool), self._doubts

    @contextmanager
    def doubting(self, depends_on_data: bool) -> Generator[None]:
        """Around a branch or loop."""
        self._doubts += depends_on_data
        yield
        self._doubts -= depends_on_data

    def write(self, view: View[SSAValue, int]) -> None:
        if view.base in self._open and self._open[view.base][1] == self._doubts:
            view.over(self._open[view.base][0])[...] = False

    def read(self, root: SSAValue, view: View[SSAValue, int] | None = None) -> None:
        if root in self._open and part(self._open[root][0], view).any():
            del self._open[root]
            self.exposed[root] = None
