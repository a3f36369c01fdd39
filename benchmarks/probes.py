"""Measure time and peak memory in a fresh process, where no earlier work has left any behind."""

from __future__ import annotations

import ctypes
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import runtimes
from benchmarks.builder import Feeds
from benchmarks.workloads import repeat

CHECKED_ROWS = 1000
REPEATS = 3


class Cost(NamedTuple):
    seconds: float
    peak: int  # bytes above what the process held before
    outputs: list[Any]  # or their last rows, for checking


def available() -> bool:
    """Only Linux lets a process start its peak afresh."""
    return Path("/proc/self/clear_refs").exists()


def spare_memory() -> int:
    """What the machine has free, or what a container's limit leaves if that is less."""
    spare, group = (
        _kernel_figure("/proc/meminfo", "MemAvailable"),
        Path("/sys/fs/cgroup/memory.max"),
    )
    limit = group.read_text().strip() if group.exists() else "max"
    return spare if limit == "max" else min(spare, int(limit) - _resident("VmRSS"))


def in_fresh_process(probe: Callable[..., Cost], *arguments: Any) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(probe, *arguments).result()


def cold_run(
    runtime: str, model: bytes | Path, sample: Feeds, rows: int | None, threads: int
) -> Cost:
    """Load a model and run it once. The peak counts all but the inputs and the outputs."""
    feeds = sample if rows is None else repeat(sample, rows)

    def work() -> list[Any]:
        if runtime == runtimes.ONNXRUNTIME:
            return runtimes.onnxruntime_session(model, threads).run(None, feeds)
        return runtimes.session(model, "cpu", threads).run(None, feeds)

    cost = _cost(work, repeats=1)
    peak = cost.peak - sum(getattr(y, "nbytes", 0) for y in cost.outputs)
    return Cost(cost.seconds, peak, _last_rows(cost.outputs))


def warm_run(model: bytes, sample: Feeds, rows: int, threads: int) -> Cost:
    """Run a model that is loaded and has run. The peak counts the outputs."""
    loaded, feeds = runtimes.session(model, "cpu", threads), repeat(sample, rows)
    loaded.warm_up(feeds=sample)
    cost = _cost(runtimes.running(loaded, feeds), REPEATS)
    return cost._replace(outputs=_last_rows(cost.outputs))


def load(model: bytes, feeds: Feeds, small: tuple[bytes, Feeds], threads: int) -> Cost:
    """Load a model and get its first answer, after a small one has paid for the imports."""
    runtimes.session(small[0], "cpu", threads).run(None, small[1])
    return _cost(lambda: runtimes.session(model, "cpu", threads).run(None, feeds), REPEATS)


def _cost(work: Callable[[], list[Any]], repeats: int) -> Cost:
    """The median time, and the first call's peak."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # or the work would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # the peak drops to the present size
    before, costs = _resident("VmRSS"), []
    for _ in range(repeats):
        start = time.perf_counter()
        outputs = work()
        costs.append(Cost(time.perf_counter() - start, _resident("VmHWM") - before, outputs))
    return costs[0]._replace(seconds=statistics.median(cost.seconds for cost in costs))


def _last_rows(outputs: list[Any]) -> list[Any]:
    return [y[-CHECKED_ROWS:] if np.ndim(y) else y for y in outputs]


def _resident(field: str) -> int:
    return _kernel_figure("/proc/self/status", field)


def _kernel_figure(path: str, field: str) -> int:
    (kilobytes,) = re.findall(rf"^{field}:\s*(\d+) kB", Path(path).read_text(), re.MULTILINE)
    return int(kilobytes) * 1024


def last_feeds(sample: Feeds, rows: int) -> Feeds:
    """The rows whose outputs `cold_run` and `warm_run` hand back."""
    last = range(rows)[-CHECKED_ROWS:]
    return {name: x[[row % len(x) for row in last]] for name, x in sample.items()}
