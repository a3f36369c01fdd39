"""How time and memory grow, on the CPU, when a model or a batch is ten times as large."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from onnx import ModelProto

from benchmarks import answers, probes, runtimes, sized_models
from benchmarks.builder import Feeds
from benchmarks.figures import Figure, Goal, counted, duration, megabytes
from benchmarks.probes import Cost
from benchmarks.workloads import Settings

TITLE = "Growth on the CPU: ten times the size, against gpurt itself"

FACTOR = 10
LINEAR = Goal(1.5 * FACTOR, at_most=True)  # leaves room for caches and sorting; quadratic is 100
QUICK_LOAD = Goal(3, at_most=True)  # seconds
SMALLEST_PEAK = 1e6  # bytes; less than this is the allocator's noise
WARMING_SIZE, SAMPLE_ROWS, ROWS = 50, 2000, 1_000_000

# The builder, what it counts, the larger count, and the goal for loading that.
MODELS = {
    "integer_keys": (sized_models.integer_keys, "integer key", 1_000_000, QUICK_LOAD),
    "string_keys": (sized_models.string_keys, "string key", 1_000_000, QUICK_LOAD),
    "tree_nodes": (sized_models.tree_nodes, "tree node", 1_000_000, QUICK_LOAD),
    "graph_nodes": (sized_models.graph_nodes, "graph node", 10_000, None),
}


def measure(settings: Settings) -> Iterator[Figure]:
    for name, (build, noun, count, goal) in MODELS.items():
        if name in settings.names:
            probe = partial(_load, build, settings.threads)
            yield from _growth("load", noun, settings.scaled(count), probe, goal)
    if "fraud" in settings.names:
        yield from _growth("run fraud on", "row", settings.scaled(ROWS), partial(_run, settings))


def _growth(
    verb: str, noun: str, count: int, probe: Callable[[int], Cost], goal: Goal | None = None
) -> Iterator[Figure]:
    fewer = max(1, count // FACTOR)
    work, peer = f"{verb} {counted(count, noun)}", counted(fewer, noun)
    try:
        small, large = probe(fewer), probe(count)
    except answers.WrongAnswer as difference:
        yield Figure(work, remark=str(difference), wrong=True)
        return
    ours, theirs, growth = (
        duration(large.seconds),
        duration(small.seconds),
        large.seconds / small.seconds,
    )
    if goal:
        yield Figure(work, ours, value=large.seconds, unit=" s", goal=goal)
    yield Figure(work, ours, peer, theirs, growth, "× the time", LINEAR)
    growth = max(large.peak, SMALLEST_PEAK) / max(small.peak, SMALLEST_PEAK)
    yield Figure(
        work, megabytes(large.peak), peer, megabytes(small.peak), growth, "× the memory", LINEAR
    )


def _load(build: Callable[[int], tuple[ModelProto, Feeds]], threads: int, count: int) -> Cost:
    (model, feeds), small = (
        (m.SerializeToString(), f) for m, f in map(build, (count, WARMING_SIZE))
    )
    cost = probes.in_fresh_process(probes.load, model, feeds, small, threads)
    answers.check(cost.outputs, runtimes.onnxruntime_cpu(model, feeds, threads).run())
    return cost


def _run(settings: Settings, rows: int) -> Cost:
    workload, threads = settings.workload("fraud"), settings.threads
    sample = workload.feeds(SAMPLE_ROWS)
    cost = probes.in_fresh_process(probes.warm_run, workload.model, sample, rows, threads)
    peer = runtimes.onnxruntime_cpu(workload.model, probes.last_feeds(sample, rows), threads)
    answers.check(cost.outputs, peer.run())
    return cost
