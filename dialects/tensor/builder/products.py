"""Matrix products and Einstein summation."""

import math
import re
import string
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from twc.dialects.core.elements import BOOL, UINT8
from twc.dialects.core.limits import MAX_RANK
from twc.dialects.core.locations import refusal
from twc.dialects.core.sizes import is_static, may_equal
from twc.dialects.tensor.builder import reductions
from twc.dialects.tensor.builder.arguments import as_axes, as_int
from twc.dialects.tensor.builder.creation import arange, as_tensor, make
from twc.dialects.tensor.builder.indexing import gather
from twc.dialects.tensor.builder.promotion import astype, promote
from twc.dialects.tensor.builder.shapes import broadcast_to, moveaxis, reshape, squeeze, transpose
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.ops import MatmulOp
from twc.dialects.tensor.ops.named import may_match
from twc.dialects.tensor.ops.reducing import may_mix


def as_factors(a: TensorLike, b: TensorLike) -> list[Tensor]:
    """The operands of a product in one type, unless they are integers that machines multiply as they are."""
    factors = [astype(x, UINT8) if x.dtype == BOOL else x for x in (as_tensor(a), as_tensor(b))]
    return factors if may_mix(factors[0].dtype, factors[1].dtype) else promote(*factors)


def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """a @ b. Batch axes broadcast, and integers narrower than 32 bits give int32."""
    a, b = as_factors(a, b)
    if not (a.ndim and b.ndim) or not may_equal(a.shape[-1], b.shape[-2:][0]):
        raise refusal(f"matmul: cannot multiply shapes {a.shape} and {b.shape}")
    product = make(MatmulOp, a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    product = squeeze(product, [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])
    letters = a.axes[:-1] + b.axes[-1] if a.axes and b.axes and a.ndim >= b.ndim > 1 else ""
    return product.named(letters if letters and len(set(letters)) == product.ndim else None)


def outer(a: TensorLike, b: TensorLike) -> Tensor:
    return reshape(a, (-1, 1)) * reshape(b, (1, -1))


def tensordot(a: TensorLike, b: TensorLike, axes: Any = 2) -> Tensor:
    """Sums products over the last `axes` axes of a and the first of b, or over a pair of lists of axes."""
    a, b = as_tensor(a), as_tensor(b)
    is_pair = isinstance(axes, tuple | list) and len(axes) == 2
    left, right = axes if is_pair else (range(-as_int(axes), 0), range(as_int(axes)))
    left, right = as_axes(a, left), as_axes(b, right)
    if not may_match(tuple(a.shape[axis] for axis in left), tuple(b.shape[axis] for axis in right)):
        raise refusal(f"tensordot: axes {left} of {a.shape} do not match axes {right} of {b.shape}")
    first, second = list(string.ascii_lowercase[: a.ndim]), list(string.ascii_uppercase[: b.ndim])
    for mine, theirs in zip(left, right, strict=True):
        second[theirs] = first[mine]
    kept = [letter for letter in first + second if (letter in first) != (letter in second)]
    return einsum(f"{''.join(first)},{''.join(second)}->{''.join(kept)}", a, b)


class _Term(NamedTuple):
    tensor: Tensor
    letters: str

    def sizes(self, letters: Iterable[str]) -> list[int]:
        return [self.tensor.shape[self.letters.index(letter)] for letter in letters]

    def ordered(self, letters: Iterable[str]) -> Tensor:
        return transpose(self.tensor, [self.letters.index(letter) for letter in letters])

    def keeping(self, wanted: str) -> "_Term":
        """Summed over all the other letters."""
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in wanted]
        kept = "".join(letter for letter in self.letters if letter in wanted)
        return _Term(reductions.sum(self.tensor, axes), kept) if axes else self


_BATCH_LETTERS = "".join(chr(ord("α") + i) for i in range(MAX_RANK))  # noqa: RUF001
"""Stand for the axes of an ellipsis; users' letters are Latin."""


