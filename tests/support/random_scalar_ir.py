"""Random programs in the scalar dialect that keep many values alive, to put the back end under pressure."""

import random

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, ReturnOp
from xdsl.ir import Block

from twc.dialects.core.elements import BOOL, INT8, INT16, INT32, INT64
from twc.dialects.core.interface import MemoryPlan
from twc.dialects.core.module import ARGUMENT_COUNT, MEMORY_PLAN, make_function
from twc.dialects.core.types import INDEX, dtype_of, lanes_of, value_type
from twc.dialects.scalar import ops
from twc.dialects.target.attribute import set_target

MEMORY_BYTES = 1 << 15
ARGUMENTS = 3


class Writer:
    """Appends random ops to a block. `values` are those in scope."""

    def __init__(self, program, block, memory, values):
        self.program, self.block, self.memory, self.values = program, block, memory, list(values)
        self.random = program.random

    def add(self, op_type, operands, *types, **settings):
        op = op_type.build(operands, types, **settings)
        self.block.add_op(op)
        return op.results[0] if len(types) == 1 and not op.regions else op.results

    def constant(self, number, dtype=INT64):
        return self.add(ops.ConstantOp, [], value_type(dtype), value=number)

    def apply(self, name, *operands, type=None):
        return self.add(ops.ELEMENTWISE[name], operands, type or operands[-1].type)

    def pick(self, type):
        candidates = [value for value in self.values if value.type == type]
        if candidates and self.random.random() < 0.92:
            return self.random.choice(candidates[-self.random.choice((3, 12, 100)) :])
        if lanes_of(type) == 1:
            return self.constant(self.random.randint(-9, 9), dtype_of(type))
        iota = self.add(ops.IotaOp, [], type)
        scalar = self.apply("convert", self.pick(INDEX), type=value_type(dtype_of(type)))
        return self.random.choice((iota, self.add(ops.BroadcastOp, [scalar], type)))

    def any_type(self):
        return self.random.choice((INDEX, self.random.choice(self.program.types)))

    def condition(self):
        comparison = self.random.choice(("less", "less_equal", "equal", "not_equal"))
        return self.apply(comparison, self.small(), self.small(), type=value_type(BOOL))

    def small(self):
        if self.random.random() < 0.3:
            return self.constant(self.random.randint(0, 3))
        return self.apply("and", self.pick(INDEX), self.constant(3))

    def write(self, count, depth):
        simple = (self.arithmetic,) * 8 + (self.step, self.narrow, self.store, self.load)
        nested = (self.branch, self.counted_loop, self.while_loop, self.call)
        for _ in range(count):
            if depth and self.random.random() < 0.12:
                self.random.choice(nested)(depth - 1)
            else:
                self.random.choice(simple)()

    def arithmetic(self):
        type = self.any_type()
        name = self.random.choice(("add", "subtract", "multiply", "xor", "fma"))
        self.values.append(self.apply(name, *(self.pick(type) for _ in range(2 + (name == "fma")))))

    def step(self):
        self.values.append(self.apply("add", self.pick(INDEX), self.constant(self.random.randint(-9, 9))))

    def narrow(self):
        source = self.pick(self.any_type())
        if lanes_of(source.type) > 1 and self.random.random() < 0.5:
            source = self.add(ops.ReduceOp, [source], value_type(dtype_of(source.type)), combiner="add")
        alike = [type for type in (INDEX, *self.program.types) if lanes_of(type) == lanes_of(source.type)]
        self.values.append(self.apply("convert", source, type=self.random.choice(alike)))

    def store(self, value=None):
        value = value or self.pick(self.any_type())
        if lanes_of(value.type) > 1:  # weighted, so that lanes which change places are noticed
            weighted = self.apply("multiply", value, self.add(ops.IotaOp, [], value.type))
            value = self.add(ops.ReduceOp, [weighted], value_type(dtype_of(value.type)), combiner="add")
        address = self.constant(self.program.new_address())
        self.memory = self.add(ops.StoreOp, [self.memory, address, value], ops.MEMORY)

    def load(self):
        address = self.apply("add", self.small(), self.constant(self.random.randrange(self.program.used + 1)))
        self.values.append(self.add(ops.LoadOp, [self.memory, address], INDEX))

    def inner(self, types, depth, counters=0):
        """A writer of a filled block that takes counters, then values of these types, then memory."""
        block = Block(arg_types=[*[INDEX] * counters, *types, ops.MEMORY])
        writer = Writer(self.program, block, block.args[-1], [*self.values, *block.args[:-1]])
        writer.write(self.random.randint(0, self.program.block_length), depth)
        return writer

    def finish(self, types, first=()):
        self.add(ops.YieldOp, [*first, *map(self.pick, types), self.memory])
        return self.block

    def nest(self, op_type, operands, types, blocks, **settings):
        *results, self.memory = self.add(op_type, operands, *types, ops.MEMORY, blocks=blocks, **settings)
        self.values += results

    def carried_types(self):
        return [self.any_type() for _ in range(self.random.choice((0, 1, 2, 4, 11)))]

    def branch(self, depth):
        condition, types, blocks = self.condition(), self.carried_types(), []
        for _ in range(2):
            writer = Writer(self.program, Block(), self.memory, self.values)
            writer.write(self.random.randint(0, self.program.block_length), depth)
            blocks.append(writer.finish(types))
        self.nest(ops.IfOp, [condition], types, blocks)

    def counted_loop(self, depth):
        types = self.carried_types()
        operands = [
            self.random.choice((self.constant(0), self.small())),
            self.small(),
            *map(self.pick, types),
        ]
        body = self.inner(types, depth, counters=1).finish(types)
        self.nest(ops.ForOp, [*operands, self.memory], types, [body], step=self.random.choice((1, 1, 2)))

    def while_loop(self, depth):
        types = self.carried_types()
        operands = [self.small(), *map(self.pick, types), self.memory]
        test, body = (self.inner(types, depth, counters=1) for _ in range(2))
        left = test.block.args[0]
        goes_on = test.apply("less", test.constant(0), left, type=value_type(BOOL))
        fewer = body.apply("subtract", body.block.args[0], body.constant(1))
        blocks = [test.finish(types, [goes_on, left]), body.finish(types, [fewer])]
        self.nest(ops.WhileOp, operands, [INDEX, *types], blocks)

    def call(self, depth):
        arguments = [self.pick(INDEX) for _ in range(self.random.choice((0, 2, 5, 12)))]
        block = Block(arg_types=[ops.MEMORY, *[INDEX] * len(arguments)])
        name = self.program.function(Writer(self.program, block, block.args[0], block.args[1:]), depth)
        call = CallOp(name, [self.memory, *arguments], [ops.MEMORY])
        self.block.add_op(call)
        self.memory = call.results[0]


