"""`gpurt inspect`."""

from __future__ import annotations

from typing import Annotated

import typer

from gpurt import InferenceSession
from gpurt.cli import feeding, options, terminal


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
    session = InferenceSession(model, device=device)
    explanation = session.explain(feeding.batch_for(session, batch), dims=feeding.parse_dims(dim))
    if dot:
        typer.echo(explanation.to_dot().encode(), nl=False)  # Graphviz reads UTF-8 everywhere
    else:
        terminal.show(explanation)
