"""Order each block so that one physical memory serves all versions: readers go before the next writer."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from twc.dialects.scalar.lang.accesses import Memory
from twc.dialects.scalar.lang.graph import Leaf, Node
from twc.dialects.scalar.lang.placement import Placed, Scope

Version: TypeAlias = Placed | Scope | None
"""The op that makes it, the loop block that carries it, or None for the initial memory."""

Needs: TypeAlias = dict[Version, Node]


@dataclass(eq=False)
class Conflict(Exception):
    """Two versions of memory would have to exist at once, with the nodes placed as they are."""

    culprits: Sequence[Placed]
    """Ops of one block that need the older version too late."""
    older: Node
    makers: tuple[Node, Node]
    """The two nodes to name in a refusal."""


def _needs(scope: Scope, nodes: Sequence[Node]) -> Needs:
    return {scope.source(x): x for x in nodes if type(x) is Memory and x.kind is not Leaf.ANY_MEMORY}


def order(scope: Scope) -> Needs:
    """Fill in `order` here and in all inner blocks, and give the versions from outside that they need."""
    items = sorted(scope.placed.values(), key=lambda placed: placed.node.serial)
    readers: defaultdict[Version, list[Placed]] = defaultdict(list)
    writers: dict[Version, Placed] = {}
    needs: Needs = {}
    for placed in items:
        placed.writes = type(placed.node) is Memory
        for version, node in (
            _order_inside(placed) if placed.scopes else _needs(scope, placed.operands)
        ).items():
            needs[version] = node
            if not placed.writes:
                readers[version].append(placed)
            elif (rival := writers.setdefault(version, placed)) is not placed:
                raise Conflict((rival, placed), node, (_first_write(rival), _first_write(placed)))
    for version, node in _needs(scope, scope.roots).items():
        needs[version] = node
        if writer := writers.get(version):
            raise Conflict((writer,), node, (node, _first_write(writer)))
    scope.order = items
    if any(readers[v] and readers[v][-1].node.serial > writer.node.serial for v, writer in writers.items()):
        _move_readers_first(scope, readers, writers, needs)
    return {
        version: node
        for version, node in needs.items()
        if (version.scope if isinstance(version, Placed) else version) is not scope
    }


def _order_inside(placed: Placed) -> Needs:
    """Order the blocks of a branch or loop, and give the one version that it starts from."""
    inner: Needs = {}
    for scope in placed.scopes:
        inner |= order(scope)
    control, body = placed.node, placed.scopes[-1]
    carried = [control.parts.initial[i] for i in placed.live if body.bound]
    gives_memory = any(type(root) is Memory for root in body.roots)
    placed.writes = gives_memory or any(item.writes for scope in placed.scopes for item in scope.order)
    needs = inner | _needs(placed.scope, carried)
    if len(needs) > 1:
        older, newer, *_ = (needs[version] for version in sorted(needs, key=_age))
        raise Conflict((placed,), older, (older, newer))
    if body.bound and placed.writes:
        for outer in inner.values():  # the second trip would not find it
            raise Conflict((placed,), outer, (outer, _first_write(placed)))
        _check_carried(placed)
    return needs


def _age(version: Version) -> tuple[int, int]:
    """Sorts the versions that one block can see, oldest first."""
    if isinstance(version, Placed):
        return version.scope.depth, version.node.serial
    return (version.depth if version else 0), -1


def _check_carried(loop: Placed) -> None:
    """A loop ends with the memory that its condition was given, so that may not change it."""
    memories = [variable for variable in loop.node.variables if type(variable) is Memory]
    for writer in (item for scope in loop.scopes[:-1] for item in scope.order if item.writes):
        raise Conflict((loop,), loop.node, (loop.node, _first_write(writer)))
    if len(memories) > 1 and len(set(updates := [x for x in loop.scopes[-1].roots if type(x) is Memory])) > 1:
        raise Conflict((loop,), loop.node, (updates[0], updates[1]))


def _first_write(placed: Placed) -> Node:
    writes = [item.node for item in placed.walk() if type(item.node) is Memory]
    return min(writes, key=lambda node: node.serial, default=placed.node)


def _move_readers_first(
    scope: Scope, readers: dict[Version, list[Placed]], writers: dict[Version, Placed], needs: Needs
) -> None:
    """Sort the block topologically, keeping the order of building wherever there is a choice."""
    waits_for = {placed: _inputs(placed) for placed in scope.order}
    for version, writer in writers.items():
        waits_for[writer].update(readers[version])
    followers: defaultdict[Placed, list[Placed]] = defaultdict(list)
    for placed, earlier in waits_for.items():
        for other in earlier:
            followers[other].append(placed)
    ready = [(placed.node.serial, placed) for placed in scope.order if not waits_for[placed]]
    scope.order = []
    while ready:
        placed = heapq.heappop(ready)[1]
        scope.order.append(placed)
        del waits_for[placed]
        for follower in followers[placed]:
            waits_for[follower].remove(placed)
            if not waits_for[follower]:
                heapq.heappush(ready, (follower.node.serial, follower))
    for version, writer in writers.items():
        if late := [reader for reader in readers[version] if reader in waits_for]:
            raise Conflict(late, needs[version], (needs[version], _first_write(writer)))


def _inputs(placed: Placed) -> set[Placed]:
    """The ops of its own block whose results an op uses, at any depth."""
    sources: set[Version] = set()
    for item in placed.walk():
        sources.update(map(item.scope.source, item.operands))
        for scope in item.scopes:
            sources.update(map(scope.source, scope.roots))
    return {source for source in sources if isinstance(source, Placed) and source.scope is placed.scope}
