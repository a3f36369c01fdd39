"""Load a large model from its library's file and score one row, in gpurt and in that library."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import trained
from benchmarks.contest import Clock
from benchmarks.figures import Figure, counted
from benchmarks.native import against, run_jobs
from benchmarks.runtimes import installed, predictor
from benchmarks.workloads import Settings

TITLE = "Loading native files"

NODES, TREE_DEPTH, LOAD_GOAL = 1_000_000, 10, 0.5


def measure(settings: Settings) -> Iterator[Figure]:
    return run_jobs([(name, _load) for name in _FILES], settings)


def _load(name: str, settings: Settings) -> list[Figure]:
    x = np.random.default_rng(0).standard_normal((20 << TREE_DEPTH, trained.FEATURES), np.float32)
    grow, load, suffixes = _FILES[name]
    library, threads, figures = installed(name), settings.threads, []
    with tempfile.TemporaryDirectory() as folder:
        model, nodes = grow(library, x, settings.scaled(NODES), threads)
        for suffix in suffixes:
            model.save_model(path := str(Path(folder, f"model{suffix}")))

            def ours(path: str = path) -> Any:
                return predictor(path, "cpu", threads).predict(x[:1])

            theirs = partial(load, library, path, x[:1], threads)
            work = f"{name}, loading {counted(nodes, 'node')} from {suffix}"
            figures += against(work, ours, theirs, Clock(settings.scale), LOAD_GOAL)
    return figures


def _noise(x: np.ndarray) -> np.ndarray:
    return x[:, 0] + np.random.default_rng(1).standard_normal(len(x))


def _grow_xgboost(library: Any, x: np.ndarray, nodes: int, threads: int) -> tuple[Any, int]:
    settings = {"grow_policy": "lossguide", "max_leaves": 1 << TREE_DEPTH, "max_depth": 0}
    rounds = max(nodes >> TREE_DEPTH + 1, 1)
    settings |= {"eta": 0.003, "nthread": threads, "max_bin": 64}
    model = library.train(settings, library.DMatrix(x, _noise(x)), rounds)
    return model, sum(tree.count("\n") for tree in model.get_dump())


def _grow_lightgbm(library: Any, x: np.ndarray, nodes: int, threads: int) -> tuple[Any, int]:
    settings = {"num_leaves": 1 << TREE_DEPTH, "min_data_in_leaf": 2, "learning_rate": 0.003}
    rounds = max(nodes >> TREE_DEPTH + 1, 1)
    settings |= {"num_threads": threads, "max_bin": 64, "verbose": -1}
    model = library.train(settings, library.Dataset(x, _noise(x)), rounds)
    return model, rounds * ((2 << TREE_DEPTH) - 1)


def _grow_catboost(library: Any, x: np.ndarray, nodes: int, threads: int) -> tuple[Any, int]:
    settings = {"thread_count": threads, "verbose": 0, "allow_writing_files": False}
    rounds = max(nodes >> TREE_DEPTH + 1, 1)
    model = library.CatBoostRegressor(rounds, depth=TREE_DEPTH, border_count=64, **settings)
    return model.fit(x, _noise(x)), int((2 * model.get_tree_leaf_counts() - 1).sum())


def _load_xgboost(library: Any, path: str, x: np.ndarray, threads: int) -> np.ndarray:
    return library.Booster({"nthread": threads}, model_file=path).inplace_predict(x)


def _load_lightgbm(library: Any, path: str, x: np.ndarray, threads: int) -> np.ndarray:
    return library.Booster(model_file=path).predict(x, num_threads=threads)


def _load_catboost(library: Any, path: str, x: np.ndarray, threads: int) -> np.ndarray:
    return library.CatBoostRegressor().load_model(path).predict(x, thread_count=threads)


_FILES: dict[str, tuple[Callable[..., Any], Callable[..., Any], list[str]]] = {
    "xgboost": (_grow_xgboost, _load_xgboost, [".json", ".ubj"]),
    "lightgbm": (_grow_lightgbm, _load_lightgbm, [".txt"]),
    "catboost": (_grow_catboost, _load_catboost, [".cbm"]),
}
