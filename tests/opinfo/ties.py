"""Where PyTorch promises no order among equals, results in a form that is the same for every right answer."""

import torch


def _picked(x, dim, positions):
    """Instead of the positions: their type and shape, what they pick, and whether one is repeated."""
    x = torch.atleast_1d(x)
    places = positions.unsqueeze(dim) if positions.ndim < x.ndim else positions
    return [x.gather(dim, places), torch.zeros_like(positions), places.sort(dim)[0].diff(dim=dim).all()]


def _argsort(results, x, dim=-1, descending=False, stable=False):
    return results if stable else [*_picked(x, dim, results[0]), *results[1:]]


def _sort(results, *args, **kwargs):
    return [results[0], *_argsort(results[1:], *args, **kwargs)]


def _kthvalue(results, x, k, dim=-1, keepdim=False):
    return _sort(results, x, dim)


def _topk(results, x, k, dim=-1, largest=True, sorted=True):
    values, picked, *rest = _sort(results, x, dim)
    return [y if sorted else y.sort(dim)[0] for y in (values, picked)] + rest


OPEN_TIES = {"argsort": _argsort, "kthvalue": _kthvalue, "sort": _sort, "topk": _topk}
