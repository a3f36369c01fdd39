"""What every device's matrix products have in common."""

from __future__ import annotations

import math

import numpy as np

from gpurt.devices import Array
from gpurt.errors import InputError


def as_matrices(a: Array, b: Array) -> tuple[Array, Array, tuple[int, ...]]:
    """Both operands with two axes or more, and the shape of their product by numpy's rules.

    A batch that meets a single matrix becomes one tall matrix, which is far faster to multiply.
    """
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise InputError(f"matrices of shapes {list(a.shape)} and {list(b.shape)} do not multiply")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    if b.ndim <= 2:
        shape = (*a.shape[:-1], *columns)
    else:
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
    if b.ndim == 1:
        b = b[:, None]
    if math.prod(b.shape[:-2]) == 1:
        return a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b.reshape(b.shape[-2:]), shape
    return a[None] if a.ndim == 1 else a, b, shape


def product_shape(a: Array, b: Array) -> tuple[int, ...]:
    """The shape of the product of what `as_matrices` returned."""
    batch = () if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (*batch, a.shape[-2], b.shape[-1])
