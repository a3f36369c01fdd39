"""onnxruntime's product with weights of a few bits, which have a scale for each block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.devices.packed import CHUNK, PackedMatrix
from gpurt.errors import InputError, UnsupportedError
from gpurt.ops import narrow
from gpurt.ops.axes import allocatable, check_shape
from gpurt.ops.facts import Operand, agreed
from gpurt.ops.formals import check_positive, refuse
from gpurt.ops.quantized_layers import DOMAIN, check_inputs
from gpurt.ops.registry import op, with_facts
from gpurt.types import Shape, TensorType, Type

UINT8 = np.dtype(np.uint8)
REALS = dtypes.FLOAT32, dtypes.FLOAT16, dtypes.from_onnx("BFLOAT16")


def check_bits(attributes: Mapping[str, Any], allowed: Sequence[int] = (2, 4, 8)) -> None:
    if (bits := attributes.get("bits", 4)) not in allowed:
        raise UnsupportedError(f"bits is {bits}, expected one of {list(allowed)}")


def _product_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    check_inputs(types[:1], [REALS], optional=[])
    real = (types[0].dtype,)
    expected = [real, (UINT8,), real, (UINT8, *real), (dtypes.INT32,), real]
    check_inputs(types, expected, optional=[3, 4, 5])
    check_bits(attributes)
    refuse(weight_prepacked=attributes.get("weight_prepacked"))
    check_positive(**{name: attributes[name] for name in ("K", "N", "block_size")})
    return [TensorType(types[0].dtype)]


def _product_shape(a: Operand, *, K: int, N: int) -> Shape:
    agreed([a.shape[-1], K])
    return *a.shape[:-1], N


@op("MatMulNBits", domain=DOMAIN, types=_product_type, shape=_product_shape)
@with_facts(rows=lambda a: [a.beside(-1)], fresh=True)
def matmul_n_bits(
    xp: Namespace,
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least that will do, and the product always has full precision
    weight_prepacked: int = 0,
) -> Array:
    if a.shape[-1:] != (K,):
        raise InputError(f"A has shape {list(a.shape)}, expected a last axis of {K}")
    check_shape("the bias", bias, (N,))
    shape = allocatable((*a.shape[:-1], N))
    if not a.size or not b.size:  # empty weights stand for an adapter that is left out
        y = xp.zeros(shape, a.dtype)
        return y if bias is None else y + bias

    blocks = -(-K // block_size)
    codes = _by_column("B", b, N, blocks * -(-block_size * bits // 8))
    if zero_points is not None:
        length = -(-blocks * bits // 8) if zero_points.dtype == UINT8 else blocks
        zero_points = _by_column("zero_points", zero_points, N, length)
    scales = _by_column("scales", scales, N, blocks)
    x, weights = a.reshape(-1, K), PackedMatrix(codes, scales, zero_points, bits, block_size)
    if g_idx is None and block_size % CHUNK == 0:
        return xp.kernels.packed_gemm.matmul(xp, x, weights, bias).reshape(shape)
    y = xp.kernels.gemm.matmul(xp, x, _irregular(xp, weights, K, g_idx).T)
    return (y if bias is None else y + bias).reshape(shape)


def _by_column(name: str, x: Array, columns: int, length: int) -> Array:
    """Older files have flat scales and zero points."""
    if x.size != columns * length or (x.ndim > 1 and len(x) != columns):
        raise InputError(f"{name} has shape {list(x.shape)}, expected {columns} rows of {length}")
    return x.reshape(columns, length)


def _irregular(xp: Namespace, weights: PackedMatrix, depth: int, groups: Array | None) -> Array:
    """[columns, depth] of weights whose blocks are scattered, or cut across the kernels' chunks."""
    codes, scales, zero_points, bits, block_size = weights
    (columns, blocks), split = scales.shape, narrow.splitter(xp, bits)
    if groups is None:
        groups = xp.upload(np.arange(depth) // block_size)
    elif groups.shape not in ((depth,), (blocks * block_size,)):
        raise InputError(f"g_idx has shape {list(groups.shape)}, expected [{depth}]")
    groups = groups[:depth]
    xp.require((groups >= 0) & (groups < blocks), f"g_idx must be from 0 to {blocks - 1}")
    codes = split(codes).reshape(columns, blocks, -1)[..., :block_size].reshape(columns, -1)
    if zero_points is not None and zero_points.dtype == UINT8:
        zero_points = split(zero_points)
    spread = [
        xp.kernels.gather.take(xp, p, groups, 1) for p in (scales, zero_points) if p is not None
    ]
    return f.evaluate(xp, dequantized, codes[:, :depth], *spread, usual=2 ** (bits - 1))


def dequantized(codes: Term, scales: Term, zero_points: Term | None = None, *, usual: int) -> Term:
    centred = codes.astype(np.float32) - (zero_points.astype(np.float32) if zero_points else usual)
    return (centred * scales.astype(np.float32)).astype(scales.dtype)
