"""Matrix products: floats through cuBLAS, integers through our own kernels."""

from __future__ import annotations

import itertools

import cupy
import numpy as np
from numpy.typing import DTypeLike

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support import cublas, integer_gemm
from gpurt.devices.cuda.support.cublas import Matrices
from gpurt.devices.cuda.support.strides import form_of
from gpurt.devices.epilogue import Activation, finish
from gpurt.devices.matmul import as_matrices, product_shape
from gpurt.dtypes import HALVES

_MAX_KNOWN = 4096

# How operands of each form were multiplied, if cuBLAS took them as they lay.
_known: dict[tuple[object, ...], tuple[tuple[int, ...], np.dtype, cublas.Product]] = {}


def matmul(
    xp: Namespace, a: cupy.ndarray, b: cupy.ndarray, dtype: DTypeLike | None = None
) -> Array:
    form = form_of(a), form_of(b), dtype, xp.allow_tf32
    if known := _known.get(form):
        shape, dtype, product = known
        out = cupy.ndarray(shape, dtype)
        product(a.data.ptr, b.data.ptr, out.data.ptr)
        return out

    common = np.promote_types(a.dtype, b.dtype)
    dtype = common if dtype is None else np.dtype(dtype)
    first, second, shape = as_matrices(a, b)
    if not a.size or not b.size:
        return cupy.zeros(shape, dtype)
    result = cupy.ndarray(shape, dtype)
    out = result.reshape(product_shape(first, second))
    if dtype.kind in "iub":
        integer_gemm.multiply(first, second, out, _stacked)
        return result
    operands = common if common in HALVES and dtype == np.float32 else dtype
    left, right = [_stacked(x.astype(operands, copy=False), out) for x in (first, second)]
    product = cublas.product(left, right, out, xp.allow_tf32)
    product(*(addresses := (left.array.data.ptr, right.array.data.ptr)), out.data.ptr)
    if addresses == (a.data.ptr, b.data.ptr):
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        _known[form] = shape, dtype, product
    return result


def layer(xp: Namespace, x: Array, weights: Array, bias: Array, activation: Activation) -> Array:
    return finish(xp, matmul(xp, x, weights), bias, activation)


def _stacked(x: Array, out: Array) -> Matrices:
    """One matrix of `x` for each of `out`'s. It is copied only if strides cannot describe it."""
    shape = out.shape[:-2] + x.shape[-2:]

    def spread(array: Array) -> Array:
        return array if array.shape == shape else cupy.broadcast_to(array, shape)

    matrices = _described(spread(x)) or _described(spread(cupy.ascontiguousarray(x)))
    matrices = matrices or _described(spread(x).copy())
    assert matrices is not None
    return matrices


def _described(x: Array) -> Matrices | None:
    (rows, columns), batch = x.shape[-2:], []
    down, across = x.strides[-2] // x.itemsize, x.strides[-1] // x.itemsize
    if x.ndim > 2:
        pairs = zip(x.shape[:-2], x.strides[:-2], strict=True)
        batch = [(length, stride // x.itemsize) for length, stride in pairs if length > 1]
    if batch and any(outer != n * inner for (_, outer), (n, inner) in itertools.pairwise(batch)):
        return None
    if (stride := batch[-1][1] if batch else 0) < 0:
        return None
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return Matrices(x, False, down if rows > 1 else columns, stride)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return Matrices(x, True, across if columns > 1 else rows, stride)
    return None
