"""Each transformer of numbers against scikit-learn's own, for each type of frame."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import decomposition, feature_selection, impute
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.linear_model import Ridge
from transformed import KINDS, assert_transforms, echoing, table

import gpurt
from gpurt.importers.sklearn.transformers.functions import UFUNCS

import native

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

TAKING_NAN = [
    pre.StandardScaler(),
    pre.StandardScaler(with_mean=False),
    pre.MinMaxScaler((-0.1, 0.7), clip=True),
    pre.MaxAbsScaler(),
    pre.RobustScaler(),
    pre.QuantileTransformer(n_quantiles=40),
    impute.SimpleImputer(add_indicator=True),
    impute.SimpleImputer(strategy="most_frequent"),
    impute.MissingIndicator(features="all"),
    feature_selection.VarianceThreshold(0.5),
    pre.FunctionTransformer(np.square),
]
REFUSING_NAN = [
    impute.SimpleImputer(missing_values=0, strategy="median", add_indicator=True),
    pre.Binarizer(threshold=0.1),
    pre.Normalizer("max"),
    pre.KBinsDiscretizer(7, encode="ordinal"),
    pre.KBinsDiscretizer(4, strategy="uniform", dtype=np.float32),
    pre.PolynomialFeatures(3),
    pre.PolynomialFeatures((2, 5), interaction_only=True, include_bias=False),
    feature_selection.SelectKBest(feature_selection.f_regression, k=2),
    feature_selection.SelectFromModel(Ridge()),
    pre.FunctionTransformer(validate=True),
]
ROUNDED_OTHERWISE = [
    pre.Normalizer("l1"),
    pre.Normalizer(),
    pre.QuantileTransformer(n_quantiles=40, output_distribution="normal"),
    pre.PowerTransformer(),
    decomposition.PCA(3, whiten=True),
    decomposition.TruncatedSVD(2, random_state=0),
]


def title(transformer):
    """Without addresses, which differ between the processes that share out the tests."""
    return re.sub(r" at 0x\w+", "", repr(transformer))


def fitted(transformer, kind, missing=0.0):
    """With rows that it has seen, which lie on its edges, and rows that it has not."""
    x = table(0, kind, missing=missing)
    transformer = clone(transformer).fit(x, native.target(x))
    return transformer, pd.concat([x, table(1, kind, missing=missing)], ignore_index=True)


@pytest.mark.parametrize("transformer", TAKING_NAN + REFUSING_NAN, ids=title)
def test_arithmetic_is_the_same_to_the_last_bit(transformer, device):
    for kind in KINDS[:-1] if "Function" in repr(transformer) else KINDS:
        assert_transforms(*fitted(transformer, kind, 0.1 * (transformer in TAKING_NAN)), device)


@pytest.mark.parametrize("transformer", ROUNDED_OTHERWISE, ids=title)
def test_sums_and_logarithms_differ_only_by_rounding(transformer, device):
    for kind in KINDS[:3]:
        assert_transforms(*fitted(transformer, kind), device, ulps=64)


@pytest.mark.parametrize("kinds", [KINDS[:2], KINDS[1::-1]])
@pytest.mark.parametrize("transformer", TAKING_NAN[:8] + REFUSING_NAN[3:5], ids=title)
def test_data_may_have_another_type_than_in_training(transformer, kinds, device):
    assert_transforms(fitted(transformer, kinds[0])[0], table(0, kinds[1]), device)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_box_cox_takes_positive_numbers_and_nan(dtype, device):
    x = (table(0, "float64", missing=0.1).abs() + 0.01).astype(dtype)
    power = pre.PowerTransformer("box-cox", standardize=False).fit(x)
    power.lambdas_[1] = 0
    assert_transforms(power, x, device, ulps=8)
    x.loc[7, "x2"] = -1
    with pytest.raises(gpurt.InputError, match=r"row 7, column 'x2'.*only positive"):
        echoing(power, 4, device).predict(x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", UFUNCS)
def test_each_function_of_numpy(name, device):
    x = table(0, "float32", width=2, missing=0.1)
    assert_transforms(pre.FunctionTransformer(UFUNCS[name]).fit(x), x, device, ulps=4)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_the_cpu_has_numpys_own_logarithms(kind):
    x = table(0, kind, missing=0.1).abs()
    assert_transforms(pre.FunctionTransformer(np.log1p).fit(x), x, "cpu")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "transformer",
    [
        pre.StandardScaler(with_mean=False),
        pre.MaxAbsScaler(),
        pre.RobustScaler(with_centering=False),
        pre.PolynomialFeatures(3),
        pre.PolynomialFeatures(4),
    ],
    ids=title,
)
def test_a_sparse_matrix_has_its_own_order_of_operations(transformer, dtype, device):
    x = sparse.csr_array(table(0, "float64").to_numpy(dtype))
    assert_transforms(clone(transformer).fit(x), x, device)


@pytest.mark.parametrize("keep", [False, True])
def test_an_imputer_drops_or_keeps_a_feature_that_was_empty(keep, device):
    x = table(0, "float64", missing=0.1)
    imputer = impute.SimpleImputer(add_indicator=True, keep_empty_features=keep)
    assert_transforms(imputer.fit(x.assign(x1=np.nan)), x, device)


@pytest.mark.parametrize("transformer", TAKING_NAN[:-2] + REFUSING_NAN, ids=title)
def test_what_scikit_learn_refuses_is_refused_by_row_and_column(transformer, device):
    bad = np.inf if transformer in TAKING_NAN else np.nan
    transformer, x = fitted(transformer, "float64")
    fast = echoing(transformer, transformer.transform(x).shape[1], device)
    for column in "x0", "x3":  # a selector drops one of them
        spoilt = x.copy()
        spoilt.loc[130, column] = bad
        with pytest.raises(ValueError, match="contains"):
            transformer.transform(spoilt)
        with pytest.raises(gpurt.InputError, match=f"row 130, column '{column}'.* takes no "):
            fast.predict(spoilt)


def test_an_indicator_refuses_a_feature_that_is_newly_missing(device):
    x = table(0, "float64", missing=0.1)
    indicator = impute.MissingIndicator().fit(x.fillna({"x1": 0}))
    assert_transforms(indicator, x.fillna({"x1": 0}), device)
    with pytest.raises(gpurt.InputError, match=r"column 'x1'.*had none"):
        echoing(indicator, 3, device).predict(x)
