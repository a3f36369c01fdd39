"""Trees, forests, boosting and isolation forests, against scikit-learn's own answers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge

import gpurt

from native import assert_agrees, assert_same, numbers, target, words

LABELS = [np.array(["top", "low", "mid", "nil"]), np.array([7, -1, 30, 2]), np.arange(4.0)]
SEEDS = range(8)


def draw(rng, *options):
    return options[rng.integers(len(options))]


def splits_of(model):
    if hasattr(model, "_predictors"):
        nodes = np.concatenate([p.nodes for stage in model._predictors for p in stage])
        return nodes["feature_idx"], nodes["num_threshold"]
    trees = [member.tree_ for member in np.ravel(getattr(model, "estimators_", [model]))]
    return np.concatenate([t.feature for t in trees]), np.concatenate([t.threshold for t in trees])


def awkward(rng, model, missing=0.0):
    """Rows on the model's thresholds and one step beside them, in one of several dtypes."""
    x, (features, thresholds) = numbers(rng.integers(99), 120, missing=missing), splits_of(model)
    for i, name in enumerate(x):
        if (own := thresholds[(features == i) & (np.abs(thresholds) < 1e30)]).size:
            values = rng.choice(own, 60).astype(draw(rng, np.float32, np.float64))
            steps = rng.choice([-1, 0, 1], 60).astype(values.dtype)
            x.loc[rng.permutation(len(x))[:60], name] = np.nextafter(values, values + steps)
    if rng.random() < 0.2:
        return x.fillna(0).round().astype(np.int64)
    return x.astype(draw(rng, np.float32, np.float64))


def nan_share(rng, model):
    """Some share of NaN, if this release lets the model have any."""
    try:
        x = numbers(0, 20, missing=0.3)
        model.fit(x, np.arange(20) % 2).predict(x)
    except ValueError:
        return 0.0
    return draw(rng, 0.0, 0.15)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_random_forests(device, task, seed):
    rng = np.random.default_rng([seed, len(task)])
    family = ["RandomForest", "ExtraTrees", "DecisionTree", "ExtraTree"][seed % 4]
    options = {"max_depth": draw(rng, None, 1, 4), "min_samples_leaf": draw(rng, 1, 1, 4, 200)}
    if hasattr(ensemble, family + task):
        model = getattr(ensemble, family + task)(draw(rng, 1, 5, 9), random_state=seed, **options)
    else:
        model = getattr(tree, family + task)(random_state=seed, **options)
    missing = nan_share(rng, model)
    x, labels = numbers(seed, missing=draw(rng, 0.0, missing)), draw(rng, *LABELS)
    y = [
        target(x[columns])
        if task == "Regressor"
        else labels[target(x[columns], draw(rng, 1, 2, 4))]
        for columns in draw(rng, [x.columns], [x.columns], [["x0", "x1"], ["x2"]])
    ]
    model.fit(x, np.stack(y, axis=1) if len(y) > 1 else y[0], rng.uniform(0.5, 2, len(x)))
    rows = awkward(rng, model, missing)
    fast = assert_agrees(model, rows, device)
    assert_same(fast.apply(rows), model.apply(rows).reshape(len(rows), -1))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_boosting(device, seed):
    rng, x = np.random.default_rng(seed), numbers(seed)
    options = {"n_estimators": 5, "learning_rate": rng.uniform(0.05, 1), "random_state": seed}
    if count := [2, 0, 3, 2][seed % 4]:
        loss = draw(rng, "log_loss", "exponential") if count == 2 else "log_loss"
        certain = [DummyClassifier(strategy="most_frequent"), tree.DecisionTreeClassifier()]
        init = draw(
            rng, None, "zero", ensemble.HistGradientBoostingClassifier(max_iter=2), *certain
        )
        model = ensemble.GradientBoostingClassifier(loss=loss, init=init, **options)
        model.fit(x, draw(rng, *LABELS)[target(x, count)])
    else:
        loss = draw(rng, "squared_error", "absolute_error", "huber", "quantile")
        init = draw(rng, None, "zero", tree.DecisionTreeRegressor(max_depth=2))
        model = ensemble.GradientBoostingRegressor(loss=loss, init=init, **options)
        model.fit(x, target(x))
    rows = awkward(rng, model).astype(np.float64)
    fast = assert_agrees(model, rows, device)
    assert_same(fast.margin(rows), (model.decision_function if count else model.predict)(rows))
    leaves = model.apply(rows.to_numpy()).reshape(len(rows), -1)
    assert_same(fast.apply(rows), leaves.astype(np.int64))


