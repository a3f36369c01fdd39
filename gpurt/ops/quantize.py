"""Linear quantisation: `real = (quantised - zero_point) * scale`.

`quantize`, `dequantize` and `along` are also the parts of the operators that compute on quantised
tensors. Each of the first two is one pass over memory.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.errors import InputError
from gpurt.ops.axes import axis_of
from gpurt.ops.facts import Operand, Rows, any_axis, same_shape
from gpurt.ops.narrow import converted
from gpurt.ops.registry import op
from gpurt.ops.rules import RuleOperator, widened

A = TypeVar("A", Array, Array | None)


def quantize(
    xp: Namespace, x: Array, scale: Array, zero_point: Array | None, dtype: np.dtype
) -> Array:
    """`x / scale`, rounded, shifted and saturated. The parameters broadcast; see `along`."""
    return f.evaluate(xp, _quantized, x, scale, *_present(zero_point), dtype=dtype)


def dequantize(xp: Namespace, x: Array, scale: Array, zero_point: Array | None) -> Array:
    return f.evaluate(xp, _dequantized, x, scale, *_present(zero_point), dtype=dtypes.FLOAT32)


def recode(
    xp: Namespace, rule: f.Rule | None, x: Array, *parameters: Array | None, **settings: Any
) -> Array:
    """`rule` between two codings in one pass, given each one's scalar scale and zero point."""
    scalars = [xp.zeros((), x.dtype) if p is None else p.reshape(()) for p in parameters]
    return f.evaluate(xp, _recoded, x, *scalars, inner=rule, **settings)


def along(parameter: A, shape: tuple[int, ...], axis: int) -> A:
    """A scale or zero point (or None), per tensor or per axis, made to broadcast to `shape`."""
    if parameter is None or parameter.size == 1:
        return parameter if parameter is None else parameter.reshape(())
    axis = axis_of(axis, len(shape))
    if parameter.shape != (shape[axis],):
        found = list(parameter.shape)
        raise InputError(f"expected 1 or {shape[axis]} scales and zero points, got shape {found}")
    return parameter.reshape(parameter.shape + (1,) * (len(shape) - axis - 1))


def _present(array: Array | None) -> tuple[Array, ...]:
    return () if array is None else (array,)


def _quantized(
    x: Term,
    scale: Term,
    zero_point: Term | None = None,
    *,
    dtype: np.dtype,
    saturate: int = 1,
    precision: np.dtype = dtypes.FLOAT32,
) -> Term:
    x, scale = (widened(converted(term, precision)) for term in (x, scale))
    y = widened(converted(x / scale, precision))
    whole = dtypes.storage(dtype).kind != "f"
    y = f.rint(y) if whole else y
    y = y + zero_point.astype(y.dtype) if zero_point else y
    if whole:
        y = f.clamp(y, ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
        return y.astype(dtypes.storage(dtype))
    return converted(y, dtype, bool(saturate))


def _dequantized(x: Term, scale: Term, zero_point: Term | None = None, *, dtype: np.dtype) -> Term:
    if zero_point:
        exact = np.int64 if x.dtype == dtypes.INT32 else np.float32
        x = x.astype(exact) - zero_point.astype(exact)
    return converted(x.astype(np.float32) * scale.astype(np.float32), dtype)


def _recoded(x: Term, *parameters: Term, inner: f.Rule | None, **settings: Any) -> Term:
    real = _dequantized(x, *parameters[:2], dtype=dtypes.FLOAT32)
    y = inner(real, **settings) if inner else real
    return _quantized(y, *parameters[2:], dtype=parameters[3].dtype)


@dataclass(frozen=True)
class _Linear(RuleOperator):
    """With one scale for the whole tensor these operators are elementwise, and can be fused."""

    keywords = (*RuleOperator.keywords, "axis", "block_size")

    def is_formula(self, in_types: Any) -> bool:
        return all(type_.size == 1 for type_ in in_types[1:] if type_)

    def trace(self, inputs: Any, **keywords: Any) -> Term:
        x, *parameters = inputs
        return self.rule(x, *[p.shaped("scalar", x) for p in parameters if p], **keywords)

    def __call__(self, xp: Namespace, **keywords: Any) -> Callable[..., Array]:
        if self.is_formula(keywords["in_types"]):
            return super().__call__(xp, **keywords)
        rule = partial(self.rule, **keywords)
        axis = 1 if keywords["axis"] is None else keywords["axis"]
        return partial(_spread, xp, rule, axis, keywords["block_size"] or 0)


def _spread(
    xp: Namespace, rule: f.Rule, axis: int, block_size: int, x: Array, *parameters: Array
) -> Array:
    """Apply `rule`, with each scale and zero point spread over the elements that share it."""
    given = [p for p in parameters if p is not None]
    if not block_size or all(p.size == 1 and p.ndim <= 1 for p in given):
        return f.evaluate(xp, rule, x, *[along(p, x.shape, axis) for p in given])

    axis = axis_of(axis, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    blocks = -(-length // block_size)
    for p in given:
        if (found := list(p.shape)) != (expected := [*before, blocks, *after]):
            raise InputError(f"expected scales and zero points of shape {expected}, got {found}")
    if length % block_size:
        block_of = xp.arange(length) // block_size
        return f.evaluate(xp, rule, x, *[p.take(block_of, axis) for p in given])
    split = x.reshape(*before, blocks, block_size, *after)
    y = f.evaluate(xp, rule, split, *[xp.expand_dims(p, axis + 1) for p in given])
    return y.reshape(x.shape)


def quantize_linear(*inputs: Term, out_types: Any, saturate: int = 1, **_: Any) -> Term:
    return _quantized(*inputs, dtype=out_types[0].dtype, saturate=saturate)


def quantize_linear_23(
    *inputs: Term, in_types: Any, out_types: Any, saturate: int, precision: int, **_: Any
) -> Term:
    """The division has the precision of the scale, unless another is named."""
    chosen = dtypes.from_onnx(precision) if precision else in_types[1].dtype
    if chosen not in (dtypes.FLOAT16, ml_dtypes.bfloat16):
        chosen = np.result_type(dtypes.storage(chosen), np.float32)
    return _quantized(*inputs, dtype=out_types[0].dtype, saturate=saturate, precision=chosen)


def dequantize_linear(*inputs: Term, out_types: Any, **_: Any) -> Term:
    return _dequantized(*inputs, dtype=out_types[0].dtype)


def _rows(x: Operand, *parameters: Operand | None, axis: int = 1, block_size: int = 0) -> Rows:
    if all(p.size == 1 for p in parameters if p):
        return any_axis(x)
    return [] if block_size else [x.beside(axis)]


_FACTS: dict[str, Any] = {
    "prepared": True,
    "exact": True,
    "taped": True,
    "shape": same_shape,
    "rows": _rows,
}


op("QuantizeLinear", **_FACTS)(_Linear(quantize_linear))
op("QuantizeLinear", since=23, **_FACTS)(_Linear(quantize_linear_23))
op("DequantizeLinear", weights=[0, 1, 2], **_FACTS)(_Linear(dequantize_linear))


@op("DynamicQuantizeLinear", taped=True, shape=lambda x: [x.shape if x.has_rank else None, (), ()])
def dynamic_quantize_linear(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    if x.ndim > 2 and not x.flags.c_contiguous and xp.moveaxis(x, 1, -1).flags.c_contiguous:
        codes, scale, zero_point = xp.kernels.quantize.over_range(xp, xp.moveaxis(x, 1, -1))
        return xp.moveaxis(codes, -1, 1), scale, zero_point  # an image stays channels-last
    return xp.kernels.quantize.over_range(xp, x)
