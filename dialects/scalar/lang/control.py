"""Scalar Lang's branches and loops. Each is an expression: it gives values and memories."""

from collections.abc import Callable, Sequence
from typing import Any

from twc.dialects.core.callbacks import call_back
from twc.dialects.core.elements import BOOL
from twc.dialects.core.locations import at
from twc.dialects.core.types import INDEX
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.bounds import counter_bounds
from twc.dialects.scalar.lang.graph import (
    Control,
    Kind,
    Leaf,
    Node,
    Parts,
    Settings,
    bind,
    reachable,
    refuse,
    replaced,
)
from twc.dialects.scalar.lang.values import (
    Broadcast,
    Constant,
    Value,
    ValueLike,
    apply,
    as_index,
    as_value,
    common_type,
    converted,
    keeps_arguments,
)

BODY = "a loop's body"
_DEEPEST_HARMLESS_BRANCH = 8
"""From this depth on, an If of values that cannot trap computes both and selects, so long chains do not nest."""


def _as_node(x: Any) -> Node:
    return x if isinstance(x, Node) else Constant(x)


def _as_condition(x: ValueLike) -> Value:
    value = as_value(x)
    return value if value.dtype == BOOL else value != 0


def _alike(a: Any, b: Any) -> tuple[Any, Any]:
    """The two outcomes of a branch in one type."""
    if not any(isinstance(x, Node) and not isinstance(x, Value) for x in (a, b)):
        dtype = common_type((a, b))
        a, b = converted(a, dtype), converted(b, dtype)
        lanes = max(a.lanes, b.lanes)
        return Broadcast(a, lanes), Broadcast(b, lanes)
    if type(a) is not type(b) or a.type != b.type:
        refuse(f"the branches of an If must be of one kind, not {a!r} and {b!r}")
    return a, b


def If(condition: ValueLike, then: Any, otherwise: Any) -> Any:
    """`then` if the condition is not 0, else `otherwise`: two values, two memories or two tuples of them.

    What only one branch needs runs only in that branch. A SIMD condition chooses lane by lane, from both.
    """
    test = _as_condition(condition)
    if not isinstance(then, tuple | list) and not isinstance(otherwise, tuple | list):
        return If(test, (then,), (otherwise,))[0]
    if not (isinstance(then, tuple | list) and isinstance(otherwise, tuple | list)) or len(then) != len(
        otherwise
    ):
        refuse("the branches of an If must give the same number of results")
    pairs = [_alike(a, b) for a, b in zip(then, otherwise, strict=True)]
    first, second = tuple(a for a, _ in pairs), tuple(b for _, b in pairs)
    outcomes = (*first, *second)
    if test.constant is not None and keeps_arguments(chosen := first if test.constant else second, outcomes):
        return chosen
    is_long_chain = any(x.nesting >= _DEEPEST_HARMLESS_BRANCH for x in outcomes)
    if test.lanes > 1 or (is_long_chain and all(isinstance(x, Value) and x.is_safe for x in outcomes)):
        return tuple(apply("select", test, a, b) for a, b in pairs)
    results = Control.of(ops.IfOp, Parts((test,), (), first, second)).results
    needs_test = not keeps_arguments((), (test,))
    return tuple(a if a is b and not needs_test else r for (a, b), r in zip(pairs, results, strict=True))


def without_decided_branches(root: Node) -> Node:
    """The program without the branches that `If` left only so that their arguments would be counted."""
    rebuilt: dict[Node, Node] = {}
    for node in reachable([root]) if root.nesting else ():
        if any(operand in rebuilt for operand in node.operands):
            with at(node.location):
                rebuilt[node] = node.with_operands(replaced(node.operands, rebuilt))
        if node.kind is Leaf.RESULT and (branch := rebuilt.get(node, node).operands[0]).kind is ops.IfOp:
            test, index = branch.parts.head[0], node.setting("index")
            then, otherwise = branch.parts.first[index], branch.parts.second[index]
            if then is otherwise or test.constant is not None:
                rebuilt[node] = then if test.constant else otherwise
    return rebuilt.get(root, root)


def _next_value(variable: Node, update: Any) -> Node:
    if isinstance(variable, Value) and (isinstance(update, Value) or not isinstance(update, Node)):
        if common_type((variable, update)) == variable.dtype and as_value(update).lanes in (
            1,
            variable.lanes,
        ):
            return Broadcast(converted(update, variable.dtype), variable.lanes)
    elif isinstance(update, Node) and update.type == variable.type:
        return update
    refuse(f"a loop variable that starts as {variable!r} cannot become {update!r}")


