"""Calls PyTorch's functions with numbers that come from data."""

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from twc.dialects.core.elements import FLOAT64, INT64, is_float, value_range
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, require
from twc.frontends.torch.aten.arrays import TORCH_TYPES, element_type
from twc.frontends.torch.aten.schemas import in_schema_order, tensors_in
from twc.frontends.torch.memory.layouts import Layout
from twc.frontends.torch.tracing.assertions import ASSERTIONS
from twc.frontends.torch.tracing.numbers import ARITHMETIC, Number
from twc.frontends.torch.tracing.tracer import DEPENDS_ON_DATA, Tracer

# The position of the number that these functions fill their result with.
_FILLING = {"as_tensor": 0, "scalar_tensor": 0, "tensor": 0, "full": 1, "full_like": 1, "new_full": 2}


def numbers_in(arguments: Any) -> list[Number]:
    return [x for x in tree_leaves(arguments) if isinstance(x, Number)]


def call_with_numbers(tracer: Tracer, name: str, target: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`name` is that of the function or method, without an overload."""
    if not tensors_in([args, kwargs]) and target in ARITHMETIC:
        return ARITHMETIC[target](*(Number.of(x) for x in tree_leaves(args) if x is not None))
    if name in ASSERTIONS:
        op = target if isinstance(target, OpOverload) else getattr(torch.ops.aten, name).default
        return ASSERTIONS[name](*tree_map_only(Number, Number.value, in_schema_order(op, args, kwargs)))
    if name in ("_assert", "_check"):
        return require(args[0].as_bool(), next((x for x in args if isinstance(x, str)), "a check failed"))
    if name in ("select", "select_scatter") and isinstance(index := args[-1], Number):
        return _select(tracer, index.as_int(), *args[:-1])
    if name == "setitem" and not numbers_in(args[:2]):
        return target(*args[:2], _filled(tracer, Layout.dense((), args[0].dtype), args[2]))
    # With stand-ins, PyTorch says what type the result has for Python numbers, which promote weakly.
    examples, named_examples = tree_map_only(Number, lambda x: x.kind(1), (args, kwargs))
    try:
        with tracer.paused():
            model = target(*examples, **named_examples)
    except (IndexError, RuntimeError, TypeError, ValueError):
        model = None
    if not isinstance(model, torch.Tensor):
        raise UnsupportedError(DEPENDS_ON_DATA)
    if name in _FILLING and numbers_in([args, kwargs]) == numbers_in(args[_FILLING[name] :][:1]):
        return _filled(tracer, Layout.of(model), args[_FILLING[name]])
    floats = [x.dtype.to_real() for x in tensors_in([args, kwargs]) if x.dtype.to_real().is_floating_point]
    args, kwargs = tree_map_only(Number, lambda x: _operand(tracer, x, floats, model), (args, kwargs))
    try:
        result = (target.overloadpacket if isinstance(target, OpOverload) else target)(*args, **kwargs)
    except (RuntimeError, TypeError) as error:
        raise UnsupportedError(DEPENDS_ON_DATA) from error
    return result.to(model.dtype)


def _operand(tracer: Tracer, number: Number, floats: list[torch.dtype], model: torch.Tensor) -> torch.Tensor:
    """A tensor without axes, rounded as PyTorch would round the number."""
    if number.kind is bool or not (floats or number.kind is float or model.is_floating_point()):
        value = number.value()
    else:
        dtype = max(floats, key=lambda dtype: dtype.itemsize, default=torch.get_default_dtype())
        dtype = dtype if model.dtype == torch.bool else torch.promote_types(dtype, torch.float32)
        value = number.as_float().astype(str(dtype).removeprefix("torch."))
    return tracer.new(Layout.dense((), TORCH_TYPES[value.dtype]), value)


def _filled(tracer: Tracer, layout: Layout, given: Any) -> torch.Tensor:
    shape, dtype = layout.shape, element_type(layout.dtype)
    if layout.dtype.is_complex:
        raise UnsupportedError("a number from data cannot fill a complex tensor")
    numbers = [Number.of(x) for x in tree_leaves(given)]
    wide = [x.as_float() if is_float(dtype) or x.kind is float else x.as_int() for x in numbers]
    values = twct.stack([_narrowed(x, dtype) for x in wide])
    values = values.reshape(shape) if len(wide) > 1 else twct.broadcast_to(values[0], shape)
    return tracer.new(layout, values)


def _narrowed(x: Tensor, dtype: Any) -> Tensor:
    if dtype.kind in "iu" and (x.dtype, dtype) != (INT64, INT64):
        low, high = value_range(dtype)
        require((x.astype(FLOAT64) >= low) & (x.astype(FLOAT64) <= high), f"a number does not fit in {dtype}")
    return x.astype(dtype)


def _select(tracer: Tracer, index: Tensor, x: torch.Tensor, *rest: Any) -> torch.Tensor:
    *values, axis = rest
    if not values:
        return tracer.selected(x, axis, index)
    tracer.selected(result := x.clone(), axis, index).copy_(values[0])
    return result
