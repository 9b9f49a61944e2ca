"""Resource variables, which a model reads and assigns through handles."""

from collections.abc import Callable, Sequence

from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.conversion.variables import Variables
from twc.frontends.tflite.model.operand import Operand
from twc.frontends.tflite.model.records import Declared


@operator("VAR_HANDLE")
def handle(*, variables: Variables, container: str | None = None, shared_name: str | None = None) -> Tensor:
    return variables.handle((container or "", shared_name or ""))


@operator("READ_VARIABLE")
def read(handle: Operand, *, variables: Variables, out: Declared) -> Tensor:
    return variables.read(variables.key_of(handle), out)


@operator("ASSIGN_VARIABLE")
def assign(handle: Operand, value: Operand, *, variables: Variables) -> Sequence[Tensor]:
    variables.write(variables.key_of(handle), value)
    return ()


@operator("CALL_ONCE")
def call_once(
    *, variables: Variables, call: Callable[[int, Sequence[Tensor]], list[Tensor]], init_subgraph_index: int
) -> Sequence[Tensor]:
    """Its subgraph has no inputs, so it runs when compiling."""
    with variables.initializing():
        return call(init_subgraph_index, ())
