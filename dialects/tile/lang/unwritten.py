"""Which of a kernel's buffers may be read, or handed back, where nothing has written them."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

import numpy as np
from xdsl.ir import SSAValue

from twc.dialects.core.elements import Array
from twc.dialects.core.view import View
from twc.dialects.tile.buffer_type import layout_of


def part(marks: Array, view: View[SSAValue, int] | None) -> Array:
    """The marks of the elements that a view reaches. None is a view that depends on data and may reach them all."""
    return view.over(marks) if view else marks


class Unwritten:
    """Follows a kernel's accesses to its outputs and allocations. A write counts only if it surely happens."""

    def __init__(self, outputs: Sequence[SSAValue]) -> None:
        self.exposed: dict[SSAValue, None] = {}
        """The buffers that may be read before they are written, in the order they were found."""
        self._uncertain_depth = 0
        """How many of the enclosing branches and loops depend on data."""
        self._open: dict[SSAValue, tuple[Array, int]] = {}
        """Each buffer's unwritten elements, and the uncertain depth at which it was allocated."""
        for output in outputs:
            self.start(output)

    def start(self, root: SSAValue) -> None:
        if root not in self.exposed:
            self._open[root] = np.ones(layout_of(root).size, bool), self._uncertain_depth

    @contextmanager
    def inside_control_flow(self, depends_on_data: bool) -> Generator[None]:
        self._uncertain_depth += depends_on_data
        yield
        self._uncertain_depth -= depends_on_data

    def write(self, view: View[SSAValue, int]) -> None:
        if view.base in self._open and self._open[view.base][1] == self._uncertain_depth:
            view.over(self._open[view.base][0])[...] = False

    def read(self, root: SSAValue, view: View[SSAValue, int] | None = None) -> None:
        if root in self._open and part(self._open[root][0], view).any():
            del self._open[root]
            self.exposed[root] = None
