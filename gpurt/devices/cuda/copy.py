"""Join arrays. CuPy's own `concatenate` uploads a table, which a CUDA graph cannot replay."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpurt.devices import Array, Namespace, short_past
from gpurt.devices.cuda.support.arguments import WIDEST, struct, word_size, word_strides
from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, kernel, launch_flat
from gpurt.devices.cuda.support.namespace import check_size
from gpurt.devices.cuda.support.streams import error_flag
from gpurt.devices.cuda.support.strides import (
    Form,
    Shape,
    address_of,
    empty_channels_last,
    form_of,
    in_memory_order,
    is_channels_last,
    merge_axes,
)

_TABLE_WORDS = 384  # for the parts of one launch, whose parameters may take 4 KB


class _Launch(NamedTuple):
    kernel: Any
    grid: tuple[int]
    arguments: tuple[Any, ...]
    pick: Callable[[list[int]], Any]  # its parts' addresses, from those of all
    sources: np.dtype  # of the argument that holds them


def concatenate(xp: Namespace, arrays: Sequence[Array], axis: int) -> Array:
    addresses = [*map(address_of, arrays)]
    device, alignment = cupy.cuda.runtime.getDevice(), math.gcd(WIDEST, *addresses)
    shape, channels_last, launches = _plan(device, axis, alignment, *map(form_of, arrays))
    result = (empty_channels_last if channels_last else cupy.ndarray)(shape, arrays[0].dtype)
    for launch in launches:
        sources = np.array(launch.pick(addresses), np.int64).view(launch.sources)
        launch.kernel(launch.grid, (BLOCK,), (*launch.arguments, sources, result))
    return result


@functools.lru_cache(1024)
def _plan(device: int, axis: int, word: int, *forms: Form) -> tuple[Shape, bool, list[_Launch]]:
    """The result's shape and layout, and the launches that fill it, by `word` bytes at most."""
    first, _, dtype = forms[0]
    axis %= len(first)
    if len({(kind, len(n), n[:axis], n[axis + 1 :]) for n, _, kind in forms}) > 1:
        raise ValueError(f"the arrays to join must differ in nothing but axis {axis}")
    filled = {i: form[0][axis] for i, form in enumerate(forms) if form[0][axis]}
    check_size(shape := (*first[:axis], sum(filled.values()), *first[axis + 1 :]))
    if 0 in shape:
        return shape, False, []

    channels_last = is_channels_last(forms[max(filled, key=filled.__getitem__)])
    ordered = in_memory_order(shape, channels_last)
    axis = in_memory_order(range(len(shape)), channels_last).index(axis)
    dense = (*itertools.accumulate(ordered[:0:-1], operator.mul, initial=dtype.itemsize),)[::-1]
    strides = [dense, *[in_memory_order(forms[i][1], channels_last) for i in filled]]
    walk = _Walk.of(ordered, axis, [ordered[axis], *filled.values()], strides)
    word = walk.word_size(dtype.itemsize, word)
    return shape, channels_last, [*_launches(walk, word, dtype.itemsize, [*filled])]


class _Walk(NamedTuple):
    """The shapes and byte strides of the result and then of each part, with few axes."""

    axis: int
    shapes: list[Shape]
    strides: list[Shape]

    @classmethod
    def of(cls, shape: Shape, axis: int, lengths: list[int], strides: list[Shape]) -> _Walk:
        outer, before = merge_axes(shape[:axis], [steps[:axis] for steps in strides])
        inner, after = merge_axes(shape[axis + 1 :], [steps[axis + 1 :] for steps in strides])
        along = [steps[axis] for steps in strides]
        each = list(zip(lengths, before, along, after, strict=True))
        if inner == (1,):
            shapes = [(*outer, n) for n in lengths]
            return cls(len(outer), shapes, [(*left, step) for _, left, step, _ in each])
        if all(n == 1 or step == inner[0] * right[0] for n, _, step, right in each):
            shapes = [(*outer, n * inner[0], *inner[1:]) for n in lengths]
            return cls(len(outer), shapes, [(*left, *right) for _, left, _, right in each])
        shapes = [(*outer, n, *inner) for n in lengths]
        return cls(len(outer), shapes, [(*left, step, *right) for _, left, step, right in each])

    def word_size(self, itemsize: int, most: int) -> int:
        for shape, strides in zip(self.shapes, self.strides, strict=True):
            if strides[-1] != itemsize:
                return itemsize
            most = math.gcd(most, shape[-1] * itemsize, *strides[:-1])
        return max(most, itemsize)


def _launches(walk: _Walk, word: int, itemsize: int, filled: list[int]) -> Iterator[_Launch]:
    axis, rank = walk.axis, len(walk.shapes[0])
    whole, *shapes = [(*n[:-1], n[-1] * itemsize // word) for n in walk.shapes]
    out, *strides = [(*[s // word for s in n[:-1]], n[-1] // itemsize) for n in walk.strides]
    room, done = 2 if len(filled) <= 2 else _TABLE_WORDS // (rank + 2), 0
    launch = kernel("concatenate.cu", f"concatenate<Bits<{word}>, {rank}, {axis}, {room}>")
    for first in range(0, len(filled), room):
        parts, table, length = filled[first : first + room], list[int](), 0
        for i in range(first, first + len(parts)):
            table += *strides[i], length
            length += shapes[i][axis]
        shape, unused = (*whole[:axis], length, *whole[axis + 1 :]), room - len(parts)
        layout = struct(len(parts), *shape, *out, done, *table, *[0] * (unused * (rank + 1)))
        count, pick = math.prod(shape), operator.itemgetter(*parts, *[0] * unused)
        sources = np.dtype((np.void, 8 * room))
        yield _Launch(launch, (blocks_for(count),), (np.int64(count), layout), pick, sources)
        done += length


def append(
    xp: Namespace, past: cupy.ndarray, new: cupy.ndarray, ends: Array, capacity: int
) -> Array:
    batch, heads, _, width = new.shape
    result = xp.empty((batch, heads, capacity, width), new.dtype)
    size = word_size([x for x in (result, past, new) if x is result or x.size])
    words = width * new.itemsize // size
    parts = (struct(x.data.ptr, x.shape[2], *word_strides(x, size)) for x in (past, new))
    arguments = *map(np.int64, (heads, capacity, words)), *parts, xp.ascontiguousarray(ends), result
    flag = error_flag(xp, short_past(past.shape[2]))
    launch_flat("append.cu", f"append<Bits<{size}>>", result.nbytes // size, *arguments, *flag)
    return result


def pad(
    xp: Namespace, x: Array, shape: Sequence[int], place: tuple[slice, ...], value: Array | None
) -> Array:
    result = (empty_channels_last if is_channels_last(form_of(x)) else xp.empty)(shape, x.dtype)
    result[...] = 0 if value is None else value
    if x.size:
        result[place] = x
    return result
