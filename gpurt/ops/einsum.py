"""Einsum, as a series of matrix products."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.ops.facts import Operand, Rows
from gpurt.ops.reductions import fold
from gpurt.ops.registry import op
from gpurt.symbols import broadcast
from gpurt.types import Shape, TensorType, Type

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_FIRST_DOT = 0x100  # the axes that an ellipsis stands for are labelled from this character on


class _Operand(NamedTuple):
    array: Array
    labels: str


def _result_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    """ONNX's own rule is not used: in onnx 1.23 it never returns from some malformed equations."""
    dtype, *others = {type_.dtype if isinstance(type_, TensorType) else None for type_ in types}
    if others or dtype is None or dtypes.storage(dtype).kind not in "iuf":
        raise ModelError(f"its inputs are {', '.join(map(str, types))}, expected one numeric type")
    return [TensorType(dtype)]


def _shape(*inputs: Operand, equation: str) -> Shape:
    terms, output = parse(equation, tuple(x.rank for x in inputs))
    axes = list(zip("".join(terms), (n for x in inputs for n in x.shape), strict=True))
    return tuple(broadcast(*(n for own, n in axes if own == label)) for label in output)


def _rows(*inputs: Operand, equation: str) -> Rows:
    terms, output = parse(equation, tuple(x.rank for x in inputs))
    return [[term.index(label) for label in output if term.count(label) == 1] for term in terms]


@op("Einsum", since=12, widen_half=True, types=_result_type, shape=_shape, rows=_rows)
def einsum(xp: Namespace, *arrays: Array, equation: str) -> Array:
    terms, output = parse(equation, tuple(x.ndim for x in arrays))
    lengths = _lengths(arrays, terms)
    operands = [_distinct(xp, x, term, lengths) for x, term in zip(arrays, terms, strict=True)]

    def needed(*without: int) -> set[str]:
        return set(output).union(*(x.labels for i, x in enumerate(operands) if i not in without))

    def cost(pair: tuple[int, int]) -> int:
        labels = set(operands[pair[0]].labels + operands[pair[1]].labels) & needed(*pair)
        return math.prod(lengths[label] for label in labels)

    for i, operand in enumerate(operands):
        operands[i] = _summed(xp, operand, needed(i))
    while len(operands) > 1:  # always the pair with the smallest result
        i, j = min(itertools.combinations(range(len(operands)), 2), key=cost)
        operands[i] = _contracted(xp, operands[i], operands[j], needed(i, j), lengths)
        del operands[j]
    return _arranged(operands[0], output)


@functools.lru_cache(256)
def parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[str], str]:
    """A label for each axis of each input, and of the output."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks) or not all(map(_TERM.fullmatch, [*terms, right])):
        raise ModelError(f"'{equation}' is not an equation of {len(ranks)} inputs")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if any(n < 0 or (n and "..." not in term) for term, n in zip(terms, spare, strict=True)):
        raise InputError(f"'{equation}' does not fit inputs of ranks {list(ranks)}")
    dots = "".join(chr(_FIRST_DOT + i) for i in range(max(spare)))
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, spare, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = right.replace("...", dots)
    if len(set(output)) < len(output) or not set(output) <= set("".join(terms)):
        raise ModelError(f"the output of '{equation}' repeats a label, or has one of its own")
    return terms, output


def _lengths(arrays: Sequence[Array], terms: list[str]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for x, term in zip(arrays, terms, strict=True):
        for label, length in zip(term, x.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                name = f"'{label}'" if label.isascii() else "an axis of the ellipsis"
                raise InputError(f"{name} has lengths {lengths[label]} and {length}")
    return lengths


def _distinct(xp: Namespace, x: Array, labels: str, lengths: dict[str, int]) -> _Operand:
    """With the diagonal for a repeated label, and without the axes that only broadcast."""
    for label in sorted(set(labels)):
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            if x.shape[first] != x.shape[last]:
                raise InputError(f"'{label}' has lengths {x.shape[first]} and {x.shape[last]}")
            x = xp.diagonal(x, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    kept = "".join(label for label, n in zip(labels, x.shape, strict=True) if n == lengths[label])
    return _Operand(x.reshape([lengths[label] for label in kept]), kept)


def _summed(xp: Namespace, operand: _Operand, needed: set[str]) -> _Operand:
    x, labels = operand
    if not (axes := [i for i, label in enumerate(labels) if label not in needed]):
        return operand
    kept = "".join(label for label in labels if label in needed)
    return _Operand(fold(xp, x, axes, "add").squeeze(tuple(axes)), kept)


def _contracted(
    xp: Namespace, a: _Operand, b: _Operand, needed: set[str], lengths: dict[str, int]
) -> _Operand:
    batch = "".join(label for label in a.labels if label in b.labels and label in needed)
    inner = "".join(label for label in a.labels if label in b.labels and label not in needed)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)

    def matrices(x: _Operand, *sides: str) -> Array:
        shape = [math.prod(lengths[label] for label in group) for group in (*batch, *sides)]
        return _arranged(x, batch + "".join(sides)).reshape(shape)

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    product = xp.kernels.gemm.matmul(xp, left, right) if inner else left * right
    labels = batch + rows + columns
    return _Operand(product.reshape([lengths[label] for label in labels]), labels)


def _arranged(x: _Operand, labels: str) -> Array:
    return x.array.transpose([x.labels.index(label) for label in labels])
