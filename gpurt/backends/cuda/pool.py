"""A pool of device memory that gives everything back once it and its arrays are gone."""

from __future__ import annotations

import os
import weakref

import cupy


class Pool:
    """A CuPy pool that is dropped while it has split a block never frees that block.

    So each allocation keeps this wrapper alive, and the wrapper empties the pool last of all.
    """

    def __init__(self) -> None:
        self._pool, self._device = cupy.cuda.MemoryPool(), cupy.cuda.runtime.getDevice()
        self.total_bytes = self._pool.total_bytes
        self.requests = 0
        self._owner = os.getpid()
        weakref.finalize(self, _trim, self._pool, self._device, self._owner).atexit = False

    def malloc(self, size: int) -> cupy.cuda.MemoryPointer:
        pooled = self._pool.malloc(size)
        self.requests += 1
        owners = self, pooled  # a tuple lets go of its last item first
        memory = cupy.cuda.UnownedMemory(pooled.ptr, pooled.mem.size, owners, self._device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def trim(self) -> None:
        """Give the blocks that are not in use back to the device."""
        _trim(self._pool, self._device, self._owner)


def _trim(pool: cupy.cuda.MemoryPool, device: int, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has no CUDA context
        with cupy.cuda.Device(device):
            pool.free_all_blocks()
