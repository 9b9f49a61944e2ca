"""What each `twc` command does, given its parsed arguments."""

import os
import sys
from argparse import Namespace
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

import twc
from twc.cli.arrays import complete_inputs, named_outputs, read_inputs, write_outputs
from twc.cli.options import (
    chosen_target,
    compile_options,
    load_plugins,
    parse_shapes,
    parse_state,
    parse_variation,
    program_of,
)
from twc.dialects.core.elements import Array
from twc.dialects.core.errors import Error, TargetError
from twc.dialects.target.description import BUILT_IN, Target, parse_settings
from twc.runtime.execution import Runtime
from twc.runtime.program import Program
from twc.runtime.tables import format_kernels, format_sweep, format_table, printable
from twc.sizing.reports.csv_file import write_csv
from twc.support.file_formats import Format
from twc.support.files import check_outputs, together, write_text
from twc.support.model_kinds import kind_of

if TYPE_CHECKING:
    from twc.framework.ir_module import IR

_TIMELINE_EVENTS = 3000
"""For each unit, over all cores. It bounds the size of a page or a trace."""


def _check_outputs(args: Namespace, *outputs: tuple[str | None, Format]) -> None:
    """Refuse before the work what would fail, or do harm, after it."""
    if any(path == "-" for path, _ in outputs):
        raise Error("only --json and --emit write to - for stdout: name a file, or /dev/stdout")
    for model in args.models if "models" in args else [args.model]:
        kind_of(model)  # which notes it as an input
    check_outputs(*outputs)


def _file(path: str | None) -> str | None:
    return None if path == "-" else path


def _write_text(path: str | None, text: str, written: Format) -> None:
    text = text.removesuffix("\n") + "\n"
    if path is None or path == "-":
        sys.stdout.write(text)
    else:
        write_text(path, text, written)


def _runtime(args: Namespace) -> Runtime:
    return Runtime(args.engine or "native", args.threads, args.max_steps, waves=args.waves)


def _prepare(args: Namespace) -> tuple[Program, Runtime, list[Any]]:
    runtime, given = _runtime(args), read_inputs(args.input)
    program = program_of(args, given)
    return program, runtime, complete_inputs(program, given, args)


def compile_model(args: Namespace) -> None:
    written = {None: Format.PROGRAM, "asm": Format.LISTING}.get(args.emit, Format.IR)
    to_stdout = _file(args.output) is None
    if args.emit is None and (to_stdout or args.output.endswith(".mlir")):
        raise Error("name a file with -o FILE.twx, or choose a level of text with --emit")
    _check_outputs(args, (_file(args.output), written))
    if args.emit is None:
        program = program_of(args)
        program.save(args.output)
    elif args.emit == "asm":
        _write_text(args.output, str(program_of(args)), written)
    else:
        # This loads xDSL, which running a .twx must not.
        from twc.framework.ir_constants import constants_for_stdout

        ir = twc.ir(args.model, level=args.emit, **compile_options(args))
        if to_stdout:
            _write_text(None, str(ir) + constants_for_stdout(ir.module), written)
        else:
            ir.save(args.output)


def run(args: Namespace) -> None:
    _check_outputs(
        args, (args.output, Format.ARRAYS), (args.log_opcodes, Format.JSON_LINES), (args.waves, Format.WAVES)
    )
    if args.log_opcodes and args.engine not in (None, "reference"):
        raise Error(f"a log comes from the reference engine: leave out --engine {args.engine}")
    if args.kernel and not args.log_opcodes:
        raise Error("--kernel limits a log: add --log-opcodes FILE")
    program, runtime, inputs = _prepare(args)
    with together() if args.log_opcodes else nullcontext():  # a waveform is wanted most after a fault
        if args.log_opcodes:
            result = twc.log_opcodes(
                program, args.log_opcodes, *inputs, kernel=args.kernel, max_steps=args.max_steps
            )
        else:
            result = runtime.execute(program, *inputs)
        outputs = named_outputs(program, result)
        if args.output:
            write_outputs(args.output, outputs)
    if program.assembly.signature is None:
        print(f"status: {result.status}")
        return
    for (name, array), quantization in zip(outputs.items(), program.output_quantization, strict=True):
        meaning = f", {quantization}" if quantization else ""
        values = "" if args.output else "\n" + np.array2string(array, threshold=200, edgeitems=3, precision=6)
        print(f"{printable(name)}: {array.dtype}{list(array.shape)}{meaning}{values}")


