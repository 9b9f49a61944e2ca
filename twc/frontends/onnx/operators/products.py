"""Matrix products and determinants."""

from twc.dialects.core.elements import FLOAT64, is_float
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, widened
from twc.dialects.tensor.ops import check_broadcasts_to
from twc.frontends.layers.matrices import determinant
from twc.frontends.onnx.conversion.registry import operator, operators

operators(
    {
        "Det": determinant,
        "Einsum": lambda *xs, equation: twct.einsum(equation, *xs).astype(xs[0].dtype),
        "MatMul": twct.matmul,
    }
)


def _times(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if is_float(x.dtype):
        return widened(x) * factor
    return x * int(factor) if factor.is_integer() else x.astype(FLOAT64) * factor


def transposed(a: Tensor, b: Tensor, transA: int, transB: int) -> tuple[Tensor, Tensor]:
    if b.ndim != 2:
        raise Error(f"needs a matrix on the right, not the shape {b.shape}")
    return a.mT if transA and a.ndim > 1 else a, b.T if transB else b


@operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    y = _times(twct.matmul(*map(widened, transposed(a, b, transA, transB))), alpha)
    if c is not None and beta != 0:
        check_broadcasts_to(c.shape, y.shape)
        y += _times(c, beta)
    return y.astype(a.dtype)
