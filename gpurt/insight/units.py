"""Sizes and times for people to read."""

from __future__ import annotations

NOTHING = "-"  # in the place of a figure that is not known


def byte_size(count: int | None) -> str:
    return _scaled(count, ["B", "kB", "MB", "GB", "TB"])


def duration(seconds: float | None) -> str:
    return _scaled(None if seconds is None else seconds * 1e6, ["us", "ms", "s"])


def _scaled(amount: float | None, units: list[str]) -> str:
    """Three significant digits, in the largest of the units that leaves one before the point."""
    if amount is None:
        return NOTHING
    for unit in units[:-1]:
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} {units[-1]}" if amount < 999.5 else f"{amount:,.0f} {units[-1]}"
