"""Values that are errors for a standard operator, and that its formula would turn into a result.

Each entry gets a node's inputs and attributes as its converter would. Gathers and scatters need none for
indices beyond either end, where they stop the run themselves.
"""

from collections.abc import Callable
from typing import Any

from twc.dialects.core.elements import is_integer
from twc.dialects.tensor.builder import Tensor, require, require_in_range


def _divisor(a: Tensor, b: Tensor, **_: Any) -> None:
    if is_integer(b.dtype) and a.size:
        require(b != 0, "integer division by zero")


def _lengths(lengths: Tensor | None, steps: int) -> None:
    if lengths is not None:
        require((lengths >= 0) & (lengths <= steps), f"a sequence's length is not from 0 to {steps}")


def _recurrent(x: Tensor, *inputs: Tensor | None, layout: int = 0, **_: Any) -> None:
    _lengths(inputs[3] if len(inputs) > 3 else None, x.shape[bool(layout)])


def _attention(q: Tensor, k: Tensor, *inputs: Tensor | None, **_: Any) -> None:
    if len(inputs) > 4:
        past, lengths = inputs[2], inputs[4]
        _lengths(lengths, k.shape[-2] + (0 if past is None else past.shape[-2]))


def _targets(scores: Tensor, targets: Tensor, *_: Any, ignore_index: int | None = None, **__: Any) -> None:
    targets, classes = targets.astype("int64"), scores.shape[1]
    is_class = (targets >= 0) & (targets < classes)
    is_valid = is_class if ignore_index is None else is_class | (targets == ignore_index)
    require(is_valid, f"a target is not one of the {classes} classes")


def _positions(x: Tensor, cosines: Tensor, sines: Tensor, positions: Tensor | None = None, **_: Any) -> None:
    if positions is not None:
        require_in_range(positions, cosines.shape[0], "a position")


def _write_indices(cache: Tensor, update: Tensor, starts: Tensor | None = None, **_: Any) -> None:
    if starts is not None:
        require(starts >= 0, "a write index is negative")


RANGES: dict[str, Callable[..., None]] = {
    "Attention": _attention,
    "Div": _divisor,
    "GRU": _recurrent,
    "GroupedMatMul": lambda x, weights, groups, *_, **__: require_in_range(groups, len(weights), "a group"),
    "LSTM": _recurrent,
    "MaxUnpool": lambda x, indices, *_, **__: require(indices >= 0, "an index is negative"),
    "Mod": _divisor,
    "NegativeLogLikelihoodLoss": _targets,
    "RNN": _recurrent,
    "ReverseSequence": lambda x, lengths, *, time_axis=0, **_: _lengths(lengths, x.shape[time_axis]),
    "RoiAlign": lambda x, rois, batches, **_: require_in_range(batches, x.shape[0], "a batch index"),
    "RotaryEmbedding": _positions,
    "TensorScatter": _write_indices,
}
