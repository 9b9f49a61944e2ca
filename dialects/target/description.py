"""A machine, as a short TOML file describes it. Passes ask it what it has, never what it is called."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from twc.dialects.core.errors import TargetError
from twc.dialects.core.input_files import note_input
from twc.dialects.core.interface import Space
from twc.dialects.core.memo import hashed_once
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.target.host import host_table
from twc.dialects.target.keys import (
    Table,
    UnknownKeyError,
    assign,
    entries,
    flatten,
    key,
    merge,
    read_table,
    show,
    toml_lines,
    write_table,
)
from twc.dialects.target.tables import (
    SLOW_CYCLES,
    Area,
    Cache,
    CpuMatrix,
    Dma,
    Energy,
    Fetch,
    Flash,
    InstructionCost,
    MatrixUnit,
    Pipeline,
    ScalarUnit,
    Scratchpad,
    SharedMemory,
    VectorUnit,
)

FORMAT = 1
"""The newest format of target files that this release reads."""

BUILT_IN = {
    "host": "this CPU, detected; the default",
    "simd8": "a fixed CPU-like machine",
    "scalar": "no vector unit",
    "npu16": "the reference accelerator",
    "micro256": "an integer-only accelerator for a microcontroller",
    "gemmini": "a model of Berkeley's Gemmini, calibrated on its measured cycles",
}

TECHNOLOGY_NAMES = ("45nm", "7nm")

TargetLike: TypeAlias = "str | os.PathLike[str] | Target"

_BUILT_IN_FILES = Path(__file__).parent / "builtin"
_MOST_FILE_BYTES = 1 << 20
_MOST_BASES = 16
_PARTS_OF_TIMED = ("dma", "flash", "shared_memory", "fetch", "pipeline", "technology", "area")
_KEYS_OF_TIMED = (*_PARTS_OF_TIMED, "clock_mhz", "queue_depth")
_OPTIONAL_PARTS = ("vector", "matrix", "shared_memory", "flash")
_KEYS_OF_DOTS = ("dot_bytes", "dot_mixed_bytes", "dot_byte_pairs", "dot_bfloat16")


@hashed_once
@dataclass(frozen=True, kw_only=True, repr=False)
class Target:
    """A valid machine. Get one from `Target.load`, and a variant of it from `replace`."""

    name: str = key(str, "shown in reports", default="custom")
    cores: int = key(int, "cores, each with its own units and memories", 1, 1024, default=1)
    clock_mhz: float = key(float, "turns cycles into seconds", 0.001, 1_000_000, default=1000)
    queue_depth: int = key(int, "opcodes waiting at each unit", 1, 4096, default=8)
    floats: bool = key(bool, "whether the units have floating point", default=True)
    technology: str | None = key(str, "gives figures for area and energy", default=None)
    scalar: ScalarUnit = key(ScalarUnit, "the scalar unit", default=ScalarUnit())
    vector: VectorUnit | None = key(VectorUnit, "the vector unit", default=None)
    matrix: MatrixUnit | None = key(MatrixUnit, "the matrix unit", default=None)
    cpu_matrix: CpuMatrix | None = key(CpuMatrix, "a CPU's matrix unit", default=None)
    scratchpad: Scratchpad | None = key(Scratchpad, "on-chip memory", default=None)
    dma: Dma | None = key(Dma, "the channel to main memory", default=None)
    shared_memory: SharedMemory | None = key(SharedMemory, "on-chip memory of all the cores", default=None)
    flash: Flash | None = key(Flash, "where constants live, if not in main memory", default=None)
    fetch: Fetch | None = key(Fetch, "the instruction cache, if fetch takes time", default=None)
    pipeline: Pipeline = key(Pipeline, "how the units are built", default=Pipeline())
    cache: Cache = key(Cache, "the caches of a machine without a scratchpad", default=Cache())
    energy: Energy | None = key(Energy, "the cost of each event", default=None)
    area: Area | None = key(Area, "your own figures for area", default=None)
    instructions: Mapping[str, InstructionCost] = entries(InstructionCost, "users' own instructions")

    NOT_COMPILED: ClassVar = ("name", "clock_mhz", "energy", "technology", "area")
    """Keys that only reports and messages read. Machines that differ in nothing else share their cached kernels."""

    @property
    def timed(self) -> bool:
        """Whether programs for it have modelled cycles."""
        return self.scratchpad is not None

    @property
    def lanes(self) -> int:
        return self.vector.lanes if self.vector else 1

    @property
    def matrix_unit(self) -> MatrixUnit | None:
        """What runs the matrix opcodes, on an accelerator or a CPU."""
        return self.cpu_matrix.unit if self.cpu_matrix else self.matrix

    @property
    def matrix_spaces(self) -> tuple[Space, Space]:
        """Where the matrix opcodes read their operands, and where their sums are."""
        return ("main", "main") if self.cpu_matrix else ("scratchpad", "accumulator")

    def has_opcode(self, operation: str) -> bool:
        """Whether it has what a primitive of OPERATIONS needs."""
        needed = OPERATIONS[operation].key
        return needed is None or getattr(self.vector, needed, False)

    @property
    def on_chip_bytes(self) -> dict[str, int]:
        """The size of each Space but main memory; 0 if the machine lacks it."""
        return {
            "scratchpad": self.scratchpad.bytes if self.scratchpad else 0,
            "accumulator": self.matrix.accumulator_bytes if self.matrix else 0,
            "shared_memory": self.shared_memory.bytes if self.shared_memory else 0,
        }

    @property
    def summary(self) -> str:
        parts = [f"{self.cores} core{'s' * (self.cores > 1)}"]
        parts += [f"{self.lanes} lanes"] if self.vector else []
        parts += [f"{unit.rows}x{unit.columns} matrix"] if (unit := self.matrix_unit) else []
        parts += [f"{self.scratchpad.bytes / 1024:g} KB scratchpad"] if self.scratchpad else []
        parts += [] if self.floats else ["no floats"]
        parts += [f"{self.shared_memory.bytes / 1024:g} KB shared memory"] if self.shared_memory else []
        parts += ["constants in flash"] if self.flash else []
        return ", ".join(parts)

    def __repr__(self) -> str:
        return f"<Target {self.name}: {self.summary}>"

    @staticmethod
    def load(source: TargetLike = "host") -> "Target":
        """The target with a built-in name, or in a TOML file."""
        if isinstance(source, Target):
            return source
        if not isinstance(source, str | os.PathLike) or not isinstance(os.fspath(source), str):
            raise TargetError(f"a target is a name, a file or a twc.Target, not a {type(source).__name__}")
        return _load(source, Path(), 0)

    @staticmethod
    def from_dict(table: Mapping[str, Any]) -> "Target":
        """The target that the tables of a TOML file describe."""
        if not isinstance(table, Mapping):
            raise TargetError(f"from_dict takes a dict of a target's keys, not a {type(table).__name__}")
        return _from_table(table, Path(), 0)

    def to_dict(self) -> Table:
        return {"format": FORMAT, **self._keys()}

    def to_toml(self) -> str:
        return "\n".join([f"format = {FORMAT}", *toml_lines(Target, self._keys()), ""])

    def replace(self, changes: Mapping[str, Any]) -> "Target":
        """A variant, by dotted keys: `{"matrix.rows": 32}`. None removes a table or restores a default."""
        if not isinstance(changes, Mapping):
            raise TargetError('replace takes a dict such as {"matrix.rows": 32}')
        table = self._keys()
        for path, value in changes.items():
            assign(table, path, value)
        changed = _build(table)
        for path, value in flatten({str(path): value for path, value in changes.items()}):
            if value is not None and value is not False:
                _check_applies(path, changed)
        return changed

    def _keys(self) -> Table:
        table = write_table(self)
        # Left out, it goes on following the vector unit's in variants of this target.
        if self.scalar.slow_cycles == (self.vector.slow_cycles if self.vector else SLOW_CYCLES):
            del table["scalar"]["slow_cycles"]
        if self.timed and self.cache == Cache():
            del table["cache"]
        if self.pipeline == Pipeline():
            del table["pipeline"]
        for name in _KEYS_OF_DOTS if self.vector else ():
            if not table["vector"][name]:
                del table["vector"][name]
        return table


def parse_setting(text: str) -> tuple[str, Any]:
    """The key and value of `matrix.rows=32`, as `Target.replace` takes them."""
    path, equals, value = (part.strip() for part in text.partition("="))
    if not (path and equals):
        raise TargetError(f"'{text}' is not KEY=VALUE, as in matrix.rows=32")
    return path, parse_value(value)


def parse_settings(texts: Iterable[str]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for path, value in map(parse_setting, texts):
        if path in changes and changes[path] != value:
            raise TargetError(f"{path} is set twice")
        changes[path] = value
    return changes


def parse_value(text: str) -> Any:
    """A TOML value, `none`, or a string that needs no quotes."""
    try:
        return None if text == "none" else _parse_toml(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def _parse_toml(text: str) -> Table:
    import tomllib  # a program for the host starts without it

    return tomllib.loads(text)


def _load(source: "str | os.PathLike[str]", folder: Path, depth: int) -> Target:
    if source == "host":
        return _build(host_table())
    if source in BUILT_IN:
        return _load_fixed(str(source))
    path = folder / source
    note_input(path, "the target")
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise TargetError(
            f"the target '{path}' is neither built in ({', '.join(BUILT_IN)}) nor a readable file: {reason}"
        ) from None
    try:
        if len(data) > _MOST_FILE_BYTES:
            raise TargetError("too large for a target file")
        if not (table := _parse_toml(data.decode("utf-8-sig"))):
            raise TargetError("the file has no keys: 'twc targets npu16' prints one to start from")
        return _from_table({"name": path.stem, **table}, path.parent, depth)
    except UnicodeDecodeError:
        raise TargetError(f"{path}: not UTF-8 text: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise TargetError(f"{path}: not valid TOML: {error}") from None
    except TargetError as error:
        named = str(error).startswith(f"{path}: ")
        raise TargetError(str(error) if named else f"{path}: {error}") from None


@cache
def _load_fixed(name: str) -> Target:
    return _load(_BUILT_IN_FILES / f"{name}.toml", Path(), 0)


def _from_table(source: Mapping[str, Any], folder: Path, depth: int) -> Target:
    table = dict(source)
    version, base = table.pop("format", FORMAT), table.pop("base", None)
    if type(version) is not int or version < 1:
        raise TargetError(f"format must be a whole number, not {show(version)}: write format = {FORMAT}")
    if version > FORMAT:
        raise TargetError(f"format = {version} is newer than this twc, which reads {FORMAT}: upgrade twc")
    if base is None:
        return _build(table)
    if not isinstance(base, str):
        raise TargetError(f'base must be a name or a path in quotes, not {show(base)}: write base = "npu16"')
    if depth == _MOST_BASES:
        raise TargetError("base leads round in a circle: let one file start from a built-in target")
    return _build(merge(Target, _load(base, folder, depth + 1)._keys(), table))


def _build(table: Table) -> Target:
    target = read_table(Target, table)
    _check_machine(target)
    if target.vector and (table.get("scalar") or {}).get("slow_cycles") is None:
        assign(table, "scalar.slow_cycles", target.vector.slow_cycles)
    if not target.timed:
        table |= dict.fromkeys(_PARTS_OF_TIMED)
    return read_table(Target, table)


def _check_applies(path: str, target: Target) -> None:
    """Refuse to set a key that would change nothing. A file may have one, as it may be another's base."""
    first, _, rest = path.partition(".")
    if (first == "cache" or rest in _KEYS_OF_DOTS) if target.timed else first in _KEYS_OF_TIMED:
        side = "without" if target.timed else "with"
        raise UnknownKeyError(
            f"{path} does not apply to {target.name}: only a machine {side} a scratchpad uses it"
        )
    if path in ("vector.dot_bfloat16", "energy.mac_pj.float32") and not target.floats:
        raise UnknownKeyError(f"{path} does not apply to {target.name}, which has floats = false")
    if path in ("pipeline.matrix_latency", "pipeline.adjacent_weights") and not target.matrix:
        raise UnknownKeyError(f"{path} does not apply to {target.name}, which has no [matrix]")
    table, _, event = path.rpartition(".")
    if table == "area.unit_mm2" or table.startswith("energy."):
        part = "matrix" if event == "accumulator" else event
        if part in _OPTIONAL_PARTS and getattr(target, part) is None:
            raise UnknownKeyError(f"{path} does not apply to {target.name}, which has no [{part}]")
    # The vector unit's multiply-adds are counted as int8 or float32.
    counted = ("int8", "float32", *(target.matrix.cycles_per_row if target.matrix else ()))
    if table == "energy.mac_pj" and event not in counted:
        raise UnknownKeyError(
            f"{path} does not apply to {target.name}, which has no matrix.cycles_per_row.{event}"
        )


