"""`gpurt profile`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from gpurt import InferenceSession
from gpurt.cli import feeding, options, terminal


def profile(
    model: options.Model,
    device: options.Device = None,
    batch: feeding.Batch = None,
    dim: feeding.Dims = None,
    trace: Annotated[
        Path | None, typer.Option("--trace", metavar="FILE", help="Also write a Chrome trace.")
    ] = None,
) -> None:
    """Time each step and transfer of one batch."""
    session = InferenceSession(model, device=device)
    with feeding.batches(session, batch, dim) as batches:
        source, feeds = next(batches)
        report = session.profile(feeds)
    terminal.say(f"On {source}:")
    terminal.show("", report)
    if trace:
        report.save_trace(trace)
        terminal.say(f"Wrote {trace}, which ui.perfetto.dev opens.")
