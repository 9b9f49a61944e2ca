"""Operators that read or write at positions which may come from data."""

from twc.dialects.core.elements import INT64, is_float
from twc.dialects.core.errors import Error
from twc.dialects.core.operations import Combiner
from twc.dialects.core.sizes import most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, along, as_axes, as_axis, widened
from twc.frontends.layers.formulas import require_shape
from twc.frontends.layers.indexing import counting, element_coordinates
from twc.frontends.onnx.conversion.registry import Int, operator
from twc.frontends.onnx.operators.attributes import choose, one_of

REDUCTIONS: dict[str, Combiner | None] = {
    "none": None,
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "add",
}


def _checked_coordinates(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    axis = as_axis(x, axis)
    if indices.ndim != x.ndim or any(
        most_of(x.shape[i] - indices.shape[i]) < 0 for i in range(x.ndim) if i != axis
    ):
        raise Error(f"indices of shape {indices.shape} do not suit the shape {x.shape}")
    return element_coordinates(indices, axis)


def _check_updates(updates: Tensor, shape: tuple[int, ...]) -> None:
    require_shape(updates.shape, [shape], f"needs updates of shape {shape}, not {updates.shape}")


def _columns(indices: Tensor) -> list[Tensor]:
    return [indices[..., i] for i in range(indices.shape[-1])]


def _scatter(x: Tensor, coordinates: list[Tensor], updates: Tensor, reduction: str) -> Tensor:
    if reduction != "mean":
        wide = widened(x) if reduction in ("add", "mul") and is_float(x.dtype) else x
        combiner = choose("reduction", reduction, REDUCTIONS)
        return twct.scatter(wide, coordinates, updates, combiner=combiner).astype(x.dtype)
    wide = widened(x) if is_float(x.dtype) or x.dtype.itemsize == 8 else x.astype(INT64)
    sums = twct.scatter(wide, coordinates, updates, combiner="add")
    counts = twct.scatter(twct.ones_like(wide), coordinates, 1, combiner="add")
    return (sums / counts if is_float(x.dtype) else sums // counts).astype(x.dtype)


operator("Gather")(twct.take)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return twct.gather(x, _checked_coordinates(x, indices, axis))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    message = f"shapes {x.shape} and {indices.shape} do not share {batch_dims} batch axes"
    if not 0 <= batch_dims < indices.ndim:
        raise Error(message)
    require_shape(x.shape[:batch_dims], [indices.shape[:batch_dims]], message)
    return twct.gather(x, [counting(indices.shape[:-1], i) for i in range(batch_dims)] + _columns(indices))


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    _check_updates(updates, indices.shape)
    return _scatter(x, _checked_coordinates(x, indices, axis), updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    _check_updates(updates, (*indices.shape[:-1], *x.shape[indices.shape[-1] :]))
    if not indices.shape[-1]:  # no coordinates address the whole tensor
        return _scatter(x[None], [twct.zeros(indices.shape[:-1], dtype=INT64)], updates, reduction)[0]
    return _scatter(x, _columns(indices), updates, reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, mode: str, axis: int
) -> Tensor:
    axis = as_axis(cache, axis)
    places = [counting(update.shape[: axis + 1], i) for i in range(axis + 1)]
    if starts is not None:
        places[axis] += starts.reshape(along(0, axis + 1, cache.shape[0]))
    if one_of("mode", mode, "linear", "circular") == "circular":
        places[axis] %= cache.shape[axis]
    return twct.scatter(cache, places, update)


@operator("OneHot", since=9)
def one_hot_from_zero(indices: Tensor, depth: Int, values: Tensor, *, axis: int) -> Tensor:
    hot = twct.one_hot(indices.astype(INT64), depth, bool)
    off, on = values.reshape(2)
    return twct.where(twct.moveaxis(hot, -1, axis), on, off)


@operator("OneHot", since=11)
def one_hot(indices: Tensor, depth: Int, values: Tensor, *, axis: int) -> Tensor:
    indices = indices.astype(INT64)
    return one_hot_from_zero(twct.where(indices < 0, indices + depth, indices), depth, values, axis=axis)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    batch_axis, time_axis = as_axes(x, [batch_axis, time_axis])
    times, lengths = (
        counting(x.shape, time_axis),
        lengths.reshape(along(batch_axis, x.ndim, x.shape[batch_axis])),
    )
    return twct.take_along_axis(x, twct.where(times < lengths, lengths - 1 - times, times), time_axis)