def _check_machine(target: Target) -> None:
    """Refuse keys that are each valid but make no machine together."""
    matrix, lanes = target.matrix, target.lanes
    if lanes & (lanes - 1):
        lower = 1 << (lanes.bit_length() - 1)
        raise TargetError(f"vector.lanes must be a power of two, not {lanes}: use {lower} or {2 * lower}")
    if target.fetch and (opcodes := target.fetch.cache_opcodes) & (opcodes - 1):
        lower = 1 << (opcodes.bit_length() - 1)
        raise TargetError(
            f"fetch.cache_opcodes must be a power of two, not {opcodes}: use {lower} or {2 * lower}"
        )
    if matrix and not target.scratchpad:
        raise TargetError("a matrix unit reads a scratchpad: add [scratchpad] and [dma], or remove [matrix]")
    if target.cpu_matrix and (target.scratchpad or not target.vector):
        raise TargetError("[cpu_matrix] is for a CPU, which has [vector] and no [scratchpad]: remove it")
    if target.scratchpad and not target.dma:
        raise TargetError("a scratchpad is filled by DMA: add [dma] with its bytes_per_cycle")
    if matrix and not matrix.cycles_per_row:
        raise TargetError("matrix.cycles_per_row lists no type: write cycles_per_row = { int8 = 1 }")
    if matrix and not target.floats and any("float" in name for name in matrix.cycles_per_row):
        raise TargetError(
            "floats = false, but matrix.cycles_per_row lists a float type: set matrix.cycles_per_row = { int8 = 1 }"
        )
    if matrix and matrix.accumulator_bytes < 4 * matrix.columns:
        raise TargetError(
            f"matrix.accumulator_bytes = {matrix.accumulator_bytes} cannot hold one row of results: "
            f"make it at least {4 * matrix.columns}, or reduce matrix.columns"
        )
    if target.vector and target.scratchpad and target.scratchpad.bytes < 4 * lanes:
        raise TargetError(
            f"scratchpad.bytes = {target.scratchpad.bytes} cannot hold one vector register: "
            f"make it at least {4 * lanes} (a program may need more), or reduce vector.lanes"
        )
    if target.technology not in (None, *TECHNOLOGY_NAMES):
        names = " or ".join(map(show, TECHNOLOGY_NAMES))
        raise TargetError(
            f"technology must be {names}, not {show(target.technology)}: "
            "for another, take the nearer and give your own [area] and [energy]"
        )
    if target.area and target.timed and not target.technology:
        raise TargetError('[area] changes the figures of a technology: add technology = "7nm" or "45nm"')
    if target.energy and not target.timed:
        raise TargetError("energy needs modelled cycles: add [scratchpad] and [dma], or remove [energy]")
