"""`gpurt demo`."""

from __future__ import annotations

from rich import box
from rich.table import Table

from gpurt import InferenceSession
from gpurt.cli import demo_model, options, terminal


def demo(device: options.Device = None) -> None:
    """Score a small bundled pipeline on the best device."""
    session = InferenceSession(demo_model.build(), device=device)
    feeds = demo_model.customers()
    labels, probabilities = session.run(None, feeds)

    table = Table(box=box.SIMPLE_HEAD)
    for name in feeds:
        table.add_column(name, justify="right" if name in demo_model.NUMBERS else "left")
    table.add_column("label", style="bold")
    table.add_column("probability", style="bold", justify="right")
    for row, (label, scores) in enumerate(zip(labels, probabilities, strict=True)):
        cells = [_cell(column[row, 0]) for column in feeds.values()]
        table.add_row(*cells, label, f"{scores[label]:.2f}")

    terminal.say("Who will leave? Gaps are filled, categories encoded, and three trees vote.")
    terminal.out.print(table)
    reason = f", because {session.fallback_reason}" if session.fallback_reason else ""
    terminal.say(f"Scored on {session.device}{reason}.")


def _cell(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:g}".replace("nan", "-")
