"""Packed weights decoded in vector registers, a chunk at a time, written as LLVM code.

The code is unrolled over its tuples of rows and columns, and made for the weights' own types.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from gpurt.devices.cpu.support import llvm, tile
from gpurt.devices.cpu.support.jit import flat
from gpurt.devices.cpu.support.llvm import INT
from gpurt.devices.packed import CHUNK, PackedMatrix

_FLOAT, _BYTE, _INDEX = ir.FloatType(), ir.IntType(8), cgutils.intp_t
_FLOATS, _INTS = ir.VectorType(_FLOAT, CHUNK), ir.VectorType(INT, CHUNK)
_intrinsic: Callable[[Any], Any] = extending.intrinsic
_AHEAD = 2048  # bytes; columns are too short for the processor to see the next ones coming

# Numba has no float16, and not every processor converts it.
_HALVES = flat(np.arange(1 << 16, dtype=np.uint16).view(np.float16), np.dtype(np.float32))


def as_argument(weights: PackedMatrix) -> tuple[Any, ...]:
    """The weights as the functions below take them. A tuple's length is part of its type."""
    codes, scales, zero_points, bits, block_size = weights
    arrays = flat(codes), _words(scales), None if zero_points is None else _words(zero_points)
    return *arrays, _HALVES, (0,) * bits, scales.shape[1], block_size // CHUNK


def _words(x: np.ndarray) -> np.ndarray:
    return flat(x.view(np.uint16) if x.itemsize == 2 else x)


