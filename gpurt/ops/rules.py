"""Register a rule (see `gpurt/devices/formula.py`) as an operator that can be fused.

    @elementwise("LeakyRelu")
    def leaky_relu(x: Term, *, alpha: float) -> Term: ...

A rule sees float32 for float16 and for the narrow float types, and its result is rounded back.
If it has a keyword `dtype`, that receives the element type of its output.
The node `Elementwise` stands for a chain of such nodes.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices.formula import REQUIREMENTS, Formula, Rule, Term
from gpurt.graph import INTERNAL
from gpurt.ops.facts import Operand, broadcast_shapes
from gpurt.ops.narrow import converted
from gpurt.ops.registry import F, op
from gpurt.types import Shape

MAX_INPUTS = 16  # of one formula: a kernel's parameters must fit 4 KB at any rank

_FACTS: dict[str, Any] = {"prepared": True, "elementwise": True, "exact": True, "taped": True}


@dataclass(frozen=True)
class RuleOperator:
    """The `function` of a prepared operator, whose keywords are those of its rule."""

    rule: Rule
    keywords: ClassVar[tuple[str, ...]] = ("in_types", "out_types")  # wanted besides the rule's

    @property
    def __signature__(self) -> inspect.Signature:
        ours = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in self.keywords]
        every = inspect.signature(self.rule).parameters.values()
        theirs = [p for p in every if p.kind >= p.KEYWORD_ONLY and p.name not in self.keywords]
        return inspect.Signature([*ours, *theirs])

    def is_formula(self, in_types: Any) -> bool:
        """Whether `trace` can stand for a node whose inputs are numeric tensors of these types."""
        return True

    def trace(
        self, inputs: Sequence[Term | None], *, in_types: Any, out_types: Any, **attributes: Any
    ) -> Term:
        dtype = out_types[0].dtype
        if "dtype" in attributes:
            attributes["dtype"] = dtype
        return converted(self.rule(*[x and widened(x) for x in inputs], **attributes), dtype)

    def __call__(self, xp: Namespace, **keywords: Any) -> Callable[..., Array]:
        inputs = [t and Term(dtypes.storage(t.dtype)) for t in keywords["in_types"]]
        formula = Formula.of(list(filter(None, inputs)), self.trace(inputs, **keywords))
        run = partial(xp.kernels.elementwise.evaluator(formula), xp)
        if all(inputs):
            return run
        return lambda *arrays: run(*[x for x in arrays if x is not None])


def elementwise(
    name: str, since: int = 1, kind: type = RuleOperator, **facts: Any
) -> Callable[[F], F]:
    def register(rule: F) -> F:
        op(name, since=since, **_FACTS, **facts)(kind(rule))
        return rule

    return register


def widened(x: Term) -> Term:
    return x.astype(dtypes.FLOAT32) if x.dtype in dtypes.HALVES else x


def _fused_shape(*inputs: Operand, formula: Formula) -> Shape:
    shapes: list[Shape] = [*(x.shape for x in inputs), *(x.shape for x in formula.literals)]
    for step in formula.steps:
        operands = step.operands[:1] if step.primitive in REQUIREMENTS else step.operands
        scalar = step.primitive == "scalar"
        shapes.append(() if scalar else broadcast_shapes(*[shapes[i] for i in operands]))
    return shapes[formula.result]


@op("Elementwise", domain=INTERNAL, shape=_fused_shape, **_FACTS)
def fused(xp: Namespace, *, formula: Formula, spare: tuple[int, ...]) -> Callable[..., Array]:
    """The one operator that writes to inputs: to those `spare`, which nothing else can see."""
    return partial(xp.kernels.elementwise.evaluator(formula, spare), xp)
