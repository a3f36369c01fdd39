"""Check the runtimes' answers, and then time them in turns."""

from __future__ import annotations

import gc
import statistics
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchmarks import answers
from benchmarks.figures import Figure, Goal, duration

ROUNDS = 7
TURN = 0.2  # seconds; a quick call is repeated for this long
BUDGET = 5.0  # seconds; a slow runtime sits out the later rounds once it has used this much
FEWEST_TURNS = 3
QUIET, LONGEST_SPIN = 0.02, 1.0  # seconds


class Absent(Exception):
    """A peer cannot take part on this machine. The message says why."""


@dataclass(frozen=True)
class Runner:
    """A loaded model with its feeds. `run` returns when the work is complete, also on a GPU."""

    run: Callable[[], Any]
    check: answers.Check = answers.check


Peer = Callable[[], Runner]  # loads the model, or raises Absent


@dataclass(frozen=True)
class Clock:
    """How long to measure for. Under a simulated GPU no time means anything."""

    scale: float = 1.0
    real: bool = True


@dataclass(frozen=True)
class Outcome:
    figures: list[Figure]
    seconds: float | None = None  # gpurt's own time


def contest(
    work: str,
    ours: Callable[[], Any],
    peers: Mapping[str, Peer],
    clock: Clock,
    goals: Mapping[str, float | None] | None = None,
) -> Outcome:
    """A figure for each peer. `goals` are the speeds to reach, as multiples of theirs."""
    figures, present, result = {}, {}, ours()
    for name, load in peers.items():
        bound = (goals or {}).get(name)
        figures[name] = Figure(work, peer=name, goal=Goal(bound) if bound else None)
        try:
            runner = load()
            theirs = runner.run()
        except Exception as error:  # one broken library must not cost the rest of a long run
            figures[name] = replace(figures[name], remark=_excuse(error))
            continue
        try:
            runner.check(result, theirs)
            if not present:  # the first run and those that are timed take different paths
                runner.check(_warm(ours), theirs)
        except answers.WrongAnswer as difference:
            return Outcome([replace(figures[name], remark=str(difference), wrong=True)])
        present[name] = runner.run

    if not clock.real:
        for name in present:
            figures[name] = replace(figures[name], remark="answers agree")
    if not clock.real or not present:
        return Outcome(list(figures.values()))
    own, *others = take_turns([ours, *present.values()], clock)
    for name, seconds in zip(present, others, strict=True):
        times = {"ours": duration(own), "theirs": duration(seconds)}
        figures[name] = replace(figures[name], value=seconds / own, **times)
    return Outcome(list(figures.values()), own)


def _excuse(error: Exception) -> str:
    kind = "absent" if isinstance(error, Absent) else f"failed with {type(error).__name__}"
    return f"{kind}: {textwrap.shorten(str(error), 200)}"


def _warm(run: Callable[[], Any]) -> Any:
    """The result of a run that is late enough to be replayed."""
    run(), run()
    return run()


def take_turns(calls: Sequence[Callable[[], Any]], clock: Clock) -> list[float]:
    """Each call's median time. They alternate, so that a machine's changing load hits them all."""
    turns: list[list[float]] = [[] for _ in calls]
    for round_ in range(ROUNDS if clock.scale >= 1 else FEWEST_TURNS):
        for call, times in zip(calls, turns, strict=True):
            if round_ < FEWEST_TURNS or sum(times) < BUDGET:
                gc.collect()
                wait_until_quiet()
                times.append(_turn(call, TURN * min(clock.scale, 1)))
    return [statistics.median(times) for times in turns]


def _turn(call: Callable[[], Any], length: float) -> float:
    """The median of a turn's calls. The first wakes the threads, so it counts only if alone."""
    times, end = [], time.perf_counter() + length
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        del result  # freeing it is not part of the call
    return statistics.median(times[1:] or times)


def wait_until_quiet() -> None:
    """Wait for the last runtime's threads to stop spinning.

    onnxruntime's and OpenMP's workers spin between calls. That makes them quick in their own
    turn, so it stays switched on; but it must not take cores from the next runtime.
    """
    end = time.perf_counter() + LONGEST_SPIN
    while time.perf_counter() < end:
        used = time.process_time()
        time.sleep(QUIET)
        if time.process_time() - used < QUIET / 10:
            return
