"""`gpurt doctor`."""

from __future__ import annotations

from typing import Annotated

import typer
from rich.text import Text

from gpurt.cli import checkup, terminal
from gpurt.devices import selection
from gpurt.devices.cuda.support import driver
from gpurt.errors import InputError
from gpurt.insight.layout import new_table
from gpurt.printing import printable

_COLOURS = {"ok": "green", "missing": "yellow", "broken": "red", "skipped": "dim"}


def doctor(
    device: Annotated[
        str, typer.Option("--device", metavar="DEVICE", help="The GPU to test: cuda or cuda:N.")
    ] = "cuda",
) -> None:
    """Check the GPU's software, and say what to install.

    Exits with 1 if there is a GPU that gpurt cannot use, or if the CPU fails its test.
    """
    if not selection.requested(device).startswith("cuda"):
        raise InputError(f"--device is {device!r}, expected 'cuda' or 'cuda:N'")
    software, stack = list(checkup.software()), list(checkup.gpu_stack(device))
    table = new_table("part", "state", "", rigid=["part", "state"])
    for finding in software + stack:
        state = Text(finding.state, _COLOURS[finding.state])
        table.add_row(finding.part, state, printable(finding.detail))
    terminal.show(table, "")

    faults = [finding.part for finding in stack if finding.state in ("missing", "broken")]
    if not faults:
        terminal.say("The GPU is ready.")
    elif "driver" in faults:
        terminal.say("There is no GPU to use, so gpurt runs on the CPU.")
        terminal.say("On a machine with an NVIDIA GPU, install its driver and run this again.")
    elif any(finding.is_curable for finding in stack):
        terminal.say(f"The GPU cannot be used in full. To fix that, {driver.remedy()}")
    else:
        terminal.say("The GPU cannot be used.")
    if (faults and "driver" not in faults) or any(f.state != "ok" for f in software):
        raise typer.Exit(1)
