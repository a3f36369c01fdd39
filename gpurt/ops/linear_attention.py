"""Linear attention: each head has a matrix of state, which tokens decay, update and read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.ops.attention import split_heads
from gpurt.ops.axes import check_choice
from gpurt.ops.facts import Operand, batched
from gpurt.ops.registry import op
from gpurt.types import Shape


def _shapes(q: Operand, k: Operand, v: Operand, *, attributes: Any) -> list[Shape]:
    (batch, tokens, width), readers = q.shape, attributes["q_num_heads"]
    heads = attributes.get("v_num_heads") or attributes["kv_num_heads"]
    state = heads, width // readers, v.shape[2] // heads
    y = batch, tokens, max(readers, heads) * state[2]
    return [y, (batch, *state), (batch, tokens, *state)]


@op("LinearAttention", since=27, widen_half=True, shape=_shapes, rows=batched)
def linear_attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    past: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str,
    scale: float,
    chunk_size: int,
    out_types: Sequence[Any],
) -> tuple[Array, Array, Array | None]:
    check_choice("update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    for name, given, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
        if (given is None) == (word in update_rule):
            verb = "needs" if given is None else "takes no"
            raise ModelError(f"the rule '{update_rule}' {verb} {name}")
    heads = v_num_heads or kv_num_heads
    counts = q_num_heads, kv_num_heads, heads
    q, k, v = (split_heads(x, n).swapaxes(1, 2) for x, n in zip((q, k, v), counts, strict=True))
    grouped = heads % kv_num_heads == q_num_heads % kv_num_heads == 0
    if not grouped or (v_num_heads and q_num_heads != kv_num_heads):
        raise ModelError(f"{list(counts)} heads of queries, keys and values do not pair up")
    (batch, tokens, _, width), shape = q.shape, (len(q), heads, q.shape[3], v.shape[3])
    if not q.shape[:2] == k.shape[:2] == v.shape[:2] or width != k.shape[3] or 0 in shape[2:]:
        raise InputError("expected the same tokens in every input, and keys as wide as queries")
    _check("past_state", past, [shape])
    _check("decay", decay, [(batch, tokens, heads * n) for n in (1, width)])
    _check("beta", beta, [(batch, tokens, n) for n in (1, heads)])

    state = xp.zeros(shape, np.float32) if past is None else past.astype(np.float32, order="C")
    if decay is not None:
        decay = xp.exp(decay).reshape(batch, tokens, heads, decay.shape[2] // heads)
    y = xp.empty((batch, tokens, max(q_num_heads, heads), shape[3]), np.float32)
    history = xp.empty((batch, tokens, *shape[1:]), np.float32) if any(out_types[2:]) else None
    if y.size:
        scale = scale or 1 / math.sqrt(width)
        xp.kernels.linear_attention.recur(xp, (q, k, v, decay, beta), scale, state, y, history)
    return y.reshape(batch, tokens, math.prod(y.shape[2:])), state, history


def _check(name: str, x: Array | None, shapes: list[tuple[int, ...]]) -> None:
    if x is not None and x.shape not in shapes:
        expected = " or ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"{name} has shape {list(x.shape)}, expected {expected}")
