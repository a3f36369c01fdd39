"""One line of the results, and the goal that it is held to."""

from __future__ import annotations

from dataclasses import dataclass

SPEEDUP = "× as fast"


@dataclass(frozen=True)
class Goal:
    bound: float
    at_most: bool = False


@dataclass(frozen=True)
class Figure:
    work: str
    ours: str = ""  # what gpurt took, with its unit
    peer: str = ""
    theirs: str = ""
    value: float | None = None  # what the goal is about, if it was measured
    unit: str = SPEEDUP
    goal: Goal | None = None
    remark: str = ""  # why there is no value
    wrong: bool = False  # the answers differed, so nothing was measured

    @property
    def met(self) -> bool | None:
        if self.value is None or self.goal is None:
            return None
        return self.value <= self.goal.bound if self.goal.at_most else self.value >= self.goal.bound


def number(value: float) -> str:
    """Three significant digits, or all those of a larger whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{number(seconds / size)} {unit}"


def megabytes(size: float) -> str:
    return f"{number(size / 1e6)} MB"


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
