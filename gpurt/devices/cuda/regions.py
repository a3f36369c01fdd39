"""Kernels over boxes. The CPU's module of this name says what the arguments mean."""

from __future__ import annotations

from collections.abc import Sequence

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.arguments import struct
from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, c_type, kernel, launch_flat

_FILE = "regions.cu"


def align(xp: Namespace, x: Array, regions: Sequence[Array], use_max: bool, y: Array) -> None:
    inputs = map(cupy.ascontiguousarray, (x, *regions))
    name, extents = f"roi_align<{c_type(x.dtype)}>", struct(*x.shape[1:], *y.shape[2:])
    launch_flat(_FILE, name, y.size, extents, *inputs, np.bool_(use_max), y)


def maximum(xp: Namespace, x: Array, images: Array, rows: Array, columns: Array, y: Array) -> None:
    inputs = map(cupy.ascontiguousarray, (x, images, rows, columns))
    name, extents = f"roi_max<{c_type(x.dtype)}>", struct(*x.shape[1:], *y.shape[2:])
    launch_flat(_FILE, name, y.size, extents, *inputs, y)


def suppress(
    xp: Namespace, boxes: Array, scores: Array, eligible: Array, most: int, overlap: float
) -> Array:
    images, classes, count = scores.shape
    kept = cupy.full((images, classes, most), -1, np.int64)
    sizes = map(np.int64, (images * classes, classes, count, most))
    inputs = *map(cupy.ascontiguousarray, (boxes, scores)), eligible.copy(order="C")
    arguments = (*sizes, *inputs, np.float32(overlap), kept)
    kernel(_FILE, f"suppress<{BLOCK}>")((blocks_for(images * classes, 1),), (BLOCK,), arguments)
    return kept
