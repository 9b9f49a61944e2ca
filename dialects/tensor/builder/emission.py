"""Turns a graph of tensors into IR, and evaluates the tensors that depend on no placeholder."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, SSAValue

from twc.dialects.core.elements import Array
from twc.dialects.core.entry import set_initial_state
from twc.dialects.core.errors import Error, ExecutionError
from twc.dialects.core.interface import Signature, TensorSpec
from twc.dialects.core.interpreter import Interpreter
from twc.dialects.core.limits import MAX_TENSOR_NESTING
from twc.dialects.core.locations import located, refusal
from twc.dialects.core.module import SIGNATURE, entry_function, make_function
from twc.dialects.core.sizes import detached, is_static
from twc.dialects.core.values import MOST_WRITTEN_OUT, Values
from twc.dialects.tensor.builder.creation import Placeholder
from twc.dialects.tensor.builder.graph import Node, Output, Region, ancestors
from twc.dialects.tensor.builder.state import State, next_values
from twc.dialects.tensor.builder.tensor import Tensor
from twc.dialects.tensor.dims import check_dims
from twc.dialects.tensor.interpreter import TensorFunctions
from twc.dialects.tensor.ops import ConstantOp, DefineDimOp, NamedOp, SizeOp, YieldOp, form_of


@dataclass(eq=False)
class _Scope:
    """A block being filled."""

    block: Block
    parent: "_Scope | None" = None
    loop_start: int = -1
    """In a loop's body, the serial number of its first argument. Nodes built earlier stay outside the loop."""
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        self.depth = self.parent.depth + 1 if self.parent else 0

    def shared_with(self, other: "_Scope") -> "_Scope":
        """The innermost scope around both."""
        a, b = self, other
        while a is not b:
            a, b = (a.parent or a, b) if a.depth >= b.depth else (a, b.parent or b)
        return a

    def outside_loops_after(self, serial: int) -> "_Scope":
        scope = result = self
        while scope.parent:
            if scope.loop_start > serial:
                result = scope.parent
            scope = scope.parent
        return result


def _known_array(node: Node) -> Array | None:
    """The value of a small tensor that has been evaluated, which saves emitting what it came from."""
    small = node.arrays and len(node.arrays) == 1 and node.arrays[0].size <= MOST_WRITTEN_OUT
    return node.arrays[0] if node.arrays and small else None


class _Emitter:
    """Puts each node in the innermost branch that holds all of its uses."""

    def __init__(self, block: Block, bound: dict[Node, Sequence[SSAValue]]) -> None:
        self.top = _Scope(block)
        self.values = bound
        self.scopes: dict[Node, _Scope] = {}
        self.blocks: dict[Node, list[Block]] = {}
        self.has_dims = False

    def emit(self, tensors: Sequence[Tensor]) -> list[SSAValue]:
        nodes = ancestors(tensors, lambda node: _known_array(node) is not None)
        self._use((x.node for x in tensors), self.top)
        for node in reversed(nodes):
            if _known_array(node) is None:
                self._place_dependencies(node)
        for node in nodes:
            if node.value is not None:
                self.values[node] = [node.value]
            elif node.op is not None:
                self._build(node)
        return self._values_of(tensors)

    def _use(self, nodes: Iterable[Node], scope: _Scope) -> None:
        for node in nodes:
            shared = self.scopes.get(node, scope).shared_with(scope)
            self.scopes[node] = shared.outside_loops_after(node.serial)

    def _place_dependencies(self, node: Node) -> None:
        scope = self.scopes[node]
        if node.op is None and node.value is None:
            self._check_visible(node, scope)
        self._use([*(x.node for x in node.operands), *node.checks], scope)
        if node.regions:
            self.blocks[node] = [self._open(node, region, scope) for region in node.regions]

    def _open(self, node: Node, region: Region, around: _Scope) -> Block:
        if around.depth >= MAX_TENSOR_NESTING:
            raise Error(located(node.location, f"If and For nest at most {MAX_TENSOR_NESTING} deep"))
        block = Block(arg_types=[argument.form.type for argument in region.arguments])
        for argument, value in zip(region.arguments, block.args, strict=True):
            self.values[argument.node] = [value]
        inside = _Scope(block, around, region.arguments[0].node.serial if block.args else -1)
        self._use((x.node for x in region.results), inside)
        return block

    def _check_visible(self, variable: Node, scope: _Scope | None) -> None:
        owner = self.values[variable][0].owner if variable in self.values else None
        while scope and scope.block is not owner:
            scope = scope.parent
        if scope is None:
            raise Error(located(variable.location, "a tensor from the body of this For is used outside it"))

    def _build(self, node: Node) -> None:
        types = [form.type for form in node.forms]
        self.has_dims |= node.op is SizeOp or not all(is_static(form.shape) for form in node.forms)
        if (array := _known_array(node)) is not None:
            op = ConstantOp.build((), types, location=node.location, values=Values(array))
        else:
            assert node.op is not None
            blocks = self.blocks.get(node, ())
            for block, region in zip(blocks, node.regions, strict=True):
                block.add_op(YieldOp.build(self._values_of(region.results), location=node.location))
            operands, properties = self._values_of(node.operands), node.properties
            if node.checks or node.op is DefineDimOp:  # the IR must not keep the graph alive
                properties = {name: detached(value) for name, value in properties.items()}
            op = node.op.build(operands, types, blocks=blocks, location=node.location, **properties)
        self.scopes[node].block.add_op(op)
        self.values[node] = op.results

    def _values_of(self, tensors: Sequence[Output]) -> list[SSAValue]:
        return [self.values[tensor.node][tensor.index] for tensor in tensors]


