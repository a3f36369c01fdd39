"""Models that are made of other models, against scikit-learn's own answers."""

import numpy as np
import pytest
import sklearn
from sklearn import ensemble, model_selection
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import gpurt

from native import assert_agrees, assert_same, numbers, target, words

pytestmark = pytest.mark.filterwarnings("ignore")

RELEASE = tuple(map(int, sklearn.__version__.split(".")[:2]))
X, ROWS = numbers(0), numbers(1)
LABELS = np.array(["top", "low", "mid", "nil"])
FOREST = ensemble.RandomForestClassifier(4, random_state=0)
TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
VOTERS = [("a", FOREST), ("b", "drop"), ("c", LogisticRegression()), ("d", TREE)]
GUESSERS = [("a", Ridge()), ("b", DecisionTreeRegressor(random_state=0)), ("c", DummyRegressor())]
SAMME = {"algorithm": "SAMME"} if RELEASE < (1, 6) else {}
CLASSIFIERS = [
    model_selection.GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2),
    model_selection.RandomizedSearchCV(TREE, {"max_depth": [1, 2]}, n_iter=2, cv=2),
    ensemble.AdaBoostClassifier(n_estimators=7, random_state=0, **SAMME),
    ensemble.AdaBoostClassifier(DecisionTreeClassifier(), random_state=0, **SAMME),
    ensemble.BaggingClassifier(max_features=3, bootstrap_features=True, random_state=0),
    ensemble.BaggingClassifier(LogisticRegression(), 3, max_features=2, random_state=0),
    ensemble.BaggingClassifier(RidgeClassifier(), 4, max_features=2, random_state=0),
    ensemble.VotingClassifier(VOTERS),
    ensemble.VotingClassifier(VOTERS, weights=[2, 9, 1, 1]),
    ensemble.VotingClassifier(VOTERS, voting="soft"),
    ensemble.VotingClassifier(VOTERS, voting="soft", weights=[0.5, 9, 2, 1]),
    ensemble.StackingClassifier([*VOTERS, ("e", RidgeClassifier())], cv=2),
    ensemble.StackingClassifier(VOTERS, TREE, cv=2, stack_method="predict", passthrough=True),
    OneVsRestClassifier(LogisticRegression()),
    OneVsRestClassifier(RidgeClassifier()),
    OneVsRestClassifier(FOREST),
    DummyClassifier(),
    DummyClassifier(strategy="constant", constant="low"),
]
REGRESSORS = [
    ensemble.AdaBoostRegressor(n_estimators=8, random_state=0),
    ensemble.BaggingRegressor(max_features=2, random_state=0),
    ensemble.BaggingRegressor(Ridge(), 3, max_features=2, random_state=0),
    ensemble.VotingRegressor(GUESSERS),
    ensemble.VotingRegressor(GUESSERS, weights=[1, 2, 4]),
    ensemble.StackingRegressor(GUESSERS, cv=2, passthrough=True),
    TransformedTargetRegressor(Ridge()),
    TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1),
    TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp),
    TransformedTargetRegressor(Ridge(), func=np.sqrt, inverse_func=np.square),
    TransformedTargetRegressor(Ridge(), func=np.square, inverse_func=np.sqrt),
    TransformedTargetRegressor(Ridge(), func=np.arcsinh, inverse_func=np.sinh),
    TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
    TransformedTargetRegressor(Ridge(), transformer=MinMaxScaler()),
    DummyRegressor(strategy="median"),
]


def needs(*release):
    return pytest.mark.skipif(release > RELEASE, reason="a newer scikit-learn has it")


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS)
def test_classifiers(device, model, count):
    assert_agrees(clone(model).fit(X, LABELS[target(X, count)]), ROWS, device)


@pytest.mark.parametrize("model", REGRESSORS)
def test_regressors(device, model):
    assert_agrees(clone(model).fit(X, target(X) + 5), ROWS, device)


@pytest.mark.parametrize(
    "model",
    [
        MultiOutputRegressor(Ridge()),
        MultiOutputClassifier(FOREST),
        MultiOutputClassifier(RidgeClassifier()),
        OneVsRestClassifier(LogisticRegression()),
        OneVsRestClassifier(FOREST),
        TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
        ensemble.BaggingRegressor(n_estimators=3),
        DummyRegressor(),
    ],
)
def test_several_outputs(device, model):
    assert_agrees(clone(model).fit(X, (X.to_numpy()[:, :3] > 0).astype(int)), ROWS, device)


METHODS = ["sigmoid", "isotonic", pytest.param("temperature", marks=needs(1, 8))]


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("inner", [FOREST, RidgeClassifier()])
@pytest.mark.parametrize("method", METHODS)
def test_calibration(device, method, inner, count):
    model = CalibratedClassifierCV(inner, method=method, cv=2, ensemble=count == 2)
    assert_agrees(model.fit(X, LABELS[target(X, count)]), ROWS * 2, device)


@pytest.mark.parametrize("method", METHODS)
def test_calibration_in_float32(device, method):
    x = (X / X.std()).astype(np.float32)
    model = CalibratedClassifierCV(LogisticRegression(), method=method, cv=2)
    want = model.fit(x, (x.x1 + x.x2 > target(x))).predict_proba(x)
    got = gpurt.Predictor(model, device=device).predict_proba(x)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration_of_folds_that_lack_a_class(device, method):
    y = target(X, 4)
    folds = [(np.flatnonzero(y != absent), np.arange(len(y))) for absent in (0, 2)]
    assert_agrees(CalibratedClassifierCV(TREE, method=method, cv=folds).fit(X, y), ROWS, device)


