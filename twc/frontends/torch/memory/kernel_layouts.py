"""The strides that PyTorch's CPU kernels give their results.

Fake tensors only approximate them where an operand is not row-major: for them `roll` loses channels last.
So the kernel is shown blank tensors of the operands' layouts. The values that it gives are never used.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.sizes import dims_in, is_static, sizes_in, substituted
from twc.frontends.torch.aten.schemas import mapped, tensors_in
from twc.frontends.torch.aten.symbols import Symbols, as_size
from twc.frontends.torch.memory.layouts import Layout


class KernelLayouts:
    def __init__(self) -> None:
        self._known: dict[str, list[Layout] | None] = {}

    def of(
        self, op: OpOverload, args: Any, kwargs: Any, results: list[torch.Tensor], symbols: Symbols | None
    ) -> list[Layout]:
        """The layouts that the fake results should have."""
        predicted = list(map(Layout.of, results))
        operands = list(map(Layout.of, tensors_in([args, kwargs])))
        if op.namespace != "aten" or (
            all(x.is_row_major for x in (*operands, *predicted)) and not any(x.offset for x in predicted)
        ):
            return predicted
        examples = symbols.examples if symbols else {}
        args, kwargs = _at_examples(mapped(Layout.of, [args, kwargs]), examples)
        if (key := repr([op, args, kwargs])) not in self._known:
            self._known[key] = _observed(op, args, kwargs)
        observed = self._known[key]
        if observed is None or len(observed) != len(predicted):
            return predicted
        for size in sizes_in(tuple(x.shape for x in operands)):
            # An axis of one element has no place in the order of axes, so the example shows only that case.
            if symbols and substituted(size, examples) < 2 and not any(x.origin for x in dims_in(size)):
                bool(symbols.symbolic(size) < 2)
        return [_corrected(*pair, examples) for pair in zip(predicted, observed, strict=True)]


def _at_examples(value: Any, examples: Mapping[str, int]) -> Any:
    if isinstance(value, list):
        return [_at_examples(item, examples) for item in value]
    if isinstance(value, dict):
        return {name: _at_examples(item, examples) for name, item in value.items()}
    return substituted(as_size(value), examples) if examples else value


def _corrected(predicted: Layout, observed: Layout, examples: Mapping[str, int]) -> Layout:
    example = _at_examples(predicted, examples)
    # The results that serve only training may have other shapes.
    if example == observed or (example.shape, example.dtype) != (observed.shape, observed.dtype):
        return predicted
    if is_static(predicted.shape):
        return observed
    if not observed.is_whole:
        raise UnsupportedError("the strides of its result are not known for a size with a range")
    dense = Layout.dense(predicted.shape, predicted.dtype, observed.order)
    formulas = {substituted(stride, examples): stride for stride in (dense.count, *dense.strides)}
    return observed._replace(shape=dense.shape, strides=tuple(formulas.get(n, n) for n in observed.strides))


def _observed(op: OpOverload, args: Any, kwargs: Any) -> list[Layout] | None:
    for filling in (0, 1):  # 0 is no divisor, and 1 may be no index

        def blank(layout: Any, filling: int = filling) -> Any:
            if not isinstance(layout, Layout):
                return list(map(blank, layout)) if isinstance(layout, list) else layout
            memory = torch.full([layout.end], filling, dtype=layout.dtype, device="cpu")
            return layout.on(memory.untyped_storage())

        with _disable_current_modes(), suppress(RuntimeError, IndexError, ValueError, Warning):
            results = op(*blank(args), **{name: blank(value) for name, value in kwargs.items()})
            return list(map(Layout.of, tensors_in(results)))
    return None
