"""Fuse preprocessing into one `Columns` node, and one-hot encodings into the model.

A forest or a linear model reads a category's code in place of its one-hot columns, so the wide
matrix is never written. What reaches a tree's comparisons is the same to the last bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpurt.graph import INTERNAL, Graph, Node
from gpurt.ml.columns import Column
from gpurt.ml.trees import Mode, Trees
from gpurt.ops.builder import Builder, Result
from gpurt.passes.analyses.features import Describer, Description, Feature, Hot


def fuse_features(graph: Graph) -> Graph:
    preprocessing = "Featurewise", "Lookup", "Take", "Indicator", "Columns", "Checked"
    if not any(node.op_type in preprocessing for node in graph.nodes):
        return graph
    describer, result = Describer(graph), graph.with_nodes([])
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            for new in reversed(_fused(node, result, describer) or [node]):
                result.nodes.append(new)
                needed.update(new.inputs)
    result.nodes.reverse()
    return result


def _fused(node: Node, graph: Graph, describer: Describer) -> list[Node] | None:
    is_model = node.op_type in ("Forest", "Linear")
    name = node.inputs[0] if is_model else node.outputs[0]
    description = describer.described.get(name)
    if description is None or len(description.nodes) < 2:
        return None
    if not any(seen.domain == INTERNAL for seen in description.nodes):
        return None  # no pipeline's preprocessing: a network's arithmetic is fused elsewhere
    type_, features = graph.tensor(name), description.features
    columns = [feature for feature in features if isinstance(feature, Column)]
    if type_.rank != 2 or type_.dtype.kind != "f":
        return None
    builder = Builder(graph, nodes=[]).standing_for(*description.nodes[::-1])
    if not is_model:
        if len(columns) == len(features) and len(node.outputs) == 1:
            _emit_columns(builder, columns, describer, description, name)
        return builder.nodes
    if len(columns) == len(features):
        return None  # its input is fused on its own

    depths = {feature.code: feature.depth for feature in features if isinstance(feature, Hot)}
    attributes = dict(node.attributes)
    if node.op_type == "Forest":
        if attributes["trees"].width > len(features):
            return None
        slots = {column: len(columns) + i for i, column in enumerate(depths)}
        attributes["trees"] = _on_codes(attributes["trees"], features, slots)
    else:
        weights = attributes["weights"]
        if len(weights) != len(features) or not _can_gather(weights, features):
            return None
        attributes["weights"] = _gathered(weights, features, depths)
        attributes["depths"] = tuple(depths.values())
    compact = _emit_columns(builder, [*columns, *depths], describer, description, type_.dtype)
    return [*builder.nodes, replace(node, inputs=(compact,), attributes=attributes)]


def _emit_columns(
    builder: Builder, columns: list[Column], describer: Describer, whole: Description, y: Result
) -> str:
    every = [*columns, *describer.lost_checks(whole)]
    positions = {source: i for i, source in enumerate(dict.fromkeys(c.source for c in every))}
    recipes = [replace(column, source=positions[column.source]) for column in every]
    inputs, width = [describer.sources[source] for source in positions], len(columns)
    return builder.emit("Columns", inputs, y, columns=recipes[:width], guards=recipes[width:])


def _on_codes(trees: Trees, features: Sequence[Feature], slots: dict[Column, int]) -> Trees:
    """The trees over the compact matrix, where a one-hot column is a test on the code."""
    is_hot = np.array([isinstance(feature, Hot) for feature in features])
    hots = [feature for feature in features if isinstance(feature, Hot)]
    slot, rank = np.cumsum(~is_hot) - 1, np.cumsum(is_hot) - 1
    slot[is_hot] = [slots[hot.code] for hot in hots]

    splits = np.flatnonzero(is_hot[trees.feature])
    own = rank[trees.feature[splits]]
    off, on = np.array([hot.values for hot in hots], np.float64)[own].T
    children, mode, threshold = trees.children.copy(), trees.mode.copy(), trees.threshold.copy()
    for side, values in enumerate((on, off)):
        children[splits, side] = trees.children[splits, 1 - trees.decide(splits, values)]
    mode[splits], threshold[splits] = Mode.EQ, np.array([hot.position for hot in hots])[own]
    members = ~is_hot[trees.feature[trees.member_split]]
    return replace(
        trees,
        feature=slot[trees.feature],
        mode=mode,
        threshold=threshold,
        missing_is_true=trees.missing_is_true & ~is_hot[trees.feature],
        children=children,
        member_split=trees.member_split[members],
        member_value=trees.member_value[members],
    )


def _can_gather(weights: np.ndarray, features: Sequence[Feature]) -> bool:
    """`_gathered` adds a column's "off" term and takes it away again, so it must not be huge."""
    values = [feature.values for feature in features if isinstance(feature, Hot)]
    return bool(np.isfinite(weights).all() and np.abs(values).max() < 2**24)


def _gathered(
    weights: np.ndarray, features: Sequence[Feature], depths: dict[Column, int]
) -> np.ndarray:
    """The numbers' weights, and then what each code of each encoding adds to the scores."""
    tables = {code: np.zeros((depth + 1, weights.shape[1])) for code, depth in depths.items()}
    shared = {code: np.zeros(weights.shape[1]) for code in depths}
    with np.errstate(all="ignore"):
        for feature, row in zip(features, weights.astype(np.float64), strict=True):
            if isinstance(feature, Hot):
                off, on = feature.values.astype(np.float64)
                shared[feature.code] += off * row
                tables[feature.code][feature.position] += (on - off) * row
        numbers = weights[[isinstance(feature, Column) for feature in features]]
        return np.concatenate([numbers, *(tables[code] + shared[code] for code in depths)])
