"""Builds structured ops from views, for the patterns that decompose named ops."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.irdl import irdl_op_definition, result_def
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.core.access import Access, Lookup
from twc.dialects.core.body import Body, BodyBuilder
from twc.dialects.core.elements import INT64, Array, DType, Number
from twc.dialects.core.memo import per_compilation
from twc.dialects.core.op import Op, literal_def
from twc.dialects.core.operations import OPERATIONS, Combiner
from twc.dialects.core.rewriting import LoweringPattern
from twc.dialects.core.sizes import (
    Size,
    bounds_of,
    is_nonnegative,
    is_static,
    least,
    most_of,
    sizes_in,
)
from twc.dialects.core.values import Values
from twc.dialects.tensor.ops import ConstantOp, Form, RequireOp, ReshapeOp, SizeOp, form_of
from twc.dialects.tensor.ops.named import Shape, with_rank, working_type
from twc.dialects.tensor.structured import AssembleOp, ExtractOp, GenericOp, OverwriteOp, Place
from twc.passes.tensor.views import TensorView, compacted, dense_strides, main_operand, strides_in_order


@dataclass(frozen=True)
class Element:
    """A value in the body that is being built."""

    body: BodyBuilder
    position: int
    value: Array | None = None
    """A constant's value, so that it is converted now rather than at each point."""

    @classmethod
    def constant(cls, body: BodyBuilder, value: Array) -> "Element":
        return cls(body, body.constant(value, value.dtype), value)

    @property
    def dtype(self) -> DType:
        return self.body.dtypes[self.position]

    def apply(self, operation: str, *others: "Element | Number", dtype: DType | None = None) -> "Element":
        rest = (x.position if isinstance(x, Element) else self.body.constant(x, self.dtype) for x in others)
        return Element(self.body, self.body.apply(operation, self.position, *rest, dtype=dtype))

    def to(self, dtype: DType) -> "Element":
        if self.value is None:
            return self.apply("convert", dtype=dtype)
        return Element.constant(self.body, OPERATIONS["convert"].evaluate([self.value], dtype))

    def widened(self) -> "Element":
        return self.to(working_type(self.dtype))

    def reciprocal(self) -> "Element":
        return Element(self.body, self.body.constant(1, self.dtype)).apply("divide", self)

    __add__ = partialmethod(apply, "add")
    __sub__ = partialmethod(apply, "subtract")
    __mul__ = partialmethod(apply, "multiply")
    __truediv__ = partialmethod(apply, "divide")


Formula: TypeAlias = Callable[..., Element]
Index: TypeAlias = tuple[TensorView, int, int]
"""Indices that are read from data, with the stride and size of the axis that they index."""


def _same(x: Element) -> Element:
    return x


def _trace(
    formula: Formula, operands: Sequence[TensorView], first: Sequence[TensorView] = ()
) -> tuple[list[TensorView], Body]:
    """A body and its inputs: `first`, then the operands, except for constants with only one value."""
    inputs = [*first, *dict.fromkeys(view for view in operands if view.only_value is None)]
    given = tuple(
        [
            inputs.index(view) if (value := view.only_value) is None else (value.tobytes(), value.dtype)
            for view in operands
        ]
    )
    # A formula that is a value gives the same body each time, which a closure may not.
    trace = _remembered_body if issubclass(type(formula), tuple) else _body
    return inputs, trace(formula, tuple([view.dtype for view in inputs]), given)


def _body(formula: Formula, inputs: tuple[DType, ...], given: tuple[int | tuple[bytes, DType], ...]) -> Body:
    """It is given positions among its inputs, and constants."""
    body = BodyBuilder(inputs)
    elements = (
        Element(body, x) if isinstance(x, int) else Element.constant(body, np.frombuffer(*x).reshape(()))
        for x in given
    )
    return body.finish(formula(*elements).position)


_remembered_body = per_compilation(_body)


@per_compilation
def _generic_like(
    shape: Shape,
    reads: tuple[tuple[Shape, int, tuple[Lookup, ...]], ...],
    body: Body,
    order: tuple[int, ...],
    reduced: tuple[int, ...],
    combiner: Combiner | None,
) -> tuple[Attribute, Mapping[str, Attribute], Shape]:
    """Its type, its properties, and the strides of its result. The same layers of a model share them."""
    kept = [axis for axis in order if shape[axis] != 1]
    axes, strides = kept + [axis for axis in reduced if shape[axis] != 1], strides_in_order(shape, kept)
    properties = GenericOp.properties_of(
        extents=tuple(shape[axis] for axis in axes),
        reads=tuple(Access(tuple(own[axis] for axis in axes), at, lookups) for own, at, lookups in reads),
        write=Access(tuple(strides[axis] for axis in axes)),
        combiner=combiner if len(axes) > len(kept) else None,
        body=body,
    )
    return Form(bounds_of(shape[axis] for axis in kept), body.dtype).type, properties, strides


