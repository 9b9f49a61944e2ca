"""A user's own instruction: its steps, each translated as the opcode for that operation would be."""

from twc.dialects.core.elements import INT64, STORAGE_ONLY, UINT16, DType, is_integer, value_range
from twc.dialects.opcode.custom import CustomOpcode, Step
from twc.engines.native.arithmetic import apply
from twc.engines.native.conversions import constant, convert, from_stored, stored_element
from twc.engines.native.ir import Function, Value, type_of
from twc.engines.native.memory import masked_read
from twc.engines.native.pieces import LaneRange, first_lanes, pad, spans
from twc.engines.native.site import Site
from twc.engines.native.state import Fault


def custom(site: Site) -> None:
    opcode = site.instruction.opcode
    assert isinstance(opcode, CustomOpcode)
    definition, sources = opcode.definition, [site.source(operand.name) for operand in opcode.operands[1:]]
    results = [
        definition.replay(
            pieces, lambda step, operands, span=span: _step(site, span, step, operands, definition.dtypes)
        )
        for span, *pieces in zip(spans(site.f.cpu, site.instruction.lanes), *sources, strict=True)
    ]
    site.give(*results)


def _step(site: Site, span: LaneRange, step: Step, operands: list[Value], dtypes: list[DType]) -> Value:
    f = site.f
    if step.operation == "constant":
        return f.splat(constant(f, step.values[0], step.dtype), span.width)
    dtype = dtypes[step.operands[-1]]
    if step.operation == "lookup":
        return _lookup(f, span, step, operands[0], dtype)
    if step.operation in ("divide", "remainder") and is_integer(dtype) and not operands[1].number:
        operands[1] = pad(f, operands[1], span, 1)
        site.fail_if(f.reduce("or", operands[1].equals(0)), Fault.DIVISION)
    return apply(f, step.operation, operands, dtype, step.dtype)


def _lookup(f: Function, span: LaneRange, step: Step, index: Value, dtype: DType) -> Value:
    for name, limit in (("maximum", 0), ("minimum", min(len(step.values) - 1, value_range(dtype)[1]))):
        index = apply(f, name, [index, f.splat(constant(f, limit, dtype), span.width)], dtype, dtype)
    entries = (step.array.view(UINT16) if step.dtype in STORAGE_ONLY else step.array).tolist()
    type = type_of(stored_element(step.dtype), span.width)
    table = f.module_constant(f.constants(type.element, entries))
    place = f.offset(table, convert(f, index, dtype, INT64) * step.dtype.itemsize)
    if span.width == 1:
        return from_stored(f.load(type, place), step.dtype)
    return from_stored(
        masked_read(f, "gather", type, place, first_lanes(f, span.used, span.width)), step.dtype
    )
