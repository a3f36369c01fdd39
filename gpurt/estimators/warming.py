"""Warm a native model up on a record that is made of its own categories."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from gpurt.errors import InputError
from gpurt.estimators.scoring import NativeModel
from gpurt.insight.samples import known_values
from gpurt.insight.warming import batch_sizes, warm_tables

_NUMBER, _TEXT = 1.0, "1"  # positive, since a logarithm or a Box-Cox transform may come first


def warm_up(model: NativeModel, max_rows: int) -> None:
    sizes, estimator = batch_sizes(max_rows), model.estimator
    graph = model.usual.graph
    readers, cells = graph.consumers(), list[Any]([_NUMBER] * estimator.width)
    for target in model.usual.intake.inputs:
        if values := known_values(graph, readers, target.name) or [_TEXT] * target.is_text:
            cells[target.positions[0]] = values[-1]  # the first may be NaN
    record = dict(zip(estimator.names or range(estimator.width), cells, strict=True))
    # A model that refuses the record has compiled its first kernels all the same.
    with suppress(InputError):
        warm_tables(partial(model.answer, "predict"), record, sizes)
