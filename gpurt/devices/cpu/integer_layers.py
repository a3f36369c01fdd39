"""Dense layers and convolutions of 8-bit integers on the CPU."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu import gemm
from gpurt.devices.cpu.support import depthwise, tape
from gpurt.devices.cpu.support.products import images, integers
from gpurt.devices.cpu.support.products.pieces import Gather, axes_of
from gpurt.devices.integers import IntegerLayer, Run
from gpurt.devices.orders import from_last, to_last
from gpurt.windows import Window

_BYTES_TO_A_TERM = 4
_ZERO, _SIGN = (tape.fixed(np.array(n, np.uint8)) for n in (0, 128))


def prepare(xp: Namespace, layer: IntegerLayer) -> Run:
    groups, _, channels, taps = layer.weights.shape
    if groups > 1 and channels == 1:
        return depthwise.prepare_integers(xp, layer)
    packed, filters, dtype, size = (
        integers.pack(layer),
        layer.filters,
        layer.dtype,
        layer.weights.size,
    )
    summing = integers.pack(_summing(layer)) if packed.needs_row_sums else None

    def run(x: Array, scale: Array, zero_point: Array, window: Window | None) -> Array:
        if window is None:
            x, gather = _rows(x)
        else:
            x, gather = _windows(xp, x, zero_point, window, groups)
        shape = tuple(length for length, _ in gather.rows)
        y, row_sums = tape.aligned((*shape, filters), dtype), None
        work = y.size * channels * taps // _BYTES_TO_A_TERM
        workers = gemm.workers_for(xp, work, (x.size + size) // _BYTES_TO_A_TERM)
        if summing:
            row_sums = tape.empty((*shape, groups), np.int32)
            integers.multiply(x, gather, summing, (scale, _ZERO), None, row_sums, workers)
        integers.multiply(x, gather, packed, (scale, zero_point), row_sums, y, workers)
        return y if window is None else from_last(y)

    return run


def _summing(layer: IntegerLayer) -> IntegerLayer:
    """The layer that sums each group's input, by which the weights' zero points are taken off."""
    groups, _, channels, taps = layer.weights.shape
    ones, ints = np.ones((groups, 1, channels, taps), np.int8), np.zeros(groups, np.int32)
    floats = np.zeros(groups, np.float32)
    return IntegerLayer(ones, ints, ints, floats, floats, np.dtype(np.int32))


def _rows(x: Array) -> tuple[Array, Gather]:
    """`x` as unsigned bytes that may be read in fours along its last axis."""
    quads = -(-x.shape[-1] // _BYTES_TO_A_TERM)
    if x.dtype != np.uint8 or x.strides[-1] != 1 or x.shape[-1] % _BYTES_TO_A_TERM:
        copy = tape.empty(x.size + _BYTES_TO_A_TERM - 1, np.uint8)[: x.size].reshape(x.shape)
        tape.run(np.bitwise_xor, x.view(np.uint8), _SIGN if x.dtype == np.int8 else _ZERO, copy)
        x = copy
    return x, Gather(axes_of(x)[:-1], (1, 0), ((quads, _BYTES_TO_A_TERM),))


def _windows(
    xp: Namespace, x: Array, zero_point: Array, window: Window, groups: int
) -> tuple[Array, Gather]:
    """The same for an image's channels, with its padding."""
    channels = x.shape[1] // groups
    if images.is_inside(window) and (groups == 1 or channels % _BYTES_TO_A_TERM == 0):
        x = from_last(_rows(to_last(x))[0])
    else:
        x, window, memory = images.padded(xp, x, window, zero_point)
        if x.dtype == np.int8:
            tape.run(np.bitwise_xor, memory.view(np.uint8), _SIGN, memory.view(np.uint8))
    outputs, _, taps = images.windows_of(x, window)
    quads = -(-channels // _BYTES_TO_A_TERM), _BYTES_TO_A_TERM
    return x.view(np.uint8), Gather(outputs, (groups, channels), (*taps, quads))
