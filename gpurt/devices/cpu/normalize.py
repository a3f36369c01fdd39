"""Normalisation of rows, with the additions before it and the scaling after it."""

from __future__ import annotations

import operator

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.emit.kernel import launch
from gpurt.devices.cpu.support.emit.machine import VECTOR_BYTES, lanes_for
from gpurt.devices.cpu.support.emit.normalize_loops import across_rows, along_rows
from gpurt.devices.formula import astype, evaluate
from gpurt.devices.normalization import Normalization, Normalized


def normalize(xp: Namespace, x: Array, how: Normalization) -> Normalized:
    dtype, (rows, length) = np.promote_types(x.dtype, np.float32), x.shape
    statistics = tuple(tape.empty((2, rows), dtype))
    simple_scales = how.span == how.groups == 1 or (how.span, how.groups) == (length, rows)
    # The planes of a channels-last image are the rows of a transposed matrix.
    transposed = x.flags.f_contiguous and min(rows, length) > 1 and simple_scales
    y, sums = (_transposed if transposed else _in_order)(xp, astype(xp, x, dtype), how, statistics)
    kept = astype(xp, sums, x.dtype) if how.keep_sums and sums is not None else None
    return Normalized(astype(xp, y, x.dtype), kept, *statistics)


def _dense(xp: Namespace, dtype: np.dtype, *arrays: Array | None) -> tuple[Array | None, ...]:
    return tuple([x if x is None else layouts.contiguous(xp, astype(xp, x, dtype)) for x in arrays])


def _in_order(
    xp: Namespace, x: Array, how: Normalization, statistics: tuple[Array, ...]
) -> tuple[Array, Array | None]:
    rows, length = x.shape
    given = _dense(xp, x.dtype, x, how.bias, how.residual, how.scale, how.shift)
    y, sums = tape.empty(x.shape, x.dtype), tape.empty(x.shape, x.dtype) if how.keep_sums else None
    sizes = length, int(how.span), int(how.groups), float(how.epsilon)
    launch(
        *(xp, along_rows, rows, 100 + length, given, sizes, (y, sums, *statistics)),
        centered=bool(how.centered),
        by_column=how.span == 1,
        lanes=lanes_for(x.itemsize, length),
    )
    return y, sums


def _transposed(
    xp: Namespace, x: Array, how: Normalization, statistics: tuple[Array, ...]
) -> tuple[Array, Array | None]:
    rows, length = x.shape
    for term, shape in (how.bias, (length,)), (how.residual, x.shape):
        if term is not None:
            x = evaluate(xp, operator.add, x, astype(xp, xp.reshape(term, shape), x.dtype))
    given, y = _dense(xp, x.dtype, x.T, how.scale, how.shift), tape.empty((length, rows), x.dtype)
    lanes = min(4 * VECTOR_BYTES // x.itemsize, 1 << rows.bit_length() - 1)
    sizes = rows, length, float(how.epsilon)
    launch(
        *(xp, across_rows, -(-rows // lanes), length * lanes, given, sizes, (y, *statistics)),
        centered=bool(how.centered),
        by_column=how.span == how.groups == 1,
        lanes=lanes,
    )
    return y.T, x
