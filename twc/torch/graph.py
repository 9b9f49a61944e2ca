"""Runs an FX graph, from `torch.export` or from Dynamo, under a Tracer."""

import re
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx import GraphModule, Interpreter, Node

import twc.tensor as twct
from twc.dialects.errors import Error, UnsupportedError
from twc.dialects.locations import node_location
from twc.dialects.tensor.builder import at
from twc.dialects.tensor.builder.checks import collected_checks
from twc.layers.checks import with_checks
from twc.layers.loops import accumulate
from twc.tensor import Tensor
from twc.torch.arrays import form_of
from twc.torch.decompositions import aten
from twc.torch.schemas import mapped, tensors_in
from twc.torch.tracer import Tracer

_UNKNOWN = object()
"""The result of a node that was refused and has no shape to go on with."""

# What PyTorch raises about arguments that do not fit together.
_MISFITS = (AssertionError, LookupError, RuntimeError, TypeError, ValueError)


@contextmanager
def tracing() -> Generator[Tracer]:
    # Without autograd, composite operators such as linear and layer_norm reach the tracer whole.
    with torch.inference_mode(), collected_checks() as checks:
        yield Tracer(checks)


def run_graph(tracer: Tracer, module: GraphModule, arguments: Sequence[Any]) -> list[Any]:
    """The graph's results. Raises one error that names all that cannot be compiled."""
    with tracer:
        results = _Walk(tracer, module).run(*arguments)
    if tracer.refusals:
        lines = (f"\n  {reason} (in {place})" for reason, place in tracer.refusals.items())
        raise UnsupportedError(f"twc cannot compile these PyTorch operators:{''.join(lines)}")
    return mapped(tracer.adopted, results)


def _place_of(node: Node) -> str:
    """The path of the module that made the node, or else the node's name."""
    *_, (path, _) = ("", None), *(node.meta.get("nn_module_stack") or {}).values()
    # Dynamo spells a path as the Python that reaches it: L['self']._modules['layers'][0].
    path = re.sub(r"^[LG]\['\w+'\]|\._modules|'?\]", "", path)
    return re.sub(r"\['?", ".", path).lstrip(".") or node.name