def test_an_isotonic_calibration_of_one_point(device):
    model = CalibratedClassifierCV(DummyClassifier(), method="isotonic", cv=2)
    assert_agrees(model.fit(X, target(X, 2)), ROWS, device)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    ("library", "kind", "options"),
    [
        ("xgboost", "XGBClassifier", {"n_jobs": 1}),
        ("lightgbm", "LGBMClassifier", {"n_jobs": 1, "verbose": -1}),
        ("catboost", "CatBoostClassifier", {"verbose": 0, "allow_writing_files": False}),
    ],
)
def test_members_from_other_libraries(device, library, kind, options, count):
    inner = getattr(pytest.importorskip(library), kind)(n_estimators=3, max_depth=2, **options)
    stack = ensemble.StackingClassifier([("a", inner)], cv=2)
    for model in CalibratedClassifierCV(inner, cv=2), stack, OneVsRestClassifier(inner):
        fast = gpurt.Predictor(model.fit(X, target(X, count)), device=device)
        got, want = fast.predict_proba(ROWS), model.predict_proba(ROWS)
        assert got.dtype == want.dtype
        assert_same(got.astype(np.float32), want.astype(np.float32))  # as XGBoost computes
        assert_same(fast.predict(ROWS), model.predict(ROWS))


@needs(1, 6)
def test_calibration_of_a_frozen_model(device):
    from sklearn.frozen import FrozenEstimator

    frozen = FrozenEstimator(clone(FOREST).fit(X, target(X, 2)))
    assert_agrees(CalibratedClassifierCV(frozen).fit(ROWS, target(ROWS, 2)), X, device)


@needs(1, 6)
def test_a_frozen_step(device):
    from sklearn.frozen import FrozenEstimator

    model = make_pipeline(FrozenEstimator(StandardScaler().fit(ROWS)), Ridge())
    assert_agrees(model.fit(X, target(X)), ROWS, device)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda a, b: CalibratedClassifierCV(a, method="isotonic", cv=2),
        lambda a, b: model_selection.GridSearchCV(b, {"logisticregression__C": [1, 2]}, cv=2),
        lambda a, b: ensemble.VotingClassifier([("a", a), ("b", b)], voting="soft"),
        lambda a, b: ensemble.StackingClassifier([("a", a), ("b", b)], cv=2),
    ],
)
def test_members_that_are_pipelines_over_different_columns(device, wrap):
    x, rows = X.assign(town=words(0)), ROWS.assign(town=words(1))
    text = make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", ["x1"]))
    scaled = make_column_transformer((StandardScaler(), ["x2", "x0"]))
    model = wrap(make_pipeline(text, FOREST), make_pipeline(scaled, LogisticRegression()))
    assert_agrees(model.fit(x, target(x, 2)), rows, device)


@needs(1, 5)
@pytest.mark.parametrize("label", [None, "low", "top"])
@pytest.mark.parametrize(
    ("inner", "threshold"),
    [
        (ensemble.RandomForestClassifier(10, random_state=0), 0.1),
        (FOREST, "auto"),
        (RidgeClassifier(), -0.2),
    ],
)
def test_a_fixed_threshold(device, inner, threshold, label):
    model = model_selection.FixedThresholdClassifier(inner, threshold=threshold, pos_label=label)
    assert_agrees(model.fit(X, LABELS[target(X, 2)]), ROWS, device)


@needs(1, 5)
def test_a_tuned_threshold(device):
    model = model_selection.TunedThresholdClassifierCV(LogisticRegression(), cv=2)
    assert_agrees(model.fit(X, target(X, 2)), ROWS, device)


@pytest.mark.parametrize("inner", [None, ensemble.RandomForestClassifier(1, random_state=0)])
def test_bagged_members_that_saw_few_classes(device, inner):
    model = ensemble.BaggingClassifier(inner, 4, max_samples=3, random_state=0)
    assert_agrees(model.fit(X, target(X, 4)), ROWS, device)


def test_a_search_explains_as_its_best_estimator():
    model = model_selection.GridSearchCV(FOREST, {"max_depth": [2]}, cv=2).fit(X, target(X, 2))
    assert_same(gpurt.Predictor(model, device="cpu").apply(X), model.best_estimator_.apply(X))


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (DummyClassifier(strategy="stratified"), "stratified"),
        (ensemble.AdaBoostRegressor(Ridge(), n_estimators=2), "AdaBoost over Ridge"),
        (ensemble.BaggingRegressor(KNeighborsRegressor(), 2), "KNeighborsRegressor"),
        (TransformedTargetRegressor(transformer=QuantileTransformer()), "QuantileTransformer"),
        (TransformedTargetRegressor(func=np.negative, inverse_func=lambda y: -y), "<lambda>"),
    ],
)
def test_what_is_refused_is_named(model, named):
    with pytest.raises(gpurt.UnsupportedError, match=named):
        gpurt.Predictor(model.fit(X, target(X, 2)), device="cpu")
