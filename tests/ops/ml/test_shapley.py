import math
from typing import Any, NamedTuple

import numpy as np
import pytest

import gpurt
from gpurt.engine import Request
from gpurt.graph import Graph
from gpurt.importers.native.ensembles import Ensemble, Nodes
from gpurt.ml.trees import Mode
from gpurt.ops.builder import Builder
from gpurt.symbols import symbol
from gpurt.types import TensorType

from forests import AWKWARD, TESTS
from models import INF, NAN, one_node


class Node(NamedTuple):
    cover: float
    votes: Any = None
    feature: int = 0
    mode: str = "LT"
    threshold: Any = 0.0  # or the members of a set
    missing: bool = False
    children: tuple = ()

    def side(self, row):
        x = float(row[self.feature])
        test = TESTS.get(self.mode, lambda x, members: x in members)
        return 0 if (self.missing if x != x else test(x, self.threshold)) else 1

    def share(self, child):
        return child.cover / self.cover if self.cover else 0.5


def ensemble(trees, width, targets, first_targets=None):
    """The nodes of each tree are followed by one that nothing leads to."""
    nodes, left, sizes, votes = [], [], [], None
    for root in trees:
        own = [root]
        for node in own:
            left.append(len(own) if node.children else -1)
            own += node.children
            votes = node.votes
        nodes += [*own, Node(NAN, votes)]
        left.append(-1)
        sizes.append(len(own) + 1)
    sets = {i: node.threshold for i, node in enumerate(nodes) if node.mode == "MEMBER"}
    value = np.zeros((len(nodes), 1 if votes is None else len(votes)))
    for i, node in enumerate(nodes):
        value[i] = 0 if node.children else node.votes
    listed = Nodes(
        sizes=np.int64(sizes),
        first_target=np.int64([0] * len(trees) if first_targets is None else first_targets),
        left=np.int64(left),
        right=np.int64(left) + 1,
        feature=np.int64([node.feature for node in nodes]),
        mode=np.int64([Mode[node.mode] for node in nodes]),
        threshold=np.float64([0 if i in sets else node.threshold for i, node in enumerate(nodes)]),
        missing_goes_left=np.array([node.missing for node in nodes], bool),
        value=value,
        cover=np.float64([node.cover for node in nodes]),
        member_node=np.int64([i for i, members in sets.items() for _ in members]),
        member_value=np.float64([member for members in sets.values() for member in members]),
    )
    return Ensemble.of(listed, width, targets)


def explainer(device, model, x, dtype, base=0.0, divisor=1.0):
    graph = Graph([], ["x"], [], {}, {"x": TensorType(x.dtype, (symbol(), x.shape[1]))})
    base = base + np.zeros(model.trees.targets)
    graph.outputs.append(model.contributions(Builder(graph), "x", base, np.dtype(dtype), divisor))
    engine = Request.of(one_node("Identity", [x])[0], device).load().with_graph(graph)
    return lambda x: engine.run(engine.outputs, {"x": x}, None)[0]


def expected(node, row, known):
    """The vote for each subset of features, where `known` is [features, subsets]."""
    if not node.children:
        return np.tile(node.votes, (known.shape[1], 1))
    return sum(
        np.where(known[node.feature], side == node.side(row), node.share(child))[:, None]
        * expected(child, row, known)
        for side, child in enumerate(node.children)
    )


def by_definition(tree, row):
    """[votes, features + 1], from every subset of the features."""
    width, subsets = len(row), np.arange(1 << len(row))
    known = subsets >> np.arange(width)[:, None] & 1
    worth, values = expected(tree, row, known), []
    for feature in range(width):
        without = subsets[known[feature] == 0]
        weights = [1 / (width * math.comb(width - 1, n)) for n in known[:, without].sum(axis=0)]
        values.append(weights @ (worth[without | 1 << feature] - worth[without]))
    return np.transpose([*values, worth[0]])


def by_leaves(node, row, path=None):
    """[features + 1] for the first vote, by counting each leaf's subsets of each size."""
    path, values = path or {}, np.zeros(len(row) + 1)
    for side, child in enumerate(node.children):
        share, taken = path.get(node.feature, (1.0, True))
        below = share * node.share(child), taken and side == node.side(row)
        values += by_leaves(child, row, path | {node.feature: below})
    if node.children:
        return values
    shares, taken = np.float64(list(path.values())).T
    by_size = np.eye(1, len(path)).repeat(len(path), axis=0)  # a row for each feature left out
    for i, others in enumerate(~np.eye(len(path), dtype=bool)):
        by_size[others] = shares[i] * by_size[others] + taken[i] * np.roll(by_size[others], 1, 1)
    weights = [1 / (len(path) * math.comb(len(path) - 1, n)) for n in range(len(path))]
    values[list(path)], values[-1] = (taken - shares) * (by_size @ weights), shares.prod()
    return values * node.votes[0]


def random_tree(rng, depth, width, votes, values):
    if depth == 0 or rng.random() < 0.2:
        return Node(float(rng.choice([0, 1, 7, 50, 1e4])), rng.normal(size=votes))
    children = tuple(random_tree(rng, depth - 1, width, votes, values) for _ in range(2))
    mode = str(rng.choice([*TESTS, "MEMBER", "MEMBER"]))
    threshold = rng.choice(values, rng.integers(20) if mode == "MEMBER" else None).tolist()
    cover = sum(child.cover for child in children) * rng.choice([1, 1, 0.9, 1.1])
    return Node(cover, None, rng.integers(width), mode, threshold, rng.random() < 0.5, children)


