"""Join trees that a model scores one by one and then adds up, as an isolation forest's export does.

Whatever is computed from one tree's output alone depends only on the leaf. So it is computed at
load, for each leaf, and becomes that leaf's vote in a forest that stands for the whole sum.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpurt import dtypes
from gpurt.graph import Graph, Node
from gpurt.ml.scoring import Aggregate, Scoring, Transform
from gpurt.ml.trees import Trees, joined
from gpurt.ops.binding import evaluate
from gpurt.passes.analyses.rows import keeps_rows
from gpurt.passes.matching.patterns import Patterns

_MAX_WIDTH = 64  # of a value that is tabulated for every leaf


@dataclass(frozen=True)
class _ByLeaf:
    tree: Node
    values: np.ndarray  # a row for each of its leaves
    nodes: tuple[Node, ...]  # those that computed it


def join_lone_trees(graph: Graph) -> Graph:
    lone = set(filter(_is_lone_tree, graph.nodes))
    if len(lone) < 2 or not any(node.op_type == "Sum" for node in graph.nodes):
        return graph
    patterns, known = Patterns(graph), dict[str, _ByLeaf]()
    for node in graph.nodes:
        given = [known.get(name) for name in node.inputs if name and name not in graph.constants]
        terms = [term for term in given if term]
        if node in lone:
            known[node.outputs[0]] = _ByLeaf(node, _scores(node), (node,))
        elif terms and len(terms) == len(given):
            if len({term.tree for term in terms}) == 1:
                known |= _tabulated(node, graph, known)
            elif node.op_type == "Sum" and len(terms) == len(node.inputs):
                _join(patterns, node, terms)
    return patterns.result()


def _is_lone_tree(node: Node) -> bool:
    if node.op_type != "Forest":
        return False
    trees, scoring = node.attributes["trees"], node.attributes["scoring"]
    plain = scoring.labels is None and scoring.transform == Transform.NONE
    summed = scoring.aggregate == Aggregate.SUM and scoring.dtype != dtypes.FLOAT16
    return plain and summed and len(trees.roots) == 1 and trees.targets <= _MAX_WIDTH


@np.errstate(all="ignore")
def _scores(node: Node) -> np.ndarray:
    tree, scoring = node.attributes["trees"], node.attributes["scoring"]
    sums = np.zeros((tree.leaves, tree.targets))
    np.add.at(sums, (tree.vote_leaf, tree.vote_target), tree.vote_weight)
    return (sums + scoring.base).astype(scoring.dtype)


def _tabulated(node: Node, graph: Graph, known: dict[str, _ByLeaf]) -> dict[str, _ByLeaf]:
    """The node's outputs for each leaf, if it takes each row on its own and no leaf fails it."""
    small = not node.subgraphs and all(name and _is_small(graph, name) for name in node.outputs)
    if not small or not keeps_rows(node, graph, known.keys() & node.inputs):
        return {}
    inputs = [known[n].values if n in known else graph.constants.get(n) for n in node.inputs]
    if (results := evaluate(node, graph, inputs)) is None:
        return {}
    terms = [known[name] for name in node.inputs if name in known]
    nodes = *dict.fromkeys(seen for term in terms for seen in term.nodes), node
    pairs = zip(node.outputs, results, strict=False)
    return {name: _ByLeaf(terms[0].tree, values, nodes) for name, values in pairs}


def _is_small(graph: Graph, name: str) -> bool:
    match getattr(graph.types[name], "shape", None):
        case (_, int(width)):
            return 0 < width <= _MAX_WIDTH
        case shape:
            return shape is not None and len(shape) == 1


def _join(patterns: Patterns, total: Node, terms: list[_ByLeaf]) -> None:
    dtype, shapes = patterns.dtype(total.outputs[0]), {term.values.shape[1:] for term in terms}
    sources, trees = zip(*(_on_source(patterns, term.tree) for term in terms), strict=True)
    alike = len(set(sources)) == len(shapes) == len(min(shapes)) == 1
    if alike and dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
        voting = [_voting(tree, term.values) for tree, term in zip(trees, terms, strict=True)]
        scoring = Scoring(np.zeros(min(shapes)), dtype)
        builder = patterns.replace(total, total, *(node for term in terms for node in term.nodes))
        builder.emit("Forest", sources[:1], *total.outputs, trees=joined(voting), scoring=scoring)


def _on_source(patterns: Patterns, node: Node) -> tuple[str, Trees]:
    """A tree's input and the tree, both from before any choice of columns that feeds it."""
    graph, (name,), tree = patterns.graph, node.inputs, node.attributes["trees"]
    if (picker := patterns.producer(name, "Gather")) and picker.attributes["axis"] in (1, -1):
        source, columns = picker.inputs[0], graph.constants.get(picker.inputs[1])
        match graph.tensor(source).shape:
            case (_, int(width)) if columns is not None and columns.ndim == 1:
                if len(columns) >= tree.width and ((-width <= columns) & (columns < width)).all():
                    return source, replace(tree, feature=columns[tree.feature] % width)
    return name, tree


def _voting(tree: Trees, values: np.ndarray) -> Trees:
    leaf, target = np.indices(values.shape).reshape(2, -1)
    width, weights = values.shape[1], values.ravel()
    return replace(tree, targets=width, vote_leaf=leaf, vote_target=target, vote_weight=weights)
