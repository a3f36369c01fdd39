"""The linear models in the leaves of a boosted ensemble."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class LinearLeaves(NamedTuple):
    """A leaf votes `intercept + sum(weight * x[feature])`, or `fallback` if such an x is NaN."""

    first_leaf: np.ndarray  # int64, for each tree
    first_term: np.ndarray  # int64, for each leaf, and last the number of terms
    # One entry for each leaf:
    intercept: np.ndarray
    fallback: np.ndarray
    # One entry for each term:
    feature: np.ndarray  # int32
    weight: np.ndarray
