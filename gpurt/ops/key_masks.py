"""The many forms of onnxruntime's `mask_index`, as one bias for the scores of attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.errors import InputError
from gpurt.graph import INTERNAL
from gpurt.ops.facts import SIZES, Operand, Rows
from gpurt.ops.registry import op
from gpurt.types import Shape


def _shape(mask: Operand, sizes: Operand) -> Shape:
    batch, queries, keys = sizes.values
    return batch, 1, queries if mask.rank > 2 else 1, keys


def _rows(mask: Operand, sizes: Operand) -> Rows:
    return [[0], SIZES] if mask.shape[0] == sizes.values[0] else []


@op("KeyMask", domain=INTERNAL, host=[1], generates=True, shape=_shape, rows=_rows)
def key_mask(xp: Namespace, mask: Array, sizes: np.ndarray, *, fill: float, dtype: Any) -> Array:
    """0 for each key that a query may see, and `fill` for the others."""
    batch, queries, keys = sizes.tolist()
    settings: dict[str, Any] = {"fill": max(fill, float(np.finfo(dtype).min)), "dtype": dtype}
    # Where each row's keys end; then either where they start, or offsets that say no more.
    if mask.shape in ((batch,), (2 * batch,), (3 * batch + 2,)):
        bounds = mask[: (2 if len(mask) == 2 * batch else 1) * batch].reshape(-1, 1, 1, 1)
        starts = [bounds[batch:]] if len(bounds) > batch else []
        places = xp.upload(np.arange(keys, dtype=mask.dtype))
        return f.evaluate(xp, _between, places, bounds[:batch], *starts, **settings)

    if mask.shape in ((batch, 1), (1, 1)):  # a placeholder, which tells no key from another
        return xp.zeros((batch, 1, 1, keys), dtype)
    if mask.shape == (batch, keys):
        mask = mask[:, None, None]
    elif mask.shape == (batch, queries, keys):
        mask = mask[:, None]
    elif mask.ndim == 4 and mask.shape[:2] == (batch, 1) and min(mask.shape[2:]) >= keys >= queries:
        mask = mask[:, :, keys - queries : keys, :keys]  # Megatron's, for the longest sequence
    else:
        scores = f"{batch} rows of {queries} queries and {keys} keys"
        raise InputError(f"the mask has shape {list(mask.shape)}, which does not fit {scores}")
    return f.evaluate(xp, _marked, mask, **settings)


def _between(place: Term, end: Term, start: Term | None = None, **settings: Any) -> Term:
    return _bias((place < end) & (place >= start) if start else place < end, **settings)


def _marked(mask: Term, **settings: Any) -> Term:
    return _bias(mask > 0, **settings)


def _bias(visible: Term, *, fill: float, dtype: Any) -> Term:
    return f.where(visible, f.literal(0, dtype), f.literal(fill, dtype))
