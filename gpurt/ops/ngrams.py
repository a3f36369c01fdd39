"""TfIdfVectorizer: tokens become codes where they lie, and n-grams are counted on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import numpy as np

from gpurt import dtypes, limits
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.graph import INTERNAL
from gpurt.ml.positions import look_up
from gpurt.ops.axes import check_choice
from gpurt.ops.builder import Builder
from gpurt.ops.facts import POINTWISE, Operand, Unknown, first_axis
from gpurt.ops.registry import op, with_facts
from gpurt.types import describe

UNKNOWN = -1  # the code of a token, or the node of a prefix, that the pool does not have
Tokens = dict[str, int] | np.ndarray  # strings with their codes, or integers in the order of theirs


@dataclass(frozen=True)
class Level:
    """The nodes at depth n of a trie of the pool: the distinct first n tokens of its n-grams."""

    keys: Array  # sorted: the parent's place in its level * the pool's size + the token's code
    columns: Array | None  # where each node is counted, or UNKNOWN; None if none of them is


@op("TfIdfVectorizer", since=9, lowering=True)
def tfidf_vectorizer(
    builder: Builder,
    x: str,
    *,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> str:
    tokens = builder.tensor(x)
    if bool(pool_strings) == bool(pool_int64s):
        raise ModelError("it needs exactly one of pool_strings and pool_int64s")
    if tokens.dtype not in ((dtypes.STRING,) if pool_strings else (dtypes.INT32, dtypes.INT64)):
        expected = "strings" if pool_strings else "int32 or int64"
        raise ModelError(f"its input is {describe(tokens)}, but its pool expects {expected}")
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise ModelError("expected 1 <= min_gram_length <= max_gram_length, 0 <= max_skip_count")
    columns = np.array(ngram_indexes, np.int64)
    width = max(ngram_indexes, default=-1) + 1
    if columns.min(initial=0) < 0 or not 0 < 4 * width <= limits.MAX_LOAD_BYTES:
        raise ModelError("ngram_indexes is empty, or has a negative or enormous index")

    vocabulary: Tokens
    if pool_strings:
        vocabulary = {}
        codes = np.fromiter(map(vocabulary.setdefault, pool_strings, count()), np.int64)
    else:
        vocabulary, codes = np.unique(np.array(pool_int64s, np.int64), return_inverse=True)
    groups = _by_length(codes, ngram_counts, columns)
    counted = [group for group in groups if min_gram_length <= group[0].shape[1] <= max_gram_length]

    coded = builder.emit("TokenCodes", [x], dtypes.INT32, vocabulary=vocabulary)
    return builder.emit(
        "CountNgrams",
        [coded],
        dtypes.FLOAT32,
        levels=tuple(_trie(counted, len(codes))),
        pool_size=len(codes),
        max_skip=max_skip_count,
        width=width,
        binary=mode == "IDF",
        weights=_column_weights(weights, columns, width) if weights and mode != "TF" else None,
    )


def _by_length(
    codes: np.ndarray, starts: Sequence[int], columns: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each length that the pool has, its n-grams as rows of codes, and their columns."""
    seen = 0
    for length, (start, stop) in enumerate(pairwise([*starts, len(codes)]), 1):
        if not 0 <= start <= stop <= len(codes) or (stop - start) % length:
            raise ModelError(f"ngram_counts does not mark out whole {length}-grams in the pool")
        grams = codes[start:stop].reshape(-1, length)
        if seen + len(grams) > len(columns):
            raise ModelError(f"the pool has more n-grams than the {len(columns)} ngram_indexes")
        if len(grams):
            yield grams, columns[seen : seen + len(grams)]
        seen += len(grams)


def _trie(groups: list[tuple[np.ndarray, np.ndarray]], pool_size: int) -> Iterator[Level]:
    """The levels for groups of n-grams, which come shortest first."""
    parents = np.zeros(sum(len(grams) for grams, _ in groups), np.int64)
    depth = 0
    while groups:
        tokens = np.concatenate([grams[:, depth] for grams, _ in groups])
        keys, parents = np.unique(parents * pool_size + tokens, return_inverse=True)
        depth += 1
        (grams, targets), columns = groups[0], None
        if grams.shape[1] == depth:
            ends, parents, groups = parents[: len(grams)], parents[len(grams) :], groups[1:]
            if np.bincount(ends).max() > 1:
                raise ModelError(f"the pool has the same {depth}-gram twice")
            columns = np.full(len(keys), UNKNOWN, np.int64)
            columns[ends] = targets
        yield Level(keys, columns)


