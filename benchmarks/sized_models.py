"""Models of any size, for seeing how the cost of loading grows. Each comes with a few rows."""

from __future__ import annotations

import numpy as np
from onnx import ModelProto

from benchmarks import tabular_models
from benchmarks.builder import Builder, Feeds

UNKNOWN = -1
ROWS = 16
NODES_IN_A_TREE = 127


def label_encoder(keys: np.ndarray) -> ModelProto:
    """Gives each key its position."""
    net = Builder({"X": keys})
    table = {"keys_strings" if keys.dtype == object else "keys_int64s": keys}
    y = net.op(
        "LabelEncoder", "X", values_int64s=np.arange(len(keys)), default_int64=UNKNOWN, **table
    )
    return net.output(y, np.int64, None).model()


def integer_keys(count: int) -> tuple[ModelProto, Feeds]:
    keys = _distinct(count)
    return label_encoder(keys), {"X": keys[-ROWS:]}


def string_keys(count: int) -> tuple[ModelProto, Feeds]:
    keys = np.array([f"user-{key:x}" for key in _distinct(count).tolist()], object)
    return label_encoder(keys), {"X": keys[-ROWS:]}


def tree_nodes(count: int) -> tuple[ModelProto, Feeds]:
    recipe, trees = tabular_models.RECIPES["catboost"], -(-count // NODES_IN_A_TREE)
    sample = recipe.feeds(tabular_models.SAMPLE_ROWS)
    return tabular_models.catboost(sample, np.random.default_rng(0), trees), recipe.feeds(ROWS)


def graph_nodes(count: int) -> tuple[ModelProto, Feeds]:
    """A tower of small residual layers, of five nodes each."""
    rng, width = np.random.default_rng(0), 8
    feeds = {"X": rng.standard_normal((ROWS, width), np.float32)}
    net, x = Builder(feeds), "X"
    for _ in range(-(-count // 5)):
        y = net.op("MatMul", x, rng.standard_normal((width, width), np.float32) / width)
        y = net.op("Relu", net.op("Add", y, rng.standard_normal(width, np.float32)))
        x = net.op("Tanh", net.op("Add", x, y))
    return net.output(x, np.float32, None, width).model(), feeds


def _distinct(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(1 << 40, count, replace=False)
