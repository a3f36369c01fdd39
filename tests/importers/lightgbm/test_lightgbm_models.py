"""LightGBM's wrappers, names and pandas categories."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpurt

from native import assert_agrees, assert_same, numbers, target, words

lgb = pytest.importorskip("lightgbm")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SMALL = {"n_estimators": 6, "min_child_samples": 3, "min_data_per_group": 2, "cat_smooth": 1}
SMALL |= {"n_jobs": 1, "verbose": -1}
SIZES = ["small", "medium", "large"]


def regressor(x, y=None, **options):
    return lgb.LGBMRegressor(**SMALL | options).fit(x, target(x) if y is None else y)


def test_early_stopping_ends_at_the_best_iteration(device):
    x, other = numbers(0), numbers(1)
    rows = lgb.Dataset(x, target(x))
    booster = lgb.train(
        SMALL | {"n_estimators": 60, "learning_rate": 0.9},
        rows,
        valid_sets=[rows.create_valid(other, target(other))],
        callbacks=[lgb.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.num_trees()
    assert assert_agrees(booster, other, device).apply(other).shape[1] == booster.best_iteration


@pytest.mark.parametrize("kept", [False, True])
def test_only_a_booster_in_training_has_every_digit_of_its_sigmoid(kept):
    x, options = numbers(1), SMALL | {"objective": "binary", "sigmoid": 1 / 3}
    booster = lgb.train(options, lgb.Dataset(x, target(x, 2)), keep_training_booster=kept)
    assert_agrees(booster, x, "cpu")


def test_a_classifier_with_its_own_objective_gives_raw_scores(device):
    def squared(truth, score):
        return score - truth, np.ones_like(score)

    x = numbers(2)
    assert_agrees(lgb.LGBMClassifier(**SMALL, objective=squared).fit(x, target(x, 2)), x, device)


@pytest.mark.parametrize(
    "options", [{"objective": "regression"}, {"objective": "multiclass", "num_class": 2}]
)
def test_two_classes_under_another_objective(options, device):
    x = numbers(3)
    assert_agrees(lgb.LGBMClassifier(**SMALL, **options).fit(x, target(x, 2) > 0), x, device)


def test_of_several_certain_classes_the_first_wins(device):
    x = numbers(4)
    model = lgb.LGBMClassifier(**SMALL, objective="multiclassova", linear_tree=True)
    model.fit(x, target(x, 4))
    assert ((model.predict_proba(x * 1e6) == 1).sum(axis=1) > 1).any()
    assert_agrees(model, x * 1e6, device)


def test_linear_leaves_of_many_trees_and_infinite_features(device):
    x = numbers(5, missing=0.1)
    model = regressor(x, linear_tree=True, n_estimators=70, num_leaves=4)
    fast = assert_agrees(model, x.mask(x > 12, np.inf), device)
    assert fast.predict(x[:0]).shape == (0,)
    with pytest.raises(gpurt.UnsupportedError, match="linear trees"):
        fast.contributions(x)


def test_a_pickle_keeps_the_labels(device):
    x = numbers(6)
    model = lgb.LGBMClassifier(**SMALL).fit(x, np.array(["no", "yes"])[target(x, 2)])
    fast = pickle.loads(pickle.dumps(gpurt.Predictor(model, device=device)))
    assert_same(fast.classes_, model.classes_)
    assert_same(fast.predict(x), model.predict(x))


def test_names_with_spaces_find_their_columns():
    x = numbers(7).set_axis(["unit price", "größe", "a=b", "n"], axis=1)
    model = regressor(x)
    assert_same(gpurt.Predictor(model, device="cpu").predict(x.iloc[:, ::-1]), model.predict(x))


def test_invented_names_leave_columns_to_go_by_position():
    x = numbers(8)
    fast = assert_agrees(regressor(x.to_numpy(), target(x)), x, "cpu")
    assert not hasattr(fast, "feature_names_in_")


def test_a_sparse_matrix_has_zeros(device):
    x = numbers(9, missing=0.1).mask(lambda x: x < 0, 0)
    assert_agrees(regressor(x, zero_as_missing=True), scipy.sparse.csr_matrix(x), device)


def test_an_array_of_integers_is_rounded_to_float32(device):
    x = 2**30 + np.random.default_rng(10).integers(0, 2000, (200, 2))
    model = regressor(x.astype(float), x.sum(axis=1) % 1000)
    assert not np.array_equal(model.predict(x), model.predict(x.astype(float)))
    assert_agrees(model, x, device)
    assert_agrees(model, pd.DataFrame(x), device)


def test_a_model_trained_on_an_array_reads_a_frames_own_codes(device):
    x = numbers(11).assign(town=pd.Categorical(words(11, missing=0.1)))
    codes = x.assign(town=x.town.cat.codes).to_numpy()
    assert_agrees(
        lgb.LGBMRegressor(**SMALL).fit(codes, target(x), categorical_feature=[4]), x, device
    )


def shop(seed, **columns):
    size = pd.Categorical(words(seed, levels=SIZES), SIZES, ordered=True)
    town, country = pd.Categorical(words(seed + 1, missing=0.1)), pd.Categorical(["Peru"] * 200)
    return numbers(seed).assign(**columns, size=size, country=country, town=town)


@pytest.mark.parametrize("columns", [{}, {"flag": np.arange(200) % 2}], ids=["alone", "by a flag"])
def test_records_need_no_categorical_types(columns, device):
    x = shop(12, **columns)
    model = regressor(x)
    fast = assert_agrees(model, x, device)
    assert_same(fast.predict(x.to_dict("records")), model.predict(x))
    assert_same(fast.predict(x.astype({"size": object, "town": object})), model.predict(x))


def test_a_column_that_was_of_no_use_may_hold_text():
    x = numbers(13).assign(zero=0.0, country=pd.Categorical(["Peru"] * 200), one=1.0)
    model = regressor(x, target(numbers(13)))
    assert_same(
        gpurt.Predictor(model, device="cpu").predict(x.to_dict("records")), model.predict(x)
    )


def test_where_the_model_leaves_doubt_only_the_frame_settles_it(device):
    rng = np.random.default_rng(14)
    stars = pd.Categorical(rng.integers(1, 4, 200), ordered=True)
    x = numbers(14).assign(children=rng.integers(0, 3, 200), stars=stars)
    fast = assert_agrees(regressor(x), x, device)
    with pytest.raises(gpurt.InputError, match="which of its features were pandas categories"):
        fast.predict(x.astype({"stars": int}))


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_pipeline_passes_categories_on_as_values_or_as_categories(output, device):
    x = numbers(17).assign(shop=pd.Categorical(words(17, levels=[30, 2, 11]).astype(int)))
    scaled = make_column_transformer((StandardScaler(), ["x1"]), remainder="passthrough")
    model = make_pipeline(scaled.set_output(transform=output), lgb.LGBMRegressor(**SMALL))
    model.fit(x, target(x))
    assert_agrees(model, x.assign(shop=x.shop.cat.reorder_categories([11, 30, 2])), device)


def test_trees_without_a_split_give_the_mean(device):
    x = shop(18)
    fast = assert_agrees(regressor(x, min_gain_to_split=1e9), x, device)
    assert not fast.apply(x).any()
    assert_same(fast.contributions(x)[:, -1], fast.predict(x))


def test_a_feature_that_is_read_in_two_ways_is_refused():
    x = numbers(15, missing=0.2)
    first = regressor(x).booster_
    model = lgb.LGBMRegressor(**SMALL, zero_as_missing=True).fit(x, target(x), init_model=first)
    with pytest.raises(gpurt.UnsupportedError, match="in two ways"):
        gpurt.Predictor(model)


def test_what_cannot_be_scored_is_named():
    with pytest.raises(gpurt.UnsupportedError, match="pred_early_stop"):
        gpurt.Predictor(regressor(numbers(16), pred_early_stop=True))
    with pytest.raises(gpurt.UnsupportedError, match="CVBooster"):
        gpurt.Predictor(lgb.CVBooster())
    with pytest.raises(gpurt.ModelError, match="not fitted"):
        gpurt.Predictor(lgb.LGBMRanker())
