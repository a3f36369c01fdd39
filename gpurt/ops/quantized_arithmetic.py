"""onnxruntime's QLinearAdd and QLinearMul, each in one pass over memory.

It computes them in the units of the result, and rounds only after it has added the zero point.
Ties are common, so these rules follow its float32 steps on x86-64 to the last bit.
"""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.dtypes import FLOAT32, FLOAT64
from gpurt.ops.facts import any_axis, broadcast_shape
from gpurt.ops.quantized_layers import DOMAIN, like_first
from gpurt.ops.registry import op

_BINARY: dict[str, Any] = {
    "domain": DOMAIN,
    "taped": True,
    "types": partial(like_first, 2),
    "shape": lambda a, *rest: broadcast_shape(a, rest[2]),
    "rows": lambda a, *rest: any_axis(a, None, None, rest[2], None, None),
}


@op("QLinearAdd", **_BINARY)
def qlinear_add(xp: Namespace, *inputs: Array) -> Array:
    a, b, result = _operands(xp, *inputs)
    if _is_repeated_innermost(a[0], b[0]):  # such an operand is added to the offset first
        a, b = b, a
    return f.evaluate(xp, _sum, *a, *b, *result)


@op("QLinearMul", **_BINARY)
def qlinear_mul(xp: Namespace, *inputs: Array) -> Array:
    return f.evaluate(xp, _product, *itertools.chain(*_operands(xp, *inputs)))


def _operands(xp: Namespace, *inputs: Array) -> tuple[list[Array], ...]:
    """Each input's codes, scale and zero point, and then the scale and zero point of the result."""

    def parameters(scale: Array, zero_point: Array | None = None) -> list[Array]:
        zero_point = xp.zeros((), inputs[0].dtype) if zero_point is None else zero_point
        return [scale.reshape(()), zero_point.reshape(())]

    a, b = ([inputs[i], *parameters(*inputs[i + 1 : i + 3])] for i in (0, 3))
    return a, b, parameters(*inputs[6:])


def _is_repeated_innermost(a: Array, b: Array) -> bool:
    """Whether `a` stays the same along the last of the result's axes that is longer than 1."""
    pairs = itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)
    return next((own == 1 for own, other in pairs if (own, other) != (1, 1)), True)


def _sum(*terms: Term) -> Term:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (x.astype(FLOAT32) for x in terms)
    a_ratio, b_ratio = a_scale / scale, b_scale / scale
    offset = zero - _multiply_add(a_zero, a_ratio, b_zero * b_ratio)
    return _coded(_multiply_add(a, a_ratio, _multiply_add(b, b_ratio, offset)), terms[0].dtype)


def _product(*terms: Term) -> Term:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (x.astype(FLOAT32) for x in terms)
    return _coded((a - a_zero) * (b - b_zero) * (a_scale * b_scale / scale) + zero, terms[0].dtype)


def _multiply_add(code: Term, ratio: Term, addend: Term) -> Term:
    """As if fused: float64 holds the product exactly."""
    return (code.astype(FLOAT64) * ratio.astype(FLOAT64) + addend.astype(FLOAT64)).astype(FLOAT32)


def _coded(y: Term, dtype: np.dtype) -> Term:
    return f.clamp(f.rint(y), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
