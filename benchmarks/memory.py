"""Peak memory on the CPU above the inputs and outputs, the model and its loading included."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import answers, probes, runtimes
from benchmarks.figures import Figure, Goal, counted, megabytes
from benchmarks.runtimes import ONNXRUNTIME
from benchmarks.workloads import Settings, model_in, sample_in

TITLE = "Peak memory on the CPU, above the inputs and outputs"

ROWS = {"fraud": 1_000_000, "tfidf": 100_000, "knn": 100_000}
GOAL = Goal(500, at_most=True)  # MB
NETWORK_GOAL = Goal(1.3, at_most=True)  # times onnxruntime's
SAMPLE_ROWS = 2000
ROOM_FOR_ONNXRUNTIME = 12e9  # bytes; with less it might take the machine down


def measure(settings: Settings) -> Iterator[Figure]:
    for name, rows in ROWS.items():
        if name in settings.names:
            yield _peak(settings, name, settings.scaled(rows))
    for folder in settings.networks:
        if model_in(folder).suffix == ".onnx":
            yield _network_peak(folder, settings.threads)


def _network_peak(folder: Path, threads: int) -> Figure:
    job = model_in(folder), sample_in(folder), None, threads
    ours, theirs = (
        probes.in_fresh_process(probes.cold_run, runtime, *job)
        for runtime in ("gpurt", ONNXRUNTIME)
    )
    try:
        answers.check_roughly(ours.outputs, theirs.outputs)
    except answers.WrongAnswer as difference:
        return Figure(folder.name, remark=str(difference), wrong=True)
    sizes = megabytes(ours.peak), ONNXRUNTIME, megabytes(theirs.peak)
    return Figure(
        folder.name, *sizes, ours.peak / max(theirs.peak, 1), "× the memory", NETWORK_GOAL
    )


def _peak(settings: Settings, name: str, rows: int) -> Figure:
    workload, threads = settings.workload(name), settings.threads
    figure = Figure(f"{name}, {counted(rows)}", peer=ONNXRUNTIME, unit=" MB", goal=GOAL)
    sample = workload.feeds(SAMPLE_ROWS)
    job = workload.model, sample, rows, threads
    ours = probes.in_fresh_process(probes.cold_run, "gpurt", *job)
    peer = runtimes.onnxruntime_cpu(workload.model, probes.last_feeds(sample, rows), threads)
    try:
        answers.check(ours.outputs, peer.run())
    except answers.WrongAnswer as difference:
        return replace(figure, remark=str(difference), wrong=True)
    theirs = "too little memory to try"
    if probes.spare_memory() > ROOM_FOR_ONNXRUNTIME * settings.scale:
        theirs = megabytes(probes.in_fresh_process(probes.cold_run, ONNXRUNTIME, *job).peak)
    return replace(figure, ours=megabytes(ours.peak), theirs=theirs, value=ours.peak / 1e6)
