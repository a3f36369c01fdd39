"""Answer with the plain kernels until the compiled ones are ready, or worth waiting for."""

from __future__ import annotations

import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Generic, TypeVar

from gpurt import forks
from gpurt.devices import background

T = TypeVar("T")
R = TypeVar("R")
Rehearsal = Callable[[T], object]  # uses the compiled form as callers will, so its loops compile

LARGE = 1 << 27  # work, in passes of numpy over an element: about half a second
FEW = 3  # uses that wait for no compile; the last of them starts one
# A caller is busy once its uses have taken so many seconds more than a share of its pauses.
_BUSY, _PAUSE_SHARE = 0.08, 1 / 3
_TIME_SLICE = 0.02

_eager = ContextVar("eager", default=False)


@contextmanager
def compiling() -> Iterator[None]:
    """Within this, every switch goes straight to its compiled form."""
    token = _eager.set(True)
    try:
        yield
    finally:
        _eager.reset(token)


class Switch(Generic[T]):
    """Something in its plain form, if it has one, until what `make` gives takes over for good."""

    def __init__(self, plain: T | None, make: Callable[[], T]) -> None:
        self.current = make() if plain is None else plain
        self.compiled = self._made = self.current if plain is None else None
        self._make, self._making, self._starting = make, forks.Lock(), forks.Lock()
        self._job: background.Job | None = None
        self._uses, self._backlog, self._last_use = 0, 0.0, 0.0
        self._failed = False

    def run(
        self, use: Callable[[T], R], work: int, rehearsal: Callable[[], Rehearsal[T]] | None = None
    ) -> R:
        """`use` the form that suits. In the background it is repeated, or else `rehearsal()` is."""
        if self.compiled is not None:
            return use(self.compiled)
        if work >= LARGE or self._is_busy() or self._failed or _eager.get():
            return self._wait_and(use)

        start, computing_before = time.perf_counter(), time.thread_time()
        result = use(self.current)
        self._charge(time.perf_counter() - start, time.thread_time() - computing_before)
        self._uses += 1
        if self._uses >= FEW:
            self._start(rehearsal or (lambda: use))
        self._last_use = time.perf_counter()
        return result

    def _charge(self, elapsed: float, computing: float) -> None:
        """Waiting for a core counts, within reason. Waiting for the compile's GIL does not."""
        may_wait = self._job and self._job.is_delayed()
        self._backlog += min(elapsed, 4 * computing + _TIME_SLICE) if may_wait else computing

    def _is_busy(self) -> bool:
        pause = time.perf_counter() - self._last_use
        self._backlog = max(self._backlog - _PAUSE_SHARE * pause, 0)
        return self._uses >= FEW and self._backlog > _BUSY

    def _wait_and(self, use: Callable[[T], R]) -> R:
        if self._job:
            self._job.finish()
        made = self._made_once()
        try:
            return use(made)
        finally:  # only now, so that small batches on other threads have not waited with this one
            self.compiled = self.current = made

    def _made_once(self) -> T:
        with self._making:
            if self._made is None:
                self._made = self._make()
            return self._made

    def _start(self, rehearsal: Callable[[], Rehearsal[T]]) -> None:
        with self._starting:
            is_under_way = self._job and self._job.is_alive()  # a fork interrupts it
            if not is_under_way and self.compiled is None:
                self._job = background.Job(partial(_compile, weakref.ref(self), rehearsal()))

    def rehearse(self, rehearsal: Rehearsal[T]) -> None:
        try:
            rehearsal(made := self._made_once())
            self.compiled = self.current = made
        except Exception:
            self._failed = True  # so the next use meets the error itself


def _compile(wanted: weakref.ref[Switch[T]], rehearsal: Rehearsal[T]) -> None:
    """Once Numba is imported, the loops that it has or can read from the disk need no delay."""
    if "numba" not in sys.modules:
        background.checkpoint()
    if switch := wanted():
        switch.rehearse(rehearsal)
