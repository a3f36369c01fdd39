"""A convolution's input as the left operand of a product. Nothing is unfolded, only padded."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.products.pieces import Axis, axes_of
from gpurt.devices.orders import from_last
from gpurt.windows import Window

_SPARSE = 8  # times the image and its taps together; a padded axis that is longer is left out
_ALIASING = 512  # bytes; pixels so far apart compete for a few sets of the cache
_LINE = 64


def is_inside(window: Window) -> bool:
    """Whether no tap falls on padding."""
    within = (reach <= n for reach, n in zip(_reaches(window), window.image, strict=True))
    return not any(window.before) and all(within)


def padded(
    xp: Namespace, x: Array, window: Window, fill: Array, channels_last: bool = True
) -> tuple[Array, Window, Array]:
    """A copy of `x` with its padding, the window over that, and all of the memory that it is in.

    That ends in three spare elements, so that bytes may be read in fours.
    """
    reaches, (images, channels) = _reaches(window), x.shape[:2]
    taps = tuple(n * k for n, k in zip(window.output, window.kernel, strict=True))
    sparse = any(r > _SPARSE * (n + t) for r, n, t in zip(reaches, x.shape[2:], taps, strict=True))
    lengths = taps if sparse else reaches
    pitch = channels + _LINE // x.itemsize * (channels * x.itemsize % _ALIASING == 0)
    shape = (images, *lengths, pitch) if channels_last else (images, channels, *lengths)
    memory = tape.aligned([math.prod(shape) + 3], x.dtype)
    copy = memory[:-3].reshape(shape)
    if channels_last:
        copy = from_last(copy[..., :channels])
    zeros = (0,) * len(lengths)
    unpadded = replace(window, image=lengths, before=zeros, after=zeros)
    if sparse:
        tape.run(memory.__setitem__, ..., fill)
        tape.run(_copy_taps, copy, x, window)
        return copy, replace(unpadded, strides=window.kernel, dilations=(1,) * len(taps)), memory
    inside = copy
    for axis, (before, length) in enumerate(zip(window.before, window.image, strict=True), 2):
        outer = (slice(None),) * axis
        for border in inside[*outer, :before], inside[*outer, before + length :]:
            if border.size:
                tape.run(border.__setitem__, ..., fill)
        inside = inside[*outer, before : before + length]
    layouts.assign(xp, inside, x[tuple(map(slice, inside.shape))])
    return copy, unpadded, memory


def _copy_taps(copy: Array, x: Array, window: Window) -> None:
    """Along each axis, the taps of one output after those of another."""
    targets, sources = [], []
    for axis, length in enumerate(window.image):
        starts = np.arange(window.output[axis]) * window.strides[axis] - window.before[axis]
        taps = np.add.outer(starts, np.arange(window.kernel[axis]) * window.dilations[axis])
        targets.append(np.flatnonzero((taps >= 0) & (taps < length)))
        sources.append(taps.flat[targets[-1]])
    planes: Any = slice(None), slice(None)
    copy[planes + np.ix_(*targets)] = x[planes + np.ix_(*sources)]


def _reaches(window: Window) -> tuple[int, ...]:
    axes = zip(window.output, window.strides, window.kernel, window.dilations, strict=True)
    return tuple((n - 1) * stride + (k - 1) * dilation + 1 for n, stride, k, dilation in axes)


def windows_of(x: Array, window: Window) -> tuple[tuple[Axis, ...], int, tuple[Axis, ...]]:
    """The axes of the outputs, the stride of the channels and the axes of the taps, if inside."""
    batch, (_, across), *image = axes_of(x)

    def along(lengths: tuple[int, ...], steps: tuple[int, ...]) -> tuple[Axis, ...]:
        return tuple((n, k * axis[1]) for n, k, axis in zip(lengths, steps, image, strict=True))

    outputs, taps = along(window.output, window.strides), along(window.kernel, window.dilations)
    return (batch, *outputs), across, taps
