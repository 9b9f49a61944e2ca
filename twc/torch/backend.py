"""The back end of `torch.compile(model, backend="twc")`, which PyTorch finds through an entry point."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
import torch._dynamo
from torch.fx import GraphModule, Node

from twc.dialects.core.errors import Error, UnsupportedError
from twc.frontends.torch.memory.layouts import Layout, share_memory
from twc.frontends.torch.tracing.autograd import Histories, check_no_tangents
from twc.frontends.torch.tracing.tracer import storage_id
from twc.runtime.execution import Runtime
from twc.torch.modes import mode_changes
from twc.torch.specialization import NeedsWholeStorages, Specialization
from twc.torch.weights import Watch

__all__ = ["compile_graph"]

OPTIONS = ("target", "engine", "threads", "checksums")
MOST_KEPT = 128
"""Programs for one graph. Beyond that, the oldest goes."""
MOST_CHANGES = 2
"""A buffer that changes more often, while the parameters do not, becomes an input."""

# Otherwise Dynamo keeps recurrent layers from every back end, and PyTorch runs them without a word.
# Each thread has its own value of the setting, and new threads have the default.
torch._dynamo.config.allow_rnn = True
torch._dynamo.config._config["allow_rnn"].default = True  # pyright: ignore[reportAttributeAccessIssue]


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
    captured: list[Watch]
    """Of the tensors that the graph holds itself."""

    def is_unchanged(self, arguments: Sequence[Any]) -> bool:
        weights = (watch.is_unchanged(arguments[i]) for i, watch in self.watches.items())
        return all(weights) and all(map(Watch.is_current, self.captured))


class _CompiledGraph:
    def __init__(self, module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.module, self.options = module, dict(options)
        nodes = module.graph.find_nodes(op="placeholder")
        self.numbers = [i for i, node in enumerate(nodes) if _is_number(node)]
        self.weights = [i for i, node in enumerate(nodes) if _is_weight(node, examples[i])]
        self.others = sorted(set(range(len(nodes))) - set(self.weights))
        self.histories, self.change_modes = Histories(module), mode_changes(module)
        self.whole_storages = False
        """Set for good once a call depends on offsets, or writes memory that its arguments share."""
        self.changes = Counter[int]()
        self.entries: dict[tuple[Any, ...], _Entry] = {}
        self.lock = threading.Lock()
        self.runtime: Runtime

    def run(self, *arguments: Any) -> Sequence[Any]:
        check_no_tangents(arguments)
        with self.lock:
            specialization = self._specialization(arguments)
        results = specialization.run(self.runtime, arguments)
        self.histories.record(arguments, specialization.written, results)
        if self.change_modes:
            self.change_modes()
        return tuple(results)

    def _key(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        # Instances of one class share a graph, so the weights are part of the key.
        others = [arguments[i] for i in self.others]
        return (
            *[(x.shape, x.stride()) if isinstance(x, torch.Tensor) else repr(x) for x in others],
            *[repr(arguments[i].item()) for i in self.numbers],
            *[(id(arguments[i]), arguments[i].shape) for i in self.weights],
            _placement(arguments) if self.whole_storages else None,
        )

    def _specialization(self, arguments: Sequence[Any]) -> Specialization:
        try:
            entry = self.entries.get(self._key(arguments))
            if not (entry and entry.is_unchanged(arguments)):
                self._forget_old_entries(arguments)
                entry = self.entries[self._key(arguments)] = self._compile(arguments)
            else:
                self._check_sharing(entry.specialization, arguments)
            return entry.specialization
        except NeedsWholeStorages:
            self.whole_storages = True
        return self._specialization(arguments)

    def _check_sharing(self, specialization: Specialization, arguments: Sequence[Any]) -> None:
        """The program takes the memories that it is given to be separate."""
        memories = specialization.memories(arguments) if specialization.written else {}
        for i in specialization.written:
            others = (
                x for j, x in memories.items() if j != i and not (self.whole_storages and x is memories[i])
            )
            if any(share_memory(memories[i], other) for other in others):
                if not self.whole_storages:
                    raise NeedsWholeStorages
                raise UnsupportedError(
                    "the model writes an input that shares memory, but no storage, with another: clone one of them"
                )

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
        weights = _alone_in_storage(arguments, self.weights) if self.whole_storages else self.weights
        # Watching starts before the weights are read, so no later write goes unseen.
        watches = {i: self._watch(i, arguments[i]) for i in weights}
        specialization = Specialization(
            self.module, arguments, {*weights, *self.numbers}, self.whole_storages
        )
        if specialization.written & watches.keys():  # what the model writes is state, not a constant
            watches = {i: watch for i, watch in watches.items() if i not in specialization.written}
            specialization = Specialization(
                self.module, arguments, {*watches, *self.numbers}, self.whole_storages
            )
        self._check_sharing(specialization, arguments)
        captured = [Watch(x, self.options.get("checksums", True)) for x in specialization.captured]
        specialization.compile(self.options.get("target", "host"))
        return _Entry(specialization, watches, captured)

    def _watch(self, position: int, x: torch.Tensor) -> Watch:
        for entry in self.entries.values():
            if (watch := entry.watches.get(position)) and watch.tensor() is x:
                return watch
        return Watch(x, by_checksum=self.options.get("checksums", True))


def _placement(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """For each tensor: the first one on its storage, its offset, and the size of the storage."""
    firsts: dict[int, int] = {}
    return tuple(
        (firsts.setdefault(storage_id(x), i), x.storage_offset(), x.untyped_storage().nbytes())
        for i, x in enumerate(arguments)
        if isinstance(x, torch.Tensor)
    )


def _alone_in_storage(arguments: Sequence[Any], positions: list[int]) -> list[int]:
    """Those whose tensors fill a storage that no other argument is on."""
    users = Counter(storage_id(x) for x in arguments if isinstance(x, torch.Tensor))
    return [
        i
        for i in positions
        if users[storage_id(x := arguments[i])] == 1
        and Layout.of(x).is_whole
        and x.nbytes == x.untyped_storage().nbytes()
    ]
