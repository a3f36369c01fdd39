"""Dimensions as expressions: polynomials in symbols, and in calls that no polynomial can express.

Every function here takes numbers too, and then gives a number. So a rule is written once, and
substituting numbers for the symbols evaluates it.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

# Past these an expression is given up for a new symbol, so that no model can make one explode.
_MAX_TERMS, _MAX_DEPTH, _MAX_NUMBER = 64, 64, 1 << 64
_ENDLESS = 1 << 56  # no array is this long
_NO_SYMBOLS: frozenset[Atom] = frozenset()


@dataclass(eq=False)
class Atom:
    """An unknown, or else `function(*arguments)`. It equals only itself."""

    signed: bool = False
    label: str = ""  # the model's name for it
    varies: bool = False  # from run to run, so that it can never be taken to equal a number
    function: Callable[..., Any] | None = None
    arguments: tuple[Any, ...] = ()  # an unknown may depend on these too, in some unknown way

    def __post_init__(self) -> None:
        own = set() if self.function else {self}
        self.symbols: frozenset[Atom] = symbols_in(self.arguments) | own
        inner = (x.depth for x in self.arguments if isinstance(x, Expr) and self.function)
        self.depth: int = 1 + max(inner, default=0)

    @property
    def expr(self) -> Expr:
        return Expr({frozenset([(self, 1)]): 1})


Monomial: TypeAlias = frozenset[tuple[Atom, int]]  # atoms and their powers


class Expr:
    """A polynomial that is not constant. Two that compare equal are equal in every run."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms, self._key = terms, frozenset(terms.items())
        atoms = [atom for monomial in terms for atom, _ in monomial]
        self.symbols = _NO_SYMBOLS.union(*[atom.symbols for atom in atoms])
        self.depth = max(atom.depth for atom in atoms)
        self.atom = atoms[0] if terms == {frozenset([(atoms[0], 1)]): 1} else None  # if it is one

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __add__(self, other: Dim) -> Dim:
        return _polynomial([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr):
            scaled = ((monomial, n * other) for monomial, n in self.terms.items())
            return self if other == 1 else _polynomial(scaled)
        return _polynomial(
            (frozenset((Counter(dict(left)) + Counter(dict(right))).items()), a * b)
            for left, a in self.terms.items()
            for right, b in other.terms.items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return floor_divide(other, self)


Dim: TypeAlias = int | Expr
_calls = weakref.WeakValueDictionary[Any, Atom]()


def symbol(label: str = "", signed: bool = False, after: Iterable[Any] = ()) -> Expr:
    """A new unknown, which may depend on what it comes `after`. It is a length, or `signed`."""
    return Atom(signed, label, arguments=tuple(after)).expr


def symbols_in(values: Iterable[Any]) -> frozenset[Atom]:
    return _NO_SYMBOLS.union(*[x.symbols for x in values if isinstance(x, Expr)])


def substitute(value: Any, known: dict[Atom, Any]) -> Any:
    """The value with what is `known` of its symbols put in. The calls that it makes are added."""
    if not isinstance(value, Expr):
        return value
    if value.atom:
        return _resolve(value.atom, known)
    total = 0
    for monomial, term in value.terms.items():
        for atom, power in monomial:
            for _ in range(power):
                term *= _resolve(atom, known)
        total += term
    return (total + 2**63) % 2**64 - 2**63 if isinstance(total, int) else total  # as int64 wraps


def _resolve(atom: Atom, known: dict[Atom, Any]) -> Any:
    if atom not in known:
        if atom.function is None:
            return atom.expr
        known[atom] = atom.function(*[substitute(x, known) for x in atom.arguments])
    return known[atom]


def bindings(shapes: Iterable[Any], actual: Iterable[Iterable[Dim]]) -> dict[Atom, Any]:
    """What the symbols of some shapes, which may be None, stand for in `actual` ones."""
    return {
        dim.atom: length
        for shape, lengths in zip(shapes, actual, strict=True)
        for dim, length in zip(shape or (), lengths, strict=False)
        if type(dim) is Expr and dim.atom
    }


def shown(dim: Dim) -> int | str | None:
    """As ONNX gives a dimension: a length, the name that a model has for it, or None."""
    if isinstance(dim, int):
        return dim
    labels = {atom.label for atom in dim.symbols}
    if len(labels) > 1 or "" in labels:
        return None
    one = symbol()
    return min(labels) if substitute(dim, dict.fromkeys(dim.symbols, one)) == one else None


def is_length(value: Any) -> bool:
    """Whether it is the length of one axis, with nothing computed from it."""
    atom = value.atom if isinstance(value, Expr) else None
    return atom is not None and not atom.signed and not atom.function


def is_nonnegative(dim: Dim) -> bool:
    """Whether that is certain."""
    return all(n >= 0 and not any(atom.signed for atom, _ in m) for m, n in _terms(dim).items())


def apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, put off until all its arguments are numbers."""
    if not any(isinstance(x, Expr) for x in arguments):
        return function(*arguments)
    return _call(apply, (function, *arguments), signed=True)


def quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b`, if `b` is one term that divides each term of `a`."""
    if len(_terms(b)) != 1 or b == 0:
        return None
    if a == b:
        return 1
    ((divisor, factor),) = _terms(b).items()
    powers, terms = Counter(dict(divisor)), [(Counter(dict(m)), n) for m, n in _terms(a).items()]
    if not all(own >= powers and n % factor == 0 for own, n in terms):
        return None
    return _polynomial((frozenset((own - powers).items()), n // factor) for own, n in terms)


def floor_divide(a: Dim, b: Dim) -> Dim:
    """Division by 0 gives 0. The operator that divides is left to complain."""
    if isinstance(a, int) and isinstance(b, int):
        return b and a // b
    if (exact := quotient(a, b)) is not None:
        return exact
    if isinstance(b, int) and b > 0 and (whole := _terms(a).get(frozenset(), 0) // b):
        return (a - whole * b) // b + whole  # one form, so that equal strided lengths compare equal
    return _call(floor_divide, (a, b), signed=not (is_nonnegative(a) and is_nonnegative(b)))


def minimum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    for low, high in (a, b), (b, a):
        if is_nonnegative(high - low) or (isinstance(high, int) and high >= _ENDLESS):
            return low
    return _call(minimum, (a, b), signed=not (is_nonnegative(a) and is_nonnegative(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    if (low := minimum(a, b)) in (a, b):
        return b if low == a else a
    return _call(maximum, (a, b), signed=not (is_nonnegative(a) or is_nonnegative(b)))


def broadcast(*lengths: Dim) -> Dim:
    """The length that these stretch to, given that they do."""
    if len(lengths) == 1:
        return lengths[0]
    if Expr not in map(type, lengths):
        return max({*lengths} - {1}, default=1)  # type: ignore[type-var]
    found = set[Dim]()
    for n in lengths:
        nested = isinstance(n, Expr) and n.atom and n.atom.function is broadcast and n.atom
        found.update(nested.arguments if nested else [n])
    found.discard(1)
    numbers = [n for n in found if isinstance(n, int)]
    if numbers and (len(numbers) == len(found) or not any(x.varies for x in symbols_in(found))):
        return max(numbers)
    if len(found) > 1:
        return _call(broadcast, tuple(sorted(found, key=hash)), signed=False)
    return found.pop() if found else 1


def _call(function: Callable[..., Any], arguments: tuple[Any, ...], signed: bool) -> Expr:
    key = function, arguments
    atom = _calls.get(key) or _calls.setdefault(key, Atom(signed, "", False, function, arguments))
    return atom.expr if atom.depth <= _MAX_DEPTH else symbol(signed=signed, after=arguments)


def _terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {frozenset(): int(dim)}


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = {monomial: n for monomial, n in sums.items() if n}
    if not any(kept):
        return sum(kept.values())
    degree = max(sum(power for _, power in monomial) for monomial in kept)
    if max(len(kept), degree) > _MAX_TERMS or max(map(abs, kept.values())) > _MAX_NUMBER:
        return symbol(signed=True, after=[Expr(kept)])
    return Expr(kept)
