"""The least time that the kernels of one warm run could take, by a simulated GPU's profiler.

A floor is what each kernel's busiest resource needs. It leaves out latency, cache misses and
launches, so it ranks designs and is no time.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

import cudasim

from benchmarks import answers, runtimes
from benchmarks.figures import Figure, Goal, counted
from benchmarks.workloads import Settings

CARD = os.environ.get("CUDASIM_GPU", "h100")
TITLE = f"Floors on a simulated {CARD.upper()} (they are not times)"

ROWS = 16_384
MODELS = (
    "fraud",
    "xgboost",
    "lightgbm",
    "catboost",
    "forest",
    "multiclass",
    "deep_forest",
    "churn",
)
GOALS = {  # in microseconds
    "h100": {"fraud": 33, "xgboost": 11, "lightgbm": 35, "catboost": 12, "forest": 50},
    "t4": {"fraud": 150},
}


def measure(settings: Settings) -> Iterator[Figure]:
    return (_floor(name, settings) for name in MODELS if name in settings.names)


def _floor(name: str, settings: Settings) -> Figure:
    workload, rows = settings.workload(name), settings.scaled(ROWS)
    model, feeds, work = workload.model, workload.feeds(rows), f"{name}, {counted(rows)}"
    run = runtimes.running(runtimes.session(model, "cuda", settings.threads), feeds)
    run()
    with cudasim.profile() as profile:
        results = run()
    try:
        answers.check(results, runtimes.onnxruntime_cpu(model, feeds, settings.threads).run())
    except answers.WrongAnswer as difference:
        return Figure(work, remark=str(difference), wrong=True)

    main = max(profile.kernels, key=lambda kernel: kernel.floor_us)
    spilt = max(kernel.local_bytes for kernel in profile.kernels)
    detail = f"bound by {max(main.floors, key=main.floors.get)}, {main.occupancy:.0%} occupancy"
    bound = GOALS.get(CARD, {}).get(name)
    return Figure(
        work,
        f"{counted(len(profile.kernels), 'kernel')}, {detail}, {counted(spilt, 'byte')} spilt",
        value=profile.floor_us,
        unit=" µs, a floor",
        goal=Goal(bound, at_most=True) if bound else None,
    )
