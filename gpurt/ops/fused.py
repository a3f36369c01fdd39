"""The node that stands for a chain of elementwise nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from gpurt.devices import Array, Namespace
from gpurt.devices.formula import REQUIREMENTS, Formula
from gpurt.graph import INTERNAL
from gpurt.ops.facts import Operand, broadcast_shapes
from gpurt.ops.registry import op
from gpurt.types import Shape


def _shape(*inputs: Operand, formula: Formula) -> Shape:
    shapes: list[Shape] = [*(x.shape for x in inputs), *(x.shape for x in formula.literals)]
    for step in formula.steps:
        operands = step.operands[:1] if step.primitive in REQUIREMENTS else step.operands
        scalar = step.primitive == "scalar"
        shapes.append(() if scalar else broadcast_shapes(*[shapes[i] for i in operands]))
    return shapes[formula.result]


@op("Elementwise", domain=INTERNAL, prepared=True, elementwise=True, exact=True, shape=_shape)
def fused(xp: Namespace, *, formula: Formula, spare: tuple[int, ...]) -> Callable[..., Array]:
    """The one operator that writes to inputs: to those `spare`, which nothing else can see."""
    return partial(xp.kernels.elementwise.evaluator(formula, spare), xp)
