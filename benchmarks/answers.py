"""Decide whether two runtimes gave the same answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# Sums of float32 in another order. The absolute part is in units of the output's largest value.
RELATIVE, ABSOLUTE = 1e-4, 2e-5
NEAR_TIE = 1e-4
ROUGH = 0.05  # of an output's range

Check = Callable[[Any, Any], None]  # takes gpurt's result, then the peer's


class WrongAnswer(Exception):
    """Nothing is timed after one."""


def to_numpy(output: Any) -> np.ndarray:
    """From a CuPy array, a PyTorch tensor, or a ZipMap's dict for each row."""
    if isinstance(output, list):
        return np.array([[row[key] for key in sorted(row)] for row in output], np.float32)
    if hasattr(output, "cpu"):
        return output.cpu().numpy()
    return output.get() if hasattr(output, "get") else output


def check(got: Sequence[Any], want: Sequence[Any]) -> None:
    """Raise `WrongAnswer` unless the outputs agree. A label may differ where its scores tie."""
    got, want = _alike(got, want)
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        if b.dtype.kind == "f":
            same = np.isclose(a, b, RELATIVE, ABSOLUTE * np.abs(b).max(initial=0))
        else:
            same = (a == b) | _undecided(want)
        _require(same, index)


def check_roughly(got: Sequence[Any], want: Sequence[Any]) -> None:
    """For networks that round to 8 or 16 bits, where one rounding the other way moves the rest."""
    for index, (a, b) in enumerate(zip(*_alike(got, want), strict=True)):
        extent = np.abs(b).max(initial=0) if b.dtype.kind == "f" else 255 * (b.itemsize == 1)
        _require(np.isclose(a.astype(np.float64), b, 0, ROUGH * extent), index)


def _alike(*sides: Sequence[Any]) -> list[list[np.ndarray]]:
    arrays = [[to_numpy(y) for y in outputs] for outputs in sides]
    got, want = ([f"{y.dtype}{list(y.shape)}" for y in outputs] for outputs in arrays)
    if got != want:
        raise WrongAnswer(f"the outputs are {got}, expected {want}")
    return arrays


def _require(same: np.ndarray, index: int) -> None:
    if count := np.count_nonzero(~same):
        raise WrongAnswer(f"{count:,} of {same.size:,} values differ in output {index}")


def _undecided(outputs: list[np.ndarray]) -> np.ndarray | bool:
    """The rows of a classifier in which rounding may choose either of the two best classes."""
    if [y.ndim for y in outputs] != [1, 2] or outputs[1].shape[1] < 2:
        return False
    second, best = np.sort(outputs[1], axis=1)[:, -2:].T
    return best - second < NEAR_TIE
