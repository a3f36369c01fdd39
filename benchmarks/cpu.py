"""Tabular models on the CPU, as a multiple of onnxruntime's with the same number of threads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from benchmarks import runtimes
from benchmarks.answers import WrongAnswer
from benchmarks.arrow_churn import arrow_contest
from benchmarks.contest import Clock, Runner, contest
from benchmarks.figures import Figure, counted
from benchmarks.runtimes import ONNXRUNTIME
from benchmarks.workloads import Settings

TITLE = "Speed on the CPU"

# The model, its rows, and how many times as fast as onnxruntime gpurt should be.
WORK = [
    ("fraud", 100_000, 5),
    ("xgboost", 100_000, 4),
    ("lightgbm", 100_000, 4),
    ("forest", 100_000, 4),
    ("multiclass", 100_000, 3),
    ("deep_forest", 100_000, 3),
    ("catboost", 100_000, 2),
    ("churn", 100_000, 1),
    ("svc", 100_000, 1),
    ("mlp", 100_000, 0.8),
    ("tfidf", 10_000, None),
    ("knn", 10_000, None),
    ("fraud", 1, 1),
    ("xgboost", 1, 0.5),
]
ARROW_ROWS, ARROW_GOAL = 1_000_000, 5


def measure(settings: Settings) -> Iterator[Figure]:
    for name, rows, goal in WORK:
        if name in settings.names:
            yield from _compare(settings, name, settings.scaled(rows), goal)
    if "churn" in settings.names:
        yield from _arrow(settings)


def _compare(settings: Settings, name: str, rows: int, goal: float | None) -> list[Figure]:
    workload, threads = settings.workload(name), settings.threads
    model, feeds = workload.model, workload.feeds(rows)
    peers = {ONNXRUNTIME: partial(runtimes.onnxruntime_cpu, model, feeds, threads)}
    if name == "xgboost":
        (x,) = feeds.values()
        peers["XGBoost"] = partial(runtimes.xgboost, model, lambda: x, "cpu", threads)
    loaded = runtimes.session(model, "cpu", threads)
    loaded.warm_up()
    ours = runtimes.running(loaded, feeds)
    work = f"{name}, {counted(rows)}"
    return contest(work, ours, peers, Clock(settings.scale), {ONNXRUNTIME: goal}).figures


def _arrow(settings: Settings) -> list[Figure]:
    """onnxruntime's time includes turning the table into the arrays that it needs."""
    workload, rows = settings.workload("churn"), settings.scaled(ARROW_ROWS)
    table = pa.table({name: x.ravel() for name, x in workload.feeds(rows).items()})
    sides = arrow_contest(workload.model, table, "cpu", settings.threads)

    def check(*_: object) -> None:
        try:
            sides.check()
        except AssertionError as error:
            raise WrongAnswer(" ".join(str(error).split())[:200]) from error

    peers = {ONNXRUNTIME: partial(Runner, sides.theirs, check)}
    work = f"churn, {counted(rows, 'Arrow row')}"
    return contest(
        work, sides.ours, peers, Clock(settings.scale), {ONNXRUNTIME: ARROW_GOAL}
    ).figures
