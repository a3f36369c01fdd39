"""Models with options drawn at random, on awkward rows, against LightGBM itself."""

import numpy as np
import pandas as pd
import pytest

import gpurt

from native import TOWNS, assert_agrees, assert_same, numbers, target, words

lgb = pytest.importorskip("lightgbm")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEEDS = 48
REGRESSIONS = ["regression", "regression_l1", "huber", "fair", "quantile", "mape"]
POSITIVE = ["poisson", "gamma", "tweedie"]
BINARY = ["binary", "cross_entropy", "cross_entropy_lambda"]
MULTICLASS = ["multiclass", "multiclassova"]
RANKINGS = ["lambdarank", "rank_xendcg"]
OBJECTIVES = [*REGRESSIONS, *POSITIVE, *BINARY, *MULTICLASS, *RANKINGS]
ZERO = float(np.float32(1e-35))
TINY = [0.0, -0.0, ZERO, -ZERO, 1e-36, -1e-36, 1e-42, -1e-42, 1.1e-35, -1.1e-35]
ODD_CODES = [np.nan, -1, -0.4, 0.6, 3.7, 31, 32, 33.5, 64, 2.0**31, 2.0**32 + 2, np.inf, -np.inf]


def draw_options(rng, objective):
    options = {
        "objective": objective,
        "n_estimators": rng.integers(1, 9),
        "num_leaves": rng.choice([2, 7, 40]),
        "min_child_samples": rng.choice([2, 2, 20, 110]),
        "min_data_per_group": 2,
        "cat_smooth": 1,
        "max_cat_to_onehot": rng.choice([1, 4, 64]),
        "zero_as_missing": rng.random() < 0.3,
        "use_missing": rng.random() < 0.85,
        "boosting_type": rng.choice(["gbdt", "gbdt", "dart", "rf"]),
        "sigmoid": rng.choice([1, 0.3, 2.5]),
        "reg_sqrt": rng.random() < 0.5,
    }
    if objective != "regression_l1" and not options["zero_as_missing"]:
        options["linear_tree"] = rng.random() < 0.35
    if options["boosting_type"] == "rf":
        options |= {"subsample": 0.7, "subsample_freq": 1}
    return options | {"n_jobs": 1, "verbose": -1}


def draw_frame(rng, kinds, dtype, unseen=False):
    x = numbers(rng, 300, missing=0.1).astype(dtype)
    x["x1"] = x.x1.fillna(0)
    extra = {
        "town": pd.Categorical(words(rng, 300, TOWNS + ["Rome"] * unseen, 0.1)),
        "size": pd.Categorical(words(rng, 300, ["S", "M", "L"] + ["A"] * unseen), ordered=True),
        "shop id": pd.Categorical(rng.choice([-5, 0, 2, 70, 10**10] + [1] * unseen, 300)),
        "country": pd.Categorical(["Peru"] * 300),
        "code": rng.integers(0, 40, 300).astype(dtype),
        "count": rng.integers(0, 3, 300).astype(rng.choice(["int8", "int64"])),
        "flag": rng.random(300) < 0.4,
    }
    return x.assign(**{name: extra[name] for name in kinds if name in extra})[kinds]


def fit(rng, objective, x):
    options, settings = draw_options(rng, objective), {}
    if "code" in x:
        unordered = [name for name in x if name in ("town", "shop id", "country", "code")]
        settings["categorical_feature"] = unordered
    y = target(x.fillna({"x0": 9}))
    if objective in RANKINGS:
        return lgb.LGBMRanker(**options).fit(x, target(x, 4), group=[30] * 10, **settings)
    if objective in BINARY + MULTICLASS:
        labels = rng.permutation([["a", "z", "b"], [7, -1, 3]][rng.integers(2)])
        y = labels[target(x, 2 + (objective in MULTICLASS))]
        return lgb.LGBMClassifier(**options).fit(x, y, **settings)
    y = np.exp(y / 2) if objective in POSITIVE else y
    return lgb.LGBMRegressor(**options).fit(x, y, **settings)


def splits(node):
    if "threshold" in node:
        yield node
        yield from splits(node["left_child"])
        yield from splits(node["right_child"])


def made_awkward(rng, x, model):
    trees = model.booster_.dump_model()["tree_info"]
    found = [split for tree in trees for split in splits(tree["tree_structure"])]
    extremes = [] if model.get_params().get("linear_tree") else [np.inf, -np.inf, 1e38]
    for i, (name, column) in enumerate(x.items()):
        if column.dtype.kind != "f":
            continue
        values = ODD_CODES
        if name != "code":
            own = [split["threshold"] for split in found if split["split_feature"] == i]
            on = np.array([t for t in own if abs(t) < 1e38] + TINY, column.dtype)
            values = [*on, *np.nextafter(on, np.inf), *np.nextafter(on, -np.inf), *extremes]
            values += [np.nan] * (len(values) // 8)
        x[name] = column.mask(
            rng.random(len(x)) < 0.6, rng.choice(values, len(x)).astype(column.dtype)
        )
    return x


def assert_explains(fast, model, x):
    booster = model.booster_
    assert_same(fast.apply(x), booster.predict(x, pred_leaf=True).reshape(len(x), -1))
    divisor = booster.current_iteration() if model.boosting_type == "rf" else 1
    margin = booster.predict(x, raw_score=True) / divisor
    assert_same(fast.margin(x), margin)
    if not model.get_params().get("linear_tree"):
        shap = booster.predict(x, pred_contrib=True).reshape(*margin.shape, -1)
        assert_same(fast.contributions(x), shap / divisor)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_drawn_model_agrees_with_lightgbm(seed, device, tmp_path):
    rng = np.random.default_rng(seed)
    optional = ["x2", "x3", "town", "size", "shop id", "country", "code", "count", "flag"]
    kinds = list(rng.permutation(["x0", "x1", *(name for name in optional if rng.random() < 0.5)]))
    kinds, dtypes = list(map(str, kinds)), [np.float32, np.float64]
    model = fit(rng, OBJECTIVES[seed % len(OBJECTIVES)], draw_frame(rng, kinds, rng.choice(dtypes)))
    x = made_awkward(rng, draw_frame(rng, kinds, rng.choice(dtypes), unseen=True), model)
    assert_explains(assert_agrees(model, x, device), model, x)

    model.booster_.save_model(path := tmp_path / "model.txt")
    from_file = gpurt.Predictor(path, device=device)
    assert_same(from_file.predict(x), model.booster_.predict(x))
    assert hasattr(from_file, "predict_proba") == hasattr(model, "predict_proba")
    if hasattr(model, "predict_proba"):
        assert_same(from_file.predict_proba(x), model.predict_proba(x))
    codes = np.stack([c.cat.codes if c.dtype == "category" else c for _, c in x.items()], axis=1)
    assert_same(from_file.predict(codes), model.booster_.predict(codes))
