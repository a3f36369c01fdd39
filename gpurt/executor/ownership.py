"""Make a run's results the caller's own."""

from __future__ import annotations

from typing import Any

import numpy as np


def owned(results: list[Any], others: list[Any]) -> list[Any]:
    """The results, copied where they would share memory with `others`, a constant or each other.

    Operators return views freely. An array that is no view and that nothing else holds was made
    by this run, and is handed over as it is.
    """
    taken, own = _identities(others), []
    for x in results:
        if type(x) is np.ndarray and x.base is None and x.flags.carray and id(x) not in taken:
            taken.add(id(x))  # the usual case, spared a call
            own.append(x)
        else:
            own.append(_own(x, taken))
    return own


def _identities(values: list[Any]) -> set[int]:
    found = set(map(id, values))
    if list in map(type, values):
        found.update(*(_identities(value) for value in values if type(value) is list))
    return found


def _own(value: Any, taken: set[int]) -> Any:
    if value is None:
        return None
    shared = id(value) in taken
    taken.add(id(value))
    if type(value) is dict:
        return dict(value)
    if type(value) is list:
        if value and type(value[0]) is dict and not shared:
            return value  # ZipMap's rows, too many to look at one by one
        return [_own(item, taken) for item in value]
    flags = value.flags
    constant = type(value) is np.ndarray and not flags.writeable
    fresh = value.base is None and flags.c_contiguous and not shared and not constant
    return value if fresh else value.copy()
