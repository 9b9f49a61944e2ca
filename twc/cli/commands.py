"""What each `twc` command does, given its parsed arguments."""

import os
import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import twc
from twc.cli.arrays import complete_inputs, named_outputs, read_inputs, write_outputs
from twc.cli.options import chosen_target, compile_options, parse_shape, parse_variation, program_of
from twc.dialects.elements import Array
from twc.dialects.errors import Error
from twc.dialects.target import BUILT_IN, Target
from twc.files import together, write_text
from twc.model_kinds import kind_of
from twc.program import Program
from twc.reports.csv_file import write_csv
from twc.runtime import Runtime
from twc.tables import format_profile, format_sweep, format_table, printable

if TYPE_CHECKING:
    from twc.ir_module import IR

_TIMELINE_EVENTS = 3000
"""For each unit, over all cores. It bounds the size of a page or a trace."""


def _check_outputs(args: Namespace, *paths: str | None, text: str | None = None) -> None:
    """Refuse before the work what would fail, or do harm, after it. Only `text` may go to stdout."""
    if "-" in paths:
        raise Error("only --json and --emit write to - for stdout: name a file, or /dev/stdout")
    taken = set[str]()
    for path in (path for path in (*paths, text) if path and path != "-"):
        if os.path.realpath(path) in taken and (os.path.isfile(path) or not os.path.exists(path)):
            raise Error(f"cannot write {path}: it is named for two outputs")
        taken.add(os.path.realpath(path))
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
            reason = "it is a folder" if os.path.isdir(path) else "its folder does not exist"
            raise Error(f"cannot write {path}: {reason}")
        models = filter(os.path.exists, args.models if "models" in args else [args.model])
        if os.path.exists(path) and any(os.path.samefile(path, model) for model in models):
            raise Error(f"cannot write {path}: it is the model")


def _write_text(path: str | None, text: str) -> None:
    text = text.removesuffix("\n") + "\n"
    if path is None or path == "-":
        sys.stdout.write(text)
    else:
        write_text(path, text)


def _runtime(args: Namespace) -> Runtime:
    return Runtime(args.engine, args.threads, args.max_steps)


def _prepare(args: Namespace) -> tuple[Program, Runtime, list[Any]]:
    runtime, given = _runtime(args), read_inputs(args.input)
    program = program_of(args, given)
    return program, runtime, complete_inputs(program, given, args)


def compile_model(args: Namespace) -> None:
    _check_outputs(args, text=args.output)
    to_stdout = args.output in (None, "-")
    if args.emit is None:
        if to_stdout or args.output.endswith(".mlir"):
            raise Error("name a file with -o FILE.twx, or choose a level of text with --emit")
        program = program_of(args)
        program.save(args.output)
    elif args.emit == "asm":
        _write_text(args.output, str(program_of(args)))
    else:
        from twc.ir_constants import constants_for_stdout  # loads xDSL, which running a .twx must not

        ir = twc.ir(args.model, level=args.emit, **compile_options(args))
        if to_stdout:
            _write_text(None, str(ir) + constants_for_stdout(ir.module))
        else:
            ir.save(args.output)


def run(args: Namespace) -> None:
    _check_outputs(args, args.output, args.log_opcodes)
    if args.kernel and not args.log_opcodes:
        raise Error("--kernel limits a log: add --log-opcodes FILE")
    program, runtime, inputs = _prepare(args)
    with together():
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
    for name, array in outputs.items():
        values = "" if args.output else "\n" + np.array2string(array, threshold=200, edgeitems=3, precision=6)
        print(f"{printable(name)}: {array.dtype}{list(array.shape)}{values}")


def _lower_by_tiles(args: Namespace, given: Mapping[str, Array]) -> "tuple[Program, IR | None]":
    """The program, and the tile IR that it came from unless the model starts below that."""
    ir = twc.ir(args.model, **compile_options(args, given))
    tiles = twc.ir(ir, level="tile") if ir.level in ("tensor", "tile") else None
    return twc.lower(tiles or ir), tiles


def profile(args: Namespace) -> None:
    _check_outputs(args, args.csv, args.html, args.trace, text=args.json)
    if args.top is not None and args.top < 0:
        raise Error("--top cannot be negative")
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
            _write_text(args.json, measured.to_json())
    if args.json != "-":
        print(format_profile(measured, args.top))


def sweep(args: Namespace) -> None:
    _check_outputs(args, args.csv, args.html)
    vary = dict(map(parse_variation, args.vary))
    if len(vary) < len(args.vary):
        raise Error("a key is varied twice")
    for path in args.load:
        twc.load_plugin(path)
    inputs, args.target = read_inputs(args.input), args.target or "npu16"
    print(f"twc: using seeded random data for {'any other' if inputs else 'every'} input", file=sys.stderr)
    options = {
        name: getattr(args, name) for name in ("seed", "passes", "workers", "scheduler", "csv", "html")
    }
    shapes, target = dict(map(parse_shape, args.shape)), chosen_target(args) or args.target
    rows = twc.sweep(
        args.models, vary, target, shapes=shapes, inputs=inputs, cache=not args.no_cache, **options
    )
    print(format_sweep(rows, list(vary)))


def vectors(args: Namespace) -> None:
    program, _, inputs = _prepare(args)
    written = twc.write_vectors(
        program, args.output, *inputs, kernel=args.kernel, engine=args.engine, max_steps=args.max_steps
    )
    print(f"{args.output}: {written['opcode_words']:,} words of opcodes, and memory before and after")


def targets(args: Namespace) -> None:
    target = chosen_target(args)
    if target is not None:
        print(target.to_toml(), end="")
        return
    rows = [(name, Target.load(name).summary, meaning) for name, meaning in BUILT_IN.items()]
    print(format_table(rows, left=3))
    print("\n'twc targets NAME' prints one as a file to start from.")
