"""Run a model on two devices, and find the first value on which they differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.engine import Engine
from gpurt.graph import Node
from gpurt.insight.names import value_names

_EXAMPLES = 5


@dataclass(frozen=True)
class Tolerance:
    """As in `numpy.isclose`. What is None follows from each value's type."""

    relative: float | None = None
    absolute: float | None = None

    def of(self, dtype: np.dtype) -> tuple[float, float]:
        relative, absolute = (1e-2, 1e-2) if dtype.itemsize <= 2 else (1e-3, 1e-4)
        return (
            relative if self.relative is None else self.relative,
            absolute if self.absolute is None else self.absolute,
        )


@dataclass
class Verdict:
    """How one value compares."""

    name: str
    node: Node | None  # that computes it
    elements: int = 0
    differing: int = 0
    largest_gap: float | None = None  # between finite floats
    # The first few: where each is, the reference's element, and the other device's.
    examples: list[tuple[str, str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Comparison:
    outputs: list[Verdict]
    values: list[Verdict]  # everything that both devices compute, in order, and the outputs last

    @property
    def first_difference(self) -> Verdict | None:
        return next((verdict for verdict in self.values if verdict.differing), None)

    def after(self, earlier: Comparison) -> Comparison:
        """This comparison, with its outputs' figures covering an earlier one that agreed."""

        def total(a: Verdict, b: Verdict) -> Verdict:
            gaps = [gap for gap in (a.largest_gap, b.largest_gap) if gap is not None]
            return replace(b, elements=a.elements + b.elements, largest_gap=max(gaps, default=None))

        return replace(self, outputs=list(map(total, earlier.outputs, self.outputs)))


def compare(
    reference: Engine, other: Engine, feeds: Mapping[str, Any], tolerance: Tolerance
) -> Comparison:
    """The engines share one model, so that they agree on the names that lowering makes up."""
    plan = other.plan(other.outputs).graph
    producers, shown = plan.producers(), value_names(plan)

    def verdicts(names: tuple[str, ...]) -> list[Verdict]:
        found = [Verdict(shown.get(name, name), producers.get(name)) for name in names]
        results = [engine.run(names, feeds, "cpu") for engine in (reference, other)]
        for verdict, want, got in zip(found, *results, strict=True):
            for where, a, b in _leaves("", want, got):
                _judge(verdict, where, a, b, tolerance)
        return found

    # The outputs come from an ordinary run. Then every step's results are asked for as well:
    # these are written out anyway, so what is fused stays fused.
    outputs = verdicts(other.outputs)
    in_model = other.model.graph.producers()
    steps = tuple(name for name in producers if name in in_model)
    values = verdicts(steps) if steps else []
    settled = {verdict.name for verdict in values}
    extra = [verdict for verdict in outputs if verdict.differing or verdict.name not in settled]
    return Comparison(outputs, values + extra)


def _leaves(where: str, want: Any, got: Any) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Pairs of arrays of one shape. Values of unlike form give the descriptions of their forms."""
    if (forms := (_form(want), _form(got)))[0] != forms[1]:
        yield where, np.array(forms[0], object), np.array(forms[1], object)
    elif isinstance(want, list) and want and isinstance(want[0], dict):  # ZipMap's many rows
        tables = (np.array([list(row.values()) for row in rows]) for rows in (want, got))
        yield from _leaves(where, *tables)
    elif isinstance(want, list):
        for i, pair in enumerate(zip(want, got, strict=True)):
            yield from _leaves(f"{where}[{i}]", *pair)
    elif isinstance(want, dict):
        for key, value in want.items():
            yield from _leaves(f"{where}[{key!r}]", np.array(value), np.array(got.get(key)))
    elif want is not None:
        yield where, want, got


def _form(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{dtypes.name(value.dtype)}{list(value.shape)}"
    return "nothing" if value is None else f"a {type(value).__name__} of {len(value)}"


def _judge(
    verdict: Verdict, where: str, want: np.ndarray, got: np.ndarray, tolerance: Tolerance
) -> None:
    if (kind := dtypes.storage(want.dtype).kind) in "fc":
        a, b = (x.astype(np.complex128 if kind == "c" else np.float64) for x in (want, got))
        with np.errstate(all="ignore"):
            same = np.isclose(b, a, *tolerance.of(want.dtype), equal_nan=True)
            gaps = np.abs(a - b)
        largest = np.max(gaps, where=np.isfinite(gaps), initial=verdict.largest_gap or 0)
        verdict.largest_gap = float(largest)
    else:
        same = want == got
    wrong = np.flatnonzero(np.logical_not(same))
    verdict.elements += want.size
    verdict.differing += len(wrong)
    for at in wrong[: _EXAMPLES - len(verdict.examples)]:
        index = list(map(int, np.unravel_index(at, want.shape)))
        verdict.examples.append((f"{where}{index or ''}", str(want.flat[at]), str(got.flat[at])))
