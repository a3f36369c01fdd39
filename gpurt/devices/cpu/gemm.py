"""Matrix products on the session's threads, most of them through BLAS."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpurt.devices import Array, Namespace, threads
from gpurt.devices.cpu.support.blas import single_thread
from gpurt.devices.epilogue import Activation, finish
from gpurt.devices.matmul import as_matrices, product_shape

# Work is counted in multiply-adds.
_TINY = 1 << 17  # no BLAS starts threads for less
_PER_THREAD = 1 << 22  # about what it costs to wake a thread and wait for it
_READ_COST = 16  # fetching an element of an operand, which is all that a thin product does
_MIN_DEPTH = 128  # shallower slices of an integer product spend their time on the partial sums
_MANY_WEIGHTS = 1 << 17  # a smaller matrix stays in the cache, and needs no special care
_LAYER_ROWS, _WIDE = 16, 256  # with fewer rows or columns, BLAS is as quick
_TALL = 256  # rows
_TILE_WIDTH = 64  # as in `tile`, which takes Numba to import


def matmul(xp: Namespace, a: Array, b: Array, dtype: DTypeLike | None = None) -> Array:
    native = dtype is None and a.dtype.char in "fd"
    if native and a.ndim == 2 == b.ndim and a.shape[1] == len(b) and len(a) * b.size <= _TINY:
        return a @ b
    dtype = np.result_type(a, b) if dtype is None else np.dtype(dtype)
    a, b, shape = as_matrices(a, b)
    if dtype.kind in "iub":
        product = _integer_product(xp, a, b)
    else:
        product = _product(xp, a, b, np.promote_types(dtype, np.float32))
    return product.astype(dtype, copy=False).reshape(shape)


def layer(xp: Namespace, x: Array, weights: Array, bias: Array, activation: Activation) -> Array:
    if x.size >= _LAYER_ROWS * len(weights):  # spares a few rows the checks below
        a, b, shape = as_matrices(x, weights)
        if (_is_large(a, b) or _is_tall(a, b)) and (multiply := _in_tiles(xp, a, b)):
            return multiply(bias, activation).reshape(shape)
    return finish(xp, matmul(xp, x, weights), bias, activation)


def _product(xp: Namespace, a: Array, b: Array, dtype: np.dtype) -> Array:
    a, b = _for_blas(a, dtype), _for_blas(b, dtype)
    if _is_large(a, b) and (multiply := _in_tiles(xp, a, b)):
        return multiply()
    out = np.empty(product_shape(a, b), dtype)
    work = out.size * a.shape[-1]
    if work <= _TINY:
        return np.matmul(a, b, out=out)
    parts = _worthwhile_threads(xp, a, b, work)
    with single_thread:
        if parts <= 1 or threads.in_parallel_task():
            return np.matmul(a, b, out=out)
        pieces = _pieces(a, b, out, parts)
        xp.parallel(lambda i: np.matmul(*pieces[i]), len(pieces))
    return out


def _worthwhile_threads(xp: Namespace, a: Array, b: Array, work: int) -> int:
    return min(xp.threads, (work + _READ_COST * (a.size + b.size)) // _PER_THREAD)


def _is_large(a: Array, b: Array) -> bool:
    """Whether a batch meets so many weights that tiles beat BLAS."""
    many = b.ndim == 2 and b.size >= _MANY_WEIGHTS
    return many and len(a) >= _LAYER_ROWS and b.shape[1] >= _WIDE


def _is_tall(a: Array, b: Array) -> bool:
    """Whether tiles match BLAS, and so gain the time that it takes to finish the layer."""
    spare_columns = -b.shape[1] % _TILE_WIDTH  # a tile computes them all the same
    return len(a) >= _TALL and b.size > 0 and 3 * spare_columns <= b.shape[1]


def _in_tiles(xp: Namespace, a: Array, b: Array) -> Callable[..., Array] | None:
    """`tiled_matmul.multiply` for these matrices, if it suits them and this processor."""
    unbroken = a.strides[1] == b.strides[1] == 4 and a.flags.aligned and b.flags.aligned
    if a.dtype != np.float32 or not unbroken or not (multiply := _tiled_matmul()):
        return None
    return functools.partial(multiply, a, b, _worthwhile_threads(xp, a, b, len(a) * b.size))


@functools.cache
def _tiled_matmul() -> Callable[..., Array] | None:
    from gpurt.devices.cpu.support.jit import HAS_AVX512

    if not HAS_AVX512:
        return None
    from gpurt.devices.cpu.support.tiled_matmul import multiply

    return multiply


def _for_blas(x: Array, dtype: np.dtype) -> Array:
    """numpy falls back to a slow loop over matrices whose rows and columns both have gaps."""
    if x.dtype != dtype:
        return x.astype(dtype)
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    by_rows = across == x.itemsize and down >= columns * x.itemsize
    by_columns = down == x.itemsize and across >= rows * x.itemsize
    return x if by_rows or by_columns else np.ascontiguousarray(x)


def _pieces(a: Array, b: Array, out: Array, parts: int) -> list[tuple[Array, Array, Array]]:
    """Independent products that make up the whole: cut by batch, or else by the longer side."""
    batch, (rows, columns) = out.shape[:-2], out.shape[-2:]
    longest = max(batch, default=0)
    if longest and (longest % parts == 0 or longest > 4 * parts):
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        before = (slice(None),) * batch.index(longest)
        return [(a[*before, s], b[*before, s], out[*before, s]) for s in _cuts(longest, parts, 1)]
    if rows >= columns:
        return [(a[..., s, :], b, out[..., s, :]) for s in _cuts(rows, parts, 8)]
    return [(a, b[..., s], out[..., s]) for s in _cuts(columns, parts, 16)]


def _cuts(length: int, parts: int, multiple: int) -> list[slice]:
    step = -(-length // (parts * multiple)) * multiple
    return [slice(start, start + step) for start in range(0, length, step)]


def _integer_product(xp: Namespace, a: Array, b: Array) -> Array:
    """Floats hold integers exactly up to their precision, so BLAS serves wherever sums stay low."""
    depth, largest = a.shape[-1], max(_magnitude(a) * _magnitude(b), 1)
    step = 2**24 // largest
    if step >= min(max(depth, 1), _MIN_DEPTH):
        exact: Any = np.int32 if largest * depth < 2**31 else np.int64
        total = _product(xp, a[..., :step], b[..., :step, :], np.dtype(np.float32)).astype(exact)
        for start in range(step, depth, step):
            s = slice(start, start + step)
            total += _product(xp, a[..., s], b[..., s, :], np.dtype(np.float32)).astype(exact)
        return total
    if largest * depth <= 2**53:
        return _product(xp, a, b, np.dtype(np.float64)).astype(np.int64)
    return np.matmul(a.astype(np.int64), b.astype(np.int64))


def _magnitude(x: Array) -> int:
    return max(-int(x.min(initial=0)), int(x.max(initial=0)))
