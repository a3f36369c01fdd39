"""A pool of device memory that gives everything back once it and its arrays are gone."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable

import cupy

from gpurt.devices.cuda.support import current


class Pool:
    """A CuPy pool that is dropped while it has split a block never frees that block.

    So each allocation keeps this wrapper alive, and the wrapper empties the pool last of all.
    """

    def __init__(self, allocate: Callable[[int], cupy.cuda.MemoryPointer] | None = None) -> None:
        self._pool, self._device = cupy.cuda.MemoryPool(allocate), cupy.cuda.runtime.getDevice()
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


class GraphPool(Pool):
    """A pool for a CUDA graph, which goes on using the blocks that its arrays have left.

    A CuPy pool that meets a full device lets go of its idle blocks, so this one holds them too.
    """

    def __init__(self) -> None:
        self._blocks = blocks = list[cupy.cuda.Memory]()

        def allocate(size: int) -> cupy.cuda.MemoryPointer:
            blocks.append(cupy.cuda.Memory(size))
            return cupy.cuda.MemoryPointer(blocks[-1], 0)

        super().__init__(allocate)
        # CuPy's pool, which holds `allocate`, may wait for the garbage collector.
        weakref.finalize(self, blocks.clear).atexit = False

    def total_bytes(self) -> int:
        return sum(block.size for block in self._blocks)


def _trim(pool: cupy.cuda.MemoryPool, device: int, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has no CUDA context
        with current.device(device):
            pool.free_all_blocks()
