"""Networks on the CPU, beside onnxruntime or, for a TFLite file, LiteRT with XNNPACK."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import answers, runtimes
from benchmarks.builder import Feeds
from benchmarks.contest import Clock, Runner, contest
from benchmarks.figures import Figure, counted
from benchmarks.runtimes import LITERT, ONNXRUNTIME
from benchmarks.workloads import Settings, model_in, sample_in

TITLE = "Networks on the CPU"

# The model, its rows, and the share of onnxruntime's speed to reach.
WORK = [
    ("mlp", 1, 0.7),
    ("minilm", 1, 0.9),
    ("minilm", 8, 0.7),
    ("minilm-int8", 1, 0.5),
    ("minilm-int8", 8, 0.7),
    ("minilm-float16", 1, 0.5),
    ("resnet50", 1, 0.8),
    ("resnet50", 8, 0.5),
]
GOALS = {ONNXRUNTIME: 0.5, LITERT: 0.4}  # for the user's networks


def measure(settings: Settings) -> Iterator[Figure]:
    for name, rows, goal in WORK:
        if name in settings.names:
            workload, rows = settings.workload(name), settings.scaled(rows)
            work, feeds = f"{name}, {counted(rows)}", workload.feeds(rows)
            yield from _compare(work, workload.model, feeds, workload.check, goal, settings)
    for folder in settings.networks:
        model, feeds = model_in(folder), sample_in(folder)
        yield from _compare(folder.name, model, feeds, answers.check_roughly, None, settings)


def _compare(
    work: str,
    model: bytes | Path,
    feeds: Feeds,
    check: answers.Check,
    goal: float | None,
    settings: Settings,
) -> list[Figure]:
    loaded = runtimes.session(model, "cpu", settings.threads)
    if isinstance(model, Path) and model.suffix == ".tflite":
        outputs = [output.name for output in loaded.get_outputs()]
        peer, load = LITERT, partial(runtimes.litert, model, feeds, outputs, settings.threads)
    else:
        peer, load = ONNXRUNTIME, partial(runtimes.onnxruntime_cpu, model, feeds, settings.threads)
    loaded.warm_up(feeds=feeds)
    peers, goals = {peer: lambda: Runner(load().run, check)}, {peer: goal or GOALS[peer]}
    return contest(
        work, runtimes.running(loaded, feeds), peers, Clock(settings.scale), goals
    ).figures
