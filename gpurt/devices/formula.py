"""Elementwise computations as data, which either backend can run in one pass over memory.

A *rule* is a Python function of `Term`s, such as `lambda x: x * maximum(x, 0)`. Calling it computes
nothing: it records *primitives*, which `Formula.of` lists in order. Each primitive exists by the
same name in `cpu/support/primitives.py` and in `kernels_cuda/primitives.cuh`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.forks import cached_property

Shape = tuple[int, ...]
Rule = Callable[..., "Term"]
BOOL = np.dtype(bool)

DIVISIONS = ("integer_divide", "integer_fmod", "integer_mod")  # the primitives that can fail
DIVISION_BY_ZERO = "integer division by zero"


def call(primitive: str, *operands: Any, dtype: np.dtype | None = None) -> Term:
    """Apply a primitive to operands of one dtype, which Python numbers among them take on."""
    terms = _terms(operands)
    return Term(dtype or terms[0].dtype, primitive, terms)


def _terms(operands: Sequence[Any]) -> tuple[Term, ...]:
    found = {x.dtype for x in operands if isinstance(x, Term)}
    if len(found) != 1:
        raise TypeError(f"expected inputs of one type, got {' and '.join(sorted(map(str, found)))}")
    (dtype,) = found
    return tuple(x if isinstance(x, Term) else literal(x, dtype) for x in operands)


def _method(primitive: str, dtype: np.dtype | None = None) -> Callable[..., Term]:
    return lambda *operands: call(primitive, *operands, dtype=dtype)


def _reflected(primitive: str) -> Callable[..., Term]:
    return lambda right, left: call(primitive, left, right)


@dataclass(eq=False, repr=False)
class Term:
    """An input, a literal of one element, or a primitive of other terms.

    Arithmetic is defined for float32, float64 and the integers; float16 can only be converted.
    """

    dtype: np.dtype
    primitive: str = ""
    operands: tuple[Term, ...] = ()
    value: np.ndarray | None = None
    origin: str = ""  # in a fused chain, the node to blame if not the first
    serial: int = field(default_factory=itertools.count().__next__)

    __array_ufunc__ = None  # so that a numpy scalar on the left defers to the methods below
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __and__, __or__, __xor__ = _method("bitwise_and"), _method("bitwise_or"), _method("bitwise_xor")
    __neg__, __abs__, __invert__ = _method("negative"), _method("absolute"), _method("invert")
    __lt__, __le__ = _method("less", BOOL), _method("less_equal", BOOL)
    __gt__, __ge__ = _method("greater", BOOL), _method("greater_equal", BOOL)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def astype(self, dtype: Any) -> Term:
        """Floats truncate to integers: NaN to 0, saturating at 32 or 64 bits, wrapping below."""
        if self.dtype == dtype:
            return self
        if self.value is not None and np.can_cast(self.dtype, dtype):
            return literal(self.value, dtype)
        return Term(np.dtype(dtype), "convert", (self,))

    def view(self, dtype: Any) -> Term:
        """The same bits as another type of the same size."""
        return Term(np.dtype(dtype), "reinterpret", (self,))

    def shaped(self, requirement: str, other: Term) -> Term:
        """This term, once its shape has met one of the `REQUIREMENTS` beside `other`'s."""
        return Term(self.dtype, requirement, (self, other))

    def ancestry(self, stop: Callable[[Term], object] = lambda _: False) -> list[Term]:
        """This term and those that it is made of, operands first."""
        found, pending = set(), [self]
        while pending:
            if (term := pending.pop()) not in found and not stop(term):
                found.add(term)
                pending.extend(term.operands)
        return sorted(found, key=lambda term: term.serial)


def literal(value: Any, dtype: Any) -> Term:
    with np.errstate(over="ignore"):
        return Term(np.dtype(dtype), value=np.array(value, dtype))


def where(condition: Term, a: Any, b: Any) -> Term:
    choices = _terms((a, b))
    return Term(choices[0].dtype, "where", (condition, *choices))


equal, not_equal = _method("equal", BOOL), _method("not_equal", BOOL)
maximum, minimum = _method("maximum"), _method("minimum")  # NaN wins
exp, expm1, log1p, rint = _method("exp"), _method("expm1"), _method("log1p"), _method("rint")
erf, sigmoid, copysign = _method("erf"), _method("sigmoid"), _method("copysign")
gelu, sqrt = _method("gelu"), _method("sqrt")


def clamp(x: Term, low: Any, high: Any) -> Term:
    """`high` wins if the bounds cross, and NaN wins over everything."""
    return call("clamp", x, low, high)


