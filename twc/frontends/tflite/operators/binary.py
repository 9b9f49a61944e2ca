"""Elementwise operators of two or more inputs."""

from collections.abc import Callable

from twc.dialects.core.elements import INT8, INT32
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.arithmetic.scaling import NUMBERS, activated, centred, requantized, scaled
from twc.frontends.tflite.conversion.operand import Operand, require_same_type
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.records import Declared


def _in_units(x: Operand, unit: float, bits: int) -> Tensor:
    """x in steps of `unit` / 2 ** bits, so that tensors with different scales can meet."""
    if x.scale / unit == 0.5:  # nothing is rounded
        return x.astype(INT32) * 2 ** (bits - 1) - x.zero_point * 2 ** (bits - 1)
    return scaled(centred(x) << bits, x.scale / unit)


def _sum_or_difference(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def convert(a: Operand, b: Operand, *, out: Declared, fused_activation_function: int = 0) -> Tensor:
        require_same_type(a, b, out)
        if not a.is_quantized:
            return activated(combine(a, b), fused_activation_function)
        unit, bits = 2 * max(a.scale, b.scale), 20 if a.dtype == INT8 else 15
        total = combine(_in_units(a, unit, bits), _in_units(b, unit, bits))
        return requantized(total, unit / (2**bits * out.scale), out, fused_activation_function)

    return convert


operator("ADD", on=NUMBERS)(_sum_or_difference(twct.add))
operator("SUB", on=NUMBERS)(_sum_or_difference(twct.subtract))
