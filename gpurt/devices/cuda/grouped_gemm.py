"""Rows times the matrices of the groups that they pick, without waiting to see the picks."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.integer_gemm import TILE
from gpurt.devices.cuda.support.launch import BLOCK, MAX_GRID_YZ, c_type, kernel, launch_flat
from gpurt.devices.cuda.support.streams import error_flag
from gpurt.errors import InputError


def matmul(
    xp: Namespace, x: Array, weights: Array, picks: Array, bias: Array | None, message: str
) -> Array:
    (groups, depth, columns), count = weights.shape, picks.size
    if not groups or count >= 2**32:
        raise InputError(message if not groups else "expected fewer than 2**32 group indices")
    sizes, lists = cupy.zeros(groups, np.uint32), cupy.empty((groups, count), np.uint32)
    listing = np.int64(groups), cupy.ascontiguousarray(picks), sizes, lists
    name = f"list_picks<{c_type(picks.dtype)}>"
    launch_flat("grouped_gemm.cu", name, count, *listing, *error_flag(xp, message))

    out = cupy.zeros((*picks.shape, columns), x.dtype)
    steps = [stride // weights.itemsize for stride in weights.strides]
    numbers = map(np.int64, (count, picks.shape[1], groups, columns, depth, *steps))
    shifts = None if bias is None else cupy.ascontiguousarray(bias)
    usual_tiles = -(-2 * count // (groups * TILE))  # enough for twice a group's even share
    grid = -(-columns // TILE), min(groups, MAX_GRID_YZ), min(usual_tiles, MAX_GRID_YZ)
    arguments = *numbers, sizes, lists, cupy.ascontiguousarray(x), weights, shifts, out
    kernel("grouped_gemm.cu", f"grouped_gemm<{c_type(x.dtype)}>")(grid, (BLOCK,), arguments)
    return out
