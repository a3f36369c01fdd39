"""The `gpurt` command. Each subcommand is a function in a file of its own."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import gpurt
from gpurt.cli import terminal
from gpurt.cli.compare import compare
from gpurt.cli.demo import demo
from gpurt.cli.doctor import doctor
from gpurt.cli.inspect import inspect
from gpurt.cli.profile import profile
from gpurt.cli.run import run


class _Commands(TyperGroup):
    """Turns whatever a user can cause into one message and exit status 1."""

    def invoke(self, ctx: Any) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = terminal.show_warning
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # the reader has had enough, and typer leaves quietly
        except gpurt.Error as error:
            terminal.complain(error)
        except OSError as error:
            terminal.complain(f"{error.filename}: {error.strerror}" if error.filename else error)
        except MemoryError as error:
            terminal.complain(f"out of memory. {error}".strip())
        raise typer.Exit(1)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.command()(run)
app.command()(inspect)
app.command()(profile)
app.command()(compare)
app.command()(doctor)


def _show_version(asked: bool) -> None:
    if asked:
        terminal.say(f"gpurt {gpurt.__version__}")
        raise typer.Exit


@app.callback()
def _gpurt(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run ONNX models on NVIDIA GPUs, or on the CPU where there is no CUDA."""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every console has every name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    app(arguments, prog_name="gpurt")