def test_a_linear_start_is_computed_in_float32(device):
    x, rows = numbers(0), numbers(1)
    regressor = ensemble.GradientBoostingRegressor(init=Ridge(), n_estimators=3)
    classifier = ensemble.GradientBoostingClassifier(init=LogisticRegression(), n_estimators=3)
    for model, count, method in [(regressor, 0, "predict"), (classifier, 3, "predict_proba")]:
        fast = gpurt.Predictor(model.fit(x, target(x, count)), device=device)
        got, want = (getattr(each, method)(rows) for each in (fast, model))
        assert got.dtype == want.dtype
        assert_same(got.astype(np.float32), want.astype(np.float32))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_histogram_boosting(device, seed):
    rng = np.random.default_rng(seed)
    x, categorical = numbers(seed, missing=draw(rng, 0, 0.15)), draw(rng, None, ["town", "code"])

    def with_categories(frame, missing, codes):
        town = words(rng.integers(99), len(frame), missing=missing).astype("category")
        frame = frame.assign(code=rng.choice(codes, len(frame)))
        frame.insert(1, "town", town)
        return frame

    if categorical:
        x = with_categories(x, draw(rng, 0, 0.1), np.arange(0, 120, 3))
        x["town"] = x["town"].cat.remove_categories("Lima") if seed % 3 else x["town"]
    options = {"max_iter": 4, "min_samples_leaf": 3, "categorical_features": categorical}
    if count := [2, 0, 3, 0][seed % 4]:
        model = ensemble.HistGradientBoostingClassifier(**options)
        model.fit(x, draw(rng, *LABELS)[target(x, count)])
    else:
        loss = draw(rng, "squared_error", "absolute_error", "gamma", "poisson", "quantile")
        model = ensemble.HistGradientBoostingRegressor(loss=loss, quantile=0.3, **options)
        model.fit(x, np.exp(target(x)))
    rows = awkward(rng, model, missing=0.1).astype(np.float64)
    rows.iloc[:2] = np.array([[np.inf], [-np.inf]]) * np.ones(4)
    if categorical:
        rows = with_categories(rows, 0.1, [*range(0, 120, 6), 1, -3, 3.5, np.nan, 1e9])
    fast = assert_agrees(model, rows, device)
    assert_same(fast.margin(rows), model._raw_predict(rows).squeeze())


@pytest.mark.parametrize("seed", SEEDS)
def test_random_isolation_forests(device, seed):
    rng = np.random.default_rng(seed)
    model = ensemble.IsolationForest(
        n_estimators=7,
        max_samples=draw(rng, "auto", 1, 2, 17),
        max_features=draw(rng, 1.0, 2),
        contamination=draw(rng, "auto", 0.1),
        random_state=seed,
    )
    missing = nan_share(rng, model)
    model.fit(numbers(seed, missing=missing))
    assert_agrees(model, awkward(rng, model, missing), device)


def test_rows_that_score_the_offset_itself_are_inliers(device):
    x = (numbers(0, 400) > 0).astype(float)
    model = ensemble.IsolationForest(contamination=0.2, random_state=0).fit(x)
    assert (model.decision_function(x) == 0).sum() > 5
    assert_agrees(model, x, device)


def test_tied_votes_choose_the_first_class(device):
    x, rows = numbers(0), numbers(1, 500)
    model = ensemble.RandomForestClassifier(10, random_state=0).fit(x, target(x, 2))
    assert (model.predict_proba(rows) == 0.5).any()
    assert_agrees(model, rows, device)


