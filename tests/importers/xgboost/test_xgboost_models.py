"""What XGBoost's models do with particular data, and which of them are refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import compose, pipeline, preprocessing

import gpurt

from native import TOWNS, assert_agrees, assert_same, numbers, target, words

xgb = pytest.importorskip("xgboost", minversion="3.1")

SMALL = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}
WOODS = ["yew", "ash", "", "nan", "oak"]


def with_categories(levels, seed=0):
    column = pd.Categorical(words(seed, levels=levels, missing=0.1), levels)
    x = numbers(seed, width=2).assign(kind=column)
    return xgb.XGBRegressor(**SMALL, enable_categorical=True).fit(x, target(x)), x


@pytest.mark.parametrize(("levels", "unseen"), [(WOODS, "elm"), ([40, -3, 1, 2**40], 2)])
def test_categories_go_by_name_and_unseen_ones_are_missing(levels, unseen, device):
    model, x = with_categories(levels)
    fast, want = gpurt.Predictor(model, device=device), model.predict(x)
    assert_same(fast.predict(x.assign(kind=x.kind.cat.reorder_categories(levels[::-1]))), want)
    assert_same(fast.predict(x.assign(kind=x.kind.cat.add_categories(unseen).fillna(unseen))), want)
    assert_same(fast.predict(x.astype({"kind": object}).to_dict("records")), want)


def test_without_stored_names_a_frame_gives_its_own_codes(device):
    _, x = with_categories(WOODS)
    codes = x.assign(kind=x.kind.cat.codes.replace(-1, np.nan)).to_numpy()
    model = xgb.XGBRegressor(**SMALL, enable_categorical=True, feature_types=["q", "q", "c"])
    assert_agrees(model.fit(codes, target(x)), x, device)
    assert_agrees(model, x.assign(kind=x.kind.cat.reorder_categories(WOODS[::-1])), device)


@pytest.mark.parametrize("levels", [TOWNS, ["é1", "ab"]])  # the second decodes, as "é" and "1a"
def test_names_beyond_ascii_are_refused_if_they_were_cut_short(levels, device):
    model, x = with_categories(levels)
    if tuple(map(int, xgb.__version__.split(".")[:2])) >= (3, 4):
        assert_agrees(model, x, device)
    else:
        with pytest.raises(gpurt.UnsupportedError, match="categories of 'kind' are not all ASCII"):
            gpurt.Predictor(model, device=device)


@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
def test_a_sparse_matrix_lacks_its_gaps_but_not_its_stored_zeros(booster, device):
    x = scipy.sparse.csr_matrix(numbers(1).where(numbers(2) > 0, 0).to_numpy())
    x.data[::5] = 0
    model = xgb.XGBRegressor(booster=booster, n_estimators=6, n_jobs=1)
    assert_agrees(model.fit(x, target(pd.DataFrame(x.toarray()))), x, device)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_zeros_are_missing_if_a_pipeline_makes_its_matrix_sparse(sparse_threshold, device):
    x = numbers(3).assign(town=words(3))
    encode = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["town"]),
        remainder="passthrough",
        sparse_threshold=sparse_threshold,
    )
    model = pipeline.make_pipeline(encode, xgb.XGBClassifier(**SMALL))
    assert_agrees(model.fit(x, target(x, 3)), x, device)


def test_survival_times_from_bounds(device):
    rows = xgb.DMatrix(x := numbers(4))
    rows.set_info(label_lower_bound=np.exp(target(x)), label_upper_bound=np.exp(target(x)) + 1)
    booster = xgb.train({"objective": "survival:aft", "nthread": 1}, rows, 4)
    assert_same(gpurt.Predictor(booster, device=device).predict(x), booster.predict(rows))


def test_classes_in_vector_leaves(device):
    model = xgb.XGBClassifier(**SMALL, multi_strategy="multi_output_tree")
    assert_agrees(model.fit(x := numbers(5, missing=0.1), target(x, 3)), x, device)


@pytest.mark.parametrize("rounds", [0, 2])
def test_a_booster_that_has_learnt_nothing(rounds, device):
    rows = xgb.DMatrix(x := numbers(6), np.zeros(len(x)))
    options = {"objective": "binary:logistic", "nthread": 1, "base_score": None if rounds else 0.3}
    booster = xgb.train(options, rows, rounds)
    fast = gpurt.Predictor(booster, device=device)
    assert_same(fast.predict(x), booster.predict(rows))
    assert_same(fast.margin(x), booster.predict(rows, output_margin=True))


def test_a_booster_uses_every_tree_even_if_a_wrapper_saved_it(tmp_path):
    x, held = numbers(7), numbers(8)
    model = xgb.XGBClassifier(n_estimators=20, early_stopping_rounds=4, n_jobs=1)
    model.fit(x, target(x, 2), eval_set=[(held, 1 - target(held, 2))], verbose=False)
    model.save_model(path := tmp_path / "model.ubj")
    fast = gpurt.Predictor(booster := xgb.Booster(model_file=path), device="cpu")
    assert_same(fast.predict(x), booster.inplace_predict(x))
    assert fast.apply(x).shape[1] == 5
    assert gpurt.Predictor(path, device="cpu").apply(x).shape[1] == 1


def test_a_pickle_keeps_what_a_file_lacks():
    model = xgb.XGBClassifier(**SMALL, missing=0).fit(x := numbers(9), target(x, 2))
    fast = pickle.loads(pickle.dumps(gpurt.Predictor(model, device="cpu")))
    assert_same(fast.predict_proba(x), model.predict_proba(x))
    assert_same(fast.classes_, model.classes_)


def test_a_linear_booster_takes_no_infinity_and_has_no_leaves(device):
    model = xgb.XGBRegressor(booster="gblinear", n_jobs=1).fit(x := numbers(10), target(x))
    fast = gpurt.Predictor(model, device=device)
    with pytest.raises(gpurt.InputError, match="takes no infinity"):
        fast.predict(x.assign(x1=np.inf))
    with pytest.raises(gpurt.UnsupportedError, match="has no leaves"):
        fast.apply(x)


@pytest.mark.parametrize("kind", ["XGBClassifier", "Booster"])
def test_unfitted_models_are_refused(kind):
    with pytest.raises(gpurt.ModelError, match=f"{kind} is not fitted"):
        gpurt.Predictor(getattr(xgb, kind)())


def test_other_classes_are_refused():
    with pytest.raises(gpurt.UnsupportedError, match="DMatrix is not supported"):
        gpurt.Predictor(xgb.DMatrix(numbers(11)))
