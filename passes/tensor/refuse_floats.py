"""The error for a program that has floats, on a target that has none."""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Attribute, Operation

from twc.dialects.core.elements import is_float
from twc.dialects.core.errors import NeedsFloatsError
from twc.dialects.core.interface import TensorSpec
from twc.dialects.core.locations import sources
from twc.dialects.core.module import SIGNATURE, entry_function
from twc.dialects.core.types import dtype_of
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor import ops
from twc.passes.tensor.integer_ranges import MOVEMENTS

_MOST_LISTED = 40
_ENDS = (ops.QuantizeOp, ops.DequantizeOp)


def _has_floats(types: Iterable[Attribute]) -> bool:
    return any(isinstance(type, TensorType) and is_float(dtype_of(type)) for type in types)


def _listed(floating: Sequence[Operation]) -> list[str]:
    """A line for each node or line of source, with its ops."""
    names: dict[str, dict[str, None]] = {}
    for op in floating:
        place = next(iter(sources(op.location)), "an unnamed op")
        names.setdefault(place, {})[op.name.removeprefix("tensor.")] = None
    lines = [f"  {place}: {', '.join(own)}" for place, own in names.items()]
    return lines[:_MOST_LISTED] + [f"  and {len(lines) - _MOST_LISTED} more"] * (len(lines) > _MOST_LISTED)


def _ends(kind: str, types: Sequence[Attribute], specs: Sequence[TensorSpec] | None) -> list[str]:
    return [
        f"the {kind} {specs[i].name!r} is {dtype_of(type).name}" if specs else f"{kind} {i} is a float"
        for i, type in enumerate(types)
        if _has_floats([type])
    ]


def refuse_floats(module: ModuleOp) -> None:
    main = entry_function(module)
    signature, type = SIGNATURE.get(main), main.function_type
    state = signature.state if signature else ()
    inputs, outputs = (side.data[: len(side) - len(state)] for side in (type.inputs, type.outputs))
    ends = _ends("input", inputs, signature and signature.inputs)
    ends += _ends("output", outputs, signature and signature.outputs)
    ends += _ends("state", type.inputs.data[len(inputs) :], state)
    floating = [
        op
        for op in module.walk()
        if op.dialect_name() == "tensor"
        and not isinstance(op, ops.ConstantOp | ops.YieldOp)
        and _has_floats([*op.operand_types, *op.result_types])
    ]
    if not (floating or ends):
        return
    problem = f"the target {get_target(module).name} has no floats"
    problem += f", but {' and '.join(ends)}" if ends else ""
    # Quantizations go last: mostly they stand only at the edge of what needs floats.
    nodes = _listed(sorted(floating, key=lambda op: isinstance(op, _ENDS)))
    if ends and all(isinstance(op, _ENDS + MOVEMENTS) for op in floating):
        fix = (
            "Take these nodes out of the model, and quantize its inputs and dequantize its outputs yourself:"
        )
        raise NeedsFloatsError("\n".join([f"{problem}. {fix}", *nodes]) if nodes else problem)
    fix = "Quantize them, or use a target that has floats:"
    raise NeedsFloatsError("\n".join([f"{problem}. These nodes need floats. {fix}", *nodes]))
