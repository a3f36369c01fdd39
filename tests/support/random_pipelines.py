"""Seeded random preprocessing, into forests and linear models."""

import contextlib

import numpy as np

from forests import attributes, random_tree
from models import session
from random_graphs import RandomGraph, RejectedError, encode, one_hot, preprocess


def _width(g, x):
    return g.samples[x].shape[1]


def _as_features(g, x, code):
    """`x` as a matrix of floats or doubles."""
    if g.samples[x].dtype == object:
        x = encode(g, x, g.pick(np.float32, np.int64))
    width = int(np.prod(g.samples[x].shape[1:]))
    x = g.add("Reshape", x, [-1, width]) if g.rng.random() < 0.7 else g.add("Flatten", x)
    return g.add("Cast", x, to=code)


def _arithmetic(g, x):
    dtype = g.samples[x].dtype
    operand = g.draw(dtype, g.pick((), _width(g, x), (1, _width(g, x))))
    op_type = g.pick("Add", "Sub", "Mul", "Div" if dtype.kind == "f" else "Add")
    g.add(op_type, *g.pick([x, operand], [x, operand], [operand, x]))


def _picking(g, x):
    columns = g.rng.integers(0, _width(g, x), g.rng.integers(1, 5))
    match g.pick("ArrayFeatureExtractor", "Gather", "Slice", "Concat"):
        case "ArrayFeatureExtractor":
            g.add("ArrayFeatureExtractor", x, columns)
        case "Gather":
            g.add("Gather", x, columns, axis=1)
        case "Slice":
            g.add("Slice", x, columns[:1], [99], [1], [g.pick(1, 2)])
        case "Concat":
            g.add("Concat", x, x, axis=1)


def _casting(g, x):
    if g.samples[x].dtype != object:
        g.add("Cast", x, to=g.pick(1, 11, 7))


def _transformed(g, x, steps):
    for _ in range(g.rng.integers(steps + 1)):
        count = len(g.nodes)
        with contextlib.suppress(RejectedError):
            g.pick(preprocess, preprocess, _arithmetic, _picking, _casting)(g, x)
        x = g.nodes[-1].output[0] if len(g.nodes) > count else x
    return x


def _forest(g, x, seen):
    """Its thresholds are values that really reach it."""
    thresholds = [np.append(column[column == column], 0.5) for column in seen.T]
    targets, kind = g.pick(1, 3), g.pick("class", "target")

    def leaf():
        return {k: g.rng.integers(-64, 64) / 64 for k in range(targets)}

    modes = g.pick(["LEQ"], ["LT"], ["LEQ", "EQ"], ["LEQ", "LT", "GTE", "GT", "EQ"])
    trees = [random_tree(g.rng, 4, thresholds, leaf, modes) for _ in range(g.pick(1, 3, 9))]
    with np.errstate(over="ignore"):
        lists = attributes(kind, *trees, dtype=g.pick(np.float32, seen.dtype.type))
    if kind == "target":
        how = g.pick("SUM", "AVERAGE", "MIN", "MAX")
        lists |= {"n_targets": targets, "aggregate_function": how}
        return g.add("TreeEnsembleRegressor", x, rounds=how == "AVERAGE", **lists)
    if targets == 1:
        lists["class_weights" if "class_weights" in lists else "class_weights_as_tensor"][0] = -1.0
    labels = g.pick({"classlabels_int64s": [0, 1, 7]}, {"classlabels_strings": ["x", "", "z"]})
    lists |= {name: values[: max(targets, 2)] for name, values in labels.items()}
    return g.add("TreeEnsembleClassifier", x, outputs=2, **lists)


def _linear(g, x):
    weights, bias = g.draw(np.float32, 2 * _width(g, x), 0), g.draw(np.float32, 2, 0)
    lists = {"coefficients": weights.tolist(), "intercepts": bias.tolist()}
    return g.add("LinearRegressor", x, targets=2, rounds=True, **lists)


def _reaching(g, name):
    """What `name` holds for some feeds."""
    loaded = session(g.model(outputs=[name]), "cpu", optimize=False)
    return loaded.run(None, g.feeds(30, awkward=0.2))[0]


def pipeline(seed):
    """Columns of several types, each encoded or scaled in its own way, and then joined."""
    g = RandomGraph(seed)
    code, blocks = g.pick(1, 1, 1, 11), []
    for _ in range(g.rng.integers(1, 5)):
        g.input(
            g.pick(np.float32, np.float32, np.float64, np.int32, np.int64, object), [g.pick(1, 3)]
        )
    for x in [*g.inputs, *g.pick([], g.inputs[:1])]:
        x = _transformed(g, x, 3)
        if g.rng.random() < 0.4:
            with contextlib.suppress(RejectedError):
                x = one_hot(g, x)
        blocks.append(_as_features(g, x, code))
    features = _as_features(g, _transformed(g, g.add("Concat", *blocks, axis=1), 2), code)
    g.outputs = g.pick([], [], [], blocks[:1], [features])
    seen = _reaching(g, features)
    for _ in range(g.pick(1, 1, 2)):
        with contextlib.suppress(RejectedError):
            _linear(g, features) if g.rng.random() < 0.3 else _forest(g, features, seen)
            g.outputs += g.nodes[-1].output
    g.outputs = g.outputs or [features]
    return g
