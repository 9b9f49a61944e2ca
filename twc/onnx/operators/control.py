"""Branches and loops."""

from collections.abc import Callable, Sequence

import twc.tensor as twct
from twc.dialects.errors import Error, UnsupportedError
from twc.layers.loops import accumulate, stand_ins
from twc.onnx.graph import Subgraph
from twc.onnx.registry import Ints, operator
from twc.onnx.static import NotConstantError, known_int
from twc.tensor import Tensor

Iteration = Callable[..., tuple[Tensor, list[Tensor], list[Tensor]]]
"""From the iteration number and the state: whether to go on, the next state, and what is emitted."""

MOST_UNROLLED = 1024

ENDLESS = 2**31 - 1
"""Exporters give a while loop a count of at least this."""


def _forms(tensors: Sequence[Tensor]) -> list[object]:
    return [x.form for x in tensors]


@operator("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Tensor]:
    if not condition.is_constant:
        then, otherwise = then_branch(), else_branch()
        if _forms(then) == _forms(otherwise):
            return twct.If(condition, then, otherwise)
    return then_branch() if known_int(condition, "cond") else else_branch()


@operator("Loop")
def loop(
    count: Tensor | None = None, condition: Tensor | None = None, *initial: Tensor, body: Subgraph
) -> Sequence[Tensor]:
    """Stays a loop if every iteration has the same shapes, and is unrolled otherwise."""
    carried = len(initial)

    def iterate(i: Tensor, *state: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        goes_on, *results = body(i, twct.constant(True), *state)
        return (
            twct.constant(True) if condition is None else goes_on.reshape(()),
            results[:carried],
            results[carried:],
        )

    if count is None or (count.is_constant and known_int(count, "M") >= ENDLESS):
        return _unrolled(iterate, None, condition, initial)
    try:
        goes_on, state, emitted = iterate(*stand_ins(twct.constant(0), *initial))
    except NotConstantError:
        return _unrolled(iterate, count, condition, initial)
    always = goes_on.is_constant and bool(goes_on.numpy())
    if _forms(state) != _forms(initial) or (emitted and not always):
        return _unrolled(iterate, count, condition, initial)
    count = twct.maximum(count if condition is None else twct.where(condition, count, 0), 0)
    if emitted:
        state, stacked = accumulate(known_int(count, "M"), initial, lambda *inputs: iterate(*inputs)[1:])
        return [*state, *stacked]
    if always:
        return twct.For(count, initial, lambda *inputs: iterate(*inputs)[1])

    def unless_stopped(i: Tensor, running: Tensor, *state: Tensor) -> Sequence[Tensor]:
        goes_on, following, _ = iterate(i, *state)
        return twct.If(running, (goes_on, *following), (running, *state))

    return twct.For(count, (True, *initial), unless_stopped)[1:]


def _unrolled(
    iterate: Iteration, count: Tensor | None, condition: Tensor | None, state: Sequence[Tensor]
) -> list[Tensor]:
    most = ENDLESS if count is None else known_int(count, "M")
    rows: list[list[Tensor]] = []
    while len(rows) < most:
        if condition is not None and not condition.is_constant and (rows or count is None):
            raise UnsupportedError("a loop that runs until data tells it to stop is not supported")
        if condition is not None and not known_int(condition, "cond"):
            break
        if len(rows) == MOST_UNROLLED:
            raise UnsupportedError(
                f"a loop without fixed count and shapes runs at most {MOST_UNROLLED} times"
            )
        condition, state, emitted = iterate(twct.constant(len(rows)), *state)
        rows.append(emitted)
    if not rows:
        return [
            *state,
            *(twct.zeros(0, *x.shape, dtype=x.dtype) for x in iterate(twct.constant(0), *state)[2]),
        ]
    return [*state, *(twct.stack(column) for column in zip(*rows, strict=True))]


def _flipped(tensors: Sequence[Tensor], directions: Ints | None) -> list[Tensor]:
    flags = directions or [0] * len(tensors)
    return [x[::-1] if backwards else x for x, backwards in zip(tensors, flags, strict=True)]


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
) -> list[Tensor]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise Error(f"cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    carried = len(inputs) - num_scan_inputs
    axes = zip(inputs[carried:], scan_input_axes or [0] * num_scan_inputs, strict=True)
    scanned = _flipped([twct.moveaxis(x, axis, 0) for x, axis in axes], scan_input_directions)
    if len(lengths := {len(x) for x in scanned}) > 1:
        raise Error(f"its scan inputs differ in length: {sorted(lengths)}")

    def step(i: Tensor, *state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        results = body(*state, *(x[i] for x in scanned))
        return results[:carried], results[carried:]

    state, stacked = accumulate(len(scanned[0]), inputs[:carried], step)
    axes = zip(_flipped(stacked, scan_output_directions), scan_output_axes or [0] * len(stacked), strict=True)
    return [*state, *(twct.moveaxis(x, 0, axis) for x, axis in axes)]


@operator("Scan", since=8)
def batched_scan(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints | None = None,
) -> list[Tensor]:
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported")

    def one_entry(i: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        entry = (x[i] for x in inputs)
        return [], scan(*entry, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    return accumulate(len(inputs[0]), [], one_entry)[1]
