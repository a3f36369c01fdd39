"""Seeded rows for the tabular models. Each public function takes a generator and a row count."""

from __future__ import annotations

import functools
import itertools

import numpy as np
from numpy.random import Generator

from benchmarks.builder import Feeds

UNSEEN_SHARE = 0.02  # of categories that the model has never met

FRAUD_NUMBERS = [f"number_{i:02d}" for i in range(20)]
FRAUD_IDS = {
    f"id_{levels}": np.random.default_rng(levels).permutation(100 * levels)[:levels]
    for levels in (5, 12, 30, 100, 250, 400, 700, 1000)
}
CHURN_NUMBERS = {"tenure": 12.0, "fee": 35.0, "calls": 1.5, "usage": 400.0}  # typical sizes
CHURN_CATEGORIES = {
    name: np.array([f"{name} {i}" for i in range(levels)], object)
    for name, levels in {"term": 3, "payment": 5, "plan": 15, "device": 40, "city": 200}.items()
}
LIGHTGBM_NUMBERS, LIGHTGBM_LEVELS = 16, (4, 20, 60, 200)


def matrix(rng: Generator, rows: int, features: int, missing: float = 0.0) -> Feeds:
    return {"X": _with_gaps(rng, rng.standard_normal((rows, features), np.float32), missing)}


def transactions(rng: Generator, rows: int) -> Feeds:
    """A column for each of 20 measures with gaps, and for each of 8 sparse identifiers."""
    numbers = rng.standard_normal((len(FRAUD_NUMBERS), rows, 1), np.float32)
    numbers[:6] = np.exp(numbers[:6] + 3).round(2)  # prices
    numbers[6:9] = np.floor(np.exp(numbers[6:9] + 1))  # counts
    feeds = dict(zip(FRAUD_NUMBERS, _with_gaps(rng, numbers, 0.05), strict=True))
    return feeds | {name: _categories(rng, rows, ids, -1) for name, ids in FRAUD_IDS.items()}


def customers(rng: Generator, rows: int) -> Feeds:
    """A column for each of 4 measures with gaps, and for each of 5 strings."""
    feeds = {
        name: _with_gaps(rng, rng.gamma(2, size, (rows, 1)).astype(np.float32), 0.04)
        for name, size in CHURN_NUMBERS.items()
    }
    return feeds | {name: _categories(rng, rows, v, "new") for name, v in CHURN_CATEGORIES.items()}


def numbers_and_codes(rng: Generator, rows: int) -> Feeds:
    """One float matrix, whose last columns hold category codes."""
    codes = [_categories(rng, rows, np.arange(levels), levels) for levels in LIGHTGBM_LEVELS]
    x = np.hstack([rng.standard_normal((rows, LIGHTGBM_NUMBERS)), *codes], dtype=np.float32)
    return {"X": _with_gaps(rng, x, 0.04)}


@functools.cache
def words() -> np.ndarray:
    """A made-up vocabulary, with the commonest words first."""
    syllables = ["".join(pair) for pair in itertools.product("bdklmnrst", "aeiou")]
    every = np.array(["".join(word) for word in itertools.product(syllables, repeat=3)], object)
    return np.random.default_rng(0).permutation(every)[:4000]


def documents(rng: Generator, rows: int) -> Feeds:
    lengths = rng.integers(5, 40, rows)
    tokens = _categories(rng, int(lengths.sum()), words(), "ref42").ravel()
    sentences = np.split(tokens, np.cumsum(lengths)[:-1])
    return {"X": np.array([" ".join(s).capitalize() + "." for s in sentences], object)}


def _with_gaps(rng: Generator, x: np.ndarray, share: float) -> np.ndarray:
    x[rng.random(x.shape, np.float32) < share] = np.nan
    return x


def _categories(rng: Generator, rows: int, known: np.ndarray, unseen: object) -> np.ndarray:
    """A column in which the first values are common and the rest make a long tail."""
    odds = np.arange(1, len(known) + 1) ** -0.7
    column = rng.choice(known, (rows, 1), p=odds / odds.sum())
    column[rng.random(rows) < UNSEEN_SHARE] = unseen
    return column
