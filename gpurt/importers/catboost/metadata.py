"""What a CatBoost model's metadata says of its loss function and its classes."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpurt import limits
from gpurt.errors import ModelError, UnsupportedError
from gpurt.ml.trees import check_range

Metadata = Mapping[str, str]

MULTILABEL = {"MultiLogloss", "MultiCrossEntropy"}
CLASSIFICATION = MULTILABEL | {
    "Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll",
}  # fmt: skip
# Losses that say nothing of what the scores mean. A sum of unlike models has none at all.
UNSTATED = {"", "PythonUserDefinedPerObject", "PythonUserDefinedMultiTarget", "UserPerObjMetric"}
RAW = UNSTATED | {
    "RMSE", "MAE", "MAPE", "RMSPE", "Quantile", "MultiQuantile", "LogLinQuantile", "Expectile",
    "Lq", "Huber", "LogCosh", "Cox", "SurvivalAft", "MultiRMSE", "MultiRMSEWithMissingValues",
    "PairLogit", "PairLogitPairwise", "YetiRank", "YetiRankPairwise", "LambdaMart", "QueryRMSE",
    "QuerySoftMax", "QueryCrossEntropy", "GroupQuantile", "StochasticFilter", "StochasticRank",
    "UserQuerywiseMetric", "Combination",
}  # fmt: skip
_LINKED = {
    "Poisson": "Exponent",
    "Tweedie": "Exponent",
    "RMSEWithUncertainty": "RMSEWithUncertainty",
}
_LABEL_DTYPES = {"Integer": np.int64, "Float": np.float64, "Boolean": np.bool_, "String": object}
_LABEL_TYPES = {int: "Integer", float: "Float", bool: "Boolean", str: "String"}


class Classes(NamedTuple):
    labels: np.ndarray
    trained: np.ndarray  # for each output of several, its class; others were named but never seen


def loss_of(metadata: Metadata) -> str:
    described = _field(_document(metadata, "params"), "loss_function", dict)
    return _field(described or _document(metadata, "loss_function"), "type", str)


def prediction_type(loss: str) -> str:
    """What `predict` gives, in the wrapper that trains with this loss."""
    if loss not in {*CLASSIFICATION, *RAW, *_LINKED}:
        raise UnsupportedError(f"CatBoost's loss function {loss!r:.60} is not supported")
    return "Class" if loss in CLASSIFICATION else _LINKED.get(loss, "RawFormulaVal")


def logit_threshold(metadata: Metadata) -> float:
    """The margin that the positive class must exceed."""
    if not 0 <= (probability := float(metadata.get("binclass_probability_threshold", 0.5))) <= 1:
        raise ModelError(f"its probability threshold is {probability}, expected 0 to 1")
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return -math.log(1 / probability - 1)


def classes_of(metadata: Metadata, dimension: int, multilabel: bool) -> Classes:
    options = _document(metadata, "class_params") or _document(metadata, "multiclass_params")
    names, count = _field(options, "class_names", list), _field(options, "classes_count", int)
    seen = _field(options, "class_to_label", list)
    if not all(type(label) in (int, float) and abs(label) < 2**31 for label in seen):
        raise ModelError("its class_to_label holds something other than numbers")
    check_range("its count of classes", np.array([count]), limits.MAX_TARGETS)
    is_specified = bool(names or count) and dimension > 1
    trained = np.array(seen, np.int64) if is_specified else np.arange(dimension)

    processing = _field(_document(metadata, "params"), "data_processing_options", dict)
    names = names or [*range(count)] or [*map(int, seen)] or _field(processing, "class_names", list)
    labels = _labels(names or [*range(max(dimension, 2))], _field(options, "class_label_type", str))
    check_range("an output's class", trained, len(labels))
    is_short = len(labels) < 2 and not multilabel
    if is_short or not len(set(trained.tolist())) == len(trained) == dimension:
        raise ModelError(f"its {len(labels)} classes do not match its {dimension} outputs")
    return Classes(labels, trained)


def _labels(names: list[Any], label_type: str) -> np.ndarray:
    found = {_LABEL_TYPES.get(type(name), "") for name in names}
    if found == {"Integer", "Float"} or (found == {"Integer"} and label_type == "Float"):
        found = {"Float"}  # JSON has written some as whole numbers
    if len(found) > 1 or "" in found:
        raise ModelError("its class names are not all numbers, all booleans or all text")
    return np.array(names, _LABEL_DTYPES[found.pop()])


def _document(metadata: Metadata, key: str) -> dict[str, Any]:
    try:
        return _field({key: json.loads(metadata.get(key, "{}"))}, key, dict)
    except RecursionError as error:
        raise ModelError(f"its {key} is nested too deeply") from error


def _field(document: dict[str, Any], key: str, kind: type) -> Any:
    """Empty if it is absent."""
    if type(value := document.get(key, kind())) is not kind:
        raise ModelError(f"its {key} is {value!r:.60}, expected a {kind.__name__}")
    return value
