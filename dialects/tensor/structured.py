"""The few ops that named tensor ops decompose into. Every later pass goes by their structure alone.

They address tensors by flat position, so the shape in an operand's type does not matter to them. An extent
may be a Size. The result is then laid out by the extent's bound, and the elements past its length are undefined.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure, RecursiveMemoryEffect

from twc.dialects.core.access import Access
from twc.dialects.core.body import Body
from twc.dialects.core.elements import Array, is_integer
from twc.dialects.core.evaluation import compute
from twc.dialects.core.literals import record
from twc.dialects.core.op import Op, literal_def, require
from twc.dialects.core.operations import OPERATIONS, Combiner
from twc.dialects.core.sizes import bounds_of, dims_in, is_static, most_of, substituted
from twc.dialects.core.types import dtype_of, shape_of, tensor_type
from twc.dialects.core.view import View
from twc.dialects.tensor.ops import YieldOp, form_of
from twc.dialects.tensor.ops.named import Sizes


def size_of(tensor: SSAValue) -> int:
    """The elements that it has room for."""
    return math.prod(bounds_of(shape_of(tensor.type)))


def _view(tensor: SSAValue, extents: Sequence[int], access: Access) -> View[Any, int]:
    return View(tensor, dtype_of(tensor.type), tuple(extents), *access)


def _check_access(access: Access, extents: Sequence[int], tensor: SSAValue) -> None:
    require(len(access.strides) == len(extents), "an access needs one stride per extent")
    require(is_static((*access.strides, access.offset)), "its strides and offsets must be fixed numbers")
    low, high = _view(tensor, extents, access).span
    size = size_of(tensor)
    require(low >= 0 and high < size, f"an access reaches positions {low} to {high} of {size} elements")


class IterationOp(Op):
    """Evaluates `body` at each point of `extents`, on the elements of its inputs that `reads` picks."""

    traits = traits_def(Pure())
    inputs = var_operand_def(TensorType)
    result = result_def(TensorType)
    extents = literal_def(Sizes)
    reads = literal_def(tuple[Access, ...])
    write = literal_def(Access)
    combiner = literal_def[Combiner | None](Combiner | None, None)
    body = literal_def(Body)

    def verify_(self) -> None:
        require(all(most_of(extent) > 0 for extent in self.extents), "extents must be positive")
        require(len(self.reads) == len(self.inputs), "needs one read per input")
        dtypes = tuple(dtype_of(tensor.type) for tensor in self.inputs)
        require(dtypes == self.body.inputs, "the body's inputs must have the inputs' element types")
        require(self.body.dtype == dtype_of(self.result.type), "the body must give the result's element type")
        if self.combiner:
            OPERATIONS[self.combiner].result_type([self.body.dtype] * 2)
        for access, tensor in zip((*self.reads, self.write), (*self.inputs, self.result), strict=True):
            for lookup in access.lookups:
                known = 0 <= lookup.operand < len(dtypes) and not self.reads[lookup.operand].lookups
                require(known and is_integer(dtypes[lookup.operand]), "a lookup needs a plain integer input")
                require(lookup.size > 0, "a lookup needs a positive size")
            _check_access(access, self.extents, tensor)

    def _compute(self, result: Array, inputs: Sequence[Array], *, ordered: bool) -> Array:
        arrays = (result, *map(np.ascontiguousarray, inputs))
        pairs = zip(arrays, (self.write, *self.reads), strict=True)
        output, *reads = (View(x.reshape(-1), x.dtype, self.extents, *access) for x, access in pairs)
        compute(output, reads, self.body, self.combiner, ordered=ordered)
        return result


@irdl_op_definition
class GenericOp(IterationOp):
    """Maps and reduces: `write` reaches each result element once, and `combiner` reduces its 0 strides."""

    name = "tensor.generic"

    @property
    def reduced(self) -> tuple[int, ...]:
        """The dimensions along which it reduces."""
        return tuple(d for d, stride in enumerate(self.write.strides) if stride == 0 and self.extents[d] != 1)

    def verify_(self) -> None:
        super().verify_()
        write = _view(self.result, self.extents, self.write)
        require(
            write.is_dense and write.span[1] == size_of(self.result) - 1,
            "must write each result element once",
        )
        require(self.combiner or not self.reduced, "a write stride of 0 needs a combiner")

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return self._compute(np.empty(shape_of(self.result.type), self.body.dtype), inputs, ordered=False)


@irdl_op_definition
class OverwriteOp(IterationOp):
    """A copy of `destination` with the body's values written in row-major order of the points.

    `write` may have lookups, which makes it a scatter. A `combiner` merges each value with the one there.
    """

    name = "tensor.overwrite"
    destination = operand_def(TensorType)

    def verify_(self) -> None:
        super().verify_()
        require(self.destination.type == self.result.type, "the result must have the destination's type")

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return self._compute(np.array(inputs[0], order="C"), inputs[1:], ordered=True)


@record
class Place(NamedTuple):
    """Where a piece goes: its elements, in row-major order, are the points of `extents`."""

    extents: Sizes
    access: Access


@irdl_op_definition
class AssembleOp(Op):
    """Lays pieces side by side to fill the result, as concatenation and padding do.

    It costs no copy for a piece whose producer can write straight into its place. A piece is laid out by
    its place's bounds. With sizes in the places, what no piece covers is undefined.
    """

    name = "tensor.assemble"
    traits = traits_def(Pure())
    pieces = var_operand_def(TensorType)
    result = result_def(TensorType)
    places = literal_def(tuple[Place, ...])

    def verify_(self) -> None:
        require(len(self.places) == len(self.pieces), "needs one place per piece")
        for piece, (extents, access) in zip(self.pieces, self.places, strict=True):
            require(dtype_of(piece.type) == dtype_of(self.result.type), "pieces must have the result's type")
            fits = all(most_of(x) > 0 for x in extents) and math.prod(bounds_of(extents)) == size_of(piece)
            require(fits and not access.lookups, "a place must be the size of its piece, without lookups")
            require(len(access.strides) == len(extents), "an access needs one stride per extent")
        if not dims_in(self.places):
            for extents, access in self.places:
                _check_access(access, extents, self.result)
            require(sum(map(size_of, self.pieces)) == size_of(self.result), "the pieces must fill the result")

    def evaluate(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
        result = np.zeros(bounds_of(shape_of(self.result.type)), dtype_of(self.result.type))
        for piece, place in zip(inputs, self.places, strict=True):
            extents, access = substituted(place, sizes)
            own = piece.reshape(bounds_of(place.extents))[(*map(slice, extents), ...)]
            _view(self.result, extents, access).over(result.reshape(-1))[...] = own
        return result


@irdl_op_definition
class ExtractOp(Op):
    """Copies the points of a place whose offset or strides are sizes. The result is laid out by its bounds."""

    name = "tensor.extract"
    traits = traits_def(Pure())
    source = operand_def(TensorType)
    result = result_def(TensorType)
    place = literal_def(Place)

    def verify_(self) -> None:
        (extents, access), dtype = self.place, dtype_of(self.source.type)
        require(len(access.strides) == len(extents) and not access.lookups, "needs only a stride per extent")
        is_typed = self.result.type == tensor_type(bounds_of(extents), dtype) and size_of(self.result)
        require(is_typed, "must give its source's type, in the bounds of its extents, which are positive")

    def evaluate(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
        result, (extents, access) = np.zeros(*form_of(self.result)), substituted(self.place, sizes)
        result[(*map(slice, extents), ...)] = _view(self.source, extents, access).over(inputs[0].flatten())
        return result


@irdl_op_definition
class FusedOp(Op):
    """Generics that run in one loop nest. Each starts with the dimensions `loops`, and none reduces those.

    At one point of `loops`, a generic reads of the others' results only what they wrote at that point.
    """

    name = "tensor.fused"
    traits = traits_def(RecursiveMemoryEffect())
    outputs = var_result_def(TensorType)
    body = region_def("single_block")
    loops = literal_def(Sizes)

    @property
    def stages(self) -> list[GenericOp]:
        return [op for op in self.block.ops if isinstance(op, GenericOp)]

    def verify_(self) -> None:
        end, count = self.block.last_op, len(self.loops)
        only_generics = len(self.stages) == len(self.block.ops) - 1 and not self.block.args
        require(isinstance(end, YieldOp) and only_generics, "holds only generics and a yield")
        assert end is not None
        own = all(value.owner in self.stages for value in end.operands)
        require(len(set(end.operands)) == len(end.operands), "cannot yield a value twice")
        require(own and end.operand_types == self.result_types, "must yield its generics' results, as typed")
        for stage in self.stages:
            shares = stage.extents[:count] == self.loops and all(d >= count for d in stage.reduced)
            require(shares, "each generic must start with the shared loops, and not reduce them")
            for tensor, read in zip(stage.inputs, stage.reads, strict=True):
                if isinstance(producer := tensor.owner, GenericOp) and producer.parent is self.block:
                    follows = (
                        _view(tensor, stage.extents, read).follows(producer.write.strides[d], d)
                        for d in range(count)
                    )
                    require(
                        all(follows), "a generic reads what another wrote at a different point of the loops"
                    )
