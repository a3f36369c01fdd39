"""Float32 attention in one loop, which takes a few queries at a time from products to results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types, uint64

from gpurt.devices import Array, Namespace, threads
from gpurt.devices.attention import Blank, ScoreMod
from gpurt.devices.cpu.support import claims, tile
from gpurt.devices.cpu.support.float_loops import exp_of_negatives
from gpurt.devices.cpu.support.jit import inner, jit, jit_as
from gpurt.devices.cpu.support.tile import HEIGHT, LINE, WIDTH

_QUERIES = 32 * HEIGHT  # in a piece, which packs its head's keys and values for itself
_PER_THREAD = 1 << 21  # multiplications; fewer are not worth waking a thread for

_NO_CHOICE, _NO_BIAS = (np.empty((1, 1, 1, 0), dtype) for dtype in (bool, np.float32))


def attend(xp: Namespace, q: Array, k: Array, v: Array, score_mod: ScoreMod, out: Array) -> None:
    """Fill in `out`, whose last axis is unbroken."""
    (queries, depth), (keys, width) = q.shape[2:], v.shape[2:]
    q, k, v = (x if x.strides[3] == 4 and x.flags.aligned else x.copy() for x in (q, k, v))
    masks = _by_key(score_mod.choice, keys, _NO_CHOICE), _by_key(score_mod.bias, keys, _NO_BIAS)
    # The first query sees the keys from `low` to `high`, and each later one those a place further.
    low = -queries if score_mod.left < 0 else max(score_mod.offset - score_mod.left, -queries)
    high = keys if score_mod.right < 0 else min(score_mod.offset + score_mod.right, keys)
    rules = score_mod.scale, score_mod.keep_if, score_mod.fill, low, high, score_mod.blank.value
    room = (-(-keys // WIDTH) * depth + -(-width // WIDTH) * keys + 1) * WIDTH + HEIGHT * keys
    counters = claims.new()

    def work(wait: bool) -> bool:
        return _work(q, k, v, *masks, rules, out, np.zeros(room, np.float32), counters, wait)

    worthwhile = math.prod(q.shape[:3]) * keys * (depth + width) // _PER_THREAD
    threads.share(work, min(xp.threads, worthwhile))


def _by_key(mask: Array | None, keys: int, absent: Array) -> Array:
    """A contiguous mask with an element for each key. Its other axes may still broadcast."""
    if mask is None:
        return absent
    if mask.shape[3] != keys:
        mask = mask.repeat(keys, axis=3)
    return np.ascontiguousarray(mask, absent.dtype)


@inner
def _rows(x: Array, sample: int, head: int, token: int) -> tuple[Any, int]:
    """One head's matrix from `token` on, as its address and stride."""
    steps = sample * x.strides[0] + head * x.strides[1] + token * x.strides[2]
    return np.intp(x.ctypes.data) + steps, x.strides[2]


@inner
def _start(mask: Array, sample: int, head: int, query: int) -> int:
    """Where a query's row of a mask starts."""
    samples, heads, queries, keys = mask.shape
    row = (sample * (samples > 1) * heads + head * (heads > 1)) * queries + query * (queries > 1)
    return row * keys


