"""The memories of one core, as the scalar level's interpreter functions see them."""

from collections.abc import Sequence

import numpy as np

from twc.dialects.core.elements import UINT8, Array, Number
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.interface import MemoryPlan, Segment, Space
from twc.dialects.core.values import Values
from twc.dialects.target.description import Target

# Segments lie this far apart in main memory, so no stray address reaches from one into the next.
_SEGMENT_SPAN = 1 << 40


class Memory:
    """Bytes that start as zeros, and the arguments of the run."""

    def __init__(
        self,
        target: Target,
        plan: MemoryPlan,
        inputs: Sequence[Array] = (),
        outputs: Sequence[Array] = (),
        arguments: Sequence[Number] = (),
    ) -> None:
        self.arguments = tuple(arguments)
        self.shared = np.zeros(plan.shared, UINT8)
        self._on_chip = {space: np.zeros(size, UINT8) for space, size in target.on_chip_bytes.items()}
        self._segments: list[Array] = []
        self._bases: dict[object, int] = {}
        self._map(("shared", 0), self.shared)
        self._map(("private", 0), np.zeros(plan.private, UINT8))
        for index, array in enumerate(inputs):
            self._map(("input", index), _read_only(Values(array).bytes))
        for index, array in enumerate(outputs):
            self._map(("output", index), array.reshape(-1).view(UINT8))

    def _map(self, key: object, data: Array) -> None:
        self._bases[key] = len(self._segments) * _SEGMENT_SPAN
        self._segments.append(data)

    def address(self, segment: Segment, index: int = 0) -> int:
        if (segment, index) not in self._bases:
            raise ExecutionError(f"the program has no {segment} {index}")
        return self._bases[segment, index]

    def constant_address(self, values: Values) -> int:
        if values not in self._bases:
            self._map(values, _read_only(values.bytes))
        return self._bases[values]

    def bytes(self, space: Space, address: int, size: int, *, write: bool = False) -> Array:
        """A view of `size` bytes, as uint8."""
        address, size = int(address), int(size)
        if space == "main":
            index, offset = divmod(address, _SEGMENT_SPAN)
            data = self._segments[index] if 0 <= index < len(self._segments) else self.shared[:0]
        else:
            data, offset = self._on_chip[space], address
        if size < 0 or (size and not 0 <= offset <= data.size - size):
            raise ExecutionError(f"{size} bytes at {address:#x} are out of bounds in {space} memory")
        if write and size and not data.flags.writeable:
            raise ExecutionError(f"{address:#x} is in an input or a constant, which cannot be written")
        return data[offset : offset + size]


def _read_only(data: Array) -> Array:
    view = data.view()
    view.flags.writeable = False
    return view
