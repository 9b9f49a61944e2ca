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

    def __init__(self, specs: Sequence[TensorSpec], kept: Sequence[Dim] = ()) -> None:
        """The sizes of the dimensions `kept` come from the state."""
        self.specs, self._kept = specs, kept
        self._steps: list[tuple[int, int, Dim, int, int]] = []
        """The input and axis that each dimension is found in, which is that many of it plus a rest."""
        pending = [
            (position, axis, size)
            for position, spec in enumerate(specs)
            for axis, size in enumerate(spec.shape)
            if isinstance(size, Size)
        ]
        pending.sort(key=lambda entry: not isinstance(entry[2], Dim))
        unknown = [dim for dim in dims_in(tuple(specs)) if dim not in kept]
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

    def sizes(self, shapes: Sequence[Sequence[int]], held: Mapping[str, int] | None = None) -> dict[str, int]:
        """Each dimension's size by its name. Raises an Error for shapes that the program does not take.

        `held` has the sizes of the state, unless that is as it was at the start.
        """
        for spec, shape, fixed in zip(self.specs, shapes, self._fixed, strict=True):
            if len(shape) != len(spec.shape) or any(shape[axis] != size for axis, size in fixed):
                raise Error(f"the input {spec.name!r} must have the shape {spec.shape}, not {tuple(shape)}")
        held = held or {}
        sizes = {dim.name: held.get(dim.name, 0) for dim in self._kept}
        for dim in self._kept:
            if sizes[dim.name] > dim.most:
                raise Error(
                    f"the dimension {dim.name!r} is from {dim.least} to {dim.most}, and the state has grown "
                    f"to {sizes[dim.name]}: reset the session, or compile for a larger range"
                )
        for position, axis, dim, factor, rest in self._steps:
            size, left = divmod(shapes[position][axis] - substituted(rest, sizes), factor)
            if left or not dim.least <= size <= dim.most:
                spec = self.specs[position]
                raise Error(
                    f"the dimension {dim.name!r} is from {dim.least} to {dim.most}, which does not suit the "
                    f"input {spec.name!r}: its shape is {spec.shape}, and it was given {tuple(shapes[position])}"
                )
            if held.get(dim.name, size) != size:
                raise Error(
                    f"the dimension {dim.name!r} is {held[dim.name]} in the state, and {size} in the "
                    f"input {self.specs[position].name!r}: reset the session to change it"
                )
            sizes[dim.name] = size
        for position, axis, size in self._checked:
            expected = sizes[size.name] if isinstance(size, Dim) else substituted(size, sizes)
            if expected != shapes[position][axis]:
                names = (self.specs[step[0]].name for step in self._steps if step[2] in dims_in(size))
                sources = [*map(repr, dict.fromkeys(names))]
                sources += ["the state"] * any(dim in self._kept for dim in dims_in(size))
                raise Error(
                    f"the inputs disagree on the dimension '{size}': it is {expected} by "
                    f"{' and '.join(sources)}, and {shapes[position][axis]} "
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
    """The outputs in the buffers that a run has written, and the sizes with those that it has reported."""
    sizes = dict(sizes)
    for dim, size in zip(signature.reported, written[-1].tolist() if signature.reported else (), strict=True):
        sizes[dim.name] = min(max(size, dim.least), dim.most)
    outputs: list[Array] = []
    for spec, array in zip(signature.outputs, written, strict=False):
        if array.shape != (shape := shape_at(spec.shape, sizes)):
            array = array.reshape(-1)[: math.prod(shape)].reshape(shape).copy()
        outputs.append(array)
    return tuple(outputs), sizes


def next_sizes(signature: Signature, sizes: Mapping[str, int]) -> dict[str, int]:
    """Of the state's dimensions, after a run with these sizes."""
    return {dim.name: substituted(size, sizes) for dim, size in signature.next_sizes}


def state_in(signature: Signature, stored: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
    """Views of the state's own elements. A dimension that has no size yet is empty."""
    sizes = {dim.name: 0 for dim, _ in signature.next_sizes} | dict(sizes)
    return [
        x[(*map(slice, shape_at(spec.shape, sizes)), ...)]
        for spec, x in zip(signature.state, stored, strict=False)
    ]


def sample_shapes(signature: Signature, given: Mapping[str, Sequence[int]]) -> list[tuple[int, ...]]:
    """Shapes for a first call's inputs that are made up: those that the given ones imply, and else the largest."""
    specs, kept = signature.inputs, signature.kept_dims
    sizes = {dim.name: 0 if dim in kept else dim.most for dim in signature.dims}
    for spec in specs:
        pairs = zip(spec.shape, given.get(spec.name, ()), strict=False)
        sizes |= {dim.name: size for dim, size in pairs if isinstance(dim, Dim)}
    return [shape_at(spec.shape, sizes) for spec in specs]
