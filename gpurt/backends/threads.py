"""One pool of host threads for the process, safe under nesting and across `fork`."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

_local = threading.local()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 8), thread_name_prefix="gpurt")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads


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

    helpers = [_pool().submit(work) for _ in range(min(count, threads) - 1)]
    work()
    wait([helper for helper in helpers if not helper.cancel()])
    if failures:
        raise failures[min(failures)]


def share(work: Callable[[bool], bool], threads: int) -> None:
    """Run a compiled loop that divides its own work among however many threads enter it.

    This thread calls `work(True)`, which waits a moment and says if every piece is then finished.
    Helpers call `work(False)`. One that comes late finds nothing to do, and nobody waits for it.
    """
    helpers = [_pool().submit(work, False) for _ in range(0 if in_parallel_task() else threads - 1)]
    if not work(True):
        wait([helper for helper in helpers if not helper.cancel()])