def _lookups(indices: Sequence[Index]) -> tuple[Lookup, ...]:
    return tuple(Lookup(position, stride, size) for position, (_, stride, size) in enumerate(indices))


class Emitter:
    """Inserts ops before `op`. Axes of size 1 get no dimension, and all the views given to it have elements."""

    op: Operation
    rewriter: PatternRewriter

    def __init__(self) -> None:
        self._constants: dict[Values, OpResult] = {}
        self._laid_out: dict[SSAValue, TensorView] = {}
        self.origins: dict[TensorView, TensorView] = {}
        """What each result of `fixed` is a copy of. A user that can do with that may leave the copy unused."""
        self.stored_as: dict[object, object] = {}
        """For a tensor of floats that only decodes packed weights or rounded blocks, what it decodes."""
        self._required: set[tuple[int, object]] = set()
        self.attributes: dict[object, dict[str, Attribute]] = {}
        """Users' attributes on constants, which are built anew where they are first needed."""

    def _add(self, kind: type[Op], operands: Sequence[SSAValue], form: Form, **literals: Any) -> OpResult:
        before = self.op
        while kind is ConstantOp and (parent := before.parent_op()) and not isinstance(parent, FuncOp):
            before = parent  # out of any branch or loop, so that all later ops can share the constant
        new = kind.build(operands, [form.type], location=self.op.location, **literals)
        return self.rewriter.insert(new, InsertPoint.before(before)).results[0]

    def require(self, size: int, message: str) -> None:
        """Stop the run if the size is negative."""
        if not is_nonnegative(size) and (size, self.op.parent) not in self._required:
            self._required.add((size, self.op.parent))
            self.rewriter.insert(RequireOp.build(location=self.op.location, size=size, message=message))

    def view_of(self, value: SSAValue) -> TensorView:
        """A tensor whose strides are sizes is first laid out by its bounds, once for all its users."""
        if isinstance(value.owner, PendingViewOp):
            return value.owner.view
        if (view := TensorView.of(value)).is_fixed or not view.size:
            return view
        if value not in self._laid_out:
            self._laid_out[value] = self.fixed(view)
            copy: Any = self._laid_out[value].base
            copy.op.detach()
            owner = value.owner
            start = InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)
            Rewriter.insert_op(copy.op, start)
        return self._laid_out[value]

    def fixed(self, view: TensorView) -> TensorView:
        """The view, or a copy of it if a generic could not read it."""
        if view.is_fixed:
            return view
        axes = [axis for axis, size in enumerate(view.shape) if size != 1 and view.strides[axis]]
        place = Place(view.permuted(axes).shape, view.permuted(axes).access)
        form = Form(bounds_of(place.extents), view.dtype)
        result = self._add(ExtractOp, [self.base_of(view)], form, place=place)
        copy = TensorView(result, view.dtype, view.shape, strides_in_order(view.shape, axes))
        self.origins[copy] = view
        return copy

    def resized(self, view: TensorView, shape: Shape) -> TensorView:
        """The view with sizes that are other formulas for its own, as the run checks."""
        if view.shape == shape:
            return view
        for own, wanted in zip(view.shape, shape, strict=True):
            self.require(-abs(own - wanted), f"the sizes {own} and {wanted} must be equal")
        return self.fixed(view.strided(shape, view.strides))

    def broadcast(self, view: TensorView, shape: Shape) -> TensorView:
        """Where a size may be 1 or the one that is wanted, the run decides."""
        stretched = view.broadcast(shape)
        if is_static(view.shape + shape):
            return stretched
        strides = list(stretched.strides)
        for axis, (own, wanted) in enumerate(zip(with_rank(view.shape, len(shape)), shape, strict=True)):
            if own not in (1, wanted):
                problem = f"the size {own} must be 1 or {wanted}, for {view.shape} to broadcast to {shape}"
                self.require(-least(abs(own - 1), abs(own - wanted)), problem)
                strides[axis] *= least(abs(own - 1), 1) * (wanted != 1)
        return self.fixed(stretched.strided(shape, strides))

    def packed(self, view: TensorView, room: int) -> TensorView:
        """A copy that is dense at its real size, in a flat tensor with this room."""
        axes = [axis for axis, size in enumerate(view.shape) if size != 1]
        strides, origin = dense_strides(view.shape), self.origins.get(view)
        flat = origin.strided([view.size], [1]) if origin and origin.strides == strides else None
        if view.only_value is not None:
            flat = view.strided([view.size], [0])
        if flat and flat.is_fixed and flat.bounds == (room,):
            return self.copy(flat, [0]).strided(view.shape, strides)
        copy = self.copy(view, range(len(view.shape)))
        if copy.strides == strides and copy.room == room:
            return copy
        place = Place(view.permuted(axes).shape, Access(tuple(strides[axis] for axis in axes)))
        result = self._add(AssembleOp, [self.base_of(copy)], Form((room,), view.dtype), places=(place,))
        return TensorView(result, view.dtype, view.shape, strides)

    def size(self, size: int) -> TensorView:
        """An int64 without axes."""
        if not isinstance(size, Size):
            return TensorView.filled(size, (), INT64)
        return TensorView.of(self._add(SizeOp, (), Form((), INT64), size=size))

    def base_of(self, view: TensorView) -> SSAValue:
        if not isinstance(base := view.base, Values):
            return base
        if base not in self._constants:
            self._constants[base] = self._add(ConstantOp, (), Form(base.array.shape, view.dtype), values=base)
            self._constants[base].owner.attributes.update(self.attributes.get(base, {}))
        return self._constants[base]

    def _generic(
        self,
        shape: Shape,
        inputs: Sequence[TensorView],
        body: Body,
        order: Sequence[int],
        reduced: Sequence[int] = (),
        combiner: Combiner | None = None,
        indices: Sequence[Index] = (),
    ) -> TensorView:
        """Iterates over the axes `order`, which is also the result's layout, and then over `reduced`."""
        reads = [(view.strides, view.offset, view.lookups) for view in inputs]
        if indices:
            reads[-1] = (*reads[-1][:2], _lookups(indices))
        type, properties, strides = _generic_like(shape, tuple(reads), body, (*order,), (*reduced,), combiner)
        operands = [self.base_of(view) for view in inputs]
        new = GenericOp.create(
            operands=operands, result_types=[type], properties=properties, location=self.op.location
        )
        return TensorView(
            self.rewriter.insert(new, InsertPoint.before(self.op)).result, body.dtype, shape, strides
        )

    def map(self, formula: Formula, *operands: TensorView) -> TensorView:
        """Apply a formula to views of one shape. What they all repeat is computed once."""
        order = [axis for axis in main_operand(operands).order if any(x.strides[axis] for x in operands)]
        return self._generic(operands[0].shape, *_trace(formula, operands), order)

    def generic(
        self,
        formula: Formula,
        operands: Sequence[TensorView],
        reduced: int = 0,
        combiner: Combiner | None = None,
        indices: Sequence[TensorView] = (),
    ) -> TensorView:
        """A row-major result that combines along the last `reduced` axes. Lookups count among `indices`."""
        axes = range(len(shape := operands[0].shape))
        kept = len(axes) - reduced
        return self._generic(shape, *_trace(formula, operands, indices), axes[:kept], axes[kept:], combiner)

    def convert(self, view: TensorView, dtype: DType) -> TensorView:
        if view.dtype == dtype:
            return view
        if (array := view.array) is not None:
            converted = OPERATIONS["convert"].evaluate([compacted(array)], dtype)
            return TensorView.of_array(converted).broadcast(view.shape)
        return self.map(lambda x: x.to(dtype), view)

    def reduce(
        self, combiner: Combiner, formula: Formula, source: TensorView, axes: Sequence[int]
    ) -> TensorView:
        """The result keeps the source's shape, and repeats along `axes`."""
        order = [axis for axis in source.order if axis not in axes and source.strides[axis]]
        reduced = [axis for axis in source.order if axis in axes]
        return self._generic(source.shape, *_trace(formula, [source]), order, reduced, combiner)

    def contract(self, lhs: TensorView, rhs: TensorView, summed: int, dtype: DType) -> TensorView:
        """Sum the products along the last `summed` axes. The result is row-major."""
        body = BodyBuilder([lhs.dtype, rhs.dtype])
        product = Element(body, 0).to(working_type(dtype)) * Element(body, 1).to(working_type(dtype))
        axes = range(len(lhs.shape))
        sums = self._generic(
            lhs.shape, [lhs, rhs], body.finish(product.position), axes[:-summed], axes[-summed:], "add"
        )
        return self.convert(sums.without(axes[-summed:]), dtype)

    def gather(self, source: TensorView, indices: Sequence[Index], order: Sequence[int]) -> TensorView:
        inputs = [*(view for view, _, _ in indices), source]
        body = Body(tuple(view.dtype for view in inputs))
        return self._generic(source.shape, inputs, body, order, indices=indices)

    def overwrite(
        self, places: TensorView, indices: Sequence[Index], updates: TensorView, combiner: Combiner | None
    ) -> SSAValue:
        """A copy of the base of `places`, with the updates written in row-major order."""
        inputs, body = _trace(_same, [updates], [view for view, _, _ in indices])
        axes = [axis for axis, size in enumerate(places.shape) if size != 1]
        destination = self.base_of(places)
        return self._add(
            OverwriteOp,
            [destination, *map(self.base_of, inputs)],
            Form(TensorView.of(destination).shape, places.dtype),
            extents=tuple(places.shape[axis] for axis in axes),
            reads=tuple(view.permuted(axes).access for view in inputs),
            write=places.permuted(axes).access._replace(lookups=_lookups(indices)),
            combiner=combiner,
            body=body,
        )

    def copy(self, view: TensorView, order: Sequence[int]) -> TensorView:
        """A whole view with its axes in this order."""
        if (array := view.array) is not None and view.distinct == view.size:
            laid_out = np.require(array.transpose(order), requirements="C")
            return TensorView(Values(laid_out), view.dtype, view.shape, strides_in_order(view.shape, order))
        return self._generic(view.shape, *_trace(_same, [view]), order)

    def assemble(
        self, shape: Shape, order: Sequence[int], pieces: Sequence[tuple[TensorView, Access]]
    ) -> TensorView:
        """Each piece goes where its access, over the piece's own axes, says."""
        values: list[SSAValue] = []
        places: list[Place] = []
        for piece, (strides, offset, _) in pieces:
            axes = sorted(
                (a for a, size in enumerate(piece.shape) if size != 1), key=lambda a: -most_of(strides[a])
            )
            if (
                not piece.is_whole
                or piece.only_value is not None
                or [a for a in piece.order if a in axes] != axes
            ):
                piece = self._generic(piece.shape, *_trace(_same, [piece]), axes)
            values.append(self.base_of(piece))
            access = Access(tuple(strides[axis] for axis in axes), offset)
            places.append(Place(tuple(piece.shape[axis] for axis in axes), access))
        form = Form(bounds_of(shape[axis] for axis in order if shape[axis] != 1), pieces[0][0].dtype)
        result = self._add(AssembleOp, values, form, places=tuple(places))
        return TensorView(result, form.dtype, shape, strides_in_order(shape, order))

    def materialize(self, view: TensorView) -> SSAValue:
        """A value of the view's own shape, which may be empty."""
        form, rows = Form(view.shape, view.dtype), list(range(len(view.shape)))
        if not view.size:
            empty = self.base_of(view.on(Values(np.empty(view.bounds, view.dtype))))
            return empty if empty.type == form.type else self._add(ReshapeOp, [empty], form, prefix=True)
        if not is_static(view.shape):
            origin, room = self.origins.get(view, view), math.prod(view.bounds)
            if isinstance(base := origin.base, SSAValue) and origin.access == Access(
                dense_strides(view.shape)
            ):
                if base.type == form.type:
                    return base
                if (form_of(base).size, origin.room) == (view.size, room):
                    return self._add(ReshapeOp, [base], form)
            copy = self.packed(view, room)
            return self._add(ReshapeOp, [self.base_of(copy)], form, prefix=True)
        if not view.is_whole or view.order != rows:
            view = self.copy(view, rows)
        if isinstance(view.base, Values) and view.base.array.shape != view.shape:
            view = view.on(Values(view.base.array.reshape(view.shape)))
        value = self.base_of(view)
        return value if value.type == form.type else self._add(ReshapeOp, [value], form)


@irdl_op_definition
class PendingViewOp(Op):
    """Stands for a decomposed op's result until its users are decomposed too. The pass ends by erasing it."""

    name = "tensor.pending_view"
    result = result_def(TensorType)
    view = literal_def(TensorView)


@dataclass
class Decomposition(LoweringPattern):
    """A subclass's `lower` takes the op and its operands' views, and gives a view of the op's result.

    It is not called for an empty result, and gives None to leave the op to a later pattern. The patterns for one
    function share an emitter.
    """

    emit: Emitter

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        form = form_of(op.results[0])
        self.emit.op, self.emit.rewriter = op, rewriter
        for size in sizes_in(form.shape):
            self.emit.require(size, f"the size {size} is negative")
        view = (
            self.lower(op, *map(self.emit.view_of, op.operands)) if form.size else TensorView.filled(0, *form)
        )
        if view is None:  # what has been inserted is remembered, and serves the next pattern
            rewriter.has_done_action = False
            return
        pending = PendingViewOp.create(result_types=op.result_types)
        pending.view = view
        rewriter.replace(op, pending)
