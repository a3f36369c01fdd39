"""Softmax and LogSoftmax."""

from __future__ import annotations

import math
from functools import partial

from numpy.lib.array_utils import normalize_axis_index

from gpurt.devices import Array, Namespace
from gpurt.ops.facts import before_axis, beside_axis, same_shape
from gpurt.ops.registry import op


def softmax(
    xp: Namespace, x: Array, *, axis: int, flatten: bool = False, log: bool = False
) -> Array:
    """Along `axis`, or with `flatten` over that axis and all later ones together."""
    first = normalize_axis_index(axis, x.ndim)
    last = x.ndim if flatten else first + 1
    lengths = map(math.prod, (x.shape[:first], x.shape[first:last], x.shape[last:]))
    return xp.kernels.softmax.softmax(xp, x.reshape(*lengths), log).reshape(x.shape)


op("Softmax", shape=same_shape, rows=before_axis)(partial(softmax, flatten=True))
op("Softmax", since=13, shape=same_shape, rows=beside_axis)(softmax)
op("LogSoftmax", shape=same_shape, rows=before_axis)(partial(softmax, flatten=True, log=True))
op("LogSoftmax", since=13, shape=same_shape, rows=beside_axis)(partial(softmax, log=True))
