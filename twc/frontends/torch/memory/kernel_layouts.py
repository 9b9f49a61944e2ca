"""The strides that PyTorch's CPU kernels give their results.

Fake tensors only approximate them where an operand is not row-major: for them `roll` loses channels last.
So the kernel is shown blank tensors of the operands' layouts. The values that it gives are never used.
"""

from contextlib import suppress
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from twc.frontends.torch.aten.schemas import mapped, tensors_in
from twc.frontends.torch.memory.layouts import Layout


class KernelLayouts:
    def __init__(self) -> None:
        self._known: dict[str, list[Layout] | None] = {}

    def of(self, op: OpOverload, args: Any, kwargs: Any, results: list[torch.Tensor]) -> list[Layout]:
        """The layouts that the fake results should have."""
        predicted = list(map(Layout.of, results))
        operands = list(map(Layout.of, tensors_in([args, kwargs])))
        if op.namespace != "aten" or (
            all(x.is_row_major for x in (*operands, *predicted)) and not any(x.offset for x in predicted)
        ):
            return predicted
        key = repr([op, mapped(Layout.of, [args, kwargs])])
        if key not in self._known:
            self._known[key] = _observed(op, args, kwargs)
        observed = self._known[key]
        if observed is None or len(observed) != len(predicted):
            return predicted
        # The results that serve only training may have other shapes.
        return [
            theirs if (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype) else ours
            for theirs, ours in zip(observed, predicted, strict=True)
        ]


def _observed(op: OpOverload, args: Any, kwargs: Any) -> list[Layout] | None:
    for filling in (0, 1):  # 0 is no divisor, and 1 may be no index

        def blank(fake: torch.Tensor, filling: int = filling) -> torch.Tensor:
            layout = Layout.of(fake)
            memory = torch.full([layout.end], filling, dtype=layout.dtype, device="cpu")
            return layout.on(memory.untyped_storage())

        with _disable_current_modes(), suppress(RuntimeError, IndexError, ValueError, Warning):
            return list(map(Layout.of, tensors_in(op(*mapped(blank, args), **mapped(blank, kwargs)))))
    return None
