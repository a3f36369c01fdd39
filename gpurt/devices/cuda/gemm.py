"""Matrix products: floats through cuBLAS, integers through our own kernel."""

from __future__ import annotations

import itertools

import cupy
import numpy as np
from numpy.typing import DTypeLike

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support import cublas
from gpurt.devices.cuda.support.cublas import Matrices
from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, c_type, kernel
from gpurt.devices.epilogue import Activation, finish
from gpurt.devices.matmul import as_matrices, product_shape

TILE = 64  # as in tiles.cuh


def matmul(xp: Namespace, a: Array, b: Array, dtype: DTypeLike | None = None) -> Array:
    common = np.promote_types(a.dtype, b.dtype)
    dtype = common if dtype is None else np.dtype(dtype)
    a, b, shape = as_matrices(a, b)
    if not a.size or not b.size:
        return cupy.zeros(shape, dtype)
    out = cupy.empty(product_shape(a, b), dtype)
    if dtype.kind in "iub":
        _integer_product(_stacked(a, out), _stacked(b, out), out)
    else:
        operands = common if (common, dtype) == (np.float16, np.float32) else dtype
        left, right = (_stacked(x.astype(operands, copy=False), out) for x in (a, b))
        cublas.gemm(left, right, out, xp.allow_tf32)
    return out.reshape(shape)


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
    *batch, (rows, down), (columns, across) = (
        (length, stride // x.itemsize) for length, stride in zip(x.shape, x.strides, strict=True)
    )
    batch = [(length, stride) for length, stride in batch if length > 1]
    if any(outer != n * inner for (_, outer), (n, inner) in itertools.pairwise(batch)):
        return None
    if (stride := batch[-1][1] if batch else 0) < 0:
        return None
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return Matrices(x, False, down if rows > 1 else columns, stride)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return Matrices(x, True, across if columns > 1 else rows, stride)
    return None


def _integer_product(a: Matrices, b: Matrices, out: Array) -> None:
    (rows, columns), depth = out.shape[-2:], a.array.shape[-1]
    tiles = out.size // (rows * columns) * -(-rows // TILE) * -(-columns // TILE)
    arguments: list[object] = [*map(np.int64, (tiles, rows, columns, depth))]
    for x in (a, b):
        steps = (1, x.leading) if x.transposed else (x.leading, 1)
        arguments += [x.array, *map(np.int64, (x.stride, *steps))]
    types = ", ".join(c_type(x.dtype) for x in (a.array, b.array, out))
    launch = kernel("integer_gemm.cu", f"integer_gemm<{types}>")
    launch((blocks_for(tiles, 1),), (BLOCK,), (*arguments, out))
