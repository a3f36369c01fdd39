"""Build a feature matrix from column recipes, on the GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cupy
import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.backends.cuda.launch import c_type, launch_flat
from gpurt.tabular.columns import SOURCE, SOURCE_DTYPES, PackedColumns
from gpurt.types import TensorType

_PER_LAUNCH = 128  # inputs; kernel parameters are limited to 4 KB
_SOURCE = np.dtype([("data", np.uint64), ("width", np.int32), ("kind", np.int32)])
_SOURCES = np.dtype([("at", _SOURCE, (_PER_LAUNCH,))])
_NO_ALARM = np.uint64(0), np.int32(0)


def prepare(
    xp: Namespace, packed: PackedColumns, sources: Sequence[TensorType], dtype: np.dtype
) -> Callable[[Sequence[Array], int], Array]:
    recipes = tuple(map(xp.upload, (packed.steps, packed.keys, packed.values)))
    firsts, batch = range(0, len(sources), _PER_LAUNCH), packed.columns[:, SOURCE] // _PER_LAUNCH
    batches = [xp.upload(packed.columns[batch == i]) for i in range(len(firsts))]
    name, width = f"make_columns<{c_type(dtype)}>", len(packed.columns)

    def make(inputs: Sequence[Array], rows: int) -> Array:
        out, inputs = cupy.empty((rows, width), dtype), list(map(cupy.ascontiguousarray, inputs))
        entries = [(x.data.ptr, x.shape[1], SOURCE_DTYPES.index(x.dtype)) for x in inputs]
        # Alarms that are new to a run get consecutive numbers, so the kernel needs only the first.
        alarm = [*map(xp.alarm, packed.alarms), _NO_ALARM][0]
        for first, columns in zip(firsts, batches, strict=True):
            table, own = np.zeros((), _SOURCES), entries[first : first + _PER_LAUNCH]
            table["at"][: len(own)] = own
            arguments = (np.int64(rows), table, columns, np.int32(len(columns)), *recipes)
            count = -(-rows // 32) * 32 * len(columns)
            launch_flat("columns.cu", name, count, *arguments, out, np.int64(width), *alarm)
        return out

    return make
