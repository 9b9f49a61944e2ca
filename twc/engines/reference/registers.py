"""A core's registers, which remember the type and lanes that they were written with."""

from typing import Any, NamedTuple

import numpy as np

from twc.dialects.core.elements import INT64, SHORT_NAMES, Array, DType
from twc.dialects.core.errors import ExecutionError
from twc.dialects.opcode.instruction import group_size
from twc.dialects.target.description import Target


class _Group(NamedTuple):
    first: int
    size: int
    lanes: Array


class Registers:
    def __init__(self, target: Target) -> None:
        self.register_lanes = target.lanes
        self.scalars: list[Any] = [None] * target.scalar.registers
        # Every register of a group holds the same object, until part of the group is overwritten.
        self.vectors: list[_Group | None] = [None] * (target.vector.registers if target.vector else 0)

    def read_scalar(self, number: int, dtype: DType) -> Any:
        value = self.scalars[number]
        if type(value) is not dtype.type:
            held = "no value" if value is None else SHORT_NAMES[value.dtype]
            raise ExecutionError(f"r{number} is read as {SHORT_NAMES[dtype]} but holds {held}")
        return value

    def write_scalar(self, number: int, dtype: DType, value: Any) -> Any:
        if type(value) is int:
            value = (value + (1 << 63)) % (1 << 64) - (1 << 63)
        if type(value) is not dtype.type:
            value = np.asarray(value).astype(dtype).reshape(())[()].view(dtype.type)
        self.scalars[number] = value
        return value

    def read_vector(self, number: int, dtype: DType, lanes: int) -> Array:
        group = self.vectors[number]
        if group is None:
            held = "no value"
        elif group.first != number:
            held = f"part of the group at v{group.first}"
        elif any(other is not group for other in self.vectors[number + 1 : number + group.size]):
            held = "a group that was partly overwritten"
        elif group.lanes.dtype != dtype or len(group.lanes) != lanes:
            held = f"{SHORT_NAMES[group.lanes.dtype]}x{len(group.lanes)}"
        else:
            return group.lanes
        raise ExecutionError(f"v{number} is read as {SHORT_NAMES[dtype]}x{lanes} but holds {held}")

    def write_vector(self, number: int, dtype: DType, lanes: int, value: Any) -> Array:
        values = np.empty(lanes, dtype)
        values[...] = value
        count = group_size(dtype, lanes, self.register_lanes)
        self.vectors[number : number + count] = [_Group(number, count, values)] * count
        return values

    def forget(self, arguments: int = 0) -> None:
        """Keep only the first scalar registers, as a call does."""
        kept = [self.read_scalar(number, INT64) for number in range(arguments)]
        self.scalars = kept + [None] * (len(self.scalars) - arguments)
        self.vectors = [None] * len(self.vectors)
