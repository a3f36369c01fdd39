"""Scaler, Imputer and Binarizer, lowered to column recipes; and the other feature operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.graph import INTERNAL, ML
from gpurt.ml import columns as recipes
from gpurt.ml.columns import ROUND, Action, Column, ColumnOp, in_dtype
from gpurt.ops.axes import check_choice
from gpurt.ops.builder import Builder
from gpurt.ops.facts import POINTWISE, ROWWISE, Operand, Rows, any_axis, batched, same_shape
from gpurt.ops.ml.common import numeric, row_count, working_dtype
from gpurt.ops.reductions import fold
from gpurt.ops.registry import op, with_facts
from gpurt.symbols import Dim
from gpurt.types import TensorType, Type


def _featurewise_rows(x: Operand, *, steps: Any = (), new: Any = ()) -> Rows:
    return any_axis(x) if len(steps) + len(new) == 1 else [x.beside(-1)]


@op("Columns", domain=INTERNAL, prepared=True, taped=True)
@with_facts(shape=lambda x, *, columns: (x.shape[0], len(columns)), rows=batched)
def make_columns(
    xp: Namespace,
    *,
    columns: Sequence[Column],
    in_types: Any,
    out_types: Any,
    guards: Sequence[Column] = (),
) -> Callable[..., Array]:
    """A matrix from inputs whose rows have fixed shapes. `guards` are checked but not kept."""
    sources = [TensorType(type_.dtype, type_.shape[1:]) for type_ in in_types]
    packed = recipes.pack(columns, guards)
    make = xp.kernels.columns.prepare(xp, packed, sources, out_types[0].dtype)
    flat = all(source.rank == 1 for source in sources)

    def run(*inputs: Array) -> Array:
        if len(rows := set(map(len, inputs))) > 1:
            raise InputError(f"its inputs have different numbers of rows: {sorted(rows)}")
        if not flat:
            inputs = tuple(x.reshape(len(x), math.prod(x.shape[1:])) for x in inputs)
        return make(inputs, rows.pop())

    return run


@op("Featurewise", domain=INTERNAL, prepared=True, shape=same_shape, rows=_featurewise_rows)
def featurewise(
    xp: Namespace, *, steps: Sequence[Sequence[ColumnOp]], in_types: Any, out_types: Any
) -> Callable[[Array], Array]:
    """Steps for each feature along the last axis, or one list of steps for them all."""
    packed = recipes.pack([Column(0, i, tuple(own)) for i, own in enumerate(steps)])
    source = TensorType(in_types[0].dtype, (len(steps),))
    make = xp.kernels.columns.prepare(xp, packed, [source], out_types[0].dtype)

    def run(x: Array) -> Array:
        _check_features(x, len(steps))
        return make([x.reshape(-1, len(steps))], x.size // len(steps)).reshape(x.shape)

    return run


@op("ReplaceIntegers", domain=INTERNAL, prepared=True, shape=same_shape, rows=_featurewise_rows)
def replace_integers(xp: Namespace, *, old: int, new: np.ndarray) -> Callable[[Array], Array]:
    fills = xp.upload(new if len(new) > 1 else new.reshape(()))

    def run(x: Array) -> Array:
        _check_features(x, len(new))
        return xp.where(x == np.int64(old), fills, x)

    return run


@op("Checked", domain=INTERNAL, views=True, **POINTWISE)
def checked(xp: Namespace, x: Array, *, bound: float, allow_nan: bool, message: str) -> Array:
    """`x` itself, if all of it is smaller in size than `bound`."""
    xp.require(~(xp.abs(x) >= bound) if allow_nan else xp.abs(x) < bound, message)
    return x


@op("ExceedsInteger", domain=INTERNAL, **POINTWISE)
def exceeds_integer(xp: Namespace, x: Array, *, threshold: float) -> Array:
    return (x > np.float64(threshold)).astype(x.dtype)


def _check_features(x: Array, count: int) -> None:
    if count > 1 and x.shape[-1:] != (count,):
        raise InputError(f"its input has shape {list(x.shape)}, expected {count} features")


@op("Scaler", domain=ML, lowering=True)
def scaler(
    builder: Builder, x: str, *, score_dtype: np.dtype, offset: Any = (), scale: Any = ()
) -> str:
    source = numeric(builder.tensor(x))
    offset, scale = offset if len(offset) else [0.0], scale if len(scale) else [1.0]
    if len(offset) != len(scale) and 1 not in (len(offset), len(scale)):
        raise ModelError(f"it has {len(offset)} offsets but {len(scale)} scales")
    dtype = working_dtype(source.dtype)
    first = [ROUND] if source.dtype.kind == "i" else []
    last = [ROUND] if dtype.itemsize > score_dtype.itemsize else []
    steps = [
        [*first, *in_dtype(dtype, Action.ADD, -a), *in_dtype(dtype, Action.MULTIPLY, b), *last]
        for a, b in np.broadcast(offset, scale)
    ]
    return builder.emit("Featurewise", [x], score_dtype, steps=steps)


@op("Imputer", domain=ML, lowering=True)
def imputer(builder: Builder, x: str, **attributes: Any) -> str:
    source = numeric(builder.tensor(x))
    kind = "float" if source.dtype.kind == "f" else "int64"
    old, new = attributes[f"replaced_value_{kind}"], attributes.get(f"imputed_value_{kind}s", ())
    if not len(new):
        raise ModelError(f"its input is a {source}, so it needs imputed_value_{kind}s")
    if kind == "int64":
        return builder.emit("ReplaceIntegers", [x], old=old, new=new.astype(source.dtype))
    steps = [in_dtype(source.dtype, Action.REPLACE, old, value) for value in new]
    return builder.emit("Featurewise", [x], steps=steps)


@op("Binarizer", domain=ML, lowering=True)
def binarizer(builder: Builder, x: str, *, threshold: float) -> str:
    source = numeric(builder.tensor(x))
    if source.dtype.kind == "i":
        return builder.emit("ExceedsInteger", [x], threshold=threshold)
    return builder.emit("Featurewise", [x], steps=[[(Action.EXCEEDS, threshold, 0.0)]])


def _normalizer_type(types: Sequence[Type], attributes: Any) -> list[Type]:
    check_choice("norm", attributes["norm"], ("MAX", "L1", "L2"))
    numeric(types[0])
    return [TensorType(attributes["score_dtype"])]


@op("Normalizer", domain=ML, types=_normalizer_type, **ROWWISE)
def normalizer(xp: Namespace, x: Array, *, norm: str, score_dtype: np.dtype) -> Array:
    if x.ndim not in (1, 2):
        raise InputError(f"its input has rank {x.ndim}, expected [rows, features]")
    astype = xp.kernels.elementwise.astype
    x = astype(xp, x, working_dtype(x.dtype))
    if x.size:
        sizes = x if norm == "MAX" else xp.abs(x) if norm == "L1" else xp.square(x)
        divisor = fold(xp, sizes, [x.ndim - 1], "max" if norm == "MAX" else "add")
        x = x / xp.where(divisor == 0, 1, xp.sqrt(divisor) if norm == "L2" else divisor)
    return astype(xp, x, score_dtype)


def _extractor_type(types: Sequence[Any], attributes: Any) -> list[Type]:
    x, indices = types
    if not isinstance(x, TensorType) or getattr(indices, "dtype", None) != dtypes.INT64:
        raise ModelError(f"its inputs are {x} and {indices}, expected a tensor and int64 indices")
    return [TensorType(x.dtype)]


def _extracted(x: Operand, indices: Operand) -> tuple[Dim | None, ...]:
    return *(x.shape[:-1] or (1,)), indices.size if indices.has_rank else None


@op("ArrayFeatureExtractor", domain=ML, moves=[0])
@with_facts(types=_extractor_type, shape=_extracted, rows=lambda x: [x.beside(-1), [0]])
def array_feature_extractor(xp: Namespace, x: Array, indices: Array) -> Array:
    if not x.ndim:
        raise InputError("its input is a scalar, expected at least a vector")
    x = x[None] if x.ndim == 1 else x  # the spec is silent, and converters rely on this
    return xp.kernels.gather.take(xp, x, indices.reshape(-1), x.ndim - 1)


def _vectorizer_type(types: Sequence[Type], attributes: Any) -> list[Type]:
    widths, types = attributes.get("inputdimensions"), list(map(numeric, types))
    if widths is not None and (len(widths) != len(types) or widths.min() < 0):
        raise ModelError(f"inputdimensions is {widths}, expected a width for {len(types)} inputs")
    return [TensorType(attributes["score_dtype"])]


def _vectorized(x: Operand, *, inputdimensions: np.ndarray | None) -> tuple[Dim | None, ...]:
    return row_count(x), None if inputdimensions is None else sum(inputdimensions.tolist())


@op("FeatureVectorizer", domain=ML, types=_vectorizer_type, shape=_vectorized)
@with_facts(rows=lambda *inputs: batched(*inputs) if min(x.rank for x in inputs) > 1 else [])
def feature_vectorizer(
    xp: Namespace, *inputs: Array, inputdimensions: np.ndarray | None, score_dtype: np.dtype
) -> Array:
    """Each input is cut, or padded with zeros, to its stated width."""
    blocks = [
        x.reshape(len(x), math.prod(x.shape[1:])) if x.ndim > 1 else x.reshape(1, -1)
        for x in inputs
    ]
    if len({len(block) for block in blocks}) > 1:
        raise InputError("its inputs have different numbers of rows")
    widths = [b.shape[1] for b in blocks] if inputdimensions is None else inputdimensions.tolist()
    out, start = xp.zeros((len(blocks[0]), sum(widths)), score_dtype), 0
    for block, width in zip(blocks, widths, strict=True):
        kept = xp.kernels.elementwise.astype(xp, block[:, :width], score_dtype)
        out[:, start : start + kept.shape[1]] = kept
        start += width
    return out
