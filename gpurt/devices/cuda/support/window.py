"""Pass a window to a kernel by value, as the `Window<RANK>` of `window.cuh`."""

from __future__ import annotations

import functools
from dataclasses import astuple

import numpy as np

from gpurt.windows import Window


@functools.lru_cache(maxsize=256)
def as_struct(window: Window) -> np.ndarray:
    per_axis = [value for field in astuple(window) for value in field]
    fields = np.array([*per_axis, window.pixels, window.positions, window.taps], np.int32)
    return fields.view([("fields", np.int32, fields.shape)])
