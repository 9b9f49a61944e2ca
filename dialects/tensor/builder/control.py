"""Branches and loops on run-time values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from twc.dialects.core.callbacks import call_back
from twc.dialects.core.elements import BOOL, INT64, is_integer
from twc.dialects.core.locations import refusal
from twc.dialects.core.sizes import is_static, least_of, most_of
from twc.dialects.tensor.builder.checks import (
    bounded,
    carrying,
    collected_checks,
    keep_if_checking,
    with_checks,
)
from twc.dialects.tensor.builder.creation import as_tensor
from twc.dialects.tensor.builder.graph import Node, Region
from twc.dialects.tensor.builder.promotion import astype, promote, shared_letters
from twc.dialects.tensor.builder.shapes import pad
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.ops import Form, ForOp, IfOp
from twc.dialects.tensor.ops.control import ITERATION, is_flag_among
from twc.dialects.tensor.ops.named import Shape


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, tuple | list) else [values]


def _shaped_like(model: Any, results: Sequence[Tensor]) -> Any:
    return tuple(results) if isinstance(model, tuple | list) else results[0]


def _describe(tensors: Sequence[Tensor]) -> str:
    return ", ".join(str(tensor.form) for tensor in tensors)


def _outcome(branch: Any) -> Any:
    """What a branch gives, with the checks that it requires."""
    if not callable(branch):
        return branch
    with collected_checks() as required:
        given = call_back("If: a branch", branch)
    return _shaped_like(given, carrying(_listed(given), required)) if required else given


def _needs_new_dims(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and a != b and not is_static(a + b)


def choose_with_sizes(condition: Tensor, first: Sequence[Tensor], second: Sequence[Tensor]) -> list[Tensor]:
    """Each pair of sizes that differ becomes a new dimension, which the branches pad to its bound."""
    pairs = [list(zip(a.shape, b.shape, strict=False)) for a, b in zip(first, second, strict=True)]
    unlike = list(dict.fromkeys(pair for axes in pairs for pair in axes if pair[0] != pair[1]))

    def branch(side: int, tensors: Sequence[Tensor]) -> list[Tensor]:
        widths = [
            {d: (0, max(map(most_of, pair)) - pair[side]) for d, pair in enumerate(axes) if pair in unlike}
            for axes in pairs
        ]
        return [*map(pad, tensors, widths), *(as_tensor(pair[side]) for pair in unlike)]

    chosen = If(condition, branch(0, first), branch(1, second))
    dims = {
        pair: bounded(count, max(map(most_of, pair)), max(min(map(least_of, pair)), 0))
        for pair, count in zip(unlike, chosen[len(first) :], strict=True)
    }
    return [x[tuple(slice(dims.get(pair)) for pair in axes)] for x, axes in zip(chosen, pairs, strict=False)]


def If(condition: TensorLike, then: Any, otherwise: Any) -> Any:
    """`then` if the one element of `condition` is true, else `otherwise`.

    Each is a tensor, a tuple of them, or a function without arguments that gives those. What only one of
    them needs is computed only when it is chosen.
    """
    condition = astype(condition, BOOL)
    if condition.size != 1:
        raise refusal(f"If: the condition has the shape {condition.shape}; use where to choose by element")
    then, otherwise = _outcome(then), _outcome(otherwise)
    if len(_listed(then)) != len(_listed(otherwise)):
        raise refusal(
            f"If: one branch gives {len(_listed(then))} tensors and the other {len(_listed(otherwise))}"
        )
    pairs = [promote(a, b) for a, b in zip(_listed(then), _listed(otherwise), strict=True)]
    first, second = (tuple(pair[side] for pair in pairs) for side in (0, 1))
    if any(_needs_new_dims(a.shape, b.shape) for a, b in pairs):
        return _shaped_like(then, choose_with_sizes(condition, first, second))
    if any(a.shape != b.shape for a, b in pairs):
        raise refusal(f"If: one branch gives {_describe(first)} and the other {_describe(second)}")
    node = Node(
        IfOp, tuple(x.form for x in first), (condition,), regions=(Region((), first), Region((), second))
    )
    keep_if_checking(node, [*_listed(then), *_listed(otherwise)])
    return _shaped_like(
        then, [Tensor(node, i, shared_letters(pair, pair[0].ndim)) for i, pair in enumerate(pairs)]
    )


def _loop_argument(form: Form, axes: str | None = None) -> Tensor:
    node = Node(None, (form,))
    node.first_variable = node.serial
    return Tensor(node, 0, axes)


def For(count: TensorLike, initial: Any, body: Callable[..., Any], *, keep_going: int | None = None) -> Any:
    """Repeat `carried = body(i, *carried)` for i from 0 to `count` - 1, and give the last `carried`.

    `initial` is a tensor or a tuple of them, and the body gives the same shapes and types. It is called
    once, with i as an int64 tensor without axes. With `keep_going=k`, the loop also ends as soon as
    `carried[k]`, one bool, is false.
    """
    count = as_tensor(count)
    if count.size != 1 or not is_integer(count.dtype) or not callable(body):
        raise refusal(f"For takes one integer, the initial tensors and a function, not {count} and {body!r}")
    operands = (astype(count, INT64), *map(as_tensor, _listed(initial)))
    carried = operands[1:]
    arguments = (_loop_argument(ITERATION), *(_loop_argument(x.form, x.axes) for x in carried))
    forms = tuple(x.form for x in carried)
    if keep_going is not None and not (type(keep_going) is int and is_flag_among(forms, keep_going)):
        raise refusal(
            f"For: keep_going={keep_going!r} is not the position of one bool in {_describe(carried)}"
        )
    results = tuple(
        with_checks(lambda: [as_tensor(x) for x in _listed(call_back("For: the body", body, *arguments))])
    )
    if tuple(x.form for x in results) != forms:
        raise refusal(f"For: the body takes {_describe(carried)} but gives {_describe(results)}")
    node = Node(ForOp, forms, operands, {"keep_going": keep_going}, (Region(arguments, results),))
    keep_if_checking(node, results)
    if node.first_variable >= arguments[0].node.serial:
        node.first_variable = math.inf
    return _shaped_like(initial, [Tensor(node, i, x.axes) for i, x in enumerate(carried)])
