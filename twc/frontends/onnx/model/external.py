"""Where external data may lie. It needs no onnx, so that the cache can ask too."""

import os
from pathlib import Path

from twc.dialects.core.errors import Error
from twc.dialects.core.input_files import note_input


def external_file(location: str, model_path: Path | None) -> Path:
    """The file that external data names, which must lie in the model's folder."""
    if model_path is None:
        raise Error(f"its data is in the file {location!r}; pass the model's path, so that it can be found")
    if isinstance(location, str) and "\0" not in location:  # protobuf gives bytes for what is not UTF-8
        relative = Path(os.path.normpath(location))
        file = Path(os.path.realpath(model_path.parent / relative))
        # A hub's cache links a model and its data to files that lie together elsewhere.
        folders = (model_path.parent.resolve(), model_path.resolve().parent)
        if not relative.anchor and ".." not in relative.parts and any(map(file.is_relative_to, folders)):
            if not os.path.isfile(file):
                raise Error(f"its data file {location!r} is missing")
            note_input(file, "the model's external data")
            return file
    raise Error(f"its data file {location!r} is outside the model's folder")
