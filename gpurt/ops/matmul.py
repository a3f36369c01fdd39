"""Matrix products."""

from __future__ import annotations

import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.registry import op


@op("MatMul")
def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.kernels.gemm.matmul(xp, a, b)


@op("Gemm")
def gemm(
    xp: Namespace,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Array:
    if a.ndim != 2 or b.ndim != 2:
        raise InputError(f"A and B have ranks {a.ndim} and {b.ndim}, expected matrices")
    a, b = a.T if transA else a, b.T if transB else b
    # Float16 is rounded once, at the end.
    y = xp.kernels.gemm.matmul(xp, a, b, np.float32 if a.dtype == np.float16 else None)
    y = _scaled(y, alpha)
    if c is not None and beta != 0:
        if np.broadcast_shapes(c.shape, y.shape) != y.shape:
            raise InputError(f"C has shape {list(c.shape)}, which does not fit {list(y.shape)}")
        y = y + _scaled(c, beta)
    return y.astype(a.dtype, copy=False)


def _scaled(x: Array, factor: float) -> Array:
    """Integers stay exact under a whole factor."""
    if factor == 1:
        return x
    if x.dtype.kind in "iu" and float(factor).is_integer() and abs(factor) < 2**63:
        return x * np.int64(factor).astype(x.dtype)
    return x * float(factor)
