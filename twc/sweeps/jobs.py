"""One model on one machine, packed so that a worker needs nothing but twc to run it."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import twc
from twc.cache import external_files
from twc.dialects.elements import Array
from twc.dialects.entry import signature_of
from twc.dialects.errors import Error, TargetError
from twc.dialects.module import entry_function
from twc.dialects.sim.data import random_array
from twc.dialects.target import Target
from twc.model_kinds import is_path, kind_of
from twc.onnx.external import external_file
from twc.plugins import loaded_plugins
from twc.profile import Record


class Bundle(NamedTuple):
    """A model with all that it takes to compile and run it."""

    files: dict[str, bytes]
    model: str
    plugins: tuple[str, ...]
    shapes: Mapping[str, Any] | None
    passes: str
    inputs: Mapping[str, Array]
    seed: int


def pack(
    model: Any, shapes: Mapping[str, Any] | None, passes: str, inputs: Mapping[str, Array], seed: int
) -> Bundle:
    """Also imports the model, so that what is wrong with it is said once and not for each machine."""
    ir = twc.ir(model, shapes=shapes)
    signature = signature_of(entry_function(ir.module))
    if signature is None:
        raise Error("a sweep takes tensor programs, not those of Scalar Lang")
    inputs = {spec.name: inputs[spec.name] for spec in signature.inputs if spec.name in inputs}
    with tempfile.TemporaryDirectory() as folder:
        if is_path(model) and kind_of(model) != "ir":
            path = Path(model)
            names = external_files(path) if kind_of(path) == "onnx" else ()
            paths = {path.name: path} | {os.path.normpath(name): external_file(name, path) for name in names}
        else:
            ir.save(path := Path(folder, "model.mlir"))
            paths, shapes = {file.name: file for file in Path(folder).iterdir()}, None
        files = {f"model/{name}": file.read_bytes() for name, file in paths.items()}
    plugins, sources = loaded_plugins()
    root = Path(os.path.commonpath([source.parent for source in sources])) if sources else Path()
    files |= {f"plugins/{source.relative_to(root)}": source.read_bytes() for source in sources}
    loaded = tuple(f"plugins/{plugin.relative_to(root)}" for plugin in plugins)
    return Bundle(files, f"model/{path.name}", loaded, shapes, passes, inputs, seed)


def _profile(bundle: Bundle, target: Target, folder: Path, load_plugins: bool) -> twc.Profile:
    for name, data in bundle.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    for name in bundle.plugins if load_plugins else ():
        twc.load_plugin(folder / name)
    program = twc.lower(
        folder / bundle.model, target, shapes=bundle.shapes, passes=bundle.passes, cache=False
    )
    inputs: Sequence[Array] = [
        bundle.inputs[spec.name]
        if spec.name in bundle.inputs
        else random_array(spec.shape, spec.dtype, (bundle.seed, index))
        for index, spec in enumerate(program.inputs)
    ]
    return twc.Runtime(threads=1).profile(program, *inputs)


def measure(bundle: Bundle, target: Target, load_plugins: bool) -> Record:
    """The totals of a profile, or why the machine cannot run the model."""
    with tempfile.TemporaryDirectory(prefix="twc-sweep-") as folder:
        try:
            profile = _profile(bundle, target, Path(folder), load_plugins)
        except TargetError as error:
            return {"error": str(error)}
    slowest = max(profile.kernels, key=lambda kernel: kernel["seconds"])
    return {**profile.totals, "slowest_kernel": slowest["name"]}
