"""Exact products of two integer matrices: on tensor cores if both have 8 bits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import cupy
import numpy as np

from gpurt.devices.cuda.support import products, tilings
from gpurt.devices.cuda.support.arguments import WIDEST, struct
from gpurt.devices.cuda.support.cublas import Matrices
from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, c_type, kernel
from gpurt.devices.cuda.support.products import Product
from gpurt.devices.cuda.support.tilings import Card

TILE = 64  # as in tiles.cuh

Stack = Callable[[cupy.ndarray, cupy.ndarray], Matrices]  # an operand's matrix for each of out's


def multiply(a: cupy.ndarray, b: cupy.ndarray, out: cupy.ndarray, stacked: Stack) -> None:
    if out.dtype != np.int32 or not {a.dtype.char, b.dtype.char} <= {"b", "B"}:
        _on_lanes(stacked(a, out), stacked(b, out), out)
        return
    left, right = [
        stacked(x if x.strides[-1] == 1 else cupy.ascontiguousarray(x), out)
        for x in (a, b.swapaxes(-1, -2))
    ]
    groups, types = math.prod(out.shape[:-2]), (c_type(a.dtype), c_type(b.dtype))
    product = _product(tilings.card(), groups, types, _lines(left), _lines(right))
    product(left.array, right.array, struct(out.data.ptr))


def _lines(x: Matrices) -> tuple[int, ...]:
    """The arguments of `products.matrix`."""
    return *x.array.shape[-2:], x.leading, x.stride, math.gcd(x.array.data.ptr, WIDEST)


@functools.lru_cache(1024)
def _product(
    gpu: Card, groups: int, types: tuple[str, str], left: tuple[int, ...], right: tuple[int, ...]
) -> Product:
    multiplier = products.on_tensor_cores(*types, itemsize=1)
    operands = products.matrix(*left), products.matrix(*right)
    return Product(gpu, multiplier, operands, groups, "NoEpilogue<i32", stacked=True)


def _on_lanes(a: Matrices, b: Matrices, out: cupy.ndarray) -> None:
    (rows, columns), depth = out.shape[-2:], a.array.shape[-1]
    tiles = out.size // (rows * columns) * -(-rows // TILE) * -(-columns // TILE)
    arguments: list[object] = [*map(np.int64, (tiles, rows, columns, depth))]
    for x in (a, b):
        steps = (1, x.leading) if x.transposed else (x.leading, 1)
        arguments += [x.array, *map(np.int64, (x.stride, *steps))]
    types = ", ".join(c_type(x.dtype) for x in (a.array, b.array, out))
    launch = kernel("integer_gemm.cu", f"integer_gemm<{types}>")
    launch((blocks_for(tiles, 1),), (BLOCK,), (*arguments, out))