def chain(rng, features):
    """Each split sets a leaf aside, on a side drawn by lot. Rows near 0 follow it to its end."""
    node = Node(1.0, rng.normal(size=1))
    for feature in features:
        leaf = Node(node.cover * rng.choice([0.001, 0.1, 2]), rng.normal(size=1))
        side = int(rng.choice([1, -1]))
        test = feature, "LT", side * rng.uniform(1, 3), False
        node = Node(node.cover + leaf.cover, None, *test, (node, leaf)[::side])
    return node


def assert_close(got, want, dtype):
    assert (got.shape, got.dtype) == (want.shape, dtype)
    np.testing.assert_allclose(got, want, rtol=0, atol=3e-6 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_random_forests_give_the_values_of_the_definition(device, seed):
    rng = np.random.default_rng(seed)
    inputs, dtype = [(np.float32,) * 2, (np.float64,) * 2, (np.float32, np.float64)][seed % 3]
    targets, votes = [(1, 1), (4, 1), (3, 3), (5, 2)][seed % 4]
    values = np.array([*AWKWARD * 2, *range(40)], inputs)
    trees = [random_tree(rng, depth, 5, votes, values) for depth in (0, 1, 2, 4, 6, 7)]
    first, base = rng.integers(targets - votes + 1, size=len(trees)), rng.normal(size=targets)
    x = rng.choice(values, (12, 6))
    with np.errstate(over="ignore"):
        x = np.where(rng.random(x.shape) < 0.2, np.nextafter(x, inputs(rng.choice([-9, 9]))), x)
    want = np.zeros((len(x), targets, 7))
    want[:, :, -1] = base
    for tree, k in zip(trees, first, strict=True):
        want[:, k : k + votes] += [by_definition(tree, row) / 3 for row in x]

    explain = explainer(device, ensemble(trees, 6, targets, first), x, dtype, base, 3.0)
    for rows in (0, 1, 3, 12, 70, 261):
        chosen = rng.integers(len(x), size=rows)
        assert_close(explain(x[chosen]), want[chosen], dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("depth", "width"), [(8, 8), (9, 9), (17, 17), (70, 70), (200, 12)])
def test_long_paths_lose_no_accuracy(device, depth, width, dtype):
    rng = np.random.default_rng(depth)
    tree = chain(rng, rng.permutation(depth) % width)
    x = (rng.normal(size=(4, width)) * [[0], [0.7], [1], [9]]).astype(dtype)
    want = np.array([[by_leaves(tree, row)] for row in x])
    explain = explainer(device, ensemble([tree], width, 1), x, dtype)
    assert_close(explain(x), want, dtype)
    assert_close(explain(x.repeat(9, axis=0)), want.repeat(9, axis=0), dtype)


@pytest.mark.parametrize("depth", [3, 12])
def test_a_large_batch_gives_the_same_bits_in_every_run(device, depth):
    """Enough rows for a GPU to leave tours whole, in two tiles of which the last is not full."""
    rng = np.random.default_rng(depth)
    trees = [chain(rng, rng.integers(128, size=n)) for n in [depth, 3, 2, 1] * 16]
    x, chosen = rng.normal(size=(5, 128)).astype(np.float32), rng.integers(5, size=1100)
    want = np.array([[sum(by_leaves(tree, row) for tree in trees)] for row in x])
    explain = explainer(device, ensemble(trees, 128, 1), x, np.float32)
    first, *later = (explain(x[chosen]) for _ in range(3))
    assert_close(first, want[chosen], np.float32)
    np.testing.assert_array_equal(later, [first] * 2)


def test_a_path_of_thousands_of_features_is_refused(device):
    x, tree = np.zeros((1, 2049)), Node(1, [0])
    for feature in range(2049):
        tree = Node(tree.cover + 1, feature=feature, children=(tree, Node(1, [1])))
    with pytest.raises(gpurt.UnsupportedError, match="2048 features on a tree's path, not 2049"):
        explainer(device, ensemble([tree], 2049, 1), x, np.float64)(x)


@pytest.mark.parametrize("count", [0, 2])
def test_a_forest_without_splits_is_all_bias(device, count):
    x = np.ones((3, 2), np.float32)
    explain = explainer(device, ensemble([Node(0, [1.5])] * count, 2, 1), x, np.float32, 0.25)
    assert explain(x).tolist() == [[[0, 0, 0.25 + 1.5 * count]]] * 3


@pytest.mark.parametrize("size", [0, 1e-30, 1e30])
def test_votes_of_any_size(device, size):
    x, tree = np.float32([[-1], [1]]), Node(4, children=(Node(1, [4 * size]), Node(3, [0])))
    got = explainer(device, ensemble([tree], 1, 1), x, np.float32)(x)
    np.testing.assert_allclose(got[:, 0], size * np.array([[3, 1], [-1, 1]]), rtol=1e-6)


@pytest.mark.parametrize(
    ("cover", "vote"), [(NAN, 1), (INF, 1), (-1, 1), (1e300, 1), (1, NAN), (1, INF)]
)
def test_damaged_covers_and_votes_are_refused(device, cover, vote):
    x, tree = np.float32([[0]]), Node(1e-30, children=(Node(cover, [vote]), Node(1, [0])))
    with pytest.raises(gpurt.ModelError, match="SHAP"):
        explainer(device, ensemble([tree], 1, 1), x, np.float32)(x)
