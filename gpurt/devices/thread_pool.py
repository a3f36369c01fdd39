"""The process's helper threads.

A network asks for help dozens of times in one run, and each time its caches are cold. The
bookkeeping of `concurrent.futures` then costs a twentieth of the run, so this does the least.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

_MOST = max(os.cpu_count() or 1, 8)


class Request:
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
        self.open = set[Request]()
        self._queue = SimpleQueue[Request | None]()
        self._threads = list[threading.Thread]()

    def add(self, request: Request) -> None:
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
