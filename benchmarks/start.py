"""How long a fresh process takes to import a runtime, load a model, and answer 1 row and then 64.

No machine code is cached, as in a new container. Python's own start is part of both times.
"""

from __future__ import annotations

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import answers
from benchmarks.figures import Figure, Goal, duration
from benchmarks.runtimes import CPU_PROVIDER, ONNXRUNTIME
from benchmarks.workloads import Settings

TITLE = "Start-up on the CPU, with nothing cached"

MODELS = {"fraud": 5, "xgboost": None, "churn": None, "mlp": None}  # and the goal
ROWS, ROUNDS = 64, 3

_PROGRAM = f"""
import importlib, pickle, sys
runtime = importlib.import_module(sys.argv[1])
model, feeds = pickle.load(sys.stdin.buffer)
session = runtime.InferenceSession(model, providers=["{CPU_PROVIDER}"])
session.run(None, {{name: x[:1] for name, x in feeds.items()}})
pickle.dump(session.run(None, feeds), sys.stdout.buffer)
"""


def measure(settings: Settings) -> Iterator[Figure]:
    return (_start(name, goal, settings) for name, goal in MODELS.items() if name in settings.names)


def _start(name: str, goal: float | None, settings: Settings) -> Figure:
    workload = settings.workload(name)
    job = pickle.dumps((workload.model, workload.feeds(ROWS)))
    times: dict[str, list[float]] = {"gpurt": [], ONNXRUNTIME: []}
    for _ in range(1 if settings.tiny else ROUNDS):
        results = [_in_new_process(runtime, job, spent) for runtime, spent in times.items()]
        try:
            answers.check(*results)
        except answers.WrongAnswer as difference:
            return Figure(name, remark=str(difference), wrong=True)
    ours, theirs = map(statistics.median, times.values())
    bound = Goal(goal, at_most=True) if goal else None
    return Figure(
        name, duration(ours), ONNXRUNTIME, duration(theirs), ours / theirs, "× the time", bound
    )


def _in_new_process(runtime: str, job: bytes, times: list[float]) -> list[Any]:
    with tempfile.TemporaryDirectory() as empty:
        caches = {name: str(Path(empty, name)) for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
        command, start = [sys.executable, "-c", _PROGRAM, runtime], time.perf_counter()
        output = subprocess.check_output(command, input=job, env=os.environ | caches)
        times.append(time.perf_counter() - start)
    return pickle.loads(output)
