"""Products with packed weights: decoded in registers for a few rows, and in panels for cuBLAS."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda import copy, gemm
from gpurt.devices.cuda.support.arguments import struct
from gpurt.devices.cuda.support.launch import WARP, c_type, kernel, multiprocessors
from gpurt.devices.packed import CHUNK, PackedMatrix

_FEW_ROWS = 16  # for more, decoding each weight only once repays a trip through memory
_PANEL_BYTES = 32 << 20  # the most to hold unpacked at a time
_TILE, _WARPS = 4, 4  # the most rows or columns for a warp, and the warps of a block
_ALIGNMENT = 16  # bytes in the widest load


def matmul(xp: Namespace, x: Array, weights: PackedMatrix, bias: Array | None) -> Array:
    codes, scales, zero_points, bits, block_size = weights
    zero_points = None if zero_points is None else cupy.ascontiguousarray(zero_points)
    arrays = _aligned(codes), cupy.ascontiguousarray(scales), zero_points
    weights = PackedMatrix(*arrays, bits, block_size)
    if len(x) <= _FEW_ROWS:
        return _in_registers(x, weights, None if bias is None else cupy.ascontiguousarray(bias))
    width = max(_PANEL_BYTES // (scales[0].nbytes * block_size * 64), 1) * 64
    panels = (weights.columns(slice(j, j + width)) for j in range(0, len(codes), width))
    parts = [gemm.matmul(xp, x, _unpacked(panel)[:, : x.shape[1]].T) for panel in panels]
    sums = parts[0] if len(parts) == 1 else copy.concatenate(xp, parts, 1)
    return sums if bias is None else cupy.add(sums, bias, out=sums)


def _in_registers(x: Array, weights: PackedMatrix, bias: Array | None) -> Array:
    (rows, depth), columns = x.shape, len(weights.codes)
    chunks = -(-depth // CHUNK)
    if depth % CHUNK:
        padded = cupy.zeros((rows, chunks * CHUNK), x.dtype)
        padded[:, :depth] = x
        x = padded
    height = min(rows, _TILE)
    # A narrow matrix needs more warps than whole tiles would give it, to keep the card busy.
    width = _TILE if columns * -(-rows // height) >= _TILE * _WARPS * multiprocessors() else 1
    out, (matrix_type, matrix) = cupy.empty((rows, columns), x.dtype), _described(weights)
    grid = -(-columns // (width * _WARPS)), -(-rows // height)
    launch = kernel("packed_gemm.cu", f"packed_gemm<{matrix_type}, {height}, {width}>")
    arguments = np.int64(rows), np.uint32(chunks), _aligned(x), matrix, bias, out
    launch(grid, (WARP, _WARPS), arguments)
    return out


def _unpacked(weights: PackedMatrix) -> Array:
    (columns, blocks), (matrix_type, matrix) = weights.scales.shape, _described(weights)
    out = cupy.empty((columns, blocks * weights.block_size), weights.scales.dtype)
    launch = kernel("packed_gemm.cu", f"unpack_columns<{matrix_type}>")
    launch((-(-columns // _WARPS),), (WARP, _WARPS), (matrix, out))
    return out


def _described(weights: PackedMatrix) -> tuple[str, np.ndarray]:
    """The type and the value of the kernels' `PackedMatrix`."""
    codes, scales, zero_points, bits, block_size = weights
    zero = "Middle" if zero_points is None else c_type(zero_points.dtype)
    addresses = (0 if x is None else _address(x) for x in (codes, scales, zero_points))
    name = f"PackedMatrix<{c_type(scales.dtype)}, {zero}, {bits}, {block_size}>"
    return name, struct(*addresses, *scales.shape)


def _aligned(x: Array) -> Array:
    return x if x.flags.c_contiguous and _address(x) % _ALIGNMENT == 0 else x.copy()


def _address(x: cupy.ndarray) -> int:
    return x.data.ptr
