"""Matrix products, and the determinant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices.epilogue import Activation
from gpurt.devices.formula import Term, clamp, evaluate, rint
from gpurt.errors import InputError
from gpurt.graph import INTERNAL
from gpurt.ops.axes import check_shape
from gpurt.ops.facts import Operand, Rows, agreed, batched, broadcast_shapes
from gpurt.ops.reductions import fold
from gpurt.ops.registry import op, with_facts
from gpurt.types import Shape


def product_shape(a: Shape, b: Shape) -> Shape:
    agreed([a[-1], b[-min(len(b), 2)]])
    return *broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:]


def _shape(a: Operand, b: Operand) -> Shape:
    return product_shape(a.shape, b.shape)


def _rows(a: Operand, b: Operand) -> Rows:
    return [a.beside(-1), b.beside(-min(b.rank, 2))]


def gemm_shape(a: Operand, b: Operand, *, transA: int = 0, transB: int = 0) -> Shape:
    left, right = a.shape, b.shape_or(2)
    left = (*left[:-2], *left[-2:][::-1]) if transA else left
    return product_shape(left, right[::-1] if transB else right)


def gemm_rows(a: Operand, _: Any, c: Operand | None, *, transA: int = 0) -> Rows:
    shared = c is None or all(n == 1 for n in c.shape[:-1])
    return [a.beside(-2 if transA and a.rank > 1 else -1)] if shared else []


def _integer_rows(a: Operand, of_a: Sequence[Any], others: Sequence[Any]) -> Rows:
    """Rows pass unless they have scales or zero points of their own."""
    shared = all(x.size == 1 for x in of_a if x) and all(x.rank <= 1 for x in others if x)
    return [a.beside(-1)] if shared else []


@op("MatMul", fresh=True, taped=True, weights=[0, 1], shape=_shape, rows=_rows)
def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.kernels.gemm.matmul(xp, a, b)


@op("Layer", domain=INTERNAL, taped=True, shape=_shape, rows=lambda x: [x.beside(-1)])
def layer(xp: Namespace, x: Array, weights: Array, bias: Array, *, activation: Activation) -> Array:
    return xp.kernels.gemm.layer(xp, x, weights, bias, activation)


def gemm(
    xp: Namespace,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
    any_rank: bool = False,
) -> Array:
    if b.ndim != 2 or (a.ndim != 2 and not any_rank):
        raise InputError(f"A and B have ranks {a.ndim} and {b.ndim}, expected matrices")
    a, b = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b
    # 16-bit floats are rounded once, at the end.
    y = xp.kernels.gemm.matmul(xp, a, b, np.float32 if a.dtype in dtypes.HALVES else None)
    addend = [] if c is None or beta == 0 else [c]
    if alpha == 1 and not addend and y.dtype == a.dtype:
        return y
    return evaluate(xp, _combined, y, *addend, alpha=alpha, beta=beta, dtype=a.dtype)


_GEMM = {"fresh": True, "taped": True, "weights": [0, 1], "shape": gemm_shape, "rows": gemm_rows}
op("Gemm", **_GEMM)(gemm)
op("Gemm", since=29, **_GEMM)(partial(gemm, any_rank=True))


def _combined(y: Term, c: Term | None = None, *, alpha: float, beta: float, dtype: Any) -> Term:
    factors: list[Any] = [alpha, 1.0 if c is None else beta]
    if not y.is_float and all(x.is_integer() and abs(x) < 2**63 for x in factors):
        factors = [np.int64(x).astype(dtype) for x in factors]  # so that integers stay exact
    elif not y.is_float:
        y = y.astype(np.float64)
    total = y if alpha == 1 else y * factors[0]
    if c is not None:
        c = c.shaped("within", y).astype(y.dtype)
        total = total + (c if beta == 1 else c * factors[1])
    return total.astype(dtype)


@op("MatMulInteger", since=10)
@with_facts(shape=_shape, rows=lambda a, b, a_zero, b_zero: _integer_rows(a, [a_zero], [b_zero]))
def matmul_integer(
    xp: Namespace, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    a_zero = None if a_zero is None else _per_line(a_zero, a, rows=True)
    b_zero = None if b_zero is None else _per_line(b_zero, b)
    if a.ndim == 1 or b.ndim == 1:
        a, b = (
            x if zero is None else evaluate(xp, _centered, x, zero, dtype=np.int16)
            for x, zero in ((a, a_zero), (b, b_zero))
        )
        return xp.kernels.gemm.matmul(xp, a, b, np.int32)
    # Zero points are taken off the product, so that its operands keep to eight bits.
    y, shares = xp.kernels.gemm.matmul(xp, a, b, np.int32), list[Array]()
    if a_zero is not None:
        shares += [fold(xp, b.astype(np.int32), [b.ndim - 2], "add"), a_zero]
    if b_zero is not None:
        a = (
            a.astype(np.int32)
            if a_zero is None
            else evaluate(xp, _centered, a, a_zero, dtype=np.int32)
        )
        shares += [fold(xp, a, [a.ndim - 1], "add"), b_zero]
    return evaluate(xp, _corrected, y, *shares) if shares else y


def _centered(x: Term, zero: Term, *, dtype: Any) -> Term:
    return x.astype(dtype) - zero.shaped("within", x).astype(dtype)


def _corrected(y: Term, *shares: Term) -> Term:
    """Each share is one operand's sums along the depth, and then the other's zero point."""
    for sums, zero in zip(shares[::2], shares[1::2], strict=True):
        y = y - sums * zero.shaped("within", y).astype(np.int32)
    return y


def _per_line(parameter: Array, x: Array, rows: bool = False) -> Array:
    """A scale or zero point that is one for all of `x`, or one for each of its rows or columns."""
    if parameter.size == 1:
        return parameter.reshape(())
    shaped = parameter[:, None] if rows and parameter.ndim == 1 else parameter
    if x.ndim < 2 or (shaped.ndim > 1 and shaped.shape[-1 if rows else -2] != 1):
        expected = f"one value, or one for each {'row' if rows else 'column'} of {list(x.shape)}"
        found = list(parameter.shape)
        raise InputError(f"a scale or zero point has shape {found}, expected {expected}")
    return shaped


@op("QLinearMatMul", since=10, shape=lambda *inputs: _shape(inputs[0], inputs[3]))
@with_facts(rows=lambda a, *rest: _integer_rows(a, [*rest[:2], *rest[5:]], rest[3:5]))
def quantized_matmul(
    xp: Namespace,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
    *,
    out_types: Sequence[Any],
) -> Array:
    a_scale, b_scale = _per_line(a_scale, a, rows=True), _per_line(b_scale, b)
    if a.dtype.kind == "f" or b.dtype.kind == "f":  # float8
        a = evaluate(xp, _centered, a, _per_line(a_zero, a, rows=True), dtype=np.float64)
        b = evaluate(xp, _centered, b, _per_line(b_zero, b), dtype=np.float64)
        product = xp.kernels.gemm.matmul(xp, a, b)
    else:
        product = matmul_integer(xp, a, b, a_zero, b_zero)
    y_scale, y_zero = (x.reshape(()) if x.size == 1 else x for x in (y_scale, y_zero))
    parameters = a_scale, b_scale, y_scale, y_zero
    return evaluate(xp, _requantized, product, *parameters, dtype=out_types[0].dtype)


def _requantized(product: Term, *parameters: Term, dtype: np.dtype) -> Term:
    a_scale, b_scale, y_scale, zero = (
        x.shaped("within", product).astype(np.float32) for x in parameters
    )
    y = product.astype(np.float32) * (a_scale * b_scale / y_scale)
    if dtypes.is_narrow(dtype):  # it is rounded on its way out, like every narrow result
        largest = float(ml_dtypes.finfo(dtype).max)
        return clamp(y + zero, -largest, largest)
    return clamp(rint(y) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@op("GroupedMatMul", since=29, rows=lambda x, w, groups: batched(x, None, groups))
@with_facts(shape=lambda x, w, groups, *, transB: (*groups.shape, w.shape[1 if transB else 2]))
def grouped_matmul(
    xp: Namespace, x: Array, w: Array, groups: Array, bias: Array | None = None, *, transB: int
) -> Array:
    if (x.ndim, w.ndim, groups.ndim) != (2, 3, 2):
        raise InputError("expected an input, weights and group indices of ranks 2, 3 and 2")
    weights = w.swapaxes(1, 2) if transB else w
    count, depth, columns = weights.shape
    check_shape("the input", x, (len(groups), depth))
    check_shape("the bias", bias, (count, columns))
    if not groups.size * columns:
        return xp.zeros((*groups.shape, columns), x.dtype)
    message = f"a group index is out of range, expected 0 to {count - 1}"
    return xp.kernels.grouped_gemm.matmul(xp, x, weights, groups, bias, message)


@op("Det", since=11, shape=lambda x: x.shape[:-2], rows=lambda x: [x.beside(-2, -1)])
def determinant(xp: Namespace, x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise InputError(f"the input has shape {list(x.shape)}, expected square matrices")
    batch = x.shape[:-2]
    if not x.size:
        return xp.ones(batch, x.dtype)
    # In float64, because the product of the pivots can overflow on its way to a modest result.
    matrices = x.astype(np.float64, order="C").reshape(math.prod(batch), *x.shape[-2:])
    return xp.kernels.determinant.determinants(xp, matrices).astype(x.dtype).reshape(batch)
