"""Which features were a pandas frame's categorical columns.

A model lists the categories of each such column, in order, and does not name the columns:
LightGBM gives the lists to whichever are categorical in the frame that it is asked to score.
Records and files have no such types, so the columns are worked out from what each feature held.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from gpurt.importers.lightgbm.text import Document

Owners = dict[int, list[Any]]  # the categories of each feature that has any
Fits = Callable[[int, int], bool]  # whether a feature may have so many categories


class Categories:
    def __init__(self, document: Document) -> None:
        self.lists, infos = document.categories or [], document.infos
        self._ranges = list(map(_range_of_codes, infos if self.lists else ()))
        self._is_split_by_sets = [
            i in document.declared or not info.startswith(("[", "none"))
            for i, info in enumerate(infos)
        ]

    def certain(self, is_used: Iterable[bool]) -> Owners | None:
        """The used features' categories, if the model leaves no doubt about them."""
        first, last = self._outermost(self._could_be)
        if first is None or last is None:
            return None
        used = {i for i, flag in enumerate(is_used) if flag}
        # A list that has some leeway could belong to any feature between its two extremes.
        for low, high, own in zip(first, last, self.lists, strict=True):
            between = (i for i in range(low, high + 1) if i in used)
            if low < high and any(self._could_be(i, len(own)) for i in between):
                return None
        return {i: own for i, own in zip(first, self.lists, strict=True) if i in used}

    def given(self, categorical: set[int]) -> Owners | None:
        """By the columns that are categorical in the caller's frame, as LightGBM goes.

        Failing that, by its defaults: an unordered column is split by sets, and an ordered one as
        a number, which runs over all its codes.
        """
        for is_candidate in (
            lambda i, _: i in categorical,
            lambda i, _: self._is_split_by_sets[i],
            lambda i, count: self._is_split_by_sets[i] or self._ranges[i] == (0, count - 1),
        ):
            if (owners := self._only(is_candidate)) is not None:
                return owners
        return None

    def _only(self, is_candidate: Fits) -> Owners | None:
        first, last = self._outermost(lambda i, n: is_candidate(i, n) and self._could_be(i, n))
        return None if first is None or first != last else dict(zip(first, self.lists, strict=True))

    def _could_be(self, feature: int, count: int) -> bool:
        return self._ranges[feature][1] < count

    def _outermost(self, fits: Fits) -> tuple[list[int] | None, list[int] | None]:
        """The earliest feature that each list can have, and the latest."""
        counts, features = list(map(len, self.lists)), range(len(self._ranges))
        first, last = _greedy(counts, features, fits), _greedy(counts[::-1], features[::-1], fits)
        return first, last and last[::-1]


def _greedy(counts: list[int], features: range, fits: Fits) -> list[int] | None:
    found: list[int] = []
    for feature in features:
        if len(found) < len(counts) and fits(feature, counts[len(found)]):
            found.append(feature)
    return found if len(found) == len(counts) else None


def _range_of_codes(info: str) -> tuple[float, float]:
    """The lowest and highest that a feature held. The highest is infinite if they were no codes."""
    if info == "none":  # it was of no use, so nothing was noted
        return -1, -1
    values = list(map(float, info.strip("[]").split(":")))
    low, high = min(values), max(values)
    are_codes = not info.startswith("[") or (low >= 0 and low.is_integer() and high.is_integer())
    return low, high if are_codes else math.inf
