"""The table of converters, and what each is given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from twc.dialects.core.elements import DType, value_range
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.sizes import least_of, most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import ConvertOp, SizeOp
from twc.frontends.linalg.conversion.body import Walk
from twc.frontends.linalg.conversion.broadcasts import source_of
from twc.frontends.linalg.text.records import Op


class Call(NamedTuple):
    op: Op
    walk: Walk

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        dtype = self.op.types[0].dtype
        assert dtype is not None
        return dtype

    def __getitem__(self, name: Any) -> Any:
        return self.op.attributes[name]


Converter = Callable[..., "Tensor | Sequence[Tensor]"]
"""Takes a Call and the operands. A scalar is a tensor too: in a region, one with a value for every point."""

CONVERTERS: dict[str, Converter] = {}

_F = TypeVar("_F", bound=Converter)


def converts(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(names, function))
        return function

    return register


def known_size(x: Tensor) -> int | None:
    """The number or the formula of dimensions that an integer without axes is."""
    if x.ndim or x.dtype.kind != "i":
        return None
    if (source := source_of(x, ConvertOp)) is not None and (size := known_size(source)) is not None:
        low, high = value_range(x.dtype)
        return size if low <= least_of(size) and most_of(size) <= high else None
    return x.node.properties["size"] if x.node.op is SizeOp else int(x.item()) if x.is_constant else None


def as_size(x: Tensor) -> int:
    if (size := known_size(x)) is None:
        raise UnsupportedError("a size that depends on a tensor's values is not supported")
    return size


def from_size(size: int) -> Tensor:
    return twct.constant(size, "int64") if type(size) is int else twct.as_tensor(size).astype("int64")
