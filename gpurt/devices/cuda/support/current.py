"""Borrow the thread's current GPU and stream, which belong to the caller."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import cupy

from gpurt.devices.cuda.support import driver


@contextmanager
def device(index: int) -> Iterator[None]:
    """Make a GPU current for the block, in which any stream may be made current too.

    CuPy's own `with` blocks fall short twice. Leaving one for a stream forgets the stream that
    `use()` chose. Leaving one for a device selects the earlier device, and that takes some 400 MB
    of it for a context. So a thread stays on this GPU if the process has not used the other.
    """
    runtime = cupy.cuda.runtime
    if (earlier := runtime.getDevice()) != index:
        runtime.setDevice(index)
    stream = cupy.cuda.get_current_stream(index)
    try:
        yield
    finally:
        stream.use()
        if earlier != index and driver.has_context(earlier):
            runtime.setDevice(earlier)