def _parse_equation(equation: str, operands: list[Tensor]) -> tuple[list[str], str]:
    """The letters of each operand and of the result."""
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    text = equation.replace(" ", "") if isinstance(equation, str) else "?"
    inputs, arrow, output = text.partition("->")
    terms = inputs.split(",")
    if not all(re.fullmatch(term, part) for part in (*terms, output)) or len(terms) != len(operands):
        raise refusal(f"einsum: {equation!r} is not an equation for {len(operands)} operand(s)")
    spelled: list[str] = []
    for letters, x in zip(terms, operands, strict=True):
        spare = max(x.ndim - len(letters.replace("...", "")), 0)
        spelled.append(letters.replace("...", _BATCH_LETTERS[MAX_RANK - spare :]))
        if len(spelled[-1]) != x.ndim:
            raise refusal(f"einsum: {letters!r} does not suit the shape {x.shape}")
    counts = Counter("".join(spelled))
    if not arrow:
        output = "..." + "".join(sorted(k for k, count in counts.items() if count == 1 and k.isascii()))
    output = output.replace("...", "".join(letter for letter in _BATCH_LETTERS if letter in counts))
    if len(set(output)) != len(output) or not set(output) <= set(counts):
        raise refusal(
            f"einsum: each letter of the result of {equation!r} must appear once, and in an operand"
        )
    return spelled, output


def _prepare(x: Tensor, letters: str, sizes: dict[str, int]) -> _Term:
    """Without the axes that broadcast, and with one diagonal for each repeated letter."""
    spread = [axis for axis, letter in enumerate(letters) if x.shape[axis] == 1 != sizes[letter]]
    x, letters = squeeze(x, spread), "".join(k for axis, k in enumerate(letters) if axis not in spread)
    x = broadcast_to(x, [sizes[letter] for letter in letters])
    for letter, count in Counter(letters).items():
        if count > 1:
            axes = [axis for axis, other in enumerate(letters) if other == letter]
            x = gather(moveaxis(x, axes, range(count)), [arange(sizes[letter])] * count)
            letters = letter + letters.replace(letter, "")
    return _Term(x, letters)


def _contract(a: _Term, b: _Term, wanted: str) -> _Term:
    a, b = a.keeping(wanted + b.letters), b.keeping(wanted + a.letters)
    batch = [k for k in a.letters if k in b.letters and k in wanted]
    summed = [k for k in a.letters if k in b.letters and k not in wanted]
    rows, columns = [k for k in a.letters if k not in b.letters], [k for k in b.letters if k not in a.letters]
    depth = math.prod(a.sizes(summed))
    # Rows whose sizes vary stay apart as batch axes, since merging them would take a copy.
    *apart, height = [math.prod(a.sizes(rows))] if is_static(a.sizes(rows)) else a.sizes(rows)
    left = reshape(a.ordered(batch + rows + summed), (*a.sizes(batch), *apart, height, depth))
    right = reshape(
        b.ordered(batch + summed + columns),
        (*a.sizes(batch), *(1 for _ in apart), depth, math.prod(b.sizes(columns))),
    )
    return _Term(
        reshape(left @ right, a.sizes(batch + rows) + b.sizes(columns)), "".join(batch + rows + columns)
    )


def einsum(equation: str, *operands: TensorLike) -> Tensor:
    """Einstein summation, as matrix products from left to right."""
    tensors = [as_tensor(x).named(None) for x in operands]
    inputs, output = _parse_equation(equation, tensors)
    sizes: dict[str, int] = {}
    for letters, x in zip(inputs, tensors, strict=True):
        for letter, size in zip(letters, x.shape, strict=True):
            if sizes.setdefault(letter, size) == 1:
                sizes[letter] = size
            elif size != 1 and not may_equal(size, sizes[letter]):
                shapes = " and ".join(str(x.shape) for x in tensors)
                raise refusal(f"einsum: shapes {shapes} do not suit {equation!r}")
    result, *rest = (_prepare(x, letters, sizes) for x, letters in zip(tensors, inputs, strict=True))
    for i, term in enumerate(rest, 1):
        result = _contract(result, term, output + "".join(later.letters for later in rest[i:]))
    return result.keeping(output).ordered(output)
