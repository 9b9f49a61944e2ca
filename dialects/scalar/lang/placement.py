"""Resolve laziness: decide which nodes run at all, and in which blocks.

A node goes where it is needed and no further out, unless that is harmless or it would run there anyway.
One that may trap and is needed in several places is placed in each of them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.traits import Pure

from twc.dialects.core.elements import is_integer
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.limits import MAX_OPS, MAX_SCALAR_NESTING
from twc.dialects.core.locations import located
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.accesses import Memory
from twc.dialects.scalar.lang.graph import Control, Leaf, Node, in_order
from twc.dialects.scalar.lang.values import Value

_MOST_COPIES = 100_000
_UNPLACED = {*Leaf, ops.ConstantOp}


class Scope:
    """Becomes one block: of the function, of a branch or of a loop."""

    def __init__(self, roots: Sequence[Node], owner: "Placed | None" = None, is_first: bool = True) -> None:
        self.roots = roots
        self.owner = owner
        self.is_first = is_first
        self.parent: Scope | None = owner.scope if owner else None
        self.depth: int = self.parent.depth + 1 if self.parent else 0
        self.control: Any = owner.node if owner else None
        self.bound = frozenset((*self.control.counter, *self.control.variables) if owner else ())
        self.placed: dict[Node, Placed] = {}
        self.order: list[Placed] = []

    @property
    def always_runs(self) -> bool:
        """Whether it is part of a loop, and runs at least once whenever the loop does."""
        if not self.bound:
            return False
        head = self.control.parts.head
        if self.control.kind is ops.WhileOp:
            return self.is_first
        return (head[0].bounds[1] if self.control.kind is ops.ForOp else 0) < head[-1].bounds[0]

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def source(self, node: Node) -> "Placed | Scope | None":
        """What provides a node here: its op, a variable's block, or None for what exists throughout."""
        if node.kind is Leaf.RESULT:
            node = node.operands[0]
        elif node.kind in _UNPLACED and node.kind is not Leaf.VARIABLE:
            return None
        scope: Any = self
        while node not in scope.placed and node not in scope.bound:
            scope = scope.parent
        return scope.placed.get(node, scope)


class Placed:
    """A node in one block."""

    def __init__(self, node: Node, scope: Scope) -> None:
        self.node: Any = node
        self.scope = scope
        self.operands: Sequence[Node] = node.operands
        """What it needs in its own block."""
        self.live: list[int] = []
        """The results of a branch or loop that are computed."""
        self.scopes: list[Scope] = []
        self.writes = False

    def walk(self) -> Iterator["Placed"]:
        yield self
        for scope in self.scopes:
            for placed in scope.placed.values():
                yield from placed.walk()


def place(roots: Sequence[Node]) -> Scope:
    """The tree of blocks that computes the roots."""
    for node in (node for root in roots for node in root.free if node.kind is Leaf.VARIABLE):
        raise Error(located(node.location, "this loop variable is used outside its loop"))
    top = Scope(roots)
    nodes, live = _needed(roots)
    if len(nodes) > MAX_OPS:
        raise Error(
            located(roots[0].location, f"a program has at most {MAX_OPS:,} ops; write a loop with For")
        )
    demands: defaultdict[Node, set[Scope]] = defaultdict(set)
    for root in roots:
        demands[root].add(top)
    everything: list[Placed] = []
    for node in reversed(nodes):
        if node.kind is Leaf.RESULT:
            demands[node.operands[0]] |= demands[node]
        if node.kind in _UNPLACED:
            continue
        for scope in _choose_scopes(node, demands[node]):
            placed = scope.placed[node] = Placed(node, scope)
            everything.append(placed)
            if isinstance(node, Control):
                _open(placed, sorted(live[node]))
                for inner in placed.scopes:
                    for root in inner.roots:
                        demands[root].add(inner)
            for operand in placed.operands:
                demands[operand].add(scope)
        if len(everything) > len(nodes) + _MOST_COPIES:
            message = "too many separate branches share values that may trap; compute those outside"
            raise UnsupportedError(located(node.location, message))
    for placed in reversed(everything):
        if placed.scope.bound and _is_cheap_to_hoist(placed.node):
            _leave_loops(placed)
    return top


