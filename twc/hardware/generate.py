"""The way in to the generator. Importing it does not need Amaranth."""

import os
from pathlib import Path

from twc.dialects.core.errors import Error
from twc.dialects.target.description import Target, TargetLike
from twc.support.extras import require_extra
from twc.support.files import check_path, make_folder, together, write_text
from twc.support.progress import progress_bar


def check_generator(target: Target) -> None:
    """Refuse at once what `generate` would."""
    require_extra("rtl", "generating Verilog")
    from twc.hardware.limits import check_buildable

    check_buildable(target)


def generate(target: Target) -> dict[str, str]:
    """The text of each file of the design, by its path in the folder."""
    check_generator(target)
    from twc.hardware.design_files import design_files

    return design_files(target)


def write_rtl(target: TargetLike, folder: str | os.PathLike[str]) -> None:
    """Write a target's Verilog, a README with its ports and registers, and a bench for `write_vectors`."""
    check_path(folder)
    check_generator(target := Target.load(target))
    readme = Path(folder, "README.md")
    if os.path.isfile(readme) and not readme.read_bytes().startswith(b"# twc_machine\n"):
        raise Error(f"cannot write {readme}: twc did not write the one that is there; choose another folder")
    make_folder(Path(folder, "bench"))
    with progress_bar() as progress:
        progress.update("generating Verilog", 0, None)
        files = generate(target)
    with together():
        for name, text in files.items():
            write_text(Path(folder, name), text)
