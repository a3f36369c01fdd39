"""Support vector machines' own kernels, on the GPU."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type, launch_flat

BLOCK_ELEMENTS = 1 << 26  # of the rows-by-vectors matrix at one time


def radial_basis(xp: Namespace, x: Array, vectors: Array, gamma: float) -> Array:
    out, name = cupy.empty((len(x), vectors.shape[1]), x.dtype), f"radial_basis<{c_type(x.dtype)}>"
    source = (cupy.ascontiguousarray(x), np.int64(x.shape[1]), vectors, np.int64(vectors.shape[1]))
    launch_flat("svm.cu", name, out.size, *source, x.dtype.type(gamma), out)
    return out


def vote(xp: Namespace, decisions: Array, labels: Array) -> Array:
    out, name = cupy.empty(len(decisions), np.int64), f"vote<{c_type(decisions.dtype)}>"
    launch_flat("svm.cu", name, len(out), decisions, np.int32(len(labels)), labels, out)
    return out


def couple(xp: Namespace, pairwise: Array, classes: int) -> Array:
    out = cupy.empty((len(pairwise), classes), pairwise.dtype)
    scratch, name = cupy.empty(2 * out.size, out.dtype), f"couple<{c_type(out.dtype)}>"
    launch_flat("svm.cu", name, len(out), pairwise, np.int32(classes), scratch, out)
    return out
