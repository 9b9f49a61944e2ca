"""Finds the machine code of a program and its support: in the program's sections, or by translating."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite

from twc.dialects.core.elements import SHORT_NAMES, DType
from twc.dialects.core.memo import collector_paused
from twc.dialects.core.shelf import Shelf
from twc.dialects.opcode.operand_rules import MATRIX_TYPES
from twc.engines.image import Image
from twc.engines.native import accelerator, arbiter, meter, threads, tiles, timing
from twc.engines.native.cpu import Cpu
from twc.engines.native.flow import MAIN
from twc.engines.native.ir import Module
from twc.engines.native.jit import Library, compile_modules
from twc.engines.native.translate import OPCODES_WORTH_A_MODULE, Translation, Variant
from twc.engines.native.workers import keep_for_ever


class _Support(NamedTuple):
    """Code that all programs share. It is compiled and loaded at most once in a process."""

    name: str
    build: Callable[[Cpu], Module]
    exports: tuple[str, ...]


_THREADS = _Support("threads", threads.threads_module, threads.EXPORTS)
_ACCELERATOR = _Support("accelerator", accelerator.accelerator_module, accelerator.EXPORTS)
_METER = _Support("meter", meter.meter_module, meter.EXPORTS)
_TIMING = _Support("timing", timing.timing_module, timing.EXPORTS)
_ARBITER = _Support("arbiter", arbiter.arbiter_module, arbiter.EXPORTS)
_MATRIX: dict[tuple[DType, Callable[[Module, DType], Module]], _Support] = {
    (dtype, define): _Support(
        f"{name}_{SHORT_NAMES[dtype]}",
        lambda cpu, dtype=dtype, define=define: define(Module(cpu), dtype),
        (accelerator.LOAD_WEIGHTS[dtype], accelerator.MULTIPLY[dtype]),
    )
    for dtype in MATRIX_TYPES
    for name, define in (("matrix", accelerator.define_on_vectors), ("tiles", tiles.define_on_tiles))
}

_loaded: dict[tuple[_Support, Cpu], tuple[bytes, Library]] = {}


def matrix_support(program: Image, cpu: Cpu) -> list[tuple[DType, Callable[[Module, DType], Module]]]:
    """The types of the program's matrix opcodes, each with what defines its functions."""
    if not program.target.matrix_unit:
        return []
    define = (
        tiles.define_on_tiles if tiles.runs_on_tiles(program.target, cpu) else accelerator.define_on_vectors
    )
    used = {each.dtype for each in program.instructions if each.opcode.unit == "matrix"}
    return [(dtype, define) for dtype in MATRIX_TYPES if dtype in used]


def _supports(program: Image, cpu: Cpu, variant: Variant) -> list[_Support]:
    timed = program.target.timed
    needs = {
        _THREADS: True,
        _ACCELERATOR: timed,
        _METER: variant.measures,
        _TIMING: timed and variant.measures,
        _ARBITER: timed and variant.measures and program.core_count(1) > 1,
    }
    return [
        *(x for x, needed in needs.items() if needed),
        *(_MATRIX[x] for x in matrix_support(program, cpu)),
    ]


@cache
def _section_prefix(cpu: Cpu) -> str:
    """Stored code is used only by the same engine and LLVM, on the same kind of CPU."""
    digest = hashlib.sha256(f"{cpu} {llvmlite.__version__}".encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return f"native.{digest.hexdigest()[:16]}"


def _objects(
    program: Image, cpu: Cpu, writers: Mapping[bytes, Callable[[], str]], *, quickly: bool = False
) -> dict[bytes, bytes]:
    """Each module's object code: from the cache if it has the key, and else by compiling what is written."""
    with program.open_shelf(f"{'quick ' * quickly}machine code for {cpu}") as kept:
        shelf = kept or Shelf()
        if missing := [key for key in writers if shelf.get(key) is None]:
            compiled = compile_modules([writers[key] for key in missing], cpu, quickly=quickly)
            for key, code in zip(missing, compiled, strict=True):
                shelf.put(key, code)
        return {key: shelf.used[key] for key in writers}


def _missing_support(program: Image, cpu: Cpu, variant: Variant) -> dict[bytes, Callable[[], str]]:
    """What writes each module of support that is neither loaded nor stored, by its name."""
    return {
        x.name.encode(): lambda x=x: str(x.build(cpu))
        for x in _supports(program, cpu, variant)
        if (x, cpu) not in _loaded and f"{_section_prefix(cpu)}.{x.name}" not in program.sections
    }


def _load_support(
    program: Image, cpu: Cpu, variant: Variant, compiled: Mapping[bytes, bytes] = {}
) -> dict[str, int]:
    """The addresses of the support functions that a program may call."""
    if not compiled and (writers := _missing_support(program, cpu, variant)):
        compiled = _objects(program, cpu, writers)
    addresses: dict[str, int] = {}
    for support in _supports(program, cpu, variant):
        if (support, cpu) not in _loaded:
            name = support.name
            code = compiled.get(name.encode()) or program.sections[f"{_section_prefix(cpu)}.{name}"]
            _loaded.setdefault(
                (support, cpu), (code, keep_for_ever(Library([code], support.exports, addresses)))
            )
        addresses |= _loaded[support, cpu][1].addresses
    return addresses


class MachineCode:
    """A program's code, loaded for as long as this object lives."""

    def __init__(self, program: Image, cpu: Cpu, objects: Sequence[bytes], variant: Variant) -> None:
        support = _load_support(program, cpu, variant)
        self._library = Library(objects, [MAIN.symbol], support)
        self.entry = self._library.addresses[MAIN.symbol]
        self.start, self.serve = support[threads.START], support[threads.SERVE]


def compile_translation(program: Image, translation: Translation) -> list[bytes]:
    """Support that is missing shares the threads and the shelf of a large program, unless these are for slower code."""
    if len(translation.code) < OPCODES_WORTH_A_MODULE:
        return compile_modules([str(translation.whole())], translation.cpu, quickly=translation.is_brief)
    cpu, variant, routines = translation.cpu, translation.variant, translation.apart()
    support = {} if translation.is_brief else _missing_support(program, cpu, variant)
    compiled = _objects(program, cpu, support | routines, quickly=translation.is_brief)
    if support:
        _load_support(program, cpu, variant, compiled)
    return [compiled[key] for key in routines]


def stored_objects(program: Image, cpu: Cpu, variant: Variant) -> list[bytes]:
    """The program's object code, which is translated and put in its sections unless it is there."""
    name = f"{_section_prefix(cpu)}.{'limited' if variant.limits_steps else 'program'}"
    if name not in program.sections:
        with collector_paused():
            objects = compile_translation(program, Translation(program, cpu, variant))
        program.sections[name] = b"".join(len(code).to_bytes(8, "little") + code for code in objects)
    packed, objects, start = program.sections[name], [], 0
    while start < len(packed):
        size = int.from_bytes(packed[start : start + 8], "little")
        objects.append(packed[start + 8 : start + 8 + size])
        start += 8 + size
    return objects


def store_support(program: Image, cpu: Cpu) -> None:
    """With this too, loading the program never starts LLVM's code generator."""
    _load_support(program, cpu, Variant())
    for support in _supports(program, cpu, Variant()):
        program.sections[f"{_section_prefix(cpu)}.{support.name}"] = _loaded[support, cpu][0]
