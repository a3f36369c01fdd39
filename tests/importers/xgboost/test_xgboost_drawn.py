"""Models with options drawn at random, on awkward rows, against XGBoost's own answers."""

import json

import numpy as np
import pandas as pd
import pytest

import gpurt

from native import assert_agrees, assert_same, numbers, target, words

xgb = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VERSION = tuple(map(int, xgb.__version__.split(".")[:2]))
SEEDS = range(64)
LEVELS = [f"level {i}" for i in range(40)]
CODES = [np.nan, -1, -0.4, -0.0, 0.6, 3.7, 31, 32, 39, 40, 2.0**24, 2.0**32 + 512, 1e-40, -1e-40]
QUANTILES = {"quantile_alpha": [0.45, 0.5, 0.55]}
# The version that a task needs, its estimator, its objective, its target and any other options.
TASKS = [
    ((1, 6), "Regressor", "reg:squarederror", "real", {}),
    ((1, 6), "Regressor", "reg:squarederror", "reals", {}),
    ((1, 6), "RFRegressor", "reg:squarederror", "real", {}),
    ((1, 6), "Regressor", "reg:squaredlogerror", "positive", {}),
    ((1, 6), "Regressor", "reg:pseudohubererror", "real", {}),
    ((1, 7), "Regressor", "reg:absoluteerror", "real", {}),
    ((2, 0), "Regressor", "reg:quantileerror", "real", QUANTILES),
    ((2, 0), "Regressor", "reg:quantileerror", "real", {"quantile_alpha": 0.9}),
    ((3, 3), "Regressor", "reg:expectileerror", "real", {"expectile_alpha": [0.1, 0.5, 0.8]}),
    ((1, 6), "Regressor", "reg:logistic", "two", {}),
    ((1, 6), "Regressor", "reg:gamma", "positive", {}),
    ((1, 6), "Regressor", "reg:tweedie", "positive", {}),
    ((1, 6), "Regressor", "count:poisson", "positive", {}),
    ((1, 6), "Regressor", "survival:cox", "positive", {}),
    ((1, 6), "Regressor", "multi:softprob", "four", {"num_class": 4}),
    ((1, 6), "Regressor", "multi:softmax", "four", {"num_class": 4}),
    ((1, 6), "Classifier", "binary:logistic", "two", {}),
    ((1, 6), "Classifier", "binary:logistic", "labels", {}),
    ((1, 6), "Classifier", "binary:logitraw", "two", {}),
    ((1, 6), "Classifier", "binary:hinge", "two", {}),
    ((1, 6), "Classifier", "reg:squarederror", "two", {}),
    ((1, 6), "Classifier", "multi:softprob", "four", {}),
    ((1, 6), "Classifier", "multi:softprob", "two", {"num_class": 2}),
    ((1, 6), "Classifier", "multi:softmax", "four", {}),
    ((1, 6), "RFClassifier", "binary:logistic", "four", {}),
    ((1, 6), "Ranker", "rank:ndcg", "four", {}),
    ((1, 6), "Ranker", "rank:pairwise", "four", {}),
    ((1, 6), "Ranker", "rank:map", "two", {}),
]
TARGETS = {
    "real": target,
    "reals": lambda x: np.c_[target(x), 3 - target(x.iloc[:, 1:]), target(x, 3)],
    "positive": lambda x: np.exp(target(x) / 2),
    "two": lambda x: target(x, 2),
    "four": lambda x: target(x, 4),
    "labels": lambda x: np.c_[target(x, 2), target(x.iloc[:, 1:], 2), target(x.iloc[:, :2], 2)],
}


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw_options(rng, kind, objective, labels):
    options = {"n_estimators": pick(rng, 1, 3, 7), "base_score": pick(rng, None, None, 0.3)}
    options |= {"missing": pick(rng, np.nan, np.nan, 0.0, 0.1), "n_jobs": 1, "random_state": 0}
    is_plain = not kind.startswith("RF") and not objective.endswith(("luteerror", "ileerror"))
    if is_plain and rng.random() < 0.15:
        return options | {"booster": "gblinear", "updater": "coord_descent", "reg_lambda": 0.1}
    options |= {"max_depth": pick(rng, 1, 3, 6), "tree_method": pick(rng, "hist", "approx")}
    if not is_plain:
        return options
    if VERSION >= (2, 0) and labels in ("reals", "labels") and rng.random() < 0.5:
        return options | {"tree_method": "hist", "multi_strategy": "multi_output_tree"}
    return options | pick(
        rng,
        {},
        {"booster": "dart", "rate_drop": 0.5},
        {"num_parallel_tree": 2, "subsample": 0.7},
        {"tree_method": "exact", "gamma": 1.0},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 12},
    )