def _lower_by_tiles(args: Namespace, given: Mapping[str, Array]) -> "tuple[Program, IR | None]":
    """The program, and the tile IR that it came from unless the model starts below that."""
    ir = twc.ir(args.model, **compile_options(args, given))
    with suppress(TargetError):  # only a whole compilation can make the tiles leave more room
        if ir.level in ("tensor", "tile"):
            tiles = twc.ir(ir, level="tile")
            return twc.lower(tiles), tiles
    return twc.lower(ir), None


def profile(args: Namespace) -> None:
    _check_outputs(
        args,
        (args.csv, Format.CSV),
        (args.html, Format.HTML),
        (args.trace, Format.JSON),
        (args.waves, Format.WAVES),
        (_file(args.json), Format.JSON),
    )
    if args.top is not None and args.top < 0:
        raise Error("--top cannot be negative")
    if args.top is not None and args.json == "-":
        raise Error("--top limits the table, which --json - leaves out")
    runtime, given = _runtime(args), read_inputs(args.input)
    shows_tiles = args.html and kind_of(args.model) != "program"
    program, tiles = _lower_by_tiles(args, given) if shows_tiles else (program_of(args, given), None)
    inputs = complete_inputs(program, given, args)
    if not program.target.timed:  # wall time should not include the first touch of each page
        runtime.profile(program, *inputs)
    events = max(_TIMELINE_EVENTS // program.target.cores, 100) if args.html or args.trace else 0
    measured = runtime.profile(program, *inputs, timeline=events)
    with together():
        if args.csv:
            write_csv(args.csv, measured.kernels)
        if args.trace:
            twc.write_trace(args.trace, measured)
        if args.html:
            twc.write_report(args.html, program, measured, ir=tiles, title=os.path.basename(args.model))
        if args.json:
            _write_text(args.json, measured.to_json(), Format.JSON)
    if args.json != "-":
        slowest = sorted(measured.kernels, key=lambda kernel: -kernel["seconds"])[: args.top]
        shown = measured.kernels if args.top is None else slowest
        print(format_kernels(program.target, shown, measured.totals, measured.from_rtl))


def sweep(args: Namespace) -> None:
    _check_outputs(args, (args.csv, Format.CSV), (args.html, Format.HTML))
    vary = dict(map(parse_variation, args.vary))
    if len(vary) < len(args.vary):
        raise Error("a key is varied twice")
    varied = (key.strip() for tied in vary for key in tied.split("+"))
    if both := sorted(parse_settings(args.set).keys() & varied):
        raise Error(f"{both[0]} is both set and varied")
    load_plugins(args)
    inputs, args.target = read_inputs(args.input), args.target or "npu16"
    print(f"twc: using seeded random data for {'any other' if inputs else 'every'} input", file=sys.stderr)
    options = {
        name: getattr(args, name) for name in ("seed", "passes", "workers", "scheduler", "csv", "html")
    }
    shapes, target = parse_shapes(args.shape), chosen_target(args) or args.target
    options["state"] = parse_state(args.state)
    rows = twc.sweep(
        args.models, vary, target, shapes=shapes, inputs=inputs, cache=not args.no_cache, **options
    )
    print(format_sweep(rows, list(vary)))


def vectors(args: Namespace) -> None:
    if args.waves:
        raise Error(
            "--waves is for twc run and twc profile; the bench of twc rtl writes those of test vectors"
        )
    program, runtime, inputs = _prepare(args)
    written = twc.write_vectors(
        program, args.output, *inputs, kernel=args.kernel, engine=runtime.engine, max_steps=args.max_steps
    )
    print(f"{args.output}: {written['opcode_words']:,} words of opcodes, and memory before and after")


def rtl(args: Namespace) -> None:
    twc.write_rtl(chosen_target(args) or args.target, args.output)
    print(f"{args.output}: twc_machine.v, its README.md, and a bench for test vectors")


def targets(args: Namespace) -> None:
    target = chosen_target(args)
    if target is not None:
        print(target.to_toml(), end="")
        return
    rows = [(name, Target.load(name).summary, meaning) for name, meaning in BUILT_IN.items()]
    print(format_table(rows, left=3))
    print("\n'twc targets NAME' prints one as a file to start from.")
