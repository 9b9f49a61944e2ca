"""A language model from the folder of a Hugging Face checkpoint."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.input_files import note_input
from twc.frontends.language.architecture import (
    ATTENTION,
    EMBEDDINGS,
    FEED_FORWARD,
    OUTPUT,
    Settings,
    check_tensors,
)
from twc.frontends.language.configuration import architecture_of, float_type_of
from twc.frontends.language.model_files import StoredModel, Vocabulary, mapped, reading
from twc.frontends.language.weights import Weight

_PARTS = {
    **{part: f"self_attn.{name}_proj" for part, name in zip(ATTENTION, "qkvo", strict=True)},
    **{part: f"mlp.{part.removeprefix('ffn_')}_proj" for part in FEED_FORWARD},
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "blk": "model.layers",
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
}
_TOKEN_FLAGS = ("special", "normalized", "lstrip", "rstrip", "single_word")


def name_in_checkpoint(name: str) -> str:
    return ".".join(_PARTS.get(part, part) for part in name.split("."))


def _read_json(path: Path, is_optional: bool = False) -> dict[str, Any]:
    if is_optional and not path.exists():
        return {}
    note_input(path, "a file of the model")
    with reading(path):
        try:
            found = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise Error(f"not valid JSON: {error}") from None
        if not isinstance(found, dict):
            raise Error("it must hold a JSON object")
    return found


def weight_files(folder: Path) -> list[Path]:
    """Empty if the folder has no weights."""
    if (whole := folder / "model.safetensors").exists():
        return [whole]
    if (index := folder / "model.safetensors.index.json").exists():
        listed = Settings(_read_json(index))
        with reading(index):
            names = listed.table("weight_map").values()
            if not names or not all(
                isinstance(name, str) and Path(name).name == name and name.isprintable() for name in names
            ):
                raise Error("its weight_map must name files in its own folder")
        return [folder / name for name in sorted(set(names))]
    if others := sorted(
        [*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin"), *folder.glob("*.gguf")]
    ):
        raise UnsupportedError(
            f"{folder} has {others[0].name}, but twc reads model.safetensors, the files that "
            "model.safetensors.index.json lists, or a .gguf file that is named itself"
        )
    return []


def _tensors(path: Path) -> dict[str, Weight]:
    """The library checks the header. Its own arrays would be copies, where these share the file's pages."""
    file = mapped(path)
    try:
        with safe_open(path, "numpy"):
            start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    except SafetensorError as error:
        raise Error(f"the file is truncated or damaged ({error})") from None
    return {
        name: Weight.at(file, start + entry["data_offsets"][0], name, entry["dtype"], entry["shape"])
        for name, entry in json.loads(file[8:start].tobytes()).items()
        if name != "__metadata__" and not name.endswith("rotary_emb.inv_freq")
    }


def _chat_template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        with reading(path):
            return path.read_text(encoding="utf-8-sig", errors="replace")
    found = settings.get("chat_template")
    if isinstance(found, list):
        found = next(
            (x.get("template") for x in found if isinstance(x, dict) and x.get("name") == "default"), None
        )
    return found if isinstance(found, str) else None


def _add_listed_tokens(tokenizer: Tokenizer, settings: Settings) -> None:
    """Fine-tuning may have put new tokens only in tokenizer_config.json."""
    listed, known = settings.table("added_tokens_decoder"), tokenizer.get_added_tokens_decoder()
    for id in sorted(int(key) for key in listed if key.isdecimal() and int(key) not in known):
        token = Settings(Settings(listed).table(str(id)))
        flags = {key: token.flag(key, False) for key in _TOKEN_FLAGS if key in token}
        tokenizer.add_tokens([AddedToken(token.text("content"), **flags)])


def _tokenizer(folder: Path, settings: Settings) -> Tokenizer:
    if not (path := folder / "tokenizer.json").exists():
        raise Error(f"{folder} has no tokenizer.json, so only feed and profile work, with token ids")
    with reading(path):
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the library has no class of its own for them
            raise Error(f"not a valid tokenizer: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    with reading(folder / "tokenizer_config.json"):
        _add_listed_tokens(tokenizer, settings)
        is_legacy = settings.flag("legacy", True)
    # An old file of SentencePiece's puts a space after each special token too, which the settings may turn off.
    steps = tokenizer.normalizer
    if not is_legacy and isinstance(steps, normalizers.Sequence) and steps.normalize_str("a b") == "▁a▁b":
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def _vocabulary(folder: Path, config: dict[str, Any]) -> Vocabulary:
    settings = _read_json(folder / "tokenizer_config.json", is_optional=True)
    tokenizer = _tokenizer(folder, Settings(settings))
    named = _read_json(folder / "special_tokens_map.json", is_optional=True) | settings
    texts = {key: x.get("content") if isinstance(x, dict) else x for key, x in named.items()}
    special = {key: x for key, x in texts.items() if key.endswith("_token") and isinstance(x, str)}
    generation = _read_json(folder / "generation_config.json", is_optional=True)
    ends = (generation if "eos_token_id" in Settings(generation) else config).get("eos_token_id")
    ends = [
        *(ends if isinstance(ends, list) else [ends]),
        tokenizer.token_to_id(special.get("eos_token", "")),
    ]
    stop_tokens = frozenset(id for id in ends if isinstance(id, int))
    return Vocabulary(tokenizer, stop_tokens, _chat_template(folder, settings), special)


def read_checkpoint(config_path: Path, paths: Sequence[Path]) -> StoredModel:
    config, folder = _read_json(config_path), config_path.parent
    with reading(config_path):
        architecture = architecture_of(config)
        if not paths:
            types = dict.fromkeys(architecture.shapes(), float_type_of(config))
            return StoredModel(architecture, None, types, lambda: _vocabulary(folder, config))
    found: dict[str, Weight] = {}
    for path in paths:
        with reading(path):
            found |= _tensors(path)
    if architecture.is_tied and (output := found.get(head := name_in_checkpoint(OUTPUT))):
        embeddings = found.setdefault(name_in_checkpoint(EMBEDDINGS), output)
        if embeddings is output or embeddings.equals(output):
            del found[head]
        else:  # it was trained apart from them, whatever the settings say
            architecture = replace(architecture, is_tied=False)
    shapes = architecture.shapes()
    with reading(folder):
        expected = {name_in_checkpoint(name): shape for name, shape in shapes.items()}
        check_tensors(expected, {name: weight.shape for name, weight in found.items()})
    weights = {name: found[name_in_checkpoint(name)] for name in shapes}
    types = {name: weight.type for name, weight in weights.items()}
    return StoredModel(architecture, weights.copy, types, lambda: _vocabulary(folder, config))