def _column_weights(weights: Sequence[float], columns: np.ndarray, width: int) -> np.ndarray:
    if len(weights) != len(columns):
        raise ModelError(f"it has {len(weights)} weights for {len(columns)} ngram_indexes")
    spread = np.zeros(width, np.float32)
    spread[columns] = weights
    return spread


def _places(xp: Namespace, keys: Array, wanted: Array) -> Array:
    """Where each wanted value is among the sorted keys, or UNKNOWN."""
    places = xp.minimum(xp.searchsorted(keys, wanted), len(keys) - 1)
    return xp.where(keys[places] == wanted, places, UNKNOWN)


def _still_padded(x: Operand, *, vocabulary: Tokens) -> str | None:
    """Counts do not depend on how far a row is padded, unless the padding is a known token."""
    if isinstance(vocabulary, dict) and x.padding in vocabulary:
        raise Unknown
    return x.padding


@op("TokenCodes", domain=INTERNAL, prepared=True, padding=_still_padded, **POINTWISE)
def token_codes(xp: Namespace, *, vocabulary: Tokens) -> Callable[[Array], Array]:
    if isinstance(vocabulary, dict):
        return lambda x: look_up(vocabulary, x, UNKNOWN)
    keys = xp.upload(vocabulary)
    return lambda x: _places(xp, keys, x.astype(np.int64, copy=False)).astype(np.int32)


@op("CountNgrams", domain=INTERNAL, prepared=True, generates=True)
@with_facts(shape=lambda x, *, width: (*x.shape[:-1], width), rows=first_axis, padding=lambda: None)
def count_ngrams(
    xp: Namespace,
    *,
    levels: Sequence[Level],
    pool_size: int,
    max_skip: int,
    width: int,
    binary: bool,
    weights: np.ndarray | None,
) -> Callable[[Array], Array]:
    def upload(table: np.ndarray | None) -> Any:
        return None if table is None else xp.upload(table)

    trie = [Level(upload(level.keys), upload(level.columns)) for level in levels]
    scale = upload(weights)

    def matches(codes: Array, step: int) -> Iterator[Array]:
        """For each length, the column of the n-gram that starts at each token, or UNKNOWN."""
        nodes = xp.zeros(codes.shape, np.int64)
        for depth, level in enumerate(trie):
            tokens = codes[:, depth * step :]
            if not tokens.size:
                return
            # An unknown parent makes the key negative, which no node's is.
            keys = nodes[:, : tokens.shape[1]] * pool_size + tokens
            nodes = _places(xp, level.keys, xp.where(tokens == UNKNOWN, UNKNOWN, keys))
            if level.columns is not None and (depth > 0 or step == 1):  # 1-grams skip nothing
                yield xp.where(nodes == UNKNOWN, UNKNOWN, level.columns[nodes])

    def counted(codes: Array) -> Array:
        if codes.ndim > 2:
            raise InputError(f"the input has shape {list(codes.shape)}, expected [C] or [N, C]")
        rows = codes if codes.ndim == 2 else codes.reshape(1, codes.size)
        counts = xp.zeros(len(rows) * width, np.float32)
        row_starts = xp.arange(len(rows))[:, None] * width
        steps = min(max_skip + 1, rows.shape[1]) if len(trie) > 1 else 1
        for step in range(1, steps + 1):
            for columns in matches(rows, step):
                cells, found = row_starts + xp.maximum(columns, 0), columns != UNKNOWN
                xp.add.at(counts, cells.ravel(), found.astype(np.float32).ravel())
        y = counts.reshape(*codes.shape[:-1], width)
        if binary:
            xp.minimum(y, 1, out=y)
        return y if scale is None else xp.multiply(y, scale, out=y)

    return counted
