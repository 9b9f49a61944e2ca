"""Runs an FX graph, from `torch.export` or from Dynamo, under a Tracer."""

import re
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from twc.dialects.core.errors import Error, ExecutionError, UnsupportedError
from twc.dialects.core.float_mode import standard_floats
from twc.dialects.core.locations import node_location
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, at, collected_checks
from twc.frontends.torch.aten.arrays import element_type
from twc.frontends.torch.aten.decompositions import aten
from twc.frontends.torch.aten.schemas import mapped
from twc.frontends.torch.aten.symbols import Symbols
from twc.frontends.torch.memory.layouts import Layout
from twc.frontends.torch.tracing.autograd import NO_GRADIENTS
from twc.frontends.torch.tracing.control import HIGHER_ORDER
from twc.frontends.torch.tracing.number_operands import call_with_numbers, numbers_in
from twc.frontends.torch.tracing.numbers import ARITHMETIC, METHODS, Number
from twc.frontends.torch.tracing.tracer import Tracer

_UNKNOWN = object()
"""The result of a node that was refused and has no shape to go on with."""

# What PyTorch and Python raise about arguments that do not fit together.
_MISFITS = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)
_NEEDS_DATA = (DataDependentOutputException, DynamicOutputShapeException, GuardOnDataDependentSymNode)

_ASSERTING = ("_assert", "_assert_scalar", "_check")
# These concern only autograd, which tracing has switched off.
_FOR_AUTOGRAD = ("_enter_inference_mode", "_exit_inference_mode", "_lower_version_count_by_1")
_DIFFERENTIATING = ("_autograd_grad", "backward", "grad")


@contextmanager
def tracing(*, exact_strides: bool, autocast: bool, symbols: Symbols | None = None) -> Generator[Tracer]:
    """Afterwards the modes of autograd and autocast are as before, whatever the graph has set."""
    # Without autograd, composite operators such as linear and layer_norm reach the tracer whole.
    with (
        torch.inference_mode(),
        torch.autocast("cpu", enabled=autocast),
        standard_floats(),
        collected_checks() as checks,
    ):
        yield Tracer(checks, exact_strides, symbols)


def run_graph(tracer: Tracer, module: GraphModule, arguments: Sequence[Any]) -> list[Any]:
    """The graph's results. Raises one error that names all that cannot be compiled."""
    with tracer:
        results = Walk(tracer, module, always=True).run(*arguments)
    if tracer.refusals:
        lines = (f"\n  {reason} (in {place})" for reason, place in tracer.refusals.items())
        raise UnsupportedError(f"twc cannot compile these PyTorch operators:{''.join(lines)}")
    if any(tracer.storage(fake).is_written for _, fake in tracer.captured.values()):
        raise UnsupportedError("the model writes a tensor that PyTorch has made a constant of its graph")
    return mapped(tracer.adopted, results)


def _place_of(node: Node) -> str:
    """The path of the module that made the node, or else the node's name."""
    *_, (path, _) = ("", None), *(node.meta.get("nn_module_stack") or {}).values()
    # Dynamo spells a path as the Python that reaches it: L['self']._modules['layers'][0].
    path = re.sub(r"^[LG]\['\w+'\]|\._modules|'?\]", "", path)
    return re.sub(r"\['?", ".", path).lstrip(".") or node.name


def _gives_float(function: Any, args: Sequence[Any]) -> bool:
    """Whether it is arithmetic that makes a float of a size with a range. The run computes that."""
    kinds = set(map(type, args))
    if torch.SymInt not in kinds or not kinds <= {torch.SymInt, int, float} or function not in ARITHMETIC:
        return False
    return isinstance(function(*args), torch.SymFloat)


class Walk(Interpreter):
    """`always` says whether every run of the program gets to this graph, unlike to a branch."""

    def __init__(self, tracer: Tracer, module: GraphModule, always: bool) -> None:
        super().__init__(module)
        self.tracer, self.always, self.extra_traceback = tracer, always, False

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
                if self.tracer.symbols:
                    self.tracer.symbols.note_guards()
                return mapped(self.tracer.capture, result) if n.op == "get_attr" else result
        except (UnsupportedError, *_NEEDS_DATA) as error:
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
        if isinstance(target, HigherOrderOperator):
            if target.name() not in HIGHER_ORDER:
                raise UnsupportedError("")
            return HIGHER_ORDER[target.name()](self, *args)
        name = getattr(getattr(target, "overloadpacket", target), "__name__", "")
        if name in _FOR_AUTOGRAD:
            return None
        if target is aten._assert_scalar.default and self.always and args[0] is False:
            raise ExecutionError(
                f"{self.tracer.place}: for these sizes and numbers, a check fails: {args[1]}"
            )
        return self._call(name, target, args, kwargs)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(args[0], Number):
            if target not in METHODS:
                raise UnsupportedError("it is not supported for a number from data")
            return self.call_function(METHODS[target], args, kwargs)
        return self._call(target, lambda x, *rest, **named: getattr(x, target)(*rest, **named), args, kwargs)

    def _call(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        if name in _DIFFERENTIATING:
            raise UnsupportedError(NO_GRADIENTS)
        if name in ("item", "_local_scalar_dense") and isinstance(args[0], torch.Tensor):
            value = self.tracer.value(args[0])
            return args[0].item() if value.is_constant else Number.of(value)
        if name in _ASSERTING and args and isinstance(args[0], torch.SymBool):
            torch._check(args[0])  # so that later operators can rely on it
            args = [Number.of(args[0]), *args[1:]]
        if _gives_float(function, args):
            args = list(map(Number.of, args))
        picks_result = name == "getitem" and isinstance(args[0], list | tuple) and isinstance(args[1], int)
        if not picks_result and numbers_in([args, kwargs]):
            return call_with_numbers(self.tracer, name, function, args, kwargs)
        self.tracer.uses_offsets |= name.endswith("storage_offset")
        return function(*args, **kwargs)

    def call(self, module: GraphModule, *arguments: Any, always: bool = True) -> Any:
        results = Walk(self.tracer, module, self.always and always).run(*arguments)
        if any(x is _UNKNOWN for x in (results if isinstance(results, tuple | list) else [results])):
            raise UnsupportedError("its body is not supported")
        return results


def placeholder(layout: Layout, name: str) -> Tensor:
    """An input of the program."""
    try:
        dtype = element_type(layout.dtype)
    except UnsupportedError as error:
        raise UnsupportedError(f"input {name!r}: {error}") from None
    with at(node_location(name)):
        return twct.Placeholder(*layout.shape, *[2] * layout.dtype.is_complex, dtype=dtype, name=name)
