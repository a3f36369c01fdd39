"""The `gpurt` command. Each subcommand is a function in a file of its own."""

from __future__ import annotations

import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Have SIGTERM and SIGHUP clean up as Ctrl-C does, unless they are ignored or handled."""

    def stop(number: int, _: object) -> None:
        for each in ours:
            signal.signal(each, signal.SIG_IGN)  # a second one must not cut the clean-up short
        raise SystemExit(128 + number)

    named = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    ours = [each for each in named if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for each in ours:
        signal.signal(each, stop)
    try:
        yield
    finally:
        for each in ours:
            signal.signal(each, signal.SIG_DFL)


class _Commands(TyperGroup):
    """Turns whatever a user can cause into one message and exit status 1."""

    def invoke(self, ctx: Any) -> Any:
        try:
            with warnings.catch_warnings(), _unwinding_on_signals():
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
for command in demo, run, inspect, profile, compare, doctor:
    app.command()(command)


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
    """Run ONNX, XGBoost, LightGBM and CatBoost models on NVIDIA GPUs, or else on the CPU."""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every console has every name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    app(arguments, prog_name="gpurt")
