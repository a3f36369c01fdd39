"""Attention in one kernel that never stores the scores, or else in blocks through cuBLAS."""

from __future__ import annotations

import math

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.attention import ScoreMod, in_blocks, new_output
from gpurt.devices.cuda.support.launch import c_type, kernel, multiprocessors
from gpurt.devices.cuda.support.rows import launch_rows

_THREADS, _GROUPS = 128, 16  # as in attention.cu
_QUERIES_PER_THREAD = {32: 4, 64: 4, 128: 2}  # by head width: the most that shared memory allows
_BLOCK = 1 << 25  # scores held at once on the way through cuBLAS
_LONG = 256  # keys

_VIEW = np.dtype([("data", "u8"), ("strides", "i8", 4)])
_SCORING = np.dtype(
    [
        *((name, _VIEW) for name in ("choice", "bias")),
        *((name, "i8") for name in ("lengths", "offset", "left", "right", "keep_if", "blank")),
        *((name, "f8") for name in ("scale", "softcap", "fill")),
    ]
)


def attend(xp: Namespace, q: Array, k: Array, v: Array, score_mod: ScoreMod) -> Array:
    out, width = new_output(xp, q, v), max(q.shape[3], v.shape[3])
    padded = min((n for n in _QUERIES_PER_THREAD if n >= width), default=None)
    if padded is None or q.dtype == np.float64 or _cublas_is_better(xp, q, k, width):
        task, count = in_blocks(xp, q, k, v, score_mod, out, _BLOCK)
        for index in range(count):
            task(index)
        return out

    heads, queries = q.shape[1:3]
    each = _QUERIES_PER_THREAD[padded]
    if queries <= _GROUPS * each // 2 or _blocks(q, each) < multiprocessors():
        each = 1  # more and smaller blocks, for the sake of latency
    sizes = heads, heads // k.shape[1], queries, k.shape[2], q.shape[3], v.shape[3]
    views = [np.array([_view(x)], _VIEW) for x in (q, k, v, out)]
    members, _arrays = _members(score_mod, q.dtype)
    launch = kernel("attention.cu", f"attention<{c_type(q.dtype)}, {padded}, {each}>")
    launch((_blocks(q, each),), (_THREADS,), (*map(np.int64, sizes), *views, members))
    return out


def weigh(xp: Namespace, products: Array, score_mod: ScoreMod, dtype: np.dtype) -> Array:
    batch, heads, queries, keys = products.shape
    weights = cupy.empty(products.shape, dtype)
    members, _arrays = _members(score_mod, dtype)
    arguments = np.int64(heads), np.int64(queries), cupy.ascontiguousarray(products), members
    name = f"weigh<{c_type(dtype)}>"
    launch_rows("attention.cu", name, batch * heads * queries, keys, *arguments, weights)
    return weights


def _blocks(q: cupy.ndarray, queries_per_thread: int) -> int:
    return math.prod(q.shape[:2]) * -(-q.shape[2] // (_GROUPS * queries_per_thread))


def _cublas_is_better(xp: Namespace, q: cupy.ndarray, k: cupy.ndarray, width: int) -> bool:
    """Our kernel has no tensor cores, and a block of it goes through all the keys by itself."""
    if k.shape[2] <= _LONG:
        return False
    tensor_cores = q.dtype == np.float16 or xp.allow_tf32
    return (tensor_cores and width > 32) or _blocks(q, 1) < multiprocessors() or q.shape[2] < 4


def _view(x: cupy.ndarray | None) -> tuple[int, list[int]]:
    if x is None:
        return 0, [0] * 4
    pairs = zip(x.shape, x.strides, strict=True)
    return x.data.ptr, [0 if length == 1 else stride // x.itemsize for length, stride in pairs]


def _members(score_mod: ScoreMod, dtype: np.dtype) -> tuple[np.ndarray, object]:
    """The kernel's argument, and the arrays that it points to, to be held until the launch."""
    bias = None if score_mod.bias is None else score_mod.bias.astype(dtype, copy=False)
    lengths = None if score_mod.lengths is None else cupy.ascontiguousarray(score_mod.lengths)
    members = (
        *(_view(score_mod.choice), _view(bias), 0 if lengths is None else lengths.data.ptr),
        *(score_mod.offset, score_mod.left, score_mod.right, score_mod.keep_if, score_mod.blank),
        *(score_mod.scale, score_mod.softcap, score_mod.fill),
    )
    return np.array([members], _SCORING), (bias, lengths)
