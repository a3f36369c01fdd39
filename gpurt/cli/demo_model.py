"""A small churn pipeline, written out by hand in the form that skl2onnx gives a trained one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gpurt.graph import ML

NUMBERS = {"months": (24.0, 16.0), "spend": (60.0, 32.0), "tickets": (1.0, 2.0)}  # mean, deviation
CATEGORIES = {"plan": ["basic", "plus", "pro"], "region": ["east", "north", "south", "west"]}
FEATURES = [*NUMBERS, *(f"{name}={value}" for name in CATEGORIES for value in CATEGORIES[name])]
CLASSES = ["leaves", "stays"]


class Split(NamedTuple):
    feature: str
    threshold: float  # in the column's own units
    up_to: Split | float  # a float is a leaf: the chance that the customer leaves
    above: Split | float


def _whether(category: str, yes: Split | float, no: Split | float) -> Split:
    return Split(category, 0.5, up_to=no, above=yes)


TREES = [
    Split("months", 12, _whether("plan=basic", 0.9, 0.6), Split("tickets", 3, 0.1, 0.7)),
    Split("tickets", 2, Split("spend", 80, 0.15, 0.35), _whether("plan=pro", 0.45, 0.85)),
    _whether("region=south", Split("spend", 40, 0.8, 0.55), Split("months", 6, 0.65, 0.05)),
]


def build() -> ModelProto:
    """Fill gaps, scale, encode the categories, and let three trees vote."""
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, 1]) for n in NUMBERS]
    inputs += [helper.make_tensor_value_info(n, TensorProto.STRING, [None, 1]) for n in CATEGORIES]
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    scores = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, score))
    outputs = [
        helper.make_tensor_value_info("label", TensorProto.STRING, [None]),
        helper.make_value_info("probability", scores),
    ]
    shape = numpy_helper.from_array(np.array([-1, len(FEATURES) - len(NUMBERS)]), "flat_shape")
    graph = helper.make_graph(list(_nodes()), "churn", inputs, outputs, [shape])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(ML, 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="gpurt")


def customers() -> dict[str, np.ndarray]:
    """Feeds for five rows, with gaps and a region that the model has never seen."""
    numbers = {
        "months": [3, 48, 10, np.nan, 30],
        "spend": [25, 95, np.nan, 70, 35],
        "tickets": [4, 0, 1, np.nan, 6],
    }
    strings = {
        "plan": ["basic", "pro", "plus", "plus", "basic"],
        "region": ["south", "north", "west", "overseas", "south"],
    }
    feeds = {name: np.array(values, np.float32) for name, values in numbers.items()}
    feeds |= {name: np.array(values, object) for name, values in strings.items()}
    return {name: column[:, None] for name, column in feeds.items()}


def _nodes() -> Iterator[NodeProto]:
    def node(name: str, op_type: str, inputs: list[str], *outputs: str, **rest: Any) -> NodeProto:
        domain = "" if op_type in ("Concat", "Reshape") else ML
        return helper.make_node(op_type, inputs, outputs, name, domain=domain, **rest)

    means, deviations = np.array(list(NUMBERS.values())).T
    yield node("numbers", "Concat", list(NUMBERS), "raw", axis=1)
    yield node(
        "fill",
        "Imputer",
        ["raw"],
        "filled",
        imputed_value_floats=means,
        replaced_value_float=np.nan,
    )
    yield node("scale", "Scaler", ["filled"], "scaled", offset=means, scale=1 / deviations)
    for name, values in CATEGORIES.items():
        yield node(f"encode_{name}", "OneHotEncoder", [name], f"{name}_hot", cats_strings=values)
    yield node("categories", "Concat", [f"{name}_hot" for name in CATEGORIES], "hot", axis=2)
    yield node("flatten", "Reshape", ["hot", "flat_shape"], "flat")
    yield node("join", "Concat", ["scaled", "flat"], "features", axis=1)
    yield node("trees", "TreeEnsembleClassifier", ["features"], "label", "votes", **_forest())
    yield node("zip", "ZipMap", ["votes"], "probability", classlabels_strings=CLASSES)


def _forest() -> dict[str, list[Any]]:
    """The trees as the operator wants them: one list for each field of a node or of a vote."""
    nodes: list[tuple[Any, ...]] = []
    votes: list[tuple[Any, ...]] = []

    def add(tree: int, ids: Iterator[int], at: Split | float) -> int:
        node, place = next(ids), len(nodes)
        if isinstance(at, Split):
            mean, deviation = NUMBERS.get(at.feature, (0.0, 1.0))
            test = "BRANCH_LEQ", FEATURES.index(at.feature), (at.threshold - mean) / deviation
            children = add(tree, ids, at.up_to), add(tree, ids, at.above)
            nodes.insert(place, (tree, node, *test, *children))
        else:
            nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0))
            # With two classes, a leaf has one vote: under id 0, the chance of the second class.
            votes.append((tree, node, 0, (1 - at) / len(TREES)))
        return node

    for tree, root in enumerate(TREES):
        add(tree, itertools.count(), root)
    node_fields = "treeids nodeids modes featureids values truenodeids falsenodeids"
    vote_fields = "treeids nodeids ids weights"
    return {
        f"{prefix}_{field}": list(column)
        for prefix, fields, rows in [("nodes", node_fields, nodes), ("class", vote_fields, votes)]
        for field, column in zip(fields.split(), zip(*rows, strict=True), strict=True)
    } | {"classlabels_strings": CLASSES}
