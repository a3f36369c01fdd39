"""Softmax and LogSoftmax."""

from __future__ import annotations

from gpurt.backends import Array, Namespace
from gpurt.ops.registry import op


@op("Softmax", since=13, widen_half=True)
def softmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    if not x.size:
        return x
    powers = xp.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@op("Softmax", widen_half=True)
def softmax_of_flattened(xp: Namespace, x: Array, *, axis: int) -> Array:
    return softmax(xp, x.reshape(*x.shape[:axis], -1), axis=-1).reshape(x.shape) if x.size else x
