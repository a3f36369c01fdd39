"""Speed on the GPU. Times are the host's, from the call until the results are complete."""

from __future__ import annotations

import functools
import gc
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np

from benchmarks import runtimes, sized_models, xgboost_format
from benchmarks.answers import WrongAnswer
from benchmarks.builder import Builder, Feeds
from benchmarks.contest import Clock, Outcome, Peer, Runner, contest
from benchmarks.figures import Figure, Goal, counted, duration, megabytes
from benchmarks.workloads import Settings

TITLE = "Speed on the GPU (the goals are for an H100)"

ON_CPU, ON_CUDA = "onnxruntime, CPU", "onnxruntime, CUDA"

# From numpy to numpy: the model, its rows, and the goal against onnxruntime on the CPU.
FROM_NUMPY = [
    ("fraud", 1_000_000, 100),
    ("fraud", 1, 1),
    ("xgboost", 1_000_000, None),
    *((name, 100_000, None) for name in ("lightgbm", "forest", "multiclass", "deep_forest")),
    *((name, 100_000, None) for name in ("catboost", "churn", "svc", "mlp")),
    ("tfidf", 10_000, None),
    ("knn", 10_000, None),
    ("resnet50", 8, None),
]
# With the rows on the device: the model, and the goal in millions of rows a second.
RESIDENT, RESIDENT_ROWS = {"fraud": 300, "xgboost": None}, 1_000_000
ONE_HOT_ROWS, ONE_HOT_DEPTH, ONE_HOT_GOAL = 1_000_000, 250, 0.8
LOOKUPS, LOOKUP_KEYS, LOOKUP_GOAL = 100_000_000, 10_000, 2


def measure(settings: Settings) -> Iterator[Figure]:
    jobs: list[tuple[str, Callable[[Settings, Clock], list[Figure]]]] = [
        *((work[0], partial(_from_numpy, *work)) for work in FROM_NUMPY),
        *((work[0], partial(_resident, *work)) for work in RESIDENT.items()),
        ("one_hot", _one_hot),
        ("label_encoder", _label_encoder),
    ]
    clock = Clock(settings.scale, real=keeps_time())
    for name, job in jobs:
        if name in settings.names:
            yield from job(settings, clock)
            gc.collect()
            cupy.get_default_memory_pool().free_all_blocks()


def keeps_time() -> bool:
    """A simulated device gives NaN for the time between two events."""
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    end.record()
    end.synchronize()
    return not math.isnan(cupy.cuda.get_elapsed_time(start, end))


def card() -> str:
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return name if keeps_time() else "simulated, so answers are checked and nothing is timed"


def _from_numpy(
    name: str, rows: int, goal: float | None, settings: Settings, clock: Clock
) -> list[Figure]:
    workload, rows = settings.workload(name), settings.scaled(rows)
    feeds = workload.feeds(rows)
    ours = runtimes.running(runtimes.session(workload.model, "cuda", settings.threads), feeds)
    peers = onnxruntime_peers(workload.model, feeds, settings)
    work = f"{name}, {counted(rows)}, numpy to numpy"
    return contest(work, ours, peers, clock, {ON_CPU: goal}).figures


def onnxruntime_peers(model: bytes, feeds: Feeds, settings: Settings) -> dict[str, Peer]:
    return {
        ON_CPU: partial(runtimes.onnxruntime_cpu, model, feeds, settings.threads),
        ON_CUDA: partial(runtimes.onnxruntime_cuda, model, feeds, settings.threads),
    }


def _resident(name: str, goal: float | None, settings: Settings, clock: Clock) -> list[Figure]:
    """gpurt runs the whole pipeline. The tree libraries are given its preprocessing for free."""
    workload, rows, threads = (
        settings.workload(name),
        settings.scaled(RESIDENT_ROWS),
        settings.threads,
    )
    model, feeds = workload.model, workload.feeds(rows)
    loaded, uploaded = runtimes.session(model, "cuda", threads), upload(feeds)

    @functools.cache
    def features() -> Any:
        matrix = xgboost_format.ensemble(model).input[0]
        return uploaded[matrix] if matrix in uploaded else loaded.run([matrix], uploaded)[0]

    peers: dict[str, Peer] = {
        ON_CPU: partial(runtimes.onnxruntime_cpu, model, feeds, threads),
        "XGBoost, CUDA, trees only": partial(runtimes.xgboost, model, features, "cuda", threads),
        "nvForest, trees only": partial(runtimes.nvforest, model, features),
    }
    work = f"{name}, {counted(rows)}, on the device"
    outcome = contest(work, runtimes.running(loaded, uploaded), peers, clock)
    return outcome.figures + _throughput(work, rows, outcome, goal)


def _throughput(work: str, rows: int, outcome: Outcome, goal: float | None) -> list[Figure]:
    if outcome.seconds is None:
        return []
    rate, unit = rows / outcome.seconds / 1e6, " million rows a second"
    target = Goal(goal) if goal else None
    return [Figure(work, duration(outcome.seconds), value=rate, unit=unit, goal=target)]


def _one_hot(settings: Settings, clock: Clock) -> list[Figure]:
    rows = settings.scaled(ONE_HOT_ROWS)
    feeds = {"X": np.random.default_rng(0).integers(ONE_HOT_DEPTH, size=rows)}
    net = Builder(feeds)
    y = net.op("OneHot", "X", ONE_HOT_DEPTH, np.array([0, 1], np.float32))
    model = net.output(y, np.float32, None, ONE_HOT_DEPTH).model().SerializeToString()
    uploaded, target = upload(feeds), cupy.empty((rows, ONE_HOT_DEPTH), np.float32)

    def memset() -> None:
        target.data.memset_async(0, target.nbytes)

    def check(ours: list[Any], _: None) -> None:
        _check_on_device(ours, uploaded["X"][:, None] == cupy.arange(ONE_HOT_DEPTH))

    ours = runtimes.running(runtimes.session(model, "cuda", settings.threads), uploaded)
    peers = {"memset": partial(Runner, runtimes.waiting(memset), check)}
    work = f"OneHot, {megabytes(target.nbytes)} of output"
    return contest(work, ours, peers, clock, {"memset": ONE_HOT_GOAL}).figures


def _label_encoder(settings: Settings, clock: Clock) -> list[Figure]:
    count, rng = settings.scaled(LOOKUPS), np.random.default_rng(0)
    table = rng.choice(1 << 40, LOOKUP_KEYS, replace=False)
    model = sized_models.label_encoder(table).SerializeToString()
    queries = rng.choice(table, count)
    queries[::10] += 1  # unknown keys
    x, keys, values = map(cupy.asarray, (queries, np.sort(table), np.argsort(table)))

    def search() -> Any:
        places = cupy.minimum(cupy.searchsorted(keys, x), len(keys) - 1)
        return cupy.where(keys[places] == x, values[places], sized_models.UNKNOWN)

    ours = runtimes.running(runtimes.session(model, "cuda", settings.threads), {"X": x})
    peers = {"cupy.searchsorted": partial(Runner, runtimes.waiting(search), _check_on_device)}
    work = f"LabelEncoder, {counted(count, 'lookup')} in {counted(LOOKUP_KEYS, 'key')}"
    return contest(work, ours, peers, clock, dict.fromkeys(peers, LOOKUP_GOAL)).figures


def upload(feeds: Feeds) -> dict[str, Any]:
    return {name: cupy.asarray(x) for name, x in feeds.items()}


def _check_on_device(ours: list[Any], want: Any) -> None:
    """For exact results that are too large to be worth downloading."""
    if not cupy.array_equal(ours[0], want):
        raise WrongAnswer("the outputs differ")
