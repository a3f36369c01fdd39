"""Each way in which the GPU lays out trees, counts votes and tiles rows gives the exact answer."""

import math

import numpy as np
import pytest

from forests import Branch, attributes, evaluate, random_tree
from models import INF, NAN, assert_same, f32, graph, one_node, session

VALUES = np.arange(12.0)


def regressor(trees, width, targets=1, dtype=np.float32, **options):
    listed = attributes("target", *trees, dtype=dtype)
    x = [np.zeros((1, width), np.float32)]
    return one_node("TreeEnsembleRegressor", x, n_targets=targets, **listed, **options)[0]


def oblivious_tree(rng, depth, leaf):
    tests = [(int(rng.integers(5)), "GT", float(rng.choice(VALUES))) for _ in range(depth)]

    def grow(level):
        return leaf() if level == depth else Branch(*tests[level], grow(level + 1), grow(level + 1))

    return grow(0)


def vine(rng, depth, leaf):
    tree = leaf()
    for _ in range(depth):
        tree = Branch(int(rng.integers(5)), "LT", float(rng.integers(2)), leaf(), tree)
    return tree


def bushy_tree(rng, depth, leaf):
    return random_tree(rng, depth, [VALUES] * 5, leaf, ("LT", "GTE", "NEQ"), stop=0.05)


def ranged_tree(rng, depth, leaf):
    return random_tree(rng, depth, [VALUES] * 5, leaf, ("LT", "GT"), stop=0.05)


SHAPES = {  # and the layout that each should get, as it appears in the kernel's mangled name
    "complete": (ranged_tree, 5, "CompleteILi5ELb0"),
    "oblivious": (oblivious_tree, 4, "CompleteILi4ELb1"),
    "deep": (vine, 30, "LinkedItLb0"),
    "sets": (bushy_tree, 5, "LinkedItLb1"),
}


def forest(shape, count, targets, by_tree=False):
    rng, (grow, depth, _) = np.random.default_rng(count), SHAPES[shape]

    def tree(i):
        voters = [i * i % targets] if by_tree else range(targets)  # some targets get no tree
        return grow(rng, depth - i % 2, lambda: {k: rng.integers(-99, 99) / 8 for k in voters})

    return list(map(tree, range(count))), f32(rng.choice([*VALUES, NAN], (70, 5)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("count", "targets", "by_tree"), [(1, 2, False), (3, 35, False), (41, 1, False), (21, 5, True)]
)
def test_every_layout_for_any_number_of_trees_and_targets(device, shape, count, targets, by_tree):
    trees, x = forest(shape, count, targets, by_tree)
    loaded, want = session(regressor(trees, 5, targets), device), f32(evaluate(trees, x, targets))
    for rows in (1, 5, 33, 70):
        assert_same(loaded.run(None, {"x0": x[-rows:]}), [want[-rows:]])


@pytest.mark.cuda
@pytest.mark.parametrize("shape", SHAPES)
def test_the_trees_shape_chooses_the_layout(measure, shape):
    trees, x = forest(shape, 41, 1)
    loaded = session(regressor(trees, 5), "cuda")
    with measure() as used:
        loaded.run(None, {"x0": x})
    assert SHAPES[shape][2] in used.kernels[0]
    assert "FixedPoint" in used.kernels[0]


@pytest.mark.parametrize("shape", ["complete", "sets"])
def test_batches_that_fill_the_largest_tiles(device, shape):
    trees, x = forest(shape, 41, 1)
    loaded, want = session(regressor(trees, 5), device), f32(evaluate(trees, x, 1))
    for rows in (40_001, 70_001):
        got = loaded.run(None, {"x0": np.resize(x, (rows, 5))})
        assert_same(got, [np.resize(want, (rows, 1))])


@pytest.mark.parametrize("features", [31, 33, 256, 257, 1100])
def test_forests_on_either_side_of_a_tiles_width(device, features):
    trees = [Branch(i, "GT", i % 7, {0: float(i)}, {0: 0.0}, i % 2) for i in range(features)]
    x = f32(np.random.default_rng(0).choice([*VALUES, NAN], (70, features)))
    got = session(regressor(trees, features), device).run(None, {"x0": x})
    assert_same(got, [f32(evaluate(trees, x, 1))])


@pytest.mark.parametrize("thresholds", [4092, 4093, 4094, 4095])
def test_features_on_either_side_of_a_short_tests_bins(device, thresholds):
    trees = [Branch(0, "GT", i, {0: 1.0}, {0: 0.0}, i % 2) for i in range(thresholds)]
    trees.append(Branch(0, "LT", NAN, {0: 0.5}, {0: 0.0}))  # a range that holds no bin
    x = f32([[-INF], [0], [0.5], [thresholds - 1], [INF], [NAN]])
    assert_same(
        session(regressor(trees, 1), device).run(None, {"x0": x}), [f32(evaluate(trees, x, 1))]
    )


@pytest.mark.parametrize(
    "weights",
    [
        [1e7, 0.1, -1e7],  # float32 sums would lose the middle one
        [3e38, 3e38, -3e38, -2e38],
        [1e-45, 3e-45, 1e-39],
        [0.99999994] * 700 + [2.0**-28],
        [1.0, 2.0, 1e-30],  # too far apart for fixed point
        [1.0, INF],
        [1.0, NAN],
        [0.0, 0.0],
    ],
)
def test_a_sum_of_votes_is_rounded_once(device, weights):
    """The last weight is in a leaf of its own, which a second row reaches alone."""
    trees = [Branch(0, "LT", 1, {0: weight}, {0: 0.0}) for weight in weights[:-1]]
    trees.append(Branch(0, "LT", 2, {0: weights[-1]}, {0: 0.0}))
    got = session(regressor(trees, 1), device).run(None, {"x0": f32([[0], [1]])})
    assert_same(got, [f32([[math.fsum(f32(weights).tolist())], weights[-1:]])])


def test_double_votes_keep_all_their_bits(device):
    trees = [Branch(0, "LT", 1, {0: weight}, {0: 0.0}) for weight in (1 + 2.0**-50, 2.0**-51)]
    model = graph(
        "g (double[N, 1] x) => (double[N, 1] y) { y = ai.onnx.ml.TreeEnsembleRegressor(x) }",
        TreeEnsembleRegressor=attributes("target", *trees, dtype=np.float64),
    )
    (got,) = session(model, device).run(None, {"x": np.zeros((1, 1))})
    assert got.item() == 1 + 2.0**-50 + 2.0**-51
