"""Translates a Program to LLVM IR: a function for each routine, and a few instructions for each opcode."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from twc.dialects.core.elements import BOOL, FLOAT64, INT64, UINT64, kind
from twc.dialects.core.float_mode import standard_floats
from twc.dialects.core.shelf import digest
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.encoding import encode
from twc.dialects.opcode.instruction import Instruction, Opcode, Register
from twc.engines.image import Image
from twc.engines.native import memory, transfers, values
from twc.engines.native.arbiter import LOG_STEPS, MEET, Until
from twc.engines.native.arithmetic import apply
from twc.engines.native.columns import load_columns, neighbours
from twc.engines.native.conversions import convert, to_stored
from twc.engines.native.cpu import Cpu
from twc.engines.native.custom import custom
from twc.engines.native.flow import (
    MAIN,
    OUTER_LOOP_FUEL,
    Routine,
    own_code,
    polling_jumps,
    routines_of,
    target_of,
    with_spills_named,
)
from twc.engines.native.ir import I1, I64, PTR, VOID, Module, Value
from twc.engines.native.layout import Layout
from twc.engines.native.meter import CHARGE, ENTER, Meter, Words
from twc.engines.native.site import Site
from twc.engines.native.state import STATUS_TYPES, Fault, Record
from twc.engines.native.tape import Access, Tape
from twc.engines.native.threads import BARRIER, POLL
from twc.engines.native.timing import END_KERNEL, TIME_STEPS, TIMED_BARRIER
from twc.engines.protocol import CounterLayout

# The opcodes after which control goes straight on. A new one needs a line here, unless it is elementwise.
RULES: dict[Opcode, Callable[[Site], None]] = {
    isa.Address: values.address,
    isa.Argument: values.argument,
    isa.CoreId: values.core_id,
    isa.CoreCount: values.core_count,
    isa.LoadImmediate: values.fill,
    isa.Move: values.move,
    isa.Broadcast: values.fill,
    isa.Iota: values.iota,
    isa.Reduce: values.reduce,
    isa.Slice: values.slice_lanes,
    isa.CheckIndex: values.check_index,
    isa.Check: values.check,
    isa.Load: memory.load,
    isa.Store: memory.store,
    isa.Gather: memory.gather,
    isa.Prefetch: memory.prefetch,
    isa.Dma: transfers.dma,
    isa.DmaFill: transfers.dma_fill,
    isa.LoadWeights: transfers.load_weights,
    isa.MatrixMultiply: transfers.matrix_multiply,
    **dict.fromkeys(isa.OPCODE_OF_OPERATION.values(), values.elementwise),
}

# LLVM's time grows with the square or cube of a block's length.
_LONG_BLOCK, _PART_OF_LONG_BLOCK = 256, 48

OPCODES_WORTH_A_MODULE = 300
_BRIEF_WORK = 1 << 24
_UNNAMED = "twc_routine_unnamed"
_STATUS_TYPE_OF_KIND = {"i": INT64, "u": UINT64, "f": FLOAT64, "b": BOOL}


class Variant(NamedTuple):
    """What the code does besides computing. Each costs a little time, so it is there only if asked for."""

    limits_steps: bool = False
    measures: bool = False


def _is_brief(program: Image) -> bool:
    """Whether it is a simulation that takes far less time than optimizing its machine code would."""
    kernels = program.assembly.kernels.values()
    moved = sum(size for kernel in kernels for _, _, size, _ in kernel.buffers)
    macs = sum(kernel.macs - sum(count for _, count in kernel.matrix_macs) for kernel in kernels)
    return program.target.timed and 0 < moved + macs < _BRIEF_WORK


def _only_calls_kernels(code: list[Instruction]) -> bool:
    """Whether it goes straight through, and computes nothing but addresses and sizes."""
    controls = {each.opcode for each in code if each.opcode in CONTROL} - {isa.Barrier, isa.Halt}
    return controls == {isa.Call} and all(each.lanes == 1 and each.dtype == INT64 for each in code)


class _Code(NamedTuple):
    """A routine, with positions that count from `start`."""

    instructions: list[Instruction]
    blocks: list[range]
    start: int


class _Firsts(NamedTuple):
    """Where a routine's entries start in the tables of a measured run.

    Its caller passes them, so that its code is the same in any program.
    """

    block: int
    step: int
    access: int


class Translation:
    """Take it either `whole`, or its routines `apart`."""

    @standard_floats()
    def __init__(self, program: Image, cpu: Cpu, variant: Variant) -> None:
        self.cpu, self.variant, self.is_brief = cpu, variant, _is_brief(program)
        self.code, self.layout = list(program.instructions), Layout(program)
        named, self.spills = with_spills_named(self.code)
        self.counters = CounterLayout.of(program.assembly) if variant.measures else None
        self.tape = Tape(program.target) if variant.measures and program.target.timed else None
        self.is_arbitrated = self.tape is not None and program.core_count(1) > 1
        self.columns: list[int] = []
        """For measuring: the counter of each opcode that has been translated."""
        self.block_starts = [0]
        """For measuring: where each block's opcodes start among those."""
        self.routines = {
            routine: _Code(*own_code(named, blocks), blocks[0].start)
            for routine, blocks in routines_of(self.code).items()
        }
        self.symbols = {routine: routine.symbol for routine in self.routines}
        self.firsts: dict[Routine, _Firsts] = {}
        self._definitions = [x.definition for x in program.own_opcodes]

    @standard_floats()
    def whole(self) -> Module:
        module = Module(self.cpu)
        for routine in self.routines:
            _RoutineWriter(self, module, routine, self.layout).write()
        return module

    def apart(self) -> dict[bytes, Callable[[], str]]:
        """What writes a module for each routine, the longest first, by a digest of all that its text depends on."""
        if self.variant.measures:
            return self._written_apart()
        found: dict[bytes, tuple[Routine, Layout]] = {}
        for routine, (instructions, _, start) in self.routines.items():
            layout = self.layout.seen_by(instructions)
            callees = (Routine(*each.operands) for each in instructions if each.opcode is isa.Call)
            calls = [(self.symbols[x], self.routines[x].start - start) for x in callees if x in self.routines]
            entry = self.spills if routine == MAIN else None, routine.entry - start, routine.arguments
            facts = (
                self.cpu,
                self.variant,
                vars(layout),
                self._definitions,
                entry,
                calls,
                encode(instructions),
            )
            key = digest(facts)
            assert key is not None
            found[key] = routine, layout
            if routine != MAIN:
                self.symbols[routine] = f"twc_routine_{key.hex()}"
        order = sorted(found, key=lambda key: -len(self.routines[found[key][0]].instructions))
        return {key: partial(self._text, *found[key]) for key in order}

    def _written_apart(self) -> dict[bytes, Callable[[], str]]:
        """Writing fills the tables of a measured run, so none is skipped, and the digest is of the text itself."""
        texts: dict[bytes, str] = {}
        for routine in self.routines:
            self.symbols[routine] = _UNNAMED
            text = self._text(routine, self.layout)
            key = hashlib.sha256(f"{routine == MAIN} {text}".encode()).digest()
            self.symbols[routine] = MAIN.symbol if routine == MAIN else f"twc_routine_{key.hex()}"
            texts[key] = text.replace(_UNNAMED, self.symbols[routine])
        return {key: partial(str, texts[key]) for key in sorted(texts, key=lambda key: -len(texts[key]))}

    def _text(self, routine: Routine, layout: Layout) -> str:
        with standard_floats():
            (writer := _RoutineWriter(self, module := Module(self.cpu), routine, layout)).write()
        if routine == MAIN and _only_calls_kernels(writer.code):
            writer.f.attributes += " noinline optnone"  # every edit compiles it again, and it runs once
        return str(module)


