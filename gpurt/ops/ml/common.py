"""What the classifiers and regressors share: their input matrix, labels and output types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.ml.columns import SOURCE_DTYPES
from gpurt.ml.scoring import Scoring, Transform, parse
from gpurt.ops.builder import Builder
from gpurt.ops.facts import Operand, first_axis
from gpurt.ops.ml.encoders import emit_take
from gpurt.symbols import Dim
from gpurt.types import Shape, TensorType, Type


def numeric(type_: Type | None) -> TensorType:
    """The type of an input that must hold numbers."""
    if not isinstance(type_, TensorType) or type_.dtype not in SOURCE_DTYPES:
        raise ModelError(f"its input is a {type_}, expected float, double, int32 or int64")
    return type_


def working_dtype(dtype: np.dtype) -> np.dtype:
    """Integers are computed with as float32, as scikit-learn and onnxruntime do."""
    return dtypes.FLOAT64 if dtype == dtypes.FLOAT64 else dtypes.FLOAT32


def as_matrix(xp: Namespace, x: Array, dtype: np.dtype, width: int, exact: bool = True) -> Array:
    """`x` as `[rows, features]` of `dtype`. A vector is one row."""
    if x.ndim != 2:
        if x.ndim != 1:
            raise InputError(f"its input has rank {x.ndim}, expected [rows, features]")
        x = x[None]
    if x.shape[1] != width and (exact or x.shape[1] < width):
        bound = "" if exact else "at least "
        raise InputError(f"its input has {x.shape[1]} features, expected {bound}{width}")
    return x if x.dtype == dtype else xp.kernels.elementwise.astype(xp, x, dtype)


def class_labels(attributes: Mapping[str, Any]) -> np.ndarray:
    lists = [v for name, v in attributes.items() if name.startswith("classlabels_") and len(v)]
    if len(lists) != 1:
        raise ModelError(f"expected one list of class labels, found {len(lists)}")
    return lists[0]


def label_codes(labels: np.ndarray) -> np.ndarray:
    """What a kernel writes for each class: its label, or its position if labels are strings."""
    return np.arange(len(labels), dtype=np.int64) if labels.dtype == dtypes.STRING else labels


def scoring_of(attributes: Mapping[str, Any], base: np.ndarray, **details: Any) -> Scoring:
    """The node's type of scores and its transform, with the other fields of `Scoring` as given."""
    transform = parse(Transform, "post_transform", attributes["post_transform"])
    return Scoring(base, attributes["score_dtype"], transform, **details)


def row_count(x: Operand) -> Dim:
    """A vector is one row."""
    return x.shape_or(2)[0] if len(x.shape_or(2)) > 1 else 1


def _model_shapes(x: Operand, *, scoring: Any, outputs: Sequence[str]) -> list[Shape]:
    rows = row_count(x)
    return [(rows,), (rows, scoring.columns)][-len(outputs) :]


MODEL: dict[str, Any] = {"prepared": True, "shape": _model_shapes, "rows": first_axis}


def emit_model(
    builder: Builder, op_type: str, x: str, labels: np.ndarray | None, **attributes: Any
) -> tuple[str, ...]:
    """Emit a model that has a `scoring`. It gives labels, if it has them, and then scores."""
    dtype = attributes["scoring"].dtype
    if labels is None:
        return builder.emit_many(op_type, [x], [dtype], **attributes)
    codes, score = builder.emit_many(op_type, [x], [dtypes.INT64, dtype], **attributes)
    return emit_take(builder, codes, labels) if labels.dtype == dtypes.STRING else codes, score
