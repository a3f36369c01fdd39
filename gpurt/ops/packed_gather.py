"""onnxruntime's look-up in a table of a few bits. Only the rows that are picked are unpacked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.errors import InputError, ModelError
from gpurt.ops import narrow
from gpurt.ops.axes import allocatable, axis_of, check_shape, resized
from gpurt.ops.facts import Operand
from gpurt.ops.packed_matmul import REALS, UINT8, check_bits, dequantized
from gpurt.ops.quantized_layers import DOMAIN, check_inputs
from gpurt.ops.registry import op, with_facts
from gpurt.types import Shape, TensorType, Type

_FLOATS = "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"
_CODES = tuple(map(dtypes.from_onnx, ("UINT8", "INT4", "UINT4", *_FLOATS)))


def _type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    check_inputs(types[:1], [_CODES], optional=[])
    code = types[0].dtype
    check_inputs(types, [(code,), (dtypes.INT32, dtypes.INT64), REALS, (code,)], optional=[3])
    if not _is_float(code):
        check_bits(attributes, (2, 4, 8) if code == UINT8 else (4,))
    elif any(types[3:]):
        raise ModelError("data of a float type cannot have zero points")
    if (block_size := attributes.get("block_size", 128)) < (0 if _is_float(code) else 1):
        raise ModelError(f"block_size is {block_size}, expected a positive number")
    return [TensorType(types[2].dtype)]


def _is_float(code: np.dtype) -> bool:
    return dtypes.storage(code).kind == "f"


def _unpacked(shape: Any, dtype: np.dtype, bits: int, stored: np.dtype | None) -> tuple[Any, ...]:
    """The shape of the codes that the data holds."""
    count = 8 // (dtypes.bits(stored) if stored else bits) if dtype == UINT8 else 1
    return *shape[:-1], shape[-1] * count


def _shape(
    data: Any, indices: Operand, *, gather_axis: int = 0, bits: int = 4, stored: Any = None
) -> Shape:
    axis = axis_of(gather_axis, data.rank)
    return resized(_unpacked(data.shape, data.type.dtype, bits, stored), axis, *indices.shape)


@op("GatherBlockQuantized", domain=DOMAIN, prepared=True, types=_type, shape=_shape)
@with_facts(rows=lambda data, indices: [(), range(indices.rank)])
def gather_block_quantized(
    xp: Namespace,
    *,
    in_types: Sequence[Any],
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
    stored: np.dtype | None = None,  # the data's own type, if it is as `narrow.as_stored` gives it
) -> Callable[..., Array]:
    """uint8 data and its zero points are packed. An index that is out of range picks zeros."""
    code, take = stored or in_types[0].dtype, partial(xp.kernels.gather.take, xp)
    width, usual = (bits, 2 ** (bits - 1)) if code == UINT8 else (8, 0)
    split = narrow.splitter(xp, width)
    widen = narrow.widen(xp, dtype=stored) if stored else split

    def gather(data: Array, indices: Array, scales: Array, zeros: Array | None = None) -> Array:
        axis, blocked = (axis_of(i, data.ndim) for i in (gather_axis, quantize_axis))
        if code == UINT8 and not 0 == axis < blocked == data.ndim - 1:
            raise InputError("uint8 data is gathered on its first axis and quantised on its last")
        shape = _unpacked(data.shape, in_types[0].dtype, bits, stored)
        size = block_size or max(shape[blocked], 1)
        blocks = resized(shape, blocked, -(-shape[blocked] // size))
        if (
            _is_float(code)
            and scales.ndim == data.ndim
            and scales.shape[blocked] == blocks[blocked]
        ):
            scales = xp.broadcast_to(scales, blocks)
        check_shape("scales", scales, blocks)
        check_shape("zero_points", zeros, (*blocks[:-1], -(-blocks[-1] * width // 8)))
        result = allocatable(resized(shape, axis, *indices.shape))
        if not data.size or not indices.size:
            return xp.zeros(result, scales.dtype)

        # The picks are flat, so that every axis keeps its number.
        picks = f.evaluate(xp, _wrapped, indices.reshape(-1), length=shape[axis])

        def spread(parameter: Array, unpack: Callable[[Array], Array] = lambda x: x) -> Array:
            if axis == blocked:
                return take(parameter, picks // size, axis)
            block_of = xp.upload(np.arange(shape[blocked]) // size)
            return take(unpack(take(parameter, picks, axis)), block_of, blocked)

        operands = [widen(take(data, picks, axis)), spread(scales)]
        operands += [] if zeros is None else [spread(zeros, split)]
        indices = indices.reshape(-1, *[1] * (data.ndim - axis - 1))
        y = f.evaluate(xp, _picked, indices, *operands, length=shape[axis], usual=usual)
        return y.reshape(result)

    return gather


def _is_within(indices: Term, length: int) -> Term:
    indices = indices.astype(np.int64)
    return (indices >= -length) & (indices < length)


def _wrapped(indices: Term, *, length: int) -> Term:
    indices = f.where(_is_within(indices, length), indices, 0).astype(np.int64)
    return f.where(indices < 0, indices + length, indices)


def _picked(indices: Term, *quantized: Term, length: int, usual: int) -> Term:
    return f.where(_is_within(indices, length), dequantized(*quantized, usual=usual), 0)
