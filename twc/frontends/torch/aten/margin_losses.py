"""The margin losses. PyTorch's decompositions of them count terms that its kernels skip."""

import torch
from torch import Tensor

from twc.frontends.torch.aten.preconditions import require_between

_NONE, _MEAN = 0, 1


def _reduced(terms: Tensor, reduction: int, x: Tensor, has_batch: bool) -> Tensor:
    losses = terms.flatten(1).sum(1) / terms.shape[-1]
    if reduction == _NONE and has_batch:
        return losses.to(x.dtype)
    return (losses.mean() if reduction == _MEAN else losses.sum()).to(x.dtype)


def _rows(x: Tensor) -> Tensor:
    return torch.atleast_2d(x).to(torch.promote_types(x.dtype, torch.float32))


def multi_margin_loss(
    x: Tensor, target: Tensor, power: float, margin: float, weight: Tensor | None, reduction: int
) -> Tensor:
    rows, chosen = _rows(x), target.reshape(-1, 1)
    gaps = margin - rows.gather(1, chosen) + rows
    terms = gaps**power if weight is None else gaps**power * weight.reshape(-1)[chosen]
    counted = (gaps > 0) & (torch.arange(rows.shape[1]) != chosen)
    return _reduced(terms.where(counted, 0), reduction, x, has_batch=target.ndim > 0)


def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """The loss, and which classes are targets. A row of targets ends at its first -1."""
    rows, chosen = _rows(x), torch.atleast_2d(target)
    require_between(chosen, -1, rows.shape[1] - 1, "the targets")
    listed = (chosen < 0).cumsum(1) == 0
    is_target = (listed[..., None] & (chosen[..., None] == torch.arange(rows.shape[1]))).any(1)
    gaps = 1 - rows.gather(1, chosen.clamp(min=0))[..., None] + rows[:, None]
    counted = (gaps > 0) & listed[..., None] & ~is_target[:, None]
    loss = _reduced(gaps.where(counted, 0), reduction, x, has_batch=x.ndim > 1)
    return loss, is_target.reshape(target.shape).to(x.dtype)