def draw_rows(seed, categorical):
    x = numbers(seed, missing=0.1)
    x["count"] = np.random.default_rng(seed).integers(-3, 2**25, len(x))
    if categorical:
        x["level"] = pd.Categorical(words(seed, levels=LEVELS, missing=0.1), LEVELS)
        x["size"] = pd.Categorical(words(seed + 1, levels=[7, -2, 300]), [300, -2, 7])
    return x


def beside_thresholds(rng, booster, x):
    """Some values move to a threshold, or one step of float32 or float64 from it."""
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    x = x.copy()
    for tree in model.get("gbtree", model)["model"].get("trees", []):
        splits = tree["left_children"], tree["split_indices"], tree["split_conditions"]
        for left, feature, threshold in zip(*splits, strict=True):
            if left >= 0 and feature < 4:
                at = pick(rng, np.float32, np.float64)(np.float32(threshold))
                near = at, np.nextafter(at, -np.inf), np.nextafter(at, np.inf)
                x.iloc[rng.integers(len(x)), feature] = pick(rng, *near)
    return x


def assert_explains(fast, model, x):
    options = model.get_params()
    rows = xgb.DMatrix(x, missing=model.missing, enable_categorical=True)
    is_linear = options["booster"] == "gblinear"
    rounds = 0 if is_linear else getattr(model, "best_iteration", -1) + 1

    def own(**asked):
        return model.get_booster().predict(rows, iteration_range=(0, rounds), **asked)

    assert_same(fast.margin(x), own(output_margin=True))
    if not is_linear:
        assert_same(fast.apply(x), own(pred_leaf=True).reshape(len(x), -1))
    if VERSION >= (3, 3) or not options.get("multi_strategy"):
        assert_same(fast.contributions(x), own(pred_contribs=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_model(seed, device, tmp_path):
    rng, tasks = np.random.default_rng(seed), [task[1:] for task in TASKS if task[0] <= VERSION]
    kind, objective, labels, more = tasks[seed % len(tasks)]
    options = draw_options(rng, kind, objective, labels) | more
    is_linear = options.get("booster") == "gblinear"
    takes_sets = VERSION >= (1, 7) and options.get("tree_method") in ("hist", "approx")
    takes_sets &= VERSION >= (3, 4) or "multi_strategy" not in options
    options["enable_categorical"] = categorical = bool(takes_sets and rng.random() < 0.5)

    x, fitting = draw_rows(seed, categorical), {}
    if kind == "Ranker":
        fitting["qid"] = np.arange(len(x)) // 20
    elif kind in ("Regressor", "Classifier") and objective[:5] != "multi" and rng.random() < 0.3:
        held = draw_rows(seed + 1, categorical)
        fitting |= {"eval_set": [(held, TARGETS[labels](held)[::-1])], "verbose": False}
        options |= {"early_stopping_rounds": 2, "n_estimators": 9}
    model = getattr(xgb, f"XGB{kind}")(objective=objective, **options)
    model.fit(x, TARGETS[labels](x), **fitting)

    x = beside_thresholds(rng, model.get_booster(), draw_rows(seed + 2, categorical))
    x = x.astype({f"x{i}": pick(rng, np.float32, np.float64) for i in range(4)})
    assert_explains(assert_agrees(model, x, device), model, x)
    if np.isnan(model.missing):
        model.save_model(path := tmp_path / pick(rng, "model.json", "model.ubj"))
        assert_agrees(model, x, device, path)
    booster = model.get_booster()
    want = booster.predict(xgb.DMatrix(x, enable_categorical=True))
    assert_same(
        gpurt.Predictor(pick(rng, booster, booster.save_raw("json")), device=device).predict(x),
        want,
    )

    if not is_linear:
        matrix = np.column_stack([x.iloc[:, :5], rng.choice(CODES, (len(x), x.shape[1] - 5))])
        matrix[rng.random(matrix.shape) < 0.05] = pick(rng, np.inf, -np.inf, 1e300)
        model.get_booster().feature_names = None
        assert_agrees(model, matrix, device)
