"""Sorted-key look-up."""

from __future__ import annotations

from collections.abc import Callable

from gpurt.devices import Array, Namespace
from gpurt.ml.keys import LookupTable


def prepare(xp: Namespace, table: LookupTable) -> Callable[[Array], Array]:
    return lambda x: table.values[table.find(x.reshape(-1))].reshape(x.shape)
