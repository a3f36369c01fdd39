"""Tables that turn combinations of a row's features into numbers, as CatBoost's counters do.

A combination folds its terms into a key of 64 bits, by `key = MIX * (key + MIX * term)` from 0.
The key picks a row of values that were worked out at load, so no device does arithmetic on them.

A table's keys are in order, and a directory says where those with the same top bits start. Keys
are spread evenly, so a search ends within a step or two of there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpurt.ml.keys import ordered

MIX = 0x4906BA494954CB65
PADDING = 4  # copies of the highest key there is, which follow each table's own

# The columns of `Counters.combinations`. TARGET counts from the first column after the numbers.
FIRST_TERM, END_TERM, DIRECTORY, SHIFT, FIRST_KEY, KEYS, FIRST_VALUE, WIDTH, TARGET = range(9)


class Kind(IntEnum):
    HASH = 0  # the term is a category's hash, with its sign extended
    HASH_TEST = 1  # it is 1 if `hash - low <= span` in 32 unsigned bits, and else 0
    NUMBER_TEST = 2  # the same, of a float32's key as `keys.py` makes it


class Term(NamedTuple):
    kind: Kind
    column: int  # of the hashes, or of the numbers
    low: int = 0
    span: int = 0

    @classmethod
    def exceeds(cls, column: int, border: float, if_nan: bool) -> Term:
        """NaN has the lowest key, which a range reaches by wrapping past the highest."""
        low = int(ordered(np.array(border, np.float32))) + 1
        return cls(Kind.NUMBER_TEST, column, low, 2**31 - 1 - low + if_nan)


@dataclass(frozen=True, eq=False)
class Combination:
    terms: Sequence[Term]
    keys: np.ndarray  # uint64, distinct and in order
    values: np.ndarray  # float32: a row for each key, and last one for any other

    @classmethod
    def coding(cls, column: int, hashes: np.ndarray) -> Combination:
        """From a category's hash to its position among these, or to -1."""
        terms = hashes.astype(np.int64).view(np.uint64)
        keys, codes = np.unique(terms * np.uint64(MIX * MIX % 2**64), return_index=True)
        return cls([Term(Kind.HASH, column)], keys, np.append(codes, -1).astype("f4")[:, None])


@dataclass(frozen=True, eq=False)
class Counters:
    """Combinations packed for both devices."""

    combinations: np.ndarray  # uint32
    terms: np.ndarray  # [terms, 4] uint32
    directories: np.ndarray  # uint32, counted from each table's first key
    keys: np.ndarray  # uint64
    values: np.ndarray  # float32

    @classmethod
    def pack(cls, combinations: Sequence[Combination]) -> Counters:
        bits = np.array([len(each.keys).bit_length() or 1 for each in combinations])
        sizes = [(len(each.terms), len(each.keys), each.values.shape[1]) for each in combinations]
        terms, keys, widths = np.array(sizes).T
        table = [_starts(terms), np.cumsum(terms), _starts(1 << bits), 64 - bits]
        table += [_starts(keys + PADDING), keys, _starts((keys + 1) * widths), widths]
        padding = np.full(PADDING, 2**64 - 1, np.uint64)
        return cls(
            np.stack([*table, _starts(widths)], axis=1).astype(np.uint32),
            np.array([term for each in combinations for term in each.terms]).astype(np.uint32),
            np.concatenate(list(map(_directory, combinations, bits.tolist()))),
            np.concatenate([keys for each in combinations for keys in (each.keys, padding)]),
            np.concatenate([each.values.ravel() for each in combinations]),
        )

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.combinations, self.terms, self.directories, self.keys, self.values

    @property
    def width(self) -> int:
        return int(self.combinations[:, WIDTH].sum())


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def _directory(combination: Combination, bits: int) -> np.ndarray:
    tops = (combination.keys >> np.uint64(64 - bits)).astype(np.intp)
    return _starts(np.bincount(tops, minlength=1 << bits)).astype(np.uint32)
