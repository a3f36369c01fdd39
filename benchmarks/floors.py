"""The least time that the kernels of one warm run could take, by a simulated GPU's profiler.

A floor is what each kernel's busiest resource needs. It leaves out latency, cache misses and
launches, so it ranks designs and is no time.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial

import cudasim

from benchmarks import answers, native, runtimes, trained
from benchmarks.figures import Figure, Goal, counted, number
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
NETWORKS = {"mlp": ROWS, "minilm": 8, "minilm-float16": 8, "minilm-int8": 8, "resnet50": 1}  # rows
TWINS, TWIN_GOAL = ("fraud", "churn", "xgboost", "lightgbm", "catboost", "forest"), 1.25
GOALS = {  # in microseconds
    "h100": {"fraud": 33, "xgboost": 11, "lightgbm": 35, "catboost": 12, "forest": 50}
    | {"mlp": 35, "minilm-int8": 80, "resnet50": 165},
    "t4": {"fraud": 150},
}


def measure(settings: Settings) -> Iterator[Figure]:
    yield from of_onnx_models(settings)
    yield from native.run_jobs([(name, _beside_twin) for name in TWINS], settings)


def of_onnx_models(settings: Settings) -> Iterator[Figure]:
    return (_floor(name, settings) for name in (*MODELS, *NETWORKS) if name in settings.names)


def _floor(name: str, settings: Settings) -> Figure:
    workload, rows = settings.workload(name), settings.scaled(NETWORKS.get(name, ROWS))
    model, feeds, work = workload.model, workload.feeds(rows), f"{name}, {counted(rows)}"
    run = runtimes.running(runtimes.session(model, "cuda", settings.threads), feeds)
    run()
    with cudasim.profile() as profile:
        results = run()
    try:
        workload.check(results, runtimes.onnxruntime_cpu(model, feeds, settings.threads).run())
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


def _beside_twin(name: str, settings: Settings) -> list[Figure]:
    """Both start from numbers on the host; the look-up of strings is left out of both."""
    model, threads = trained.fitted(name, settings.scale, settings.threads), settings.threads
    frame = trained.RECIPES[name].frame(settings.scaled(ROWS))
    twin, feeds = trained.onnx_twin(model, frame)
    ours = partial(runtimes.predictor(model, "cuda", threads).predict_proba, frame)
    floors, work = [], f"{name}, {counted(len(frame))}, as a `Predictor`"
    for run in ours, runtimes.running(runtimes.session(twin, "cuda", threads), feeds):
        run()
        with cudasim.profile() as profile:
            run()
        floors.append(sum(k.floor_us for k in profile.kernels if "search_strings" not in k.name))
    try:
        answers.check([ours()], [model.predict_proba(frame)])
    except answers.WrongAnswer as difference:
        return [Figure(work, remark=str(difference), wrong=True)]
    own, other = (f"{number(floor)} µs, a floor" for floor in floors)
    ratio, goal = floors[0] / floors[1], Goal(TWIN_GOAL, at_most=True)
    return [Figure(work, own, "its ONNX twin", other, ratio, "× the floor", goal)]
