"""Read a tensor by index."""

from __future__ import annotations

from gpurt.backends import Array, Namespace
from gpurt.ops.axes import axis_of
from gpurt.ops.registry import op


@op("Gather", exact=True)
def gather(xp: Namespace, data: Array, indices: Array, *, axis: int) -> Array:
    return xp.kernels.gather.take(xp, data, indices, axis_of(axis, data.ndim))
