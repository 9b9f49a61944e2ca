"""PyTorch's own samples of its operators, in groups by operator and element type."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.testing._internal import common_methods_invocations, common_utils
from torch.testing._internal.opinfo import core
from torch.utils._pytree import tree_map_only

ERRORS = "errors"
KINDS = ("float32", "bfloat16", "int64", ERRORS)
OPERATORS = {info.full_name: info for info in common_methods_invocations.op_db}

# Dynamo cannot trace this wrapper's seeding, which would leave out attention and all else that may be random.
common_methods_invocations.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
# It would search the stack for a running test, which takes longer than making the samples.
common_utils.extract_test_fn = core.extract_test_fn = lambda: None


class Sample(NamedTuple):
    function: Callable
    args: tuple
    kwargs: dict

    def mapped(self, kind, change):
        return Sample(self.function, *tree_map_only(kind, change, (self.args, self.kwargs)))

    def copied(self):
        """One that a call may write to. Tensors keep their strides and offsets."""
        return self.mapped(torch.Tensor, _copy)

    def in_float64(self):
        wide = self.copied().mapped(torch.Tensor, lambda x: x.to(_widest(x.dtype)))
        return wide.mapped(torch.dtype, _widest)


def _copy(x):
    if x.layout != torch.strided or not x.is_cpu or x.is_conj() or x.is_neg() or x.is_quantized:
        return x.detach().clone()
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def _widest(dtype):
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def samples_of(name, kind):
    info = OPERATORS[name]
    torch.manual_seed(0)
    if kind == ERRORS:
        inputs = [error.sample_input for error in info.error_inputs("cpu")] if info.error_inputs_func else []
    elif info.supports_dtype(dtype := getattr(torch, kind), "cpu"):
        inputs = info.sample_inputs("cpu", dtype)
    else:
        inputs = []
    return [Sample(info.op, (each.input, *each.args), each.kwargs) for each in inputs]
