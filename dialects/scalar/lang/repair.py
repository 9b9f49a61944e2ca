"""Rewrite a program whose laziest placement needs two versions of memory at once, where another would not.

Two branches on one condition become one. A load that would come too late, or a store that would run more than
once, moves ahead of its branch or loop, guarded by as much of the way to it as can be known there.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from twc.dialects.core.errors import Error
from twc.dialects.core.locations import at, sources
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.accesses import Memory
from twc.dialects.scalar.lang.control import If
from twc.dialects.scalar.lang.graph import Control, Leaf, Node, Parts, bind, reachable, substitute
from twc.dialects.scalar.lang.ordering import Conflict, order
from twc.dialects.scalar.lang.placement import Placed, Scope, place
from twc.dialects.scalar.lang.values import Constant, Value

Replacements = dict[Node, Node]


def schedule(roots: Sequence[Node]) -> Scope:
    """Place and order the nodes that the roots need, or refuse."""
    try:
        return _repaired(roots, (_merge_branches, _hoist_stores, _hoist_loads))
    except Conflict as conflict:
        # Merging is cheapest, but leaves no place for a later load of the version between the two branches.
        with suppress(Conflict):
            return _repaired(roots, (_hoist_loads, _merge_branches, _hoist_stores))
        raise _refusal(conflict) from None


def _repaired(roots: Sequence[Node], repairs: Sequence[Callable[[Conflict], Replacements]]) -> Scope:
    """Answer each conflict with the first repair that applies. Raises the conflict to refuse with."""
    first: Conflict | None = None
    rounds_left = 0
    while True:
        top = place(roots)
        try:
            order(top)
        except Conflict as conflict:
            if first is None:
                first, rounds_left = conflict, 16 + 2 * sum(isinstance(x, Control) for x in reachable(roots))
            rounds_left -= 1
            with at(conflict.culprits[0].node.location):
                replacements = next((found for repair in repairs if (found := repair(conflict))), None)
            if not replacements:
                raise
            if rounds_left < 0:
                raise first from None
            roots = substitute(roots, replacements)
        else:
            return top


def _refusal(conflict: Conflict) -> Error:
    first, second = (next(iter(sources(node.location)), "an unknown place") for node in conflict.makers)
    return Error(
        f"two versions of memory would have to exist at once: the one made at {first} "
        f"and the one made at {second}"
    )


def _stores(placed: Placed) -> set[Node]:
    return {inner.node for inner in placed.walk() if type(inner.node) is Memory}


def _merge_branches(conflict: Conflict) -> Replacements:
    """Join a branch that stores, in or among the culprits, to another on its condition that would repeat or
    contradict those stores."""
    inner = (placed for culprit in conflict.culprits for placed in culprit.walk())
    for branch in (placed for placed in inner if placed.node.kind is ops.IfOp):
        condition, stores = branch.node.parts.head[0], _stores(branch)
        for other in (x for scope in conflict.culprits[0].scope.outwards() for x in scope.placed.values()):
            if other.node.kind is not ops.IfOp or other.node is branch.node:
                continue
            if not _is_invariant(branch.node, branch.scope, other.scope):
                continue
            are_rivals = branch in conflict.culprits and other.scope is branch.scope
            if other.node.parts.head[0] is condition and (
                _stores(other) if are_rivals else _stores(other) & stores
            ):
                return _merge(condition, (branch, other))
    return {}


def _merge(condition: Value, branches: Sequence[Placed]) -> Replacements:
    results = [placed.node.result(index) for placed in branches for index in placed.live]
    arms: list[tuple[Node, ...]] = []
    for arm in (0, 1):
        # One branch may use the other's results, so the earlier one is resolved first.
        chosen: Replacements = {}
        for placed in sorted(branches, key=lambda placed: placed.node.serial):
            outcomes = substitute(placed.node.parts[2 + arm], chosen)
            chosen.update(zip(placed.node.results, outcomes, strict=True))
        arms.append(tuple(chosen[result] for result in results))
    merged = Control.of(ops.IfOp, Parts((condition,), (), arms[0], arms[1]))
    return dict(zip(results, merged.results, strict=True))


def _inside(culprits: Sequence[Placed]) -> list[Placed]:
    return [placed for culprit in culprits for placed in culprit.walk() if placed is not culprit]


def _is_invariant(node: Node, scope: Scope, target: Scope) -> bool:
    return all(node.free.isdisjoint(outer.bound) for outer in scope.outwards() if outer.depth > target.depth)


def _hoist_stores(conflict: Conflict) -> Replacements:
    """Take out the last store that two culprits share, or that a loop would repeat."""
    target = conflict.culprits[0].scope
    copies: defaultdict[Node, list[Placed]] = defaultdict(list)
    owners: defaultdict[Node, set[Placed]] = defaultdict(set)
    for culprit in conflict.culprits:
        for placed in _inside([culprit]):
            if placed.writes and _is_invariant(placed.node, placed.scope, target):
                copies[placed.node].append(placed)
                owners[placed.node].add(culprit)
    movable = [node for node, found in owners.items() if len(found) > 1 or next(iter(found)).scopes[0].bound]
    if not movable:
        return {}
    store = max(movable, key=lambda node: node.serial)
    return _hoist(conflict.culprits, {store: copies[store]}, {store})


def _hoist_loads(conflict: Conflict) -> Replacements:
    """Take out whatever only reads the older version."""
    target = conflict.culprits[0].scope
    everything = reachable(culprit.node for culprit in conflict.culprits)
    is_initial = conflict.older.kind is Leaf.INITIAL_MEMORY
    older = {x for x in everything if x is conflict.older or (is_initial and x.kind is Leaf.INITIAL_MEMORY)}
    derived = _dependents(everything, older) - older
    newer: set[Node] = {x for x in derived if type(x) is Memory}
    # A loop that carries the older version supersedes it, so its other results come too late as well.
    newer |= {x for x in derived if isinstance(x, Control) and Memory in map(type, x.variables)}
    too_late = _dependents(everything, newer)
    copies: defaultdict[Node, list[Placed]] = defaultdict(list)
    for placed in _inside(conflict.culprits):
        if placed.scopes or older.isdisjoint(placed.operands):
            continue
        unit: Any = placed
        while unit.scope is not target and not _is_invariant(unit.node, unit.scope, target):
            unit = unit.scope.owner
        if unit.scope is target or unit.writes or unit.node in too_late:
            return {}
        copies[unit.node].append(unit)
    return _hoist(conflict.culprits, copies, newer) if copies else {}


def _dependents(nodes: Sequence[Node], seeds: set[Node]) -> set[Node]:
    found = set(seeds)
    for node in nodes:
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found


def _entry_condition(scope: Scope) -> Value:
    """Whether a block runs, given that its branch or loop does."""
    head, initial, first, *_ = scope.control.parts
    if scope.control.kind is ops.IfOp:
        return head[0] if scope.is_first else ~head[0]
    if scope.control.kind is not ops.WhileOp:
        return (head[0] if scope.control.kind is ops.ForOp else 0) < head[-1]
    if scope.is_first:
        return Constant(True)
    return bind(first, dict(zip(scope.control.variables, initial, strict=True)))[0]


def _guard(copies: Sequence[Placed], target: Scope, unavailable: set[Node]) -> Value:
    """A condition for the target block that holds whenever one of the copies would run."""
    either = Constant(False)
    for placed in sorted(copies, key=lambda placed: -placed.scope.control.serial):
        conditions: list[Value] = []
        for scope in reversed([scope for scope in placed.scope.outwards() if scope.depth > target.depth]):
            condition = _entry_condition(scope)
            if not _is_invariant(condition, scope, target) or not unavailable.isdisjoint(
                reachable([condition])
            ):
                break
            conditions.append(condition)
        both = Constant(True)
        for condition in reversed(conditions):
            both = condition if both.constant else If(condition, both, False)
        either = both if either.constant is False else If(both, True, either)
    return either


def _hoist(
    culprits: Sequence[Placed], copies: dict[Node, list[Placed]], unavailable: set[Node]
) -> Replacements:
    target = culprits[0].scope
    guarded: Replacements = {}
    for node in sorted(copies, key=lambda node: node.serial):
        results = [node.result(i) for i in copies[node][0].live] if isinstance(node, Control) else [node]
        guard = _guard(copies[node], target, unavailable)
        outcomes = If(guard, results, [result.placeholder() for result in results])
        guarded.update(zip(results, outcomes, strict=True))
    replacements: Replacements = {}
    for culprit in sorted((culprit for culprit in culprits if culprit.scopes), key=lambda c: c.node.serial):
        inside = {placed.node for placed in _inside([culprit])}

        def enters(node: Node, inside: set[Node] = inside) -> bool:
            return (node.operands[0] if node.kind is Leaf.RESULT else node) in inside

        parts: Parts = culprit.node.parts
        arms = substitute((*parts.first, *parts.second), guarded, enters)
        ahead = (*parts.ahead, *guarded.values())
        parts = parts._replace(first=arms[: len(parts.first)], second=arms[len(parts.first) :], ahead=ahead)
        replacements[culprit.node] = substitute([culprit.node.with_parts(parts)], replacements)[0]
    return replacements
