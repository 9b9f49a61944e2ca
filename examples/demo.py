"""Compile one small program for this CPU and for an accelerator, run both, and see where the cycles go."""

import numpy as np

import twc
import twc.tensor as twct

TOKENS, WIDTH, HIDDEN, CLASSES = 128, 256, 512, 64

w1 = twct.random(WIDTH, HIDDEN, seed=1)
w2 = twct.random(HIDDEN, CLASSES, seed=2)
scale = np.float32(1 / 4096)

x = twct.Placeholder(TOKENS, WIDTH, dtype=twct.int8, name="x")
hidden = twct.Relu(x @ w1).astype(twct.float32) * scale
hidden = twct.minimum(twct.round(hidden), 127).astype(twct.int8)
result = twct.Softmax(twct.LayerNorm(hidden @ w2))


def in_numpy(x):
    hidden = np.minimum(np.round(np.maximum(x.astype(np.int32) @ w1, 0).astype(np.float32) * scale), 127)
    scores = hidden.astype(np.float64) @ w2
    scores = (scores - scores.mean(-1, keepdims=True)) / np.sqrt(scores.var(-1, keepdims=True) + 1e-5)
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


data = twct.random(TOKENS, WIDTH, seed=3)
runtime = twc.Runtime()
print(f"A two-layer int8 network on {TOKENS} rows.\n")

for target in ("host", "npu16"):
    program = twc.lower(result, target=target)
    profile = runtime.profile(program, data)
    error = np.abs(profile.outputs - in_numpy(data)).max()
    assert error < 1e-5
    print(f"{program!r}\nIts result differs from NumPy's by at most {error:.1e}.\n")

listing = str(program).splitlines()
first = next(index for index, line in enumerate(listing) if "LoadWeights" in line)
print("Some of the opcodes for npu16:\n", *listing[max(first - 2, 0) : first + 4], "", sep="\n")
print(profile)
