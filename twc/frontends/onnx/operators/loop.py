"""Loop. It stays a loop from the iteration on where its shapes are settled, and is unrolled up to there."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import NodeProto

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, collected_checks
from twc.frontends.onnx.conversion.graph import Subgraph
from twc.frontends.onnx.conversion.registry import operator
from twc.frontends.onnx.conversion.repetition import MOST_UNROLLED, NO_COUNT, Iteration, repeat
from twc.frontends.onnx.conversion.static import NotConstantError, is_surely, known_flag, known_int
from twc.frontends.onnx.conversion.values import TensorSequence, Value, as_tensors, layout
from twc.frontends.onnx.model.inputs import declared_shape


class Body(NamedTuple):
    subgraph: Subgraph
    can_stop: bool
    """Whether the condition that it gives counts."""

    def __call__(self, i: Tensor, state: Sequence[Value]) -> tuple[Tensor, list[Value], list[Tensor]]:
        """Whether to go on, the next state, and what is emitted."""
        own = zip((i, twct.constant(True)), self.subgraph.graph.input, strict=False)
        # Some exporters declare these two with an axis.
        scalars = [x[None] if len(declared_shape(declared) or ()) == 1 else x for x, declared in own]
        results = self.subgraph(*scalars, *state)
        if len(results) <= len(state):
            raise Error(f"its body must give a condition and {len(state)} carried values")
        goes_on, *emitted = as_tensors(
            [results[0], *results[1 + len(state) :]], "a condition or a scan output"
        )
        goes_on = goes_on.reshape(()).astype(bool) if self.can_stop else twct.constant(True)
        return goes_on, results[1 : 1 + len(state)], emitted

    def handed_on(self) -> set[int]:
        """The positions of the state that it never changes. Exporters pass weights this way."""
        graph = self.subgraph.graph
        positions = {value.name: k for k, value in enumerate(graph.input[2:])}
        for node in filter(_is_identity, graph.node):
            if node.input[0] in positions:
                positions[node.output[0]] = positions[node.input[0]]
        return {k for k, value in enumerate(graph.output[1:]) if positions.get(value.name) == k}


def _is_identity(node: NodeProto) -> bool:
    return (node.op_type, node.domain, len(node.input), len(node.output)) == ("Identity", "", 1, 1)


@operator("Loop")
def loop(
    count: Tensor | None = None, condition: Tensor | None = None, *initial: Value, body: Subgraph
) -> list[Value]:
    iterate = Body(body, can_stop=condition is not None or count is None)
    most = twct.constant(NO_COUNT) if count is None else count.reshape(())
    going = twct.constant(True) if condition is None else condition.reshape(())
    state: list[Value] = list(initial)
    stacks: list[list[Tensor]] = []
    for done in itertools.count():
        if is_surely(~going) or is_surely(most <= done):
            break
        # A state often starts as a dummy, and has its shape after one iteration.
        if done < 2 and (rest := _rolled(iterate, done, most, going, state)):
            state, emitted = rest
            stacks.append(emitted)
            break
        if not going.is_constant and (done or count is None):
            raise NotConstantError(
                "a loop that runs until data tells it to stop can have neither scan outputs nor shapes that change"
            )
        if known_int(most, "M") <= done or not known_flag(going, "cond"):
            break
        if done == MOST_UNROLLED:
            raise UnsupportedError(f"a loop whose shapes change runs at most {MOST_UNROLLED:,} times")
        going, state, emitted = iterate(twct.constant(done), state)
        stacks.append([x[None] for x in emitted])
    if not stacks and len(body.graph.output) > 1 + len(state):
        with collected_checks():
            examples = iterate(twct.constant(0), state)[2]
        stacks.append([twct.zeros(0, *x.shape, dtype=x.dtype) for x in examples])
    return [*state, *map(twct.concatenate, zip(*stacks, strict=True))]


def _rolled(
    iterate: Body, done: int, most: Tensor, going: Tensor, state: list[Value]
) -> tuple[list[Value], list[Tensor]] | None:
    """The iterations after the first `done`, as one For. What they append to a sequence is emitted."""
    fixed = iterate.handed_on()
    changing = {k: value for k, value in enumerate(state) if k not in fixed}
    carried = {k: x for k, x in changing.items() if isinstance(x, Tensor)}
    growing = {k: x for k, x in changing.items() if isinstance(x, TensorSequence)}
    tails = {k: TensorSequence(x.dtype, earlier=x) for k, x in growing.items()}

    def state_with(sequences: Mapping[int, Value], tensors: Sequence[Tensor]) -> list[Value]:
        changes = {**sequences, **dict(zip(carried, tensors, strict=True))}
        return [changes.get(k, value) for k, value in enumerate(state)]

    def step(i: Tensor, *tensors: Tensor) -> Iteration:
        before = state_with(tails, tensors)
        goes_on, after, emitted = iterate(i + done if done else i, before)
        if any(layout(before[k]) != layout(after[k]) for k in changing if k not in growing):
            raise NotConstantError("its shapes change")
        appended = [_appended(after[k], start) for k, start in growing.items()]
        return Iteration(goes_on, as_tensors((after[k] for k in carried), "its state"), [*appended, *emitted])

    try:
        last, stacks = repeat(most - done if done else most, going, list(carried.values()), step)
    except NotConstantError:
        return None
    grown = {
        k: start.extended(x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]))
        for (k, start), x in zip(growing.items(), stacks, strict=False)
    }
    return state_with(grown, last), stacks[len(growing) :]


def _appended(result: Value, start: TensorSequence) -> Tensor:
    stack = result.as_one_stack() if isinstance(result, TensorSequence) and result.earlier is start else None
    if stack is None:
        raise NotConstantError("it does more to a sequence than append tensors of one shape")
    return stack
