"""Cut the tours of `gpurt/ml/tours.py` short, so that a few rows give many threads work.

SHAP values are a sum over leaves. So a *leg* takes a stretch of a tour and counts only the leaves
that it meets there. Before that it goes down to the stretch, and afterwards back up to the root.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpurt.ml.tours import END_STEP, FIRST_IS_LEAF, FIRST_STEP, FLAGS, OTHER, SECOND_IS_LEAF, Tours


def shortened(tours: Tours, length: int) -> Tours:
    """With stretches of at most `length` steps. The new steps' OTHER means nothing."""
    other = tours.steps[:, OTHER].astype(np.int64)
    at, starts = np.arange(len(other)), np.unique(tours.tours[:, FIRST_STEP])
    stretch = np.cumsum((at - starts[np.searchsorted(starts, at, "right") - 1]) % length == 0) - 1

    # A leg has both steps of each split that its stretch lies under or touches.
    first, last = stretch[np.minimum(at, other)], stretch[np.maximum(at, other)]
    step, leg = _ranges(first, last)
    order = np.argsort(leg, kind="stable")
    step, leg = step[order], leg[order]

    # A child that the leg leaves out becomes a leaf that votes 0. The first child's steps follow
    # its parent's step down, and the second's come before the step up.
    steps = tours.steps[step]
    for flag, child in (FIRST_IS_LEAF, other[step] + 1), (SECOND_IS_LEAF, step - 1):
        left_out = (leg < first.take(child, mode="clip")) | (leg > last.take(child, mode="clip"))
        steps[left_out, FLAGS] |= flag
    votes = tours.votes[:, step] * (stretch[step] == leg)[:, None]

    begin, end = tours.tours[:, FIRST_STEP], tours.tours[:, END_STEP]
    whole, legs = _ranges(stretch[begin], stretch[end - 1])
    table = tours.tours[whole]
    table[:, FIRST_STEP], table[:, END_STEP] = np.searchsorted(leg, [legs, legs + 1])
    return replace(tours, tours=table, steps=steps, shares=tours.shares[step], votes=votes)


def _ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of an index and a number from its `first` to its `last`."""
    counts = last - first + 1
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (np.cumsum(counts) - counts - first)[index]
