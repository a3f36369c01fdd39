"""What both devices' `normalize` kernels take and return."""

from __future__ import annotations

from typing import NamedTuple

from gpurt.devices import Array


class Normalization(NamedTuple):
    """How to normalise each row of a matrix `x`. What is normalised is `x + bias + residual`."""

    epsilon: float
    centered: bool = True  # False divides by the root mean square, and subtracts nothing
    scale: Array | None = None  # one for each channel
    shift: Array | None = None
    span: int = 1  # the columns that a channel covers
    groups: int = 1  # row r has the channels of group r % groups
    bias: Array | None = None  # one for each column
    residual: Array | None = None  # as large as x
    keep_sums: bool = False
    keep_statistics: bool = False


class Normalized(NamedTuple):
    y: Array
    sums: Array | None
    means: Array | None
    inverse_deviations: Array | None
