import numpy as np
import pytest

import gpurt

from forests import AWKWARD, TESTS, Branch, attributes, evaluate, random_tree
from models import (
    INF,
    NAN,
    assert_same,
    f16,
    f32,
    f64,
    graph,
    i64,
    one_node,
    run_onnxruntime,
    run_op,
    session,
    text,
    u8,
)


def regress(device, x, *trees, targets=1, dtype=np.float32, **options):
    listed = attributes("target", *trees, dtype=dtype)
    return run_op(device, "TreeEnsembleRegressor", x, n_targets=targets, **listed, **options)


def classify(device, x, tree, **options):
    return run_op(
        device, "TreeEnsembleClassifier", x, outputs=2, **attributes("class", tree), **options
    )


def balanced(low, high):
    """A tree that rounds down to an integer from `low` to `high - 1`."""
    middle = (low + high) // 2
    if high - low == 1:
        return {0: float(low)}
    return Branch(0, "LT", middle, balanced(low, middle), balanced(middle, high))


def logistic(scores):
    return f32(1 / (1 + np.exp(-f64(scores))))


@pytest.mark.parametrize(
    ("inputs", "thresholds", "targets", "votes", "aggregate"),
    [
        (np.float32, np.float32, 1, "all", "SUM"),
        (np.float32, np.float64, 3, "by tree", "SUM"),
        (np.float64, np.float64, 11, "all", "AVERAGE"),
        (np.float64, np.float32, 3, "by leaf", "MIN"),
        (np.float32, np.float32, 4, "by tree", "MAX"),
    ],
)
@pytest.mark.parametrize("modes", [tuple(TESTS), ("LEQ", "LT", "GT", "GTE")])
def test_random_forests_on_awkward_values(
    device, inputs, thresholds, targets, votes, aggregate, modes
):
    rng = np.random.default_rng(targets)

    def tree():
        own = [int(rng.integers(max(targets - 1, 1)))]

        def leaf():
            chosen = {"all": range(targets), "by tree": own, "by leaf": [rng.integers(targets)]}
            return {int(k): rng.integers(-99, 99) / 8 for k in chosen[votes]}

        return random_tree(rng, 7, [np.array(AWKWARD, thresholds)] * 5, leaf, modes)

    trees = [tree() for _ in range(12)]
    listed = attributes("target", *trees, dtype=thresholds)
    options = {"n_targets": targets, "aggregate_function": aggregate}
    model, _ = one_node("TreeEnsembleRegressor", [np.zeros((1, 6), inputs)], **options, **listed)
    loaded = session(model, device)
    combine = {"SUM": sum, "AVERAGE": lambda v: sum(v) / len(trees), "MIN": min, "MAX": max}
    for rows in (0, 1, 3, 37, 300):
        x = rng.choice(np.array(AWKWARD, inputs), (rows, 6))
        with np.errstate(over="ignore"):
            x = np.where(
                rng.random(x.shape) < 0.3, np.nextafter(x, inputs(rng.choice([-INF, INF]))), x
            )
        assert_same(
            loaded.run(None, {"x0": x}), [f32(evaluate(trees, x, targets, combine[aggregate]))]
        )


