"""Finds the factors of a product in types that the machine multiplies, even if the model has widened them."""

from itertools import product

import numpy as np

from twc.dialects.core.elements import FLOAT32, INT8, STORAGE_ONLY, UINT8, DType, product_type
from twc.dialects.opcode.operand_rules import MATRIX_TYPES, weights_suit
from twc.dialects.opcode.timing import matrix_type
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor.ops import ConstantOp
from twc.dialects.tensor.ops.named import working_type
from twc.dialects.tensor.structured import GenericOp
from twc.passes.tensor.emitter import Emitter
from twc.passes.tensor.views import TensorView, compacted


def _before_conversion(view: TensorView, dtype: DType) -> TensorView | None:
    """What the view is a plain conversion of, if that has this type and fits in the view's."""
    op = getattr(view.base, "owner", None)
    if not isinstance(op, GenericOp) or op.combiner or op.body.inputs != (dtype,):
        return None
    if [step.operation for step in op.body.steps] != ["convert"] or not np.can_cast(dtype, view.dtype):
        return None
    base = op.inputs[0].owner.values if isinstance(op.inputs[0].owner, ConstantOp) else op.inputs[0]
    source = TensorView(base, dtype, op.extents, *op.reads[0])
    return view.composed(TensorView(op.result, view.dtype, op.extents, *op.write), source)


def _narrowed(emit: Emitter, view: TensorView, dtype: DType) -> TensorView | None:
    """The same values in a type that is no wider, if that takes no work at run time."""
    if view.dtype == dtype:
        return view
    if not view.is_constant:
        return _before_conversion(view, dtype)
    # Folding may have widened a constant to the type of the sums. One that is still narrow stays as it is.
    if view.dtype.itemsize < 4 and view.only_value is None:
        return None
    narrow = emit.convert(view, dtype)
    assert narrow.array is not None and view.array is not None
    is_exact = np.array_equal(compacted(narrow.array).astype(view.dtype), compacted(view.array))
    return narrow if is_exact else None


def _as_stored(view: TensorView) -> TensorView:
    """The 16-bit floats that the view widens, if they lie in memory anyway, as weights and caches do."""
    found = (_before_conversion(view, dtype) for dtype in STORAGE_ONLY if view.dtype == FLOAT32)
    return next((x for x in found if x and _is_stored(x)), view)


def _as_bytes(view: TensorView) -> TensorView:
    """The constant of 8-bit integers that the view widens to float32, if there is one."""
    found = (_before_conversion(view, dtype) for dtype in (INT8, UINT8) if view.dtype == FLOAT32)
    return next((x for x in found if x and x.is_constant and _is_stored(x)), view)


def _is_stored(view: TensorView) -> bool:
    """Otherwise the kernel that computes it can as well write it in float32."""
    return view.only_value is None and not isinstance(getattr(view.base, "owner", None), GenericOp)


def narrow_factors(
    emit: Emitter, result: DType, lhs: TensorView, rhs: TensorView, *fill: TensorView
) -> list[TensorView]:
    """The operands for a contraction whose sums become `result`. A `fill` keeps the type of `lhs`."""
    target = get_target(emit.op)
    array_types = [*target.matrix.cycles_per_row] if target.matrix else []
    array_types += ["bfloat16"] * (
        bool(target.cpu_matrix) or (target.has_opcode("dot_bfloat16") and not target.timed)
    )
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
    lhs, rhs = (stored if (stored := _as_stored(x)).is_constant else x for x in (lhs, rhs))
    if not target.timed and working_type(result) == FLOAT32:
        rhs = _as_bytes(rhs) if lhs.dtype == FLOAT32 else rhs
        lhs = _as_bytes(lhs) if rhs.dtype == FLOAT32 and not fill else lhs
        # A CPU widens weights in its registers. A run-time lhs is read for every panel, so it goes first.
        keeps_lhs, rhs = lhs.is_constant and _is_stored(lhs) and not fill, _as_stored(rhs)
        lhs, *others = (x if keeps_lhs else emit.convert(x, FLOAT32) for x in (lhs, *fill))
        return [lhs, rhs if _is_stored(rhs) else emit.convert(rhs, FLOAT32), *others]
    # Weights are widened on chip, a tile at a time. Converted beforehand, anything else is converted only once.
    lhs, rhs = (
        x if x.is_constant and _is_stored(x) else emit.convert(x, working_type(x.dtype)) for x in (lhs, rhs)
    )
    return [lhs, rhs, *(emit.convert(x, lhs.dtype) for x in fill)]
