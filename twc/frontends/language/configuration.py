"""Reads a checkpoint's config.json, in the spellings of old and new versions of transformers."""

from collections.abc import Mapping
from typing import Any

from twc.dialects.core.errors import Error, UnsupportedError
from twc.frontends.language import rotary
from twc.frontends.language.architecture import (
    ATTENTION,
    ATTENTION_INPUTS,
    FEED_FORWARD,
    MOST_LAYERS,
    Architecture,
    Settings,
)
from twc.frontends.language.rotary import Rotary

_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28},
}
"""By family, what transformers takes for a key that is left out, unlike one that is null."""
_FLOAT_TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


def _family(settings: Settings) -> str:
    classes = settings.items("architectures", str, [])
    if not classes and "model_type" not in settings:
        raise Error("it has neither model_type nor architectures, so it does not describe a model")
    family = settings.text("model_type", "".join(classes[:1]).removesuffix("ForCausalLM").lower())
    if family not in _DEFAULTS or (classes and f"{family}forcausallm" not in map(str.lower, classes)):
        name = f"{family!r}" + (f" ({', '.join(classes)})" if classes else "")
        raise UnsupportedError(
            f"the architecture {name} is not supported; the causal models of {', '.join(_DEFAULTS)} are"
        )
    return family


def _rotary(config: Mapping[str, Any], head_size: int) -> Rotary:
    outer = Settings(config)
    own = outer.table("rope_scaling") or outer.table("rope_parameters")
    if any(isinstance(value, dict) for value in own.values()):
        raise UnsupportedError("rotary positions that differ from layer to layer are not supported")
    settings = Settings({**config, **{key: value for key, value in own.items() if value is not None}})
    base, kind = (
        settings.number("rope_theta", 10000),
        settings.text("rope_type", Settings(own).text("type", "default")),
    )
    longest = settings.count("max_position_embeddings", most=1 << 40)
    trained = settings.count("original_max_position_embeddings", longest, most=1 << 40)
    if settings.number("partial_rotary_factor", 1) != 1:
        raise UnsupportedError("partial_rotary_factor is not supported")
    if settings.flag("rope_interleaved", False):
        raise UnsupportedError("rope_interleaved is not supported")
    match kind:
        case "default":
            return Rotary(base)
        case "dynamic":
            return Rotary(base, longest=longest)
        case "linear":
            return Rotary(base, (settings.number("factor"),))
        case "llama3":
            turns = settings.number("low_freq_factor"), settings.number("high_freq_factor")
            return rotary.llama3(base, head_size, settings.number("factor"), trained, *turns)
        case "yarn":
            factor = settings.number("factor", longest / trained)
            amplitude = rotary.yarn_amplitude(factor)
            if own.get("mscale") and own.get("mscale_all_dim"):
                more, less = (
                    rotary.yarn_amplitude(factor, settings.number(x)) for x in ("mscale", "mscale_all_dim")
                )
                amplitude = more / less
            amplitude, rounds = (
                settings.number("attention_factor", amplitude),
                settings.flag("truncate", True),
            )
            turns = settings.number("beta_slow", 1), settings.number("beta_fast", 32)
            return rotary.yarn(base, head_size, factor, trained, *turns, amplitude, rounds)
    raise UnsupportedError(f"the rotary scaling {kind!r} is not supported; linear, llama3 and yarn are")


def _windows(settings: Settings, family: str) -> tuple[int | None, ...]:
    layers = settings.count("num_hidden_layers", most=MOST_LAYERS)
    slides = family == "mistral" or (family == "qwen2" and settings.flag("use_sliding_window", False))
    window = settings.count("sliding_window") if slides and "sliding_window" in settings else None
    if window is None:
        return (None,) * layers
    first = settings.count("max_window_layers", least=0) if family == "qwen2" else 0
    known = "full_attention", "sliding_attention"
    kinds = settings.items("layer_types", str, [known[layer >= first] for layer in range(layers)])
    if len(kinds) != layers or not set(kinds) <= set(known):
        raise UnsupportedError(f"layer_types must have {' or '.join(known)} for each of the {layers} layers")
    return tuple(window if kind == "sliding_attention" else None for kind in kinds)


def architecture_of(config: Mapping[str, Any]) -> Architecture:
    family = _family(Settings(config))
    settings = Settings(config := {**_DEFAULTS[family], **config})
    if (activation := settings.text("hidden_act", "silu")) not in ("silu", "swish"):
        raise UnsupportedError(f"the activation {activation!r} is not supported; silu is")
    if not settings.flag("is_causal", True):
        raise UnsupportedError("attention that is not causal is not supported")
    if "quantization_config" in settings:
        method = settings.table("quantization_config").get("quant_method", "another tool")
        raise UnsupportedError(f"weights quantized by {method} are not supported: use floats or a GGUF file")
    biased = ATTENTION_INPUTS if family == "qwen2" else ()
    if family == "llama":
        biased = ATTENTION * settings.flag("attention_bias", False) + FEED_FORWARD * settings.flag(
            "mlp_bias", False
        )
    width, heads = settings.count("hidden_size"), settings.count("num_attention_heads")
    head_size = settings.count("head_dim", width // heads)
    return Architecture(
        width=width,
        heads=heads,
        key_heads=settings.count("num_key_value_heads", heads),
        head_size=head_size,
        feed_forward=settings.count("intermediate_size"),
        vocabulary=settings.count("vocab_size"),
        epsilon=settings.number("rms_norm_eps", 1e-6),
        rotary=_rotary(config, max(head_size, 2)),
        windows=_windows(settings, family),
        biased=biased,
        is_tied=settings.flag("tie_word_embeddings", False),
    )


def float_type_of(config: Mapping[str, Any]) -> str:
    """In which the weights would be stored."""
    settings = Settings(config)
    name = settings.text("dtype", settings.text("torch_dtype", "float32")).removeprefix("torch.")
    if name not in _FLOAT_TYPES:
        raise UnsupportedError(f"the weight type {name!r} is not supported; {', '.join(_FLOAT_TYPES)} are")
    return _FLOAT_TYPES[name]
