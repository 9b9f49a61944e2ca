"""The back end of `torch.compile(model, backend="twc")`, which PyTorch finds through an entry point."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
import torch._dynamo
from torch.fx import GraphModule, Node

from twc.dialects.errors import Error, UnsupportedError
from twc.runtime import Runtime
from twc.torch.arrays import as_array
from twc.torch.specialization import Specialization
from twc.torch.weights import Watch

__all__ = ["compile_graph"]

OPTIONS = ("target", "engine", "threads", "checksums")
MOST_KEPT = 128
"""Programs for one graph. Beyond that, the oldest goes."""
MOST_CHANGES = 2
"""A buffer that changes more often, while the parameters do not, becomes an input."""

# Otherwise Dynamo keeps recurrent layers from every back end, and PyTorch runs them without a word.
torch._dynamo.config.allow_rnn = True


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Sequence[Any]]:
    """A function that runs the graph on twc. `mode` tunes PyTorch's own compiler and has no effect here.

    Each program is compiled when it is first needed. Errors thus reach the caller as twc.Error, and Dynamo
    cannot answer them by running the graph itself.
    """
    return _CompiledGraph(module, example_inputs, options or {}).run


class _NoGradient(torch.autograd.Function):
    """Lets inference run outside `torch.no_grad`, while training fails rather than learn nothing."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        return x.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise UnsupportedError("twc compiles for inference and computes no gradients")


def _refusing_gradients(x: torch.Tensor) -> Any:
    return _NoGradient.apply(x, torch.empty(0, requires_grad=True))


def _has_history(node: Any) -> bool:
    return isinstance(node, Node) and getattr(node.meta.get("example_value"), "grad_fn", None) is not None


def _gives_number(node: Any) -> bool:
    example = node.meta.get("example_value") if isinstance(node, Node) else None
    return isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool)


def _is_weight(node: Node, example: Any) -> bool:
    """Parameters, and what Dynamo marks as staying put: the buffers of modules."""
    is_marked = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(example, torch.nn.Parameter) or (isinstance(example, torch.Tensor) and bool(is_marked))


def _is_number(node: Node) -> bool:
    """Dynamo wraps a Python float that may change in a tensor, which the graph only unwraps."""
    return bool(node.users) and all(user.op == "call_method" and user.target == "item" for user in node.users)


class _Entry(NamedTuple):
    specialization: Specialization
    watches: dict[int, Watch]


class _CompiledGraph:
    def __init__(self, module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.module, self.options = module, dict(options)
        nodes = module.graph.find_nodes(op="placeholder")
        self.numbers = [i for i, node in enumerate(nodes) if _is_number(node)]
        self.weights = [i for i, node in enumerate(nodes) if _is_weight(node, examples[i])]
        self.others = sorted(set(range(len(nodes))) - set(self.weights))
        self.arguments_with_history = {i for i, node in enumerate(nodes) if _has_history(node)}
        returned: Any = module.graph.output_node().args[0]
        self.results_with_history = [i for i, node in enumerate(returned) if _has_history(node)]
        self.number_results = [i for i, node in enumerate(returned) if _gives_number(node)]
        self.changes = Counter[int]()
        self.entries: dict[tuple[Any, ...], _Entry] = {}
        self.lock = threading.Lock()
        self.runtime: Runtime

    def run(self, *arguments: Any) -> Sequence[Any]:
        specialization = self._specialization(arguments)
        _check_overlap(specialization, arguments)
        outputs = specialization.run(self.runtime, arguments)
        for position, number in specialization.written.items():
            tracked = position in self.arguments_with_history and torch.is_grad_enabled()
            with torch.set_grad_enabled(tracked):
                arguments[position].copy_(
                    _refusing_gradients(outputs[number]) if tracked else outputs[number]
                )
        results = specialization.results(arguments, outputs)
        for i in self.results_with_history:
            if not results[i].requires_grad:
                results[i] = _refusing_gradients(results[i])
        for i in self.number_results:
            results[i] = results[i].item() if isinstance(results[i], torch.Tensor) else results[i]
        return tuple(results)

    def _key(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        # Instances of one class share a graph, so the weights are part of the key.
        others = [arguments[i] for i in self.others]
        return (
            *[(x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in others],
            *[repr(arguments[i].item()) for i in self.numbers],
            *[(id(arguments[i]), arguments[i].shape) for i in self.weights],
        )

    def _specialization(self, arguments: Sequence[Any]) -> Specialization:
        with self.lock:
            entry = self.entries.get(self._key(arguments))
            if not (entry and all(watch.is_unchanged(arguments[i]) for i, watch in entry.watches.items())):
                self._forget_old_entries(arguments)
                entry = self.entries[self._key(arguments)] = self._compile(arguments)
            return entry.specialization

    def _forget_old_entries(self, arguments: Sequence[Any]) -> None:
        kept: list[tuple[tuple[Any, ...], _Entry]] = []
        buffers: set[int] = set()
        is_current = cache(Watch.is_current)  # entries share their watches
        for key, entry in self.entries.items():
            changed = [i for i, watch in entry.watches.items() if not is_current(watch)]
            if not changed:
                kept.append((key, entry))
            elif not any(isinstance(arguments[i], torch.nn.Parameter) for i in changed):
                buffers.update(changed)
        self.entries = dict(kept[1 - MOST_KEPT :])
        self.changes.update(buffers)
        self.weights = [i for i in self.weights if self.changes[i] <= MOST_CHANGES]
        self.others = sorted(set(range(len(arguments))) - set(self.weights))

    def _compile(self, arguments: Sequence[Any]) -> _Entry:
        if unknown := [name for name in self.options if name not in OPTIONS]:
            raise Error(f"the twc back end has no option {unknown[0]!r}; it has {', '.join(OPTIONS)}")
        self.runtime = Runtime(self.options.get("engine", "native"), self.options.get("threads"))
        specialization = Specialization(self.module, arguments, {*self.weights, *self.numbers})
        weights = [i for i in self.weights if i not in specialization.written]
        if weights != self.weights:  # what the model writes is state, not a constant
            specialization = Specialization(self.module, arguments, {*weights, *self.numbers})
        specialization.compile(self.options.get("target", "host"))
        return _Entry(specialization, {i: self._watch(i, arguments[i]) for i in weights})

    def _watch(self, position: int, x: torch.Tensor) -> Watch:
        for entry in self.entries.values():
            if (watch := entry.watches.get(position)) and watch.tensor() is x:
                return watch
        return Watch(x, by_checksum=self.options.get("checksums", True))


def _check_overlap(specialization: Specialization, arguments: Sequence[Any]) -> None:
    if not specialization.written:
        return
    arrays = {i: as_array(x) for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
    for i in specialization.written:
        if any(j != i and np.shares_memory(arrays[i], other) for j, other in arrays.items()):
            raise UnsupportedError(
                "the model writes an input that shares memory with another: clone one of them"
            )
