"""An instruction that turns 32-bit sums into int8 in one step. The compiler finds where to use it.

twc profile model.onnx --load examples/requantize_instruction.py --target examples/npu16_requantize.toml
"""

from pathlib import Path

import numpy as np

import twc
import twc.scalar as sl
import twc.tensor as twct


@twc.instruction("requantize", unit="vector", cycles=1, latency=4)
def requantize(sums: np.int32, scale: np.float32, offset: np.float32, low: np.float32, high: np.float32):
    scaled = sums.astype(np.float32) * scale + offset
    return sl.apply("saturate", sl.minimum(sl.maximum(scaled, low), high), dtype=np.int8)


if __name__ == "__main__":
    x = twct.dequantize(twct.Placeholder(1024, 16, dtype="int8"), 0.02)
    layer = twct.quantize(twct.Relu(x @ twct.dequantize(twct.random(16, 64, seed=0), 0.01)), 0.05)
    for target in ("npu16", Path(__file__).with_name("npu16_requantize.toml")):
        p = twc.Runtime().profile(twc.lower(layer, target=target), twct.random(1024, 16, seed=1))
        print(f"{p.target.name}: {p.cycles} cycles, {p.opcode_counts.get('requantize', 0)} of requantize")
