"""Run every comparison that this machine allows, and write a table and a plot.

Answers are checked before anything is timed. The exit status is 1 if any was wrong.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import gpurt
from benchmarks import probes, workloads
from benchmarks.report import Report, heading
from benchmarks.workloads import Settings

# Each is a module with a TITLE and a `measure`.
CPU_PARTS = ("cpu", "networks", "start", "native", "native_files", "tables")
GPU_PARTS = ("floors", "gpu", "gpu_networks", "native_gpu", "host")
PARTS = (*CPU_PARTS, "memory", "weights", "scaling", *GPU_PARTS)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    for folder in options.models:
        if not folder.is_dir():
            parser.error(f"--models {folder} is not a folder")
    for folder in options.networks:
        if not (workloads.model_in(folder).is_file() and (folder / "inputs.npz").is_file()):
            parser.error(f"--networks {folder} needs inputs.npz, and model.onnx or model.tflite")
    if options.threads < 1 or not 0 < options.scale < math.inf:
        parser.error("--threads and --scale must be above 0")
    parts, asked = [], options.parts or PARTS
    if "gpu" in asked and not _obstacle("floors"):  # a simulated GPU has floors in place of times
        asked = [*asked, "floors"]
    for part in dict.fromkeys(asked):
        if not (obstacle := _obstacle(part)):
            parts.append(part)
        elif options.parts:
            parser.error(f"the {part} part cannot run: {obstacle}")
        else:
            print(f"Leaving out the {part} part: {obstacle}.", file=sys.stderr)

    chosen = options.workloads, options.models, options.networks
    report = Report(Settings(options.threads, options.scale, *chosen))
    options.out.mkdir(parents=True, exist_ok=True)
    try:
        _measure(parts, report)
    finally:  # a run that is cut short keeps what it has measured
        _write(report, options.out)
    return int(any(figure.wrong for figures in report.sections.values() for figure in figures))


def _parser() -> argparse.ArgumentParser:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, names = parser.add_argument, workloads.NAMES
    add("--parts", nargs="+", choices=PARTS, help="default: all that can run here")
    add(
        "--workloads",
        nargs="+",
        choices=names,
        default=names,
        metavar="NAME",
        help=", ".join(names),
    )
    add("--threads", type=int, default=cores, help="for each runtime (default: %(default)s)")
    add("--scale", type=float, default=1.0, help="multiplies the sizes; 0.001 is a quick trial")
    add(
        "--models",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="use DIR/NAME/model.onnx and inputs.npz for the built-in NAME; may be repeated",
    )
    add(
        "--networks",
        type=Path,
        nargs="+",
        default=[],
        metavar="DIR",
        help="also measure DIR/model.onnx or model.tflite on DIR/inputs.npz, on the CPU",
    )
    out = Path(__file__).parent / "out"
    add("--out", type=Path, default=out, metavar="DIR", help="default: benchmarks/out")
    return parser


def _obstacle(part: str) -> str | None:
    if part == "floors" and not importlib.util.find_spec("cudasim"):
        return "it takes a simulated GPU's profiler"
    if part in GPU_PARTS and gpurt.get_device() != "GPU":
        return "there is no working GPU (`gpurt doctor` says why)"
    if part in ("memory", "scaling") and not probes.available():
        return "it reads peak memory from Linux's /proc"
    return None


def _measure(parts: list[str], report: Report) -> None:
    modules = {part: importlib.import_module(f"benchmarks.{part}") for part in parts}
    if set(GPU_PARTS) & set(parts):
        report.card = importlib.import_module("benchmarks.gpu").card()
    print(report.preamble())
    for module in modules.values():
        for figure in module.measure(report.settings):
            if module.TITLE not in report.sections:
                print(heading(module.TITLE))
            report.sections.setdefault(module.TITLE, []).append(figure)
            print(report.line(figure), flush=True)


def _write(report: Report, folder: Path) -> None:
    table, picture = folder / "results.md", folder / "speed.png"
    table.write_text(report.markdown(), encoding="utf-8")
    picture.unlink(missing_ok=True)  # an earlier run's would not match the table
    if importlib.util.find_spec("matplotlib"):
        from benchmarks import plot

        plot.draw(report, picture)
    print("\nWrote", " and ".join(str(path) for path in (table, picture) if path.exists()))
