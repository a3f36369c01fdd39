"""Pipeline, ColumnTransformer and FeatureUnion, and the kernels that they come down to."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline, make_union
from transformed import KINDS, assert_transforms, echoing, table

import gpurt
from gpurt.importers.native.inputs import Form
from gpurt.importers.native.lowering import lower
from gpurt.passes import optimize

import native

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
NUMBERS, WORDS = ["x0", "x1", "x2", "x3"], ["town", "code"]
SEEDS = 25


def customers(seed, kind="float64", unseen=False):
    x = table(seed, kind, missing=0.08)
    towns = native.words(seed, len(x), native.TOWNS + ["Rome"] * unseen, missing=0.1)
    return x.assign(town=towns, code=np.random.default_rng(seed).integers(-2, 4 + unseen, len(x)))


def usual(model, *curves, after=(), **options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), *curves, pre.StandardScaler())
    one_hot = pre.OneHotEncoder(handle_unknown="ignore")
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot)
    steps = make_column_transformer((numbers, NUMBERS), (words, WORDS), **options)
    return make_pipeline(steps, *after, model)


def booster(library):
    module = pytest.importorskip(library)
    if library == "xgboost":
        return module.XGBRegressor(n_estimators=8, max_depth=4, n_jobs=1)
    return module.LGBMRegressor(n_estimators=8, min_child_samples=3, n_jobs=1, verbose=-1)


@pytest.mark.parametrize(
    "columns",
    [
        ["x2", "x0"],
        [3, -3],
        slice(1, None, 2),
        slice("x1", "x2"),
        np.array([True, False, False, True]),
        make_column_selector(dtype_include=np.float32),
        [],
    ],
    ids=["names", "positions", "slice", "slice of names", "mask", "function", "none"],
)
def test_each_way_to_choose_columns(columns, device):
    x = table(0, "mixed")
    parts = [("a", pre.MinMaxScaler(), columns), ("b", "drop", ["x1"]), ("c", "passthrough", [0])]
    weights = {"a": 0.1, "c": np.float64(0.3)}
    steps = ColumnTransformer(parts, remainder=pre.RobustScaler(), transformer_weights=weights)
    assert_transforms(steps.fit(x), x, device)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("kind", ["float32", "mixed"])
def test_columns_keep_their_types_in_a_frame_but_not_in_an_array(output, kind, device):
    x = table(0, kind)
    first = make_column_transformer((pre.MaxAbsScaler(), ["x0"]), remainder="passthrough")
    chosen = ["maxabsscaler__x0"] if output == "pandas" else [0]
    steps = make_pipeline(first, make_column_transformer((pre.StandardScaler(), chosen)))
    assert_transforms(steps.set_output(transform=output).fit(x), x, device)
    by_position = pd.DataFrame(x.to_dict("series").values()).T.astype(x.dtypes)
    by_position.columns = range(4)
    np.testing.assert_array_equal(
        echoing(steps, 1, device).predict(by_position), steps.transform(x), strict=True
    )


def test_a_dropped_column_need_not_be_there(device):
    x = table(0, "float64")
    steps = make_column_transformer((pre.StandardScaler(), ["x1"]))
    model = make_pipeline(steps, Ridge()).fit(x, native.target(x))
    native.assert_same(gpurt.Predictor(model, device=device).predict(x[["x1"]]), model.predict(x))


def test_steps_may_be_nested_or_left_out(device):
    x = table(0, "float64")
    union = FeatureUnion([("a", "passthrough"), ("b", "drop"), ("c", pre.Binarizer())])
    inner = Pipeline([("nothing", None), ("union", union), ("last", "passthrough")])
    ending = make_pipeline(pre.MinMaxScaler(), LogisticRegression())
    model = make_pipeline("passthrough", inner, ending).fit(x, native.target(x, 3))
    fast = native.assert_agrees(model, x, device)
    assert list(fast.feature_names_in_) == NUMBERS
    native.assert_same(pickle.loads(pickle.dumps(fast)).predict(x.iloc[:, ::-1]), model.predict(x))


def test_a_frozen_transformer(device):
    x, frozen = table(0, "float32"), pytest.importorskip("sklearn.frozen")
    assert_transforms(frozen.FrozenEstimator(pre.StandardScaler().fit(x)), x, device)


@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_training_rows_go_the_librarys_way_at_each_threshold(library, kind, threshold, device):
    """A sparse matrix's zeros are missing values to XGBoost."""
    x = customers(0, kind)
    model = usual(booster(library), sparse_threshold=threshold).fit(x, native.target(x))
    native.assert_agrees(model, pd.concat([x, customers(1, kind, unseen=True)]), device)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_categorical_column_stays_one_only_in_a_frame(library, output, device):
    x = customers(0)[["x0", "code"]].astype({"code": "category"})
    last = booster(library)
    last.set_params(**{"enable_categorical": True} if library == "xgboost" else {"cat_smooth": 0})
    steps = make_column_transformer((pre.StandardScaler(), ["x0"]), remainder="passthrough")
    model = make_pipeline(steps.set_output(transform=output), last).fit(x, native.target(x))
    native.assert_agrees(model, x, device)


