"""Quantise a tensor over its own range, in two passes on the CPU."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy import float32, int32, uint8, uint32

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.jit import flat, inner, jit

_PER_THREAD = 1 << 18  # elements; fewer are not worth waking a thread twice


def over_range(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    codes = tape.empty(x.shape, np.uint8)
    scale, zero = tape.empty(1, np.float32), tape.empty(1, np.uint8)
    arguments = flat(tape.contiguous(x)), codes.reshape(-1), scale, zero
    parts = min(xp.threads, x.size // _PER_THREAD)
    tape.run(partial(_in_parts, xp, parts) if parts > 1 else _whole, *arguments)
    return codes, scale.reshape(()), zero.reshape(())


def _in_parts(xp: Namespace, parts: int, x: Array, codes: Array, scale: Array, zero: Array) -> None:
    sources, targets = np.array_split(x, parts), np.array_split(codes, parts)
    extremes = np.empty((parts, 2), np.float32)
    xp.parallel(lambda i: extremes.__setitem__(i, _extremes(sources[i])), parts)
    _choose(flat(extremes), scale, zero)
    xp.parallel(lambda i: _encode(sources[i], scale[0], zero[0], targets[i]), parts)


@jit
def _whole(x: Array, codes: Array, scale: Array, zero: Array) -> None:
    _choose(x, scale, zero)
    _encode(x, scale[0], zero[0], codes)


@jit
def _extremes(x: Array) -> tuple[np.float32, np.float32]:
    """The smallest and the largest value, counting zero. Integers let this loop be vectorised.

    As signed integers the bits of positive floats are in order, and as unsigned ones those of
    negative floats. A NaN beats both.
    """
    bits, low, high = x.view(np.int32), uint32(1 << 31), int32(0)
    for i in range(len(bits)):
        low, high = max(low, uint32(bits[i])), max(high, bits[i])
    return np.uint32(low).view(np.float32), np.int32(high).view(np.float32)


@jit
def _choose(x: Array, scale: Array, zero: Array) -> None:
    low, high = _extremes(x)
    scale[0] = 1 if high - low == 0 else (high - low) / float32(255)
    zero[0] = _code(-low, scale[0], 0)


@jit
def _encode(x: Array, scale: float, zero: int, codes: Array) -> None:
    for i in range(len(x)):
        codes[i] = _code(x[i], scale, zero)


@inner
def _code(x: float, scale: float, zero: int) -> np.uint8:
    """A NaN gives 0."""
    y: float32 = np.rint(x / scale) + float32(zero)
    y = y if y > float32(0) else float32(0)
    return uint8(int32(y if y < float32(255) else float32(255)))
