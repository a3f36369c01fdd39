"""Divide work among host threads, safely under nesting and across `fork`.

A network asks for help dozens of times in one run, and each time its caches are cold. The
bookkeeping of `concurrent.futures` then costs a twentieth of the run, so the pool does the least.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

import numpy as np

_MOST = max(os.cpu_count() or 1, 8)  # helpers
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
    requests = [_Request(follow) for _ in range(threads - 1)]
    try:
        finished = lead()
    finally:
        for request in requests:
            request.withdraw()
    if not finished:
        for request in requests:
            request.wait()


class _Request:
    """Asks one helper to call `task`. None may come, so the caller must be able to do without."""

    def __init__(self, task: Callable[[], object]) -> None:
        self._task: Callable[[], object] | None = task
        self._running = threading.Lock()
        self._failure: Exception | None = None
        _pool.add(self)

    def withdraw(self) -> None:
        """No helper starts on it after this."""
        self._task = None
        _pool.open.discard(self)

    def wait(self) -> None:
        """Once it is withdrawn, wait for the helper if one has started, and raise what it did."""
        with self._running:
            if self._failure:
                raise self._failure

    def serve(self) -> None:
        with self._running:
            try:
                if task := self._task:
                    task()
            except Exception as error:
                self._failure = error


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.open = set[_Request]()
        self._queue = SimpleQueue[_Request | None]()
        self._threads = list[threading.Thread]()

    def add(self, request: _Request) -> None:
        if len(self._threads) <= min(len(self.open), _MOST - 1):
            thread = threading.Thread(target=self._serve, name="gpurt", daemon=True)
            with contextlib.suppress(RuntimeError):  # at the system's limit, or at Python's exit
                thread.start()
                self._threads.append(thread)
        self.open.add(request)
        self._queue.put(request)

    def _serve(self) -> None:
        for request in iter(self._queue.get, None):
            request.serve()

    def stop(self) -> None:
        """Python must not shut down under a helper that is inside a compiled loop."""
        threads = self._threads.copy()
        for _ in threads:
            self._queue.put(None)
        for thread in threads:
            thread.join()


_pool = _Pool()
atexit.register(_pool.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # a child has none of the threads
