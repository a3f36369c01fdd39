"""What every device's matrix products have in common."""

from __future__ import annotations

import enum
import math

import numpy as np

from gpurt.backends import Array, Namespace, formula
from gpurt.backends.formula import Term
from gpurt.errors import InputError


class Curve(enum.IntEnum):
    """What a layer applies to its sums, after the bias."""

    NONE = 0
    RELU = 1
    GELU = 2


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


def finish_layer(xp: Namespace, product: Array, bias: Array, curve: Curve) -> Array:
    """Add the bias and apply the curve, in a pass that may overwrite the float32 product."""
    return formula.evaluate(xp, _finishing, product, bias, spare=(0,), curve=curve)


def _finishing(product: Term, bias: Term, *, curve: Curve) -> Term:
    total = product + bias
    if curve == Curve.RELU:
        return formula.clamp(total, 0, np.inf)
    return formula.gelu(total) if curve == Curve.GELU else total
