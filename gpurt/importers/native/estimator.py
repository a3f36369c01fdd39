"""A trained model as a library's importer hands it over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.importers.native.table import Table

# By the name of a `Predictor` method: the value that answers it, in the shape and dtype that the
# library gives; or a list of values; or why it cannot be answered. A classifier's `predict` is
# given as "choice", the position of each label in `classes`.
Answers = dict[str, str | list[str] | UnsupportedError]


@dataclass(frozen=True, eq=False)
class Estimator:
    title: str  # for messages, such as "XGBClassifier" or "XGBoost model"
    width: int  # features
    names: Sequence[str] | None  # of the features, if it was trained with any
    emit: Callable[[Table], Answers]  # runs for each form of data, so parsing comes before it
    classes: np.ndarray | list[np.ndarray] | None = None  # a list has them for each output
    absent: float = 0.0  # what it reads where a sparse matrix has no entry
