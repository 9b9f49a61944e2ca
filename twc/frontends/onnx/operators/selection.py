"""Operators whose results have a length that depends on data."""

from twc.dialects.core.elements import INT64
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, as_axis, require
from twc.dialects.tensor.ops import BroadcastOp
from twc.frontends.layers.formulas import formulas_of, require_shape
from twc.frontends.layers.selection import non_max_suppression, unique
from twc.frontends.onnx.conversion.registry import operator


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    source = x.node.operands[0] if x.ndim == 1 and x.node.op is BroadcastOp else None
    if source is not None and formulas_of(Tensor(source.node, source.index)) == [1]:
        return twct.arange(x.size)[None]  # as old exporters spell a range
    if not x.ndim:
        return twct.zeros(0, twct.nonzero(x[None])[0].size, dtype=INT64)
    return twct.stack(twct.nonzero(x))


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.ndim != 1:
        raise Error(f"the condition must have one axis, not the shape {condition.shape}")
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(x, axis))
    return twct.take(x, twct.nonzero(condition[: x.shape[axis]])[0], axis)


@operator("Unique")
def unique_(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(x, axis))
    return unique(x, axis, ascending=bool(sorted))


@operator("NonMaxSuppression")
def non_max_suppression_(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    message = f"boxes of shape {boxes.shape} do not suit scores of shape {scores.shape}"
    if scores.ndim != 3:
        raise Error(message)
    require_shape(boxes.shape, [shape := (scores.shape[0], scores.shape[2], 4)], message)
    first, second = twct.split(boxes.reshape(shape), 2, 2)
    if center_point_box:
        corners = [first - second / 2, first + second / 2]
    else:
        corners = [twct.minimum(first, second), twct.maximum(first, second)]
    overlap = twct.zeros(()) if iou_threshold is None else iou_threshold.reshape(())
    require((overlap >= 0) & (overlap <= 1), "iou_threshold is not from 0 to 1")
    is_candidate = twct.constant(True) if score_threshold is None else scores > score_threshold.reshape(())
    count = twct.constant(0) if most is None else most.reshape(())
    (known,) = formulas_of(count) or [count]
    return non_max_suppression(twct.concatenate(corners, 2), scores, is_candidate, overlap, known)
