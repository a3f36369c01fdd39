"""Score tables: in memory, in files and on a cluster. In between, everything is Arrow."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpurt.tables import containers, frames
from gpurt.tables.errors import CellError
from gpurt.tables.matching import Columns, as_lists, goes_by_position, match
from gpurt.tables.scorer import Scorer

if TYPE_CHECKING:
    from gpurt.session import InferenceSession


def predict(session: InferenceSession, table: Any, columns: Columns) -> Any:
    """The model's results for each row of `table`, in a table of the same kind."""
    columns = None if columns is None else as_lists(columns)
    if type(table) is dict or isinstance(table, Mapping):
        return session._routes.follow(table, columns) or _predict_dict(session, table, columns)
    if isinstance(table, list | tuple):
        if len(table) == 1 and type(table[0]) is dict and containers.has_scalars(table[0]):
            return [predict(session, table[0], columns)]
        return _predict(session._scorer, containers.RecordList(table), columns) if table else []
    if isinstance(table, np.ndarray):
        table, columns = containers.split_array(table, session._scorer.inputs, columns)
        return _predict(session._scorer, containers.ColumnDict(table), columns)

    dask = sys.modules.get("dask.dataframe")
    if dask and isinstance(table, dask.DataFrame):
        from gpurt.tables import cluster

        return cluster.predict_lazily(session, table, columns)
    return _predict(session._scorer, frames.open_frame(table), columns)


def _predict_dict(session: InferenceSession, values: Mapping[Any, Any], columns: Columns) -> Any:
    scorer = session._scorer
    if not containers.is_record(values, scorer.inputs, columns):
        return _predict(scorer, containers.ColumnDict(values), columns)
    frame = containers.RecordList([values])
    (results,) = _predict(scorer, frame, columns)
    by_position = goes_by_position(scorer.inputs, frame, columns)
    picks = match(scorer.inputs, frame, columns)
    session._routes.learn(values, columns, picks, by_position, results)
    return results


def _predict(scorer: Scorer, frame: frames.Frame, columns: Columns) -> Any:
    picks = match(scorer.inputs, frame, columns)
    given = {name: [(frame.names[i], frame.column(i)) for i in at] for name, at in picks.items()}
    try:
        return frame.like(scorer.score(given))
    except CellError as error:
        raise error.at(frame.place(error.row)) from None
