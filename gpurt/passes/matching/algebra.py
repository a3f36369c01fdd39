"""Read written-out arithmetic as a polynomial, so that one formula matches all its spellings.

Exporters differ in the order of operands, in where constants go, and in whether they divide or
multiply by a reciprocal. Expanded into terms, those all look the same.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from gpurt.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from gpurt.graph import Node
from gpurt.passes.matching.patterns import Patterns

Monomial = frozenset[tuple[str, int]]  # values and their powers, which may be negative

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Reciprocal")
_DEPTH = 6  # nodes; no formula that is looked for lies deeper
_MAX_TERMS = 16
_TOLERANCES = {BFLOAT16: 8e-3, FLOAT16: 1e-3, FLOAT32: 2e-5, FLOAT64: 1e-14}  # of a coefficient


@dataclass(frozen=True)
class Polynomial:
    """What cancels is kept, with a coefficient or power of 0: it may broadcast, or be infinite."""

    terms: dict[Monomial, float]

    def __add__(self, other: Polynomial | float) -> Polynomial:
        terms = dict(self.terms)
        for monomial, coefficient in _lifted(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return Polynomial(terms)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | float) -> Polynomial:
        product = Polynomial({})
        for left, a in self.terms.items():
            for right, b in _lifted(other).terms.items():
                powers = Counter(dict(left))
                powers.update(dict(right))
                product += Polynomial({frozenset(powers.items()): a * b})
        return product

    def inverse(self) -> Polynomial | None:
        (monomial, coefficient), *others = self.terms.items()
        if others or not coefficient:
            return None
        return Polynomial({frozenset((name, -n) for name, n in monomial): 1 / coefficient})

    def names(self) -> set[str]:
        return {name for monomial in self.terms for name, _ in monomial}

    def matches(self, other: Polynomial, dtype: np.dtype) -> bool:
        return self.terms.keys() == other.terms.keys() and all(
            math.isclose(value, other.terms[monomial], rel_tol=_TOLERANCES[dtype])
            for monomial, value in self.terms.items()
        )


def variable(name: str, power: int = 1) -> Polynomial:
    return Polynomial({frozenset([(name, power)]): 1.0})


def _lifted(x: Polynomial | float) -> Polynomial:
    return x if isinstance(x, Polynomial) else Polynomial({frozenset(): x})


def expand(
    patterns: Patterns, name: str, atoms: Collection[str], rank: int | None, depth: int = _DEPTH
) -> Polynomial:
    """The value in terms of `atoms`, which have `rank`, and of whatever else is not arithmetic."""
    if (number := patterns.scalar(name, rank)) is not None:
        return _lifted(number)
    if name in atoms or not depth or not (node := patterns.producer(name, *_ARITHMETIC)):
        return variable(name)
    operands = [expand(patterns, x, atoms, rank, depth - 1) for x in node.inputs]
    result = _applied(node.op_type, operands[0], operands[-1])
    return result if result and len(result.terms) <= _MAX_TERMS else variable(name)


def _applied(op_type: str, a: Polynomial, b: Polynomial) -> Polynomial | None:
    match op_type:
        case "Add":
            return a + b
        case "Sub":
            return a - b
        case "Mul":
            return a * b
        case "Neg":
            return a * -1
        case "Reciprocal":
            return a.inverse()
        case "Div":
            return (inverse := b.inverse()) and a * inverse
    if b == _lifted(2):
        return a * a
    return a * a * a if b == _lifted(3) else None


def is_formula(patterns: Patterns, name: str, expected: Polynomial, like: str) -> bool:
    """Whether the value is `expected`. Its variables have the rank and dtype of `like`."""
    type_ = patterns.graph.tensor(like)
    found = expand(patterns, name, expected.names(), type_.rank)
    return found.matches(expected, type_.dtype)


def sources(patterns: Patterns, name: str) -> Iterator[str]:
    """The values that `name` is computed from by a little arithmetic, nearest first."""
    level = [name]
    for _ in range(_DEPTH):
        producers = filter(None, (patterns.producer(x, *_ARITHMETIC) for x in level))
        level = list(dict.fromkeys(x for node in producers for x in node.inputs))
        yield from (x for x in level if x not in patterns.graph.constants)


def uses(patterns: Patterns, name: str) -> Iterator[Node]:
    """The nodes that compute something from `name` by a little arithmetic, nearest first."""
    level = [name]
    for _ in range(_DEPTH):
        readers = (node for x in level for node in patterns.readers[x])
        nodes = list(dict.fromkeys(node for node in readers if node.op_type in _ARITHMETIC))
        yield from nodes
        level = [node.outputs[0] for node in nodes]
