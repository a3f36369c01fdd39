"""SHAP values of scikit-learn's trees, against the sum over all coalitions that defines them."""

import itertools
import math

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.linear_model import Ridge

import gpurt

from native import assert_same, numbers, target, words

X, ROWS = numbers(0, width=3), numbers(1, 5, width=3).to_numpy(np.float32)


def expected_vote(tree, row, known, node=0):
    """Of a row whose unknown features are shared out as the training rows were."""
    if (left := tree.children_left[node]) < 0:
        return tree.value[node].ravel()
    right, feature = tree.children_right[node], tree.feature[node]
    if feature in known:
        side = left if float(row[feature]) <= tree.threshold[node] else right
        return expected_vote(tree, row, known, side)
    weights = tree.weighted_n_node_samples[[left, right]]
    return np.average([expected_vote(tree, row, known, n) for n in (left, right)], 0, weights)


def shapley_values(worth, width):
    """`[outputs, width + 1]`, from what each coalition of features is `worth`."""
    values = [0] * width
    for order in itertools.permutations(range(width)):
        for i, feature in enumerate(order):
            values[feature] += (worth(order[: i + 1]) - worth(order[:i])) / math.factorial(width)
    return np.stack([*values, worth(())], axis=1)


def brute_force(margin):
    values = [shapley_values(lambda known, row=row: margin(row, known), 3) for row in ROWS]
    return np.stack(values)


@pytest.mark.parametrize(
    ("model", "count", "outputs"),
    [
        (ensemble.RandomForestRegressor(3, random_state=0), 0, 0),
        (ensemble.RandomForestClassifier(3, random_state=0), 2, 1),
        (ensemble.ExtraTreesClassifier(3, min_samples_leaf=3, random_state=0), 2, 1),
        (ensemble.RandomForestClassifier(3, max_depth=4, random_state=0), 3, slice(None)),
    ],
)
def test_forests(device, model, count, outputs):
    trees = [member.tree_ for member in model.fit(X, target(X, count)).estimators_]
    want = brute_force(lambda *given: np.mean([expected_vote(t, *given) for t in trees], axis=0))
    assert_same(gpurt.Predictor(model, device=device).contributions(ROWS), want[:, outputs])


def test_boosting(device):
    model = ensemble.GradientBoostingClassifier(n_estimators=3, subsample=0.7, random_state=0)
    start = model.fit(X, target(X, 3))._raw_predict_init(ROWS)[0]

    def margin(*given):
        votes = [[expected_vote(m.tree_, *given)[0] for m in stage] for stage in model.estimators_]
        return start + model.learning_rate * np.sum(votes, axis=0)

    assert_same(gpurt.Predictor(model, device=device).contributions(ROWS), brute_force(margin))


def test_histogram_boosting_credits_a_category_in_its_own_place(device):
    x = X.assign(town=words(0).astype("category"))
    model = ensemble.HistGradientBoostingRegressor(max_iter=3, categorical_features=["town"])
    model.set_params(min_samples_leaf=1).fit(x, x.town.cat.codes % 2)
    values = gpurt.Predictor(model, device=device).contributions(x)
    y = model.predict(x)
    assert_same(values, np.c_[0 * X, y - y.mean(), np.full(len(y), y.mean())])


@pytest.mark.parametrize(
    "model",
    [
        ensemble.IsolationForest(n_estimators=4, max_features=2, random_state=0),
        ensemble.HistGradientBoostingClassifier(max_iter=3),
        ensemble.BaggingClassifier(max_features=2, random_state=0),
    ],
)
def test_they_add_up_to_the_margin(device, model):
    fast = gpurt.Predictor(model.fit(X, target(X, 3)), device=device)
    assert_same(fast.contributions(ROWS).sum(axis=-1), fast.margin(ROWS))


def test_boosting_from_another_model_has_none():
    model = ensemble.GradientBoostingRegressor(init=Ridge(), n_estimators=2).fit(X, target(X))
    with pytest.raises(gpurt.UnsupportedError, match="has no contributions"):
        gpurt.Predictor(model, device="cpu").contributions(ROWS)
