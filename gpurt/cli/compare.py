"""`gpurt compare`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from gpurt import GraphOptimizationLevel, SessionOptions
from gpurt.cli import feeding, options, terminal
from gpurt.cli.feeding import Feeding
from gpurt.devices import selection
from gpurt.engine import Engine, Request
from gpurt.insight import comparison, layout
from gpurt.insight.comparison import Comparison, Tolerance, Verdict
from gpurt.insight.units import NOTHING
from gpurt.ops.registry import operator_of


def compare(
    model: options.Model,
    source: feeding.Input = None,
    device: Annotated[
        str, typer.Option("--device", metavar="DEVICE", help="The device to check.")
    ] = "cuda",
    reference: Annotated[
        str, typer.Option("--reference", metavar="DEVICE", help="The device to check it against.")
    ] = "cpu",
    batch: feeding.Batch = None,
    dim: feeding.Dims = None,
    rtol: Annotated[
        float | None,
        typer.Option(metavar="X", min=0, help="Relative tolerance: 1e-3, or 1e-2 up to 16 bits."),
    ] = None,
    atol: Annotated[
        float | None,
        typer.Option(metavar="X", min=0, help="Absolute tolerance: 1e-4, or 1e-2 up to 16 bits."),
    ] = None,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    no_header: options.NoHeader = False,
) -> None:
    """Run two devices, and show the first value that differs.

    Exits with 1 if any does. If the devices are the same, the reference runs unoptimised.
    """
    engine = Request.of(model, device).load()
    choice = selection.choose(selection.requested(reference))
    against, settings = choice.name, SessionOptions()
    if against == engine.choice.name:
        against = f"unoptimised {against}"
        settings.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    engines = Engine(replace(engine.request, options=settings), engine.model, choice), engine
    job = options.job(columns, encoding, decimal, no_header)
    with feeding.batches(engine, source, job, batch, dim) as batches:
        found, covered = _compare_batches(engines, batches, Tolerance(rtol, atol))
    terminal.say(f"{engine.choice.name} against {against}, on {covered}:")
    terminal.show("", _outputs(found), "")
    if (first := found.first_difference) is None:
        terminal.say(f"All values agree, of {len(found.values):,} compared.", "green")
        return
    _show_difference(first, against, engine.choice.name)
    raise typer.Exit(1)


def _compare_batches(
    engines: tuple[Engine, Engine], batches: Iterable[Feeding], tolerance: Tolerance
) -> tuple[Comparison, Feeding]:
    """The first batch that differs, or else the totals of them all."""
    total = None
    for batch in batches:
        found = comparison.compare(*engines, batch.feeds, tolerance)
        if found.first_difference:
            return found, batch
        total = found.after(total) if total else found
    return total or found, replace(batch, rows=batch.rows and range(batch.rows.stop))


def _outputs(found: Comparison) -> Table:
    figures = "elements", "differing", "largest gap"
    table = layout.new_table("output", *figures, right=figures)
    for verdict in found.outputs:
        gap = NOTHING if verdict.largest_gap is None else f"{verdict.largest_gap:.2g}"
        differing = Text(f"{verdict.differing:,}", "red" if verdict.differing else "")
        table.add_row(*layout.cells(verdict.name, f"{verdict.elements:,}"), differing, gap)
    return table


def _show_difference(first: Verdict, reference: str, device: str) -> None:
    count = f"{first.differing:,} of its {first.elements:,} elements"
    terminal.say(f"The first value that differs is '{first.name}', in {count}.", "bold red")
    if node := first.node:
        title = layout.step_title(node.op_type, node.origins)
        terminal.show(Text.assemble("It comes from ", title))
        if operator_of(node).random:
            terminal.say("That step draws random numbers, so it may well differ.")
    table = layout.new_table("at", reference, device)
    for example in first.examples:
        table.add_row(*layout.cells(*example))
    terminal.show("", table)
