"""Divide work among host threads, safely under nesting and across `fork`."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from gpurt.devices.thread_pool import Request

_local = threading.local()


def in_parallel_task() -> bool:
    """Whether this thread is one of several that are already sharing the work."""
    return getattr(_local, "busy", False)


def spread(task: Callable[[int], object], count: int, threads: int) -> None:
    """Call `task` for each index below `count`, on up to `threads` threads, this one included."""
    if min(count, threads) <= 1 or in_parallel_task():
        for index in range(count):
            task(index)
        return

    claim, failures = itertools.count().__next__, dict[int, BaseException]()

    def work() -> None:
        _local.busy, index = True, 0
        try:
            with np.errstate(all="ignore"):
                while not failures and (index := claim()) < count:
                    task(index)
        except BaseException as error:
            failures[index] = error
        finally:
            _local.busy = False

    _together(work, work, min(count, threads))
    if failures:
        raise failures[min(failures)]


def share(work: Callable[[bool], bool], threads: int) -> None:
    """Run a compiled loop that divides its own work among however many threads enter it.

    This thread calls `work(True)`, which waits a moment and says if every piece is then finished.
    Helpers call `work(False)`. One that comes late finds nothing to do, and nobody waits for it.
    """
    _together(partial(work, True), partial(work, False), 1 if in_parallel_task() else threads)


def _together(lead: Callable[[], bool | None], follow: Callable[[], object], threads: int) -> None:
    """Wait for the helpers that have started, unless `lead` says that all the work is finished."""
    requests = [Request(follow) for _ in range(threads - 1)]
    try:
        finished = lead()
    finally:
        for request in requests:
            request.withdraw()
    if not finished:
        for request in requests:
            request.wait()
