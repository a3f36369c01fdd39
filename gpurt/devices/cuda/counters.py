"""Look combinations of features up on the GPU."""

from __future__ import annotations

from collections.abc import Callable

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import launch_flat
from gpurt.ml.counters import Counters


def prepare(xp: Namespace, counters: Counters) -> Callable[[Array, Array], Array]:
    tables = list(map(xp.upload, counters.arrays))
    count, width = len(counters.combinations), counters.width

    def look_up(hashes: Array, numbers: Array) -> Array:
        out = cupy.empty((len(hashes), numbers.shape[1] + width), np.float32)
        inputs = cupy.ascontiguousarray(hashes), cupy.ascontiguousarray(numbers)
        widths = map(np.uint32, (hashes.shape[1], numbers.shape[1], count, out.shape[1]))
        jobs = len(out) * (numbers.shape[1] + count)
        launch_flat("counters.cu", "look_up_counters", jobs, *inputs, *widths, *tables, out)
        return out

    return look_up
