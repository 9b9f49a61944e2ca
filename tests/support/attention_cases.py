"""Random attention in many spellings, run in small blocks and compared with the meaning of its ops."""

import numpy as np

import twc
import twc.tensor as twct

LOWEST = float(np.finfo(np.float32).min)
MASKS = ("none", "causal", "added", "lowest", "window", "padding", "input", "bias")
ZEROINGS = ("none", "scores", "not any", "peak", "nan", "mask")


def in_blocks(queries, keys):
    option = f"attend-in-blocks{{most_scores=0 queries={queries} keys={keys}}}"
    return ["fold-constants", "simplify", "merge-duplicates", option]


def _masked(scores, kind, given, past):
    """The scores, and where a query may look."""
    queries, keys = scores.shape[-2:]
    ages = twct.arange(queries)[:, None] + past - twct.arange(keys)
    visible = {"window": (ages >= 0) & (ages < 4), "padding": given[:, :, :1] > 0, "input": given > 0}
    visible = visible.get(kind, ages >= 0)
    if kind in ("added", "lowest"):
        return scores + twct.where(visible, 0.0, -np.inf if kind == "added" else LOWEST), visible
    if kind in ("none", "bias"):
        return (scores + given if kind == "bias" else scores), visible
    return twct.where(visible, scores, -np.inf), visible


def _zeroed(weights, scores, visible, kind):
    if kind == "mask":
        return twct.where(visible.any(-1, keepdims=True), weights, 0)
    blind = {
        "scores": (scores == -np.inf).all(-1, keepdims=True),
        "not any": ~(~(scores == -np.inf)).any(-1, keepdims=True),
        "peak": scores.max(-1, keepdims=True) == -np.inf,
        "nan": twct.isnan(weights),
    }
    return twct.where(blind[kind], 0, weights) if kind in blind else weights


def spelled(q, k, v, given, *, mask, zeroing, past=0, is_flat=False, is_capped=False):
    batch, heads = q.shape[:2]

    def product(a, b):
        if not is_flat:
            return a @ b
        y = a.reshape(batch * heads, *a.shape[2:]) @ b.reshape(batch * heads, *b.shape[2:])
        return y.reshape(batch, heads, *y.shape[1:])

    k, v = (twct.repeat(x, heads // x.shape[1], 1) for x in (k, v))
    scores = product(q, k.mT * 0.5)
    scores, visible = _masked(twct.tanh(scores / 4) * 4 if is_capped else scores, mask, given, past)
    return product(_zeroed(twct.Softmax(scores), scores, visible, zeroing), v)


def check(seed, target):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    bounds = [pick(1, 2), pick(5, 8, 13, 16), pick(5, 9, 16, 21)]
    sizes = [pick(n, n, twct.Dim(name, n)) for name, n in zip(("b", "m", "n"), bounds, strict=True)]
    (heads, groups), depth, width = pick((1, 1), (2, 2), (2, 1), (4, 2)), pick(2, 8), pick(1, 3, 8)

    def shapes(b, m, n):
        return (b, heads, m, depth), (b, groups, n, depth), (b, groups, n, width), (b, 1, m, n)

    inputs = [twct.Placeholder(*shape) for shape in shapes(*sizes)]
    options = {"mask": MASKS[seed % len(MASKS)], "zeroing": pick(*ZEROINGS), "past": pick(0, 0, -2, 3)}
    options |= {"is_flat": pick(False, True), "is_capped": pick(False, False, True)}
    y, passes = spelled(*inputs, **options), in_blocks(pick(2, 4, 5, 16), pick(3, 4, 8))
    case = f"seed {seed}: {options}, {shapes(*sizes)}, {passes[-1]}"
    assert "tensor.for" in str(twc.ir(y, inputs=inputs, passes=passes)), case
    program, runtime = twc.lower(y, target, inputs=inputs, passes=passes), twc.Runtime()
    for run in range(4):
        real = [n if isinstance(n, int) else pick(1, n.most, int(rng.integers(n.most)) + 1) for n in sizes]
        arrays = [rng.standard_normal(shape).astype(np.float32) for shape in shapes(*real)]
        arrays[3][:, :, rng.integers(real[1])] = -np.inf
        if run % 2:
            spoiled = pick(*arrays).reshape(-1)
            spoiled[rng.integers(spoiled.size)] = pick(np.nan, np.inf, -np.inf)
        with np.errstate(all="ignore"):
            expected = spelled(*map(twct.constant, arrays), **options).numpy()
        actual = runtime.execute(program, *arrays)
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, err_msg=f"{case}, {real}")
