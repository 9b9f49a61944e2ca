"""Models that generate tokens with a cache of keys and values, for the checks and the benchmark."""

import copy

import numpy as np
import torch
import transformers

TOKENS = 40
# Left to itself, a small model says one word over and over, which would hide a wrong cache.
_GREEDY = {"do_sample": False, "no_repeat_ngram_size": 2, "min_new_tokens": TOKENS, "max_new_tokens": TOKENS}


def _distilgpt2():
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("The scientists found that the new machine", return_tensors="pt")
    settings = {**prompt, "pad_token_id": tokenizer.eos_token_id}
    return transformers.AutoModelForCausalLM.from_pretrained(name), settings


def _whisper():
    name, seconds = "openai/whisper-tiny", np.arange(5 * 16000) / 16000
    sound = np.sin(2 * np.pi * (200 + 60 * seconds) * seconds) * np.sin(2 * np.pi * 3 * seconds) ** 2
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extractor(sound, sampling_rate=16000, return_tensors="pt").input_features
    settings = {"input_features": features, "language": "en", "task": "transcribe"}
    return transformers.WhisperForConditionalGeneration.from_pretrained(name), settings


GENERATORS = {"distilgpt2": _distilgpt2, "whisper-tiny": _whisper}


def eager_and_compiled(name, **options):
    """Two functions that each give the greedy tokens, through transformers' own `generate`."""
    eager, settings = GENERATORS[name]()
    compiled = copy.deepcopy(eager.eval())
    # `generate` calls an encoder by itself, and then the whole model for each token.
    for module in [compiled, *([compiled.get_encoder()] if eager.config.is_encoder_decoder else [])]:
        module.forward = torch.compile(module.forward, backend="twc", fullgraph=True, options=options)
    return [lambda model=model: model.generate(**settings, **_GREEDY).tolist() for model in (eager, compiled)]