@pytest.mark.parametrize("targets", [1, 8, 9])
@pytest.mark.parametrize("modes", [("LEQ", "GT"), ("LT", "EQ", "NEQ")])
def test_trees_of_every_size_on_batches_around_a_tile(device, modes, targets):
    """The CPU takes a small tree whole, a large one's top, and none of one whose paths meet."""
    rng, values = np.random.default_rng(targets), np.arange(40.0)

    def leaf():
        return {k: rng.integers(-99, 99) / 8 for k in range(targets)}

    trees = [random_tree(rng, depth, [values] * 4, leaf, modes, 0.03) for depth in (0, 2, 7, 8, 10)]
    trees.append(Branch(0, "LT", 20, Branch(1, "LT", 20, trees[1], leaf()), trees[1]))
    x = f32(rng.choice([*values, NAN], (513, 4)))
    listed = attributes("target", *trees)
    model, _ = one_node("TreeEnsembleRegressor", [x], n_targets=targets, **listed)
    loaded, want = session(model, device), f32(evaluate(trees, x, targets))
    for rows in (8, 9, 129, 256, 513):
        assert_same(loaded.run(None, {"x0": x[-rows:]}), [want[-rows:]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [14, 15, 16, 254, 255, 256, 4095])
def test_each_value_finds_its_place_among_the_thresholds(device, count, dtype):
    x = np.array([-INF, *np.arange(-1, count + 2), INF], dtype)[:, None]
    assert_same(regress(device, x, balanced(0, count + 1), dtype=dtype), f32(x.clip(0, count)))


def test_a_chain_150_deep_with_shared_children(device):
    tree, shared = {0: -1.0}, Branch(1, "LT", 0, {0: 5.0}, {0: 7.0})
    for level in range(150):
        tree = Branch(level % 2, "EQ" if level % 3 else "GT", level, shared, tree)
    x = np.random.default_rng(0).integers(-40, 160, (200, 2)).astype(np.float32)
    assert_same(regress(device, x, tree), f32(evaluate([tree], x, 1)))


def test_shared_children_do_not_multiply(device):
    tree = {0: 3.0}
    for level in range(80):  # 2**80 paths
        tree = Branch(0, "LEQ", level, tree, tree)
    assert_same(regress(device, f32([[5], [70]] * 4), tree), f32([[3]] * 8))


def test_a_tree_too_large_for_16_bit_fields(device):
    x = f32(np.random.default_rng(0).integers(0, 70_000, (50, 1)))
    assert_same(regress(device, x, balanced(0, 70_000)), x)


def test_more_features_than_shared_memory_holds(device):
    trees = [Branch(i, "GT", 0.5, {0: 1.0}, {0: 0.0}) for i in range(12_000)]
    x = f32(np.random.default_rng(0).integers(0, 2, (5, 12_000)))
    assert_same(regress(device, x, *trees), x.sum(axis=1, keepdims=True))


def test_a_lone_leaf_and_a_base_value_after_averaging(device):
    trees = {0: 6.0}, Branch(0, "LT", 1, {0: 2.0}, {0: 4.0})
    options = {"aggregate_function": "AVERAGE", "base_values": [10.0]}
    assert_same(regress(device, f32([[0], [NAN]]), *trees, **options), f32([[14], [15]]))
    assert_same(regress(device, np.zeros((6, 0), np.float32), {0: 6.0}), f32([[6]] * 6))


def test_a_vector_is_one_row_and_integers_are_numbers(device):
    assert_same(regress(device, i64([0, 3]), Branch(1, "GT", 2.5, {0: 1.0}, {0: 2.0})), f32([[1]]))


def test_a_declared_double_output_is_honoured(device):
    listed = attributes("target", Branch(0, "LT", 0.1, {0: 0.1}, {0: 0.7}), dtype=np.float64)
    for tail in (
        "y = ai.onnx.ml.TreeEnsembleRegressor(x)",
        "t = ai.onnx.ml.TreeEnsembleRegressor(x) y = Identity(t)",
    ):
        model = graph(
            f"g (double[N, 1] x) => (double[N, 1] y) {{ {tail} }}", TreeEnsembleRegressor=listed
        )
        assert_same(
            session(model, device).run(None, {"x": f64([[0], [0.1]])}), [f64([[0.1], [0.7]])]
        )


@pytest.mark.parametrize(
    ("leaves", "options", "labels", "scores"),
    [
        ((0.5, 0.75), {}, [4, 9], f32([[0.5, 0.5], [0.25, 0.75]])),
        ((-2.0, 0.25), {}, [4, 9], f32([[2, -2], [-0.25, 0.25]])),
        ((0.25, 2.0), {"post_transform": "LOGISTIC"}, [9, 9], logistic([[-0.25, 0.25], [-2, 2]])),
        (
            (0.25, 2.0),
            {"post_transform": "LOGISTIC", "base_values": [-1.0]},
            [4, 9],
            logistic([[0.75, -0.75], [-1, 1]]),
        ),
    ],
)
def test_one_column_of_votes_for_two_classes(device, leaves, options, labels, scores):
    tree = Branch(0, "LT", 1, {0: leaves[0]}, {0: leaves[1]})
    got = classify(device, f32([[0], [1]]), tree, classlabels_int64s=[4, 9], **options)
    assert_same(got, [i64(labels), scores], rtol=1e-6)


def test_string_labels_the_first_tie_and_a_softmax_that_could_overflow(device):
    tree = Branch(0, "LT", 1, {0: 0.0, 1: 3.0, 2: 3.0}, {0: 900.0, 1: 0.0, 2: 0.0})
    got = classify(
        device, f32([[0], [1]]), tree, classlabels_strings=["x", "y", "z"], post_transform="SOFTMAX"
    )
    low, high = f64([1, np.exp(3)]) / (1 + 2 * np.exp(3))
    assert_same(got, [text(["y", "x"]), f32([[low, high, high], [1, 0, 0]])], rtol=1e-6)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
def test_post_transforms_match_onnxruntime(device, transform):
    tree = Branch(0, "LT", 1, {0: 0.1, 1: 0.0, 2: 0.8}, {0: 0.7, 1: 0.2, 2: 0.4})
    options = {
        "classlabels_int64s": [1, 2, 3],
        "post_transform": transform,
        **attributes("class", tree),
    }
    model, feeds = one_node("TreeEnsembleClassifier", [f32([[0], [1]])], outputs=2, **options)
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds), rtol=1e-4)


