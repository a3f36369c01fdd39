"""The recurrence of linear attention, all tokens in one kernel."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.rows import launch_rows, packed


def recur(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    fades: Array | None,
    rates: Array | None,
    scale: float,
    state: Array,
    y: Array,
    history: Array | None,
) -> None:
    """Advance `state`, and fill in `y` and `history`. Inputs are [batch, tokens, heads, width]."""
    batch, heads, rows, columns = state.shape
    per_token = [0 if x is None else x.shape[-1] for x in (fades, rates)]
    sizes = y.shape[1], heads, columns, q.shape[2], k.shape[2], y.shape[2], *per_token
    inputs = [packed(x, state.dtype) for x in (q, k, v, fades, rates)]
    arguments = *map(np.int64, sizes), np.float32(scale), *inputs, state, y, history
    launch_rows("linear_attention.cu", "recur", batch * heads * columns, rows, *arguments)
