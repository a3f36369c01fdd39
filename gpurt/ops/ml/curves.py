"""The functions beyond arithmetic that scikit-learn's transformers apply to features.

Their last bits depend on who computes them, and a tree can notice. So these call numpy, as
scikit-learn does. On the GPU, numpy hands the calls to CuPy, and float32 is computed in float64.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.graph import INTERNAL
from gpurt.ml.columns import yeo_johnson
from gpurt.ops.facts import POINTWISE, ROWWISE
from gpurt.ops.registry import op

# Wichura's algorithm AS 241: numerators and denominators, from the highest power down.
_CENTRE = (
    (2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987,
     13731.69376550946, 1971.5909503065513, 133.14166789178438, 3.3871328727963665),
    (5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597,
     5394.196021424751, 687.1870074920579, 42.31333070160091, 1.0),
)  # fmt: skip
_TAIL = (
    (0.0007745450142783414, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684,
     3.6478483247632045, 5.769497221460691, 4.630337846156546, 1.4234371107496835),
    (1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457, 0.14810397642748008,
     0.6897673349851, 1.6763848301838038, 2.053191626637759, 1.0),
)  # fmt: skip


def _widened(xp: Namespace, x: Array) -> Array:
    is_host = isinstance(x, np.ndarray)
    return x if is_host else xp.kernels.elementwise.astype(xp, x, np.dtype(np.float64))


@op("Ufunc", domain=INTERNAL, **POINTWISE)
def ufunc(xp: Namespace, x: Array, *, function: np.ufunc) -> Array:
    return xp.kernels.elementwise.astype(xp, function(_widened(xp, x)), x.dtype)


@op("YeoJohnson", domain=INTERNAL, prepared=True, **ROWWISE)
def power_transform(xp: Namespace, *, powers: np.ndarray, by_log: bool) -> Callable[[Array], Array]:
    """`powers` is `[2, features]`: for what is not negative, and for what is."""
    above, below = map(xp.upload, powers)

    def run(x: Array) -> Array:
        y = yeo_johnson(_widened(xp, x), above, below, by_log)
        return xp.kernels.elementwise.astype(xp, y, x.dtype)

    return run


@op("NormalQuantile", domain=INTERNAL, **POINTWISE)
def normal_quantile(xp: Namespace, p: Array) -> Array:
    """The inverse of the normal distribution, for float64 that is at least 2e-11 from 0 and 1."""
    q = p - 0.5
    centre = q * _ratio(0.180625 - q * q, *_CENTRE)
    tail = _ratio(xp.sqrt(-xp.log(xp.minimum(p, 1 - p))) - 1.6, *_TAIL)
    return xp.where(xp.abs(q) <= 0.425, centre, xp.copysign(tail, q))


def _ratio(x: Array, numerator: tuple[float, ...], denominator: tuple[float, ...]) -> Array:
    top = bottom = 0 * x
    for upper, lower in zip(numerator, denominator, strict=True):
        top, bottom = top * x + upper, bottom * x + lower
    return top / bottom
