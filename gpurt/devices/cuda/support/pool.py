"""A pool of device memory that gives everything back once it and its arrays are gone."""

from __future__ import annotations

import os
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import cupy

from gpurt.devices.cuda.support import current

Allocator = Callable[[int], cupy.cuda.MemoryPointer]

_outlived = list[tuple[cupy.cuda.MemoryPool, int, int]]()  # dropped pools that were still in use


class Pool:
    """A CuPy pool that is dropped while it has split a block never frees that block.

    So what `malloc` gives keeps this wrapper alive, and the wrapper empties the pool last of all.
    `scratch` spares that cost, for arrays that are gone when the run ends.
    """

    def __init__(self, allocate: Allocator | None = None) -> None:
        self._growth = growth = Counter[int]()  # bytes by stream, since they were last merged

        def grow(size: int) -> cupy.cuda.MemoryPointer:
            block = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
            growth[cupy.cuda.get_current_stream().ptr] += size
            return block

        self._pool = cupy.cuda.MemoryPool(allocate or grow)
        self._device, self._owner = cupy.cuda.runtime.getDevice(), os.getpid()
        self._served = set[int]()  # the streams that have finished a run
        self.scratch: Allocator = self._pool.malloc
        self.requests = 0
        weakref.finalize(self, _drop, self._pool, self._device, self._owner).atexit = False

    def malloc(self, size: int) -> cupy.cuda.MemoryPointer:
        pooled = self._pool.malloc(size)
        self.requests += 1
        owners = self, pooled  # a tuple lets go of its last item first
        memory = cupy.cuda.UnownedMemory(pooled.ptr, pooled.mem.size, owners, self._device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def settle(self) -> None:
        """After a run, put one block in the place of the stream's idle ones, if they have piled up.

        Else lengths that keep growing would never fit a block, and each leave its own behind.
        """
        stream = cupy.cuda.get_current_stream()
        if stream.ptr not in self._served:
            self._served.add(stream.ptr)
        elif 4 * self._growth[stream.ptr] > (idle := self._pool.free_bytes()):
            self._pool.free_all_blocks(stream)
            with suppress(MemoryError):
                self._pool.malloc(max(idle - self._pool.free_bytes(), 0))
        else:
            return
        self._growth[stream.ptr] = 0

    def trim(self) -> None:
        """Give the blocks that are not in use back to the device."""
        _trim(self._pool, self._device, self._owner)


def _trim(pool: cupy.cuda.MemoryPool, device: int, owner: int) -> bool:
    """Return whether some blocks remain."""
    if os.getpid() != owner:  # a forked child has no CUDA context
        return False
    with current.device(device):
        pool.free_all_blocks()
        return bool(pool.total_bytes())


def _drop(pool: cupy.cuda.MemoryPool, device: int, owner: int) -> None:
    """A traceback may still hold scratch arrays. Their pool then waits for the next to go."""
    pools = [(pool, device, owner)]
    with suppress(IndexError):
        while True:
            pools.append(_outlived.pop())
    _outlived.extend([dropped for dropped in pools if _trim(*dropped)])
