"""Stop a run between two steps, once another thread has set `terminate` in its options."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from gpurt.errors import Error
from gpurt.options import RunOptions

T = TypeVar("T")

watched = ContextVar[RunOptions | None]("watched", default=None)  # the options of this thread's run


def watching(options: RunOptions | None, call: Callable[..., T], *arguments: Any) -> T:
    """Make a call whose programs, nested ones included, obey `options`."""
    _check(options)
    token = watched.set(options)
    try:
        return call(*arguments)
    finally:
        watched.reset(token)


def until_terminated(steps: Iterable[T], options: RunOptions) -> Iterator[T]:
    _check(options)  # the body of an endless loop may have no step at all
    for step in steps:
        yield step
        _check(options)


def _check(options: RunOptions | None) -> None:
    if getattr(options, "terminate", False):
        raise Error("Exiting due to terminate flag being set to true.")  # onnxruntime's words
