"""Fourier transforms of `length` points along the last axis, which is cut or padded to fit."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace


def fft(xp: Namespace, x: Array, length: int) -> Array:
    return np.fft.fft(x, length)


def ifft(xp: Namespace, x: Array, length: int) -> Array:
    return np.fft.ifft(x, length)


def rfft(xp: Namespace, x: Array, length: int) -> Array:
    return np.fft.rfft(x, length)


def irfft(xp: Namespace, x: Array, length: int) -> Array:
    if not x.shape[-1]:  # numpy leaves its result unwritten
        return np.zeros((*x.shape[:-1], length))
    return np.fft.irfft(x, length)
