"""Make one `Linear` of a network's last layer, its probabilities and the choice of a label."""

from __future__ import annotations

import numpy as np

from gpurt.dtypes import FLOAT16, INT64
from gpurt.graph import Graph, Node
from gpurt.ml.scoring import Mirror, Scoring, Transform
from gpurt.passes.matching.patterns import Patterns, either_way, rewritten

_MAX_CLASSES = 32  # one thread goes through all the scores of a row


def fuse_classifiers(graph: Graph) -> Graph:
    return rewritten(graph, _fuse, "Softmax", "Concat")


def _fuse(patterns: Patterns, last: Node) -> None:
    graph, (p,), is_binary = patterns.graph, last.outputs, last.op_type == "Concat"
    choice = next(filter(_picks_first_best, patterns.readers[p]), None)
    if not (choice or patterns.is_output(p)) or last.attributes["axis"] not in (1, -1):
        return
    link = _sigmoid_before(patterns, last) if is_binary else last
    if not link or not (layer := _layer(patterns, link)):
        return
    nodes, weights, bias = layer
    if len(bias) > (1 if is_binary else _MAX_CLASSES) or weights.dtype == FLOAT16:
        return

    how = (Transform.LOGISTIC, Mirror.MARGIN) if is_binary else (Transform.SOFTMAX, Mirror.NONE)
    places = np.arange(2 if is_binary else len(bias), dtype=INT64)
    steps, labels = _look_up(patterns, choice, places) if choice else ([], None)
    scoring = Scoring(bias.astype(np.float64), weights.dtype, *how, labels, by_probability=True)
    builder, x = patterns.replace(last, *nodes, link, last, *steps), nodes[0].inputs[0]
    label = steps[-1].outputs if steps else [INT64] if choice else []
    results = builder.emit_many("Linear", [x], [*label, p], weights=weights, scoring=scoring)
    if steps:
        patterns.replace(steps[-1])
    elif choice:
        axes = graph.add_constant("axes", np.array([1]))
        patterns.replace(choice, choice).emit("Unsqueeze", [results[0], axes], *choice.outputs)


def _picks_first_best(node: Node) -> bool:
    along_rows = node.op_type == "ArgMax" and node.attributes["axis"] in (1, -1)
    return along_rows and not node.attributes.get("select_last_index")


def _sigmoid_before(patterns: Patterns, concat: Node) -> Node | None:
    """The node that makes `p`, if this one joins `1 - p` and `p` and nothing else needs them."""
    p, rest = concat.inputs[-1], patterns.private_producer(concat.inputs[0], "Sub")
    if len(concat.inputs) != 2 or not rest or rest.inputs[1] != p:
        return None
    if len(patterns.readers[p]) != 2 or patterns.is_output(p):
        return None
    return patterns.producer(p, "Sigmoid") if patterns.scalar(rest.inputs[0], 2) == 1 else None


def _layer(patterns: Patterns, link: Node) -> tuple[list[Node], np.ndarray, np.ndarray] | None:
    """The product and the sum that the link reads, with their weights and bias."""
    graph, add = patterns.graph, patterns.private_producer(link.inputs[0], "Add")
    for sums, name in either_way(add) if add and not add.attributes else ():
        product, bias = patterns.private_producer(sums, "MatMul"), graph.constants.get(name)
        weights = graph.constants.get(product.inputs[1]) if product else None
        if not (add and product) or weights is None or bias is None or not weights.size:
            continue
        ranks = graph.tensor(product.inputs[0]).rank, weights.ndim
        if ranks == (2, 2) and bias.shape in (weights.shape[1:], (1, weights.shape[1])):
            return [product, add], weights, bias.ravel()
    return None


def _look_up(patterns: Patterns, choice: Node, places: np.ndarray) -> tuple[list[Node], np.ndarray]:
    """The nodes from the ArgMax to a vector of int64 labels, if there are any, and those labels."""
    extract = patterns.only_reader(choice.outputs[0], "ArrayFeatureExtractor")
    classes = patterns.graph.constants.get(extract.inputs[0]) if extract else None
    flatten = patterns.only_reader(extract.outputs[0], "Reshape") if extract else None
    if extract and flatten and classes is not None and classes.shape == places.shape:
        cast = patterns.only_reader(flatten.outputs[0], "Cast")
        steps = [choice, extract, flatten, *([cast] if cast else [])]
        is_vector = patterns.scalar(flatten.inputs[-1], 1) == -1
        if is_vector and classes.dtype.kind == "i" and patterns.dtype(*steps[-1].outputs) == INT64:
            return steps, classes.astype(INT64)
    return [] if choice.attributes["keepdims"] else [choice], places
