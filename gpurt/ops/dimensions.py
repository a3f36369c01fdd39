"""The node that stands for all of a graph's arithmetic on shapes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt.devices import Namespace
from gpurt.graph import INTERNAL, frozen
from gpurt.limits import REMEMBERED
from gpurt.ops.facts import ALL, Operand
from gpurt.ops.inference import as_array
from gpurt.ops.registry import op, with_facts
from gpurt.symbols import Expr, bindings, substitute
from gpurt.types import Shape, TensorType


def _values(*inputs: Operand, shapes: Sequence[Shape], results: Sequence[Any]) -> list[list[Any]]:
    known = bindings(shapes, [x.shape for x in inputs])
    return [[substitute(value, known) for value in type_.values] for type_ in results]


@op("Dimensions", domain=INTERNAL, prepared=True, host_only=True, shape_only=ALL)
@with_facts(shape=lambda *, results: [type_.shape for type_ in results], values=_values)
def dimensions(
    xp: Namespace, *, shapes: Sequence[Shape], results: Sequence[TensorType]
) -> Callable[..., tuple[np.ndarray, ...]]:
    """The `values` of the results are expressions in the symbols of the inputs' `shapes`."""
    # A network's layers ask for the same few lengths, so each is worked out once.
    varying = [*dict.fromkeys(x for y in results for x in y.values or () if isinstance(x, Expr))]
    places = {x: i for i, x in enumerate(varying)}
    by_dtype = {y.dtype: list[Any]() for y in results}  # all their elements, end to end
    spans = list[tuple[Any, ...]]()
    for y in results:
        start = len(elements := by_dtype[y.dtype])
        elements += [(places.get(x), x) for x in y.values or ()]
        spans.append((y.dtype, slice(start, len(elements)), y.shape))

    @functools.lru_cache(REMEMBERED)
    def evaluated(*actual: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        known = bindings(shapes, actual)
        found = [substitute(x, known) for x in varying]
        flat = {
            dtype: frozen(as_array([x if i is None else found[i] for i, x in own], -1, dtype))
            for dtype, own in by_dtype.items()
        }
        return tuple([flat[dtype][span].reshape(shape) for dtype, span, shape in spans])

    return lambda *inputs: evaluated(*[x.shape for x in inputs])
