"""Builds Tensor Lang from the ATen operators that PyTorch dispatches.

Models run on fake tensors, which hold no data. PyTorch thus decides every shape, type and stride, and the
table only has to say what the values are.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import twc.tensor as twct
from twc.dialects.errors import UnsupportedError
from twc.dialects.tensor.builder.graph import Node
from twc.tensor import Tensor
from twc.torch.aliases import Alias, Storage
from twc.torch.arrays import as_array, form_of
from twc.torch.decompositions import DECOMPOSITIONS, FROM_VALUES, is_composite, pytorch_decomposition
from twc.torch.operators import convert, is_convertible
from twc.torch.operators.movement import as_strided
from twc.torch.registry import look_up
from twc.torch.schemas import functional_form, in_schema_order, mapped, tensors_in

_DEPENDS_ON_DATA = "a shape or a Python number would depend on data"
_MOST_NESTED = 3
"""How often an operator may turn up within its own decomposition."""


@cache
def _has_no_values(op: OpOverload) -> bool:
    """Whether it only asks about sizes, asserts something, or marks a span for the profiler."""
    if op.namespace != "aten":
        return op.namespace in ("prim", "profiler")
    gives_tensors = any("Tensor" in str(result.type) for result in op._schema.returns)
    reads = torch.Tag.data_dependent_output in op.tags or is_composite(op)
    return not (gives_tensors or reads or op._schema.is_mutable)


class Tracer(TorchDispatchMode):
    """While it is active, each fake tensor that PyTorch makes gets a Tensor."""

    def __init__(self, checks: list[Node]) -> None:
        super().__init__()
        self.checks = checks
        self.place = ""
        self.refusals: dict[str, str] = {}
        """What could not be converted, and where it first occurs."""
        self._fakes = FakeTensorMode()
        self._aliases: dict[int, tuple[torch.Tensor, Alias]] = {}
        self._pending: list[OpOverload] = []

    def fake(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        with _disable_current_modes(), self._fakes:
            return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")

    def bind(self, fake: torch.Tensor, value: Tensor) -> torch.Tensor:
        """Give a fake tensor a storage of its own."""
        self._aliases[id(fake)] = fake, Alias(Storage(value, fake.stride(), fake.dtype))
        return fake

    def like(self, model: torch.Tensor, value: Tensor) -> torch.Tensor:
        """A new fake tensor of the model's layout."""
        return self.bind(self.fake(model.shape, model.stride(), model.dtype), value)

    def constant(self, real: torch.Tensor) -> torch.Tensor:
        with _disable_current_modes():
            return self.like(real, twct.constant(as_array(real), copy=False))

    def alias(self, fake: torch.Tensor) -> Alias:
        if id(fake) not in self._aliases:
            raise UnsupportedError("a result that serves only training is used")
        return self._aliases[id(fake)][1]

    def value(self, fake: torch.Tensor) -> Tensor:
        return self.alias(fake).read()

    def refuse(self, name: str, error: UnsupportedError) -> None:
        self.refusals.setdefault(f"{name}: {error}" if str(error) else name, self.place)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _has_no_values(func):
            return func(*args, **kwargs or {})
        args, kwargs = mapped(self.adopted, args), mapped(self.adopted, kwargs or {})
        self._pending.append(func)
        try:
            return self._dispatch(func, args, kwargs)
        except UnsupportedError as error:
            if len(self._pending) > 1:
                raise
            # Go on with unknown values, to name every operator that is missing.
            self.refuse(str(func), error)
            results = self._infer(func, args, kwargs)
            for fake in tensors_in(results):
                shape, dtype = form_of(fake)
                self.bind(fake, twct.Placeholder(shape, dtype=dtype))
            return results
        finally:
            self._pending.pop()

    def adopted(self, x: torch.Tensor) -> torch.Tensor:
        return x if isinstance(x, FakeTensor) else self.constant(x)

    def _infer(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        with self._fakes:
            return op(*args, **kwargs)

    def _dispatch(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if op._schema.is_mutable and (functional := functional_form(op)):
            return self._in_place(op, functional, args, kwargs)
        arguments = in_schema_order(op, args, kwargs)
        if not op._schema.is_mutable:
            if function := look_up(FROM_VALUES, op):
                return self._from_values(function, arguments)
            if (results := self._decompose(look_up(DECOMPOSITIONS, op), arguments, {})) is not NotImplemented:
                return results
            if is_convertible(op):
                return self._convert(op, arguments, self._infer(op, args, kwargs))
        if torch.Tag.nondeterministic_seeded in op.tags and not is_composite(op):
            raise UnsupportedError("it is random; if the model is in training mode, call its eval()")
        if self._pending.count(op) <= _MOST_NESTED:
            results = self._decompose(pytorch_decomposition(op), args, kwargs)
            if results is not NotImplemented:
                return results
        if torch.Tag.dynamic_output_shape in op.tags:
            raise UnsupportedError(_DEPENDS_ON_DATA)
        is_inner = op.namespace == "aten" and op.overloadpacket is not self._pending[0].overloadpacket
        raise UnsupportedError(f"it needs {op}" if is_inner else "")

    def _decompose(self, function: Callable[..., Any] | None, args: Any, kwargs: Any) -> Any:
        if function is None:
            return NotImplemented
        with self:
            return function(*args, **kwargs)

    def _from_values(self, function: Callable[..., Any], arguments: list[Any]) -> Any:
        if not all(self.value(fake).is_constant for fake in tensors_in(arguments)):
            raise UnsupportedError(_DEPENDS_ON_DATA)
        result = function(*mapped(lambda fake: self.value(fake).numpy(), arguments))
        return result if isinstance(result, int | float) else self.constant(torch.from_numpy(result))

    def _convert(self, op: OpOverload, arguments: list[Any], results: Any) -> Any:
        if op.is_view:
            self._aliases[id(results)] = results, self._view(op, arguments, results)
        else:
            fakes = tensors_in(results)
            for fake, value in zip(fakes, convert(op, arguments, self.value, fakes), strict=False):
                self.bind(fake, value.astype(form_of(fake).dtype))
        return results

    def _view(self, op: OpOverload, arguments: list[Any], result: torch.Tensor) -> Alias:
        source = self.alias(arguments[0])
        # Operators such as unsqueeze_ may change these fake tensors before the view is taken again.
        arguments = [self.fake(arguments[0].shape, arguments[0].stride(), arguments[0].dtype), *arguments[1:]]
        storage = source.storage
        shape, strides, offset = tuple(result.shape), result.stride(), int(result.storage_offset())
        if op is torch.ops.aten.as_strided.default:
            if result.is_complex() or result.dtype != storage.dtype:
                raise UnsupportedError("the tensor is complex or a view of another type")
            return Alias(storage).viewed(
                lambda x: as_strided(storage.in_memory_order(x), shape, strides, offset)
            )
        model = [self.fake(shape, strides, result.dtype)]
        return source.viewed(lambda x: convert(op, arguments, lambda _: x, model)[0])

    def _in_place(self, op: OpOverload, functional: OpOverload, args: Any, kwargs: Any) -> Any:
        outs = [argument.name for argument in op._schema.arguments if argument.is_out]
        targets = [kwargs[name] for name in outs] or [args[0]]
        results = self._dispatch(functional, args, {k: v for k, v in kwargs.items() if k not in outs})
        if torch.Tag.inplace_view in op.tags:
            self._aliases[id(args[0])] = args[0], self.alias(results)
            return self._infer(op, args, kwargs)
        for target, result in zip(targets, tensors_in(results), strict=True):
            value = self.value(result).astype(form_of(target).dtype)
            if target.shape == result.shape and target.is_complex() == result.is_complex():
                self.alias(target).write(value)
            else:
                raise UnsupportedError("it would change the shape of the tensor that it writes")
        return targets[0] if len(targets) == 1 else tuple(targets)
