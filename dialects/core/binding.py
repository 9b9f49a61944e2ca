"""Finds the sizes of a program's dimensions in the shapes of the inputs of one run."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Signature, TensorSpec
from twc.dialects.core.sizes import Dim, Size, bounds_of, dims_in, greatest, substituted


class Binder:
    """An axis gives a dimension's size if it is that dimension, or a multiple of it plus what is known."""

    def __init__(self, specs: Sequence[TensorSpec]) -> None:
        self.specs = specs
        self._steps: list[tuple[int, int, Dim, int, int]] = []
        """The input and axis that each dimension is found in, which is that many of it plus a rest."""
        pending = [
            (position, axis, size)
            for position, spec in enumerate(specs)
            for axis, size in enumerate(spec.shape)
            if isinstance(size, Size)
        ]
        pending.sort(key=lambda entry: not isinstance(entry[2], Dim))
        unknown = dims_in(tuple(specs))
        while unknown:
            for entry in pending:
                if found := _solved(entry[2], unknown):
                    self._steps.append((*entry[:2], *found))
                    unknown.remove(found[0])
                    pending.remove(entry)
                    break
            else:
                raise Error(f"no input's shape tells the size of the dimension {unknown[0].name!r}")
        self._checked = pending
        self._fixed = [[(a, n) for a, n in enumerate(x.shape) if not isinstance(n, Size)] for x in specs]

    def sizes(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """Each dimension's size by its name. Raises an Error for shapes that the program does not take."""
        for spec, shape, fixed in zip(self.specs, shapes, self._fixed, strict=True):
            if len(shape) != len(spec.shape) or any(shape[axis] != size for axis, size in fixed):
                raise Error(f"the input {spec.name!r} must have the shape {spec.shape}, not {tuple(shape)}")
        sizes: dict[str, int] = {}
        for position, axis, dim, factor, rest in self._steps:
            size, left = divmod(shapes[position][axis] - substituted(rest, sizes), factor)
            if left or not dim.least <= size <= dim.most:
                spec = self.specs[position]
                raise Error(
                    f"the dimension {dim.name!r} is from {dim.least} to {dim.most}, which does not suit the "
                    f"input {spec.name!r}: its shape is {spec.shape}, and it was given {tuple(shapes[position])}"
                )
            sizes[dim.name] = size
        for position, axis, size in self._checked:
            expected = sizes[size.name] if isinstance(size, Dim) else substituted(size, sizes)
            if expected != shapes[position][axis]:
                sources = {self.specs[step[0]].name: None for step in self._steps if step[2] in dims_in(size)}
                raise Error(
                    f"the inputs disagree on the dimension '{size}': it is {expected} by "
                    f"{' and '.join(map(repr, sources))}, and {shapes[position][axis]} "
                    f"in axis {axis} of {self.specs[position].name!r}"
                )
        return sizes


def _solved(size: Size, unknown: Sequence[Dim]) -> tuple[Dim, int, int] | None:
    """The one unknown dimension of a size, its factor, and the rest."""
    dims = [dim for dim in dims_in(size) if dim in unknown]
    if len(dims) != 1 or not (factor := size.terms.get(next(iter(dims[0].terms)), 0)):
        return None
    rest = size - factor * dims[0]
    return None if dims[0] in dims_in(rest) else (dims[0], factor, rest)


def shape_at(shape: Sequence[int], sizes: Mapping[str, int]) -> tuple[int, ...]:
    """A negative size stops the run that has it, and takes no room until then."""
    return tuple(greatest(substituted(size, sizes), 0) if isinstance(size, Size) else size for size in shape)


def with_room(spec: TensorSpec, array: Array) -> Array:
    """A copy of an input at the start of a buffer of its bounds."""
    buffer = np.zeros(bounds_of(spec.shape), spec.dtype)
    buffer.reshape(-1)[: array.size] = array.reshape(-1)
    return buffer


def at_real_size(
    signature: Signature, written: Sequence[Array], sizes: Mapping[str, int]
) -> tuple[tuple[Array, ...], dict[str, int]]:
    """The outputs and state in the buffers that a run has written, and the sizes with those that it has reported."""
    sizes = dict(sizes)
    for dim, size in zip(signature.reported, written[-1].tolist() if signature.reported else (), strict=True):
        sizes[dim.name] = min(max(size, dim.least), dim.most)
    outputs: list[Array] = []
    for spec, array in zip(signature.outputs + signature.state, written, strict=False):
        if array.shape != (shape := shape_at(spec.shape, sizes)):
            array = array.reshape(-1)[: math.prod(shape)].reshape(shape).copy()
        outputs.append(array)
    return tuple(outputs), sizes


def sample_shapes(specs: Sequence[TensorSpec], given: Mapping[str, Sequence[int]]) -> list[tuple[int, ...]]:
    """Shapes for inputs that are made up: those that the given ones imply, and else the largest."""
    sizes = {dim.name: dim.most for dim in dims_in(tuple(specs))}
    for spec in specs:
        pairs = zip(spec.shape, given.get(spec.name, ()), strict=False)
        sizes |= {dim.name: size for dim, size in pairs if isinstance(dim, Dim)}
    return [shape_at(spec.shape, sizes) for spec in specs]
