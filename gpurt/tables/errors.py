"""The error that points into a table."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from gpurt.errors import InputError


class CellError(InputError):
    """A bad value. Whoever knows where the rows came from restates it with `at`."""

    def __init__(self, row: int, column: Hashable | None, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem

    def at(self, place: str) -> InputError:
        column = "" if self.column is None else f", column {self.column!r}"
        return InputError(f"{place}{column}: {self.problem}")

    def __str__(self) -> str:
        return str(self.at(f"row {self.row}"))


def listed(names: Iterable[Hashable], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.60}" for name in names[:most]) + rest or "none"