def _needed(roots: Sequence[Node]) -> tuple[list[Node], dict[Node, set[int]]]:
    """The nodes that may run, and which results of each branch and loop."""
    found: set[Node] = set()
    live: defaultdict[Node, set[int]] = defaultdict(set)
    carriers: defaultdict[Node, list[tuple[Control, int]]] = defaultdict(list)
    stack = list(roots)

    def keep(control: Control, index: int) -> None:
        live[control].add(index)
        stack.append(control.parts.second[index])
        if control.variables:
            stack.extend((control.parts.initial[index], control.variables[index]))
        else:
            stack.append(control.parts.first[index])

    while stack:
        if (node := stack.pop()) in found:
            continue
        found.add(node)
        if isinstance(node, Control):
            stack.extend((*node.parts.head, *node.parts.ahead))
            if node.kind is ops.WhileOp:
                stack.extend(node.parts.first)
            for index, variable in enumerate(node.variables):
                carriers[variable].append((node, index))
                if variable in found or isinstance(variable, Memory):
                    keep(node, index)
            continue
        stack.extend(node.operands)
        if node.kind is Leaf.RESULT:
            keep(node.operands[0], node.setting("index"))
        elif node.kind is Leaf.VARIABLE:
            for control, index in carriers[node]:
                keep(control, index)
    return in_order(found), live


def _open(placed: Placed, live: list[int]) -> None:
    """Give a branch or loop its blocks."""
    node: Control = placed.node
    if placed.scope.depth >= MAX_SCALAR_NESTING:
        message = f"branches and loops nest more than {MAX_SCALAR_NESTING} deep"
        raise UnsupportedError(located(node.location, message))
    head, initial, first, second, ahead = node.parts
    placed.live = live
    placed.operands = (*head, *(initial[i] for i in live if initial), *ahead)
    if node.kind is ops.IfOp:
        placed.scopes.append(Scope([first[i] for i in live], placed))
    elif node.kind is ops.WhileOp:
        placed.scopes.append(Scope(first, placed))
    placed.scopes.append(Scope([second[i] for i in live], placed, is_first=False))


def _choose_scopes(node: Node, demands: set[Scope]) -> Sequence[Scope]:
    is_floating = node.is_safe and not isinstance(node, Control)
    if is_floating and len(demands) == 1:
        return tuple(demands)
    scopes = set(demands)
    while True:
        if not is_floating:
            scopes = {_skip_certain_loops(node, scope) for scope in scopes}
        if len(scopes) == 1:
            return tuple(scopes)
        scopes = {s for s in scopes if not (s.parent and any(o in scopes for o in s.parent.outwards()))}
        if not (joined := _needed_either_way(scopes)):
            break
        scopes |= joined
    if not node.is_safe:
        return tuple(scopes)
    # Harmless work is done once for all who need it, inside the loop whose variables it uses.
    shared: dict[Scope | None, Scope] = {}
    for scope in scopes:
        loop = next((outer for outer in scope.outwards() if not node.free.isdisjoint(outer.bound)), None)
        enclosing = set(shared.get(loop, scope).outwards())
        shared[loop] = next(outer for outer in scope.outwards() if outer in enclosing)
    return tuple(shared.values())


def _skip_certain_loops(node: Node, scope: Scope) -> Scope:
    while scope.parent is not None and node.free.isdisjoint(scope.bound) and scope.always_runs:
        scope = scope.parent
    return scope


def _needed_either_way(scopes: set[Scope]) -> set[Scope]:
    """The blocks in which both outcomes of one condition are among the scopes."""
    outcomes: defaultdict[tuple[Any, int], set[bool]] = defaultdict(set)
    for scope in scopes:
        if scope.owner is not None and not scope.bound:
            outcomes[scope.parent, scope.control.parts.head[0].serial].add(scope.is_first)
    return {parent for (parent, _), seen in outcomes.items() if len(seen) == 2}


def _is_cheap_to_hoist(node: Node) -> bool:
    """Whether the node is harmless once its operands are there, and takes no vector register.

    How many of those a loop can spare is left to a pass, which knows the target.
    """
    if not isinstance(node, Value) or (node.lanes > 1 and node.kind is not ops.BroadcastOp):
        return False
    if node.operation is None:
        return isinstance(node.kind, type) and node.kind.has_trait(Pure)
    divides = ops.ELEMENTWISE[node.operation].OPERATION.traps_on_integers and is_integer(node.dtype)
    return not divides or bool(node.operands[1].constant)


def _leave_loops(placed: Placed) -> None:
    """Move a node to the outermost loop in which its operands exist."""
    node, scope = placed.node, placed.scope
    sources = [scope.source(operand) for operand in node.operands]
    deepest = max(((s.scope if isinstance(s, Placed) else s).depth for s in sources if s), default=0)
    while scope.parent and scope.bound and scope.depth > deepest:
        scope = scope.parent
    if scope is not placed.scope:
        del placed.scope.placed[node]
        placed.scope = scope
        scope.placed.setdefault(node, placed)
