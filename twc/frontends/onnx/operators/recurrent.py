"""RNN, GRU and LSTM: their layouts of gates, directions and activations."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, widened
from twc.frontends.layers.formulas import require_shape
from twc.frontends.layers.recurrent import Activation, Cell, gru_cell, lstm_cell, rnn_cell, run_cell
from twc.frontends.onnx.conversion.registry import operator
from twc.frontends.onnx.operators.attributes import choose

# Each with the defaults of the alpha and beta that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "elu": (twct.elu, (1.0,)),
    "hardsigmoid": (lambda x, alpha, beta: twct.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "leakyrelu": (twct.leaky_relu, (0.01,)),
    "relu": (twct.Relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * twct.tanh(beta * x), (1.0, 1.0)),
    "sigmoid": (twct.sigmoid, ()),
    "softplus": (twct.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "tanh": (twct.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: twct.where(x > alpha, x, 0), (1.0,)),
}

DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    function, defaults = choose("an activation", name.lower(), ACTIVATIONS)
    parameters = [next(given, default) for given, default in zip((alphas, betas), defaults, strict=False)]
    return lambda x: function(x, *parameters)


def _layer(
    make_cell: Callable[..., Cell],
    gates: int,
    usual_activations: list[str],
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    *initial: Tensor | None,
    direction: str,
    activations: list[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    """`make_cell(direction, recurrence, recurrence bias, activations, clip)` gives each direction's cell."""
    reversals, size = choose("direction", direction, DIRECTIONS), hidden_size or recurrence.shape[-1]
    count, each = len(reversals), len(usual_activations)
    if x.ndim != 3 or (weights.shape, recurrence.shape) != tuple(
        (count, gates * size, n) for n in (x.shape[2], size)
    ):
        raise Error(
            f"weights of shapes {weights.shape} and {recurrence.shape} do not suit {x.shape} and size {size}"
        )
    alphas, betas = iter(activation_alpha), iter(activation_beta)
    functions = [_activation(name, alphas, betas) for name in activations or usual_activations * count]
    time_first = partial(twct.swapaxes, first=0, second=int(bool(layout)))
    steps = widened(time_first(x))
    zeros = partial(twct.zeros, dtype=steps.dtype)
    biases = (
        zeros(count, 2, gates * size) if biases is None else widened(biases).reshape(count, 2, gates * size)
    )
    initial = initial or (None,)
    shape = count, steps.shape[1], size
    states = [zeros(shape) if s is None else widened(time_first(s)) for s in initial]
    for state in states:
        require_shape(
            state.shape, [shape], f"an initial state must have the shape {shape}, not {state.shape}"
        )
    states = [state.reshape(shape) for state in states]
    lengths = None if lengths is None else lengths.reshape(shape[1])
    runs: list[Sequence[Tensor]] = []
    for d, reverse in enumerate(reversals):
        cell = make_cell(d, widened(recurrence[d]), biases[d, 1], functions[d * each : (d + 1) * each], clip)
        projected = twct.linear(steps, widened(weights[d]), biases[d, 0])
        runs.append(run_cell(cell, projected, [s[d] for s in states], lengths, reverse=reverse))
    every, *last = (twct.stack(results, -3).astype(x.dtype) for results in zip(*runs, strict=True))
    return [every.transpose(2, 0, 1, 3) if layout else every, *map(time_first, last)]


@operator("RNN")
def rnn(*inputs: Any, **attributes: Any) -> list[Tensor]:
    return _layer(lambda _, *rest: rnn_cell(*rest), 1, ["Tanh"], *inputs, **attributes)


@operator("GRU")
def gru(*inputs: Any, linear_before_reset: int, **attributes: Any) -> list[Tensor]:
    def cell(_: int, *rest: Any) -> Cell:
        return gru_cell(*rest, linear_before_reset=bool(linear_before_reset))

    return _layer(cell, 3, ["Sigmoid", "Tanh"], *inputs, **attributes)


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int,
    recall: Activation = lambda h: h,
    **attributes: Any,
) -> list[Tensor]:
    """`recall` is no attribute: it gives the hidden state as the recurrent product sees it."""

    def cell(d: int, *rest: Any) -> Cell:
        own = None if peepholes is None else widened(peepholes[d])
        step = lstm_cell(*rest, peepholes=own, coupled=bool(input_forget))
        return lambda x, h, c: step(x, recall(h), c)

    return _layer(cell, 4, ["Sigmoid", "Tanh", "Tanh"], x, w, r, b, lengths, h, c, **attributes)
