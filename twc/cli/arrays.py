"""A command's inputs and outputs, in NumPy's files."""

import sys
import tokenize
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twc.dialects.core.binding import sample_shapes
from twc.dialects.core.elements import BFLOAT16, FLOAT32, Array
from twc.dialects.core.errors import Error
from twc.dialects.core.input_files import note_input
from twc.dialects.core.interface import Quantization
from twc.dialects.sim.data import may_be_index, random_array
from twc.runtime.program import Program
from twc.support.file_formats import Format
from twc.support.files import write_atomically

_MOST_NAMES_SHOWN = 8


def _load(path: str) -> Array | dict[str, Array]:
    note_input(path, "an input")
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return {name: np.asarray(array) for name, array in loaded.items()}
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error):
        raise Error(f"{path} is not a whole .npy or .npz file of numbers, as numpy.save writes") from None


def read_inputs(flags: Sequence[str]) -> dict[str, Array]:
    inputs: dict[str, Array] = {}
    for flag in flags:
        name, equals, path = flag.partition("=")
        if not equals and not flag.endswith(".npz"):
            raise Error(f"--input {flag}: write NAME=FILE.npy, or FILE.npz")
        loaded = _load(path if equals else flag)
        if isinstance(loaded, dict) and equals and name not in loaded:
            raise Error(f"{path} holds no array '{name}'")
        arrays = loaded if isinstance(loaded, dict) else {name: loaded}
        for key in [name] if equals else arrays:
            if key in inputs:
                raise Error(f"the input '{key}' is given twice")
            inputs[key] = arrays[key]
    return inputs


def _meaning(quantization: Quantization | None) -> str:
    return f" ({quantization})" if quantization else ""


def complete_inputs(program: Program, given: Mapping[str, Array], args: Namespace) -> list[Any]:
    """What `Runtime.execute` takes after the program. Says which inputs it made up."""
    if program.assembly.signature is None:
        if given:
            raise Error("a Scalar Lang program has no named inputs: use --argument N")
        return list(args.argument)
    if args.argument:
        raise Error("--argument is for Scalar Lang programs: use --input NAME=FILE.npy")
    if args.seed < 0:
        raise Error("--seed cannot be negative")
    names = [spec.name for spec in program.inputs]
    if unknown := [name for name in given if name not in names]:
        raise Error(f"the program has no input '{unknown[0]}'; its inputs are {', '.join(names) or 'none'}")
    missing = [(index, spec) for index, spec in enumerate(program.inputs) if spec.name not in given]
    if missing:
        shown = [
            spec.name + " (0 or 1)" * may_be_index(spec.dtype) + _meaning(program.input_quantization[index])
            for index, spec in missing[:_MOST_NAMES_SHOWN]
        ]
        more = ", ..." * (len(missing) > len(shown))
        print(f"twc: using seeded random data for {', '.join(shown)}{more}", file=sys.stderr)
    shapes = sample_shapes(program.assembly.signature, {name: array.shape for name, array in given.items()})
    made = {spec.name: random_array(shapes[index], spec.dtype, (args.seed, index)) for index, spec in missing}
    return [{**made, **given}]


def named_outputs(program: Program, result: Any) -> dict[str, Array]:
    if program.assembly.signature is None:
        return {"status": np.asarray(result.status), "memory": result.memory}
    arrays = result if isinstance(result, tuple) else (result,)
    named: dict[str, Array] = {}
    for index, (spec, array) in enumerate(zip(program.outputs, arrays, strict=True)):
        named[f"{spec.name}_{index}" if spec.name in named else spec.name] = array
    return named


def write_outputs(path: str, outputs: Mapping[str, Array]) -> None:
    """As `numpy.savez`, which takes names as keywords and so cannot take them all."""
    with write_atomically(path, Format.ARRAYS) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(FLOAT32) if array.dtype == BFLOAT16 else array)
