"""Recurrent layers, which stay loops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.recurrent import Cell, gru_cell, lstm_cell, rnn_cell, run_cell
from twc.frontends.torch.aten.registry import operators
from twc.frontends.torch.operators.layers import refuse_dropout


def _projected(cell: Cell, projection: Tensor) -> Cell:
    def step(x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        h, c = cell(x, h, c)
        return [twct.linear(h, projection), c]

    return step


def _run_direction(
    make_cell: Callable[..., Cell],
    gate_order: Sequence[int],
    x: Tensor,
    state: Sequence[Tensor],
    parameters: Sequence[Tensor],
    reverse: bool,
) -> list[Tensor]:
    """`parameters` are the input's and the state's weights, then their biases and a projection if any."""

    def reordered(y: Tensor) -> Tensor:
        gates = twct.split(y, len(gate_order))
        return twct.concatenate([gates[number] for number in gate_order])

    weights, recurrent = map(reordered, parameters[:2])
    zeros = twct.zeros(len(weights), dtype=x.dtype)
    bias, recurrent_bias = map(reordered, parameters[2:4]) if len(parameters) > 3 else (zeros, zeros)
    cell = make_cell(recurrent, recurrent_bias)
    cell = _projected(cell, parameters[-1]) if len(parameters) % 2 else cell
    return run_cell(cell, twct.linear(x, weights, bias), state, reverse=reverse)


def _layers(
    make_cell: Callable[..., Cell], gate_order: Sequence[int], x: Tensor, initial: Any, *settings: Any
) -> list[Tensor]:
    parameters, _, layers, dropout, training, bidirectional, batch_first = settings
    refuse_dropout(dropout if layers > 1 else 0, training)
    initial, directions = initial if isinstance(initial, list) else [initial], 1 + bidirectional
    each = len(parameters) // (layers * directions)
    x = x.swapaxes(0, 1) if batch_first else x
    finals: list[list[Tensor]] = []
    for layer in range(layers):
        outputs: list[Tensor] = []
        for reverse in (False, True)[:directions]:
            i = layer * directions + reverse
            own = parameters[i * each : (i + 1) * each]
            y, *last = _run_direction(make_cell, gate_order, x, [s[i] for s in initial], own, reverse)
            outputs.append(y)
            finals.append(last)
        x = twct.concatenate(outputs, -1)
    return [x.swapaxes(0, 1) if batch_first else x, *map(twct.stack, zip(*finals, strict=True))]


operators(
    {
        "gru.input": partial(_layers, partial(gru_cell, activations=(twct.sigmoid, twct.tanh)), (1, 0, 2)),
        "lstm.input": partial(
            _layers, partial(lstm_cell, activations=(twct.sigmoid, twct.tanh, twct.tanh)), (0, 3, 1, 2)
        ),
        "rnn_relu.input": partial(_layers, partial(rnn_cell, activations=[twct.Relu]), [0]),
        "rnn_tanh.input": partial(_layers, partial(rnn_cell, activations=[twct.tanh]), [0]),
    }
)
