"""The ranges that the backend gives to the sizes that a model leaves open."""

from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto

from twc.dialects.core.sizes import Dim
from twc.frontends.onnx.model.inputs import declared_shape


class Bounds:
    """Each range ends at a power of two. Axes of one name share a dimension until a run has them differ."""

    def __init__(self, inputs: Sequence[ValueInfoProto]) -> None:
        self._declared = {value.name: declared_shape(value) for value in inputs}
        self._renamed: dict[tuple[str, int], str] = {}
        self._ends: dict[str, tuple[int, int]] = {}

    def _dimension(self, name: str, axis: int, rank: int) -> str | None:
        """None for an axis that is fixed, or of a shape that the importer is going to refuse."""
        declared = self._declared[name]
        if declared is not None and (len(declared) != rank or isinstance(declared[axis], int)):
            return None
        return self._renamed.get((name, axis), str((declared and declared[axis]) or f"{name}[{axis}]"))

    def around(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
        """Shapes with ranges that hold these, and all that came before."""
        axes: dict[str, dict[int, list[tuple[str, int]]]] = {}
        for name, shape in shapes.items():
            for axis, size in enumerate(shape):
                if dimension := self._dimension(name, axis, len(shape)):
                    axes.setdefault(dimension, {}).setdefault(size, []).append((name, axis))
        ranged = {name: list(shape) for name, shape in shapes.items()}
        for shared, by_size in axes.items():
            least, most = self._ends.get(shared, (1, 0))
            for number, (size, places) in enumerate(by_size.items()):
                dimension = f"{shared} in {places[0][0]}[{places[0][1]}]" if number else shared
                ends = min(least, size), max(most, 1 << (size - 1).bit_length() if size else 0)
                self._ends[dimension] = ends
                for name, axis in places:
                    self._renamed[name, axis] = dimension
                    ranged[name][axis] = Dim(dimension, ends[1], ends[0])
        return {name: tuple(shape) for name, shape in ranged.items()}
