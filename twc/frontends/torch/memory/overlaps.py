"""Refuses the writes in place whose result in PyTorch depends on the order in which it visits the elements."""

import numpy as np
import torch
from torch._ops import OpOverload

from twc.dialects.core.errors import UnsupportedError
from twc.frontends.torch.memory.layouts import Layout

_FILLING = ("fill_", "zero_")
"""They read their one value first, and write it everywhere."""


def check_overlaps(op: OpOverload, target: Layout, operands: list[Layout]) -> None:
    """`operands` are those on the storage of the target."""
    if op.overloadpacket.__name__ in _FILLING:
        return
    if target.overlaps_itself:
        raise UnsupportedError("it writes a tensor whose elements share memory: clone that first")
    if any(operand != target and _reads_overwritten(op, target, operand) for operand in operands):
        raise UnsupportedError("it reads memory that it also writes elsewhere: clone the operand first")


def _reads_overwritten(op: OpOverload, target: Layout, operand: Layout) -> bool:
    narrow = min(target.dtype, operand.dtype, key=lambda dtype: dtype.itemsize)
    written, read = target.in_parts(narrow).positions(), operand.in_parts(narrow).positions()
    if not np.isin(read, written).any():
        return False
    is_copy = op.overloadpacket.__name__ == "copy_"
    if not (is_copy or torch.Tag.pointwise in op.tags) or target.dtype.itemsize != operand.dtype.itemsize:
        return True
    read = np.broadcast_to(read.reshape(read.shape[max(read.ndim - written.ndim, 0) :]), written.shape)
    is_broadcast_copy = is_copy and operand.count < target.count
    if operand.is_dense and target.is_dense and not is_broadcast_copy and (read != written).any():
        return True  # PyTorch raises an error here
    # PyTorch walks the target upwards through memory, and copying an element onto itself changes nothing.
    changed = written[read != written] if is_copy else written
    return bool(np.isin(read[read < written], changed).any())
