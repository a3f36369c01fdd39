"""What weights that stay narrow save in memory and cost in time, against the same as float32."""

from __future__ import annotations

import gc
import tracemalloc
from collections.abc import Iterator
from functools import partial

import ml_dtypes
import numpy as np

from benchmarks import runtimes
from benchmarks.builder import Builder
from benchmarks.contest import Clock, Runner, contest
from benchmarks.figures import Figure, counted, megabytes
from benchmarks.workloads import Settings

TITLE = "Narrow weights on the CPU: one dense layer, against gpurt on float32 weights"

PEER = "float32"
WIDTH, TINY_WIDTH, BLOCK, ROWS = 2048, 256, 32, (1, 256)


def measure(settings: Settings) -> Iterator[Figure]:
    if "int4" not in settings.names:
        return
    width, rng = TINY_WIDTH if settings.tiny else WIDTH, np.random.default_rng(0)
    codes = rng.integers(-8, 8, (width, width)).astype(ml_dtypes.int4)
    scales = rng.random((width // BLOCK, width), np.float32) / width
    models = _layer(codes, scales), _layer(codes.astype(np.float32) * scales.repeat(BLOCK, 0))
    narrow, wide = (runtimes.session(model, "cpu", settings.threads) for model in models)

    ours, theirs = (_held(model, settings.threads) for model in models)
    work = f"int4, {width} by {width}"
    yield Figure(work, megabytes(ours), PEER, megabytes(theirs), ours / theirs, "× the memory")
    for rows in ROWS:
        feeds = {"X": rng.standard_normal((rows, width), np.float32)}
        peers = {PEER: partial(Runner, runtimes.running(wide, feeds))}
        run = runtimes.running(narrow, feeds)
        yield from contest(f"{work}, {counted(rows)}", run, peers, Clock(settings.scale)).figures


def _layer(weights: np.ndarray, scales: np.ndarray | None = None) -> bytes:
    net, w = Builder({"X": np.zeros((1, len(weights)), np.float32)}), weights
    if scales is not None:
        w = net.op("DequantizeLinear", weights, scales, axis=0, block_size=BLOCK)
    y = net.op("MatMul", "X", w)
    return net.output(y, np.float32, None, weights.shape[1]).model().SerializeToString()


def _held(model: bytes, threads: int) -> int:
    """The bytes of Python's and numpy's memory that a session keeps between runs."""
    tracemalloc.start()
    session = runtimes.session(model, "cpu", threads)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del session
    return held