@inner
def _ordered(bits: Any) -> Any:
    """Between the bits of a float and an integer that sorts as it does, in either direction."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@jit(fastmath={"reassoc"})
def _normalize(scores: Array, keys: int, blank: int) -> None:
    for start in range(0, len(scores), keys):
        total = np.float32(0)
        for key in range(keys):
            total += scores[uint64(start + key)]
        masked, spoilt = total == 0, total != total
        zeros = (masked and blank != Blank.NONE.value) or (spoilt and blank == Blank.ANY.value)
        factor = np.float32(1) / total
        for key in range(keys):
            at = uint64(start + key)
            scores[at] = np.float32(0) if zeros else scores[at] * factor


@inner
def _weigh(
    scores: Array, keys: int, choice: Array, bias: Array, place: tuple, rules: tuple
) -> None:
    """Turn a tile's products into weights, as `ScoreMod` describes."""
    (sample, head, first), (scale, keep_if, fill, low, high, blank) = place, rules
    for r in range(len(scores) // keys):
        query, start = first + r, r * keys
        chosen, biased = _start(choice, sample, head, query), _start(bias, sample, head, query)
        top = np.int32(-(2**31))  # LLVM vectorises the maximum of integers, but not that of floats
        for key in range(keys):
            score = scores[uint64(start + key)] * scale
            if choice.size:
                score = score if choice.flat[uint64(chosen + key)] == keep_if else fill
            if bias.size:
                score += bias.flat[uint64(biased + key)]
            score = score if (low + query <= key) & (key <= high + query) else np.float32(-np.inf)
            scores[uint64(start + key)] = score
            top = max(top, _ordered(np.float32(score).view(np.int32)))
        most = np.int32(_ordered(top)).view(np.float32)
        if most != -np.inf:  # or else the sum is 0, which tells a masked row from one with a NaN
            for key in range(keys):
                scores[uint64(start + key)] -= most
    exp_of_negatives(scores)
    _normalize(scores, keys, blank)


@jit_as(
    *[types.Array(types.float32, 4, "A", readonly=True)] * 3,
    *(types.Array(dtype, 4, "C", readonly=True) for dtype in (types.boolean, types.float32)),
    types.Tuple([types.float32, types.boolean, types.float32, *[types.intp] * 3]),
    *(types.float32[:, :, :, :], types.float32[::1], claims.TYPE, types.boolean),
)
def _work(
    q: Array,
    k: Array,
    v: Array,
    choice: Array,
    bias: Array,
    rules: tuple,
    out: Array,
    scratch: Array,
    counters: Array,
    wait: bool,
) -> bool:
    """Claim pieces, each some queries of one head, until none is left."""
    samples, heads, queries, depth = q.shape
    keys, width, blocks = v.shape[2], v.shape[3], -(-queries // _QUERIES)
    # `scratch` holds panels of transposed keys, panels of values, and then a tile's scores.
    base = np.intp(scratch.ctypes.data)
    at_keys = -base % LINE // 4
    at_values = at_keys + -(-keys // WIDTH) * WIDTH * depth
    at_scores = at_values + -(-width // WIDTH) * WIDTH * keys
    scores = base + 4 * at_scores, 4 * keys

    piece, pieces = claims.take(counters), samples * heads * blocks
    while piece < pieces:
        sample, head = piece // blocks // heads, piece // blocks % heads
        shared, first = head // (heads // k.shape[1]), piece % blocks * _QUERIES
        for key in range(keys):
            column = at_keys + key // WIDTH * WIDTH * depth + key % WIDTH
            for d in range(depth):
                scratch[uint64(column + d * WIDTH)] = k[sample, shared, key, d]
        values = _rows(v, sample, shared, 0)
        for j in range(0, width, WIDTH):
            tile.pack(values, j, base + 4 * (at_values + j * keys), (keys, width - j))

        for i in range(first, min(first + _QUERIES, queries), HEIGHT):
            height, given = min(HEIGHT, queries - i), _rows(q, sample, head, i)
            for j in range(0, keys, WIDTH):
                panel = base + 4 * (at_keys + j * depth)
                tile.multiply(given, panel, scores, j, (height, depth, keys - j), False)
            products = scratch[at_scores : at_scores + height * keys]
            _weigh(products, keys, choice, bias, (sample, head, i), rules)
            results = _rows(out, sample, head, i)
            for j in range(0, width, WIDTH):
                panel = base + 4 * (at_values + j * keys)
                tile.multiply(scores, panel, results, j, (height, keys, width - j), False)
        claims.finish(counters)
        piece = claims.take(counters)
    return wait and claims.wait_briefly(counters, pieces)
