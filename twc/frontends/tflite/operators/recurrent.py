"""Layers that keep a memory in variable tensors."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from tflite import ActivationFunctionType as Activation

from twc.dialects.core.elements import FLOAT32, INT8, INT16, INT32, is_float
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.interface import Quantization
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.loops import accumulate
from twc.frontends.tflite.arithmetic.products import Layer, biased, integer_sums
from twc.frontends.tflite.arithmetic.scaling import REAL, activated, centred, clamped, requantized, scaled
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.conversion.variables import Variables
from twc.frontends.tflite.model.operand import Operand, require_rank, require_same_type
from twc.frontends.tflite.model.records import Declared
from twc.frontends.tflite.operators.unary import logistic, tanh


def _fixed(exponent: int) -> Declared:
    """Integers in steps of 2 ** exponent."""
    return Declared("a gate", (), (), INT16, Quantization(2.0**exponent, 0), None, None)


_GATE_INPUT, _GATE_OUTPUT = _fixed(-12), _fixed(-15)


def _to_gates(x: Operand, weights: Sequence[Operand], biases: Sequence[Operand] = ()) -> Tensor:
    """One product for all four gates. Integers come out as `_GATE_INPUT`."""
    joined = Operand(twct.concatenate(weights), weights[0])
    bias = Operand(twct.concatenate(biases), biases[0]) if biases else None
    if any(each.dtype != (FLOAT32 if is_float(x.dtype) else INT8) for each in weights):
        raise UnsupportedError(f"{x.dtype} inputs with {joined.dtype} weights are not supported")
    if is_float(x.dtype):
        return biased(x @ joined.T, bias)
    zeros = [each.zero_point for each in weights]
    zero = np.repeat(zeros, len(weights[0])).astype(INT8) if any(zeros) else 0
    layer = Layer(lambda rows, own: twct.matmul_integer(rows, joined.T, own, zero), joined, 0, bias, 0)
    factors = [float(np.float32(x.scale * each.scale)) / _GATE_INPUT.scale for each in weights]
    return requantized(integer_sums(layer, x), np.repeat(factors, len(weights[0])), _GATE_INPUT)


def _float_cell(gates: Tensor, cell: Tensor, clip: float) -> tuple[Tensor, Tensor]:
    enter, forget, candidate, leave = twct.split(gates, 4, -1)
    cell = twct.sigmoid(forget) * cell + twct.sigmoid(enter) * twct.tanh(candidate)
    cell = twct.clip(cell, -clip, clip) if clip > 0 else cell
    return twct.tanh(cell) * twct.sigmoid(leave), cell


def _integer_cell(gates: Tensor, cell: Operand, hidden: Operand, clip: float) -> tuple[Tensor, Tensor]:
    def through(curve: Callable[..., Tensor], x: Tensor, unit: Declared = _GATE_INPUT) -> Tensor:
        return curve(Operand(x, unit), out=_GATE_OUTPUT).astype(INT32)

    enter, forget, candidate, leave = twct.split(clamped(gates, _GATE_INPUT), 4, -1)
    step = _GATE_OUTPUT.scale
    kept = requantized(through(logistic, forget) * cell, step, _GATE_OUTPUT)
    added = requantized(
        through(logistic, enter) * through(tanh, candidate), step**2 / cell.scale, _GATE_OUTPUT
    )
    new = clamped(kept.astype(INT32) + added, _GATE_OUTPUT)
    if clip > 0:
        most = int(min(clip / cell.scale, 2**15 - 1))
        new = twct.clip(new, -most, most)
    squashed = through(tanh, new, _fixed(round(math.log2(cell.scale))))
    return requantized(squashed * through(logistic, leave), step**2 / hidden.scale, hidden), new


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", on=REAL, has_gaps=True)
def lstm(
    x: Operand,
    *rest: Operand | None,
    variables: Variables,
    fused_activation_function: int,
    cell_clip: float = 0,
    time_major: bool = False,
) -> Tensor:
    """Its inputs come in fours, for the input, forget, cell and output gates. LSTM makes one step."""
    if len(given := (x, *rest)) not in (20, 24):
        raise Error(f"takes 20 or 24 inputs, not {len(given)}")
    needed = [each for each in (*given[1:9], *given[12:16], *given[18:20]) if each is not None]
    if len(needed) != 14 or sum(each is not None for each in given) != 15:
        raise UnsupportedError("coupled gates, peepholes, projections and layer norms are not supported")
    if fused_activation_function != Activation.TANH:
        raise UnsupportedError("its activation must be TANH")
    weights, recurrent, biases, (hidden, cell) = (needed[start : start + 4] for start in range(0, 16, 4))
    require_rank(x, 2, 3)
    require_same_type(x, hidden)
    require_same_type(cell, x if is_float(x.dtype) else _GATE_INPUT)
    steps = x[None] if x.ndim == 2 else x if time_major else x.swapaxes(0, 1)
    (count, batch, width), units = steps.shape, biases[0].size
    for each, shape in zip(
        needed, [(units, width)] * 4 + [(units, units)] * 4 + [(units,)] * 4, strict=False
    ):
        if each.shape != shape:
            raise Error(f"the input {each.label} has the shape {list(each.shape)}, not {list(shape)}")
    from_inputs = _to_gates(Operand(steps, x), weights, biases)

    def step(time: Tensor, h: Tensor, c: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        own, remembered = from_inputs[time], _to_gates(Operand(h, hidden), recurrent)
        if is_float(x.dtype):
            h, c = _float_cell(own + remembered, c, cell_clip)
        else:
            h, c = _integer_cell(own.astype(INT32) + remembered, Operand(c, cell), hidden, cell_clip)
        return (h, c), (h,)

    first = hidden.reshape(batch, units), cell.reshape(batch, units)
    last, (outputs,) = step(twct.constant(0), *first) if count == 1 else accumulate(count, first, step)
    for old, new in zip((hidden, cell), last, strict=True):
        variables.replace(old, new)
    outputs = outputs.reshape(count, batch, units)
    return outputs[0] if x.ndim == 2 else outputs if time_major else outputs.swapaxes(0, 1)


@operator("SVDF", on=[FLOAT32, INT8])
def svdf(
    x: Operand,
    feature_weights: Operand,
    time_weights: Operand,
    bias: Operand | None = None,
    memory: Operand | None = None,
    *,
    out: Declared,
    variables: Variables,
    rank: int,
    fused_activation_function: int = 0,
) -> Tensor:
    """Each filter remembers its last few features, and `rank` filters add up to a unit."""
    if memory is None:
        raise Error("needs the input 'memory'")
    for each in (x, feature_weights, time_weights):
        require_rank(each, 2)
    require_same_type(x, feature_weights, out)
    require_same_type(memory, time_weights, *[x] * is_float(x.dtype))
    if is_float(x.dtype):
        features = x @ feature_weights.T
    else:
        sums = twct.matmul_integer(x, feature_weights.T, x.zero_point)
        features = clamped(scaled(sums, x.scale * feature_weights.scale / memory.scale), memory)
        features += memory.zero_point  # Micro adds it after saturating, and lets it wrap
    window = twct.concatenate([memory.reshape(len(x), *time_weights.shape)[..., 1:], features[..., None]], -1)
    variables.replace(memory, window)

    terms = (window if is_float(x.dtype) else centred(Operand(window, memory))) * time_weights
    totals = terms.reshape(len(x), -1, rank * time_weights.shape[1]).sum(-1).astype(terms.dtype)
    totals = biased(totals, bias)
    if is_float(x.dtype):
        return activated(totals, fused_activation_function)
    return requantized(
        totals, memory.scale * time_weights.scale / out.scale, out
    )  # Micro applies no activation
