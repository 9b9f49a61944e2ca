"""Linear algebra beyond products."""

from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, widened


def determinant(x: Tensor) -> Tensor:
    """Of each matrix in the last two axes, by elimination with the largest pivot of each column."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise Error(f"a determinant needs square matrices, not the shape {x.shape}")
    rows = twct.arange(x.shape[-1])

    def eliminate(k: Tensor, matrix: Tensor, product: Tensor) -> tuple[Tensor, Tensor]:
        best = twct.argmax(twct.where(rows >= k, abs(matrix[..., k]), -1), -1, keepdims=True)
        order = twct.where(rows == k, best, twct.where(rows == best, k, rows))
        matrix = twct.take_along_axis(matrix, order[..., None], -2)
        column = matrix[..., k]
        pivot = column[..., k]
        factors = twct.where((rows > k) & (pivot[..., None] != 0), column / pivot[..., None], 0)
        product *= twct.where(best[..., 0] == k, pivot, -pivot)
        return matrix - factors[..., None] * twct.take(matrix, k, -2)[..., None, :], product

    wide = widened(x)
    ones = twct.ones(x.shape[:-2], dtype=wide.dtype)
    return (twct.For(rows.size, (wide, ones), eliminate)[1] if rows.size else ones).astype(x.dtype)
