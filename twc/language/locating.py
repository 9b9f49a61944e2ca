"""From a path or a hub name to a model's files."""

import os
from pathlib import Path
from typing import NamedTuple

from twc.dialects.core.errors import Error, UnsupportedError
from twc.frontends.language.checkpoint import read_checkpoint, weight_files
from twc.frontends.language.gguf_file import parts_of
from twc.frontends.language.gguf_model import read_gguf
from twc.frontends.language.model_files import StoredModel
from twc.support.files import check_path
from twc.support.model_kinds import HUB_NAME

_TEXT_FILES = ("tokenizer.json", "tokenizer_config.json")
_FURTHER_FILES = ("generation_config.json", "special_tokens_map.json", "chat_template.jinja")
_GGUF_HINT = "; name a GGUF file as owner/name/file.gguf"


class ModelFiles(NamedTuple):
    configuration: Path | None
    """None for GGUF."""
    weights: list[Path]

    @property
    def paths(self) -> list[Path]:
        return [self.configuration, *self.weights] if self.configuration else self.weights

    def read(self) -> StoredModel:
        return (
            read_checkpoint(self.configuration, self.weights)
            if self.configuration
            else read_gguf(self.weights)
        )


def _is_whole(path: Path) -> bool:
    """Another program may have fetched only a part of a model."""
    try:
        files = _on_disk(path)
    except Error:
        return False
    if path.is_dir():
        return bool(files.weights) and all(map(Path.exists, files.paths + [path / x for x in _TEXT_FILES]))
    return all(map(Path.exists, files.paths))


def _from_hub(repository: str, file: str) -> Path:
    """A file, or else the folder. What is in the hub's cache is used without asking, so that a start is quick."""
    import huggingface_hub as hub

    try:
        if isinstance(known := hub.try_to_load_from_cache(repository, file or "config.json"), str):
            path = Path(known) if file else Path(known).parent
            if _is_whole(path):
                return path
        if file:
            parts = [hub.hf_hub_download(repository, part) for part in parts_of(file)]
            return Path(parts[0])
        read_checkpoint(_from_hub(repository, "config.json"), [])  # refuses a model before its weights come
        wanted = ["config.json", "model*.safetensors*", *_TEXT_FILES, *_FURTHER_FILES]
        folder = Path(hub.snapshot_download(repository, allow_patterns=wanted))
        if not weight_files(folder):
            raise UnsupportedError(
                f"{repository} has no weights in model.safetensors or its shards{_GGUF_HINT}"
            )
        return folder
    except Error:
        raise
    except Exception as error:  # those of the hub's library, of its HTTP client and of the disk
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        reason = reason.removesuffix(".") + _GGUF_HINT * (
            file == "config.json" and "gguf" in repository.lower()
        )
        raise Error(
            f"{repository} is no file or folder, and the hub does not give its {file or 'files'}: {reason}"
        ) from error


def _on_disk(path: Path) -> ModelFiles:
    if path.is_dir():
        if not (path / "config.json").exists():
            hint = next((f": name {file} itself" for file in sorted(path.glob("*.gguf"))), "")
            raise Error(f"{path} has no config.json{hint}")
        return ModelFiles(path / "config.json", weight_files(path))
    if not path.is_file():
        raise Error(f"cannot read {path}: {'it is not a file' if path.exists() else 'there is no such file'}")
    if path.suffix.lower() == ".safetensors":
        raise Error(f"{path} is only a part of a checkpoint: name its folder")
    if path.suffix.lower() == ".json":
        return ModelFiles(path, [])
    return ModelFiles(None, [path.with_name(name) for name in parts_of(path.name)])


def locate(source: str | os.PathLike[str], needs_weights: bool = True) -> ModelFiles:
    """A .json file stands for a configuration alone."""
    check_path(source)
    if isinstance(source, str) and not os.path.lexists(source) and (name := HUB_NAME.fullmatch(source)):
        return _on_disk(
            _from_hub(name["repository"], name["file"] or ("" if needs_weights else "config.json"))
        )
    return _on_disk(Path(source))
