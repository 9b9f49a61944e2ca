"""PyTorch's operators that take graphs: branches, loops, and wrappers that only mark their body."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch.fx import GraphModule

from twc.dialects.core.elements import BOOL
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, with_checks
from twc.frontends.layers.loops import accumulate
from twc.frontends.torch.aten.symbols import as_size
from twc.frontends.torch.tracing.numbers import Number
from twc.frontends.torch.tracing.tracer import Tracer

_ENDLESS = 2**63 - 1


class Walk(Protocol):
    """The walk over the graph that holds the operator."""

    tracer: Tracer

    def call(self, module: GraphModule, *arguments: Any, always: bool = True) -> Any:
        """Run an inner graph. `always` is false if a run of the program may skip it."""


def _values(walk: Walk, operands: Sequence[Any]) -> list[Tensor]:
    """Of tensors and numbers."""
    return [
        walk.tracer.value(x) if isinstance(x, torch.Tensor) else Number.of(x).value()
        for x in operands
        if x is not None
    ]


def _like(walk: Walk, models: Sequence[Any], values: Sequence[Tensor]) -> list[Any]:
    """The reverse of `_values`."""
    remaining = iter(values)

    def like(model: Any, value: Tensor) -> Any:
        return walk.tracer.like(model, value) if isinstance(model, torch.Tensor) else Number.of(value)

    return [None if model is None else like(model, next(remaining)) for model in models]


def _body(walk: Walk, body: GraphModule, *operands: Any) -> list[Any]:
    with walk.tracer.in_body():
        results = walk.call(body, *operands, always=False)
    return list(results) if isinstance(results, tuple | list) else [results]


def _cond(walk: Walk, condition: Any, then: GraphModule, otherwise: GraphModule, operands: Any) -> Any:
    if not isinstance(condition, torch.Tensor | torch.SymBool | Number):
        return walk.call(then if condition else otherwise, *operands)
    outcomes: list[list[Any]] = []

    def branch(body: GraphModule) -> list[Tensor]:
        outcomes.append(_body(walk, body, *operands))
        return _values(walk, outcomes[-1]) or [twct.constant(True)]  # something must carry its checks

    first, second = (with_checks(partial(branch, body)) for body in (then, otherwise))
    if [x.shape for x in first] != [x.shape for x in second]:
        raise UnsupportedError("its branches give different shapes")
    return _like(walk, outcomes[0], twct.If(_values(walk, [condition])[0], first, second))


def _scan(walk: Walk, body: GraphModule, initial: Any, sequences: Any, others: Any) -> list[Any]:
    carried, count = len(initial), sequences[0].shape[0]
    with walk.tracer.paused():
        rows = [fake.new_empty(fake.shape[1:]) for fake in sequences]
    emitted: list[Any] = []

    def step(i: Tensor, *state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        values = [*state, *(x[i] for x in _values(walk, sequences))]
        results = _body(walk, body, *_like(walk, [*initial, *rows], values), *others)
        emitted[:] = results[carried:]
        return _values(walk, results[:carried]), _values(walk, emitted)

    last, stacks = accumulate(as_size(count), _values(walk, initial), step)
    with walk.tracer.paused():
        stacked = [None if fake is None else fake.new_empty((count, *fake.shape)) for fake in emitted]
    return _like(walk, [*initial, *stacked], [*last, *stacks])


def _while_loop(walk: Walk, test: GraphModule, body: GraphModule, initial: Any, others: Any) -> list[Any]:
    def with_test(state: Sequence[Any]) -> list[Tensor]:
        (holds,) = _values(walk, _body(walk, test, *state, *others))
        return [holds.astype(BOOL).reshape(()), *_values(walk, state)]

    def step(_: Tensor, __: Tensor, *values: Tensor) -> list[Tensor]:
        return with_test(_body(walk, body, *_like(walk, initial, values), *others))

    return _like(walk, initial, twct.For(_ENDLESS, with_test(initial), step, keep_going=0)[1:])


def _autocast(walk: Walk, device: str, dtype: Any, enabled: bool, cache: Any, *call: Any) -> Any:
    with torch.autocast(device, dtype, enabled, cache):
        return walk.call(*call)


HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "autograd_function_apply": lambda walk, forward, _, *operands: walk.call(forward, *operands)[0],
    "cond": _cond,
    "hints_wrapper": lambda walk, body, operands, _: walk.call(body, *operands),
    "invoke_subgraph": lambda walk, body, _, *operands: walk.call(body, *operands),
    "map_impl": lambda walk, body, sequences, others: _scan(walk, body, (), sequences, others),
    "register_hook": lambda _, x, *__: x,
    "scan": _scan,
    "tag_activation_checkpoint": lambda walk, *call: walk.call(*call),
    "while_loop": _while_loop,
    "wrap_with_autocast": _autocast,
    "wrap_with_set_grad_enabled": lambda walk, _, *call: walk.call(*call),
}
