"""Scoring an Arrow table: `predict`, against onnxruntime with the conversion that it needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import pyarrow as pa

import gpurt

_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(string)": object,
}


class Contest(NamedTuple):
    ours: Callable[[], pa.Table]
    theirs: Callable[[], list[Any]]
    check: Callable[[], None]  # raises AssertionError unless the two agree


def arrow_contest(model: bytes, table: pa.Table, device: str, threads: int) -> Contest:
    """For a classifier with an `[N, 1]` input for each column, which gives labels, then scores.

    onnxruntime runs on the CPU, and is not charged for making a table of its results.
    """
    options = gpurt.SessionOptions(intra_op_num_threads=threads)
    session = gpurt.InferenceSession(model, options, device=device)
    peer_options = onnxruntime.SessionOptions()
    peer_options.intra_op_num_threads, peer_options.log_severity_level = threads, 3
    peer = onnxruntime.InferenceSession(model, peer_options, ["CPUExecutionProvider"])
    dtypes = {each.name: _DTYPES[each.type] for each in peer.get_inputs()}

    def ours() -> pa.Table:
        return session.predict(table)

    def theirs() -> list[Any]:
        columns = {name: np.asarray(table[name].to_numpy(), dtypes[name]) for name in dtypes}
        return peer.run(None, {name: column[:, None] for name, column in columns.items()})

    def check() -> None:
        got_labels, *got_scores = (column.to_numpy() for column in ours().columns)
        labels, scores = theirs()
        if isinstance(scores, list):
            scores = np.array([list(row.values()) for row in scores])
        np.testing.assert_allclose(np.stack(got_scores, axis=1), scores, rtol=1e-4, atol=1e-5)
        second, best = np.sort(scores, axis=1)[:, -2:].T
        decided = best - second > 1e-4  # rounding may settle a near tie either way
        np.testing.assert_array_equal(got_labels[decided], labels[decided])

    return Contest(ours, theirs, check)
