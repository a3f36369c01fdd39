"""Tree ensembles for tests, and a plain way to evaluate them."""

import operator
from typing import Any, NamedTuple

import numpy as np

from models import INF, NAN, graph

TESTS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
}
AWKWARD = [0.0, -0.0, 1e-45, -1e-45, 1e-39, 0.1, 0.5, 1.0, 2.0, -3.0, 3.4028234e38, INF, -INF, NAN]


class Branch(NamedTuple):
    """A child is a Branch or a leaf: a dict from targets to weights."""

    feature: int
    mode: str
    threshold: float
    yes: Any
    no: Any
    missing: int = 0


def attributes(prefix, *trees, dtype=np.float32):
    """For a classifier (`prefix` "class") or a regressor ("target"). Shared nodes stay so."""
    nodes, votes = [], []
    for tree_id, root in enumerate(trees):
        ids, pending = {id(root): 0}, [root]
        for item in pending:
            own = ids[id(item)]
            if isinstance(item, dict):
                nodes.append((tree_id, own, 0, "LEAF", 0.0, 0, 0, 0))
                votes += [(tree_id, own, target, weight) for target, weight in item.items()]
                continue
            for child in (item.yes, item.no):
                if id(child) not in ids:
                    ids[id(child)] = len(ids)
                    pending.append(child)
            test = item.feature, f"BRANCH_{item.mode}", item.threshold
            nodes.append((tree_id, own, *test, ids[id(item.yes)], ids[id(item.no)], item.missing))
    names = "treeids nodeids featureids modes values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    result = {name: list(column) for name, column in zip(names, columns, strict=True)}
    for name in ("nodes_values", f"{prefix}_weights"):
        values = np.array(result.pop(name), dtype)
        result |= {name: values.tolist()} if dtype == np.float32 else {f"{name}_as_tensor": values}
    return result


def random_tree(rng, depth, thresholds, leaf, modes=tuple(TESTS), stop=0.15):
    """`thresholds` has the candidates for each feature, and `leaf()` makes a leaf."""
    if depth == 0 or rng.random() < stop:
        return leaf()
    yes, no = (random_tree(rng, depth - 1, thresholds, leaf, modes, stop) for _ in range(2))
    feature, mode = int(rng.integers(len(thresholds))), str(rng.choice(modes))
    # A chain of equality tests with one shared child, as LightGBM writes a set.
    for value in rng.choice(thresholds[feature], rng.integers(1, 5) if mode == "EQ" else 1):
        no = Branch(feature, mode, float(value), yes, no, int(rng.integers(2)))
    return no


def votes_for(trees, row):
    """The leaf that each tree gives a row."""
    for node in trees:
        while isinstance(node, Branch):
            x = float(row[node.feature])
            node = (
                node.yes
                if (node.missing if x != x else TESTS[node.mode](x, node.threshold))
                else node.no
            )
        yield node


def evaluate(trees, x, targets, aggregate=sum):
    scores = np.zeros((len(x), targets))
    for i, row in enumerate(x):
        leaves = list(votes_for(trees, row))
        for k in range(targets):
            scores[i, k] = aggregate([leaf[k] for leaf in leaves if k in leaf] or [0.0])
    return scores


def fraud_like(strict=False):
    """Per-column inputs, imputer, scaler, one-hot and ordinal encoders, and boosted trees."""
    rng = np.random.default_rng(0)
    # The last two thresholds are exactly what the scaler makes of 0.3 and of the imputed value.
    scaled = (np.float32([-1, 1.5, 0.3, 0.25]) - np.float32(0.1)) * np.float32(1 / 3)
    thresholds = [scaled, scaled] + [[0.0, 0.5, 1.0]] * 4 + [[-1.0, 0.0, 1.0, 2.0]]
    trees = [
        random_tree(rng, 5, thresholds, lambda: {0: rng.integers(-64, 64) / 64}) for _ in range(30)
    ]
    return graph(
        """g (float[N, 1] a, float[N, 1] b, int64[N, 1] shop, int64[N, 1] card)
            => (int64[N] label, float[N, 2] chances) <int64[2] flat = {-1, 4}> {
            numbers = Concat <axis = 1> (a, b)
            filled = ai.onnx.ml.Imputer <imputed_value_floats = [0.25]> (numbers)
            scaled = ai.onnx.ml.Scaler <offset = [0.1, 0.1]> (filled)
            hot = ai.onnx.ml.OneHotEncoder <cats_int64s = [40, 10, 30, 20]> (shop)
            shops = Reshape(hot, flat)
            rank = ai.onnx.ml.LabelEncoder
                <keys_int64s = [7, 5, 9], values_int64s = [0, 1, 2]> (card)
            ranks = Cast <to = 1> (rank)
            x = Concat <axis = 1> (scaled, shops, ranks)
            label, chances = ai.onnx.ml.TreeEnsembleClassifier
                <classlabels_int64s = [0, 1], post_transform = "LOGISTIC"> (x)
        }""",
        Imputer={"replaced_value_float": NAN},
        Scaler={"scale": [1 / 3, 1 / 3]},
        OneHotEncoder={"zeros": int(not strict)},
        TreeEnsembleClassifier=attributes("class", *trees),
    )


def fraud_feeds(rows, seed=0, shops=(10, 20, 30, 40, 99)):
    rng, shape = np.random.default_rng(seed), (rows, 1)
    numbers = np.float32([-1, 1.5, 0.3, 0.25, 2, -2, NAN])
    feeds = {"a": rng.choice(numbers, shape), "b": rng.choice(numbers, shape)}
    return feeds | {"shop": rng.choice(shops, shape), "card": rng.choice([5, 7, 9, 11], shape)}
