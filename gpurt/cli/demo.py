"""`gpurt demo`."""

from __future__ import annotations

from gpurt import InferenceSession
from gpurt.cli import demo_model, options, terminal
from gpurt.insight.layout import new_table


def demo(device: options.Device = None) -> None:
    """Score a small bundled pipeline on the best device."""
    session = InferenceSession(demo_model.build(), device=device)
    feeds = demo_model.customers()
    labels, probabilities = session.run(None, feeds)

    numbers = [name for name, column in feeds.items() if column.dtype.kind == "f"]
    table = new_table(*feeds, "label", "probability", right=[*numbers, "probability"])
    for row, (label, scores) in enumerate(zip(labels, probabilities, strict=True)):
        cells = [_cell(column[row, 0]) for column in feeds.values()]
        table.add_row(*cells, label, f"{scores[label]:.2f}")

    terminal.say("Who will leave? Gaps are filled, categories encoded, and three trees vote.")
    terminal.show("", table, "")
    reason = f", because {session.fallback_reason}" if session.fallback_reason else ""
    terminal.say(f"Scored on {session.device}{reason}.")


def _cell(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:g}".replace("nan", "-")
