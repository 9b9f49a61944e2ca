"""Floats between integers. A converter puts DEQUANTIZE and QUANTIZE around an operator that has no int8 kernel.

Where such floats depend on one int8 element each, the same operators run on all 256 when compiling, and the
program looks the result up.
"""

from collections.abc import Callable, Sequence

from twc.dialects.core.elements import INT8, is_float
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.arithmetic.tables import every_int8, looked_up
from twc.frontends.tflite.model.operand import Operand


class Islands:
    def __init__(self) -> None:
        self.tables: dict[Operand, tuple[Operand, Tensor]] = {}
        """For floats, the int8 tensor that they depend on, and their value for each of its values."""

    def follow(
        self, inputs: Sequence[Operand], result: Operand, convert: Callable[[Sequence[Operand]], Tensor]
    ) -> Operand:
        """The result of an elementwise operator, as a lookup if it ends an island."""
        varying = [x for x in inputs if not (x.is_constant and x.size == 1)]
        if len(varying) == 1 and _starts_island(varying[0], result):
            known = {varying[0]: (varying[0], every_int8())}
        else:
            known = self.tables
        sources = {known[x][0] if x in known else None for x in varying}
        if len(sources) != 1 or (source := sources.pop()) is None:
            return result
        table = convert([Operand(known[x][1] if x in known else x.reshape(()), x) for x in inputs])
        if not is_float(result.dtype):
            return Operand(looked_up(table, source).reshape(result.shape), result)
        self.tables[result] = source, table
        return result


def _starts_island(x: Operand, result: Operand) -> bool:
    is_per_tensor = x.quantization is None or x.quantization.axis is None
    return x.dtype == INT8 and is_per_tensor and not x.is_constant and is_float(result.dtype)
