"""Work out what CatBoost's counters are for every key, in its own float32 arithmetic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np

from gpurt import limits
from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.catboost.cbm import Counts, Ctr, CtrBase
from gpurt.ml.trees import check_range

_EMPTY = np.uint64(2**64 - 1)  # the key of a bucket that holds nothing


class _Kind(IntEnum):
    BORDERS = 0
    BUCKETS = 1
    BINARIZED_TARGET_MEAN = 2
    FLOAT_TARGET_MEAN = 3
    COUNTER = 4
    FEATURE_FREQUENCY = 5


def check(ctrs: Sequence[Ctr], counts: Mapping[CtrBase, Counts]) -> None:
    if unknown := {ctr.base.kind for ctr in ctrs}.difference(_Kind):
        raise UnsupportedError(f"CatBoost's counter type {min(unknown)} is not supported")
    if any(ctr.base not in counts for ctr in ctrs):
        raise ModelError("a counter has no table of counts")
    nbytes = sum(len(counts[ctr.base].buckets) * np.float32().itemsize for ctr in ctrs)
    if nbytes > limits.MAX_LOAD_BYTES:
        raise ModelError(f"its counters would take over {limits.MAX_LOAD_BYTES >> 30} GB")


def tabulate(
    ctrs: Sequence[Ctr], counts: Mapping[CtrBase, Counts]
) -> tuple[np.ndarray, np.ndarray]:
    """For counters of one projection: the keys, and a row for each and last for any other."""
    buckets = {ctr.base: counts[ctr.base].buckets for ctr in ctrs}
    buckets = {base: table[table["key"] != _EMPTY] for base, table in buckets.items()}
    keys = np.sort(np.concatenate([table["key"] for table in buckets.values()]))
    keys = keys[np.diff(keys, append=_EMPTY) != 0]
    values = np.empty((len(keys) + 1, len(ctrs)), np.float32)
    for base, table in buckets.items():
        rows = _rows(base.kind, counts[base])
        check_range("a row of counts", table["row"], len(rows) - 1)
        picks = np.full(len(values), -1)
        picks[np.searchsorted(keys, table["key"])] = table["row"]
        for column, ctr in enumerate(ctrs):
            if ctr.base == base:
                values[:, column] = _smoothed(ctr, *_fraction(ctr, rows, counts[base]))[picks]
    return keys, values


def _rows(kind: int, counts: Counts) -> np.ndarray:
    """The table's rows, and last one of zeros for the keys that it lacks."""
    widths = {_Kind.BORDERS: max(counts.classes, 2), _Kind.BUCKETS: counts.classes}
    width = widths.get(_Kind(kind), 1 if kind >= _Kind.COUNTER else 2)
    if not 0 < width <= limits.MAX_TARGETS or len(counts.blob) % (4 * width):
        raise ModelError(f"a table of {len(counts.blob)} bytes has {width} counts in each row")
    return np.pad(counts.blob.view("<i4").reshape(-1, width), [(0, 1), (0, 0)])


def _fraction(ctr: Ctr, rows: np.ndarray, counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    if ctr.base.kind in (_Kind.COUNTER, _Kind.FEATURE_FREQUENCY):
        return rows[:, 0], np.array(counts.total)
    if ctr.base.kind in (_Kind.BINARIZED_TARGET_MEAN, _Kind.FLOAT_TARGET_MEAN):
        return rows.view("<f4")[:, 0], rows[:, 1]
    check_range("a counter's target border", np.array([ctr.target_border]), rows.shape[1])
    if ctr.base.kind == _Kind.BUCKETS:
        return rows[:, ctr.target_border], rows.sum(axis=1)
    first = ctr.target_border + 1 if counts.classes > 2 else 1
    return rows[:, first:].sum(axis=1), rows.sum(axis=1)


@np.errstate(all="ignore")
def _smoothed(ctr: Ctr, count: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Python's floats take the precision of the arrays that they meet."""
    count, total = count.astype(np.float32), total.astype(np.float32)
    return ((count + ctr.prior_count) / (total + ctr.prior_total) + ctr.shift) * ctr.scale
