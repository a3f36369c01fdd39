"""Hold BLAS at one thread while our products run, and then give the user's setting back.

BLAS's own workers spin between calls, on the cores that ours need. So every product is
single-threaded, and large ones are cut up over the session's threads.
"""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _SingleThread:
    """The setting belongs to the process: the first thread in changes it, the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._changed: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                settings = [(library, library.get_num_threads()) for library in _libraries()]
                self._changed = [(library, n) for library, n in settings if n not in (None, 1)]
                for library, _ in self._changed:
                    library.set_num_threads(1)
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._restore()

    def _restore(self) -> None:
        while self._changed:
            library, count = self._changed.pop()
            library.set_num_threads(count)

    def after_fork(self) -> None:
        """The threads that held it do not exist in a child."""
        self._lock, self._holders = threading.Lock(), 0
        self._restore()


single_thread = _SingleThread()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_thread.after_fork)
