"""The command `twc profile`, on one machine or on several side by side."""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import twc
from twc.cli.arrays import complete_inputs, read_inputs
from twc.cli.language import as_models, format_rates
from twc.cli.options import chosen_runtime, chosen_targets, compile_options, load_plugins, program_of
from twc.cli.outputs import check_outputs, file_of, write_text
from twc.compiler.cache import fingerprint, is_compiler_unchanged, is_unchanged, key_of
from twc.dialects.core.elements import Array
from twc.dialects.core.errors import Error
from twc.dialects.target.description import Target
from twc.language.workload import LanguageWorkload
from twc.runtime.execution import Runtime
from twc.runtime.profile import JSON_FORMAT, Profile
from twc.runtime.program import Program
from twc.runtime.tables import Record, format_kernels, printable
from twc.sizing.reports.csv_file import write_csv
from twc.sizing.reports.terminal import advice, format_changes, format_comparison
from twc.support.arguments import data_digests
from twc.support.cache_folder import recall, remember
from twc.support.file_formats import Format
from twc.support.files import together
from twc.support.model_kinds import kind_of

_TIMELINE_EVENTS = 3000
"""For each unit, over all cores. It bounds the size of a page or a trace."""


def _events(args: Namespace, target: Target) -> int:
    return max(_TIMELINE_EVENTS // target.cores, 100) if args.html or args.trace else 0


class _Compiled:
    """A .twx file, which cannot be compiled again."""

    def __init__(self, args: Namespace, given: Mapping[str, Array]) -> None:
        self.args, self.given = args, given
        self._inputs: list[Any] | None = None

    def program(self, target: Target | None) -> Program:
        return program_of(Namespace(**{**vars(self.args), "target": target}))

    def run(self, target: Target | None, runtime: Runtime) -> tuple[Program, Profile]:
        args, program = self.args, self.program(target)
        if self._inputs is None:
            self._inputs = complete_inputs(program, self.given, args)
        if not program.target.timed:  # wall time should not include the first touch of each page
            runtime.profile(program, *self._inputs)
        return program, runtime.profile(program, *self._inputs, timeline=_events(args, program.target))

    def tile_texts(self, program: Program) -> dict[str, str]:
        return {}

    def changes(self, target: Target) -> list[Record]:
        return []


class _Model(_Compiled):
    """A model's file. All that it is compiled for goes into the cache."""

    def __init__(self, args: Namespace, given: Mapping[str, Array]) -> None:
        super().__init__(args, given)
        options = compile_options(Namespace(**{**vars(args), "target": None, "set": []}), given)
        self.importing = {name: options[name] for name in ("shapes", "state", "precision")}
        self.model: Any = args.model
        is_needed_again = args.html or args.changes or len(args.targets) > 1
        self.before = (
            fingerprint(args.model) if is_needed_again and not (args.no_cache or args.passes) else None
        )
        if is_needed_again and self.before is None:  # it may be a pipe, which is read only once
            self.model, self.importing = twc.ir(args.model, **self.importing), {}

    def program(self, target: Target | None) -> Program:
        return twc.lower(
            self.model, target, **self.importing, passes=self.args.passes, cache=not self.args.no_cache
        )

    def _kept(self, what: list[str], target: Target, compute: Callable[[], Any]) -> Any:
        if self.before is None or not (
            key := key_of([*self.before.digests, *what], target, **self.importing)
        ):
            return compute()
        if (answer := recall(key)) is None:
            answer = compute()
            if is_compiler_unchanged() and is_unchanged(self.model, self.before):
                remember(key, answer)
        return answer

    def _starts_at(self, *levels: str) -> bool:
        return kind_of(self.model) != "ir" or twc.ir(self.model, **self.importing).level in levels

    def tile_texts(self, program: Program) -> dict[str, str]:
        from twc.sizing.reports.profile_page import tile_texts  # Plotly is slow to load

        def compute() -> dict[str, str]:
            if not self._starts_at("tensor", "tile"):
                return {}
            ir = twc.ir(self.model, program.target, **self.importing, passes=self.args.passes)
            return tile_texts(twc.ir(ir, level="tile"), program) if ir.level in ("tensor", "tile") else {}

        return self._kept(["tile IR"], program.target, compute)

    def changes(self, target: Target) -> list[Record]:
        args = self.args

        def compute() -> list[Record]:
            if not self._starts_at("tensor"):
                return []
            running = {
                "inputs": self.given,
                "seed": args.seed,
                "passes": args.passes,
                "workers": args.threads,
            }
            return twc.try_changes(self.model, target, **self.importing, **running, cache=not args.no_cache)

        return (
            self._kept(["changes", *data_digests(self.given, args.seed)], target, compute)
            if target.timed
            else []
        )


class _Language:
    """A language model, of which one step is profiled after a prompt."""

    def __init__(self, args: Namespace, workload: LanguageWorkload) -> None:
        load_plugins(args)
        self.args, self.workload = args, workload

    def run(self, target: Target | None, runtime: Runtime) -> tuple[Program, Profile]:
        args, target = self.args, target or Target.load("host")
        events = _events(args, target)
        program, measured = self.workload.run(target, events, runtime.threads, cache=not args.no_cache)
        if args.trace and not measured.totals["has_values"]:
            raise Error("--trace records a whole run, so it needs the model's weights")
        return program, measured

    def tile_texts(self, program: Program) -> dict[str, str]:
        return {}

    def changes(self, target: Target) -> list[Record]:
        quick, args = replace(self.workload, values=False), self.args
        return (
            twc.try_changes(quick, target, workers=args.threads, cache=not args.no_cache)
            if target.timed
            else []
        )


def _check_flags(args: Namespace) -> None:
    check_outputs(
        args,
        (args.csv, Format.CSV),
        (args.html, Format.HTML),
        (args.trace, Format.JSON),
        (args.waves, Format.WAVES),
        (file_of(args.json), Format.JSON),
    )
    if args.top is not None and args.top < 0:
        raise Error("--top cannot be negative")
    if args.top is not None and args.json == "-":
        raise Error("--top limits the table, which --json - leaves out")
    if len(set(args.targets)) > 1 and (args.trace or args.waves):
        raise Error(f"{'--trace' if args.trace else '--waves'} records one run: give one --target")


def _write_figures(
    args: Namespace, profiles: Mapping[str, Profile], changes: Mapping[str, list[Record]]
) -> None:
    first, *others = profiles.values()
    if args.csv:
        named = [{"target": name, **kernel} for name, each in profiles.items() for kernel in each.kernels]
        write_csv(args.csv, named if others else first.kernels)
    if args.trace:
        twc.write_trace(args.trace, first)
    if args.json:
        figures = {name: profile.to_dict() for name, profile in profiles.items()}
        for name in filter(changes.get, figures):
            figures[name]["changes"] = changes[name]
        several = {"format": JSON_FORMAT, "profiles": [x | {"target": name} for name, x in figures.items()]}
        whole = several if others else next(iter(figures.values()))
        write_text(args.json, json.dumps(whole, indent=2), Format.JSON)


def _print_tables(
    top: int | None, profiles: Mapping[str, Profile], changes: Mapping[str, list[Record]]
) -> None:
    first, *others = profiles.values()
    if others:
        print(format_comparison(profiles, top))
    else:
        slowest = sorted(first.kernels, key=lambda kernel: -kernel["seconds"])[:top]
        print(
            format_kernels(
                first.target, first.kernels if top is None else slowest, first.totals, first.from_rtl
            )
        )
    for name, each in profiles.items():
        if rates := format_rates(each.totals):
            print(f"{printable(name)}: {rates}")
    for rows in filter(None, changes.values()):
        print(f"\n{format_changes(rows, bool(others))}\n\n{advice(rows)}")


def profile(args: Namespace) -> None:
    _check_flags(args)
    runtime, given = chosen_runtime(args), read_inputs(args.input)
    if isinstance(model := as_models(args, [args.model])[0], LanguageWorkload):
        source = _Language(args, model)
    else:
        source = (_Compiled if kind_of(model) == "program" else _Model)(args, given)
    programs, profiles = dict[str, Program](), dict[str, Profile]()
    for name, target in chosen_targets(args).items():
        program, measured = source.run(target, runtime)
        name = name or program.target.name
        programs[name], profiles[name] = program, measured
    tries = args.html if args.changes is None else args.changes
    changes = {name: source.changes(program.target) if tries else [] for name, program in programs.items()}
    if args.changes and not any(changes.values()):
        raise Error(
            "--changes needs a model of tensors that is not compiled yet, and a target with a scratchpad"
        )
    changes = {name: [row | {"target": name} for row in rows] for name, rows in changes.items()}
    with together():
        _write_figures(args, profiles, changes)
        if args.html:
            from twc.sizing.reports.profile_page import Run, write_runs  # Plotly is slow to load

            runs = {
                name: Run(x, profiles[name], source.tile_texts(x), changes[name])
                for name, x in programs.items()
            }
            write_runs(args.html, runs, os.path.basename(args.model))
    if args.json != "-":
        _print_tables(args.top, profiles, changes)
