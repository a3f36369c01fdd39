"""The host's share of a large GPU run from numpy to numpy: its threads' time, less their waits.

No run can cost less than copying its feeds once, into pinned memory, so that is the peer. None of
this is the device's time, and so a simulated device can measure it too.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

from benchmarks import runtimes
from benchmarks.figures import Figure, counted, duration
from benchmarks.workloads import Settings
from gpurt.devices.cuda.support.streams import StreamContext

TITLE = "The host's share of a GPU run"

ROWS, WARM_UPS, TURNS = 1_000_000, 2, 3
OUTPUTS = {"fraud": 2, "churn": 1}  # churn's second is a million dicts, which would hide the rest


def measure(settings: Settings) -> Iterator[Figure]:
    return (_share(name, settings) for name in OUTPUTS if name in settings.names)


def _share(name: str, settings: Settings) -> Figure:
    workload, rows = settings.workload(name), settings.scaled(ROWS)
    loaded, feeds = runtimes.session(workload.model, "cuda", settings.threads), workload.feeds(rows)
    outputs = [output.name for output in loaded.get_outputs()][: OUTPUTS[name]]
    copies = [(x.copy(), x) for x in feeds.values()]
    calls = (lambda: loaded.run(outputs, feeds), lambda: [np.copyto(*pair) for pair in copies])
    turns = [list(map(_busy_seconds, calls)) for _ in range(WARM_UPS + TURNS)]
    ours, copying = np.median(turns[WARM_UPS:], axis=0)
    return Figure(
        f"{name}, {counted(rows)}",
        duration(ours),
        "a copy of the feeds",
        duration(copying),
        ours / copying if copying else None,
        "× the processor time",
    )


def _busy_seconds(call: Callable[[], object]) -> float:
    waits, wait = [], StreamContext.wait

    def timed_wait(context: StreamContext) -> None:
        start = time.thread_time()
        wait(context)
        waits.append(time.thread_time() - start)

    with mock.patch.object(StreamContext, "wait", timed_wait):
        start = time.process_time()
        call()
        return time.process_time() - start - sum(waits)
