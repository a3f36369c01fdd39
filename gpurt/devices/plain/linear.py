"""Linear models over numbers and category codes, and in the leaves of trees."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.ml.linear_leaves import LinearLeaves


def gather_scores(xp: Namespace, x: Array, numbers: int, offsets: Array, weights: Array) -> Array:
    out = np.zeros((len(x), weights.shape[1]))
    for j, column in enumerate(x.T.astype(np.float64)):
        if j < numbers:
            out += column[:, None] * weights[j]
        else:
            out += weights[offsets[j] + column.astype(np.int64)]
    return out


def leaf_scores(
    xp: Namespace, x: Array, leaves: Array, models: LinearLeaves, targets: int
) -> Array:
    leaves = leaves + models.first_leaf
    first, end = models.first_term[leaves], models.first_term[leaves + 1]
    votes, has_nan = models.intercept[leaves], np.zeros(leaves.shape, bool)
    for i in range((end - first).max(initial=0)):
        at = rows, _ = np.nonzero(first + i < end)
        values = x[rows, models.feature[first[at] + i]]
        votes[at] += models.weight[first[at] + i] * values
        has_nan[at] |= np.isnan(values)
    out = np.zeros((len(x), targets))
    for tree, column in enumerate(np.where(has_nan, models.fallback[leaves], votes).T):
        out[:, tree % targets] += column
    return out
