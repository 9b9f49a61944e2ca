"""The frame that every level shares: a module with a target, one entry function and its private kernels."""

import graphlib
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Block, Dialect, Operation, Region
from xdsl.utils.hints import isa

from twc.dialects.core.errors import Error
from twc.dialects.core.interface import KernelInfo, MemoryPlan, Precision, Quantization, Signature, TensorSpec
from twc.dialects.core.literals import LiteralAttr, record
from twc.dialects.core.locations import broken_rule, located
from twc.dialects.core.rewriting import ops_in
from twc.dialects.core.values import Values

_T = TypeVar("_T")

for _record in (TensorSpec, Quantization, Signature, MemoryPlan, KernelInfo):
    record(_record)


class Annotation(Generic[_T]):
    """A literal that twc keeps among the attributes of a module, function or call."""

    def __init__(self, name: str, hint: Any, default: _T) -> None:
        self.name, self.hint, self.default = name, hint, default

    def get(self, op: Operation) -> _T:
        attribute = op.attributes.get(self.name)
        if attribute is None:
            return self.default
        if not (isinstance(attribute, LiteralAttr) and isa(attribute.data, self.hint)):
            raise Error(located(op.location, f"{op.name}: cannot take this value for '{self.name}'"))
        return attribute.data

    def set(self, op: Operation, value: _T) -> None:
        if value == self.default:
            op.attributes.pop(self.name, None)
        else:
            op.attributes[self.name] = LiteralAttr(value)


SIGNATURE = Annotation[Signature | None]("twc.signature", Signature, None)
"""On the entry function. A Scalar Lang program has none."""

INITIAL_STATE = Annotation[tuple[Values | None, ...]]("twc.initial_state", tuple[Values | None, ...], ())
"""On the entry function, unless all its state starts as zeros: for each, values to broadcast, or none."""

PRECISION = Annotation[Precision]("twc.precision", Precision, "float32")
"""On an entry function of tensors: what the operands of its float32 products are still to be rounded to."""

MEMORY_PLAN = Annotation("twc.memory", MemoryPlan, MemoryPlan())
"""On the entry function, once buffers have addresses. On a kernel, the main memory that it uses out of sight."""

ARGUMENT_COUNT = Annotation("twc.arguments", int, 0)
"""On the entry function of a Scalar Lang program. It stays the same when passes find some arguments unused."""

KERNEL_INFO = Annotation[KernelInfo | None]("twc.kernel", KernelInfo, None)
"""On each call of a kernel."""

TRUSTED = Annotation("twc.trusted", bool, False)
"""On an entry function that reads only what it has written: by proof, or because it was made from tensors."""

IN_BOUNDS = Annotation("twc.in_bounds", bool, False)
"""On a function whose accesses the engines need not check, unless they are marked as `checked`."""

NO_OVERFLOW = Annotation("twc.no_overflow", bool, False)
"""On a function in which no loop counter or address can overflow."""


def functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.ops if isinstance(op, FuncOp)]


def drop_proofs(module: ModuleOp) -> None:
    """Remove the annotations that skip checks. They hold for one compilation only, so text must not carry them."""
    for function in functions(module):
        for proof in (TRUSTED, IN_BOUNDS, NO_OVERFLOW):
            proof.set(function, False)


def is_private(function: FuncOp) -> bool:
    return function.sym_visibility is not None and function.sym_visibility.data == "private"


def entry_function(module: ModuleOp) -> FuncOp:
    public = [function for function in functions(module) if not is_private(function)]
    if len(public) != 1:
        raise Error(f"a program has one public function, and this module has {len(public)}")
    return public[0]


def calls(root: Operation) -> Iterator[CallOp]:
    return (op for op in root.walk() if isinstance(op, CallOp))


def callee_of(op: Operation) -> str | None:
    """The name of the function that an op of any level calls, if it is a call."""
    return op.callee.string_value() if isinstance(op, CallOp) else getattr(op, "callee", None)


def callees_first(module: ModuleOp) -> list[FuncOp]:
    """The functions, each after all that it calls."""
    by_name = {function.sym_name.data: function for function in functions(module)}
    graph = {
        name: {
            callee: op
            for op in ops_in(function.body)
            if (callee := callee_of(op)) is not None and callee in by_name
        }
        for name, function in by_name.items()
    }
    try:
        return [by_name[name] for name in graphlib.TopologicalSorter(graph).static_order()]
    except graphlib.CycleError as error:
        callee, caller = error.args[1][:2]
        raise broken_rule(
            graph[caller][callee], f"@{callee} calls itself, and twc has no recursion"
        ) from None


def make_function(
    name: str, block: Block, results: Sequence[Attribute] = (), *, private: bool = False
) -> FuncOp:
    return FuncOp(name, (block.arg_types, results), Region(block), "private" if private else None)


def replace_body(function: FuncOp, block: Block) -> FuncOp:
    """Put a function with a new body in the place of `function`, with its name, annotations and location."""
    new = make_function(function.sym_name.data, block, private=is_private(function))
    new.attributes.update(function.attributes)
    new.location = function.location
    parent = function.parent_block()
    assert parent is not None
    parent.insert_op_before(new, function)
    parent.detach_op(function)
    return new


Twc = Dialect("twc", [], [LiteralAttr])