class _RoutineWriter:
    def __init__(self, translation: Translation, module: Module, routine: Routine, layout: Layout) -> None:
        self.translation, self.routine = translation, routine
        self.code, self.blocks, self.start = translation.routines[routine]
        is_placed = translation.variant.measures and routine != MAIN
        parameters = [PTR, PTR, *[I64] * (routine.arguments + is_placed * len(_Firsts._fields))]
        self.f = module.define(translation.symbols[routine], I1, parameters, public=True)
        self.site = Site(self.f, layout, translation.tape, routine.arguments)
        self.polls = polling_jumps(self.code, self.blocks)

    def write(self) -> None:
        if self.routine == MAIN and (offset := self.translation.spills):
            self.site.core["spills"] = values.segment_address(self.site, "private", 0, offset)
        if self.translation.variant.measures:
            self._find_tables()
        self.site.save_registers()
        self.f.jump(f"at{self.routine.entry - self.start}")
        for block in self.blocks:
            self._block(block)
        self.site.write_exits()

    def _find_tables(self) -> None:
        f, translation, tape = self.f, self.translation, self.translation.tape
        self.firsts = translation.firsts[self.routine] = _Firsts(
            len(translation.block_starts) - 1, len(translation.columns), len(tape.accesses) if tape else 0
        )
        given = self.firsts if self.routine == MAIN else f.parameters[-len(self.firsts) :]
        block, self.first_step, access = map(f.coerce, given)
        self.meter = Record(self.site.core["meter"], Meter)
        self.visits = Words(f.offset(self.meter["visits"], block * 8))
        if tape is not None:
            self.accesses = self.meter["accesses"]
            tape.start_routine(Record(self.accesses, Access).at(access))

    def _block(self, block: range) -> None:
        f, site, tape = self.f, self.site, self.translation.tape
        f.start(f"at{block.start}")
        if self.translation.variant.limits_steps:
            site.position = block.start
            site.core["steps_left"] = left = site.core["steps_left"] - len(block)
            site.fail_if(left < 0, Fault.STEPS, left + len(block))
        loaded: dict[int, Value] = {}
        for position in block:
            site.position, site.instruction = position, self.code[position]
            if (
                tape is None
                and position not in loaded
                and (group := neighbours(self.code, position, block.stop))
            ):
                loaded |= zip(group, load_columns(site, self.code[group[0]]), strict=True)
            if position in loaded:
                site.give(loaded[position])
            elif site.instruction.opcode not in CONTROL:
                RULES.get(site.instruction.opcode, custom)(site)
            if tape is not None:
                tape.add(self.start + position, site.instruction)
            if len(block) > _LONG_BLOCK and position % _PART_OF_LONG_BLOCK == 0:
                site.cut_block()
        self._count(block)
        if site.instruction.opcode in CONTROL:
            CONTROL[site.instruction.opcode](self)
        site.save_registers()
        f.jump(f"at{block.stop}")

    def _count(self, block: range) -> None:
        translation = self.translation
        if translation.counters is None:
            return
        starts = translation.block_starts
        self.visits[len(starts) - 1 - self.firsts.block] += 1
        opcodes = self.code[block.start : block.stop]
        translation.columns += (translation.counters.columns[x.opcode, x.dtype, x.lanes] for x in opcodes)
        starts.append(len(translation.columns))
        if translation.tape is not None:
            translation.tape.end_block()
            steps = [self.first_step + (start - self.firsts.step) for start in starts[-2:]]
            if translation.is_arbitrated:
                place = self.site.core.pointer, self.site.position
                self.site.stop_if(self.f.call(LOG_STEPS, I1, *place, *steps))
            else:
                self.f.call(TIME_STEPS, I64, self.meter.pointer, self.accesses, *steps)

    def _meet(self, until: Until) -> None:
        if self.translation.is_arbitrated:
            self.site.stop_if(self.f.call(MEET, I1, self.site.core.pointer, self.site.position, until))

    def _charge(self, until: Until) -> None:
        self._meet(until)
        if self.translation.tape is not None:
            self.f.call(END_KERNEL, VOID, self.site.core["meter"])
        if self.translation.counters is not None:
            self.f.call(CHARGE, VOID, self.site.core["meter"])

    def _poll(self, fuel: int) -> None:
        core = self.site.core
        core["fuel"] = left = core["fuel"] - fuel
        with self.f.when(left < 0, rare=True):
            self.site.stop_if(self.f.call(POLL, I1, core.pointer))

    def _branch(self, condition: Value) -> None:
        site = self.site
        site.save_registers()
        if site.position in self.polls:
            self._poll(self.polls[site.position])
        target = f"at{target_of(site.instruction)}"
        if site.instruction.opcode is isa.Jump:
            self.f.jump(target)
        else:
            self.f.branch(condition, target, f"at{site.position + 1}")

    def jump(self) -> None:
        self._branch(self.f.constant(I1, True))

    def jump_if(self) -> None:
        self._branch(self.site.scalar("condition").differs(0))

    def jump_compare(self) -> None:
        site = self.site
        operands = [site.scalar("lhs"), site.scalar("rhs")]
        self._branch(apply(self.f, site["comparison"], operands, site.instruction.dtype, BOOL))

    def call(self) -> None:
        f, site, counters = self.f, self.site, self.translation.counters
        callee = Routine(*site.instruction.operands)
        arguments = [site.register(Register("r", n), INT64, 1)[0] for n in range(callee.arguments)]
        row = counters.rows.get(self.start + site.position) if counters else None
        if row is not None:
            self._meet(Until.EMPTY)
            f.call(ENTER, VOID, site.core["meter"], row)
        arguments += map(f.coerce, self.translation.firsts.get(callee, ()))
        has_stopped = f.call(self.translation.symbols[callee], I1, site.core.pointer, site.shared, *arguments)
        site.stop_if_callee(has_stopped, self.translation.routines[callee].start - self.start)
        if row is not None:
            self._charge(Until.EMPTY)

    def return_to_caller(self) -> None:
        site = self.site
        site.save_registers()
        if self.routine == MAIN:
            site.fail_if(self.f.constant(I1, True), Fault.RETURN)
        self._poll(OUTER_LOOP_FUEL)
        self.f.leave(self.f.constant(I1, False))

    def barrier(self) -> None:
        self._meet(Until.ALL_PARKED)
        symbol = BARRIER if self.translation.tape is None else TIMED_BARRIER
        self.site.stop_if(self.f.call(symbol, I1, self.site.core.pointer, self.site.position))

    def halt(self) -> None:
        f, site, dtype = self.f, self.site, self.site.instruction.dtype
        wide = _STATUS_TYPE_OF_KIND[kind(dtype)]
        site.core["status"] = to_stored(f, convert(f, site.scalar("status"), dtype, wide))
        site.core["status_kind"] = STATUS_TYPES.index(wide)
        self._charge(Until.ALL_PARKED)
        site.save_registers()
        f.jump("stop")


CONTROL: dict[Opcode, Callable[[_RoutineWriter], None]] = {
    isa.Jump: _RoutineWriter.jump,
    isa.JumpIf: _RoutineWriter.jump_if,
    isa.JumpCompare: _RoutineWriter.jump_compare,
    isa.Call: _RoutineWriter.call,
    isa.Return: _RoutineWriter.return_to_caller,
    isa.Barrier: _RoutineWriter.barrier,
    isa.Halt: _RoutineWriter.halt,
}
