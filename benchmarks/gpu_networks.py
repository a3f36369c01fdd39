"""Transformers on the GPU beside eager PyTorch, in float32 without TF32.

These are always the built-in models, whose weights PyTorch can be given. Both sides have their
inputs and outputs on the device; onnxruntime's are numpy arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np

from benchmarks import gpu, runtimes, transformer_model, workloads
from benchmarks.contest import Clock, Runner, contest
from benchmarks.figures import Figure, counted
from benchmarks.workloads import Settings

TITLE = "Transformers on the GPU (the goals are for an H100)"

PYTORCH = "PyTorch eager"
TOKENS, GOALS = 128, {1: 2, 64: 1}  # by batch
LENGTHS, MIXED_GOAL = range(5, 45), 3
DECODED, DECODING_GOAL = 100, 2

Model = Callable[[dict[str, Any]], list[Any]]  # from feeds to outputs


def measure(settings: Settings) -> Iterator[Figure]:
    if "minilm" in settings.names:
        clock = Clock(settings.scale, real=gpu.keeps_time())
        for batch, goal in GOALS.items():
            yield from _one_shape(settings.scaled(batch), goal, settings, clock)
        yield from _mixed_lengths(settings, clock)
        yield from _decoding(settings, clock)


def _one_shape(batch: int, goal: float, settings: Settings, clock: Clock) -> list[Figure]:
    sizes = settings.encoder_sizes
    model, feeds = workloads.encoder(sizes).model, transformer_model.feeds(batch, TOKENS, sizes)
    uploaded = gpu.upload(feeds)
    ours, peers = _sides(model, lambda run: run(uploaded), settings)
    peers |= gpu.onnxruntime_peers(model, feeds, settings)
    return contest(
        f"minilm, {batch} × {TOKENS} tokens", ours, peers, clock, {PYTORCH: goal}
    ).figures


def _mixed_lengths(settings: Settings, clock: Clock) -> list[Figure]:
    sizes, lengths = settings.encoder_sizes, LENGTHS[: max(settings.scaled(len(LENGTHS)), 2)]
    shuffled = np.random.default_rng(0).permutation(lengths).tolist()
    requests = [gpu.upload(transformer_model.feeds(1, length, sizes)) for length in shuffled]

    def serve(run: Model) -> list[Any]:
        return [run(feeds)[0] for feeds in requests]

    work = f"minilm, {counted(len(requests), 'sentence')} of mixed lengths, one at a time"
    sides = _sides(workloads.encoder(sizes).model, serve, settings)
    return contest(work, *sides, clock, {PYTORCH: MIXED_GOAL}).figures


def _decoding(settings: Settings, clock: Clock) -> list[Figure]:
    """The tokens are given, so that rounding cannot send the two sides different ways."""
    sizes, count = settings.encoder_sizes, max(settings.scaled(DECODED), 3)
    steps = [gpu.upload(transformer_model.next_token(past, sizes)) for past in range(count)]
    names = transformer_model.cache_names(sizes)
    nothing = cupy.empty((1, sizes.heads, 0, sizes.hidden // sizes.heads), np.float32)

    def decode(run: Model) -> list[Any]:
        cache = [nothing] * len(names)
        for feeds in steps:
            state, *cache = run(feeds | dict(zip(names, cache, strict=True)))
        return [state, *cache]

    model = transformer_model.build(sizes, cached=True).SerializeToString()
    work = f"minilm's layers as a decoder, {counted(count, 'token')}"
    return contest(work, *_sides(model, decode, settings), clock, {PYTORCH: DECODING_GOAL}).figures


def _sides(
    model: bytes, job: Callable[[Model], list[Any]], settings: Settings
) -> tuple[Callable[[], list[Any]], dict[str, Callable[[], Runner]]]:
    def load_peer() -> Runner:
        return Runner(partial(job, runtimes.pytorch(model, settings.encoder_sizes, "cuda")))

    loaded = runtimes.session(model, "cuda", settings.threads)
    return partial(job, partial(loaded.run, None)), {PYTORCH: load_peer}