def test_explanations_are_those_of_the_last_step(device):
    x = customers(0)
    model = usual(booster("lightgbm"), sparse_threshold=0).fit(x, native.target(x))
    fast, last = (gpurt.Predictor(each, device=device) for each in (model, model[-1]))
    for method in "margin", "apply", "contributions":
        want = getattr(last, method)(model[:-1].transform(x))
        native.assert_same(getattr(fast, method)(x), want)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize(
    ("model", "kernel"),
    [
        (usual(RandomForestClassifier(3), sparse_threshold=0), "Forest"),
        (usual(RandomForestClassifier(3), after=[SelectKBest(k=9)]), "Forest"),
        (usual(LogisticRegression(), pre.PowerTransformer(), sparse_threshold=1), "Linear"),
        (usual(LogisticRegression(), pre.KBinsDiscretizer(encode="ordinal")), "Linear"),
    ],
)
def test_all_preprocessing_is_one_kernel_that_writes_no_one_hot_columns(model, kernel, kind):
    x = customers(0, kind)
    fast = gpurt.Predictor(model.fit(x, native.target(x, 2)), device="cpu")
    precision = 32 * np.finfo(kind).eps
    np.testing.assert_allclose(fast.predict_proba(x), model.predict_proba(x), atol=precision)
    nodes = _usual_nodes(fast, frozenset(range(4 if kind == "float32" else 0)))
    assert [node.op_type for node in nodes] == ["Columns", kernel]
    assert len(nodes[0].attributes["columns"]) <= 10


def _usual_nodes(fast, single):
    model, answers, _ = lower(fast._model.estimator, Form(single))
    graph = replace(model.graph, outputs=[answers["choice"], answers["predict_proba"]])
    nodes = optimize(graph, gpurt.SessionOptions().graph_optimization_level).nodes
    return [node for node in nodes if node.op_type != "Encode"]


def test_checks_in_two_kernels_keep_their_own_messages(device):
    x = table(0, "float64")
    scale = pre.StandardScaler
    steps = make_pipeline(scale(), pre.FunctionTransformer(np.exp), pre.MaxAbsScaler(), scale())
    fast = echoing(steps.fit(x), 4, device)
    with pytest.raises(gpurt.InputError, match="MaxAbsScaler takes no infinity"):
        fast.predict(np.full((1, 4), 1e9))


class Doubler(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        return self

    def transform(self, x):
        return 2 * x


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([Doubler(), Ridge()], "Doubler is not supported"),
        ([pre.FunctionTransformer(lambda x: x), Ridge()], "of <lambda> is not supported"),
        ([pre.SplineTransformer(), Ridge()], "SplineTransformer is not supported"),
        ([pre.StandardScaler()], "StandardScaler only transforms"),
        ([pre.StandardScaler(), "passthrough"], "Pipeline only transforms"),
    ],
)
def test_what_is_not_understood_is_named(steps, message):
    x = table(0, "float64")
    with pytest.raises(gpurt.UnsupportedError, match=message):
        gpurt.Predictor(make_pipeline(*steps).fit(x, x.x0), device="cpu")


def test_zeros_that_a_sparse_matrix_stores_do_not_reach_xgboost():
    x = customers(0)[["x0", "code"]]
    one_hot = pre.OneHotEncoder(), ["code"]
    steps = make_column_transformer(one_hot, remainder="passthrough", sparse_threshold=1)
    model = make_pipeline(steps, SimpleImputer(strategy="constant"), booster("xgboost"))
    with pytest.raises(gpurt.UnsupportedError, match="stored zeros"):
        gpurt.Predictor(model.fit(x, native.target(x)), device="cpu")


def _drawn(rng):
    """Transformers whose every bit is certain, in a random arrangement."""

    def pick(*options):
        return options[rng.integers(len(options))]

    def flip():
        return pick(False, True)

    def scaler():
        standard = pre.StandardScaler(with_mean=False, with_std=flip())
        return pick(standard, pre.MaxAbsScaler(), pre.RobustScaler(with_centering=False), None)

    def numeric():
        return pick(
            pre.StandardScaler(),
            pre.MinMaxScaler((-1, 0.3), clip=flip()),
            pre.RobustScaler(unit_variance=flip()),
            pre.Binarizer(threshold=rng.normal()),
            pre.KBinsDiscretizer(4, encode=pick("ordinal", "onehot-dense"), strategy="uniform"),
            pre.QuantileTransformer(n_quantiles=pick(2, 17)),
            pre.PolynomialFeatures(interaction_only=flip(), include_bias=flip()),
            make_union(pre.MaxAbsScaler(), "passthrough"),
            "passthrough",
        )

    def imputer(*strategies):
        return SimpleImputer(strategy=pick(*strategies), add_indicator=flip())

    rare = {"min_frequency": pick(None, 12), "max_categories": pick(None, 2, 5)}
    dtype = pick(np.float64, np.float32, np.int8, np.int64)
    coded = {"unknown_value": -1, "encoded_missing_value": pick(-1, -3), "dtype": dtype}
    hot = {"drop": pick(None, "first", "if_binary"), "sparse_output": flip(), "dtype": dtype}
    encoder = pick(
        pre.OneHotEncoder(handle_unknown=pick("ignore", "infrequent_if_exist"), **hot, **rare),
        pre.OrdinalEncoder(handle_unknown="use_encoded_value", **coded, **rare),
        pre.TargetEncoder(),
    )
    numbers = make_pipeline(imputer("mean", "median", "most_frequent"), numeric(), numeric())
    words = make_pipeline(pick(None, imputer("most_frequent")), encoder)
    columns = ColumnTransformer(
        [("numbers", numbers, rng.permutation(NUMBERS)[:3].tolist()), ("words", words, WORDS)],
        remainder=pick("drop", "passthrough"),
        sparse_threshold=pick(0, 0.3, 1),
        transformer_weights={"numbers": pick(None, 0.3, 3)},
    )
    return make_pipeline(columns, scaler(), pick(None, VarianceThreshold()), scaler())


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_pipelines_give_the_same_bits(seed, device):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    x = customers(seed, kind)
    steps = _drawn(rng).fit(x, native.target(x))
    floats = x.select_dtypes("floating")
    beside = x.assign(**{name: np.nextafter(floats[name], np.inf) for name in floats})
    assert_transforms(steps, pd.concat([x, beside, customers(seed + 1, kind, True)]), device)