def _next_values(variables: Sequence[Node], updates: Any) -> tuple[Node, ...]:
    updates = updates if isinstance(updates, tuple | list) else (updates,)
    if len(updates) != len(variables):
        refuse(f"the loop has {len(variables)} variables, but its body gives {len(updates)}")
    return tuple(map(_next_value, variables, updates))


def _loop(
    kind: Kind, parts: Parts, variables: Sequence[Node], counter: Sequence[Node] = (), settings: Settings = ()
) -> tuple[Any, ...]:
    # A memory that the loop only reads stays the version that it was, so it can still be used afterwards.
    carried = zip(variables, parts.initial, parts.second, strict=True)
    unchanged: dict[Node, Node] = {
        v: start for v, start, update in carried if v.type == ops.MEMORY and update is v
    }
    kept = [index for index, variable in enumerate(variables) if variable not in unchanged]
    if unchanged:
        first, second = bind(parts.first, unchanged), bind([parts.second[i] for i in kept], unchanged)
        parts = Parts(
            parts.head, tuple(parts.initial[i] for i in kept), first, second, (*unchanged.values(),)
        )
    loop = Control.of(kind, parts, [variables[i] for i in kept], counter, settings)
    results = iter(loop.results)
    return tuple(unchanged[v] if v in unchanged else next(results) for v in variables)


def _initial_values(values: Any) -> tuple[Node, ...]:
    return tuple(map(_as_node, values if isinstance(values, tuple | list) else (values,)))


def LoopVariables(*initial: Any) -> tuple[Any, ...]:
    """A variable for each first value, to write the condition and the updates of a While with."""
    return tuple(
        type(start)(Leaf.VARIABLE, start.type, (), (("initial", start),)) for start in map(_as_node, initial)
    )


def While(condition: ValueLike, *updates: tuple[Any, Any]) -> tuple[Any, ...]:
    """While the condition holds, give each `(variable, next value)` its next value. Gives the last values."""
    for update in updates:
        variable = update[0] if isinstance(update, tuple | list) and len(update) == 2 else None
        if not (isinstance(variable, Node) and variable.kind is Leaf.VARIABLE and variable.settings):
            refuse("While takes a condition and then pairs: a variable of sl.LoopVariables, its next value")
    given = [variable for variable, _ in updates]
    if len(set(given)) < len(given):
        refuse("a loop variable can be given only one next value")
    test, following = _as_condition(condition), _next_values(given, [value for _, value in updates])

    # For makes variables of its own, so the given ones can serve several loops.
    def renamed(roots: Sequence[Node], variables: Sequence[Node]) -> tuple[Any, ...]:
        return bind(roots, dict(zip(given, variables, strict=True)))

    return For(
        [variable.setting("initial") for variable in given],
        lambda *variables: renamed([test], variables)[0],
        lambda *variables: renamed(following, variables),
    )


def For(initial: Any, condition: Callable[..., ValueLike], body: Callable[..., Any]) -> tuple[Any, ...]:
    """From `initial`, replace the variables by `body(*variables)` while `condition(*variables)` holds."""
    starts = _initial_values(initial)
    if not starts:
        refuse("a loop needs at least one variable")
    variables = [start.new_variable() for start in starts]
    if (test := _as_condition(call_back("a loop's condition", condition, *variables))).lanes > 1:
        refuse(f"a loop's condition must be a scalar, not {test}")
    updates = _next_values(variables, call_back(BODY, body, *variables))
    return _loop(ops.WhileOp, Parts((), starts, (test,), updates), variables)


def new_counter(start: Value, stop: Value, step: int) -> Value:
    counter = Value(Leaf.VARIABLE, INDEX)
    counter.bounds = counter_bounds(start.bounds, stop.bounds, step)
    return counter


def Range(
    start: ValueLike, stop: ValueLike, step: int, carried: Any, body: Callable[..., Any]
) -> tuple[Any, ...]:
    """For each `i` in `range(start, stop, step)`, replace the carried tuple by `body(i, *carried)`."""
    first, last = as_index(start, "a loop's start"), as_index(stop, "a loop's stop")
    if type(step) is not int or not 0 < step < 2**63:
        refuse(f"a loop's step must be a positive int, not {step!r}")
    starts = _initial_values(carried)
    if first.constant is not None and last.constant is not None:
        if last.constant <= first.constant:
            return starts
        if last.constant <= first.constant + step:
            return _next_values(starts, call_back(BODY, body, first, *starts))
    counter, variables = new_counter(first, last, step), [value.new_variable() for value in starts]
    parts = Parts(
        (first, last), starts, (), _next_values(variables, call_back(BODY, body, counter, *variables))
    )
    return _loop(ops.ForOp, parts, variables, (counter,), (("step", step),))
