"""The last step of an SSD detector: boxes from anchors, and the best of those that do not overlap."""

from collections.abc import Sequence

import numpy as np

from twc.dialects.core.elements import FLOAT32, INT32
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.loops import accumulate
from twc.frontends.layers.ranking import top_k
from twc.frontends.layers.selection import overlaps
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.operand import Operand, require_rank, require_same_type

_MOST_DETECTIONS = 10_000


def _corners(encoded: Tensor, anchors: Tensor, scales: Sequence[float]) -> Tensor:
    """From (y, x, height, width) relative to the anchors, to (top, left, bottom, right)."""
    relative = encoded / np.asarray(scales, FLOAT32)
    centres, halves = (
        relative[:, :2] * anchors[:, 2:] + anchors[:, :2],
        twct.exp(relative[:, 2:]) * anchors[:, 2:] / 2,
    )
    return twct.concatenate([centres - halves, centres + halves], 1)


def _suppressed(boxes: Tensor, scores: Tensor, count: int, least: float, most_overlap: float) -> list[Tensor]:
    """For each row of scores, the `count` best boxes that overlap no better one, and their scores, or -inf."""

    def take_best(_: Tensor, left: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        best = left.argmax(1).astype(INT32)
        is_out = (overlaps(twct.take(boxes, best, 0)[:, None], boxes) > most_overlap) | (
            twct.arange(len(boxes), dtype=INT32) == best[:, None]
        )
        return [twct.where(is_out, -np.inf, left)], [best, left.max(1)]

    _, chosen = accumulate(count, [twct.where(scores >= least, scores, -np.inf)], take_best)
    return [each.T.reshape(-1) for each in chosen]


@operator("TFLite_Detection_PostProcess", on=[FLOAT32])
def detection_postprocess(
    encoded: Operand,
    scores: Operand,
    anchors: Operand,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Tensor]:
    """Gives boxes, classes, scores and their count, with zeros beyond that count."""
    require_same_type(encoded, scores, anchors)
    require_rank(encoded, 3)
    require_rank(scores, 3)
    if not (
        scores.shape[:2] == encoded.shape[:2] == (1, len(anchors)) and 0 <= scores.shape[2] - num_classes <= 1
    ):
        raise Error(
            f"scores of shape {list(scores.shape)} do not suit {len(anchors)} anchors and {num_classes} classes"
        )
    slots = max_detections * max_classes_per_detection
    if (
        min(max_detections, max_classes_per_detection, detections_per_class, num_classes) < 1
        or slots > _MOST_DETECTIONS
    ):
        raise Error(f"it must give from 1 to {_MOST_DETECTIONS:,} detections")
    boxes = _corners(encoded[0, :, :4], anchors, (y_scale, x_scale, h_scale, w_scale))
    by_class, thresholds = scores[0, :, -num_classes:], (nms_score_threshold, nms_iou_threshold)
    if use_regular_nms:
        each = min(detections_per_class, max_detections)
        places, candidates = _suppressed(boxes, by_class.T, each, *thresholds)
        best, order = top_k(candidates, min(max_detections, candidates.size))
        places, classes = twct.take(places, order), order // each
    else:
        each = min(max_classes_per_detection, num_classes)
        places, highest = _suppressed(boxes, by_class.max(1)[None], max_detections, *thresholds)
        best, classes = top_k(twct.take(by_class, places, 0), each)
        best = twct.where(highest[:, None] > -np.inf, best, -np.inf).reshape(-1)
        places, classes = twct.repeat(places, each), classes.reshape(-1)
    found = best > -np.inf
    columns = [twct.take(boxes, places, 0).T, classes.astype(FLOAT32), best]
    padded = [twct.pad(twct.where(found, x, 0).T, {0: (0, slots - len(found))})[None] for x in columns]
    return [*padded, found.sum(keepdims=True).astype(FLOAT32)]
