"""How a model's raw scores become its outputs."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

import numpy as np

from gpurt.errors import ModelError

E = TypeVar("E", bound=IntEnum)


class Transform(IntEnum):
    """Numbered as `TreeEnsemble` numbers them."""

    NONE = 0
    SOFTMAX = 1
    LOGISTIC = 2
    SOFTMAX_ZERO = 3
    PROBIT = 4


class Aggregate(IntEnum):
    """Numbered as `TreeEnsemble` numbers them."""

    AVERAGE = 0
    SUM = 1
    MIN = 2
    MAX = 3


class Mirror(IntEnum):
    """How the one score `s` of a binary classifier becomes two."""

    NONE = 0
    MARGIN = 1  # [-s, s]
    PROBABILITY = 2  # [1 - s, s]


@dataclass(frozen=True, eq=False)
class Scoring:
    """`transform(mirror(raw / divisor + base))`, and the label of the top score before transform.

    The sum is made in double and rounded once, so a tie is a tie on every device and batch size.
    """

    base: np.ndarray  # float64, one for each raw score
    dtype: np.dtype
    transform: Transform = Transform.NONE
    mirror: Mirror = Mirror.NONE
    labels: np.ndarray | None = None  # int64; None for a regressor
    aggregate: Aggregate = Aggregate.SUM  # under MIN and MAX, a raw NaN is "no vote" and counts 0
    divisor: float = 1.0
    # As networks spell it out: the label is that of the top `p`, and a mirrored pair is [1 - p, p].
    by_probability: bool = False

    @property
    def columns(self) -> int:
        return 2 if self.mirror else len(self.base)

    def check(self, scores: int) -> None:
        """The kernels trust that a model's raw scores, its base and its labels match."""
        if scores != len(self.base) or (self.mirror and scores != 1):
            raise ModelError(f"it gives {scores} scores, but has {len(self.base)} base values")
        if self.labels is not None and len(self.labels) != self.columns:
            raise ModelError(f"it scores {self.columns} classes, but has {len(self.labels)} labels")


def parse(kind: type[E], attribute: str, value: str | int) -> E:
    """The member that an attribute names, by its name or its number."""
    for member in kind:
        if value in (member.name, member.value):
            return member
    raise ModelError(f"{attribute} is {value!r}, expected one of {[m.name for m in kind]}")
