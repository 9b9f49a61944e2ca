"""Weights that are quantized in blocks, for products and look-ups in floats."""

from twc.dialects.core.elements import UINT8
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, along, as_axis, require_in_range, widened
from twc.frontends.onnx.conversion.narrow import Narrow
from twc.frontends.onnx.conversion.registry import operator
from twc.frontends.onnx.microsoft.domain import DOMAIN, biased, check_shape, refuse_if_given
from twc.frontends.onnx.operators.quantization import dequantize_linear

# What the codes of bitsandbytes stand for, as fractions of a block's largest magnitude.
_FP4 = [sign * twelfths / 12 for sign in (1, -1) for twelfths in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """The fields of the bytes along the last axis, lowest first."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"'bits' is supported as 2, 4 or 8, not {bits}")
    if packed.dtype != UINT8:
        raise Error(f"packed weights must be uint8, not {packed.dtype}")
    fields = packed[..., None] >> twct.arange(0, 8, bits, dtype=UINT8)
    return (fields & (2**bits - 1)).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@operator("MatMulNBits", domain=DOMAIN)
def matmul_n_bits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` is the least precision that `a` may be rounded to, and `a` is not rounded."""
    refuse_if_given(weight_prepacked=weight_prepacked)
    count = -(-K // block_size)
    blocks = _unpacked(packed.reshape(N, -1), bits).reshape(N, count, block_size).astype(a.dtype)
    if zero_points is None:
        zero_points = twct.full((N, count), 2 ** (bits - 1))
    elif zero_points.dtype == UINT8:
        zero_points = _unpacked(zero_points.reshape(N, -1), bits)[:, :count]
    zero_points, scales = zero_points.reshape(N, count, 1), scales.reshape(N, count, 1)
    if groups is not None:
        require_in_range(groups, count, "a group")
        blocks = blocks.reshape(N, -1, 1)[:, :K]
        zero_points, scales = (twct.take(x, groups[:K], 1) for x in (zero_points, scales))
    weights = (blocks - zero_points) * scales
    return biased(twct.linear(a, weights.reshape(N, -1)[:, :K]), bias)


@operator("MatMulBnb4", domain=DOMAIN)
def matmul_bitsandbytes(
    a: Tensor,
    packed: Tensor,
    magnitudes: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    refuse_if_given(training_mode=training_mode)
    if quant_type not in (0, 1) or not transB:
        raise UnsupportedError("'quant_type' is supported as 0 or 1, and 'transB' as 1")
    check_shape("absmax", magnitudes, (-(-N * K // block_size),))
    codes = _unpacked(packed.reshape(-1, 1), 4)[:, ::-1].flatten()[: N * K]
    fractions = twct.take(twct.constant(_NF4 if quant_type else _FP4, widened(a).dtype), codes)
    weights = fractions * twct.repeat(magnitudes, block_size)[: N * K]
    return twct.linear(a, weights.reshape(N, K).astype(a.dtype))


@operator("GatherBlockQuantized", domain=DOMAIN)
def gather_block_quantized(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the chosen entries are dequantized. An index outside the table gives zeros."""
    axis, blocked = as_axis(table, gather_axis), as_axis(table, quantize_axis)
    is_packed, shape = not isinstance(table, Narrow), list(table.shape)
    if is_packed:
        if bits != 8 and (blocked != table.ndim - 1 or axis == blocked):
            raise UnsupportedError(
                "packed bytes must be quantized along their last axis, and gathered along another"
            )
        shape[-1] = shape[-1] * 8 // bits
    shape[blocked] = -(-shape[blocked] // block_size)
    check_shape("scales", scales, tuple(shape))
    size, flat = table.shape[axis], indices.flatten()
    is_inside = (flat >= -size) & (flat < size)
    chosen = twct.where(is_inside, twct.where(flat < 0, flat + size, flat), 0)
    chosen_blocks = chosen // block_size if axis == blocked else chosen

    integers, scales = twct.take(table, chosen, axis), twct.take(scales, chosen_blocks, axis)
    if is_packed:
        integers = _unpacked(integers, bits)
    if zero_points is not None:
        zero_points = twct.take(zero_points, chosen_blocks, axis)
        if is_packed:
            zero_points = _unpacked(zero_points, bits)[..., : scales.shape[-1]]
        check_shape("zero_points", zero_points, scales.shape)
    elif is_packed:
        zero_points = twct.constant(2 ** (bits - 1), UINT8)
    y = dequantize_linear(
        integers, scales, zero_points, axis=blocked, block_size=1 if axis == blocked else block_size
    )
    y = twct.where(is_inside.reshape(along(axis, y.ndim, flat.size)), y, 0)
    return y.reshape(*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :])
