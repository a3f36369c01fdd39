"""Linear models and networks, against scikit-learn's own answers."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model as lm
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import LinearSVC, LinearSVR

import gpurt

from native import METHODS, assert_agrees, assert_same, numbers, target

pytestmark = pytest.mark.filterwarnings("ignore")

PLAIN = "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV Lars LarsCV LassoLars"
PLAIN += " LassoLarsCV LassoLarsIC OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV"
PLAIN += " HuberRegressor QuantileRegressor BayesianRidge ARDRegression SGDRegressor"
PLAIN += " PoissonRegressor GammaRegressor RANSACRegressor"
NETWORK = {"hidden_layer_sizes": (5, 3), "max_iter": 8}
REGRESSORS = [
    *(getattr(lm, name)() for name in PLAIN.split()),
    lm.TheilSenRegressor(max_subpopulation=20),
    *(lm.TweedieRegressor(power=power) for power in (0, 1.5)),
    lm.TweedieRegressor(power=0, link="log"),
    LinearSVR(),
    *(MLPRegressor(activation=name, **NETWORK) for name in ("relu", "identity")),
]
CLASSIFIERS = [
    lm.LogisticRegression(),
    lm.LogisticRegressionCV(Cs=2, cv=2),
    lm.RidgeClassifier(),
    lm.RidgeClassifierCV(),
    *(lm.SGDClassifier(loss) for loss in ("hinge", "log_loss", "modified_huber", "perceptron")),
    lm.Perceptron(),
    LinearSVC(),
    LinearDiscriminantAnalysis(),
    *(MLPClassifier(activation=name, **NETWORK) for name in ("tanh", "logistic")),
]
DTYPES = [(np.float64, np.float64), (np.float32, np.float32), (np.float32, np.float64)]
DTYPES += [(np.float64, np.float32), (np.float32, np.int64)]


def scaled(seed):
    x = numbers(seed, 80)
    return x / x.std()


def varied(model, seed):
    """With or without an intercept; and the dtypes to fit it and to score it in."""
    options = {"fit_intercept": seed % 3 > 0, "random_state": seed}
    known = {name: value for name, value in options.items() if name in model.get_params()}
    return clone(model).set_params(**known), *DTYPES[seed % len(DTYPES)]


def assert_agrees_in_its_precision(model, x, device):
    """A float64 intercept widens a float32 product, but makes it no more precise."""
    coef, fast = getattr(model, "coef_", np.zeros(1)), gpurt.Predictor(model, device=device)
    is_single = coef.dtype == x.to_numpy().dtype == np.float32
    for method in METHODS:
        assert hasattr(fast, method) == hasattr(model, method), method
        if hasattr(model, method):
            got, want = getattr(fast, method)(x), getattr(model, method)(x)
            assert got.dtype == want.dtype
            dtype = np.float32 if is_single and want.dtype.kind == "f" else want.dtype
            assert_same(got.astype(dtype), want.astype(dtype))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("number", range(len(REGRESSORS)))
def test_regressors(device, number, seed):
    model, fitted_in, scored_in = varied(REGRESSORS[number], 2 * number + seed)
    x = scaled(seed).astype(fitted_in)
    model.fit(x, (target(x) + x.x1 / 2 + 7).astype(fitted_in))
    assert_agrees_in_its_precision(model, scaled(seed + 1).astype(scored_in), device)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("number", range(len(CLASSIFIERS)))
def test_classifiers(device, number, count):
    model, fitted_in, scored_in = varied(CLASSIFIERS[number], 2 * number + count)
    x = scaled(count).astype(fitted_in)
    model.fit(x, np.array(["top", "low", "mid"])[target(x, count)])
    assert_agrees_in_its_precision(model, scaled(0).astype(scored_in), device)


@pytest.mark.parametrize(
    "model",
    [
        lm.LinearRegression(),
        lm.Ridge(),
        lm.Lasso(0.01),
        lm.MultiTaskLasso(0.01),
        lm.MultiTaskElasticNetCV(cv=2),
        MLPRegressor(**NETWORK),
    ],
)
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_matrix_of_targets(device, model, outputs):
    x = scaled(0)
    assert_agrees(model.fit(x, np.sin(x.to_numpy()[:, :outputs])), scaled(1), device)


@pytest.mark.parametrize("model", [lm.RidgeClassifier(), MLPClassifier(**NETWORK)])
def test_multilabel(device, model):
    x = scaled(0)
    assert_agrees(model.fit(x, (x.to_numpy()[:, :3] > 0).astype(int)), scaled(1), device)


@pytest.mark.parametrize("model", [lm.LogisticRegression(), lm.SGDClassifier()])
def test_sparse_coefficients_and_rows(device, model):
    x = sparse.csr_matrix(scaled(0).clip(lower=0))
    assert_agrees(model.fit(x, target(scaled(0), 3)).sparsify(), x, device)


@pytest.mark.skipif(not hasattr(lm.LogisticRegression(), "multi_class"), reason="gone since 1.8")
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"multi_class": "ovr"},
        {"multi_class": "multinomial"},
        {"solver": "liblinear"},
        {"solver": "newton-cholesky"},
    ],
)
def test_older_schemes_for_several_classes(device, options, count):
    x = scaled(0)
    assert_agrees(lm.LogisticRegression(**options).fit(x, target(x, count)), x, device)


@pytest.mark.parametrize("name", ["PassiveAggressiveClassifier", "PassiveAggressiveRegressor"])
def test_deprecated_classes(device, name):
    if not hasattr(lm, name):
        pytest.skip("this scikit-learn no longer has it")
    assert_agrees(getattr(lm, name)().fit(scaled(0), target(scaled(0), 3)), scaled(1), device)


def test_a_margin_of_zero_is_the_first_class(device):
    x = scaled(0)
    model = lm.LogisticRegression(fit_intercept=False).fit(x, target(x, 2))
    assert not assert_agrees(model, 0 * x, device).predict(0 * x).any()


def test_a_margin_comes_before_the_link(device):
    x = scaled(0)
    model = lm.PoissonRegressor().fit(x, np.exp(target(x)))
    assert_same(gpurt.Predictor(model, device=device).margin(x), np.log(model.predict(x)))


@pytest.mark.parametrize("model", [lm.Ridge(), MLPRegressor(**NETWORK)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_only_finite_values_are_taken(device, model, value):
    x = scaled(0)
    fast = gpurt.Predictor(model.fit(x, target(x)), device=device)
    x.iloc[5, 2] = value
    with pytest.raises(gpurt.InputError, match="takes no NaN, null or infinity"):
        fast.predict(x)
