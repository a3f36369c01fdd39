"""`gpurt inspect`."""

from __future__ import annotations

from typing import Annotated

import typer

from gpurt.cli import feeding, options, terminal
from gpurt.engine import Request
from gpurt.insight.explanation import Explanation


def inspect(
    model: options.Model,
    device: options.Device = None,
    batch: feeding.Batch = None,
    dim: feeding.Dims = None,
    dot: Annotated[
        bool, typer.Option("--dot", help="Print the plan for Graphviz: pipe it to `dot -Tsvg`.")
    ] = False,
) -> None:
    """Show a model's plan, and the memory that it needs."""
    engine = Request.of(model, device).load()
    explanation = Explanation(engine, feeding.batch_for(engine, batch), feeding.parse_dims(dim))
    if dot:
        typer.echo(explanation.to_dot().encode(), nl=False)  # Graphviz reads UTF-8 everywhere
    else:
        terminal.show(explanation)
