"""Where commands write. Markup is off, and text from users goes through `printable` first."""

from __future__ import annotations

from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text

from gpurt.printing import Note, printable

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(message: object, style: str = "") -> None:
    """One line on stdout. The terminal wraps it, so that a command in it can be copied."""
    out.print(Text(printable(message), style), soft_wrap=True)


def show(*parts: RenderableType) -> None:
    """Tables and reports on stdout, one under another."""
    for part in parts:
        out.print(part)


def complain(message: object, kind: str = "error") -> None:
    """An error, a warning or a note on stderr."""
    lines = "\n".join(map(printable, str(message).split("\n")))
    colour = {"error": "bold red", "warning": "bold yellow"}.get(kind, "bold")
    err.print(Text.assemble((f"{kind}: ", colour), lines), soft_wrap=True)


def show_warning(message: object, *_: Any, **__: Any) -> None:
    """Stands in for `warnings.showwarning`, whose file and line mean nothing to a user."""
    complain(message, "note" if isinstance(message, Note) else "warning")
