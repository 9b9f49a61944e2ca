"""What a model holds, once its file has been read and checked."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from twc.dialects.core.elements import Array, DType
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.interface import Quantization

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 200


class Scaled:
    """Something whose integers may stand for (integer - zero point) * scale."""

    __slots__ = ()
    name: str
    quantization: Quantization | None

    @property
    def label(self) -> str:
        """For messages. A converter joins the names of all the layers that it fuses."""
        return _BRIEF.repr(self.name)

    def _per_tensor(self) -> tuple[float, int]:
        if self.quantization is None:
            raise Error(f"the tensor {self.label} has no scale")
        scale, zero_point, _ = self.quantization
        if isinstance(scale, tuple) or isinstance(zero_point, tuple):
            raise UnsupportedError(
                f"the tensor {self.label} has a scale for each channel, and needs just one"
            )
        return scale, zero_point

    @property
    def scale(self) -> float:
        return self._per_tensor()[0]

    @property
    def zero_point(self) -> int:
        return self._per_tensor()[1]


@dataclass(frozen=True, eq=False)
class Declared(Scaled):
    """A tensor as the file describes it."""

    name: str
    shape: tuple[int, ...]
    open_axes: tuple[int, ...]
    """Those whose size a user may choose."""
    dtype: DType
    quantization: Quantization | None
    values: Array | None
    unsupported: str | None
    """What twc lacks to use it, such as "string tensors". Its type then means nothing."""
    role: Literal["value", "variable", "handle"] = "value"
    """A variable keeps its value between calls. A handle names a resource variable, by a number."""

    def require_size(self, axis: int, size: int) -> None:
        """For an operator that is about to spell out an axis, which a damaged file could make huge."""
        if axis not in self.open_axes and self.shape[axis : axis + 1] != (size,):
            raise Error(
                f"axis {axis} of {self.label} comes out as {size}, and the model declares {list(self.shape)}"
            )


class Operator(NamedTuple):
    kind: str
    """Such as "CONV_2D"."""
    is_custom: bool
    inputs: tuple[Declared | None, ...]
    outputs: tuple[Declared, ...]
    options: Mapping[str, Any]
    """By the schema's names, such as "stride_w"."""


class Subgraph(NamedTuple):
    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    operators: tuple[Operator, ...]
