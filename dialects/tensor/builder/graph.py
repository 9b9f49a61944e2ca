"""The graph that Tensor Lang builds. It is much cheaper than IR, and only what a result needs becomes IR."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from twc.dialects.core.elements import Array
from twc.dialects.core.limits import MAX_OPS
from twc.dialects.core.locations import current_location, refusal
from twc.dialects.core.op import Op
from twc.dialects.core.sizes import dims_in
from twc.dialects.tensor.ops import DefineDimOp, Form

RUN_TIME = -1
"""The `first_variable` of whatever depends on a placeholder."""

_node_of = attrgetter("node")
next_serial = itertools.count().__next__


class Output:
    """One result of a node, with any letters for its axes. `Tensor` adds the language to it."""

    __slots__ = ("axes", "index", "node")

    def __init__(self, node: Node, index: int = 0, axes: str | None = None) -> None:
        self.node, self.index, self.axes = node, index, axes

    @property
    def form(self) -> Form:
        return self.node.forms[self.index]


class Region(NamedTuple):
    """A branch, or with `arguments` the body of a loop."""

    arguments: tuple[Output, ...]
    results: tuple[Output, ...]


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One op. Without `op` it is a variable: a placeholder, a loop's argument, or a value of existing IR."""

    op: type[Op] | None
    forms: tuple[Form, ...]
    operands: tuple[Output, ...] = ()
    properties: dict[str, Any] = field(default_factory=dict)
    regions: tuple[Region, ...] = ()
    checks: tuple[Node, ...] = ()
    """The checks that run whenever this node does. So do branches and loops that hold checks, and the
    nodes that define its dimensions."""
    location: LocationAttr = field(default_factory=current_location)
    serial: int = field(default_factory=next_serial)
    """Counts nodes as they are built, so sorting by it puts each before its users."""
    first_variable: float = math.inf
    """The serial of the earliest loop argument that it depends on, or RUN_TIME; infinite for a constant."""
    arrays: tuple[Array, ...] | None = None
    """Its results, once they have been evaluated."""
    value: SSAValue | None = None
    """The value of existing IR that it stands for."""

    def __post_init__(self) -> None:
        if self.op is not DefineDimOp and (dims := dims_in((*self.forms, *self.properties.values()))):
            self.checks += tuple(dim.origin for dim in dims if dim.origin)
            self.first_variable = RUN_TIME
        for node in self.dependencies:
            self.first_variable = min(self.first_variable, node.first_variable)

    @property
    def dependencies(self) -> list[Node]:
        tensors = self.operands
        for region in self.regions:
            tensors += region.results
        return [*map(_node_of, tensors), *self.checks]


def ancestors(
    roots: Iterable[Output | Node], stops_at: Callable[[Node], bool] = lambda _: False
) -> list[Node]:
    """The roots' nodes and all that those depend on, each before its users."""
    found: set[Any] = {root if isinstance(root, Node) else root.node for root in roots}
    pending = list(found)
    while pending:
        if stops_at(node := pending.pop()):
            continue
        for dependency in node.dependencies:
            if dependency not in found:
                found.add(dependency)
                pending.append(dependency)
        if len(found) > MAX_OPS:
            raise refusal(f"a program has at most {MAX_OPS:,} tensor ops; write a loop with For")
    return sorted(found, key=lambda node: node.serial)
