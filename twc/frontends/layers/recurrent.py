"""Recurrent cells, and the loop that runs one over a sequence.

A cell goes from one step's input, already multiplied by its weights, and the state to the next state, whose
first tensor is also the step's output. Gates lie side by side, in the order that each cell names.
"""

from collections.abc import Callable, Sequence

from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.loops import accumulate

Activation = Callable[[Tensor], Tensor]
Cell = Callable[..., Sequence[Tensor]]


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else twct.clip(x, -limit, limit)


def rnn_cell(
    weights: Tensor, bias: Tensor, activations: Sequence[Activation], clip: float | None = None
) -> Cell:
    (activate,) = activations
    return lambda x, h: [activate(_clipped(x + twct.linear(h, weights, bias), clip))]


def gru_cell(
    weights: Tensor,
    bias: Tensor,
    activations: Sequence[Activation],
    clip: float | None = None,
    *,
    linear_before_reset: bool = True,
) -> Cell:
    """Gates: update, reset, candidate."""
    gate, activate = activations
    cut = 2 * weights.shape[1]

    def cell(x: Tensor, h: Tensor) -> list[Tensor]:
        gates = gate(_clipped(x[:, :cut] + twct.linear(h, weights[:cut], bias[:cut]), clip))
        update, reset = twct.split(gates, 2, 1)
        if linear_before_reset:
            recalled = reset * twct.linear(h, weights[cut:], bias[cut:])
        else:
            recalled = twct.linear(reset * h, weights[cut:], bias[cut:])
        return [(1 - update) * activate(_clipped(x[:, cut:] + recalled, clip)) + update * h]

    return cell


def lstm_cell(
    weights: Tensor,
    bias: Tensor,
    activations: Sequence[Activation],
    clip: float | None = None,
    *,
    peepholes: Tensor | None = None,
    coupled: bool = False,
) -> Cell:
    """Gates: input, output, forget, candidate. `coupled` forgets as much as it lets in."""
    gate, activate, finish = activations

    def cell(x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        sums = twct.split(x + twct.linear(h, weights, bias), 4, 1)

        def opened(number: int, memory: Tensor) -> Tensor:
            seen = (
                sums[number]
                if peepholes is None
                else sums[number] + peepholes.reshape(3, -1)[number] * memory
            )
            return gate(_clipped(seen, clip))

        entering = opened(0, c)
        c = (1 - entering if coupled else opened(2, c)) * c + entering * activate(_clipped(sums[3], clip))
        return [opened(1, c) * finish(c), c]

    return cell


def run_cell(
    cell: Cell,
    inputs: Tensor,
    state: Sequence[Tensor],
    lengths: Tensor | None = None,
    *,
    reverse: bool = False,
) -> list[Tensor]:
    """The outputs of all steps of (time, batch, gates), then the last state.

    Beyond its length a sequence gives zeros and keeps its state.
    """
    order = slice(None, None, -1 if reverse else 1)

    def step(i: Tensor, *state: Tensor) -> tuple[Sequence[Tensor], list[Tensor]]:
        time = inputs.shape[0] - 1 - i if reverse else i
        following = cell(inputs[time], *state)
        if lengths is None:
            return following, [following[0]]
        running = (time < lengths)[:, None]
        kept = [twct.where(running, new, old) for new, old in zip(following, state, strict=True)]
        return kept, [twct.where(running, following[0], 0)]

    last, (outputs,) = accumulate(inputs.shape[0], state, step)
    return [outputs[order], *last]
