"""SHAP values of a tree ensemble."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.graph import INTERNAL
from gpurt.ml.tours import plan
from gpurt.ml.trees import Trees
from gpurt.ops.facts import Operand, first_axis
from gpurt.ops.ml import common
from gpurt.ops.registry import op
from gpurt.types import Shape


def _shape(x: Operand, *, trees: Trees) -> Shape:
    return common.row_count(x), trees.targets, x.shape_or(2)[-1] + 1


@op("Shapley", domain=INTERNAL, prepared=True, shape=_shape, rows=first_axis)
def shapley(
    xp: Namespace,
    *,
    trees: Trees,
    split_cover: np.ndarray,
    leaf_cover: np.ndarray,
    base: np.ndarray,
    divisor: float,
    in_types: Any,
    out_types: Any,
) -> Callable[[Array], Array]:
    """`[rows, targets, features + 1]` values of `votes / divisor + base`, the bias last."""
    dtype, width = common.working_dtype(in_types[0].dtype), trees.width
    tours = plan(trees, (split_cover, leaf_cover), base, divisor, dtype, out_types[0].dtype)
    explain = xp.kernels.shapley.prepare(xp, tours)
    return lambda x: explain(common.as_matrix(xp, x, dtype, width, exact=False))
