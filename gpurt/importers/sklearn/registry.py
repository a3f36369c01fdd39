"""The scikit-learn classes that gpurt reads: which fields of each it keeps, and what it emits.

    @transformer("Binarizer", keep=["threshold"])
    def binarizer(fitted: Fitted, table: Table) -> Table: ...

`keep` names attributes, or is a function of the object that gives the fields as a dict. A fitted
object among them is described in turn. Fields end up in users' pickles, so they keep their meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.native.estimator import Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table

F = TypeVar("F", bound=Callable[..., Any])
Keep = Sequence[str] | Callable[[Any], dict[str, Any]]


class Entry(NamedTuple):
    keep: Keep
    transform: Callable[[Fitted, Table], Table] | None = None
    restore: Callable[[Fitted], Estimator] | None = None


CLASSES: dict[str, Entry] = {}


def transformer(*kinds: str, keep: Keep) -> Callable[[F], F]:
    """Register a function from a snapshot and a table to the transformed table."""
    return _registrar(kinds, keep, "transform")


def model(*kinds: str, keep: Keep) -> Callable[[F], F]:
    """Register a function from a snapshot to its `Estimator`."""
    return _registrar(kinds, keep, "restore")


def _registrar(kinds: Sequence[str], keep: Keep, role: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        for kind in kinds:
            CLASSES[kind] = CLASSES.get(kind, Entry(keep))._replace(**{role: function})
        return function

    return register


def entry_of(kind: str) -> Entry:
    if kind not in CLASSES:
        raise UnsupportedError(f"scikit-learn's {kind} is not supported")
    return CLASSES[kind]


def transform(fitted: Fitted, table: Table) -> Table:
    entry = entry_of(fitted.kind) if fitted.library == "sklearn" else None
    if entry is None or entry.transform is None:
        raise UnsupportedError(f"{fitted.kind} is not supported as a transformer")
    if fitted.width not in (None, len(table)):
        raise ModelError(f"a {fitted.kind} of {fitted.width} features is given {len(table)}")
    return entry.transform(fitted, table)
