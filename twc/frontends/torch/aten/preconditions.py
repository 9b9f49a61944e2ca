"""What PyTorch's kernels require of their arguments, and its decompositions of them leave out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from twc.dialects.core.errors import Error

aten: Any = torch.ops.aten


def require_between(x: Tensor, lowest: int, highest: int, what: str) -> None:
    aten._assert_async.msg(
        ((x >= lowest) & (x <= highest)).all(), f"{what} must be from {lowest} to {highest}"
    )


def _one_hot(x: Tensor, classes: int) -> None:
    require_between(x, 0, int(x.max()) if classes == -1 else classes - 1, "the classes")


def _binary_cross_entropy(x: Tensor, target: Tensor, *_: Any) -> None:
    require_between(x, 0, 1, "the probabilities")
    require_between(target, 0, 1, "the targets")


def _max_unpool(_: Tensor, indices: Tensor, space: Sequence[int], *__: Any) -> None:
    require_between(indices, 0, math.prod(space) - 1, "the indices")


def _celu(_: Tensor, alpha: float) -> None:
    if alpha == 0:
        raise Error("alpha cannot be 0")


def _two_parts(a: Tensor, b: Tensor) -> None:
    if a.dtype != b.dtype:
        raise Error(f"the parts of a complex number must have one type, not {a.dtype} and {b.dtype}")


PRECONDITIONS: dict[str, Callable[..., None]] = {
    "binary_cross_entropy": _binary_cross_entropy,
    "celu": _celu,
    "complex": _two_parts,
    "max_unpool2d": _max_unpool,
    "max_unpool3d": _max_unpool,
    "one_hot": _one_hot,
    "polar": _two_parts,
}
