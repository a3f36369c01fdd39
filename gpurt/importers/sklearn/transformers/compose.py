"""Pipeline, ColumnTransformer and FeatureUnion."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.native import libraries
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Raw, Table
from gpurt.importers.sklearn.registry import model, transform, transformer
from gpurt.importers.sklearn.transformers import common
from gpurt.ml.columns import Action, in_dtype


def _is(step: Any, word: str) -> bool:
    return isinstance(step, str) and step == word


def _keep_steps(pipeline: Any) -> dict[str, Any]:
    """None stands for a step that passes its input through."""
    return {"steps": [None if _is(step, "passthrough") else step for _, step in pipeline.steps]}


@transformer("Pipeline", keep=_keep_steps)
def chain(fitted: Fitted, table: Table) -> Table:
    return _through(fitted.steps, table)


def _through(steps: list[Fitted | None], table: Table) -> Table:
    for step in filter(None, steps):
        table = transform(step, table)
    return table


@model("Pipeline", keep=_keep_steps)
def pipeline(fitted: Fitted) -> Estimator:
    *steps, last = fitted.steps or [None]
    if last is None:
        raise UnsupportedError("this Pipeline only transforms; end it with a model")
    final = libraries.restore(last)
    if not any(steps):
        return replace(final, title=fitted.kind)

    def emit(given: Table) -> Answers:
        table = _through(steps, given)
        if len(table) != final.width:
            raise ModelError(f"a {final.title} of {final.width} features is given {len(table)}")
        if table.stores_zeros and table.is_sparse and math.isnan(final.absent):
            reason = "which tells them from the entries that are absent"
            raise UnsupportedError(f"a sparse matrix's stored zeros reach {final.title}, {reason}")
        # A booster reads a frame's categorical columns as such only if they are still in a frame.
        is_callers = _has_callers_columns(table) and given.sparse is None and not table.is_sparse
        return final.emit(replace(table, sparse=None if is_callers else table.is_sparse))

    first = _first_fitted(steps) or final
    return Estimator(fitted.kind, first.width, first.names, emit, final.classes)


def _first_fitted(steps: list[Fitted | None]) -> Fitted | None:
    """The first step that has seen the caller's columns. Any before it leave them in place."""
    for step in filter(None, steps):
        if step.width is not None:
            return step
        inner = [part for part, _, _ in step.parts] if step.kind == "FeatureUnion" else []
        if found := _first_fitted(step.steps if step.kind == "Pipeline" else inner):
            return found
    return None


@transformer("FrozenEstimator", keep=["estimator"])
def frozen(fitted: Fitted, table: Table) -> Table:
    return transform(fitted.estimator, table)


def _part(union: Any, name: str, step: Any, columns: list[int] | None) -> list[Any]:
    """A transformer or None, the columns that it reads or None for all, and its weight or None."""
    weight = (union.transformer_weights or {}).get(name)
    if not isinstance(weight, int | float | np.integer | np.floating | None):
        raise UnsupportedError(f"the weight of {name!r} is not supported, since it is no number")
    return [None if _is(step, "passthrough") else step, columns, weight]


def _keep_columns(union: Any) -> dict[str, Any]:
    read = {name: list(map(int, at)) for name, at in union._transformer_to_input_indices.items()}
    steps = [(name, step) for name, step, _ in union.transformers_ if not _is(step, "drop")]
    parts = [_part(union, name, step, read[name]) for name, step in steps if read[name]]
    frames = common.gives_frames(union)
    return {"parts": parts, "sparse": bool(union.sparse_output_), "frames": frames}


def _keep_union(union: Any) -> dict[str, Any]:
    steps = [(name, step) for name, step in union.transformer_list if not _is(step, "drop")]
    parts = [_part(union, name, step, None) for name, step in steps]
    return {"parts": parts, "sparse": None, "frames": common.gives_frames(union)}


@transformer("ColumnTransformer", keep=_keep_columns)
@transformer("FeatureUnion", keep=_keep_union)
def side_by_side(fitted: Fitted, table: Table) -> Table:
    """`sparse` is None if the result is sparse whenever a part is."""
    parts = []
    for step, columns, weight in fitted.parts:
        part = _through([step], table if columns is None else table.take(columns))
        if isinstance(weight, np.generic) and (fitted.frames or _stays_a_frame(step, table)):
            weight = weight.item()  # as pandas does, so it makes no column wider
        parts.append(part if weight is None else _weighted(part, weight))
    sparse = any(part.is_sparse for part in parts) if fitted.sparse is None else fitted.sparse
    stores_zeros = sparse and any(part.stores_zeros and part.is_sparse for part in parts)
    joined = replace(table.take([]).beside(*parts), sparse=sparse, stores_zeros=stores_zeros)
    return joined if fitted.frames else common.stacked(joined)


def _stays_a_frame(step: Fitted | None, table: Table) -> bool:
    converts = step is not None and (step.kind != "FunctionTransformer" or step.validate)
    return not converts and _has_callers_columns(table) and not table.inputs.ask("array")


def _has_callers_columns(table: Table) -> bool:
    """Whether any are still as they came, and have not been put in an array."""
    return any(isinstance(column, Raw) and column.held is None for column in table.columns)


def _weighted(table: Table, weight: Any) -> Table:
    held = [np.result_type(own, weight) for own in table.held]
    kept = [common.storage(own, "a weighted transformer") for own in held]
    steps = [in_dtype(own, Action.MULTIPLY, common.operand(weight, own)) for own in kept]
    weighted = common.typed(table.apply(steps, np.result_type(np.float32, *set(kept))), held)
    return replace(weighted, stores_zeros=table.stores_zeros or weight == 0)
