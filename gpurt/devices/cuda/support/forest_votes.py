"""A forest's leaves as the GPU counts them; `kernels_cuda/votes.cuh` is the other half."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpurt.devices.cuda.support.launch import c_type
from gpurt.ml.forest import Forest
from gpurt.ml.scoring import Aggregate

_MAX_LEAF_BYTES = 64  # for one walk; a thread keeps them, and their scores, in registers
_LOAD_BYTES = 16
_SHIFT_BITS, _MAX_SHIFT, _DIGIT_BITS, _SUM_BITS = 5, 30, 26, 62  # all without the sign


class Votes(NamedTuple):
    name: str  # of the C++ type that counts them
    unit: float  # what a score of 1 is worth
    width: int  # targets that one walk scores
    leaves: np.ndarray  # [walks, leaves + 1, width and padding]; the last leaf casts no vote


def encode(forest: Forest) -> Votes:
    sums = forest.aggregate in (Aggregate.SUM, Aggregate.AVERAGE)
    leaves = np.pad(forest.leaves, ((0, 1), (0, 0)), constant_values=0 if sums else np.nan)
    name, unit = f"FloatingPoint<{c_type(leaves.dtype)}, {forest.aggregate.name}>", 1.0
    most_votes = int(np.bincount(forest.first_targets).max(initial=0))
    if sums and (fixed := _fixed_point(leaves, most_votes)):
        name, (leaves, unit) = "FixedPoint", fixed

    walks = -(-leaves[0].nbytes // _MAX_LEAF_BYTES)
    width = -(-leaves.shape[1] // walks)
    leaves = np.pad(leaves, ((0, 0), (0, walks * width - leaves.shape[1])))
    leaves = leaves.reshape(len(leaves), walks, width).swapaxes(0, 1)
    padding = -width % (_LOAD_BYTES // leaves.itemsize) if width > 2 else 0
    return Votes(name, unit, width, np.pad(leaves, ((0, 0), (0, 0), (0, padding))))


@np.errstate(all="ignore")
def _fixed_point(weights: np.ndarray, terms: int) -> tuple[np.ndarray, float] | None:
    """The weights as `digits << shift`, and their unit, if that loses not a bit of any of them.

    No sum of `terms` can overflow.
    """
    bits = min(_DIGIT_BITS + _MAX_SHIFT, _SUM_BITS - terms.bit_length())
    unit = np.ldexp(1.0, np.frexp(np.abs(weights).max())[1] - bits)
    units = weights / unit
    shifts = (np.frexp(units)[1] - _DIGIT_BITS).clip(0)
    digits = np.ldexp(units, -shifts).astype(np.int32)
    if not np.array_equal(np.ldexp(digits * unit, shifts), weights):
        return None
    return digits << _SHIFT_BITS | shifts, float(unit)
