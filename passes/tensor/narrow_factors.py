"""Finds the factors of a product in types that the matrix unit takes, even if the model has widened them."""

from itertools import product

import numpy as np

from twc.dialects.core.elements import DType
from twc.dialects.opcode.instruction_set import MATRIX_TYPES, weights_suit
from twc.dialects.opcode.timing import matrix_type
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor.ops.named import working_type
from twc.dialects.tensor.structured import GenericOp
from twc.dialects.tile.ops import product_type
from twc.passes.tensor.emitter import Element, Emitter
from twc.passes.tensor.views import TensorView, compacted


def _before_conversion(view: TensorView, dtype: DType) -> TensorView | None:
    """What the view is a plain conversion of, if that has this type and fits in the view's."""
    op = getattr(view.base, "owner", None)
    if not isinstance(op, GenericOp) or op.combiner or op.body.inputs != (dtype,):
        return None
    if [step.operation for step in op.body.steps] != ["convert"] or not np.can_cast(dtype, view.dtype):
        return None
    source = TensorView(op.inputs[0], dtype, op.extents, *op.reads[0])
    return view.composed(TensorView(op.result, view.dtype, op.extents, *op.write), source)


def _narrowed(emit: Emitter, view: TensorView, dtype: DType) -> TensorView | None:
    """The same values in a type that is no wider, if that takes no work at run time."""
    if view.dtype == dtype:
        return view
    if view.array is None:
        return _before_conversion(view, dtype)
    # Folding may have widened a constant to the type of the sums. One that is still narrow stays as it is.
    if view.dtype.itemsize < 4 and view.only_value is None:
        return None
    narrow = emit.convert(view, dtype)
    assert narrow.array is not None
    is_exact = np.array_equal(compacted(narrow.array).astype(view.dtype), compacted(view.array))
    return narrow if is_exact else None


def _widened(emit: Emitter, view: TensorView, in_flash: bool) -> TensorView:
    """A constant in flash is converted at run time, as reading twice the bytes would take longer."""
    if in_flash and view.only_value is None and view.dtype != working_type(view.dtype):
        return emit.map(Element.widened, view)
    return emit.convert(view, working_type(view.dtype))


def narrow_factors(
    emit: Emitter, result: DType, lhs: TensorView, rhs: TensorView, *fill: TensorView
) -> list[TensorView]:
    """The operands for a contraction whose sums become `result`. A `fill` keeps the type of `lhs`."""
    target = get_target(emit.op)
    array_types = target.matrix.cycles_per_row if target.matrix else ()
    for left, right in product(MATRIX_TYPES, repeat=2):  # the narrowest come first
        is_taken = weights_suit(right, left) and matrix_type(left) in array_types
        if (
            is_taken
            and product_type(left, right) == working_type(result)
            and (x := _narrowed(emit, lhs, left))
        ):
            others = [_narrowed(emit, rhs, right), *(_narrowed(emit, each, left) for each in fill)]
            if all(others):
                return [x, *filter(None, others)]
    if not target.timed and lhs.dtype.itemsize > rhs.dtype.itemsize:
        rhs = emit.convert(rhs, lhs.dtype)  # a CPU multiplies pairs of 16-bit integers
    # Converted beforehand, each element is converted once and not for each of its products.
    return [_widened(emit, view, in_flash=target.flash is not None) for view in (lhs, rhs, *fill)]
