"""Networks of several layers and machines for them, drawn from a seed, for what is planned across kernels."""

from accelerator_cases import Draw, machine

import twc.tensor as twct


def _narrowed(sums, dtype):
    return twct.Relu(sums * 0.1) if dtype == "float32" else (sums >> 7).astype(dtype)


def convolved(d, x, filters, side=3, stride=1, groups=1):
    weights = d.constant(filters, x.shape[1] // groups, side, side, dtype=x.dtype.name)
    return _narrowed(twct.conv(x, weights, stride=stride, padding=side // 2, groups=groups), x.dtype.name)


def _same_shape(d, x, earlier):
    """A layer that keeps the shape, so that it can stand in a branch or a loop."""
    channels, alike = x.shape[1], [y for y in earlier if y.shape == x.shape]
    return d.pick(
        lambda: convolved(d, x, channels, d.pick(1, 3)),
        lambda: convolved(d, x, channels, groups=channels),
        lambda: convolved(d, x, channels, 1) + d.pick(x, *alike),
        lambda: twct.max_pool(x, 3, 1, 1),
        lambda: x[:, :, ::-1] + d.pick(x, *alike),
        lambda: x - x.max(axis=d.pick(1, 2), keepdims=True),
    )()


def _layer(d, x, earlier):
    def branch():
        return twct.If(d.input(dtype="int32") > 64, _same_shape(d, x, earlier), _same_shape(d, x, earlier))

    def loop():
        count = d.input(dtype="int64", low=0, high=4)
        return twct.For(count, x, lambda _, y: _same_shape(d, _same_shape(d, y, earlier), [y]))

    def picked():
        return x[:, :, d.input(x.shape[2], dtype="int32", low=0, high=x.shape[2])]

    return d.pick(
        *[lambda: _same_shape(d, x, earlier)] * 4,
        *[lambda: convolved(d, x, d.pick(16, d.size(20)), d.pick(1, 3), d.pick(1, 1, 2))] * 3,
        lambda: twct.concatenate([convolved(d, x, d.size(9), 1), _same_shape(d, x, earlier)], axis=1),
        lambda: twct.pad(x, ((0, 0), (0, 0), (d.pick(0, 2), 1), (0, d.pick(0, 3))), constant_values=3),
        lambda: x.at[:, :, ::2].set(1),
        *(branch, loop, picked),
    )()


def image_network(d):
    """Ragged shapes, padding, concatenation, results with several readers, branches and loops."""
    shape = d.pick(1, 1, 1, 2), d.size(12), d.size(40, 6), d.size(14, 3)
    layers = [d.input(*shape, dtype=d.pick("int8", "int8", "float32"))]
    for _ in range(d.size(5, 3)):
        layers.append(_layer(d, layers[-1], layers))
    return layers[-1], d.pick(*layers[1:]).max(axis=2)


def tall_network(d):
    """A chain whose activations are far larger than its weights."""
    shape = 1, d.pick(4, 7, 8), d.size(150, 70), d.size(14, 8)
    layers = [convolved(d, d.input(*shape, dtype=d.pick("int8", "float32")), d.pick(16, 16, 11), 1)]
    for _ in range(d.size(3, 2)):
        x = layers[-1]
        layers.append(convolved(d, x, 16, 3, 2) if d.pick(0, 0, 0, 1) else _same_shape(d, x, layers))
    return convolved(d, layers[-1], d.size(4), d.pick(1, 3)), *layers[1 : d.pick(1, 1, 2)]


def dense_network(d):
    """Products whose sums outlive their kernels, and weights that a loop reads on every trip."""
    rows, width = d.size(30), d.size(50, 2)
    x = d.input(rows, width)
    sums = x @ d.constant(width, width)
    weights = d.constant(width, width)
    state = twct.For(3, x, lambda _, y: twct.tanh(y @ weights * 0.1 + sums))
    scores = twct.Softmax(state @ sums.T * 0.1)
    return scores @ state, sums[::-1] - sums.max(axis=0)


NETWORKS = image_network, tall_network, dense_network


def machine_for_networks(seed):
    """Most have one core, since results stay in a scratchpad only there."""
    draw = Draw([*seed, 2])
    changes = {
        "cores": draw.pick(1, 1, 1, 2, 3),
        "scratchpad.bytes": draw.pick(12000, 16384, 16384, 40000, 262144),
        "dma.bytes_per_cycle": draw.pick(0.25, 1, 16),
    }
    if changes["cores"] > 1 or draw.pick(0, 0, 1):
        changes["shared_memory.bytes"] = draw.pick(5000, 16384, 1 << 20)
    return machine(seed).replace(changes)