class RandomProgram:
    def __init__(self, seed, target):
        self.random = random.Random(seed)
        self.block_length = self.random.choice((4, 9, 16))
        # Any three of them fit in the registers together, as an Fma needs.
        most_bytes = 4 * target.lanes * min(8, target.vector.registers // 3)
        lanes = [self.random.randint(2, most_bytes // 4) for _ in range(2)]
        self.types = [value_type(dtype, n) for n in lanes for dtype in (INT8, INT16, INT32, INT32)]
        self.used = 0
        self.functions = []
        block = Block(arg_types=[ops.MEMORY])
        writer = Writer(self, block, block.args[0], ())
        writer.values += [writer.add(ops.ArgumentOp, [], INDEX, index=i) for i in range(ARGUMENTS)]
        self.function(writer, depth=3, name="main")
        MEMORY_PLAN.set(self.functions[-1], MemoryPlan(shared=MEMORY_BYTES))
        ARGUMENT_COUNT.set(self.functions[-1], ARGUMENTS)
        self.module = ModuleOp(self.functions)
        set_target(self.module, target)
        self.arguments = [np.asarray(self.random.randint(-999, 999), INT64) for _ in range(ARGUMENTS)]

    def new_address(self):
        self.used = (self.used + 8) % (MEMORY_BYTES - 16)
        return self.used

    def function(self, writer, depth, name=None):
        writer.write(2 * self.block_length, depth)
        for value in self.random.sample(writer.values, len(writer.values) // 2):
            writer.store(value)
        writer.block.add_op(ReturnOp(writer.memory))
        symbol = name or f"kernel{len(self.functions)}"
        self.functions.append(make_function(symbol, writer.block, [ops.MEMORY], private=name is None))
        return symbol
