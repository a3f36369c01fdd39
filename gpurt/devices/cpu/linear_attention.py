"""The recurrence of linear attention, one head to a task."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.attention import Tokens
from gpurt.devices.cpu.support.jit import flat, jit


def recur(
    xp: Namespace, tokens: Tokens, scale: float, state: Array, y: Array, history: Array | None
) -> None:
    inputs = [
        flat(x, state.dtype).reshape((0,) * rank if x is None else x.shape)
        for x, rank in zip(tokens, (4, 4, 4, 4, 3), strict=True)
    ]
    outputs = state, y, np.empty((0,) * 5, state.dtype) if history is None else history
    batch, heads = state.shape[:2]
    xp.parallel(lambda i: _recur(*divmod(i, heads), *inputs, float(scale), *outputs), batch * heads)


@jit
def _recur(
    sample: int,
    head: int,
    q: Array,
    k: Array,
    v: Array,
    fades: Array,
    rates: Array,
    scale: float,
    states: Array,
    y: Array,
    history: Array,
) -> None:
    state, heads = states[sample, head], states.shape[1]
    rows, columns = state.shape
    readers, update = y.shape[2] // heads, np.empty(columns, np.float32)
    for t in range(y.shape[1]):
        key, value = k[sample, t, head * k.shape[2] // heads], v[sample, t, head]
        for i in range(rows if fades.size else 0):
            fade = fades[sample, t, head, i % fades.shape[3]]
            for j in range(columns):
                state[i, j] *= fade
        if rates.size:
            _read(key, state, update)
            rate = rates[sample, t, head % rates.shape[2]]
            for j in range(columns):
                update[j] = rate * (value[j] - update[j])
        else:
            for j in range(columns):
                update[j] = value[j]
        for i in range(rows):
            for j in range(columns):
                state[i, j] += key[i] * update[j]
            for j in range(columns if history.size else 0):
                history[sample, t, head, i, j] = state[i, j]
        for reader in range(head * readers, (head + 1) * readers):
            result = y[sample, t, reader]
            _read(q[sample, t, reader * q.shape[2] // y.shape[2]], state, result)
            for j in range(columns):
                result[j] *= np.float32(scale)


@jit
def _read(vector: Array, state: Array, result: Array) -> None:
    for j in range(len(result)):
        result[j] = 0
    for i in range(len(vector)):
        for j in range(len(result)):
            result[j] += vector[i] * state[i, j]
