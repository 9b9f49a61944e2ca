"""A transformer block written in Tensor Lang, compiled, run and compared with NumPy.

python examples/transformer_block.py [TARGET]
"""

import sys

import numpy as np

import twc
import twc.tensor as twct

TOKENS, WIDTH, HEADS = 24, 64, 4
SHAPES = {
    "qkv": (WIDTH, 3 * WIDTH),
    "out": (WIDTH, WIDTH),
    "up": (WIDTH, 4 * WIDTH),
    "down": (4 * WIDTH, WIDTH),
}

Weights = dict[str, np.ndarray]


def block(x: twct.Tensor, weights: Weights) -> twct.Tensor:
    """Causal self-attention and then a feed-forward layer, each normalized first and added to its input."""
    # The reshape, the transpose and the split into three are views: nothing is copied.
    query, key, value = (
        (twct.LayerNorm(x) @ weights["qkv"]).reshape(TOKENS, 3, HEADS, -1).transpose(1, 2, 0, 3)
    )
    heads = twct.attention(query, key, value, causal=True)
    x = x + heads.transpose(1, 0, 2).reshape(TOKENS, WIDTH) @ weights["out"]
    return x + twct.Gelu(twct.LayerNorm(x) @ weights["up"], "tanh") @ weights["down"]


def block_in_numpy(x: np.ndarray, weights: Weights) -> np.ndarray:
    def normalized(x: np.ndarray) -> np.ndarray:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    query, key, value = (normalized(x) @ weights["qkv"]).reshape(TOKENS, 3, HEADS, -1).transpose(1, 2, 0, 3)
    powers = np.tril(np.exp(query @ key.mT / np.sqrt(WIDTH / HEADS)))
    heads = powers / powers.sum(-1, keepdims=True) @ value
    x = x + heads.transpose(1, 0, 2).reshape(TOKENS, WIDTH) @ weights["out"]
    wide = normalized(x) @ weights["up"]
    return x + wide * (1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3))) / 2 @ weights["down"]


def main(target: str = "host") -> None:
    weights = {
        name: twct.random(shape, dtype=twct.float32, seed=seed) * shape[0] ** -0.5
        for seed, (name, shape) in enumerate(SHAPES.items())
    }
    program = twc.lower(block(twct.Placeholder(TOKENS, WIDTH, name="x"), weights), target=target)

    x = twct.random(TOKENS, WIDTH, dtype=twct.float32, seed=len(SHAPES))
    result = twc.Runtime().execute(program, x)
    expected = block_in_numpy(x, weights)
    np.testing.assert_allclose(result, expected, atol=1e-4)
    print(f"{target}: within {np.abs(result - expected).max():.1e} of NumPy")


if __name__ == "__main__":
    main(*sys.argv[1:])
