"""Seeded random networks, of the patterns that passes fuse and of near misses to them."""

import contextlib
import math

import numpy as np

from random_graphs import ROWS, RandomGraph, RejectedError, regroup, reshape


def _number(g, x, value):
    """A scalar, which now and then is a little off, or has axes that broadcasting adds."""
    value = value * g.pick(*[1] * 15, 1.1)
    return np.full(g.pick(*[()] * 9, (1,), (1, 1), (1,) * 5), value, g.samples[x].dtype)


def _weights(g, x, *shape):
    return np.array(g.draw(g.samples[x].dtype, shape, 0) / 2)


def _operand(g, x, axis=-1):
    """Mostly a vector along `axis`, and else anything that broadcasts with `x`."""
    like = g.samples[x]
    if g.rng.random() < 0.2:
        return g.pick(*(n for n, y in g.samples.items() if y.dtype == like.dtype))
    lengths = [n if n % ROWS else 1 for n in like.shape]
    vector = [lengths[axis], *[1] * len(lengths[axis:][1:])]
    other = [g.pick(1, n if n > 1 else 2) for n in lengths]
    return _weights(g, x, *g.pick(vector, vector, vector, [], other[1:], [1, 1, *other[1:]]))


def _maybe(g, op_type, x, *others):
    return g.add(op_type, *_either_way(g, x, *others)) if g.rng.random() < 0.6 else x


def _either_way(g, *operands):
    return operands[:: g.pick(1, 1, -1)]


def _reduced(g, op_type, x, axes):
    return g.add(op_type, x, g.pick(*[axes] * 9, [-1]), keepdims=g.pick(*[1] * 15, 0))


def softmax(g, x):
    axes = g.pick([-1], [1], [0], [-1, -2])
    shifted = g.add("Sub", x, _reduced(g, "ReduceMax", x, axes))
    powers = g.add("Exp", shifted)
    total = _reduced(g, "ReduceSum", powers, axes)
    if g.rng.random() < 0.3:
        return g.add("Sub", shifted, g.add("Log", total))
    return g.add("Div", powers, total)


def norm(g, x):
    x = _maybe(g, "Add", _maybe(g, "Add", x, _operand(g, x)), _operand(g, x))
    if g.rng.random() < 0.3:
        affine = [_operand(g, x) for _ in range(g.pick(1, 2))]
        return g.add("LayerNormalization", x, *affine, axis=g.pick(-1, -1, 1, 0), epsilon=0.1)
    axes = g.pick([-1], [-1], [1], [0], [-1, -2])
    if g.rng.random() < 0.7:
        x = g.add("Sub", x, _reduced(g, "ReduceMean", x, axes))
    variance = _reduced(g, "ReduceMean", g.add("Mul", x, x), axes)
    x = g.add("Div", x, g.add("Sqrt", g.add("Add", variance, _number(g, x, 0.1))))
    return _maybe(g, g.pick("Add", "Sub"), _maybe(g, "Mul", x, _operand(g, x)), _operand(g, x))


def gelu(g, x):
    curve = g.add("Erf", g.add("Div", x, _number(g, x, math.sqrt(2))))
    gate = g.add("Add", *_either_way(g, curve, _number(g, x, 1)))
    return g.add("Mul", g.add("Mul", *_either_way(g, x, gate)), _number(g, x, 0.5))


def dense(g, x):
    weights = _weights(g, x, g.samples[x].shape[-1], 4)
    if g.samples[x].ndim == 2 and g.rng.random() < 0.5:
        bias = _weights(g, x, g.pick(4, 4, 1))
        y = g.add("Gemm", x, weights.T, bias, transB=1, beta=g.pick(1.0, 1.0, 0.5))
        return g.add("Reshape", y, g.pick([-1, 4], [-1, 1, 4], [-1, 2], [0, 1, -1]))
    y = g.add("MatMul", x, weights)
    return _maybe(g, "Add", y, _operand(g, y))


def attention(g, x):
    q, k, v = (g.pick(dense, dense, lambda *_: x)(g, x) for _ in range(3))
    *outer, rows, columns = range(g.samples[k].ndim)
    kt = g.add("Transpose", _maybe(g, "Mul", k, _number(g, x, 0.5)), perm=[*outer, columns, rows])
    scores = _maybe(g, "Mul", g.add("MatMul", q, kt), _number(g, x, 0.25))
    if g.rng.random() < 0.4:
        choice = g.add("Less", _operand(g, scores), _number(g, x, 0.3))
        scores = g.add("Where", choice, *_either_way(g, scores, _number(g, x, -9)))
    scores = _maybe(g, "Add", scores, _operand(g, scores))
    weights = g.add("Softmax", scores, axis=g.pick(-1, -1, -1, -2, 0))
    return g.add("MatMul", weights, g.pick(v, v, v, _weights(g, x, g.samples[weights].shape[-1])))


def batch_norm(g, x):
    statistics = _weights(g, x, 4, g.samples[x].shape[1])
    return g.add("BatchNormalization", x, *statistics[:3], abs(statistics[3]) + 1)


def convolution(g, x):
    _, channels, *image = g.samples[x].shape
    group, size = g.pick(1, 1, channels), g.pick(1, 3)
    weights = _weights(g, x, channels, channels // group, *[size] * len(image))
    bias = g.pick([], [_weights(g, x, channels)])
    options = {"group": group, "pads": [size // 2] * 2 * len(image)} if image else {}
    y = g.add(g.pick("Conv", "Conv", "ConvTranspose"), x, weights, *bias, **options)
    y = g.pick(batch_norm, lambda *_: y)(g, y)
    y = _maybe(g, g.pick("Mul", "Add", "Sub"), y, _operand(g, y, axis=1))
    y = _maybe(g, "Add", y, g.pick(x, x, _operand(g, y)))
    activation, *bounds = g.pick(
        ["Relu"], ["LeakyRelu"], ["Clip", *map(np.array, _weights(g, x, 2))]
    )
    return g.add(activation, y, *bounds)


_LAYERS = [softmax, norm, norm, gelu, dense, attention, attention, batch_norm, convolution]
_LAYERS += [convolution, regroup, reshape]


def network(seed):
    """A few layers. It is fed no awkward values, since its roundings compound."""
    g = RandomGraph(seed, tame=True)
    row = g.pick((4,), (1,), (3, 4), (3, 4), (4, 1), (2, 3, 4), (2, 1, 3))
    dtype = g.pick(np.float32, np.float32, np.float64)
    for _ in range(g.pick(1, 2)):
        x = g.input(dtype, row, g.pick(row, row, [None] * len(row)))
    layers = g.pick(1, 2, 3)
    while len(g.outputs) < layers:
        # A layer may also find that its input has too few axes.
        with contextlib.suppress(RejectedError, IndexError, ValueError):
            count = len(g.nodes)
            g.pick(*_LAYERS)(g, x)
            g.outputs.append(x := g.nodes[count:][-1].output[0])
    g.rounded.update(g.samples)
    g.outputs = g.pick([x], [x], g.outputs)
    return g
