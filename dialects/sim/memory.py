"""The memories of one core, as the scalar level's interpreter functions see them."""

from collections.abc import Sequence

import numpy as np

from twc.dialects.core.elements import UINT8, Array, DType, Number
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.interface import MemoryPlan, Segment, Space
from twc.dialects.core.values import Values
from twc.dialects.core.view import span_of
from twc.dialects.opcode.operand_rules import weights_suit
from twc.dialects.target.description import Target

Ints = Sequence[int]

# Segments lie this far apart in main memory, so no stray address reaches from one into the next.
_SEGMENT_SPAN = 1 << 40


class Memory:
    """Bytes that start as zeros, and the arguments of the run.

    It is also as much of a `Core` as the meanings of the DMA and matrix opcodes need.
    """

    def __init__(
        self,
        target: Target,
        plan: MemoryPlan,
        inputs: Sequence[Array] = (),
        outputs: Sequence[Array] = (),
        arguments: Sequence[Number] = (),
    ) -> None:
        self.arguments, self.matrix_spaces = tuple(arguments), target.matrix_spaces
        self.shared = np.zeros(plan.shared, UINT8)
        self._weights: Array | None = None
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

    def _view(
        self, space: Space, address: int, dtype: DType, shape: Ints, strides: Ints, write: bool
    ) -> Array:
        if 0 in shape:
            return np.zeros(shape, dtype)
        low, high = span_of(strides, shape)
        data = self.bytes(space, address + low, high - low + dtype.itemsize, write=write)
        return np.ndarray(shape, dtype, data, -low, strides)

    def read(self, space: Space, address: int, dtype: DType, shape: Ints, strides: Ints) -> Array:
        return self._view(space, address, dtype, shape, strides, False).copy()

    def write(self, space: Space, address: int, values: Array, strides: Ints) -> None:
        view = self._view(space, address, values.dtype, values.shape, strides, True)
        view.flat[:] = values.reshape(-1)  # in order, so that of two elements at one place the later stays

    def load_weights(self, weights: Array) -> None:
        self._weights = weights

    def weights_for(self, dtype: DType, count: int) -> Array:
        if self._weights is None or not weights_suit(self._weights.dtype, dtype):
            raise ExecutionError("no weights of this type are loaded")
        return self._weights


def _read_only(data: Array) -> Array:
    view = data.view()
    view.flags.writeable = False
    return view
