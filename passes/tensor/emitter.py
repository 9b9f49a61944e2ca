"""Builds structured ops from views, for the patterns that decompose named ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.irdl import irdl_op_definition, result_def
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from twc.dialects.core.access import Access, Lookup
from twc.dialects.core.body import Body, BodyBuilder
from twc.dialects.core.elements import Array, DType, Number
from twc.dialects.core.op import Op, literal_def
from twc.dialects.core.operations import OPERATIONS, Combiner
from twc.dialects.core.rewriting import LoweringPattern
from twc.dialects.core.values import Values
from twc.dialects.tensor.ops import ConstantOp, Form, ReshapeOp, form_of
from twc.dialects.tensor.ops.named import Shape, working_type
from twc.dialects.tensor.structured import AssembleOp, GenericOp, OverwriteOp, Place
from twc.passes.tensor.views import TensorView, compacted, main_operand, strides_in_order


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
    body = BodyBuilder([view.dtype for view in inputs])
    elements = (
        Element(body, inputs.index(view))
        if (value := view.only_value) is None
        else Element.constant(body, value)
        for view in operands
    )
    return inputs, body.finish(formula(*elements).position)


def _lookups(indices: Sequence[Index]) -> tuple[Lookup, ...]:
    return tuple(Lookup(position, stride, size) for position, (_, stride, size) in enumerate(indices))


class Emitter:
    """Inserts ops before `op`. Axes of size 1 get no dimension, and all the views given to it have elements."""

    op: Operation
    rewriter: PatternRewriter

    def __init__(self) -> None:
        self._constants: dict[Values, OpResult] = {}
        self.attributes: dict[object, dict[str, Attribute]] = {}
        """Users' attributes on constants, which are built anew where they are first needed."""

    def _add(self, kind: type[Op], operands: Sequence[SSAValue], form: Form, **literals: Any) -> OpResult:
        before = self.op
        while kind is ConstantOp and (parent := before.parent_op()) and not isinstance(parent, FuncOp):
            before = parent  # out of any branch or loop, so that all later ops can share the constant
        new = kind.build(operands, [form.type], location=self.op.location, **literals)
        return self.rewriter.insert(new, InsertPoint.before(before)).results[0]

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
        kept = [axis for axis in order if shape[axis] > 1]
        reduced = [axis for axis in reduced if shape[axis] > 1]
        axes, strides = kept + reduced, strides_in_order(shape, kept)
        reads = [view.permuted(axes).access for view in inputs]
        if indices:
            reads[-1] = reads[-1]._replace(lookups=_lookups(indices))
        result = self._add(
            GenericOp,
            [self.base_of(view) for view in inputs],
            Form(tuple(shape[axis] for axis in kept), body.dtype),
            extents=tuple(shape[axis] for axis in axes),
            reads=tuple(reads),
            write=Access(tuple(strides[axis] for axis in axes)),
            combiner=combiner if reduced else None,
            body=body,
        )
        return TensorView(result, body.dtype, shape, strides)

    def map(self, formula: Formula, *operands: TensorView) -> TensorView:
        """Apply a formula to views of one shape. What they all repeat is computed once."""
        order = [axis for axis in main_operand(operands).order if any(x.strides[axis] for x in operands)]
        return self._generic(operands[0].shape, *_trace(formula, operands), order)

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
        axes = [axis for axis, size in enumerate(places.shape) if size > 1]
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
            axes = sorted((a for a, size in enumerate(piece.shape) if size > 1), key=lambda a: -strides[a])
            if (
                not piece.is_whole
                or piece.only_value is not None
                or [a for a in piece.order if a in axes] != axes
            ):
                piece = self._generic(piece.shape, *_trace(_same, [piece]), axes)
            values.append(self.base_of(piece))
            access = Access(tuple(strides[axis] for axis in axes), offset)
            places.append(Place(tuple(piece.shape[axis] for axis in axes), access))
        form = Form(tuple(shape[axis] for axis in order if shape[axis] > 1), pieces[0][0].dtype)
        result = self._add(AssembleOp, values, form, places=tuple(places))
        return TensorView(result, form.dtype, shape, strides_in_order(shape, order))

    def materialize(self, view: TensorView) -> SSAValue:
        """A value of the view's own shape, which may be empty."""
        form, rows = Form(view.shape, view.dtype), list(range(len(view.shape)))
        if not view.size:
            return self.base_of(view.on(Values(np.empty(*form))))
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


def view_of(value: SSAValue) -> TensorView:
    return value.owner.view if isinstance(value.owner, PendingViewOp) else TensorView.of(value)


@dataclass
class Decomposition(LoweringPattern):
    """A subclass's `lower` takes the op and its operands' views, and gives a view of the op's result.

    It is not called for an empty result. The patterns for one function share an emitter.
    """

    emit: Emitter

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        form = form_of(op.results[0])
        self.emit.op, self.emit.rewriter = op, rewriter
        pending = PendingViewOp.create(result_types=op.result_types)
        pending.view = (
            self.lower(op, *map(view_of, op.operands)) if form.size else TensorView.filled(0, *form)
        )
        rewriter.replace(op, pending)
