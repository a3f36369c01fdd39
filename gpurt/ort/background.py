"""Runs that report to a callback from another thread."""

from __future__ import annotations

import functools
import os
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Callback = Callable[[list[Any], Any, str], object]  # takes the results, user data and any error


def submit(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    _workers(os.getpid()).submit(_call_back, run, callback, user_data)


@functools.cache
def _workers(pid: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="gpurt")


def _call_back(run: Callable[[], list[Any]], callback: Callback, data: Any) -> None:
    try:
        results, message = run(), ""
    except Exception as error:
        results, message = [], str(error) or repr(error)
    try:
        callback(results, data, message)
    except Exception:
        traceback.print_exc()  # there is nobody to raise it to
