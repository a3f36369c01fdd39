"""`Predictor` on the GPU, from a pandas frame to numpy, beside its library on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from benchmarks import gpu, native, trained
from benchmarks.contest import Clock
from benchmarks.figures import Figure, counted
from benchmarks.runtimes import predictor
from benchmarks.workloads import Settings

TITLE = "Native models on the GPU, against their libraries on the CPU"

ROWS, EXPLAINED_ROWS = 1_000_000, 10_000


def measure(settings: Settings) -> Iterator[Figure]:
    jobs: list[tuple[str, native.Job]] = [(name, _batch) for name in trained.RECIPES]
    return native.run_jobs([*jobs, ("xgboost", _shap), ("lightgbm", _shap)], settings)


def _batch(name: str, settings: Settings) -> list[Figure]:
    model, threads = trained.fitted(name, settings.scale, settings.threads), settings.threads
    frame = trained.RECIPES[name].frame(settings.scaled(ROWS))
    ours = partial(predictor(model, "cuda", threads).predict_proba, frame)
    theirs, work = native.own_probabilities(model, frame, threads), f"{name}, {counted(len(frame))}"
    return native.against(work, ours, theirs, Clock(settings.scale, gpu.keeps_time()), None)


def _shap(name: str, settings: Settings) -> list[Figure]:
    model = trained.fitted(name, settings.scale, settings.threads)
    frame = trained.RECIPES[name].frame(settings.scaled(EXPLAINED_ROWS))
    ours = partial(predictor(model, "cuda", settings.threads).contributions, frame)
    theirs, work = (
        native.own_contributions(model, frame),
        f"{name}, SHAP values of {counted(len(frame))}",
    )
    return native.against(work, ours, theirs, Clock(settings.scale, gpu.keeps_time()), None)
