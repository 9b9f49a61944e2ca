"""Branches and scans."""

from collections.abc import Sequence

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, carrying, choose_with_sizes, collected_checks
from twc.frontends.layers.formulas import require_shape
from twc.frontends.layers.loops import accumulate
from twc.frontends.onnx.conversion.graph import Subgraph
from twc.frontends.onnx.conversion.registry import Ints, operator
from twc.frontends.onnx.conversion.static import NotConstantError, known_flag, may_bound
from twc.frontends.onnx.conversion.values import Value, as_tensors, layout, refilled, tensors_in


def _outcome(branch: Subgraph) -> tuple[list[Value], list[Tensor]]:
    """The branch's values, and their tensors with its checks."""
    with collected_checks() as required:
        values = branch()
    return values, carrying([*tensors_in(values)] or [False], required)


def _differ_only_in_sizes(first: Sequence[Value], second: Sequence[Value]) -> bool:
    return len(first) == len(second) and all(
        isinstance(a, Tensor) and isinstance(b, Tensor) and (a.ndim, a.dtype) == (b.ndim, b.dtype)
        for a, b in zip(first, second, strict=True)
    )


@operator("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Value]:
    if not condition.is_constant:
        try:
            (then, then_tensors), (otherwise, other_tensors) = _outcome(then_branch), _outcome(else_branch)
        except NotConstantError:
            raise
        except Error as error:
            # A branch that does not suit these shapes may be one that is not taken with them.
            try:
                known_flag(condition, "cond")
            except NotConstantError as unknown:
                raise NotConstantError(str(error), unknown.inputs) from None
        else:
            if list(map(layout, then)) == list(map(layout, otherwise)):
                return refilled(then, twct.If(condition, then_tensors, other_tensors))
            if may_bound() and _differ_only_in_sizes(then, otherwise):
                return choose_with_sizes(condition, then_tensors, other_tensors)
    return then_branch() if known_flag(condition, "cond") else else_branch()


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
    lengths = [x.shape[0] for x in scanned]
    require_shape(lengths, [lengths[:1] * len(lengths)], f"its scan inputs differ in length: {lengths}")

    def step(i: Tensor, *state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        rows = (x[i] if x.shape[0] else twct.zeros(x.shape[1:], dtype=x.dtype) for x in scanned)
        results = as_tensors(body(*state, *rows), "an output of its body")
        return results[:carried], results[carried:]

    state, stacked = accumulate(lengths[0], inputs[:carried], step)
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

    return accumulate(inputs[0].shape[0], [], one_entry)[1]
