"""Attention over (batch, position, feature), its caches of keys and values, and rotary embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twc.dialects.core.elements import FLOAT32
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.sizes import greatest, most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, require, require_in_range, widened
from twc.frontends.onnx.conversion.registry import Int, operator
from twc.frontends.onnx.microsoft.domain import DOMAIN, biased, check_shape, refuse_if_given
from twc.frontends.onnx.microsoft.quantized import matmul_integer_to_float


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """From (batch, position, feature) to (batch, head, position, feature)."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise Error(f"a tensor of shape {x.shape} does not split into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _joined_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * width)


def _parts(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """The query's, the key's and the value's shares of the last axis."""
    if len(sizes) != 3 or min(sizes) < 1 or sum(sizes) != x.shape[-1]:
        raise Error(f"{x.shape[-1]} features do not split into a query, a key and a value of sizes {sizes}")
    query_end, key_end = sizes[0], sizes[0] + sizes[1]
    return [x[..., :query_end], x[..., query_end:key_end], x[..., key_end:]]


def _visible(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """Where a query may look, as (batch, 1, query or 1, key)."""
    if mask.ndim == 4 or mask.shape == (3 * batch + 2,):
        raise UnsupportedError(f"a mask of shape {mask.shape} is not supported")
    if mask.ndim == 1:
        check_shape("mask", mask, (batch,), (2 * batch,))
        require(mask >= 0, "a mask's positions must not be negative")
        columns, ends_and_starts = twct.arange(keys, dtype=mask.dtype), mask.reshape(-1, batch, 1, 1, 1)
        before_end = columns < ends_and_starts[0]
        return before_end if len(ends_and_starts) == 1 else before_end & (columns >= ends_and_starts[1])
    # A single column is added to all the scores alike.
    check_shape("mask", mask, (batch, keys), (batch, queries, keys), (batch, 1), (1, 1))
    return (mask[:, None] if mask.ndim == 3 else mask[:, None, None]) > 0


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Sequence[Tensor],
    mask: Tensor | None,
    attention_bias: Tensor | None,
    *,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    **unknown: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, then all the keys and values. A mask lowers scores; it does not remove them."""
    refuse_if_given(**dict.fromkeys(unknown, True))
    past_length, new_keys = past[0].shape[2] if past else 0, key.shape[2]
    if past:
        key, value = (twct.concatenate(pair, 2) for pair in zip(past, (key, value), strict=True))
    (batch, heads, queries, width), keys = query.shape, key.shape[2]
    check_shape("key", key, (batch, heads, keys, width))
    check_shape("value", value, (batch, heads, keys, value.shape[3]))
    check_shape(
        "attention_bias", attention_bias, *((b, h, queries, keys) for b in (batch, 1) for h in (heads, 1))
    )
    offsets = None
    if mask is not None:
        offsets = twct.where(
            _visible(mask, batch, queries, keys), 0, twct.constant(mask_filter_value, FLOAT32)
        )
    if unidirectional and most_of(queries) > 1:
        rows = twct.arange(queries)[:, None]
        is_later = twct.arange(keys) > rows + past_length
        if new_keys != queries:  # ONNX Runtime lets the last query see every key
            is_later &= rows < queries - 1
        offsets = twct.where(
            is_later, twct.constant(np.finfo(FLOAT32).min), 0 if offsets is None else offsets
        )
    if attention_bias is not None:
        offsets = attention_bias if offsets is None else offsets + attention_bias
    return _joined_heads(twct.attention(query, key, value, offsets, scale=scale or None)), key, value


def _self_attend(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
    **attributes: Any,
) -> list[Tensor]:
    refuse_if_given(
        do_rotary=do_rotary,
        rotary_embedding_dim=rotary_embedding_dim,
        past_present_share_buffer=past_present_share_buffer,
    )
    parts = _parts(projected, qkv_hidden_sizes or [projected.shape[-1] // 3] * 3)
    query, key, value = (_split_heads(part, num_heads) for part in parts)
    y, *present = _attend(
        query, key, value, [] if past is None else list(past), mask, attention_bias, **attributes
    )
    return [y, twct.stack(present)] if output_count > 1 else [y]


@operator("Attention", domain=DOMAIN)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    output_count: int,
    **attributes: Any,
) -> list[Tensor]:
    refuse_if_given(past_sequence_length=past_sequence_length)
    projected = biased(widened(x) @ widened(weights), bias).astype(x.dtype)
    return _self_attend(projected, mask, past, attention_bias, output_count=output_count, **attributes)


@operator("QAttention", domain=DOMAIN)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    output_count: int,
    **attributes: Any,
) -> list[Tensor]:
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attend(projected, mask, past, None, output_count=output_count, **attributes)


def _both_or_neither(past_key: Tensor | None, past_value: Tensor | None) -> list[Tensor]:
    past = [x for x in (past_key, past_value) if x is not None]
    if len(past) == 1:
        raise Error("needs both 'past_key' and 'past_value', or neither")
    return past


@operator("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    output_count: int,
    **attributes: Any,
) -> Sequence[Tensor]:
    refuse_if_given(
        past_sequence_length=past_sequence_length, cache_indirection=cache_indirection, qk=output_count > 3
    )
    if key is None or value is None:
        raise UnsupportedError("a key or a value that is packed into another input is not supported")
    parts = query, key, value
    sizes = [x.shape[-1] * (num_heads if x.ndim == 4 else 1) for x in parts]
    biases = [None] * 3 if bias is None else _parts(bias, sizes)
    # Keys and values that come in heads were cached, and so hold their bias already.
    query, key, value = (
        x if x.ndim == 4 else _split_heads(biased(x, b), num_heads)
        for x, b in zip(parts, biases, strict=True)
    )
    return _attend(
        query, key, value, _both_or_neither(past_key, past_value), mask, attention_bias, **attributes
    )


def _rotated(x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Tensor:
    """Turns the first pairs of features of (batch, head, position, feature); positions are (batch, position)."""
    check_shape("sin_cache", sines, cosines.shape)
    if cosines.ndim != 2 or (width := 2 * cosines.shape[1]) > x.shape[3]:
        raise Error(f"caches of shape {cosines.shape} do not suit heads of {x.shape[3]} features")
    require_in_range(positions, len(cosines), "a position")
    cos, sin = (widened(twct.take(cache, positions, 0))[:, None] for cache in (cosines, sines))
    wide = widened(x[..., :width])
    real, imaginary = (wide[..., ::2], wide[..., 1::2]) if interleaved else twct.split(wide, 2, -1)
    turned = twct.stack(
        [real * cos - imaginary * sin, real * sin + imaginary * cos], -1 if interleaved else -2
    )
    return twct.concatenate([turned.reshape(wide.shape).astype(x.dtype), x[..., width:]], -1)


@operator("RotaryEmbedding", domain=DOMAIN)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    refuse_if_given(is_packed_batching=is_packed_batching, scale=scale != 1)
    heads = x if x.ndim == 4 else _split_heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[-1]))
    batch, _, length, width = heads.shape
    pairs = (rotary_embedding_dim or width) // 2
    check_shape("cos_cache", cosines, (len(cosines), pairs), (len(cosines), width // 2))
    check_shape("position_ids", positions, (batch, length), (1,), ())
    if positions.ndim < 2:
        positions = positions.reshape(1, 1) + twct.arange(length)
    y = _rotated(heads, positions, cosines[:, :pairs], sines[:, :pairs], interleaved)
    return y if x.ndim == 4 else _joined_heads(y)


def _appended(past: Tensor | None, new: Tensor, starts: Tensor, length: int) -> Tensor:
    """A cache of `length` rows: for each batch entry its past up to its start, the new rows, then zeros."""
    rows = twct.arange(length) - starts[:, None]
    cache = twct.take_along_axis(new, twct.clip(rows, 0, new.shape[2] - 1)[:, None, :, None], 2)
    rows = rows[:, None, :, None]
    cache = twct.where(rows < new.shape[2], cache, 0)
    if past is None:
        return cache
    check_shape("the past", past, (*new.shape[:2], past.shape[2], new.shape[3]))
    return twct.where(rows < 0, twct.pad(past, {2: (0, length - past.shape[2])}), cache)


@operator("GroupQueryAttention", domain=DOMAIN)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_sequence_length: Int,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 1e-6,
) -> list[Tensor]:
    """`qk_norm_epsilon` applies only with `q_norm_weight`, but the optimizer writes all defaults out."""
    refuse_if_given(
        position_ids=position_ids,
        attention_bias=attention_bias,
        head_sink=head_sink,
        k_scale=k_scale,
        v_scale=v_scale,
        q_norm_weight=q_norm_weight,
        k_norm_weight=k_norm_weight,
        query_seqlens=query_seqlens,
        softcap=softcap != 0,
        smooth_softmax=smooth_softmax == 1,
        qk_output=qk_output,
        sliding_window_cache=sliding_window_cache,
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
    )
    if not causal:
        raise UnsupportedError("'causal' is supported only as 1")
    if kv_num_heads < 1 or num_heads % kv_num_heads:
        raise Error(f"{num_heads} heads do not make {kv_num_heads} groups")
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None and value is None:
        query, key, value = _parts(query, [count * query.shape[-1] // sum(counts) for count in counts])
    if key is None or value is None:
        raise Error("needs both 'key' and 'value', or neither")
    query, key, value = map(_split_heads, (query, key, value), counts)
    batch, _, length, width = query.shape
    check_shape("key", key, (batch, kv_num_heads, length, width))
    check_shape("value", value, key.shape)

    past = _both_or_neither(past_key, past_value)
    past_length = past[0].shape[2] if past else 0
    capacity, ends = greatest(total_sequence_length, past_length), last_positions.reshape(batch) + 1
    # A prompt starts at 0 and may end in padding; later tokens end where their sequence does.
    starts = twct.where(twct.as_tensor(total_sequence_length - length) == 0, 0, ends - length)
    require(
        (ends > 0) & (ends <= capacity) & (starts >= 0) & (starts <= past_length),
        "'seqlens_k' does not fit the lengths of the past and of the query",
    )
    positions = starts[:, None] + twct.arange(length)
    if do_rotary:
        if cosines is None or sines is None:
            raise Error("'do_rotary' needs 'cos_cache' and 'sin_cache'")
        query, key = (_rotated(x, positions, cosines, sines, rotary_interleaved) for x in (query, key))
    key, value = _appended(past_key, key, starts, capacity), _appended(past_value, value, starts, capacity)
    ages = twct.minimum(positions, ends[:, None] - 1)[:, None, :, None] - twct.arange(capacity)
    visible = (ages >= 0) & (ages < (capacity if local_window_size < 0 else local_window_size))
    return [_joined_heads(twct.attention(query, key, value, visible, scale=scale or None)), key, value]