def test_ties_of_thirds_are_broken_by_the_same_rounding():
    x, rows = numbers(0), numbers(1, 5000)
    model = ensemble.ExtraTreesClassifier(6, min_samples_split=7, random_state=0)
    p = model.fit(x, target(x, 2)).predict_proba(rows)
    assert (p.argmax(axis=1) != (p[:, 1] > 0.5)).any()
    assert_agrees(model, rows, "cpu")


@pytest.mark.parametrize(
    ("model", "label"),
    [
        (ensemble.GradientBoostingClassifier(n_estimators=2), 1),
        (ensemble.GradientBoostingClassifier(n_estimators=2, loss="exponential"), 1),
        (ensemble.HistGradientBoostingClassifier(max_iter=2), 0),
    ],
)
def test_a_margin_of_zero(device, model, label):
    x = np.zeros((4, 1))
    assert not model.fit(x, [0, 1, 0, 1]).decision_function(x).any()
    assert assert_agrees(model, x, device).predict(x).tolist() == [label] * 4


@pytest.mark.parametrize("options", [{}, {"min_samples_leaf": 3}])
def test_a_forests_margin_is_its_share_of_votes(device, options):
    x = numbers(0)
    model = ensemble.RandomForestClassifier(3, random_state=0, **options)
    for count, columns in [(2, 1), (3, slice(None))]:
        fast = gpurt.Predictor(model.fit(x, target(x, count)), device=device)
        assert_same(fast.margin(x), model.predict_proba(x)[:, columns])


def test_none_is_a_category_of_its_own_to_histogram_boosting(device):
    x = numbers(0, width=1)
    x["town"] = pd.Series(np.resize(["Oslo", None, "Lima"], len(x)), dtype=object)
    model = ensemble.HistGradientBoostingRegressor(max_iter=3, categorical_features=["town"])
    assert_agrees(model.fit(x, target(x)), x, device)


def test_sparse_rows(device):
    x = sparse.csr_matrix(numbers(0).clip(lower=0))
    model = ensemble.RandomForestRegressor(3, random_state=0).fit(x, target(numbers(0)))
    fast = assert_agrees(model, x, device)
    x.data[0] = np.nan
    with pytest.raises(gpurt.InputError, match="takes no NaN"):
        fast.predict(x)


@pytest.mark.parametrize(
    ("model", "value"),
    [
        (ensemble.GradientBoostingRegressor(n_estimators=2), np.nan),
        (ensemble.GradientBoostingRegressor(n_estimators=2), np.inf),
        (ensemble.RandomForestRegressor(2), -np.inf),
    ],
)
def test_values_that_the_library_refuses(device, model, value):
    x = numbers(0)
    fast = gpurt.Predictor(model.fit(x, target(x)), device=device)
    x.iloc[3, 1] = value
    with pytest.raises(ValueError, match="Input X contains"):
        model.predict(x)
    with pytest.raises(gpurt.InputError, match=f"{type(model).__name__} takes no"):
        fast.predict(x)


def test_a_forests_pickle_is_a_fraction_of_the_librarys():
    x = numbers(0, 1000)
    model = ensemble.RandomForestClassifier(10, random_state=0).fit(x, target(x, 2))
    stored = pickle.dumps(gpurt.Predictor(model, device="cpu"))
    assert len(stored) < len(pickle.dumps(model)) / 4
    assert_same(pickle.loads(stored).predict_proba(x), model.predict_proba(x))


@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeRegressor(),
        ensemble.RandomForestClassifier(),
        ensemble.GradientBoostingRegressor(),
        ensemble.HistGradientBoostingClassifier(),
        ensemble.IsolationForest(),
    ],
)
def test_unfitted_models(model):
    with pytest.raises(gpurt.ModelError, match="not fitted"):
        gpurt.Predictor(model, device="cpu")