class _Walk(Interpreter):
    def __init__(self, tracer: Tracer, module: GraphModule) -> None:
        super().__init__(module)
        self.tracer, self.extra_traceback = tracer, False

    def run_node(self, n: Node) -> Any:
        if n.op in ("placeholder", "output"):
            return super().run_node(n)
        if any(self.env[operand] is _UNKNOWN for operand in n.all_input_nodes):
            return _UNKNOWN
        self.tracer.place = place = _place_of(n)
        name = str(n.target) if hasattr(n.target, "namespace") else getattr(n.target, "__name__", n.target)
        known_refusals = len(self.tracer.refusals)
        try:
            with at(node_location(place)):
                result = super().run_node(n)
                return mapped(self.tracer.adopted, result) if n.op == "get_attr" else result
        except (UnsupportedError, DataDependentOutputException, DynamicOutputShapeException) as error:
            if len(self.tracer.refusals) == known_refusals and isinstance(error, UnsupportedError):
                self.tracer.refuse(str(name), error)
            elif not self.tracer.refusals:
                self.tracer.refuse(str(name), UnsupportedError("its result depends on data"))
            return _UNKNOWN
        except _MISFITS as error:
            if self.tracer.refusals:
                return _UNKNOWN
            raise Error(f"{place}: {name}: {error}") from error

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(target, HigherOrderOperator):
            if target in (aten.item.default, aten._local_scalar_dense.default):
                return self._item(*args)
            if target in _TAKING_NUMBERS and isinstance(args[_TAKING_NUMBERS[target][0]], torch.Tensor):
                return _TAKING_NUMBERS[target][1](*args, **kwargs)
            return target(*args, **kwargs)
        if target.name() not in _HIGHER_ORDER:
            raise UnsupportedError("")
        return _HIGHER_ORDER[target.name()](self, *args)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target == "item" and isinstance(args[0], torch.Tensor):
            return self._item(*args)
        return super().call_method(target, args, kwargs)

    def _item(self, x: torch.Tensor) -> Any:
        """A number from data stays a tensor without axes, which serves for all but sizes."""
        if self.tracer.value(x).is_constant:
            return x.item()
        wide = (
            torch.float32 if x.is_floating_point() else torch.bool if x.dtype == torch.bool else torch.int64
        )
        return x.reshape(()).to(torch.promote_types(x.dtype, wide), copy=True)

    def call(self, module: GraphModule, *arguments: Any) -> Any:
        results = _Walk(self.tracer, module).run(*arguments)
        if any(x is _UNKNOWN for x in (results if isinstance(results, tuple | list) else [results])):
            raise UnsupportedError("its body is not supported")
        return results

    def cond(self, condition: Any, then: GraphModule, otherwise: GraphModule, operands: Sequence[Any]) -> Any:
        if not isinstance(condition, torch.Tensor):
            return self.call(then if condition else otherwise, *operands)
        outcomes: list[Any] = []

        def branch(body: GraphModule) -> list[Tensor]:
            outcomes.append(self.call(body, *operands))
            if [x.shape for x in tensors_in(outcomes[0])] != [x.shape for x in tensors_in(outcomes[-1])]:
                raise UnsupportedError("its branches give different shapes")
            return self._values(outcomes[-1])

        first, second = (with_checks(partial(branch, body)) for body in (then, otherwise))
        chosen = iter(twct.If(self.tracer.value(condition), first, second))
        return mapped(lambda fake: self.tracer.like(fake, next(chosen)), outcomes[0])

    def scan(self, body: GraphModule, initial: Any, sequences: Any, others: Any) -> list[torch.Tensor]:
        tracer, carried, count = self.tracer, len(initial), len(sequences[0])
        rows = [fake.new_empty(fake.shape[1:]) for fake in sequences]
        emitted: list[torch.Tensor] = []

        def step(i: Tensor, *state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            values = [*state, *(x[i] for x in self._values(sequences))]
            results = tensors_in(self.call(body, *map(tracer.like, [*initial, *rows], values), *others))
            emitted[:] = results[carried:]
            return self._values(results[:carried]), self._values(emitted)

        last, stacks = accumulate(count, self._values(initial), step)
        models = [*initial, *(fake.new_empty((count, *fake.shape)) for fake in emitted)]
        return list(map(tracer.like, models, [*last, *stacks]))

    def autocast(self, device: str, dtype: Any, enabled: bool, cache: Any, *call: Any) -> Any:
        with torch.autocast(device, dtype, enabled, cache):
            return self.call(*call)

    def _values(self, fakes: Any) -> list[Tensor]:
        return [self.tracer.value(fake) for fake in tensors_in(fakes)]


def _as_scalar_tensor(x: torch.Tensor, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return x.to(dtype or torch.float32, copy=True)


# What to do instead when the argument at a position is a number from data.
_TAKING_NUMBERS: dict[Any, tuple[int, Callable[..., Any]]] = {
    aten._assert_scalar.default: (0, lambda *_: None),
    aten.scalar_tensor.default: (0, _as_scalar_tensor),
    aten.select.int: (2, lambda x, axis, i: x.index_select(axis, i[None]).squeeze(axis)),
    aten.sym_constrain_range_for_size.default: (0, lambda *_, **__: None),
    torch.scalar_tensor: (0, _as_scalar_tensor),
    torch.sym_float: (0, torch.Tensor.float),
    torch.sym_not: (0, torch.logical_not),
}

_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "autograd_function_apply": lambda walk, forward, _, *operands: walk.call(forward, *operands)[0],
    "cond": _Walk.cond,
    "hints_wrapper": lambda walk, body, operands, _: walk.call(body, *operands),
    "invoke_subgraph": lambda walk, body, _, *operands: walk.call(body, *operands),
    "map_impl": lambda walk, body, sequences, others: walk.scan(body, (), sequences, others),
    "scan": _Walk.scan,
    "tag_activation_checkpoint": _Walk.call,
    "wrap_with_autocast": _Walk.autocast,
    "wrap_with_set_grad_enabled": lambda walk, _, *call: walk.call(*call),
}


def placeholder(tracer: Tracer, fake: torch.Tensor, name: str) -> Tensor:
    """Make a fake tensor an input of the program."""
    try:
        shape, dtype = form_of(fake)
    except UnsupportedError as error:
        raise UnsupportedError(f"input {name!r}: {error}") from None
    with at(node_location(name)):
        tracer.bind(fake, x := twct.Placeholder(shape, dtype=dtype, name=name))
    return x
