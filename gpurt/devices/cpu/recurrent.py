"""Recurrent layers on the CPU: one loop for a few sequences, or else the plain steps."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.emit import recurrent_loop
from gpurt.devices.plain.recurrent import gru_reset, gru_step, lstm_step, rnn_step
from gpurt.devices.recurrent import Recurrence

__all__ = ["all_steps", "gru_reset", "gru_step", "lstm_step", "rnn_step"]

# The loop reads the weights for each sequence, on one thread. A product reads them once for all.
_FEW_SEQUENCES, _FEW_WEIGHTS, _MANY_WEIGHTS = 3, 1 << 19, 1 << 20


def all_steps(xp: Namespace, layer: Recurrence) -> list[Array] | None:
    given = [x for x in (layer.x, layer.w, layer.r, layer.bias, *layer.initial) if x is not None]
    if not all(x.size and x.dtype == np.float32 for x in given):
        return None
    batch, weights = layer.x.shape[1], layer.r[0].size
    suits = weights <= _MANY_WEIGHTS and (
        batch <= _FEW_SEQUENCES or batch * weights <= _FEW_WEIGHTS
    )
    return recurrent_loop.run(xp, layer) if suits else None
