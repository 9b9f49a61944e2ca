"""What an ATen operator's schema says about its arguments and its relatives."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload


def mapped(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """The same nest of lists and dicts, with each tensor replaced."""
    if isinstance(value, list | tuple):
        return [mapped(function, item) for item in value]
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    return function(value) if isinstance(value, torch.Tensor) else value


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    mapped(found.append, value)
    return found


@cache
def defaults(op: OpOverload) -> dict[str, Any]:
    return {argument.name: argument.default_value for argument in op._schema.arguments}


def in_schema_order(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return [*args, *(kwargs.get(name, default) for name, default in list(defaults(op).items())[len(args) :])]


def _operand_types(op: OpOverload) -> list[str]:
    return [str(argument.type) for argument in op._schema.arguments if not argument.is_out]


@cache
def functional_form(op: OpOverload) -> OpOverload | None:
    """The operator that returns what this one writes into its first argument or its `out`."""
    name = op.overloadpacket.__name__
    name = name.replace("__i", "__") if name.startswith("__i") else name.removesuffix("_")
    if op.namespace != "aten" or not hasattr(torch.ops.aten, name):
        return None
    packet = getattr(torch.ops.aten, name)
    for other in (getattr(packet, overload) for overload in packet.overloads()):
        if not other._schema.is_mutable and _operand_types(other) == _operand_types(op):
            return other
    return None
