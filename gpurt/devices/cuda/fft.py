"""Fourier transforms of `length` points along the last axis, which is cut or padded to fit.

They take O(n log n) for every length, in float64. Unlike cuFFT they need no plan and no library,
so they can be captured in a graph on first use.
"""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import launch_flat

_RADICES = (8, 4, *range(2, 64))  # a pass costs its radix for each point


def fft(xp: Namespace, x: Array, length: int) -> Array:
    return _transform(_fitted(x, length))


def ifft(xp: Namespace, x: Array, length: int) -> Array:
    return _inverse(_fitted(x, length))


def rfft(xp: Namespace, x: Array, length: int) -> Array:
    return fft(xp, x, length)[..., : length // 2 + 1]


def irfft(xp: Namespace, x: Array, length: int) -> Array:
    spectrum = _fitted(x[..., : length // 2 + 1], length)
    spectrum[..., 1 : (length + 1) // 2] *= 2  # each stands for its conjugate too
    return _inverse(spectrum).real


def _fitted(x: Array, length: int) -> Array:
    fitted = cupy.zeros((*x.shape[:-1], length), np.complex128)
    fitted[..., : x.shape[-1]] = x[..., :length]
    return fitted


def _inverse(x: Array) -> Array:
    return _transform(x.conj()).conj() / x.shape[-1]


def _transform(x: Array) -> Array:
    """The forward transform of a contiguous complex array, which it may overwrite."""
    length = rest = x.shape[-1]
    radices = []
    for radix in _RADICES:
        while rest % radix == 0:
            radices.append(radix)
            rest //= radix
    if rest > 1:
        return _by_convolution(x)

    roots, y, done = _unit_roots(length), cupy.empty_like(x), 1
    for radix in radices:
        sizes = map(np.int64, (length, done, radix))
        launch_flat("fft.cu", "stockham_pass", x.size, x, y, roots, *sizes)
        x, y, done = y, x, done * radix
    return x


def _by_convolution(x: Array) -> Array:
    """Bluestein's way, for a length with a large prime factor: a convolution with a chirp."""
    length = x.shape[-1]
    padded = 1 << (2 * length - 2).bit_length()
    points = cupy.arange(length)
    chirp = _unit_roots(2 * length)[points * points % (2 * length)]
    response = _fitted(chirp.conj(), padded)
    response[padded - length + 1 :] = response[length - 1 : 0 : -1]
    product = _transform(_fitted(x * chirp, padded)) * _transform(response)
    return _inverse(product)[..., :length] * chirp


def _unit_roots(count: int) -> Array:
    roots = cupy.empty(count, np.complex128)
    launch_flat("fft.cu", "unit_roots", count, roots)
    return roots
