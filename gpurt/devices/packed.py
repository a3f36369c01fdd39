"""Weights of a few bits each, as both devices multiply by them."""

from __future__ import annotations

from typing import NamedTuple

from gpurt.devices import Array

CHUNK = 16  # codes that a kernel decodes at once; a block holds a whole number of chunks


class PackedMatrix(NamedTuple):
    """A weight is `(code - zero point) * scale`. Bytes hold their codes lowest bits first.

    Each column of the matrix is cut into blocks, the last of which may run past its end.
    """

    codes: Array  # [columns, bytes of all the blocks]
    scales: Array  # [columns, blocks]
    zero_points: Array | None  # like the scales, or packed like the codes, or else the middle code
    bits: int  # 2, 4 or 8
    block_size: int

    def columns(self, span: slice) -> PackedMatrix:
        zero_points = None if self.zero_points is None else self.zero_points[span]
        return PackedMatrix(self.codes[span], self.scales[span], zero_points, *self[3:])
