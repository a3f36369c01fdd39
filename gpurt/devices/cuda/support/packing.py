"""Lay several arrays out in one buffer, so that they cross the bus in one copy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, kernel

_COPIES_PER_LAUNCH = 96
_COPY = np.dtype("u8, u8, u4, u4, u4, u4")  # two pointers, then sizes
_COPIES = np.dtype([("at", _COPY, _COPIES_PER_LAUNCH)])


@dataclass(frozen=True)
class Layout:
    """The shape, dtype and byte offset of each array in a buffer of `nbytes`."""

    entries: tuple[tuple[tuple[int, ...], np.dtype, int], ...]
    nbytes: int

    @classmethod
    def of(cls, arrays: Sequence[Any], alignment: int = 1) -> Layout:
        """Wider elements come first, so that no padding is needed beyond `alignment`."""
        entries, end = list[Any](arrays), 0
        for _, i in sorted([(-x.itemsize, i) for i, x in enumerate(arrays)]):
            entries[i] = arrays[i].shape, arrays[i].dtype, (offset := end + -end % alignment)
            end = offset + arrays[i].nbytes
        return cls(tuple(entries), end)

    def host_views(self, memory: Any) -> list[np.ndarray]:
        buffer = np.frombuffer(memory, np.uint8, self.nbytes) if self.nbytes else bytearray()
        return [np.ndarray(shape, dtype, buffer, offset) for shape, dtype, offset in self.entries]

    def device_views(self, memory: cupy.cuda.MemoryPointer) -> list[cupy.ndarray]:
        return [
            cupy.ndarray(shape, dtype, None if 0 in shape else memory + offset)
            for shape, dtype, offset in self.entries
        ]


def copy_async(target: int, source: int, nbytes: int) -> None:
    """Queue a copy between device or pinned addresses on the current stream."""
    if nbytes:
        runtime, stream = cupy.cuda.runtime, cupy.cuda.get_current_stream()
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, stream.ptr)


def copy_padded(
    sources: Sequence[cupy.ndarray], targets: Sequence[cupy.ndarray], by_rows: bool
) -> None:
    """Copy small device arrays. With `by_rows`, a longer target repeats its source's last row."""
    pairs = [
        (cupy.ascontiguousarray(x), y) for x, y in zip(sources, targets, strict=True) if y.size
    ]
    for first in range(0, len(pairs), _COPIES_PER_LAUNCH):
        batch, table = pairs[first : first + _COPIES_PER_LAUNCH], np.zeros((), _COPIES)
        table["at"][: len(batch)] = [
            (x.data.ptr, y.data.ptr, x.nbytes, y.nbytes, x.nbytes // len(x) if by_rows else 0, 0)
            for x, y in batch
        ]
        unit = 4 if all(x.itemsize % 4 == 0 for x, _ in batch) else 1
        grid = blocks_for(max(y.nbytes for _, y in batch) // unit), len(batch)
        kernel("stage.cu", f"copy_padded<u{8 * unit}>")(grid, (BLOCK,), (table,))
