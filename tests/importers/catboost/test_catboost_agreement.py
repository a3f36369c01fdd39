"""Models that are trained with drawn options give CatBoost's answers on awkward rows."""

import numpy as np
import pytest

from native import TOWNS, assert_agrees, assert_same, numbers, target, words

catboost = pytest.importorskip("catboost")

SEEDS = 22
CLASSIFIERS = ["Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll", "MultiLogloss"]
CLASSIFIERS += ["MultiCrossEntropy", "Focal:focal_alpha=0.3;focal_gamma=2"]
REGRESSORS = ["RMSE", "Poisson", "Tweedie:variance_power=1.5", "RMSEWithUncertainty", "MultiRMSE"]
REGRESSORS += ["MultiQuantile:alpha=0.2,0.5,0.9", "Huber:delta=1"]
LOSSES = [*CLASSIFIERS, *REGRESSORS, "YetiRank", "RMSE", "RMSE"]
LABELS = [[0, 1, 2, 3], [7, -2, 40, 5], [0.5, 2, -1.25, 0.1], ["b", "a", "é", "z"]]
COUNTERS = ["Borders", "Buckets", "BinarizedTargetMeanValue", "Counter"]
CATEGORIES = ["town", "code", "flag", "shop"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def table(seed, rows, strangers=0):
    rng, x = np.random.default_rng(seed), numbers(seed, rows, 5)
    x.iloc[:, :2] = x.iloc[:, :2].mask(rng.random((rows, 2)) < 0.15)
    x.insert(1, "town", words(seed, rows, TOWNS + ["Bern"] * strangers))
    x.insert(4, "code", rng.choice([-3, 0, 2**40, 17] + [5] * strangers, rows))
    shops = ["é" * i + "shop" * (i % 3) for i in range(0, 70 + 6 * strangers, 3)]
    return x.assign(flag=rng.random(rows) < 0.4, shop=words(seed + 1, rows, shops))


def counter(rng):
    kind, prior = pick(rng, COUNTERS), pick(rng, ["", ":Prior=0.3:Prior=2", ":Prior=-1"])
    borders = "" if kind == "Counter" else f":TargetBorderCount={rng.integers(1, 4)}"
    return f"{kind}{prior}:CtrBorderCount={pick(rng, [3, 15, 200])}", borders


def options(rng, loss, categories):
    chosen = {
        "loss_function": loss,
        "iterations": pick(rng, [1, 6, 25]),
        "depth": pick(rng, [1, 3, 6]),
        "grow_policy": pick(rng, ["SymmetricTree", "SymmetricTree", "Depthwise", "Lossguide"]),
        "nan_mode": pick(rng, ["Min", "Max"]),
        "border_count": pick(rng, [2, 32, 400]),
        "ignored_features": pick(rng, [None, None, [0], [1, 2]]),
        "learning_rate": 0.2,
        "cat_features": categories,
    }
    if categories:
        chosen |= {"one_hot_max_size": pick(rng, [2, 2, 4, 10, 50]), "model_size_reg": 0}
        chosen["max_ctr_complexity"] = pick(rng, [1, 4, 4])
    if categories and loss in REGRESSORS[:4] + CLASSIFIERS[:4] and rng.random() < 0.7:
        for key in "simple_ctr", "combinations_ctr":
            drawn = [counter(rng), counter(rng)]
            chosen[key] = [text + borders * (loss == "RMSE") for text, borders in drawn]
    return chosen


def truth(rng, loss, x):
    y, classes = target(x), target(x, 4 if loss.startswith("MultiClass") else 2)
    if loss in ("MultiLogloss", "MultiCrossEntropy", "MultiRMSE"):
        return np.c_[classes, y > 0, x.x2 > 0]
    if loss == "CrossEntropy":
        return 1 / (1 + np.exp(-y))
    return np.array(pick(rng, LABELS))[classes] if loss in CLASSIFIERS else np.abs(y)


def trained(rng, loss, x, categories):
    quiet = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    settings, y = quiet | options(rng, loss, categories), truth(rng, loss, x)
    if loss in CLASSIFIERS:
        return catboost.CatBoostClassifier(**settings).fit(x, y)
    if loss in REGRESSORS:
        return catboost.CatBoostRegressor(**settings).fit(x, y)
    return catboost.CatBoostRanker(**settings).fit(x, y, group_id=np.arange(len(x)) // 10)


def awkward(rng, model, x):
    """Numbers on and beside the borders, in float32's steps and in float64's."""
    for position, borders in model.get_borders().items():
        on = np.array(borders, np.float32)
        with np.errstate(over="ignore"):
            beside = [np.nextafter(y, end) for y in (on, on.astype(float)) for end in (-9, 9)]
        values = np.concatenate([on, *beside, [np.nan, np.inf, -np.inf, -0.0, 1e-42, 1e300] * 3])
        x.iloc[:, position] = x.iloc[:, position].mask(
            rng.random(len(x)) < 0.4, rng.choice(values, len(x))
        )
    floats, texts = x.select_dtypes(float), [name for name in ("town", "code") if name in x]
    with np.errstate(over="ignore"):
        x = x.astype(dict.fromkeys(floats, pick(rng, [np.float32, np.float64])))
    x = x.astype(dict.fromkeys(texts, pick(rng, [object, "category"])))
    return x.assign(x4=rng.integers(-3, 3, len(x))) if rng.random() < 0.3 else x


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_drawn_model_agrees(seed, device, tmp_path):
    rng, loss = np.random.default_rng(seed), LOSSES[seed % len(LOSSES)]
    categories = [name for name in CATEGORIES if seed % 4 and rng.random() < 0.8]
    unused = [name for name in CATEGORIES if name not in categories]
    model = trained(rng, loss, table(seed, 300).drop(columns=unused), categories)
    if rng.random() < 0.4:
        bias = rng.normal(size=np.size(model.get_scale_and_bias()[1]))
        model.set_scale_and_bias(pick(rng, [0.3, -1.5]), bias.tolist())
    if loss in CLASSIFIERS and rng.random() < 0.4:
        model.set_probability_threshold(pick(rng, [0.0, 0.42, 0.55, 1.0]))
    model.save_model(path := tmp_path / "model.cbm")

    x = awkward(rng, model, table(seed + 1000, 300, strangers=1).drop(columns=unused))
    fast = assert_agrees(model, x, device, pick(rng, [None, path]))
    assert_same(fast.predict(x[:3]), model.predict(x[:3]))
    assert_same(fast.margin(x), catboost.CatBoost.predict(model, x))
    assert_same(fast.apply(x), model.calc_leaf_indexes(x))
    if loss in CLASSIFIERS:
        assert_same(fast.classes_, model.classes_)
