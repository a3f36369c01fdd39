"""The node that stands for chains of reshapes, transposes and slices.

Its operators are run on a stand-in for the input, once for each shape. They check all that they
would have, and leave a few calls to make on the array itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.graph import INTERNAL
from gpurt.limits import REMEMBERED
from gpurt.ops.binding import FAILURES, blame
from gpurt.ops.facts import ALL
from gpurt.ops.registry import op

Move = tuple[str, Any]  # what is done to an array, and with which key, order or shape


class Link(NamedTuple):
    """One operator of a chain. Equal links are equal in any layer of a network."""

    function: Callable[..., Any]
    source: int  # among the node's first input and then the results of the links before
    # Each is None, the elements of a constant, or the place among the node's other inputs.
    operands: tuple[tuple[int, ...] | int | None, ...]
    keywords: tuple[tuple[str, Any], ...]


class Chains(NamedTuple):
    links: tuple[Link, ...]
    dtypes: tuple[np.dtype, ...]  # of the node's other inputs
    results: tuple[int, ...]  # numbered as sources are


class _Trail:
    """An array without elements, which notes what is done to it. Its class serves as `xp`."""

    def __init__(self, blank: np.ndarray, moves: tuple[Move, ...] = (), before: Any = None) -> None:
        self.shape, self.ndim, self.size = blank.shape, blank.ndim, blank.size
        self._blank, self.moves, self._before_reshaping = blank, moves, before

    def __getitem__(self, key: Any) -> _Trail:
        return _Trail(self._blank[key], (*self.moves, ("cut", key)))

    def transpose(self, order: Sequence[int]) -> _Trail:
        return _Trail(self._blank.transpose(order), (*self.moves, ("transpose", order)))

    def reshape(self, shape: Sequence[int]) -> _Trail:
        start, shape = self._before_reshaping or self, tuple(shape)
        if shape == start.shape:
            return start
        return _Trail(self._blank.reshape(shape), (*start.moves, ("reshape", shape)), start)

    def broadcast_to(self, shape: Sequence[int]) -> _Trail:
        return _Trail(np.broadcast_to(self._blank, shape), (*self.moves, ("broadcast", shape)))


@op("View", domain=INTERNAL, prepared=True, host=ALL[1:], moves=[0], views=True, shape=lambda: None)
def view(xp: Namespace, *, chains: Chains, labels: Sequence[str]) -> Callable[..., Any]:
    """`labels` are those of the links' nodes."""
    traced = _tracer(chains)
    make: dict[str, Any] = {"cut": getitem, "reshape": xp.reshape, "broadcast": xp.broadcast_to}

    def step(x: Array, *others: np.ndarray) -> Array | tuple[Array, ...]:
        try:
            routes = traced(x.shape, *map(np.ndarray.tobytes, others))
        except _LinkError as failure:
            label, error = labels[failure.link], failure.error
            raise error if label == xp.label else blame(error, f"at {label}") from None
        results: tuple[Array, ...] = ()
        for moves in routes:
            y = x
            for how, argument in moves:
                y = y.transpose(argument) if how == "transpose" else make[how](y, argument)
            results += (y,)
        return results if results[1:] else y

    return step


class _LinkError(Exception):
    def __init__(self, link: int, error: Exception) -> None:
        self.link, self.error = link, error


@functools.lru_cache(1024)
def _tracer(chains: Chains) -> Callable[..., list[tuple[Move, ...]]]:
    """Equal chains share one, so a network's first layer does the work for all."""

    @functools.lru_cache(REMEMBERED)
    def traced(shape: tuple[int, ...], *others: bytes) -> list[tuple[Move, ...]]:
        given = [*map(np.frombuffer, others, chains.dtypes)]
        trails = [_Trail(np.ndarray(shape, bool, b"\0", strides=[0] * len(shape)))]
        for i, (function, source, operands, keywords) in enumerate(chains.links):
            inputs = [given[x] if type(x) is int else x for x in operands]
            try:
                found = function(_Trail, trails[source], *inputs, **dict(keywords))
            except FAILURES as error:
                raise _LinkError(i, error) from None
            trails += found if type(found) is tuple else [found]
        return [trails[i].moves for i in chains.results]

    return traced
