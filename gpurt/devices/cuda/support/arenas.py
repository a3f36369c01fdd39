"""Memory that all the CUDA graphs of a stream context share, since only one runs at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy

ALIGNMENT = 256  # what cudaMalloc gives, and what cuBLAS's fastest kernels want
_GRANULE = 512  # of CuPy's pools


class NotCapturableError(Exception):
    """The run reads device data on the host, which a CUDA graph cannot do, or it is too large."""


class Arena:
    """Blocks that never move and never go. Each capture lays itself out in them from the start."""

    def __init__(self, allocate: Callable[[int], Any], limit: int) -> None:
        self._allocate, self._limit = allocate, limit
        self._blocks, self._filled = list[Any](), list[int]()

    @property
    def nbytes(self) -> int:
        return sum(block.size for block in self._blocks)

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Start a capture. One that fails leaves no blocks behind."""
        count = len(self._blocks)
        self._filled = [0] * count
        try:
            yield
        except BaseException:
            del self._blocks[count:]
            raise

    def take(self, size: int) -> tuple[Any, int]:
        """A block, and an offset in it that this capture has not been given before."""
        size = -(-max(size, 1) // _GRANULE) * _GRANULE
        for i, block in enumerate(self._blocks):
            if (offset := self._filled[i]) + size <= block.size:
                self._filled[i] += size
                return block, offset
        if size > (room := self._limit - self.nbytes):
            raise NotCapturableError
        # Growing by half keeps the total near the largest need, however slowly that rises.
        self._blocks.append(self._allocate(max(size, min(self.nbytes // 2, room))))
        self._filled.append(size)
        return self._blocks[-1], 0

    def holds(self, address: int) -> bool:
        return any(0 <= address - block.ptr < block.size for block in self._blocks)


class DeviceArena(Arena):
    def __init__(self, limit: int) -> None:
        super().__init__(cupy.cuda.Memory, limit)

    def malloc(self, size: int) -> cupy.cuda.MemoryPointer:
        block, offset = self.take(size)
        part = cupy.cuda.UnownedMemory(block.ptr + offset, size, block, block.device_id)
        return cupy.cuda.MemoryPointer(part, 0)


class PinnedArena(Arena):
    def __init__(self, limit: int) -> None:
        super().__init__(cupy.cuda.PinnedMemory, limit)

    def malloc(self, size: int) -> cupy.cuda.PinnedMemoryPointer:
        return cupy.cuda.PinnedMemoryPointer(*self.take(size))
