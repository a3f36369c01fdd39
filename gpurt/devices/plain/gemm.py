"""Matrix products through BLAS, on one thread."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from gpurt.devices import Array, Namespace
from gpurt.devices.epilogue import Activation, finish
from gpurt.devices.matmul import as_matrices

_TINY = 1 << 17  # multiplications, for which no BLAS starts threads


def matmul(xp: Namespace, a: Array, b: Array, dtype: DTypeLike | None = None) -> Array:
    dtype = np.result_type(a, b) if dtype is None else np.dtype(dtype)
    a, b, shape = as_matrices(a, b)
    if dtype.kind == "f":
        product = _product(a, b, np.promote_types(dtype, np.float32))
    else:  # a double holds the sums of small integers exactly
        is_small = a.shape[-1] << 8 * (a.itemsize + b.itemsize) <= 2**53
        product = _product(a, b, np.float64 if is_small else np.int64).astype(np.int64)
    return product.astype(dtype, copy=False).reshape(shape)


def layer(xp: Namespace, x: Array, weights: Array, bias: Array, activation: Activation) -> Array:
    return finish(xp, matmul(xp, x, weights), bias, activation)


def _product(a: Array, b: Array, dtype: DTypeLike) -> Array:
    # numpy falls back on a slow loop for a matrix whose rows and columns both have gaps.
    a, b = (x.astype(dtype, copy=x.itemsize not in x.strides[-2:]) for x in (a, b))
    if a.shape[-2] * a.shape[-1] * b.shape[-1] <= _TINY:
        return a @ b

    from gpurt.devices.cpu.support.blas import single_thread

    with single_thread:
        return a @ b
