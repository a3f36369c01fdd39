"""Pairwise distances: onnxruntime's CDist, and what a Scan over points is fused to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError, UnsupportedError
from gpurt.graph import INTERNAL
from gpurt.ops.facts import first_axis
from gpurt.ops.registry import op, with_facts
from gpurt.types import TensorType, Type

_METRICS = ("sqeuclidean", "euclidean")


@op("Distances", domain=INTERNAL)
@with_facts(shape=lambda x, points: (x.shape[0], points.shape[1]), rows=first_axis)
def distances(xp: Namespace, x: Array, points: Array, *, power: float) -> Array:
    """`sum(abs(x[i] - points[:, j]) ** power)` at `[i, j]`."""
    if x.shape[1] != len(points):
        (features,) = np.broadcast_shapes(x.shape[1:], points.shape[:1])
        x = xp.broadcast_to(x, (len(x), features))
        points = xp.broadcast_to(points, (features, points.shape[1]))
    x, points = xp.ascontiguousarray(x), xp.ascontiguousarray(points)
    return xp.kernels.distances.distances(xp, x, points, power)


def _cdist_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    if (metric := attributes.get("metric", "sqeuclidean")) not in _METRICS:
        raise UnsupportedError(f"its metric is {metric!r}, expected one of {list(_METRICS)}")
    found = [type_.dtype if isinstance(type_, TensorType) else None for type_ in types]
    if len(found) != 2 or set(found) not in ({dtypes.FLOAT32}, {dtypes.FLOAT64}):
        raise ModelError("expected two inputs, both float or both double")
    return [TensorType(types[0].dtype)]


@op("CDist", domain="com.microsoft", types=_cdist_type)
@with_facts(shape=lambda a, b: (a.shape_or(2)[0], b.shape_or(2)[0]), rows=first_axis)
def cdist(xp: Namespace, a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    if a.ndim != 2 or a.shape[1:] != b.shape[1:]:
        shapes = f"{list(a.shape)} and {list(b.shape)}"
        raise InputError(f"its inputs have shapes {shapes}, expected [M, K] and [N, K]")
    squares = distances(xp, a, b.T, power=2)
    return xp.sqrt(squares) if metric == "euclidean" else squares
