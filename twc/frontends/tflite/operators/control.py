"""Operators that run other subgraphs. The variables that those write are passed along after their own values."""

from collections.abc import Callable, Sequence

from twc.dialects.core.elements import BOOL
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.conversion.variables import Variables
from twc.frontends.tflite.model.operand import Operand
from twc.frontends.tflite.model.records import Declared

_Call = Callable[[int, Sequence[Tensor]], list[Tensor]]


@operator("IF", on=[BOOL])
def branch(
    condition: Operand,
    *inputs: Operand,
    call: _Call,
    variables: Variables,
    then_subgraph_index: int,
    else_subgraph_index: int,
) -> Sequence[Tensor]:
    before = variables.passed()

    def run(index: int) -> list[Tensor]:
        with variables.inside(before):
            return [*call(index, inputs), *variables.passed()]

    results = twct.If(condition, lambda: run(then_subgraph_index), lambda: run(else_subgraph_index))
    variables.resume(results[len(results) - len(before) :])
    return results[: len(results) - len(before)]


@operator("WHILE")
def loop(
    *initial: Operand,
    call: _Call,
    variables: Variables,
    outs: Sequence[Declared],
    cond_subgraph_index: int,
    body_subgraph_index: int,
) -> Sequence[Tensor]:
    handles = {i: x for i, (x, out) in enumerate(zip(initial, outs, strict=True)) if out.role == "handle"}

    def own(carried: Sequence[Tensor]) -> list[Tensor]:
        """A handle stays a constant, since the loop may not change it."""
        return [handles.get(i, x) for i, x in enumerate(carried[: len(initial)])]

    def with_condition(state: Sequence[Tensor]) -> list[Tensor]:
        answer = call(cond_subgraph_index, state)
        if [(x.dtype, x.size) for x in answer] != [(BOOL, 1)]:
            raise Error("its condition must give one bool")
        if not all(state[i].is_constant and int(state[i]) == int(x) for i, x in handles.items()):
            raise UnsupportedError("it changes which variable a handle names")
        return [answer[0].reshape(()), *state, *variables.passed()]

    def step(_count: Tensor, _goes_on: Tensor, *carried: Tensor) -> list[Tensor]:
        with variables.inside(carried[len(initial) :]):
            return with_condition(call(body_subgraph_index, own(carried)))

    results = twct.For(2**63 - 1, with_condition(initial), step, keep_going=0)[1:]
    variables.resume(results[len(initial) :])
    return own(results)
