"""Matrix products on the session's threads, in tiles of our own or through BLAS."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpurt.devices import Array, Namespace, threads
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.blas import single_thread
from gpurt.devices.epilogue import Activation, Epilogue, finish
from gpurt.devices.matmul import as_matrices, product_shape

# Work is counted in multiply-adds.
_TINY = 1 << 17  # no BLAS starts threads for less
_PER_THREAD = 1 << 22  # about what it costs to wake a thread and wait for it
_READ_COST = 16  # fetching an element of an operand, which is all that a thin product does
_MIN_DEPTH = 128  # shallower slices of an integer product spend their time on the partial sums
MANY_WEIGHTS = 1 << 17  # a smaller matrix stays in the cache, and needs no special care
_MIN_ROWS = 2  # for a single one, BLAS streams the weights at the memory's speed
_MIN_SIDE = 16  # of the weights; BLAS has better ways with a few columns or a few terms
_MAX_DEPTH = 1 << 16  # tiles keep a table of so many offsets


def matmul(xp: Namespace, a: Array, b: Array, dtype: DTypeLike | None = None) -> Array:
    plain = dtype is None and a.dtype.char in "fd" and a.ndim == 2 == b.ndim
    if plain and a.shape[1] == len(b) and len(a) * b.size <= _TINY and not tape.recording():
        return a @ b
    dtype = np.result_type(a, b) if dtype is None else np.dtype(dtype)
    a, b, shape = _as_matrices(a, b)
    if dtype.kind in "iub":
        out = tape.empty(product_shape(a, b), dtype)
        tape.run(partial(_multiply_integers, xp), a, b, out)
        return out.reshape(shape)
    product = _product(xp, a, b, np.promote_types(dtype, np.float32))
    return tape.contiguous(product, dtype).reshape(shape)


def layer(xp: Namespace, x: Array, weights: Array, bias: Array, activation: Activation) -> Array:
    a, b, shape = _as_matrices(x, weights)
    light = b.size < MANY_WEIGHTS and b.strides[1] == b.itemsize
    fits = bias.shape == b.shape[1:] and bias.dtype == b.dtype and (light or len(a) >= _MIN_ROWS)
    if fits and _suit_tiles(a, b, light and len(a) * b.size <= _TINY):
        return _in_tiles(xp, a, b, Epilogue(bias, None, activation)).reshape(shape)
    return finish(xp, matmul(xp, a, b).reshape(shape), bias, activation)


def workers_for(xp: Namespace, work: int, elements: int) -> int:
    """How many threads repay their waking, for a product that reads so many elements."""
    return max(min(xp.threads, (work + _READ_COST * elements) // _PER_THREAD), 1)


def through_blas(xp: Namespace, a: Array, b: Array, out: Array) -> None:
    """Fill in `out` with the product of stacks of float matrices."""
    a, b, work = _for_blas(a, out.dtype), _for_blas(b, out.dtype), out.size * a.shape[-1]
    if work <= _TINY:
        tape.run(np.matmul, a, b, out)
    else:
        tape.run(partial(_on_threads, xp, workers_for(xp, work, a.size + b.size)), a, b, out)


def _on_threads(xp: Namespace, parts: int, a: Array, b: Array, out: Array) -> None:
    with single_thread:
        if parts <= 1 or threads.in_parallel_task():
            np.matmul(a, b, out=out)
        else:
            pieces = _pieces(a, b, out, parts)
            xp.parallel(lambda i: np.matmul(*pieces[i]), len(pieces))


def as_rows(x: Array) -> Array:
    """`x`, or a copy on the tape if its leading axes could not become one without."""
    if x.ndim > 2 and not x.flags.c_contiguous:
        axes = [axis for axis in zip(x.shape[:-1], x.strides, strict=False) if axis[0] != 1]
        if any(outer != n * inner for (_, outer), (n, inner) in itertools.pairwise(axes)):
            return tape.contiguous(x)
    return x


def _as_matrices(a: Array, b: Array) -> tuple[Array, Array, tuple[int, ...]]:
    return as_matrices(as_rows(a) if all(n == 1 for n in b.shape[:-2]) else a, b)


def _product(xp: Namespace, a: Array, b: Array, dtype: np.dtype) -> Array:
    a, b = _for_blas(a, dtype), _for_blas(b, dtype)
    stout = b.ndim == 2 and len(a) >= _MIN_ROWS and min(b.shape) >= _MIN_SIDE
    if stout and len(a) * b.size > _TINY and _suit_tiles(a, b):
        return _in_tiles(xp, a, b, Epilogue())
    out = tape.empty(product_shape(a, b), dtype)
    through_blas(xp, a, b, out)
    return out


def _suit_tiles(a: Array, b: Array, is_tiny: bool = False) -> bool:
    """Tiles beat BLAS with AVX-512, and anywhere if the calls take longer than the sums."""
    unbroken = a.strides[1] == 4 and a.flags.aligned and 0 < len(b) <= _MAX_DEPTH
    if not (a.dtype == b.dtype == np.float32 and unbroken and a.size and b.size):
        return False
    from gpurt.devices.cpu.support.emit.machine import VECTOR_BYTES  # LLVM takes time to load

    return VECTOR_BYTES == 64 or is_tiny


def _in_tiles(xp: Namespace, a: Array, b: Array, epilogue: Epilogue) -> Array:
    from gpurt.devices.cpu.support.products import floats, pieces

    out, (rows, terms) = tape.aligned((len(a), b.shape[1]), np.float32), pieces.axes_of(a)
    workers = workers_for(xp, len(a) * b.size, a.size + b.size)
    floats.multiply(a, pieces.Gather((rows,), (1, 0), (terms,)), b, epilogue, out, workers)
    return out


def _for_blas(x: Array, dtype: np.dtype) -> Array:
    """numpy falls back to a slow loop over matrices whose rows and columns both have gaps."""
    if x.dtype != dtype:
        return tape.contiguous(x, dtype) if x.strides[-1] <= x.strides[-2] else _turned(x, dtype)
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    by_rows = across == x.itemsize and down >= columns * x.itemsize
    by_columns = down == x.itemsize and across >= rows * x.itemsize
    return x if by_rows or by_columns else tape.contiguous(x)


def _turned(x: Array, dtype: np.dtype) -> Array:
    """A cast that leaves the columns unbroken."""
    return tape.contiguous(x.swapaxes(-1, -2), dtype).swapaxes(-1, -2)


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


def _multiply_integers(xp: Namespace, a: Array, b: Array, out: Array) -> None:
    out[...] = _integer_product(xp, a, b)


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
