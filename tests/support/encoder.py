"""An encoder of MiniLM's sizes in Tensor Lang, with random weights."""

import numpy as np

import twc.tensor as tl

WIDTH, HEADS, HIDDEN = 384, 12, 1536


def encoder(batch, tokens, layers=1):
    """Its result and its placeholders. `batch` and `tokens` may have ranges."""
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) / np.float32(shape[0]) ** 0.5

    def dense(x, width):
        return x @ weights(x.shape[-1], width) + weights(width)

    def normalized(x):
        return tl.layer_norm(x, 1 + weights(WIDTH), weights(WIDTH))

    ids, mask = (tl.Placeholder(batch, tokens, dtype=tl.int64, name=name) for name in ("ids", "mask"))
    x = normalized(tl.take(weights(1000, WIDTH), ids, 0) + tl.constant(weights(512, WIDTH))[:tokens])
    bias = (1 - mask[:, None, None, :].astype(tl.float32)) * -1e30
    for _ in range(layers):
        q, k, v = (dense(x, WIDTH).reshape(batch, tokens, HEADS, -1).swapaxes(1, 2) for _ in range(3))
        mixed = tl.softmax(q @ k.mT / 32**0.5 + bias) @ v
        x = normalized(x + dense(mixed.swapaxes(1, 2).reshape(batch, tokens, WIDTH), WIDTH))
        x = normalized(x + dense(tl.gelu(dense(x, HIDDEN)), WIDTH))
    return x, [ids, mask]


def sentences(batch, tokens):
    ids = np.random.default_rng(tokens).integers(0, 1000, (batch, tokens))
    return ids, (np.arange(tokens) < tokens - np.arange(batch)[:, None] % tokens).astype(np.int64)
