"""Feed a native model from a matrix of numbers: numpy's, a GPU library's, or a sparse one."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import InputError
from gpurt.importers.native.inputs import Form
from gpurt.tables.inputs import Input

_DENSE_BYTES = 32 << 20  # of a sparse matrix's rows that are filled out at a time


def is_sparse(x: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(x))


def require_width(shape: tuple[int, ...], width: int) -> None:
    if shape[1:] != (width,):
        hint = "; one row is X[None]" if shape == (width,) else ""
        raise InputError(f"X has shape {list(shape)}, expected [rows, {width}]{hint}")


def form_of(dtype: np.dtype, width: int, sparse: bool = False) -> Form:
    is_single = dtype.kind == "f" and dtype.itemsize <= 4
    single = frozenset(range(width if is_single else 0))
    return Form(single=single, array=True, integers=dtype.kind in "iu", sparse=sparse)


def feed(target: Input, x: Any) -> Any:
    """The input's columns of `x`, which is a numpy or CuPy array."""
    if target.positions != range(x.shape[1]):
        x = x[:, list(target.positions)]
    return x.view(np.uint8) if x.dtype == dtypes.BOOL else x


def dense_pieces(matrix: Any, absent: float) -> Iterator[np.ndarray]:
    """At least one. An entry that is stored as zero stays zero."""
    rows, width = matrix.shape
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    dtype = matrix.dtype if matrix.dtype == dtypes.FLOAT32 else dtypes.FLOAT64
    step = max(_DENSE_BYTES // (width * dtype.itemsize), 1)
    for first in range(0, max(rows, 1), step):
        entries = matrix[first : first + step].tocoo()
        piece = np.full(entries.shape, absent, dtype)
        piece[entries.row, entries.col] = entries.data
        yield piece
