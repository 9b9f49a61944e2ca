"""The entry function as a list of kernel calls, with the buffers that pass between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from twc.dialects.core.module import entry_function, functions
from twc.dialects.tile.buffer_type import is_buffer, layout_of
from twc.dialects.tile.nest import NestOp
from twc.dialects.tile.ops import AllocOp, ForOp, ViewOp, root_buffer
from twc.passes.buffers.lifetimes import Lifetimes
from twc.passes.kernel.kernels import read_nest
from twc.passes.kernel.stages import Nest
from twc.passes.schedule.accelerator.stage_tiles import as_one_pipeline, is_fill


@dataclass(eq=False)
class Kernel:
    function: FuncOp
    nest: Nest | None = None
    """Anonymous. None unless the kernel is one nest that can be one pipeline or one fill."""
    arguments: tuple[int | None, ...] = ()
    """For each of the nest's buffers, its position among the arguments. A temporary has none."""

    @staticmethod
    def of(function: FuncOp) -> "Kernel":
        block = function.body.block
        if not isinstance(op := block.first_op, NestOp) or len(block.ops) != 2:
            return Kernel(function)
        is_plain = all(layout_of(x).space == "main" if is_buffer(x) else x in op.sizes for x in block.args)
        if not is_plain or (nest := as_one_pipeline(read_nest(op, function))) is None:
            return Kernel(function)
        positions = tuple(x.index if isinstance(x, BlockArgument) else None for x in nest.buffers)
        return Kernel(function, nest.anonymous(), positions)

    @property
    def is_nest(self) -> bool:
        return (
            isinstance(self.function.body.block.first_op, NestOp) and len(self.function.body.block.ops) == 2
        )

    @property
    def is_fill(self) -> bool:
        return self.nest is not None and is_fill(self.nest)

    @property
    def filled_bytes(self) -> int:
        assert self.nest is not None
        return self.nest.stages[0].points * self.nest.stages[0].output.dtype.itemsize


@dataclass(eq=False)
class Call:
    op: CallOp
    kernel: Kernel
    time: int
    """Its number in program order."""

    def __post_init__(self) -> None:
        operands = self.op.operands
        self.buffers = [None if i is None else root_buffer(operands[i]) for i in self.kernel.arguments]
        """The allocation, argument or constant behind each of the nest's buffers."""

    def writes(self, buffer: SSAValue | None) -> bool:
        nest = self.kernel.nest
        return nest is not None and any(self.buffers[number] is buffer for number in nest.writers)


class Buffer(NamedTuple):
    """An allocation that only nests use, so that the compiler may move it or cut it up."""

    op: AllocOp
    first_use: Operation
    life: range
    """The times of the calls during which it holds data."""
    users: list[Call]

    @property
    def nbytes(self) -> int:
        return layout_of(self.op.result).nbytes


def _users(buffer: SSAValue) -> Iterator[Operation]:
    for user in (use.operation for use in buffer.uses):
        yield from _users(user.result) if isinstance(user, ViewOp) else [user]


class Calls:
    def __init__(self, module: ModuleOp) -> None:
        self.entry = entry_function(module)
        self._kernels = {x.sym_name.data: Kernel.of(x) for x in functions(module) if x is not self.entry}
        self.calls: list[Call] = []
        self.times: dict[Operation, range] = {}
        """For each op, the times of the calls that it is or holds."""
        self._number(self.entry.body.block)

    def _number(self, block: Block) -> None:
        for op in block.ops:
            start = len(self.calls)
            if isinstance(op, CallOp) and (kernel := self._kernels.get(op.callee.string_value())):
                self.calls.append(Call(op, kernel, start))
            for region in op.regions:
                self._number(region.block)
            self.times[op] = range(start, len(self.calls))

    @property
    def can_be_planned(self) -> bool:
        """False for an entry function that has been planned already, or that uses the chip itself."""
        return any(call.kernel.nest for call in self.calls) and not any(
            isinstance(op, NestOp)
            or (isinstance(op, ForOp) and op.parallel)
            or (isinstance(op, AllocOp) and layout_of(op.result).space != "main")
            for op in self.times
        )

    def buffers(self) -> list[Buffer]:
        movers: dict[Operation, Call] = {call.op: call for call in self.calls if call.kernel.nest}
        lifetimes, found = Lifetimes(), list[Buffer]()
        for op in self.times:
            if isinstance(op, AllocOp) and (users := set(_users(op.result))) and users <= movers.keys():
                first, last = lifetimes.of(op)
                life = range(self.times[first].start, self.times[last].stop)
                calls = sorted((movers[user] for user in users), key=lambda call: call.time)
                found.append(Buffer(op, first, life, calls))
        return found
