"""Models that their own libraries train on the benchmark's made-up rows, and their ONNX twins."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing

from benchmarks import tabular_data as data
from benchmarks.builder import Feeds
from benchmarks.runtimes import installed

TRAINING_ROWS, FEATURES = 20_000, 30
Scaled = Callable[[int], int]


class Recipe(NamedTuple):
    make: Callable[[Scaled, int], Any]  # unfitted, for a number of threads
    draw: Callable[[np.random.Generator, int], Feeds]

    def frame(self, rows: int, seed: int = 1) -> pd.DataFrame:
        feeds = self.draw(np.random.default_rng(seed), rows)
        if "X" in feeds:
            return pd.DataFrame(feeds["X"]).add_prefix("f")
        return pd.DataFrame({name: x.ravel() for name, x in feeds.items()})


def _numbers() -> Any:
    return pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())


def _one_hot() -> Any:
    return preprocessing.OneHotEncoder(handle_unknown="ignore", dtype=np.float32)


def fraud(scaled: Scaled, threads: int) -> Any:
    ids, unknown = (
        list(data.FRAUD_IDS),
        {"handle_unknown": "use_encoded_value", "unknown_value": -1},
    )
    ordinal = preprocessing.OrdinalEncoder(**unknown, dtype=np.float32)
    parts = (_numbers(), data.FRAUD_NUMBERS), (_one_hot(), ids[:5]), (ordinal, ids[5:])
    trees = installed("xgboost").XGBClassifier(
        n_estimators=scaled(500), max_depth=8, learning_rate=0.05, n_jobs=threads
    )
    return pipeline.make_pipeline(
        compose.make_column_transformer(*parts, sparse_threshold=0), trees
    )


def churn(scaled: Scaled, threads: int) -> Any:
    parts = (_numbers(), list(data.CHURN_NUMBERS)), (_one_hot(), list(data.CHURN_CATEGORIES))
    steps = compose.make_column_transformer(*parts), linear_model.LogisticRegression(max_iter=500)
    return pipeline.make_pipeline(*steps)


def xgboost(scaled: Scaled, threads: int) -> Any:
    return installed("xgboost").XGBClassifier(n_estimators=scaled(200), max_depth=6, n_jobs=threads)


def lightgbm(scaled: Scaled, threads: int) -> Any:
    settings = {"num_leaves": 63, "n_jobs": threads, "verbose": -1}
    return installed("lightgbm").LGBMClassifier(n_estimators=scaled(200), **settings)


def catboost(scaled: Scaled, threads: int, **settings: Any) -> Any:
    settings |= {"thread_count": threads, "verbose": 0, "allow_writing_files": False}
    return installed("catboost").CatBoostClassifier(iterations=scaled(500), depth=6, **settings)


def forest(scaled: Scaled, threads: int) -> Any:
    return ensemble.RandomForestClassifier(scaled(100), max_depth=12, n_jobs=threads)


def histogram(scaled: Scaled, threads: int) -> Any:
    return ensemble.HistGradientBoostingClassifier(max_iter=scaled(200), early_stopping=False)


_MATRIX = functools.partial(data.matrix, features=FEATURES)
_GAPPY = functools.partial(_MATRIX, missing=0.05)
_COUNTERS = functools.partial(catboost, cat_features=list(data.CHURN_CATEGORIES))
RECIPES = {
    "fraud": Recipe(fraud, data.transactions),
    "churn": Recipe(churn, data.customers),
    "xgboost": Recipe(xgboost, _GAPPY),
    "lightgbm": Recipe(lightgbm, _GAPPY),
    "catboost": Recipe(catboost, _MATRIX),
    "counters": Recipe(_COUNTERS, data.customers),
    "forest": Recipe(forest, _MATRIX),
    "histogram": Recipe(histogram, _GAPPY),
}


def labels(frame: pd.DataFrame) -> np.ndarray:
    """Noisy classes that depend on every column."""
    rng = np.random.default_rng(0)
    score = rng.logistic(size=len(frame))
    for _, column in frame.items():
        if column.dtype.kind == "f":
            score += rng.normal() * np.sin(4 * column.rank(pct=True).fillna(0).to_numpy())
        else:
            score += rng.normal(0, 0.5, len(frame))[pd.factorize(column)[0]]
    return (score > np.median(score)).astype(np.int64)


@functools.cache
def fitted(name: str, scale: float, threads: int) -> Any:
    def scaled(count: int) -> int:
        return max(round(count * scale), 2)

    frame = RECIPES[name].frame(max(scaled(TRAINING_ROWS), 200), seed=0)
    return RECIPES[name].make(scaled, threads).fit(frame, labels(frame))


def onnx_twin(model: Any, frame: pd.DataFrame) -> tuple[bytes, Feeds]:
    """What the usual converter makes of a model, and the frame as its feeds."""
    library, matrix = type(model).__module__.partition(".")[0], np.zeros((1, frame.shape[1]), "f4")
    if library == "catboost":
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(str(path := Path(folder, "model.onnx")), format="onnx")
            return path.read_bytes(), {"features": frame.to_numpy().copy()}
    _register_boosters()
    feeds = {name: column.to_numpy()[:, None] for name, column in frame.items()}
    if not isinstance(model, pipeline.Pipeline):
        feeds = {"X": frame.to_numpy().copy()}
    sample, opsets = matrix if "X" in feeds else frame[:1], {"": 17, "ai.onnx.ml": 3}
    twin = installed("skl2onnx").to_onnx(model, sample, "twin", target_opset=opsets)
    return twin.SerializeToString(), feeds


@functools.cache
def _register_boosters() -> None:
    skl2onnx, shapes = installed("skl2onnx"), installed("skl2onnx.common.shape_calculator")
    for library, kind, module in ("xgboost", "XGB", "XGBoost"), ("lightgbm", "LGBM", "LightGbm"):
        converters = installed(f"onnxmltools.convert.{library}.operator_converters.{module}")
        skl2onnx.update_registered_converter(
            getattr(installed(library), f"{kind}Classifier"),
            module,
            shapes.calculate_linear_classifier_output_shapes,
            getattr(converters, f"convert_{library}"),
            options={"nocl": [True, False], "zipmap": [True, False]},
        )
