"""Compile in a thread that gives way when the process forks or exits.

Python must not shut down under a thread that is inside LLVM, and a child would inherit its locks.
So the thread asks before each step of a compile whether to go on, and unwinds if not.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gpurt import forks  # noqa: F401 (its fork hook, which waits for compiles, must run after ours)

DELAY = 1.0  # seconds, within which a short script ends and a busy caller shows itself


class _Interrupted(BaseException):
    """No `Exception`, which Numba would take for a fault of the function."""


class Job(threading.Thread):
    """It calls `task` at once, but holds it at its first `checkpoint` until the delay is over."""

    closed = False  # once the process is on its way out

    def __init__(self, task: Callable[[], object]) -> None:
        super().__init__(name="gpurt-compiler", daemon=True)
        self._task: Callable[[], object] | None = task
        self._due, self._interrupted = threading.Event(), False
        self._deadline = time.monotonic() + DELAY
        with suppress(RuntimeError):  # at the system's limit
            if not Job.closed:
                self.start()

    def run(self) -> None:
        task, self._task = self._task, None
        with suppress(_Interrupted):
            if task:
                task()

    def is_delayed(self) -> bool:
        return time.monotonic() < self._deadline

    def interrupt(self) -> None:
        self._interrupted = True
        self._due.set()

    def finish(self) -> None:
        """End the delay, and wait for the task."""
        if self.is_alive() and self is not threading.current_thread():
            self._due.set()
            self.join()

    def pause(self) -> None:
        self._due.wait(self._deadline - time.monotonic())
        if self._interrupted:
            raise _Interrupted


def checkpoint() -> None:
    """To be called before work that is slow. In other threads than a job's, it does nothing."""
    if isinstance(thread := threading.current_thread(), Job):
        thread.pause()


def _interrupt_all() -> None:
    jobs = [thread for thread in threading.enumerate() if isinstance(thread, Job)]
    for job in jobs:  # all are told first, since one may be waiting for another's lock
        job.interrupt()
    for job in jobs:
        job.finish()


@atexit.register
def _close() -> None:
    Job.closed = True
    _interrupt_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_interrupt_all)
