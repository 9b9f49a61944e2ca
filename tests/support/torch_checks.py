"""Compares twc with PyTorch on functions and modules."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import twc
from twc.frontends.torch.aten.arrays import as_array


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def export(model, *arguments, **options):
    return torch.export.export(
        model if isinstance(model, torch.nn.Module) else Function(model), arguments, **options
    )


def assert_same(results, expected):
    """In number, type and shape, and in value up to rounding."""
    results, expected = tree_leaves(results), [as_array(x) for x in tree_leaves(expected) if x is not None]
    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in expected]
    for number, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        tolerance = 0 if ours.dtype.kind in "biu" else 2e-2 if ours.itemsize == 2 else 2e-5
        np.testing.assert_allclose(
            ours.astype(float), theirs.astype(float), tolerance, tolerance, err_msg=f"result {number}"
        )


def check(model, *arguments, target="host", core=False):
    """`core` first lets PyTorch decompose the model into Core ATen."""
    program = export(model, *arguments)
    compiled = twc.lower(program.run_decompositions() if core else program, target)
    assert_same(twc.Runtime().execute(compiled, *tree_leaves(arguments)), model(*arguments))


def on_twc(model, **options):
    return torch.compile(model, backend="twc", fullgraph=True, options=options)


def _memory_map(tensors):
    """The strides that matter, the offset, and the first tensor on the same storage."""
    storages = [x.untyped_storage()._cdata for x in tensors]
    return [
        (
            [s for n, s in zip(x.shape, x.stride(), strict=True) if n > 1],
            x.storage_offset(),
            storages.index(own),
        )
        for x, own in zip(tensors, storages, strict=True)
    ]


def check_compiled(function, *makers, target="host"):
    """Each maker gives the arguments of one call. Results, arguments and their memory end up as in eager mode."""
    torch.compiler.reset()
    compiled = on_twc(function, target=target)
    for make in makers:
        ours, theirs = (tree_leaves([call(*(given := make())), given]) for call in (compiled, function))
        assert list(map(type, ours)) == list(map(type, theirs))
        torch.testing.assert_close(ours, theirs, equal_nan=True)
        tensors = [[x for x in leaves if torch.is_tensor(x)] for leaves in (ours, theirs)]
        assert _memory_map(tensors[0]) == _memory_map(tensors[1])


def check_both(function, make, target):
    """Through torch.compile and through torch.export."""
    check_compiled(function, make, target=target)
    check(function, *make(), target=target)
