"""Operators that run other subgraphs."""

from collections.abc import Callable, Sequence

from twc.dialects.core.elements import BOOL
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.operand import Operand

_Call = Callable[[int, Sequence[Tensor]], list[Tensor]]


@operator("IF", on=[BOOL])
def branch(
    condition: Operand, *inputs: Operand, call: _Call, then_subgraph_index: int, else_subgraph_index: int
) -> Sequence[Tensor]:
    return twct.If(
        condition, lambda: call(then_subgraph_index, inputs), lambda: call(else_subgraph_index, inputs)
    )


@operator("WHILE")
def loop(
    *initial: Operand, call: _Call, cond_subgraph_index: int, body_subgraph_index: int
) -> Sequence[Tensor]:
    def with_condition(state: Sequence[Tensor]) -> list[Tensor]:
        answer = call(cond_subgraph_index, state)
        if [(x.dtype, x.size) for x in answer] != [(BOOL, 1)]:
            raise Error("its condition must give one bool")
        return [answer[0].reshape(()), *state]

    def step(_count: Tensor, _goes_on: Tensor, *state: Tensor) -> list[Tensor]:
        return with_condition(call(body_subgraph_index, state))

    return twct.For(2**63 - 1, with_condition(initial), step, keep_going=0)[1:]
