"""Sorted-key look-up on the GPU."""

from __future__ import annotations

from collections.abc import Callable

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support import heap
from gpurt.devices.cuda.support.launch import c_bits, c_type, launch_flat
from gpurt.ml.keys import LookupTable, ordered


def prepare(xp: Namespace, table: LookupTable) -> Callable[[Array], Array]:
    keys = xp.upload(heap.arranged(np.pad(ordered(table.keys), (0, 1))))
    values = xp.upload(heap.arranged(table.values))
    name = f"lookup<{c_type(table.keys.dtype)}, {c_bits(values.dtype)}>"

    def lookup(x: Array) -> Array:
        out, x = cupy.empty(x.shape, values.dtype), cupy.ascontiguousarray(x)
        launch_flat("lookup.cu", name, x.size, x, keys, np.uint32(len(keys)), values, out)
        return out

    return lookup