class _Decoder:
    def __init__(self, context: Any, builder: Any, kinds: Any, weights: Any) -> None:
        *arrays, _, self.blocks, self.chunks_per_block = cgutils.unpack_tuple(builder, weights)
        self.codes, self.scales, self.zero_points, self.halves = (
            None if kind == types.none else context.make_array(kind)(context, builder, x).data
            for kind, x in zip(kinds, arrays, strict=False)
        )
        self.builder, self.bits = builder, len(kinds[len(arrays)])
        *_, features = context.codegen().magic_tuple()  # the target's, which may not be the host's
        self.has_avx512 = "+avx512f" in features.split(",")
        self.chunks = builder.mul(self.blocks, self.chunks_per_block)

    @contextmanager
    def each_chunk(self, columns: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
        """A loop down the columns, which gives the depth it is at and each one's weights there."""
        builder = self.builder
        with cgutils.for_range(builder, self.blocks) as outer:
            rules = [self._rule(column, outer.index) for column in columns]
            first = builder.mul(outer.index, self.chunks_per_block)
            with cgutils.for_range(builder, self.chunks_per_block) as inner:
                chunk = builder.add(first, inner.index)
                self._prefetch(columns, chunk)
                pairs = zip(columns, rules, strict=True)
                weights = [rule(self._codes(column, chunk)) for column, rule in pairs]
                yield builder.mul(chunk, _INDEX(CHUNK)), weights

    def chunk(self, columns: list[Any], chunk: Any) -> list[Any]:
        block = self.builder.udiv(chunk, self.chunks_per_block)
        return [self._rule(column, block)(self._codes(column, chunk)) for column in columns]

    def _rule(self, column: Any, block: Any) -> Any:
        """The function from a vector of the block's codes, with stray high bits, to weights."""
        builder, place = self.builder, _at(self.builder, column, self.blocks, block)
        parameters = self._zero_point(column, block, place), self._real(self.scales, place)
        zero_point, scale = (llvm.broadcast(builder, x, CHUNK) for x in parameters)

        def computed(codes: Any) -> Any:
            codes = builder.sitofp(builder.and_(codes, _INTS([2**self.bits - 1] * CHUNK)), _FLOATS)
            return builder.fmul(builder.fsub(codes, zero_point), scale)

        if not self.has_avx512 or self.bits > 4:
            return computed
        table = computed(_INTS(list(range(CHUNK))))  # one register holds every weight there can be
        return lambda codes: llvm.call(builder, "x86.avx512.permvar.sf.512", _FLOATS, table, codes)

    def _codes(self, column: Any, chunk: Any) -> Any:
        builder, start = self.builder, self._address(_at(self.builder, column, self.chunks, chunk))
        if self.bits == 8:
            return builder.zext(llvm.load(builder, start, _INDEX(0), CHUNK), _INTS)
        start = builder.bitcast(start, INT.as_pointer())
        words = llvm.load(builder, start, _INDEX(0), CHUNK * self.bits // 32)
        holders, shifts = zip(*(divmod(i * self.bits, 32) for i in range(CHUNK)), strict=True)
        return builder.lshr(builder.shuffle_vector(words, words, _INTS(holders)), _INTS(shifts))

    def _address(self, chunk: Any) -> Any:
        offset = self.builder.mul(chunk, _INDEX(CHUNK * self.bits // 8))
        return self.builder.gep(self.codes, [offset])

    def _prefetch(self, columns: list[Any], chunk: Any) -> None:
        """Fetch as much of the columns that follow as is being read of these."""
        builder, count = self.builder, _INDEX(len(columns))
        coming = _at(
            builder, builder.add(columns[0], count), self.chunks, builder.mul(chunk, count)
        )
        line = builder.gep(self._address(coming), [_INDEX(_AHEAD)])
        read, first_level, data = INT(0), INT(3), INT(1)
        llvm.call(builder, "prefetch.p0", ir.VoidType(), line, read, first_level, data)

    def _zero_point(self, column: Any, block: Any, place: Any) -> Any:
        builder, per_byte = self.builder, _INDEX(8 // self.bits)
        if self.zero_points is None:
            return _FLOAT(2.0 ** (self.bits - 1))
        if self.zero_points.type.pointee != _BYTE:
            return self._real(self.zero_points, place)
        stride = builder.udiv(builder.add(self.blocks, _INDEX(8 // self.bits - 1)), per_byte)
        byte = self._item(
            self.zero_points, _at(builder, column, stride, builder.udiv(block, per_byte))
        )
        shift = builder.trunc(builder.mul(builder.urem(block, per_byte), _INDEX(self.bits)), _BYTE)
        return builder.uitofp(
            builder.and_(builder.lshr(byte, shift), _BYTE(2**self.bits - 1)), _FLOAT
        )

    def _real(self, array: Any, index: Any) -> Any:
        x = self._item(array, index)
        return x if x.type == _FLOAT else self._item(self.halves, self.builder.zext(x, _INDEX))

    def _item(self, array: Any, index: Any) -> Any:
        return self.builder.load(self.builder.gep(array, [index]), align=1)


def _at(builder: Any, row: Any, stride: Any, column: Any) -> Any:
    return builder.add(builder.mul(row, stride), column)


@_intrinsic
def multiply(_: Any, x: Any, weights: Any, out: Any, rows: Any, columns: Any) -> Any:
    """Fill these rows and columns of `out` with `x @ weights`. `x` is flat, with whole blocks."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> None:
        left = context.make_array(x)(context, builder, given[0]).data
        decoder = _Decoder(context, builder, weights, given[1])
        result = context.make_array(out)(context, builder, given[2])
        down, across = (cgutils.unpack_tuple(builder, indices) for indices in given[3:])
        depth = builder.mul(decoder.chunks, _INDEX(CHUNK))
        places = list(itertools.product(range(len(down)), range(len(across))))
        sums = {place: cgutils.alloca_once_value(builder, _FLOATS(None)) for place in places}
        with decoder.each_chunk(across) as (k, right):
            terms = [llvm.load(builder, left, _at(builder, i, depth, k), CHUNK) for i in down]
            for i, j in places:
                operands = terms[i], right[j], builder.load(sums[i, j])
                builder.store(llvm.call(builder, "fmuladd.v16f32", _FLOATS, *operands), sums[i, j])
        for i, j in places:
            lanes = builder.load(sums[i, j])
            total = llvm.call(builder, "vector.reduce.fadd.v16f32", _FLOAT, _FLOAT(-0.0), lanes)
            total.fastmath.add("reassoc")
            place = _at(builder, down[i], builder.extract_value(result.shape, 1), across[j])
            builder.store(total, builder.gep(result.data, [place]))

    return types.void(x, weights, out, rows, columns), write


@_intrinsic
def unpack(_: Any, weights: Any, column: Any, out: Any) -> Any:
    """Fill the float32 vector `out` with all the blocks of a column."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> None:
        target = context.make_array(out)(context, builder, given[2]).data
        with _Decoder(context, builder, weights, given[0]).each_chunk([given[1]]) as (k, (chunk,)):
            llvm.store(builder, chunk, target, k)

    return types.void(weights, types.intp, out), write


@_intrinsic
def pack(_: Any, weights: Any, first: Any, last: Any, chunk: Any, target: Any) -> Any:
    """Write a chunk of as many columns, none past `last`, at an address in a panel of `tile`."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> None:
        packed, first, last, chunk, target = given
        wanted = (builder.add(first, _INDEX(j)) for j in range(CHUNK))
        columns = [llvm.call(builder, "smin.i64", _INDEX, j, last) for j in wanted]
        square = _Decoder(context, builder, weights, packed).chunk(columns, chunk)
        start = builder.inttoptr(target, _FLOAT.as_pointer())
        for k, row in enumerate(_transposed(builder, square)):
            llvm.store(builder, row, start, _INDEX(k * tile.WIDTH))

    return types.void(weights, *[types.intp] * 4), write


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Each perfect shuffle turns the bits of an element's (row, lane) by one place."""
    halves = np.arange(2 * CHUNK).reshape(2, -1).T.reshape(2, -1).tolist()
    for _ in range(CHUNK.bit_length() - 1):
        pairs = zip(rows[: CHUNK // 2], rows[CHUNK // 2 :], strict=True)
        rows = [builder.shuffle_vector(a, b, _INTS(half)) for a, b in pairs for half in halves]
    return rows
