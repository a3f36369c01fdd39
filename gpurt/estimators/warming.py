"""Warm a native model up on a record that is made of its own categories."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from gpurt.errors import InputError
from gpurt.estimators.scoring import NativeModel
from gpurt.insight.samples import Lengths, make_feeds
from gpurt.insight.warming import batch_sizes, warm_tables


def warm_up(model: NativeModel, max_rows: int) -> None:
    sizes, estimator, usual = batch_sizes(max_rows), model.estimator, model.usual
    feeds = make_feeds(usual.model, Lengths(usual.model, 1))
    cells: list[Any] = [0.0] * estimator.width
    for target in usual.intake.inputs:
        for feature, value in zip(target.positions, feeds[target.name][0].tolist(), strict=True):
            cells[feature] = value
    record = dict(zip(estimator.names or range(estimator.width), cells, strict=True))
    # A model that refuses the record has made its plan and compiled its first kernel all the same.
    with suppress(InputError):
        warm_tables(partial(model.answer, "predict"), record, sizes)
