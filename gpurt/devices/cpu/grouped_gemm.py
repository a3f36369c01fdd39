"""Rows times the matrices of the groups that they pick: one product for each group."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu import gemm


def matmul(
    xp: Namespace, x: Array, weights: Array, picks: Array, bias: Array | None, message: str
) -> Array:
    xp.require((picks >= 0) & (picks < len(weights)), message)
    order = np.argsort(picks, axis=None, kind="stable")
    groups, starts = np.unique(picks.ravel()[order], return_index=True)
    out = np.empty((picks.size, weights.shape[2]), x.dtype)
    real = np.promote_types(x.dtype, np.float32)
    for group, members in zip(groups, np.split(order, starts[1:]), strict=True):
        y = gemm.matmul(xp, x[members // picks.shape[1]], weights[group], real)
        out[members] = y if bias is None else y + bias[group]
    return out.reshape(*picks.shape, -1)
