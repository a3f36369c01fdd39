"""Build a feature matrix from column recipes, on the GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support import heap
from gpurt.devices.cuda.support.launch import BLOCK, MAX_GRID_YZ, c_type, kernel
from gpurt.devices.cuda.support.streams import error_flag
from gpurt.ml.columns import (
    END_KEY,
    END_STEP,
    ERROR,
    FIRST_KEY,
    FIRST_STEP,
    INDEX,
    LIMIT,
    SOURCE,
    SOURCE_DTYPES,
    Action,
    PackedColumns,
    fits_float32,
)
from gpurt.types import TensorType

_PER_LAUNCH = 128  # inputs; kernel parameters are limited to 4 KB
_MAX_COLUMN_BITS = 3  # a block has a warp for each of its columns
_SOURCE = np.dtype([("data", np.uint64), ("width", np.int32), ("kind", np.int32)])
_SOURCES = np.dtype([("at", _SOURCE, (_PER_LAUNCH,))])
_NO_ERROR = np.uint64(0), np.int32(0)


def prepare(
    xp: Namespace, packed: PackedColumns, sources: Sequence[TensorType], dtype: np.dtype
) -> Callable[[Sequence[Array], int], Array]:
    single = dtype == np.float32 and fits_float32(packed, [source.dtype for source in sources])
    real = np.dtype(np.float32 if single else np.float64)
    columns, *recipes = _tables(packed, real)
    recipes, batches = list(map(xp.upload, recipes)), []
    for first in range(0, len(sources), _PER_LAUNCH):
        own = np.flatnonzero(packed.columns[:, SOURCE] // _PER_LAUNCH == first // _PER_LAUNCH)
        batches.append((first, xp.upload(columns[own]), xp.upload(own.astype(np.int32))))
    name, width = f"make_columns<{c_type(real)}, {c_type(dtype)}>", len(columns)

    def make(inputs: Sequence[cupy.ndarray], rows: int) -> Array:
        out, inputs = cupy.empty((rows, width), dtype), list(map(cupy.ascontiguousarray, inputs))
        entries = [(x.data.ptr, x.shape[1], SOURCE_DTYPES.index(x.dtype)) for x in inputs]
        # Errors that are new to a run get consecutive numbers, so the kernel needs only the first.
        error = [*(error_flag(xp, text) for text in packed.errors), _NO_ERROR][0]
        for first, columns, targets in batches if out.size else ():
            table, own = np.zeros((), _SOURCES), entries[first : first + _PER_LAUNCH]
            table["at"][: len(own)] = own
            bits = min((len(columns) - 1).bit_length(), _MAX_COLUMN_BITS)
            grid = -(-len(columns) >> bits), min(-(-rows // (BLOCK >> bits)), MAX_GRID_YZ)
            batch = table, columns, targets, np.uint32(len(columns)), np.uint32(bits)
            arguments = np.int64(rows), *batch, *recipes, out, np.int64(width), *error
            kernel("columns.cu", name)(grid, (BLOCK,), arguments)
        return out

    return make


@np.errstate(over="ignore")
def _tables(packed: PackedColumns, real: np.dtype) -> tuple[np.ndarray, ...]:
    """The kernel's columns, steps, keys and values."""
    table, keys, values = packed.columns, packed.keys.copy(), packed.values.astype(real)
    sizes = table[:, END_KEY] + 1 - table[:, FIRST_KEY]
    for first, size in zip(table[sizes > 0, FIRST_KEY], sizes[sizes > 0], strict=True):
        for items in keys[first : first + size], values[first : first + size]:
            items[:] = heap.arranged(items)

    # In float32, every step rounds by itself.
    needed = (packed.steps[:, 0] != Action.ROUND) | (real == np.float64)
    steps = np.zeros((needed.sum(), 4), real)
    steps[:, 1:3], steps.view(np.int32)[:, 0] = packed.steps[needed, 1:], packed.steps[needed, 0]
    spans = np.append(0, np.cumsum(needed))[table[:, [FIRST_STEP, END_STEP]]]

    where = table[:, SOURCE] % _PER_LAUNCH, table[:, INDEX]
    columns = np.column_stack([*where, spans, table[:, FIRST_KEY], sizes, table[:, [LIMIT, ERROR]]])
    return columns.astype(np.int32), steps, keys, values
