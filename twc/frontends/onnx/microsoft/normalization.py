"""Layer normalizations that also add a residual, or look embeddings up."""

from collections.abc import Sequence

from twc.dialects.core.elements import FLOAT32, INT32
from twc.dialects.core.errors import Error
from twc.dialects.core.sizes import least_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, require_in_range, widened
from twc.dialects.tensor.ops import check_broadcasts_to
from twc.frontends.onnx.conversion.registry import operator
from twc.frontends.onnx.microsoft.domain import DOMAIN, biased, check_shape
from twc.frontends.onnx.operators.normalization import layer_normalization, simplified_layer_normalization
from twc.frontends.onnx.operators.quantization import dequantize_linear


def _residual_sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    check_broadcasts_to(skip.shape, x.shape)
    return biased(widened(x) + widened(skip), bias)


@operator("SkipLayerNormalization", domain=DOMAIN)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _residual_sum(x, skip, bias)
    y, *statistics = layer_normalization(total, widened(gamma), beta, epsilon=epsilon)
    return [y.astype(x.dtype), *statistics, total.astype(x.dtype)]


@operator("SkipSimplifiedLayerNormalization", domain=DOMAIN)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _residual_sum(x, skip, bias)
    y, inverse = simplified_layer_normalization(total, widened(gamma), epsilon=epsilon)
    return [y.astype(x.dtype), twct.zeros_like(inverse, FLOAT32), inverse, total.astype(x.dtype)]


def _rows(table: Tensor, ids: Tensor, name: str) -> Tensor:
    require_in_range(ids, len(table), name)
    return twct.take(table, ids, 0)


def _look_up(
    ids: Tensor, segment_ids: Tensor | None, position_ids: Tensor | None, tables: Sequence[Tensor | None]
) -> list[Tensor]:
    """The rows of the tables of words, of positions and, if there is one, of segments."""
    words, positions, segments = tables
    assert words is not None and positions is not None
    if ids.ndim != 2:
        raise Error(f"'input_ids' must have two axes, not the shape {ids.shape}")
    if (segment_ids is None) != (segments is None):
        raise Error("needs both 'segment_ids' and 'segment_embedding', or neither")
    check_shape("segment_ids", segment_ids, ids.shape)
    check_shape("position_ids", position_ids, ids.shape, (1, ids.shape[1]))
    if position_ids is None:
        if least_of(ids.shape[1]) > len(positions):
            raise Error(f"has embeddings for {len(positions)} positions, not for {ids.shape[1]}")
        position_ids = twct.arange(ids.shape[1])
    rows = [_rows(words, ids, "a word's id"), _rows(positions, position_ids, "a position")]
    if segments is not None and segment_ids is not None:
        rows.append(_rows(segments, segment_ids, "a segment's id"))
    return rows


def _lengths(ids: Tensor, mask: Tensor | None) -> Tensor:
    check_shape("mask", mask, ids.shape)
    return twct.zeros(ids.shape[0], dtype=INT32) if mask is None else (mask == 1).sum(1).astype(INT32)


@operator("EmbedLayerNormalization", domain=DOMAIN)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor | None]:
    first, *others = map(widened, _look_up(ids, segment_ids, position_ids, (words, positions, segments)))
    total = sum(others, first)
    y = twct.LayerNorm(total, gamma, beta, eps=epsilon).astype(words.dtype)
    return [y, _lengths(ids, mask), total.astype(words.dtype)]


@operator("QEmbedLayerNormalization", domain=DOMAIN)
def quantized_embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *parameters: Tensor | None,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    """`parameters` are the scales of the three tables, of gamma and of beta, then their zero points."""

    def real(number: int, integers: Tensor) -> Tensor:
        scale, zero_point = parameters[number::5]
        if scale is None:
            raise Error("needs a scale for each quantized input")
        return dequantize_linear(integers, scale, zero_point)

    rows = _look_up(ids, segment_ids, None, (words, positions, segments))
    first, *others = (real(number, integers) for number, integers in enumerate(rows))
    y = twct.LayerNorm(sum(others, first), real(3, gamma), real(4, beta), eps=epsilon)
    return [y, _lengths(ids, mask)]
