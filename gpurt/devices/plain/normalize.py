"""Normalisation of rows, with the additions before it and the scaling after it."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.normalization import Normalization, Normalized


def normalize(xp: Namespace, x: Array, how: Normalization) -> Normalized:
    dtype, (rows, length) = np.promote_types(x.dtype, np.float32), x.shape
    sums = x.astype(dtype, order="C")
    if how.bias is not None:
        sums += how.bias.reshape(-1)
    if how.residual is not None:
        sums += how.residual.reshape(x.shape)
    totals = sums.sum(axis=1, dtype=np.float64) if how.centered else np.zeros(rows)
    means = (totals / length).astype(dtype)
    y = sums - means[:, None]
    variances = np.square(y, dtype=np.float64).sum(axis=1) / length
    inverses = (1 / np.sqrt(variances + how.epsilon)).astype(dtype)
    y *= inverses[:, None]
    for combine, operand in (np.multiply, how.scale), (np.add, how.shift):
        if operand is not None and y.size:
            channels = y.reshape(-1, how.groups, length // how.span, how.span)
            combine(channels, operand.reshape(how.groups, -1, 1), out=channels)
    kept = sums.astype(x.dtype, copy=False) if how.keep_sums else None
    return Normalized(y.astype(x.dtype, copy=False), kept, means, inverses)
