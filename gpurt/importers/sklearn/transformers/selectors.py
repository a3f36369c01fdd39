"""Feature selectors, which all come down to the columns that they keep."""

from __future__ import annotations

import sys
from typing import Any

from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.registry import transformer
from gpurt.importers.sklearn.transformers import common

_UNIVARIATE = "SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe"
_BY_MODEL = "SelectFromModel", "RFE", "RFECV", "SequentialFeatureSelector"


def _keep(selector: Any) -> dict[str, Any]:
    if common.is_at_least(1, 6):
        allow_nan = sys.modules["sklearn.utils"].get_tags(selector).input_tags.allow_nan
    else:
        allow_nan = selector._get_tags()["allow_nan"]
    frames = common.gives_frames(selector)
    return {"kept": selector.get_support(indices=True), "allow_nan": allow_nan, "frames": frames}


@transformer("VarianceThreshold", "GenericUnivariateSelect", *_UNIVARIATE, *_BY_MODEL, keep=_keep)
def select(fitted: Fitted, table: Table) -> Table:
    """One that passes a frame on looks at no values. Any other makes an array of all of them."""
    if not fitted.frames:
        held = common.stacked(table).held[0]
        dtype = common.storage(held, fitted.kind)
        table = table.apply([], dtype) if fitted.allow_nan else table.finite(dtype, fitted.kind)
        table = table.marked(held=held)
    return table.take(fitted.kept)
