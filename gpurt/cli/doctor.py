"""`gpurt doctor`: check each part of the GPU stack by using it, from the driver up."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
import onnx.parser
import typer
from rich.text import Text

import gpurt
from gpurt.cli import terminal
from gpurt.devices import selection
from gpurt.devices.cuda.support import driver
from gpurt.errors import InputError
from gpurt.insight.layout import new_table
from gpurt.insight.units import byte_size
from gpurt.options import thread_count
from gpurt.printing import printable

_COLOURS = {"ok": "green", "missing": "yellow", "broken": "red", "skipped": "dim"}


@dataclass(frozen=True)
class Finding:
    part: str
    state: Literal["ok", "missing", "broken", "skipped"]
    detail: str = ""

    @property
    def is_curable(self) -> bool:
        """Whether an install could help, as it cannot if a GPU is full, absent or too old."""
        hardware = any(sign in self.detail for sign in ("is no GPU", "out of memory", "too old"))
        return self.state in ("missing", "broken") and not hardware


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
    software = [_examine("gpurt", _versions), _examine("CPU", _cpu)]
    stack = list(_gpu_stack(device))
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


def _gpu_stack(device: str) -> Iterator[Finding]:
    """A finding for each part. One that cannot work without an earlier one is skipped."""
    with contextlib.suppress(Exception):  # reported below; it may be what brings the driver in
        import cupy  # noqa: F401
    absent, version = driver.why_no_gpu(), driver.driver_version()
    supports = "supports CUDA {}.{}".format(*version) if version else "its version is unknown"
    yield Finding("driver", "missing", absent) if absent else Finding("driver", "ok", supports)

    adds = partial(_check_operator, device, "Add", np.add)
    multiplies = partial(_check_operator, device, "MatMul", np.matmul)
    checks: list[tuple[str, Callable[[], str], set[str]]] = [
        ("CuPy", _cupy, set()),
        ("NVRTC", _nvrtc, {"CuPy"}),
        ("GPU", _gpus, {"driver", "CuPy"}),
        ("test kernel", lambda: f"compiled, and gave the right sum on {adds()}", {"GPU", "NVRTC"}),
        ("cuBLAS", lambda: f"gave the right product on {multiplies()}", {"test kernel"}),
    ]
    working = set() if absent else {"driver"}
    for part, check, needs in checks:
        finding = _examine(part, check) if needs <= working else Finding(part, "skipped")
        if finding.state == "ok":
            working.add(part)
        yield finding


def _examine(part: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(part, "ok", check())
    except Exception as error:  # a broken CUDA install fails in every way there is
        if isinstance(error, ModuleNotFoundError) and error.name == part.lower():
            return Finding(part, "missing", "it is not installed")
        cause = " ".join(str(error).split()).split("; run `")[0][:300]
        absent = any(sign in cause for sign in ("No such file", "Failure finding", "not find"))
        return Finding(part, "missing" if absent else "broken", cause)


def _versions() -> str:
    libraries = f"numpy {np.__version__}, onnx {onnx.__version__}"
    return f"{gpurt.__version__} with Python {platform.python_version()}, {libraries}"


def _cpu() -> str:
    import numba

    _check_operator("cpu", "MatMul", np.matmul)
    return f"{thread_count(gpurt.SessionOptions())} threads, Numba {numba.__version__}"


def _cupy() -> str:
    import cupy

    if len(builds := driver.installed_cupys()) > 1:
        raise RuntimeError(f"{' and '.join(builds)} are installed over each other")
    return " ".join([*builds, cupy.__version__])


def _nvrtc() -> str:
    import cupy

    return "{}.{}".format(*cupy.cuda.nvrtc.getVersion())


def _gpus() -> str:
    import cupy

    def describe(index: int) -> str:
        gpu = cupy.cuda.runtime.getDeviceProperties(index)
        memory, capability = byte_size(gpu["totalGlobalMem"]), f"sm_{gpu['major']}{gpu['minor']}"
        return f"cuda:{index} is {gpu['name'].decode()} ({memory}, {capability})"

    return "; ".join(map(describe, range(cupy.cuda.runtime.getDeviceCount())))


def _check_operator(device: str, operator: str, expected: Callable[..., np.ndarray]) -> str:
    """Run one operator as a user's model would, and return where it ran."""
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    source = f"{header} g (float[N, N] x) => (float[N, N] y) {{ y = {operator}(x, x) }}"
    session = gpurt.InferenceSession(onnx.parser.parse_model(source), device=device)
    x = np.arange(32 * 32, dtype=np.float32).reshape(32, 32) % 7  # small integers are exact
    if not np.array_equal(session.run(None, {"x": x})[0], expected(x, x)):
        raise RuntimeError(f"{operator} gave a wrong answer on {session.device}")
    return session.device
