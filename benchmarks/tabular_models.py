"""Tabular pipelines with random weights, laid out node for node as their converters do it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from benchmarks import tabular_data as data
from benchmarks import trees
from benchmarks.builder import Builder, Feeds

SAMPLE_ROWS = 4000
BINARY = [0, 1]


def fraud(sample: Feeds, rng: Generator) -> ModelProto:
    """28 columns, imputed, scaled and encoded into 420, then 500 XGBoost trees of depth 8."""
    net, names = Builder(sample), list(data.FRAUD_IDS)
    raw = np.hstack([sample[name] for name in data.FRAUD_NUMBERS])
    numbers, scaled = _standardise(net, net.op("Concat", *data.FRAUD_NUMBERS, axis=1), raw)
    columns, weights = [scaled], [np.full(raw.shape[1], 0.75 / raw.shape[1])]

    encoded, width = [], 0
    for name in names[:5]:
        known, ids = np.sort(data.FRAUD_IDS[name]), net.op("Cast", name, to=TensorProto.INT64)
        encoded.append(net.op("OneHotEncoder", ids, cats_int64s=known, zeros=1))
        columns.append(sample[name] == known)
        weights.append(0.04 * columns[-1].mean(axis=0))
        width += len(known)
    one_hot = net.op("Reshape", net.op("Concat", *encoded, axis=-1), [-1, width])

    encoded = []
    for name in names[5:]:
        known = np.sort(data.FRAUD_IDS[name])
        table = {"keys_int64s": known, "values_int64s": np.arange(len(known)), "default_int64": -1}
        encoded.append(net.op("Reshape", net.op("LabelEncoder", name, **table), [-1, 1]))
        columns.append(np.searchsorted(known, sample[name]))
        weights.append(np.array([0.035]))
    ordinal = net.op("Cast", net.op("Concat", *encoded, axis=1), to=TensorProto.FLOAT)

    shape = trees.Shape(500, 84, 8, "BRANCH_LT", 0.3, np.concatenate(weights).tolist())
    nodes = trees.grow(np.hstack(columns, dtype=np.float32), shape, seed=1)
    return _boosted(net, net.op("Concat", numbers, one_hot, ordinal, axis=1), nodes, rng)


def churn(sample: Feeds, rng: Generator) -> ModelProto:
    """4 numbers and 5 one-hot strings, a logistic regression, string labels and a ZipMap."""
    net, classes = Builder(sample), ["churned", "stayed"]
    raw = np.hstack([sample[name] for name in data.CHURN_NUMBERS])
    numbers, _ = _standardise(net, net.op("Concat", *data.CHURN_NUMBERS, axis=1), raw)
    encoded = [
        net.op("OneHotEncoder", name, cats_strings=sorted(known), zeros=1)
        for name, known in data.CHURN_CATEGORIES.items()
    ]
    width = sum(map(len, data.CHURN_CATEGORIES.values()))
    one_hot = net.op("Reshape", net.op("Concat", *encoded, axis=-1), [-1, width])
    weights = rng.normal(0, 0.5, raw.shape[1] + width)
    label, scores = net.node(
        "LinearClassifier",
        [net.op("Concat", numbers, one_hot, axis=1)],
        2,
        classlabels_strings=classes,
        coefficients=np.concatenate([-weights, weights]),
        intercepts=[-0.7, 0.7],
        post_transform="LOGISTIC",
    )
    return net.classifier(label, scores, classes, zipmap=True)


def xgboost(sample: Feeds, rng: Generator) -> ModelProto:
    """200 trees of depth 6 that route missing values."""
    nodes = trees.grow(sample["X"], trees.Shape(200, 35, 6, "BRANCH_LT", 0.5), seed=2)
    return _boosted(Builder(sample), "X", nodes, rng)


def lightgbm(sample: Feeds, rng: Generator) -> ModelProto:
    """200 trees of 63 leaves, with categorical splits written as chains, and a ZipMap."""
    numbers, features = data.LIGHTGBM_NUMBERS, sample["X"].shape[1]
    weights = [float(feature < numbers) for feature in range(features)]
    shape = trees.Shape(200, 63, 30, "BRANCH_LEQ", 1.5, weights, range(numbers + 1, features))
    return _boosted(Builder(sample), "X", trees.grow(sample["X"], shape, seed=3), rng, zipmap=True)


def catboost(sample: Feeds, rng: Generator, count: int = 300) -> ModelProto:
    """Oblivious trees of depth 6 that vote for both classes, and a ZipMap."""
    nodes = trees.oblivious(sample["X"], count, depth=6, seed=4)
    weights = rng.normal(0, count**-0.5, (len(trees.leaf_trees(nodes)), 1)) * [-1, 1]
    attributes = nodes | trees.votes(nodes, weights) | {"post_transform": "LOGISTIC"}
    return _ensemble(Builder(sample), "X", attributes, BINARY, zipmap=True)


def multiclass(sample: Feeds, rng: Generator) -> ModelProto:
    """100 rounds of boosting for 7 classes: 700 trees of depth 6, each voting for one class."""
    classes = list(range(7))
    nodes = trees.grow(sample["X"], trees.Shape(700, 40, 6, "BRANCH_LT", 0.5), seed=5)
    owners = trees.leaf_trees(nodes) % len(classes)
    attributes = nodes | trees.votes(nodes, rng.normal(0, 0.1, (len(owners), 1)), owners)
    return _ensemble(Builder(sample), "X", attributes | {"post_transform": "SOFTMAX"}, classes)


def forest(sample: Feeds, rng: Generator) -> ModelProto:
    """A random forest of 100 trees of depth 12, for 5 classes."""
    return _averaged(sample, rng, trees.Shape(100, 1100, 12, "BRANCH_LEQ", 1.5), classes=5)


def deep_forest(sample: Feeds, rng: Generator) -> ModelProto:
    """A random forest of 50 unpruned trees, up to some 45 deep, for 3 classes."""
    return _averaged(sample, rng, trees.Shape(50, 2500, 64, "BRANCH_LEQ", 0.4), classes=3)


def svc(sample: Feeds, rng: Generator) -> ModelProto:
    """A scaler and an RBF machine with 1,320 support vectors, 3 classes and probabilities."""
    net, classes, each = Builder(sample), [0, 1, 2], 440
    x, scaled = _scale(net, "X", sample["X"])
    vectors = scaled[: each * len(classes)]
    label, scores = net.node(
        "SVMClassifier",
        [x],
        2,
        classlabels_ints=classes,
        coefficients=rng.uniform(-1, 1, 2 * len(vectors)),
        kernel_params=[1 / vectors.shape[1], 0.0, 3.0],
        kernel_type="RBF",
        prob_a=[-2.5] * 3,
        prob_b=rng.normal(0, 0.1, 3),
        rho=rng.normal(0, 0.1, 3),
        support_vectors=vectors.ravel(),
        vectors_per_class=[each] * len(classes),
    )
    return net.classifier(label, net.op("Cast", scores, to=TensorProto.FLOAT), classes)


def mlp(sample: Feeds, rng: Generator) -> ModelProto:
    """An imputer, a scaler and a 40-256-128-4 perceptron."""
    net, widths = Builder(sample), (sample["X"].shape[1], 256, 128, 4)
    x = net.op("Cast", _standardise(net, "X", sample["X"])[0], to=TensorProto.FLOAT)
    for inputs, outputs in itertools.pairwise(widths):
        x = net.op("MatMul", x, rng.standard_normal((inputs, outputs), np.float32) * inputs**-0.5)
        x = net.op("Add", x, rng.standard_normal((1, outputs), np.float32) * 0.1)
        x = net.op("Softmax" if outputs == widths[-1] else "Relu", x)
    return _most_likely(net, net.op("Identity", x), list(range(widths[-1])))


def tfidf(sample: Feeds, rng: Generator) -> ModelProto:
    """Raw text, TF-IDF on 4,000 words and 1,000 pairs of them, and a logistic regression."""
    net, classes, words = Builder(sample), [0, 1, 2, 3], data.words().tolist()
    pairs = list(itertools.product(words[:40], words[:25]))
    terms = len(words) + len(pairs)
    x = net.op(
        "StringNormalizer", net.op("Reshape", "X", [-1]), case_change_action="LOWER", locale="C"
    )
    x = net.op("Tokenizer", x, mark=0, mincharnum=1, pad_value="#", tokenexp="[a-zA-Z0-9_]+")
    x = net.op(
        "TfIdfVectorizer",
        net.op("Flatten", x),
        max_gram_length=2,
        max_skip_count=0,
        min_gram_length=1,
        mode="TF",
        ngram_counts=[0, len(words)],
        ngram_indexes=np.arange(terms),
        pool_strings=[*words, *itertools.chain(*pairs)],
        weights=np.ones(terms),
    )
    x = net.op("Mul", x, rng.uniform(2, 8, terms).astype(np.float32))
    label, scores = net.node(
        "LinearClassifier",
        [net.op("Normalizer", x, norm="L2")],
        2,
        classlabels_ints=classes,
        coefficients=rng.normal(size=terms * len(classes)),
        intercepts=rng.normal(0, 0.1, len(classes)),
        multi_class=1,
        post_transform="SOFTMAX",
    )
    return net.classifier(label, net.op("Normalizer", scores, norm="L1"), classes)


def knn(sample: Feeds, rng: Generator) -> ModelProto:
    """A scaler and the 5 nearest of 2,000 points, whose distances come from a Scan."""
    net, classes, neighbours = Builder(sample), [0, 1, 2], 5
    x, scaled = _scale(net, "X", sample["X"])
    points = scaled[:2000]
    step = helper.make_graph(
        [
            helper.make_node("Identity", ["rows"], ["same_rows"]),
            helper.make_node("Sub", ["rows", "point"], ["gaps"]),
            helper.make_node("ReduceSumSquare", ["gaps", "axis"], ["squares"], keepdims=0),
        ],
        "distances",
        [_floats("rows", None, None), _floats("point", None)],
        [_floats("same_rows", None, None), _floats("squares", None)],
        [numpy_helper.from_array(np.array([1]), "axis")],
    )
    _, squares = net.node("Scan", [x, points], 2, body=step, num_scan_inputs=1)
    distances = net.op("Sqrt", net.op("Transpose", squares, perm=[1, 0]))
    _, nearest = net.node("TopK", [distances, [neighbours]], 2, largest=0, sorted=1)
    labels = rng.choice(classes, len(points))
    found = net.op("ArrayFeatureExtractor", labels, net.op("Flatten", nearest))
    found = net.op("Reshape", found, [-1, neighbours])
    hits = [net.op("Cast", net.op("Equal", found, [c]), to=TensorProto.FLOAT) for c in classes]
    counts = net.op("Concat", *(net.op("ReduceSum", hit, [1]) for hit in hits), axis=1)
    return _most_likely(net, net.op("Div", counts, net.op("ReduceSum", counts, [1])), classes)


def _floats(name: str, *shape: int | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _scale(net: Builder, x: str, values: np.ndarray) -> tuple[str, np.ndarray]:
    """Add a Scaler fitted to the values. Returns its output, and the values as it leaves them."""
    offset, scale = values.mean(axis=0), 1 / values.std(axis=0)
    return net.op("Scaler", x, offset=offset, scale=scale), (values - offset) * scale


def _standardise(net: Builder, x: str, values: np.ndarray) -> tuple[str, np.ndarray]:
    """Like `_scale`, after an Imputer."""
    medians = np.nanmedian(values, axis=0)
    x = net.op("Imputer", x, imputed_value_floats=medians, replaced_value_float=np.nan)
    return _scale(net, x, np.where(np.isnan(values), medians, values))


def _most_likely(net: Builder, scores: str, classes: list[int]) -> ModelProto:
    label = net.op("ArrayFeatureExtractor", classes, net.op("ArgMax", scores, axis=1))
    label = net.op("Cast", net.op("Reshape", label, [-1]), to=TensorProto.INT64)
    return net.classifier(label, scores, classes)


def _ensemble(
    net: Builder, x: str, attributes: trees.Attributes, classes: list[int], zipmap: bool = False
) -> ModelProto:
    attributes = attributes | {"classlabels_int64s": classes}
    label, scores = net.node("TreeEnsembleClassifier", [x], 2, **attributes)
    return net.classifier(label, scores, classes, zipmap)


def _boosted(
    net: Builder, x: str, nodes: trees.Attributes, rng: Generator, zipmap: bool = False
) -> ModelProto:
    """Two classes, and one margin that the trees add up."""
    margins = trees.votes(nodes, rng.normal(0, 0.1, (len(trees.leaf_trees(nodes)), 1)))
    link = {"base_values": [-0.5], "post_transform": "LOGISTIC"}
    return _ensemble(net, x, nodes | margins | link, BINARY, zipmap)


def _averaged(sample: Feeds, rng: Generator, shape: trees.Shape, classes: int) -> ModelProto:
    nodes = trees.grow(sample["X"], shape, seed=6)
    shares = rng.dirichlet([0.2] * classes, len(trees.leaf_trees(nodes))).round(4) / shape.trees
    return _ensemble(Builder(sample), "X", nodes | trees.votes(nodes, shares), list(range(classes)))


def _svc_rows(rng: Generator, rows: int) -> Feeds:
    """2,000 rows, repeated. Among 100,000 distinct ones, a couple sit where rounding decides
    whether libsvm's iteration takes another step, and there no runtime's answer is the right one.
    """
    sample = data.matrix(rng, min(rows, 2000), features=20)
    return {name: np.resize(x, (rows, 20)) for name, x in sample.items()}


class Recipe(NamedTuple):
    build: Callable[[Feeds, Generator], ModelProto]
    draw: Callable[[Generator, int], Feeds]

    def model(self) -> ModelProto:
        rng = np.random.default_rng(0)
        return self.build(self.draw(rng, SAMPLE_ROWS), rng)

    def feeds(self, rows: int) -> Feeds:
        """Rows that the model was not built on."""
        return self.draw(np.random.default_rng(1), rows)


RECIPES = {
    "fraud": Recipe(fraud, data.transactions),
    "xgboost": Recipe(xgboost, partial(data.matrix, features=30, missing=0.1)),
    "lightgbm": Recipe(lightgbm, data.numbers_and_codes),
    "forest": Recipe(forest, partial(data.matrix, features=50)),
    "multiclass": Recipe(multiclass, partial(data.matrix, features=54)),
    "deep_forest": Recipe(deep_forest, partial(data.matrix, features=30)),
    "catboost": Recipe(catboost, partial(data.matrix, features=24, missing=0.05)),
    "churn": Recipe(churn, data.customers),
    "svc": Recipe(svc, _svc_rows),
    "mlp": Recipe(mlp, partial(data.matrix, features=40, missing=0.03)),
    "tfidf": Recipe(tfidf, data.documents),
    "knn": Recipe(knn, partial(data.matrix, features=16)),
}