def _scalar(shape: Shape, _: Shape) -> Shape:
    if any(length != 1 for length in shape):
        raise InputError(f"expected a scalar, got shape {list(shape)}")
    return ()


def _within(shape: Shape, other: Shape) -> Shape:
    if _broadcast(shape, other) != other:
        raise InputError(f"expected a shape that broadcasts to {list(other)}, got {list(shape)}")
    return shape


def _matching(shape: Shape, other: Shape) -> Shape:
    if shape != other:
        raise InputError(f"expected equal shapes, got {list(other)} and {list(shape)}")
    return shape


@functools.lru_cache(1024)
def _broadcast(*shapes: Shape) -> Shape:
    longest = max(shapes, key=len)
    if {*shapes} <= {longest, longest[-1:], ()}:  # as with a bias or a literal
        return longest
    result = []
    for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(stretched := set(lengths) - {1}) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise InputError(f"expected shapes that broadcast together, got {listed}")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result[::-1])


# Primitives that pass on their first operand, and are there for what they demand of its shape.
REQUIREMENTS = {"scalar": _scalar, "within": _within, "matching": _matching}


class Instruction(NamedTuple):
    primitive: str
    operands: tuple[int, ...]
    dtype: np.dtype
    origin: str = ""

    def failure(self, message: object) -> InputError:
        return InputError(f"at {self.origin}: {message}" if self.origin else str(message))


@dataclass(frozen=True, eq=False)
class Formula:
    """Values are numbered: the inputs, the literals, then one for each step."""

    inputs: tuple[np.dtype, ...]
    literals: tuple[np.ndarray, ...]
    steps: tuple[Instruction, ...]
    result: int

    @classmethod
    def of(cls, inputs: Sequence[Term], result: Term) -> Formula:
        terms = result.ancestry()
        literals = {term: term.value for term in terms if term.value is not None}
        numbers = {term: i for i, term in enumerate([*inputs, *literals])}
        first, steps = len(numbers), dict[Instruction, int]()
        for term in terms:
            if term.operands:
                operands = tuple(numbers[operand] for operand in term.operands)
                step = Instruction(term.primitive, operands, term.dtype, term.origin)
                numbers[term] = steps.setdefault(step, first + len(steps))
        dtypes = tuple(term.dtype for term in inputs)
        return cls(dtypes, tuple(literals.values()), tuple(steps), numbers[result])

    def applied(self, inputs: Sequence[Term]) -> Term:
        """The result for these inputs, to be part of another formula."""
        terms = [*inputs, *(Term(x.dtype, value=x) for x in self.literals)]
        for primitive, operands, dtype, origin in self.steps:
            terms.append(Term(dtype, primitive, tuple(terms[i] for i in operands), origin=origin))
        return terms[self.result]

    @cached_property
    def dtypes(self) -> list[np.dtype]:
        return [*self.inputs, *(x.dtype for x in self.literals), *(s.dtype for s in self.steps)]

    def numbered_steps(self) -> Iterator[tuple[int, Instruction]]:
        return enumerate(self.steps, len(self.inputs) + len(self.literals))

    def shapes(self, input_shapes: Sequence[Shape]) -> list[Shape]:
        """The shape of every value, or an InputError if the inputs do not go together."""
        shapes = [*input_shapes, *(x.shape for x in self.literals)]
        for step in self.steps:
            combine: Callable[..., Shape] = REQUIREMENTS.get(step.primitive, _broadcast)
            try:
                shapes.append(combine(*[shapes[i] for i in step.operands]))
            except InputError as error:
                raise step.failure(error) from None
        return shapes


def evaluate(
    xp: Namespace, rule: Rule, *arrays: Array, spare: tuple[int, ...] = (), **settings: Any
) -> Array:
    """`rule(*arrays, **settings)` in one pass, which may overwrite the `spare` arrays.

    The rule is traced once for each set of dtypes.
    """
    formula = traced(rule, *[x.dtype for x in arrays], **settings)
    return xp.kernels.elementwise.evaluator(formula, spare)(xp, *arrays)


def astype(xp: Namespace, x: Array, dtype: Any) -> Array:
    """`x` as another numpy dtype, with the same result on both devices; see `Term.astype`."""
    return x if x.dtype == dtype else evaluate(xp, Term.astype, x, dtype=dtype)


@functools.lru_cache(1024)
def traced(rule: Rule, *dtypes: np.dtype, **settings: Any) -> Formula:
    inputs = [Term(dtype) for dtype in dtypes]
    return Formula.of(inputs, rule(*inputs, **settings))
