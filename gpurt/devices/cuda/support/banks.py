"""Results at addresses that come round again, so that a CUDA graph can use them in place.

A decoder takes the last run's cache and returns a longer one. If a run puts its results in the
first *bank* whose earlier results are gone, then two banks take turns, and each length meets the
same addresses in every sequence.
"""

from __future__ import annotations

import itertools
import weakref
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import cupy

from gpurt.devices.cuda.support.pool import Pool

_MAX_BANKS = 4  # for each stream context

Place = tuple[int, int]  # a buffer's size, and its number among those of that size in its bank

_counter = itertools.count()
_buffers = weakref.WeakValueDictionary[int, Any]()  # of all banks, by their addresses
_serials = dict[int, int]()  # of live buffers and arrays, by their ids


def identity(x: cupy.ndarray) -> Hashable:
    """Equal for two arrays of one shape only if they are the same memory, not freed in between."""
    owner = _buffers.get(x.data.ptr, x)
    if (key := id(owner)) not in _serials:
        _serials[key] = next(_counter)
        weakref.finalize(owner, _serials.pop, key, None).atexit = False
    return _serials[key], x.data.ptr, x.strides


class _Buffer:
    def __init__(self, memory: cupy.cuda.MemoryPointer) -> None:
        self.memory = memory
        _buffers[memory.ptr] = self


class _Ticket:
    """All the results of a run hold it, and their bank is taken for as long as it lives."""


class Bank:
    """Buffers that stay for as long as the bank does. Like a pool's, they belong to one stream."""

    def __init__(self, pool: Pool, stream: Any, limit: int) -> None:
        self.serial, self.pool, self.stream, self._room = next(_counter), pool, stream, limit
        self.ticket: weakref.ref[_Ticket] = weakref.ref(_Ticket())
        self._buffers = defaultdict[int, list[_Buffer]](list)

    def buffer(self, place: Place) -> _Buffer | None:
        """None if that would make the bank too large."""
        size, number = place
        if number >= len(buffers := self._buffers[size]):
            if size > self._room:
                return None
            with self.stream:
                buffers.append(_Buffer(self.pool.malloc(size)))
            self._room -= size
        return buffers[number]


class Claim:
    """One run's use of a bank."""

    def __init__(self, bank: Bank) -> None:
        self.bank, self._ticket = bank, _Ticket()
        bank.ticket = weakref.ref(self._ticket)
        self.restart()

    @classmethod
    def among(cls, banks: list[Bank], pool: Pool, limit: int) -> Claim:
        """Of the first bank that is free. If none is, a new one takes the place of the oldest."""
        stream = cupy.cuda.get_current_stream()
        for bank in banks:
            if bank.ticket() is None and bank.stream.ptr == stream.ptr:
                return cls(bank)
        banks[:] = [*banks[1 - _MAX_BANKS :], Bank(pool, stream, limit)]
        return cls(banks[-1])

    def restart(self) -> None:
        """Give out the same buffers again."""
        self._counts = Counter[int]()
        self.places = dict[int, Place]()  # of those given out, by their addresses
        self.overflowed = False  # into the pool

    def malloc(self, size: int) -> cupy.cuda.MemoryPointer:
        rounded = 1 << max(size - 1, 511).bit_length()
        if (memory := self.at(place := (rounded, self._counts[rounded]), size)) is None:
            self.overflowed = True
            return self.bank.pool.malloc(size)
        self._counts[rounded] += 1
        self.places[memory.ptr] = place
        return memory

    def at(self, place: Place, size: int) -> cupy.cuda.MemoryPointer | None:
        if (buffer := self.bank.buffer(place)) is None:
            return None
        # A result does not hold the bank: one that is kept for long keeps only its own buffer.
        memory, owners = buffer.memory, (self._ticket, buffer)
        part = cupy.cuda.UnownedMemory(memory.ptr, size, owners, memory.device_id)
        return cupy.cuda.MemoryPointer(part, 0)
