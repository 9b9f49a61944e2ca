"""A language model from GGUF files, as llama.cpp's converter writes them."""

from collections.abc import Sequence
from pathlib import Path

from twc.dialects.core.errors import Error, UnsupportedError
from twc.frontends.language import rotary
from twc.frontends.language.architecture import (
    ATTENTION,
    EMBEDDINGS,
    FEED_FORWARD,
    MOST_LAYERS,
    OUTPUT,
    Architecture,
    Settings,
    check_tensors,
)
from twc.frontends.language.gguf_file import GgufFile
from twc.frontends.language.gguf_vocabulary import vocabulary_of
from twc.frontends.language.model_files import StoredModel, Vocabulary, reading
from twc.frontends.language.rotary import Rotary
from twc.frontends.language.weights import Weight

_FAMILIES = ("llama", "qwen2")
"""Mistral and SmolLM call themselves llama."""


def _rotary(settings: Settings, head_size: int, slowdowns: Weight | None) -> Rotary:
    base, kind = settings.number("rope.freq_base", 10000), settings.text("rope.scaling.type", "linear")
    factor = settings.number("rope.scaling.factor", settings.number("rope.scale_linear", 1))
    if settings.count("rope.dimension_count", head_size) != head_size:
        raise UnsupportedError("rotary positions that turn only a part of each head are not supported")
    if kind == "yarn":
        trained = settings.count("rope.scaling.original_context_length", settings.count("context_length"))
        turns = (
            settings.number("rope.scaling.yarn_beta_slow", 1),
            settings.number("rope.scaling.yarn_beta_fast", 32),
        )
        amplitude = settings.number("rope.scaling.yarn_attn_factor", rotary.yarn_amplitude(factor))
        rounds = settings.flag("rope.scaling.yarn_truncate", True)
        found = rotary.yarn(base, head_size, factor, trained, *turns, amplitude, rounds)
    elif kind in ("linear", "none"):
        found = Rotary(base, (factor if kind == "linear" else 1,))
    else:
        raise UnsupportedError(f"the rotary scaling {kind!r} is not supported; linear, llama3 and yarn are")
    if slowdowns:
        check_tensors({"rope_freqs.weight": (head_size // 2,)}, {"rope_freqs.weight": slowdowns.shape})
        found = found._replace(slowdowns=tuple((slowdowns.floats() * found.slowdowns).tolist()))
    return found._replace(amplitude=found.amplitude * settings.number("rope.scaling.attn_factor", 1))


def _architecture(settings: Settings, tensors: dict[str, Weight]) -> Architecture:
    if settings.count("expert_count", 0, least=0):
        raise UnsupportedError("a mixture of experts is not supported")
    if not settings.flag("attention.causal", True):
        raise UnsupportedError("attention that is not causal is not supported")
    if EMBEDDINGS not in tensors:
        raise Error(f"the tensor {EMBEDDINGS} is missing")
    width, heads = settings.count("embedding_length"), settings.count("attention.head_count")
    head_size = settings.count("attention.key_length", width // heads)
    window = settings.count("attention.sliding_window", 0, least=0) or None
    return Architecture(
        width=width,
        heads=heads,
        key_heads=settings.count("attention.head_count_kv", heads),
        head_size=head_size,
        feed_forward=settings.count("feed_forward_length"),
        vocabulary=tensors[EMBEDDINGS].shape[0],
        epsilon=settings.number("attention.layer_norm_rms_epsilon"),
        rotary=_rotary(settings, max(head_size, 2), tensors.pop("rope_freqs.weight", None)),
        windows=(window,) * settings.count("block_count", most=MOST_LAYERS),
        biased=tuple(part for part in ATTENTION + FEED_FORWARD if f"blk.0.{part}.bias" in tensors),
        is_tied=OUTPUT not in tensors,
    )


def _with_halves_apart(weight: Weight, head_size: int) -> Weight:
    """The converter reorders a llama's queries and keys, so that the two of each pair are neighbours."""
    pairs = weight.rows.reshape(weight.shape[0] // head_size, head_size // 2, 2, -1)
    return weight._replace(rows=pairs.swapaxes(1, 2).reshape(weight.rows.shape))


def read_gguf(paths: Sequence[Path]) -> StoredModel:
    with reading(paths[0]):
        first = GgufFile(paths[0])
        general = Settings(first.values)
        if (count := general.count("split.count", 1, least=0) or 1) != len(paths):
            raise Error(f"it is one of {count} parts, whose names must end as in -00001-of-{count:05}.gguf")
        if (family := general.text("general.architecture")) not in _FAMILIES:
            raise UnsupportedError(f"the architecture {family!r} is not supported; llama and qwen2 are")
        tensors = first.tensors()
    for path in paths[1:]:
        with reading(path):
            tensors |= GgufFile(path).tensors()
    with reading(paths[0]):
        architecture = _architecture(Settings(first.values, f"{family}."), tensors)
        check_tensors(architecture.shapes(), {name: weight.shape for name, weight in tensors.items()})

    def read_weights() -> dict[str, Weight]:
        turned = [
            name for name in tensors if family == "llama" and name.split(".")[-2] in ("attn_q", "attn_k")
        ]
        return tensors | {name: _with_halves_apart(tensors[name], architecture.head_size) for name in turned}

    tokenizer = Settings(first.values, "tokenizer.")  # apart from the file, which is closed after compiling

    def read_vocabulary() -> Vocabulary:
        with reading(paths[0]):
            return vocabulary_of(tokenizer)

    types = {name: weight.type for name, weight in tensors.items()}
    return StoredModel(architecture, read_weights, types, read_vocabulary)
