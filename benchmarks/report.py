"""The results as Markdown, with the machine and the versions that they hold for."""

from __future__ import annotations

import datetime
import os
import platform
import re
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import gpurt
from benchmarks.figures import Figure, counted, number
from benchmarks.workloads import Settings

COLUMNS = ("Work", "gpurt", "Compared with", "Which took", "Result", "Goal", "Met")
LIBRARIES = (
    r"numpy|numba|ai[-_]edge[-_]litert|onnx|pyarrow|pandas|torch|lightgbm|catboost|scikit-learn"
    r"|(onnxruntime|xgboost|cupy|nvforest)(-\w+)?"
)
BUSY = (
    "the load average was {:.1f} at the start. Other work slows the runtimes whose threads spin"
    " far more than it slows gpurt, so these ratios may flatter it"
)


@dataclass
class Report:
    settings: Settings
    card: str | None = None
    load: float = field(default_factory=lambda: os.getloadavg()[0] if os.name == "posix" else 0.0)
    sections: dict[str, list[Figure]] = field(default_factory=dict)

    @property
    def judged(self) -> bool:
        """The goals are for the full sizes."""
        return self.settings.scale == 1

    def facts(self) -> dict[str, str]:
        settings = self.settings
        converted = [name for name in settings.names if settings.folder(name)]
        models = "built in, with random weights"
        facts = {
            "Date": datetime.date.today().isoformat(),
            "CPU": f"{_processor()}, {counted(settings.threads, 'thread')} for each runtime",
            "GPU": self.card,
            "Versions": _versions(),
            "Models": f"{', '.join(converted)} from files; others {models}"
            if converted
            else models,
            "Scale": None if self.judged else f"{settings.scale:g}, so the goals do not apply",
            "Warning": BUSY.format(self.load) if self.load > (os.cpu_count() or 1) / 2 else None,
        }
        return {name: fact for name, fact in facts.items() if fact}

    def preamble(self) -> str:
        return "# Benchmarks\n\n" + "\n".join(f"- {k}: {v}" for k, v in self.facts().items())

    def line(self, figure: Figure) -> str:
        result = figure.remark if figure.value is None else number(figure.value) + figure.unit
        if figure.wrong:
            result = f"**wrong answer**: {result}"
        goal = figure.goal and f"{'≤' if figure.goal.at_most else '≥'} {number(figure.goal.bound)}"
        verdict = {True: "yes", False: "**no**", None: ""}[figure.met if self.judged else None]
        return _row(
            figure.work, figure.ours, figure.peer, figure.theirs, result, goal or "", verdict
        )

    def markdown(self) -> str:
        lines = [self.preamble()]
        for title, figures in self.sections.items():
            lines += heading(title), *map(self.line, figures)
        return "\n".join(lines) + "\n"


def heading(title: str) -> str:
    return f"\n## {title}\n\n{_row(*COLUMNS)}\n{_row(*['---'] * len(COLUMNS))}"


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else []
    return names[0] if names else platform.processor() or platform.machine()


def _versions() -> str:
    installed = {each.name or "": each.version for each in metadata.distributions()}
    used = [
        f"{name} {installed[name]}" for name in sorted(installed) if re.fullmatch(LIBRARIES, name)
    ]
    return ", ".join([f"gpurt {gpurt.__version__}", f"Python {platform.python_version()}", *used])
