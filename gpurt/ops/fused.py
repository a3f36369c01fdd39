"""The node that stands for a chain of elementwise nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from gpurt.devices import Array, Namespace
from gpurt.devices.formula import Formula
from gpurt.graph import INTERNAL
from gpurt.ops.registry import op


@op("Elementwise", domain=INTERNAL, prepared=True, elementwise=True, exact=True)
def fused(xp: Namespace, *, formula: Formula, spare: tuple[int, ...]) -> Callable[..., Array]:
    """The one operator that writes to inputs: to those `spare`, which nothing else can see."""
    return partial(xp.kernels.elementwise.evaluator(formula, spare), xp)
