"""`gpurt profile`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from gpurt.cli import feeding, options, terminal
from gpurt.engine import Request
from gpurt.insight.profiling import Profile


def profile(
    model: options.Model,
    source: feeding.Input = None,
    device: options.Device = None,
    batch: feeding.Batch = None,
    dim: feeding.Dims = None,
    trace: Annotated[
        Path | None, typer.Option("--trace", metavar="FILE", help="Also write a Chrome trace.")
    ] = None,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    no_header: options.NoHeader = False,
) -> None:
    """Time each step and transfer of one batch."""
    engine = Request.of(model, device).load()
    job = options.job(columns, encoding, decimal, no_header)
    with feeding.batches(engine, source, job, batch, dim) as batches:
        first = next(batches)
        report = Profile(engine, first.feeds)
    terminal.say(f"On {first}:")
    terminal.show("", report)
    if trace:
        report.save_trace(trace)
        terminal.say(f"Wrote {trace}, which ui.perfetto.dev opens.")
