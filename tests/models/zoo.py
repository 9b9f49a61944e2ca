"""Real models as ONNX files, exported once into a cache folder, for the whole-model checks and benchmarks.

`ZOO[name]()` gives a Model. Run as a script, this exports the models named, or all of them.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

FOLDER = Path(os.environ.get("TWC_ZOO_DIR") or Path.home() / ".cache" / "twc-zoo")


class Model(NamedTuple):
    path: Path
    inputs: dict[str, np.ndarray]
    """Example inputs, in the model's order."""

    @property
    def shapes(self):
        return {name: array.shape for name, array in self.inputs.items()}


def images(count, seed):
    """Waves and blocks, scaled like normalized photographs. Unlike noise, they excite every layer."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[0:1:224j, 0:1:224j]
    batch = rng.normal(0, 0.05, (count, 3, 224, 224))
    for image in batch:
        for _ in range(6):
            across, down, phase = rng.normal(0, 20, 3)
            image += rng.normal(0, 0.4, (3, 1, 1)) * np.sin(across * x + down * y + phase)
            top, left, height, width = rng.integers(8, 160, 4)
            image[:, top : top + height, left : left + width] += rng.normal(0, 0.6, (3, 1, 1))
    return np.clip(batch, -2.1, 2.6).astype(np.float32)


def pixels():
    return {"pixel_values": images(1, seed=0)}


def token_ids(count):
    return np.random.default_rng(0).integers(1000, 20000, (1, count))


def padded_tokens(count=128):
    """A sequence whose last eighth is masked out."""
    mask = (np.arange(count) < count - count // 8).astype(np.int64)[None]
    return {"input_ids": token_ids(count) * mask, "attention_mask": mask}


def _pretrained(kind, name, **options):
    import transformers

    return getattr(transformers, kind).from_pretrained(name, **options)


def _seeded_mobilenet():
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1000))
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1.0)
            torch.nn.init.normal_(layer.bias, 1.0, 0.3)
            layer.momentum = 1.0
    # One batch sets the running statistics, which keep activations alive through all the layers.
    with torch.no_grad():
        model.train()(torch.from_numpy(images(8, seed=1)))
    return model


NETWORKS = {
    "resnet50": (partial(_pretrained, "AutoModelForImageClassification", "microsoft/resnet-50"), pixels),
    "mobilenetv2": (_seeded_mobilenet, pixels),
    "distilgpt2": (
        partial(_pretrained, "AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False),
        lambda: {"input_ids": token_ids(64)},
    ),
    "vit": (partial(_pretrained, "AutoModelForImageClassification", "google/vit-base-patch16-224"), pixels),
    "distilbert": (partial(_pretrained, "AutoModel", "distilbert/distilbert-base-uncased"), padded_tokens),
}


def torch_model(name):
    """One of NETWORKS as a module from positional tensors to one tensor, and example arguments."""
    import torch

    load, example = NETWORKS[name]
    inputs = example()

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = load()

        def forward(self, *tensors):
            return self.model(**dict(zip(inputs, tensors, strict=True)))[0]

    return FirstOutput().eval(), tuple(torch.from_numpy(array) for array in inputs.values())


def cached(name, write):
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        unfinished = FOLDER / f"{name}.{os.getpid()}.onnx"
        write(unfinished)
        unfinished.replace(path)
    return path


def exported(name):
    """One of NETWORKS, as `torch.onnx.export` writes it."""
    inputs = NETWORKS[name][1]()

    def write(path):
        import torch

        names = {"input_names": list(inputs), "output_names": ["output"]}
        torch.onnx.export(*torch_model(name), path, external_data=False, verbose=False, **names)

    return Model(cached(name, write), inputs)


def quantized(name, form):
    """An image network after ONNX Runtime's `quantize_static`, in the form "QDQ" or "QOperator"."""
    source = exported(name)

    def write(path):
        from onnxruntime import quantization

        class Calibration(quantization.CalibrationDataReader):
            batches = iter(images(16, seed=2)[:, None])

            def get_next(self):
                batch = next(self.batches, None)
                return None if batch is None else {"pixel_values": batch}

        quantization.quantize_static(
            source.path,
            path,
            Calibration(),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QInt8 if form == "QDQ" else quantization.QuantType.QUInt8,
        )

    return Model(cached(f"{name}-{form.lower()}", write), source.inputs)


def cached_decoder():
    """The path of distilgpt2 with its keys and values as inputs and outputs, under the names that Optimum gives."""

    def write(path):
        import torch
        import transformers

        class Step(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.model = _pretrained("AutoModelForCausalLM", "distilbert/distilgpt2")

            def forward(self, ids, mask, past):
                cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
                logits = self.model(ids, past_key_values=cache, attention_mask=mask).logits
                return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

        parts = [f"{layer}.{part}" for layer in range(6) for part in ("key", "value")]
        ids, mask = torch.from_numpy(token_ids(3)), torch.ones(1, 8, dtype=torch.int64)
        torch.onnx.export(
            Step().eval(),
            (ids, mask, [torch.zeros(1, 12, 5, 64) for _ in parts]),
            path,
            input_names=["input_ids", "attention_mask", *(f"past_key_values.{part}" for part in parts)],
            output_names=["logits", *(f"present.{part}" for part in parts)],
            dynamic_shapes=(
                {1: "sequence_length"},
                {1: "past_sequence_length + sequence_length"},
                [{2: "past_sequence_length"} for _ in parts],
            ),
            external_data=False,
            verbose=False,
        )

    return cached("distilgpt2-cached", write)


def minilm(file, tokens=128):
    from huggingface_hub import hf_hub_download

    inputs = {**padded_tokens(tokens), "token_type_ids": np.zeros((1, tokens), np.int64)}
    return Model(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")), inputs)


ZOO: dict[str, Callable[[], Model]] = {
    "minilm": partial(minilm, "model"),
    "minilm-quantized": partial(minilm, "model_quantized"),
    **{name: partial(exported, name) for name in NETWORKS},
    "resnet50-qdq": partial(quantized, "resnet50", "QDQ"),
    "mobilenetv2-qdq": partial(quantized, "mobilenetv2", "QDQ"),
    "mobilenetv2-qoperator": partial(quantized, "mobilenetv2", "QOperator"),
}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or ZOO:
        print(chosen, ZOO[chosen]().path, flush=True)