def split_lists(dtype=np.float32, **changes):
    """Two trees for `TreeEnsemble`, the second of which is a branch of the first."""
    return {
        "ml": 5,
        "n_targets": 2,
        "tree_roots": [0, 1],
        "nodes_modes": u8([6, 6]),
        "nodes_featureids": [0, 0],
        "nodes_splits": np.zeros(2, dtype),
        "nodes_missing_value_tracks_true": [0, 1],
        "membership_values": np.array([0, 33, NAN, -2.5, 700, NAN], dtype),
        "nodes_trueleafs": [1, 1],
        "nodes_truenodeids": [0, 1],
        "nodes_falseleafs": [0, 1],
        "nodes_falsenodeids": [1, 2],
        "leaf_targetids": [0, 1, 1],
        "leaf_weights": np.array([1, 10, 100], dtype),
    } | changes


@pytest.mark.parametrize("make", [f16, f32, f64])
def test_set_membership_in_trees_that_share_splits(device, make):
    x = make([[-0.0], [33], [1], [-2.5], [700], [NAN], [0.5]])
    want = make([[1, 100], [1, 100], [0, 200], [0, 20], [0, 20], [0, 20], [0, 200]])
    assert_same(run_op(device, "TreeEnsemble", x, **split_lists(x.dtype)), want)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [8, 0, 0]}, "node 8 of tree 0"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature id"),
        ({"nodes_featureids": [2, 0, 0]}, "2 features, expected at least 3"),
        ({"nodes_modes": ["BRANCH_UP", "LEAF", "LEAF"]}, "BRANCH_UP"),
        ({"nodes_values": [1.0]}, "differ in length"),
        ({"target_ids": [0, 1]}, "target id"),
        ({"target_treeids": [0, 4]}, "tree 4"),
        ({"base_values": [1.0, 2.0]}, "base values"),
        ({"post_transform": "CUBE"}, "CUBE"),
        ({"n_targets": 2**40}, "targets"),
    ],
)
def test_damaged_trees_are_refused(device, changes, words):
    listed = (
        attributes("target", Branch(0, "LT", 1, {0: 1.0}, {0: 2.0})) | {"n_targets": 1} | changes
    )
    with pytest.raises(gpurt.Error, match=f"TreeEnsembleRegressor.*{words}"):
        run_op(device, "TreeEnsembleRegressor", f32([[1, 2]]), **listed)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tree_roots": [2]}, "root"),
        ({"nodes_truenodeids": [3, 1]}, "leaf id"),
        ({"nodes_falseleafs": [0, 0], "nodes_falsenodeids": [1, 0]}, "cycle"),
        ({"membership_values": f32([1, NAN])}, "1 sets for 2"),
        ({"nodes_modes": u8([6, 9])}, "sets|mode"),
    ],
)
def test_damaged_split_lists_are_refused(changes, words):
    with pytest.raises(gpurt.ModelError, match=words):
        run_op("cpu", "TreeEnsemble", f32([[1]]), **split_lists(**changes))
