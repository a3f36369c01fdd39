"""Linear models over numbers and category codes, and in the leaves of trees, on the CPU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import jit, u32, u64
from gpurt.ml.linear_leaves import LinearLeaves

_ROWS_AT_ONCE = 64  # through one tree, while its models are in cache


def gather_scores(xp: Namespace, x: Array, numbers: int, offsets: Array, weights: Array) -> Array:
    return _gather_scores(np.ascontiguousarray(x), numbers, offsets, weights)


@jit
def _gather_scores(x: Any, numbers: int, offsets: Any, weights: Any) -> Any:
    out = np.zeros((len(x), weights.shape[1]))
    for row in range(len(x)):
        for j in range(x.shape[1]):
            at = j if j < numbers else offsets[j] + np.int64(x[row, j])
            factor = np.float64(x[row, j]) if j < numbers else 1.0
            for k in range(weights.shape[1]):
                out[row, k] += factor * weights[at, k]
    return out


def leaf_scores(
    xp: Namespace, x: Array, leaves: Array, models: LinearLeaves, targets: int
) -> Array:
    return _leaf_scores(np.ascontiguousarray(x), np.ascontiguousarray(leaves), (*models,), targets)


@jit
def _leaf_scores(x: Any, leaves: Any, models: Any, targets: int) -> Any:
    first_leaf, first_term, intercept, fallback, feature, weight = models
    out, end_term = np.zeros((len(x), targets)), first_term[1:]
    for top in range(0, len(x), _ROWS_AT_ONCE):
        for tree in range(len(first_leaf)):
            target = tree % targets
            for row in range(top, min(top + _ROWS_AT_ONCE, len(x))):
                leaf = u64(first_leaf[tree] + leaves[row, tree])
                vote, has_nan = intercept[leaf], False
                for term in range(u64(first_term[leaf]), u64(end_term[leaf])):
                    value = x[u64(row), u32(feature[term])]
                    vote += weight[term] * value
                    has_nan |= math.isnan(value)
                out[row, target] += fallback[leaf] if has_nan else vote
    return out
