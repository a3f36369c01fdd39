"""What Numba's product with packed weights needs and cannot say in Python, as LLVM code.

A tile of the result stays in registers from the first term of its sums to the last. A matrix is
given as its address and the stride of its rows in bytes. A *panel* is the address of a contiguous
matrix of WIDTH columns, aligned to a LINE. Heights and widths past a tile's own are cut to it.

The code is right on any processor, but beats BLAS only with AVX-512.
"""

from __future__ import annotations

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpurt.devices.cpu.support.llvm import INT, LINE, broadcast, call, intrinsic

_LANES, _VECTORS = 16, 4
HEIGHT, WIDTH = 6, _LANES * _VECTORS  # the sums take 24 of the 32 registers
DEPTH = 128  # rows of a panel, which stays in the first-level cache

_FLOAT = ir.FloatType()
_VECTOR, _INDICES = ir.VectorType(_FLOAT, _LANES), ir.VectorType(INT, _LANES)
_PAIR, _TRIPLE = (types.UniTuple(types.intp, n) for n in (2, 3))


@intrinsic(types.intp())
def new_panel(builder: Any) -> Any:
    """A panel of DEPTH rows, on the caller's stack."""
    panel = cgutils.alloca_once(builder, _VECTOR, DEPTH * _VECTORS)
    panel.align = LINE
    return builder.ptrtoint(panel, cgutils.intp_t)


@intrinsic(types.void(_PAIR, types.intp, types.intp, _PAIR))
def pack(builder: Any, b: Any, column: Any, panel: Any, shape: Any) -> None:
    """Copy the (depth, width) block of `b` at `column` into `panel`, with zeros to its right."""
    source, stride = _from_column(builder, b, column)
    depth, width = cgutils.unpack_tuple(builder, shape)
    masks = _masks(builder, width)
    with cgutils.for_range(builder, depth) as loop:
        given = _vectors(builder, source, loop.index, stride)
        packed = _vectors(builder, panel, loop.index, panel.type(4 * WIDTH))
        for origin, target, mask in zip(given, packed, masks, strict=True):
            builder.store(_load(builder, origin, mask), target, align=LINE)


@intrinsic(types.void(_PAIR, types.intp, _PAIR, types.intp, _TRIPLE, types.boolean))
def multiply(builder: Any, a: Any, panel: Any, out: Any, column: Any, shape: Any, add: Any) -> None:
    """Store `a[:height, :depth] @ panel[:depth, :width]` at `column` of `out`, or `add` it there.

    `shape` is (height, depth, width).
    """
    a, a_stride = cgutils.unpack_tuple(builder, a)
    out, out_stride = _from_column(builder, out, column)
    height, depth, width = cgutils.unpack_tuple(builder, shape)
    # A short tile computes its first row again, in place of those that it lacks.
    rows = [
        builder.select(builder.icmp_signed("<", i, height), i, a.type(0))
        for i in map(a.type, range(HEIGHT))
    ]
    places = list(itertools.product(range(HEIGHT), range(_VECTORS)))
    sums = {place: cgutils.alloca_once_value(builder, _VECTOR(None)) for place in places}
    with cgutils.for_range(builder, depth) as loop:
        packed = _vectors(builder, panel, loop.index, panel.type(4 * WIDTH))
        right = [builder.load(pointer, align=LINE) for pointer in packed]
        for i, row in enumerate(rows):
            pointer = builder.gep(_row(builder, a, row, a_stride, _FLOAT), [loop.index])
            left = broadcast(builder, builder.load(pointer, align=4), _LANES)
            for j in range(_VECTORS):
                terms = left, right[j], builder.load(sums[i, j])
                builder.store(call(builder, "fma.v16f32", _VECTOR, *terms), sums[i, j])

    targets = [_vectors(builder, out, row, out_stride) for row in rows]
    masks = _masks(builder, width)
    with builder.if_then(add):
        for i, j in places:
            earlier = _load(builder, targets[i][j], masks[j])
            builder.store(builder.fadd(earlier, builder.load(sums[i, j])), sums[i, j])
    for i, j in places:
        operands = builder.load(sums[i, j]), targets[i][j], INT(4), masks[j]
        call(builder, "masked.store.v16f32.p0", ir.VoidType(), *operands)


@intrinsic(types.void(types.intp))
def prefetch(builder: Any, start: Any) -> None:
    """Start to fetch WIDTH elements into the second-level cache. Any address is safe."""
    start = builder.inttoptr(start, cgutils.voidptr_t)
    read, second_level, data = INT(0), INT(2), INT(1)
    for offset in range(0, 4 * WIDTH + 1, LINE):  # one line more, since they start anywhere
        line = builder.gep(start, [INT(offset)])
        call(builder, "prefetch.p0", ir.VoidType(), line, read, second_level, data)


def _load(builder: Any, pointer: Any, mask: Any) -> Any:
    return call(builder, "masked.load.v16f32.p0", _VECTOR, pointer, INT(4), mask, _VECTOR(None))


def _masks(builder: Any, width: Any) -> list[Any]:
    """For each vector of a row, the lanes that lie within `width`."""
    most = width.type(WIDTH)
    within = builder.select(builder.icmp_signed("<", width, most), width, most)
    limit = broadcast(builder, builder.trunc(within, INT), _LANES)
    columns = (range(j * _LANES, (j + 1) * _LANES) for j in range(_VECTORS))
    return [builder.icmp_signed("<", _INDICES(list(lanes)), limit) for lanes in columns]


def _from_column(builder: Any, matrix: Any, column: Any) -> tuple[Any, Any]:
    start, stride = cgutils.unpack_tuple(builder, matrix)
    return builder.add(start, builder.mul(column, column.type(4))), stride


def _row(builder: Any, matrix: Any, index: Any, stride: Any, type_: Any) -> Any:
    return builder.inttoptr(builder.add(matrix, builder.mul(index, stride)), type_.as_pointer())


def _vectors(builder: Any, matrix: Any, index: Any, stride: Any) -> list[Any]:
    """Pointers to the first WIDTH elements of a row."""
    first = _row(builder, matrix, index, stride, _VECTOR)
    return [builder.gep(first, [INT(j)]) for j in range(_VECTORS)]
