"""The recurrence of linear attention, all tokens in one kernel."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.attention import Tokens
from gpurt.devices.cuda.support.rows import launch_rows, packed


def recur(
    xp: Namespace, tokens: Tokens, scale: float, state: Array, y: Array, history: Array | None
) -> None:
    (batch, heads, rows, columns), (q, k, _, fades, rates) = state.shape, tokens
    per_token = [0 if x is None else x.shape[-1] for x in (fades, rates)]
    sizes = y.shape[1], heads, columns, q.shape[2], k.shape[2], y.shape[2], *per_token
    inputs = [packed(x, state.dtype) for x in tokens]
    arguments = *map(np.int64, sizes), np.float32(scale), *inputs, state, y, history
    launch_rows("linear_attention.cu", "recur", batch * heads * columns, rows, *arguments)
