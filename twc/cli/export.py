"""The command `twc export`."""

from argparse import Namespace

import twc
from twc.cli.options import compile_options, program_of
from twc.export.cpus import named_cpu
from twc.support.model_kinds import kind_of


def export(args: Namespace) -> None:
    if kind_of(args.model) == "program":
        model, options = program_of(args), {}
    else:
        if args.cpu is not None and args.target is None:
            args.target = named_cpu(args.cpu).target
        model, options = args.model, {**compile_options(args), "cache": not args.no_cache}
    paths = twc.write_c(model, args.output, cpu=args.cpu, name=args.name, **options)
    print(f"{args.output}: {', '.join(path.name for path in paths)}")
