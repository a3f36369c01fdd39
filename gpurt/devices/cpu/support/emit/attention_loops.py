"""Float32 attention, a block of keys at a time, so that no row of scores is ever whole."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from gpurt.devices.cpu.support.emit.code import Code, Variable
from gpurt.devices.cpu.support.emit.machine import REGISTERS, VECTOR_BYTES
from gpurt.devices.cpu.support.emit.scores import (
    KEYS,
    Rules,
    RunningSoftmax,
    Strided,
    at,
    larger,
    modified,
    visible,
)
from gpurt.devices.cpu.support.emit.values import Pointer, Value, maximum, minimum, where

LANES = VECTOR_BYTES // 4
WIDEST = 256  # of a head, for which `many_queries` has room

_ROWS = REGISTERS // 4  # of a tile of products


def many_queries(
    code: Code,
    first: Value,
    end: Value,
    arrays: tuple[Strided, ...],
    sizes: tuple[Value, ...],
    given: tuple[Any, ...],
    *,
    vectors: int,
    windowed: bool,
) -> None:
    """A piece is some queries of one head, one in each lane. Masks are unbroken along the queries.

    So the softmax never crosses lanes, and keys and values are read where they lie, one by one.
    """
    (q, k, v, out), (depth, width, blocks), rules = arrays, sizes, Rules(*given)
    breadth = vectors * LANES
    starts = range(0, breadth, LANES)
    turned, scores, sums = (code.scratch(n * breadth, np.float32) for n in (WIDEST, KEYS, WIDEST))

    for piece in code.range(first, end):
        rest, block = divmod(piece, blocks)
        sample, head = divmod(rest, rules.heads)
        shared, query = divmod(head, rules.group)[0], block * breadth
        masks = [code.first_lanes(rules.queries - query - i, LANES) for i in starts]
        softmaxes = [RunningSoftmax(code, LANES, LANES) for _ in starts]
        for d in code.range(0, depth):
            for i, mask in zip(starts, masks, strict=True):
                column = at(q, sample, head, query + i, d).load(LANES, mask, q[1][2])
                (turned + (d * breadth + i)).store(column)
        for place in code.range(0, (width + (_ROWS - 1) & -_ROWS) * breadth, LANES):
            (sums + place).store(code.full(LANES, 0, np.float32))

        position, low, high = visible(rules, sample, query, query + (breadth - 1))
        for key in code.range(low, high, KEYS):
            count = minimum(high - key, KEYS)
            keys = at(k, sample, shared, key), k[1][2:]
            _product(code, keys, (count, depth), turned, scores, [None] * vectors)
            fades = []
            for i, mask, softmax in zip(starts, masks, softmaxes, strict=True):
                top = code.variable(LANES, -np.inf, np.float32)
                for j in code.range(0, count):
                    indices, cell = (sample, head, query + i, key + j), scores + (j * breadth + i)
                    read = partial(_mask_of_queries, indices, mask)
                    score = modified(rules, cell.load(LANES), read)
                    if windowed:
                        score = _within_window(code, rules, score, key + j - position - i)
                    cell.store(score)
                    top.value = larger(score, top.value)
                fades.append(softmax.advance(top.value))
                for cell in (scores + (j * breadth + i) for j in code.range(0, count)):
                    cell.store(softmax.weigh(cell.load(LANES)))
            values = at(v, sample, shared, key), v[1][:1:-1]
            _product(code, values, (width, count), scores, sums, fades)

        for i, mask, softmax in zip(starts, masks, softmaxes, strict=True):
            divide = softmax.divider(rules)
            for d in code.range(0, width):
                column = divide((sums + (d * breadth + i)).load(LANES))
                at(out, sample, head, query + i, d).store(column, mask, out[1][2])
    code.contract()


def _mask_of_queries(indices: tuple[Value, ...], mask: Value, x: Strided) -> Value:
    """A mask that is the same for every query has None for that stride."""
    return at(x, *indices).load(LANES, mask) if x[1][2] else at(x, *indices)[0]


def _within_window(code: Code, rules: Rules, scores: Value, ahead: Value) -> Value:
    """The key is so far `ahead` of the query in the first lane."""
    bounds = ahead - rules.right, ahead + rules.left
    low, high = (maximum(minimum(n, LANES), -1).astype(np.int32) for n in bounds)
    lane = code.arange(LANES, np.int32)
    return where((low <= lane) & (lane <= high), scores, -np.inf)


def _product(
    code: Code, a: Strided, shape: tuple[Value, Value], b: Pointer, c: Pointer, fades: list[Any]
) -> None:
    """`c = a @ b`, plus `c * fades` unless those are None. The last tile repeats a row of `a`."""
    (rows, depth), breadth = shape, len(fades) * LANES

    def first_sum(cell: Pointer, fade: Value | None) -> Variable:
        return code.variable(LANES, cell.load(LANES) * fade if fade else 0, np.float32)

    for row in code.range(0, rows, _ROWS):
        lines = [at(a, minimum(row + r, rows - 1)) for r in range(_ROWS)]
        cells = [c + (row * breadth + i) for i in range(0, _ROWS * breadth, LANES)]
        sums = list(map(first_sum, cells, fades * _ROWS))
        for j in code.range(0, depth):
            right = [(b + (j * breadth + i)).load(LANES) for i in range(0, breadth, LANES)]
            products = (line[j * a[1][1]] * vector for line in lines for vector in right)
            for total, product in zip(sums, products, strict=True):
                total.value += product
        for cell, total in zip(cells, sums, strict=True):
            cell.store(total.value)


def one_query(
    code: Code,
    first: Value,
    end: Value,
    arrays: tuple[Strided, ...],
    given: tuple[Any, ...],
    *,
    depth: int,
    width: int,
) -> None:
    """A piece is one query of one head. Every array is unbroken along its last axis."""
    (q, k, v, out), rules, scores = arrays, Rules(*given), code.scratch(KEYS, np.float32)

    def parts(row: Pointer, length: int) -> list[tuple[Pointer, Value | None]]:
        rest = code.first_lanes(code.full(1, length % LANES), LANES)
        return [(row + i, rest if i + LANES > length else None) for i in range(0, length, LANES)]

    def load(row: Pointer, length: int) -> list[Value]:
        return [part.load(LANES, mask) for part, mask in parts(row, length)]

    def reader(mask: Value, *indices: Value) -> Callable[[Strided], Value]:
        return lambda x: at(x, *indices).load(LANES, mask)

    for piece in code.range(first, end):
        rest, query = divmod(piece, rules.queries)
        sample, head = divmod(rest, rules.heads)
        shared, asked = divmod(head, rules.group)[0], load(at(q, sample, head, query), depth)
        sums = [code.variable(LANES, 0, np.float32) for _ in range(0, width, LANES)]
        softmax, (_, low, high) = (
            RunningSoftmax(code, 1, LANES),
            visible(rules, sample, query, query),
        )
        for key in code.range(low, high, KEYS):
            count, top = minimum(high - key, KEYS), code.variable(LANES, -np.inf, np.float32)
            for j in code.range(0, count):
                products = map(Value.__mul__, asked, load(at(k, sample, shared, key + j), depth))
                (scores + j).store(reduce(Value.__add__, products).fold(Value.__add__))
            for j in code.range(0, count, LANES):
                mask = code.first_lanes(count - j, LANES)
                read = reader(mask, sample, head, query, key + j)
                score = where(mask, modified(rules, (scores + j).load(LANES, mask), read), -np.inf)
                (scores + j).store(score)
                top.value = larger(score, top.value)
            fade = softmax.advance(top.value.fold(larger))
            for j in code.range(0, count, LANES):
                (scores + j).store(softmax.weigh((scores + j).load(LANES)))
            for total in sums:
                total.value *= fade
            for j in code.range(0, count):
                for total, x in zip(sums, load(at(v, sample, shared, key + j), width), strict=True):
                    total.value += scores[j] * x
        divide = softmax.divider(rules)
        for total, (part, kept) in zip(
            sums, parts(at(out, sample, head, query), width), strict=True
        ):
            part.store(divide(total.value), kept)
    code.contract()