def emit(tensors: Sequence[Tensor], block: Block) -> list[SSAValue]:
    """Append the ops that compute tensors built on `lift`ed values."""
    return _Emitter(block, {}).emit(tensors)


def placeholders(*tensors: Tensor) -> list[Placeholder]:
    """The placeholders that the tensors depend on, in the order of their creation."""
    nodes = ancestors(tensors, lambda node: node.arrays is not None)
    return [node.properties["placeholder"] for node in nodes if "placeholder" in node.properties]


def _checked_inputs(outputs: Sequence[Tensor], inputs: Any) -> list[Placeholder]:
    needed = placeholders(*outputs)
    if inputs is None:
        return needed
    given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not all(isinstance(x, Tensor) and "placeholder" in x.node.properties for x in given):
        raise refusal("inputs= takes a list of placeholders")
    nodes = {x.node for x in given}
    if len(nodes) != len(given):
        raise refusal("inputs= lists a placeholder twice")
    for placeholder in needed:
        if placeholder.node not in nodes:
            raise Error(
                located(placeholder.node.location, f"the result needs {placeholder}, which inputs= lacks")
            )
    return [x.node.properties["placeholder"] for x in given]


def _specs(variables: Sequence[Placeholder | State], stem: str, kind: str) -> tuple[TensorSpec, ...]:
    taken = Counter(x.name for x in variables if x.name is not None)
    specs: list[TensorSpec] = []
    for position, x in enumerate(variables):
        if x.name is not None and taken[x.name] > 1:
            raise Error(located(x.node.location, f"two {kind} are named {x.name!r}"))
        default = f"{stem}{position}"
        while default in taken:
            default += "_"
        specs.append(TensorSpec(default if x.name is None else x.name, *x.form))
    return tuple(specs)


def build_module(
    outputs: Tensor | Sequence[Tensor],
    inputs: Sequence[Tensor] | None = None,
    output_names: Sequence[str] | None = None,
    updates: Mapping[Any, Any] | None = None,
) -> ModuleOp:
    """The module whose `main` computes `outputs`. By default it takes the placeholders that they need."""
    results = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    tensors = [x for x in results if isinstance(x, Tensor)]
    if not (tensors or updates) or len(tensors) != len(results):
        raise refusal("expected a tensor, or a tuple of at least one")
    carried = next_values(tensors, {} if updates is None else updates)
    state, computed = [old for old, _ in carried], [*tensors, *(new for _, new in carried)]
    arguments = _checked_inputs(computed, inputs)
    block = Block(arg_types=[x.form.type for x in (*arguments, *state)])
    bound = zip((*arguments, *state), block.args, strict=True)
    emitter = _Emitter(block, {x.node: [value] for x, value in bound})
    values = emitter.emit(computed)
    block.add_op(ReturnOp(*values))
    function = make_function("main", block, [value.type for value in values])
    names = (
        [f"output{position}" for position in range(len(tensors))] if output_names is None else output_names
    )
    signature = Signature(
        _specs(arguments, "input", "placeholders"),
        tuple(TensorSpec(name, *form_of(x)) for name, x in zip(names, values[: len(tensors)], strict=True)),
        state=_specs(state, "state", "states"),
    )
    SIGNATURE.set(function, signature)
    set_initial_state(function, [x.initial for x in state])
    if emitter.has_dims or signature.dims:
        check_dims(function)
    return ModuleOp([function])


def evaluate(tensor: Tensor) -> Array:
    """The values of a constant tensor. Each node on the way is computed once and remembered."""
    for node in ancestors([tensor], lambda node: node.arrays is not None or bool(node.regions)):
        if node.arrays is None:
            node.arrays = _evaluate_node(node)
    return _array_of(tensor)


def _array_of(tensor: Output) -> Array:
    assert tensor.node.arrays is not None
    return tensor.node.arrays[tensor.index]


def _evaluate_node(node: Node) -> tuple[Array, ...]:
    if node.op is None or not issubclass(node.op, NamedOp):
        module = build_module([Tensor(node, index) for index in range(len(node.forms))])
        return Interpreter(module, TensorFunctions()).call(entry_function(module), ())
    try:
        return (node.op.compute(node.forms[0], [_array_of(x) for x in node.operands], node.properties),)
    except ExecutionError as error:
        raise ExecutionError(located(node.location, str(error))) from None
    except MemoryError:
        raise ExecutionError(located(node.location, f"not enough memory for {node.forms[0]}")) from None
