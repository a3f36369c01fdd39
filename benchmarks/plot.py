"""The speed comparisons as bars, each with a mark at its goal."""

from __future__ import annotations

import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.figures import SPEEDUP, Figure, number
from benchmarks.report import Report

MET, MISSED, NO_GOAL = "#2a78b5", "#d9822b", "#a3adb8"
WIDTH, BAR, MARGIN, FOOTER = 10, 0.27, 1.0, 0.7  # inches


def draw(report: Report, path: Path) -> None:
    """Writes nothing if no speed was measured."""
    panels = {
        title: speeds
        for title, figures in report.sections.items()
        if (speeds := [each for each in figures if each.unit == SPEEDUP and each.value])
    }
    if not panels:
        return
    heights = [BAR * len(figures) + MARGIN for figures in panels.values()]
    canvas = Canvas((WIDTH, sum(heights) + FOOTER), layout="constrained")
    grid = canvas.subplots(len(panels), squeeze=False, height_ratios=heights)
    for (axes,), (title, figures) in zip(grid, panels.items(), strict=True):
        _panel(axes, title, figures, report.judged)
    facts = (textwrap.fill(f"{name}: {fact}", 170) for name, fact in report.facts().items())
    canvas.supxlabel("\n".join(facts), x=0.01, ha="left", fontsize=7, color="#555555")
    canvas.savefig(path, dpi=150)


def _panel(axes: Axes, title: str, figures: list[Figure], judged: bool) -> None:
    """Bars start at 1, so that one to the left is a loss."""
    places, values = range(len(figures)), [figure.value for figure in figures]
    colours = [
        {True: MET, False: MISSED, None: NO_GOAL}[f.met if judged else None] for f in figures
    ]
    axes.barh(places, [value - 1 for value in values], 0.7, left=1, color=colours)
    goals = {i: f.goal.bound for i, f in enumerate(figures) if f.goal and judged}
    if goals:
        axes.plot(goals.values(), goals.keys(), "k|", markersize=14, mew=2, label="goal")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
    for place, value in enumerate(values):
        end = max(value, goals.get(place, 1), 1)
        label = f"{number(value)}×"
        axes.annotate(label, (end, place), (5, 0), textcoords="offset points", va="center")

    reach = [1, *values, *goals.values()]
    steps = (1, 2, 5) if max(reach) < 500 * min(reach) else (1,)
    axes.set(
        xscale="log", xlim=(min(reach) / 1.3, max(reach) * 1.6), ylim=(len(figures) - 0.4, -0.6)
    )
    axes.xaxis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("gpurt's speed as a multiple of the other's")
    axes.set_yticks(places, [f"{figure.work} (vs {figure.peer})" for figure in figures], fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.axvline(1, color="#555555", linewidth=0.8)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.spines[["top", "right", "left"]].set_visible(False)
