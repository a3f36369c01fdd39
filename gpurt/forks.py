"""Let a process fork while its other threads are using gpurt.

A child has only the thread that forked, so a lock that another held would stay held for ever. Our
own locks start afresh in each process. Numba's and the import system's cannot, so a fork waits
until no thread is compiling or importing on our behalf.
"""

from __future__ import annotations

import _imp
import logging  # noqa: F401 (its fork hook must run after ours: a compile needs the lock it takes)
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from types import FrameType
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_LOADERS = {"importlib", "numba", "llvmlite"}
_forking = threading.local()

compiling = threading.RLock()  # held while LLVM compiles a loop that is not Numba's


class Lock:
    """A lock that a forked child finds open. What it guards must be sound at any moment."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()


class cached_property(Generic[T]):
    """As in Python 3.12. That of 3.11 computes under a lock, which all instances share."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def _before_fork() -> None:
    while True:
        with ExitStack() as held:
            # With these, no thread can start on either between the look and the fork.
            held.enter_context(compiling)
            held.enter_context((numbas := _numbas_lock()) or nullcontext())
            _imp.acquire_lock()
            held.callback(_imp.release_lock)
            others = sys._current_frames()
            del others[threading.get_ident()]
            if numbas is _numbas_lock() and not any(map(_is_loading, others.values())):
                _forking.held = held.pop_all()
                return
        time.sleep(0.005)


def _after_fork() -> None:
    vars(_forking).pop("held", ExitStack()).close()


def _numbas_lock() -> Any:
    return getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)


def _is_loading(innermost: FrameType) -> bool:
    """Whether a thread is in one of the _LOADERS, which it has entered from gpurt."""
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(innermost)]
    packages = [str(module).partition(".")[0] for module in reversed(modules)]
    return "gpurt" in packages and not _LOADERS.isdisjoint(packages[packages.index("gpurt") :])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
