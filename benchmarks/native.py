"""`Predictor` beside the library that trained the model, from the same pandas frame."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import trained
from benchmarks.contest import Absent, Clock, Runner, contest, take_turns
from benchmarks.figures import Figure, Goal, counted, duration
from benchmarks.runtimes import installed, predictor
from benchmarks.workloads import Settings

TITLE = "Native models, on the CPU"

ROWS, GOALS, USUAL_GOAL = 100_000, {"catboost": 1, "counters": 1}, 3
RECORD_GOAL, RECORD_OVERHEAD = 30, 3
EXPLAINED_ROWS, SHAP_GOAL = 1000, 3
LIBRARY = "its library"

Job = Callable[[str, Settings], list[Figure]]


def measure(settings: Settings) -> Iterator[Figure]:
    jobs: list[tuple[str, Job]] = [(name, _batch) for name in trained.RECIPES]
    jobs += [("fraud", _record), ("xgboost", _shap), ("lightgbm", _shap)]
    return run_jobs(jobs, settings)


def run_jobs(jobs: list[tuple[str, Job]], settings: Settings) -> Iterator[Figure]:
    for name, job in jobs:
        try:
            with threadpool_limits(settings.threads, "openmp"):
                figures = job(name, settings) if name in settings.names else []
        except Absent as reason:
            figures = [Figure(name, remark=f"absent: {reason}")]
        yield from figures


def against(
    work: str, ours: Callable[[], Any], theirs: Callable[[], Any], clock: Clock, goal: float | None
) -> list[Figure]:
    peers = {LIBRARY: partial(Runner, lambda: [theirs()])}
    return contest(work, lambda: [ours()], peers, clock, {LIBRARY: goal}).figures


def own_probabilities(model: Any, frame: pd.DataFrame, threads: int) -> Callable[[], Any]:
    """CatBoost alone does not score with the threads that it trained with."""
    is_catboost = type(model).__module__.startswith("catboost")
    return partial(model.predict_proba, frame, **{"thread_count": threads} if is_catboost else {})


def own_contributions(model: Any, frame: pd.DataFrame) -> Callable[[], Any]:
    if not hasattr(model, "get_booster"):
        return partial(model.predict, frame, pred_contrib=True)
    matrix = installed("xgboost").DMatrix
    return lambda: model.get_booster().predict(matrix(frame), pred_contribs=True)


def _batch(name: str, settings: Settings) -> list[Figure]:
    model, rows = trained.fitted(name, settings.scale, settings.threads), settings.scaled(ROWS)
    frame, fast = trained.RECIPES[name].frame(rows), predictor(model, "cpu", settings.threads)
    calls = partial(fast.predict_proba, frame), own_probabilities(model, frame, settings.threads)
    work = f"{name}, {counted(rows)}"
    return against(work, *calls, Clock(settings.scale), GOALS.get(name, USUAL_GOAL))


def _record(name: str, settings: Settings) -> list[Figure]:
    """scikit-learn is given the record as a frame that is already made."""
    model, clock = trained.fitted(name, settings.scale, settings.threads), Clock(settings.scale)
    (record,) = trained.RECIPES[name].frame(1).to_dict("records")
    fast, work = predictor(model, "cpu", settings.threads), f"{name}, one record as a dict"
    ours, theirs = (
        partial(fast.predict_proba, record),
        partial(model.predict_proba, pd.DataFrame([record])),
    )
    figures = against(work, ours, theirs, clock, RECORD_GOAL)

    feeds = {x.name: np.zeros((1, *x.shape[1:])) for x in fast.session.get_inputs()}
    own, run = take_turns([ours, partial(fast.session.run, None, feeds)], clock)
    times, goal = (duration(own), "`run` on one row", duration(run)), Goal(RECORD_OVERHEAD, True)
    return [*figures, Figure(work, *times, own / run, "× the time", goal)]


def _shap(name: str, settings: Settings) -> list[Figure]:
    model = trained.fitted(name, settings.scale, settings.threads)
    frame = trained.RECIPES[name].frame(settings.scaled(EXPLAINED_ROWS))
    ours = partial(predictor(model, "cpu", settings.threads).contributions, frame)
    work = f"{name}, SHAP values of {counted(len(frame))}"
    return against(work, ours, own_contributions(model, frame), Clock(settings.scale), SHAP_GOAL)
