"""Build a feature matrix from column recipes, on the GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cupy
import numpy as np

from gpurt.devices import Array, Namespace, formula
from gpurt.devices.cuda.support import heap
from gpurt.devices.cuda.support.launch import BLOCK, MAX_GRID_YZ, c_type, kernel, launch_flat
from gpurt.devices.cuda.support.streams import error_flag
from gpurt.devices.formula import Term
from gpurt.ml import columns as recipes
from gpurt.ml.columns import Action, PackedColumns, Search
from gpurt.types import TensorType

_PER_LAUNCH = 128  # inputs; kernel parameters are limited to 4 KB
_MAX_COLUMN_BITS = 3  # a block has a warp for each of its columns
_SOURCE = np.dtype([("data", np.uint64), ("width", np.int32), ("kind", np.int32)])
_SOURCES = np.dtype([("at", _SOURCE, (_PER_LAUNCH,))])
_NO_ERROR = np.uint64(0), np.int32(0)


def prepare(
    xp: Namespace, packed: PackedColumns, sources: Sequence[TensorType], dtype: np.dtype
) -> Callable[[Sequence[Array], int], Array]:
    kinds = [source.dtype for source in sources]
    real = np.dtype(np.float32 if recipes.fits_float32(packed, kinds, dtype) else np.float64)
    columns, *tables = _tables(packed, real)
    is_lone = real == dtype and list(sources) == [TensorType(real, (len(columns),))]
    if (
        is_lone
        and not (packed.keys.size or packed.errors)
        and (scale := _lone_scaler(xp, columns, tables[0]))
    ):
        return scale
    tables, batches = list(map(xp.upload, tables)), []
    launches = packed.columns[:, recipes.SOURCE] // _PER_LAUNCH
    for first in range(0, len(sources), _PER_LAUNCH):
        own = np.flatnonzero(launches == first // _PER_LAUNCH)
        targets = packed.columns[own, recipes.TARGET].astype(np.int32)
        batches.append((first, xp.upload(columns[own]), xp.upload(targets[targets >= 0])))
    name, width = f"make_columns<{c_type(real)}, {c_type(dtype)}>", packed.width

    def make(inputs: Sequence[cupy.ndarray], rows: int) -> Array:
        out, inputs = cupy.empty((rows, width), dtype), list(map(cupy.ascontiguousarray, inputs))
        entries = [(x.data.ptr, x.shape[1], recipes.SOURCE_DTYPES.index(x.dtype)) for x in inputs]
        error = error_flag(xp, *packed.errors) if packed.errors else _NO_ERROR
        for first, columns, targets in batches if out.size else ():
            table, own = np.zeros((), _SOURCES), entries[first : first + _PER_LAUNCH]
            table["at"][: len(own)] = own
            bits = min((len(columns) - 1).bit_length(), _MAX_COLUMN_BITS)
            tiles = -(-rows // (BLOCK >> bits))
            layers = -(-tiles // MAX_GRID_YZ)
            grid = -(-len(columns) >> bits), -(-tiles // layers), layers
            batch = table, columns, targets, *map(np.uint32, (len(columns), len(targets), bits))
            arguments = np.int64(rows), *batch, *tables, out, np.int64(width), *error
            kernel("columns.cu", name)(grid, (BLOCK,), arguments)
        return out

    return _lone_check(xp, packed, sources, dtype) or make


def _lone_check(
    xp: Namespace, packed: PackedColumns, sources: Sequence[TensorType], dtype: np.dtype
) -> Callable[[Sequence[Array], int], Array] | None:
    """A matrix that is only checked to be finite, as a bare model's is, need not be copied."""
    places = np.arange(packed.width)[:, None]
    in_place = packed.columns[:, [recipes.INDEX, recipes.TARGET, recipes.FIRST_STEP]]
    if list(sources) != [TensorType(dtype, (packed.width,))] or packed.keys.size:
        return None
    if not len(packed.steps) == len(in_place) == packed.width or (in_place != places).any():
        return None
    steps = np.unique(packed.steps, axis=0).tolist()
    allow_nan = np.bool_(steps == [[Action.BELOW_OR_NAN, np.inf, 0]])
    if not allow_nan and steps != [[Action.BELOW, np.inf, 0]]:
        return None
    name = f"require_finite<{c_type(dtype)}>"

    def check(inputs: Sequence[cupy.ndarray], rows: int) -> Array:
        x = cupy.ascontiguousarray(inputs[0])
        launch_flat("status.cu", name, x.size, x, allow_nan, *error_flag(xp, *packed.errors))
        return x

    return check


def _lone_scaler(
    xp: Namespace, columns: np.ndarray, steps: np.ndarray
) -> Callable[[Sequence[Array], int], Array] | None:
    """A matrix that is scaled, and perhaps imputed first, can be read along its rows."""
    count = len(steps) // max(len(columns), 1)
    in_place = [[0, i, i * count, (i + 1) * count] for i in range(len(columns))]
    actions = [Action.REPLACE, Action.ADD, Action.MULTIPLY][-count:] * len(columns)
    if count < 2 or columns[:, :4].tolist() != in_place:
        return None
    *imputing, shifts, factors = (steps[i::count] for i in range(count))
    if steps.view(np.int32)[:, 0].tolist() != actions or not np.isnan(imputing)[..., 1:2].all():
        return None
    vectors = [xp.upload(x) for x in (shifts[:, 1], factors[:, 1], *(s[:, 2] for s in imputing))]
    return lambda inputs, _: formula.evaluate(xp, _scaled, inputs[0], *vectors)


def _scaled(x: Term, shift: Term, factor: Term, fill: Term | None = None) -> Term:
    return ((formula.where(formula.equal(x, x), x, fill) if fill else x) + shift) * factor


@np.errstate(over="ignore")
def _tables(packed: PackedColumns, real: np.dtype) -> tuple[np.ndarray, ...]:
    """The kernel's columns, steps, keys, values and refusals."""
    tables = packed.keys.copy(), packed.values.astype(real), packed.refusals.copy()
    source, index, _, first_step, end_step, first_key, end_key, search, refuses = packed.columns.T
    sizes = np.where(search == Search.NONE, 0, end_key + 1 - first_key)
    for c in np.flatnonzero(np.isin(search, (Search.EQUAL, Search.AT_LEAST))):
        for items in (table[first_key[c] : end_key[c] + 1] for table in tables):
            items[:] = heap.arranged(items)

    # In float32, every step rounds by itself. But a look-up with no step takes the raw input.
    needed = (packed.steps[:, 0] != Action.ROUND) | (real == np.float64)
    needed[first_step[(search != Search.NONE) & (first_step < end_step)]] = True
    steps = np.zeros((needed.sum(), 4), real)
    steps[:, 1:3], steps.view(np.int32)[:, 0] = packed.steps[needed, 1:], packed.steps[needed, 0]
    kept_before = np.append(0, np.cumsum(needed))

    spans = kept_before[first_step], kept_before[end_step], first_key, sizes
    columns = np.column_stack([source % _PER_LAUNCH, index, *spans, search, refuses])
    return columns.astype(np.int32), steps, *tables
