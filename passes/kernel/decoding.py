"""Sums of products whose body also decodes a factor, or scales the sums of blocks of integers.

    sum(x * (scale * (code - 8)))                        decodes a factor
    sum(float(x_code * (code - 8)) * x_scale * scale)    also scales, once for each block along which the scales stay

Either is one stage until it is scheduled, so that what it decodes never leaves the chip.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from twc.dialects.core.body import BodyBuilder, Step
from twc.dialects.core.elements import FLOAT32, INT32, DType, product_type
from twc.dialects.core.memo import per_compilation
from twc.passes.kernel.stages import Operand, Stage

_LONGEST_BLOCK = 1 << 15
"""So many products of bytes cannot overflow int32."""


class Decoding(NamedTuple):
    """Values are named by their positions in the stage's body."""

    factors: tuple[int, ...]
    product: int
    """Their product. Whatever follows it is the scaling."""
    scales: tuple[int, ...]
    summed: tuple[int, ...]
    """The dimensions along which products are added before they are scaled."""
    factor_type: DType


def dtype_of_value(stage: Stage, value: int) -> DType:
    return step.dtype if (step := _step(stage, value)) else stage.body.inputs[value]


def _step(stage: Stage, value: int) -> Step | None:
    """None for an input."""
    return stage.body.steps[value - len(stage.inputs)] if value >= len(stage.inputs) else None


def _operands(stage: Stage, value: int, operation: str) -> tuple[int, ...]:
    step = _step(stage, value)
    return step.operands if step and step.operation == operation else ()


def _inputs_of(stage: Stage, value: int) -> list[int]:
    """Those from which a value is computed."""
    needed = {value}
    for position in range(value, len(stage.inputs) - 1, -1):
        if position in needed:
            needed.update(stage.body.steps[position - len(stage.inputs)].operands)
    return sorted(position for position in needed if position < len(stage.inputs))


def largest_input(stage: Stage, value: int) -> Operand:
    views = (stage.inputs[i] for i in _inputs_of(stage, value))
    return max(views, key=lambda view: view.footprint() * view.dtype.itemsize)


def moves_of(stage: Stage, value: int) -> set[int]:
    """The dimensions along which a value changes."""
    views = [stage.inputs[i] for i in _inputs_of(stage, value)]
    return {d for d, size in enumerate(stage.extents) if size > 1 and any(x.strides[d] for x in views)}


def _factors(stage: Stage, product: int) -> tuple[int, ...]:
    """Before their conversions to the product's type, if a matrix unit could take them so."""
    wide = _operands(stage, product, "multiply")
    narrow = tuple((*_operands(stage, value, "convert"), value)[0] for value in wide)
    for factors in (narrow, wide) if wide else ():
        first, second = (dtype_of_value(stage, value) for value in factors)
        sums = dtype_of_value(stage, product)
        if product_type(first, second) == sums and (first == second or sums == INT32):
            return factors
    return ()


def _scaled_product(stage: Stage, value: int) -> tuple[int, list[int]] | None:
    """The product of bytes that a value is a multiple of, and the scales that it is multiplied by."""
    for source in _operands(stage, value, "convert"):
        factors = _factors(stage, source) if dtype_of_value(stage, source) == INT32 else ()
        if factors and all(dtype_of_value(stage, factor).itemsize == 1 for factor in factors):
            return source, []
    operands = _operands(stage, value, "multiply")
    for scaled, scale in (operands, operands[::-1]) if len(set(operands)) == 2 else ():
        if found := _scaled_product(stage, scaled):
            return found[0], [*found[1], scale]
    return None


@per_compilation
def decoding_of(stage: Stage) -> Decoding | None:
    """None for any other stage, and for a contraction that has nothing to decode."""
    body, count = stage.body, len(stage.inputs)
    if stage.combiner != "add" or stage.ordered or body.can_trap or any(x.lookups for x in stage.inputs):
        return None
    result = count + len(body.steps) - 1
    product, scales = (body.dtype == FLOAT32 and _scaled_product(stage, result)) or (result, [])
    factors = _factors(stage, product)
    summed = tuple(d for d in stage.reduced if not any(d in moves_of(stage, scale) for scale in scales))
    if not (factors and summed) or set(stage.reduced) & set(stage.varying):
        return None
    first, second = (moves_of(stage, factor) for factor in factors)
    if not (first ^ second) - set(stage.reduced) or not first & second >= set(stage.reduced):
        return None
    stored = [largest_input(stage, factor).dtype for factor in factors if factor >= count]
    if (product == result and not stored) or any(dtype.itemsize >= FLOAT32.itemsize for dtype in stored):
        return None
    if product != result and math.prod(stage.extents[d] for d in summed) > _LONGEST_BLOCK:
        return None
    widest = max((dtype_of_value(stage, factor) for factor in factors), key=lambda dtype: dtype.itemsize)
    return Decoding(factors, product, tuple(scales), summed, widest)


def factor_type_of(stage: Stage) -> DType | None:
    """The type in which it multiplies, if it is a contraction or decodes for one."""
    if decoding := decoding_of(stage):
        return decoding.factor_type
    return stage.factor_type if stage.contraction else None


def computing(stage: Stage, value: int, output: Operand, given: Mapping[int, Operand] | None = None) -> Stage:
    """The part of a stage that gives one value at the points of `output`, and reads the `given` ones from memory."""
    given = given or {}
    needed, views = {value}, dict[int, Operand]()
    for position in range(value, -1, -1):
        if position in needed and (position in given or position < len(stage.inputs)):
            views[position] = given[position] if position in given else stage.inputs[position]
        elif position in needed:
            needed.update(stage.body.steps[position - len(stage.inputs)].operands)
    order: Sequence[int] = sorted(views)
    body = BodyBuilder([views[position].dtype for position in order])
    moved = {position: i for i, position in enumerate(order)}
    for position in sorted(needed - views.keys()):
        step = stage.body.steps[position - len(stage.inputs)]
        moved[position] = body.add(step._replace(operands=tuple(moved[i] for i in step.operands)))
    inputs = tuple(views[position].strided(output.extents, views[position].strides) for position in order)
    part = replace(stage, output=output, inputs=inputs, body=body.finish(moved[value]))
    return part if part.reduced else replace(part, combiner=None)
